"""A workload's pod sets, as its spec declares them and as admission control changes them."""

from typing import Any

from msgspec.structs import replace

from controllers.api import names
from controllers.api.constraints import UNCONSTRAINED, Constraints
from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GpuJob
from controllers.api.podsets import PodSet, pod_set
from controllers.jobs.launch import TRIAL_NODE, after_admission_control
from controllers.jobs.pods import SHARING, worker_request, worker_tolerations
from controllers.jobs.validation import problems
from controllers.kube.client import Client
from controllers.kube.objects import NodeSelectorTerm
from controllers.kube.quantity import amounts
from controllers.nvidia.names import GPU_RESOURCE

_GIVEN_TO_ALL = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def effective_pod_sets(workload: Workload) -> tuple[PodSet, ...]:
    """The workload's pod sets as they will reach kube-scheduler."""
    declared = declared_pod_sets(workload)
    admitted = workload.status.pod_set
    return (replace(admitted, count=declared[0].count),) if admitted and declared else declared


def declared_pod_sets(workload: Workload) -> tuple[PodSet, ...]:
    if not isinstance(workload, GpuJob):
        return tuple(each for each in workload.spec.sets if each.count > 0)
    spec = workload.spec
    meta = workload.metadata
    if problems(spec):
        return ()
    claims = {each.persistent_volume_claim.claim_name for each in spec.volumes if each.persistent_volume_claim}
    request = amounts(worker_request(spec))
    if spec.device_class:  # they come by a claim
        del request[GPU_RESOURCE]
    labels = {**spec.pod_labels, names.QUEUE: workload.queue, names.JOB: meta.name, names.JOB_UID: meta.uid}
    labels |= workload.array_labels
    return (
        PodSet(
            spec.workers,
            request,
            spec.node_selector,
            worker_tolerations(spec),
            constraints=Constraints(claims=tuple(sorted(claims))) if claims else None,
            labels={**labels, SHARING: spec.sharing.value} if spec.sharing else labels,
        ),
    )


def constraints_in(workload: Workload) -> list[Constraints | None]:
    """The workload's constraints that can hold inter-pod rules. A GpuJob gets such rules only from a webhook."""
    admitted = [workload.status.pod_set] if workload.status.pod_set else []
    return [each.constraints for each in (*admitted, *(() if isinstance(workload, GpuJob) else workload.spec.sets))]


def claims_devices(workload: Workload) -> bool:
    if isinstance(workload, GpuJob):
        return bool(workload.spec.device_class)
    return any(each and each.claim_templates for each in constraints_in(workload))


def pod_set_after_admission(client: Client, workload: Workload, body: dict[str, Any]) -> PodSet | None:
    """Dry-run a pod, and return its pod set, or None if that is as declared. Raises KubeError."""
    made = _comparable(pod_set(after_admission_control(client, body)))
    if made.constraints and isinstance(workload, GpuJob):  # its spec covers its claims, and we create some later
        constraints = replace(made.constraints, claim_templates=())
        made = replace(made, constraints=None if constraints == UNCONSTRAINED else constraints)
    return None if [made] == [*map(_comparable, declared_pod_sets(workload))] else made


def _comparable(found: PodSet) -> PodSet:
    """A pod set without our node pin, the labels of one rank or attempt, and the tolerations of every pod."""
    unpinned = tuple(term.without_pin(TRIAL_NODE) for term in found.node_terms)
    return replace(
        found,
        count=1,
        request={resource: units for resource, units in found.request.items() if units},
        node_terms=() if unpinned != found.node_terms and NodeSelectorTerm() in unpinned else unpinned,
        tolerations=tuple(each for each in found.tolerations if each.key not in _GIVEN_TO_ALL),
        labels={key: value for key, value in found.labels.items() if key not in (names.RANK, names.EPOCH)},
    )
