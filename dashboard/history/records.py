"""Merges observations into the records of job history.

Every worker records what it sees, so that nothing is missed when one stops. A merge therefore has the same result in
whichever order observations arrive, and however often.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import or_

import msgspec
from django.db.models import Q

from controllers.actions.job_states import JobState, state_of
from controllers.api import names
from controllers.api.gpugroup import GpuGroup
from controllers.api.gpujob import GpuJob
from controllers.kube.clock import parse_timestamp
from dashboard.core.audit import storable
from dashboard.core.database import transaction_within
from dashboard.history.observations import Observation
from dashboard.models import AttemptRecord, JobRecord

BATCH = 200
LOCK_SECONDS = 5
# Two workers whose caches are fresh see the same change within this time of each other.
LAG_SECONDS = 60.0
# The sort keys of arrays' copies begin with this, which is above all others. So a list passes over them in any index.
UNLISTED = "2"
_JOB_COLUMNS = [field.name for field in JobRecord._meta.fields if not field.primary_key]
_ATTEMPT_COLUMNS = ["data", "nodes", "waited_for", "queued_at"]
_LENGTHS = {field.name: field.max_length for field in JobRecord._meta.fields}


def save(observations: Sequence[Observation]) -> None:
    """Record at most BATCH observations of different jobs, or none of them if the database fails."""
    with transaction_within(LOCK_SECONDS):
        uids = sorted(each.uid for each in observations)
        stored = JobRecord.objects.filter(pk__in=uids).defer("snapshot").order_by("pk").select_for_update()
        records = {record.uid: record for record in stored}
        attempts = _stored_attempts([each for each in observations if each.uid in records])
        new: list[JobRecord] = []
        changed: list[JobRecord] = []
        changed_attempts: list[AttemptRecord] = []
        for seen in sorted(observations, key=lambda each: each.uid):
            known = records.get(seen.uid)
            newer = known is None or supersedes(seen, known)
            if newer:
                (changed if known else new).append(record_of(seen))
            changed_attempts += merge_attempts(attempts[seen.uid], seen, newer=newer)
        # No row could be locked for a new job. If another worker adds it first this fails, and is tried again.
        JobRecord.objects.bulk_create(new)
        JobRecord.objects.bulk_create(changed, update_conflicts=True, update_fields=_JOB_COLUMNS, unique_fields=["uid"])
        AttemptRecord.objects.bulk_create(
            changed_attempts,
            BATCH,
            update_conflicts=True,
            update_fields=_ATTEMPT_COLUMNS,
            unique_fields=["job", "epoch"],
        )


def supersedes(seen: Observation, record: JobRecord) -> bool:
    if seen.version > record.version:
        return True
    if seen.deleted:
        return seen.version == record.version and record.deleted_at is None
    # Versions go backwards, and deleted objects return, when etcd is restored from a backup.
    if seen.at <= record.seen_at + LAG_SECONDS:
        return False
    if seen.version == record.version:
        return record.deleted_at is not None
    return record.state not in (JobState.SUCCEEDED, JobState.FAILED)


def record_of(seen: Observation) -> JobRecord:
    """The record that says what was seen. It is not saved."""
    workload = seen.workload
    meta = workload.metadata
    state = state_of(workload, deleted=seen.deleted, witnessed=seen.witnessed)
    created = parse_timestamp(meta.creation_timestamp) if meta.creation_timestamp else seen.at
    ending = workload.status.completion_time or meta.deletion_timestamp
    ended = (parse_timestamp(ending) if ending else seen.at) if state.ended else None
    owner = _fitted("owner", meta.annotations.get(names.SUBMITTED_BY, ""))
    what = workload.spec.source if isinstance(workload, GpuGroup) else workload.spec.image
    record = JobRecord(
        uid=meta.uid,
        namespace=meta.namespace,
        name=workload.id.partition("/")[2],
        source_name=_fitted("source_name", workload.spec.source_name) if isinstance(workload, GpuGroup) else "",
        owner=owner,
        queue=_fitted("queue", workload.queue),
        state=state.value,
        created_at=created,
        ended_at=ended,
        deleted_at=seen.at if seen.deleted else None,
        version=seen.version,
        seen_at=seen.at,
        sort_key=sort_prefix(created if ended is None else ended, ended=ended is not None) + meta.uid,
    )
    if isinstance(workload, GpuJob) and workload.array_index is not None and workload.owner:
        record.array_uid, record.array_index = _fitted("array_uid", workload.owner.uid), workload.array_index
        record.sort_key = UNLISTED + meta.uid
    called = f"{meta.namespace}/{record.source_name or meta.name}"
    cause = workload.status.attempt.cause.kind if workload.status.attempt.cause else ""
    record.search_text = storable(" ".join((called, owner, record.queue, state.value, what, cause)).lower())
    record.keep(workload)
    return record


def _fitted(column: str, text: str) -> str:
    """Users' text as the column takes it. One row that PostgreSQL refused would hold up every job's record."""
    fitted: str = storable(text[: _LENGTHS[column]])
    return fitted


def sort_prefix(at: float, *, ended: bool) -> str:
    """Lists run in descending order of this: unfinished jobs by their creation, and then the others by their end."""
    return f"{int(not ended)}{max(0, round(1000 * at)):015d}"


def merge_attempts(known: dict[int, AttemptRecord], seen: Observation, *, newer: bool) -> list[AttemptRecord]:
    """The records of the attempts that `seen` adds or changes. They are not saved.

    An observation that is not `newer` than the job's record may still know of attempts that the status had dropped by
    then, as after an outage of the database.
    """
    changed = []
    for epoch, each in seen.attempts.items():
        old = known.get(epoch)
        data = storable(msgspec.json.decode(msgspec.json.encode(each.attempt)))
        new = AttemptRecord(
            job_id=seen.uid, epoch=epoch, data=data, nodes=list(each.nodes), waited_for=storable(each.waited_for)
        )
        new.queued_at = (old.queued_at if old else None) or each.queued_at
        if old:
            if not (newer or (each.attempt.ended_at and not old.attempt.ended_at)):
                new.data = old.data
            new.nodes = old.nodes or new.nodes
            new.waited_for = old.waited_for or new.waited_for
        if old is None or any(getattr(old, column) != getattr(new, column) for column in _ATTEMPT_COLUMNS):
            changed.append(new)
    return changed


def _stored_attempts(observations: Sequence[Observation]) -> dict[str, dict[int, AttemptRecord]]:
    found: dict[str, dict[int, AttemptRecord]] = defaultdict(dict)
    uids_by_epoch: dict[int, list[str]] = defaultdict(list)  # a condition for each job would be dear to build
    for each in observations:
        if each.attempts:
            uids_by_epoch[min(each.attempts)].append(each.uid)
    if wanted := [Q(job__in=uids, epoch__gte=epoch) for epoch, uids in uids_by_epoch.items()]:
        for record in AttemptRecord.objects.filter(reduce(or_, wanted)):
            found[record.job_id][record.epoch] = record
    return found
