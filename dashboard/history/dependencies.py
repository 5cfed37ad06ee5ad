"""The jobs that a job runs after, each as the history has it."""

from controllers.actions.job_states import JobState
from controllers.api.gpujob import GpuJob
from dashboard.feeds.registry import Row
from dashboard.history.current import find_job
from dashboard.history.lookup import find_record
from dashboard.models import JobRecord

MISSING = "Missing"


class Dependency(Row):
    name: str
    uid: str | None
    state: str  # a JobState, or MISSING


def dependencies_of(job: GpuJob) -> list[Dependency]:
    return [_dependency(job, name) for name in dict.fromkeys(job.spec.after)]


def _dependency(job: GpuJob, name: str) -> Dependency:
    namespace = job.metadata.namespace
    if name in job.status.dependencies_met:
        # A later job may have taken the name since.
        records = JobRecord.objects.filter(namespace=namespace, name=name, state=JobState.SUCCEEDED)
        uid = records.order_by("-created_at").values_list("uid", flat=True).first()
        return Dependency(name, uid, JobState.SUCCEEDED)
    record = find_record(namespace, name)
    if record is None or record.deleted_at:  # one that has just been submitted is not recorded yet
        found = find_job(namespace, name)
        record = found.record if found else None
    if record is None or record.name != name:
        return Dependency(name, None, MISSING)
    # A success counts only if the job's controller saw it before it was deleted.
    unseen = record.deleted_at and record.state == JobState.SUCCEEDED
    return Dependency(name, record.uid, MISSING if unseen else record.state)
