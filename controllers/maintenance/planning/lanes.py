"""List scheduling: the limit as so many lanes, each of which holds one node at a time."""

import heapq
from collections.abc import Iterable


class Lanes:
    """The times from which the lanes are free. Negate all times to plan backwards from a deadline."""

    def __init__(self, free_from: Iterable[float]) -> None:
        self._free = sorted(free_from)

    @property
    def end(self) -> float:
        return max(self._free)

    def start_for(self, nodes: int) -> float:
        """When this many nodes could go out together, or as many of them as there are lanes."""
        return self._free[0] if nodes == 1 else heapq.nsmallest(nodes, self._free)[-1]

    def book(self, nodes: int, not_before: float, seconds: float) -> float:
        """Give each node the lane that is free first. Returns when the first of them starts."""
        start = max(self._free[0], not_before)
        for _ in range(nodes):
            heapq.heapreplace(self._free, max(self._free[0], not_before) + seconds)
        return start
