"""Says why a booking cannot be honoured, as a problem of one field of its spec."""

from collections.abc import Iterator, Sequence

import numpy as np

from controllers.api.gpureservation import ReservationSpec
from controllers.scheduling.bookings.allotment import most_in_one_place
from controllers.scheduling.bookings.supply import Supply
from controllers.scheduling.core.layout import Mask, untolerated_taint
from controllers.scheduling.core.planned import Booking
from controllers.scheduling.core.state import SchedulingState
from controllers.util.problem import Problem
from controllers.util.times import time_in_words
from controllers.util.words import count, job_name, some

NAMED = 3  # the most reservations, and the most maintenances, in one sentence


def period(booking: Booking) -> str:
    return f"from {time_in_words(booking.start)} to {time_in_words(booking.end)}"


def queue_conflict(booking: Booking, others: Sequence[Booking], state: SchedulingState) -> Problem | None:
    queue = booking.queue
    if not state.has_queue(queue):
        return Problem("spec.queue", f"there is no queue {queue}")
    if (limit := state.quota(queue).limit) is None:
        return None
    own = [each for each in others if each.queue == queue and each.overlaps(booking)]
    moments = {booking.start, *(max(each.start, booking.start) for each in own)}
    beside = max(([each for each in own if each.is_active(at)] for at in moments), key=_gpus)
    if booking.gpus + _gpus(beside) <= limit:
        return None
    message = f"needs {count(booking.gpus, 'GPU')}, and the queue {queue} has a limit of {limit:,}"
    taken = f", of which {_gpus(beside):,} are reserved at the same time by {some([each.name for each in beside])}"
    return Problem("spec.gpus", message + taken * bool(beside))


def shortage(supply: Supply, spec: ReservationSpec) -> Problem:
    """Why the nodes cannot give a booking its GPUs."""
    layout = supply.layout
    total = supply.cards.total
    requirements = supply.booking.probe.main.requirements
    if spec.gpu_model and not (total * layout.wanted(requirements._replace(selector=()))).any():
        return Problem("spec.gpuModel", f"no node has whole GPUs of the model {spec.gpu_model}")
    if spec.node_selector and not (total * layout.wanted(requirements)).any():
        labels = some([f"{key}={value}" for key, value in requirements.selector], 8)
        return Problem("spec.nodeSelector", f"no node with such GPUs has the labels {labels}")
    if spec.domain_label and not (total * layout.suits(supply.booking.probe, supply.booking.probe.main)).any():
        return Problem("spec.domainLabel", f"no node with such GPUs has the label {spec.domain_label}")
    head = f"needs {count(spec.gpus, 'GPU')}" + f" of the model {spec.gpu_model}" * bool(spec.gpu_model)
    head += f" in one domain of {spec.domain_label}" * bool(spec.domain_label)
    if (most := most_in_one_place(supply, total * supply.suitable)) < spec.gpus:
        where = "the largest has" if spec.domain_label else "the nodes that suit it have"
        return Problem("spec.gpus", "; ".join([f"{head}, and {where} only {most:,}", *_unsuitable(supply)]))
    left = most_in_one_place(supply, supply.available * ~supply.maintained)
    had = f"only {left:,} can be had" if left else "none can be had"
    if left >= spec.gpus:
        had = "those that can be had are in parts of nodes, where a gang of that size would not fit"
    return Problem("spec.gpus", f"{head} {period(supply.booking)}, and {had}: {'; '.join(causes(supply))}")


def causes(supply: Supply) -> Iterator[str]:
    """What has the GPUs that suit a booking."""
    state = supply.state
    holding = ((each, int(supply.cards.by_node(each.nodes)[supply.suitable].sum())) for each in supply.rivals)
    rivals = [(each, gpus) for each, gpus in holding if gpus]
    for each, gpus in rivals[:NAMED]:
        yield f"the reservation {each.name} holds {gpus:,} for the queue {each.queue} {period(each)}"
    if rivals[NAMED:]:
        yield f"other reservations hold more: {some([each.name for each, _ in rivals[NAMED:]])}"
    for name in sorted({each.maintenance for each in supply.maintenance.values()})[:NAMED]:
        events = {node: each for node, each in supply.maintenance.items() if each.maintenance == name}
        returns = [each.back for each in events.values() if each.back is not None]
        until = f"until about {time_in_words(max(returns))}" if len(returns) == len(events) else "with no known end"
        yield f"the maintenance {name} takes {some([supply.layout.names[node] for node in sorted(events)], 2)}, {until}"
    down = supply.down & ~supply.maintained
    for why in sorted({state.fleet.closed[node] for node in down.nonzero()[0]}):
        yield f"{_are(supply, down & (np.array(state.fleet.closed) == why))} {why}"
    staying = [each for each in supply.in_the_way if supply.gpus_of([each])[supply.available < supply.unbooked].any()]
    if staying:
        names = some(sorted(job_name(each.workload.id) for each in staying))
        yield f"{names} can neither end by {time_in_words(supply.booking.start)} nor be preempted"
    crowded = (supply.foreign * supply.suitable).nonzero()[0]
    if pods := [each.name for node in crowded for each in state.fleet.foreign_pods[node]]:
        gpus = int(supply.foreign[crowded].sum())
        yield f"gpucloud did not schedule {some(pods, 2)}, and cannot free the {count(gpus, 'GPU')} held there"


def _unsuitable(supply: Supply) -> Iterator[str]:
    """Nodes that people would expect to count."""
    layout = supply.layout
    probe = supply.booking.probe
    wanted = layout.suits(probe, probe.main)
    tainted = wanted & (supply.cards.total > 0) & ~supply.suitable
    if tainted.any():
        taints = (
            untolerated_taint(layout.node_infos[node].taints, probe.main.tolerations) for node in tainted.nonzero()[0]
        )
        keys = some(sorted({each.key for each in taints if each}))
        yield f"{_are(supply, tainted)} tainted {keys}, which it does not tolerate"
    if (divided := wanted & (layout.divided_cards > 0)).any():
        yield f"{_are(supply, divided)} divided into shares or slices"


def _are(supply: Supply, nodes: Mask) -> str:
    names = [supply.layout.names[node] for node in nodes.nonzero()[0]]
    return f"{some(names, 2)} {'is' if len(names) == 1 else 'are'}"


def _gpus(bookings: Sequence[Booking]) -> int:
    return sum(each.gpus for each in bookings)
