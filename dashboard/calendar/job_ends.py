"""The rows of the `ends` feed: when the running work will have ended at the latest, going by its time limits."""

import math
from collections.abc import Callable, Collection
from heapq import nlargest

from controllers.kube.clock import format_timestamp
from controllers.scheduling.core.model import RunningWorkload
from controllers.scheduling.core.planned import stopped_by
from dashboard.feeds.registry import Row

JOBS_LISTED = 8
STEPS = 48
HORIZON_SECONDS = 30 * 86400  # a job with no time limit counts as this long


class JobEndRow(Row):
    gpus: int
    queue: str
    since: str
    ends_by: str | None
    colour: int | None


class HeldRow(Row):
    jobs: int
    gpus: int
    unlimited: int  # the GPUs of jobs with no time limit
    steps: list[tuple[str, int]]  # a time, and the most GPUs that are still held from then on


# Under the keys `held` and `job/KEY`.
EndsRow = HeldRow | JobEndRow


def ends_rows(running: Collection[RunningWorkload], colour_of: Callable[[str], int | None]) -> dict[str, EndsRow]:
    """The totals, and the jobs with the most GPU-hours. Shares and slices are left out."""
    ends = [(stopped_by(each.workload, each.since), each) for each in running if each.workload.gang.gpus]

    def weight(entry: tuple[float, RunningWorkload]) -> tuple[float, str]:
        end, job = entry
        return job.workload.gang.gpus * min(end - job.since, HORIZON_SECONDS), job.workload.id

    rows: dict[str, EndsRow] = {"held": _held_row([(end, job.workload.gang.gpus) for end, job in ends])}
    for end, job in nlargest(JOBS_LISTED, ends, key=weight):
        workload = job.workload
        rows[f"job/{workload.id}"] = JobEndRow(
            gpus=workload.gang.gpus,
            queue=workload.queue,
            since=format_timestamp(job.since),
            ends_by=format_timestamp(end) if end < math.inf else None,
            colour=colour_of(workload.array or workload.id),
        )
    return rows


def _held_row(ends: list[tuple[float, int]]) -> HeldRow:
    """Small steps are merged into the next one, so the row never promises a GPU too early."""
    limited = sorted(each for each in ends if each[0] < math.inf)
    total = held = shown = sum(gpus for _, gpus in ends)
    unlimited = total - sum(gpus for _, gpus in limited)
    steps = []
    for end, gpus in limited:
        held -= gpus
        if held == unlimited or shown - held >= (total - unlimited) / STEPS:
            steps.append((format_timestamp(end), held))
            shown = held
    return HeldRow(jobs=len(ends), gpus=total, unlimited=unlimited, steps=steps)
