"""Finds events in a worker's caches. Nothing here uses SQL, so it goes on while the database is away."""

import logging
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from controllers.api.gpugroup import Workload
from controllers.api.idle import NOTICE
from controllers.api.workload import HELD
from controllers.health.diagnosis.alerts import Alert
from controllers.health.repair.notifier import DEBOUNCED, AlertChanges
from controllers.jobs.status import stall_of
from dashboard.notifications.events import ALERT, RESOLVED, Event, event_key
from dashboard.notifications.job_events import events_of, next_look

log = logging.getLogger(__name__)

MOST_CHANGED = 20_000  # beyond it, a deleted job is not kept. The others are in the caches anyway


class _Changed(NamedTuple):
    job: Workload
    deleted: bool
    not_before: float = 0.0


class JobWatcher:
    """Keeps the last version of each job that has changed, so that even one that is deleted as it ends is reported."""

    def __init__(self) -> None:
        self.enabled = True  # until it is known that there is no destination
        self._changed: dict[str, _Changed] = {}  # by UID
        self._lock = threading.Lock()

    def job_changed(self, old: Workload | None, new: Workload | None) -> None:
        """A listener of the stores."""
        job = new or old
        if not (self.enabled and job) or (old and new and _milestones(old) == _milestones(new)):
            return
        with self._lock:
            if new or len(self._changed) < MOST_CHANGED:
                self._changed[job.metadata.uid] = _Changed(job, deleted=new is None)
                return
            self._changed.pop(job.metadata.uid, None)
        log.warning("too many jobs wait for the database, so the last events of %s may not be reported", job.id)

    def disable(self) -> None:
        self.enabled = False
        with self._lock:
            self._changed.clear()

    def rescan(self, jobs: Iterable[Workload]) -> None:
        """Look at these jobs too. A version that a listener has noted is at least as new, and is kept."""
        with self._lock:
            for job in jobs:
                self._changed.setdefault(job.metadata.uid, _Changed(job, deleted=False))

    def take(self, now: float, since: float) -> list[Event]:
        """The events of the jobs that have changed, or whose stall has grown long."""
        with self._lock:
            due = [self._changed.pop(uid) for uid, each in list(self._changed.items()) if each.not_before <= now]
            for job, deleted, _ in due:
                if not deleted and (later := next_look(job, now)):
                    self._changed[job.metadata.uid] = _Changed(job, False, later)
        events = [event for job, deleted, _ in due for event in events_of(job, now, since, deleted=deleted)]
        return sorted(events, key=lambda event: event.at)


def _milestones(job: Workload) -> tuple[object, ...]:
    status = job.status
    ending = job.over, status.completion_time
    troubles = stall_of(status), status.condition(HELD), job.metadata.annotations.get(NOTICE)
    return ending, job.metadata.generation, status.admitted, status.attempts, troubles


class AlertWatcher:
    """Turns the alerts that are firing into events, with the grouping and debouncing of the alert webhook."""

    def __init__(self) -> None:
        self.firing: set[str] = set()  # the keys of the alerts that the outbox has, or is about to have, as firing
        self._changes = AlertChanges()

    def reset(self) -> None:
        """Call this when the alerts go unwatched, since a debounce must have been seen from its start to its end."""
        self._changes = AlertChanges()

    def take(self, alerts: Sequence[Alert], now: float, *, complete: bool = True) -> list[Event]:
        """Unless the alerts are `complete`, one that is missing from them is not resolved."""
        begun, ended = self._changes.due(self.firing, alerts, now)
        ended = ended if complete else []
        self.firing = self.firing.union(alert.key for alert in begun).difference(ended)
        resolved = [Event(key=event_key(RESOLVED, key, now), kind=RESOLVED, source=key, at=now) for key in ended]
        return [*(_fired(alert, now) for alert in begun), *resolved]


def _fired(alert: Alert, now: float) -> Event:
    return Event(
        key=event_key(ALERT, alert.key, now),
        kind=ALERT,
        source=alert.key,
        # A debounced alert comes late, and must not pass for news at a destination that was made meanwhile.
        at=(alert.since or now) if alert.name in DEBOUNCED else now,
        title=alert.title,
        cause=alert.summary,
        path=alert.link,
        severity=alert.severity,
    )
