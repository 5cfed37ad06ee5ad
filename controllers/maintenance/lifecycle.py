"""The Maintenance state machine: a pure function from a maintenance, the cluster and the time to its next writes.

The status is the one record of which nodes are out. A node enters it by a conditional write before its turn is
created, and leaves it only once that turn has ended. So neither a stale cache nor a second leader can pass the limit.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from controllers.api.maintenance import (
    Maintenance,
    MaintenancePhase,
    MaintenanceStatus,
    NodeProgress,
    NodeState,
    maintenance_of,
)
from controllers.api.noderepair import NodeRepair, RepairOrder, RepairVerb
from controllers.health.diagnosis.repair_limits import BlockedReason
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.kube.objects import Node
from controllers.maintenance import schedule, selection, turns
from controllers.maintenance.planning.model import ASSUMED_NODE_SECONDS
from controllers.maintenance.situation import FleetView, situation_of, work_on
from controllers.util.times import time_in_words
from controllers.util.words import count, duration, some

MESSAGE_LENGTH = 1000


@dataclass(frozen=True)
class ObservedMaintenance:
    view: FleetView
    nodes: Callable[[], Sequence[Node]]  # all of them. It is asked once, for the selection
    turns: Mapping[str, NodeRepair] = field(default_factory=dict)  # of the nodes that are out, where they exist
    others: Callable[[], Sequence[Maintenance]] = tuple  # asked only before it starts
    lacks: str = ""  # what its action needs of the installation
    switch: str = ""  # who has paused all automation, and why


@dataclass(frozen=True)
class MaintenancePlan:
    """The writes of one reconcile. Turns and orders follow only from a status that is already stored."""

    status: MaintenanceStatus
    create: Sequence[dict[str, Any]] = ()
    orders: Sequence[tuple[NodeRepair, RepairOrder]] = ()
    wake_at: float = math.inf


def decide(maintenance: Maintenance, observed: ObservedMaintenance, now: float) -> MaintenancePlan:
    if maintenance.finished:
        return MaintenancePlan(maintenance.status)
    if maintenance.status.phase is None:
        status, wake_at = _selected(maintenance, observed, now), now
    else:
        status, wake_at = _advanced(maintenance, observed, now)
    status = replace(
        status, observed_generation=maintenance.metadata.generation, message=status.message[:MESSAGE_LENGTH]
    )
    out = [each for each in maintenance.status.nodes if each.out]
    # A change that leaves a node's entry as it is does not hold its turn up, however often the plan drifts.
    unborn = [each for each in out if not each.repair and each.name not in observed.turns and each in status.nodes]
    return MaintenancePlan(
        status,
        [turns.manifest(maintenance, each, _work_to_stop(maintenance, each, observed.view)) for each in unborn],
        [(turn, order) for turn in observed.turns.values() if (order := _order(maintenance, status, turn))],
        wake_at,
    )


def cancellation(turn: NodeRepair, by: str, reason: str = "") -> RepairOrder | None:
    """The order that ends a turn, unless it has ended or has an order to obey first."""
    if turn.finished or (turn.order and turn.order.verb in (RepairVerb.CANCEL, RepairVerb.HAND_BACK)):
        return None
    return turn.next_order(RepairVerb.CANCEL, by, reason)


def _selected(maintenance: Maintenance, observed: ObservedMaintenance, now: float) -> MaintenanceStatus:
    """Fix the set of nodes, so that one that joins later is never taken by surprise."""
    nodes = observed.nodes()
    usage = observed.view.usage
    chosen = selection.selected(
        maintenance.spec, nodes, lambda node: bool((each := usage(node.name)) and each.has_gpus)
    )
    if found := selection.problems(maintenance.spec, chosen, (node.name for node in nodes), _created(maintenance)):
        message = f"{'; '.join(map(str, found))}; no node was touched, so correct that in a new maintenance"
        return MaintenanceStatus(MaintenancePhase.REFUSED, message, finished_at=format_timestamp(now))
    entries = tuple(NodeProgress(name, NodeState.WAITING) for name in chosen)
    return MaintenanceStatus(MaintenancePhase.PENDING, f"it has {count(len(chosen), 'node')}", nodes=entries)


def _advanced(maintenance: Maintenance, observed: ObservedMaintenance, now: float) -> tuple[MaintenanceStatus, float]:
    spec = maintenance.spec
    nodes = tuple(_followed(maintenance, each, observed, now) for each in maintenance.status.nodes)
    waiting = any(each.state is NodeState.WAITING for each in nodes)
    stuck = (each for each in observed.turns.values() if each.status.waiting == BlockedReason.PREREQUISITE)
    status = replace(
        maintenance.status,
        nodes=nodes,
        failures=sum(each.failures for each in nodes),
        node_seconds=spec.node_seconds or _assumed_seconds(maintenance),
        blocked=(observed.lacks if waiting else "")
        or next((f"on {each.spec.node}, {each.status.message}" for each in stuck), ""),
        late=now > spec.due,
    )
    if not any(each.out for each in nodes) and (maintenance.leaving or not waiting):
        return _ended(maintenance, status, now), math.inf
    if halt := _halt(maintenance, status, observed):
        phase, message = halt
        unborn = (turns.waiting_again(each) if each.out and not each.repair else each for each in nodes)
        return replace(schedule.unplanned(replace(status, nodes=tuple(unborn))), phase=phase, message=message), spec.due
    if now < spec.earliest:
        status = schedule.foreseen(
            status, situation_of(replace(maintenance, status=status), observed.view, spec.earliest), now
        )
        message = f"it starts at {time_in_words(spec.earliest)}{_lateness(maintenance, status, now)}"
        return replace(status, phase=MaintenancePhase.PENDING, message=message), spec.earliest
    status, wake_at = schedule.advanced(status, situation_of(replace(maintenance, status=status), observed.view, now))
    status = replace(status, late=status.late or now > spec.due, started_at=status.started_at or format_timestamp(now))
    message = f"{_tally(status)}{_first_wait(status)}{_lateness(maintenance, status, now)}"
    return replace(status, phase=MaintenancePhase.RUNNING, message=message), wake_at


def _followed(
    maintenance: Maintenance, progress: NodeProgress, observed: ObservedMaintenance, now: float
) -> NodeProgress:
    if progress.out and (turn := observed.turns.get(progress.name)):
        return turns.followed(progress, turn)
    usage = observed.view.usage(progress.name)
    if progress.out and progress.repair and maintenance_of(usage.node if usage else None) != maintenance.name:
        why = "somebody deleted its NodeRepair"
        return replace(progress, state=NodeState.SKIPPED, message=why, back_at=format_timestamp(now))
    if progress.state is NodeState.WAITING and (usage is None or progress.name in maintenance.spec.skip):
        why = "it has left the cluster" if usage is None else "somebody has left it out"
        return replace(turns.waiting_again(progress), state=NodeState.SKIPPED, message=why)
    return progress


def _halt(
    maintenance: Maintenance, status: MaintenanceStatus, observed: ObservedMaintenance
) -> tuple[MaintenancePhase, str] | None:
    """Why no node may go out, whatever the planner would say."""
    spec = maintenance.spec
    if maintenance.leaving:
        out = some([each.name for each in status.nodes if each.out])
        return MaintenancePhase.CANCELLING, f"cancelled{_note(maintenance)}; waiting for {out} to be returned"
    if _has_stopped(maintenance, status):
        failed = [f"{each.name}: {each.message}" for each in status.nodes if each.state is NodeState.FAILED]
        causes = f" ({some(failed, 2)})" if failed else ""
        resume = f"gpuctl maintenance resume {maintenance.name}"
        return (
            MaintenancePhase.STOPPED,
            f"stopped after {count(status.failures, 'failure')}{causes}; to go on, run {resume}",
        )
    if spec.paused:
        return MaintenancePhase.PAUSED, f"paused{_note(maintenance)}; {_tally(status)}"
    if observed.switch:
        return MaintenancePhase.PAUSED, f"automation is paused {observed.switch}; {_tally(status)}"
    phase = MaintenancePhase.RUNNING if status.started_at else MaintenancePhase.PENDING
    if status.blocked and observed.lacks:
        return phase, f"no node can go out: {status.blocked}"
    ours = selection.claimed_nodes(replace(maintenance, status=status))
    for other in () if status.started_at else observed.others():
        if other.status.started_at and (shared := sorted(ours & selection.claimed_nodes(other))):
            return phase, f"waiting for the maintenance {other.name} to end, since it also has {some(shared)}"
    return None


def _has_stopped(maintenance: Maintenance, status: MaintenanceStatus) -> bool:
    return status.failures - maintenance.spec.acknowledged_failures >= maintenance.spec.max_failures


def _order(maintenance: Maintenance, status: MaintenanceStatus, turn: NodeRepair) -> RepairOrder | None:
    """A cancellation ends every turn. A pause or a stop ends those whose action has not begun."""
    by = f"the maintenance {maintenance.name}"
    if maintenance.leaving:
        return cancellation(turn, by)
    halted = maintenance.spec.paused or _has_stopped(maintenance, status)
    # A turn that a person has retried is their order, and one that is withdrawn never had a failure to retry.
    if halted and turn.is_untouched and not (turn.order or turn.status.retries):
        return turn.next_order(RepairVerb.WITHDRAW, by, f"{by} is {'paused' if maintenance.spec.paused else 'stopped'}")
    return None


def _ended(maintenance: Maintenance, status: MaintenanceStatus, now: float) -> MaintenanceStatus:
    status = replace(schedule.unplanned(status), blocked="", expected_gpu_hours=0.0, finished_at=format_timestamp(now))
    if maintenance.leaving:
        return replace(
            status, phase=MaintenancePhase.CANCELLED, message=f"cancelled{_note(maintenance)}; {_tally(status)}"
        )
    late = f", {duration(now - maintenance.spec.due)} after its deadline" if status.late else ""
    return replace(status, phase=MaintenancePhase.SUCCEEDED, message=f"{_tally(status)}{late}")


def _work_to_stop(maintenance: Maintenance, progress: NodeProgress, view: FleetView) -> tuple[str, ...]:
    """The work that the planner chose to stop, unless it has come to the node since."""
    chosen = {each.work for each in maintenance.status.stops}
    chosen_at = parse_timestamp(progress.out_at) if progress.out_at else math.inf
    return tuple(each.id for each in work_on([progress.name], view) if each.id in chosen and each.started <= chosen_at)


def _assumed_seconds(maintenance: Maintenance) -> int:
    """The usual time for a node, or less where the deadline shows that its author expects less.

    A guess must not make the deadline look lost, since jobs would then be stopped at once.
    """
    return max(1, int(min(ASSUMED_NODE_SECONDS, _seconds_for_each(maintenance) / 4)))


def _seconds_for_each(maintenance: Maintenance) -> float:
    spec = maintenance.spec
    rounds = math.ceil(len(maintenance.status.nodes) / spec.max_unavailable)
    return (spec.due - max(spec.earliest, _created(maintenance))) / max(rounds, 1)


def _created(maintenance: Maintenance) -> float:
    return parse_timestamp(at) if (at := maintenance.metadata.creation_timestamp) else 0.0


def _note(maintenance: Maintenance) -> str:
    return f" {note}" if (note := maintenance.spec.order_note) else ""


def _tally(status: MaintenanceStatus) -> str:
    states = Counter(each.state for each in status.nodes)
    parts = [f"{states[NodeState.DONE]:,} of {count(len(status.nodes), 'node')} done"]
    for state in (
        NodeState.DRAINING,
        NodeState.WORKING,
        NodeState.HELD,
        NodeState.CHECKING,
        NodeState.FAILED,
        NodeState.SKIPPED,
    ):
        if states[state]:
            parts.append(f"{state.lower()}: {some([each.name for each in status.nodes if each.state is state])}")
    return "; ".join(parts)


def _first_wait(status: MaintenanceStatus) -> str:
    """Why nothing moves, if nothing does."""
    if status.blocked:
        return f"; {status.blocked}"
    if any(each.out and each.state is not NodeState.FAILED for each in status.nodes):
        return ""
    waiting = [each for each in status.nodes if each.state is NodeState.WAITING]
    first = min(waiting, key=lambda each: each.expected_out_at or "~", default=None)
    return f"; next is {first.name}: {first.message}" if first and first.message else ""


def _lateness(maintenance: Maintenance, status: MaintenanceStatus, now: float) -> str:
    if now > maintenance.spec.due:
        return "; its deadline has passed"
    if status.late:
        return "; its deadline cannot be met at this limit"
    untimed = maintenance.spec.node_seconds is None and not any(each.back_at for each in status.nodes)
    if untimed and (seconds := _seconds_for_each(maintenance)) < ASSUMED_NODE_SECONDS:
        return f"; its deadline cannot be met unless each node takes less than {duration(seconds)}"
    return ""
