"""The heartbeats of one Lease, and how long a silence makes its node Suspect or Dead."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from controllers.config import Config
from controllers.nodes.liveness.phi import phi

KUBELET_LEASE_SECONDS = 40
GAPS_KEPT = 60
GAPS_FOR_PHI = 5
# However high phi is, one lost beat is no death.
GAPS_BEFORE_DEAD = 3


class Liveness(StrEnum):
    UP = "Up"
    SUSPECT = "Suspect"
    DEAD = "Dead"
    UNKNOWN = "Unknown"


@dataclass
class Heartbeat:
    """The recent renewals of one Lease. All times are on our monotonic clock."""

    renew_time: str | None
    duration: int
    last: float  # when the Lease last changed, or when we first saw it
    heard: bool = False  # whether we have seen it change
    missed: bool = False  # whether it has been judged silent since its last beat
    # It has its full size from the start. A deque of floats is five times as large, and grows for GAPS_KEPT beats.
    _window: "array[float]" = field(default_factory=lambda: array("d", [0]) * GAPS_KEPT)
    _filled: int = 0

    @property
    def gaps(self) -> Sequence[float]:
        """The seconds between its latest beats, oldest first."""
        return self._window[GAPS_KEPT - self._filled :]

    def observe(self, renew_time: str | None, duration: int, now: float, watching_since: float, config: Config) -> None:
        self.duration = duration
        # renewTime is on the host's clock, so only the fact that it changed is usable.
        if renew_time == self.renew_time:
            return
        # An outage, the host's or ours, says nothing about how regularly the host beats.
        if self.heard and self.last >= watching_since and now - self.last < self.limits(config)[1]:
            del self._window[0]
            self._window.append(now - self.last)
            self._filled = min(self._filled + 1, GAPS_KEPT)
        self.renew_time = renew_time
        self.last = now
        self.heard = True
        self.missed = False

    def limits(self, config: Config) -> tuple[float, float]:
        """The timeouts, in seconds of silence, after which the node is Suspect and Dead."""
        dead = config.dead_after or max(self.duration or KUBELET_LEASE_SECONDS, 2 * (config.suspect_after or 0))
        return config.suspect_after or dead / 2, dead

    def phi(self, silence: float) -> float | None:
        return phi(self.gaps, silence) if self._filled >= GAPS_FOR_PHI else None

    def judge(self, silence: float, config: Config) -> Liveness:
        """The liveness after this many seconds of silence, by the phi detector or by the timeouts."""
        if config.liveness == "phi" and (level := self.phi(silence)) is not None:
            suspect = level >= config.phi_suspect
            dead = level >= config.phi_dead and silence >= GAPS_BEFORE_DEAD * sum(self.gaps) / self._filled
        else:
            suspect_after, dead_after = self.limits(config)
            suspect = silence >= suspect_after
            dead = silence >= dead_after
        return Liveness.DEAD if dead else Liveness.SUSPECT if suspect else Liveness.UP
