"""Saves the log of every worker while this process leads.

One thread reads all streams in turn, and owns all the state. Streams are opened, and lines are saved, on small pools
whose answers it picks up at its next tick. Memory is bounded: while the archive is away, reading stops and the lines
wait on their nodes.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Set
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from operator import attrgetter

from prometheus_client import Counter, Gauge

from controllers.api.worker_container import ended_at, has_ended
from controllers.kube.clock import Clock
from controllers.kube.controller import Ticker
from controllers.kube.metrics import REGISTRY
from controllers.kube.objects import Pod
from controllers.kube.store import Store
from controllers.logs.archive import Addition, Archive, Progress
from controllers.logs.follower import LogFollower, Stream
from controllers.logs.lines import Cursor
from controllers.logs.sources import source_of

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
BUSY_SECONDS = 0.05  # of CPU in each tick, so that no flood takes the interpreter from the scheduler
SAVE_SECONDS = 2.0
STOP_SECONDS = 2.0
UNSAVED_BYTES = 16 * 2**20
OPENERS = 16
OPENING_AT_ONCE = 64
SPARE_STREAMS = 128  # beyond the limit, for pods that have ended or are about to be deleted

STREAMS = Gauge("gpucloud_log_streams", "Pods whose logs are being followed", registry=REGISTRY)
UNFOLLOWED = Gauge("gpucloud_log_unfollowed_pods", "Workers whose logs are not being followed", registry=REGISTRY)
SAVED = Counter("gpucloud_log_saved_bytes_total", "Bytes of log that were saved, before compression", registry=REGISTRY)
FAILED = Counter("gpucloud_log_save_failures_total", "Attempts to save logs that failed", registry=REGISTRY)


class LogCollector:
    """`reachable` tells whether a node is worth asking. Pods that ended over `keep_seconds` ago are left alone."""

    def __init__(
        self,
        pods: Store[Pod],
        open_log: Callable[[Pod, Cursor, bool, int | None], Stream],
        archive: Archive,
        *,
        leading: Callable[[], bool],
        reachable: Callable[[str], bool],
        most_streams: int,
        keep_seconds: float,
        clock: Clock = time.monotonic,
        pool: Callable[[int, str], Executor] = ThreadPoolExecutor,
    ) -> None:
        self._pods = pods
        self._open_log = open_log
        self._archive = archive
        self._leading = leading
        self._reachable = reachable
        self._most_streams = most_streams
        self._keep_seconds = keep_seconds
        self._clock = clock
        self._openers = pool(OPENERS, "logs-open")
        self._saver = pool(1, "logs-save")
        self._ticker = Ticker("logs", TICK_SECONDS, self.tick)

        # Other threads add to these two.
        self._changes: deque[tuple[Pod, bool]] = deque()  # each pod, and whether it has gone
        self._awaited: deque[str] = deque()

        # A pod that has a log is in one of these three, by its UID.
        self._unknown: dict[str, Pod] = {}  # the archive is yet to say how much of it is saved
        self._followers: dict[str, LogFollower] = {}
        self._done: set[str] = set()

        self._active = False
        self._asking: tuple[list[str], Future[Mapping[str, Progress]]] | None = None
        self._batch: list[Addition] = []  # kept as it is until it has been saved
        self._saving: Future[Set[str]] | None = None
        self._save_at = 0.0
        self._failing = False
        self._unsaved = 0  # bytes that the followers hold
        pods.listen(self._pod_changed)

    def start(self) -> None:
        self._ticker.start()

    def stop(self) -> None:
        self._ticker.stop(STOP_SECONDS)
        wait([self._stand_down()], STOP_SECONDS)
        for pool in (self._openers, self._saver):
            pool.shutdown(wait=False, cancel_futures=True)

    def is_safe(self, pod: Pod) -> bool:
        """Whether the pod can be deleted with no line lost. If not, its log gets priority. Any thread may ask."""
        uid = pod.metadata.uid
        if uid in self._done or not source_of(pod) or not self._reachable(pod.spec.node_name):
            return True
        follower = self._followers.get(uid)
        if follower and follower.keeps_up and not has_ended(pod):
            return True
        self._awaited.append(uid)
        return False

    def tick(self) -> None:
        if not self._leading():
            if self._active:
                self._stand_down()
            self._changes.clear()
            self._awaited.clear()
            return
        if not self._active:
            self._active = True
            self._changes.extendleft((pod, False) for pod in self._pods.values())
        now = self._clock()
        self._note_changes()
        self._learn_progress()
        self._read(now)
        self._save(now)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not (new and new.metadata.uid == old.metadata.uid):
            self._changes.append((old, True))
        if new:
            self._changes.append((new, False))

    def _note_changes(self) -> None:
        while self._changes:
            pod, gone = self._changes.popleft()
            uid = pod.metadata.uid
            if follower := self._followers.get(uid):
                follower.update(pod, gone)
            elif gone:
                self._unknown.pop(uid, None)
                self._done.discard(uid)
            elif uid not in self._done and source_of(pod):
                self._unknown[uid] = pod
        while self._awaited:
            if follower := self._followers.get(self._awaited.popleft()):
                follower.hurry()

    def _learn_progress(self) -> None:
        if self._unknown and not self._asking:
            self._asking = (uids := list(self._unknown), self._saver.submit(self._archive.progress, uids))
        if not (self._asking and self._asking[1].done()):
            return
        uids, answer = self._asking
        self._asking = None
        # Without an answer the logs are read from their start. The archive refuses what it has already.
        known = {} if answer.exception() else answer.result()
        for uid in uids:
            if (pod := self._unknown.pop(uid, None)) and (source := source_of(pod)):
                progress = known.get(uid, Progress())
                if progress.complete or self._has_expired(pod):
                    self._done.add(uid)
                else:
                    self._followers[uid] = LogFollower(source, pod, progress.cursor)

    def _has_expired(self, pod: Pod) -> bool:
        return has_ended(pod) and 0 < (ended_at(pod) or 0) < time.time() - self._keep_seconds

    def _read(self, now: float) -> None:
        """Give a turn to each follower that is due, those that have waited longest first."""
        waiting = [each for each in self._followers.values() if not each.complete]
        connected = sum(each.connected for each in waiting)
        opening = sum(each.opening for each in waiting)
        STREAMS.set(connected)
        UNFOLLOWED.set(len(waiting) - connected)
        deadline = time.thread_time() + BUSY_SECONDS
        for follower in sorted((each for each in waiting if each.due <= now), key=attrgetter("due")):
            if self._unsaved >= UNSAVED_BYTES or time.thread_time() > deadline:
                break
            connected -= follower.connected
            opening -= follower.opening
            has_room = opening < OPENING_AT_ONCE and connected < self._most_streams + SPARE_STREAMS * follower.urgent
            may_open = has_room and not follower.connected and self._reachable(follower.pod.spec.node_name)
            self._unsaved += follower.step(now, self._open if may_open else None)
            connected += follower.connected
            opening += follower.opening

    def _open(self, pod: Pod, cursor: Cursor, follow: bool, tail: int | None) -> Future[Stream]:
        return self._openers.submit(self._open_log, pod, cursor, follow, tail)

    def _save(self, now: float) -> None:
        if not (self._saving or self._batch):
            pressing = self._unsaved >= UNSAVED_BYTES // 2 or any(each.complete for each in self._followers.values())
            if pressing or now >= self._save_at:
                self._batch = self._take_additions()
                self._save_at = now
        if self._batch and not self._saving and now >= self._save_at:
            self._saving = self._saver.submit(self._archive.add, self._batch)
            self._save_at = now + SAVE_SECONDS
        if self._saving and self._saving.done():
            saving, self._saving = self._saving, None
            if error := saving.exception():
                FAILED.inc()
                if not self._failing:
                    log.warning("cannot save logs, and will keep trying", exc_info=error)
            else:
                self._saved(saving.result())
            self._failing = error is not None

    def _take_additions(self) -> list[Addition]:
        self._unsaved = 0
        return [each.hand_over() for each in self._followers.values() if each.changed]

    def _saved(self, refused: Set[str]) -> None:
        for addition in self._batch:
            uid = addition.source.pod_uid
            if uid not in refused:
                SAVED.inc(len(addition.text))
            if uid in refused or addition.progress.complete:
                follower = self._followers[uid]
                follower.disconnect()
                if (pod := self._pods.get(follower.pod.key)) and pod.metadata.uid == uid:
                    if uid in refused:  # another leader has saved some of it
                        self._unknown[uid] = pod
                    else:
                        self._done.add(uid)
                del self._followers[uid]
        self._batch = []

    def _stand_down(self) -> Future[None]:
        """Close every stream, and try once to save what was read. The next leader reads on from what is saved."""
        batches = [self._batch, self._take_additions()]
        for follower in self._followers.values():
            follower.disconnect()
        self._unknown, self._followers, self._done, self._batch = {}, {}, set(), []
        self._asking = self._saving = None
        self._active = False
        STREAMS.set(0)
        UNFOLLOWED.set(0)

        def save() -> None:
            for batch in filter(None, batches):
                self._archive.add(batch)

        return self._saver.submit(save)
