"""Gives a job its checkpoint tag as the job is admitted, and says why the store would refuse a job."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Q

from controllers.api.gpujob import GpuJob
from controllers.artifacts import names
from dashboard.artifacts import code
from dashboard.models import Run, Tag


@dataclass(frozen=True)
class Obstacle:
    message: str
    tag: str = ""  # the checkpoint tag, if that is what another job owns
    take_over_helps: bool = False


def obstacle(job: GpuJob) -> Obstacle | None:
    """Why the store would refuse the job now. It only reads, so a preview may ask about a job that has no UID yet."""
    run = Run.objects.filter(uid=job.metadata.uid).first()
    return _unreadable_model(job, run) or _unusable_code(job, run) or _taken_checkpoint(job, first=run is None)


def claim_checkpoint(job: GpuJob, run: Run, first: bool) -> None:
    """Make the job the owner of its checkpoint tag, written or not, so that an earlier owner cannot write first.

    Call it with the store locked, once there is no obstacle.
    """
    Tag.objects.get_or_create(name=run.checkpoint)
    taken = Q(name=run.checkpoint)
    if _takes_over(job) and first:
        taken |= Q(job=run.job)
    # Epochs are counted for each job, so the last owner's says nothing about this one's.
    Tag.objects.filter(taken).exclude(owner=run.uid).update(owner=run.uid, job=run.job, epoch=run.epoch)


def claim_new_checkpoints(runs: Sequence[Run]) -> list[Run]:
    """Make each run the owner of its checkpoint tag, if no such tag exists. Returns those runs.

    Call it with the store locked.
    """
    claims = {run.checkpoint: run for run in runs if _is_checkpoint_name(run.checkpoint)}
    for name in Tag.objects.filter(name__in=list(claims)).values_list("name", flat=True):
        del claims[name]
    Tag.objects.bulk_create(Tag(name=name, owner=run.uid, job=run.job, epoch=run.epoch) for name, run in claims.items())
    return list(claims.values())


def release_unwritten() -> None:
    """Delete the empty tags of jobs that are gone. Call it with the store locked."""
    Tag.objects.filter(digest="").exclude(owner__in=Run.objects.values("uid")).delete()


def _unreadable_model(job: GpuJob, run: Run | None) -> Obstacle | None:
    model = job.spec.model
    namespace = job.metadata.namespace
    if not model or (run and run.model == model) or code.readable_tag(namespace, model):
        return None
    return Obstacle(f"its model {names.short(model)} has no tag in the store that {namespace} may read")


def _unusable_code(job: GpuJob, run: Run | None) -> Obstacle | None:
    digest = job.spec.code
    why = digest and not (run and run.code == digest) and code.unusable(job.metadata.namespace, digest)
    return Obstacle(why) if why else None


def _taken_checkpoint(job: GpuJob, first: bool) -> Obstacle | None:
    if names.code_digest(job.checkpoint_tag):
        return Obstacle(f"its checkpoint tag {job.checkpoint_tag} is a tag of code; name another tag")
    try:
        tag = Tag.objects.filter(name=names.tag(job.checkpoint_tag)).first()
    except names.InvalidArtifact as error:
        return Obstacle(str(error))
    if tag is None or tag.owner in ("", job.metadata.uid) or (_takes_over(job) and first) or _is_abandoned(tag, job):
        return None
    advice = "set spec.checkpoint.takeOver" if first else "takeOver acts only at a job's first admission"
    whose = "an earlier job of the same name" if tag.job == job.key else f"the job {tag.job}"
    message = f"its checkpoint tag {tag.name} belongs to {whose}: {advice}; or name another tag, or remove it"
    return Obstacle(message, tag.name, take_over_helps=first)


def _is_checkpoint_name(name: str) -> bool:
    try:
        return not names.code_digest(names.tag(name))
    except names.InvalidArtifact:
        return False


def _takes_over(job: GpuJob) -> bool:
    return bool(job.spec.checkpoint and job.spec.checkpoint.take_over)


def _is_abandoned(tag: Tag, job: GpuJob) -> bool:
    """Whether the tag is empty and its owner has ended. A job's name is free only once that job has gone."""
    return not tag.digest and (tag.job == job.key or not Run.objects.filter(uid=tag.owner, ended_at=None).exists())
