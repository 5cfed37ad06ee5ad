"""Keeps a GpuJob out of line while it is suspended or waits for other jobs, and puts it back afterwards."""

from msgspec.structs import replace

from controllers.api.gpujob import GpuJob
from controllers.api.idle import notice_of
from controllers.api.workload import (
    HELD,
    SUSPENDED,
    Blocker,
    Explanation,
    HoldReason,
    WorkloadCondition,
    WorkloadStatus,
)
from controllers.idle.wording import suspension_cause
from controllers.jobs import dependencies
from controllers.jobs import status as transitions
from controllers.jobs.dependencies import FindJob
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.util.words import some

RELEASED = "Queued"  # the reason of the condition Admitted, until the scheduler gives its own


def with_holds(job: GpuJob, find: FindJob, now: float) -> WorkloadStatus:
    """The status of a job that is not admitted, with the conditions Suspended and Held as they should be now."""
    if not job.on_hold:
        return job.status
    job = replace(job, status=replace(job.status, dependencies_met=dependencies.met(job, find)))
    job = replace(job, status=_with_dependencies(job, find, now))
    job = replace(job, status=_with_suspension(job, now))
    if job.on_hold:
        return job.status
    return replace(transitions.waiting(job, RELEASED, "it has joined its queue", now), queued_at=format_timestamp(now))


def newly_blocked(old: WorkloadStatus, new: WorkloadStatus) -> WorkloadCondition | None:
    """The condition Held, if it has just come to say that the job will wait until somebody acts."""
    held = new.condition(HELD)
    return held if held and held != old.condition(HELD) and held.reason != HoldReason.WAITING else None


def _with_dependencies(job: GpuJob, find: FindJob, now: float) -> WorkloadStatus:
    if not job.unmet:
        return transitions.without(job.status, HELD)
    if found := dependencies.obstacle(job, find):
        reason, message = found.reason, dependencies.describe(job, found)
        explanation = Explanation(0, dependencies.remedy(found), None, "it cannot run as things are", Blocker.WORK)
    else:
        reason, message = HoldReason.WAITING, f"it waits for {some(job.unmet)} to succeed"
        explanation = Explanation(0, "", None, "it joins its queue only when its dependencies are met", Blocker.TIME)
    status = transitions.waiting(job, reason.value, message, now, explanation)
    if (held := status.condition(HELD)) and held.reason != reason:  # so that its time says when a dependency failed
        status = transitions.without(status, HELD)
    return transitions.with_condition(status, HELD, True, reason.value, message, now)


def _with_suspension(job: GpuJob, now: float) -> WorkloadStatus:
    status = job.status
    if job.spec.suspend:
        cause = f" {suspension_cause(notice)}" if (notice := notice_of(job)) else ""
        message = f"it is suspended{cause}" + (", and its workers are stopping" if status.nodes else "")
        explanation = Explanation(0, "resume it", None, "it is out of line until it is resumed", Blocker.WORK)
        status = transitions.waiting(job, HoldReason.SUSPENDED.value, message, now, explanation)
        return transitions.with_condition(status, SUSPENDED, True, HoldReason.SUSPENDED.value, message, now)
    if (was := status.condition(SUSPENDED)) and was.last_transition_time and status.start_time:
        lasted = max(0, round(now - parse_timestamp(was.last_transition_time)))
        status = replace(status, suspended_seconds=status.suspended_seconds + lasted)
    return transitions.without(status, SUSPENDED)
