"""Converts GpuReservations and Maintenances into the scheduler's planned events."""

from collections.abc import Iterable

from controllers.api.gpureservation import GpuReservation
from controllers.api.maintenance import Maintenance, NodeState
from controllers.kube.clock import parse_timestamp
from controllers.scheduling.bookings.conversion import bookings_of
from controllers.scheduling.core.planned import Closing, PlannedEvents, Upcoming


def planned_events(reservations: Iterable[GpuReservation], maintenances: Iterable[Maintenance]) -> PlannedEvents:
    """A maintenance that is paused or has stopped keeps the nodes that are out, and closes no others."""
    closings: dict[str, Closing] = {}
    upcoming: dict[str, Upcoming] = {}
    barred: dict[str, str] = {}
    # Of several maintenances of one node, the one that is due first counts.
    for each in sorted((each for each in maintenances if not each.finished), key=lambda each: -each.spec.due):
        ahead = each.plans_ahead and not each.leaving
        barred |= dict.fromkeys(each.status.barred if ahead else (), each.name)
        for node in each.status.nodes:
            back = None if node.state is NodeState.FAILED else _seconds(node.expected_back_at)
            if node.out:
                closings[node.name] = Closing(each.name, _seconds(node.out_at) or 0.0, back)
            elif node.state is NodeState.WAITING and ahead:
                out = max(each.spec.earliest, _seconds(node.expected_out_at) or 0.0)
                upcoming[node.name] = Upcoming(each.name, each.spec.due, back or each.spec.due, node.wanted, out)
                at = _seconds(node.closes_at)
                if at is not None and (node.name not in closings or at < closings[node.name].at):
                    closings[node.name] = Closing(each.name, at, back)
    return PlannedEvents(bookings_of(reservations), closings, upcoming, barred)


def _seconds(timestamp: str | None) -> float | None:
    return parse_timestamp(timestamp) if timestamp else None
