"""A job from the history, as the API gives it: a row of the `jobs` feed, with what only the history knows."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from controllers.actions.job_copies import as_yaml, manifest_of
from controllers.actions.job_states import CUT_SHORT, JobState
from controllers.api.gpujob import GpuJob
from controllers.api.workload import Attempt
from controllers.kube.clock import format_timestamp
from dashboard.auth.redaction import ReadsLogs, redact_job_row
from dashboard.history.current import JobHistory
from dashboard.history.dependencies import dependencies_of
from dashboard.jobs import places
from dashboard.jobs.rows import job_row
from dashboard.models import JobRecord, Tag
from dashboard.usage import goodput

OTHER_RUNS = 20


def list_rows(records: Sequence[JobRecord], reads_logs: ReadsLogs) -> list[dict[str, Any]]:
    """Each row has only the job's last attempt, and no nodes."""
    goodputs = _goodputs(records)
    rows: list[dict[str, Any]] = [
        _row(record, record.workload.status.attempts[-1:], reads_logs)
        | {"nodes": [], "succeededRanks": [], "goodput": msgspec.to_builtins(goodputs.get(record.uid))}
        for record in records
    ]
    places.reword(rows, reads_logs)
    places.add_positions(rows)
    return rows


def detail_row(job: JobHistory, reads_logs: ReadsLogs) -> dict[str, Any]:
    record = job.record
    row = _row(record, [each.attempt for each in job.attempts], reads_logs)
    places.add_positions([row])
    goodputs = goodput.by_epoch(record.uid)
    queued = {1: row["createdAt"], **{each["epoch"] + 1: each.get("endedAt") for each in row["attempts"]}}
    for shown, stored in zip(row["attempts"], job.attempts, strict=True):
        shown |= {
            "nodes": stored.nodes,
            "queuedAt": queued.get(stored.epoch),
            "waitedFor": stored.waited_for,
            "goodput": msgspec.to_builtins(goodputs.get(stored.epoch)),
        }
    row["goodput"] = msgspec.to_builtins(_goodputs([record]).get(record.uid))
    row["otherRuns"] = _other_runs(record)
    workload = record.workload
    row["dependencies"] = msgspec.to_builtins(dependencies_of(workload)) if isinstance(workload, GpuJob) else []
    if reads_logs(record.namespace):
        manifest = manifest_of(record.workload)
        row |= {"manifest": manifest, "yaml": as_yaml(manifest), "checkpoint": written_checkpoint(record)}
    return row


def written_checkpoint(record: JobRecord) -> str | None:
    """The job's checkpoint tag, if there is something under it that a copy could resume from."""
    job = record.workload
    if isinstance(job, GpuJob) and Tag.objects.filter(name=job.checkpoint_tag).exclude(digest="").exists():
        return job.checkpoint_tag
    return None


def _goodputs(records: Sequence[JobRecord]) -> dict[str, goodput.Goodput | None]:
    arrays = [each.uid for each in records if each.workload.status.array]
    return {**goodput.by_job([each.uid for each in records]), **{uid: goodput.of_array(uid) for uid in arrays}}


def _row(record: JobRecord, attempts: Sequence[Attempt], reads_logs: ReadsLogs) -> dict[str, Any]:
    readable = reads_logs(record.namespace)
    # Only a status's own attempts tell which part of its message is from a log. Those of the history may be newer.
    own = record.workload.status
    status = replace(own, attempts=tuple(attempts), message=own.message if readable else own.public_message)
    ended = _timestamp(record.ended_at)
    if message := CUT_SHORT.get(JobState(record.state)):
        closed = tuple(
            replace(each, ended_at=ended, reason=record.state)
            if each.epoch == status.epoch and not each.ended_at
            else each
            for each in attempts
        )
        status = replace(
            status, message=message, attempts=closed, conditions=(), nodes=(), explanation=None, preemption=None
        )
    encoded = msgspec.json.encode(job_row(replace(record.workload, status=status)))
    row: dict[str, Any] = msgspec.json.decode(encoded if readable else redact_job_row(encoded))
    deleted = _timestamp(record.deleted_at)
    return row | {
        "key": record.key,
        "queue": record.queue,
        "state": record.state,
        "firstAdmittedAt": status.start_time,
        "endedAt": ended,
        "deletedAt": deleted,
    }


def _other_runs(record: JobRecord) -> list[dict[str, str]]:
    """Earlier and later jobs of the same name, the newest first."""
    others = JobRecord.objects.filter(namespace=record.namespace, name=record.name).exclude(pk=record.uid)
    found = others.order_by("-created_at", "-version").values_list("uid", "state", "created_at")[:OTHER_RUNS]
    return [{"uid": uid, "state": state, "createdAt": format_timestamp(at)} for uid, state, at in found]


def _timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else format_timestamp(seconds)
