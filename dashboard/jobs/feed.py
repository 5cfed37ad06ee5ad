"""The `jobs` feed, with a row for each GpuJob and GpuGroup, and two more with rows of the same form.

An array is one row of `jobs`, whatever its size. `copies` has its copies for as long as they wait or run, for their own
pages. `arrays` repeats the unfinished arrays, so that a wall need not follow every job.
"""

import heapq
import math
import time

from django.conf import settings

from controllers.api.gpugroup import Workload
from controllers.kube.clock import parse_timestamp
from dashboard.auth.redaction import redact_job_row
from dashboard.feeds.brief import Brief
from dashboard.feeds.builders import FeedBuilder, FeedSet
from dashboard.feeds.registry import Feed
from dashboard.jobs.rows import JobRow, array_of, job_row, rank_in_brief
from dashboard.nodes.changes import FleetChanges


class JobFeedBuilder(FeedBuilder):
    def __init__(self, feeds: FeedSet) -> None:
        super().__init__(feeds)
        self._table = feeds.table(JOBS)
        self._copies = feeds.table(COPIES)
        self._arrays = feeds.table(ARRAYS)
        self._changes = feeds.builder(FleetChanges)
        self._leaving: list[tuple[float, str]] = []  # a heap of finished jobs' keys, by when their rows go

    def refresh(self) -> None:
        now = time.time()
        workloads = dict(self._changes.workloads)
        while self._leaving and self._leaving[0][0] <= now:
            _, key = heapq.heappop(self._leaving)
            workloads[key] = self.cluster.workload(key)
        for key, workload in workloads.items():
            until = _shown_until(workload) if workload else now
            array = array_of(workload)
            row = job_row(workload, self._changes.colours.of(array or key)) if workload and now < until else None
            self._table.put(key, None if array else row)
            self._copies.put(key, row if array else None)
            self._arrays.put(key, row if row and row.array and not row.finished_at else None)
            if now < until < math.inf:
                heapq.heappush(self._leaving, (until, key))


def _shown_until(workload: Workload) -> float:
    if array_of(workload) and workload.status.finished:
        return -math.inf
    ended = workload.status.completion_time
    seconds: int = settings.FINISHED_FEED_SECONDS
    return parse_timestamp(ended) + seconds if seconds and ended and workload.status.finished else math.inf


JOBS = Feed[JobRow](
    name="jobs",
    informers=lambda manager: [manager.cluster.jobs, manager.cluster.groups],
    builder=JobFeedBuilder,
    redact=redact_job_row,
    brief=Brief(rank=rank_in_brief),
)
COPIES = Feed[JobRow](
    name="copies", informers=lambda manager: [manager.cluster.jobs], builder=JobFeedBuilder, redact=redact_job_row
)
ARRAYS = Feed[JobRow](
    name="arrays",
    informers=lambda manager: [manager.cluster.jobs],
    builder=JobFeedBuilder,
    recorded=False,
    brief=Brief(rank=rank_in_brief),
)
