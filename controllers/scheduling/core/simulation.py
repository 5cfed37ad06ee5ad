"""Runs the scheduler forward in time, for start estimates and trace replay. The cycle never sees a run time."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from controllers.scheduling.core.model import Admission, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.state import SchedulingState

SchedulingStep = Callable[[SchedulingState, float], list[Admission]]
EndOf = Callable[[RunningWorkload], float | None]  # None for work that is not known ever to end


@dataclass(frozen=True)
class SimulatedCycle:
    at: float
    ended: list[RunningWorkload]
    admissions: list[Admission]


def simulate(
    state: SchedulingState, now: float, step: SchedulingStep, end_of: EndOf, arrivals: Iterable[WorkloadInfo] = ()
) -> Iterator[SimulatedCycle]:
    """Yield each moment at which a workload arrives or ends, until none will. Pods stop at once.

    While any workload waits, the planned events' moments are among them. `arrivals` are in the order of their creation.
    A victim is queued again and runs from the beginning.
    """
    endings: list[tuple[float, int, RunningWorkload]] = []
    numbers = count()

    def expect(running: RunningWorkload) -> None:
        if (end := end_of(running)) is not None:
            heapq.heappush(endings, (max(end, now), next(numbers), running))

    for running in state.running.values():
        expect(running)
    coming = iter(arrivals)
    arrival = next(coming, None)
    while True:
        ended = []
        while endings and endings[0][0] <= now:
            running = heapq.heappop(endings)[2]
            if state.running.get(running.workload.id) is running:  # or else it was evicted
                state.finish(running.workload.id)
                ended.append(running)
        while arrival and arrival.created <= now:
            state.submit(arrival)
            arrival = next(coming, None)
        state.release()
        admissions = step(state, now) if state.lines else []
        for admission in admissions:
            expect(state.settle(admission.workload.id))
            for victim in admission.victims:
                if victim.workload.requeueable:
                    state.submit(victim.workload)
        yield SimulatedCycle(now, ended, admissions)
        if not any(admission.victims for admission in admissions):
            times = [end for end, _, _ in endings[:1]] + [at for at in state.carry_over.spread_at.values() if at > now]
            if state.lines and (planned := state.planned.next_moment(now)) < math.inf:
                times.append(planned)
            if not times and not arrival:
                return
            now = min([*times, arrival.created] if arrival else times)
