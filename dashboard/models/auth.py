"""Roles, and the tokens, links and identities by which people and displays log in."""

import hashlib
import re
import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone

from controllers.api import names
from dashboard.feeds.registry import all_feeds

LINK_LIFETIME = timedelta(hours=24)


def digest(secret: str) -> str:
    """What is stored in place of a secret. Tokens and links are long and random, so a plain hash is enough."""
    return hashlib.sha256(secret.encode()).hexdigest()


class Role(models.TextChoices):
    VIEWER = "viewer", "Viewer: sees everything but logs"
    SUBMITTER = "submitter", "Submitter: also runs jobs in the namespaces below"
    OPERATOR = "operator", "Operator: also cordons nodes, and runs jobs anywhere"


class Access(models.Model):
    """A user's role. A user with no row is a viewer, and a superuser is an operator."""

    user = models.OneToOneField(User, models.CASCADE)
    role = models.CharField(max_length=20, choices=Role, default=Role.VIEWER)
    namespaces = models.CharField(max_length=4000, blank=True, help_text="For a submitter; separate with commas.")

    class Meta:
        verbose_name = verbose_name_plural = "access"

    def __str__(self) -> str:
        return self.role

    def clean(self) -> None:
        if wrong := [name for name in self.granted if not names.is_namespace_name(name)]:
            raise ValidationError({"namespaces": f"{wrong[0]} is not a valid namespace name."})
        if self.role == Role.SUBMITTER and not self.granted:
            raise ValidationError({"namespaces": "A submitter needs at least one namespace."})

    @property
    def granted(self) -> list[str]:
        return re.findall(r"[^\s,;]+", self.namespaces.lower())


class Token(models.Model):
    """An API token, which carries its user's rights until it expires or is deleted."""

    user = models.ForeignKey(User, models.CASCADE)
    name = models.CharField(max_length=100, help_text="What it is for, such as ci or laptop.")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, editable=False)  # only those of `gpuctl login` do

    class Meta:
        verbose_name = "API token"

    def __str__(self) -> str:
        return self.name

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    def issue(self) -> str:
        """Save the token and return its secret, which cannot be had again."""
        secret = f"gpuc_{secrets.token_urlsafe(32)}"
        self.digest = digest(secret)
        self.save()
        return secret


class DeviceCode(models.Model):
    """A `gpuctl login` that has not been given its token yet."""

    device_digest = models.CharField(max_length=64, unique=True)
    user_digest = models.CharField(max_length=64, unique=True)
    host = models.CharField(max_length=63)  # what the computer calls itself, which proves nothing
    address = models.CharField(max_length=64)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField()
    polled_at = models.DateTimeField(null=True)
    interval = models.PositiveIntegerField()  # the seconds that must pass between polls
    user = models.ForeignKey(User, models.CASCADE, null=True)  # who has confirmed or denied it
    confirmed = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"gpuctl on {self.host}" if self.host else "gpuctl"


class Display(models.Model):
    """A screen on a wall. Its token reads its feeds, and nothing else, until the display is deleted."""

    PREFIX = "gpud_"

    name = models.CharField(max_length=100, unique=True, help_text="Where it hangs, such as lobby.")
    feeds = models.JSONField(default=list, blank=True)  # an empty list stands for all
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_by = models.CharField(max_length=150, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name

    def issue(self) -> str:
        """Save the display and return its secret, which cannot be had again."""
        secret = self.PREFIX + secrets.token_urlsafe(32)
        self.digest = digest(secret)
        self.save()
        return secret

    def reads(self, feed: str) -> bool:
        return not self.feeds or feed in self.feeds or all_feeds()[feed].on_every_display


class Identity(models.Model):
    """The link between a user and a subject at the identity provider."""

    user = models.OneToOneField(User, models.CASCADE)
    subject = models.CharField(max_length=64, unique=True)  # a digest of the issuer and the subject

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.subject


class LoginFailure(models.Model):
    """A wrong password or code. It holds only digests, since people type passwords where names go."""

    name = models.CharField(max_length=64, db_index=True)
    address = models.CharField(max_length=64, db_index=True)
    at = models.DateTimeField(auto_now_add=True, db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"a wrong password at {self.at}"


class LoginLink(models.Model):
    """A link that logs its user in once."""

    user = models.ForeignKey(User, models.CASCADE)
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"login link for {self.user}"

    @classmethod
    def issue(cls, user: User) -> str:
        secret = secrets.token_urlsafe(24)
        now = timezone.now()
        cls.objects.filter(expires_at__lte=now).delete()
        cls.objects.create(user=user, digest=digest(secret), expires_at=now + LINK_LIFETIME)
        return secret

    @classmethod
    def redeem(cls, secret: str) -> User | None:
        found = cls.objects.filter(digest=digest(secret), expires_at__gt=timezone.now(), user__is_active=True)
        link = found.select_related("user").first()
        # Of two requests that race, only one deletes the row.
        return link.user if link and cls.objects.filter(pk=link.pk).delete()[0] else None
