"""Every alert that the caches give. The feeds, the metrics and the webhook all take theirs from here."""

import time
from collections.abc import Iterator

from controllers.cluster import Cluster
from controllers.groups.types import Workload
from controllers.health import alerts
from controllers.health.alerts import Alert
from controllers.health.blame import Blame
from controllers.health.types import NodeRepair, Phase
from controllers.jobs.status import Reason, stall_of
from controllers.kube import names
from controllers.kube.clock import parse_stamp
from controllers.liveness.heartbeat import Liveness
from controllers.repair.drain import came_after, in_the_way
from controllers.repair.overview import limits_of, line_of

MEANT = (Reason.PREEMPTED, Reason.SPEC_CHANGED)  # somebody wanted these attempts to end


def alerts_of(cluster: Cluster, blamed: Blame, now: float) -> list[Alert]:
    everything: list[Workload] = [*cluster.jobs.store.values(), *cluster.groups.store.values()]
    unfinished = [work for work in everything if work.status.attempts and not work.over]
    return [
        *alerts.alerts(line_of(cluster), limits_of(cluster), blamed, cluster.monitor.frozen, now, cluster.config),
        *_dead_nodes(cluster),
        *_stalls(unfinished),
        *_restarts(unfinished, now),
        *_drains(cluster, now),
        *stale_sources(cluster, now),
    ]


def stale_sources(cluster: Cluster, now: float) -> Iterator[Alert]:
    # Those of KubeVirt, DRA and storage matter only to a cluster where they have worked.
    optional = (*cluster.kubevirt.informers, *cluster.devices.informers, *cluster.storage.informers)
    for informer in (*cluster.informers, *(each for each in optional if each.synced)):
        if not informer.fresh and (informer.synced or informer.error):
            age = time.monotonic() - informer.heard_at if informer.synced else None
            yield from alerts.stale_source(informer.name, informer.problem, age, now)


def _dead_nodes(cluster: Cluster) -> Iterator[Alert]:
    for node in cluster.nodes.store.values():
        name = node.name
        state, reason = cluster.monitor.verdict(name)
        # A worker that has just started, or has lost its Leases, knows no better than the record.
        if state is Liveness.UNKNOWN and node.metadata.annotations.get(names.LIVENESS) == Liveness.DEAD:
            state, reason = Liveness.DEAD, "it has not been heard since it was declared so"
        # A repair that reboots or reimages a machine expects its silence, and has a deadline of its own.
        if state is Liveness.DEAD and Phase.REMEDIATING not in (each.phase for each in cluster.repairs_by_node[name]):
            yield alerts.dead_node(name, reason)


def _stalls(unfinished: list[Workload]) -> Iterator[Alert]:
    for work in unfinished:
        if stall := stall_of(work.status):
            since = parse_stamp(at) if (at := stall.last_transition_time) else None
            yield alerts.stalled_gang(work.id, stall.message, since)


def _restarts(unfinished: list[Workload], now: float) -> Iterator[Alert]:
    for work in unfinished:
        if len(attempts := work.status.attempts) >= alerts.RESTARTS:
            ended = [(parse_stamp(at), each.reason) for each in attempts if (at := each.ended_at)]
            yield from alerts.restarting(work.id, [each for each in ended if each[1] not in MEANT], now)


def _drains(cluster: Cluster, now: float) -> Iterator[Alert]:
    for repair in cluster.repairs.store.values():
        for alert in alerts.stuck_drain(repair, now, cluster.config):
            if not repair.finished or _still_wanted(cluster, repair):
                yield alert


def _still_wanted(cluster: Cluster, drain: NodeRepair) -> bool:
    """Whether nothing has been done about a drain that gave up: the cordon stands, and so does a pod of that time."""
    name, ended = drain.spec.node, drain.status.since
    node, later = cluster.nodes.store.get(name), (each.status.since > ended for each in cluster.repairs_by_node[name])
    old = (pod for pod in cluster.ledger.pods_on(name) if not came_after(pod, ended))
    return bool(node and node.spec.unschedulable and not any(later) and in_the_way(old, ended))
