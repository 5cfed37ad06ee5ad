"""Turns what is known of the cluster into the planner's input, for both the controller and the previews."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from controllers.api import names
from controllers.api.gpugroup import Workload, is_requeueable, workload_id
from controllers.api.gpujob import MAX_GRACE_SECONDS
from controllers.api.gpureservation import GpuReservation
from controllers.api.maintenance import Maintenance, MaintenanceAction, NodeProgress, NodeState, maintenance_of
from controllers.api.noderepair import NodeRepair
from controllers.health.diagnosis.repair_taint import is_tainted
from controllers.health.repair.drain import pods_to_drain
from controllers.jobs.time_limits import deadline_of
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import Pod
from controllers.maintenance.planning import model
from controllers.maintenance.planning.model import ASSUMED_NODE_SECONDS, Situation, Stage, Stop, Window, Work
from controllers.nodes.inventory.usage import NodeUsage, display_name
from controllers.training.last_checkpoint import Checkpoint

_STAGES = {NodeState.WAITING: Stage.PENDING, NodeState.DONE: Stage.DONE, NodeState.FAILED: Stage.FAILED}


@dataclass(frozen=True)
class FleetView:
    """The cluster, from a worker's caches or from the API server's lists."""

    usage: Callable[[str], NodeUsage | None]
    workloads_on: Callable[[str], Iterable[Workload]]
    repairs_on: Callable[[str], Iterable[NodeRepair]]
    is_dead: Callable[[str], bool]
    reservations: Sequence[GpuReservation] = ()
    last_checkpoint: Callable[[Workload], Checkpoint | None] = lambda _: None  # only a worker hears of these


def situation_of(maintenance: Maintenance, view: FleetView, now: float) -> Situation:
    """The situation at `now`, which may be a start that is still to come."""
    spec = maintenance.spec
    status = maintenance.status
    counted = [
        each for each in status.nodes if each.out or not (each.state is NodeState.SKIPPED or each.name in spec.skip)
    ]
    windows = _windows(view.reservations)
    # A node that has failed was out for as long as a person took to notice, which says nothing of the next one.
    done = sorted(
        (parse_timestamp(each.back_at), parse_timestamp(each.out_at))
        for each in counted
        if each.state is NodeState.DONE and not each.failures and each.back_at and each.out_at
    )
    return Situation(
        nodes=[_node(each, view, tuple(windows.get(each.name, ()))) for each in counted],
        work=work_on([each.name for each in counted if each.state is not NodeState.DONE], view),
        limit=spec.max_unavailable,
        deadline=spec.due,
        now=now,
        node_seconds=status.node_seconds or spec.node_seconds or ASSUMED_NODE_SECONDS,
        timings=[back - out for back, out in done],
        by_hand=spec.action is MaintenanceAction.HOLD,
        stops=[Stop(each.work, parse_timestamp(each.at), each.nodes) for each in status.stops],
    )


def work_on(nodes: Iterable[str], view: FleetView) -> list[Work]:
    """The gangs that have a place on these nodes, and the other pods that hold GPUs there."""
    found: dict[str, Work] = {}
    for name in nodes:
        for workload in view.workloads_on(name):
            if workload.id not in found:
                found[workload.id] = _gang(workload, view)
        usage = view.usage(name)
        for pod in (
            pods_to_drain({each.pod.key: each.pod for each in usage.holders}.values(), math.inf) if usage else ()
        ):
            identity = workload_id(pod) or display_name(pod)
            if usage and identity not in found and not pod.metadata.deletion_timestamp:
                found[identity] = _foreign(identity, pod, usage)
    return list(found.values())


def _node(progress: NodeProgress, view: FleetView, windows: tuple[Window, ...]) -> model.Node:
    usage = view.usage(progress.name)
    stage = _STAGES.get(progress.state, Stage.OUT)
    away = "failed" if stage is Stage.FAILED else _why_away(usage, view) if usage and stage is not Stage.OUT else ""
    out_since = parse_timestamp(progress.out_at) if progress.out_at else 0.0
    return model.Node(progress.name, _cards(usage) if usage else 0, stage, out_since, away, windows)


def _why_away(usage: NodeUsage, view: FleetView) -> str:
    node = usage.node
    repairs = [each for each in view.repairs_on(node.name) if not each.finished]
    if other := maintenance_of(node) or next(filter(None, (each.maintenance for each in repairs)), ""):
        return f"out for the maintenance {other}"
    if is_tainted(node) or any(each.holds for each in repairs):
        return "in repair"
    if any(taint.key == names.SHARING_TAINT for taint in node.spec.taints):
        return "having its GPUs reconfigured"
    return "Dead" if view.is_dead(node.name) else "" if node.ready == "True" else "not Ready"


def _gang(workload: Workload, view: FleetView) -> Work:
    status = workload.status
    released = set(status.released_ranks)
    places = {name: view.usage(name) for rank, name in enumerate(status.nodes) if rank not in released}
    admitted_at, ended_at = status.attempt.admitted_at, status.attempt.ended_at
    checkpoint = view.last_checkpoint(workload)
    return Work(
        workload.id,
        {
            name: _held(usage, lambda pod: workload_id(pod) == workload.id) if usage else 0.0
            for name, usage in places.items()
        },
        parse_timestamp(admitted_at) if admitted_at else 0.0,
        parse_timestamp(ended_at) if ended_at else deadline_of(workload),
        checkpoint.at if checkpoint else None,
        checkpoint.interval if checkpoint else None,
        min(workload.spec.checkpoint_grace_seconds, MAX_GRACE_SECONDS),  # a pod may ask for any 64-bit number
        is_requeueable(workload),
        queue=workload.queue,
    )


def _foreign(identity: str, pod: Pod, usage: NodeUsage) -> Work:
    began = pod.status.start_time or pod.metadata.creation_timestamp
    gpus = _held(usage, lambda each: each.key == pod.key)
    started = parse_timestamp(began) if began else 0.0
    return Work(identity, {usage.node.name: gpus}, started, requeueable=pod.owner is not None, foreign=True)


def _units(usage: NodeUsage) -> int:
    return sum(usage.capacity.get(name, 0) for name in usage.hardware.units)


def _cards(usage: NodeUsage) -> int:
    return usage.hardware.cards or _units(usage)


def _held(usage: NodeUsage, whose: Callable[[Pod], bool]) -> float:
    """The cards that some pods hold. A share or a slice is an equal part of the node's cards."""
    units = sum(each.units for each in usage.holders if whose(each.pod))
    return units * _cards(usage) / max(_units(usage), units, 1)


def _windows(reservations: Iterable[GpuReservation]) -> dict[str, list[Window]]:
    by_node: dict[str, list[Window]] = {}
    for reservation in reservations:
        if reservation.holds and (granted := reservation.status.granted):
            window = Window(reservation.name, parse_timestamp(granted.start), parse_timestamp(granted.end))
            for node in reservation.status.nodes:
                by_node.setdefault(node, []).append(window)
    return by_node
