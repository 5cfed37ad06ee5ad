"""Which nodes a maintenance has, and why it cannot be carried out."""

from collections.abc import Callable, Iterable

from controllers.api.maintenance import MAX_NODES, Maintenance, MaintenanceSpec, NodeState
from controllers.kube.objects import Node
from controllers.util.problem import Problem
from controllers.util.times import time_in_words
from controllers.util.words import some


def selected(spec: MaintenanceSpec, nodes: Iterable[Node], has_gpus: Callable[[Node], bool]) -> list[str]:
    named = set(spec.nodes)
    wanted = (spec.node_selector or {}).items()
    matching = (node for node in nodes if wanted <= node.metadata.labels.items())
    return sorted(node.name for node in matching if (node.name in named if named else wanted or has_gpus(node)))


def problems(spec: MaintenanceSpec, chosen: list[str], known: Iterable[str], created: float) -> list[Problem]:
    """Why a maintenance that was made at `created` must touch no node."""
    found = []
    if unknown := sorted(set(spec.nodes).difference(known)):
        found.append(Problem("spec.nodes", f"there is no node called {some(unknown)}"))
    elif not chosen:
        labels = ",".join(f"{key}={value}" for key, value in (spec.node_selector or {}).items())
        among = " of those that are named" if spec.nodes else ""
        found.append(Problem("spec.nodeSelector", f"{labels} matches no node{among}" if labels else "no node has GPUs"))
    elif len(chosen) > MAX_NODES:
        many = f"matches {len(chosen):,} nodes, and a maintenance takes at most {MAX_NODES:,}"
        found.append(Problem("spec.nodeSelector", many))
    if spec.due <= created:
        found.append(Problem("spec.deadline", f"{time_in_words(spec.due)} has already passed"))
    return found


def claimed_nodes(maintenance: Maintenance) -> set[str]:
    """The nodes that count against its limit. One that is done still does, so no other maintenance may take it out."""
    if maintenance.finished:
        return set()
    return {each.name for each in maintenance.status.nodes if each.state is not NodeState.SKIPPED}
