"""Reads a node from the caches as the checks see it."""

from controllers.api.noderepair import RepairPhase
from controllers.cache import ClusterCache
from controllers.health.checks.availability import CheckTarget
from controllers.health.diagnosis import acceptance


def target_of(cluster: ClusterCache, name: str) -> CheckTarget | None:
    if (usage := cluster.ledger.get(name)) is None:
        return None
    repairs = [each for each in cluster.repairs_by_node[name] if not each.is_plain_drain]
    unfinished = (each for each in repairs if not each.finished)
    return CheckTarget(
        usage,
        cluster.monitor.verdict(name).state,
        next((key for index in cluster.work_by_node for key in index[name]), ""),
        max(unfinished, key=lambda each: each.holds, default=None),
        max((each.status.since for each in repairs if each.phase is RepairPhase.HEALTHY), default=0.0),
        acceptance.is_held(usage.node, cluster.checks.store.values(), usage.devices),
    )
