"""The live scheduler, and two naive policies to measure it against. None is told how long a job runs."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from controllers.api.gpuqueue import QueueSpec
from controllers.config import AGEING_SECONDS
from controllers.scheduling.core.cycle import cycle
from controllers.scheduling.core.fleet import Fleet, add_footprint
from controllers.scheduling.core.model import Admission, Gang, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.placement import describe
from controllers.scheduling.core.simulation import SchedulingStep
from controllers.scheduling.core.state import SchedulingState, arrival
from controllers.training.last_checkpoint import ASSUMED_RESTART_SECONDS

MIN_RUN_SECONDS = 7200  # of the policy time-sharing, in a queue that has none


def live(state: SchedulingState, now: float, ageing: float = AGEING_SECONDS) -> list[Admission]:
    return cycle(state, now, ageing).admissions


class _Naive:
    """The base of the naive policies, which take nodes in the order in which they are listed."""

    def __init__(self, fleet: Fleet, listed: Sequence[str]) -> None:
        self._fleet = fleet
        self._order = np.array([fleet.layout.index[name] for name in listed])

    def _first(self, gang: Gang, workers: int) -> list[str]:
        """The first nodes with room for this many workers, or an empty list."""
        fleet = self._fleet
        slots = fleet.slots(fleet.free, gang.main, fleet.usable(gang, gang.main))[self._order]
        if slots.sum() < workers:
            return []
        places = np.searchsorted(slots.cumsum(), np.arange(workers), side="right")
        return [fleet.layout.names[node] for node in self._order[places]]

    def _start(self, state: SchedulingState, workload: WorkloadInfo, nodes: list[str], now: float) -> Admission:
        layout = self._fleet.layout
        state.withdraw(workload)
        state.start(RunningWorkload(workload, tuple(nodes), now))
        return Admission(workload, describe([layout.index[name] for name in nodes], layout.levels(), 1))


class FirstFree(_Naive):
    """Places whole gangs in strict order of arrival."""

    def __call__(self, state: SchedulingState, now: float) -> list[Admission]:
        admissions = []
        while state.lines:
            workload = min((line[0] for line in state.lines.values()), key=arrival)
            if not (nodes := self._first(workload.gang, workload.gang.workers)):
                break
            admissions.append(self._start(state, workload, nodes, now))
        return admissions


class PodAtATime(_Naive):
    """Places one worker of each waiting job in turn, as a scheduler without gangs would. A worker keeps its node."""

    def __init__(self, fleet: Fleet, listed: Sequence[str]) -> None:
        super().__init__(fleet, listed)
        self.held: dict[str, list[str]] = {}  # the nodes of gangs that are not whole yet
        self._holders: dict[str, WorkloadInfo] = {}

    def __call__(self, state: SchedulingState, now: float) -> list[Admission]:
        self._release_cancelled(state)
        no_room: set[Gang] = set()
        lines = (takewhile(lambda workload: workload.gang not in no_room, line) for line in state.lines.values())
        again: deque[WorkloadInfo] = deque()
        whole: deque[WorkloadInfo] = deque()
        for workload in chain(heapq.merge(*lines, key=arrival), _drained(again)):
            if not (node := self._first(workload.gang, 1)):
                no_room.add(workload.gang)
                continue
            add_footprint(self._fleet.free, self._fleet.footprint(workload.gang, node), -1)
            held = self.held[workload.id] = self.held.get(workload.id, []) + node
            self._holders[workload.id] = workload
            (whole if len(held) == workload.gang.workers else again).append(workload)
        admissions = []
        for workload in whole:
            admissions.append(self._start(state, workload, self._release(workload), now))  # starting takes them again
        return admissions

    def _release_cancelled(self, state: SchedulingState) -> None:
        for workload in list(self._holders.values()):
            if not any(each is workload for each in state.lines.get(state.equivalence_key(workload), ())):
                self._release(workload)

    def _release(self, workload: WorkloadInfo) -> list[str]:
        del self._holders[workload.id]
        nodes = self.held.pop(workload.id)
        add_footprint(self._fleet.free, self._fleet.footprint(workload.gang, nodes), 1)
        return nodes


def _drained(queue: deque[WorkloadInfo]) -> Iterator[WorkloadInfo]:
    while queue:
        yield queue.popleft()


class Policy(NamedTuple):
    step: Callable[[Fleet, Sequence[str], float], SchedulingStep]  # from the fleet, its listed order and the ageing
    queue: Callable[[QueueSpec], QueueSpec]  # what it makes of a queue's settings


def _live(_fleet: Fleet, _listed: Sequence[str], ageing: float) -> SchedulingStep:
    return partial(live, ageing=ageing)


def _sharing_time(queue: QueueSpec) -> QueueSpec:
    return replace(queue, time_sharing=True, min_run_seconds=queue.min_run_seconds or MIN_RUN_SECONDS)


def restart_seconds(queue: QueueSpec) -> float:
    """What a restart costs. Time-sharing must pay for those that it causes, and a trace does not say."""
    return min(ASSUMED_RESTART_SECONDS, queue.turn_seconds / 2)


POLICIES = {
    "default": Policy(_live, lambda queue: queue),
    "time-sharing": Policy(_live, _sharing_time),
    "first-free": Policy(lambda fleet, listed, _ageing: FirstFree(fleet, listed), lambda _queue: QueueSpec()),
    "pod-at-a-time": Policy(lambda fleet, listed, _ageing: PodAtATime(fleet, listed), lambda _queue: QueueSpec()),
}
