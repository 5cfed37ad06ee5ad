"""Tracks which pods hold GPUs, and which held some since the usage ledger last counted."""

import math
import threading
import time
from collections.abc import Iterator

from controllers.api import names
from controllers.api.arrays import ARRAY
from controllers.api.gpugroup import ID_PREFIX, group_id, workload_id
from controllers.api.gpujob import job_key
from controllers.api.healthcheck import run_uid_of
from controllers.api.provider import dispatch_of
from controllers.api.workload import epoch_of
from controllers.cache import ClusterCache
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import Pod
from controllers.kube.requests import pod_request
from controllers.nodes.inventory.fractions import card_fraction
from controllers.nodes.inventory.usage import vm_of
from controllers.nvidia.hardware import is_gpu_resource
from controllers.usage.accounting import LATE_SECONDS, GpuAllocation, Span, UsageAccount
from controllers.util.words import job_name
from dashboard.core.audit import storable
from dashboard.models.usage import MODEL_LENGTH
from dashboard.usage.attempts import attempt_key
from dashboard.usage.outages import Outage, OutageTracker
from dashboard.usage.people import SubmitterTracker

OUTSIDE = "outside"
SERVICES = ("ReplicaSet", "StatefulSet", "DaemonSet")  # these have no progress to lose
MOST_ENDED = 200_000
FRACTION_DIGITS = 9  # it is part of a row's key, so one size must always give one number


class AllocationTracker:
    def __init__(self, cluster: ClusterCache, outages: OutageTracker) -> None:
        self._cluster = cluster
        self._outages = outages
        self._submitters = SubmitterTracker(cluster)
        self._ended: dict[str, tuple[Pod, float]] = {}  # by UID, with when we saw each end
        self._lock = threading.Lock()
        self._bound = cluster.pods.store.view(lambda pod: pod.spec.node_name and may_hold_gpus(pod))
        cluster.pods.store.listen(self._pod_changed)

    def allocations(self, now: float) -> list[GpuAllocation]:
        """The cache is read before the ended pods, so that a pod which ends in between is in one of the two."""
        pods = {pod.metadata.uid: (pod, now) for pod in self._bound.values()}
        with self._lock:
            ended = dict(self._ended)
        return [
            each for uid, (pod, at) in (pods | ended).items() for each in self._allocations_of(pod, at, uid in ended)
        ]

    @property
    def remembers(self) -> bool:
        """Whether it has anything to `forget`."""
        return bool(self._ended)

    def forget(self, mark: float) -> None:
        """Drop the pods that ended before `mark`, up to which the ledger has counted."""
        with self._lock:
            self._ended = {uid: each for uid, each in self._ended.items() if each[1] > mark}

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.spec.node_name and may_hold_gpus(old) and (new is None or (new.finished and not old.finished)):
            with self._lock:
                self._ended.setdefault(old.metadata.uid, (new or old, now := time.time()))
                while self._ended:
                    oldest = next(iter(self._ended))
                    if len(self._ended) <= MOST_ENDED and self._ended[oldest][1] >= now - LATE_SECONDS:
                        break
                    del self._ended[oldest]

    def _allocations_of(self, pod: Pod, seen_at: float, ended: bool) -> Iterator[GpuAllocation]:
        status = pod.status
        meta = pod.metadata
        if run_uid_of(pod):  # a health check runs on GPUs that nobody wants, and is nobody's usage
            return
        if not status.start_time:  # its node has not taken it yet; it is counted from then
            return
        start = parse_timestamp(status.start_time)
        end = seen_at if ended else None
        if pod.finished:
            reported = reported_end(pod) or end or start
            # Neither the start nor the end has a fraction of a second, so on average the two errors cancel.
            end = max(start, min(end or reported, reported))
        identity = workload_id(pod)
        owner = pod.owner
        service = owner is not None and owner.kind in SERVICES
        job = identity.partition("/")[2].removeprefix(ID_PREFIX) if identity and not service else ""
        job = meta.labels.get(ARRAY, job) if job_key(pod) else job  # an array's copies share one account
        job = job or (f"vm:{owner.name}" if owner and vm_of(pod) else owner.name if owner else pod.name)
        called = job_name(identity).partition("/")[2] if group_id(pod) and not service else ""
        queue = meta.labels.get(names.QUEUE, "") if identity else ""
        uid = meta.labels.get(names.JOB_UID) or meta.labels.get(names.GROUP_UID, "")
        attempt = attempt_key(identity, uid, epoch_of(pod)) if identity and not service else ""
        person, model = self._submitters.of(pod), self._model(pod)
        # Once a pod has ended, nothing says any more what its claims held.
        for unit, (units, cards) in (self._units(pod) or ({"": (0, 0.0)} if end else {})).items():
            account = UsageAccount(
                meta.namespace, queue, job, unit, person, model, round(cards / (units or 1), FRACTION_DIGITS)
            )
            yield GpuAllocation(
                meta.uid,
                account,
                units,
                start,
                end,
                attempt,
                cards,
                self._uncharged_spans(pod),
                node=pod.spec.node_name,
                group_name=called,
            )

    def _uncharged_spans(self, pod: Pod) -> tuple[Span, ...]:
        """The times for which the pod is not charged, because its node was Dead.

        A pod that was deleted before its node came back is also not charged for the time that it then takes to stop.
        """
        spans = self._outages.spans(pod.spec.node_name, Outage.DEAD)
        due = pod.metadata.deletion_timestamp
        if not (spans and due):
            return spans
        deleted = parse_timestamp(due) - (pod.metadata.deletion_grace_period_seconds or 0)
        return tuple((since, math.inf if deleted <= until else until) for since, until in spans)

    def _model(self, pod: Pod) -> str:
        if dispatch := dispatch_of(pod):
            return str(storable(dispatch.model[:MODEL_LENGTH]))
        usage = self._cluster.ledger.get(pod.spec.node_name)
        return usage.hardware.model[:MODEL_LENGTH] if usage else ""

    def _units(self, pod: Pod) -> dict[str, tuple[int, float]]:
        """By GPU unit: how many the pod holds, and how many whole cards those amount to."""
        if dispatch := dispatch_of(pod):
            return {OUTSIDE: (dispatch.gpus, dispatch.gpus)}
        if pod.spec.node_name == names.VIRTUAL_NODE:
            return {}
        usage = self._cluster.ledger.get(pod.spec.node_name)
        holders = [holder for holder in usage.holders if holder.pod.metadata.uid == pod.metadata.uid] if usage else []
        held = [(holder.resource, holder.units) for holder in holders]
        if not held:
            held = [(resource, count) for resource, count in pod_request(pod.spec).items() if is_gpu_resource(resource)]
        units: dict[str, tuple[int, float]] = {}
        for resource, count in held:
            if count:
                unit = usage.unit(resource).value if usage else "unknown"
                fraction = card_fraction(usage, resource) if usage else 0
                count_before, cards_before = units.get(unit, (0, 0))
                units[unit] = count_before + count, cards_before + count * fraction
        return units


def reported_end(pod: Pod) -> float | None:
    """When the last of its containers ended, by its node's clock."""
    ends = (each.state.terminated.finished_at for each in pod.status.container_statuses if each.state.terminated)
    return max(map(parse_timestamp, filter(None, ends)), default=None)


def may_hold_gpus(pod: Pod) -> bool:
    containers = (*pod.spec.containers, *pod.spec.init_containers)
    return bool(pod.spec.resource_claims) or any(
        any(map(is_gpu_resource, each.resources.limits)) for each in containers
    )
