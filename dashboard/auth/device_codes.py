"""The codes of `gpuctl login`, which is OAuth's device authorization grant (RFC 8628).

A program begins with a secret device code and a short user code. A person confirms the short one in a browser, and the
program then exchanges its own for a token, once.
"""

import re
import secrets
from datetime import timedelta
from typing import NamedTuple

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from controllers.actions.outcome import ActionOutcome, Refused
from controllers.client.device_login import SLOW_DOWN_SECONDS
from dashboard.auth.account_changes import issue
from dashboard.core.audit import Actor, record
from dashboard.models import DeviceCode, LoginFailure, Token, digest

LIFETIME = timedelta(minutes=10)
INTERVAL_SECONDS = 2
MOST_PENDING, MOST_PENDING_OF_AN_ADDRESS = 1000, 20
MOST_WRONG_CODES = 10  # of one user, within the lifetime of a code
EXPIRED_TOKENS_KEPT = timedelta(days=90)
LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # they spell no word, and none looks like a digit
LENGTH = 8


class Codes(NamedTuple):
    device: str
    user: str


class NotGranted(Exception):
    """There is no token for this device code, or none yet. The text is the RFC's error code."""


def begin(host: str, address: str) -> Codes:
    now = timezone.now()
    DeviceCode.objects.filter(expires_at__lt=now - LIFETIME).delete()  # until then, a poll is told that it expired
    codes = Codes(secrets.token_urlsafe(32), "".join(secrets.choice(LETTERS) for _ in range(LENGTH)))
    made = DeviceCode.objects.create(
        device_digest=digest(codes.device),
        user_digest=digest(codes.user),
        host=re.sub(r"[^A-Za-z0-9.-]", "", host)[:63],
        address=(address := re.sub(r"[^!-~]", "", address)[:64]),
        expires_at=now + LIFETIME,
        interval=INTERVAL_SECONDS,
    )
    # Counted after it is added, so that many at once gain nothing.
    pending = DeviceCode.objects.filter(expires_at__gt=now, user=None)
    if pending.filter(address=address).count() > MOST_PENDING_OF_AN_ADDRESS or pending.count() > MOST_PENDING:
        made.delete()
        raise Refused("too many logins are waiting to be confirmed; try again in 10 minutes", 429)
    return codes._replace(user=spelt(codes.user))


def spelt(typed: str) -> str:
    """A user code as it is shown, however it was typed."""
    letters = re.sub(r"[\W_]", "", typed.upper(), flags=re.ASCII)
    return f"{letters[: LENGTH // 2]}-{letters[LENGTH // 2 :]}"


def find_pending(typed: str, user: User) -> DeviceCode:
    """The request that waits under this user code. A code is short, so each user has only a few guesses."""
    now = timezone.now()
    guesser = digest(f"device codes of user {user.pk}")
    guesses = LoginFailure.objects.filter(address=guesser)  # anybody can give a wrong password under any name
    guesses.filter(at__lt=now - LIFETIME).delete()
    guess = LoginFailure.objects.create(name=guesser, address=guesser)
    if guesses.count() > MOST_WRONG_CODES:
        guess.delete()
        raise Refused("too many wrong codes; try again in 10 minutes", 429)
    waiting = DeviceCode.objects.filter(expires_at__gt=now, user=None)
    if (found := waiting.filter(user_digest=digest(spelt(typed).replace("-", ""))).first()) is None:
        raise Refused("that code is wrong, has expired, or has been used", 404)
    guess.delete()
    return found


@transaction.atomic
def decide(code: DeviceCode, user: User, *, confirmed: bool) -> None:
    if not DeviceCode.objects.filter(pk=code.pk, user=None).update(user=user, confirmed=confirmed):
        raise Refused("that code has been used", 409)
    verb, done = ("confirm", "confirmed") if confirmed else ("deny", "denied")
    message = f"the login of {code} from {code.address} is {done}"
    outcome = ActionOutcome(f"{user.username}/{code}", message, None, {"host": code.host, "address": code.address})
    record(Actor(user.username, "browser"), f"{verb} login", outcome)


def redeem(device_code: str) -> tuple[Token, str]:
    """The token and its secret, or NotGranted."""
    now = timezone.now()
    row = DeviceCode.objects.filter(device_digest=digest(device_code))
    if (code := row.select_related("user").first()) is None:
        raise NotGranted("invalid_grant")
    if code.expires_at <= now:
        raise NotGranted("expired_token")
    if code.user is None:
        early = code.polled_at is not None and (now - code.polled_at).total_seconds() < code.interval
        row.update(polled_at=now, interval=min(code.interval + SLOW_DOWN_SECONDS * early, LIFETIME.seconds))
        raise NotGranted("slow_down" if early else "authorization_pending")
    if not (code.confirmed and code.user.is_active):
        raise NotGranted("access_denied")
    with transaction.atomic():
        if not row.delete()[0]:  # of two requests that race, only one deletes the row
            raise NotGranted("invalid_grant")
        Token.objects.filter(user=code.user, expires_at__lt=now - EXPIRED_TOKENS_KEPT).delete()
        token = Token(user=code.user, name=str(code), expires_at=now + timedelta(days=settings.LOGIN_DAYS))
        return token, issue(Actor(code.user.username, "gpuctl login"), token)
