"""Fair share's memory: an average of what a queue has borrowed, in which the past fades with a half-life.

While the borrowed GPUs stay the same, the average at any time follows from one record. So a record is replaced only
when they change, and a stored one only when it has become misleading.
"""

from controllers.api.gpuqueue import PastUsage
from controllers.scheduling.core.state import SchedulingState

TOLERANCE = 0.02  # of the average, or of one GPU if that is more
WRITES_A_HALF_LIFE = 20


def average_at(past: PastUsage, half_life: float, now: float) -> float:
    kept: float = 0.5 ** (max(0.0, now - past.at) / half_life)
    return past.borrowed + (past.average - past.borrowed) * kept


def observed(past: PastUsage | None, borrowed: float, half_life: float, now: float) -> PastUsage:
    """The record of a queue that borrows so many GPUs from now on."""
    return PastUsage(average_at(past, half_life, now) if past else 0.0, borrowed, now)


def is_worth_storing(true: PastUsage, stored: PastUsage | None, half_life: float) -> bool:
    if stored and 0 <= true.at - stored.at < half_life / WRITES_A_HALF_LIFE:
        return False
    believed = average_at(stored, half_life, true.at) if stored else 0.0
    return abs(believed - true.average) > TOLERANCE * max(1.0, true.average)


def weighed_use(state: SchedulingState, queue: str, now: float) -> float:
    """What a queue has borrowed for its weight. With a memory, the present and the past count half each."""
    quota = state.quota(queue)
    borrowed = float(state.borrowed(queue))
    if half_life := quota.usage_half_life_seconds:
        past = state.past_usage.get(queue)
        borrowed = (borrowed + (average_at(past, half_life, now) if past else 0.0)) / 2
    return borrowed / max(1, quota.weight)
