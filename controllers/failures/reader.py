"""Reads a failed gang's logs from the API server, on threads of its own so that no reconcile waits for a kubelet."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from controllers.api.gpugroup import Workload
from controllers.api.worker_container import has_ended
from controllers.failures.log_summary import LogSummary, summarize_log
from controllers.failures.readings import LOOK_SECONDS, Readings
from controllers.failures.tails import LOGS_AT_ONCE, read_tail
from controllers.kube.client import Client
from controllers.kube.controller import Controller
from controllers.kube.objects import Pod
from controllers.kube.watchdog import WatchedPool
from controllers.nodes.liveness.clocks import NodeClocks

GANGS_AT_ONCE = 8
TRIES = 2  # at the log of a worker that has ended


@dataclass(frozen=True)
class _Reading:
    log: LogSummary | None
    tries: int  # since the worker ended

    @property
    def final(self) -> bool:
        return self.tries >= (1 if self.log else TRIES)


@dataclass
class _Inquiry:
    attempt: tuple[str, int]
    since: float
    pods: Sequence[Pod] = ()
    read: dict[str, _Reading] = field(default_factory=dict)  # by the pod's UID
    read_at: float = 0.0
    closed: bool = False

    def reading_of(self, pod: Pod) -> _Reading | None:
        """The pod's reading, unless the worker has ended and its last words may still be unread."""
        reading = self.read.get(pod.metadata.uid)
        return reading if reading and (reading.final or not has_ended(pod)) else None


class FailureLogReader:
    """`wake` is given a workload's key when more of its logs have been read."""

    def __init__(
        self, name: str, client: Client, clocks: NodeClocks, wake: Callable[[str], None], enabled: Callable[[], bool]
    ) -> None:
        self._client = client
        self._clocks = clocks
        self._wake = wake
        self._inquiries: dict[str, _Inquiry] = {}
        self.controller = Controller(name, self._read_all, enabled, threads=GANGS_AT_ONCE)

    def resync(self) -> None:
        """Start afresh, since the time that this process did not lead must not count as time spent reading."""
        for key in list(self._inquiries):
            self.forget(key)

    def readings(self, workload: Workload, pods: Sequence[Pod]) -> Readings:
        """What has been read of these pods of the current attempt. Asking has the rest read, and returns at once."""
        now = time.time()
        attempt = (workload.metadata.uid, workload.status.epoch)
        inquiry = self._inquiries.get(workload.key)
        if inquiry is None or inquiry.attempt != attempt:
            self.forget(workload.key)
            inquiry = self._inquiries[workload.key] = _Inquiry(attempt, now)
        inquiry.pods = pods
        read = {pod.metadata.uid: inquiry.reading_of(pod) for pod in pods}
        complete = all(read.values())
        if not complete or now >= inquiry.read_at + LOOK_SECONDS:
            self.controller.add(workload.key)
        logs = {uid: reading.log for uid, reading in read.items() if reading and reading.log}
        return Readings(logs, self._clocks.offset, inquiry.since, complete)

    def forget(self, key: str) -> None:
        if inquiry := self._inquiries.pop(key, None):
            inquiry.closed = True

    def _read_all(self, key: str) -> None:
        if (inquiry := self._inquiries.get(key)) is None:
            return
        again = time.time() >= inquiry.read_at + LOOK_SECONDS
        readings = ((pod, inquiry.reading_of(pod)) for pod in inquiry.pods)
        due = [pod for pod, reading in readings if reading is None or (again and not reading.final)]
        if not due:
            return
        with WatchedPool(LOGS_AT_ONCE) as pool:
            list(pool.map(partial(self._read, inquiry), sorted(due, key=lambda pod: not has_ended(pod))))
        if again:
            inquiry.read_at = time.time()
        self._wake(key)

    def _read(self, inquiry: _Inquiry, pod: Pod) -> None:
        if inquiry.closed:
            return
        tail = read_tail(self._client, pod, len(inquiry.pods)) if pod.spec.node_name else None
        log = summarize_log(tail.text, whole=tail.whole) if tail else None
        earlier = inquiry.read.get(pod.metadata.uid, _Reading(None, 0))
        # A worker that still ran keeps its earlier reading if its pod has since been deleted, say.
        reading = _Reading(log, earlier.tries + 1) if has_ended(pod) else _Reading(log or earlier.log, 0)
        inquiry.read[pod.metadata.uid] = reading
