"""Making, editing and cancelling GpuReservations. One that cannot be honoured is refused before anything is written."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from controllers.actions import objects
from controllers.actions.objects import EditableKind, ObjectChange
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, note
from controllers.actions.scheduler_state import list_optional, read_state
from controllers.api.gpureservation import GPU_RESERVATIONS, GpuReservation, ReservationSpec
from controllers.api.maintenance import MAINTENANCES
from controllers.kube.client import Client
from controllers.kube.errors import NotFound
from controllers.kube.objects import ObjectMeta
from controllers.scheduling.bookings.conflicts import period
from controllers.scheduling.bookings.conversion import bookings_of
from controllers.scheduling.bookings.lifecycle import settle
from controllers.scheduling.core.planned import Booking, ends_by
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.tenancy import booked_gpus, cards_of, running_on
from controllers.scheduling.planned_input import planned_events
from controllers.util.problem import Problem
from controllers.util.times import parse_time, rfc3339, time_in_words
from controllers.util.words import capital, count, job_name, some

RESERVATION = EditableKind(GPU_RESERVATIONS, "reservation")
LATE_SECONDS = 300.0  # a start that is longer ago than this is probably a mistake


def reservations(client: Client) -> list[GpuReservation]:
    try:
        return client.list(GPU_RESERVATIONS)
    except NotFound:
        raise objects.not_installed(RESERVATION) from None


def plan(client: Client, wanted: ObjectChange) -> ActionPlan:
    """Create, edit or cancel a reservation. Its times may be anything that `parse_time` reads."""
    now = time.time()
    wanted = dataclasses.replace(
        wanted, spec=None if wanted.spec is None else _normalised(wanted.spec, now), kind=RESERVATION
    )
    trial = _Trial(client, wanted.name, now)
    change = objects.plan(client, wanted, lambda _client, outcome: trial.effects(outcome))
    effects = change.preview.effects  # which refuses what the CRD would, and what cannot be honoured

    def act(reason: str, by: str) -> ActionOutcome:
        outcome = change.act(reason, by)
        if wanted.verb == "create":
            trial.withdraw_if_overtaken()
        if wanted.verb == "delete":
            return dataclasses.replace(outcome, message=f"the reservation {wanted.name} is cancelled")
        if not (booking := trial.booking):
            return outcome
        message = f"{outcome.message}: {count(booking.gpus, 'GPU')} for the queue {booking.queue} {period(booking)}"
        return dataclasses.replace(outcome, message=message, warnings=(*outcome.warnings, *trial.warnings))

    return ActionPlan(lambda: effects, act)


def _normalised(spec: dict[str, Any], now: float) -> dict[str, Any]:
    """The spec with its times in RFC 3339, and without the inputs that were left empty."""
    spec = {field: value for field, value in spec.items() if value not in ("", [], {})}
    problems = []
    for field in ("start", "end"):
        try:
            if isinstance(typed := spec.get(field), str):
                spec[field] = rfc3339(parse_time(typed, now=now))
        except ValueError as error:
            problems.append(Problem(f"spec.{field}", str(error)))
    if problems:
        raise Refused(problems)
    return spec


class _Trial:
    """What the scheduler would make of one change, worked out with its own functions."""

    def __init__(self, client: Client, name: str, now: float) -> None:
        self._client = client
        self._name = name
        self._now = now
        self.booking: Booking | None = None
        self.warnings: list[str] = []

    @cached_property
    def _existing(self) -> dict[str, GpuReservation]:
        return {each.name: each for each in reservations(self._client)}

    def effects(self, outcome: ActionOutcome) -> list[Effect]:
        """Raises Refused if the reservation could not be honoured."""
        state = self._read()
        old = self._existing.get(self._name)
        if outcome.after is None:
            return [effect for each in bookings_of([old] if old else []) for effect in self._released(each, state)]
        spec = msgspec.convert(outcome.after["spec"], ReservationSpec)
        new = old or GpuReservation(ObjectMeta(self._name))
        new = replace(new, spec=spec, metadata=replace(new.metadata, generation=new.metadata.generation + 1))
        settled = settle((self._existing | {self._name: new}).values(), state, self._now)
        if conflict := settled.conflicts.get(self._name):
            raise Refused([conflict], 400 if conflict.field == "spec.end" else 409)
        self.booking = booking = next(each for each in state.planned.bookings if each.name == self._name)
        if not old and booking.start < self._now - LATE_SECONDS:
            self.warnings.append(f"its start, {time_in_words(booking.start)}, has passed, so it begins at once")
        self.warnings += _guarantees_at_risk(booking, state)
        return [*self._held(booking, state), *(note(f"{capital(each)}.") for each in self.warnings)]

    def withdraw_if_overtaken(self) -> None:
        """Delete the new reservation and refuse, if one that was made at the same moment has got its GPUs."""
        found = {each.name: each for each in reservations(self._client)}
        others = (each for name, each in found.items() if name != self._name)
        if all(each.name in self._existing and each.spec == self._existing[each.name].spec for each in others):
            return
        if conflict := settle(found.values(), self._read(), time.time()).conflicts.get(self._name):
            self._client.delete(GPU_RESERVATIONS, found[self._name])
            raise Refused([conflict], 409)

    def _read(self) -> SchedulingState:
        state = read_state(self._client, self._now)
        state.plan(planned_events((), list_optional(self._client, MAINTENANCES)))
        return state

    def _held(self, booking: Booking, state: SchedulingState) -> Iterator[Effect]:
        gpus = count(sum(booking.nodes.values()), "GPU")
        where = f"{count(len(booking.nodes), 'node')} ({some(sorted(booking.nodes))})"
        hours = booking.gpus * (booking.end - max(booking.start, self._now)) / 3600
        yield note(f"Holds {gpus} on {where} for the queue {booking.queue} {period(booking)}: {hours:,.1f} GPU-hours.")
        if booking.start > self._now:
            yield note("Until then, other queues' work starts on them only if it will end in time or may be preempted.")
        lasting = [
            each.workload
            for each in running_on(state, booked_gpus(state.fleet.layout, [booking]) > 0)
            if each.workload.queue != booking.queue
            and each.workload.gang.main.gpus
            and not ends_by(each, booking.start)
        ]
        if lasting:
            names = some(sorted(job_name(each.id) for each in lasting), 5)
            yield note(f"Evicts nobody by itself. If the queue asks for its GPUs, that may preempt {names}.")

    def _released(self, booking: Booking, state: SchedulingState) -> Iterator[Effect]:
        yield note(
            f"Gives up {count(sum(booking.nodes.values()), 'GPU')} of the queue {booking.queue} {period(booking)}."
        )
        there = running_on(state, booked_gpus(state.fleet.layout, [booking]) > 0)
        own = sorted(job_name(each.workload.id) for each in there if each.workload.queue == booking.queue)
        if own and booking.is_active(self._now):
            yield note(f"Stops no job. From now on, {some(own, 5)} may be preempted like any other work.")


def _guarantees_at_risk(booking: Booking, state: SchedulingState) -> Sequence[str]:
    total = int(cards_of(state.fleet.layout).total.sum())
    promised = sum(each.guaranteed for name, each in state.queues.items() if name != booking.queue)
    if not promised or booking.gpus + promised <= total:
        return ()
    left = f"it leaves {total - booking.gpus:,} of the cluster's {count(total, 'GPU')}"
    return [f"{left} for other queues' guarantees of {promised:,}, so their work may have to wait"]
