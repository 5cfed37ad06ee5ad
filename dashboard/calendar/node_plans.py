"""What is planned for each node, for its rows in the `nodes` and `map` feeds."""

from collections import defaultdict
from collections.abc import Iterable

from controllers.api.gpureservation import GpuReservation, ReservationPhase
from controllers.api.maintenance import Maintenance, NodeState
from controllers.kube.clock import parse_timestamp
from dashboard.calendar.rows import is_closing
from dashboard.feeds.registry import Row

LISTED = 4  # of each kind, for one node


class NodeMaintenance(Row):
    """It has no expected times, since those change for all nodes at once."""

    name: str
    state: NodeState
    closing: bool
    kept_empty: bool  # no work starts on it while it is empty
    message: str
    deadline: str


class NodeReservation(Row):
    name: str
    queue: str
    gpus: int  # on this node
    active: bool
    start: str
    end: str


class NodePlans(Row):
    """Each list has the most pressing first."""

    maintenances: list[NodeMaintenance]
    reservations: list[NodeReservation]


def plans_by_node(maintenances: Iterable[Maintenance], reservations: Iterable[GpuReservation]) -> dict[str, NodePlans]:
    found: dict[str, NodePlans] = defaultdict(lambda: NodePlans([], []))
    for maintenance in sorted((each for each in maintenances if not each.finished), key=lambda each: each.spec.due):
        for node in maintenance.status.nodes:
            if node.out or node.state is NodeState.WAITING:
                closing = maintenance.plans_ahead and is_closing(node)
                turn = NodeMaintenance(
                    name=maintenance.name,
                    state=node.state,
                    closing=closing,
                    kept_empty=closing and node.wanted,
                    message=node.message,
                    deadline=maintenance.spec.deadline,
                )
                found[node.name].maintenances.append(turn)
    for reservation in reservations:
        spec = reservation.status.granted or reservation.spec
        active = reservation.status.phase is ReservationPhase.ACTIVE
        for name, gpus in reservation.status.nodes.items() if reservation.holds else ():
            held = NodeReservation(reservation.name, spec.queue, gpus, active, spec.start, spec.end)
            found[name].reservations.append(held)
    for plans in found.values():
        plans.maintenances.sort(key=lambda each: (each.state is NodeState.WAITING, not each.closing))
        plans.reservations.sort(key=lambda each: (parse_timestamp(each.start), each.name))
        del plans.maintenances[LISTED:], plans.reservations[LISTED:]
    return dict(found)
