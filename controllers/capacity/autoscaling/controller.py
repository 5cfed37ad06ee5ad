"""The controller that keeps node requests in step with waiting workloads.

Its work queue has one key, so that the limits on all requests together hold.
"""

import time
from collections.abc import Callable
from functools import partial

from controllers.api.gpugroup import Workload
from controllers.api.healthcheck import run_uid_of
from controllers.api.workload import FAR_BACK
from controllers.cache import ClusterCache
from controllers.capacity.autoscaling.placeholders import PlaceholderBackend
from controllers.capacity.autoscaling.provisioning import ProvisioningRequestBackend
from controllers.capacity.autoscaling.requests import AutoscalerBackend, AutoscalerResponse, NodeRequest, request_for
from controllers.capacity.autoscaling.selection import (
    LACKS_NODES,
    NEARLY_ADMITTED,
    RequestSelection,
    admitted_condition,
    select_requests,
)
from controllers.jobs.status import resource_of
from controllers.kube.client import Client
from controllers.kube.controller import Controller, run_logged
from controllers.kube.errors import ApiError, Conflict
from controllers.kube.events import EventRecorder
from controllers.kube.objects import Pod
from controllers.scheduling.cache import SchedulerCache
from controllers.scheduling.core.model import WorkloadInfo
from controllers.util.words import count, duration

KEY = "autoscaling"
MAX_SKIP_EVENTS_PER_PASS = 20  # a long queue must not crowd out other Events


class AutoscalingController:
    def __init__(
        self,
        client: Client,
        cluster: ClusterCache,
        scheduler_cache: SchedulerCache,
        events: EventRecorder,
        enabled: Callable[[], bool],
    ) -> None:
        self._cluster = cluster
        self._config = cluster.config
        self._scheduler_cache = scheduler_cache
        self._events = events
        self._placeholders = PlaceholderBackend(client, cluster.pods)
        by_request = cluster.config.autoscale == "provisioning-request"
        self._backend: AutoscalerBackend = ProvisioningRequestBackend(client) if by_request else self._placeholders
        self._requesting: set[str] = set()  # the ids of the work whose requests stand
        self._paused_until: dict[str, float] = {}  # until when, by the request's name
        self._recorded: dict[str, set[str]] = {}  # what each workload has had an Event about, by its id
        self.controller = Controller(KEY, self.reconcile, enabled)
        cluster.jobs.store.listen(self._work_changed)
        cluster.groups.store.listen(self._work_changed)
        cluster.pods.store.listen(self._pod_changed)

    def resync(self) -> None:
        self.controller.add(KEY)

    def reconcile(self, _key: str) -> float | None:
        config = self._config
        now = time.time()
        if config.autoscale != "placeholders":  # those of an earlier setting would keep their nodes for ever
            for name in self._placeholders.existing():
                self._placeholders.withdraw(name)
        if config.autoscale == "off":
            return None
        if not self._cluster.monitor.starting:
            self._paused_until = {name: until for name, until in self._paused_until.items() if until > now}
            self._recorded = {key: recorded for key, recorded in self._recorded.items() if self._waiting(key)}
            self._sync(now)
        return config.autoscale_seconds

    def _sync(self, now: float) -> None:
        try:
            existing = self._backend.existing()
        except ApiError as error:
            self._record_skipped(
                {each.workload.id: _refused(error) for each in self._choose({}, now).requests.values()}
            )
            return
        selection = self._choose(existing, now)
        self._requesting = {each.workload.id for each in selection.requests.values()}
        # First, since an autoscaler would buy nodes a second time for work that has just taken the first ones.
        for name in existing.keys() - selection.requests.keys():
            self._backend.withdraw(name)
        for name, request in selection.requests.items():
            if now < existing.get(name, now) + self._config.autoscale_timeout:
                run_logged(f"asking for nodes for {request.workload.id}", partial(self._request, request))
            else:
                self._give_up(request, f"it has not started after {duration(self._config.autoscale_timeout)}", now)
        self._record_skipped(selection.skipped)
        for name, responses in self._backend.responses().items() if selection.requests else ():
            if name in selection.requests and name not in self._paused_until:
                self._record_responses(selection.requests[name], responses, now)

    def _choose(self, existing: dict[str, float], now: float) -> RequestSelection:
        workloads = (*self._cluster.jobs.store.values(), *self._cluster.groups.store.values())
        if not any(
            each.queued and admitted_condition(each).reason in (*LACKS_NODES, *NEARLY_ADMITTED, FAR_BACK)
            for each in workloads
        ):
            return RequestSelection()
        snapshot = self._scheduler_cache.snapshot(now)
        held_at_first = any(check.spec.on_join for check in self._cluster.checks.store.values())

        def describe(workload: WorkloadInfo) -> NodeRequest:
            uid = snapshot.workloads[workload.id].metadata.uid
            return request_for(
                workload, uid, self._config.autoscale_models, snapshot.state.fleet.storage, held_at_first
            )

        return select_requests(
            snapshot.state, snapshot.workloads, describe, existing, self._paused_until, now, self._config
        )

    def _request(self, request: NodeRequest) -> None:
        workload = request.workload
        try:
            made = self._waiting(workload.id) and self._backend.ensure(request)
        except Conflict:
            raise
        except ApiError as error:
            self._record_skipped({workload.id: _refused(error)})
            return
        if made:
            self._recorded.pop(workload.id, None)
            needs = count(workload.gang.gpus, "GPU") if workload.gang.gpus else "its pods"
            self._record_once(workload.id, "NodesRequested", f"asked the autoscaler for room for {needs}, with {made}")

    def _record_responses(self, request: NodeRequest, responses: list[AutoscalerResponse], now: float) -> None:
        for each in responses:  # once for each reason: an autoscaler says much the same of every pod
            self._record_once(
                request.workload.id, "AutoscalerAnswered", f"{each.reason}: {each.message}", each.warning, each.reason
            )
        if any(each.final for each in responses):
            self._give_up(request, "the autoscaler will do no more for it", now)

    def _give_up(self, request: NodeRequest, why: str, now: float) -> None:
        """Withdraw a request for a while.

        The autoscaler can then remove nodes that did not help, and others get a turn.
        """
        pause = self._config.autoscale_pause
        self._paused_until[request.name] = now + pause
        self._backend.withdraw(request.name)
        self._record_once(
            request.workload.id, "NodeRequestWithdrawn", f"{why}; asking again in {duration(pause)}", True
        )

    def _record_skipped(self, reasons: dict[str, str]) -> None:
        news = [(key, why) for key, why in reasons.items() if why not in self._recorded.get(key, ())]
        for key, why in news[:MAX_SKIP_EVENTS_PER_PASS]:
            self._record_once(key, "NodesNotRequested", why, True)

    def _record_once(
        self, identity: str, reason: str, message: str, warning: bool = False, dedup_key: str = ""
    ) -> None:
        recorded = self._recorded.setdefault(identity, set())
        if (dedup_key or message) not in recorded and (workload := self._cluster.workload(identity)):
            recorded.add(dedup_key or message)
            self._events.record(resource_of(workload), workload, reason, message, warning=warning)

    def _waiting(self, identity: str) -> bool:
        workload = self._cluster.workload(identity)
        return workload is not None and workload.queued

    def _work_changed(self, old: Workload | None, new: Workload | None) -> None:
        if old and old.id in self._requesting and not (new and new.queued):
            self.resync()

    def _pod_changed(self, _old: Pod | None, new: Pod | None) -> None:
        if self._requesting and new and run_uid_of(new):
            self.resync()


def _refused(error: ApiError) -> str:
    return f"the API server refused the request for nodes: {error}"
