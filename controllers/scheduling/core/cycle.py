"""One scheduling cycle. The live loop, previews, start estimates and trace replay all run this."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import zip_longest
from typing import TypeVar

import numpy as np

from controllers.config import AGEING_SECONDS
from controllers.scheduling.core.access import Access, Promise
from controllers.scheduling.core.claims import claim
from controllers.scheduling.core.cover import Covers
from controllers.scheduling.core.fleet import Fleet, add_footprint
from controllers.scheduling.core.model import GPU, Admission, Gang, Placement, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.notices import Notice, clear_ahead
from controllers.scheduling.core.preemption import CandidateCache, preempt
from controllers.scheduling.core.queues import QueueIterator, is_express, may_start, within_guarantee
from controllers.scheduling.core.reservations import nodes_to_reserve
from controllers.scheduling.core.seniority import seniority
from controllers.scheduling.core.service import standing
from controllers.scheduling.core.state import CarryOver, SchedulingState
from controllers.scheduling.core.tenancy import borrowers
from controllers.scheduling.core.time_sharing import Sharers
from controllers.scheduling.core.topology import Ints
from controllers.util.cards import GpuCount, Tally

R = TypeVar("R")

MAX_RESERVATIONS = 8
MAX_TURNS_AWAITED = 8  # workloads of one queue that have room held until others reach a checkpoint
MAX_PASSING_SECONDS = 3600.0  # seconds for which express work may take room that is held
# A gang that has aged waits PATIENCE times its wait again, up to MAX_PATIENCE_SECONDS, before it is spread.
PATIENCE = 0.1
MAX_PATIENCE_SECONDS = 3600.0


class Awaits(Enum):
    """What a workload with a reservation is waiting for."""

    STOPPING = auto()  # pods that have been told to stop
    DOMAIN = auto()  # one domain, though it could start spread
    CHECKPOINT = auto()  # of the jobs that give way to it
    ROOM = auto()
    LIMIT = auto()


@dataclass(frozen=True)
class Reservation:
    """Room and quota that are held for a waiting workload, and that workloads later in the order may not take."""

    workload: WorkloadInfo
    nodes: tuple[str, ...]  # none if it waits only for its queue's limit
    awaits: Awaits
    where: str = ""
    resources: tuple[str, ...] = ()
    victims: tuple[RunningWorkload, ...] = ()  # whose checkpoints it waits for


@dataclass
class CycleResult:
    """What one cycle decided. The reservations are by workload id."""

    admissions: list[Admission] = field(default_factory=list)
    reservations: dict[str, Reservation] = field(default_factory=dict)
    promises: list[Promise] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)  # the state still has their victims


def cycle(
    state: SchedulingState, now: float, ageing: float = AGEING_SECONDS, known: CandidateCache | None = None
) -> CycleResult:
    """Decide on every waiting workload, and change `state` to match the decisions.

    `known` caches the candidates for preemption. It may be shared by cycles on states with the same running workloads.
    """
    return _Cycle(state, now, ageing, {} if known is None else known).run()


class _Cycle:
    def __init__(self, state: SchedulingState, now: float, ageing: float, known: CandidateCache) -> None:
        self._state = state
        self._fleet = state.fleet
        self._now = now
        self._ageing = ageing
        self._result = CycleResult()
        self._available: Ints = state.fleet.free.copy()  # what is free and not held
        self._releasing = bool(state.fleet.releasing.any())
        self._reserved_quota = Tally[str]()
        self._spread_at: dict[str, float] = {}
        self._candidates = known
        self._sharers: dict[tuple[str, int], Sharers] = {}  # by queue and priority
        seniors, self._next_turn = seniority(state, now)
        self._pools: set[Hashable] = set()  # kinds of node that are being held for somebody
        self._covers = Covers(state, now)
        # Before this cycle evicts any.
        state.carry_over = replace(state.carry_over, borrowers=borrowers(state), seniors=seniors)
        self._clearance = clear_ahead(state, self._covers, now, ageing)
        self._access = Access(state, now, self._clearance.promises)

    def run(self) -> CycleResult:
        lines = [line for line in self._state.lines.values() if may_start(line[0], self._state)]
        if self._covers.by_queue:
            lines = self._claim_booked_gpus(lines)
        entries = QueueIterator(self._state, lines, self._now, self._ageing)
        for entry in entries:
            # Room only shrinks within a cycle, so if a workload has to wait, all equivalent ones do too.
            if self._within_limit(self._decide, entry.workload):
                entries.again(entry)
        for admission in self._result.admissions:
            self._state.withdraw(admission.workload)
        for identity in self._result.reservations:
            self._fleet.existing.unassume(identity)
        self._state.carry_over = self._carry_over()
        self._result.promises = self._clearance.promises
        self._result.notices = [*self._notices(), *self._turn_notices()]
        return self._result

    def _claim_booked_gpus(self, lines: Iterable[list[WorkloadInfo]]) -> list[list[WorkloadInfo]]:
        """Give each queue its booked GPUs before they can be lent. Returns what is left of the lines."""
        left = {id(line): line for line in lines}
        booked = [line for line in left.values() if line[0].queue in self._covers.by_queue]
        passed: set[str] = set()  # queues in which an aged workload has had its turn
        for entry in (entries := QueueIterator(self._state, booked, self._now, self._ageing)):
            workload = entry.workload
            starts = self._within_limit(self._claim, workload)
            if starts is None:
                # Room is held for the first that has aged, or the queue's smaller workloads could starve it.
                fits = 0 < workload.gang.gpus <= self._covers.by_queue[workload.queue].booked.sum()
                if workload.queue in passed or not (fits and self._has_aged(workload)):
                    continue
                passed.add(workload.queue)
                starts = self._within_limit(self._decide, workload)
            left[id(entry.line)] = entry.line[entry.position + 1 :] if starts else []
            if starts:
                entries.again(entry)
        return [line for line in left.values() if line]

    def _claim(self, workload: WorkloadInfo) -> bool | None:
        """Like `_decide`, on the booked GPUs of the workload's queue. None if those are of no use to it."""
        excess, stopping = self._excess(workload)
        if excess > 0:
            return None
        found = claim(workload, self._state, self._covers, self._access, self._available, self._now)
        if found is None:
            return None
        admission = found.admission
        placement = admission.placement
        if admission.victims:
            return self._start_preemptor(admission, over_limit=excess + stopping > 0)
        if found.ready and excess + stopping <= 0:
            return self._start(admission)
        self._reserve(Reservation(workload, placement.nodes, Awaits.STOPPING, placement.where, placement.resources))
        self._covers.by_queue[workload.queue].hold(
            self._fleet.footprint(workload.gang, placement.nodes, placement.resources)
        )
        return True

    def _notices(self) -> list[Notice]:
        """The notices that this cycle has not made needless. If it has changed their grounds, the next decides."""
        if not self._clearance.notices:
            return []
        claimants = {key for each in self._clearance.promises for key in each.workloads}
        if any(each.workload.id in claimants or each.victims for each in self._result.admissions):
            return []
        return self._clearance.notices

    def _turn_notices(self) -> list[Notice]:
        """The jobs that have just saved, of those that a workload waits for. The last to save is an ordinary victim."""
        state = self._state
        due = {
            victim.workload.id: Notice(victim, None, key)
            for key, reservation in reversed(self._result.reservations.items())
            for victim in reservation.victims
            if victim.workload.id in state.running and self._has_just_saved(victim)
        }
        return list(due.values())

    def _has_just_saved(self, running: RunningWorkload) -> bool:
        return self._state.checkpoints[running.workload.id].is_fresh(self._now)

    def _carry_over(self) -> CarryOver:
        """What the next cycle must know.

        A gang stays first in its queue once GPUs stand idle for it, once jobs are to give way to it, or once express
        workloads have long been taking its reserved room.
        """
        old = self._state.carry_over
        reservations = self._result.reservations
        since = {key: old.held_since.get(key, self._now) for key in reservations}
        holders = frozenset(
            key
            for key, reservation in reservations.items()
            if self._now - since[key] > MAX_PASSING_SECONDS or reservation.victims or self._keeps_gpus_idle(reservation)
        )
        spread_at = {key: at for key, at in old.spread_at.items() if key in reservations} | self._spread_at
        # Only an admission can have changed the borrowers since the cycle began.
        borrowing = borrowers(self._state) if self._result.admissions else old.borrowers
        awaited = frozenset(victim.workload.id for each in reservations.values() for victim in each.victims)
        return CarryOver(holders, since, spread_at, borrowing, awaited, old.seniors, self._next_turn)

    def _keeps_gpus_idle(self, reservation: Reservation) -> bool:
        layout = self._fleet.layout
        held = set(zip_longest(reservation.nodes, reservation.resources, fillvalue=GPU))
        return any(self._fleet.free[layout.rows[resource], layout.index[node]] > 0 for node, resource in held)

    def _within_limit(self, decide: Callable[[WorkloadInfo], R], workload: WorkloadInfo) -> R:
        """Decide on a workload that is kept to the shares or slices that the rest of its queue's limit covers."""
        state, queue = self._state, workload.queue
        if not state.quota(queue).count_fractions or (limit := state.limit(queue)) is None:
            return decide(workload)
        kept = state.within(workload, limit - state.usage[queue] - state.stopping[queue] - self._reserved_quota[queue])
        decided = decide(kept)
        if (admissions := self._result.admissions) and admissions[-1].workload is kept:
            admissions[-1] = replace(admissions[-1], workload=workload)
        return decided

    def _decide(self, workload: WorkloadInfo) -> bool:
        """Decide on one workload. Returns whether it starts, or will as soon as some pods have stopped."""
        gang = workload.gang
        access = self._access
        fleet = access.fleet_for(workload, self._available)
        # 1. See how far it would pass its queue's limit.
        excess, stopping = self._excess(workload)

        # 2. Admit it on free room, if that lies in one domain.
        placement = access.place(workload, fleet, self._available) if excess + stopping <= 0 else None
        if placement and not placement.spread:
            return self._start(Admission(workload, placement))

        # 3. Reserve the room of pods that are stopping anyway, if that lets it start, or start in one domain.
        soon = self._available + fleet.releasing
        better = None
        if excess <= 0 and (self._releasing or stopping):
            better = access.place(workload, fleet.without() if fleet.is_filtered(gang) else fleet, soon)
        if better and not (placement and better.spread):
            self._reserve(Reservation(workload, better.nodes, Awaits.STOPPING, better.where, better.resources))
            return True

        # 4. Admit it across domains, unless it has waited so long that a little longer is worth one domain.
        if placement:
            return not self._is_patient(workload) and self._start(Admission(workload, placement))

        # 5. Preempt for it. Never do so for quota that an earlier workload has reserved, nor by counting on the room
        #    of another preemptor's victims before those have been evicted.
        entitled = workload.may_preempt and not (excess > 0 and self._reserved_quota[workload.queue])
        if entitled and (admission := self._preempt(workload, fleet, soon, excess)):
            return not self._would_be_reclaimed(admission) and self._start_preemptor(
                admission, over_limit=excess + stopping > 0
            )

        # 6. Have long jobs of its own queue and priority give way to it.
        turn = self._turn(workload, fleet, soon, excess) if entitled else None
        if turn and self._take_turn(turn, over_limit=excess + stopping > 0):
            return True

        # 7. Leave it waiting, and let later workloads backfill. Once it has waited long enough, reserve room for it.
        if self._has_aged(workload):
            self._reserve_if_first(workload, over_limit=excess > 0)
        return False

    def _has_aged(self, workload: WorkloadInfo) -> bool:
        if standing(workload, self._state) > 0:  # it has given way, and would only take the room back
            return False
        return workload.interrupted or self._now - workload.created >= self._ageing

    def _excess(self, workload: WorkloadInfo) -> tuple[GpuCount, GpuCount]:
        """How far a workload would pass its queue's limit once the stopping pods have stopped, and what those hold."""
        state = self._state
        if (limit := state.limit(workload.queue)) is not None and (charge := state.charge(workload)):
            excess = state.usage[workload.queue] + self._reserved_quota[workload.queue] + charge - limit
            return excess, state.stopping[workload.queue]
        return 0, 0

    def _preempt(self, workload: WorkloadInfo, fleet: Fleet, soon: Ints, excess: GpuCount) -> Admission | None:
        admission = preempt(workload, self._state, soon, excess, self._now, self._candidates, fleet)
        # A ceiling takes work that cannot give way to stay, although the workload's own queue may preempt it.
        if (
            not admission
            and fleet.ceiling is not None
            and (beside := self._access.without_booked(workload, self._available))
        ):
            fleet, room = beside
            return preempt(workload, self._state, room + fleet.releasing, excess, self._now, self._candidates, fleet)
        return admission

    def _turn(self, workload: WorkloadInfo, fleet: Fleet, soon: Ints, excess: GpuCount) -> Admission | None:
        state = self._state
        if not (state.quota(workload.queue).turn_seconds and state.charge(workload)):
            return None
        if (tier := (workload.queue, workload.priority)) not in self._sharers:
            self._sharers[tier] = Sharers(state, *tier, self._now)
        sharers = self._sharers[tier]
        if not (sharers.fresh.any() or self._may_await_turn(workload)):  # spares a deep queue a search for each shape
            return None
        admission = sharers.admission(workload, fleet, soon, excess)
        self._next_turn = min(self._next_turn, sharers.again_at)
        return None if admission is None or self._would_be_reclaimed(admission) else admission

    def _take_turn(self, admission: Admission, *, over_limit: bool) -> bool:
        """Start a workload if all its victims have just saved. Otherwise hold its room, while they go one by one."""
        workload, placement = admission.workload, admission.placement
        if all(map(self._has_just_saved, admission.victims)):
            return self._start_preemptor(replace(admission, time_sharing=True), over_limit=over_limit)
        if not (self._may_await_turn(workload) and self._state.unconfirmed.isdisjoint(placement.nodes)):
            return False
        where, resources = placement.where, placement.resources
        self._reserve(Reservation(workload, placement.nodes, Awaits.CHECKPOINT, where, resources, admission.victims))
        return True

    def _may_await_turn(self, workload: WorkloadInfo) -> bool:
        held = self._result.reservations.values()
        return sum(bool(each.victims) and each.workload.queue == workload.queue for each in held) < MAX_TURNS_AWAITED

    def _start_preemptor(self, admission: Admission, *, over_limit: bool) -> bool:
        if not self._state.unconfirmed.isdisjoint(admission.placement.nodes):
            return False
        return self._start(replace(admission, evict_first=over_limit or self._has_rules_on_victims(admission)))

    def _has_rules_on_victims(self, admission: Admission) -> bool:
        """Whether an inter-pod rule relates the preemptor to a victim, which must then be evicted first.

        kube-scheduler often fails to retry a pod when the pod that such a rule refused it for goes away.
        """
        theirs = {pod_set.pod for victim in admission.victims for pod_set in victim.workload.gang.pod_sets}
        pairs = ((pod_set.pod, other) for pod_set in admission.workload.gang.pod_sets for other in theirs)
        return any(self._fleet.existing.are_related(*pair) for pair in pairs)

    def _would_be_reclaimed(self, admission: Admission) -> bool:
        """Whether a workload would evict its own queue's, only to borrow nodes that another queue is owed.

        That queue would reclaim the nodes at once, and its own workloads could then do the same, so the evictions would
        never end.
        """
        state = self._state
        queue = admission.workload.queue
        freed = sum(state.charges[each.workload.id] for each in admission.victims if each.workload.queue == queue)
        after = state.unbooked(queue) - freed + state.charge(admission.workload)
        if not freed or not state.unbooked(queue) <= state.quota(queue).guaranteed < after:
            return False
        nodes = [self._fleet.layout.index[node] for node in admission.placement.nodes]
        heads = (line[0] for line in state.lines.values() if line[-1].id not in state.running)
        owed = (workload for workload in heads if workload.queue != queue and within_guarantee(workload, state))
        return any(
            self._fleet.usable(workload.gang, workload.gang.main)[nodes].any()
            and self._nodes_to_reserve(workload, self._fleet.free)
            for workload in owed
            if may_start(workload, state)
        )

    def _is_patient(self, workload: WorkloadInfo) -> bool:
        """Whether a gang that could start spread should wait for one domain. If so, reserve that domain."""
        waited = self._now - workload.created
        until = self._state.carry_over.spread_at.get(
            workload.id, self._now + min(waited * PATIENCE, MAX_PATIENCE_SECONDS)
        )
        if workload.restarted or waited < self._ageing or self._now >= until:
            return False
        held = self._nodes_to_reserve(workload, self._available)
        if held is None or held.spread:
            return False
        self._spread_at[workload.id] = until
        self._reserve(Reservation(workload, held.nodes, Awaits.DOMAIN, held.where, held.resources))
        return True

    def _start(self, admission: Admission) -> bool:
        for victim in admission.victims:
            self._state.evict(victim)
        if admission.victims:
            self._state.unconfirmed |= {node for victim in admission.victims for node in victim.nodes}
            self._releasing = True
        # Nothing is admitted and evicted in one cycle.
        nodes = admission.placement.nodes
        resources = admission.placement.resources
        running = RunningWorkload(admission.workload, nodes, self._now, preemptible=False, resources=resources)
        self._state.start(running)
        if self._state.planned:
            self._covers.started(running, admission.victims)
            self._access.recount(running, admission.victims)
        add_footprint(self._available, self._state.footprints[admission.workload.id], -1)
        self._candidates = {}
        self._sharers = {}
        self._result.admissions.append(admission)
        return True

    def _reserve_if_first(self, workload: WorkloadInfo, *, over_limit: bool) -> None:
        """Reserve room for a workload that has waited long.

        Only the first workload gets a reservation for each kind of node and lane (express or not), or for each queue's
        limit. More would leave GPUs idle for little gain.
        """
        pod_set = workload.gang.main
        barred = workload.id in self._state.planned.barred
        lane = is_express(workload, self._state, self._now, self._ageing), barred
        pool = (
            workload.queue
            if over_limit
            else (pod_set.requirements, pod_set.tolerations, self._reach(workload.gang), lane)
        )
        if pool in self._pools or len(self._pools) >= MAX_RESERVATIONS:
            return
        held = self._nodes_to_reserve(workload, self._available)
        if held := held or (self._finished_so_far(workload) if barred else None):
            self._pools.add(pool)
            available = Reservation(workload, held.nodes, Awaits.ROOM, held.where, held.resources)
            self._reserve(Reservation(workload, (), Awaits.LIMIT) if over_limit else available)

    def _nodes_to_reserve(self, workload: WorkloadInfo, available: Ints) -> Placement | None:
        return nodes_to_reserve(workload.gang, self._access.fleet_some_day(workload, available), available)

    def _finished_so_far(self, workload: WorkloadInfo) -> Placement | None:
        """Room for as many workers as the finished nodes can take, since a maintenance returns them one by one."""
        gang = workload.gang
        fleet = self._access.fleet_some_day(workload, self._available)
        workers = int(fleet.capacity(gang, gang.main, self._available + fleet.releasing + fleet.admitted).sum())
        if len(gang.pod_sets) > 1 or not 0 < workers < gang.workers:
            return None
        return nodes_to_reserve(replace(gang, pod_sets=(replace(gang.main, workers=workers),)), fleet, self._available)

    def _reach(self, gang: Gang) -> bytes:
        """A key for the nodes to which volumes and the like confine the gang. It is empty if they allow every node."""
        rules = self._fleet.emptied().rules_of(gang, gang.main) if gang.constrained else ()
        nodes = np.logical_and.reduce([rule.slots > 0 for rule in rules if rule.lasting])
        return b"" if nodes.all() else bytes(nodes.tobytes())

    def _reserve(self, reservation: Reservation) -> None:
        workload = reservation.workload
        add_footprint(
            self._available, self._fleet.footprint(workload.gang, reservation.nodes, reservation.resources), -1
        )
        self._reserved_quota[workload.queue] += self._state.charge(workload)
        self._fleet.existing.assume(workload.id, workload.gang, reservation.nodes, held=True)
        self._result.reservations[workload.id] = reservation
