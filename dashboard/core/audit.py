"""The audit log."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest

from controllers.actions.nodes import REASON_LENGTH
from controllers.actions.outcome import ActionOutcome, Refused
from dashboard.auth.access import token_of
from dashboard.core.worker_calls import NO_ANSWER
from dashboard.models import AuditEntry, Token

TARGET_LENGTH = 320


@dataclass(frozen=True)
class Actor:
    who: str
    via: str

    @classmethod
    def of(cls, username: str, token: Token | None) -> "Actor":
        return cls(username, f"token {token.name}" if token else "browser")


def actor_of(request: HttpRequest) -> Actor:
    return Actor.of(request.user.get_username(), token_of(request))


def audited(
    request: HttpRequest, action: str, target: str, reason: str, work: Callable[[AuditEntry], ActionOutcome]
) -> ActionOutcome:
    """Run and audit an action on something outside the database. `work` may fill in the entry's cluster."""
    entry = entry_for(actor_of(request), action, target, reason)
    entry.save()  # first: an action that cannot be recorded is not done, and a crash leaves its result `unknown`
    try:
        outcome = work(entry)
        _mark_done(entry, outcome)
        return outcome
    except Refused as refused:
        entry.message = storable(str(refused))
        if refused.code != NO_ANSWER:
            entry.result = AuditEntry.Result.REFUSED
        raise
    finally:
        entry.save()


def record(actor: Actor, action: str, outcome: ActionOutcome, reason: str = "") -> None:
    """Audit a change to the database itself. Call it in the transaction that makes the change."""
    entry = entry_for(actor, action, outcome.target, reason)
    _mark_done(entry, outcome)
    entry.save()


def entry_for(actor: Actor, action: str, target: str, reason: str) -> AuditEntry:
    """A new entry, which is not saved yet."""
    return AuditEntry(
        who=actor.who,
        via=actor.via,
        action=action,
        target=storable(target[:TARGET_LENGTH]),
        reason=storable(reason[:REASON_LENGTH]),
    )


def _mark_done(entry: AuditEntry, outcome: ActionOutcome) -> None:
    entry.result = AuditEntry.Result.DONE
    entry.target = storable(outcome.target[:TARGET_LENGTH])
    entry.message = storable(outcome.message)
    entry.before = storable(outcome.before)
    entry.after = storable(outcome.after)


def storable(value: Any) -> Any:
    """Replace the characters that cannot be stored: NUL for PostgreSQL, and lone surrogates for any database."""
    if isinstance(value, dict):
        return {storable(key): storable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [storable(each) for each in value]
    return re.sub("[\0\ud800-\udfff]", "\ufffd", value) if isinstance(value, str) else value
