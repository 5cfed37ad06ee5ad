"""The events that a job records. They follow from the object alone, so any worker can find them again."""

from collections.abc import Iterator
from dataclasses import dataclass

from controllers.api import names
from controllers.api.gpugroup import Workload, is_requeueable
from controllers.api.gpujob import GpuJob
from controllers.api.idle import IdleState, notice_of
from controllers.api.workload import HELD, Attempt, CauseKind, HoldReason, WorkloadPhase
from controllers.failures.wording import describe_cause
from controllers.idle import wording
from controllers.jobs.status import EndReason, stall_of
from controllers.kube.clock import parse_timestamp
from controllers.util.words import count, job_name
from dashboard.jobs.rows import array_of
from dashboard.models.notifications import IdleEvent, JobEvent
from dashboard.notifications.events import Event, event_key

STALL_SECONDS = 120.0  # a shorter stall often passes by itself
LONG_STALL_SECONDS = 1800.0  # it is reported however recently the job has stalled before
SELF_HEALING_SECONDS = 900  # a job that restarts this soon after it stalls needs nobody to wake up
MISSING_SECONDS = 60.0  # manifests are applied in any order, so a missing dependency may be about to come


@dataclass(frozen=True)
class _Change:
    kind: JobEvent | IdleEvent
    identity: tuple[object, ...]  # within the job
    at: float
    attempt: int
    words: str  # they follow the job's name
    cause: str
    cause_with_log: str = ""


def events_of(job: Workload, now: float, since: float, *, deleted: bool = False) -> list[Event]:
    """The job's events from `since` on, oldest first. With `deleted`, this is the last that was seen of the job.

    An array speaks for its copies, whose only events of their own are about idle GPUs.
    """
    changes = [] if deleted else list(_idleness(job))
    if not array_of(job):
        changes[:0] = *_broken_dependency(job, now), *_lost_attempts(job), *_stall(job, now)
        changes += _ending(job, now, deleted)
    return [_event(job, change) for change in changes if change.at >= since]


def next_look(job: Workload, now: float) -> float | None:
    """When the job may have something to report although it has not changed, since a stall or a wait has grown long."""
    if (due := _blocked_report_at(job)) and due > now:
        return due
    if (since := _stalled_since(job)) is None:
        return None
    return next((at for at in (since + STALL_SECONDS, since + LONG_STALL_SECONDS) if at > now), None)


def _stalled_since(job: Workload) -> float | None:
    """The time of the job's last progress, if it is in a stall that needs a person."""
    stall = stall_of(job.status)
    restarts_after = job.spec.hang_seconds if isinstance(job, GpuJob) else None
    self_healing = restarts_after is not None and restarts_after <= SELF_HEALING_SECONDS
    if stall is None or stall.last_transition_time is None or self_healing or job.over or job.status.attempt.ended_at:
        return None
    return parse_timestamp(stall.last_transition_time)


def _stall(job: Workload, now: float) -> Iterator[_Change]:
    if (stall := stall_of(job.status)) and (since := _stalled_since(job)) and now >= since + STALL_SECONDS:
        identity = ("stall", stall.last_transition_time)
        yield _Change(JobEvent.STALLED, identity, since, job.status.epoch, "has stalled", stall.message)


def _idleness(job: Workload) -> Iterator[_Change]:
    if not (isinstance(job, GpuJob) and (notice := notice_of(job))):
        return
    if notice.state is IdleState.SUSPENDED:
        kind, words = IdleEvent.SUSPENDED, "was suspended for idle GPUs"
    else:
        kind, words = IdleEvent.WARNED, "is idle, and will be suspended" if notice.suspend_at else "leaves GPUs idle"
    at = parse_timestamp(notice.at)
    yield _Change(kind, (kind.value, notice.at), at, notice.epoch, words, wording.describe(job.key, notice))


def _blocked_report_at(job: Workload) -> float | None:
    """When to report that a dependency keeps the job from starting, if one does."""
    held = job.status.condition(HELD)
    if held is None or held.reason == HoldReason.WAITING or held.last_transition_time is None or job.over:
        return None
    return parse_timestamp(held.last_transition_time) + (MISSING_SECONDS if held.reason == HoldReason.MISSING else 0)


def _broken_dependency(job: Workload, now: float) -> Iterator[_Change]:
    """The job will wait for ever unless somebody acts, so whoever wants to hear of failures is told."""
    if (held := job.status.condition(HELD)) and (at := _blocked_report_at(job)) and now >= at:
        identity = ("held", held.reason, held.last_transition_time)
        yield _Change(JobEvent.FAILED, identity, at, job.status.epoch, "cannot start", held.message)


def _lost_attempts(job: Workload) -> Iterator[_Change]:
    status = job.status
    for attempt in status.attempts:
        if not attempt.ended_at or attempt.reason in (EndReason.SPEC_CHANGED, EndReason.SUSPENDED):
            continue
        # A last attempt that has ended and is still admitted waits for a hardware fault, and the job may yet fail.
        requeued = attempt is not status.attempt or (is_requeueable(job) and not (status.finished or status.admitted))
        displaced = requeued and attempt.cause is not None and attempt.cause.kind == CauseKind.PREEMPTION
        if displaced or attempt.reason == EndReason.PREEMPTED:
            kind, words = (
                JobEvent.PREEMPTED,
                "gave way, and waits for its next turn" if attempt.gave_way else "was preempted",
            )
        elif requeued:
            kind, words = JobEvent.RESTARTED, f"lost attempt {attempt.epoch} and will be tried again"
        else:
            continue
        ended = parse_timestamp(attempt.ended_at)
        yield _Change(kind, ("attempt", attempt.epoch), ended, attempt.epoch, words, *_causes(attempt))


def _ending(job: Workload, now: float, deleted: bool) -> Iterator[_Change]:
    """A job ends once, in whichever way, so all the ways have one identity. An array ends again after each retry."""
    status = job.status
    epoch = status.epoch
    end = ("end", status.array.retry) if status.array and status.array.retry else ("end",)
    if status.finished and status.completion_time:
        at = parse_timestamp(status.completion_time)
        if status.phase is WorkloadPhase.SUCCEEDED:
            yield _Change(JobEvent.SUCCEEDED, end, at, epoch, "succeeded", status.public_message)
        else:
            words = f"failed after {count(epoch, 'attempt')}" if epoch > 1 else "failed"
            yield _Change(JobEvent.FAILED, end, at, epoch, words, *_causes_of_failure(job))
    # A GpuGroup is also deleted in the ordinary course of things, such as when a pod group's pods are replaced.
    elif isinstance(job, GpuJob) and not status.finished and (deleted or job.metadata.deletion_timestamp):
        at = parse_timestamp(job.metadata.deletion_timestamp) if job.metadata.deletion_timestamp else now
        cause = f"it was deleted while it was {'running' if status.phase is WorkloadPhase.RUNNING else 'waiting'}"
        yield _Change(JobEvent.CANCELLED, end, at, epoch, "was cancelled", cause)


def _causes_of_failure(job: Workload) -> tuple[str, str]:
    """A job can also fail between attempts, such as at its deadline, and then its last attempt is not the cause."""
    status = job.status
    if status.attempt.message and status.message == status.attempt.message:
        return _causes(status.attempt)
    return status.public_message, status.message


def _causes(attempt: Attempt) -> tuple[str, str]:
    """Why the attempt ended, without and with the text of its logs."""
    return describe_cause(attempt, with_log_text=False), describe_cause(attempt, with_log_text=True)


def _event(job: Workload, change: _Change) -> Event:
    uid = job.metadata.uid
    return Event(
        key=event_key(uid, *change.identity),
        kind=change.kind.value,
        source=uid,
        at=change.at,
        title=f"{job_name(job.id)} {change.words}",
        cause=change.cause,
        cause_with_log="" if change.cause_with_log == change.cause else change.cause_with_log,
        path=f"/jobs/{job.id}/?uid={uid}",
        job=job.id,
        owner=job.metadata.annotations.get(names.SUBMITTED_BY, "")[:150],
        attempt=change.attempt,
    )
