"""Why a node has not gone out yet. Only `wording` turns these into sentences."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Away:
    """It is out of service for another cause."""

    why: str


@dataclass(frozen=True)
class LimitReached:
    limit: int
    others: tuple[str, ...] = ()  # the nodes that count against it and that the maintenance is not working on


@dataclass(frozen=True)
class Reserved:
    reservation: str
    until: float


@dataclass(frozen=True)
class EndsInTime:
    work: str
    by: float


@dataclass(frozen=True)
class MayYetEnd:
    """The deadline leaves time, so its work runs on."""

    work: tuple[str, ...]


@dataclass(frozen=True)
class AwaitsCheckpoint:
    work: str


@dataclass(frozen=True)
class GoesLast:
    """Its work would lose much if it were stopped."""

    work: str
    requeueable: bool


@dataclass(frozen=True)
class NeedsRoom:
    """Its work's nodes go out together, and the limit has no room for that many yet."""

    work: str
    nodes: int


Wait = Away | LimitReached | Reserved | EndsInTime | MayYetEnd | AwaitsCheckpoint | GoesLast | NeedsRoom
