"""Sends a worker's feeds to the web processes.

One worker publishes at a time. A lock in Redis decides which, because a Lease would need write rights in the cluster.
That worker also scrapes telemetry, writes the usage ledger and records the feeds.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
from redis import RedisError
from redis.exceptions import LockError

from controllers.kube.controller import Ticker
from controllers.kube.watchdog import waiting
from controllers.manager import Manager
from dashboard.core.feed import CONTROLLERS
from dashboard.core.rows import worker_row
from dashboard.feeds.builders import FeedSet
from dashboard.feeds.bus import (
    Bus,
    ProgressMessage,
    RequestMessage,
    Staleness,
    TableDelta,
    UpdateMessage,
    WorkerStatusMessage,
)
from dashboard.rewind.recorder import FeedRecorder

log = logging.getLogger(__name__)

TICK_SECONDS = 0.05  # changes that come faster than this go out together
IDLE_SECONDS = 0.2
BACKLOG_SECONDS = 2.0  # between two refreshes while jobs wait for their controller, which needs the GIL more
HEARTBEAT_SECONDS = 0.5
LOCK_SECONDS = 3
RANKS = 8
RANK_SECONDS = 2
RECORD_STATUS_SECONDS = 5.0
WATCH_SECONDS = 6  # how long a row of an on-demand feed is kept after it was last asked for


class Publisher:
    def __init__(
        self,
        manager: Manager,
        bus: Bus,
        recorder: FeedRecorder | None = None,
        can_record: Callable[[], bool] = lambda: True,
    ) -> None:
        self.feeds = FeedSet(manager)  # whoever wants its background builders to run starts it
        self.cut_off = False  # from Redis
        self._manager = manager
        self._bus = bus
        self._recorder = recorder
        self._can_record = can_record
        self._rank_keys = [f"{bus.prefix}:rank:{rank}" for rank in range(RANKS)]
        self._redis_lock = bus.redis.lock(f"{bus.prefix}:publisher", LOCK_SECONDS, blocking=False, thread_local=False)
        self._stopped = False
        self._update_number = 0
        self._heartbeat_at = 0.0
        self._status_recorded_at = 0.0
        self._refreshed_at = 0.0
        self._refreshed_as: object = None  # the stale and the publishable feeds at that time
        self._lock = threading.Lock()  # of the next two
        self._sent_whole: set[str] = set()  # the feeds that no web process lacks
        self._watched_until: dict[str, float] = {}  # by the key of a row
        self._tickers = [Ticker("feeds", TICK_SECONDS, self._tick), Ticker("feed-requests", 0.5, self._listen)]

    def start(self) -> None:
        for ticker in self._tickers:
            ticker.start()

    def stop(self) -> None:
        self._stopped = True
        for ticker in self._tickers:
            ticker.stop(wait=1)
        with suppress(RedisError, LockError):
            self._redis_lock.release()

    def _tick(self) -> None:
        feeds = self.feeds
        feeds.changed.wait(IDLE_SECONDS)
        now = time.monotonic()
        # In this order, a summary that says `settled` comes with every feed, and no row is older than these answers.
        feeds.check_settled()
        stale = feeds.staleness()
        publishable = feeds.publishable()
        with self._lock:
            self._watched_until = {key: until for key, until in self._watched_until.items() if until > now}
            watched_keys = list(self._watched_until)
        can_wait = (stale, publishable) == self._refreshed_as and now - self._refreshed_at < BACKLOG_SECONDS
        if not (can_wait and self._manager.backlogged):
            feeds.refresh(watched_keys)
            self._refreshed_at = time.monotonic()
            self._refreshed_as = stale, publishable
        heartbeat_due = now - self._heartbeat_at >= HEARTBEAT_SECONDS
        try:
            if heartbeat_due:
                self._heartbeat_at = now
                feeds.publishing = self._hold_redis_lock()
                self._send_status(now, stale)
                self.cut_off = False
            self._send_update(publishable if feeds.publishing else set(), stale, heartbeat_due)
        except RedisError as error:
            if not self.cut_off:
                log.warning("cannot publish the feeds: %s", error)
            self.cut_off = True
            feeds.publishing = False

    def _rank(self) -> int:
        """How well this worker could publish: first by its caches, then by its database, and then by not leading."""
        manager = self._manager
        healthy = manager.cluster.fresh and not manager.stuck
        return 4 * healthy + 2 * self._can_record() + (not manager.elector.leading)

    def _hold_redis_lock(self) -> bool:
        """Take or renew the lock. Each worker notes its rank in Redis, and leaves the lock to one of a higher rank."""
        rank = self._rank()
        identity = self._manager.identity.encode()
        with self._bus.redis.pipeline(transaction=False) as pipeline:
            pipeline.set(self._rank_keys[rank], identity, ex=RANK_SECONDS)
            pipeline.mget(self._rank_keys)
            _, workers_by_rank = pipeline.execute()
        if any(other not in (None, identity) for other in workers_by_rank[rank + 1 :]):
            with suppress(LockError):
                self._redis_lock.release()
            return False
        with suppress(LockError):
            return bool(self._redis_lock.reacquire())
        return bool(self._redis_lock.acquire())

    def _send_status(self, now: float, stale: dict[str, Staleness]) -> None:
        identity = self._manager.identity
        row = msgspec.Raw(msgspec.json.encode(worker_row(self._manager, self.feeds.publishing)))
        self._bus.send(WorkerStatusMessage(identity, row))
        if self._recorder and self.feeds.publishing and now - self._status_recorded_at >= RECORD_STATUS_SECONDS:
            self._status_recorded_at = now
            self._recorder.take({CONTROLLERS.name: TableDelta({identity: row}, whole=True)}, stale)

    def _send_update(self, names: set[str], stale: dict[str, Staleness], even_if_empty: bool) -> None:
        """Send the changes of these feeds, and drop those of the others, which will later be sent whole."""
        with self._lock:
            whole = names - self._sent_whole
            self._sent_whole = names
        deltas = {name: table.take(name in whole) for name, table in self.feeds.tables.items()}
        changes = {name: delta for name, delta in deltas.items() if delta and name in names}
        if self.feeds.publishing and (changes or even_if_empty):
            self._update_number += 1
            if self._recorder:
                self._recorder.take(changes, stale)
            self._bus.send(UpdateMessage(self._manager.identity, self._update_number, changes, stale))

    def _listen(self) -> None:
        with suppress(RedisError), waiting():
            for message in self._bus.listen(self._bus.to_workers, 0.5):
                if self._stopped:
                    return
                if isinstance(message, ProgressMessage):
                    progress = self._manager.cluster.progress
                    progress.take(message.job, message.uid, message.epoch, message.reports, time.monotonic())
                elif isinstance(message, RequestMessage):
                    with self._lock:
                        self._sent_whole = self._sent_whole - set(message.feeds)
                        self._watched_until |= dict.fromkeys(message.watched_keys, time.monotonic() + WATCH_SECONDS)
                    self.feeds.changed.set()
