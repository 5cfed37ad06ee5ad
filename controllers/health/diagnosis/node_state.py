"""The rules over a Node object: a fall in its allocatable GPUs, and the conditions that the operator has mapped."""

from collections.abc import Iterable

from controllers.api import names
from controllers.api.noderepair import NodeRepair
from controllers.api.signal_kinds import Grade
from controllers.api.signal_rules import GPUS_MISSING, NODE_CONDITION
from controllers.api.signal_settings import ConditionMapping
from controllers.health.diagnosis.episodes import Observation, Symptom
from controllers.kube.objects import Condition, Node
from controllers.kube.quantity import amount
from controllers.nvidia import names as nvidia
from controllers.nvidia.hardware import NodeSharing, hardware_of, has_gpus, is_gpu_resource, is_vm_resource
from controllers.nvidia.operator import PAUSED_PREFIX

UPGRADE_STATE_LABEL = "nvidia.com/gpu-driver-upgrade-state"
# A change of any of these can change how many GPUs a healthy node offers.
_LAYOUT_LABELS = (
    nvidia.REPLICAS_LABEL,
    nvidia.SHARING_STRATEGY_LABEL,
    nvidia.PRODUCT_LABEL,
    nvidia.PLUGIN_CONFIG_LABEL,
    nvidia.MIG_CONFIG_LABEL,
    f"{nvidia.GPU_LABEL_PREFIX}workload.config",
)


class NodeRules:
    """Judges one Node, and remembers the most GPUs that it has had in its present layout."""

    def __init__(self, mappings: Iterable[ConditionMapping]) -> None:
        self._mappings = sorted(mappings, key=lambda each: not each.reason)  # one that names a reason comes first
        self._layout: object = None
        self._most = 0

    def observe(self, node: Node, repairs: Iterable[NodeRepair]) -> Observation:
        seen = Observation()
        silent = node.ready in ("", "Unknown") or node.metadata.annotations.get(names.LIVENESS) == "Dead"
        in_repair = any(
            each.spends_budget or each.in_maintenance or (each.holds and each.status.steps) for each in repairs
        )
        judged = has_gpus(node) and not silent and not in_repair
        for condition in node.status.conditions if self._mappings else ():
            if not judged or condition.status == "Unknown":
                seen.unknown.add((NODE_CONDITION.name, condition.type))
            elif mapping := next((each for each in self._mappings if _matches(each, condition)), None):
                words = ": ".join(filter(None, [f"{condition.type} is {condition.status}", condition.reason]))
                message = f"{words}. {condition.message}".strip()
                seen.symptoms.append(Symptom(NODE_CONDITION, condition.type, message, grade=mapping.grade))
        if judged and node.ready == "True" and not _is_changing(node):
            self._judge_gpus(node, seen)
        else:
            seen.unknown.add((GPUS_MISSING.name, ""))
        return seen

    def _judge_gpus(self, node: Node, seen: Observation) -> None:
        status = node.status
        listed = {name: amount(name, units) for name, units in status.capacity.items() if is_gpu_resource(name)}
        offered = {name: units for name, units in listed.items() if units and not is_vm_resource(name)}
        if not (capacity := sum(offered.values())):  # the device plugin has been away for minutes
            seen.unknown.add((GPUS_MISSING.name, ""))
            return
        allocatable = sum(amount(name, status.allocatable.get(name, 0)) for name in offered)
        expected = self._expected(node, listed, capacity)
        if allocatable < expected:
            message = f"{allocatable:,} of {expected:,} {' and '.join(sorted(offered))} are allocatable"
            # The kubelet also marks every device unhealthy while their plugin is away.
            grade = None if allocatable else Grade.WARNING
            seen.symptoms.append(Symptom(GPUS_MISSING, "", message, must_last=True, grade=grade))

    def _expected(self, node: Node, listed: dict[str, int], capacity: int) -> int:
        """A GPU that is unhealthy stays in the capacity. One that is gone when the plugin starts does not."""
        labels = node.metadata.labels
        resources = {name: is_vm_resource(name) and units for name, units in listed.items() if units}
        layout = resources, [labels.get(each) for each in _LAYOUT_LABELS]
        if layout != self._layout:
            self._layout, self._most = layout, 0
        found = hardware_of(node)
        if found.sharing is NodeSharing.MIG:  # its slices can be changed by hand
            return capacity
        replicas = labels.get(nvidia.REPLICAS_LABEL, "")
        if found.cards and replicas.isdecimal():
            # The labels may describe fewer shares before the plugin offers fewer.
            self._most = max(self._most, min(capacity, found.cards * int(replicas)))
        else:
            # Nothing says how the cards are shared, so a fall of more than one may be a change of that.
            self._most = self._most if self._most - capacity == 1 else capacity
        return max(self._most, capacity)


def _matches(mapping: ConditionMapping, condition: Condition) -> bool:
    same_reason = mapping.reason.lower() in ("", condition.reason.lower())
    return (mapping.type.lower(), mapping.status) == (condition.type.lower(), condition.status) and same_reason


def _is_changing(node: Node) -> bool:
    """Whether a claim, the MIG manager or an upgrade of the driver is at work on the node, or it is leaving."""
    labels = node.metadata.labels
    paused = (name.startswith(nvidia.DEPLOY_LABEL_PREFIX) and PAUSED_PREFIX in value for name, value in labels.items())
    return (
        node.metadata.deletion_timestamp is not None
        or any(taint.key == names.SHARING_TAINT for taint in node.spec.taints)
        or labels.get(nvidia.MIG_STATE_LABEL) in ("pending", "rebooting")
        or labels.get(UPGRADE_STATE_LABEL, "") not in ("", "upgrade-done", "upgrade-required")
        or any(paused)
    )
