"""Follows each job of a replay through its attempts: when it will end, and what a preemption costs it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from controllers.scheduling.core.model import RunningWorkload, WorkloadInfo
from controllers.scheduling.core.simulation import SimulatedCycle
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.replay.policies import restart_seconds
from controllers.scheduling.replay.result import PlacedJob, Run
from controllers.scheduling.replay.trace import TraceJob
from controllers.training.last_checkpoint import Checkpoint


@dataclass
class _Course:
    """A job that has started."""

    nodes: tuple[str, ...]
    out_since: float
    run: int = 0  # its latest, among all runs
    saved: float = 0.0  # seconds of its duration that it need not do again
    held: float = 0.0
    queued: float = 0.0
    lost: float = 0.0


class Attempts:
    def __init__(
        self, jobs: Mapping[str, TraceJob], state: SchedulingState, domains: Mapping[str, str], interval: float
    ) -> None:
        self._jobs = jobs
        self._state = state
        self._domains = domains
        self._interval = interval  # between checkpoints
        self._courses: dict[str, _Course] = {}
        self._never_started = 0
        self.runs: list[Run] = []

    @property
    def settled(self) -> int:
        return len(self._courses) + self._never_started

    def end_of(self, running: RunningWorkload) -> float | None:
        cancelled = self._jobs[running.workload.id].cancelled
        end = min(self._completion(running), math.inf if cancelled is None else cancelled)
        return None if end == math.inf else end

    def take(self, moment: SimulatedCycle) -> list[tuple[str, float]]:
        """Note what has happened. Returns the queue and the GPU-seconds of each job that has succeeded."""
        now = moment.at
        succeeded = []
        for running in moment.ended:
            done = now >= self._completion(running)
            course = self._stop(running, now, preempted=False)
            if done:
                succeeded.append((running.workload.queue, running.workload.gang.gpus * course.held))
        for running in moment.preempted:
            course = self._stop(running, now, preempted=True)
            kept = self._kept(running, now)
            course.saved += kept
            course.lost += now - running.since - kept - min(now - running.since, self._restart(running.workload))
        for workload in moment.withdrawn:
            if left := self._courses.get(workload.id):
                left.queued += now - left.out_since
            else:
                self._never_started += 1
        for admission in moment.admissions:
            self.start(admission.workload, admission.placement.nodes, now)
        return succeeded

    def start(self, workload: WorkloadInfo, nodes: tuple[str, ...], now: float) -> None:
        course = self._courses.setdefault(workload.id, _Course(nodes, workload.created))
        course.queued += now - course.out_since
        course.run = len(self.runs)
        self.runs.append(Run(self._jobs[workload.id], now, None))

    def placed(self) -> list[PlacedJob]:
        return [
            PlacedJob(self._jobs[key], each.queued + each.lost, each.nodes, self._is_spread(each.nodes), each.lost)
            for key, each in self._courses.items()
        ]

    def _stop(self, running: RunningWorkload, now: float, *, preempted: bool) -> _Course:
        course = self._courses[running.workload.id]
        self.runs[course.run] = self.runs[course.run]._replace(end=now, preempted=preempted)
        course.held += now - running.since
        course.lost += min(now - running.since, self._restart(running.workload))
        course.out_since = now
        return course

    def _completion(self, running: RunningWorkload) -> float:
        key = running.workload.id
        if (seconds := self._jobs[key].seconds) is None:
            return math.inf
        saved = self._courses[key].saved if key in self._courses else 0.0
        return running.since + self._restart(running.workload) + seconds - saved

    def _kept(self, victim: RunningWorkload, now: float) -> float:
        """The progress of this attempt that its last checkpoint holds."""
        if not self._jobs[victim.workload.id].checkpoints:
            return 0.0
        saved_at = min(now, Checkpoint(victim.since, self._interval, projected=True).latest(now))
        return max(0.0, saved_at - victim.since - self._restart(victim.workload))

    def _restart(self, workload: WorkloadInfo) -> float:
        return restart_seconds(self._state.quota(workload.queue)) if workload.restarted else 0.0

    def _is_spread(self, nodes: tuple[str, ...]) -> bool:
        return len({self._domains[name] for name in nodes}) > 1
