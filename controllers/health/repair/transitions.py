"""The input and the output of a repair's decision, and the functions that change its status."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from controllers.api.noderepair import PhaseTransition, RepairPhase, RepairStatus, StepResult
from controllers.groups.objects import BatchJob
from controllers.health.diagnosis.faults import Faults
from controllers.health.diagnosis.prerequisites import ClusterFacts, NodeFacts
from controllers.health.diagnosis.repair_limits import RepairBlocked
from controllers.kube.clock import format_timestamp
from controllers.kube.objects import Node, Pod
from controllers.kube.pods import FullPod
from controllers.nodes.inventory.devices import NodeDevices
from controllers.nvidia.operator import OperandPod
from controllers.vms.waits import MigrationWait

MESSAGE_LENGTH = 1000
HISTORY_KEPT = 100

StepOutcome = tuple[StepResult, str]


@dataclass(frozen=True)
class RepairObservation:
    """What the controller has read about a repair's node."""

    node: Node | None
    wait: RepairBlocked | None = None
    pods: Sequence[OperandPod] = ()  # on the node
    dead: bool = False
    faults: Faults = ()
    job: BatchJob | None = None  # of the step under way
    refusals: Mapping[str, str] = field(default_factory=dict)  # why a pod's last eviction failed, by its UID
    moving: Callable[[Pod], MigrationWait | None] = lambda _: None
    cluster: ClusterFacts = field(default_factory=ClusterFacts)
    devices: NodeDevices | None = None  # where DRA gives out the node's GPUs
    has_checks: bool = False  # that run after the burn-in
    checks: tuple[StepResult | None, str] | None = None  # their outcome, with no result while they run
    condemned_by: str = ""  # for a maintenance's turn, a repair that holds the same node
    silence: str = ""  # why its heartbeats do not show it to be Up, if they can be watched

    @property
    def boot_id(self) -> str:
        return self.node.status.node_info.boot_id if self.node else ""

    @property
    def is_up(self) -> bool:
        return self.node is not None and self.node.ready == "True" and not self.dead

    @cached_property
    def facts(self) -> NodeFacts | None:
        return NodeFacts(self.node, self.pods, self.cluster) if self.node else None


@dataclass(frozen=True)
class RepairDecision:
    """What the controller is to do. Evictions and launches follow only from a status that is already stored."""

    status: RepairStatus
    evict: Sequence[FullPod] = ()
    launch: bool = False  # the step under way
    stop_job: bool = False  # delete the Job of the step that ends, so that it cannot run later
    wake_at: float | None = None


def with_phase(status: RepairStatus, phase: RepairPhase, message: str, now: float) -> RepairStatus:
    history = (*status.history, PhaseTransition(phase, format_timestamp(now), message[:MESSAGE_LENGTH]))
    # The first entries are kept, since they say when the node was condemned and when it took its budget slot.
    kept = history if len(history) <= HISTORY_KEPT else (*history[:3], *history[4:])
    return replace(with_message(status, message), phase=phase, history=kept)


def with_message(status: RepairStatus, message: str) -> RepairStatus:
    return replace(status, message=message[:MESSAGE_LENGTH], waiting="")


def with_blocker(status: RepairStatus, wait: RepairBlocked) -> RepairStatus:
    return replace(with_message(status, wait.message), waiting=wait.cause.value)


def closed(status: RepairStatus, phase: RepairPhase, message: str, now: float) -> RepairStatus:
    """End the repair, and mark the node's faults until now as dealt with."""
    if status.step:
        status = step_ended(status, StepResult.STOPPED, message, now)
    return replace(with_phase(status, phase, message, now), answered_until=format_timestamp(now))


def step_ended(status: RepairStatus, result: StepResult, message: str, now: float) -> RepairStatus:
    step = replace(status.steps[-1], result=result, ended_at=format_timestamp(now), message=message[:MESSAGE_LENGTH])
    return replace(with_message(status, message), steps=(*status.steps[:-1], step))


def step_called(status: RepairStatus) -> RepairStatus:
    return replace(status, steps=(*status.steps[:-1], replace(status.steps[-1], called=True)))


def step_launched(status: RepairStatus) -> RepairStatus:
    return replace(status, steps=(*status.steps[:-1], replace(status.steps[-1], launched=True)))
