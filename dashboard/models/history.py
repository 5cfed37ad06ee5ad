"""Job history. Only `dashboard.history` writes it."""

import zlib
from functools import cached_property

import msgspec
from django.db import models

from controllers.api.gpugroup import ID_PREFIX, GpuGroup, Workload
from controllers.api.gpujob import GpuJob
from controllers.api.workload import Attempt


class JobRecord(models.Model):
    """One GpuJob or GpuGroup as it was last seen. The other columns repeat what lists filter and sort by."""

    uid = models.CharField(max_length=64, primary_key=True)
    namespace = models.CharField(max_length=63)
    name = models.CharField(max_length=260)  # a group's begins with `group:`
    source_name = models.CharField(max_length=260)  # of the batch Job or the pods that a group stands for
    owner = models.CharField(max_length=150)
    queue = models.CharField(max_length=253)
    state = models.CharField(max_length=12)  # a JobState
    created_at = models.FloatField()
    ended_at = models.FloatField(null=True)
    deleted_at = models.FloatField(null=True, db_index=True)
    version = models.BigIntegerField()  # the object's resourceVersion
    seen_at = models.FloatField()
    sort_key = models.CharField(max_length=90)  # unique, and so also a list's cursor
    search_text = models.TextField()  # in lower case. Anybody may search it, so it has nothing from a log or a command
    snapshot = models.BinaryField()
    array_uid = models.CharField(max_length=64, default="", db_default="")  # of the array that it is a copy of
    array_index = models.IntegerField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["sort_key", "owner"], name="jobs_in_order"),
            models.Index(fields=["namespace", "name"], name="jobs_by_name"),
            models.Index(fields=["namespace", "source_name"], name="jobs_by_source"),
            models.Index(fields=["array_uid", "array_index", "version", "uid"], name="copies_by_index"),
            *(
                models.Index(fields=[column, "sort_key"], name=f"jobs_by_{column}")
                for column in ("owner", "namespace", "queue", "state")
            ),
        ]

    def __str__(self) -> str:
        return self.key

    @property
    def key(self) -> str:
        """The workload's id, which is its key in the `jobs` feed."""
        return f"{self.namespace}/{self.name}"

    @cached_property
    def workload(self) -> Workload:
        """The object, with its spec and the last ten of its attempts."""
        text = zlib.decompress(self.snapshot)
        if self.name.startswith(ID_PREFIX):
            return msgspec.json.decode(text, type=GpuGroup)
        return msgspec.json.decode(text, type=GpuJob)

    def keep(self, workload: Workload) -> None:
        self.snapshot = zlib.compress(msgspec.json.encode(workload))
        self.workload = workload


class AttemptRecord(models.Model):
    """One attempt of a job, with what a status does not keep of it."""

    job = models.ForeignKey(JobRecord, models.CASCADE, related_name="attempts", db_index=False)
    epoch = models.BigIntegerField()
    data = models.JSONField()  # the status's entry
    nodes = models.JSONField()  # of each rank. It is empty if no worker saw the attempt while it had them
    waited_for = models.TextField()  # why it last had to wait in the queue
    queued_at = models.FloatField(null=True)  # when the job was last resumed or released before it, if ever

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["job", "epoch"], name="attempt_by_epoch")]

    def __str__(self) -> str:
        return f"attempt {self.epoch} of {self.job_id}"

    @property
    def attempt(self) -> Attempt:
        return msgspec.convert(self.data, Attempt)
