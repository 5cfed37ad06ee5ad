"""Clears booked GPUs for the work that waits for them, so that it can start when the booking does.

The start is rehearsed on a copy of the state. Each victim of that rehearsal is told to stop one grace period of its own
before the start. No choice is kept between cycles, so a victim is spared if the work stops waiting in time.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from controllers.scheduling.core.access import SHORTEST_LOAN_SECONDS, Access, Promise
from controllers.scheduling.core.claims import claim
from controllers.scheduling.core.cover import Covers
from controllers.scheduling.core.fleet import add_footprint
from controllers.scheduling.core.layout import Mask
from controllers.scheduling.core.model import Admission, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.planned import Booking, ends_by
from controllers.scheduling.core.queues import QueueIterator, may_start
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.tenancy import booked_gpus, running_on
from controllers.scheduling.core.topology import Ints

LEAD_SECONDS = 2.0  # for the cycle's interval, and for the pods' deletion to begin
SLACK_SECONDS = 10.0  # nobody else is evicted in place of a pod that will have stopped this soon after the start


class Notice(NamedTuple):
    """A victim that must be told to stop now."""

    victim: RunningWorkload
    booking: Booking | None  # None if it gives way for time-sharing
    claimant: str  # the id of the workload that waits for its GPUs


@dataclass
class Clearance:
    promises: list[Promise] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)


def clear_ahead(state: SchedulingState, covers: Covers, now: float, ageing: float) -> Clearance:
    """What must be done now for the bookings that are about to start."""
    clearance = Clearance()
    coming = {(each.queue, each.start): each for each in state.planned.bookings if each.start > now}
    waiting = {line[0].queue for line in state.lines.values()} if coming else set()
    wanted = [each for each in coming.values() if each.queue in waiting]
    if not wanted:
        return clearance
    lead = _lead(state)
    told: set[str] = set()
    near = [each for each in wanted if each.start < now + lead]
    for booking, admissions in _rehearse(state, [*_still_waiting(state, near, now), *near], now, ageing):
        if booking.is_active(now):
            continue
        room = np.zeros_like(state.fleet.free)
        for admission in admissions:
            placement = admission.placement
            add_footprint(room, state.fleet.footprint(admission.workload.gang, placement.nodes, placement.resources), 1)
            for victim in filter(None, (state.running.get(each.workload.id) for each in admission.victims)):
                due = now >= booking.start - victim.workload.grace - LEAD_SECONDS
                # Work within a booking of its own is left alone until that has ended.
                if due and victim.preemptible and not covers.is_inside(victim) and victim.workload.id not in told:
                    told.add(victim.workload.id)
                    clearance.notices.append(Notice(victim, booking, admission.workload.id))
        if admissions:
            clearance.promises.append(Promise(booking, frozenset(each.workload.id for each in admissions), room))
    return clearance


def rehearsed_from(state: SchedulingState, now: float) -> float:
    """When `clear_ahead` begins to act for the next booking. That is in the past while it does."""
    start = min((each.start for each in state.planned.bookings if each.start > now), default=math.inf)
    return start - _lead(state) if start < math.inf else start


def _lead(state: SchedulingState) -> float:
    workloads = [*(line[0] for line in state.lines.values()), *(each.workload for each in state.running.values())]
    return max((each.grace for each in workloads), default=0.0) + SHORTEST_LOAN_SECONDS


def _still_waiting(state: SchedulingState, near: Sequence[Booking], now: float) -> list[Booking]:
    """The active bookings of the same nodes whose work has room held, on which the near ones must not count."""
    held = {line[0].queue for line in state.lines.values() if line[0].id in state.carry_over.held_since}
    nodes = {node for each in near for node in each.nodes}
    active = (each for each in state.planned.bookings if each.is_active(now))
    return [each for each in active if each.queue in held and not nodes.isdisjoint(each.nodes)]


def _rehearse(
    present: SchedulingState, bookings: Sequence[Booking], now: float, ageing: float
) -> Iterator[tuple[Booking, list[Admission]]]:
    """The admissions that each booking would bring about. They follow each other, so no room is counted on twice."""
    if not bookings:
        return
    state = present.copy()
    concerned = (
        each
        for each in state.planned.bookings
        if any(each.queue == other.queue and each.is_active(other.start) for other in bookings)
    )
    booked = booked_gpus(state.fleet.layout, concerned) > 0
    for booking in sorted(bookings, key=lambda each: each.start):
        at = max(booking.start, now)
        _advance(state, at, booked)
        admissions = list(_start(state, booking, at, booked, _delays(present, booking, now), ageing))
        for admission in admissions:
            state.withdraw(admission.workload)
        yield booking, admissions


class _Delays(NamedTuple):
    """What would make a booking's work start late."""

    room: Ints  # of pods that are stopping, and will not have stopped by then
    spared: set[str]  # running workloads that could no longer stop in time, or that must not go in another's place


def _delays(present: SchedulingState, booking: Booking, now: float) -> _Delays:
    room = np.zeros_like(present.fleet.free)
    for gone, footprint in present.departures:
        if gone > booking.start + SLACK_SECONDS:
            add_footprint(room, footprint, 1)
    borrowers = (present.running[key].workload for key in present.carry_over.borrowers)
    prompt = {
        each.id
        for each in borrowers
        if now + each.grace <= booking.start and each.requeueable and each.queue != booking.queue
    }
    return _Delays(room, present.running.keys() - prompt)


def _advance(state: SchedulingState, at: float, booked: Mask) -> None:
    fleet = state.fleet
    before = fleet.free.copy()
    for running in [each for each in state.running.values() if ends_by(each, at)]:
        state.finish(running.workload.id)
    state.release()
    # Room that comes free on other nodes meanwhile goes to whoever is next.
    fleet.free = np.where(booked, fleet.free, before)
    for running in [each for each in running_on(state, booked) if not each.preemptible]:
        state.settle(running.workload.id)


def _start(
    state: SchedulingState, booking: Booking, at: float, booked: Mask, delays: _Delays, ageing: float
) -> Iterator[Admission]:
    covers = Covers(state, at)
    lines = (line for line in state.lines.values() if line[0].queue == booking.queue and may_start(line[0], state))
    limit = state.limit(booking.queue)
    for entry in (entries := QueueIterator(state, lines, at, ageing)):
        workload = entry.workload
        if limit is not None and state.usage[workload.queue] + state.charge(workload) > limit:
            continue
        if admission := _claim(workload, state, covers, booked, delays, at):
            for victim in admission.victims:
                state.finish(victim.workload.id)
            running = RunningWorkload(workload, admission.placement.nodes, at, False, admission.placement.resources)
            state.start(running)
            covers.started(running, admission.victims)
            entries.again(entry)
            yield admission


def _claim(
    workload: WorkloadInfo, state: SchedulingState, covers: Covers, booked: Mask, delays: _Delays, at: float
) -> Admission | None:
    """A way to start on time if there is one, and otherwise a way to start late."""
    free = state.fleet.free
    prompt = free - np.clip(free, 0, delays.room)
    # Others may take what is free elsewhere at any moment, so only a gang that needs that counts on it.
    ways = (prompt * booked, delays.spared), (free * booked, set[str]()), (free, set[str]())
    claims = (claim(workload, state, covers, Access(state, at), room, at, spared) for room, spared in ways)
    return next((each.admission for each in claims if each), None)
