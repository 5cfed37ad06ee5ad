"""Who is told of an event, and whether they may see the text of a log."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.contrib.auth.models import User

from dashboard.auth.access import rights_of
from dashboard.core.mail_addresses import is_address
from dashboard.models import Destination, Subscription
from dashboard.models.notifications import IdleEvent, Service, split_list
from dashboard.notifications.events import ALERT, Event


class Route(NamedTuple):
    destination: Destination
    recipient: str  # an address, if the destination is a mail server
    log_text: bool


def routes(event: Event, destinations: Sequence[Destination], owner: User | None) -> list[Route]:
    """One route for each channel or mailbox, whether it is the team that wants the event, the owner, or both."""
    found: dict[tuple[int, str], Route] = {}
    for destination in destinations:
        for route in (
            _alert_routes(event, destination) if event.kind == ALERT else _job_routes(event, destination, owner)
        ):
            found.setdefault((destination.pk, route.recipient.lower()), route)
    # Several mail servers can serve one team. The owner needs one of them, and none if a team's recipient anyway.
    mail = max(_mails_to_owner(event, destinations, owner), key=lambda route: route.log_text, default=None)
    if mail and mail.recipient.lower() not in (recipient for _, recipient in found):
        return [*found.values(), mail]
    return list(found.values())


def may_quote(event: Event, destination: Destination, recipient: str, owner: User | None) -> bool:
    """Whether a message about the job may hold text from its logs."""
    if not (destination.log_text and destination.serves(event.namespace)):
        return False
    if recipient.lower() in map(str.lower, team_recipients(destination)):
        return True
    return owner is not None and address_of(owner) == recipient and _reads_logs(owner, event)


def team_recipients(destination: Destination) -> list[str]:
    return split_list(destination.recipients) if destination.service == Service.EMAIL else [""]


def address_of(user: User) -> str:
    """The user's mail address, or an empty string. Single sign-on often makes an address the user's name."""
    return next(filter(is_address, (user.email, user.username)), "")


def _alert_routes(event: Event, destination: Destination) -> Iterator[Route]:
    since = destination.alerts_since
    if since and event.at >= since.timestamp() and event.severity in destination.alerts:
        yield from (Route(destination, recipient, False) for recipient in team_recipients(destination))


def _job_routes(event: Event, destination: Destination, owner: User | None) -> Iterator[Route]:
    """The routes to a channel, or to a mail server's own recipients."""
    for_owner = destination.service != Service.EMAIL and _tells_owner(event, destination, owner)
    if _reports(event, destination) and (event.kind in destination.events or for_owner):
        yield from (Route(destination, recipient, destination.log_text) for recipient in team_recipients(destination))


def _mails_to_owner(event: Event, destinations: Sequence[Destination], owner: User | None) -> Iterator[Route]:
    if not (owner and owner.is_active and (address := address_of(owner))):
        return
    for each in destinations:
        if each.service == Service.EMAIL and _reports(event, each) and _tells_owner(event, each, owner):
            yield Route(each, address, each.log_text and _reads_logs(owner, event))


def _reports(event: Event, destination: Destination) -> bool:
    return event.at >= destination.jobs_since.timestamp() and destination.serves(event.namespace)


def _tells_owner(event: Event, destination: Destination, owner: User | None) -> bool:
    return destination.tells_owners and event.kind in (*IdleEvent.values, *Subscription.events_of(owner))


def _reads_logs(owner: User, event: Event) -> bool:
    """Whoever creates a job with kubectl can name any owner, and an owner can lose a namespace."""
    return owner.is_active and rights_of(owner).reads_logs_in(event.namespace)
