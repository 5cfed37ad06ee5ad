"""The properties of a set of nodes that stay the same while pods come and go, as arrays with a column for each node."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from controllers.api.gpujob import GpuSharing
from controllers.api.gputopology import TopologySpec
from controllers.kube.objects import SelectorRequirement, Taint, Toleration
from controllers.scheduling.core.model import DEVICE, GPU, Gang, GpuOffer, NodeInfo, NodeRequirements, PodSetInfo
from controllers.scheduling.core.node_labels import Mask as Mask
from controllers.scheduling.core.node_labels import NodeLabels
from controllers.scheduling.core.topology import Ints, TopologyLevel, build_levels, level_labels, with_label

Request = tuple[tuple[str, int], ...]

GPU_ROW = 0
MAX_AMOUNT = 2**50  # amounts are cut off here, so that a whole gang's sum fits in 64 bits


class NodeLayout:
    """The nodes' resources, labels, taints and topology. It is built again when any of those changes.

    Each row of a matrix is a resource. The first row is the GPUs, and the last stands for every resource that no node
    has.
    """

    def __init__(self, node_infos: Sequence[NodeInfo], topology: TopologySpec) -> None:
        self.node_infos = sorted(node_infos, key=lambda node_info: node_info.name)
        self.names = [node_info.name for node_info in self.node_infos]
        self.index = {name: node for node, name in enumerate(self.names)}
        self.topology = topology
        resources = sorted(set[str]().union(*(node_info.allocatable for node_info in node_infos)) - {GPU})
        self.resources = [GPU, *resources]
        self.rows = {resource: row for row, resource in enumerate(self.resources)}
        self.allocatable = self.matrix([node_info.allocatable for node_info in self.node_infos])
        self._labels = [node_info.labels for node_info in self.node_infos]
        self.labels = NodeLabels(self.names, self._labels)
        self._order = level_labels(topology, self._labels)
        self._whole = np.array([node_info.whole_gpus for node_info in self.node_infos], np.bool_)
        self.divided_cards = np.array([node_info.divided_cards for node_info in self.node_infos], np.int64)
        self.divided = bool(self.divided_cards.any())
        self.parts = np.zeros(self.allocatable.shape, np.bool_)
        for node in self.divided_cards.nonzero()[0]:
            self.parts[[self.rows[each] for each in self.node_infos[node].parts], node] = True
        self.offers = {offer for node_info in self.node_infos for offer in node_info.offers}
        sliced = {each.name for each in self.offers if each.sliced}
        self.sliced_classes = frozenset(sliced - {each.name for each in self.offers if not each.sliced})
        self.gpu_classes = frozenset(each.name for each in self.offers if each.kind == DEVICE)
        self._tainted = [node for node, node_info in enumerate(self.node_infos) if node_info.taints]
        self._levels = lru_cache(32)(self._build_levels)
        self.vector = lru_cache(4096)(self._vector)
        self.wanted = lru_cache(256)(self._wanted)
        self.offered = lru_cache(256)(self._offered)
        self.tolerated = lru_cache(256)(self._tolerated)

    def column(self, amounts: Mapping[str, int]) -> list[int]:
        return [*(max(-MAX_AMOUNT, min(amounts.get(resource, 0), MAX_AMOUNT)) for resource in self.rows), 0]

    def matrix(self, amounts: Sequence[Mapping[str, int]]) -> Ints:
        columns = np.array([self.column(each) for each in amounts], np.int64).reshape(-1, len(self.rows) + 1)
        return np.ascontiguousarray(columns.T)

    def levels(self, gang: Gang | None = None) -> list[TopologyLevel]:
        """The topology levels, narrowest first, from single nodes to the whole cluster."""
        own = gang is not None and gang.level and gang.level not in self._order
        return self._levels(gang.level, gang.required) if gang and own else self._levels("", False)

    def depth(self, gang: Gang) -> int:
        """The index in `levels` of the level that the gang requires or prefers."""
        return next((n for n, level in enumerate(self.levels(gang)) if level.label == gang.level), 0) or 1

    def suits(self, gang: Gang, pod_set: PodSetInfo) -> Mask:
        """The nodes that match the pod set's requirements, whatever their taints."""
        wanted = self.wanted(pod_set.requirements)
        return wanted & self.levels(gang)[self.depth(gang)].labelled if gang.required else wanted

    def allows(self, gang: Gang, pod_set: PodSetInfo) -> Mask:
        """The nodes that could take the pod set's workers if they were open and empty enough."""
        allowed = self.suits(gang, pod_set) & self.tolerated(pod_set.tolerations)
        return allowed & self._whole if pod_set.gpus > 1 else allowed  # two shares can be one and the same card

    def forms(self, gang: Gang) -> list[Gang]:
        """For a gang that wants MIG slices, a copy for each profile that would do, smallest first. Otherwise none."""
        worker = gang.pod_sets[0]
        if worker.requirements.kind != GpuSharing.SLICE or worker.requirements.name:
            return []
        fitting = sorted((each for each in self.offers if each.meets(worker.requirements)), key=_size)
        tried = (worker.requirements._replace(name=name) for name in dict.fromkeys(each.name for each in fitting))
        return [
            replace(gang, pod_sets=(replace(worker, requirements=each),)) for each in tried if self.wanted(each).any()
        ]

    def seen(self, available: Ints, pod_set: PodSetInfo) -> Ints:
        """The room as the pod set sees it: the GPU row holds each node's GPUs of the kind that it wants."""
        if not pod_set.requirements.kind:
            return available
        seen = available.copy()
        seen[GPU_ROW] = available[self.offered(pod_set.requirements), np.arange(available.shape[1])]
        return seen

    def resources_on(self, nodes: Sequence[str], pod_set: PodSetInfo) -> tuple[str, ...]:
        """The resource that gives the pod set its GPUs on each of these nodes, or "" where none does."""
        if not pod_set.requirements.kind:
            return ()
        rows = self.offered(pod_set.requirements)
        called = [*self.resources, ""]
        return tuple(called[rows[self.index[name]]] if name in self.index else "" for name in nodes)

    def is_certain(self, requirements: NodeRequirements) -> bool:
        return not requirements.kind or all(each.certain for each in self.offers if each.meets(requirements))

    def _offered(self, requirements: NodeRequirements) -> Ints:
        offers = (offer_for(node_info, requirements) for node_info in self.node_infos)
        return np.array([self.rows[each.resource] if each else -1 for each in offers], np.int64)

    def _build_levels(self, label: str, required: bool) -> list[TopologyLevel]:
        return build_levels(with_label(self._order, label, required, self._labels), self.names, self._labels)

    def _vector(self, request: Request) -> Ints:
        vector = np.zeros(len(self.rows) + 1, np.int64)
        for resource, units in request:
            vector[self.rows.get(resource, -1)] = min(units, MAX_AMOUNT + 1)
        return vector

    def _wanted(self, requirements: NodeRequirements) -> Mask:
        exact = [SelectorRequirement(key, "In", (value,)) for key, value in requirements.selector]
        wanted = self.labels.selected(exact) & self.labels.matching(requirements.terms)
        if requirements.model or requirements.memory or requirements.kind:
            wanted &= np.array([has_gpus_for(node_info, requirements) for node_info in self.node_infos], np.bool_)
        return wanted

    def _tolerated(self, tolerations: tuple[Toleration, ...]) -> Mask:
        mask = np.ones(len(self.node_infos), np.bool_)
        mask[[node for node in self._tainted if untolerated_taint(self.node_infos[node].taints, tolerations)]] = False
        return mask


def is_in_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


def untolerated_taint(taints: Sequence[Taint], tolerations: Sequence[Toleration]) -> Taint | None:
    hard = (taint for taint in taints if taint.effect != "PreferNoSchedule")
    return next((taint for taint in hard if not any(each.tolerates(taint) for each in tolerations)), None)


def has_gpus_for(node_info: NodeInfo, requirements: NodeRequirements) -> bool:
    return (
        (not requirements.model or is_model(node_info.gpu_model, requirements.model))
        and (
            not requirements.memory
            or requirements.kind == GpuSharing.SLICE
            or node_info.gpu_memory >= requirements.memory
        )
        and (not requirements.kind or offer_for(node_info, requirements) is not None)
    )


def offer_for(node_info: NodeInfo, requirements: NodeRequirements) -> GpuOffer | None:
    return min(offers_for(node_info, requirements), key=_size, default=None)


def offers_for(node_info: NodeInfo, requirements: NodeRequirements) -> Iterator[GpuOffer]:
    fitting = (each for each in node_info.offers if each.meets(requirements))
    return (each for each in fitting if node_info.fraction(each.resource) <= requirements.largest)


def _size(offer: GpuOffer) -> tuple[int, str]:
    """Orders offers by the gigabytes in a profile's name. By bytes, one model's 1g.10gb exceeds another's 2g.10gb."""
    named = re.search(r"(\d+)gb", offer.name)
    return int(named[1]) if named else offer.memory // 10**9, offer.name


@lru_cache(1024)
def is_model(product: str, choices: str) -> bool:
    """Whether a product is one of the models in `choices`. Whole words are compared, so A10 is not an A100."""
    words = set(re.findall(r"[a-z0-9]+", product.lower()))
    return any(words >= set(re.findall(r"[a-z0-9]+", choice.lower())) for choice in choices.split("|"))
