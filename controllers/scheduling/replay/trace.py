"""Reads job files, in the layouts of Alibaba's openb pod lists and of Microsoft's ITP traces, with columns of ours."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from controllers.api.field_types import INT32_MAX, INT32_MIN
from controllers.api.workload import DEFAULT_QUEUE
from controllers.nvidia.names import GPU_RESOURCE
from controllers.scheduling.core.model import Gang, NodeRequirements
from controllers.scheduling.gpu_unit import new_pod_set
from controllers.scheduling.replay.nodes import read_labels
from controllers.scheduling.replay.recorded import Demand
from controllers.util.tabular import CsvRow, TableError, read_table

OPENB = ("name", "cpu_milli", "memory_mib", "num_gpu")
ITP = ("job_id", "submission_time", "duration", "num_gpu")
_WHOLE = ("cpu_milli", "memory_mib", "num_gpu")
_TIMES = ("submission_time", "duration", "creation_time", "scheduled_time", "deletion_time", "cancel_time")
WORKER_GPUS = 8


@dataclass(frozen=True)
class TraceJob:
    name: str
    gang: Gang
    submitted: float = 0.0
    seconds: float | None = None  # None for a job that never ends
    queue: str = DEFAULT_QUEUE
    namespace: str = "default"
    priority: int = 0
    checkpoints: bool = True  # otherwise it never gives way, and begins again when it is preempted
    cancelled: float | None = None  # it leaves then, whether it waits or runs
    running_on: tuple[str, ...] = ()  # by rank, if it is running already when the trace begins
    preemptible: bool = True
    requeueable: bool = True


def read_jobs(path: Path, *, timed: bool = True) -> list[TraceJob]:
    """The jobs in file order. Unless `timed`, no time is read and no job ends."""
    rows = read_table(path, ITP, OPENB, whole=(*_WHOLE, "workers"), real=_TIMES if timed else ())
    if not rows:
        raise TableError(f"{path} lists no job")
    columns = rows[0].cells.keys()
    read = _itp if columns >= set(ITP) else _openb
    lacking = [column for column in ("creation_time", "deletion_time") if column not in columns]
    if read is _openb and timed and lacking:
        raise TableError(f"{path} has no column {', '.join(lacking)}; a list without times needs --fill")
    return [_with_our_columns(read(row, timed), row, timed) for row in rows]


@lru_cache(4096)
def gang_of(demand: Demand) -> Gang:
    request = {GPU_RESOURCE: demand.gpus, "cpu": demand.cpu_milli, "memory": demand.memory_mib * 2**20}
    pod_set = new_pod_set(demand.workers, request, NodeRequirements(demand.selector, model=demand.model))
    return Gang((pod_set,), demand.topology, required=bool(demand.topology))


def read_priority(row: CsvRow, column: str) -> int:
    if not INT32_MIN <= (priority := row.integer(column)) <= INT32_MAX:
        raise row.error(column, f"a priority is between {INT32_MIN} and {INT32_MAX}")
    return priority


def _gang(row: CsvRow, workers: int, gpus: int) -> Gang:
    cpu, mebibytes = (row.whole_number(column) if row.text(column) else 0 for column in ("cpu_milli", "memory_mib"))
    model = row.text("gpu_spec") if gpus else ""
    return gang_of(
        Demand(workers, gpus, cpu, mebibytes, model, read_labels(row, "node_selector"), row.text("topology"))
    )


def _itp(row: CsvRow, timed: bool) -> TraceJob:
    name = row.name("job_id")
    gpus = row.whole_number("num_gpu")
    if not row.text("workers"):
        gang = _gang(row, max(1, -(-gpus // WORKER_GPUS)), min(gpus, WORKER_GPUS))
    elif (workers := row.whole_number("workers")) and not gpus % workers:
        gang = _gang(row, workers, gpus // workers)
    else:
        raise row.error("workers", f"the job's {gpus} GPUs cannot be divided equally among {workers} workers")
    return (
        TraceJob(name, gang, row.number("submission_time"), row.number("duration")) if timed else TraceJob(name, gang)
    )


def _openb(row: CsvRow, timed: bool) -> TraceJob:
    # A pod that shares a GPU has a num_gpu of 1, so leaving gpu_milli unread rounds it up.
    name = row.name("name")
    *_, gpus = map(row.whole_number, _WHOLE)
    gang = _gang(row, 1, gpus)
    if not timed:
        return TraceJob(name, gang)
    created = row.number("creation_time")
    if not row.text("deletion_time"):
        return TraceJob(name, gang, created)
    since = "scheduled_time" if row.text("scheduled_time") else "creation_time"
    seconds = row.number("deletion_time") - row.number(since)
    if seconds < 0:
        raise row.error("deletion_time", f"{row.text('deletion_time')} is before the {since}, {row.text(since)}")
    return TraceJob(name, gang, created, seconds)


def _with_our_columns(job: TraceJob, row: CsvRow, timed: bool) -> TraceJob:
    cancelled = row.number("cancel_time") if timed and row.text("cancel_time") else None
    if cancelled is not None and cancelled < job.submitted:
        raise row.error("cancel_time", f"{row.text('cancel_time')} is before the job was submitted")
    return replace(
        job,
        queue=row.text("queue") or job.queue,
        namespace=row.text("team") or job.namespace,
        priority=read_priority(row, "priority") if row.text("priority") else job.priority,
        checkpoints=row.flag("checkpoints", default=job.checkpoints),
        cancelled=cancelled,
        running_on=tuple(row.text("running_on").lower().replace(",", " ").split()) if timed else (),
        preemptible=row.flag("preemptible", default=job.preemptible),
    )
