"""The cluster as the scheduler sees it: the `queues` and `headroom` feeds, and each node's topology domain."""

import time

from controllers.api import names
from controllers.api.gpugroup import Workload
from controllers.api.namespace_queues import namespaces_by_queue
from controllers.kube.objects import Node
from controllers.scheduling.core.cycle import CycleResult, cycle
from controllers.scheduling.core.layout import NodeLayout
from controllers.scheduling.core.state import CarryOver, SchedulingState
from controllers.scheduling.explain.explainer import Explainer
from controllers.scheduling.explain.headroom import domains_by_node, headroom
from dashboard.feeds.brief import Brief
from dashboard.feeds.builders import FeedBuilder, FeedSet
from dashboard.feeds.registry import Feed
from dashboard.feeds.throttle import Throttle
from dashboard.jobs.rows import array_of
from dashboard.scheduling.rows import HeadroomRow, QueueRow, queue_rows, shorten_queue_row

MIN_SECONDS = 0.25
AGEING_SECONDS = 2.0  # the order changes as work ages, with no change in the cluster
IDLE_SHARE = 0.002


class QueueFeedBuilder(FeedBuilder):
    """Builds both feeds from one snapshot of the scheduler's cache. Other builders read the topology from here."""

    def __init__(self, feeds: FeedSet) -> None:
        super().__init__(feeds)
        self.state: SchedulingState | None = None  # the latest snapshot, which other builders only read
        self.layout: NodeLayout | None = None
        self.domain_label = names.DOMAIN  # of the narrowest level
        self.moved_nodes: list[str] = []  # those whose domain changed in this refresh
        self._queues = feeds.table(QUEUES)
        self._headroom = feeds.table(HEADROOM)
        self._domains: dict[str, str] = {}  # by node
        self._carry_over = CarryOver()
        self._throttle = Throttle(self._build, MIN_SECONDS, AGEING_SECONDS, IDLE_SHARE)
        cluster = self.cluster
        feeds.on_change((cluster.repairs, cluster.fault_logs, cluster.claims), self._throttle.request)
        self.manager.scheduler_cache.listen(self._request)
        cluster.jobs.store.listen(self._work_changed)
        cluster.groups.store.listen(self._work_changed)

    def refresh(self) -> None:
        self.moved_nodes = []
        self._throttle.run(force=self.feeds.newly_synced)

    def domain(self, node: Node) -> str:
        """The node's domain. For a node that has joined since the last snapshot, its label stands in."""
        return self._domains.get(node.name, node.metadata.labels.get(self.domain_label, ""))

    def domain_by_name(self, name: str) -> str:
        return self._domains.get(name, "")

    def _request(self) -> None:
        self._throttle.request()
        self.feeds.changed.set()

    def _work_changed(self, old: Workload | None, new: Workload | None) -> None:
        """The leader has seen the order change, which time alone can do."""
        if old and new and old.status.position != new.status.position:
            self._request()

    def _build(self) -> None:
        now = time.time()
        state = self.manager.scheduler_cache.snapshot(now).state
        positions = self._positions(state, now)
        teams = namespaces_by_queue(self.cluster.namespaces.store.values())
        self._queues.replace(queue_rows(state, self.cluster.queues.store.values(), positions, self._listed_as, teams))
        by_domain = headroom(state.fleet)
        self._headroom.replace({name: HeadroomRow(each.total, each.workers) for name, each in by_domain.items()})
        self._set_layout(state.fleet.layout)
        self.state = state

    def _listed_as(self, key: str) -> str:
        return array_of(self.cluster.jobs.store.get(key)) or key

    def _positions(self, state: SchedulingState, now: float) -> dict[str, int]:
        """The place of each waiting workload in its queue.

        Work that holds a reservation goes first. Only a scheduling cycle finds out which work that is, and this worker
        may not be the leader, so it runs a cycle of its own on a copy.
        """
        ageing = self.cluster.config.ageing_seconds
        trial = state.copy()
        trial.carry_over = self._carry_over
        cycle(trial, now, ageing)
        state.carry_over = self._carry_over = trial.carry_over
        return Explainer(state, CycleResult(), now, ageing).positions

    def _set_layout(self, layout: NodeLayout) -> None:
        if layout is self.layout:
            return
        domains = domains_by_node(layout)
        self.moved_nodes = [node for node, domain in domains.items() if domain != self._domains.get(node)]
        self._domains = domains
        self.layout = layout
        self.domain_label = layout.levels()[1].label


QUEUES = Feed[QueueRow](
    name="queues",
    informers=lambda manager: [
        manager.cluster.jobs,
        manager.cluster.groups,
        manager.cluster.queues,
        manager.cluster.nodes,
        manager.cluster.pods,
    ],
    builder=QueueFeedBuilder,
    brief=Brief(shorten=shorten_queue_row),
)
HEADROOM = Feed[HeadroomRow](
    name="headroom",
    informers=lambda manager: [manager.cluster.pods, *manager.cluster.decisive],
    builder=QueueFeedBuilder,
)
