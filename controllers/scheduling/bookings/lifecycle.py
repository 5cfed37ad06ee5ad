"""Decides every GpuReservation's status. The scheduler and the actions' previews both use it.

What has been granted is mended first. New and edited specs are then judged from the oldest on, each against all that is
held by then, so no GPU is granted twice.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec

from controllers.api.gpureservation import GpuReservation, ReservationPhase, ReservationSpec, ReservationStatus
from controllers.scheduling.bookings import allotment, conflicts
from controllers.scheduling.bookings.conversion import booking_of, bookings_of
from controllers.scheduling.bookings.supply import Supply
from controllers.scheduling.core.cover import Covers
from controllers.scheduling.core.planned import Booking
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.topology import Ints
from controllers.util.problem import Problem
from controllers.util.times import time_in_words
from controllers.util.words import count, some


@dataclass(frozen=True)
class Settlement:
    statuses: dict[str, ReservationStatus]  # by name, in the order in which they must be stored
    conflicts: dict[str, Problem]  # of the specs that were judged and cannot be honoured


def is_open(reservation: GpuReservation) -> bool:
    """Whether its status may yet change without an edit."""
    return reservation.status.phase is not ReservationPhase.ENDED or _is_edited(reservation)


def settle(
    reservations: Iterable[GpuReservation], state: SchedulingState, now: float, *, thorough: bool = True
) -> Settlement:
    """Decide, and change the state's bookings to match.

    Unless it is `thorough`, it leaves out what can wait: trying refused specs again, and moves to better nodes.
    """
    oldest_first = sorted(
        (each for each in reservations if is_open(each) and not each.metadata.deletion_timestamp), key=_age
    )
    return _Settler(oldest_first, state, now, thorough).run()


def _is_edited(reservation: GpuReservation) -> bool:
    return reservation.status.observed_generation != reservation.metadata.generation


def _age(reservation: GpuReservation) -> tuple[str, int, str]:
    """A creation time has no fraction. Until a status is written, the resourceVersion orders those of one second."""
    meta = reservation.metadata
    unseen = reservation.status.phase is ReservationPhase.PENDING
    return meta.creation_timestamp or "9", int(meta.resource_version or 0) if unseen else 0, meta.name


def _asks_no_more(new: Booking, old: Booking, now: float) -> bool:
    within = max(old.start, now) <= max(new.start, now) and new.end <= old.end
    return within and (new.queue, new.probe) == (old.queue, old.probe) and new.gpus <= old.gpus


class _Settler:
    def __init__(self, reservations: list[GpuReservation], state: SchedulingState, now: float, thorough: bool) -> None:
        self._reservations = reservations
        self._state = state
        self._now = now
        self._thorough = thorough
        self._held = {each.name: each for each in bookings_of(reservations) if each.end > now}
        self._granted = {each.name: each.status.granted for each in reservations if each.name in self._held}
        self._conflicts: dict[str, Problem] = {}
        self._publish()

    def run(self) -> Settlement:
        holding = [each.name for each in self._reservations if each.name in self._held]
        # Where a node has too few GPUs left for all its bookings, the youngest loses them.
        for name in reversed(holding):
            self._hold(self._held[name], self._supply(self._held[name]).held)
        for name in holding:
            self._hold(self._held[name], allotment.mend(self._supply(self._held[name]), thorough=self._thorough))
        decided = dict.fromkeys(holding)
        for each in self._reservations:
            if _is_edited(each) or (self._thorough and each.status.conflict):
                self._judge(each)
                decided.pop(each.name, None)
            decided.setdefault(each.name)
        by_name = {each.name: each for each in self._reservations}
        return Settlement({name: self._status(by_name[name]) for name in decided}, self._conflicts)

    def _judge(self, reservation: GpuReservation) -> None:
        name = reservation.name
        old = self._held.get(name)
        try:
            booking = booking_of(name, reservation.spec, old.nodes if old else {})
        except ValueError as error:  # only a loosened CRD lets such a time in
            self._conflicts[name] = Problem("spec", str(error))
            return
        if booking.end <= self._now:
            self._conflicts[name] = Problem("spec.end", f"its end, {time_in_words(booking.end)}, has passed")
            self._granted.pop(name, None)
            self._held.pop(name, None)
            self._publish()
        elif isinstance(outcome := self._allot(booking, old, reservation.spec), Problem):
            self._conflicts[name] = outcome
        else:
            self._granted[name] = reservation.spec
            self._hold(booking, outcome)

    def _allot(self, booking: Booking, old: Booking | None, spec: ReservationSpec) -> Ints | Problem:
        supply = self._supply(booking)
        if old and _asks_no_more(booking, old, self._now):
            return allotment.mend(supply, thorough=False)
        if problem := conflicts.queue_conflict(booking, supply.others, self._state):
            return problem
        cleared = old is not None and old.queue == booking.queue and max(old.start, self._now) <= supply.start
        gpus = allotment.grant(supply, cleared=cleared)
        return conflicts.shortage(supply, spec) if gpus is None else gpus

    def _supply(self, booking: Booking) -> Supply:
        others = [each for each in self._held.values() if each.name != booking.name]
        return Supply(self._state, booking, others, self._now)

    def _hold(self, booking: Booking, gpus: Ints) -> None:
        names = self._state.fleet.layout.names
        booking = replace(booking, nodes={names[node]: int(gpus[node]) for node in gpus.nonzero()[0]})
        if self._held.get(booking.name) != booking:
            self._held[booking.name] = booking
            self._publish()

    def _publish(self) -> None:
        self._state.plan(replace(self._state.planned, bookings=tuple(self._held.values())))
        Covers(self._state, self._now)

    def _status(self, reservation: GpuReservation) -> ReservationStatus:
        old = reservation.status
        name = reservation.name
        judged = _is_edited(reservation) or (self._thorough and old.conflict)
        problem = self._conflicts.get(name)
        conflict = problem.message if problem else "" if judged else old.conflict
        status = ReservationStatus(observed_generation=reservation.metadata.generation, conflict=conflict)
        if booking := self._held.get(name):
            short = booking.gpus - sum(booking.nodes.values())
            return msgspec.structs.replace(
                status,
                phase=ReservationPhase.ACTIVE if booking.is_active(self._now) else ReservationPhase.SCHEDULED,
                message=self._holding(booking, short, conflict),
                granted=self._granted[name],
                nodes=dict(booking.nodes),
                short=short,
            )
        if (problem and problem.field == "spec.end") or not conflict:
            message = "it has ended" if old.granted else "it ended without having held any GPUs"
            return msgspec.structs.replace(
                status, phase=ReservationPhase.ENDED, message=message, granted=old.granted, conflict=""
            )
        return msgspec.structs.replace(
            status, phase=ReservationPhase.REFUSED, message=f"cannot be honoured: {conflict}"
        )

    def _holding(self, booking: Booking, short: int, conflict: str) -> str:
        held = f"{booking.gpus - short:,} of its " * bool(short) + count(booking.gpus, "GPU")
        where = f" on {some(sorted(booking.nodes))}" * bool(booking.nodes)
        parts = [f"holds {held}{where} for the queue {booking.queue} {conflicts.period(booking)}"]
        if short:
            parts += ["nothing can replace the rest yet", *conflicts.causes(self._supply(booking))]
        if problem := conflicts.queue_conflict(booking, (), self._state):
            parts.append(f"the queue cannot use them all: {problem.message}")
        if conflict:
            parts.append(f"its edit cannot be honoured, and is not in force: {conflict}")
        return "; ".join(parts)
