"""Destinations and deliveries as the admin, the API and the audit log show them: with no URL and no text of a log."""

from datetime import datetime
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from controllers.kube.clock import format_timestamp
from dashboard.auth.access import rights_of
from dashboard.models import Delivery, Destination
from dashboard.models.notifications import EVERY_TEAM, Service, split_list
from dashboard.notifications.routing import address_of

TURNED_OFF = "it was turned off"  # the error of a delivery that was dropped, which says nothing about the service


class Standing(NamedTuple):
    """How a destination is doing."""

    state: str  # Off, Unused, Working or Failing
    error: str
    waiting: int
    last_sent: datetime | None


def standing_of(destination: Destination) -> Standing:
    deliveries = destination.delivery_set
    waiting = deliveries.filter(state=Delivery.State.WAITING)
    sent, failed = (
        deliveries.filter(state=state).exclude(error=TURNED_OFF).order_by("-finished_at").first()
        for state in (Delivery.State.SENT, Delivery.State.FAILED)
    )
    last_sent = sent.finished_at if sent else None
    if failed and failed.finished_at and last_sent and failed.finished_at < last_sent:
        failed = None
    trouble = waiting.exclude(error="").first() or failed
    if not destination.enabled:
        return Standing("Off", "", 0, last_sent)
    state = "Failing" if trouble else "Working" if sent else "Unused"
    return Standing(state, trouble.error if trouble else "", waiting.count(), last_sent)


def settings_row(destination: Destination) -> dict[str, Any]:
    return {
        "name": destination.name,
        "service": destination.service,
        "enabled": destination.enabled,
        "namespaces": split_list(destination.namespaces),
        "events": destination.events,
        "tellsOwners": destination.tells_owners,
        "alerts": destination.alerts,
        "logText": destination.log_text,
        "sender": destination.sender,
        "recipients": split_list(destination.recipients),
        "consoleUrl": destination.console_url,
    }


def destination_row(destination: Destination) -> dict[str, Any]:
    standing = standing_of(destination)
    return settings_row(destination) | {
        "state": standing.state,
        "error": standing.error,
        "waiting": standing.waiting,
        "lastSentAt": _timestamp(standing.last_sent),
    }


def delivery_row(delivery: Delivery) -> dict[str, Any]:
    return {
        "event": delivery.event.kind,
        "title": str(delivery.event),
        "destination": delivery.destination.name,
        "recipient": delivery.recipient,
        "state": delivery.state,
        "error": delivery.error,
        "tries": delivery.tries,
        "messageId": delivery.message_id,
        "inDigest": delivery.in_digest,
        "queuedAt": _timestamp(delivery.queued_at),
        "nextTryAt": _timestamp(delivery.next_try),
        "finishedAt": _timestamp(delivery.finished_at),
    }


def deliveries_for(user: User) -> QuerySet[Delivery]:
    """The deliveries that the user may see. Every user can read jobs and alerts, but not other people's addresses."""
    deliveries = Delivery.objects.select_related("event", "destination")
    if rights_of(user).operates:
        return deliveries
    return deliveries.filter(Q(recipient="") | Q(recipient__iexact=address_of(user)))


def routes_to(user: User) -> list[dict[str, Any]]:
    """Where the events that the user has chosen go. `address` is empty for a channel, and for a user who has none."""
    rights = rights_of(user)
    found = []
    for destination in Destination.objects.filter(enabled=True, tells_owners=True).order_by("name"):
        teams = [each for each in split_list(destination.namespaces) if each == EVERY_TEAM or rights.submits_in(each)]
        if teams:
            address = address_of(user) if destination.service == Service.EMAIL else ""
            row = {"name": destination.name, "service": destination.service, "namespaces": teams, "address": address}
            found.append(row)
    return found


def _timestamp(at: datetime | None) -> str | None:
    return format_timestamp(at.timestamp()) if at else None
