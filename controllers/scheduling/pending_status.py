"""Writes why each workload waits into its status. `status_plan` decides what to write."""

import time

from controllers.cache import ClusterCache
from controllers.groups.conventions import OVERFLOW_GATE
from controllers.jobs import status_writer
from controllers.kube.client import Client
from controllers.kube.errors import ApiError, Conflict, NotFound
from controllers.scheduling.cache import SchedulerCache, Snapshot
from controllers.scheduling.core.cycle import CycleResult
from controllers.scheduling.status_plan import HEAD_SECONDS, StatusPlan
from controllers.util.cpu_budget import CpuBudget

WRITES_A_TURN = 25
SECONDS_A_TURN = 0.25
REST_SECONDS = 0.02
REFUSED_SECONDS = 1.0  # the rest after a turn in which the API server refused a write
FORECAST_SHARE = 0.05  # the part of this thread's time that forecasts may take


class PendingStatusWriter:
    """Works on the scheduler's thread, in turns that are short enough never to delay an admission for long."""

    def __init__(self, client: Client, cluster: ClusterCache, scheduler_cache: SchedulerCache) -> None:
        self._client = client
        self._cluster = cluster
        self._plan = StatusPlan(cluster.workload, scheduler_cache.history, CpuBudget(FORECAST_SHARE, HEAD_SECONDS))
        self._may_overflow = cluster.pods.store.view(lambda pod: OVERFLOW_GATE in pod.spec.scheduling_gates)

    def take(self, snapshot: Snapshot, decided: CycleResult, now: float) -> None:
        """Call this after each cycle whose admissions were all stored."""
        may_overflow = {pod.metadata.uid for pod in self._may_overflow.values()}
        self._plan.take(snapshot, decided, now, self._cluster.config.ageing_seconds, may_overflow)

    def write(self) -> float | None:
        """Take one turn. Returns the seconds until the next, or None if only a cycle can bring more to write."""
        rest = REST_SECONDS
        until = time.monotonic() + SECONDS_A_TURN
        for _ in range(WRITES_A_TURN):
            if not (write := self._plan.next_write(time.time())):
                break
            try:
                stored = status_writer.write_status(self._client, write.workload, write.status)
            except (Conflict, NotFound):
                self._plan.failed(write)
            except ApiError:
                self._plan.failed(write)
                rest = REFUSED_SECONDS
            else:
                self._cluster.assume(stored)
                self._plan.stored(write, stored)
            if time.monotonic() > until:
                break
        seconds = self._plan.seconds_to_next(time.time())
        return None if seconds is None else max(rest, seconds)
