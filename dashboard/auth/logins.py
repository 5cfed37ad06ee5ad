"""Revokes a user's sessions, tokens, login links and confirmed codes."""

from collections.abc import Collection
from typing import Any

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.utils import timezone

from dashboard.models import DeviceCode, LoginLink, Token


def end_logins(user: User) -> None:
    Token.objects.filter(user=user).delete()
    DeviceCode.objects.filter(user=user).delete()
    LoginLink.objects.filter(user=user).delete()
    sessions = Session.objects.filter(expire_date__gt=timezone.now())  # only a session's data names its user
    theirs = [each.pk for each in sessions.iterator() if each.get_decoded().get(SESSION_KEY) == str(user.pk)]
    Session.objects.filter(pk__in=theirs).delete()


def end_logins_if_switched(instance: User, update_fields: Collection[str] | None, **_: Any) -> None:
    """A `pre_save` handler that ends a user's logins when `is_active` changes.

    It does so on reactivation too, since an earlier release left a deactivated user's logins in place.
    """
    saved = update_fields is None or "is_active" in update_fields
    if saved and User.objects.filter(pk=instance.pk, is_active=not instance.is_active).exists():
        end_logins(instance)
