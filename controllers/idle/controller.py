"""Carries out the queues' idle policies, and records an Event for each warning and suspension, whoever made it."""

import time
from collections.abc import Callable
from functools import partial

from controllers.api.gpujob import GPU_JOBS, GpuJob
from controllers.api.idle import NOTICE, IdleNotice, IdleState, kept_until, notice_of, notice_patch
from controllers.api.workload import epoch_of, rank_of
from controllers.cache import ClusterCache
from controllers.idle import wording
from controllers.idle.lifecycle import Step, Watch, decide, is_running, watching
from controllers.idle.policy import IdlePolicy, policy_of
from controllers.kube.client import Client
from controllers.kube.clock import Clock, parse_timestamp
from controllers.kube.controller import run_logged
from controllers.kube.events import EventRecorder
from controllers.kube.objects import Pod
from controllers.kube.requests import holds_resources
from controllers.telemetry.holdings import GpuActivity, combined

_REASONS = {IdleState.WARNED: "IdleWarning", IdleState.SUSPENDED: "IdleSuspended"}
WITHDRAWN = "IdleWarningEnded"


class IdleController:
    """Readings come by no watch, so `look` is called on a timer. What it remembers lasts only while it leads."""

    def __init__(
        self,
        client: Client,
        cluster: ClusterCache,
        events: EventRecorder,
        leading: Callable[[], bool],
        activity_of: Callable[[Pod], GpuActivity],
        clock: Clock = time.time,
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._events = events
        self._leading = leading
        self._activity_of = activity_of
        self._clock = clock
        self._candidates = cluster.jobs.store.view(lambda job: is_running(job) or NOTICE in job.metadata.annotations)
        self._watches: dict[str, Watch] = {}  # by the job's UID
        self._announced: dict[str, IdleNotice] = {}
        self._led_since: float | None = None

    def nodes(self) -> set[str]:
        """The nodes whose readings it needs."""
        jobs = self._jobs() if self._leading() else []
        return {node for job in jobs if is_running(job) for node in job.status.nodes}

    def look(self) -> None:
        if not (self._leading() and self._cluster.fresh):
            self._watches, self._led_since = {}, None
            return
        self._led_since = led_since = self._led_since or self._clock()
        jobs = self._jobs()
        uids = {job.metadata.uid for job in jobs}
        self._watches = {uid: watch for uid, watch in self._watches.items() if uid in uids}
        self._announced = {uid: notice for uid, notice in self._announced.items() if uid in uids}
        for job in jobs:
            # An earlier leader has announced what is older.
            if (notice := notice_of(job)) and parse_timestamp(notice.at) >= led_since:
                self._announce(job, notice)
            run_logged(f"the idle policy for {job.key}", partial(self._reconcile, job))

    def _jobs(self) -> list[GpuJob]:
        jobs = self._candidates.values()
        return [job for job in jobs if NOTICE in job.metadata.annotations or (self._policy(job) and not job.spec.array)]

    def _policy(self, job: GpuJob) -> IdlePolicy | None:
        return policy_of(self._cluster.queues.store.get(job.queue))

    def _reconcile(self, job: GpuJob) -> None:
        uid, policy, now = job.metadata.uid, self._policy(job), self._clock()
        self._watches[uid] = watch = watching(self._watches.get(uid), job, policy, now)
        kept = kept_until(job, self._cluster.jobs.store.get(job.array_key))
        if step := decide(job, policy, kept, self._activity(job), watch, now):
            self._store(job, step)
            self._watches[uid] = watch.having_stored(step.notice, self._clock())

    def _activity(self, job: GpuJob) -> GpuActivity:
        """A worker whose pod is not in the cache counts as unread."""
        status = job.status
        current = (pod for pod in self._cluster.pods_of(job) if epoch_of(pod) == status.epoch)
        pods = {rank_of(pod): pod for pod in current if holds_resources(pod)}
        ranks = set(range(len(status.nodes))).difference(status.succeeded_ranks)
        return combined([self._activity_of(pods[rank]) if rank in pods else GpuActivity() for rank in ranks])

    def _store(self, job: GpuJob, step: Step) -> None:
        """Raises Conflict if the job has changed since it was cached, as it has after a keep or a resumption."""
        patch = notice_patch(step.notice)
        patch["metadata"]["resourceVersion"] = job.metadata.resource_version
        self._cluster.jobs.assume(self._client.patch(GPU_JOBS, job.key, patch))
        if step.notice:
            self._announce(job, step.notice)
        elif step.why:
            self._events.record(GPU_JOBS, job, WITHDRAWN, f"the warning no longer stands: {step.why}")

    def _announce(self, job: GpuJob, notice: IdleNotice) -> None:
        if self._announced.get(job.metadata.uid) != notice:
            self._announced[job.metadata.uid] = notice
            self._events.record(GPU_JOBS, job, _REASONS[notice.state], wording.describe(job.key, notice), warning=True)
