"""What people do about a GpuJob's idle GPUs: keep the job, warn its owner, or suspend it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from controllers.actions import job_changes
from controllers.actions.job_checks import if_readable
from controllers.actions.jobs import no_consequences
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, note
from controllers.api import names
from controllers.api.arrays import ARRAY
from controllers.api.gpujob import GPU_JOBS, GpuJob, belongs_to
from controllers.api.gpuqueue import GPU_QUEUES, MAX_IDLE_POLICY_SECONDS
from controllers.api.idle import KEEP_UNTIL, IdleNotice, IdleState, kept_until, notice_of, notice_patch
from controllers.idle import wording
from controllers.idle.lifecycle import is_running
from controllers.idle.policy import LONGEST_KEEP_SECONDS, IdlePolicy, policy_of
from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp
from controllers.util.problem import Problem
from controllers.util.units import parse_seconds
from controllers.util.words import capital, count
from controllers.util.words import duration as in_words

KEEP_SECONDS = 4 * 3600  # unless another time is asked for, or the queue allows only less


@dataclass(frozen=True)
class IdleFinding:
    """What the idle list says of one attempt of a job."""

    uid: str
    epoch: int
    since: str
    gpus: int  # that are idle
    held: int
    live: bool = False  # the readings are known to be current


def plan_keep(
    client: Client,
    key: str,
    uid: str = "",
    *,
    duration: str | int | None = None,
    operator: bool = False,
    consequences: job_changes.Consequences = no_consequences,
) -> ActionPlan:
    """Hold the idle policy off for a time, such as `4h`. An operator is not bound by the queue's longest keep.

    A job that has been suspended for idle GPUs is resumed, so the keep wins on whichever side of a suspension it lands.
    """
    job = job_changes.unfinished(client, key, uid, "kept")
    policy = _policy(client, job)
    seconds = _keep_seconds(duration, job.queue, policy, operator)

    earlier = kept_until(job)
    cuts = earlier > time.time() + seconds
    warnings = (f"this shortens its keep, which would have lasted until {wording.moment(earlier)}",) if cuts else ()

    def noticed_copies() -> list[GpuJob]:
        selector = {"labelSelector": f"{ARRAY}={job.name}"}
        copies = client.list(GPU_JOBS, job.metadata.namespace, selector) if job.spec.array else []
        return [copy for copy in copies if belongs_to(copy, job) and notice_of(copy)]

    def effects() -> Iterator[Effect]:
        # The rest are notes, or a suspension that lands after the preview would stop the keep.
        what = f"every copy of {key}" if job.spec.array else key
        words = f"Keeps {what} for {in_words(seconds)}: no warning and no suspension for idle GPUs in that time."
        yield Effect("keep", key, words, {"uid": job.metadata.uid, "seconds": seconds})
        yield from (note(f"{capital(each)}.") for each in warnings)
        notice = notice_of(job)
        if notice and notice.state is IdleState.SUSPENDED:
            yield note("It has been suspended for idle GPUs, so this also resumes it.")
            yield from consequences(replace(job, spec=replace(job.spec, suspend=False)))
        elif notice:
            yield note("Its warning ends.")
        if copies := noticed_copies():
            yield note(f"This ends the warning or the suspension of {count(len(copies), 'job')} among its copies.")
        if policy is None:
            yield note(f"The queue {job.queue} has no idle policy now. The keep also shows in the idle list.")

    def act(_reason: str, _by: str) -> ActionOutcome:
        until = time.time() + seconds
        kept = {KEEP_UNTIL: format_timestamp(until)}
        before, after = job_changes.reprieve(client, job, kept)
        for copy in noticed_copies():
            job_changes.reprieve(client, copy)
        resumed = ", and is resumed" if before.spec.suspend and not after.spec.suspend else ""
        message = f"{key} is kept until {wording.moment(until)}{resumed}"
        return ActionOutcome(key, message, _audited(before), _audited(after), warnings)

    return ActionPlan(effects, act)


def refuse_keep_in_manifest(job: GpuJob) -> None:
    """A keep that came with a new job would be bound by no queue's longest keep."""
    if kept_until(job) > time.time():
        advice = "only an operator may submit a job with a keep; remove this, and keep the job once it is submitted"
        raise Refused([Problem(f"metadata.annotations.{KEEP_UNTIL}", advice)], 403)


def plan_warning(client: Client, key: str, uid: str, found: IdleFinding | None) -> ActionPlan:
    """Tell the owner. Only the queue's policy ever suspends a job by itself."""
    job, found = _idle_job(client, key, uid, found, "warned")
    if (notice := notice_of(job)) and notice.suspend_at:
        raise Refused(f"the idle policy of the queue {job.queue} has already warned {key}", 409)
    owner = job.metadata.annotations.get(names.SUBMITTED_BY) or "the owner"

    def effects() -> Iterator[Effect]:
        words = f"Tells {owner} that {key} leaves GPUs idle, and how to keep it."
        yield Effect("warn", key, words, {"uid": job.metadata.uid})
        yield _finding_note(found)
        if notice:
            yield note(f"{notice.by} has already sent a warning.")
        yield note("This warning suspends nothing. It ends when those GPUs are used, or the job is kept.")

    return ActionPlan(effects, lambda _reason, by: _store(client, job, found, IdleState.WARNED, by))


def plan_suspension(client: Client, key: str, uid: str, found: IdleFinding | None) -> ActionPlan:
    """Suspend the job as `gpuctl suspend` does, and tell the owner why."""
    job, found = _idle_job(client, key, uid, found, "suspended")

    def effects() -> Iterator[Effect]:
        yield from job_changes.suspension_effects(job)
        yield _finding_note(found)
        if others := found.held - found.gpus:
            words = f"It also loses {count(others, 'GPU')} that may be in use."
            yield Effect("stop-used", key, words)
        if not found.live:
            why = "the last read failed, or the power and the temperature stand still, as when an exporter hangs"
            yield Effect("stop-unread", key, f"It may be busy, since its readings may be old: {why}.")
        yield note("Its owner is told why, and how to resume it.")

    return ActionPlan(effects, lambda _reason, by: _store(client, job, found, IdleState.SUSPENDED, by))


def _policy(client: Client, job: GpuJob) -> IdlePolicy | None:
    with if_readable():
        return policy_of(client.find(GPU_QUEUES, job.queue))
    return None


def _keep_seconds(asked: str | int | None, queue: str, policy: IdlePolicy | None, operator: bool) -> int:
    if asked in (None, ""):
        return min(KEEP_SECONDS, policy.longest_keep_seconds) if policy else KEEP_SECONDS
    try:
        seconds = parse_seconds(str(asked))
    except ValueError as error:
        raise Refused([Problem("duration", str(error))]) from None
    if not 1 <= seconds <= MAX_IDLE_POLICY_SECONDS:
        raise Refused([Problem("duration", f"must be between 1 s and {in_words(MAX_IDLE_POLICY_SECONDS)}")])
    # A queue with no policy has a bound too, since it may get a policy, and a waiting job can move to another queue.
    longest = policy.longest_keep_seconds if policy else LONGEST_KEEP_SECONDS
    if not operator and seconds > longest:
        limit = f"the queue {queue} allows a keep of at most {in_words(longest)}"
        raise Refused([Problem("duration", f"{limit}; keep the job again later, or ask an operator")])
    return seconds


def _idle_job(client: Client, key: str, uid: str, found: IdleFinding | None, done: str) -> tuple[GpuJob, IdleFinding]:
    job = job_changes.unfinished(client, key, uid, done)
    if not is_running(job):
        raise Refused(f"{key} is {'already suspended' if job.spec.suspend else 'not running'}", 409)
    if found is None or (found.uid, found.epoch) != (job.metadata.uid, job.status.epoch):
        raise Refused(f"{key} is not in the idle list: its GPUs are in use, or are not known to be idle", 409)
    array = client.find(GPU_JOBS, job.array_key) if job.array_key else None
    if (until := kept_until(job, array)) > time.time():
        raise Refused(f"{key} is kept until {wording.moment(until)}", 409)
    return job, found


def _notice(found: IdleFinding, state: IdleState, by: str) -> IdleNotice:
    at = format_timestamp(time.time())
    return IdleNotice(
        state=state, uid=found.uid, epoch=found.epoch, at=at, since=found.since, gpus=found.gpus, held=found.held, by=by
    )


def _finding_note(found: IdleFinding) -> Effect:
    return note(f"At the last reading, {wording.finding(_notice(found, IdleState.WARNED, ''))}.")


def _store(client: Client, job: GpuJob, found: IdleFinding, state: IdleState, by: str) -> ActionOutcome:
    """Raises Conflict if the job has changed, so a keep that comes first is found when the plan is made again."""
    patch = notice_patch(_notice(found, state, by))
    patch["metadata"]["resourceVersion"] = job.metadata.resource_version
    written = client.patch(GPU_JOBS, job.key, patch)
    return ActionOutcome(job.key, f"{job.key} is {state.lower()}", _audited(job), _audited(written))


def _audited(job: GpuJob) -> dict[str, Any]:
    return {
        "uid": job.metadata.uid,
        "suspend": job.spec.suspend,
        "idle": msgspec.to_builtins(notice_of(job)),
        "keptUntil": job.metadata.annotations.get(KEEP_UNTIL),
    }
