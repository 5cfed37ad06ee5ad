"""The state that a cycle decides on. The cache updates one incrementally, and each cycle gets a copy."""

import copy
import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from controllers.api.gpuqueue import PastUsage, QueueSpec
from controllers.api.workload import DEFAULT_QUEUE
from controllers.scheduling.core.charges import Charges
from controllers.scheduling.core.fleet import Fleet, Footprint, add_footprint
from controllers.scheduling.core.model import RunningWorkload, WorkloadInfo
from controllers.scheduling.core.planned import NOTHING_PLANNED, PlannedEvents
from controllers.training.last_checkpoint import Checkpoint
from controllers.util.cards import GpuCount, Holding, Tally

NO_LIMITS = QueueSpec()


@dataclass(frozen=True)
class CarryOver:
    """What one cycle tells the next. Losing it to a restart only makes a gang wait longer, or changes a victim."""

    holders: frozenset[str] = frozenset()  # workloads whose reservations even express ones may not take
    held_since: Mapping[str, float] = field(default_factory=dict)
    spread_at: Mapping[str, float] = field(default_factory=dict)  # when each gang stops waiting for one domain
    borrowers: frozenset[str] = frozenset()  # see `tenancy.borrowers`
    giving_way: frozenset[str] = frozenset()  # jobs whose next checkpoint a waiting workload has room held for
    seniors: frozenset[str] = frozenset()  # see `seniority`
    next_turn: float = math.inf  # when time alone next lets a job give way


def arrival(workload: WorkloadInfo) -> tuple[float, int, str]:
    return workload.created, workload.index, workload.id


class SchedulingState:
    """The nodes, the queues, and the waiting and running workloads. Kueue calls this a snapshot."""

    def __init__(self, fleet: Fleet, queues: Mapping[str, QueueSpec] | None = None) -> None:
        self.fleet = fleet
        self.queues = queues or {}
        self.shares: Mapping[str, int] = {}  # this site's part of each queue's quota across sites
        self.lines: dict[Hashable, list[WorkloadInfo]] = {}  # waiting, by equivalence_key, oldest first
        self.running: dict[str, RunningWorkload] = {}
        self.footprints: dict[str, Footprint] = {}
        self.tiers: dict[tuple[str, int], dict[str, RunningWorkload]] = {}  # the running work by queue and priority
        self.fractions = Charges(fleet.layout)
        self.charges: dict[str, GpuCount] = {}  # the GPUs that each running workload counts for in its queue
        self.usage = Tally[str]()  # their sums by queue, with `counted_foreign`
        self.sizes: dict[str, Tally[GpuCount]] = {}  # the same, by the GPUs of the gangs that hold them
        self.stopping = Tally[str]()  # GPUs by queue, of pods that are about to go
        self.departures: list[tuple[float, Footprint]] = []  # when releasing room is free at the latest, if known
        self.parted: Counter[str] = Counter()  # running gangs of shares or slices that count for nothing, by queue
        self.foreign: Mapping[str, Holding] = {}  # what each queue's namespaces hold through other schedulers
        self.counted_foreign = Tally[str]()  # of those, what the queues count
        self.unconfirmed: frozenset[str] = frozenset()  # the nodes of victims that may yet be spared
        self.carry_over = CarryOver()
        self.planned = NOTHING_PLANNED  # set it with `plan`
        # The GPUs that active bookings cover, by running workload and by queue. `cover.Covers` replaces both.
        self.covered: Mapping[str, int] = {}
        self.covered_in: Mapping[str, int] = {}
        # These three are replaced whole, so copies share them.
        self.checkpoints: Mapping[str, Checkpoint] = {}  # of the running workloads that have reported one
        self.long_after: Mapping[str, float] = {}  # by queue; see `service.long_after`
        self.past_usage: Mapping[str, PastUsage] = {}  # by queue

    def copy(self) -> "SchedulingState":
        other = copy.copy(self)
        other.fleet = self.fleet.copy()
        other.lines = {key: line.copy() for key, line in self.lines.items()}
        other.tiers = {key: tier.copy() for key, tier in self.tiers.items()}
        other.sizes = {queue: sizes.copy() for queue, sizes in self.sizes.items()}
        other.running = self.running.copy()
        other.footprints = self.footprints.copy()
        other.charges = self.charges.copy()
        other.usage = self.usage.copy()
        other.stopping = self.stopping.copy()
        other.departures = self.departures.copy()
        other.parted = self.parted.copy()
        return other

    def plan(self, planned: PlannedEvents) -> None:
        """Replace the planned events. They decide which waiting workloads are equivalent."""
        old = self.planned
        self.planned = planned
        if (bool(old), old.barred) != (bool(planned), planned.barred):
            waiting = sorted(self.waiting(), key=arrival)
            self.lines = {}
            for workload in waiting:
                self.submit(workload)

    def equivalence_key(self, workload: WorkloadInfo) -> Hashable:
        """Workloads with the same key meet the same fate, so a cycle tries only the oldest that is left.

        The waiting workloads with one key are called a line. Time limits tell lines apart only if something is planned.
        """
        past = workload.restarted, workload.interrupted, workload.may_preempt, workload.paused, workload.service
        refused = workload.overlong and workload.time_limit
        key = workload.queue, workload.namespace, workload.priority, workload.gang, past, refused
        if not self.planned:
            return key
        limit = workload.deadline, workload.expires, workload.grace
        return key, limit, workload.requeueable, self.planned.barred.get(workload.id)

    def quota(self, queue: str) -> QueueSpec:
        return self.queues.get(queue, NO_LIMITS)

    def limit(self, queue: str) -> int | None:
        """The most GPUs that the queue may hold: its own limit or this site's share, whichever is lower."""
        own = self.quota(queue).limit
        share = self.shares.get(queue)
        return own if share is None else share if own is None else min(own, share)

    def unbooked(self, queue: str) -> GpuCount:
        """The GPUs of the queue that count against its guarantee: those that no booking covers."""
        return self.usage[queue] - self.covered_in.get(queue, 0)

    def borrowed(self, queue: str) -> GpuCount:
        return max(0, self.unbooked(queue) - self.quota(queue).guaranteed)

    def charge(self, workload: WorkloadInfo) -> GpuCount:
        """The GPUs that a waiting workload would count for in its queue."""
        gang = workload.gang
        return self.fractions.of_waiting(gang) if self.quota(workload.queue).count_fractions else gang.gpus

    def within(self, workload: WorkloadInfo, left: GpuCount) -> WorkloadInfo:
        """The workload, kept to the shares or slices that this much of its queue's quota covers."""
        if not self.quota(workload.queue).count_fractions:
            return workload
        gang = self.fractions.narrowed(workload.gang, left)
        return workload if gang is workload.gang else replace(workload, gang=gang)

    def count_foreign(self, foreign: Mapping[str, Holding]) -> None:
        """Take these in place of `foreign`, and count them in the queues that ask for that."""
        counted = Tally({queue: self.quota(queue).counted_of_foreign(held) for queue, held in foreign.items()})
        for queue in {*counted, *self.counted_foreign}:
            self.usage[queue] += counted[queue] - self.counted_foreign[queue]
        self.foreign, self.counted_foreign = foreign, counted

    def has_queue(self, queue: str) -> bool:
        return queue in self.queues or queue == DEFAULT_QUEUE

    def waiting(self) -> Iterator[WorkloadInfo]:
        return (workload for line in self.lines.values() for workload in line)

    @property
    def depth(self) -> int:
        """How many workloads wait."""
        return sum(map(len, self.lines.values()))

    def submit(self, workload: WorkloadInfo) -> None:
        insort(self.lines.setdefault(self.equivalence_key(workload), []), workload, key=arrival)

    def withdraw(self, workload: WorkloadInfo) -> None:
        line = self.lines[key := self.equivalence_key(workload)]
        del line[bisect_left(line, arrival(workload), key=arrival)]
        if not line:
            del self.lines[key]

    def add_running(self, running: RunningWorkload) -> Footprint:
        """Count a workload as running without subtracting its room, which its pods have already taken."""
        workload = running.workload
        footprint = self.footprints[workload.id] = self.fleet.footprint(workload.gang, running.nodes, running.resources)
        self.running[workload.id] = self.tiers.setdefault((workload.queue, workload.priority), {})[workload.id] = (
            running
        )
        exact = self.quota(workload.queue).count_fractions
        self.charges[workload.id] = self.fractions.of_placed(footprint) if exact else workload.gang.gpus
        self._count(workload, 1)
        add_footprint(self.fleet.admitted, footprint, 1)
        return footprint

    def remove_running(self, identity: str) -> Footprint:
        """Stop counting a workload as running, without freeing its room."""
        workload = self.running.pop(identity).workload
        footprint = self.footprints.pop(identity)
        tier = self.tiers[workload.queue, workload.priority]
        del tier[identity]
        if not tier:
            del self.tiers[workload.queue, workload.priority]
        self._count(workload, -1)
        del self.charges[identity]
        add_footprint(self.fleet.admitted, footprint, -1)
        return footprint

    def start(self, running: RunningWorkload) -> None:
        add_footprint(self.fleet.free, self.add_running(running), -1)
        self.fleet.existing.assume(running.workload.id, running.workload.gang, running.nodes)

    def settle(self, identity: str) -> RunningWorkload:
        """Make a workload that a cycle has just admitted preemptible."""
        running = self.running[identity] = replace(self.running[identity], preemptible=True)
        self.tiers[running.workload.queue, running.workload.priority][identity] = running
        return running

    def finish(self, identity: str) -> None:
        add_footprint(self.fleet.free, self.remove_running(identity), 1)
        self.fleet.existing.forget([identity])

    def evict(self, victim: RunningWorkload) -> None:
        """Remove a victim. Its room counts as releasing until its pods have stopped."""
        self.stopping[victim.workload.queue] += self.charges[victim.workload.id]
        add_footprint(self.fleet.releasing, self.remove_running(victim.workload.id), 1)
        self.fleet.existing.leaving.add(victim.workload.id)

    def release(self) -> None:
        """Free the room of every stopping pod."""
        self.fleet.free += self.fleet.releasing
        self.fleet.releasing[:] = 0
        self.fleet.existing.release()
        self.stopping.clear()
        self.departures = []
        self.unconfirmed = frozenset()

    def _count(self, workload: WorkloadInfo, sign: int) -> None:
        charge = self.charges[workload.id]
        if workload.gang.main.parts and not charge:
            self.parted[workload.queue] += sign
        self.usage[workload.queue] += sign * charge
        self.sizes.setdefault(workload.queue, Tally())[charge] += sign * charge
