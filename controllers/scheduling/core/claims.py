"""How a queue's workload gets the GPUs of its active bookings, and takes them back from those who borrowed them."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from controllers.scheduling.core.access import Access
from controllers.scheduling.core.cover import Covers
from controllers.scheduling.core.fleet import add_footprint
from controllers.scheduling.core.layout import MAX_AMOUNT
from controllers.scheduling.core.model import Admission, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.placement import place
from controllers.scheduling.core.preemption import allowed_victims, cheapest_admission, nested_sets, priced
from controllers.scheduling.core.service import may_be_preempted
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.tenancy import cards_of, giving_way, running_on
from controllers.scheduling.core.topology import Ints
from controllers.util.cards import Tally


class Claim(NamedTuple):
    admission: Admission
    ready: bool = True  # false if it has no victims, and waits only for pods that are stopping


def claim(
    workload: WorkloadInfo,
    state: SchedulingState,
    covers: Covers,
    access: Access,
    available: Ints,
    now: float,
    spared: Container[str] = (),
) -> Claim | None:
    """The gentlest way for a workload to use its queue's booked GPUs, or None if they are of no use to it.

    The queue's limit is the caller's to check. The `spared` workloads are not evicted.
    """
    if not (workload.gang.main.gpus and covers.by_queue[workload.queue].unused_gpus.any()):
        return None
    return _Claimant(workload, state, covers, access, available, now, spared).claim()


class _Claimant:
    def __init__(
        self,
        workload: WorkloadInfo,
        state: SchedulingState,
        covers: Covers,
        access: Access,
        available: Ints,
        now: float,
        spared: Container[str],
    ) -> None:
        self._workload = workload
        self._state = state
        self._fleet = fleet = state.fleet
        self._covers = covers
        self._cover = covers.by_queue[workload.queue]
        self._cards = cards_of(fleet.layout)
        self._access = access
        self._available = available
        self._soon = available + fleet.releasing
        self._now = now
        self._spared = spared
        # Its use of the booking cannot be preempted, so nothing of other bookings is lent to it.
        self._firm = access.fleet_for(workload, available, firm=True)
        self._ordinary = np.full_like(available, MAX_AMOUNT) if self._firm.ceiling is None else self._firm.ceiling
        self._nodes = (self._cover.booked > 0) & ~access.closed_to(workload)

    def claim(self) -> Claim | None:
        workload = self._workload
        unused = self._cover.unused
        booked = self._only_booked(unused)
        # 1. Booked GPUs that are free, or soon will be.
        if found := self._without_victims(booked):
            return found
        # 2. Other free GPUs that the booking would cover, so that nobody is evicted while there are such.
        if workload.gang.gpus <= self._cover.left and (
            placement := place(workload.gang, self._firm, self._available, self._cover.suitable)
        ):
            return Claim(Admission(workload, placement))
        # 3. Booked GPUs together with others that are free.
        wider = self._with_others(np.minimum(self._soon, self._ordinary))
        found = self._without_victims(wider)
        partly = found if found and self._uses_booking(found.admission) else None
        if (partly and partly.ready) or not workload.may_preempt:
            return partly
        # 4. Booked GPUs that are lent, then those of the queue's own lower priorities, then both with other GPUs.
        borrowers = [each for each in running_on(self._state, self._nodes) if self._is_borrower(each)]
        admission = self._evicting(borrowers, booked)
        if found:
            # It is not left to its ordinary turn, nor to pods that stop elsewhere, while its own GPUs are lent.
            return (found if found.ready else Claim(admission)) if admission else partly
        admission = admission or self._evicting_own(borrowers) or self._evicting_widely(borrowers, wider)
        return Claim(admission) if admission and self._uses_booking(admission) else None

    def _only_booked(self, unused: Ints) -> Ints:
        """A ceiling of the unused booked GPUs, with their part of each node and whatever else is free there."""
        ceiling = self._with_others(np.minimum(self._soon, self._ordinary), unused) * self._nodes
        nodes = self._nodes.nonzero()[0]
        ceiling[self._cards.rows[nodes], nodes] = self._cards.of(unused)[nodes]
        return ceiling

    def _with_others(self, others: Ints, unused: Ints | None = None) -> Ints:
        divided = self._cards.room(self._cover.booked) > 0
        own = np.where(divided, self._cover.unused if unused is None else unused, MAX_AMOUNT)
        return np.where(self._nodes & ~self._fleet.layout.parts, np.maximum(own, others), others)

    def _without_victims(self, ceiling: Ints) -> Claim | None:
        workload = self._workload
        fleet = self._fleet.under(ceiling)
        if placement := self._access.place(workload, fleet, self._available):
            return Claim(Admission(workload, placement))
        if fleet.releasing.any() and (
            placement := place(
                workload.gang, fleet.without() if fleet.is_filtered(workload.gang) else fleet, self._soon
            )
        ):
            return Claim(Admission(workload, placement), ready=False)
        return None

    def _uses_booking(self, admission: Admission) -> bool:
        index = self._fleet.layout.index
        return bool(self._cover.unused_gpus[[index[name] for name in admission.placement.nodes]].any())

    def _is_borrower(self, running: RunningWorkload) -> bool:
        """Other queues' work got onto booked GPUs only by being able to give way, whatever has become of it since."""
        other = running.workload.queue != self._workload.queue and not self._covers.is_inside(running)
        return other and running.preemptible and running.workload.gang.main.gpus > 0

    def _evicting_own(self, borrowers: list[RunningWorkload]) -> Admission | None:
        whole = self._nodes & (self._cover.booked == self._cards.total)
        own = [
            each
            for each in running_on(self._state, whole)
            if each.workload.queue == self._workload.queue
            and each.workload.priority < self._workload.priority
            and may_be_preempted(each, self._state, self._now)
        ]
        if not own:
            return None
        freed = np.zeros_like(self._available)
        for each in own:
            add_footprint(freed, self._state.footprints[each.workload.id], 1)
        return self._evicting([*borrowers, *own], self._only_booked(self._cover.unused + freed * whole))

    def _evicting_widely(self, borrowers: list[RunningWorkload], wider: Ints) -> Admission | None:
        """For a gang that is larger than what is unused. It reclaims the rest if the queue's guarantee covers that."""
        state = self._state
        workload = self._workload
        beyond = workload.gang.gpus - min(self._cover.left, int(self._cover.unused_gpus.sum()))
        if beyond <= 0 or state.unbooked(workload.queue) + beyond > state.quota(workload.queue).guaranteed:
            return self._evicting(borrowers, wider)
        allowed = allowed_victims(workload, state, True, self._now)
        others = (each for each in allowed if each.workload.queue != workload.queue)
        everybody = {each.workload.id: each for each in (*borrowers, *others)}
        return self._evicting(list(everybody.values()), np.where(self._nodes, wider, self._ordinary), borrowers)

    def _evicting(
        self, allowed: list[RunningWorkload], ceiling: Ints, borrowers: list[RunningWorkload] | None = None
    ) -> Admission | None:
        if not (allowed := [each for each in allowed if each.workload.id not in self._spared]):
            return None
        state = self._state
        workload = self._workload
        yielding = giving_way(state, self._now)
        lent = Tally[str]()
        for each in allowed if borrowers is None else borrowers:
            lent[each.workload.queue] += state.charges[each.workload.id]
        losses = {queue: max(state.borrowed(queue), lent[queue]) for queue in state.usage}
        ranks = [
            (
                not each.requeueable,
                each.queue == workload.queue,
                not state.borrowed(each.queue),
                each.id not in state.carry_over.borrowers,
                each.id not in yielding,
                each.priority,
            )
            for each in (running.workload for running in allowed)
        ]
        candidates = priced(allowed, state, self._now)
        return cheapest_admission(
            workload,
            self._fleet.under(ceiling),
            self._soon,
            candidates,
            nested_sets(ranks),
            candidates.budget(losses, True, workload.queue, at_least=0),
        )
