"""Keeps `status.namespaceQueue` of waiting work true, for those who read a workload without its Namespace.

No decision waits for this. The scheduler reads the label itself.
"""

from collections.abc import Callable
from contextlib import suppress

from controllers.api.gpugroup import Workload
from controllers.api.namespace_queues import queue_of_namespace
from controllers.cache import ClusterCache
from controllers.jobs.status_writer import write_status
from controllers.kube.client import Client
from controllers.kube.controller import Controller
from controllers.kube.errors import NotFound
from controllers.kube.objects import KubeObject

EVERY_WORKLOAD = "(every workload)"


class NamespaceQueueController:
    def __init__(self, client: Client, cluster: ClusterCache, enabled: Callable[[], bool]) -> None:
        self._client = client
        self._cluster = cluster
        self.controller = Controller("namespace queues", self.reconcile, enabled)
        cluster.jobs.store.listen(self._work_changed)
        cluster.groups.store.listen(self._work_changed)
        cluster.namespaces.store.listen(self._namespace_changed)

    def resync(self) -> None:
        self.controller.add(EVERY_WORKLOAD)

    def reconcile(self, identity: str) -> None:
        cluster = self._cluster
        if identity == EVERY_WORKLOAD:
            everything: list[Workload] = [*cluster.jobs.store.values(), *cluster.groups.store.values()]
            for workload in everything:
                self._work_changed(None, workload)
        elif (stored := cluster.stored_workload(identity)) and self._is_outdated(stored):
            with suppress(NotFound):
                cluster.assume(write_status(self._client, stored, cluster.with_namespace_queue(stored).status))

    def _is_outdated(self, workload: Workload) -> bool:
        return self._cluster.with_namespace_queue(workload) is not workload

    def _work_changed(self, _old: Workload | None, new: Workload | None) -> None:
        if new and self._is_outdated(new):
            self.controller.add(new.id)

    def _namespace_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        # One that is new to the cache may have lost its label while no worker ran.
        if new and (old is None or queue_of_namespace(old) != queue_of_namespace(new)):
            self.resync()
