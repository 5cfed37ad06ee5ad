"""The usage ledger, and the prices of what it counts."""

from collections.abc import Iterable

from django.db import models

from dashboard.models.rewind import Incident

PERSON_LENGTH = 150
MODEL_LENGTH = 256


class UsageBook(models.Model):
    """The ledger's state, in one row: how far usage has been counted, and what was held then."""

    data = models.BinaryField(default=b"")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return "the usage ledger's book"


class UsageDay(models.Model):
    """The GPU-seconds that one job used and lost on one day, in one unit and on one model. Rows are kept for ever."""

    day = models.DateField()
    team = models.CharField(max_length=63)
    queue = models.CharField(max_length=63)
    job = models.CharField(max_length=260)
    unit = models.CharField(max_length=10)
    busy = models.FloatField(default=0)
    idle = models.FloatField(default=0)
    unmeasured = models.FloatField(default=0)
    faults = models.FloatField(default=0)
    preemption = models.FloatField(default=0)
    # The rows of earlier releases have these defaults.
    failures = models.FloatField(db_default=0)
    planned = models.FloatField(db_default=0)
    maintenance = models.FloatField(db_default=0)
    group_name = models.CharField(max_length=260, db_default="")  # as pages call the GpuGroup, if the job is one
    # For these three, the default means unknown.
    person = models.CharField(max_length=PERSON_LENGTH, db_default="")
    model = models.CharField(max_length=MODEL_LENGTH, db_default="")
    fraction = models.FloatField(db_default=0)  # of a card, that one unit is

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(
                fields=["day", "team", "queue", "job", "unit", "person", "model", "fraction"], name="usage_by_account"
            )
        ]

    def __str__(self) -> str:
        return f"{self.team}/{self.job} on {self.day}"


class WaitDay(models.Model):
    """The GPU-seconds that work in line asked for on one day. Rows are kept for ever."""

    day = models.DateField()
    team = models.CharField(max_length=63)
    queue = models.CharField(max_length=63)
    person = models.CharField(max_length=PERSON_LENGTH)
    model = models.CharField(max_length=MODEL_LENGTH)  # as a job's `gpuModel` asks for it; empty for any
    unit = models.CharField(max_length=10)
    seconds = models.FloatField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["day", "team", "queue", "person", "model", "unit"], name="waits_by_day")
        ]

    def __str__(self) -> str:
        return f"{self.team} on {self.day}"


class CountedDay(models.Model):
    """How a day was counted. A day that only an earlier release counted has no row, and its waits are unknown."""

    day = models.DateField(primary_key=True)
    zone = models.CharField(max_length=64)
    since = models.FloatField()
    until = models.FloatField()
    simulated = models.BooleanField()  # some of the cluster's machines were

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.day)


class UsageMinute(models.Model):
    """The card-seconds that were held and waited for in one minute. Only the last hour's rows are kept."""

    minute = models.BigIntegerField()  # since 1970
    team = models.CharField(max_length=63)
    queue = models.CharField(max_length=63)
    person = models.CharField(max_length=PERSON_LENGTH)
    model = models.CharField(max_length=MODEL_LENGTH)
    held = models.FloatField()
    waited = models.FloatField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["minute", "team", "queue", "person", "model"], name="usage_by_minute")
        ]

    def __str__(self) -> str:
        return f"{self.team} in minute {self.minute}"


class Price(models.Model):
    """The price of one GPU-hour from a day on, until a later price for the same model."""

    model = models.CharField(max_length=63, blank=True)  # words of a GPU's model; empty for the default
    since = models.DateField("from")
    amount = models.DecimalField("price", max_digits=13, decimal_places=6)
    currency = models.CharField(max_length=3)
    set_by = models.CharField(max_length=PERSON_LENGTH)  # a name, so that the price outlives its author
    set_at = models.DateTimeField(auto_now=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["model", "since"], name="price_by_model")]

    def __str__(self) -> str:
        return f"{self.model or 'the default'} from {self.since}"


class AttemptUsage(models.Model):
    """The GPU-seconds of one attempt. Only the usage ledger adds to it, and it is kept as long as its job's record."""

    COLUMNS = ("kept", "idle", "lost")

    job = models.CharField(max_length=64)  # the workload's UID
    epoch = models.BigIntegerField()
    kept = models.FloatField()  # busy or unmeasured, and not lost so far
    idle = models.FloatField()
    lost = models.FloatField()
    counted_until = models.FloatField(db_index=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["job", "epoch"], name="usage_by_attempt")]

    def __str__(self) -> str:
        return f"attempt {self.epoch} of {self.job}"


class NodeWork(models.Model):
    """What one node ran of one cohort of jobs. It is kept only for as long as the ranking of machines reads it."""

    day = models.IntegerField()  # since 1970, in UTC
    team = models.CharField(max_length=63)
    size = models.SmallIntegerField()
    node = models.CharField(max_length=253)
    starts = models.BigIntegerField()
    seconds = models.FloatField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["day", "team", "size", "node"], name="work_by_node")]

    def __str__(self) -> str:
        return f"{self.team} on {self.node}"


class SiteEntry(models.Model):
    """Usage counters, of this site or of another."""

    id = models.CharField(max_length=64, primary_key=True)
    until = models.FloatField()
    data = models.JSONField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.id


class Loss(models.Model):
    """What one attempt lost. Only the usage ledger writes it."""

    attempt = models.CharField(max_length=420, primary_key=True)
    job = models.CharField(max_length=330, db_index=True)  # a workload's id
    epoch = models.BigIntegerField()
    nodes = models.TextField()  # see `listing`
    admitted = models.FloatField()
    started = models.BooleanField()
    ended = models.FloatField(db_index=True)
    reason = models.CharField(max_length=40)
    message = models.TextField()  # it quotes no log
    kind = models.CharField(max_length=20)
    incident = models.ForeignKey(Incident, models.DO_NOTHING, null=True, db_constraint=False)
    cards = models.FloatField(default=0)
    parts = models.JSONField()
    settled = models.BooleanField(default=False)  # its pods have stopped
    counted_until = models.FloatField(db_index=True)  # the ledger's mark when it last changed
    source = models.TextField(db_default="")  # who submitted the job, or else its image
    culprits = models.TextField(db_default="")  # nodes, with spaces between them

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.attempt

    @staticmethod
    def listing(nodes: Iterable[str]) -> str:
        """The text of `nodes`. Each name has a space on both sides, so that a search for one finds no longer name."""
        return f" {' '.join(nodes)} "
