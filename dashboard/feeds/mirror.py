"""A web process's copy of one feed, and the protocol by which sockets follow it. It has no I/O, lock or clock."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import msgspec

from dashboard.auth.redaction import ReadsLogs, may_read, reads_no_logs
from dashboard.feeds.brief import Brief, RowSelection
from dashboard.feeds.bus import TableDelta
from dashboard.feeds.registry import all_feeds

# Daphne's `send` never pushes back, so these are all that bounds what it buffers for a client that does not read.
WINDOW_MESSAGES = 100
WINDOW_BYTES = 4 * 2**20
PAUSED = {"stale": True, "problem": 'paused: send {"ack": SEQ} for a new snapshot', "ageSeconds": None}


def _text(message: dict[str, Any]) -> str:
    return msgspec.json.encode(message).decode()


class Mirror:
    def __init__(self, feed: str) -> None:
        self.feed = feed
        self._redact = all_feeds()[feed].redact
        self.rows: dict[str, bytes] = {}  # redacted, so that anybody may read them
        self.unredacted: dict[str, bytes] = {}  # the rows that quote a job's log
        self.freshness: dict[str, Any] = {"stale": True, "problem": "waiting for a worker", "ageSeconds": None}
        self.views = {"": MirrorView(self, "")}  # by key; the empty key stands for all rows
        self._brief: BriefMirror | None = None  # from when somebody first asks for it

    def view(self, key: str, brief: bool = False) -> "MirrorView":
        if brief and not key and (form := all_feeds()[self.feed].brief):
            self._brief = self._brief or BriefMirror(self, form)
            return self._brief.view(key)
        return self.views.get(key) or MirrorView(self, key)

    def head(self) -> dict[str, Any]:
        """What every message about it has."""
        return {"feed": self.feed}

    def state(self) -> dict[str, Any]:
        """What snapshots and heartbeats have besides."""
        return self.freshness

    def apply(self, change: TableDelta) -> None:
        """Even a whole table is compared with the old rows, so that a resync reaches the sockets as a delta."""
        incoming = ((key, bytes(row)) for key, row in change.upsert.items())
        upsert = {key: row for key, row in incoming if row != self.unredacted.get(key, self.rows.get(key))}
        gone = self.rows.keys() - change.upsert.keys() if change.whole else self.rows.keys() & change.remove
        for key in (*upsert, *gone):
            self.unredacted.pop(key, None)
        for key, row in upsert.items():
            self.rows[key] = self._redact(row) if self._redact else row
            if self.rows[key] != row:
                self.unredacted[key] = row
        for key in gone:
            del self.rows[key]
        for key, view in self.views.items():
            if not key:
                view.advance(list(upsert), sorted(gone))
            elif key in upsert:
                view.advance([key], [])
            elif key in gone:
                view.advance([], [key])
        if self._brief and (upsert or gone):
            self._brief.follow(upsert, gone)

    def send_heartbeat(self) -> None:
        for view in self.views.values():
            for subscription in view.subscriptions:
                subscription.send_heartbeat()
        if self._brief:
            self._brief.send_heartbeat()


class BriefMirror(Mirror):
    """The brief form of another mirror, which keeps it up to date. Each message says how many rows it leaves out."""

    def __init__(self, whole: Mirror, form: Brief) -> None:
        super().__init__(whole.feed)
        self._whole = whole
        self._shorten = form.shorten
        self._selection = RowSelection(form)
        self._selected = 0
        self.follow(whole.rows, ())

    def head(self) -> dict[str, Any]:
        return {**super().head(), "omitted": len(self._whole.rows) - self._selected}

    def state(self) -> dict[str, Any]:
        return self._whole.state()

    def follow(self, changed: Mapping[str, bytes], gone: Collection[str]) -> None:
        whole = self._whole
        selected = self._selection.update(changed, gone)
        self._selected = len(selected)
        sent = (key for key in selected if key in changed or key not in self.rows)
        upsert = {key: msgspec.Raw(self._shorten(whole.unredacted.get(key, whole.rows[key]))) for key in sent}
        self.apply(TableDelta(upsert, list(self.rows.keys() - selected)))


class MirrorView:
    """All of a feed's rows or one of them, with sequence numbers of its own.

    A delta is encoded once for all sockets. If it quotes logs, it is encoded once for each set of rights to them.
    """

    def __init__(self, mirror: Mirror, key: str) -> None:
        self.mirror = mirror
        self.key = key
        self.seq = 0
        self.subscriptions: set[Subscription] = set()

    def snapshot(self, reads_logs: ReadsLogs = reads_no_logs) -> str:
        """The rows come in the order of their keys, so that a page's own sort has little to do."""
        mirror = self.mirror
        keys = {self.key} & mirror.rows.keys() if self.key else sorted(mirror.rows)
        in_full = [key for key in keys if key in mirror.unredacted and may_read(reads_logs, key)]
        return _text({**self.head("snapshot"), **mirror.state(), "items": self._rows(keys, in_full)})

    def advance(self, upsert: list[str], remove: list[str]) -> None:
        if not (upsert or remove):
            return
        self.seq += 1
        redacted = [key for key in upsert if key in self.mirror.unredacted]
        texts: dict[tuple[str, ...], str] = {}
        for subscription in self.subscriptions:
            in_full = tuple(key for key in redacted if may_read(subscription.reads_logs, key)) if redacted else ()
            if in_full not in texts:
                texts[in_full] = _text({**self.head("delta"), "upsert": self._rows(upsert, in_full), "remove": remove})
            subscription.offer(texts[in_full])

    def _rows(self, keys: Iterable[str], in_full: Iterable[str]) -> dict[str, msgspec.Raw]:
        rows = {key: msgspec.Raw(self.mirror.rows[key]) for key in keys}
        rows.update((key, msgspec.Raw(self.mirror.unredacted[key])) for key in in_full)
        return rows

    def head(self, kind: str) -> dict[str, Any]:
        return {"type": kind, **self.mirror.head(), "seq": self.seq}


class Subscription:
    """One socket's place in a view. It pauses when too much is unacknowledged, and resumes with a new snapshot."""

    def __init__(self, view: MirrorView, send: Callable[[str], object], reads_logs: ReadsLogs = reads_no_logs) -> None:
        self.reads_logs = reads_logs
        self._view = view
        self._send = send
        self._unacknowledged: deque[tuple[int, int]] = deque()  # the number and size of each delta
        self._bytes = 0  # of those
        self._paused = False
        self._seq = 0
        view.subscriptions.add(self)
        view.mirror.views[view.key] = view
        self._restart()

    def close(self) -> None:
        view = self._view
        view.subscriptions.discard(self)
        if view.key and not view.subscriptions:
            view.mirror.views.pop(view.key, None)

    def offer(self, delta: str) -> None:
        if self._paused:
            return
        if len(self._unacknowledged) >= WINDOW_MESSAGES or self._bytes >= WINDOW_BYTES:
            self._paused = True
            return
        self._seq = self._view.seq
        self._unacknowledged.append((self._seq, len(delta)))
        self._bytes += len(delta)
        self._send(delta)

    def acknowledge(self, seq: int) -> None:
        if self._paused:
            self._restart()
        while self._unacknowledged and self._unacknowledged[0][0] <= seq:
            self._bytes -= self._unacknowledged.popleft()[1]

    def send_heartbeat(self) -> None:
        freshness = PAUSED if self._paused else self._view.mirror.state()
        self._send(_text({**self._view.head("heartbeat"), "seq": self._seq, **freshness}))

    def _restart(self) -> None:
        self._paused = False
        self._seq = self._view.seq
        self._bytes = 0
        self._unacknowledged.clear()
        self._send(self._view.snapshot(self.reads_logs))
