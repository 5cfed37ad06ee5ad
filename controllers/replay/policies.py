"""The live scheduler, and two naive policies to measure it against. None is told how long a job runs."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, takewhile

import numpy as np

from controllers.scheduling.cycle import cycle
from controllers.scheduling.fleet import Fleet, shift
from controllers.scheduling.model import Gang, Running, Start, Work
from controllers.scheduling.placement import describe
from controllers.scheduling.simulation import Step
from controllers.scheduling.state import State, arrival


def live(state: State, now: float) -> list[Start]:
    return cycle(state, now).starts


class _Naive:
    """Takes nodes in the order in which they are listed."""

    def __init__(self, fleet: Fleet, listed: Sequence[str]) -> None:
        self._fleet = fleet
        self._order = np.array([fleet.layout.index[name] for name in listed])

    def _first(self, gang: Gang, workers: int) -> list[str]:
        """Nodes for so many workers, or for none."""
        fleet = self._fleet
        slots = fleet.slots(fleet.free, gang.main, fleet.usable(gang, gang.main))[self._order]
        if slots.sum() < workers:
            return []
        places = np.searchsorted(slots.cumsum(), np.arange(workers), side="right")
        return [fleet.layout.names[node] for node in self._order[places]]

    def _start(self, state: State, work: Work, nodes: list[str], now: float) -> Start:
        layout = self._fleet.layout
        state.withdraw(work)
        state.start(Running(work, tuple(nodes), now))
        return Start(work, describe([layout.index[name] for name in nodes], layout.levels(), 1))


class FirstFree(_Naive):
    """Whole gangs in strict order of arrival."""

    def __call__(self, state: State, now: float) -> list[Start]:
        starts = []
        while state.lines:
            work = min((line[0] for line in state.lines.values()), key=arrival)
            if not (nodes := self._first(work.gang, work.gang.workers)):
                break
            starts.append(self._start(state, work, nodes, now))
        return starts


class PodAtATime(_Naive):
    """One worker of each waiting job in turn, as a scheduler that knows no gangs would. Each keeps what it gets."""

    def __init__(self, fleet: Fleet, listed: Sequence[str]) -> None:
        super().__init__(fleet, listed)
        self.held: dict[str, list[str]] = {}  # the nodes of gangs that are not whole yet

    def __call__(self, state: State, now: float) -> list[Start]:
        no_room: set[Gang] = set()
        lines = (takewhile(lambda work: work.gang not in no_room, line) for line in state.lines.values())
        again: deque[Work] = deque()
        whole: deque[Work] = deque()
        for work in chain(heapq.merge(*lines, key=arrival), _drained(again)):
            if not (node := self._first(work.gang, 1)):
                no_room.add(work.gang)
                continue
            shift(self._fleet.free, self._fleet.claim(work.gang, node), -1)
            held = self.held[work.id] = self.held.get(work.id, []) + node
            (whole if len(held) == work.gang.workers else again).append(work)
        starts = []
        for work in whole:
            nodes = self.held.pop(work.id)
            shift(self._fleet.free, self._fleet.claim(work.gang, nodes), 1)  # starting takes it again
            starts.append(self._start(state, work, nodes, now))
        return starts


def _drained(queue: deque[Work]) -> Iterator[Work]:
    while queue:
        yield queue.popleft()


POLICIES: dict[str, Callable[[Fleet, Sequence[str]], Step]] = {
    "default": lambda _fleet, _listed: live,
    "first-free": FirstFree,
    "pod-at-a-time": PodAtATime,
}
