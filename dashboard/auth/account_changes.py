"""Audited changes to users, tokens and displays. An entry has the state before and after, and never a secret."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from controllers.actions.outcome import ActionOutcome, Refused
from dashboard.auth.access import rights_of
from dashboard.core.audit import Actor, record
from dashboard.models import Display, Token

COMMAND_LINE = Actor("command line", "gpucloud")


class _Account(NamedTuple):
    state: dict[str, Any]
    password: str  # its hash, only to tell that it has changed


@contextmanager
def audit_user_changes(actor: Actor, users: QuerySet[User]) -> Iterator[None]:
    """Audit each of these users that the block adds, changes or deletes. The caller opens the transaction."""
    before = _accounts(users)
    yield
    after = _accounts(users | User.objects.filter(pk__in=before))
    for pk in sorted(before.keys() | after.keys()):
        old, new = (each[pk].state if pk in each else None for each in (before, after))
        if old and new and new["password"] == old["password"] == "set" and before[pk].password != after[pk].password:
            new["password"] = "changed"
        if old != new:
            verb, done = ("change", "changed") if old and new else ("add", "added") if new else ("delete", "deleted")
            name = (after.get(pk) or before[pk]).state["username"]
            record(actor, f"{verb} user", ActionOutcome(name, f"the user {name} is {done}", old, new))


def _accounts(users: QuerySet[User]) -> dict[int, _Account]:
    found = users.select_related("access").prefetch_related("token_set")
    return {user.pk: _Account(_state(user), user.password) for user in found}


def _state(user: User) -> dict[str, Any]:
    rights = rights_of(user)
    return {
        "username": user.username,
        "email": user.email,
        "active": user.is_active,
        "superuser": user.is_superuser,
        "role": str(rights.role),
        "namespaces": list(rights.namespaces),
        "password": "set" if user.has_usable_password() else "none",
        "tokens": sorted(token.name for token in user.token_set.all()),
    }


def keep_a_superuser(losing: QuerySet[User]) -> None:
    """Raise Refused if these users are the last active superusers. Row locks stop two from demoting each other."""
    superusers = User.objects.filter(is_superuser=True, is_active=True).order_by("pk").select_for_update()
    left = set(superusers.values_list("pk", flat=True))
    if left and left <= set(losing.values_list("pk", flat=True)):
        raise Refused("that would leave nobody who can manage users; make somebody else a superuser first", 409)


@transaction.atomic
def issue(actor: Actor, holder: Token | Display) -> str:
    """Save a new token or display, audit that, and return its secret."""
    secret = holder.issue()
    noun, target, state = _describe(holder)
    record(actor, f"add {noun}", ActionOutcome(target, f"the {noun} {target} is added", None, state))
    return secret


@transaction.atomic
def revoke(actor: Actor, holder: Token | Display) -> None:
    noun, target, state = _describe(holder)
    if holder.delete()[0]:
        record(actor, f"revoke {noun}", ActionOutcome(target, f"the {noun} {target} is revoked", state, None))


def _describe(holder: Token | Display) -> tuple[str, str, dict[str, Any]]:
    """The noun, the target and the state for its audit entry."""
    state = {"name": holder.name, "createdAt": holder.created_at.isoformat(timespec="seconds")}
    if isinstance(holder, Display):
        return "display", holder.name, {**state, "feeds": holder.feeds}
    if holder.expires_at:
        state["expiresAt"] = holder.expires_at.isoformat(timespec="seconds")
    return "token", f"{holder.user.username}/{holder.name}", {**state, "user": holder.user.username}
