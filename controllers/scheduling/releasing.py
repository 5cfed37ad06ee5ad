"""Counts room that is about to change hands: that of stopping pods, and that of other schedulers' nominated pods."""

from collections.abc import Iterable

import numpy as np

from controllers.api import names
from controllers.api.gpugroup import workload_id
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import Pod
from controllers.kube.requests import holds_resources, pod_request
from controllers.nodes.inventory.usage_cache import NodeUsageCache
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.gpu_unit import core_amounts
from controllers.scheduling.offers import held_by
from controllers.scheduling.pod_charges import charge_of_pod

# A pod that has been told to stop is expected to for this long, or until it is this far past its grace period.
RELEASE_SECONDS = 60.0
OVERDUE_SECONDS = 10.0


def count_releasing(
    state: SchedulingState, usage_cache: NodeUsageCache, pod: Pod, now: float, *, hurried: bool
) -> None:
    """Count a stopping pod's room as releasing, and its GPUs against its queue until it is overdue.

    If `hurried`, other workloads wait at most a minute for that room.
    """
    fleet = state.fleet
    node = fleet.layout.index.get(pod.spec.node_name)
    if node is None or not holds_resources(pod) or not is_expected_to_stop(pod, now, float("inf")):
        return
    queue = pod.metadata.labels.get(names.QUEUE, "")
    quota = state.quota(queue)
    usage = usage_cache.get(pod.spec.node_name) if pod.spec.resource_claims or quota.count_fractions else None
    request = held_by(usage, pod) if usage else pod_request(pod.spec)
    if workload_id(pod):
        state.stopping[queue] += charge_of_pod(pod, usage, quota)
    if not hurried or is_expected_to_stop(pod, now):
        room = fleet.layout.column(core_amounts({**request, "pods": 1}))
        fleet.releasing[:, node] += room
        if state.planned.bookings and (due := pod.metadata.deletion_timestamp):
            state.departures.append((parse_timestamp(due), [(np.array([node]), np.array([1]), np.array(room))]))
        fleet.existing.leaving.add(pod.key)


def is_expected_to_stop(pod: Pod, now: float, patience: float = RELEASE_SECONDS) -> bool:
    if not pod.metadata.deletion_timestamp:
        return True
    due = parse_timestamp(pod.metadata.deletion_timestamp)
    asked = due - (pod.metadata.deletion_grace_period_seconds or 0)
    return now < min(asked + patience, due + OVERDUE_SECONDS)


def is_foreign_nominee(pod: Pod) -> bool:
    waiting = pod.status.nominated_node_name and not (pod.spec.node_name or pod.finished)
    return bool(waiting) and not workload_id(pod)


def count_nominated(fleet: Fleet, pods: Iterable[Pod]) -> None:
    """Subtract the room of pods that kube-scheduler has nominated. It would refuse that room to our pods."""
    for pod in pods:
        if (node := fleet.layout.index.get(pod.status.nominated_node_name)) is not None:
            fleet.free[:, node] -= fleet.layout.column(core_amounts({**pod_request(pod.spec), "pods": 1}))
