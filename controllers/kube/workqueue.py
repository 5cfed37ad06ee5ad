"""A work queue of keys, with the guarantees of client-go's.

A key is queued at most once, and is never given to two threads at once. A key that is added while it is being processed
is processed again afterwards.
"""

import heapq
import threading
import time
from collections import OrderedDict, deque
from dataclasses import dataclass

from controllers.kube.clock import Clock

FIRST_RETRY = 0.005
LONGEST_RETRY = 1000.0


@dataclass(frozen=True)
class FinishedItem:
    number: int
    key: str
    waited: float
    worked: float
    failures: int


@dataclass(frozen=True)
class WorkQueueState:
    waiting: list[str]
    processing: list[str]
    retrying: list[str]
    finished: int
    recent: list[FinishedItem]


class WorkQueue:
    def __init__(self, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        # With the time of arrival; disjoint from _processing. Draining a plain dict from its front is quadratic.
        self._waiting: OrderedDict[str, float] = OrderedDict()
        self._processing: dict[str, tuple[float, float]] = {}  # times of arrival and of hand-over
        self._again: set[str] = set()  # a subset of _processing
        self._due: dict[str, float] = {}  # the earliest delayed add of each key
        self._timers: list[tuple[float, str]] = []  # a heap; entries that differ from _due are dead
        self._failures: dict[str, int] = {}
        self._recent: deque[FinishedItem] = deque(maxlen=8)
        self._finished = 0
        self._timing = False  # whether a thread is waiting for the next timer
        self._closed = False

    @property
    def depth(self) -> int:
        """The number of keys that are ready to be handed out. Delayed keys do not count."""
        return len(self._waiting)

    def seconds_waited(self, key: str) -> float:
        """How long a key that is being processed waited to be handed out."""
        arrived, began = self._processing[key]
        return began - arrived

    def add(self, key: str) -> None:
        with self._changed:
            if key in self._processing:
                self._again.add(key)
            elif key not in self._waiting:
                self._waiting[key] = self._clock()
                self._changed.notify()

    def add_after(self, key: str, delay: float) -> None:
        with self._changed:
            due = self._clock() + delay
            if due < self._due.get(key, float("inf")):
                self._due[key] = due
                heapq.heappush(self._timers, (due, key))
                self._drop_dead_timers()
                if self._timers[0] == (due, key):
                    self._changed.notify_all()

    def cancel(self, key: str) -> None:
        """Call off a key's delayed add. That of an object that has gone could otherwise be kept for weeks.

        A reconcile calls this before it reads what the add may have been about.
        """
        with self._changed:
            if self._due.pop(key, None) is not None:
                self._drop_dead_timers()

    def _drop_dead_timers(self) -> None:
        """Only once they are the majority, so that the cost for each is constant."""
        if len(self._timers) > 2 * len(self._due):
            self._timers = sorted((due, key) for key, due in self._due.items())

    def get(self, block: bool = True) -> str | None:
        """The next key, which must be handed back to `done`. None once closed, or if empty and not blocking."""
        with self._changed:
            while not self._closed:
                now = self._clock()
                while self._timers and self._timers[0][0] <= now:
                    due, key = heapq.heappop(self._timers)
                    if self._due.get(key) == due:
                        del self._due[key]
                        self.add(key)
                if self._waiting:
                    key, arrived = self._waiting.popitem(last=False)
                    self._processing[key] = (arrived, now)
                    if self._timers and not self._timing:
                        self._changed.notify()  # another thread takes over the timers
                    return key
                if not block:
                    break
                self._sleep(now)
            return None

    def _sleep(self, now: float) -> None:
        """Only one of the idle threads waits for the next timer, so that it does not wake them all."""
        if self._timing or not self._timers:
            self._changed.wait()
            return
        self._timing = True
        try:
            self._changed.wait(min(self._timers[0][0] - now, 3600))
        finally:
            self._timing = False

    def done(self, key: str, *, failed: bool = False) -> None:
        """Hand a key back. A failed key returns after 5 ms, then twice as late each time, up to 1,000 s."""
        with self._changed:
            arrived, began = self._processing.pop(key)
            failures = self._failures.pop(key, 0)
            if failed:
                self._failures[key] = failures + 1
                self.add_after(key, min(FIRST_RETRY * 2 ** min(failures, 30), LONGEST_RETRY))
            self._finished += 1
            worked = self._clock() - began
            self._recent.append(FinishedItem(self._finished, key, began - arrived, worked, self._failures.get(key, 0)))
            if key in self._again:
                self._again.remove(key)
                self.add(key)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def state(self) -> WorkQueueState:
        with self._changed:
            return WorkQueueState(
                list(self._waiting), list(self._processing), list(self._failures), self._finished, list(self._recent)
            )
