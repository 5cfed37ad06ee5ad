"""What planned events leave to a waiting workload, as a ceiling on what it may take of each node.

Other queues' booked GPUs are open to work that will have stopped by the booking's start, and to work that may be
preempted. A node that closes for maintenance is open only to work that will have stopped by then.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from controllers.scheduling.core.fleet import Fleet, add_footprint
from controllers.scheduling.core.layout import MAX_AMOUNT, Mask
from controllers.scheduling.core.model import Placement, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.placement import place
from controllers.scheduling.core.planned import Booking, ends_by, stopped_by
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.tenancy import booked_gpus, cards_of, giving_way, may_be_lent, running_on
from controllers.scheduling.core.topology import Ints
from controllers.scheduling.core.victims import Floats

SHORTEST_LOAN_SECONDS = 60.0  # GPUs are not lent to work that would be told to stop sooner than this


class Promise(NamedTuple):
    """The room that a queue's waiting workloads will take when its booking starts."""

    booking: Booking
    workloads: frozenset[str]
    room: Ints


class Access:
    """The planned events at one moment. With none, every workload has the fleet as it is, at no cost."""

    def __init__(self, state: SchedulingState, now: float, promises: Sequence[Promise] = ()) -> None:
        self._state = state
        self._fleet = state.fleet
        self._planned = state.planned
        self._now = now
        self.promises = promises
        self._closed: dict[tuple[int, str | None], Mask] = {}
        self._kept: dict[tuple[tuple[str, ...], bool], tuple[Ints, Mask]] = {}

    def fleet_for(self, workload: WorkloadInfo, available: Ints, *, firm: bool = False) -> Fleet:
        """The fleet under the workload's ceiling. With `firm`, nothing is lent to it."""
        if not self._planned:
            return self._fleet
        return self._under(workload, available, self.kept_from(workload, firm=firm), credit=True)

    def fleet_some_day(self, workload: WorkloadInfo, available: Ints) -> Fleet:
        """The fleet under the ceiling that the workload would have once our running workloads had ended."""
        if not self._planned:
            return self._fleet
        return self._under(workload, available + self._fleet.admitted, self.kept_from(workload), credit=False)

    def without_booked(self, workload: WorkloadInfo, available: Ints) -> tuple[Fleet, Ints] | None:
        """The fleet and the room for a workload that must leave booked GPUs wholly free, whomever it preempts.

        None unless a node is partly booked, since `fleet_for` is exact then.
        """
        bookings = self.kept_from(workload)
        if all(self._partly_booked.isdisjoint(each.nodes) for each in bookings):
            return None
        return self._under(workload, available, (), credit=False), available - self._owed(bookings, False)[0]

    def place(self, workload: WorkloadInfo, fleet: Fleet, available: Ints) -> Placement | None:
        """Place a workload, if it can be on nodes where it will not be stopped.

        It is spread over domains for that only if it has been restarted, and maintenance would restart it again.
        """
        placement = place(workload.gang, fleet, available)
        if not placement or not self._planned:
            return placement
        nodes = [fleet.layout.index[name] for name in placement.nodes]
        upcoming = self._upcoming_for(workload)
        booked = booked_gpus(fleet.layout, self.in_the_way(workload)) > 0
        for shunned in (upcoming | booked, upcoming) if upcoming.any() and booked.any() else (upcoming | booked,):
            if not shunned[nodes].any():
                break
            other = place(workload.gang, fleet, available, ~shunned)
            if other and (placement.spread or not other.spread or (workload.restarted and upcoming[nodes].any())):
                return other
        return placement

    def recount(self, started: RunningWorkload, victims: Sequence[RunningWorkload]) -> None:
        """Take in an admission, which may change how much of a partly booked node will come back."""
        if victims or not self._partly_booked.isdisjoint(started.nodes):
            self._kept = {}

    def in_the_way(self, workload: WorkloadInfo) -> list[Booking]:
        """The other queues' bookings that the workload would run into."""
        stopped = stopped_by(workload, self._now)
        bookings = self._planned.bookings
        return [
            each for each in bookings if each.queue != workload.queue and each.start < stopped and each.end > self._now
        ]

    def kept_from(self, workload: WorkloadInfo, *, firm: bool = False) -> list[Booking]:
        """The bookings whose GPUs the workload may not use."""
        if not self._planned.bookings or (not firm and may_be_lent(workload, self._state)):
            return []
        return self.in_the_way(workload)

    def promised_to_others(self, workload: WorkloadInfo) -> list[Promise]:
        return [
            each
            for each in self.promises
            if workload.id not in each.workloads and self._is_too_late(workload, each.booking)
        ]

    def _is_too_late(self, workload: WorkloadInfo, booking: Booking) -> bool:
        """Whether the workload would have to be told to stop almost at once, to have gone by the booking's start."""
        soonest = self._now + workload.grace + SHORTEST_LOAN_SECONDS
        return self._now < booking.start < min(stopped_by(workload, self._now), soonest)

    def closed_to(self, workload: WorkloadInfo) -> Mask:
        """The nodes that maintenance keeps the workload from."""
        planned = self._planned
        stopped = max(stopped_by(workload, self._now), self._now)
        barred = planned.barred.get(workload.id)
        if (key := (bisect_left(self._closing_times, stopped), barred)) not in self._closed:
            self._closed[key] = self._caught | self._mask(
                [node for node, each in planned.closings.items() if each.at < stopped or each.maintenance == barred]
                + [node for node, each in planned.upcoming.items() if each.maintenance == barred]
            )
        return self._closed[key]

    def _under(self, workload: WorkloadInfo, available: Ints, bookings: Sequence[Booking], *, credit: bool) -> Fleet:
        closed = self.closed_to(workload)
        promises = self.promised_to_others(workload)
        imminent = [each for each in self.in_the_way(workload) if self._is_too_late(workload, each)]
        if not (bookings or promises or imminent or closed.any()):
            return self._fleet
        soon = available + self._fleet.releasing
        ceiling = np.full_like(soon, MAX_AMOUNT)
        if imminent:  # it preempts nobody there, least of all the work that it has just made way for
            ceiling = np.where(booked_gpus(self._fleet.layout, imminent) > 0, soon, ceiling)
        if bookings:
            owed, booked = self._owed(bookings, credit)
            ceiling = np.where(booked, np.minimum(ceiling, soon - owed), ceiling)
        for promise in promises:
            ceiling = np.where(promise.room > 0, np.minimum(ceiling, soon - promise.room), ceiling)
        ceiling[:, closed] = 0
        return self._fleet.under(ceiling)

    def _owed(self, bookings: Sequence[Booking], credit: bool) -> tuple[Ints, Mask]:
        """The room that must stay free for these bookings at the worst moment, and which room is booked at all.

        With `credit`, room counts as free if the work that has it will give way, or is the booked queue's own.
        """
        if (key := (tuple(each.name for each in bookings), credit)) not in self._kept:
            layout = self._fleet.layout
            cards = cards_of(layout)
            owed = np.full_like(self._fleet.free, -MAX_AMOUNT)
            booked = np.zeros(owed.shape, np.bool_)
            for at in {max(each.start, self._now) for each in bookings}:
                active = [each for each in bookings if each.is_active(at)]
                gpus = booked_gpus(layout, active)
                room = cards.room(gpus)
                back = self._coming_back(active, at, (gpus > 0) & (gpus < cards.total)) if credit else 0
                owed = np.where(room > 0, np.maximum(owed, room - back), owed)
                booked |= room > 0
            self._kept[key] = owed * booked, booked
        return self._kept[key]

    def _coming_back(self, active: Sequence[Booking], at: float, nodes: Mask) -> Ints:
        """The room in use on these nodes that is at the bookings' disposal at that time."""
        state = self._state
        layout = self._fleet.layout
        back = np.zeros_like(self._fleet.free)
        own = {each.queue: back.copy() for each in active}
        tenants = list(running_on(state, nodes))
        yielding = giving_way(state, at) if tenants else set()
        for running in tenants:
            workload = running.workload
            if workload.queue in own and not ends_by(running, at):
                add_footprint(own[workload.queue], state.footprints[workload.id], 1)
            elif workload.id in yielding:
                add_footprint(back, state.footprints[workload.id], 1)
        for queue, used in own.items():
            gpus = booked_gpus(layout, (each for each in active if each.queue == queue))
            back += np.minimum(used, cards_of(layout).room(gpus))
        return back * nodes

    def _upcoming_for(self, workload: WorkloadInfo) -> Mask:
        """The nodes on which a maintenance would have to stop the workload, or might restart it once more."""
        stopped = stopped_by(workload, self._now)
        return np.isfinite(self._due) if workload.restarted else self._due < stopped

    @cached_property
    def _due(self) -> Floats:
        upcoming = self._planned.upcoming
        latest = np.finfo(np.float64).max
        return np.array(
            [min(upcoming[name].by, latest) if name in upcoming else np.inf for name in self._fleet.layout.names]
        )

    @cached_property
    def _partly_booked(self) -> set[str]:
        layout = self._fleet.layout
        return {
            name
            for each in self._planned.bookings
            for name, gpus in each.nodes.items()
            if name in layout.index and gpus < cards_of(layout).total[layout.index[name]]
        }

    @cached_property
    def _closing_times(self) -> list[float]:
        return sorted({each.at for each in self._planned.closings.values()})

    @cached_property
    def _caught(self) -> Mask:
        """The nodes that a maintenance wants as soon as they are empty, and that are."""
        wanted = self._mask([node for node, each in self._planned.upcoming.items() if each.wanted])
        return wanted & ~(self._fleet.admitted.any(axis=0) | self._fleet.foreign.any(axis=0))

    def _mask(self, names: Sequence[str]) -> Mask:
        index = self._fleet.layout.index
        mask = np.zeros(len(index), np.bool_)
        mask[[index[name] for name in names if name in index]] = True
        return mask
