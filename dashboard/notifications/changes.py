"""What people do about notifications, each with its audit entry. No entry has a destination's URL."""

import secrets
import time
from collections.abc import Iterable, Sequence
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from controllers.actions.outcome import ActionOutcome, Refused
from controllers.util.words import count
from dashboard.core import database
from dashboard.core.audit import Actor, record
from dashboard.models import Delivery, Destination, Subscription
from dashboard.models.notifications import JobEvent
from dashboard.notifications import outbox, routing
from dashboard.notifications.events import ALERT, TEST, Event
from dashboard.notifications.rows import TURNED_OFF, settings_row

# Long enough for a worker to notice its first destination, and for that destination to time out.
TEST_SECONDS = 30.0
TEST_POLL_SECONDS = 0.25


@transaction.atomic
def save_destination(actor: Actor, destination: Destination) -> None:
    old = Destination.objects.select_for_update().filter(pk=destination.pk).first()
    now = timezone.now()
    was_on = old is not None and old.enabled
    destination.jobs_since = old.jobs_since if old and was_on else now
    destination.alerts_since = old.alerts_since if old and was_on and old.alerts and destination.alerts else None
    destination.save()
    waiting = outbox.waiting().filter(destination=destination)
    if not destination.enabled:
        waiting.update(state=Delivery.State.FAILED, error=TURNED_OFF, finished_at=now, next_try=None)
    url_changed = old is not None and old.encrypted_url != destination.encrypted_url
    if url_changed:
        waiting.exclude(error="").update(next_try=now)
    before = _state(old) if old else None
    after = _state(destination, "changed" if url_changed else "set")
    if before != after:
        verb, done = ("change", "changed") if old else ("add", "added")
        message = f"the destination {destination.name} is {done}"
        record(actor, f"{verb} destination", ActionOutcome(destination.name, message, before, after))


@transaction.atomic
def delete_destination(actor: Actor, destination: Destination) -> None:
    name, before = destination.name, _state(destination)
    if destination.delete()[0]:
        record(actor, "delete destination", ActionOutcome(name, f"the destination {name} is deleted", before, None))


@transaction.atomic
def queue_test(actor: Actor, user: User, destination: Destination) -> list[Delivery]:
    """Put a test message in the outbox, so that it takes the way that every other message will."""
    name = destination.name
    if not destination.enabled:
        raise Refused(f"the destination {name} is turned off", 409)
    recipients = routing.team_recipients(destination) or list(filter(None, [routing.address_of(user)]))
    if not recipients:
        raise Refused(f"{name} has no recipients, and you have no mail address to send its test to", 409)
    now = timezone.now()
    cause = f"{actor.who} sent this to see that the destination works; nothing is wrong"
    title = f"A test of the destination {name}"
    event = Event(key=secrets.token_hex(16), kind=TEST, source=name, at=now.timestamp(), title=title, cause=cause)
    record(actor, "test destination", ActionOutcome(name, f"a test message is queued for {name}", None, None))
    return outbox.store(event, [routing.Route(destination, each, False) for each in recipients], now)


def await_tests(queued: Sequence[Delivery]) -> list[Delivery]:
    """The deliveries once they have been tried, or as they are when TEST_SECONDS have passed."""
    deadline = time.monotonic() + TEST_SECONDS
    rows = Delivery.objects.filter(pk__in=[each.pk for each in queued]).order_by("pk")
    while rows.filter(state=Delivery.State.WAITING).exists() and time.monotonic() < deadline:
        database.release()
        time.sleep(TEST_POLL_SECONDS)
    return list(rows.select_related("event", "destination"))


def describe_test(delivery: Delivery) -> str:
    to = f"{delivery.recipient} through {delivery.destination}" if delivery.recipient else delivery.destination
    if delivery.state == Delivery.State.WAITING:
        return f"the test message to {to} is still waiting; only a worker that leads sends messages"
    return f"the test message to {to} {f'failed: {delivery.error}' if delivery.error else 'was accepted'}"


@transaction.atomic
def send_again(actor: Actor, deliveries: QuerySet[Delivery]) -> int:
    """Queue those of the deliveries that have failed, as new messages. Returns how many there were."""
    failed = deliveries.filter(state=Delivery.State.FAILED, destination__enabled=True)
    # It would open an incident that nothing is left to close.
    failed = failed.exclude(event__kind=ALERT, event__firing=False)
    total = 0
    for destination in Destination.objects.filter(pk__in=failed.order_by().values("destination")):
        fresh = {"message_id": "", "in_digest": False, "tries": 0, "error": "", "finished_at": None}
        rows = failed.filter(destination=destination)
        queued = rows.update(state=Delivery.State.WAITING, queued_at=timezone.now(), **fresh)
        message = f"{count(queued, 'event')} queued again for {destination.name}"
        record(actor, "send again", ActionOutcome(destination.name, message, None, None))
        total += queued
    return total


@transaction.atomic
def subscribe(actor: Actor, user: User, events: Iterable[str]) -> list[str]:
    """Choose the events of their own jobs that the user is told of. Returns them in the usual order."""
    wanted = set(events)
    chosen = [each for each in JobEvent.values if each in wanted]
    before = Subscription.events_of(user)
    Subscription.objects.update_or_create(user=user, defaults={"events": chosen})
    user.refresh_from_db()  # it remembers the subscription that was just read
    if chosen != before:
        message = f"the notifications of {user.username} are changed"
        outcome = ActionOutcome(user.username, message, {"events": before}, {"events": chosen})
        record(actor, "change notifications", outcome)
    return chosen


def _state(destination: Destination, url: str = "set") -> dict[str, Any]:
    return {**settings_row(destination), "url": url}
