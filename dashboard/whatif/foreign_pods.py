"""Turns other schedulers' pods, and the batch Jobs that Kueue holds back, into records that can be merged."""

from collections.abc import Callable

from controllers.api import names
from controllers.api.field_types import LABEL_VALUE_LENGTH
from controllers.api.healthcheck import run_uid_of
from controllers.capacity.autoscaling import requests
from controllers.groups import batch, conventions
from controllers.groups.conventions import KUEUE, is_gated, label_or_annotation, membership
from controllers.groups.kinds import lineage
from controllers.groups.objects import BatchJob
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import ObjectMeta, OwnerReference, Pod
from controllers.kube.requests import pod_request
from controllers.nodes.inventory.usage import NodeUsage
from controllers.nvidia.hardware import is_gpu_resource
from controllers.nvidia.names import GPU_RESOURCE
from dashboard.core.audit import storable
from dashboard.models import ForeignPodRecord
from dashboard.usage.allocations import SERVICES, may_hold_gpus, reported_end
from dashboard.whatif.shapes import is_whole

# Kueue puts the last on the pods that it admits. The queue that a person names is often only on their owner.
QUEUE_KEYS = (*(key for key in conventions.QUEUES if key != names.QUEUE), f"{KUEUE}/local-queue-name")
COLUMNS = [field.name for field in ForeignPodRecord._meta.fields if not field.primary_key]
_OWN_NAMESPACES = (names.REPAIR_NAMESPACE, requests.NAMESPACE)
_NAME_LENGTH = 253
_MOST = 2**31 - 1  # the API server accepts a request that no column could hold

PriorityOf = Callable[[ObjectMeta], int | None]  # the value of the WorkloadPriorityClass that an object names


def is_foreign(pod: Pod) -> bool:
    """Whether it is somebody's GPU work that job history knows nothing of."""
    meta = pod.metadata
    if names.JOB_UID in meta.labels or names.GROUP_UID in meta.labels or not may_hold_gpus(pod):
        return False
    return not (is_gated(pod) or run_uid_of(pod) or meta.namespace in _OWN_NAMESPACES)


def unwitnessed_end(pod: Pod) -> float:
    """The end of a pod that had finished before it was first seen. One that was evicted may not say when."""
    return reported_end(pod) or (
        parse_timestamp(pod.status.start_time) if pod.status.start_time else _created(pod.metadata)
    )


def gang_of(pod: Pod) -> tuple[str, str]:
    """The key that it shares with the rest of its gang, and that gang's name. A service's replicas are no gang."""
    owner = pod.owner
    if line := lineage(pod):
        return f"{line.kind.name}/{line.name}/{line.replica}", "-".join(filter(None, (line.name, line.replica)))
    if owner and owner.kind in SERVICES:
        return pod.metadata.uid, pod.name
    if member := membership(pod):
        return f"pods/{member.group}", member.group
    return (owner.uid, owner.name) if owner else (pod.metadata.uid, pod.name)


def record_of_pod(
    pod: Pod, gone_at: float | None, usage: NodeUsage | None, held_back: ObjectMeta | None, priority_of: PriorityOf
) -> ForeignPodRecord | None:
    """None for a pod that has no GPUs. `held_back` is its owner, if Kueue queued that before it had pods."""
    record = _record(pod, usage)
    if record is None:
        return None
    metas = (pod.metadata, held_back) if held_back else (pod.metadata,)
    record.queue = _queue(*metas)
    record.priority = next((value for meta in metas if (value := priority_of(meta)) is not None), pod.spec.priority)
    record.queued_at = min(map(_created, metas))
    record.started_at = parse_timestamp(pod.status.start_time) if pod.status.start_time else None
    record.ended_at = (reported_end(pod) or gone_at) if pod.finished else gone_at
    return record


def record_of_job(job: BatchJob, seen_at: float, *, gone: bool, priority_of: PriorityOf) -> ForeignPodRecord | None:
    """A Job has no pods while it is suspended, so only it can tell when its gang began to wait, and for what."""
    meta, template = job.metadata, job.spec.template
    owner = OwnerReference("Job", meta.name, meta.uid, controller=True)
    stand_in = ObjectMeta(
        meta.name,
        meta.namespace,
        meta.uid,
        labels=template.metadata.labels,
        annotations=template.metadata.annotations,
        owner_references=(owner,),
    )
    record = _record(Pod(stand_in, template.spec), None)
    if record is None or not (size := batch.declared_size(job)):
        return None
    record.declared_pods = size
    record.queue = _queue(meta)
    record.priority = priority_of(meta)
    record.queued_at = _created(meta)
    finished = batch.outcome(job) is not None
    record.suspended = job.spec.suspend and not finished
    record.ended_at = seen_at if gone or finished else None
    return record


def merged(known: ForeignPodRecord, seen: ForeignPodRecord) -> bool:
    """Add to `seen` what is already `known`, and return whether that makes any news.

    Every worker records what it sees, at its own pace, so each time can only become known or move earlier.
    """
    if any(getattr(known, time) is not None and getattr(seen, time) is None for time in ("started_at", "ended_at")):
        for column in ("gang", "name", "node", "gpus", "suspended"):  # `seen` is the older
            setattr(seen, column, getattr(known, column))
    seen.first_seen_at = known.first_seen_at
    seen.queued_at = min(known.queued_at, seen.queued_at)
    seen.started_at = min(filter(None, (known.started_at, seen.started_at)), default=None)
    ends = [each for each in (known.ended_at, seen.ended_at) if each]
    told = [each for each in ends if each > (seen.started_at or seen.queued_at)]  # see `unwitnessed_end`
    seen.ended_at = min(told or ends, default=None)
    seen.queue = seen.queue or known.queue
    return any(getattr(known, column) != getattr(seen, column) for column in COLUMNS)


def _record(pod: Pod, usage: NodeUsage | None) -> ForeignPodRecord | None:
    request = pod_request(pod.spec)
    held = {resource: units for resource, units in request.items() if units and is_gpu_resource(resource)}
    if usage and pod.spec.resource_claims:  # its devices are known only while it runs
        held = {each.resource: each.units for each in usage.holders if each.pod.key == pod.key} or held
    if not held:
        return None
    whole = (resource for resource in held if (is_whole(usage, resource) if usage else resource == GPU_RESOURCE))
    gang, name = gang_of(pod)
    return ForeignPodRecord(
        uid=pod.metadata.uid,
        namespace=pod.metadata.namespace,
        gang=_one_line(gang, _NAME_LENGTH),
        name=_one_line(name, _NAME_LENGTH),
        declared_pods=0,
        gpus=min(_MOST, sum(held[resource] for resource in whole)),
        cpu_milli=min(_MOST, request.get("cpu", 0)),
        memory_mib=min(_MOST, request.get("memory", 0) // 2**20),
        node_selector=pod.spec.node_selector,
        node=pod.spec.node_name,
    )


def _queue(*metas: ObjectMeta) -> str:
    name = _one_line(label_or_annotation(QUEUE_KEYS, *metas), LABEL_VALUE_LENGTH)
    return name if any(map(str.isalnum, name)) else ""


def _created(meta: ObjectMeta) -> float:
    return parse_timestamp(meta.creation_timestamp) if meta.creation_timestamp else 0.0


def _one_line(text: str, length: int) -> str:
    """An annotation can hold any text."""
    return str(storable(" ".join(text[:length].split())))
