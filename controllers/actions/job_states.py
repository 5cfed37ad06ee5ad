"""Where a job stands, in terms that also cover a job which has been deleted."""

from enum import StrEnum

from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GpuJob
from controllers.api.workload import WorkloadPhase


class JobState(StrEnum):
    WAITING = "Waiting"
    HELD = "Held"  # until the jobs in its `after` have succeeded
    SUSPENDED = "Suspended"
    RUNNING = "Running"  # from its admission
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"  # deleted before it finished
    UNKNOWN = "Unknown"  # deleted while nobody watched, so it may have finished first

    @property
    def ended(self) -> bool:
        return self not in (JobState.WAITING, JobState.HELD, JobState.SUSPENDED, JobState.RUNNING)


# In place of the status's message, which still speaks of a job that waits or runs.
CUT_SHORT = {
    JobState.CANCELLED: "it was deleted before it finished",
    JobState.UNKNOWN: "it was deleted while it was not being watched, so how it ended is unknown",
}


def state_of(workload: Workload, *, deleted: bool = False, witnessed: bool = True) -> JobState:
    """`witnessed` says that this is the very state in which the workload was deleted."""
    job = workload if isinstance(workload, GpuJob) else None
    if workload.status.finished and not (job and job.retry_is_due and not deleted):
        return JobState(workload.status.phase.value)
    if workload.metadata.deletion_timestamp or (deleted and witnessed):
        return JobState.CANCELLED
    if deleted:
        return JobState.UNKNOWN
    if job and job.spec.suspend:
        return JobState.SUSPENDED
    if workload.status.admitted or (job and job.spec.array and job.status.phase is WorkloadPhase.RUNNING):
        return JobState.RUNNING
    return JobState.HELD if job and job.unmet else JobState.WAITING
