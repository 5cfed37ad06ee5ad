"""A limit on how often a builder does work whose cost grows with the cluster."""

import math
import time
from collections.abc import Callable

from controllers.util.cpu_budget import CpuBudget

CPU_SHARE = 0.05  # of the worker's time, for each throttled piece of work
LONGEST_IDLE_SECONDS = 60.0


class Throttle:
    """Runs `work` once it has been requested, or once `max_interval` seconds have passed without a request.

    After each run it rests for `min_interval` seconds, or for as long as keeps the work within `CPU_SHARE`. With
    `idle_share`, runs that nobody has requested are kept within that share too, unless a minute has passed.
    """

    def __init__(
        self,
        work: Callable[[], None],
        min_interval: float,
        max_interval: float = math.inf,
        idle_share: float = math.inf,
    ) -> None:
        self._work = work
        self._budget = CpuBudget(CPU_SHARE, min_interval, time.monotonic, time.thread_time)
        self._max_interval = max_interval
        self._idle_budget = CpuBudget(idle_share, 0, time.monotonic, time.thread_time)
        self._requested = True
        self._ran_at = -math.inf

    def request(self) -> None:
        """Safe to call from any thread."""
        self._requested = True

    def run(self, force: bool = False) -> None:
        """Do the work if it is due. With `force`, do it even during the rest."""
        now = time.monotonic()
        interval = max(self._max_interval, LONGEST_IDLE_SECONDS) if self._idle_budget.rest else self._max_interval
        wanted = self._requested or now - self._ran_at >= interval
        if not (force or (wanted and not self._budget.rest)):
            return
        self._requested = False
        self._ran_at = now
        with self._budget.spending(), self._idle_budget.spending():
            self._work()
