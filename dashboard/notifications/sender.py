"""Sends one destination's messages, one at a time: claim, send, and note the result.

A message is claimed in SQL before it is sent, so two workers never send it together. It is sent again only if its
result was never noted or was not a success, and then with the same id.
"""

import logging
import math
import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db import close_old_connections, transaction
from django.db.models import Count, Max, Q, Window
from django.db.models.functions import RowNumber
from django.utils import timezone
from msgspec.structs import replace
from prometheus_client import Counter

from controllers.kube.metrics import REGISTRY
from dashboard.core import database
from dashboard.models import Delivery, Destination
from dashboard.models.notifications import AlertSeverity, Service
from dashboard.notifications import batching, outbox, routing, transport
from dashboard.notifications.batching import Batch, Queued, Recent
from dashboard.notifications.events import TEST, Event
from dashboard.notifications.messages import Message
from dashboard.notifications.transport import DeliveryError

log = logging.getLogger(__name__)

CLAIM = timedelta(minutes=2)  # after which a message's sender is taken to have died
DATABASE_RETRY_SECONDS = 1.0

TRIES = Counter(
    "gpucloud_notification_tries_total", "Tries to send a message", ["destination", "result"], registry=REGISTRY
)


@dataclass(frozen=True)
class _Claim:
    destination: Destination
    recipient: str
    message: Message
    deliveries: list[int]
    tries: int  # with this one
    test: bool


class Sender:
    def __init__(
        self, destination: int, stopped: threading.Event, clock: Callable[[], datetime] = timezone.now
    ) -> None:
        self._destination = destination
        self._stopped = stopped
        self._clock = clock

    def send_next(self) -> bool:
        """Try the next message that is due. Returns whether there was one."""
        if (claim := self._claim()) is None:
            return False
        database.release()
        error = None
        try:
            transport.send(claim.destination, claim.recipient, claim.message)
        except DeliveryError as failure:
            error = failure
            log.warning("cannot notify the destination %s: %s", claim.destination.name, error)
        final = error is not None and (error.final or claim.test)
        TRIES.labels(claim.destination.name, "sent" if error is None else "failed" if final else "retried").inc()
        # Only this thread knows what became of the message. If it gave up now, the message would be sent again.
        while True:
            try:
                self._note(claim, error, final)
                return True
            except database.FAILURES:
                close_old_connections()
                if self._stopped.wait(DATABASE_RETRY_SECONDS):
                    raise

    def _claim(self) -> _Claim | None:
        now = self._clock()
        destination = Destination.objects.filter(pk=self._destination, enabled=True).first()
        batch = destination and batching.next_batch(_queued(destination), _recent(destination, now), now.timestamp())
        if not (destination and batch):
            return None
        first = batch.deliveries[0]
        message_id = first.message_id or secrets.token_hex(16)
        ids = [each.id for each in batch.deliveries]
        with database.transaction_within(outbox.LOCK_SECONDS):
            if not _take(batch, message_id, now):
                transaction.set_rollback(True)
                return None
            rows = Delivery.objects.filter(pk__in=ids).select_related("event").order_by("pk")
            events = _as_seen(list(rows), destination)
        message = Message(message_id, events, destination.console_url)
        return _Claim(destination, first.recipient, message, ids, first.tries + 1, first.test)

    def _note(self, claim: _Claim, error: DeliveryError | None, final: bool) -> None:
        now = self._clock()
        rows = Delivery.objects.filter(pk__in=claim.deliveries)
        if error is None:
            rows.update(state=Delivery.State.SENT, error="", finished_at=now, next_try=None)
            return
        rows = rows.filter(state=Delivery.State.WAITING, tries=claim.tries)
        if final:
            rows.update(state=Delivery.State.FAILED, error=str(error), finished_at=now, next_try=None)
        else:
            delay = batching.retry_delay(claim.tries, error.retry_after)
            rows.update(error=str(error), next_try=now + timedelta(seconds=delay))


def _take(batch: Batch, message_id: str, now: datetime) -> bool:
    """Claim the deliveries. Returns False if another worker has tried any of them since they were read."""
    first = batch.deliveries[0]
    ids = [each.id for each in batch.deliveries]
    unchanged = outbox.waiting().filter(pk__in=ids, message_id=first.message_id, tries=first.tries)
    taken = unchanged.update(message_id=message_id, in_digest=batch.digest, tries=first.tries + 1, next_try=now + CLAIM)
    return taken == len(ids)


def _queued(destination: Destination) -> list[Queued]:
    # PagerDuty resolves an alert by the key that it was sent with, so each must go alone.
    urgent = AlertSeverity.values if destination.service == Service.PAGERDUTY else [AlertSeverity.PAGE.value]
    # One message's worth of each sort is read, so that no backlog hides a page, a test or another mailbox.
    sort = ("recipient", "message_id", "event__kind", "event__content__severity")
    rows = outbox.waiting().filter(destination=destination)
    rows = rows.alias(place=Window(RowNumber(), partition_by=sort, order_by="pk"))
    oldest = rows.filter(place__lte=batching.DIGEST_EVENTS).order_by("pk")
    return [
        Queued(pk, to, message_id, tries, at.timestamp() if at else 0.0, digest, severity in urgent, kind == TEST)
        for pk, tries, at, digest, to, message_id, kind, severity in oldest.values_list(
            "pk", "tries", "next_try", "in_digest", *sort
        )
    ]


def _recent(destination: Destination, now: datetime) -> dict[str, Recent]:
    since = now - timedelta(seconds=batching.STORM_WINDOW_SECONDS)
    sent = Delivery.objects.filter(state=Delivery.State.SENT, destination=destination, finished_at__gt=since)
    by_recipient = sent.exclude(event__kind=TEST).order_by().values_list("recipient")
    totals = by_recipient.annotate(events=Count("pk"), digest=Max("finished_at", filter=Q(in_digest=True)))
    return {recipient: Recent(events, at.timestamp() if at else -math.inf) for recipient, events, at in totals}


def _as_seen(deliveries: Sequence[Delivery], destination: Destination) -> list[Event]:
    """The events with the causes that the recipient may see. A permission that has been withdrawn since counts."""
    names = {each.event.owner for each in deliveries if each.log_text}
    owners = User.objects.select_related("access").in_bulk(names, field_name="username")
    seen = []
    for each in deliveries:
        event = outbox.event_in(each.event)
        quoting = each.log_text and routing.may_quote(event, destination, each.recipient, owners.get(each.event.owner))
        seen.append(replace(event, cause=(quoting and event.cause_with_log) or event.cause, cause_with_log=""))
    return seen
