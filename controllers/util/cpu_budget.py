"""A limit on the CPU time of work that is repeated, and whose cost grows with the cluster."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class CpuBudget:
    """Keeps repeated work within `share` of one core, by asking for a rest after each run.

    It counts the CPU time of the thread that does the work, so waiting for a lock or a server costs nothing. No rest
    is shorter than `min_rest` seconds. It has no lock.
    """

    def __init__(
        self,
        share: float,
        min_rest: float = 0.0,
        clock: Callable[[], float] = time.monotonic,
        cpu_clock: Callable[[], float] = time.thread_time,
    ) -> None:
        self._share = share
        self._min_rest = min_rest
        self._clock = clock
        self._cpu_clock = cpu_clock
        self._rests_until = -math.inf

    @property
    def rest(self) -> float:
        """The seconds until the work may run again, or 0 if it may run now."""
        return max(0.0, self._rests_until - self._clock())

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Count a `with` block as one run, even if it raises."""
        began = self._cpu_clock()
        try:
            yield
        finally:
            self._rests_until = self._clock() + max(self._min_rest, (self._cpu_clock() - began) / self._share)
