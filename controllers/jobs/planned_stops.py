"""Names a maintenance as the cause of the attempts that its drains end."""

from collections.abc import Callable, Iterable

from controllers.api.maintenance import maintenance_of
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.jobs.worker_pods import LivenessOf
from controllers.kube.objects import Node
from controllers.nodes.liveness.heartbeat import Liveness


def stopped_by(maintenance: str, node: str) -> AttemptEnd:
    return AttemptEnd(EndReason.MAINTENANCE, f"{node} is being drained for the maintenance {maintenance}")


def attributed(
    ending: AttemptEnd, nodes: Iterable[str], node_of: Callable[[str], Node | None], liveness: LivenessOf
) -> AttemptEnd:
    """The ending of an attempt on these nodes, as a maintenance's if one has taken any of them out.

    If another of its nodes has died or left, it has still ended by that.
    """
    if ending.reason not in (EndReason.NODE_LOST, EndReason.WORKER_LOST):
        return ending
    planned = {node: maintenance_of(node_of(node)) for node in nodes}
    if any(not name and liveness(node) in (None, Liveness.DEAD) for node, name in planned.items()):
        return ending
    return next((stopped_by(name, node) for node, name in planned.items() if name), ending)
