"""The alerts that are firing, computed from the caches. The feeds, the metrics and the webhook all use this module."""

import time
from collections.abc import Iterator

from controllers.api import names
from controllers.api.gpugroup import Workload
from controllers.api.noderepair import NodeRepair, RepairPhase
from controllers.cache import ClusterCache
from controllers.health.checks.tickets import check_alerts
from controllers.health.diagnosis import alerts
from controllers.health.diagnosis.alerts import Alert
from controllers.health.diagnosis.blame import Blame
from controllers.health.diagnosis.maintenance_alerts import maintenance_alerts
from controllers.health.diagnosis.verdicts import current_warnings
from controllers.health.repair.drain import created_after, pods_to_drain
from controllers.health.repair.overview import blame_of, limits_of, repair_queue_of
from controllers.jobs.status import EndReason, stall_of
from controllers.kube.clock import parse_timestamp
from controllers.nodes.liveness.heartbeat import Liveness

# Somebody wanted these attempts to end.
INTENDED_ENDINGS = (EndReason.PREEMPTED, EndReason.SPEC_CHANGED, EndReason.SUSPENDED, EndReason.MAINTENANCE)


class FiringAlerts:
    """The alerts, for a loop that sends them. It works the blame out again only after a FaultLog has changed."""

    def __init__(self, cluster: ClusterCache) -> None:
        self._cluster = cluster
        self._blame = Blame()
        self._blame_is_stale = True
        cluster.fault_logs.store.listen(lambda _old, _new: setattr(self, "_blame_is_stale", True))

    @property
    def known(self) -> bool:
        """Without these caches, an alert that is missing may still be firing."""
        cluster = self._cluster
        return all(
            each.fresh for each in (cluster.repairs, cluster.fault_logs, cluster.maintenances, cluster.reservations)
        )

    def at(self, now: float) -> list[Alert]:
        if self._blame_is_stale:
            self._blame_is_stale = False
            self._blame = blame_of(self._cluster)
        return alerts_of(self._cluster, self._blame, now)


def alerts_of(cluster: ClusterCache, blamed: Blame, now: float) -> list[Alert]:
    unfinished = cluster.attempted()
    return [
        *alerts.alerts(
            repair_queue_of(cluster), limits_of(cluster), blamed, cluster.monitor.frozen, now, cluster.config
        ),
        *_dead_nodes(cluster),
        *_warnings(cluster, now),
        *check_alerts(cluster, now),
        *_stalls(unfinished),
        *_restarts(unfinished, now),
        *_drains(cluster, now),
        *(alert for maintenance in cluster.maintenances.store.values() for alert in maintenance_alerts(maintenance)),
        *(alert for each in cluster.reservations.store.values() for alert in alerts.short_reservation(each)),
        *stale_sources(cluster, now),
    ]


def stale_sources(cluster: ClusterCache, now: float) -> Iterator[Alert]:
    # The informers of KubeVirt, DRA and storage matter only in a cluster where they have synced.
    optional = (*cluster.kubevirt.informers, *cluster.devices.informers, *cluster.storage.informers)
    for informer in (*cluster.informers, *(each for each in optional if each.synced)):
        if not informer.fresh and (informer.synced or informer.error):
            age = time.monotonic() - informer.heard_at if informer.synced else None
            yield from alerts.stale_source(informer.name, informer.problem, age, now)


def _dead_nodes(cluster: ClusterCache) -> Iterator[Alert]:
    for node in cluster.nodes.store.values():
        name = node.name
        state, reason = cluster.monitor.verdict(name)
        # A worker that has just started, or has lost its Leases, relies on the node's annotation.
        if state is Liveness.UNKNOWN and node.metadata.annotations.get(names.LIVENESS) == Liveness.DEAD:
            state = Liveness.DEAD
            reason = "it has not been heard since it was declared so"
        # A repair or a maintenance that is at work on a machine expects its silence.
        if state is Liveness.DEAD and RepairPhase.REMEDIATING not in (
            each.phase for each in cluster.repairs_by_node[name]
        ):
            yield alerts.dead_node(name, reason)


def _warnings(cluster: ClusterCache, now: float) -> Iterator[Alert]:
    logs = (log for log in cluster.fault_logs.store.values() if log.spec.warnings and cluster.nodes.store.get(log.name))
    return alerts.node_warnings({log.name: current_warnings(log.spec, now, cluster.config) for log in logs})


def _stalls(unfinished: list[Workload]) -> Iterator[Alert]:
    for workload in unfinished:
        if stall := stall_of(workload.status):
            since = parse_timestamp(at) if (at := stall.last_transition_time) else None
            yield alerts.stalled_gang(workload.id, stall.message, since)


def _restarts(unfinished: list[Workload], now: float) -> Iterator[Alert]:
    for workload in unfinished:
        if len(attempts := workload.status.attempts) >= alerts.RESTARTS:
            ended = [(parse_timestamp(at), each.reason) for each in attempts if (at := each.ended_at)]
            yield from alerts.restarting(workload.id, [each for each in ended if each[1] not in INTENDED_ENDINGS], now)


def _drains(cluster: ClusterCache, now: float) -> Iterator[Alert]:
    for repair in cluster.repairs.store.values():
        for alert in alerts.stuck_drain(repair, now, cluster.config):
            if not repair.finished or _still_wanted(cluster, repair):
                yield alert


def _still_wanted(cluster: ClusterCache, drain: NodeRepair) -> bool:
    """Whether a drain that timed out is still unattended: the node is cordoned, and a pod of that time remains."""
    name = drain.spec.node
    ended = drain.status.since
    node = cluster.nodes.store.get(name)
    later = (each.status.since > ended for each in cluster.repairs_by_node[name])
    old = (pod for pod in cluster.ledger.pods_on(name) if not created_after(pod, ended))
    return bool(node and node.spec.unschedulable and not any(later) and pods_to_drain(old, ended))
