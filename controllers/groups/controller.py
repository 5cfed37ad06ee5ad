"""The GpuGroup reconciler, which carries out `lifecycle.decide`."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from controllers.api import names
from controllers.api.gpugroup import GPU_GROUPS, GpuGroup, GroupSpec
from controllers.api.workload import WorkloadStatus
from controllers.cache import ClusterCache
from controllers.failures.reader import FailureLogReader
from controllers.groups import takedown
from controllers.groups.conventions import OF_JOB
from controllers.groups.lifecycle import decide
from controllers.groups.objects import BATCH_JOBS, BatchJob
from controllers.groups.plan import BARE, BARE_WARNING, GroupPlan, ObservedGroup
from controllers.groups.ranks import release
from controllers.groups.sources import EVERY_GROUP, GroupSources
from controllers.health.diagnosis.repair_taint import is_tainted
from controllers.jobs.faults import FaultCorrelator
from controllers.jobs.status import EndReason
from controllers.jobs.status_writer import write_status
from controllers.kube.client import CONCURRENT_REQUESTS, Client
from controllers.kube.controller import Controller
from controllers.kube.errors import ApiError, Conflict, NotFound
from controllers.kube.events import EventRecorder
from controllers.kube.objects import Node, Pod
from controllers.kube.resources import PODS
from controllers.kube.watchdog import WatchedPool
from controllers.logs.holds import RECHECK_SECONDS

RETRY_SECONDS = 1.0
# No watch tells of a CRD that is installed, or of a right that is granted.
UNCLEAR_SECONDS = 3.0


class GroupController:
    def __init__(
        self, client: Client, cluster: ClusterCache, events: EventRecorder, enabled: Callable[[], bool]
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._events = events
        self.controller = Controller("groups", self.reconcile, enabled, threads=4)
        self.sources = GroupSources(client, cluster, self.controller.add)
        self.failures = FailureLogReader("group-failures", client, cluster.clocks, self.controller.add, enabled)
        self._faults = FaultCorrelator(cluster, cluster.groups.store, self.controller.add)
        self._refused: dict[str, tuple[str, str]] = {}  # so that a running Job is not told at each of its changes
        self._assigned_to = cluster.groups.store.key_index(lambda group: () if group.over else group.status.nodes)
        cluster.groups.store.listen(self._group_changed)
        cluster.nodes.store.listen(self._node_changed)
        cluster.monitor.listen(lambda change: self._wake_groups_on(change.host))

    def resync(self) -> None:
        for key in {*self._cluster.groups.store.all_keys(), *self.sources.group_keys()}:
            self.controller.add(key)

    def reconcile(self, key: str) -> float | None:
        if key == EVERY_GROUP:
            self.resync()
            return None
        cluster = self._cluster
        group = cluster.groups.store.get(key)
        if group is None:
            self.controller.queue.cancel(key)
        if group is None or group.over or not group.status.admitted:
            self.failures.forget(key)
        if key in cluster.groups.unreadable or (group and group.metadata.deletion_timestamp):
            return None
        observed = self._observe(key, group)
        now = time.time()
        plan = decide(group, observed, now, cluster.config)

        # A source that is suspended deletes its pods itself.
        suspends = group and not group.status.admitted and (plan.job_patch or plan.owner_patch)
        if cluster.log_holds.holds(cluster.pods_of(group) if group and suspends else plan.delete):
            return RECHECK_SECONDS

        # The caches of pods, Jobs, PodGroups and GpuGroups each lag by their own amount.
        ends = bool(plan.delete_group or (group and plan.status and _ends_or_releases(group.status, plan.status)))
        if ends or plan.touches_source:
            if _version(self._client.find(GPU_GROUPS, key)) != _version(group):
                return RETRY_SECONDS
            observed = self._observe(key, group, live=True, listing=ends)
            now = time.time()
            plan = decide(group, observed, now, cluster.config)

        self._refuse(key, observed.job, plan.refusal)
        if observed.job and plan.job_patch:
            self.sources.jobs.assume(self._client.patch(BATCH_JOBS, observed.job.key, plan.job_patch))
        if observed.top and plan.owner_patch:
            try:
                self.sources.owners.patch(observed.top, plan.owner_patch)
            except ApiError as error:
                if isinstance(error, Conflict) or not plan.delete:
                    raise
        if plan.spec:
            self._write_spec(key, group, plan.spec, refused=bool(observed.wanted and observed.wanted.refused))
        if group:
            self._carry_out(group, observed, plan, now)
        delays = [at - now for at in plan.wake_at if at > now]
        return min(
            [*delays, UNCLEAR_SECONDS] if observed.wanted and not observed.wanted.clear else delays, default=None
        )

    def _observe(self, key: str, group: GpuGroup | None, *, live: bool = False, listing: bool = False) -> ObservedGroup:
        observed = self.sources.observe(key, group, live=live, listing=listing)
        if group is None:
            return observed
        fault, read_logs = partial(self._faults.behind, group), partial(self.failures.readings, group)
        return replace(observed, fault=fault, read_logs=read_logs)

    def _carry_out(self, group: GpuGroup, observed: ObservedGroup, plan: GroupPlan, now: float) -> None:
        if plan.status:
            self._record(group, observed.job, plan.status)
        if plan.delete_group:
            self._client.delete(GPU_GROUPS, group)
            self._warn_of_opting_out(group)
        self._patch((pod, release(group, rank, pod, now)) for rank, pod in plan.release.items())
        surplus = {"annotations": {names.SURPLUS: "true"}}
        self._patch(
            (pod, {"metadata": {**surplus, "resourceVersion": pod.metadata.resource_version}}) for pod in plan.surplus
        )
        if plan.delete:
            self._delete(group, plan.delete, now)

    def _write_spec(self, key: str, group: GpuGroup | None, spec: GroupSpec, *, refused: bool) -> None:
        namespace, name = key.split("/")
        metadata = {"namespace": namespace, "name": name}
        if group is None:
            written = self._client.create(GPU_GROUPS, {"metadata": metadata, "spec": spec})
        else:
            written = self._client.replace_spec(GPU_GROUPS, group, spec)
        self._cluster.groups.assume(written)
        if not spec.requeueable and (group is None or group.spec.requeueable):
            self._events.record(GPU_GROUPS, written, "NotRequeueable", BARE_WARNING, warning=True)
        if refused and (group is None or group.spec.incomplete != spec.incomplete):
            self._events.record(GPU_GROUPS, written, "NotQueued", spec.incomplete, warning=True)

    def _record(self, group: GpuGroup, job: BatchJob | None, status: WorkloadStatus) -> None:
        self._cluster.groups.assume(write_status(self._client, group, status))
        old = group.status
        if old.finished:  # only its cause was amended
            return
        if status.finished or (old.admitted and not status.admitted):
            reason = status.conditions[-1].reason if status.finished else status.attempt.reason
        elif status.phase != old.phase:
            reason = status.phase.value
        else:
            return
        warning = reason not in (EndReason.SUCCEEDED, "Running")
        self._events.record(GPU_GROUPS, group, reason, status.public_message, warning=warning)
        if job and not status.finished:
            self._events.record(BATCH_JOBS, job, reason, status.public_message, warning=warning)

    def _patch(self, patches: Iterable[tuple[Pod, dict[str, Any]]]) -> None:
        def patch(pod: Pod, body: dict[str, Any]) -> None:
            with suppress(NotFound):
                self._cluster.pods.assume(self._client.patch(PODS, pod.key, body))

        with WatchedPool(CONCURRENT_REQUESTS) as pool:
            for future in [pool.submit(patch, *each) for each in patches]:
                future.result()

    def _delete(self, group: GpuGroup, pods: Sequence[Pod], now: float) -> None:
        cause = group.status.attempt.public_message or "its gang was taken down"
        takedown.delete(self._client, pods, cause, now)
        for pod in pods:
            message = cause if pod.owner else f"{cause}; {BARE}"
            self._events.record(PODS, pod, "GangTakenDown", message, warning=True)

    def _refuse(self, key: str, job: BatchJob | None, why: str) -> None:
        if not (job and why):
            self._refused.pop(key, None)
        elif self._refused.get(key) != (job.metadata.uid, why):
            self._refused[key] = (job.metadata.uid, why)
            self._events.record(BATCH_JOBS, job, "NotQueued", f"gpucloud leaves this Job alone: {why}", warning=True)

    def _warn_of_opting_out(self, group: GpuGroup) -> None:
        if group.name.startswith(OF_JOB) and not group.status.finished:
            job = self._client.find(BATCH_JOBS, f"{group.metadata.namespace}/{group.name.removeprefix(OF_JOB)}")
            if job and job.metadata.uid == group.spec.source_uid and names.QUEUE not in job.metadata.labels:
                message = f"it has lost the label {names.QUEUE}; its new pods stay gated until that is put back"
                self._events.record(BATCH_JOBS, job, "NotQueued", message, warning=True)

    def _group_changed(self, old: GpuGroup | None, new: GpuGroup | None) -> None:
        if group := new or old:
            self.controller.add(group.key)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and (not new or (is_tainted(new) and not is_tainted(old))):
            self._wake_groups_on(old.name)

    def _wake_groups_on(self, node: str) -> None:
        for key in self._assigned_to[node]:
            self.controller.add(key)


def _ends_or_releases(old: WorkloadStatus, new: WorkloadStatus) -> bool:
    """Whether the new status ends an attempt or gives up its nodes."""
    return (old.admitted, old.finished, old.nodes) != (new.admitted, new.finished, new.nodes)


def _version(group: GpuGroup | None) -> str:
    return group.metadata.resource_version if group else ""
