"""Converts Kubernetes's objects into the scheduler's terms: workloads into WorkloadInfo, and nodes into NodeInfo."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from itertools import compress

from controllers.api import names
from controllers.api.constraints import UNCONSTRAINED
from controllers.api.gpugroup import Workload, is_requeueable, workload_id
from controllers.api.gpujob import MAX_GRACE_SECONDS, GpuJob
from controllers.api.gpuqueue import QueueSpec
from controllers.api.healthcheck import HealthCheck
from controllers.api.maintenance import maintenance_of
from controllers.api.workload import TopologyRequest
from controllers.arrays.progress import Progress
from controllers.health.diagnosis import acceptance
from controllers.jobs.assignments import resources_by_rank
from controllers.jobs.status import EndReason, avoided, evictions_in_vain, ran_seconds
from controllers.jobs.time_limits import attempt_seconds, deadline_of, tighter
from controllers.kube.clock import parse_timestamp
from controllers.kube.quantity import add, amount
from controllers.nodes.inventory.devices import DRA_RESOURCE_PREFIX
from controllers.nodes.inventory.fractions import cards_held
from controllers.nodes.inventory.usage import NodeUsage, vm_of
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.nvidia.hardware import GpuUnit
from controllers.nvidia.names import GPU_RESOURCE
from controllers.scheduling.core import reasons as r
from controllers.scheduling.core.model import (
    ANY_NODE,
    DEVICE,
    ForeignPod,
    Gang,
    NodeInfo,
    NodeRequirements,
    PodSetInfo,
    RunningWorkload,
    Service,
    WorkloadInfo,
    pod_info,
)
from controllers.scheduling.device_classes import NO_CLASSES, DeviceClasses
from controllers.scheduling.explain.resource_quotas import quota_refusal
from controllers.scheduling.gpu_unit import core_amounts, new_pod_set, to_core
from controllers.scheduling.offers import (
    card_fractions,
    device_counts,
    device_groups,
    divided_cards,
    held_by,
    offers_of,
)
from controllers.scheduling.podsets import declared_pod_sets, effective_pod_sets

# A workload that has evicted others this often without starting may preempt no more. Once may be bad luck, but a job
# with a misspelt image would go on evicting others for ever.
NTH_SECONDS = 1e-5
MAX_EVICTIONS_IN_VAIN = 2
_CORDON_TAINT = "node.kubernetes.io/unschedulable"
# Kubernetes mirrors a cordon or a silence in these, a moment later. The node is closed for that already.
_MIRRORED_TAINTS = (
    _CORDON_TAINT,
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/not-ready",
    names.REPAIR_TAINT,
    names.SHARING_TAINT,
    names.UNCHECKED_TAINT,
)


def workload_info_of(
    workload: Workload,
    now: float,
    nth: int = 0,
    classes: DeviceClasses = NO_CLASSES,
    label_keys: Container[str] = (),
    queues: Mapping[str, QueueSpec] | None = None,
) -> WorkloadInfo | None:
    """A workload as the scheduler sees it, or None for an invalid job or a group with no pods.

    A creation time has no fraction, so `nth` says how many others were created before it in the same second.
    `label_keys` are the pod labels that some inter-pod rule selects on.
    """
    spec = workload.spec
    status = workload.status
    pod_sets = _pod_sets(workload, classes, label_keys)
    if not pod_sets:
        return None
    topology = spec.topology or TopologyRequest()
    own = spec.active_deadline_seconds
    queue = queues.get(workload.queue) if queues else None
    limits = queue.time_limits if queue else None
    deadline: float | None = attempt_seconds(workload, status.attempt.time_limits if status.nodes else limits)
    if ends := deadline_of(workload):
        deadline = tighter(deadline, ends - (admitted_at(workload) if status.admitted else now))
    return WorkloadInfo(
        workload.id,
        Gang(
            pod_sets, topology.required or topology.preferred, bool(topology.required), frozenset(avoided(status, now))
        ),
        _place_in_line(workload, now, nth),
        workload.queue,
        workload.metadata.namespace,
        spec.priority,
        spec.gradient_bytes,
        requeueable=is_requeueable(workload),
        restarted=status.epoch > 0,
        interrupted=status.attempt.reason in (EndReason.NODE_LOST, EndReason.WORKER_LOST, EndReason.MAINTENANCE),
        may_preempt=status.evictions_in_vain < MAX_EVICTIONS_IN_VAIN or not evictions_in_vain(workload),
        deadline=deadline,
        grace=min(spec.checkpoint_grace_seconds, MAX_GRACE_SECONDS),  # a pod's own can be any 64-bit number
        expires=ends,
        time_limit=own,
        overlong=bool(own and limits and own > (limits.max_seconds or own)),
        paused=_paused(workload, pod_sets, classes, now),
        service=_service(workload) if queue and queue.time_sharing else None,
    )


def _service(workload: Workload) -> Service | None:
    """None until it has run, so that work which has never started stays in one line with its like."""
    status = workload.status
    if not (status.start_time and (ran := ran_seconds(status))):
        return None
    # An attempt that could not start does not change what the job is owed.
    last = next((each for each in reversed(status.attempts) if each.started_at and each.ended_at), None)
    return Service(
        ran, parse_timestamp(status.start_time) + status.suspended_seconds + ran, bool(last and last.gave_way)
    )


def as_copy(info: WorkloadInfo, array: GpuJob, index: int, now: float, nth: int = 0) -> WorkloadInfo:
    """A copy in its array's place. `nth` is the array's.

    It has the array's priority too. An edit reaches the copies one by one, and they would preempt each other meanwhile.
    """
    info = replace(info, created=_place_in_line(array, now, nth), priority=array.spec.priority)
    return replace(info, array=array.id, index=index, to_come=Progress.of(array).to_come)


def _place_in_line(workload: Workload, now: float, nth: int) -> float:
    if workload.status.queued_at:
        return parse_timestamp(workload.status.queued_at)
    created = workload.metadata.creation_timestamp
    # The order that a leader has stored holds for every worker, and through restarts.
    if (explanation := workload.status.explanation) and explanation.ordinal:
        nth = explanation.ordinal - 1
    return parse_timestamp(created) + nth * NTH_SECONDS if created else now


def ordinal_of(info: WorkloadInfo) -> int:
    """Which of the workloads that were created in one second this is, from 1."""
    return round(info.created % 1 / NTH_SECONDS) + 1


def _paused(
    workload: Workload, pod_sets: tuple[PodSetInfo, ...], classes: DeviceClasses, now: float
) -> r.Paused | None:
    status = workload.status
    namespace = workload.metadata.namespace
    requirements = pod_sets[0].requirements
    if not isinstance(workload, GpuJob) and workload.spec.incomplete:
        return r.Incomplete(workload.spec.incomplete)
    if requirements.kind == DEVICE and classes.problem:
        return r.NoDevices(classes.problem)
    if requirements.kind == DEVICE and requirements.name not in classes.names:
        return r.NoSuchClass(requirements.name)
    if missing := classes.missing_template(namespace, pod_sets):
        return missing
    if status.retry_at and parse_timestamp(status.retry_at) > now:
        last = status.attempt
        quota = quota_refusal(namespace, last.message) if last.reason == EndReason.REFUSED else None
        return r.BackingOff(last.reason, last.public_message, quota)
    return None


def admitted_at(workload: Workload) -> float:
    at = workload.status.attempt.admitted_at
    return parse_timestamp(at) if at else 0.0


def _pod_sets(workload: Workload, classes: DeviceClasses, label_keys: Container[str]) -> tuple[PodSetInfo, ...]:
    sets = effective_pod_sets(workload)
    requirements = ANY_NODE
    devices = 0
    if isinstance(workload, GpuJob):
        spec = workload.spec
        kind = DEVICE if spec.device_class else spec.sharing or ""
        requirements = NodeRequirements(
            (), (), spec.gpu_model, amount("memory", spec.gpu_memory or 0), kind, spec.device_class
        )
        devices = spec.gpus if spec.device_class else 0
    elif len(sets) == 1 and (claimed := classes.gpus_claimed(workload.metadata.namespace, sets[0])):
        requirements = NodeRequirements(kind=DEVICE, name=claimed.device_class_name)
        devices = claimed.count
    own = declared_pod_sets(workload)[0].tolerations if workload.status.pod_set and sets else None
    return tuple(
        new_pod_set(
            each.count,
            {**each.request, GPU_RESOURCE: devices} if devices else each.request,
            requirements._replace(selector=tuple(sorted(each.node_selector.items())), terms=each.node_terms),
            each.tolerations,
            parts=requirements.name in classes.sliced,
            pod=pod_info(workload.metadata.namespace, each.labels, label_keys, each.constraints or UNCONSTRAINED),
            implied=() if own is None else tuple(added for added in each.tolerations if added not in own),
        )
        for each in sets
    )


def running_of(info: WorkloadInfo, workload: Workload, *, preemptible: bool) -> RunningWorkload | None:
    """An admitted workload without the ranks that it has released, or None if it has released them all."""
    status = workload.status
    gang = info.gang
    nodes = status.nodes
    resources = tuple(map(to_core, resources_by_rank(status)))
    if released := {*status.released_ranks}:
        kept = [rank not in released for rank in range(len(nodes))]
        sizes = (sum(kept[ranks]) for ranks in gang.ranks)
        pod_sets = tuple(replace(each, workers=size) for each, size in zip(gang.pod_sets, sizes, strict=True) if size)
        info = replace(info, gang=replace(gang, pod_sets=pod_sets))
        nodes = tuple(compress(nodes, kept))
        resources = tuple(compress(resources, kept))
    if not info.gang.pod_sets:
        return None
    started = parse_timestamp(at) if (at := status.attempt.started_at) else None
    return RunningWorkload(info, nodes, admitted_at(workload), preemptible, resources, started)


def node_info_of(
    usage: NodeUsage, liveness: Liveness, before: NodeInfo | None = None, checks: Iterable[HealthCheck] = ()
) -> NodeInfo:
    """A node as the scheduler sees it.

    If `before` was made from the same reading of the node, only what depends on its pods and liveness is worked out
    again.
    """
    node = usage.node
    free = core_amounts(usage.allocatable)
    add(free, core_amounts(usage.held or {}), -1)
    closed = _closed(usage, liveness, checks)
    if before and before.source is usage.allocatable:
        return replace(before, free=free, closed=closed, foreign_pods=_foreign_pods(usage), checking=usage.checking)
    taints = tuple(taint for taint in node.spec.taints if taint.key not in _MIRRORED_TAINTS)
    whole = usage.unit(GPU_RESOURCE) not in (GpuUnit.SHARE, GpuUnit.SLICE)
    allocatable = usage.allocatable
    labels = node.metadata.labels
    groups = device_groups(usage)
    if devices := usage.devices:
        # The scheduler counts devices by class, and not as the inventory shows them.
        total, left = device_counts(devices, groups)
        allocatable = {
            name: units for name, units in allocatable.items() if not name.startswith(DRA_RESOURCE_PREFIX)
        } | total
        free |= core_amounts(left)
    cards, parts = divided_cards(usage)
    return NodeInfo(
        name=node.name,
        allocatable=core_amounts(allocatable),
        free=free,
        labels=labels,
        taints=taints,
        closed=closed,
        whole_gpus=whole,
        offers=tuple(each._replace(resource=to_core(each.resource)) for each in offers_of(usage, groups)),
        divided_cards=cards,
        parts=tuple(map(to_core, parts)),
        contested=bool(devices and devices.gpus and usage.has_plugin),
        gpu_model=usage.hardware.model,
        gpu_memory=usage.hardware.memory,
        foreign_pods=_foreign_pods(usage),
        checking=usage.checking,
        fractions={to_core(resource): part for resource, part in card_fractions(usage, groups).items()},
        source=None if devices else usage.allocatable,
    )


def _closed(usage: NodeUsage, liveness: Liveness, checks: Iterable[HealthCheck]) -> str:
    """Why a node takes no new pods, or "". A cordon is named only if lifting it would open the node."""
    node = usage.node
    mirrored = {taint.key for taint in node.spec.taints if taint.key in _MIRRORED_TAINTS}
    if maintenance_of(node):
        return r.Closed.IN_MAINTENANCE
    if names.REPAIR_TAINT in mirrored:
        return r.Closed.IN_REPAIR
    if liveness is not Liveness.UP:
        return liveness.value
    if names.SHARING_TAINT in mirrored:
        return r.Closed.RECONFIGURING
    if node.ready != "True" or mirrored - {_CORDON_TAINT, names.UNCHECKED_TAINT} or node.metadata.deletion_timestamp:
        return r.Closed.NOT_READY
    if acceptance.is_held(node, checks, usage.devices):
        return r.Closed.UNCHECKED
    return r.Closed.CORDONED if usage.cordoned or mirrored else ""


def _foreign_pods(usage: NodeUsage) -> tuple[ForeignPod, ...]:
    """The node's bound GPU pods that are not ours. A ResourceClaim whose pod is not bound yet does not count."""
    pods = {each.pod.key: each.pod for each in usage.holders if each.pod.spec.node_name and not workload_id(each.pod)}
    return tuple(
        ForeignPod(key, vm_of(pod) or key, usage.node.name, core_amounts(held_by(usage, pod)), *cards_held(usage, pod))
        for key, pod in pods.items()
    )
