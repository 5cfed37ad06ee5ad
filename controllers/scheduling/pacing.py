"""When the next scheduling cycle is due if nothing changes. A change always brings one at once."""

import math

from controllers.scheduling.cache import Snapshot
from controllers.scheduling.core.notices import rehearsed_from

IDLE_SECONDS = 1.0
SHALLOW = 100  # waiting workloads
IDLE_SHARE = 0.002  # of a core, for the cycles of a deep queue that nothing has prompted
LONGEST_SECONDS = 60.0
SHARED_QUOTA_SECONDS = 5.0  # after a longer pause a site doubts its share, and lends nothing


class CyclePacer:
    """A cycle costs more the more shapes of job wait, so with a deep queue it comes less often as the quiet lasts.

    It still comes at each moment that is known to matter. What is left to be late is what nobody times, such as ageing.
    """

    def __init__(self) -> None:
        self._version = -1
        self._changed_at = -math.inf

    def seconds_to_next(self, snapshot: Snapshot, cpu_seconds: float, now: float, ageing: float) -> float:
        """`snapshot` is as a cycle has left it, which took `cpu_seconds`."""
        state = snapshot.state
        if snapshot.version != self._version:
            self._version, self._changed_at = snapshot.version, now
        carried = state.carry_over
        if state.depth <= SHALLOW or carried.giving_way or state.fleet.releasing.any():
            return IDLE_SECONDS
        longest = SHARED_QUOTA_SECONDS if state.shares else min(LONGEST_SECONDS, ageing / 10)
        moments = [snapshot.next_change, carried.next_turn, rehearsed_from(state, now)]
        moments += [at for at in carried.spread_at.values() if at > now]
        return max(IDLE_SECONDS, min(cpu_seconds / IDLE_SHARE, now - self._changed_at, longest, min(moments) - now))
