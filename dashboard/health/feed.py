"""The `health`, `alerts` and `ranking` feeds. Their size is bounded in any fleet and any storm: they count the rest."""

import math
import time
from collections.abc import Mapping
from heapq import nlargest, nsmallest

from controllers.api.faultlog import FaultLog
from controllers.api.noderepair import FINISHED, NodeRepair, RepairPhase
from controllers.api.signals import SignalKind
from controllers.health.diagnosis.alerts import group_alerts, truncation_alert
from controllers.health.diagnosis.blame import Blame
from controllers.health.repair.active_alerts import alerts_of
from controllers.health.repair.overview import blame_of
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import Node
from dashboard.feeds.builders import FeedBuilder, FeedSet
from dashboard.feeds.registry import Feed
from dashboard.feeds.throttle import Throttle
from dashboard.health.check_feed import CHECKED, CHECKS, RESULTS
from dashboard.health.lemons import RankingRow, ranking_row
from dashboard.health.rows import AlertRow, HealthRow, alert_row, blame_row, faults_row, repair_card_row, status_row
from dashboard.health.warnings import warning_rows

__all__ = ["ALERTS", "CHECKED", "CHECKS", "HEALTH", "RANKING", "RESULTS"]

OPEN_SHOWN = 50  # in each phase
FINISHED_SHOWN = 30
ALERTS_SHOWN = 200
SUSPECTS_SHOWN = 20  # of jobs, and of links
MACHINES_SHOWN = 40
# The shortest times between two builds.
REPAIR_SECONDS = 0.1
BLAME_SECONDS = 1.0
# The longest. With no change in the cluster, alerts still come due and faults still expire.
ALERT_SECONDS = 1.0
EXPIRY_SECONDS = 30.0
RANKING_SHARE = 0.01  # of the time
IN_MAINTENANCE = "InMaintenance"


class HealthFeedBuilder(FeedBuilder):
    """Works in three steps, each throttled and each requesting the next: blame, faults, and repairs with alerts."""

    def __init__(self, feeds: FeedSet) -> None:
        super().__init__(feeds)
        self._health = feeds.table(HEALTH)
        self._alerts = feeds.table(ALERTS)
        self._blame_step = Throttle(self._assign_blame, BLAME_SECONDS)
        self._fault_step = Throttle(self._build_faults, BLAME_SECONDS, EXPIRY_SECONDS)
        self._repair_step = Throttle(self._build_repairs, REPAIR_SECONDS, ALERT_SECONDS)
        self._blame = Blame()
        self._shown_repairs: dict[str, NodeRepair] = {}  # the object that each row was built from
        self._names_by_prefix: dict[str, set[str]] = {}
        self._faulty_nodes = 0
        self._synced: list[tuple[bool, bool]] = []
        cluster = self.cluster
        self._by_phase = cluster.repairs.store.index(_column)
        feeds.on_change((cluster.repairs, cluster.record), self._repair_step.request)
        feeds.on_change((cluster.fault_logs, cluster.topologies), self._blame_step.request)
        cluster.nodes.store.listen(self._node_changed)
        cluster.monitor.listen(lambda _change: self._repair_step.request())

    def refresh(self) -> None:
        synced = [(informer.synced, informer.absent) for informer in HEALTH.informers(self.manager)]
        # Rows from before a first list would pass for those of a fleet with no faults, so that skips the throttle.
        newly_synced = synced != self._synced
        self._synced = synced
        for step in (self._blame_step, self._fault_step, self._repair_step):
            step.run(force=newly_synced)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        """A node's labels say which switch it hangs on, and so which link can be blamed for its faults."""
        node = new or old
        relabelled = not (old and new) or old.metadata.labels != new.metadata.labels
        if node and relabelled and self.cluster.fault_logs.store.get(node.name):
            self._blame_step.request()

    def _assign_blame(self) -> None:
        self._blame = blame_of(self.cluster)
        self._fault_step.request()

    def _build_faults(self) -> None:
        now = time.time()
        horizon = now - self.cluster.config.fault_window
        for prefix, suspects in (("job", self._blame.jobs), ("link", self._blame.links)):
            recent = [(found[-1].last, name) for name, found in suspects.items() if found[-1].last > horizon]
            latest = [name for _, name in nlargest(SUSPECTS_SHOWN, recent)]
            self._replace_under(prefix, {name: blame_row(name, suspects[name]) for name in latest})

        def importance(log: FaultLog) -> tuple[bool, bool, str]:
            """The many nodes of one switch must not push out a node that is in repair, or whose GPUs have faulted."""
            own = (fault.last for fault in log.spec.faults if fault.kind is not SignalKind.LINK_FLAP)
            newest = max(own, default="")
            return bool(log.spec.repair), bool(newest) and parse_timestamp(newest) > horizon, _last_fault_at(log)

        logs = [log for log in self.cluster.fault_logs.store.values() if log.spec.faults]
        faulty = [log for log in logs if parse_timestamp(_last_fault_at(log)) > horizon]
        shown = nlargest(MACHINES_SHOWN, faulty, key=importance)
        self._replace_under("faults", {log.name: faults_row(log, self.cluster, self._blame, now) for log in shown})
        self._replace_under("warning", warning_rows(self.cluster.fault_logs.store.values(), now, self.cluster.config))
        self._faulty_nodes = len(faulty)
        self._repair_step.request()

    def _build_repairs(self) -> None:
        by_phase = {phase: self._by_phase[phase.value] for phase in RepairPhase}
        ended = (repair for phase in FINISHED for repair in by_phase[phase])
        chosen = nlargest(FINISHED_SHOWN, ended, key=lambda repair: repair.status.since)
        for phase in by_phase.keys() - FINISHED:
            chosen += nsmallest(OPEN_SHOWN, by_phase[phase], key=lambda repair: repair.seniority)
        shown = {repair.name: repair for repair in chosen}
        for name in shown.keys() | self._shown_repairs.keys():
            if shown.get(name) is not self._shown_repairs.get(name):
                row = repair_card_row(shown[name], self.cluster.workload) if name in shown else None
                self._health.put(f"repair/{name}", row)
        self._shown_repairs = shown
        alerts = self._build_alerts()
        in_maintenance = len(self._by_phase[IN_MAINTENANCE])
        self._health.put("status", status_row(self.cluster, by_phase, alerts, self._faulty_nodes, in_maintenance))

    def _build_alerts(self) -> int:
        """Returns how many alerts are firing, including those that are too many to list."""
        alerts = group_alerts(alerts_of(self.cluster, self._blame, time.time()))
        rows = {alert.key: alert_row(alert) for alert in alerts[:ALERTS_SHOWN]}
        self._replace_under("alert", rows)
        if len(alerts) > len(rows):
            truncation = truncation_alert(len(alerts) - len(rows))
            rows[truncation.key] = alert_row(truncation)
        self._alerts.replace(rows)
        return len(alerts)

    def _replace_under(self, prefix: str, rows: Mapping[str, HealthRow]) -> None:
        """Replace the rows of the `health` feed whose keys are `PREFIX/NAME`."""
        for name in rows.keys() | self._names_by_prefix.get(prefix, set()):
            self._health.put(f"{prefix}/{name}", rows.get(name))
        self._names_by_prefix[prefix] = set(rows)


class RankingFeedBuilder(FeedBuilder):
    """Ranks the machines as often as the usage ledger moves, or less often if that takes long."""

    interval = 0.5

    def __init__(self, feeds: FeedSet) -> None:
        super().__init__(feeds)
        self._table = feeds.table(RANKING)
        self._due = -math.inf

    def refresh(self) -> None:
        began = time.monotonic()
        if began < self._due or not self.cluster.nodes.synced:
            return
        self._due = began + self.cluster.config.usage_seconds
        self._table.put("ranking", ranking_row(self.cluster, time.time()))
        self._due = max(self._due, began + (time.monotonic() - began) / RANKING_SHARE)


def _column(repair: NodeRepair) -> str:
    """A node's turn in a maintenance is no repair, and is on the board only if the node has failed."""
    if repair.spec.maintenance and repair.phase is not RepairPhase.QUARANTINED:
        return "Maintained" if repair.finished else IN_MAINTENANCE
    return repair.phase.value


def _last_fault_at(log: FaultLog) -> str:
    return max(fault.last for fault in log.spec.faults)


HEALTH = Feed[HealthRow](
    name="health",
    informers=lambda manager: [*manager.cluster.health, manager.cluster.nodes, manager.cluster.record],
    builder=HealthFeedBuilder,
)
# An informer that fails is one of the alerts, so no informer may make this feed stale.
ALERTS = Feed[AlertRow](name="alerts", informers=lambda manager: [], builder=HealthFeedBuilder)
RANKING = Feed[RankingRow](
    name="ranking", informers=lambda manager: [manager.cluster.nodes], builder=RankingFeedBuilder
)
