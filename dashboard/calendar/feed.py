"""The `calendar` feed, with each maintenance and reservation, and `ends`, with the time limits of running work."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from controllers.api.gpureservation import ReservationPhase
from controllers.kube.clock import parse_timestamp
from controllers.scheduling.bookings.use import Use, use_of
from dashboard.calendar.job_ends import EndsRow, ends_rows
from dashboard.calendar.rows import NODES_LISTED, CalendarRow, CalendarStatusRow, maintenance_row, reservation_row
from dashboard.feeds.builders import FeedBuilder, FeedSet
from dashboard.feeds.registry import Feed
from dashboard.feeds.throttle import Throttle
from dashboard.nodes.changes import FleetChanges
from dashboard.scheduling.feed import QueueFeedBuilder

T = TypeVar("T")

# Of each kind.
UNFINISHED_LISTED = 200
FINISHED_LISTED = 20
FINISHED_WITH_NODES = 3
PLAN_SECONDS = 0.25
WORK_SECONDS = 2.0


class CalendarFeedBuilder(FeedBuilder):
    def __init__(self, feeds: FeedSet) -> None:
        super().__init__(feeds)
        self._calendar = feeds.table(CALENDAR)
        self._ends = feeds.table(ENDS)
        self._queues = feeds.builder(QueueFeedBuilder)
        self._changes = feeds.builder(FleetChanges)
        self._seen_state: object = None
        self._uses: dict[str, Use] = {}
        self._plan_step = Throttle(self._build_calendar, PLAN_SECONDS)
        self._work_step = Throttle(self._build_ends, WORK_SECONDS)
        self._installed: list[bool] = []
        feeds.on_change((self.cluster.maintenances, self.cluster.reservations), self._plan_step.request)

    def refresh(self) -> None:
        installed = [each.synced and not each.absent for each in (self.cluster.maintenances, self.cluster.reservations)]
        force = self.feeds.newly_synced or installed != self._installed
        self._installed = installed
        if self._queues.state is not self._seen_state:
            self._work_step.request()
        self._work_step.run(force)
        self._plan_step.run(force)

    def _build_ends(self) -> None:
        self._seen_state = state = self._queues.state
        if state:
            self._ends.replace(ends_rows(state.running.values(), self._changes.colours.of))
            if (uses := use_of(state) if state.planned.bookings else {}) != self._uses:
                self._uses = uses
                self._plan_step.request()

    def _build_calendar(self) -> None:
        rows: dict[str, CalendarRow] = {}
        maintenances = self.cluster.maintenances.store.values()
        going, over = _split(
            maintenances, lambda each: each.finished, lambda each: each.status.finished_at or each.spec.deadline
        )
        for number, maintenance in enumerate([*going, *over]):
            most_nodes = NODES_LISTED if number < len(going) + FINISHED_WITH_NODES else 0
            rows[f"maintenance/{maintenance.name}"] = maintenance_row(maintenance, most_nodes)

        reservations = self.cluster.reservations.store.values()
        coming, past = _split(
            reservations, lambda each: each.status.phase is ReservationPhase.ENDED, lambda each: each.spec.start
        )
        for reservation in (*coming, *past):
            use = self._uses.get(reservation.name) if reservation.status.phase is ReservationPhase.ACTIVE else None
            rows[f"reservation/{reservation.name}"] = reservation_row(reservation, use._asdict() if use else None)

        has_maintenances, has_reservations = self._installed
        unlisted = len(maintenances) + len(reservations) - len(rows)
        self._calendar.replace({**rows, "status": CalendarStatusRow(has_maintenances, has_reservations, unlisted)})


def _split(items: Iterable[T], is_over: Callable[[T], bool], time_of: Callable[[T], str]) -> tuple[list[T], list[T]]:
    """The soonest of those that are not over, and the latest of those that are."""
    ordered = sorted(items, key=lambda each: parse_timestamp(time_of(each)))
    unfinished = [each for each in ordered if not is_over(each)]
    finished = [each for each in reversed(ordered) if is_over(each)]
    return unfinished[:UNFINISHED_LISTED], finished[:FINISHED_LISTED]


CALENDAR = Feed[CalendarRow](
    name="calendar",
    informers=lambda manager: [manager.cluster.maintenances, manager.cluster.reservations],
    builder=CalendarFeedBuilder,
)
ENDS = Feed[EndsRow](
    name="ends",
    informers=lambda manager: [manager.cluster.jobs, manager.cluster.groups],
    builder=CalendarFeedBuilder,
)
