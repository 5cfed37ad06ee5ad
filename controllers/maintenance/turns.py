"""A node's turn in a maintenance is a NodeRepair. This names it, and reads the node's state from it."""

import hashlib
from typing import Any

from msgspec.structs import replace

from controllers.api.maintenance import MAINTENANCE, MAINTENANCES, Maintenance, NodeProgress, NodeState
from controllers.api.noderepair import NodeRepair, PlannedWork, RepairAction, RepairPhase, RepairSpec
from controllers.kube.clock import format_timestamp

MESSAGE_LENGTH = 300  # the NodeRepair has the whole of it


def turn_name(maintenance: Maintenance, progress: NodeProgress) -> str:
    """The name follows from the stored status, so a turn is created once, whoever leads."""
    digest = hashlib.sha256(f"{maintenance.metadata.uid} {progress.name} {progress.turn}".encode()).hexdigest()
    return f"{progress.name[:170].rstrip('.-')}-{maintenance.name}-{digest[:6]}"


def manifest(maintenance: Maintenance, progress: NodeProgress, stops: tuple[str, ...] = ()) -> dict[str, Any]:
    meta = maintenance.metadata
    owner = {"apiVersion": MAINTENANCES.api_version, "kind": MAINTENANCES.kind, "name": meta.name, "uid": meta.uid}
    spec = RepairSpec(
        progress.name,
        maintenance.spec.reason or "Maintenance",
        drain_only=True,
        maintenance=PlannedWork.of(maintenance, stops),
        requested_by=maintenance.spec.requested_by,
    )
    metadata = {
        "name": turn_name(maintenance, progress),
        "labels": {MAINTENANCE: meta.name},
        "ownerReferences": [owner],
    }
    return {"metadata": metadata, "spec": spec}


def followed(progress: NodeProgress, turn: NodeRepair) -> NodeProgress:
    """The node's entry, brought up to date with its turn."""
    failures = sum(move.phase is RepairPhase.QUARANTINED for move in turn.status.history)
    message = turn.status.message[:MESSAGE_LENGTH]
    progress = replace(progress, repair=turn.name, message=message, failures=max(progress.failures, failures))
    if turn.withdrawn:
        return waiting_again(progress)
    if turn.finished:
        state = NodeState.DONE if turn.phase is RepairPhase.HEALTHY else NodeState.SKIPPED
        return replace(progress, state=state, back_at=format_timestamp(turn.status.since), expected_back_at=None)
    return replace(progress, state=_state_of(turn))


def waiting_again(progress: NodeProgress) -> NodeProgress:
    return NodeProgress(progress.name, NodeState.WAITING, turn=progress.turn, failures=progress.failures)


def _state_of(turn: NodeRepair) -> NodeState:
    step = turn.status.step
    if turn.phase is RepairPhase.QUARANTINED:
        return NodeState.FAILED
    if turn.phase not in (RepairPhase.REMEDIATING, RepairPhase.VALIDATING):
        return NodeState.DRAINING
    if step is None or step.handed_back or step.action is RepairAction.BURN_IN:
        return NodeState.CHECKING
    return NodeState.HELD if step.action is RepairAction.HOLD else NodeState.WORKING
