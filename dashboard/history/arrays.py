"""The records of an array's copies. An index that has been retried has several, and the newest stands for it."""

from collections.abc import Collection

from django.db.models import Exists, OuterRef, QuerySet

from controllers.actions.job_states import JobState
from controllers.actions.outcome import Refused
from controllers.api.arrays import copy_name
from controllers.api.gpujob import GpuJob
from dashboard.history.current import JobHistory, find_job, require_job
from dashboard.models import JobRecord


def require_array(namespace: str, name: str, uid: str = "") -> GpuJob:
    job = require_job(namespace, name, uid).record.workload
    if not (isinstance(job, GpuJob) and job.spec.array):
        raise Refused(f"{namespace}/{name} is not an array", 409)
    return job


def copies_of(
    array_uid: str, *, indexes: Collection[int] | None = None, state: JobState | None = None, after: int = -1
) -> QuerySet[JobRecord]:
    """The newest record of each index that has had a copy, in the order of the indexes."""
    records = JobRecord.objects.filter(array_uid=array_uid)
    newer = records.filter(array_index=OuterRef("array_index"), version__gt=OuterRef("version"))
    found = records.filter(~Exists(newer), array_index__gt=after).order_by("array_index")
    if indexes is not None:
        found = found.filter(array_index__in=indexes)
    return found.filter(state=state.value) if state else found


def require_copy(array: GpuJob, index: int) -> JobHistory:
    """The newest copy with this index, deleted or not. A later array of the same name has copies of the same names."""
    count = array.spec.array.count if array.spec.array else 0
    if not 0 <= index < count:
        raise Refused(f"{array.key} has the indexes 0 to {count - 1}, and not {index}", 404)
    namespace, name = array.metadata.namespace, copy_name(array.name, index)
    newest = find_job(namespace, name)
    if newest and newest.record.array_uid == array.metadata.uid:
        return newest
    if recorded := copies_of(array.metadata.uid, indexes=[index]).first():
        return require_job(namespace, name, recorded.uid)
    raise Refused(f"index {index} of {array.key} has had no copy yet, or its record has expired", 404)
