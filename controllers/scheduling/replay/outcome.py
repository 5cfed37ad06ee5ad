"""The waits and the use of GPUs in a period. One function measures both what was recorded and what was replayed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from controllers.scheduling.replay.history import Trace
from controllers.scheduling.replay.recorded import OPEN, Holding, Period, RecordedJob
from controllers.scheduling.replay.result import ReplayResult, p95

STEPS = 120  # of each series over time


def seconds_waited(job: RecordedJob, period: Period) -> float:
    """Its time in line within the period, before its first run and between later ones."""
    held = sum(period.overlap(run.start, run.end) for run in job.runs)
    return max(0.0, period.overlap(job.joined, job.left) - held)


def as_replayed(trace: Trace, result: ReplayResult) -> list[RecordedJob]:
    """The trace's jobs as they would have been recorded. `result` must be of the very objects in `trace.jobs`."""
    start = trace.period.start
    runs: dict[int, list[Holding]] = defaultdict(list)
    for job, began, ended, preempted in result.runs:
        runs[id(job)].append(Holding(start + began, OPEN if ended is None else start + ended, job.gang.gpus, preempted))
    replayed = []
    for job, recorded in zip(trace.jobs, trace.recorded, strict=True):
        own = runs[id(job)]
        left = own[-1].end if own and not own[-1].preempted else OPEN if job.cancelled is None else recorded.left
        replayed.append(replace(recorded, left=left, runs=tuple(own)))
    return replayed


def outcome(jobs: Sequence[RecordedJob], period: Period, gpus: int) -> dict[str, Any]:
    """The figures of all jobs and of each team's, with the GPUs in use and the jobs in line over time."""
    teams: dict[str, list[RecordedJob]] = defaultdict(list)
    for job in jobs:
        teams[job.team].append(job)
    runs = [run for job in jobs for run in job.runs]
    present = [(job.joined, job.left, 1.0) for job in jobs]
    return {
        "gpus": gpus,
        **_figures(jobs, period, gpus),
        "teams": [{"team": team, **_figures(own, period, gpus)} for team, own in sorted(teams.items())],
        "gpusInUse": _series([(run.start, run.end, run.gpus) for run in runs], period),
        "jobsWaiting": _series([*present, *((run.start, run.end, -1.0) for run in runs)], period),
    }


def _figures(jobs: Sequence[RecordedJob], period: Period, gpus: int) -> dict[str, Any]:
    waits = [seconds_waited(job, period) for job in jobs]
    runs = [run for job in jobs for run in job.runs]
    used = sum(run.gpus * period.overlap(run.start, run.end) for run in runs)
    return {
        "jobs": len(jobs),
        "meanWaitSeconds": round(fmean(waits), 2),
        "p95WaitSeconds": round(p95(waits), 2),
        "gpuHours": round(used / 3600, 3),
        "utilisationPercent": round(100 * used / (gpus * period.seconds), 2) if gpus else 0.0,
        "preemptions": sum(run.preempted and period.start < run.end <= period.end for run in runs),
        "stillWaiting": sum(_waits_at(job, period.end) for job in jobs),
    }


def _waits_at(job: RecordedJob, moment: float) -> bool:
    return job.joined <= moment < job.left and not any(run.start <= moment < run.end for run in job.runs)


def _series(spans: Sequence[tuple[float, float, float]], period: Period) -> list[float]:
    """The mean in each step of a level, to which each span adds its amount from its start to its end."""
    table = np.array(spans, float).reshape(-1, 3)
    times = np.concatenate([table[:, 0], table[:, 1], period]).clip(*period) - period.start
    order = times.argsort(kind="stable")
    levels = np.concatenate([table[:, 2], -table[:, 2], (0, 0)])[order].cumsum()
    areas = np.concatenate([(0,), (levels[:-1] * np.diff(times[order])).cumsum()])
    means = np.diff(np.interp(np.linspace(0, period.seconds, STEPS + 1), times[order], areas)) * STEPS / period.seconds
    return [max(0.0, round(float(each), 2)) for each in means]
