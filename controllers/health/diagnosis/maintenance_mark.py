"""What a maintenance writes on a node that is out: its name, a taint and, for a hold, a cordon.

A held node has no taint, so that DaemonSets run there while a person works on it, and `kubectl uncordon` hands it
back. A cordon is lifted only while it still bears the maintenance's name.
"""

from typing import Any

from controllers.api import names
from controllers.api.maintenance import MAINTENANCE, MaintenanceAction, maintenance_of
from controllers.api.noderepair import NodeRepair, RepairAction
from controllers.kube.objects import Node


def wants_taint(repair: NodeRepair) -> bool:
    step = repair.status.step
    return not (step and step.action is RepairAction.HOLD and not step.handed_back)


def wants_cordon(repair: NodeRepair) -> bool:
    work = repair.spec.maintenance
    handed_back = any(step.handed_back for step in repair.status.steps)
    return work is not None and work.action is MaintenanceAction.HOLD and not handed_back


def has_our_cordon(node: Node) -> bool:
    """Whether the node's cordon, or what `kubectl uncordon` has left of it, is a maintenance's."""
    name = maintenance_of(node)
    return bool(name) and node.metadata.annotations.get(names.CORDONED_BY) == _signature(name)


def mark_changes(node: Node, repair: NodeRepair | None) -> list[dict[str, Any]]:
    """The JSON patch that marks the node as out for this turn, or for none. It may be empty.

    The cordon is put on only together with the name, so one that a person has lifted stays lifted.
    """
    work = repair.spec.maintenance if repair else None
    annotations = {key: value for key, value in node.metadata.annotations.items() if key != MAINTENANCE}
    cordoned = node.spec.unschedulable
    is_new = work is not None and maintenance_of(node) != work.name
    if has_our_cordon(node) and (is_new or not (repair and wants_cordon(repair))):
        cordoned = False
        annotations.pop(names.CORDONED_BY)
        annotations.pop(names.CORDON_REASON, None)
    if repair and work:
        annotations[MAINTENANCE] = work.name
        if is_new and wants_cordon(repair) and not cordoned:
            cordoned = True
            annotations |= {names.CORDONED_BY: _signature(work.name), names.CORDON_REASON: repair.spec.reason}
    patch: list[dict[str, Any]] = []
    if annotations != node.metadata.annotations:
        patch.append({"op": "add", "path": "/metadata/annotations", "value": annotations})
    if cordoned != node.spec.unschedulable:
        patch.append({"op": "add", "path": "/spec/unschedulable", "value": cordoned})
    return patch


def _signature(maintenance: str) -> str:
    return f"the maintenance {maintenance}"
