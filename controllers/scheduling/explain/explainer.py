"""Why a workload waits, its position in its queue, and what would let it start."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from controllers.scheduling.core import reasons as r
from controllers.scheduling.core.access import Access
from controllers.scheduling.core.cycle import Awaits, CycleResult, Reservation
from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.core.placement import place
from controllers.scheduling.core.queues import QueueIterator, charge_now, in_order, queue_refusal
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.explain.advisor import Advisor, QueueFront
from controllers.scheduling.explain.planned import nodes_that_suit, own_booking, planned_obstacles
from controllers.scheduling.explain.remedies import Remedy
from controllers.scheduling.explain.shortfall import never_fits, shortfall

REMEDIES_SHOWN = 3
FRONT = 10  # the places, over all queues, for which remedies are tried by running the cycle


class Explainer:
    """Explains the waiting workloads in the state that a cycle has left. Equivalent workloads share an answer."""

    def __init__(self, state: SchedulingState, decided: CycleResult, now: float, ageing: float) -> None:
        self._state = state
        self._fleet = state.fleet
        self._reservations = decided.reservations
        self._access = Access(state, now, decided.promises)
        self._now = now
        self._ageing = ageing
        self._obstacles: dict[Hashable, r.PendingReason | None] = {}
        self._reasons: dict[Hashable, r.PendingReason] = {}
        self._remedies: dict[Hashable, tuple[Remedy, ...]] = {}

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each workload's position in its queue, from 1. One that cannot run as it is blocks nobody, and has none."""
        return {
            workload.id: position
            for queue in self.lines_by_queue
            for position, workload in enumerate(self.in_order(queue), 1)
        }

    def in_order(self, queue: str) -> Iterator[WorkloadInfo]:
        return in_order(self.lines_by_queue[queue], self._state, self._now, self._ageing)

    @cached_property
    def lines_by_queue(self) -> dict[str, list[list[WorkloadInfo]]]:
        """The lines whose workloads have positions."""
        queues: dict[str, list[list[WorkloadInfo]]] = {}
        for line in self._state.lines.values():
            if not self._obstacle(line[0]):
                queues.setdefault(line[0].queue, []).append(line)
        return queues

    @cached_property
    def blocked_lines(self) -> list[list[WorkloadInfo]]:
        in_line = {id(line) for lines in self.lines_by_queue.values() for line in lines}
        return [line for line in self._state.lines.values() if id(line) not in in_line]

    def why(self, workload: WorkloadInfo) -> r.PendingReason:
        key = (self._state.equivalence_key(workload), workload.id in self._reservations and workload.id)
        if key not in self._reasons:
            self._reasons[key] = self._obstacle(workload) or self._why(workload, self._reservations.get(workload.id))
        return self._reasons[key]

    def remedies(self, workload: WorkloadInfo) -> tuple[Remedy, ...]:
        key = (
            self._state.equivalence_key(workload),
            workload.array,
            (workload.id in self._reservations or workload.id in self._front.works) and workload.id,
        )
        if key not in self._remedies:
            self._remedies[key] = tuple(islice(self._advisor.remedies(workload, self.why(workload)), REMEDIES_SHOWN))
        return self._remedies[key]

    @cached_property
    def _advisor(self) -> Advisor:
        return Advisor(self._state, self._access, self._reservations, self._front, self._now, self._ageing)

    @cached_property
    def _front(self) -> QueueFront:
        works: dict[str, WorkloadInfo] = {}
        stuck: list[WorkloadInfo] = []
        # Unlike the cycle, include workloads that lack only other sites' shares, since those have a remedy to try.
        lines = (
            line for line in self._state.lines.values() if not (line[0].paused or queue_refusal(line[0], self._state))
        )
        for entry in (entries := QueueIterator(self._state, lines, self._now, self._ageing)):
            if self._obstacle(entry.workload):
                stuck.append(entry.workload)
            elif len(works) == FRONT:
                return QueueFront(works, stuck[:FRONT], whole=False)
            else:
                works[entry.workload.id] = entry.workload
                entries.again(entry)
        return QueueFront(works, stuck[:FRONT], whole=True)

    def _obstacle(self, workload: WorkloadInfo) -> r.PendingReason | None:
        if (key := self._state.equivalence_key(workload)) not in self._obstacles:
            self._obstacles[key] = (
                queue_refusal(workload, self._state) or workload.paused or never_fits(workload.gang, self._fleet)
            )
        return self._obstacles[key]

    def _why(self, workload: WorkloadInfo, reservation: Reservation | None) -> r.PendingReason:
        state = self._state
        gpus = state.charge(workload)
        limit = self._state.limit(workload.queue)
        if reservation and reservation.awaits is Awaits.STOPPING:
            return r.Releasing(reservation.where)
        if reservation and reservation.awaits is Awaits.CHECKPOINT:
            return r.AwaitsCheckpoint(tuple(sorted(each.workload.id for each in reservation.victims)))
        if reservation and reservation.awaits is Awaits.DOMAIN:
            return r.OneDomain(reservation.where)
        others = [each for each in self._reservations.values() if each is not reservation]
        if gpus and limit is not None:
            used = state.usage[workload.queue] + state.stopping[workload.queue]
            ahead = [each for each in others if each.workload.queue == workload.queue]
            held = sum(state.charge(each.workload) for each in ahead)
            gpus = charge_now(workload, state, limit - used - held)
            if used + gpus > limit:
                shared = state.shares.get(workload.queue) == limit
                return r.OverLimit(workload.queue, gpus, used, limit, shared, state.counted_foreign[workload.queue])
            if used + gpus + held > limit:
                return r.LimitHeld(limit, *self._holders(ahead))
        if others and (placement := place(workload.gang, self._access.fleet_for(workload, self._fleet.free))):
            holders = [each for each in others if set(each.nodes) & set(placement.nodes)] or others
            return r.RoomHeld(*self._holders(holders))
        lacking = self._planned_or_shortfall(workload) if state.planned else shortfall(workload.gang, self._fleet)
        return replace(lacking, held_on=reservation.where) if reservation and isinstance(lacking, r.NoRoom) else lacking

    def _planned_or_shortfall(self, workload: WorkloadInfo) -> r.PendingReason:
        fleet = self._fleet
        gang = workload.gang
        suits = nodes_that_suit(workload, fleet)
        own = own_booking(workload, self._state, self._now, suits)
        obstacles = partial(planned_obstacles, workload, self._state, self._access, self._now)
        if place(gang, fleet):
            under = self._access.fleet_for(workload, fleet.free)
            lost = [
                under.capacity(gang, each, fleet.free) < fleet.capacity(gang, each, fleet.free)
                for each in gang.pod_sets
            ]
            if found := obstacles(np.logical_or.reduce(lost)) or obstacles(suits):
                return r.Planned(gang.main.need, found, own)
        lacking = shortfall(gang, fleet)
        return replace(lacking, planned=obstacles(suits), own=own) if isinstance(lacking, r.NoRoom) else lacking

    def _holders(self, reservations: list[Reservation]) -> tuple[tuple[str, ...], float]:
        return tuple(reservation.workload.id for reservation in reservations), reservations[0].workload.created
