"""The latest progress report of each rank of each running gang.

Reports are held only in memory. Each is complete and gives ages instead of times, so a new process knows everything
within one interval, whatever the workers' clocks say.
"""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated

import msgspec

from controllers.api.gpugroup import Workload
from controllers.kube.objects import KubeStruct
from controllers.training.last_checkpoint import Checkpoint
from controllers.training.snapshots import Count, Snapshot

MAX_RANKS = 65_536
MIN_INTERVAL = 2.0
REPORTS_PER_SECOND = 50  # of one gang; a large one reports less often
FRESH_INTERVALS = 2.5
SAME_CHECKPOINT_SECONDS = 5.0  # a report's delay moves the time that its age gives

Rank = Annotated[int, msgspec.Meta(ge=0, lt=MAX_RANKS)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class ProgressReport(KubeStruct, frozen=True):
    """One rank's report. Durations are the medians of its last few steps."""

    rank: Rank
    ranks: Annotated[int, msgspec.Meta(ge=1, le=MAX_RANKS)]
    worker: Rank  # its pod's rank
    idle_seconds: Seconds  # since it last made any progress
    step: Count = 0  # the last that it completed
    waiting: bool = False  # it is in a collective
    waiting_for: Rank | None = None
    exchanges: Count | None = None  # completed in this step
    step_seconds: Seconds | None = None
    wait_seconds: Seconds | None = None  # of a step, spent in collectives
    link_bytes_per_second: Annotated[float, msgspec.Meta(gt=0, le=1e15)] | None = None  # from its left neighbour
    checkpointing: bool = False
    checkpoint_seconds: Seconds | None = None
    checkpoint_age_seconds: Seconds | None = None
    checkpoint_step: Count | None = None
    done: bool = False
    automatic: bool = False  # progress is inferred, so the script has had no say in what counts as a pause
    snapshot: Snapshot | None = None  # once it has stopped making progress

    def __post_init__(self) -> None:
        if max(self.rank, self.waiting_for or 0) >= self.ranks:
            raise ValueError("rank and waitingFor must be less than ranks")

    @property
    def position(self) -> tuple[int, int]:
        return self.step, self.exchanges or 0

    @property
    def compute_seconds(self) -> float | None:
        if self.step_seconds is None or self.wait_seconds is None:
            return None
        return max(0.0, self.step_seconds - self.wait_seconds)


def interval(ranks: int) -> float:
    """The seconds between one rank's reports in a gang of this size."""
    return max(MIN_INTERVAL, ranks / REPORTS_PER_SECOND)


@dataclass(frozen=True)
class ReceivedReport:
    report: ProgressReport
    at: float
    checkpoint_interval: float | None = None  # between this rank's last two checkpoints

    @property
    def checkpoint_began(self) -> float | None:
        age = self.report.checkpoint_age_seconds
        return None if age is None else self.at - age

    def after(self, last: "ReceivedReport | None") -> "ReceivedReport":
        """This report, with the interval that follows from the same rank's last one."""
        if last is None or last.checkpoint_began is None or self.checkpoint_began is None:
            return self
        gap = self.checkpoint_began - last.checkpoint_began
        return ReceivedReport(self.report, self.at, gap if gap > SAME_CHECKPOINT_SECONDS else last.checkpoint_interval)


@dataclass(frozen=True)
class AttemptReports:
    """The reports of one attempt of one job."""

    uid: str
    epoch: int
    ranks: int
    since: float  # we have been hearing from it without a break
    last: float
    heard: dict[int, ReceivedReport] = field(default_factory=dict)
    checkpoint_seconds: float | None = None  # as an earlier attempt measured it

    @property
    def window(self) -> float:
        return FRESH_INTERVALS * interval(self.ranks)

    def fresh(self, now: float) -> dict[int, ProgressReport]:
        """The reports that are recent enough to rely on, and those of ranks that have finished."""
        oldest = now - self.window
        return {rank: each.report for rank, each in self.heard.items() if each.at >= oldest or each.report.done}

    @property
    def automatic(self) -> bool:
        return any(each.report.automatic for each in self.heard.values())

    @property
    def progressed(self) -> float:
        """When any rank last made progress."""
        return max((each.at - each.report.idle_seconds for each in self.heard.values()), default=self.since)

    def snapshots(self, since: float) -> dict[int, Snapshot]:
        recent = ((rank, each.report.snapshot) for rank, each in self.heard.items() if each.at >= since)
        return {rank: snapshot for rank, snapshot in recent if snapshot}

    def worker_of(self, rank: int, workers: int) -> int:
        """The worker that runs a rank. A rank that has never reported is taken to be where torchrun would put it."""
        return self.heard[rank].report.worker if rank in self.heard else rank * workers // self.ranks

    def checkpoint_cost(self) -> float | None:
        costs = [each.report.checkpoint_seconds for each in self.heard.values()]
        return max((cost for cost in costs if cost is not None), default=self.checkpoint_seconds)

    def last_checkpoint(self) -> tuple[float | None, float | None]:
        """When the gang last finished a checkpoint, and how long after the one before that one began.

        A checkpoint is finished only when every rank that saves has written its part.
        """
        heard = self.heard.values()
        saved = [(began, each) for each in heard if (began := each.checkpoint_began) is not None]
        if not saved or any(each.report.checkpointing and each.checkpoint_began is None for each in heard):
            return None, None
        _, slowest = min(saved, key=lambda pair: pair[0])
        step = slowest.report.checkpoint_step
        parts = [(began, each.report) for began, each in saved if each.report.checkpoint_step == step]
        ends = [began + (report.checkpoint_seconds or 0) for began, report in parts]
        writing = any(report.checkpointing for _, report in parts)
        return min(ends) if writing else max(ends), slowest.checkpoint_interval


class ReportStore:
    """The reports of every job's latest attempt. It is safe to use from several threads."""

    def __init__(self) -> None:
        self._runs: dict[str, AttemptReports] = {}  # by job
        self._saved: dict[str, tuple[float | None, float | None]] = {}  # each one's `last_checkpoint`, once asked for
        self._lock = threading.Lock()

    def take(self, job: str, uid: str, epoch: int, reports: Iterable[ProgressReport], now: float) -> None:
        """Record reports, unless they come from an attempt older than the one on record."""
        with self._lock:
            self._saved.pop(job, None)
            for report in reports:
                run = self._runs.get(job)
                if run and run.uid == uid and run.epoch > epoch:
                    return
                if run is None or (run.uid, run.epoch, run.ranks) != (uid, epoch, report.ranks):
                    cost = run.checkpoint_cost() if run and run.uid == uid else None
                    run = AttemptReports(uid, epoch, report.ranks, now, now, checkpoint_seconds=cost)
                run.heard[report.rank] = ReceivedReport(report, now).after(run.heard.get(report.rank))
                self._runs[job] = replace(run, since=now if now - run.last > run.window else run.since, last=now)

    def of(self, job: str, uid: str, epoch: int) -> AttemptReports | None:
        """A copy of an attempt's reports. One that has not reported yet has only the previous checkpoint cost."""
        with self._lock:
            run = self._runs.get(job)
            if run is None or run.uid != uid:
                return None
            if run.epoch == epoch:
                return replace(run, heard=dict(run.heard))
            return replace(run, epoch=epoch, heard={}, checkpoint_seconds=run.checkpoint_cost())

    def jobs(self) -> list[str]:
        with self._lock:
            return list(self._runs)

    def last_checkpoint(self, workload: Workload) -> Checkpoint | None:
        """The last checkpoint that the workload's latest attempt has finished, in Unix time."""
        with self._lock:
            run = self._runs.get(workload.id)
            if run is None or (run.uid, run.epoch) != (workload.metadata.uid, workload.status.epoch):
                return None
            if workload.id not in self._saved:
                self._saved[workload.id] = run.last_checkpoint()
            at, every = self._saved[workload.id]
        return None if at is None else Checkpoint(_unix_time(at), every, interval(run.ranks))

    def checkpoint_began(self, workload: Workload, epoch: int) -> float | None:
        """When a rank of that attempt last began a checkpoint that it has written. Later work is not in it."""
        run = self.of(workload.id, workload.metadata.uid, epoch)
        times = [at for each in (run.heard.values() if run else ()) if (at := each.checkpoint_began) is not None]
        return _unix_time(max(times)) if times else None

    def keep(self, wanted: Callable[[str], object]) -> None:
        """Forget the jobs for which `wanted` is false."""
        with self._lock:
            self._runs = {job: run for job, run in self._runs.items() if wanted(job)}
            self._saved = {job: saved for job, saved in self._saved.items() if job in self._runs}


def _unix_time(monotonic: float) -> float:
    return monotonic + time.time() - time.monotonic()
