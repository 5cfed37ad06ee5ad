"""Ends an admitted group's attempt when its time limit has passed, with no I/O."""

from msgspec.structs import replace

from controllers.api.gpugroup import GpuGroup
from controllers.groups import batch
from controllers.groups.plan import GroupPlan, ObservedGroup
from controllers.jobs import status as transitions
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.jobs.time_limits import limit_in_force, overrun
from controllers.kube.clock import format_timestamp


def plan_time_limit(group: GpuGroup, observed: ObservedGroup, now: float) -> GroupPlan | None:
    """The step that the group's time limit calls for, if any.

    A batch Job is made to fail. Gated pods are taken down, and any that their owner creates next join the back of the
    line.
    """
    job = observed.job
    wanted = observed.wanted
    if job and wanted and wanted.clear and not batch.has_timed_out(job):
        own = wanted.spec.active_deadline_seconds
        if own != group.spec.active_deadline_seconds:
            return GroupPlan(spec=replace(group.spec, active_deadline_seconds=own))
    if not (passed := overrun(group, now)):
        return None
    if job is None:
        ended = transitions.ended(group, AttemptEnd(EndReason.TIME_LIMIT, passed), now)
        return GroupPlan(status=replace(ended, queued_at=format_timestamp(now)))
    seconds = job.spec.active_deadline_seconds
    if seconds and seconds <= (limit_in_force(group) or 0):  # the Job controller is about to end it
        return None
    return GroupPlan(job_patch=batch.time_out(job, passed))
