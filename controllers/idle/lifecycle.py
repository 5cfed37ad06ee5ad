"""Decides what the idle policy does next about one job, with no I/O.

A job is suspended only on a warning that this leader has stored, and only if this leader has since seen every GPU idle,
with no break, for the whole grace period. Whatever else happens withdraws the warning, and the count starts again.
"""

import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from controllers.api.gpujob import GpuJob
from controllers.api.idle import NOTICE, IdleNotice, IdleState, notice_of
from controllers.api.workload import WorkloadPhase
from controllers.idle.policy import IdlePolicy
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.telemetry.holdings import GpuActivity

ROUNDING = 0.001  # seconds; a stored time has lost its last digits
USED = "its GPUs are in use again"
KEPT = "it is being kept"
UNREAD = "its GPUs have not been seen idle without a break"
CHANGED = "the job, its queue's policy or the leading worker has changed"


@dataclass(frozen=True)
class Watch:
    """What a leader remembers of a job. Readings from before `began` do not count."""

    grounds: object
    began: float
    warning: IdleNotice | None = None  # the one that this leader has stored
    stored_at: float = 0  # when the API server had answered that write

    def having_stored(self, notice: IdleNotice | None, now: float) -> "Watch":
        if notice and notice.state is IdleState.WARNED:
            return dataclasses.replace(self, warning=notice, stored_at=now)
        return dataclasses.replace(self, warning=None)


@dataclass(frozen=True)
class Step:
    """One write: a new notice, or with None the removal of the job's notice."""

    notice: IdleNotice | None
    why: str = ""  # a warning that stood is withdrawn


def is_running(job: GpuJob) -> bool:
    status = job.status
    return status.phase is WorkloadPhase.RUNNING and status.admitted and not (job.over or job.spec.suspend)


def watching(before: Watch | None, job: GpuJob, policy: IdlePolicy | None, now: float) -> Watch:
    """The same watch, or a clean slate.

    The generation shows a suspension and a resumption that both came between two looks. A warning that somebody else
    has removed was answered by a keep or a resumption.
    """
    grounds = (job.status.epoch, job.metadata.generation, is_running(job), policy)
    if before and before.grounds == grounds and before.warning in (None, notice_of(job)):
        return before
    return Watch(grounds, now)


def decide(
    job: GpuJob, policy: IdlePolicy | None, kept_until: float, activity: GpuActivity, watch: Watch, now: float
) -> Step | None:
    notice = notice_of(job)
    if notice is None and NOTICE in job.metadata.annotations:
        return Step(None)
    if notice and notice.state is IdleState.SUSPENDED:
        return None
    if now < kept_until:
        return Step(None, KEPT) if notice else None
    if notice and activity.used > notice.held - notice.gpus:
        return Step(None, USED)
    if notice and notice.suspend_at:
        return _after_warning(notice, policy, activity, watch, now)
    if not (policy and activity.idle and is_running(job)):
        return None
    since = max(activity.idle.since, watch.began)
    if activity.idle.until - since < policy.idle_seconds:
        return None
    return Step(
        IdleNotice(
            state=IdleState.WARNED,
            uid=job.metadata.uid,
            epoch=job.status.epoch,
            at=format_timestamp(now),
            since=format_timestamp(since),
            gpus=activity.held,
            held=activity.held,
            suspend_at=format_timestamp(now + policy.grace_seconds),
        )
    )


def _after_warning(
    warning: IdleNotice, policy: IdlePolicy | None, activity: GpuActivity, watch: Watch, now: float
) -> Step | None:
    if policy is None or warning != watch.warning:
        return Step(None, CHANGED)
    if activity.idle is None or activity.idle.since > parse_timestamp(warning.since) + ROUNDING:
        return Step(None, UNREAD)
    if activity.idle.until < watch.stored_at + policy.grace_seconds:
        return None
    return Step(replace(warning, state=IdleState.SUSPENDED, at=format_timestamp(now), suspend_at=None))
