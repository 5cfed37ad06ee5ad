"""The GpuJob reconciler, which carries out `lifecycle.decide`."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import msgspec

from controllers.api import names
from controllers.api.gpujob import GPU_JOBS, GpuJob, belongs_to, job_key
from controllers.api.workload import WorkloadStatus
from controllers.cache import ClusterCache
from controllers.failures.idle_logs import IdleLogWatcher
from controllers.failures.reader import FailureLogReader
from controllers.health.diagnosis.repair_taint import is_tainted
from controllers.jobs import rendezvous
from controllers.jobs.assignments import is_reconfiguring, sharing_labels
from controllers.jobs.code_delivery import Fetcher
from controllers.jobs.dependencies import concerns_dependents
from controllers.jobs.faults import FaultCorrelator
from controllers.jobs.fencing import FenceController
from controllers.jobs.hangs import HangDetector
from controllers.jobs.holds import newly_blocked
from controllers.jobs.job_tokens import BatchIssuer, LaunchRefused, StoreUnavailable, TokenIssuer
from controllers.jobs.launch import launch
from controllers.jobs.lifecycle import STOPPED, ObservedJob, decide
from controllers.jobs.owners import live_owner_uid
from controllers.jobs.status import (
    AttemptEnd,
    EndReason,
    awaiting_store,
    awaits_store,
    ended,
    starting_since,
    store_ready,
)
from controllers.jobs.status_writer import write_status
from controllers.kube.client import Body, Client
from controllers.kube.controller import Controller, run_logged
from controllers.kube.errors import ApiError, Conflict, NotFound
from controllers.kube.events import EventRecorder
from controllers.kube.fan_out import fan_out
from controllers.kube.objects import Node, Pod
from controllers.kube.resources import PODS
from controllers.logs.holds import RECHECK_SECONDS
from controllers.nodes.liveness.detector import LivenessChange

RETRY_SECONDS = 1.0
BINDINGS_SECONDS = 0.5  # a binding changes a message at most, so a gang's are looked at together
CURRENT_SECONDS = 2.0  # for which a write of ours shows that a cached job is current


class JobController:
    def __init__(
        self,
        client: Client,
        cluster: ClusterCache,
        events: EventRecorder,
        enabled: Callable[[], bool],
        issue_token: TokenIssuer | None = None,
        early_token: TokenIssuer | None = None,
        issue_batch: BatchIssuer | None = None,
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._events = events
        # A CRD from an earlier release drops the status's newer fields. They are kept here, with the version written.
        self._pruned_statuses: dict[str, tuple[str, WorkloadStatus]] = {}
        self.controller = Controller("jobs", self.reconcile, enabled, threads=4)
        self.fences = (
            FenceController(cluster.jobs.store, issue_token, early_token, self.controller.add, enabled, issue_batch)
            if issue_token
            else None
        )
        self._faults = FaultCorrelator(cluster, cluster.jobs.store, self.controller.add)
        self.failures = FailureLogReader("job-failures", client, cluster.clocks, self.controller.add, enabled)
        self.idle_logs = IdleLogWatcher(client, self.controller.add, enabled)
        self._hangs = HangDetector(client, cluster, self.idle_logs)
        self._assigned_to = cluster.jobs.store.key_index(lambda job: () if job.status.finished else job.status.nodes)
        cluster.jobs.store.listen(self._job_changed)
        cluster.pods.store.listen(self._pod_changed)
        cluster.nodes.store.listen(self._node_changed)
        cluster.monitor.listen(self._liveness_changed)

    def resync(self) -> None:
        for key in {*self._cluster.jobs.store.all_keys(), *self._cluster.pods_by_job.groups()}:
            self.controller.add(key)

    def reconcile(self, key: str) -> float | None:
        cluster = self._cluster
        job = self._with_pruned_status(key, cluster.jobs.store.get(key))
        if job is None:
            self.controller.queue.cancel(key)
        self._delete_orphans(key, job)
        if job is None or not job.status.admitted or job.over:
            self._hangs.forget(key)
            self.failures.forget(key)
            if self.fences:
                self.fences.forget(key)
        if job is None or job.spec.array or job.metadata.deletion_timestamp or key in cluster.jobs.unreadable:
            return None

        pods = cluster.pods_of(job)
        departed = cluster.deleted_pods.of(job)
        hang = cache(partial(self._hangs.ending, job))
        fault = partial(self._faults.behind, job)
        read_logs = partial(self.failures.readings, job)
        find = cluster.jobs_beside(job)
        observed = ObservedJob(
            pods, departed, cluster.liveness, cluster.in_repair, cluster.nodes.store.get, hang, fault, read_logs, find
        )
        now = time.time()
        plan = decide(job, observed, now, cluster.config)
        if plan.rests_on_absence:
            listed = self._client.list(PODS, job.metadata.namespace, {"labelSelector": _selector(job)})
            observed = replace(observed, pods=[pod for pod in listed if belongs_to(pod, job)])
            plan = decide(job, replace(observed, departed=cluster.deleted_pods.of(job)), now, cluster.config)

        if plan.status != job.status:
            self._record(job, plan.status)
            return 0 if key in self._pruned_statuses else None  # a write that changes nothing brings no event
        if (status := self._status_after_fencing(job, now)) != job.status:
            self._record(job, status)
            return None
        self._delete(key, plan.delete)
        fan_out(partial(self._patch, patch=rendezvous.RELEASE), plan.release)
        fan_out(self._stop, plan.stop)
        if plan.delete_job and cluster.is_awaited(job):
            return RETRY_SECONDS
        if plan.delete_job and not self._waits_for_logs(key, pods):
            self._client.delete(GPU_JOBS, job)
        preemption = job.status.preemption
        due = plan.create or (preemption and preemption.evict_first and self.lacks_token(job))
        if due and not awaits_store(job.status) and not self._launch(job, plan.create):
            return RETRY_SECONDS
        return min((at - now for at in plan.wake_at if at > now), default=None)

    def lacks_token(self, job: GpuJob) -> bool:
        """Whether the artifact store could still keep this attempt from starting."""
        return bool(self._cluster.config.job_url and self.fences and not self.fences.granted(job))

    def _with_pruned_status(self, key: str, job: GpuJob | None) -> GpuJob | None:
        version, status = self._pruned_statuses.get(key, ("", None))
        if job and status and job.metadata.resource_version == version:
            return msgspec.structs.replace(job, status=status)
        self._pruned_statuses.pop(key, None)
        return job

    def _status_after_fencing(self, job: GpuJob, now: float) -> WorkloadStatus:
        """The job's status, given the artifact store's latest answer about its fence."""
        if self.fences and (refusal := self.fences.refusal(job)):
            return ended(job, AttemptEnd(EndReason.REFUSED, refusal), now)
        if not awaits_store(job.status):
            return job.status
        try:
            if self.fences:
                self.fences.token(job)
        except StoreUnavailable as error:
            return awaiting_store(job.status, str(error), now)
        except LaunchRefused as error:
            return ended(job, AttemptEnd(EndReason.REFUSED, str(error)), now)
        return store_ready(job.status, now)

    def _launch(self, job: GpuJob, ranks: list[int]) -> bool:
        if not self._is_current(job):
            return False
        config = self._cluster.config
        began = starting_since(job.status)
        patient = began is None or time.time() < began + config.start_timeout / 2
        issue_token = self.fences.token if self.fences else None
        try:
            ending = launch(
                self._client,
                self._cluster.pods,
                job,
                ranks,
                config.job_url,
                issue_token,
                patient=patient,
                fetcher=Fetcher(config.code_image, config.code_ca_file),
            )
        except Conflict:
            return False
        except StoreUnavailable as error:
            self._record(job, awaiting_store(job.status, str(error), time.time()))
            return True
        if ending:
            self._record(job, ended(job, ending, time.time()))
        return True

    def _is_current(self, job: GpuJob) -> bool:
        """From an old copy of the job we could start work again that has since finished."""
        # No other worker can have led within a third of the Lease's duration after a write of ours.
        if self._cluster.jobs.was_current(job, min(CURRENT_SECONDS, self._cluster.config.lease_seconds / 3)):
            return True
        current = self._client.find(GPU_JOBS, job.key)
        return current is not None and current.metadata.resource_version == job.metadata.resource_version

    def _record(self, job: GpuJob, status: WorkloadStatus) -> None:
        written = write_status(self._client, job, status)
        if written.status != status:
            self._pruned_statuses[job.key] = (written.metadata.resource_version, status)
        self._cluster.jobs.assume(written, changed=written.metadata.resource_version != job.metadata.resource_version)
        old = job.status
        if (culprit := status.attempt.culprit) and not old.attempt.culprit and status.attempt.reason == EndReason.HUNG:
            run_logged(f"reporting the culprit of {job.key}", lambda: self._hangs.report_fault(job, culprit))
        if status.finished != old.finished or (old.admitted and not status.admitted):
            reason = status.conditions[-1].reason if status.finished else status.attempt.reason
            warning = reason not in (EndReason.SUCCEEDED, EndReason.SUSPENDED)
            self._events.record(GPU_JOBS, job, reason, status.public_message, warning=warning)
        elif status.phase != old.phase:
            self._events.record(GPU_JOBS, job, status.phase.value, status.public_message)
        elif held := newly_blocked(old, status):
            self._events.record(GPU_JOBS, job, held.reason, held.message, warning=True)

    def _waits_for_logs(self, key: str, pods: list[Pod]) -> bool:
        if held := self._cluster.log_holds.holds(pods):
            self.controller.queue.add_after(key, RECHECK_SECONDS)
        return held

    def _delete(self, key: str, pods: list[Pod]) -> None:
        if self._waits_for_logs(key, pods):
            return
        # Always with the pod's own grace period: a forced deletion would free GPUs on paper that are still in use.
        fan_out(partial(self._client.delete, PODS), pods)

    def _stop(self, pod: Pod) -> None:
        """Stop a pod's sidecars.

        At a pod's deadline the kubelet ends its containers gracefully and keeps their logs.
        """
        try:
            self._patch(pod, {"metadata": {"annotations": {STOPPED: "true"}}, "spec": {"activeDeadlineSeconds": 1}})
        except ApiError as error:
            if error.code not in (400, 403, 422):
                raise
            self._client.delete(PODS, pod)  # a policy forbids it, and the GPUs matter more than the log

    def _patch(self, pod: Pod, patch: Body) -> None:
        """Patch this very pod. The UID keeps the patch from a later pod of the same name."""
        with suppress(NotFound):
            metadata = {**patch["metadata"], "uid": pod.metadata.uid}
            self._cluster.pods.assume(self._client.patch(PODS, pod.key, {**patch, "metadata": metadata}))

    def _delete_orphans(self, key: str, job: GpuJob | None) -> None:
        """Delete the pods of a job that has gone.

        The garbage collector takes up to a minute to learn of a new CRD, and waits for anybody's finalizer.
        """

        def orphans(pods: list[Pod], owner_uid: str) -> list[Pod]:
            return [
                pod for pod in pods if not pod.metadata.deletion_timestamp and pod.owner and pod.owner.uid != owner_uid
            ]

        cached = job.metadata.uid if job and not job.metadata.deletion_timestamp else ""
        if (suspects := orphans(self._cluster.pods_by_job[key], cached)) and not self._waits_for_logs(key, suspects):
            # Read again, in this order: `kubectl delete --cascade=orphan` frees the pods before the job goes.
            gone = orphans(suspects, live_owner_uid(self._client, key))
            current = (self._client.find(PODS, pod.key) for pod in gone)
            self._delete(key, [new for old, new in zip(gone, current, strict=True) if new and new.owner == old.owner])

    def _job_changed(self, old: GpuJob | None, new: GpuJob | None) -> None:
        if job := new or old:
            self.controller.add(job.key)
            for key in self._cluster.dependents[job.key] if concerns_dependents(old, new) else ():
                self.controller.add(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for key in {job_key(pod) for pod in (old, new) if pod} - {""}:
            if old and new and _is_just_bound(old, new):
                self.controller.queue.add_after(key, BINDINGS_SECONDS)
            else:
                self.controller.add(key)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and not new:
            self._wake_jobs_on(old.name)
        elif old and new and _placement_state(old) != _placement_state(new):
            # By their status, since it matters most to those whose pods are not bound yet.
            for key in self._assigned_to[new.name]:
                self.controller.add(key)

    def _liveness_changed(self, change: LivenessChange) -> None:
        self._wake_jobs_on(change.host)

    def _wake_jobs_on(self, node: str) -> None:
        for pod in self._cluster.ledger.pods_on(node):
            self._pod_changed(None, pod)


def _is_just_bound(old: Pod, new: Pod) -> bool:
    """Whether the pod has got its node, and no kubelet has reported on it."""
    untouched = new.status.phase == "Pending" and not (new.status.start_time or new.metadata.deletion_timestamp)
    return bool(new.spec.node_name and not old.spec.node_name and untouched)


def _placement_state(node: Node) -> tuple[object, ...]:
    """The state of a node that a worker relies on between its placement and its binding."""
    return is_tainted(node), is_reconfiguring(node), sharing_labels(node.metadata.labels)


def _selector(job: GpuJob) -> str:
    return f"{names.JOB_UID}={job.metadata.uid}"
