"""Reads job files, in the layouts of Alibaba's openb pod lists and of Microsoft's ITP traces."""

from dataclasses import dataclass
from pathlib import Path

from controllers.api.workload import DEFAULT_QUEUE
from controllers.nvidia.names import GPU_RESOURCE
from controllers.scheduling.core.model import Gang, NodeRequirements
from controllers.scheduling.gpu_unit import new_pod_set
from controllers.util.tabular import CsvRow, TableError, read_table

OPENB = ("name", "cpu_milli", "memory_mib", "num_gpu")
ITP = ("job_id", "submission_time", "duration", "num_gpu")
_WHOLE = ("cpu_milli", "memory_mib", "num_gpu")
_TIMES = ("submission_time", "duration", "creation_time", "scheduled_time", "deletion_time")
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
    rows = read_table(path, ITP, OPENB, whole=_WHOLE, real=_TIMES if timed else ())
    if not rows:
        raise TableError(f"{path} lists no job")
    columns = rows[0].cells.keys()
    if columns >= set(ITP):
        return [_itp(row, timed) for row in rows]
    if timed and (lacking := [column for column in ("creation_time", "deletion_time") if column not in columns]):
        raise TableError(f"{path} has no column {', '.join(lacking)}; a list without times needs --fill")
    return [_openb(row, timed) for row in rows]


def _itp(row: CsvRow, timed: bool) -> TraceJob:
    name = row.name("job_id")
    gpus = row.whole_number("num_gpu")
    gang = Gang((new_pod_set(max(1, -(-gpus // WORKER_GPUS)), {GPU_RESOURCE: min(gpus, WORKER_GPUS)}),))
    return (
        TraceJob(name, gang, row.number("submission_time"), row.number("duration")) if timed else TraceJob(name, gang)
    )


def _openb(row: CsvRow, timed: bool) -> TraceJob:
    # A pod that shares a GPU has a num_gpu of 1, so leaving gpu_milli unread rounds it up.
    name = row.name("name")
    (cpu, mebibytes, gpus) = map(row.whole_number, _WHOLE)
    request = {GPU_RESOURCE: gpus, "cpu": cpu, "memory": mebibytes * 2**20}
    gang = Gang((new_pod_set(1, request, NodeRequirements(model=row.text("gpu_spec") if gpus else "")),))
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
