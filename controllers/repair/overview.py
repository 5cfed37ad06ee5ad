"""The fleet's health as the caches have it. The loops decide on this, and the pages draw it."""

import time
from collections.abc import Mapping
from functools import cache

from controllers.cluster import Cluster
from controllers.health.blame import Blame, blame
from controllers.health.faults import Faults
from controllers.health.limits import Limits, Line
from controllers.health.switch import paused
from controllers.kube import installation
from controllers.kube.clock import stamp
from controllers.scheduling.topology import chosen_topology, level_labels


def limits_of(cluster: Cluster) -> Limits:
    record = cluster.record.store.get(installation.RECORD)
    return Limits.of(cluster.config, len(cluster.gpu_nodes["gpu"]), paused(record))


def line_of(cluster: Cluster) -> Line:
    open_repairs = cluster.open_repairs
    return Line(open_repairs["pending"], open_repairs["holding"], [node.name for node in cluster.held_nodes["held"]])


def blame_of(cluster: Cluster, unwritten: Mapping[str, Faults] | None = None) -> Blame:
    """It walks every FaultLog. `unwritten` stands in for the logs of some nodes."""

    @cache
    def narrowest() -> str:
        labels = [node.metadata.labels for node in cluster.nodes.store.values()]
        return level_labels(chosen_topology(cluster.topologies.store.values()), labels)[0]

    def domain_of(name: str) -> str:
        node = cluster.nodes.store.get(name)
        return node.metadata.labels.get(narrowest(), "") if node else ""

    # A fault that still counts can be excused by one that is a whole window older, and by none before that.
    oldest = stamp(time.time() - 2 * cluster.config.fault_window)
    logs = {log.name: log.spec.faults for log in cluster.fault_logs.store.values()} | dict(unwritten or {})
    recent = {node: tuple(each for each in faults if each.last > oldest) for node, faults in logs.items()}
    return blame(recent, domain_of, cluster.config)
