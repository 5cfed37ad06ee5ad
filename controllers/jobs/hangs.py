"""Detects that a gang hangs, from its progress reports or its logs, and reports the culprit as a fault."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from controllers.api.gpujob import GpuJob
from controllers.api.signals import SIGNALS, Signal, SignalKind, event_of
from controllers.api.worker_container import phase_of
from controllers.api.workload import Cause, CauseKind, HangCulprit, epoch_of, rank_of
from controllers.cache import ClusterCache
from controllers.failures.idle_logs import GangTimeouts, IdleLogWatcher
from controllers.jobs.crashes import Crash
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.kube.client import Client
from controllers.kube.errors import Conflict
from controllers.training import nccl_watchdog, stalls
from controllers.training.reports import AttemptReports
from controllers.training.stalls import StallCause
from controllers.util.words import duration


def culprit_of(finding: StallCause, nodes: Sequence[str]) -> HangCulprit | None:
    if finding.worker is None:
        return None
    sender = None if finding.sender is None else nodes[finding.sender]
    return HangCulprit(finding.worker, nodes[finding.worker], finding.rank, finding.sender, sender, finding.basis)


def describe_culprit(finding: StallCause, nodes: Sequence[str]) -> str:
    if (culprit := culprit_of(finding, nodes)) is None:
        return finding.basis
    if culprit.from_node:
        return f"the link from {culprit.from_node} to {culprit.node} stopped it: {culprit.basis}"
    rank = "" if culprit.rank in (None, culprit.worker) else f"rank {culprit.rank} of "
    return f"{rank}worker {culprit.worker} on {culprit.node} stopped it: {culprit.basis}"


def _with_odd_rank(ending: AttemptEnd, odd: StallCause, nodes: Sequence[str]) -> AttemptEnd:
    """A crash on a mismatch of collectives, with what the ranks' records add. It counts against no machine."""
    message = f"its ranks called different collectives; {describe_culprit(odd, nodes)}"
    return replace(ending, message=message, culprit=culprit_of(odd, nodes))


class HangDetector:
    def __init__(self, client: Client, cluster: ClusterCache, idle_logs: IdleLogWatcher) -> None:
        self._client = client
        self._cluster = cluster
        self._idle_logs = idle_logs
        self._doubtful_culprits: set[str] = set()  # jobs whose last culprit is no evidence against its machine

    def ending(self, job: GpuJob, crash: Crash | None) -> AttemptEnd | None:
        """The attempt's end if the gang hangs.

        With a `crash`, a worker has failed, perhaps by timing out on another.
        """
        status = job.status
        now = time.monotonic()
        pods = {rank_of(pod): pod for pod in self._cluster.pods_of(job) if epoch_of(pod) == status.epoch}
        run = self._cluster.progress.of(job.key, job.metadata.uid, status.epoch)
        if crash:
            failed = [rank for rank, pod in pods.items() if phase_of(pod) == "Failed"]
            return self._behind_crash(job, crash, failed, run, now)
        timeout = job.spec.hang_seconds
        if run and timeout and (stall := stalls.stall(run, len(status.nodes), now, timeout)):
            return self._end_from_stall(job, run, stall)
        if run and run.fresh(now):
            self._idle_logs.forget(job.key)
            return None
        return self._end_from_timeouts(job, self._idle_logs.timeouts(job, pods) or {})

    def report_fault(self, job: GpuJob, culprit: HangCulprit) -> None:
        """Report the culprit as an application fault, so that a job that hangs on any node is blamed itself."""
        if culprit.from_node or job.key in self._doubtful_culprits:  # of a link, either end may be at fault
            return
        now = time.time()
        message = f"Worker {culprit.worker} stopped its gang: {culprit.basis}."
        signal = Signal(culprit.node, SignalKind.APP_FAULT, now, message, job=job.key, image=job.spec.image)
        with suppress(Conflict):
            self._client.create(SIGNALS, event_of(signal, f"hang-{job.metadata.uid}-{job.status.epoch}", now))

    def forget(self, key: str) -> None:
        self._idle_logs.forget(key)
        self._doubtful_culprits.discard(key)

    def _behind_crash(
        self, job: GpuJob, crash: Crash, failed: Sequence[int], run: AttemptReports | None, now: float
    ) -> AttemptEnd | None:
        nodes = job.status.nodes
        if crash.mismatch and run and (odd := stalls.mismatch_behind_crash(run, len(nodes))):
            return _with_odd_rank(crash.ending, odd, nodes)
        timed_out = any(map(crash.timeouts.get, failed))
        from_logs = self._end_from_timeouts(job, crash.timeouts) if timed_out else None
        if run is None or (run.automatic and crash.ending.culprit and not timed_out):
            return from_logs
        # The allowance for an unmodified script's pauses would hide a timeout that is shorter.
        timeout = run.window if run.automatic else stalls.default_timeout(run)
        if not (timeout and (stall := stalls.stall(run, len(nodes), now, timeout))):
            return from_logs
        finding = stall.finding
        # A failed worker is silent because it has failed. But torchrun also ends a rank whose sibling has timed out.
        seen_standing = run.snapshots(run.progressed).keys() & finding.ranks
        if finding.worker is None or (finding.worker in failed and not seen_standing):
            stacks = stalls.stacks_of(run, finding)
            return replace(from_logs or crash.ending, stacks=stacks) if stacks else from_logs
        # A worker can fail for reasons of its own while another is merely slow.
        if stall.seconds < (job.spec.hang_seconds or math.inf) and not timed_out:
            stall = replace(stall, finding=replace(finding, doubtful=True))
        return self._end_from_stall(job, run, stall)

    def _end_from_stall(self, job: GpuJob, run: AttemptReports, stall: stalls.Stall) -> AttemptEnd:
        ending = self._ending(job, stall.finding, f"made no progress for {duration(stall.seconds)}")
        cause = Cause(CauseKind.CODE) if stall.finding.diverged else None
        return replace(ending, cause=cause, stacks=stalls.stacks_of(run, stall.finding))

    def _end_from_timeouts(self, job: GpuJob, logs: GangTimeouts) -> AttemptEnd | None:
        hung = job.spec.workers > 1 and any(logs.values())
        return self._ending(job, nccl_watchdog.cause_of(logs), "hung") if hung else None

    def _ending(self, job: GpuJob, finding: StallCause, what: str) -> AttemptEnd:
        (self._doubtful_culprits.add if finding.doubtful else self._doubtful_culprits.discard)(job.key)
        nodes = job.status.nodes
        attempts = job.status.attempts
        culprit = culprit_of(finding, nodes)
        before = attempts[-2].suspect if len(attempts) > 1 else None
        # Passing over a node can keep a large gang waiting, so one gets a second chance.
        again = (culprit.node,) if culprit and before and culprit.node == before.node else ()
        return AttemptEnd(EndReason.HUNG, f"it {what}; {describe_culprit(finding, nodes)}", again, culprit)
