"""What a repair writes on its Node: our taint, and the labels that pause the GPU Operator's operands.

Each is removed only if gpucloud put it there.
"""

from typing import Any

from controllers.api import names
from controllers.kube.objects import Node, Taint
from controllers.kube.taints import taint_changes
from controllers.nvidia.names import MIG_STATE_LABEL
from controllers.nvidia.operator import GPU_CLIENTS, Component

TAINT = Taint(names.REPAIR_TAINT, "automatic", "NoSchedule")  # one that a person put there has another value
MAINTENANCE_TAINT = Taint(names.REPAIR_TAINT, "maintenance", "NoSchedule")  # so the same tolerations serve
OPERANDS = tuple(each.label for each in GPU_CLIENTS)
# Only "true" is ever changed to this, so the label itself records what to restore.
PAUSED = "paused-for-gpucloud-reset"


def is_tainted(node: Node) -> bool:
    """Whether the node has a repair taint, ours or a person's."""
    return any(taint.key == names.REPAIR_TAINT for taint in node.spec.taints)


def is_held(node: Node) -> bool:
    """Whether the node has the taint of an automatic repair."""
    return TAINT in node.spec.taints


def is_ours(node: Node) -> bool:
    """Whether the node has a repair taint that gpucloud put there, for a repair or a maintenance."""
    return is_held(node) or MAINTENANCE_TAINT in node.spec.taints


def paused_operands(node: Node) -> set[str]:
    """The labels of the operands that a reset has paused on this node."""
    return {label for label in OPERANDS if node.metadata.labels.get(label) == PAUSED}


def node_patch(
    node: Node, taint: Taint | None, resetting: bool, claims_released: bool = False, losing_mig: bool = False
) -> list[dict[str, Any]]:
    """The JSON patch that sets our taint, and pauses the operands while `resetting`. It may be empty.

    No pod with a claim can terminate without the DRA driver, so that is paused last, once `claims_released`. While
    `losing_mig`, the MIG manager's last word is removed, so that its next one shows that the instances are back.
    """
    labels = node.metadata.labels
    patch = _taint_changes(node, taint)
    old, new = ("true", PAUSED) if resetting else (PAUSED, "true")
    for label in OPERANDS:
        too_early = resetting and label == Component.DRA_DRIVER.label and not claims_released
        if labels.get(label) == old and not too_early:
            patch.append({"op": "replace", "path": _path(label), "value": new})
    if losing_mig and MIG_STATE_LABEL in labels:
        patch.append({"op": "remove", "path": _path(MIG_STATE_LABEL)})
    return patch


def _taint_changes(node: Node, wanted: Taint | None) -> list[dict[str, Any]]:
    """A node has one taint of a key and an effect, so one of ours takes the other's place in a single write."""
    present = next((each for each in node.spec.taints if each in (TAINT, MAINTENANCE_TAINT)), None)
    if present and wanted and present != wanted:
        return [
            {"op": "replace", "path": f"/spec/taints/{node.spec.taints.index(present)}/value", "value": wanted.value}
        ]
    return taint_changes(node, wanted or present or TAINT, wanted is not None)


def _path(label: str) -> str:
    return f"/metadata/labels/{label.replace('/', '~1')}"
