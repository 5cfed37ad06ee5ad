"""Changing a GpuJob that exists: suspending and resuming it, moving it in line, and retrying an array's failures."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec

from controllers.actions.field_errors import field_errors_of
from controllers.actions.job_queues import with_namespace_queue
from controllers.actions.jobs import find_same, no_consequences
from controllers.actions.manifest import encoded
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, SubjectSentence, note
from controllers.api.gpujob import GPU_JOBS, GpuJob
from controllers.api.idle import notice_of, reprieve_patch
from controllers.api.workload import WorkloadPhase, queue_for
from controllers.arrays.copies import is_held_back
from controllers.arrays.progress import Progress, copies, indexes
from controllers.kube.client import MERGE, Client
from controllers.kube.decoding import decode_object
from controllers.kube.errors import ApiError, NotFound
from controllers.util.problem import Problem
from controllers.util.words import count, duration, some

# What the controllers would do about the job as it would be.
Consequences = Callable[[GpuJob], Iterable[Effect]]


def plan_suspension(client: Client, key: str, uid: str = "") -> ActionPlan:
    """Stop the job's workers with their checkpoint grace, and keep it out of line."""
    job = unfinished(client, key, uid, "suspended")
    if job.spec.suspend:
        return _nothing_to_do(key, "Already suspended: ", "is already suspended")
    return _plan(client, job, {"suspend": True}, lambda _changed: suspension_effects(job), "is suspended")


def suspension_effects(job: GpuJob) -> Iterator[Effect]:
    # One effect whether it waits or runs, or its admission would outrun the confirmation.
    words = SubjectSentence("Suspends ", ": no GPUs and no place in line until it is resumed.")
    yield Effect("suspend", job.key, words, {"uid": job.metadata.uid})
    if running := _running(job):
        grace = duration(job.spec.checkpoint_grace_seconds)
        yield note(f"Stops {running} of {job.key}, with {grace} to save a checkpoint. No restart is spent.")


def plan_resumption(
    client: Client, key: str, uid: str = "", consequences: Consequences = no_consequences
) -> ActionPlan:
    job = unfinished(client, key, uid, "resumed")
    if not job.spec.suspend and (warning := notice_of(job)) and warning.suspend_at:
        return _plan_early_resumption(client, job)
    if not job.spec.suspend:
        return _nothing_to_do(key, "Not suspended: ", "is not suspended")
    if job.array_key and (array := client.find(GPU_JOBS, job.array_key)) and array.spec.suspend:
        raise Refused(f"{key} is suspended with its array; resume {array.key}", 409)
    if is_held_back(job):
        raise Refused(f"{key} waits for its turn in {job.array_key}, which then resumes it", 409)

    def effects(changed: GpuJob) -> Iterator[Effect]:
        yield Effect("resume", key, SubjectSentence("Queues ", " again."), {"uid": job.metadata.uid})
        if job.unmet:
            yield note(f"{key} still waits for {some(job.unmet)} to succeed.")
        yield from consequences(changed)

    return _plan(client, job, {"suspend": False}, effects, "is resumed")


def _plan_early_resumption(client: Client, job: GpuJob) -> ActionPlan:
    """The idle policy is about to suspend the job. A resumption wins on whichever side of that write it lands."""

    def act(_reason: str, _by: str) -> ActionOutcome:
        before, after = (_fields(each, ["suspend"]) for each in reprieve(client, job))
        return ActionOutcome(job.key, f"{job.key} is not suspended, and its idle time starts again", before, after)

    words = SubjectSentence("Ends the idle warning of ", ", which has not been suspended yet.")
    return ActionPlan(lambda: [Effect("resume", job.key, words, {"uid": job.metadata.uid})], act)


def reprieve(client: Client, job: GpuJob, annotations: Mapping[str, str] | None = None) -> tuple[GpuJob, GpuJob]:
    """End the job's warning or its suspension for idle GPUs, whichever it has by now. Gives it before and after."""

    def change(current: GpuJob) -> dict[str, Any]:
        if current.metadata.uid != job.metadata.uid:
            raise Refused(f"{job.key} has been replaced by another job of the same name", 409)
        patch = reprieve_patch(current)
        patch["metadata"]["annotations"] |= annotations or {}
        return patch

    return client.update(GPU_JOBS, job.key, change)


def plan_retry(client: Client, key: str, uid: str = "", consequences: Consequences = no_consequences) -> ActionPlan:
    """Run an array's failed indexes again, and any that it never ran because it was stopped."""
    job = _existing(client, key, uid)
    if not job.spec.array:
        instead = f"retry its array, {job.array_key}" if job.array_key else "rerun it instead"
        raise Refused(f"{key} is not an array; {instead}", 409)
    if job.retry_is_due:
        return _nothing_to_do(key, "Already being retried: ", "is already being retried")
    progress = Progress.of(job)
    stopped = progress.unmade if job.status.phase is WorkloadPhase.FAILED else None
    if not (progress.failed or stopped):
        raise Refused(f"no index of {key} has failed", 409)

    def effects(changed: GpuJob) -> Iterator[Effect]:
        # Which indexes is left out of the digest, since more may fail at any moment.
        yield Effect("retry", key, SubjectSentence("Retries ", "."), {"uid": job.metadata.uid})
        if progress.failed:
            yield note(f"Runs {indexes(progress.failed)} again, from any checkpoint, in place of the failed copies.")
        if stopped:
            yield note(f"Also runs the {copies(len(stopped))} that never ran.")
        yield from consequences(changed)

    done = f"is retrying {indexes(progress.failed or progress.unmade)}"
    return _plan(client, job, {"array": {"retry": max(job.spec.array.retry, progress.retry) + 1}}, effects, done)


def plan_requeue(
    client: Client,
    key: str,
    uid: str = "",
    *,
    priority: int | None = None,
    queue: str | None = None,
    consequences: Consequences = no_consequences,
) -> ActionPlan:
    """Give a waiting job or an array another priority or queue. None leaves that one as it is."""
    if priority is None and queue is None:
        raise Refused("give a priority or a queue")
    job = unfinished(client, key, uid, "moved")
    if job.array_key:
        raise Refused(f"{key} has the priority and the queue of its array; change those of {job.array_key}", 409)
    if job.status.admitted:
        raise Refused(f"{key} has been admitted, and only a job that waits can be moved; suspend it first", 409)
    unnamed = with_namespace_queue(client, job).status.namespace_queue
    before = {"priority": job.spec.priority, "queue": queue_for(job.spec.queue, unnamed)}
    asked = {"priority": priority, "queue": None if queue is None else queue_for(queue, unnamed)}
    changes = {field: value for field, value in asked.items() if value not in (None, before[field])}
    if not changes:
        return _nothing_to_do(key, "Nothing changes for ", "already has that priority and queue")
    what = some([f"its {field} from {before[field]} to {value}" for field, value in changes.items()])

    def effects(changed: GpuJob) -> Iterator[Effect]:
        yield Effect("requeue", key, f"Moves {key}: changes {what}.", {"uid": job.metadata.uid, **changes})
        if "queue" in changes and (running := _running(job)):
            yield note(f"What runs already ({running}) counts in {before['queue']} until it ends.")
        yield from consequences(changed)

    from controllers.actions.queue_checks import queue_problems  # it loads numpy, which would slow every gpuctl command

    done = "now has " + some([f"the {field} {value}" for field, value in changes.items()])
    return _plan(client, job, changes, effects, done, partial(queue_problems, client))


def _existing(client: Client, key: str, uid: str) -> GpuJob:
    job = find_same(client, key, uid, "change what it was made from")
    if job.metadata.deletion_timestamp:
        raise Refused(f"{key} is being deleted", 409)
    return job


def unfinished(client: Client, key: str, uid: str, changed: str) -> GpuJob:
    job = _existing(client, key, uid)
    if job.status.finished and not job.retry_is_due:
        raise Refused(f"{key} has {job.status.phase.lower()}, so it cannot be {changed}", 409)
    return job


def _running(job: GpuJob) -> str:
    """What the job has running, in words, or an empty string."""
    if job.spec.array:
        return copies(number) if (number := len(Progress.of(job).running)) else ""
    return count(len(job.status.nodes), "worker") if job.status.admitted else ""


def _nothing_to_do(key: str, before: str, state: str) -> ActionPlan:
    return ActionPlan(
        lambda: [note(SubjectSentence(before), key)],
        lambda _reason, _by: ActionOutcome(key, f"{key} {state}", None, None),
    )


def _plan(
    client: Client,
    job: GpuJob,
    changes: Mapping[str, Any],
    effects: Consequences,
    done: str,
    check: Callable[[GpuJob], list[Problem]] = lambda _: [],
) -> ActionPlan:
    """Merge `changes` into the spec, on condition that the plan's grounds still hold. `check` may refuse the result."""
    encoded(changes, "the change")  # refuses text that cannot be sent
    trial = _write(client, job, changes, dry_run=True)
    if found := check(trial):
        raise Refused(found)

    def act(_reason: str, _by: str) -> ActionOutcome:
        # A busy array's status changes faster than a preview is made, so the version that was read would never do.
        current = client.find(GPU_JOBS, job.key)
        written = _write(client, current if current and _grounds(current) == _grounds(job) else job, changes)
        return ActionOutcome(job.key, f"{job.key} {done}", _fields(job, changes), _fields(written, changes))

    return ActionPlan(lambda: effects(trial), act)


def _grounds(job: GpuJob) -> object:
    """What the plans rest on. The generation stands for the spec."""
    return job.metadata.uid, job.metadata.generation, job.over, job.status.admitted, job.retry_is_due


def _write(client: Client, job: GpuJob, changes: Mapping[str, Any], *, dry_run: bool = False) -> GpuJob:
    """Raises Conflict if the job has changed, except in a dry run. An older CRD would silently drop a new field."""
    metadata = {} if dry_run else {"resourceVersion": job.metadata.resource_version}
    query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
    try:
        answer = client.write("PATCH", GPU_JOBS.path(job.key), {"metadata": metadata, "spec": changes}, query, MERGE)
    except NotFound:
        raise Refused(f"there is no job {job.key}", 404) from None
    except ApiError as error:
        if error.code not in (400, 422):
            raise
        raise Refused(field_errors_of(error, GPU_JOBS.kind) or str(error)) from None
    return decode_object(answer, GpuJob)


def _fields(job: GpuJob, fields: Iterable[str]) -> dict[str, Any]:
    """These fields of the spec, for the audit log."""
    return {"uid": job.metadata.uid, **{field: msgspec.to_builtins(getattr(job.spec, field)) for field in fields}}
