"""The remedies that would let a waiting workload start, as values. Most can be tried on a copy of the state."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import msgspec

from controllers.scheduling.core.model import GPU, ForeignPod, PodSetInfo, WorkloadInfo
from controllers.scheduling.core.reasons import GpuRequest, Nodes, QuotaRefusal
from controllers.scheduling.core.state import SchedulingState


@dataclass(frozen=True)
class AllowSpread:
    def edit(self, workload: WorkloadInfo) -> WorkloadInfo:
        return replace(workload, gang=replace(workload.gang, required=False))


@dataclass(frozen=True)
class FewerWorkers:
    workers: int

    def edit(self, workload: WorkloadInfo) -> WorkloadInfo:
        return _with(workload, replace(workload.gang.main, workers=self.workers))


@dataclass(frozen=True)
class SmallerWorkers:
    """The same GPUs in more workers. Each asks for its other resources as before."""

    need: GpuRequest

    def edit(self, workload: WorkloadInfo) -> WorkloadInfo:
        return _with(workload, replace(asking(workload.gang.main, {GPU: self.need.gpus}), workers=self.need.workers))


@dataclass(frozen=True)
class AskLess:
    amounts: tuple[tuple[str, int], ...]  # for each worker

    def edit(self, workload: WorkloadInfo) -> WorkloadInfo:
        return _with(workload, asking(workload.gang.main, dict(self.amounts)))


@dataclass(frozen=True)
class RaisePriority:
    priority: int
    victims: tuple[str, ...] | None = None  # None if it would preempt, and they have not been worked out

    def edit(self, workload: WorkloadInfo) -> WorkloadInfo:
        return replace(workload, priority=self.priority)


@dataclass(frozen=True)
class TimeLimit:
    seconds: int
    begun: bool = False  # its limit has begun to run, so this is what may be left of it
    ends_by: float = 0.0  # any limit that passes by then will do

    def edit(self, workload: WorkloadInfo) -> WorkloadInfo:
        return replace(workload, deadline=self.seconds)


SpecEdit = TimeLimit | AllowSpread | FewerWorkers | SmallerWorkers | AskLess | RaisePriority


@dataclass(frozen=True)
class Reopen:
    nodes: Nodes
    closed: frozenset[str]  # why those nodes are closed

    def apply(self, state: SchedulingState) -> None:
        state.fleet.open[[state.fleet.layout.index[node] for node in self.nodes]] = True


@dataclass(frozen=True)
class AwaitEnd:
    works: tuple[str, ...]
    where: str = ""

    def apply(self, state: SchedulingState) -> None:
        for identity in self.works:
            state.finish(identity)


@dataclass(frozen=True)
class AwaitForeign:
    foreign_pods: tuple[ForeignPod, ...]

    def apply(self, state: SchedulingState) -> None:
        fleet = state.fleet
        for each in self.foreign_pods:
            fleet.free[:, fleet.layout.index[each.node]] += fleet.layout.column(each.held)
        fleet.existing.forget(each.pod for each in self.foreign_pods)


@dataclass(frozen=True)
class RaiseLimit:
    queue: str
    limit: int

    def apply(self, state: SchedulingState) -> None:
        state.queues = {**state.queues, self.queue: msgspec.structs.replace(state.quota(self.queue), limit=self.limit)}


@dataclass(frozen=True)
class AwaitShare:
    queue: str
    share: int

    def apply(self, state: SchedulingState) -> None:
        state.shares = {**state.shares, self.queue: self.share}


ClusterChange = Reopen | AwaitEnd | AwaitForeign | RaiseLimit | AwaitShare


@dataclass(frozen=True)
class MakeWhole:
    nodes: Nodes


@dataclass(frozen=True)
class AwaitTurn:
    """The workload would fit once our running workloads had ended, and other waiting ones come first."""


@dataclass(frozen=True)
class ThenWait:
    """A step that makes an impossible workload possible, though there is no room for it yet."""

    step: SpecEdit | RaiseLimit


@dataclass(frozen=True)
class FixResourceQuota:
    refusal: QuotaRefusal


class UntriedRemedy(Enum):
    """A remedy that removes the given reason. It cannot be tried, since it needs something that does not exist."""

    OTHER_QUEUE = auto()
    SUIT_QUEUE = auto()
    STOP_FOREIGN = auto()
    MEND_VOLUME = auto()
    CREATE_CLAIM = auto()
    OTHER_CLASS = auto()
    ALLOW_DRA = auto()
    OTHER_NODES = auto()
    ADD_NODES = auto()
    OFFER_SHARES = auto()
    OFFER_SLICES = auto()
    OFFER_DEVICES = auto()
    MEND_START = auto()
    AWAIT_PLANNED = auto()


Remedy = SpecEdit | ClusterChange | MakeWhole | AwaitTurn | ThenWait | FixResourceQuota | UntriedRemedy


def asking(pod_set: PodSetInfo, amounts: dict[str, int]) -> PodSetInfo:
    """The pod set with these amounts in place of its own. Amounts of zero are dropped."""
    request = ((resource, amounts.get(resource, units)) for resource, units in pod_set.request)
    return replace(pod_set, request=tuple(each for each in request if each[1]))


def _with(workload: WorkloadInfo, only: PodSetInfo) -> WorkloadInfo:
    return replace(workload, gang=replace(workload.gang, pod_sets=(only,)))
