"""The first superuser, and the login links and tokens that the command line makes."""

from pathlib import Path

from django.contrib.auth.models import User
from django.core.management import CommandError
from django.db import transaction

from controllers.actions.outcome import ActionOutcome
from controllers.util.files import write_private
from dashboard.auth.access import find_token
from dashboard.auth.account_changes import COMMAND_LINE, audit_user_changes, issue
from dashboard.core.audit import record
from dashboard.models import LoginLink, Token

FIRST_USER = "operator"


def first_user() -> User:
    """The oldest active superuser, made with no password if there is none.

    Whoever can run `up` owns the state directory, and so everything in the database.
    """
    user = User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first()
    if user is None:
        named = User.objects.filter(username=FIRST_USER)
        with transaction.atomic(), audit_user_changes(COMMAND_LINE, named):
            user = named.first() or User.objects.create_user(FIRST_USER)
            user.is_superuser = user.is_active = True
            user.save()
    return user


def named_user(name: str | None) -> User:
    if not name:
        return first_user()
    try:
        return User.objects.get(username=name, is_active=True)
    except User.DoesNotExist:
        raise CommandError(f"there is no active user called {name}") from None


@transaction.atomic
def login_url(base: str, user: User) -> str:
    secret = LoginLink.issue(user)
    outcome = ActionOutcome(user.username, f"a link logs {user.username} in once", None, {"user": user.username})
    record(COMMAND_LINE, "add login link", outcome)
    return f"{base.rstrip('/')}/login/{secret}/"  # `reverse` would load every view, which takes a second


def persistent_token(path: Path, user: User) -> str:
    """The token kept in this file, or a new one if that was revoked or is another user's."""
    kept = find_token(f"Bearer {path.read_text()}") if path.exists() else None
    if kept is None or kept.user != user:
        write_private(path, issue(COMMAND_LINE, Token(user=user, name="up")))
    return path.read_text()
