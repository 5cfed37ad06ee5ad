"""Counts room that is about to change hands: that of stopping pods, and that of other schedulers' nominated pods."""

from collections.abc import Iterable

from controllers.api import names
from controllers.api.gpugroup import workload_id
from controllers.api.gpujob import GpuSharing
from controllers.jobs.pods import SHARING
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import Pod
from controllers.kube.quantity import Amounts
from controllers.kube.requests import holds_resources, pod_request
from controllers.nodes.inventory.fractions import cards_held
from controllers.nodes.inventory.usage_cache import NodeUsageCache
from controllers.nvidia.names import GPU_RESOURCE
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.gpu_unit import core_amounts
from controllers.scheduling.offers import devices_held, held_by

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
    request, gpus = _given_back(usage_cache, pod)
    if workload_id(pod):
        queue = pod.metadata.labels.get(names.QUEUE, "")
        usage = usage_cache.get(pod.spec.node_name) if state.quota(queue).count_fractions else None
        state.stopping[queue] += cards_held(usage, pod)[0] if usage else gpus
    if not hurried or is_expected_to_stop(pod, now):
        fleet.releasing[:, node] += fleet.layout.column(core_amounts({**request, "pods": 1}))
        fleet.existing.leaving.add(pod.key)


def is_expected_to_stop(pod: Pod, now: float, patience: float = RELEASE_SECONDS) -> bool:
    if not pod.metadata.deletion_timestamp:
        return True
    due = parse_timestamp(pod.metadata.deletion_timestamp)
    asked = due - (pod.metadata.deletion_grace_period_seconds or 0)
    return now < min(asked + patience, due + OVERDUE_SECONDS)


def _given_back(usage_cache: NodeUsageCache, pod: Pod) -> tuple[Amounts, int]:
    """What comes free when the pod goes, and how many GPUs it counts for in its queue."""
    request = pod_request(pod.spec)
    parts = pod.metadata.labels.get(SHARING) in (GpuSharing.SHARE, GpuSharing.SLICE)
    gpus = 0 if parts else request.get(GPU_RESOURCE, 0)
    if pod.spec.resource_claims and (usage := usage_cache.get(pod.spec.node_name)):
        return held_by(usage, pod), gpus + sum(gpu.whole for gpu in devices_held(usage, pod))
    return request, gpus


def is_foreign_nominee(pod: Pod) -> bool:
    waiting = pod.status.nominated_node_name and not (pod.spec.node_name or pod.finished)
    return bool(waiting) and not workload_id(pod)


def count_nominated(fleet: Fleet, pods: Iterable[Pod]) -> None:
    """Subtract the room of pods that kube-scheduler has nominated. It would refuse that room to our pods."""
    for pod in pods:
        if (node := fleet.layout.index.get(pod.status.nominated_node_name)) is not None:
            fleet.free[:, node] -= fleet.layout.column(core_amounts({**pod_request(pod.spec), "pods": 1}))
