"""How many GPUs each node could give to one booking, and what keeps the others from it."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from controllers.nodes.liveness.heartbeat import Liveness
from controllers.scheduling.core.layout import Mask
from controllers.scheduling.core.model import RunningWorkload
from controllers.scheduling.core.planned import Booking, Closing, Upcoming, ends_by
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.tenancy import booked_gpus, cards_of, giving_way, running_on
from controllers.scheduling.core.topology import Ints
from controllers.scheduling.core.victims import Floats

# A node in one of these states takes no work, but is not known to have failed.
_IN_DOUBT = (Liveness.UNKNOWN.value, Liveness.SUSPECT.value)
# GPUs that another queue has until just before the start come late, since its work then has its grace period.
HANDOVER_SECONDS = 900.0


class Supply:
    """The nodes as one booking finds them. Each part is worked out only when it is asked for."""

    def __init__(self, state: SchedulingState, booking: Booking, others: Sequence[Booking], now: float) -> None:
        self.state = state
        self.booking = booking
        self.layout = layout = state.fleet.layout
        self.cards = cards_of(layout)
        self.others = others
        self.rivals = [each for each in others if each.overlaps(booking) and each.end > now]
        self.start = max(booking.start, now)
        self.suitable = layout.allows(booking.probe, booking.probe.main) & (self.cards.total > 0)
        self.foreign = self.cards.of(state.fleet.foreign)
        self._now = now

    @cached_property
    def maintenance(self) -> dict[int, Closing | Upcoming]:
        """The suitable nodes that a maintenance may have during the booking."""
        planned = self.state.planned
        index = self.layout.index
        events: dict[str, Closing | Upcoming] = {**planned.upcoming, **planned.closings}
        return {
            index[name]: each
            for name, each in events.items()
            if name in index and self.suitable[index[name]] and not self._is_clear_of(each)
        }

    @cached_property
    def maintained(self) -> Mask:
        return np.isin(np.arange(len(self.suitable)), list(self.maintenance))

    @cached_property
    def down(self) -> Mask:
        """The suitable nodes that take no work, unless their liveness is only in doubt or they will be back in time."""
        fleet = self.state.fleet
        down = self.suitable & ~fleet.open
        for node in down.nonzero()[0].tolist():
            closing = self.state.planned.closings.get(self.layout.names[node])
            returns = closing is not None and closing.at <= self._now and self._is_over_in_time(closing)
            down[node] = fleet.closed[node] not in _IN_DOUBT and not returns
        return down

    @cached_property
    def unbooked(self) -> Ints:
        """The GPUs of working nodes that neither other schedulers' pods nor other bookings have."""
        return self._left({})

    @cached_property
    def held(self) -> Ints:
        """What the booking has, and can keep."""
        return np.minimum(self.cards.by_node(self.booking.nodes), self.unbooked)

    @cached_property
    def in_the_way(self) -> list[RunningWorkload]:
        """Other queues' work on suitable nodes that can neither end in time nor be preempted."""
        yielding = giving_way(self.state, self.start, self.suitable & ~self.down)
        return [
            each
            for each in self._lasting
            if each.workload.id not in yielding
            and each.workload.queue != self.booking.queue
            and each.workload.gang.gpus
        ]

    @cached_property
    def available(self) -> Ints:
        """The unbooked GPUs that no work keeps from the booking."""
        queues = {each.workload.queue for each in self.in_the_way}
        return self._left(
            {q: self.gpus_of([each for each in self.in_the_way if each.workload.queue == q]) for q in queues}
        )

    @cached_property
    def used(self) -> Ints:
        """The GPUs of the queue's work that the booking covers."""
        state = self.state
        own = (state.running[key] for key in state.covered if self.booking.is_active(self._now))
        return self.gpus_of([each for each in own if each.workload.queue == self.booking.queue])

    @cached_property
    def cost(self) -> Floats:
        """How unwelcome each node is: for the work that would have to leave it, and for doubt whether it works.

        A node that is booked at other times is welcome, since it is already closed to work that cannot give way.
        """
        booking = self.booking
        busy = self.gpus_of(self._lasting) / np.maximum(self.cards.total, 1)
        before = (
            each
            for each in self.others
            if each.queue != booking.queue and 0 <= booking.start - each.end < HANDOVER_SECONDS
        )
        handed_over = booked_gpus(self.layout, before) > 0
        booked = booked_gpus(self.layout, self.others) > 0
        cost: Floats = 4.0 * ~self.state.fleet.open + 2.0 * handed_over + busy + 0.01 * ~booked
        return cost

    def gpus_of(self, works: Sequence[RunningWorkload]) -> Ints:
        held: Counter[int] = Counter()
        for each in works:
            held.update(self.cards.held(self.state, each.workload.id))
        gpus = np.zeros_like(self.cards.total)
        gpus[list(held)] = list(held.values())
        return gpus

    @cached_property
    def _lasting(self) -> list[RunningWorkload]:
        return [each for each in running_on(self.state, self.suitable) if not ends_by(each, self.start)]

    def _left(self, staying: dict[str, Ints]) -> Ints:
        """What is left at the fullest moment. A queue's work that stays runs on that queue's own booked GPUs first."""
        most = nothing = np.zeros_like(self.cards.total)
        for at in {self.start, *(max(each.start, self.start) for each in self.rivals)}:
            taken = dict(staying)
            active = [each for each in self.rivals if each.is_active(at)]
            for queue in {each.queue for each in active}:
                booked = booked_gpus(self.layout, (each for each in active if each.queue == queue))
                taken[queue] = np.maximum(booked, taken.get(queue, 0))
            most = np.maximum(most, sum(taken.values(), nothing))
        return np.maximum(self.cards.total - self.foreign - most, 0) * (self.suitable & ~self.down)

    def _is_clear_of(self, event: Closing | Upcoming) -> bool:
        out = event.at if isinstance(event, Closing) else event.out
        return out >= self.booking.end or self._is_over_in_time(event)

    def _is_over_in_time(self, event: Closing | Upcoming) -> bool:
        """A node that is overdue is expected to take as long again as it has been overdue."""
        return event.back is not None and max(event.back, 2 * self._now - event.back) < self.booking.start
