"""Works out which nodes and workloads need new rows, so that a change costs the same in a fleet of any size."""

import threading
from collections.abc import Collection

from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GpuJob
from controllers.api.noderepair import NodeRepair
from controllers.kube.objects import KubeObject, Pod
from controllers.nodes.inventory.usage import NodeUsage
from dashboard.calendar.node_plans import NodePlans, plans_by_node
from dashboard.feeds.builders import FeedBuilder, FeedSet
from dashboard.feeds.throttle import Throttle
from dashboard.jobs.rows import array_of
from dashboard.nodes.colours import OwnerColours
from dashboard.nodes.rows import owners
from dashboard.scheduling.feed import QueueFeedBuilder

PLAN_SECONDS = 0.25


class FleetChanges(FeedBuilder):
    """Has no feed of its own. After each refresh, the builders of nodes' and jobs' rows read `nodes` and `workloads`.

    It follows both kinds because they share colours: a change on one node can recolour a job, and so its other nodes.
    """

    def __init__(self, feeds: FeedSet) -> None:
        super().__init__(feeds)
        self.nodes: dict[str, NodeUsage | None] = {}  # by name; None for one that has gone
        self.workloads: dict[str, Workload | None] = {}  # by id; None for one that has gone
        self.colours = OwnerColours()
        self.plans: dict[str, NodePlans] = {}  # by node
        self._plan_step = Throttle(self._read_plans, PLAN_SECONDS)
        self._topology = feeds.builder(QueueFeedBuilder)
        self._lock = threading.Lock()
        self._dirty_nodes: set[str] = set()
        self._dirty_workloads: set[str] = set()
        self._synced: list[bool] = []
        cluster = self.cluster
        cluster.nodes.store.listen(self._node_changed)
        cluster.pods.store.listen(self._pod_changed)
        cluster.jobs.store.listen(self._workload_changed)
        cluster.groups.store.listen(self._workload_changed)
        cluster.repairs.store.listen(self._repair_changed)
        cluster.fault_logs.store.listen(self._node_changed)  # a FaultLog has its node's name
        feeds.on_change((cluster.maintenances, cluster.reservations), self._plan_step.request)
        cluster.monitor.listen(lambda change: self.mark_dirty(nodes=[change.host]))

    def mark_dirty(self, nodes: Collection[str] = (), workloads: Collection[str] = ()) -> None:
        """Have these rows built again. Safe to call from any thread."""
        with self._lock:
            self._dirty_nodes.update(nodes)
            self._dirty_workloads.update(workloads)
        self.feeds.changed.set()

    def refresh(self) -> None:
        cluster = self.cluster
        self.nodes = {}
        self.workloads = {}
        # A node's row has null for what has not been listed yet, so a first list changes every row.
        synced = [informer.synced for informer in (cluster.pods, cluster.repairs, cluster.fault_logs)]
        if synced != self._synced:
            self._synced = synced
            self.mark_dirty(nodes=cluster.nodes.store.all_keys())
        self._plan_step.run()
        with self._lock:
            node_names = self._dirty_nodes.union(self._topology.moved_nodes)
            workload_ids = self._dirty_workloads
            self._dirty_nodes = set()
            self._dirty_workloads = set()
        self.nodes = {name: cluster.ledger.get(name) for name in node_names}
        self.workloads = {key: cluster.workload(key) for key in workload_ids}

        recoloured = self._assign_colours()
        for name in {name for owner in recoloured for name in self.colours.nodes_of(owner)} - node_names:
            self.nodes[name] = cluster.ledger.get(name)
        for key in recoloured - workload_ids:
            self.workloads[key] = cluster.workload(key)

    def _read_plans(self) -> None:
        old = self.plans
        self.plans = new = plans_by_node(
            self.cluster.maintenances.store.values(), self.cluster.reservations.store.values()
        )
        if changed := [name for name in old.keys() | new.keys() if old.get(name) != new.get(name)]:
            self.mark_dirty(nodes=changed)

    def _assign_colours(self) -> set[str]:
        """Returns the owners whose colour is new."""
        for name, usage in self.nodes.items():
            if usage:
                self.colours.set_node(name, self._topology.domain(usage.node) or usage.hardware.model, owners(usage))
            else:
                self.colours.set_node(name, None)
        for key, workload in self.workloads.items():
            coloured = workload and not (workload.over or array_of(workload))  # a copy has its array's colour
            is_array = isinstance(workload, GpuJob) and workload.spec.array is not None
            self.colours.set_job(key, workload.status.nodes if workload and coloured else None, steady=is_array)
        return self.colours.settle()

    def _node_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        self.mark_dirty(nodes=[node.name for node in (old, new) if node])

    def _repair_changed(self, old: NodeRepair | None, new: NodeRepair | None) -> None:
        self.mark_dirty(nodes=[repair.spec.node for repair in (old, new) if repair])

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self.mark_dirty(nodes=[pod.spec.node_name for pod in (old, new) if pod and pod.spec.node_name])

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        self.mark_dirty(workloads=[workload.id for workload in (old, new) if workload])
