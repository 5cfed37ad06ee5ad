"""The reasons why a workload waits, as values with their numbers.

`explain.wording` turns them into sentences, and no decision reads a sentence. Each has a `reason`, which goes into the
workload's `Admitted` condition. Each also has a `blocker`, which says where the cause lies: `TooLarge` and `Held` can
be due to the nodes or to a queue.
"""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import ClassVar, NamedTuple

from controllers.api.workload import Blocker
from controllers.util.cards import GpuCount

Nodes = tuple[str, ...]


class Closed(StrEnum):
    """Why a node takes no new work, apart from its liveness."""

    CORDONED = "cordoned"
    IN_REPAIR = "in repair"
    IN_MAINTENANCE = "in maintenance"
    RECONFIGURING = "being reconfigured"
    NOT_READY = "not ready"
    UNCHECKED = "awaiting health checks"


class GpuRequest(NamedTuple):
    """The GPUs that a pod set asks for."""

    workers: int
    gpus: int  # of each worker
    kind: str = ""
    name: str = ""  # of the MIG profile or the device class


class Filter(Enum):
    EXCLUSIVE = auto()  # a host port or an inline disk
    ANTI_AFFINITY = auto()
    OTHERS_ANTI_AFFINITY = auto()
    AFFINITY = auto()
    SPREAD = auto()
    MIN_DOMAINS = auto()
    VOLUME_REACH = auto()
    VOLUME_SUPPLY = auto()
    SINGLE_USE = auto()
    ATTACH_LIMIT = auto()
    DEVICE_REACH = auto()
    UNUSABLE_CLAIM = auto()


class Constraint(NamedTuple):
    """One of kube-scheduler's filters, as it applies to a pod set."""

    filter: Filter
    subjects: tuple[str, ...] = ()  # topology keys, claims, a port or a driver; an ephemeral claim has no name


class Tainted(NamedTuple):
    key: str


class InUse(NamedTuple):
    """A ReadWriteOncePod claim that is taken: by the workload `workload`, or else by some other pod on `node`."""

    claim: str
    workload: str
    node: str


class Unfit(Enum):
    AVOIDED = auto()  # it has refused a worker
    DIVIDED = auto()  # it offers shares or slices, and a worker wants several GPUs


Exclusion = Tainted | Constraint | InUse | Unfit | str  # the last is a `Closed` or a node's liveness


@dataclass(frozen=True)
class ExcludedNodes:
    """Nodes that are large enough, but take none of the workload's workers."""

    nodes: Nodes
    bar: Exclusion


@dataclass(frozen=True)
class ResourceShortage:
    """Nodes that have GPUs for more workers than this resource allows."""

    nodes: Nodes
    resource: str
    need: int  # of one worker
    most: int  # the largest amount that one of these nodes has


@dataclass(frozen=True)
class LimitedNodes:
    """Nodes that have GPUs for more workers than this constraint allows."""

    nodes: Nodes
    constraint: Constraint


NodeObstacle = ExcludedNodes | ResourceShortage | LimitedNodes


class DividedGpus(NamedTuple):
    """Idle cards, divided into shares or slices, that would let the workload start if they were whole."""

    nodes: Nodes
    cards: int
    kinds: tuple[str, ...]  # of their parts


class ForeignGpus(NamedTuple):
    """GPUs that suit the workload, and are held by pods that gpucloud did not schedule."""

    nodes: Nodes
    gpus: int
    pods: tuple[str, ...]


class BookedGpus(NamedTuple):
    """GPUs that suit the workload, and that a reservation keeps from it."""

    reservation: str
    queue: str
    gpus: int
    start: float
    end: float
    active: bool
    claimed: bool  # work of that queue waits for them, and it is too late to lend them


class Upkeep(Enum):
    CLOSING = auto()  # they go out before the workload would have stopped
    OUT = auto()
    NEXT = auto()  # they are empty, and about to go out
    BARRED = auto()  # they are still to go out, and the maintenance has stopped this workload once already


@dataclass(frozen=True)
class MaintainedNodes:
    """Nodes that suit the workload, and that a maintenance keeps from it."""

    maintenance: str
    stage: Upkeep
    nodes: Nodes
    at: float  # when the first goes out
    back: float | None  # when the last is expected back


PlannedObstacle = BookedGpus | MaintainedNodes


class OwnBooking(NamedTuple):
    """A reservation of the workload's own queue."""

    reservation: str
    gpus: int
    start: float
    end: float
    used: int | None  # None before its start
    short: int


class _OfNodes:
    blocker: ClassVar[Blocker] = Blocker.NODES


class _OfQueue:
    blocker: ClassVar[Blocker] = Blocker.QUEUE


class _OfWork:
    blocker: ClassVar[Blocker] = Blocker.WORK


class _Passing:
    blocker: ClassVar[Blocker] = Blocker.TIME


@dataclass(frozen=True)
class NoRoom(_OfNodes):
    reason: ClassVar[str] = "NoRoom"
    need: GpuRequest
    free: int  # GPUs on the open nodes that suit it
    fitting: int  # workers that those nodes could take
    domain: str | None = None  # if one is required, the nearest to fitting; the numbers are that domain's
    coupled: tuple[Constraint, ...] = ()  # what keeps its pods from an arrangement, if enough of them fit
    scattered: int = 0  # the nodes over which the free GPUs lie, if there are enough and too few on each
    divided: DividedGpus | None = None
    obstacles: tuple[NodeObstacle, ...] = ()
    foreign: ForeignGpus | None = None
    held_on: str = ""  # where room is being kept for it
    planned: tuple[PlannedObstacle, ...] = ()
    own: OwnBooking | None = None


@dataclass(frozen=True)
class Planned(_OfNodes):
    """There is room for it, which reservations or maintenance keep from it."""

    need: GpuRequest
    obstacles: tuple[PlannedObstacle, ...]
    own: OwnBooking | None = None

    @property
    def reason(self) -> str:
        return "Reserved" if any(isinstance(each, BookedGpus) for each in self.obstacles) else "Maintenance"


@dataclass(frozen=True)
class RoomHeld(_OfNodes):
    reason: ClassVar[str] = "Held"
    holders: tuple[str, ...]
    since: float  # when the first holder joined the line


@dataclass(frozen=True)
class Releasing(_Passing):
    reason: ClassVar[str] = "Releasing"
    where: str


@dataclass(frozen=True)
class AwaitsCheckpoint(_Passing):
    """Jobs will give way to it for time-sharing."""

    reason: ClassVar[str] = "AwaitsCheckpoint"
    victims: tuple[str, ...]


@dataclass(frozen=True)
class OneDomain(_Passing):
    reason: ClassVar[str] = "OneDomain"
    where: str


@dataclass(frozen=True, kw_only=True)
class _TooLarge(_OfNodes):
    reason: ClassVar[str] = "TooLarge"
    divided: DividedGpus | None = None


@dataclass(frozen=True)
class WorkerTooLarge(_TooLarge):
    need: GpuRequest
    resource: str
    amount: int
    most: int


@dataclass(frozen=True)
class NoNodeHasAll(_TooLarge):
    """Some node has enough of each resource, and none has enough of all."""

    need: GpuRequest
    request: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class TooFewNodes(_TooLarge):
    need: GpuRequest
    fitting: int  # workers, on the empty nodes that suit it or in the largest domain
    one_domain: bool
    given: tuple[Constraint, ...] = ()
    short: tuple[ResourceShortage, ...] = ()


@dataclass(frozen=True)
class TooFewGpus(_TooLarge):
    """The nodes have too few GPUs for all the gang's pod sets together."""

    gpus: int
    most: int


@dataclass(frozen=True)
class NoArrangement(_TooLarge):
    coupled: tuple[Constraint, ...]


TooLarge = WorkerTooLarge | NoNodeHasAll | TooFewNodes | TooFewGpus | NoArrangement


@dataclass(frozen=True, kw_only=True)
class _NoSuchNode(_OfNodes):
    reason: ClassVar[str] = "NoSuchNode"
    divided: DividedGpus | None = None


@dataclass(frozen=True)
class NoNodes(_NoSuchNode):
    pass


@dataclass(frozen=True)
class NoSuchModel(_NoSuchNode):
    model: str


@dataclass(frozen=True)
class GpusTooSmall(_NoSuchNode):
    memory: int
    most: int  # 0 if no node says
    slices: bool = False


@dataclass(frozen=True)
class NotOffered(_NoSuchNode):
    kind: str
    name: str = ""
    contested: Nodes = ()  # they have both DRA and the device plugin
    unsure: Nodes = ()  # their GPUs are not known to be physical cards


@dataclass(frozen=True)
class NoNodeMatches(_NoSuchNode):
    """No single node has all of these properties."""

    labels: tuple[str, ...]
    affinity: bool
    model: str
    memory: int
    need: GpuRequest


@dataclass(frozen=True)
class RuledOut(_NoSuchNode):
    given: tuple[Constraint, ...]


NoSuchNode = NoNodes | NoSuchModel | GpusTooSmall | NotOffered | NoNodeMatches | RuledOut
NeverFits = TooLarge | NoSuchNode


@dataclass(frozen=True)
class NoSuchQueue(_OfQueue):
    reason: ClassVar[str] = "NoSuchQueue"
    queue: str


@dataclass(frozen=True)
class NamespaceNotAllowed(_OfQueue):
    reason: ClassVar[str] = "NotAllowed"
    queue: str
    namespace: str
    allowed: tuple[str, ...]


@dataclass(frozen=True)
class PriorityNotAllowed(_OfQueue):
    reason: ClassVar[str] = "NotAllowed"
    queue: str
    priority: int
    highest: int


@dataclass(frozen=True)
class TolerationNotAllowed(_OfQueue):
    reason: ClassVar[str] = "NotAllowed"
    queue: str
    key: str  # empty for one that tolerates every taint


@dataclass(frozen=True)
class TimeLimitNotAllowed(_OfQueue):
    reason: ClassVar[str] = "NotAllowed"
    queue: str
    seconds: int
    longest: int


@dataclass(frozen=True)
class QueueTooSmall(_OfQueue):
    reason: ClassVar[str] = "TooLarge"
    queue: str
    gpus: GpuCount
    limit: int


QueueRefusal = (
    NoSuchQueue | NamespaceNotAllowed | PriorityNotAllowed | TolerationNotAllowed | TimeLimitNotAllowed | QueueTooSmall
)


@dataclass(frozen=True)
class OverLimit(_OfQueue):
    reason: ClassVar[str] = "OverLimit"
    queue: str
    gpus: GpuCount
    used: GpuCount
    limit: int
    shared: bool  # the limit is this site's share of a quota across sites
    foreign: GpuCount = 0  # of `used`, what pods hold through other schedulers


@dataclass(frozen=True)
class LimitHeld(_OfQueue):
    reason: ClassVar[str] = "Held"
    limit: int
    holders: tuple[str, ...]
    since: float  # when the first holder joined the line


class ClaimFault(Enum):
    MISSING = auto()
    DELETING = auto()
    LOST = auto()  # its volume has gone
    SINGLE_USE = auto()  # it is ReadWriteOncePod, and several workers name it
    NO_CLASS = auto()
    UNBOUND = auto()


@dataclass(frozen=True)
class NoVolume(_OfWork):
    reason: ClassVar[str] = "NoVolume"
    namespace: str
    claim: str
    fault: ClaimFault
    named: str = ""  # the volume or the storage class that is gone
    workers: int = 0


@dataclass(frozen=True)
class NoResourceClaim(_OfWork):
    reason: ClassVar[str] = "NoResourceClaim"
    kind: str  # ResourceClaim or ResourceClaimTemplate
    namespace: str
    claim: str
    deleting: bool = False


@dataclass(frozen=True)
class NoSuchClass(_OfWork):
    reason: ClassVar[str] = "NoSuchClass"
    name: str


@dataclass(frozen=True)
class StorageUnknown(_Passing):
    reason: ClassVar[str] = "StorageUnknown"
    problem: str  # as the watch on volumes reports it


@dataclass(frozen=True)
class NoDevices(_OfWork):
    reason: ClassVar[str] = "NoDevices"
    problem: str  # as the watch on devices reports it


@dataclass(frozen=True)
class Incomplete(_OfWork):
    reason: ClassVar[str] = "Incomplete"
    lacking: str  # as its GpuGroup records it


class QuotaRefusal(NamedTuple):
    namespace: str
    quota: str
    unspecified: tuple[str, ...] = ()  # resources that every pod must specify; if none, the quota is used up


@dataclass(frozen=True)
class BackingOff(_OfWork):
    reason: str  # why its last attempt ended
    failure: str  # as that attempt records it
    quota: QuotaRefusal | None = None


ClaimProblem = NoVolume | NoResourceClaim | StorageUnknown
Paused = Incomplete | NoDevices | NoSuchClass | NoResourceClaim | BackingOff
InLine = NoRoom | Planned | RoomHeld | Releasing | AwaitsCheckpoint | OneDomain | OverLimit | LimitHeld
PendingReason = InLine | NeverFits | QueueRefusal | ClaimProblem | Paused
