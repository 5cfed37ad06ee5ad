"""Tracks how each attempt of a job ended, what caused that, and when the attempt last wrote a checkpoint."""

import math
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from controllers.api import names
from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GpuJob
from controllers.api.workload import Attempt
from controllers.cache import ClusterCache
from controllers.jobs.status import EndReason, stall_of
from controllers.jobs.worker_pods import was_preempted
from controllers.kube.clock import parse_timestamp
from controllers.usage.accounting import LATE_SECONDS, AttemptEnding, AttemptOutcome, UsageKind
from dashboard.usage.outages import Outage, OutageTracker

# A job's controller and the writer of a node's liveness hear of a silence together, and either may write first.
SLACK_SECONDS = 2.0
_LOSSES = {
    EndReason.WORKER_FAILED.value: UsageKind.FAILURES,
    EndReason.HUNG.value: UsageKind.FAILURES,
    EndReason.EVICTED.value: UsageKind.FAILURES,
    EndReason.WORKER_LOST.value: UsageKind.PLANNED,
    EndReason.SUSPENDED.value: UsageKind.PLANNED,
    EndReason.NODE_LOST.value: UsageKind.FAULTS,
    EndReason.PREEMPTED.value: UsageKind.PREEMPTION,
    EndReason.MAINTENANCE.value: UsageKind.MAINTENANCE,
}

# When each attempt, by its job's UID and its epoch, last wrote to the artifact store.
CheckpointTimes = Mapping[tuple[str, int | None], float]


def attempt_key(identity: str, uid: str, epoch: int) -> str:
    return f"{identity} {uid} {epoch}"


def split_attempt_key(attempt: str) -> tuple[str, str, int]:
    identity, uid, epoch = attempt.split(" ")
    return identity, uid, int(epoch)


@dataclass(frozen=True)
class _EndedAttempt:
    """An attempt as it was when it ended, or when its job was cancelled."""

    attempt: Attempt
    nodes: tuple[str, ...]
    grace: float
    reported: float  # when it last wrote a checkpoint, by its own reports
    preempted: bool  # by Kubernetes
    stalled: bool
    at: float
    source: str


class AttemptTracker:
    """A job's next attempt replaces the nodes and the reports of the last, so those are noted as each one ends."""

    def __init__(self, cluster: ClusterCache, outages: OutageTracker) -> None:
        self._cluster = cluster
        self._outages = outages
        self._ended: dict[str, _EndedAttempt] = {}
        self._lock = threading.Lock()
        self.last_loss = -math.inf  # when an attempt last ended that may have lost work
        cluster.jobs.store.listen(self._job_changed)
        cluster.groups.store.listen(self._job_changed)

    def outcome(self, written: CheckpointTimes, key: str) -> AttemptOutcome:
        identity, uid, epoch = split_attempt_key(key)
        job = self._cluster.workload(identity)
        record = self._ended.get(key)
        if job and job.metadata.uid == uid:
            if job.status.epoch < epoch or (job.status.epoch == epoch and not _attempt_is_over(job)):
                return AttemptOutcome(max(written.get((uid, epoch), 0), self._reported_checkpoint(job, epoch)))
            if record or any(each.epoch == epoch for each in job.status.attempts):
                record = self._record(job, job, epoch, record)
        if record is None:
            return AttemptOutcome(over=True)
        attempt = record.attempt
        ended = parse_timestamp(attempt.ended_at) if attempt.ended_at else record.at
        saves = (each for each in (written.get((uid, epoch), 0), record.reported) if each <= ended + record.grace)
        admitted = parse_timestamp(attempt.admitted_at) if attempt.admitted_at else ended
        cancelled = "while it was stalled" if record.stalled else "on a node that had fallen silent"
        message = attempt.public_message or f"it was cancelled {cancelled}"
        ending = AttemptEnding(
            attempt.reason,
            message,
            admitted,
            bool(attempt.started_at),
            record.nodes,
            record.grace,
            record.source,
            self._culprits(record, ended),
        )
        return AttemptOutcome(max(saves, default=0), True, ended, self._loss_kind(record, ended), ending)

    def _culprits(self, record: _EndedAttempt, ended: float) -> tuple[str, ...]:
        then = (ended - SLACK_SECONDS, ended + SLACK_SECONDS)
        silent = tuple(node for node in record.nodes if self._outages.any_had([node], Outage.SILENT, *then))
        hang = record.attempt.suspect
        return silent or (tuple(dict.fromkeys(filter(None, (hang.node, hang.from_node)))) if hang else ())

    def _loss_kind(self, record: _EndedAttempt, ended: float) -> UsageKind | None:
        """The kind of loss, if there is one. A repair may later reclassify it, as a fault's or as planned."""
        reason = record.attempt.reason
        any_had = self._outages.any_had
        if not reason:  # it was cancelled
            if any_had(record.nodes, Outage.DEAD, ended, math.inf):
                return UsageKind.FAULTS
            return UsageKind.FAILURES if record.stalled else None
        kind = UsageKind.PREEMPTION if record.preempted else _LOSSES.get(reason)
        if kind in (None, UsageKind.PREEMPTION, UsageKind.MAINTENANCE) or reason == EndReason.SUSPENDED:
            return kind  # whatever its nodes did
        then = (ended - SLACK_SECONDS, ended + SLACK_SECONDS)
        if any_had(record.nodes, Outage.SILENT, *then):
            return UsageKind.FAULTS
        return UsageKind.PLANNED if kind is UsageKind.FAULTS and any_had(record.nodes, Outage.CORDONED, *then) else kind

    def _job_changed(self, old: Workload | None, new: Workload | None) -> None:
        if old is None or (new and new.status.epoch == old.status.epoch and not _attempt_is_over(new)):
            return
        key = attempt_key(old.id, old.metadata.uid, old.status.epoch)
        with self._lock:
            known = self._ended.get(key)
            if known is None and (_attempt_is_over(old) or not old.status.epoch):
                return
            record = self._ended[key] = self._record(old, new or old, old.status.epoch, known)
            if known is None and record.attempt.reason in _LOSSES:
                self.last_loss = record.at
            while self._ended[oldest := next(iter(self._ended))].at < time.time() - LATE_SECONDS and oldest != key:
                del self._ended[oldest]

    def _record(self, placed: Workload, job: Workload, epoch: int, known: _EndedAttempt | None) -> _EndedAttempt:
        """`placed` is the job as it last had the attempt's nodes. Its workers may go on reporting as they stop."""
        attempt = next((each for each in job.status.attempts if each.epoch == epoch), None)
        reported = self._reported_checkpoint(job, epoch)
        if known:
            return replace(known, attempt=attempt or known.attempt, reported=max(reported, known.reported))
        attempt = attempt or Attempt(epoch)
        preempted = False
        if attempt.reason == EndReason.WORKER_LOST and placed.status.epoch == epoch:
            departed = self._cluster.deleted_pods.of(job) if isinstance(job, GpuJob) else []
            preempted = any(map(was_preempted, (*self._cluster.pods_of(job), *departed)))
        nodes = tuple(dict.fromkeys(placed.status.nodes)) if placed.status.epoch == epoch else ()
        deleted = job.metadata.deletion_timestamp
        at = parse_timestamp(deleted) if deleted else time.time()
        image = job.spec.image if isinstance(job, GpuJob) else ""
        source = job.metadata.annotations.get(names.SUBMITTED_BY) or image
        grace, stalled = job.spec.checkpoint_grace_seconds, stall_of(placed.status) is not None
        return _EndedAttempt(attempt, nodes, grace, reported, preempted, stalled, at, source)

    def _reported_checkpoint(self, job: Workload, epoch: int) -> float:
        """The time of the attempt's last checkpoint as its ranks report it, or 0."""
        return self._cluster.progress.checkpoint_began(job, epoch) or 0


def _attempt_is_over(job: Workload) -> bool:
    """Whether its latest attempt is over."""
    return job.over or bool(job.status.attempt.ended_at)
