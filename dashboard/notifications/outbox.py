"""The outbox. An event and its deliveries are stored in one transaction, and once, however many workers offer it."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache

import msgspec
from django.contrib.auth.models import User
from django.db.models import QuerySet
from msgspec.structs import replace

from dashboard.core.audit import storable
from dashboard.core.database import transaction_within
from dashboard.models import Delivery, Destination, OutboxEvent
from dashboard.models.notifications import JobEvent
from dashboard.notifications.events import ALERT, RESOLVED, Event
from dashboard.notifications.job_events import LONG_STALL_SECONDS
from dashboard.notifications.routing import Route, routes

# A finished job can stay in the cluster for good. Its events are ignored long before the outbox forgets their keys.
OLDEST_EVENT = timedelta(days=7)
RETENTION = timedelta(days=14)
GIVE_UP_AFTER = timedelta(hours=24)
SHORT_STALLS_APART = timedelta(hours=6)  # so that a job which stalls in every attempt is reported once
SAME_STALL = timedelta(minutes=1)  # a new leader times a stall afresh, and a little differently
LOCK_SECONDS = 5


def record(events: Sequence[Event], now: datetime) -> None:
    """Store and route the events that are new, in order. Two workers that race get an IntegrityError, and retry."""
    known = set(OutboxEvent.objects.filter(key__in=[event.key for event in events]).values_list("key", flat=True))
    if not (new := [event for event in events if event.key not in known]):
        return
    find_owner = cache(_find_owner)
    with transaction_within(LOCK_SECONDS):
        destinations = list(Destination.objects.filter(enabled=True).order_by("pk"))
        for event in new:
            if event.kind == RESOLVED:
                _resolve(event, now)
            elif not _is_repeat(event, now):
                _route(event, destinations, find_owner, now)


def store(event: Event, wanted: Sequence[Route], now: datetime, owner: str = "") -> list[Delivery]:
    """Store an event with a delivery for each route. Text that nobody is to be sent is not kept."""
    if not any(route.log_text for route in wanted):
        event = replace(event, cause_with_log="")
    row = OutboxEvent.objects.create(
        key=event.key,
        kind=event.kind,
        source=event.source,
        owner=owner,
        at=datetime.fromtimestamp(event.at, UTC),
        firing=event.kind == ALERT,
        content=storable(msgspec.to_builtins(event)) if wanted else None,
    )
    return Delivery.objects.bulk_create(Delivery(event=row, queued_at=now, **route._asdict()) for route in wanted)


def event_in(row: OutboxEvent) -> Event:
    return msgspec.convert(row.content, Event)


def firing_alerts() -> set[str]:
    return set(OutboxEvent.objects.filter(firing=True).values_list("source", flat=True))


def waiting() -> QuerySet[Delivery]:
    return Delivery.objects.filter(state=Delivery.State.WAITING)


def expire(now: datetime) -> None:
    """Give up on deliveries that have waited too long, and forget old events."""
    late = waiting().filter(queued_at__lt=now - GIVE_UP_AFTER)
    late.filter(error="").update(error="it waited for a day, and was never tried")
    late.update(state=Delivery.State.FAILED, finished_at=now, next_try=None)
    old = OutboxEvent.objects.filter(at__lt=now - RETENTION, firing=False)
    old.exclude(delivery__state=Delivery.State.WAITING).only("pk").delete()


def _route(
    event: Event, destinations: Sequence[Destination], find_owner: Callable[[str], User | None], now: datetime
) -> None:
    owner = find_owner(storable(event.owner)) if event.owner else None
    store(event, routes(event, destinations, owner), now, owner.username if owner else "")


def _find_owner(name: str) -> User | None:
    """The user who is named in a job. With a kubeconfig, gpuctl gives the cluster's name for them, often an address."""
    users = User.objects.select_related("access", "subscription").order_by("-is_active", "pk")
    return users.filter(username=name).first() or users.filter(email__iexact=name).first()


def _is_repeat(event: Event, now: datetime) -> bool:
    earlier = OutboxEvent.objects.filter(source=event.source, kind=event.kind)
    if event.kind == JobEvent.STALLED:
        apart = SAME_STALL if now.timestamp() >= event.at + LONG_STALL_SECONDS else SHORT_STALLS_APART
        return earlier.filter(at__gt=datetime.fromtimestamp(event.at, UTC) - apart).exists()
    return event.kind == ALERT and earlier.filter(firing=True).exists()


def _resolve(resolution: Event, now: datetime) -> None:
    """Tell those who were told that the alert fired, and nobody else."""
    fired = OutboxEvent.objects.select_for_update().filter(source=resolution.source, firing=True).first()
    if fired is None:
        return
    OutboxEvent.objects.filter(pk=fired.pk).update(firing=False)
    told = fired.delivery_set.filter(destination__enabled=True).select_related("destination")
    if wanted := [Route(each.destination, each.recipient, False) for each in told]:
        alert = event_in(fired)
        title = f"Resolved: {alert.title}"
        resolution = replace(
            alert, key=resolution.key, kind=RESOLVED, at=resolution.at, title=title, resolves=alert.key
        )
    store(resolution, wanted, now)
