"""Finds remedies: changes that would let a waiting workload start. A remedy is tried before it is offered.

Room that comes free goes to whoever is next, so a remedy that makes room is tried by running the cycle with the
workloads that are ahead. That is done only for the front of the queues. Further back, only changes to the workload's
own spec are offered.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import chain, islice
from math import ceil
from typing import NamedTuple

from controllers.api.gpujob import GpuSharing
from controllers.scheduling.core import reasons as r
from controllers.scheduling.core.access import Access
from controllers.scheduling.core.cycle import Awaits, Reservation, cycle
from controllers.scheduling.core.fleet import Fleet, add_footprint
from controllers.scheduling.core.model import DEVICE, WorkloadInfo
from controllers.scheduling.core.placement import place
from controllers.scheduling.core.preemption import CandidateCache
from controllers.scheduling.core.queues import charge_now, may_start, queue_refusal, within_guarantee
from controllers.scheduling.core.reservations import nodes_to_reserve
from controllers.scheduling.core.service import may_be_preempted
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.topology import Ints
from controllers.scheduling.explain import remedies as m
from controllers.scheduling.explain.edits import fewer_workers, reshapings
from controllers.scheduling.explain.planned import time_limits
from controllers.util.cards import GpuCount

PRIORITIES_TRIED = 3
REFUSED_TRIED = 10
_ADVICE: dict[type, m.UntriedRemedy] = {
    r.NoSuchQueue: m.UntriedRemedy.OTHER_QUEUE,
    r.NamespaceNotAllowed: m.UntriedRemedy.SUIT_QUEUE,
    r.PriorityNotAllowed: m.UntriedRemedy.SUIT_QUEUE,
    r.TolerationNotAllowed: m.UntriedRemedy.SUIT_QUEUE,
    r.TimeLimitNotAllowed: m.UntriedRemedy.SUIT_QUEUE,
    r.NoVolume: m.UntriedRemedy.MEND_VOLUME,
    r.NoResourceClaim: m.UntriedRemedy.CREATE_CLAIM,
    r.NoSuchClass: m.UntriedRemedy.OTHER_CLASS,
    r.NoDevices: m.UntriedRemedy.ALLOW_DRA,
}
_FOR_KINDS: dict[str, m.UntriedRemedy] = {
    GpuSharing.SHARE: m.UntriedRemedy.OFFER_SHARES,
    GpuSharing.SLICE: m.UntriedRemedy.OFFER_SLICES,
    DEVICE: m.UntriedRemedy.OFFER_DEVICES,
}


def standing_remedies(why: r.PendingReason) -> Iterator[m.Remedy]:
    """The remedies that follow from the reason alone, whatever is free."""
    if type(why) in _ADVICE:
        yield _ADVICE[type(why)]
    elif isinstance(why, r.BackingOff) and why.quota:
        yield m.FixResourceQuota(why.quota)
    elif isinstance(why, r.NoSuchNode):
        yield m.UntriedRemedy.OTHER_NODES
    elif isinstance(why, r.TooLarge):
        yield m.UntriedRemedy.ADD_NODES


class QueueFront(NamedTuple):
    """The workloads that the cycle comes to first."""

    works: dict[str, WorkloadInfo]
    stuck: list[WorkloadInfo]  # can never fit, but at the head of a queue they affect that queue's turn
    whole: bool  # no other workload waits


class Advisor:
    """Finds remedies in the state that one cycle has left, and caches what they have in common."""

    def __init__(
        self,
        state: SchedulingState,
        access: Access,
        reservations: Mapping[str, Reservation],
        front: QueueFront,
        now: float,
        ageing: float,
    ) -> None:
        self._state = state
        self._fleet = state.fleet
        self._access = access
        self._reservations = reservations
        self._now = now
        self._ageing = ageing
        self._front, self._stuck, self._all_in_front = front
        self._candidates: CandidateCache = {}
        self._unreserved_fleets: dict[str, Fleet] = {}
        self._rooms: dict[str, list[tuple[int, Ints]]] = {}

    def remedies(self, workload: WorkloadInfo, why: r.PendingReason) -> Iterator[m.Remedy]:
        """The remedies for a workload, gentlest first. Each is worked out only when it is asked for."""
        if isinstance(why, r.NoSuchNode):
            yield from self._by_joining(workload, why.divided)
            yield from standing_remedies(why)
            if (kind := workload.gang.main.requirements.kind) in _FOR_KINDS and isinstance(
                why, r.NotOffered | r.GpusTooSmall
            ):
                yield _FOR_KINDS[kind]
        elif isinstance(why, r.TooLarge):
            yield from self._by_joining(workload, why.divided)
            yield from self._by_shrinking(workload)
            yield from standing_remedies(why)
        elif isinstance(why, r.QueueTooSmall):
            yield from self._by_shrinking(workload)
            yield from self._by_enlarging(workload)
        elif isinstance(why, r.OverLimit | r.LimitHeld):
            yield from self._by_waiting(workload)
            if isinstance(why, r.OverLimit) and why.used - why.foreign + why.gpus <= why.limit:
                yield m.UntriedRemedy.STOP_FOREIGN
            yield from self._by_quota(workload)
        elif isinstance(why, r.Planned):
            yield from self._by_time_limit(workload)
            yield from islice(self._for_room(workload, None), 1)
            yield m.UntriedRemedy.AWAIT_PLANNED
        elif isinstance(why, r.NoRoom | r.RoomHeld):
            yield from self._by_time_limit(workload)
            yield from self._for_room(workload, why.divided if isinstance(why, r.NoRoom) else None)
        else:
            yield from standing_remedies(why)

    def _for_room(self, workload: WorkloadInfo, divided: r.DividedGpus | None) -> Iterator[m.Remedy]:
        fleet = self._unreserved(workload)
        first = workload.id in self._front
        if not workload.may_preempt:
            yield m.UntriedRemedy.MEND_START
        if first:
            yield from self._by_reopening(workload, fleet)
            yield from self._by_joining(workload, divided)
        yield from (each for each in reshapings(workload, fleet) if self._keeps_its_room(each.edit(workload), fleet))
        yield from self._by_waiting(workload)
        # An array's running copies would rise with it, so a trial that preempts them would promise too much.
        may_rise = workload.may_preempt and workload.array not in self._running_arrays
        if may_rise and fleet.layout.is_certain(workload.gang.main.requirements):
            yield from self._by_priority(workload) if first else self._by_priority_far_back(workload, fleet)
        if first:
            yield from self._by_moving(workload, fleet)
        if (fewer := fewer_workers(workload, fleet)) and self._keeps_its_room(fewer.edit(workload), fleet):
            yield fewer

    def _by_time_limit(self, workload: WorkloadInfo) -> Iterator[m.Remedy]:
        """The longest time limit with which the workload would be placed, or could preempt, before a planned event."""
        for limit in time_limits(workload, self._state, self._now):
            edited = limit.edit(workload)
            first = workload.id in self._front
            if self._try_cycle(edited) is not None if first else place(edited.gang, self._unreserved(edited)):
                yield limit
                return

    def _is_allowed(self, edited: WorkloadInfo) -> bool:
        """Whether there is still room after an edit that may have put the work within its guarantee.

        Reserved GPUs are not lent to such work.
        """
        return not self._state.planned.bookings or bool(place(edited.gang, self._unreserved(edited)))

    def _keeps_its_room(self, edited: WorkloadInfo, fleet: Fleet) -> bool:
        """Whether an edit is safe for a gang with a reservation.

        A gang that could then start only spread may wait for one domain instead, and lose its reserved room to others.
        """
        placement = place(edited.gang, fleet) if edited.id in self._reservations else None
        if placement and placement.spread:
            return edited.id in self._front and self._try_cycle(edited) is not None
        return self._is_allowed(edited)

    def _try_cycle(self, workload: WorkloadInfo, change: m.ClusterChange | None = None) -> tuple[str, ...] | None:
        """Try a workload in the next cycle. Returns its victims, or None unless it starts or soon will unaided."""
        state = self._state.copy()
        state.lines = {}
        rivals = [*self._front.values(), *self._stuck]
        if isinstance(change, m.RaiseLimit):  # it also lets in work that the queue refuses now
            refused = (each for each in self._too_large.get(change.queue, ()) if state.charge(each) <= change.limit)
            rivals += islice(refused, REFUSED_TRIED)
        for each in {each.id: each for each in (*rivals, workload)}.values():
            state.submit(each)
        if change:
            change.apply(state)
        decided = cycle(state, self._now, self._ageing, None if isinstance(change, m.AwaitEnd) else self._candidates)
        if admission := next((each for each in decided.admissions if each.workload is workload), None):
            return tuple(victim.workload.id for victim in admission.victims)
        reservation = decided.reservations.get(workload.id)
        if (
            reservation and reservation.awaits is Awaits.DOMAIN
        ):  # it starts spread in the end, unless others have taken that room
            return () if place(workload.gang, Access(state, self._now).fleet_for(workload, state.fleet.free)) else None
        return () if reservation and reservation.awaits is Awaits.STOPPING else None

    def _tried(self, workload: WorkloadInfo, change: m.ClusterChange) -> Iterator[m.ClusterChange]:
        if self._try_cycle(workload, change) is not None:
            yield change

    def _by_reopening(self, workload: WorkloadInfo, fleet: Fleet) -> Iterator[m.Remedy]:
        if fleet.open.all():
            return
        opened = fleet.copy()
        opened.open[:] = True
        if placement := place(workload.gang, opened):
            closed = {name: why for name in placement.nodes if (why := fleet.closed[fleet.layout.index[name]])}
            if closed:
                yield from self._tried(workload, m.Reopen(tuple(closed), frozenset(closed.values())))

    def _by_joining(self, workload: WorkloadInfo, idle: r.DividedGpus | None) -> Iterator[m.Remedy]:
        if idle and self._left(workload) >= self._state.charge(workload):
            yield m.MakeWhole(idle.nodes)

    def _by_waiting(self, workload: WorkloadInfo) -> Iterator[m.Remedy]:
        if not place(workload.gang, self._some_day(workload)):
            return
        if (
            workload.id in self._front
            and (ending := self._ending(workload))
            and self._try_cycle(workload, ending) is not None
        ):
            yield ending
        elif may_start(workload, self._state):
            yield m.AwaitTurn()

    def _ending(self, workload: WorkloadInfo) -> m.AwaitEnd | None:
        """The workloads to wait for: those on the nodes nearest to free, and the oldest of a queue at its limit."""
        running = self._state.running
        fleet = self._fleet
        held = (
            None
            if place(workload.gang, self._unreserved(workload))
            else nodes_to_reserve(workload.gang, self._access.fleet_some_day(workload, fleet.free), fleet.free)
        )
        ending = {key for node in set(held.nodes if held else ()) for key in self._running_on.get(node, ())}
        where = held.where if held and ending else ""
        charges = self._state.charges
        lacking = self._state.charge(workload) - self._left(workload)
        if lacking > 0:
            own = (each for key, each in running.items() if each.workload.queue == workload.queue and charges[key])
            for each in sorted(own, key=lambda each: (each.workload.id not in ending, each.since, each.workload.id)):
                if lacking > 0:
                    where = where if each.workload.id in ending else ""
                    ending.add(each.workload.id)
                    lacking -= charges[each.workload.id]
        return m.AwaitEnd(tuple(sorted(ending)), where) if ending else None

    def _by_moving(self, workload: WorkloadInfo, fleet: Fleet) -> Iterator[m.Remedy]:
        """Suggest moving foreign pods, from as few nodes as the gang would take."""
        if fleet.foreign.any() and (placement := place(workload.gang, fleet, fleet.free + fleet.foreign)):
            _, crowded = (fleet.lacking(workload.gang, placement.nodes, fleet.free) > 0).nonzero()
            if foreign_pods := tuple(each for node in sorted({*crowded.tolist()}) for each in fleet.foreign_pods[node]):
                yield from self._tried(workload, m.AwaitForeign(foreign_pods))

    def _by_quota(self, workload: WorkloadInfo) -> Iterator[m.Remedy]:
        state = self._state
        queue = workload.queue
        if workload.id in self._front and place(workload.gang, self._unreserved(workload)):
            enough = ceil(self._taken(workload) + charge_now(workload, state, self._left(workload)))
            if (limit := state.quota(queue).limit) is not None and limit < enough:
                yield from self._tried(workload, m.RaiseLimit(queue, enough))
            elif state.shares.get(queue, enough) < enough:
                yield from self._tried(workload, m.AwaitShare(queue, enough))

    def _by_enlarging(self, workload: WorkloadInfo) -> Iterator[m.Remedy]:
        if not place(workload.gang, self._some_day(workload)):
            return
        charge = self._state.charge(workload)
        enough = m.RaiseLimit(workload.queue, ceil(self._taken(workload) + charge))
        # It has no place in line yet, so all that waits could be ahead of it.
        if (
            self._all_in_front
            and place(workload.gang, self._unreserved(workload))
            and self._try_cycle(workload, enough) is not None
        ):
            yield enough
        elif workload.queue not in self._state.shares:
            yield m.ThenWait(m.RaiseLimit(workload.queue, ceil(charge)))

    def _by_shrinking(self, workload: WorkloadInfo) -> Iterator[m.Remedy]:
        """For a workload that can never run as it is: edits that would start it now, or else some day."""
        limit = self._state.limit(workload.queue)
        left = self._left(workload)
        charge = self._state.charge(workload)

        def edits(fleet: Fleet, gpus: GpuCount) -> list[m.SpecEdit]:
            kept = reshapings(workload, fleet) if charge <= gpus else ()
            return [*kept, *filter(None, [fewer_workers(workload, fleet, Fraction(gpus, charge) if charge else 1)])]

        if now := [each for each in edits(self._unreserved(workload), left) if self._is_allowed(each.edit(workload))]:
            yield from now
        else:
            yield from map(m.ThenWait, edits(self._some_day(workload), charge if limit is None else limit))

    def _priorities(self, workload: WorkloadInfo, fleet: Fleet) -> Iterator[int]:
        """The allowed priorities at which preempting within the workload's queue makes room, lowest first."""
        held = self._fleet.free - fleet.free
        for priority, available in self._rooms_by_priority(workload.queue):
            allowed = priority > workload.priority and not queue_refusal(
                replace(workload, priority=priority), self._state
            )
            if allowed and place(workload.gang, fleet, available - held):
                yield priority

    def _by_priority(self, workload: WorkloadInfo) -> Iterator[m.Remedy]:
        passing = (
            [max(reservation.workload.priority for reservation in self._reservations.values()) + 1]
            if self._reservations
            else []
        )
        priorities = chain(islice(self._priorities(workload, self._unreserved(workload)), PRIORITIES_TRIED), passing)
        for priority in (each for each in priorities if each > workload.priority):
            if (victims := self._try_cycle(replace(workload, priority=priority))) is not None:
                yield m.RaisePriority(priority, victims)
                return

    def _by_priority_far_back(self, workload: WorkloadInfo, fleet: Fleet) -> Iterator[m.Remedy]:
        """Suggest a priority without naming victims, which cost far more to find than that there are some."""
        if self._owed <= {workload.queue} and not self._state.unconfirmed:  # or else the cycle may not let it preempt
            yield from map(m.RaisePriority, islice(self._priorities(workload, fleet), 1))

    def _rooms_by_priority(self, queue: str) -> list[tuple[int, Ints]]:
        """For ever higher priorities, the room that there would be without the queue's work below each."""
        if queue not in self._rooms:
            state = self._state
            available = self._fleet.free
            rooms = []
            for priority in sorted(priority for name, priority in state.tiers if name == queue):
                available = available.copy()
                for identity, running in state.tiers[queue, priority].items():
                    if may_be_preempted(running, state, self._now):
                        add_footprint(available, state.footprints[identity], 1)
                rooms.append((priority + 1, available))
            self._rooms[queue] = rooms
        return self._rooms[queue]

    @cached_property
    def _running_arrays(self) -> set[str]:
        return {each.workload.array for each in self._state.running.values()} - {""}

    @cached_property
    def _too_large(self) -> dict[str, list[WorkloadInfo]]:
        """The heads of the lines that their queue's limit refuses, by queue."""
        found: dict[str, list[WorkloadInfo]] = {}
        for head in (line[0] for line in self._state.lines.values()):
            if isinstance(queue_refusal(head, self._state), r.QueueTooSmall):
                found.setdefault(head.queue, []).append(head)
        return found

    def _some_day(self, workload: WorkloadInfo) -> Fleet:
        ceiling = self._access.fleet_some_day(workload, self._fleet.free).ceiling
        return self._emptied if ceiling is None else self._emptied.under(ceiling)

    @cached_property
    def _emptied(self) -> Fleet:
        """The fleet once all our workloads have ended. Foreign pods may never end, nor closed nodes open."""
        fleet = self._fleet.once_ours_have_ended()
        fleet.free = fleet.free + fleet.releasing + fleet.admitted
        return fleet

    def _taken(self, workload: WorkloadInfo) -> GpuCount:
        """The GPUs of the workload's queue that are in use, or reserved for other workloads."""
        reservations = (
            reservation.workload
            for reservation in self._reservations.values()
            if reservation.workload.id != workload.id
        )
        held = sum(self._state.charge(other) for other in reservations if other.queue == workload.queue)
        return self._state.usage[workload.queue] + self._state.stopping[workload.queue] + held

    def _left(self, workload: WorkloadInfo) -> GpuCount:
        """How many GPUs the queue's limit would let the workload have now."""
        limit = self._state.limit(workload.queue)
        return self._state.charge(workload) if limit is None else max(0, limit - self._taken(workload))

    @cached_property
    def _owed(self) -> set[str]:
        """The queues whose waiting work is within their guarantee."""
        state = self._state
        heads = (line[0] for line in state.lines.values())
        return {
            workload.queue for workload in heads if within_guarantee(workload, state) and may_start(workload, state)
        }

    @cached_property
    def _running_on(self) -> dict[str, list[str]]:
        by_node: dict[str, list[str]] = {}
        for key, running in self._state.running.items():
            for node in running.nodes:
                by_node.setdefault(node, []).append(key)
        return by_node

    def _unreserved(self, workload: WorkloadInfo) -> Fleet:
        """The fleet without the room that is held for other workloads, and under the workload's ceiling."""
        key = workload.id if workload.id in self._reservations else ""
        if key not in self._unreserved_fleets:
            others = [
                reservation
                for reservation in self._reservations.values()
                if reservation.workload.id != key and reservation.nodes
            ]
            fleet = self._unreserved_fleets[key] = self._fleet.copy() if others else self._fleet
            for reservation in others:
                add_footprint(
                    fleet.free, fleet.footprint(reservation.workload.gang, reservation.nodes, reservation.resources), -1
                )
                fleet.existing.assume(reservation.workload.id, reservation.workload.gang, reservation.nodes, held=True)
        fleet = self._unreserved_fleets[key]
        ceiling = self._access.fleet_for(workload, fleet.free).ceiling
        return fleet if ceiling is None else fleet.under(ceiling)
