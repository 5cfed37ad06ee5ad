"""Stores each GpuReservation's status.

This runs on the scheduler's thread before each cycle, so nothing is admitted to GPUs that are being granted.
"""

from functools import partial

from controllers.api.gpureservation import GPU_RESERVATIONS, GpuReservation, ReservationPhase, ReservationStatus
from controllers.cache import ClusterCache
from controllers.kube.client import Client
from controllers.kube.controller import run_logged
from controllers.kube.events import EventRecorder
from controllers.scheduling.bookings.lifecycle import is_open, settle
from controllers.scheduling.cache import SchedulerCache
from controllers.scheduling.core.state import SchedulingState

THOROUGH_SECONDS = 5.0


class ReservationWriter:
    def __init__(
        self, client: Client, cluster: ClusterCache, scheduler_cache: SchedulerCache, events: EventRecorder
    ) -> None:
        self._client = client
        self._informer = cluster.reservations
        self._scheduler_cache = scheduler_cache
        self._events = events
        self._open = cluster.reservations.store.view(is_open)
        self._seen: set[tuple[str, int]] = set()
        self._thorough_at = 0.0

    @property
    def has_work(self) -> bool:
        return bool(len(self._open))

    def settle(self, state: SchedulingState, now: float) -> None:
        """Bring the reservations up to date, and leave the state with the bookings that are on record."""
        if reservations := {each.name: each for each in self._open.values()}:
            # A failure here must not stop the scheduling of everybody's work.
            run_logged("settling the reservations", partial(self._settle, reservations, state, now))
            state.plan(self._scheduler_cache.planned())

    def _settle(self, reservations: dict[str, GpuReservation], state: SchedulingState, now: float) -> None:
        seen = {(each.metadata.uid, each.metadata.generation) for each in reservations.values()}
        thorough = seen != self._seen or now >= self._thorough_at
        if thorough:
            self._seen, self._thorough_at = seen, now + THOROUGH_SECONDS
        for name, status in settle(reservations.values(), state, now, thorough=thorough).statuses.items():
            # A later status may count on GPUs that this one gives up.
            if status != reservations[name].status and not run_logged(
                f"the reservation {name}", partial(self._store, reservations[name], status)
            ):
                break

    def _store(self, reservation: GpuReservation, status: ReservationStatus) -> None:
        self._informer.assume(self._client.write_status(GPU_RESERVATIONS, reservation, status))
        old = reservation.status
        record = partial(self._events.record, GPU_RESERVATIONS, reservation)
        if status.phase is not old.phase:
            record(status.phase.value, status.message, warning=status.phase is ReservationPhase.REFUSED)
        elif status.short > old.short:
            record("Short", status.message, warning=True)
        elif status.conflict and status.observed_generation != old.observed_generation:
            record("EditRefused", status.conflict, warning=True)
        elif status.nodes != old.nodes:
            record("NodesChanged", status.message)
