"""Deletes a gang's pods in such a way that their owners can tell it from a failure."""

from collections.abc import Sequence
from contextlib import suppress

from controllers.api.gpugroup import GpuGroup
from controllers.api.workload import rank_of
from controllers.groups.kinds import is_leader, lineage
from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp
from controllers.kube.errors import NotFound
from controllers.kube.fan_out import fan_out
from controllers.kube.objects import Pod
from controllers.kube.resources import PODS

STRATEGIC = "application/strategic-merge-patch+json"
JOB_TRACKING = "batch.kubernetes.io/job-tracking"


def delete(client: Client, pods: Sequence[Pod], why: str, now: float) -> None:
    """Mark the pods as disrupted, and then delete them. The first to stop may make its peers exit with an error."""
    fan_out(lambda pod: _mark_disrupted(client, pod, why, now), pods)
    # Always with the pod's own grace period: a forced deletion would free GPUs on paper that are still in use.
    fan_out(lambda pod: client.delete(PODS, pod, policy=_policy(pod)), pods)


def replaces_eviction(group: GpuGroup, pod: Pod) -> bool:
    """Whether a drain should take the gang down itself, since the pod's owner may count an eviction as a failure."""
    roles = group.spec.role_of_each_rank()
    rank = rank_of(pod)
    expendable = rank in range(len(roles)) and roles[rank].expendable
    counted = pod.owner is not None and (pod.owner.kind == "Job" or lineage(pod) is not None)
    return group.spec.requeueable and counted and not expendable


def _mark_disrupted(client: Client, pod: Pod, why: str, now: float) -> None:
    this_one = {"uid": pod.metadata.uid}
    disrupted = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "GangTakenDown",
        "message": why,
        "lastTransitionTime": format_timestamp(now),
    }
    with suppress(NotFound):
        if JOB_TRACKING in pod.metadata.finalizers:
            # As the Job controller does when it suspends a Job: only pods with this finalizer spend its backoffLimit.
            untracked = {**this_one, "$deleteFromPrimitiveList/finalizers": [JOB_TRACKING]}
            client.patch(PODS, pod.key, {"metadata": untracked}, media=STRATEGIC)
        client.patch(PODS, pod.key, {"metadata": this_one, "status": {"conditions": [disrupted]}}, "status", STRATEGIC)


def _policy(pod: Pod) -> str:
    """The deletion's propagation policy. A leader's workers go with it, and its successor comes only after them."""
    return "Foreground" if is_leader(pod) else "Background"
