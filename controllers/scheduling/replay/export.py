"""Writes a trace as the files that `gpuctl replay` reads."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

from controllers.scheduling.replay import queues
from controllers.scheduling.replay.directory import JOBS_FILE, NODES_FILE, QUEUES_FILE
from controllers.scheduling.replay.history import DIGITS, Trace, is_finished
from controllers.scheduling.replay.nodes import ListedNode
from controllers.scheduling.replay.outcome import seconds_waited
from controllers.scheduling.replay.trace import TraceJob
from controllers.util.cells import escape

LONGEST_CELL = 32_767  # that Excel keeps
_JOB_COLUMNS = (
    *("job_id", "team", "queue", "priority", "submission_time", "duration", "num_gpu", "workers"),
    *("cpu_milli", "memory_mib", "gpu_spec", "node_selector", "topology"),
    *("checkpoints", "preemptible", "cancel_time", "running_on", "duration_estimated", "recorded_wait"),
)
_NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu", "model", "domain", "labels")


def files_of(trace: Trace) -> dict[str, str]:
    """The text of each file, by its name."""
    jobs = (
        (*_job_cells(job), not is_finished(recorded), seconds_waited(recorded, trace.period))
        for job, recorded in zip(trace.jobs, trace.recorded, strict=True)
    )
    specs = ((name, *(getattr(spec, field) for field in queues.FIELDS)) for name, spec in trace.queues.items())
    return {
        JOBS_FILE: _table(_JOB_COLUMNS, jobs),
        NODES_FILE: _table(_NODE_COLUMNS, map(_node_cells, trace.nodes)),
        QUEUES_FILE: _table(("queue", *queues.FIELDS), specs),
    }


def _job_cells(job: TraceJob) -> Sequence[object]:
    gang = job.gang
    request: Mapping[str, int] = dict(gang.main.request)
    requirements = gang.main.requirements
    running_on = " ".join(job.running_on)
    return (
        *(job.name, job.namespace, job.queue, job.priority, job.submitted, job.seconds, gang.gpus, gang.workers),
        *(request.get("cpu", 0), request.get("memory", 0) // 2**20),
        *(requirements.model, _pairs(requirements.selector), gang.level),
        *(job.checkpoints, job.preemptible, job.cancelled, running_on if len(running_on) < LONGEST_CELL else ""),
    )


def _node_cells(node: ListedNode) -> Sequence[object]:
    return node.name, node.cpu_milli, node.memory_mib, node.gpus, node.model, node.domain, _pairs(node.labels)


def _pairs(labels: Iterable[tuple[str, str]]) -> str:
    return " ".join(f"{key}={value}" for key, value in labels)


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.{DIGITS}f}".rstrip("0").removesuffix(".")
    return escape(value) if isinstance(value, str) else value
