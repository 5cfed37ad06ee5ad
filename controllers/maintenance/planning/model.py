"""The planner's inputs and outputs. Times are Unix times, and nothing here knows of the API server."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from controllers.maintenance.planning.reasons import Wait
from controllers.training.last_checkpoint import ASSUMED_RESTART_SECONDS

ASSUMED_NODE_SECONDS = 1200.0


class Stage(Enum):
    PENDING = auto()
    OUT = auto()  # from the start of its drain to the end of its checks
    DONE = auto()
    FAILED = auto()  # set `Node.away` as well, for as long as it stays out of service


class Window(NamedTuple):
    """The time for which a node is part of a GpuReservation."""

    reservation: str
    start: float
    end: float


class Node(NamedTuple):
    """One of the maintenance's nodes."""

    name: str
    gpus: int
    stage: Stage = Stage.PENDING
    out_since: float = 0.0
    # Why it is out of service for another cause, such as "in repair". It then counts against the limit, and is not
    # taken. A person's cordon is not such a cause.
    away: str = ""
    windows: tuple[Window, ...] = ()


class Work(NamedTuple):
    """An admitted gang, whether or not it has pods yet, or another scheduler's pod that holds GPUs."""

    id: str
    nodes: Mapping[str, float]  # its GPUs on each of its nodes, also on those that are not in the maintenance
    started: float
    ends_by: float | None = None  # by its time limit
    checkpoint_at: float | None = None  # when this attempt last finished a checkpoint
    checkpoint_interval: float | None = None
    grace: float = 0.0
    requeueable: bool = True  # false if nothing would create its pods again
    foreign: bool = False
    queue: str = ""

    @property
    def gpus(self) -> float:
        return sum(self.nodes.values())


class Stop(NamedTuple):
    """Work that the maintenance has stopped, with those of its nodes that were still to be maintained."""

    work: str
    at: float
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Situation:
    nodes: Sequence[Node]
    work: Sequence[Work]  # whatever has a pod or a place on one of the nodes
    limit: int
    deadline: float  # if it is infinite, nothing is ever stopped
    now: float
    node_seconds: float = ASSUMED_NODE_SECONDS  # for the action and the checks, until nodes have been timed
    timings: Sequence[float] = ()  # how long each finished node was out, oldest first
    by_hand: bool = False  # the action is Hold, so a person decides when a node is back
    stops: Sequence[Stop] = ()  # `Decision.stops` of the last decision that was carried out
    restart_seconds: float = ASSUMED_RESTART_SECONDS


class Closing(NamedTuple):
    """Only work whose time limit ends by `at` may start on the node."""

    at: float
    back: float


@dataclass(frozen=True)
class Decision:
    take: tuple[str, ...] = ()  # the nodes that go out now; their drains stop the work in `stop`
    stop: tuple[Stop, ...] = ()
    stops: tuple[Stop, ...] = ()  # those and the earlier stops that still matter, to be stored
    closings: Mapping[str, Closing] = field(default_factory=dict)
    wanted: frozenset[str] = frozenset()  # nodes on which nothing may start while they are empty
    barred: frozenset[str] = frozenset()  # stopped work that may not start on a pending node
    waits: Mapping[str, Wait] = field(default_factory=dict)  # for each pending node that is not taken
    turns: Mapping[str, float] = field(default_factory=dict)  # when each is expected to go out, if that is known
    watched: frozenset[str] = frozenset()  # the work whose next checkpoint may let nodes go
    end: float | None = None  # when the last node is expected back
    late: bool = False  # the deadline can no longer be met
    # Decide again by then, and whenever a node, the work on it or a checkpoint changes.
    again_at: float = math.inf
