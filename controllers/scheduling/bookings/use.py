"""Who has a booking's GPUs at the moment."""

from collections import Counter
from typing import NamedTuple

from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.tenancy import cards_of, running_on


class Use(NamedTuple):
    used: int  # by its own queue
    lent: int
    free: int


def use_of(state: SchedulingState) -> dict[str, Use]:
    """The use of each booking's GPUs, by its name. Others' work on a partly booked node counts as lent last."""
    cards = cards_of(state.fleet.layout)
    uses = {}
    counted: list[tuple[float, float, str, Counter[int]]] = []  # the use that other bookings account for
    for booking in state.planned.bookings:
        booked = cards.by_node(booking.nodes)
        own: Counter[int] = Counter()
        others: Counter[int] = Counter()
        for running in running_on(state, booked > 0):
            (own if running.workload.queue == booking.queue else others).update(cards.held(state, running.workload.id))
        for start, end, queue, gpus in counted:
            if queue == booking.queue and start < booking.end and booking.start < end:
                own, others = own - gpus, others + gpus
        used = Counter({node: min(own[node], int(booked[node])) for node in booked.nonzero()[0].tolist()})
        lent = sum(
            max(0, min(int(booked[node]) - gpus, others[node] - int(cards.total[node] - booked[node])))
            for node, gpus in used.items()
        )
        counted.append((booking.start, booking.end, booking.queue, used))
        uses[booking.name] = Use(used.total(), lent, int(booked.sum()) - used.total() - lent)
    return uses
