"""Runs the scheduler forward in time, for start estimates and trace replay. The cycle never sees a run time."""

import heapq
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from controllers.scheduling.core.model import Admission, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.service import protected_until, requeued
from controllers.scheduling.core.state import SchedulingState
from controllers.training.last_checkpoint import Checkpoint

SchedulingStep = Callable[[SchedulingState, float], list[Admission]]
EndOf = Callable[[RunningWorkload], float | None]  # None for work that is not known ever to end


@dataclass(frozen=True)
class SimulatedCycle:
    at: float
    ended: list[RunningWorkload]
    admissions: list[Admission]
    preempted: Sequence[RunningWorkload] = ()
    gave_way: Sequence[RunningWorkload] = ()  # those of them that went for time-sharing
    withdrawn: Sequence[WorkloadInfo] = ()


@dataclass(frozen=True)
class Habits:
    """What workloads do of their own accord, by id."""

    checkpoints: Mapping[str, float] = field(default_factory=dict)  # the time between them
    leaves_at: Mapping[str, float] = field(default_factory=dict)  # when it stops waiting
    never_preempted: Container[str] = ()


def simulate(
    state: SchedulingState,
    now: float,
    step: SchedulingStep,
    end_of: EndOf,
    arrivals: Iterable[WorkloadInfo] = (),
    habits: Habits | None = None,
) -> Iterator[SimulatedCycle]:
    """Yield each moment at which a workload arrives or ends, until none will. Pods stop at once.

    While any workload waits, the moments at which time alone may let it start are among them. `arrivals` are in the
    order of their creation. A victim is queued again, and `end_of` is asked anew when it starts.
    """
    simulation = _Simulation(state, now, end_of, habits or Habits())
    coming = iter(arrivals)
    arrival = next(coming, None)
    while True:
        ended = simulation.end(now)
        while arrival and arrival.created <= now:
            simulation.submit(arrival)
            arrival = next(coming, None)
        withdrawn = simulation.withdraw(now)
        state.release()
        admissions = step(state, now) if state.lines or withdrawn else []
        preempted, gave_way = simulation.carry_out(admissions, now)
        yield SimulatedCycle(now, ended, admissions, preempted, gave_way, withdrawn)
        if not preempted:
            now = min(simulation.next_moment(now), arrival.created if arrival else math.inf)
            if now == math.inf:
                return


class _Simulation:
    def __init__(self, state: SchedulingState, now: float, end_of: EndOf, habits: Habits) -> None:
        self._state = state
        self._end_of = end_of
        self._habits = habits
        self._numbers = count()
        self._endings: list[tuple[float, int, RunningWorkload]] = []
        self._leaving: list[tuple[float, int, WorkloadInfo]] = []
        self._waiting: dict[str, WorkloadInfo] = {}  # of those that may leave
        self._checkpoints = {key: each.carried_forward(now) for key, each in state.checkpoints.items()}
        state.checkpoints = self._checkpoints
        self._shown = {key: each.interval for key, each in self._checkpoints.items() if each.projected}
        for running in state.running.values():
            self._expect(running, now)

    def end(self, now: float) -> list[RunningWorkload]:
        ended = []
        while self._endings and self._endings[0][0] <= now:
            if self._runs(running := heapq.heappop(self._endings)[2]):
                self._state.finish(running.workload.id)
                self._checkpoints.pop(running.workload.id, None)
                ended.append(running)
        return ended

    def submit(self, workload: WorkloadInfo) -> None:
        self._state.submit(workload)
        if (at := self._habits.leaves_at.get(workload.id)) is not None:
            self._waiting[workload.id] = workload
            heapq.heappush(self._leaving, (at, next(self._numbers), workload))

    def withdraw(self, now: float) -> list[WorkloadInfo]:
        withdrawn = []
        while self._leaving and self._leaving[0][0] <= now:
            if workload := self._waiting.pop(heapq.heappop(self._leaving)[2].id, None):
                self._state.withdraw(workload)
                withdrawn.append(workload)
        return withdrawn

    def carry_out(self, admissions: list[Admission], now: float) -> tuple[list[RunningWorkload], list[RunningWorkload]]:
        """Do what the controllers would. Returns the victims, and those of them that gave way."""
        state = self._state
        for key in (admission.workload.id for admission in admissions):
            self._waiting.pop(key, None)
            self._expect(state.running[key] if key in self._habits.never_preempted else state.settle(key), now)
        told = [each for each in self._awaited() if self._checkpoints[each.workload.id].is_fresh(now)]
        for victim in told:
            state.evict(victim)
        gave_way = [*told, *(victim for each in admissions if each.time_sharing for victim in each.victims)]
        others = [victim for each in admissions if not each.time_sharing for victim in each.victims]
        for victims in (gave_way, others):
            for victim in victims:
                self._checkpoints.pop(victim.workload.id, None)
                if victim.workload.requeueable:
                    self.submit(requeued(victim, state, now, gave_way=victims is gave_way))
        return [*gave_way, *others], gave_way

    def next_moment(self, now: float) -> float:
        state = self._state
        while self._endings and not self._runs(self._endings[0][2]):
            heapq.heappop(self._endings)
        while self._leaving and self._leaving[0][2].id not in self._waiting:
            heapq.heappop(self._leaving)
        times = [*state.carry_over.spread_at.values()]
        if state.lines:
            times += state.planned.next_moment(now), *self._ends_of_turns(now)
        certain = [at for at, _, _ in (*self._endings[:1], *self._leaving[:1])]
        return min([*certain, *(at for at in times if at > now)], default=math.inf)

    def _ends_of_turns(self, now: float) -> Iterator[float]:
        """The times at which minimum run times and time-sharing may let waiting work start."""
        state = self._state
        if not any(each.min_run_seconds for each in state.queues.values()):
            return
        heads = [line[0] for line in state.lines.values()]
        yield state.carry_over.next_turn
        for checkpoint in (self._checkpoints[each.workload.id] for each in self._awaited()):
            yield checkpoint.latest(now) + (checkpoint.interval or 0)
        for (queue, priority), tier in state.tiers.items():
            owed = (each.queue != queue and state.quota(each.queue).guaranteed for each in heads)
            if any(each.priority > priority for each in heads) or any(owed):
                yield from (protected_until(each, state) for each in tier.values())

    def _awaited(self) -> list[RunningWorkload]:
        """The jobs that are to give way at their next checkpoint."""
        state = self._state
        keys = sorted(state.carry_over.giving_way) if state.lines else ()
        return [state.running[key] for key in keys if key in state.running and key in self._checkpoints]

    def _expect(self, running: RunningWorkload, now: float) -> None:
        key = running.workload.id
        interval = self._habits.checkpoints.get(key, self._shown.get(key))
        if interval is not None and key not in self._checkpoints:
            self._checkpoints[key] = Checkpoint(running.began, interval, projected=True)
        if (end := self._end_of(running)) is not None:
            heapq.heappush(self._endings, (max(end, now), next(self._numbers), running))

    def _runs(self, running: RunningWorkload) -> bool:
        return self._state.running.get(running.workload.id) is running
