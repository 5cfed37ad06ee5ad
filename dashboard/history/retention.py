"""How long jobs are kept: their records in SQL, and finished GpuJobs in the cluster."""

import logging
import time
from collections.abc import Callable
from functools import partial

from django.db import close_old_connections

from controllers.api.gpujob import GPU_JOBS, GpuJob
from controllers.cache import ClusterCache
from controllers.kube.client import Client
from controllers.kube.clock import parse_timestamp
from controllers.kube.controller import Ticker, run_logged
from controllers.usage.accounting import DAY
from dashboard.history.observations import version_of
from dashboard.history.records import BATCH
from dashboard.models import AttemptUsage, JobRecord

log = logging.getLogger(__name__)

BATCHES_AT_ONCE = 25
REMOVAL_SECONDS = 10.0


def prune(now: float, days: float) -> None:
    """Forget jobs that were deleted more than `days` ago. Each batch is a transaction, so others never wait long."""
    horizon = now - DAY * days
    for _ in range(BATCHES_AT_ONCE):
        if not (uids := list(JobRecord.objects.filter(deleted_at__lt=horizon).values_list("uid", flat=True)[:BATCH])):
            break
        JobRecord.objects.filter(pk__in=uids).only("uid").delete()
    orphans = AttemptUsage.objects.filter(counted_until__lt=horizon).exclude(job__in=JobRecord.objects.values("uid"))
    if orphans.exists():  # a DELETE takes SQLite's lock even if it finds nothing
        orphans.delete()


class FinishedJobRemover(Ticker):
    """Deletes each GpuJob `seconds` after it has finished, once its last state is recorded.

    Its pods, Secret and Service name it as their owner, so the garbage collector deletes them. A GpuGroup's source is
    somebody else's, and is left alone.
    """

    def __init__(self, writer: Client, cluster: ClusterCache, seconds: float, leading: Callable[[], bool]) -> None:
        super().__init__("finished-jobs", REMOVAL_SECONDS, self._remove_if_leading)
        self._writer = writer
        self._cluster = cluster
        self._seconds = seconds
        self._leading = leading

    def remove(self, now: float) -> None:
        due = [job for job in self._cluster.jobs.store.values() if self._is_due(job, now)][:BATCH]
        records = JobRecord.objects.filter(pk__in=[job.metadata.uid for job in due])
        recorded = dict(records.values_list("uid", "version"))
        for job in due:
            if recorded.get(job.metadata.uid, -1) >= version_of(job):
                run_logged(f"removing {job.key}", partial(self._delete, job))

    def _remove_if_leading(self) -> None:
        try:
            if self._leading():
                self.remove(time.time())
        finally:
            close_old_connections()

    def _is_due(self, job: GpuJob, now: float) -> bool:
        # A job's own time to live is what its owner asked for, be it longer or shorter.
        if job.metadata.deletion_timestamp or job.spec.ttl_seconds_after_finished is not None:
            return False
        # An array removes its own copies.
        if job.array_name or job.retry_is_due:
            return False
        ended = job.status.completion_time
        old = job.status.finished and ended and parse_timestamp(ended) + self._seconds <= now
        return bool(old) and not self._cluster.is_awaited(job)

    def _delete(self, job: GpuJob) -> None:
        self._writer.delete(GPU_JOBS, job, if_unchanged=bool(job.spec.array))  # a retry may have just been accepted
        log.info("removed the finished job %s from the cluster", job.key)
