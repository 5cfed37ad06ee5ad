"""Works out what reservations and maintenance have to do with a workload's wait, and which time limit would end it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from controllers.scheduling.core import reasons as r
from controllers.scheduling.core.access import Access
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.layout import Mask
from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.core.planned import Booking, Closing, stopped_by
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.tenancy import booked_gpus
from controllers.scheduling.explain.remedies import TimeLimit

EVENTS_SHOWN = 2  # of each kind
LIMITS_TRIED = 8
# A suggested limit is a whole number of the largest of these of which it has at least three.
_STEPS = (3600, 600, 60, 5)


def planned_obstacles(
    workload: WorkloadInfo, state: SchedulingState, access: Access, now: float, among: Mask
) -> tuple[r.PlannedObstacle, ...]:
    """The events that keep the workload from any of these nodes, soonest first."""
    layout = state.fleet.layout
    promised = [each.booking for each in access.promised_to_others(workload)]
    bookings = {each.name: each for each in (*access.kept_from(workload), *promised)}.values()
    booked = [
        _booked(each, gpus, now, claimed=each in promised)
        for each in sorted(bookings, key=lambda each: (each.start, each.name))
        if (gpus := int(booked_gpus(layout, [each])[among].sum()))
    ]
    return *booked[:EVENTS_SHOWN], *_maintained(workload, state, access, now, among)[:EVENTS_SHOWN]


def nodes_that_suit(workload: WorkloadInfo, fleet: Fleet) -> Mask:
    gang = workload.gang
    layout = fleet.layout
    slots = (fleet.slots(layout.allocatable, each, layout.allows(gang, each)) for each in gang.pod_sets)
    suits: Mask = np.logical_or.reduce([each > 0 for each in slots])
    return suits


def own_booking(workload: WorkloadInfo, state: SchedulingState, now: float, among: Mask) -> r.OwnBooking | None:
    """The first booking of the workload's own queue that has any of these nodes."""
    own = (each for each in state.planned.bookings if each.queue == workload.queue and each.end > now)
    useful = (each for each in own if workload.gang.gpus and booked_gpus(state.fleet.layout, [each])[among].any())
    if first := min(useful, key=lambda each: (each.start, each.name), default=None):
        used = min(first.gpus, state.covered_in.get(workload.queue, 0)) if first.is_active(now) else None
        return r.OwnBooking(
            first.name, first.gpus, first.start, first.end, used, first.gpus - sum(first.nodes.values())
        )
    return None


def time_limits(workload: WorkloadInfo, state: SchedulingState, now: float) -> Iterator[TimeLimit]:
    """Round limits with which the workload would stop just before an event that it now runs into, longest first."""
    planned = state.planned
    starts = (each.start for each in planned.bookings if each.queue != workload.queue)
    times = {*starts, *(each.at for each in planned.closings.values())}
    ahead = sorted(at for at in times if now < at < stopped_by(workload, now))
    for at in reversed(ahead[:LIMITS_TRIED]):
        left = at - now - workload.grace
        left -= min(left / 10, 120)  # so that the advice still holds when it is taken
        step = next((each for each in _STEPS if left >= 3 * each), _STEPS[-1])
        if (seconds := int(left // step * step)) > 0:
            yield TimeLimit(seconds, begun=workload.expires is not None, ends_by=at - workload.grace)


def _booked(booking: Booking, gpus: int, now: float, *, claimed: bool) -> r.BookedGpus:
    return r.BookedGpus(booking.name, booking.queue, gpus, booking.start, booking.end, booking.is_active(now), claimed)


def _maintained(
    workload: WorkloadInfo, state: SchedulingState, access: Access, now: float, among: Mask
) -> list[r.MaintainedNodes]:
    planned = state.planned
    fleet = state.fleet
    found: dict[tuple[str, r.Upkeep], r.MaintainedNodes] = {}
    for node in (access.closed_to(workload) & among).nonzero()[0].tolist():
        name = fleet.layout.names[node]
        event = planned.closings.get(name) or planned.upcoming[name]
        at = event.at if isinstance(event, Closing) else None
        if at is not None and at < max(stopped_by(workload, now), now):
            stage = r.Upkeep.CLOSING if at > now else r.Upkeep.OUT
        else:
            stage = r.Upkeep.BARRED if planned.barred.get(workload.id) == event.maintenance else r.Upkeep.NEXT
        if old := found.get(key := (event.maintenance, stage)):
            back = None if old.back is None or event.back is None else max(old.back, event.back)
            found[key] = replace(old, nodes=(*old.nodes, name), at=min(old.at, at or now), back=back)
        else:
            found[key] = r.MaintainedNodes(event.maintenance, stage, (name,), at or now, event.back)
    return sorted(found.values(), key=lambda each: (each.at, each.maintenance))
