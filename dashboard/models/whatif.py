"""What a replay needs beside job history, and the replays that people have asked for."""

from django.db import models


class ForeignPodRecord(models.Model):
    """A GPU pod that another scheduler places, or a batch Job that stands for such pods while Kueue holds it back."""

    uid = models.CharField(max_length=64, primary_key=True)
    namespace = models.CharField(max_length=63)
    gang = models.CharField(max_length=320)  # equal for the pods of one gang, within the namespace
    name = models.CharField(max_length=253)  # the gang's, as people know it
    queue = models.CharField(max_length=63)  # empty if it names none
    priority = models.IntegerField(null=True)  # None for a Job that leaves it to its pods
    declared_pods = models.IntegerField()  # of a Job, and 0 for a pod
    suspended = models.BooleanField(default=False)  # a Job, when it was last seen
    gpus = models.IntegerField()  # whole ones, for each pod. It is 0 for shares, slices and a VM's devices
    cpu_milli = models.BigIntegerField()
    memory_mib = models.BigIntegerField()
    node_selector = models.JSONField()
    node = models.CharField(max_length=253)
    first_seen_at = models.FloatField()
    queued_at = models.FloatField()
    started_at = models.FloatField(null=True)
    ended_at = models.FloatField(null=True, db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class ClusterShape(models.Model):
    """The GPU nodes and the queues between two times. A time that no row covers was not recorded."""

    minute = models.BigIntegerField(primary_key=True)  # of `since`, so that workers who see one change write one row
    since = models.FloatField()
    until = models.FloatField()
    digest = models.CharField(max_length=32)
    gpus = models.IntegerField()
    simulated = models.BooleanField()  # some of the nodes are
    queues = models.JSONField()  # each one's spec, by its name
    nodes = models.BinaryField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"the cluster in minute {self.minute}"


class WhatIfRun(models.Model):
    """One replay of a period, from the request to its result."""

    class State(models.TextChoices):
        QUEUED = "Queued"
        RUNNING = "Running"
        DONE = "Done"
        FAILED = "Failed"
        CANCELLED = "Cancelled"

    asked_by = models.CharField(max_length=150)
    asked_at = models.FloatField()
    question = models.JSONField()
    state = models.CharField(max_length=12, default=State.QUEUED)
    active = models.BooleanField(null=True, default=True, unique=True)  # None once it has ended: one runs at a time
    heard_at = models.FloatField()  # from its task
    progress = models.FloatField(default=0)
    message = models.TextField(default="")  # what it is doing, or why it has no result
    result = models.JSONField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"replay {self.pk}"
