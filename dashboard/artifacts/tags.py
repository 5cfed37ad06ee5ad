"""Tags, which are the only mutable part of the store, and the fencing that keeps an old epoch from writing one."""

from collections.abc import Iterator
from typing import Any

from django.utils import timezone

from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, carry_out, note
from controllers.artifacts import names
from controllers.artifacts.manifest import Manifest
from dashboard.artifacts.callers import Caller
from dashboard.artifacts.storage import locked
from dashboard.models import Run, Tag


def listed(caller: Caller, prefix: str) -> list[Tag]:
    """The tags under a prefix. Every run leaves a tag of code, so those are listed only if the prefix asks for them."""
    if not (prefix.isascii() and prefix.isprintable()):
        return []
    found = Tag.objects.exclude(digest="").filter(name__startswith=prefix)
    # SQLite's LIKE ignores case, and PostgreSQL's order depends on its locale.
    seen = (tag for tag in found if tag.name.startswith(prefix) and caller.sees(tag.name))
    return sorted(
        (tag for tag in seen if f"/{names.CODE_PREFIX}" in prefix or not names.code_digest(tag.name)), key=str
    )


def describe(tag: Tag) -> dict[str, Any]:
    return {
        "name": tag.name,
        "digest": tag.digest,
        "bytes": tag.size,
        "chunks": tag.chunks,
        "epoch": tag.epoch,
        "job": tag.job or None,
        "jobUid": tag.owner or None,
        "writtenAt": f"{tag.written_at:%Y-%m-%dT%H:%M:%SZ}",
        "writtenBy": tag.written_by,
    }


def resolve(caller: Caller, reference: str) -> str:
    """The digest that a tag or digest stands for, if the caller may read it."""
    if not names.is_digest(names.reference(reference)):
        if not caller.reads(reference):
            raise caller.refusal(f"read {reference}")
        return _written(reference).digest
    if caller.job and reference in (caller.job.run.model, caller.job.run.code):
        return reference
    if any(map(caller.reads, Tag.objects.filter(digest=reference).values_list("name", flat=True))):
        return reference
    if not caller.job and not caller.rights.submits:
        raise caller.refusal(f"read {names.short(reference)}")
    raise Refused(f"no tag that you may read points at {names.short(reference)}", 404)


def fenced(caller: Caller, name: str, epoch: int | None) -> Tag:
    """Check a write against the tag's fence. Call it with the store locked.

    Returns the tag, unsaved, with the epoch and the owner that the write would give it. Raises Refused.
    """
    tag = Tag.objects.filter(name=name).first() or Tag(name=name)
    if caller.job:
        if epoch not in (None, caller.job.epoch):
            raise Refused(f"this token is of epoch {caller.job.epoch}, and cannot write as epoch {epoch}")
        epoch = caller.job.epoch
        run = Run.objects.select_for_update().filter(uid=caller.job.run.uid).first()
        if run is None:
            raise Refused(f"the job {caller.name} has ended", 409)
        if epoch < run.epoch:
            raise Refused(f"epoch {epoch} of {run.job} has been replaced by epoch {run.epoch}", 409)
        if tag.owner not in ("", run.uid):
            raise Refused(f"{name} belongs to another job, {tag.job} with the UID {tag.owner}", 409)
        tag.owner = run.uid
        tag.job = run.job
    owner = Run.objects.select_for_update().filter(uid=tag.owner).first()
    fence = max((each for each in (tag.epoch, owner.epoch if owner else None) if each is not None), default=None)
    if fence is not None and (epoch is None or epoch < fence):
        write = "a write with no epoch" if epoch is None else f"the lower epoch {epoch}"
        raise Refused(f"{name} is at epoch {fence}{f' of {tag.job}' if tag.job else ''}, and refuses {write}", 409)
    if owner and fence is not None and epoch is not None and epoch > fence:
        raise Refused(f"{name} is at epoch {fence} of {tag.job}, which a write as epoch {epoch} would shut out", 409)
    tag.epoch = epoch
    return tag


def point(caller: Caller, name: str, epoch: int | None, digest: str, manifest: Manifest) -> ActionOutcome:
    """Point a tag at a manifest. Call it with the store locked, once the manifest's chunks are known to be stored."""
    old = Tag.objects.filter(name=name).exclude(digest="").first()
    tag = fenced(caller, name, epoch)
    tag.digest = digest
    tag.size = sum(each.size for each in manifest)
    tag.chunks = len(manifest)
    tag.written_at = timezone.now()
    tag.written_by = caller.name
    tag.save()
    return ActionOutcome(name, f"{name} is now {names.short(digest)}", describe(old) if old else None, describe(tag))


def plan_removal(caller: Caller, name: str) -> ActionPlan:
    """The plan for removing a tag. To carry it out, hold the store's lock from before this call."""
    caller.require_write(name)
    tag = _written(name)
    if caller.job:
        fenced(caller, name, None)
    owner = Run.objects.filter(uid=tag.owner).first()

    def compute_effects() -> Iterator[Effect]:
        # A job that runs keeps writing, so there it is the owner that must be the same, and not the content.
        running = owner is not None and owner.ended_at is None
        facts = {"owner": tag.owner, "digest": None if running else tag.digest}
        yield Effect("remove", name, f"Removes {name}, which {tag.written_by} wrote. That cannot be undone.", facts)
        if running:
            yield note(f"If {tag.job} still runs, and restarts before it writes again, it starts afresh.")
        if tag.job:
            yield note(f"A new job called {tag.job} can then use the tag, and starts afresh.")
        if names.code_digest(name):
            yield note("A job that names this code and has not started cannot start until it is uploaded again.")
        yield note("Chunks that nothing else needs go at the next collection.")

    def act(_reason: str, _by: str) -> ActionOutcome:
        before = describe(tag)
        if owner and name == owner.checkpoint:
            # Emptied, so that its job still owns it and a job that was taken over stays shut out.
            Tag.objects.filter(name=name).update(digest="", size=0, chunks=0, epoch=None)
        else:
            tag.delete()
        return ActionOutcome(name, f"Removed {name}", before, None)

    return ActionPlan(compute_effects, act)


def remove(caller: Caller, name: str, digest: str = "") -> ActionOutcome:
    """Remove a tag. With a preview's `digest`, only if the effects are still those of that preview."""
    with locked():
        return carry_out(lambda: plan_removal(caller, name), digest=digest)


def _written(name: str) -> Tag:
    if tag := Tag.objects.filter(name=name).exclude(digest="").first():
        return tag
    raise Refused(f"there is no tag {name}", 404)
