"""The feeds about the fleet: `nodes` and `map` with a row for each node, `heartbeats`, and the totals in `summary`."""

import math
import time
from typing import Any

import msgspec

from controllers.kube.informer import Informer
from controllers.manager import Manager
from controllers.nodes.inventory.usage import NodeUsage
from dashboard.feeds.builders import FeedBuilder, FeedSet
from dashboard.feeds.registry import Feed
from dashboard.health.rows import repair_record
from dashboard.jobs.rows import JobCounter
from dashboard.navigation import parts
from dashboard.nodes.changes import FleetChanges
from dashboard.nodes.rows import (
    ClusterRow,
    HeartbeatsRow,
    MapRow,
    NodeRow,
    SummaryRow,
    is_simulated,
    map_row,
    node_row,
    owners,
)
from dashboard.nodes.totals import FleetTotals
from dashboard.scheduling.feed import QueueFeedBuilder
from dashboard.sharing.feed import ClaimFeedBuilder

TOTALS_SECONDS = 0.25
HEARTBEAT_SECONDS = 0.5


class NodeFeedBuilder(FeedBuilder):
    def __init__(self, feeds: FeedSet) -> None:
        super().__init__(feeds)
        self.totals = FleetTotals()
        self.simulated: set[str] = set()
        self._nodes = feeds.table(NODES)
        self._map = feeds.table(MAP)
        self._heartbeats = feeds.table(HEARTBEATS)
        self._topology = feeds.builder(QueueFeedBuilder)
        self._changes = feeds.builder(FleetChanges)
        self._claims = feeds.builder(ClaimFeedBuilder)
        self._map_rows: dict[str, MapRow] = {}  # what the totals have counted for each node
        self._heartbeats_at = -math.inf

    def refresh(self) -> None:
        for name, usage in self._changes.nodes.items():
            self._remove_from_totals(name)
            if usage:
                self._put_node(name, usage)
            else:
                self._nodes.put(name, None)
                self._map.put(name, None)
        if (now := time.monotonic()) - self._heartbeats_at >= HEARTBEAT_SECONDS:
            self._heartbeats_at = now
            describe = self.cluster.monitor.describe
            watched = (name for name in self.feeds.watched_keys if name in self._map_rows)
            self._heartbeats.replace({name: msgspec.convert(describe(name), HeartbeatsRow) for name in watched})

    def _remove_from_totals(self, name: str) -> None:
        self.simulated.discard(name)
        if old := self._map_rows.pop(name, None):
            self.totals.remove(old)

    def _put_node(self, name: str, usage: NodeUsage) -> None:
        verdict = self.cluster.monitor.verdict(name)
        domain = self._topology.domain(usage.node)
        repairs = repair_record(self.cluster, name)
        colours = {owner: self._changes.colours.of(owner) for owner in owners(usage)}
        plans = self._changes.plans.get(name)
        row = self._map_rows[name] = map_row(usage, verdict, domain, repairs.repair, colours, plans)
        self.totals.add(row)
        if is_simulated(usage):
            self.simulated.add(name)
        self._map.put(name, row)
        self._nodes.put(name, node_row(usage, verdict, row, repairs, self._claims.of_node(usage), plans))


class SummaryFeedBuilder(FeedBuilder):
    def __init__(self, feeds: FeedSet) -> None:
        super().__init__(feeds)
        self._table = feeds.table(SUMMARY)
        self._topology = feeds.builder(QueueFeedBuilder)
        self._changes = feeds.builder(FleetChanges)
        self._nodes = feeds.builder(NodeFeedBuilder)
        self._absent = feeds.builder(parts.AbsentParts)
        self._jobs = JobCounter()
        self._totals_due = True
        self._totals_at = -math.inf

    def refresh(self) -> None:
        now = time.monotonic()
        self._jobs.update(self._changes.workloads)
        self._totals_due |= bool(self._changes.nodes or self._changes.workloads)
        if self.feeds.newly_synced:  # totals from before a first list would pass for those of an empty fleet
            self._totals_at = -math.inf
        if self._totals_due and now - self._totals_at >= TOTALS_SECONDS:
            self._totals_due = False
            self._totals_at = now
            self._table.put("gpus", self._nodes.totals.gpus())
            self._table.put("maintenance", self._nodes.totals.maintenance)
            self._table.put("nodes", self._nodes.totals.nodes)
            self._table.put("jobs", self._jobs.totals())
        self._table.put("cluster", self._cluster_row())
        self._table.put(parts.ROW, self._absent.found)

    def _cluster_row(self) -> ClusterRow:
        cluster = self.cluster
        return ClusterRow(
            server=cluster.server,
            context=cluster.context,
            ownership=cluster.ownership,
            installed=not cluster.jobs.absent if cluster.jobs.synced else None,
            leader=self.manager.elector.holder,
            simulated_nodes=len(self._nodes.simulated),
            domain_label=self._topology.domain_label,
            frozen=cluster.monitor.frozen,
            settled=self.feeds.settled,
            problems={informer.name: informer.problem for informer in cluster.informers if not informer.fresh},
            health_informers=[informer.name for informer in cluster.health],
            claim_informers=[cluster.claims.name],
        )


def nodes_and_pods(manager: Manager) -> list[Informer[Any]]:
    return [manager.cluster.nodes, manager.cluster.pods]


NODES = Feed[NodeRow](name="nodes", informers=nodes_and_pods, builder=NodeFeedBuilder)
MAP = Feed[MapRow](name="map", informers=nodes_and_pods, builder=NodeFeedBuilder)
HEARTBEATS = Feed[HeartbeatsRow](
    name="heartbeats",
    informers=lambda manager: [manager.cluster.nodes, *manager.cluster.leases.values()],
    builder=NodeFeedBuilder,
    on_demand=True,
)
SUMMARY = Feed[SummaryRow](
    name="summary",
    informers=nodes_and_pods,
    builder=SummaryFeedBuilder,
    on_every_display=True,  # it says whether the figures are simulated
)
