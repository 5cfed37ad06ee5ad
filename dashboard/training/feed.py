"""The `rings` feed, with a short row for each running gang, and `runs`, with the details of a job that is watched."""

import math
import time

from controllers.api.gpugroup import Workload
from controllers.api.noderepair import RepairPhase
from controllers.cache import ClusterCache
from controllers.health.repair.retention import KEPT_IN_ALL
from controllers.kube.clock import parse_timestamp
from controllers.training import checkpoints
from controllers.training.checkpoints import Reliability
from controllers.training.reports import AttemptReports
from dashboard.feeds.builders import FeedBuilder, FeedSet
from dashboard.feeds.registry import Feed
from dashboard.feeds.throttle import Throttle
from dashboard.scheduling.feed import QueueFeedBuilder
from dashboard.training.rows import RingRow, RunRow, is_placed, redact_run_row, ring_row, run_row

STALLS_PINNED = 16
BUILD_SECONDS = 1.0
RELIABILITY_SECONDS = 30.0


class RingFeedBuilder(FeedBuilder):
    def __init__(self, feeds: FeedSet) -> None:
        super().__init__(feeds)
        self._rings = feeds.table(RINGS)
        self._runs = feeds.table(RUNS)
        self._topology = feeds.builder(QueueFeedBuilder)
        self._throttle = Throttle(self._build, BUILD_SECONDS, BUILD_SECONDS)
        self._watched: dict[str, Workload] = {}
        self._built_runs: set[str] = set()
        self._reliability = checkpoints.reliability((), (), 0, 0)
        self._reliability_at = -math.inf

    def refresh(self) -> None:
        self._watched = {key: workload for key in self.feeds.watched_keys if (workload := self.cluster.workload(key))}
        self._throttle.run(force=not self._watched.keys() <= self._built_runs)  # a page that has just opened

    def _build(self) -> None:
        cluster = self.cluster
        now = time.monotonic()
        gangs = [workload for workload in cluster.attempted() if is_placed(workload) and len(workload.status.nodes) > 1]
        rings = {workload.id: ring_row(workload, self._reports(workload), now) for workload in gangs}
        self._rings.replace(rings)
        # Nobody may be watching when a gang stalls, and somebody will want to rewind to it.
        self.pinned_keys = [key for key, row in rings.items() if row.stall][:STALLS_PINNED]

        if self._watched and now - self._reliability_at >= RELIABILITY_SECONDS:
            self._reliability_at = now
            self._reliability = _fleet_reliability(cluster)
        self._runs.replace({key: self._run_row(workload, now) for key, workload in self._watched.items()})
        self._built_runs = set(self._watched)

    def _run_row(self, workload: Workload, now: float) -> RunRow:
        topology = self._topology
        return run_row(
            workload, self._reports(workload), topology.layout, topology.domain_by_name, self._reliability, now
        )

    def _reports(self, workload: Workload) -> AttemptReports | None:
        return self.cluster.progress.of(workload.id, workload.metadata.uid, workload.status.epoch)


def _fleet_reliability(cluster: ClusterCache) -> Reliability:
    """The machines' mean time between failures, over the period for which every repair is still on record."""
    now = time.time()
    record = next(iter(cluster.record.store.values()), None)
    if not (cluster.repairs.fresh and record and record.metadata.creation_timestamp):
        return checkpoints.reliability((), (), now, now)
    repairs = cluster.repairs.store.values()
    failures = [each.seniority[0] for each in repairs if each.spec.evidence and each.phase is not RepairPhase.CANCELLED]
    since = max(parse_timestamp(record.metadata.creation_timestamp), now - cluster.config.keep_repairs_days * 86400)
    if len(repairs) >= KEPT_IN_ALL:
        since = max(since, min(failures, default=now))
    joined = [parse_timestamp(at) for node in cluster.gpu_nodes.values() if (at := node.metadata.creation_timestamp)]
    return checkpoints.reliability(failures, joined, since, now)


RINGS = Feed[RingRow](
    name="rings",
    informers=lambda manager: [manager.cluster.jobs, manager.cluster.groups],
    builder=RingFeedBuilder,
)
RUNS = Feed[RunRow](
    name="runs",
    informers=lambda manager: [manager.cluster.jobs, manager.cluster.groups, manager.cluster.nodes],
    builder=RingFeedBuilder,
    on_demand=True,
    redact=redact_run_row,
)
