"""Planned events as the scheduler sees them: GPUs that are booked for a queue, and nodes that will be maintained.

A GpuReservation is called a booking here, since `cycle.Reservation` is room that is held for a waiting gang.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from controllers.scheduling.core.model import Gang, RunningWorkload, WorkloadInfo


@dataclass(frozen=True)
class Booking:
    """GPUs on certain nodes that are a queue's from `start` until `end`."""

    name: str
    queue: str
    gpus: int
    start: float
    end: float
    nodes: Mapping[str, int]  # the GPUs on each, which add up to less than `gpus` while it is short
    probe: Gang  # a gang that may use exactly the nodes that suit the booking

    def is_active(self, at: float) -> bool:
        return self.start <= at < self.end

    def overlaps(self, other: "Booking") -> bool:
        return self.start < other.end and other.start < self.end


class Closing(NamedTuple):
    """A node goes out for a maintenance at a set time, so only work that will have stopped by then starts on it."""

    maintenance: str
    at: float  # in the past for a node that is out already
    back: float | None = None  # when it is expected back. Only estimates take it to be back then


class Upcoming(NamedTuple):
    """A node is still to be maintained. Restarted work, and work that would outlast `by`, prefers other nodes."""

    maintenance: str
    by: float  # when it goes out at the latest
    back: float | None = None  # when it is expected to be done with
    wanted: bool = False  # nothing starts on it while it is empty
    out: float = 0.0  # when it is expected to go out. It does not go sooner if a booking then needs it


@dataclass(frozen=True)
class PlannedEvents:
    """It is never changed, so copies of a state share it. It is false if nothing is planned."""

    bookings: tuple[Booking, ...] = ()
    closings: Mapping[str, Closing] = field(default_factory=dict)  # by node
    upcoming: Mapping[str, Upcoming] = field(default_factory=dict)  # by node
    # By workload id, the maintenance that has stopped it. It starts on no node that is upcoming or closing for that.
    barred: Mapping[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.bookings or self.closings or self.upcoming)

    @cached_property
    def moments(self) -> list[float]:
        """The times at which waiting work may become able to start, in order."""
        shut = (each for each in self.upcoming.values() if each.wanted or each.maintenance in self.barred.values())
        returns = filter(None, [*(each.back for each in self.closings.values()), *(each.back for each in shut)])
        return sorted({*returns, *(at for each in self.bookings for at in (each.start, each.end))})

    def next_moment(self, now: float) -> float:
        return next((at for at in self.moments if at > now), math.inf)


NOTHING_PLANNED = PlannedEvents()


def stopped_by(workload: WorkloadInfo, start: float) -> float:
    """When the pods of a workload that starts then will have stopped at the latest: its time limit, and its grace."""
    limits = workload.expires, None if workload.deadline is None else start + workload.deadline
    return min((each for each in limits if each is not None), default=math.inf) + workload.grace


def ends_by(running: RunningWorkload, at: float) -> bool:
    return stopped_by(running.workload, running.since) <= at
