"""The informer: a cache of one kind of object that follows the API server, and knows when it is out of date.

It lists in pages, then watches from the list's resourceVersion. A watch that closes is resumed. After a 410 it lists
again, and reports the objects that vanished meanwhile as deleted. A failure never empties the cache: it only marks the
informer as stale.
"""

import logging
import math
import random
import threading
import time
from collections.abc import Mapping
from typing import Generic, NamedTuple

from controllers.kube.client import PAGE_SIZE, Client, Query, Watch
from controllers.kube.decoding import UnreadableObject
from controllers.kube.errors import ApiError, Gone, KubeError, NotFound
from controllers.kube.resources import Resource, T
from controllers.kube.store import Store

log = logging.getLogger(__name__)

# A quiet watch and a hung one look alike, so we ask the server to end each watch this soon. Its doing so proves
# that the connection works and that we may still watch.
WATCH_SECONDS = 10
LATE_SECONDS = 1.5
CATCH_UP_SECONDS = 1
FIRST_RETRY = 0.2
LONGEST_RETRY = 5.0


class _Write(NamedTuple):
    version: int
    at: float  # monotonic time, if the write is known to have made that version


class Informer(Generic[T]):
    """Keeps `store` up to date with one kind of object, on a thread of its own.

    With `optional`, a kind that the server does not serve (its CRD is not installed) counts as empty. With
    `ignore_forbidden` as well, so does a kind that we may not read, provided that none is cached. That lets a new
    release run under the RBAC rules of an older one.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource[T],
        *,
        name: str = "",
        namespace: str = "",
        selectors: Query | None = None,
        optional: bool = False,
        ignore_forbidden: bool = False,
        watch_seconds: int = WATCH_SECONDS,
        page_size: int = PAGE_SIZE,
    ) -> None:
        self.name = name or resource.plural
        self.store: Store[T] = Store()
        self.unreadable: dict[str, str] = {}
        self.version = ""  # the resourceVersion that the list and the watch have reached
        self.server_version = ""  # the server's resourceVersion at the last `probe`
        self.synced = False  # a whole list has been read at least once
        self.absent = False
        self.error = ""
        self.heard_at = 0.0  # monotonic time of the last proof that the watch works
        self.unbroken_since = 0.0  # monotonic time since which there has been no failure or gap
        self.lists = 0
        self.events = 0
        self._client = client
        self._resource = resource
        self._namespace = namespace
        self._selectors = selectors or {}
        self._optional = optional
        self._forgone = ignore_forbidden
        self._watch_seconds = watch_seconds
        self._page_size = page_size
        self._must_list = True
        self._ahead: dict[str, _Write] = {}  # our own writes that the watch has yet to deliver
        self._caught_up_at = -math.inf  # when we made the last write that the watch has delivered
        self._watch: Watch[T] | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"informer-{self.name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._watch:
            self._watch.interrupt()

    @property
    def fresh(self) -> bool:
        """Whether the cache can be taken for the state of the cluster."""
        return self.synced and not self.error and not self._overdue(time.monotonic())

    @property
    def problem(self) -> str:
        """Why the informer is not fresh; empty when it is."""
        if self.fresh:
            return ""
        return self.error or ("the API server has stopped answering" if self.synced else "waiting for the first list")

    def known(self) -> Mapping[str, T] | None:
        """The objects by key, or None if the cache is stale or the kind is not served or not readable."""
        return self.store.frozen() if self.fresh and not self.absent else None

    def assume(self, written: T, *, changed: bool = False) -> None:
        """Cache the server's answer to our own write, so that the next decision does not wait for the watch.

        `changed` says that the write made this version, where one that changes nothing returns an older one.
        """
        key = written.key
        write = _Write(int(written.metadata.resource_version), time.monotonic() if changed else -math.inf)
        with self.store.paused():
            ahead = self._ahead.get(key)
            if write.version > max(int(self.version or 0), ahead.version if ahead else 0):
                self._ahead[key] = write
                self.store.put(written)
            elif not ahead and self._has(written):
                self._caught_up_at = max(self._caught_up_at, write.at)

    def was_current(self, item: T, seconds: float) -> bool:
        """Whether the server is known to have had this version of the object within the last so many seconds.

        The proof is a write of ours: of that version, or of any object if the watch has delivered it since. A watch
        keeps the order of all changes.
        """
        with self.store.paused():
            ahead = self._ahead.get(item.key)
            known_at = max(self._caught_up_at, ahead.at) if ahead else self._caught_up_at
            return self._has(item) and item.key not in self.unreadable and time.monotonic() - known_at < seconds

    def probe(self) -> None:
        """Ask the server for its resourceVersion, and list again if that has gone backwards. Raises KubeError."""
        reached = int(self.version or 0)
        self.server_version = next(self._client.pages(self._resource, self._namespace, self._selectors, 1)).version
        if int(self.server_version) < reached:
            # etcd was restored from a backup. A watch from a version in its future stays silent without failing.
            self._must_list = True
            if self._watch:
                self._watch.interrupt()

    def _has(self, item: T) -> bool:
        cached = self.store.get(item.key)
        return cached is not None and cached.metadata.resource_version == item.metadata.resource_version

    def _overdue(self, now: float) -> bool:
        return now - self.heard_at > self._watch_seconds + LATE_SECONDS

    def _heard(self) -> None:
        now = time.monotonic()
        if self.error or self._overdue(now):
            self.unbroken_since = now
        self.heard_at = now
        self.error = ""
        self.synced = True

    def _run(self) -> None:
        delay = FIRST_RETRY
        while not self._stopped.is_set():
            began = time.monotonic()
            events = self.events
            try:
                self._keep_up()
            except Gone:
                self._must_list = True
                self._fail("the watch fell too far behind; listing again")
            except KubeError as error:
                self._fail(str(error))
            except Exception as error:
                log.exception("%s: the informer failed", self.name)
                self._must_list = True
                self._fail(f"internal error: {error}")
            # The server ends a watch that falls behind in a burst. To pause then would only fall further behind.
            lasted = self.events > events or time.monotonic() - began >= min(1, self._watch_seconds / 2)
            worked = self.heard_at >= began and lasted
            if worked:
                delay = FIRST_RETRY
            if self.error or not worked:
                self._stopped.wait(delay * random.uniform(0.5, 1))
                # Capped at the length of a watch. Otherwise an informer that polls for an absent kind would go stale.
                delay = min(2 * delay, LONGEST_RETRY, self._watch_seconds)

    def _keep_up(self) -> None:
        try:
            if self._must_list:
                self._list()
            elif self._overdue(time.monotonic()):
                # A new watch has yet to deliver what we missed, or its 410. We have caught up only when it ends.
                self._follow(CATCH_UP_SECONDS, current=False)
                return
            self._follow(self._watch_seconds, current=True)
        except ApiError as error:
            ignore_forbidden = self._forgone and error.code == 403 and not len(self.store)
            if not (ignore_forbidden or isinstance(error, NotFound)):
                raise
            self._must_list = True
            if not self._optional:
                raise
            self._client.server_version()  # a gateway that has lost its API server answers 404 too
            self.store.retain(())
            self.unreadable = {}
            self.absent = True
            self._heard()

    def _fail(self, error: str) -> None:
        if error != self.error and not self._stopped.is_set():
            log.warning("%s: %s", self.name, error)
        self.error = error

    def _list(self) -> None:
        with self.store.paused():
            self._ahead.clear()
        pages = list(self._client.pages(self._resource, self._namespace, self._selectors, self._page_size))
        items = [item for page in pages for item in page.items]
        with self.store.paused():
            self.version = pages[-1].version
            self._ahead = {key: write for key, write in self._ahead.items() if write.version > int(self.version)}
            self.unreadable = {}
            self.store.retain({item.key for item in items} | self._ahead.keys())
            for item in items:
                self._apply("ADDED", item)
        self._must_list = self.absent = False
        self.lists += 1
        self.unbroken_since = time.monotonic()

    def _follow(self, seconds: int, *, current: bool) -> None:
        self._watch = self._client.watch(self._resource, self._namespace, self._selectors, self.version, seconds)
        if self._stopped.is_set():
            self._watch.interrupt()
        if current:
            self._heard()
        for kind, item in self._watch:
            with self.store.paused():
                if kind != "BOOKMARK":
                    self._apply(kind, item)
                    self.events += 1
                self.version = item.metadata.resource_version
            if current:
                self._heard()
        self._heard()

    def _apply(self, kind: str, item: T | UnreadableObject) -> None:
        if self._ahead and (write := self._ahead.get(item.key)):
            if int(item.metadata.resource_version) < write.version:
                return
            del self._ahead[item.key]
            self._caught_up_at = max(self._caught_up_at, write.at)
        if self.unreadable:
            self.unreadable.pop(item.key, None)
        if kind == "DELETED":
            self.store.remove(item.key, None if isinstance(item, UnreadableObject) else item)
        elif isinstance(item, UnreadableObject):
            # Its last readable state stays cached: dropping it would look like a deletion.
            self.unreadable[item.key] = item.problem
            if (cached := self.store.get(item.key)) and cached.metadata.uid != item.metadata.uid:
                self.store.remove(item.key)
        else:
            self.store.put(item)
