"""Says in a running job's status that its gang has stalled, and who stopped it, whether or not it is to restart."""

import time
from collections.abc import Callable
from functools import partial

from controllers.cluster import Cluster
from controllers.jobs import status as steps
from controllers.jobs.hangs import accusation
from controllers.jobs.types import GPU_JOBS, GpuJob, JobStatus, Phase
from controllers.kube.client import Client
from controllers.kube.events import Recorder
from controllers.kube.loop import Workers, attempt
from controllers.training import stalls
from controllers.training.reports import Run

KEY = "stalls"
LOOK_SECONDS = 1.0


def noting(status: JobStatus, run: Run | None, now: float, monotonic: float) -> JobStatus:
    """By the same rule as the pages, so a gang from which nothing is heard is not stalled."""
    stall = stalls.remarked(run, len(status.nodes), monotonic) if run else None
    if stall is None:
        return steps.moving(status, now)
    return steps.stalled(status, accusation(stall.finding, status.nodes), now - stall.seconds)


class StallNotices:
    """Reports come by no watch, so it looks at every running job each second."""

    def __init__(self, client: Client, cluster: Cluster, events: Recorder, enabled: Callable[[], bool]) -> None:
        self._client, self._cluster, self._events = client, cluster, events
        self._running = cluster.jobs.store.index(lambda job: "yes" if _is_running(job) else "")
        self.workers = Workers(KEY, self.reconcile, enabled)

    def resync(self) -> None:
        self.workers.add(KEY)

    def reconcile(self, _key: str) -> float:
        for job in self._running["yes"]:
            run = self._cluster.progress.of(job.key, job.metadata.uid, job.status.epoch)
            if (status := noting(job.status, run, time.time(), time.monotonic())) != job.status:
                attempt(f"noting the stall of {job.key}", partial(self._record, job, status))
        return LOOK_SECONDS

    def _record(self, job: GpuJob, status: JobStatus) -> None:
        self._cluster.jobs.remember(steps.write_status(self._client, job, status))
        if steps.stall_of(status) and not steps.stall_of(job.status):
            self._events.record(GPU_JOBS, job, steps.STALLED, status.message, warning=True)


def _is_running(job: GpuJob) -> bool:
    return job.status.phase is Phase.RUNNING and job.status.admitted and not job.over
