"""The telemetry loop. Each round reads every GPU node's metrics, caches them, judges them and records them."""

import logging
import time
from collections.abc import Callable, Collection

from django.db import DatabaseError, InterfaceError, close_old_connections

from controllers.cache import ClusterCache
from controllers.health.passive.counters import CounterWatcher
from controllers.kube.client import Client
from controllers.kube.clock import Clock
from controllers.kube.controller import Ticker, run_logged
from controllers.kube.watchdog import waiting
from controllers.nvidia.readings import NodeSample
from controllers.telemetry.collector import TelemetryCollector
from controllers.telemetry.settings import TelemetrySettings
from dashboard.telemetry import history
from dashboard.telemetry.cache import ReadingCache

log = logging.getLogger(__name__)

TIDY_SECONDS = 25.0  # it reads the size of every row, which is too much for rounds that are seconds apart


class TelemetryScraper:
    """Scrapes every node only while `enabled` says so, since one worker does that for all.

    At other times it reads only the nodes that are `also_wanted`, and only into its cache.
    """

    def __init__(
        self,
        client: Client,
        cluster: ClusterCache,
        settings: TelemetrySettings,
        clock: Clock = time.time,
        enabled: Callable[[], bool] = lambda: True,
    ) -> None:
        self.cache = ReadingCache(cluster, settings, clock)
        self.also_wanted: Callable[[], Collection[str]] = tuple
        self._cluster = cluster
        self._settings = settings
        self._clock = clock
        self._enabled = enabled
        self._collector = TelemetryCollector(client, cluster.pods, settings)
        self._counters = CounterWatcher(client, cluster, settings.stale_seconds)
        self._ticker = Ticker("telemetry", 0.1, self._tick)
        self._due_at = self._wanted_due_at = self._began = self._tidied_at = float("-inf")
        self._problem = ""

    def start(self) -> None:
        if self._settings.telemetry != "off":
            self._ticker.start()

    def stop(self) -> None:
        self._ticker.stop()
        self._collector.stop()

    def run(self) -> None:
        """One round."""
        settings = self._settings
        began = self._clock()
        read: list[str] = []
        nodes = {each.node.name for each in self._cluster.ledger.all() if each.has_own_gpus}

        def take(sample: NodeSample) -> None:
            self.cache.add(sample)
            self._counters.observe(sample, self._clock())
            if sample.readings:
                read.append(sample.node)

        self.cache.retain(nodes)
        with waiting():
            self._collector.collect(nodes, take)
            run_logged("signals from counters", self._counters.send)
        # A round that is merely late leaves no gap in the charts.
        gap = began - self._began
        self._began = began
        seconds = gap if settings.telemetry_seconds < gap <= settings.stale_seconds else settings.telemetry_seconds
        try:
            history.record(began, seconds, *self.cache.by_node_and_job(read))
            if abs(began - self._tidied_at) >= TIDY_SECONDS:
                history.tidy(began, settings.telemetry_history_mb)
                self._tidied_at = began
            self._problem = ""
        except (DatabaseError, InterfaceError) as error:
            if not self._problem:
                log.warning("cannot keep the GPUs' history: %s", error)
            self._problem = "the database does not take the readings"
        self.cache.end_round(began, self._problem)

    def _read_wanted(self) -> None:
        if nodes := self.also_wanted():
            with waiting():
                self._collector.collect(nodes, self.cache.add)

    def _tick(self) -> None:
        now = time.monotonic()
        cluster = self._cluster
        listed = cluster.nodes.synced and (cluster.pods.synced or cluster.pods.error)
        if not self._enabled():
            if now >= self._wanted_due_at:
                self._wanted_due_at = now + self._settings.telemetry_seconds
                self._read_wanted()
        elif listed and now >= self._due_at:
            self._due_at = now + self._settings.telemetry_seconds
            try:
                self.run()
            finally:
                close_old_connections()
