"""What bound pods count for in their queues, for where there is no admitted workload to ask."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from controllers.api import names
from controllers.api.gpugroup import workload_id
from controllers.api.gpujob import GpuSharing
from controllers.api.gpuqueue import QueueSpec
from controllers.jobs.pods import SHARING
from controllers.kube.objects import Pod
from controllers.kube.requests import pod_request
from controllers.nodes.inventory.fractions import cards_held
from controllers.nodes.inventory.usage import NodeUsage
from controllers.nvidia.names import GPU_RESOURCE
from controllers.scheduling.offers import devices_held
from controllers.util.cards import GpuCount, Tally


class QueueHoldings(NamedTuple):
    counted: Tally[str]  # against each queue's quota
    foreign: Tally[str]  # what its namespaces hold through other schedulers, whether that counts or not


def charge_of_pod(pod: Pod, usage: NodeUsage | None, quota: QueueSpec) -> GpuCount:
    """The GPUs that a pod of ours counts for. `usage` is its node's."""
    if usage and quota.count_fractions:
        return cards_held(usage, pod).cards
    parts = pod.metadata.labels.get(SHARING) in (GpuSharing.SHARE, GpuSharing.SLICE)
    devices = sum(gpu.whole for gpu in devices_held(usage, pod)) if usage else 0
    return devices + (0 if parts else pod_request(pod.spec).get(GPU_RESOURCE, 0))


def queue_holdings(
    usages: Iterable[NodeUsage], queues: Mapping[str, QueueSpec], teams: Mapping[str, str]
) -> QueueHoldings:
    """`teams` has the queue of each namespace that has one."""
    holdings = QueueHoldings(Tally(), Tally())
    for usage in usages:
        for pod in {each.pod.key: each.pod for each in usage.holders if each.pod.spec.node_name}.values():
            if workload_id(pod):
                queue = pod.metadata.labels.get(names.QUEUE, "")
                holdings.counted[queue] += charge_of_pod(pod, usage, queues.get(queue, QueueSpec()))
            elif queue := teams.get(pod.metadata.namespace, ""):
                held = cards_held(usage, pod)
                holdings.foreign[queue] += held.cards
                holdings.counted[queue] += queues.get(queue, QueueSpec()).counted_of_foreign(held)
    return holdings
