"""Deletes old history, so that etcd holds a bounded number of NodeRepairs and FaultLogs."""

import time
from collections import Counter
from collections.abc import Callable, Iterable

from controllers.api.faultlog import FAULT_LOGS
from controllers.api.noderepair import NODE_REPAIRS, NodeRepair
from controllers.cache import ClusterCache
from controllers.kube.client import Client
from controllers.kube.controller import Controller

KEPT_PER_NODE = 20
KEPT_IN_ALL = 2000
SWEEP_SECONDS = 600.0


def expired(repairs: Iterable[NodeRepair], before: float) -> list[NodeRepair]:
    """The finished repairs that ended `before` then, or exceed the numbers kept. An open repair never expires."""
    kept: Counter[str] = Counter()
    found = []
    for repair in sorted((each for each in repairs if each.finished), key=lambda each: -each.status.since):
        if repair.status.since < before or kept[repair.spec.node] == KEPT_PER_NODE or kept.total() == KEPT_IN_ALL:
            found.append(repair)
        else:
            kept[repair.spec.node] += 1
    return found


class RetentionController:
    def __init__(self, client: Client, cluster: ClusterCache, enabled: Callable[[], bool]) -> None:
        self._client = client
        self._cluster = cluster
        self.controller = Controller("history", self.reconcile, enabled)

    def resync(self) -> None:
        self.controller.add("sweep")

    def reconcile(self, _: str) -> float:
        cluster = self._cluster
        before = time.time() - cluster.config.keep_repairs_days * 86400
        repairs = cluster.repairs.store.values()
        for planned in (False, True):  # apart, so that maintenance never pushes the record of a fault out
            for repair in expired((each for each in repairs if bool(each.maintenance) is planned), before):
                self._client.delete(NODE_REPAIRS, repair)
        for log in cluster.fault_logs.store.values():
            entries = (*log.spec.faults, *log.spec.warnings)
            if cluster.nodes.store.get(log.name) is None and all(each.at < before for each in entries):
                self._client.delete(FAULT_LOGS, log)
        return SWEEP_SECONDS
