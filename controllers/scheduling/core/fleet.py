"""The free resources of every node at one moment, as matrices."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from controllers.api.gputopology import TopologySpec
from controllers.nodes.inventory.dra import ResourceClaim
from controllers.nodes.inventory.storage import StorageSnapshot
from controllers.scheduling.core.existing_pods import ExistingPods
from controllers.scheduling.core.filters import rules_for
from controllers.scheduling.core.filters.rule import FilterContext, FilterRule
from controllers.scheduling.core.layout import Mask, NodeLayout
from controllers.scheduling.core.model import GPU, Gang, NodeInfo, PodSetInfo
from controllers.scheduling.core.topology import Ints

# What a gang takes up. For each pod set: the nodes, the number of workers on each, and what one worker needs.
Footprint = list[tuple[Ints, Ints, Ints]]


class Fleet:
    """All the nodes in a snapshot. Each matrix has a row for each resource and a column for each node."""

    def __init__(self, node_infos: Sequence[NodeInfo], topology: TopologySpec | None = None) -> None:
        self.layout = layout = NodeLayout(node_infos, topology or TopologySpec())
        # Below zero where a preemptor has been promised what its victims still hold.
        self.free = layout.matrix([node_info.free for node_info in layout.node_infos])
        self.releasing = np.zeros_like(self.free)  # held by pods that are about to go
        self.admitted = np.zeros_like(self.free)  # held by gangs of ours, which end some day
        self.foreign_pods = [node_info.foreign_pods for node_info in layout.node_infos]
        self.foreign = np.zeros_like(self.free)  # held by those pods
        for node in (node for node, foreign_pods in enumerate(self.foreign_pods) if foreign_pods):
            self._count_tenants(node)
        self.closed = [node_info.closed for node_info in layout.node_infos]
        self.open = np.array([not why for why in self.closed], np.bool_)
        self.checking = np.array([node_info.checking for node_info in layout.node_infos], np.bool_)
        self.ceiling: Ints | None = None  # the most that one gang may take, however much is free; see `under`
        self.existing = ExistingPods()
        self.storage = StorageSnapshot()
        self.resource_claims: Mapping[str, ResourceClaim] | None = None
        self._rules: dict[Gang, list[list[FilterRule]]] = {}
        self._rules_version = 0

    def copy(self) -> "Fleet":
        other = copy.copy(self)
        other.free = self.free.copy()
        other.releasing = self.releasing.copy()
        other.admitted = self.admitted.copy()
        other.closed = self.closed.copy()
        other.open = self.open.copy()
        other.checking = self.checking.copy()
        other.existing = self.existing.copy()
        other._rules = {}
        return other

    def under(self, ceiling: Ints | None) -> "Fleet":
        """The fleet as it is to a gang that may take no more than this of each node. It shares all else."""
        other = copy.copy(self)
        other.ceiling = ceiling
        return other

    def capped(self, available: Ints) -> Ints:
        return available if self.ceiling is None else np.minimum(available, self.ceiling)

    def without(self, identities: Iterable[str] = ()) -> "Fleet":
        """The fleet as the filters will see it without the stopping pods and these workloads.

        It shares this fleet's matrices.
        """
        other = copy.copy(self)
        other.existing = self.existing.copy()
        other._rules = {}
        other.existing.release()
        other.existing.forget(identities)
        return other

    def once_ours_have_ended(self) -> "Fleet":
        """Like `without`, for all our running workloads. Their pods still satisfy an affinity."""
        other = self.without()
        other.existing.discount_ours()
        return other

    def emptied(self) -> "Fleet":
        """A copy with no pods at all, and with every node open."""
        other = self.copy()
        other.existing = self.existing.none()
        other.free = self.layout.allocatable.copy()
        other.open[:] = True
        other.ceiling = None
        return other

    def is_filtered(self, gang: Gang) -> bool:
        """Whether the filters affect where the gang may go, beyond the nodes and their resources."""
        return gang.constrained or any(self.existing.may_repel(pod_set.pod) for pod_set in gang.pod_sets)

    def context(self, gang: Gang) -> FilterContext:
        return FilterContext(gang, self.layout, self.open, self.existing, self.storage, self.resource_claims)

    def rules(self, gang: Gang) -> list[list[FilterRule]]:
        """The filters' rules for each of the gang's pod sets."""
        if not self.is_filtered(gang):
            return [[] for _ in gang.pod_sets]
        if self._rules_version != self.existing.version:
            self._rules = {}
            self._rules_version = self.existing.version
        if gang not in self._rules:
            self._rules[gang] = rules_for(self.context(gang))
        return self._rules[gang]

    def rules_of(self, gang: Gang, pod_set: PodSetInfo) -> list[FilterRule]:
        return self.rules(gang)[gang.pod_sets.index(pod_set)] if self.is_filtered(gang) else []

    def is_coupled(self, gang: Gang) -> bool:
        """Whether the node of one of the gang's pods decides which nodes its other pods may have."""
        return gang.constrained and any(rule.given for rules in self.rules(gang) for rule in rules)

    def update(self, node_info: NodeInfo) -> bool:
        """Take in a node's new state. Returns False, and changes nothing, if that needs a new layout."""
        node = self.layout.index.get(node_info.name)
        if node is None or _lasting(self.layout.node_infos[node]) != _lasting(node_info):
            return False
        self.free[:, node] = self.layout.column(node_info.free)
        self.closed[node] = node_info.closed
        self.open[node] = not node_info.closed
        self.checking[node] = node_info.checking
        if node_info.foreign_pods != self.foreign_pods[node]:
            # Copies share these two, which seldom change.
            self.foreign_pods = self.foreign_pods.copy()
            self.foreign = self.foreign.copy()
            self.foreign_pods[node] = node_info.foreign_pods
            self._count_tenants(node)
        return True

    def _count_tenants(self, node: int) -> None:
        self.foreign[:, node] = self.layout.matrix([each.held for each in self.foreign_pods[node]]).sum(axis=1)

    def usable(self, gang: Gang, pod_set: PodSetInfo) -> Mask:
        """The nodes that could take a worker of the pod set if they had room."""
        usable = self.layout.allows(gang, pod_set) & self.open
        if gang.avoid:
            usable[[self.layout.index[name] for name in gang.avoid if name in self.layout.index]] = False
        for rule in self.rules_of(gang, pod_set):
            usable &= rule.slots > 0
        return usable

    def capacity(self, gang: Gang, pod_set: PodSetInfo, available: Ints, nodes: Mask | None = None) -> Ints:
        """How many of the pod set's workers each node could take, by its room and by the filters.

        `nodes` says which of the usable nodes to count. The default is all of them.
        """
        slots = self.slots(available, pod_set, self.usable(gang, pod_set) if nodes is None else nodes)
        for rule in self.rules_of(gang, pod_set):
            np.minimum(slots, rule.slots, out=slots)
        return slots

    def slots(self, available: Ints, pod_set: PodSetInfo, nodes: Mask) -> Ints:
        """How many of the pod set's workers each of these nodes has room for, ignoring the filters."""
        return fits(self.layout.seen(self.capped(available), pod_set), self.layout.vector(pod_set.request)) * nodes

    def footprint(self, gang: Gang, nodes: Sequence[str], resources: Sequence[str] = ()) -> Footprint:
        """What a gang takes up on these nodes. Nodes that have left the cluster and empty names are skipped."""
        if gang.pod_sets[0].requirements.kind:
            return self._footprint_by_resource(
                gang.pod_sets[0], nodes, resources or self.layout.resources_on(nodes, gang.pod_sets[0])
            )
        index = self.layout.index
        footprint = []
        first = 0
        for pod_set in gang.pod_sets:
            counts = Counter(index[name] for name in nodes[first : first + pod_set.workers] if name in index)
            where = np.array(list(counts), np.int64)
            workers = np.array(list(counts.values()), np.int64)
            footprint.append((where, workers, self.layout.vector(pod_set.request)))
            first += pod_set.workers
        return footprint

    def lacking(self, gang: Gang, nodes: Sequence[str], available: Ints) -> Ints:
        """What must come free beyond `available` for the gang to run on these nodes."""
        needed = np.zeros_like(available)
        add_footprint(needed, self.footprint(gang, nodes), 1)
        return np.where(needed > 0, needed - available, 0)

    def _footprint_by_resource(self, pod_set: PodSetInfo, nodes: Sequence[str], resources: Sequence[str]) -> Footprint:
        layout = self.layout
        footprint = []
        for resource in dict.fromkeys(resources or [""]):
            ranks = (name for name, each in zip(nodes, resources, strict=True) if each == resource)
            counts = Counter(layout.index[name] for name in ranks if name in layout.index)
            others = tuple(each for each in pod_set.request if each[0] != GPU)
            need = layout.vector((*others, (resource, pod_set.gpus)) if resource in layout.rows else others)
            footprint.append((np.array(list(counts), np.int64), np.array(list(counts.values()), np.int64), need))
        return footprint


def fits(available: Ints, need: Ints) -> Ints:
    """How many times `need` goes into each column."""
    first, *rest = need.nonzero()[0]
    times: Ints = available[first] // need[first]
    for row in rest:
        np.minimum(times, available[row] // need[row], out=times)
    return np.maximum(times, 0, out=times)


def add_footprint(available: Ints, footprint: Footprint, sign: int) -> None:
    """Add a footprint to `available` in place, or subtract it if `sign` is -1."""
    for nodes, workers, need in footprint:
        if len(nodes) == 1:
            available[:, nodes[0]] += need * (sign * workers[0])
        else:
            available[:, nodes] += np.outer(need, sign * workers)


def _lasting(node_info: NodeInfo) -> tuple[object, ...]:
    gpus = node_info.whole_gpus, node_info.offers, node_info.divided_cards, node_info.parts, node_info.contested
    return node_info.allocatable, node_info.labels, node_info.taints, node_info.gpu_model, node_info.gpu_memory, gpus
