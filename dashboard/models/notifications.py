"""Where notifications go, which events each person wants, and the outbox."""

import base64
import re

from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings
from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone
from django.utils.crypto import salted_hmac

EVERY_TEAM = "*"


class JobEvent(models.TextChoices):
    FAILED = "failed", "Fails, and will not be tried again"
    STALLED = "stalled", "Stalls, and will not soon be restarted"
    PREEMPTED = "preempted", "Is preempted"
    RESTARTED = "restarted", "Loses an attempt, and will be tried again"
    SUCCEEDED = "succeeded", "Succeeds"
    CANCELLED = "cancelled", "Is cancelled"


class IdleEvent(models.TextChoices):
    """An owner cannot turn these off, since the job is stopped unless they answer."""

    WARNED = "idle", "Is warned that its GPUs are idle"
    SUSPENDED = "idle-suspended", "Is suspended because its GPUs are idle"


class AlertSeverity(models.TextChoices):
    PAGE = "page", "Pages, which cannot wait"
    TICKET = "ticket", "Tickets, which can wait for the morning"


class Service(models.TextChoices):
    SLACK = "slack", "Slack"
    TEAMS = "teams", "Microsoft Teams"
    PAGERDUTY = "pagerduty", "PagerDuty"
    EMAIL = "email", "Email"
    WEBHOOK = "webhook", "Webhook"


def split_list(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[^\s,;]+", text)))


class Destination(models.Model):
    """A channel, a mail server or a webhook, and the events that go there."""

    name = models.SlugField(max_length=63, unique=True)
    service = models.CharField(max_length=20, choices=Service)
    encrypted_url = models.TextField(editable=False)  # so that no backup, query or error of the database shows it
    sender = models.EmailField(blank=True)
    recipients = models.CharField(max_length=2000, blank=True)
    namespaces = models.CharField(max_length=4000, blank=True)
    events = models.JSONField(default=list, blank=True)  # JobEvents and IdleEvents, of all those teams' jobs
    tells_owners = models.BooleanField(default=True)  # also the events that each job's owner has chosen
    alerts = models.JSONField(default=list, blank=True)  # of AlertSeverity
    log_text = models.BooleanField(default=False)
    console_url = models.CharField(max_length=300)
    enabled = models.BooleanField(default=True)
    # It is told of nothing that happened before these times. The leader sets the second once it has noted which alerts
    # were firing already, since not every alert knows when it began.
    jobs_since = models.DateTimeField(default=timezone.now, editable=False)
    alerts_since = models.DateTimeField(null=True, editable=False)

    def __str__(self) -> str:
        return self.name

    def set_url(self, url: str) -> None:
        self.encrypted_url = _cipher().encrypt(url.encode()).decode()

    def read_url(self) -> str | None:
        """The secret URL, or None if the console's secret key has changed since it was set."""
        try:
            return _cipher().decrypt(self.encrypted_url).decode()
        except InvalidToken:
            return None

    def serves(self, namespace: str) -> bool:
        return not {EVERY_TEAM, namespace}.isdisjoint(split_list(self.namespaces))


def _cipher() -> Fernet:
    key = salted_hmac("destination", "url", settings.SECRET_KEY, algorithm="sha256").digest()
    return Fernet(base64.urlsafe_b64encode(key))


class Subscription(models.Model):
    """The events of their own jobs that a person wants. One with no row gets `DEFAULT`."""

    DEFAULT = (JobEvent.FAILED.value, JobEvent.STALLED.value)

    user = models.OneToOneField(User, models.CASCADE)
    events = models.JSONField(default=list, blank=True)

    class Meta:
        verbose_name = verbose_name_plural = "notifications"

    def __str__(self) -> str:
        return ", ".join(self.events)

    @classmethod
    def events_of(cls, user: User | None) -> list[str]:
        chosen: Subscription | None = getattr(user, "subscription", None)
        return list(chosen.events if chosen else cls.DEFAULT)


class OutboxEvent(models.Model):
    """An event that has been routed. It is kept even if nobody wanted it, so that it is never routed again."""

    key = models.CharField(max_length=64, unique=True)  # the same on every worker
    kind = models.CharField(max_length=20)
    source = models.CharField(max_length=400, db_index=True)  # a job's UID, or an alert's key
    owner = models.CharField(max_length=150, blank=True, db_index=True)
    at = models.DateTimeField(db_index=True)
    firing = models.BooleanField(default=False)  # an alert that has yet to be resolved
    content = models.JSONField(null=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["source"], condition=models.Q(firing=True), name="fires_once")]

    def __str__(self) -> str:
        return str(self.content["title"]) if self.content else self.key


class Delivery(models.Model):
    """One event on its way to one destination, or to one address there."""

    class State(models.TextChoices):
        WAITING = "waiting"
        SENT = "sent"
        FAILED = "failed"

    event = models.ForeignKey(OutboxEvent, models.CASCADE)
    destination = models.ForeignKey(Destination, models.CASCADE)
    recipient = models.CharField(max_length=254, blank=True)
    log_text = models.BooleanField(default=False)
    queued_at = models.DateTimeField(default=timezone.now)
    state = models.CharField(max_length=10, choices=State, default=State.WAITING)
    # Deliveries that go as one message share its id. It is stored before the first try, so every try is alike.
    message_id = models.CharField(max_length=32, blank=True)
    in_digest = models.BooleanField(default=False)
    tries = models.PositiveIntegerField(default=0)
    next_try = models.DateTimeField(null=True)
    error = models.CharField(max_length=200, blank=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "deliveries"
        indexes = [models.Index(fields=["state", "destination", "finished_at"], name="delivery_by_state")]

    def __str__(self) -> str:
        return f"{self.event} to {self.recipient or self.destination}"
