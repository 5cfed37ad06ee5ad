"""Annotates the nodes that reservations hold, so that autoscalers, machine pools and sharing leave them alone."""

from collections.abc import Callable, Iterable

from controllers.api.gpureservation import RESERVED_FOR, GpuReservation
from controllers.api.names import GROUP
from controllers.cache import ClusterCache
from controllers.kube.client import Client
from controllers.kube.controller import Controller
from controllers.kube.objects import Node
from controllers.kube.resources import NODES

# These keep Cluster Autoscaler and Karpenter from removing a node that is idle.
KEEP = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")
ADDED = f"{GROUP}/reserved-added"  # which of those were ours to add, and so are ours to remove


def annotation_changes(node: Node, reservations: Iterable[str]) -> dict[str, str | None]:
    """The annotations to set, or to remove where the value is None."""
    present = node.metadata.annotations
    ours = [key for key in KEEP if key in present.get(ADDED, "").split(",")]
    wanted: dict[str, str | None] = dict.fromkeys([RESERVED_FOR, ADDED, *ours])
    if names := ",".join(sorted(reservations)):
        ours = [key for key in KEEP if key in ours or key not in present]
        wanted = {RESERVED_FOR: names, ADDED: ",".join(ours) or None, **dict.fromkeys(ours, "true")}
    return {key: value for key, value in wanted.items() if present.get(key) != value}


class ReservedNodeController:
    def __init__(self, client: Client, cluster: ClusterCache, enabled: Callable[[], bool]) -> None:
        self._client = client
        self._nodes = cluster.nodes
        self._by_node = cluster.reservations.store.key_index(lambda each: tuple(each.status.nodes))
        self._marked = cluster.nodes.store.view(lambda node: RESERVED_FOR in node.metadata.annotations)
        self._reservations = cluster.reservations.store
        self.controller = Controller("reserved-nodes", self.reconcile, enabled)
        cluster.nodes.store.listen(self._node_changed)
        cluster.reservations.store.listen(self._reservation_changed)

    def resync(self) -> None:
        for node in self._marked.values():
            self.controller.add(node.name)
        for reservation in self._reservations.values():
            self._reservation_changed(None, reservation)

    def reconcile(self, name: str) -> None:
        node = self._nodes.store.get(name)
        if node and (changes := annotation_changes(node, self._by_node[name])):
            metadata = {"resourceVersion": node.metadata.resource_version, "annotations": changes}
            self._nodes.assume(self._client.patch(NODES, name, {"metadata": metadata}))

    def _node_changed(self, _old: Node | None, new: Node | None) -> None:
        if new and (RESERVED_FOR in new.metadata.annotations or self._by_node[new.name]):
            self.controller.add(new.name)

    def _reservation_changed(self, old: GpuReservation | None, new: GpuReservation | None) -> None:
        for name in {node for each in (old, new) if each for node in each.status.nodes}:
            self.controller.add(name)
