"""An attempt's last checkpoint, and when its next is expected. The scheduler and maintenance both plan with this."""

from typing import NamedTuple

ASSUMED_INTERVAL = 1800.0
LONGEST_ASSUMED_INTERVAL = 4 * 3600.0
FRESH_SECONDS = 60.0  # for how long it is "just after" a checkpoint
ASSUMED_RESTART_SECONDS = 300.0
_ROUNDING = 1e-3


def expected_interval(age: float, measured: float | None) -> float | None:
    """The longest that the next checkpoint should take to come, or None if there is no reason to expect one."""
    if measured:
        return measured if age <= 2 * measured + FRESH_SECONDS else None
    return max(ASSUMED_INTERVAL, age) if age <= LONGEST_ASSUMED_INTERVAL else None


class Checkpoint(NamedTuple):
    at: float  # when every rank had written its part
    interval: float | None = None  # since the one before, if that is known
    delay: float = 0.0  # the longest that it takes to hear of one
    projected: bool = False  # in a simulation, another follows at each interval; with an interval of 0, at any moment

    def latest(self, now: float) -> float:
        if not self.projected:
            return self.at
        return self.at + (now + _ROUNDING - self.at) // self.interval * self.interval if self.interval else now

    def is_fresh(self, now: float) -> bool:
        return now - self.latest(now) <= FRESH_SECONDS + self.delay

    def is_recurring(self, now: float) -> bool:
        return self.projected or expected_interval(now - self.at, self.interval) is not None

    def carried_forward(self, now: float) -> "Checkpoint":
        """For a simulation that begins now."""
        if self.projected or (every := expected_interval(now - self.at, self.interval)) is None:
            return self
        return Checkpoint(self.at, every, projected=True)
