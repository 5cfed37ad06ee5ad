"""What a gang counts for in a queue that counts shares and slices as their fractions of a card.

The fraction depends on the node, so it is known only for a gang that has been placed. Until then, a gang that asks for
a kind of GPU counts as the smallest part that would suit it, and is given only parts that its quota covers. Any other
gang takes whatever a node calls by the name that it requests, and counts as the largest such part.
"""

from dataclasses import replace
from functools import cached_property, lru_cache

from controllers.kube.objects import Toleration
from controllers.scheduling.core.fleet import Footprint
from controllers.scheduling.core.layout import NodeLayout, Request, offers_for
from controllers.scheduling.core.model import GPU, Gang, NodeRequirements, PodSetInfo
from controllers.util.cards import GpuCount


class Charges:
    """For one layout. It works nothing out until it is asked."""

    def __init__(self, layout: NodeLayout) -> None:
        self._layout = layout
        self._sizes = lru_cache(1024)(self._find_sizes)

    def of_placed(self, footprint: Footprint) -> GpuCount:
        layout = self._layout
        return sum(
            int(need[row]) * count * layout.node_infos[node].fraction(resource)
            for nodes, workers, need in footprint
            for resource, row in self._rows.items()
            if need[row]
            for node, count in zip(nodes.tolist(), workers.tolist(), strict=True)
        )

    def of_waiting(self, gang: Gang) -> GpuCount:
        return sum(each.workers * self._of_worker(each) for each in gang.pod_sets)

    def narrowed(self, gang: Gang, left: GpuCount) -> Gang:
        """The gang, kept to the parts with which it counts for at most `left`, or failing that to the smallest."""
        worker = gang.pod_sets[0]
        sizes = self._sizes_for(worker).get(GPU, ()) if worker.requirements.kind else ()
        if len(sizes) < 2:
            return gang
        spare = left - self.of_waiting(gang)
        covered = (size for size in sizes if worker.workers * worker.gpus * (size - sizes[0]) <= spare)
        if (largest := max(covered, default=sizes[0])) == sizes[-1]:
            return gang
        return replace(gang, pod_sets=(replace(worker, requirements=worker.requirements._replace(largest=largest)),))

    def _of_worker(self, pod_set: PodSetInfo) -> GpuCount:
        sizes = self._sizes_for(pod_set)
        if not sizes:  # no node suits it
            return 0 if pod_set.parts else pod_set.gpus
        choosy = bool(pod_set.requirements.kind)
        asked = dict(pod_set.request)
        return sum(asked[name] * each[0 if choosy and name == GPU else -1] for name, each in sizes.items())

    def _sizes_for(self, pod_set: PodSetInfo) -> dict[str, list[GpuCount]]:
        gpus = tuple(each for each in pod_set.request if each[0] in self._rows)
        return self._sizes(gpus, pod_set.requirements, pod_set.tolerations) if gpus else {}

    def _find_sizes(
        self, request: Request, requirements: NodeRequirements, tolerations: tuple[Toleration, ...]
    ) -> dict[str, list[GpuCount]]:
        """For each of these resources, the parts of a card that it is on the nodes that suit them, smallest first."""
        layout = self._layout
        sizes: dict[str, set[GpuCount]] = {}
        suited = layout.wanted(requirements) & layout.tolerated(tolerations)
        for node_info in map(layout.node_infos.__getitem__, suited.nonzero()[0].tolist()):
            for resource, units in request:
                offered = [resource]
                if resource == GPU and requirements.kind:
                    offered = [each.resource for each in offers_for(node_info, requirements)]
                elif resource == GPU and units > 1 and not node_info.whole_gpus:
                    continue
                for name in offered:
                    if node_info.allocatable.get(name, 0) >= units:
                        sizes.setdefault(resource, set()).add(node_info.fraction(name))
        return {resource: sorted(each) for resource, each in sizes.items()}

    @cached_property
    def _rows(self) -> dict[str, int]:
        """The rows of the resources that are cards, or parts of cards."""
        named = {GPU}.union(*(node_info.fractions for node_info in self._layout.node_infos))
        return {resource: row for resource, row in self._layout.rows.items() if resource in named}
