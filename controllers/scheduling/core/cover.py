"""Which of a queue's running work its active bookings cover. Covered GPUs are not borrowed, so nobody reclaims them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from controllers.scheduling.core.fleet import Footprint, add_footprint
from controllers.scheduling.core.model import RunningWorkload
from controllers.scheduling.core.planned import Booking
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.tenancy import booked_gpus, cards_of
from controllers.scheduling.core.topology import Ints


class Cover:
    """One queue's active bookings, and its use of them.

    They cover the queue's work on the booked GPUs, oldest first. What is left of their number covers work that the
    queue would otherwise have borrowed on other nodes that suit them.
    """

    def __init__(self, state: SchedulingState, bookings: Sequence[Booking]) -> None:
        layout = state.fleet.layout
        self._state = state
        self._cards = cards_of(layout)
        self.queue = bookings[0].queue
        self.bookings = bookings
        self.booked = booked_gpus(layout, bookings)
        self.suitable = np.logical_or.reduce([layout.allows(each.probe, each.probe.main) for each in bookings])
        self.unused: Ints = self._cards.room(self.booked)  # below zero where the queue has more than is booked
        self.inside: set[str] = set()  # the workloads that are wholly on booked GPUs
        self.covered: Counter[str] = Counter()  # GPUs by workload
        self.outside: Counter[str] = Counter()  # those of them that are not booked GPUs
        self.left = sum(each.gpus for each in bookings)  # GPUs that cover nothing yet
        own = [each for (queue, _), tier in state.tiers.items() if queue == self.queue for each in tier.values()]
        own.sort(key=lambda each: (each.since, each.workload.id))
        for running in own:
            self._cover_inside(running)
        for running in reversed(own):
            self._cover_outside(running)

    @property
    def used(self) -> int:
        return sum(each.gpus for each in self.bookings) - self.left

    @property
    def unused_gpus(self) -> Ints:
        return np.maximum(self._cards.of(self.unused), 0)

    def add(self, running: RunningWorkload) -> bool:
        """Count a workload that has just started. Returns False if the cover must be worked out anew."""
        self._cover_inside(running)
        self._cover_outside(running)
        return self.left >= 0

    def hold(self, footprint: Footprint) -> None:
        add_footprint(self.unused, footprint, -1)

    def _cover_inside(self, running: RunningWorkload) -> None:
        identity = running.workload.id
        held = self._cards.held(self._state, identity)
        gpus = sum(min(wants, max(0, int(self.unused[self._cards.rows[n], n]))) for n, wants in held.items())
        self.hold(self._state.footprints[identity])
        if gpus:
            self.covered[identity] = gpus
            self.left -= gpus
            if gpus == held.total():
                self.inside.add(identity)

    def _cover_outside(self, running: RunningWorkload) -> None:
        state = self._state
        identity = running.workload.id
        borrowed = state.usage[self.queue] - self.used - state.quota(self.queue).guaranteed
        if self.left > 0 and borrowed > 0:
            suited = sum(gpus for node, gpus in self._cards.held(state, identity).items() if self.suitable[node])
            if (gpus := min(self.left, suited - self.covered[identity])) > 0:
                self.covered[identity] += gpus
                self.outside[identity] = gpus
                self.left -= gpus


class Covers:
    """The cover of each queue that has an active booking. It keeps the state's record of covered GPUs current."""

    def __init__(self, state: SchedulingState, now: float) -> None:
        self._state = state
        active: dict[str, list[Booking]] = {}
        for booking in state.planned.bookings:
            if booking.is_active(now):
                active.setdefault(booking.queue, []).append(booking)
        self.by_queue = {queue: Cover(state, bookings) for queue, bookings in active.items()}
        self._record()

    def is_inside(self, running: RunningWorkload) -> bool:
        cover = self.by_queue.get(running.workload.queue)
        return cover is not None and running.workload.id in cover.inside

    def started(self, running: RunningWorkload, victims: Sequence[RunningWorkload]) -> None:
        stale = {each.workload.queue for each in victims} & self.by_queue.keys()
        cover = self.by_queue.get(running.workload.queue)
        if cover and cover.queue not in stale and not cover.add(running):
            stale.add(cover.queue)
        for queue in stale:
            self.by_queue[queue] = Cover(self._state, self.by_queue[queue].bookings)
        if cover or stale:
            self._record()

    def _record(self) -> None:
        covers = self.by_queue.values()
        self._state.covered = {key: gpus for each in covers for key, gpus in each.covered.items()}
        self._state.covered_in = {each.queue: each.used for each in covers}
