"""Tells a leak from a warm-up, in readings of memory that were taken at even intervals.

Caches fill and the allocator finds its level during the first half of a run, so only the second half is judged. Its
slope is the Theil-Sen estimate, which a collection or a burst hardly moves.
"""

import statistics
from itertools import combinations
from typing import NamedTuple

MOST_MEGABYTES = 1.5  # in ten minutes
MOST_SHARE = 0.02  # of its size, in ten minutes


class Growth(NamedTuple):
    """The slopes and the limit are for ten minutes."""

    size: float
    early: float
    late: float
    limit: float

    @property
    def verdict(self):
        return "a leak" if self.late > self.limit else "a warm-up" if self.early > self.limit else "flat"


def growth(values, seconds_apart, *, megabytes=True):
    early, late = values[: len(values) // 2], values[len(values) // 2 :]
    size = statistics.median(late)
    limit = min(MOST_SHARE * size, MOST_MEGABYTES) if megabytes else MOST_SHARE * size
    return Growth(size, *(600 / seconds_apart * _slope(half) for half in (early, late)), limit)


def _slope(values):
    return statistics.median((b - a) / (j - i) for (i, a), (j, b) in combinations(enumerate(values), 2))
