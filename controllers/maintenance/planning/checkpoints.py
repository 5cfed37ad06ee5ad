"""What work would lose if it were stopped, and the moment at which that is least."""

import math
from collections.abc import Sequence

from controllers.maintenance.planning.model import Work
from controllers.training.last_checkpoint import FRESH_SECONDS, expected_interval

LEADERS = 8  # of the work that is stopped together, how many of the largest may set the moment


def interval(work: Work, now: float) -> float | None:
    """The longest that its next checkpoint should take to come, or None if there is no reason to expect one."""
    return None if work.checkpoint_at is None else expected_interval(now - work.checkpoint_at, work.checkpoint_interval)


def next_checkpoint(work: Work, now: float, after: float) -> float:
    """When its first checkpoint from `after` on is expected. One that is overdue may come at any moment."""
    every = interval(work, now)
    if every is None or work.checkpoint_at is None:
        return math.inf
    expected = max(now, work.checkpoint_at + every)
    return expected + every * max(0, math.ceil((after - expected) / every))


def unsaved(work: Work, now: float, at: float) -> float:
    """The seconds of progress that it is expected to have no checkpoint of at `at`, which is now or later."""
    expected = next_checkpoint(work, now, now)
    if at > now and at >= expected and (every := interval(work, now)):
        return (at - expected) % every
    return max(0.0, at - (work.started if work.checkpoint_at is None else work.checkpoint_at))


def loss(together: Sequence[Work], now: float, at: float) -> float:
    """The GPU-seconds of progress that are lost if all this work is stopped at `at`."""
    return sum(_weight(work) * unsaved(work, now, at) for work in together)


def leaders(together: Sequence[Work], now: float) -> list[Work]:
    """The work whose checkpoints are worth waiting for, largest first."""
    saving = sorted((work for work in together if interval(work, now)), key=lambda work: (-work.gpus, work.id))
    return saving[:LEADERS]


def best_moment(together: Sequence[Work], now: float, after: float) -> tuple[float, Work]:
    """The coming checkpoint at which stopping all this work loses least, and whose it is. Some of it must save."""
    saving = [work for work in together if interval(work, now)]
    moments = ((next_checkpoint(work, now, after), work) for work in leaders(saving, now))
    return min(moments, key=lambda each: (loss(saving, now, each[0] + 1), each[0]))


def is_good_moment(together: Sequence[Work], now: float) -> bool:
    """Whether some of this work has just saved, and no coming checkpoint would be a better time to stop it all."""
    saving = [work for work in together if interval(work, now)]
    if not any(unsaved(work, now, now) <= FRESH_SECONDS for work in leaders(saving, now)):
        return False
    best = loss(saving, now, best_moment(saving, now, now)[0] + 1)
    return loss(saving, now, now) <= best + FRESH_SECONDS * sum(map(_weight, saving))


def _weight(work: Work) -> float:
    """Work without GPUs has progress to lose too."""
    return work.gpus or 1.0
