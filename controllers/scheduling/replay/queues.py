"""Reads queue files, whose columns are the fields of a GpuQueue that a replay obeys."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from controllers.api.gpuqueue import MAX_HALF_LIFE_SECONDS, MAX_MIN_RUN_SECONDS, QueueSpec
from controllers.scheduling.replay.trace import read_priority
from controllers.util.problem import Problem
from controllers.util.tabular import read_table

MOST_GPUS = 10_000_000
RANGES = {
    "guaranteed": (0, MOST_GPUS),
    "limit": (0, MOST_GPUS),
    "weight": (1, 1_000_000),
    "min_run_seconds": (1, MAX_MIN_RUN_SECONDS),
    "usage_half_life_seconds": (1, MAX_HALF_LIFE_SECONDS),
}
FIELDS = (*RANGES, "max_priority", "time_sharing")


def replayed(spec: QueueSpec) -> QueueSpec:
    """The spec without the fields that a replay does not obey."""
    return QueueSpec(**{field: getattr(spec, field) for field in FIELDS})


def problems(spec: QueueSpec) -> Iterator[Problem]:
    """What the API server would refuse, of those fields."""
    for field, (least, most) in RANGES.items():
        if (value := getattr(spec, field)) is not None and not least <= value <= most:
            yield Problem(field, f"must be between {least} and {most:,}")
    if spec.limit is not None and spec.limit < spec.guaranteed:
        yield Problem("limit", f"must not be less than the {spec.guaranteed:,} that are guaranteed")
    if spec.time_sharing and not spec.min_run_seconds:
        yield Problem("min_run_seconds", "must be set for time-sharing")


def read_queues(path: Path) -> dict[str, QueueSpec]:
    """The queues by name. An empty cell is a field that is not set."""
    queues: dict[str, QueueSpec] = {}
    for row in read_table(path, *(("queue", field) for field in FIELDS), whole=tuple(RANGES)):
        if (name := row.name("queue")) in queues:
            raise row.error("queue", f"{name} is listed twice")
        if not any(map(str.isalnum, name)):
            raise row.error("queue", f"{name!r} is not a queue's name")
        given: dict[str, Any] = {field: row.whole_number(field) for field in RANGES if row.text(field)}
        if row.text("max_priority"):
            given["max_priority"] = read_priority(row, "max_priority")
        queues[name] = QueueSpec(**given, time_sharing=row.flag("time_sharing", default=False))
        for problem in problems(queues[name]):
            raise row.error(problem.field, problem.message)
    return queues
