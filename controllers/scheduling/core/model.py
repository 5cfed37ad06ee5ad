"""The scheduler's inputs and outputs. Nothing here knows of the API server."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from controllers.api.constraints import UNCONSTRAINED, Constraints
from controllers.api.gpujob import GpuSharing
from controllers.api.workload import DEFAULT_QUEUE
from controllers.kube.objects import NodeSelectorTerm, Taint, Toleration
from controllers.kube.quantity import Amounts
from controllers.scheduling.core.reasons import GpuRequest, Paused
from controllers.util.cards import GpuCount

GPU = "<gpu>"  # the resource in which GPUs are counted, whoever makes them; see `scheduling.gpu_unit`
DEVICE = "device"  # a kind of demand, beside those of `GpuSharing`


class NodeRequirements(NamedTuple):
    """The kind of node and of GPU that a worker asks for."""

    selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[NodeSelectorTerm, ...] = ()
    model: str = ""
    memory: int = 0  # bytes on each GPU
    # A `GpuSharing` or DEVICE. If set, the request for GPU means the resource under which a node offers this kind.
    kind: str = ""
    name: str = ""  # of the device class, or of the MIG profile once one is being tried
    largest: GpuCount = 1  # the largest part of a card that it may be given, for the sake of its queue's quota


class GpuOffer(NamedTuple):
    """One kind of GPU that a node offers, and the resource under which it is counted."""

    kind: str
    resource: str
    name: str = ""
    memory: int = 0  # of a slice
    certain: bool = True  # false for a class whose selectors we cannot evaluate
    sliced: bool = False  # a class that has only MIG devices here

    def meets(self, requirements: NodeRequirements) -> bool:
        enough = self.kind != GpuSharing.SLICE or self.memory >= requirements.memory
        return self.kind == requirements.kind and requirements.name in ("", self.name) and enough


ANY_NODE = NodeRequirements()


class PodInfo(NamedTuple):
    """What the filters see of a pod."""

    namespace: str = "default"
    labels: tuple[tuple[str, str], ...] = ()
    constraints: Constraints = UNCONSTRAINED


PLAIN_POD = PodInfo()


def pod_info(namespace: str, labels: Mapping[str, str], keys: Container[str], constraints: Constraints) -> PodInfo:
    """A pod with only the labels that have these keys, so that pods which no rule tells apart are equal."""
    return PodInfo(namespace, tuple(sorted(pair for pair in labels.items() if pair[0] in keys)), constraints)


@dataclass(frozen=True)
class PodSetInfo:
    """A set of identical workers, as Kueue's PodSet. A GpuJob has one, and a launcher with its workers has two."""

    workers: int
    request: tuple[tuple[str, int], ...]  # for each worker, its pod slot included, and none of them zero
    requirements: NodeRequirements = ANY_NODE
    tolerations: tuple[Toleration, ...] = ()
    parts: bool = False  # its GPUs are shares or slices, which count only in a queue that counts fractions
    pod: PodInfo = PLAIN_POD
    implied: tuple[Toleration, ...] = ()  # those of its tolerations that its author did not ask for

    @cached_property
    def gpus(self) -> int:
        return dict(self.request).get(GPU, 0)

    @property
    def need(self) -> GpuRequest:
        return GpuRequest(self.workers, self.gpus, self.requirements.kind, self.requirements.name)


@dataclass(frozen=True)
class Gang:
    """Pod sets that are placed together or not at all."""

    pod_sets: tuple[PodSetInfo, ...]  # ranks run through them in order
    level: str = ""  # the node label that it requires or prefers
    required: bool = False
    avoid: frozenset[str] = frozenset()

    @cached_property
    def workers(self) -> int:
        return sum(each.workers for each in self.pod_sets)

    @cached_property
    def gpus(self) -> int:
        """Its GPUs without shares and slices. What it counts for in its queue is `SchedulingState.charge`."""
        return sum(each.workers * each.gpus for each in self.pod_sets if not each.parts)

    @cached_property
    def ranks(self) -> list[slice]:
        """The range of ranks of each pod set."""
        ends = accumulate(each.workers for each in self.pod_sets)
        return [slice(end - each.workers, end) for each, end in zip(self.pod_sets, ends, strict=True)]

    @cached_property
    def constrained(self) -> bool:
        return any(each.pod.constraints != UNCONSTRAINED for each in self.pod_sets)

    @cached_property
    def main(self) -> PodSetInfo:
        """The pod set with the most GPUs, or failing that the most workers."""
        return max(self.pod_sets, key=lambda each: (each.workers * each.gpus, each.workers))


class Service(NamedTuple):
    """What a workload has had in the attempts that are over."""

    ran: float  # seconds
    out_since: float  # if all its waits since its first start were one, that would have begun then
    gave_way: bool = False  # the last of them ended for time-sharing


@dataclass(frozen=True)
class WorkloadInfo:
    """A GpuJob or a GpuGroup as the scheduler sees it."""

    id: str
    gang: Gang
    created: float = 0.0  # its place in the queue, which it keeps through restarts and preemptions
    queue: str = DEFAULT_QUEUE
    namespace: str = "default"
    priority: int = 0
    gradient_bytes: int = 0
    requeueable: bool = True
    restarted: bool = False  # it has been admitted before
    interrupted: bool = False  # it lost a node or a pod, and has room held for it without waiting to age
    may_preempt: bool = True
    deadline: float | None = None  # the most seconds that it may run
    paused: Paused | None = None  # why it is not to be considered now
    array: str = ""  # the id of the array that it is a copy of, and whose place it has
    index: int = 0  # orders the copies of one array
    to_come: int = 0  # copies of that array that are not made yet, and will join the line right behind these
    time_limit: int | None = None  # the seconds that it asks for, where `deadline` is what it gets
    overlong: bool = False  # its queue allows less than that
    grace: float = 0.0  # the most seconds that its pods take to stop
    expires: float | None = None  # when its time limit ends, once that has begun to run
    service: Service | None = None  # only in a queue that shares time, and once an attempt is over


@dataclass(frozen=True)
class RunningWorkload:
    """An admitted workload. It counts from its admission, before it has pods."""

    workload: WorkloadInfo
    nodes: tuple[str, ...]  # by rank
    since: float = 0.0
    preemptible: bool = True
    resources: tuple[str, ...] = ()  # as in its placement
    started: float | None = None  # when all its workers were running

    @property
    def began(self) -> float:
        return self.since if self.started is None else self.started


class ForeignPod(NamedTuple):
    """A pod that holds GPUs, and that gpucloud did not schedule."""

    pod: str  # its key
    name: str  # what people call it
    node: str
    held: Amounts  # of every resource
    cards: GpuCount = 0  # with its parts of cards
    whole: int = 0  # without them


@dataclass(frozen=True)
class NodeInfo:
    """A node as the scheduler sees it."""

    name: str
    allocatable: Amounts
    free: Amounts
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    closed: str = ""  # why it takes no new work: a `Closed`, or its liveness
    whole_gpus: bool = True  # false where the resource GPU stands for a share or a slice
    offers: tuple[GpuOffer, ...] = ()
    divided_cards: int = 0
    parts: tuple[str, ...] = ()  # the resources that those cards are divided into
    contested: bool = False  # both the device plugin and DRA offer its GPUs
    gpu_model: str = ""
    gpu_memory: int = 0  # bytes on each GPU, or 0 if unknown
    foreign_pods: tuple[ForeignPod, ...] = ()
    checking: bool = False  # a health check has its GPUs, which count as free since it gives way
    fractions: Mapping[str, GpuCount] = field(default_factory=dict)  # of a card, in one unit of each GPU resource
    source: object = field(default=None, compare=False, repr=False)  # what it was read from, for reuse

    def fraction(self, resource: str) -> GpuCount:
        return self.fractions.get(resource, int(resource == GPU))


@dataclass(frozen=True)
class Placement:
    """A node for every worker of a gang. `where` names their domains for people."""

    nodes: tuple[str, ...]  # by rank
    where: str
    spread: bool = False  # over more than one domain of the level that it prefers, by default the narrowest
    resources: tuple[str, ...] = ()  # by rank, what its GPUs are called there; none if it wants no particular kind


@dataclass(frozen=True)
class Admission:
    """A cycle's decision to start a workload, with the victims that it preempts."""

    workload: WorkloadInfo
    placement: Placement
    victims: tuple[RunningWorkload, ...] = ()
    evict_first: bool = False  # its pods must not exist beside the victims', such as for its queue's limit
    time_sharing: bool = False  # its victims give way to it, each at a checkpoint
