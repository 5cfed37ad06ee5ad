"""What the scheduler decides on, and what it answers. Nothing here knows of the API server."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from controllers.inventory.constraints import UNCONSTRAINED, Constraints
from controllers.inventory.products import Product, product_of
from controllers.jobs.types import DEFAULT_QUEUE, Demand
from controllers.kube import names
from controllers.kube.objects import NodeTerm, Taint, Toleration
from controllers.kube.quantity import Amounts
from controllers.scheduling.reasons import Need, Paused

DEVICE = "device"  # a kind of demand, beside those of `Demand`


class Wants(NamedTuple):
    """The kind of node that a worker asks for."""

    selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[NodeTerm, ...] = ()
    model: str = ""
    memory: int = 0  # bytes on each GPU
    # With a kind, the worker's nvidia.com/gpu stands for whichever resource each node offers that kind as.
    kind: str = ""
    name: str = ""  # of the device class, or of the MIG profile once one is being tried


class Offer(NamedTuple):
    """A node's answer to one kind of demand."""

    kind: str
    resource: str
    name: str = ""
    memory: int = 0  # of a slice
    certain: bool = True  # false for a class whose selectors we cannot evaluate
    sliced: bool = False  # a class that has only MIG devices here

    def meets(self, wants: Wants) -> bool:
        enough = self.kind != Demand.SLICE or self.memory >= wants.memory
        return self.kind == wants.kind and wants.name in ("", self.name) and enough


ANY_NODE = Wants()


class PodInfo(NamedTuple):
    """What the filters see of a pod."""

    namespace: str = "default"
    labels: tuple[tuple[str, str], ...] = ()
    constraints: Constraints = UNCONSTRAINED


PLAIN_POD = PodInfo()


def pod_info(namespace: str, labels: Mapping[str, str], keys: Container[str], constraints: Constraints) -> PodInfo:
    """With only the labels of these keys, so that pods which no rule tells apart are equal."""
    return PodInfo(namespace, tuple(sorted(pair for pair in labels.items() if pair[0] in keys)), constraints)


@dataclass(frozen=True)
class Role:
    """Workers that are alike. A GpuJob has one role; a launcher with its workers has two."""

    workers: int
    request: tuple[tuple[str, int], ...]  # for each worker, its pod slot included, and none of them zero
    wants: Wants = ANY_NODE
    tolerations: tuple[Toleration, ...] = ()
    parts: bool = False  # its GPUs are shares or slices, which are never added to a queue's GPUs
    pod: PodInfo = PLAIN_POD
    implied: tuple[Toleration, ...] = ()  # those of its tolerations that admission control has added

    @cached_property
    def gpus(self) -> int:
        return dict(self.request).get(names.GPU, 0)

    @property
    def need(self) -> Need:
        return Need(self.workers, self.gpus, self.wants.kind, self.wants.name)


def role(
    workers: int,
    request: Mapping[str, int],
    wants: Wants = ANY_NODE,
    tolerations: tuple[Toleration, ...] = (),
    *,
    parts: bool = False,
    pod: PodInfo = PLAIN_POD,
    implied: tuple[Toleration, ...] = (),
) -> Role:
    amounts = sorted((resource, units) for resource, units in {**request, "pods": 1}.items() if units > 0)
    parts = parts or wants.kind in (Demand.SHARE, Demand.SLICE)
    return Role(workers, tuple(amounts), wants, tolerations, parts, pod, implied)


@dataclass(frozen=True)
class Gang:
    roles: tuple[Role, ...]  # ranks run through them in order
    level: str = ""  # the node label that it requires or prefers
    required: bool = False
    avoid: frozenset[str] = frozenset()

    @cached_property
    def workers(self) -> int:
        return sum(each.workers for each in self.roles)

    @cached_property
    def gpus(self) -> int:
        """Of all its workers: what it counts for in its queue."""
        return sum(each.workers * each.gpus for each in self.roles if not each.parts)

    @cached_property
    def ranks(self) -> list[slice]:
        """Of each role."""
        ends = accumulate(each.workers for each in self.roles)
        return [slice(end - each.workers, end) for each, end in zip(self.roles, ends, strict=True)]

    @cached_property
    def constrained(self) -> bool:
        return any(each.pod.constraints != UNCONSTRAINED for each in self.roles)

    @cached_property
    def main(self) -> Role:
        return max(self.roles, key=lambda each: (each.workers * each.gpus, each.workers))


@dataclass(frozen=True)
class Work:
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


@dataclass(frozen=True)
class Running:
    """Admitted work. It counts from its admission, before it has pods."""

    work: Work
    nodes: tuple[str, ...]  # by rank
    since: float = 0.0
    preemptible: bool = True
    resources: tuple[str, ...] = ()  # as in its placement


class Tenant(NamedTuple):
    """A pod that holds GPUs, and that another scheduler has placed."""

    pod: str  # its key
    name: str  # what people call it
    node: str
    held: Amounts  # of every resource


@dataclass(frozen=True)
class Room:
    """A node."""

    name: str
    allocatable: Amounts
    free: Amounts
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    closed: str = ""  # why it takes no new work: a `Closed`, or its liveness
    whole_gpus: bool = True  # false where nvidia.com/gpu stands for a share or a slice
    offers: tuple[Offer, ...] = ()
    divided_cards: int = 0
    parts: tuple[str, ...] = ()  # the resources that those cards are divided into
    contested: bool = False  # both the device plugin and DRA offer its GPUs
    product: Product | None = None  # by default, what its labels say
    tenants: tuple[Tenant, ...] = ()

    @cached_property
    def gpu(self) -> Product:
        return self.product or product_of(self.labels)


@dataclass(frozen=True)
class Placement:
    nodes: tuple[str, ...]  # by rank
    where: str
    spread: bool = False  # over more than one domain of the level that it prefers, by default the narrowest
    resources: tuple[str, ...] = ()  # by rank, what its GPUs are called there; none if it wants no particular kind


@dataclass(frozen=True)
class Start:
    work: Work
    placement: Placement
    victims: tuple[Running, ...] = ()
    evict_first: bool = False  # its pods must not exist beside the victims', such as for its queue's limit
