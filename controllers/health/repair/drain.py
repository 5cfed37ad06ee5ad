"""The rules of a drain: which pods must leave a node, when to evict them, and how long to wait for them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from controllers.api import names
from controllers.api.gpugroup import workload_id
from controllers.api.healthcheck import run_uid_of
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import Pod
from controllers.kube.requests import pod_request
from controllers.nodes.inventory.usage import display_name, vm_of
from controllers.nvidia.hardware import is_gpu_resource
from controllers.util.words import job_name, some

P = TypeVar("P", bound=Pod)

MIRROR = "kubernetes.io/config.mirror"
OVERDUE_SECONDS = 60.0  # past a pod's own grace period, which is always waited out
LATECOMER_SECONDS = 30.0
SERVERS = ("ReplicaSet", "StatefulSet", "ReplicationController")


def holds_gpus(pod: Pod) -> bool:
    """Whether the pod may hold a GPU. Any device that it claims through DRA may be one."""
    requested = any(units and is_gpu_resource(name) for name, units in pod_request(pod.spec).items())
    return requested or bool(pod.spec.resource_claims)


def is_repair_pod(pod: Pod) -> bool:
    """Whether the pod runs one of a repair's own steps."""
    return pod.metadata.namespace == names.REPAIR_NAMESPACE and names.REPAIR_ACTION in pod.metadata.labels


def pods_to_drain(pods: Iterable[P], began: float) -> list[P]:
    """The pods that must leave a node whose drain started at `began`.

    A later pod tolerates the taint, and its replacement would too, so it must leave only if it holds a GPU.
    A later check is the one that follows the repair.
    """

    def must_go(pod: Pod) -> bool:
        meta = pod.metadata
        tied_to_node = MIRROR in meta.annotations or (pod.owner and pod.owner.kind == "DaemonSet")
        # KubeVirt ends a disk's pod with its VM's. Evicted first, it would pull the disk from a running guest.
        hotplug = meta.labels.get("kubevirt.io") == "hotplug-disk" and pod.owner and pod.owner.kind == "Pod"
        if pod.finished or tied_to_node or hotplug or is_repair_pod(pod):
            return False
        return not created_after(pod, began) or (holds_gpus(pod) and not run_uid_of(pod))

    return [pod for pod in pods if must_go(pod)]


def jobs_among(pods: Iterable[Pod]) -> list[str]:
    """The names of the work that a drain can wait for: our gangs, and other GPU pods. A server or a VM never ends."""

    def ends(pod: Pod) -> bool:
        serves = vm_of(pod) or (pod.owner and pod.owner.kind in SERVERS)
        return bool(workload_id(pod)) or (holds_gpus(pod) and not (serves or run_uid_of(pod)))

    return sorted({job_name(workload_id(pod)) or pod.key for pod in pods if ends(pod)})


def created_after(pod: Pod, moment: float) -> bool:
    return parse_timestamp(created) > moment if (created := pod.metadata.creation_timestamp) else False


def to_evict(pods: Iterable[P], began: float, now: float) -> list[P]:
    """The pods to evict now.

    A pod that came after the drain began is left for a while, to avoid a hot loop with its owner.
    """
    due = (pod for pod in pods if not created_after(pod, max(began, now - LATECOMER_SECONDS)))
    return [pod for pod in due if not pod.metadata.deletion_timestamp]


def termination_deadline(pod: Pod, dead: bool) -> float:
    """When to stop waiting for a pod to terminate. After a GPU fault, processes can hang where no signal reaches."""
    due = pod.metadata.deletion_timestamp
    return parse_timestamp(due) + (0 if dead else OVERDUE_SECONDS) if due else math.inf


def blocking_reason(pods: Sequence[Pod], began: float, refusals: Mapping[str, str]) -> str:
    """Why these pods are still on the node. `refusals` has the answer to each pod's last eviction, by UID."""
    staying = (pod for pod in pods if not pod.metadata.deletion_timestamp)
    if refusal := next(filter(None, (refusals.get(pod.metadata.uid) for pod in staying)), ""):
        return refusal
    if late := next((pod for pod in pods if created_after(pod, began) and holds_gpus(pod)), None):
        whose = f"the {late.owner.kind} {late.owner.name}" if late.owner else "somebody"
        return f"{whose} has put {late.key} on its GPUs in spite of the cordon"
    return f"waiting for {some(sorted(map(display_name, pods)))} to stop"
