"""The page of metrics that a worker serves. It is made from memory, and needs neither Redis, SQL nor the API server."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from controllers.kube.metrics import REGISTRY
from controllers.maintenance.metrics import maintenance_gauges
from controllers.manager import Manager
from controllers.scheduling.metrics import queue_gauges

# A scrape waits this long for the scheduler's cache. If that is stuck, the other metrics matter all the more.
CACHE_WAIT_SECONDS = 2.0


class ManagerMetrics(Collector):
    """The process's counters and histograms, and the gauges that are read from the manager at each scrape."""

    def __init__(self, manager: Manager) -> None:
        self._manager = manager

    def page(self) -> bytes:
        """All the metrics, in Prometheus's text format."""
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        manager = self._manager
        fresh = manager.cluster.fresh
        yield from REGISTRY.collect()
        yield GaugeMetricFamily(
            "gpucloud_leader_election_master_status", "1 while this worker leads", manager.elector.leading
        )
        yield GaugeMetricFamily("gpucloud_cache_fresh", "1 while this worker's cache is up to date", fresh)
        depth = GaugeMetricFamily("gpucloud_workqueue_depth", "Keys that wait in a work queue", labels=["controller"])
        for controller in (manager.cluster.devices.controller, *(each.controller for each in manager.reconcilers)):
            depth.add_metric([controller.name], controller.queue.depth)
        yield depth
        if manager.cluster.maintenances.fresh:
            yield from maintenance_gauges(manager.cluster.maintenances.store.values())
        # A stale figure is left out, so that it is never graphed as current.
        if fresh and (gauges := manager.scheduler_cache.inspect(queue_gauges, CACHE_WAIT_SECONDS)):
            yield from gauges
