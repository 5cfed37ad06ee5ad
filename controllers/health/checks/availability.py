"""Whether a check may start on a node, and when one that runs there must stop."""

from dataclasses import dataclass
from functools import cached_property

from controllers.api import names
from controllers.api.healthcheck import HealthCheck
from controllers.api.maintenance import maintenance_of
from controllers.api.noderepair import NodeRepair
from controllers.health.diagnosis import acceptance, repair_taint
from controllers.kube.objects import Node, Toleration
from controllers.nodes.inventory.devices import DRA_RESOURCE_PREFIX
from controllers.nodes.inventory.usage import NodeUsage, display_name
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.nvidia.hardware import GpuUnit, NodeSharing, has_gpus, is_gpu_resource, is_vm_resource
from controllers.nvidia.names import GPU_RESOURCE, GPU_TAINT
from controllers.scheduling.core.layout import untolerated_taint
from controllers.util.words import job_name

DRA_CARDS = f"{DRA_RESOURCE_PREFIX}gpu"
_CORDON_TAINT = "node.kubernetes.io/unschedulable"
# These are weighed by what they stand for. A moment's silence must not end a run, for example.
_TRANSIENT_TAINTS = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")


def tolerations(check: HealthCheck) -> tuple[Toleration, ...]:
    """A check's pod is pinned to a node that has been found fit for it, so it tolerates our taints and a cordon."""
    keys = (GPU_TAINT, names.UNCHECKED_TAINT, names.REPAIR_TAINT, _CORDON_TAINT)
    return (*check.spec.tolerations, *(Toleration(key, "Exists", effect="NoSchedule") for key in keys))


def offered_gpus(usage: NodeUsage) -> dict[str, int]:
    """All that the node offers to containers. A check requests it, so that no job shares a card with it."""
    if not usage.has_plugin:
        return {DRA_CARDS: cards} if (cards := usage.allocatable.get(DRA_CARDS)) else {}
    offered = usage.allocatable.items()
    return {name: units for name, units in offered if units and is_gpu_resource(name) and not is_vm_resource(name)}


def unsupported(usage: NodeUsage) -> str:
    """Why no check can ever have this node's GPUs, or ""."""
    if offered_gpus(usage):
        return ""
    if usage.has_plugin:
        return "its GPUs are for virtual machines"
    devices = usage.devices
    sliced = devices and devices.complete and devices.gpus and not any(gpu.whole for gpu in devices.gpus)
    return "its DRA driver offers only MIG slices" if sliced else ""


def gpu_variant(usage: NodeUsage) -> str:
    """What the node's GPUs are divided into, where that changes what a check can measure."""
    if not usage.has_plugin or usage.hardware.sharing not in (NodeSharing.MIG, NodeSharing.MPS, NodeSharing.VGPU):
        return ""
    units = (f"{units} {name.rpartition('/')[2]}" for name, units in sorted(offered_gpus(usage).items()))
    return f"{usage.hardware.sharing.value}: {', '.join(units)}"


@dataclass(frozen=True)
class CheckTarget:
    """A node as the checks see it."""

    usage: NodeUsage
    liveness: Liveness = Liveness.UP
    assigned: str = ""  # a workload that has been given the node, whether or not its pods exist yet
    repair: NodeRepair | None = None  # that is open
    repaired_at: float = 0.0  # when its last repair returned it
    held: bool = False  # for its acceptance

    @property
    def node(self) -> Node:
        return self.usage.node

    @property
    def awaits_checks(self) -> bool:
        """Whether a repair is waiting for the node's checks."""
        return bool(self.repair and self.repair.awaits_checks)

    @property
    def gated(self) -> bool:
        """Whether it takes no work until its checks have passed."""
        return self.held or self.awaits_checks

    @property
    def in_repair(self) -> bool:
        return not self.awaits_checks and (
            repair_taint.is_tainted(self.node)
            or bool(self.repair and (self.repair.holds or self.repair.in_maintenance))
        )

    def is_for(self, check: HealthCheck) -> bool:
        return acceptance.selects(check, self.node) and self._testable

    @cached_property
    def _testable(self) -> bool:
        return bool(self.usage.devices or has_gpus(self.node)) and not unsupported(self.usage)

    def reason_to_stop(self, check: HealthCheck, asked: bool) -> str:
        """Why a run must leave the node. `asked` says that a person wants the run, which a cordon does not stop."""
        node = self.node
        name = node.name
        if work := self.assigned or next((display_name(each.pod) for each in self.usage.holders), ""):
            return f"{name} is in use by {job_name(work)}"
        if self.in_repair:
            return f"{name} is out for maintenance" if maintenance_of(node) else f"{name} is under repair"
        if self.liveness is Liveness.DEAD:
            return f"{name} is Dead"
        if node.metadata.deletion_timestamp:
            return f"{name} is being deleted"
        if node.spec.unschedulable and not (asked or self.gated):
            return f"{name} is cordoned"
        if any(taint.key == names.SHARING_TAINT for taint in node.spec.taints):
            return f"the GPUs of {name} are being reconfigured"
        lasting = [taint for taint in node.spec.taints if taint.key not in _TRANSIENT_TAINTS]
        if taint := untolerated_taint(lasting, tolerations(check)):
            return f"{name} has the taint {taint.key}, which the HealthCheck does not tolerate"
        return ""

    def reason_to_wait(self, check: HealthCheck, asked: bool = False) -> str:
        """Why a run cannot start on the node now, or ""."""
        node = self.node
        if reason := self.reason_to_stop(check, asked):
            return reason
        transient = any(taint.key in _TRANSIENT_TAINTS for taint in node.spec.taints)
        if self.liveness is not Liveness.UP or node.ready != "True" or transient:
            return f"{node.name} is not ready"
        if reason := self.missing_gpus:
            return reason
        return "" if acceptance.selects(check, node) else f"{node.name} lacks a label of the HealthCheck's nodeSelector"

    @cached_property
    def missing_gpus(self) -> str:
        """A pass on some of a node's GPUs would vouch for all of them, so a check waits until all are offered."""
        usage = self.usage
        if not (offered := offered_gpus(usage)):
            return f"{self.node.name} offers no GPU yet; its driver and device plugin must run and tolerate its taints"
        expected = {name: usage.capacity.get(name, 0) for name in offered}
        if usage.hardware.sharing is NodeSharing.PHYSICAL and usage.unit(GPU_RESOURCE) is GpuUnit.CARD:
            expected[GPU_RESOURCE] = max(expected.get(GPU_RESOURCE, 0), usage.hardware.cards or 0)
        has, should = sum(offered.values()), sum(expected.values())
        return f"{self.node.name} offers only {has} of its {should} GPUs" if has < should else ""
