"""Writes each waiting workload's reason, position, remedy and estimated start into its status."""

import time
from contextlib import suppress

from controllers.api.gpugroup import Workload
from controllers.api.workload import Explanation, WorkloadStatus
from controllers.cache import ClusterCache
from controllers.jobs import status as steps
from controllers.jobs import status_writer
from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.kube.errors import ApiError
from controllers.scheduling.cache import SchedulerCache, Snapshot
from controllers.scheduling.core.cycle import CycleResult
from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.explain.explainer import Explainer
from controllers.scheduling.explain.forecast import Estimate, Forecast
from controllers.scheduling.explain.wording import reason_message, remedy_message
from controllers.util.cpu_budget import CpuBudget

# The numbers in a message change with every pod. The head of a queue is kept current, and its tail less so.
REWORD_SECONDS = 2.0
SECONDS_A_PLACE = 0.1
WRITES_A_CYCLE = 25
SECONDS_A_CYCLE = 0.25
FORECAST_SHARE = 0.05  # the part of this thread's time that forecasts may take


class PendingStatusWriter:
    """Runs after each cycle, within a budget of writes and time so that it never delays admissions."""

    def __init__(self, client: Client, cluster: ClusterCache, scheduler_cache: SchedulerCache) -> None:
        self._client = client
        self._cluster = cluster
        self._scheduler_cache = scheduler_cache
        self._due: dict[str, float] = {}
        # A CRD from an earlier release prunes newer fields. A status that it has pruned is not written again.
        self._pruned: dict[str, tuple[str, WorkloadStatus]] = {}
        self._forecast: Forecast | None = None
        self._in_forecast: set[str] = set()
        self._forecast_budget = CpuBudget(FORECAST_SHARE)

    def write(self, snapshot: Snapshot, decided: CycleResult, now: float) -> None:
        state = snapshot.state
        self._due = {info.id: self._due.get(info.id, 0) for info in state.waiting()}
        self._pruned = {key: each for key, each in self._pruned.items() if key in self._due}
        due = [info for info in state.waiting() if self._due[info.id] <= now]
        if not due:
            return
        explainer = Explainer(state, decided, now, self._cluster.config.ageing_seconds)
        self._update_forecast(snapshot, now)
        due.sort(key=lambda info: (self._due[info.id], explainer.positions.get(info.id, 0)))
        written = 0
        until = time.monotonic() + SECONDS_A_CYCLE
        for info in due:
            workload = snapshot.workloads[info.id]
            why = explainer.why(info)
            explanation = self._explanation(info, workload, explainer, now)
            self._due[info.id] = now + REWORD_SECONDS + SECONDS_A_PLACE * explanation.position
            status = steps.waiting(workload, why.reason, reason_message(why), now, explanation)
            if status != workload.status and (workload.metadata.resource_version, status) != self._pruned.get(info.id):
                written += 1
                with suppress(ApiError):
                    self._store(workload, status)
            if written == WRITES_A_CYCLE or time.monotonic() > until:
                return

    def _store(self, workload: Workload, status: WorkloadStatus) -> None:
        self._cluster.assume(stored := status_writer.write_status(self._client, workload, status))
        if stored.status != status:
            self._pruned[workload.id] = stored.metadata.resource_version, status

    def _update_forecast(self, snapshot: Snapshot, now: float) -> None:
        if self._forecast_budget.rest:
            return
        with self._forecast_budget.spending():
            ageing = self._cluster.config.ageing_seconds
            self._forecast = Forecast(snapshot.state.copy(), self._scheduler_cache.history(), now, ageing)
            self._in_forecast = set(self._due)

    def _explanation(self, info: WorkloadInfo, workload: Workload, explainer: Explainer, now: float) -> Explanation:
        position = explainer.positions.get(info.id, 0)
        remedy = remedy_message(explainer.remedies(info))
        blocker = explainer.why(info).blocker
        if not position:
            return Explanation(0, remedy, None, "it cannot run as things are", blocker)
        in_forecast = self._forecast and info.id in self._in_forecast
        estimate = (
            self._forecast.of(info.id) if self._forecast and in_forecast else Estimate(None, "not worked out yet")
        )
        told = workload.status.explanation and workload.status.explanation.starts_at
        starts_at = None if estimate.at is None else format_timestamp(round(estimate.at))
        if (
            told
            and estimate.at is not None
            and abs(parse_timestamp(told) - estimate.at) < 10 + 0.1 * (estimate.at - now)
        ):
            starts_at = told
        return Explanation(position, remedy, starts_at, estimate.basis, blocker)
