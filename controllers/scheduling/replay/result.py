"""The result of a replay, and the figures that are computed from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

from controllers.scheduling.replay.trace import TraceJob
from controllers.util.words import count, duration


class PlacedJob(NamedTuple):
    job: TraceJob
    wait: float  # its time to completion, less its duration
    nodes: tuple[str, ...]  # by rank, of its first attempt
    spread: bool
    lost: float = 0.0  # the seconds of that wait for which it held its GPUs, to restart or to repeat work


class Run(NamedTuple):
    """One attempt of a job, in the trace's own time."""

    job: TraceJob
    start: float
    end: float | None  # None if it never ends
    preempted: bool = False


class ReplaySample(NamedTuple):
    at: float  # seconds since the first submission; in a fill, the number of jobs submitted
    gpus: int  # of running jobs
    waiting: int


@dataclass
class ReplayResult:
    policy: str
    fill: bool
    nodes: int
    gpus: int
    jobs: int
    placed: list[PlacedJob] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)  # in the order of their starts
    never_fit: list[tuple[TraceJob, str]] = field(default_factory=list)
    samples: list[ReplaySample] = field(default_factory=list)
    cancelled: int = 0  # jobs that left before they had started
    stranded_gpus: int = 0  # held at the end by parts of gangs that will never be whole

    @property
    def allocation_percent(self) -> float:
        """The GPUs allocated: at the end of a fill, and otherwise the mean over time."""
        if not self.gpus or not self.samples:
            return 0.0
        last = self.samples[-1]
        if self.fill or not last.at:
            return 100 * last.gpus / self.gpus
        return 100 * sum(a.gpus * (b.at - a.at) for a, b in pairwise(self.samples)) / (last.at * self.gpus)

    @property
    def preemptions(self) -> int:
        return sum(each.preempted for each in self.runs)

    @property
    def lost_percent(self) -> float:
        """Of the GPU time that jobs held, what went on restarts and on work that had to be done again."""
        held = sum(each.job.gang.gpus * (each.end - each.start) for each in self.runs if each.end is not None)
        return 100 * sum(each.job.gang.gpus * each.lost for each in self.placed) / held if held else 0.0

    def waits_by_gpus(self) -> dict[int, list[float]]:
        waits: dict[int, list[float]] = {}
        for each in self.placed:
            waits.setdefault(each.job.gang.gpus, []).append(each.wait)
        return dict(sorted(waits.items()))

    def waits_by_team(self) -> dict[str, list[float]]:
        waits: dict[str, list[float]] = {}
        for each in self.placed:
            waits.setdefault(each.job.namespace, []).append(each.wait)
        return dict(sorted(waits.items()))

    def figures(self) -> dict[str, Any]:
        """The figures for JSON. Waits are those of the jobs that were placed, and None if none was."""
        waits = [each.wait for each in self.placed]
        return {
            "policy": self.policy,
            "jobs": self.jobs,
            "placed": len(self.placed),
            "neverFit": len(self.never_fit),
            "cancelled": self.cancelled,
            "gpuAllocationPercent": round(self.allocation_percent, 2),
            "strandedGpus": self.stranded_gpus,
            "meanWaitSeconds": round(fmean(waits), 2) if waits else None,
            "p95WaitSeconds": round(p95(waits), 2) if waits else None,
            "meanWaitSecondsByGpus": {str(gpus): round(fmean(each), 2) for gpus, each in self.waits_by_gpus().items()},
            "meanWaitSecondsByTeam": {team: round(fmean(each), 2) for team, each in self.waits_by_team().items()},
            "spreadGangs": sum(each.spread for each in self.placed),
            "preemptions": self.preemptions,
            "lostGpuTimePercent": round(self.lost_percent, 2),
        }

    def headlines(self) -> list[tuple[str, str]]:
        """The main figures, for people."""
        figures = self.figures()
        lines = [
            ("Jobs placed", f"{figures['placed']:,} of {self.jobs:,}"),
            ("GPUs allocated" if self.fill else "Mean GPUs allocated", f"{figures['gpuAllocationPercent']:g}%"),
        ]
        if self.cancelled:
            lines.append(("Jobs cancelled in line", f"{self.cancelled:,}"))
        if self.placed and not self.fill:
            lines.append(("Mean wait", duration(figures["meanWaitSeconds"])))
            lines.append(("95th percentile wait", duration(figures["p95WaitSeconds"])))
        if self.preemptions:
            lines.append(("Preemptions", f"{self.preemptions:,}"))
            lines.append(("GPU time lost", f"{figures['lostGpuTimePercent']:g}%"))
        return [*lines, ("Gangs across domains", f"{figures['spreadGangs']:,}")]

    def warnings(self) -> list[str]:
        found = []
        if self.never_fit:
            job, why = self.never_fit[0]
            found.append(f"{count(len(self.never_fit), 'job')} left out; the first is {job.name}: {why}")
        if self.stranded_gpus:
            found.append(f"deadlock: parts of gangs that will never be whole hold {count(self.stranded_gpus, 'GPU')}")
        if not self.fill and (left := self.jobs - len(self.placed) - len(self.never_fit) - self.cancelled):
            found.append(f"{count(left, 'job')} would wait for ever, and the figures for waits leave that out")
        return found


def p95(values: Sequence[float]) -> float:
    """The 95th percentile, by nearest rank."""
    return sorted(values)[math.ceil(95 * len(values) / 100) - 1]
