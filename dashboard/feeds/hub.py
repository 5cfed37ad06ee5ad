"""A web process's one Redis subscriber. It mirrors every feed, and knows how old each mirror is."""

import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec
from redis import RedisError

from controllers.kube.controller import Ticker
from dashboard.auth.redaction import ReadsLogs, reads_no_logs
from dashboard.core.feed import CONTROLLERS
from dashboard.feeds.bus import (
    Bus,
    RedisClusterModeError,
    RequestMessage,
    Staleness,
    TableDelta,
    UpdateMessage,
    WorkerStatusMessage,
)
from dashboard.feeds.mirror import Mirror, Subscription
from dashboard.feeds.registry import all_feeds

HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 5.0
REQUEST_SECONDS = 2.0


class Hub:
    """Starts listening when it is made. Safe to use from any thread."""

    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self._lock = threading.Lock()
        self._feeds = all_feeds()
        self._mirrors = {name: Mirror(name) for name in self._feeds}
        self._last_update: tuple[str, int] | None = None  # its publisher and its number
        self._in_sync: set[str] = set()  # feeds that we have had whole, and have missed nothing of since
        self._stale: dict[str, Staleness] = {}
        self._fresh_at: dict[str, float] = {}  # by feed, when its rows were last known to be true
        self._workers: dict[str, float] = {}  # when each last reported
        self._redis_problem = ""
        self._stopped = False
        self._updated_at = self._heartbeat_at = self._requested_at = float("-inf")
        self._tickers = [Ticker("hub", 0.5, self._listen), Ticker("hub-freshness", 0.25, self._check_freshness)]
        for ticker in self._tickers:
            ticker.start()

    def stop(self) -> None:
        self._stopped = True
        for ticker in self._tickers:
            ticker.stop()

    def snapshot(self, feed: str, key: str = "", reads_logs: ReadsLogs = reads_no_logs, brief: bool = False) -> str:
        with self._lock:
            return self._mirrors[feed].view(key, brief).snapshot(reads_logs)

    def rows(self, feed: str) -> dict[str, Any]:
        """The feed's rows, decoded, and without any text from a job's log."""
        with self._lock:
            rows = dict(self._mirrors[feed].rows)
        return {key: msgspec.json.decode(row) for key, row in rows.items()}

    def has(self, feed: str, key: str) -> bool:
        with self._lock:
            return key in self._mirrors[feed].rows

    def problem(self, feed: str) -> str:
        """Why the feed is stale; empty if it is not."""
        return str(self._mirrors[feed].freshness["problem"])

    def subscribe(
        self, feed: str, key: str, send: Callable[[str], object], reads_logs: ReadsLogs, brief: bool = False
    ) -> Subscription:
        """`send` is called under the hub's lock, from any thread, and must only queue the text."""
        with self._lock:
            if self._feeds[feed].on_demand:
                self._requested_at = float("-inf")
            return Subscription(self._mirrors[feed].view(key, brief), send, reads_logs)

    def acknowledge(self, subscription: Subscription, seq: int) -> None:
        with self._lock:
            subscription.acknowledge(seq)

    def unsubscribe(self, subscription: Subscription) -> None:
        with self._lock:
            subscription.close()

    def _listen(self) -> None:
        try:
            for message in self.bus.listen(self.bus.to_web, 0.25):
                if self._stopped:
                    return
                self._redis_problem = ""
                with self._lock:
                    if isinstance(message, UpdateMessage):
                        self._apply_update(message)
                    elif isinstance(message, WorkerStatusMessage):
                        self._workers[message.worker] = self._fresh_at[CONTROLLERS.name] = time.monotonic()
                        self._mirrors[CONTROLLERS.name].apply(TableDelta({message.worker: message.row}))
                    request = self._next_request()
                if request:
                    self.bus.send(request)
        except RedisError as error:
            self._redis_problem = str(error) if isinstance(error, RedisClusterModeError) else "cannot reach Redis"

    def _apply_update(self, update: UpdateMessage) -> None:
        now = self._updated_at = time.monotonic()
        if self._last_update != (update.publisher, update.number - 1):
            self._in_sync.clear()
            self._requested_at = float("-inf")
        self._last_update = (update.publisher, update.number)
        self._stale = update.stale
        for feed, change in update.changes.items():
            if feed in self._mirrors and (change.whole or feed in self._in_sync):
                self._mirrors[feed].apply(change)
                self._in_sync.add(feed)
        for feed in self._in_sync:
            age = update.stale[feed].age if feed in update.stale else 0
            if age is not None:
                self._fresh_at[feed] = now - age
        self._set_freshness(now)

    def _next_request(self) -> RequestMessage | None:
        now = time.monotonic()
        if now - self._requested_at < REQUEST_SECONDS:
            return None
        self._requested_at = now
        on_demand = (self._mirrors[name] for name, feed in self._feeds.items() if feed.on_demand)
        watched = list({key for mirror in on_demand for key in mirror.views if key})
        missing = [name for name, feed in self._feeds.items() if feed.builder and name not in self._in_sync]
        return RequestMessage(missing, watched) if missing or watched else None

    def _check_freshness(self) -> None:
        with self._lock:
            now = time.monotonic()
            # While no worker is heard at all, the last rows stay on the page, marked stale.
            newest = max(self._workers.values(), default=now)
            gone = [worker for worker, at in self._workers.items() if newest - at > SILENCE_SECONDS]
            for worker in gone:
                del self._workers[worker]
            self._mirrors[CONTROLLERS.name].apply(TableDelta({}, gone))
            heartbeat_due = now - self._heartbeat_at >= HEARTBEAT_SECONDS
            if heartbeat_due:
                self._heartbeat_at = now
            self._set_freshness(now, heartbeat_due)

    def _set_freshness(self, now: float, heartbeat_due: bool = False) -> None:
        for feed, mirror in self._mirrors.items():
            problem = self._problem(feed, now)
            old_problem = mirror.freshness["problem"]
            age = round(now - self._fresh_at[feed], 1) if feed in self._fresh_at else None
            mirror.freshness = {"stale": bool(problem), "problem": problem, "ageSeconds": age}
            if self._redis_problem:
                mirror.freshness["redisAway"] = True
            if heartbeat_due or problem != old_problem:
                mirror.send_heartbeat()

    def _problem(self, feed: str, now: float) -> str:
        if self._redis_problem:
            return self._redis_problem
        heard_at = self._fresh_at.get(feed, float("-inf")) if feed == CONTROLLERS.name else self._updated_at
        if now - heard_at > SILENCE_SECONDS:
            return "no worker is reporting"
        if feed in self._stale:
            return self._stale[feed].problem
        return "" if feed in self._in_sync or feed == CONTROLLERS.name else "catching up with the worker"
