"""Which workloads a queue accepts, and the order in which a cycle tries them."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from controllers.scheduling.core import reasons as r
from controllers.scheduling.core.fair_share import weighed_use
from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.core.placement import place
from controllers.scheduling.core.service import standing
from controllers.scheduling.core.state import SchedulingState, arrival
from controllers.util.cards import GpuCount

EXPRESS_SHARE = 0.2
# Kubernetes itself puts these tolerations on pods whose authors never asked for them.
_IMPLIED = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def queue_refusal(workload: WorkloadInfo, state: SchedulingState) -> r.QueueRefusal | None:
    """Why the queue will not run this workload however long it waits, or None if it will."""
    name = workload.queue
    quota = state.quota(workload.queue)
    if not state.has_queue(name):
        return r.NoSuchQueue(name)
    if quota.namespaces is not None and workload.namespace not in quota.namespaces:
        return r.NamespaceNotAllowed(name, workload.namespace, tuple(quota.namespaces))
    if quota.max_priority is not None and workload.priority > quota.max_priority:
        return r.PriorityNotAllowed(name, workload.priority, quota.max_priority)
    if quota.allowed_tolerations is not None:
        for each in (
            toleration
            for pod_set in workload.gang.pod_sets
            for toleration in pod_set.tolerations
            if toleration not in pod_set.implied
        ):
            if each.key not in (*quota.allowed_tolerations, *_IMPLIED):
                return r.TolerationNotAllowed(name, each.key)
    if (longest := quota.max_time_limit_seconds) and workload.time_limit and workload.time_limit > longest:
        return r.TimeLimitNotAllowed(name, workload.time_limit, longest)
    if quota.limit is not None and (gpus := state.charge(workload)) > quota.limit:
        return r.QueueTooSmall(name, gpus, quota.limit)
    return None


def may_start(workload: WorkloadInfo, state: SchedulingState) -> bool:
    """Whether the workload would be admitted if its queue were empty. Others get no turn and no reservation."""
    return not (workload.paused or _never_within_limit(workload, state) or queue_refusal(workload, state))


def _never_within_limit(workload: WorkloadInfo, state: SchedulingState) -> bool:
    """Other schedulers' pods may never end."""
    limit = state.limit(workload.queue)
    return limit is not None and state.charge(workload) > max(0, limit - state.counted_foreign[workload.queue])


def charge_now(workload: WorkloadInfo, state: SchedulingState, left: GpuCount) -> GpuCount:
    """Like `state.charge`. But if only parts of cards that `left` does not cover are free, it is what those count."""
    fleet, gang = state.fleet, workload.gang
    kept = state.within(workload, left)
    if kept is not workload and not place(kept.gang, fleet) and (larger := place(gang, fleet)):
        return state.fractions.of_placed(fleet.footprint(gang, larger.nodes, larger.resources))
    return state.charge(workload)


def within_guarantee(workload: WorkloadInfo, state: SchedulingState) -> bool:
    return 0 < state.charge(workload) <= state.quota(workload.queue).guaranteed - state.unbooked(workload.queue)


SortKey = tuple[int, int, float, bool, float, int, str]


def is_express(workload: WorkloadInfo, state: SchedulingState, now: float, ageing: float) -> bool:
    """Whether an aged workload may pass older ones, because gangs up to its size hold few of its queue's GPUs.

    Small jobs are many and take little, so letting them by shortens most waits and hardly lengthens the others. The
    bound on their share keeps a flood of them from passing for ever. An aged workload that has run before is always
    express, so it is never passed this way.
    """
    if now - workload.created < ageing:
        return False
    charge = state.charge(workload)
    small = sum(gpus for size, gpus in state.sizes.get(workload.queue, {}).items() if size <= charge)
    return workload.restarted or small < EXPRESS_SHARE * state.usage[workload.queue]


def sort_key(workload: WorkloadInfo, state: SchedulingState, now: float, ageing: float) -> SortKey:
    """The order within a queue: by priority, then workloads for which GPUs stand idle, then express ones, then age.

    Work that a maintenance has stopped is first of its priority, so that it gets back the room that it gave up. Work
    that has given way for time-sharing is behind the rest of its priority, unless it is a senior.
    """
    express = is_express(workload, state, now, ageing)
    claim = 0 if workload.id in state.planned.barred else 1 if workload.id in state.carry_over.holders else 2
    return -workload.priority, claim, standing(workload, state), not express, *arrival(workload)


def in_order(
    lines: Iterable[list[WorkloadInfo]], state: SchedulingState, now: float, ageing: float
) -> Iterator[WorkloadInfo]:
    """The workloads of one queue's lines as they stand in it. The first few cost little, however many follow."""
    return iter(heapq.merge(*lines, key=lambda workload: sort_key(workload, state, now, ageing)))


@dataclass(order=True)
class QueueEntry:
    """The oldest workload of one line that the cycle has not tried yet."""

    key: SortKey
    line: list[WorkloadInfo] = field(compare=False)
    position: int = field(compare=False)

    @property
    def workload(self) -> WorkloadInfo:
        return self.line[self.position]


class QueueIterator:
    """Yields the head of each line, ordered by the queues' usage at that moment.

    A line's next workload is yielded only after a call to `again`.
    """

    def __init__(self, state: SchedulingState, lines: Iterable[list[WorkloadInfo]], now: float, ageing: float) -> None:
        self._state = state
        self._now = now
        self._ageing = ageing
        self._heaps: dict[str, list[QueueEntry]] = {}
        self._sizes: dict[str, Counter[GpuCount]] = {}  # of the work in each heap
        for line in lines:
            self._push(line, 0)

    def __iter__(self) -> Iterator[QueueEntry]:
        while self._heaps:
            queue = min(self._heaps, key=self._rank) if len(self._heaps) > 1 else next(iter(self._heaps))
            entry = heapq.heappop(self._heaps[queue])
            self._sizes[queue][self._state.charge(entry.workload)] -= 1
            if not self._heaps[queue]:
                del self._heaps[queue]
            yield entry

    def again(self, entry: QueueEntry) -> None:
        if entry.position + 1 < len(entry.line):
            self._push(entry.line, entry.position + 1)

    def _push(self, line: list[WorkloadInfo], position: int) -> None:
        workload = line[position]
        self._sizes.setdefault(workload.queue, Counter())[self._state.charge(workload)] += 1
        heapq.heappush(
            self._heaps.setdefault(workload.queue, []),
            QueueEntry(sort_key(workload, self._state, self._now, self._ageing), line, position),
        )

    def _rank(self, queue: str) -> tuple[object, ...]:
        """Orders the queues: guarantees first, then priority, then reservations, then least borrowed by weight."""
        entry = self._heaps[queue][0]
        quota = self._state.quota(queue)
        priority, unheld, _standing, *age = entry.key
        borrowed = weighed_use(self._state, queue, self._now)
        # A head that is too large for the guarantee must not cost the work behind it its turn.
        unused = quota.guaranteed - self._state.unbooked(queue)
        owed = unused > 0 and any(left and 0 < size <= unused for size, left in self._sizes[queue].items())
        return not within_guarantee(entry.workload, self._state), not owed, priority, unheld, borrowed, *age
