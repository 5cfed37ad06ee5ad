"""Whose work is on booked GPUs, and which of it gives way."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

import numpy as np

from controllers.scheduling.core.layout import GPU_ROW, Mask, NodeLayout
from controllers.scheduling.core.model import DEVICE, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.planned import Booking, ends_by
from controllers.scheduling.core.queues import within_guarantee
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.topology import Ints


class Cards:
    """The whole GPUs of each node, which are what a booking counts. Shares and slices are not among them."""

    def __init__(self, layout: NodeLayout) -> None:
        self._layout = layout
        self.rows = np.full(len(layout.names), -1, np.int64)  # the resource under which each node offers them
        for node, info in enumerate(layout.node_infos):
            if info.whole_gpus and layout.allocatable[GPU_ROW, node]:
                self.rows[node] = GPU_ROW
            elif classes := [each.resource for each in info.offers if each.kind == DEVICE and not each.sliced]:
                self.rows[node] = max(
                    map(layout.rows.__getitem__, classes), key=layout.allocatable[:, node].__getitem__
                )
        self.total = self.of(layout.allocatable)
        self._divisible = layout.allocatable * ~layout.parts
        self._divisible[layout.rows.get("pods", -1)] = 0

    def of(self, amounts: Ints) -> Ints:
        """The whole GPUs in each column of a matrix."""
        return amounts[self.rows, np.arange(len(self.rows))]

    def by_node(self, nodes: Mapping[str, int]) -> Ints:
        """A booking's GPUs as an array, without those that the nodes no longer have."""
        gpus = np.zeros_like(self.total)
        for name, number in nodes.items():
            if (node := self._layout.index.get(name)) is not None:
                gpus[node] = number
        return np.minimum(gpus, self.total)

    def room(self, gpus: Ints) -> Ints:
        """So many GPUs of each node, with the same part of its CPU, memory and other resources."""
        room: Ints = self._divisible * gpus // np.maximum(self.total, 1)
        return room

    def held(self, state: SchedulingState, identity: str) -> Counter[int]:
        """The whole GPUs that a running workload holds, by node."""
        held: Counter[int] = Counter()
        for nodes, workers, need in state.footprints[identity]:
            for node, gpus in zip(nodes.tolist(), (need[self.rows[nodes]] * workers).tolist(), strict=True):
                held[node] += gpus
        return +held


@lru_cache(2)
def cards_of(layout: NodeLayout) -> Cards:
    return Cards(layout)


def booked_gpus(layout: NodeLayout, bookings: Iterable[Booking]) -> Ints:
    """The GPUs that these bookings hold together, by node."""
    cards = cards_of(layout)
    return sum((cards.by_node(each.nodes) for each in bookings), np.zeros_like(cards.total))


def running_on(state: SchedulingState, nodes: Mask) -> Iterator[RunningWorkload]:
    names = {state.fleet.layout.names[node] for node in nodes.nonzero()[0].tolist()}
    return (each for each in state.running.values() if not names.isdisjoint(each.nodes)) if names else iter(())


def may_be_lent(workload: WorkloadInfo, state: SchedulingState) -> bool:
    """Whether waiting work could be preempted once it ran: no guarantee would cover it, and it would queue again."""
    return workload.requeueable and workload.gang.main.gpus > 0 and not within_guarantee(workload, state)


def borrowers(state: SchedulingState) -> frozenset[str]:
    """The workloads on booked nodes whose queue is beyond its guarantee, or has been while they ran there.

    One that has since come within the guarantee would otherwise look just like a neighbour that never borrowed.
    """
    if not state.planned.bookings:
        return frozenset()
    beyond = {queue for queue, gpus in state.usage.items() if gpus > state.quota(queue).guaranteed}
    tenants = running_on(state, booked_gpus(state.fleet.layout, state.planned.bookings) > 0)
    known = state.carry_over.borrowers
    return frozenset(each.workload.id for each in tenants if each.workload.queue in beyond or each.workload.id in known)


def giving_way(state: SchedulingState, at: float, wanted: Mask | None = None) -> set[str]:
    """The running workloads that will have stopped by that time, or that may be preempted then.

    As in reclaiming a guarantee, a queue gives up whole gangs until it has given what it borrows. Those on wholly
    booked nodes count first, since they will go in any case. Then come those on partly booked nodes, and on the
    `wanted` ones. They are taken node by node, so that whole nodes come free.
    """
    layout = state.fleet.layout
    found = {key for key, each in state.running.items() if ends_by(each, at)}
    in_force = {each.queue for each in state.planned.bookings if each.end > at}
    borrowed = {queue: state.counted_foreign[queue] - state.quota(queue).guaranteed for queue in state.usage}
    lasting = []
    for key, each in state.running.items():
        workload = each.workload
        covered = state.covered.get(key, 0) if workload.queue in in_force else 0
        if key not in found and not 0 < covered >= workload.gang.gpus:
            borrowed[workload.queue] += state.charges[key] - covered
            lasting += [each] * (workload.requeueable and workload.gang.main.gpus > 0)
    cards = cards_of(layout)
    booked = np.minimum(booked_gpus(layout, state.planned.bookings) / np.maximum(cards.total, 1), 1)
    load = cards.of(state.fleet.admitted)

    def order(running: RunningWorkload) -> tuple[object, ...]:
        nodes = [layout.index[name] for name in running.nodes if name in layout.index]
        elsewhere = wanted is not None and not wanted[nodes].any()
        return -booked[nodes].max(initial=0), elsewhere, load[nodes[:1]].sum(), nodes, -running.since

    unguaranteed = [each for each in lasting if not state.quota(each.workload.queue).guaranteed]
    found.update(each.workload.id for each in unguaranteed)
    for running in sorted((each for each in lasting if each.workload.id not in found), key=order):
        if borrowed[running.workload.queue] > 0:
            borrowed[running.workload.queue] -= state.charges[running.workload.id]
            found.add(running.workload.id)
    return found
