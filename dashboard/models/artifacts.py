"""The artifact store's tags, fences and uploads. The blobs themselves are in a directory or a bucket."""

from datetime import timedelta

from django.db import models
from django.utils import timezone

from controllers.artifacts.names import TAG_LENGTH


class Run(models.Model):
    """A job that has been given tokens, and its fence: no earlier epoch may write."""

    uid = models.CharField(max_length=64, primary_key=True)
    job = models.CharField(max_length=320)  # namespace/name
    epoch = models.BigIntegerField(default=0)
    workers = models.IntegerField(default=1)
    grace = models.DurationField(default=timedelta)
    opened_at = models.DateTimeField(auto_now=True)
    ended_at = models.DateTimeField(null=True)
    checkpoint = models.CharField(max_length=TAG_LENGTH, default="")
    model = models.CharField(max_length=71, default="")  # a digest, kept from collection while this row exists
    code = models.CharField(max_length=71, db_default="")  # likewise

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.job} at epoch {self.epoch}"


class Tag(models.Model):
    """A name for a manifest. With no digest, it is a checkpoint that a job owns and has not written."""

    name = models.CharField(max_length=TAG_LENGTH, primary_key=True)
    digest = models.CharField(max_length=71, db_index=True)
    size = models.BigIntegerField(default=0)
    chunks = models.IntegerField(default=0)
    epoch = models.BigIntegerField(null=True)
    owner = models.CharField(max_length=64)  # a job's UID, which outlives its Run
    job = models.CharField(max_length=320)  # the owner's namespace/name
    written_at = models.DateTimeField(default=timezone.now)
    written_by = models.CharField(max_length=320)
    needed_at = models.DateTimeField(null=True)  # of code: when a job that names it was last seen

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class Upload(models.Model):
    """A push that has begun. Its manifest and chunks are kept from collection."""

    tag = models.CharField(max_length=TAG_LENGTH)
    digest = models.CharField(max_length=71)
    touched_at = models.DateTimeField()
    has_manifest = models.BooleanField(db_default=True)  # until it has, only the manifest is kept

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["tag", "digest"], name="upload_by_tag")]

    def __str__(self) -> str:
        return f"{self.digest} for {self.tag}"


class Sweep(models.Model):
    """Blobs that a collection is deleting. No push may count on them meanwhile."""

    digests = models.JSONField()  # by kind
    began_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"the sweep of {self.began_at}"


class StoreLock(models.Model):
    """One row, which is only ever locked."""

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return "the artifact store's lock"
