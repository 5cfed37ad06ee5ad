"""Watches the logs of a gang that sends no reports for NCCL's timeouts, on threads of its own."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from controllers.api.gpujob import GpuJob
from controllers.failures.log_summary import summarize_log
from controllers.failures.readings import HUNG_READ_SECONDS
from controllers.failures.tails import LOGS_AT_ONCE, Tail, read_tail
from controllers.kube.client import Client
from controllers.kube.controller import Controller
from controllers.kube.objects import Pod
from controllers.kube.watchdog import WatchedPool
from controllers.training.nccl_watchdog import Timeouts

GANGS_AT_ONCE = 4
POLL_SECONDS = 30.0
SAMPLE = (0, 1)  # one of any two workers may be the culprit, which logs nothing

GangTimeouts = Mapping[int, Timeouts | None]  # by worker; None for a log that could not be read


@dataclass
class _Watch:
    job: GpuJob
    pods: Mapping[int, Pod]
    polled_at: float = -math.inf
    seen: int | None = None  # the hash of the sample's logs
    unchanged_since: float = 0.0
    found: GangTimeouts | None = None


class IdleLogWatcher:
    """`wake` is given a job's key when its gang is found to have timed out."""

    def __init__(self, client: Client, wake: Callable[[str], None], enabled: Callable[[], bool]) -> None:
        self._client = client
        self._wake = wake
        self._watches: dict[str, _Watch] = {}
        self.controller = Controller("idle-logs", self._poll, enabled, threads=GANGS_AT_ONCE)

    def resync(self) -> None:
        """Start afresh, since the logs were not watched while this process did not lead."""
        self._watches.clear()

    def timeouts(self, job: GpuJob, pods: Mapping[int, Pod]) -> GangTimeouts | None:
        """Every worker's timeouts, once a sample of logs shows one and has not grown for the job's `hangSeconds`.

        `pods` are those of the current attempt, by rank. Asking has the logs polled, and returns at once.
        """
        watch = self._watches.get(job.key)
        if watch is None or (watch.job.metadata.uid, watch.job.status.epoch) != (job.metadata.uid, job.status.epoch):
            watch = self._watches[job.key] = _Watch(job, pods)
        watch.job, watch.pods = job, pods
        interval = min(POLL_SECONDS, (job.spec.hang_seconds or 0) / 2)
        if all(rank in pods for rank in SAMPLE) and time.monotonic() >= watch.polled_at + interval:
            watch.polled_at = time.monotonic()
            self.controller.add(job.key)
        return watch.found

    def forget(self, key: str) -> None:
        self._watches.pop(key, None)

    def _poll(self, key: str) -> None:
        if (watch := self._watches.get(key)) is None:
            return
        now = time.monotonic()
        sample = tuple(self._tail(watch, rank) for rank in SAMPLE)
        if hash(sample) != watch.seen:
            watch.seen, watch.unchanged_since = hash(sample), now
        idle = now - watch.unchanged_since >= (watch.job.spec.hang_seconds or 0)
        watch.found = self._read_gang(watch) if idle and any(map(_timeouts_in, sample)) else None
        if watch.found:
            self._wake(key)

    def _read_gang(self, watch: _Watch) -> GangTimeouts:
        deadline = time.monotonic() + HUNG_READ_SECONDS

        def read(rank: int) -> Timeouts | None:
            return _timeouts_in(self._tail(watch, rank)) if time.monotonic() < deadline else None

        with WatchedPool(LOGS_AT_ONCE) as pool:
            return dict(enumerate(pool.map(read, range(len(watch.job.status.nodes)))))

    def _tail(self, watch: _Watch, rank: int) -> Tail | None:
        pod = watch.pods.get(rank)
        return read_tail(self._client, pod, len(watch.pods)) if pod else None


def _timeouts_in(tail: Tail | None) -> Timeouts | None:
    return summarize_log(tail.text, whole=tail.whole).timeouts if tail else None
