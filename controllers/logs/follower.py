"""Follows one pod's log through broken connections, rotations, floods and the pod's end. It never waits.

A kubelet serves only a container's current file, so a reader that polls loses what was written just before each
rotation. A stream that follows is carried over to the next file, and can be read to its end after the pod has gone.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol

from controllers.api.worker_container import has_ended
from controllers.kube.errors import ApiError
from controllers.kube.objects import Pod
from controllers.logs.archive import Addition, Progress
from controllers.logs.lines import Cursor, LineAssembler
from controllers.logs.sources import LogSource

log = logging.getLogger(__name__)

READ_SECONDS = 0.5  # between reads, so that each finds several lines
TURN_BYTES = 2**18
BEHIND_SECONDS = 20.0  # a stream that has more to give at every turn for this long is a flood
SKIP_TO_LINES = 2000
RETRY_SECONDS = (0.5, 30.0)  # the first pause, which doubles, and the longest
# A dead connection is silent, and so is a stream that some kubelets lose at a rotation. Both are opened again.
SILENCE_SECONDS = (20.0, 300.0)
ENDED_SILENCE_SECONDS = 1.0  # the stream of a container that has ended should have closed
GONE_SILENCE_SECONDS = 5.0


class Stream(Protocol):
    closed: bool
    broken: bool

    def read(self, enough: int) -> bytes: ...

    def close(self) -> None: ...


# Begins to open a pod's log from a cursor, given whether to follow it and how many lines of its tail to take.
Opener = Callable[[Pod, Cursor, bool, int | None], Future[Stream]]


class LogFollower:
    """One pod's stream, and the lines that are read and not yet handed over. Only the collector's thread changes it."""

    def __init__(self, source: LogSource, pod: Pod, cursor: Cursor) -> None:
        self.source = source
        self.pod = pod
        self.due = 0.0  # when to call `step` next
        self.complete = False
        self.changed = False  # there is something to hand over
        self.awaited = False  # somebody wants to delete the pod
        self._gone = False
        self._handed_over = cursor
        self._lines = LineAssembler(cursor)
        self._text: list[bytes] = []
        self._opening: Future[Stream] | None = None
        self._stream: Stream | None = None
        self._is_last = False  # the stream was asked for after the container's end, so its own end is the log's
        self._tail: int | None = None  # how many lines the next stream is to skip to
        self._is_tail = False  # this one has skipped
        self._heard_at: float | None = None  # None until the next read, from which a silence then counts
        self._behind_since: float | None = None
        self._pause = RETRY_SECONDS[0]
        self._patience = SILENCE_SECONDS[0]

    @property
    def connected(self) -> bool:
        return bool(self._stream or self._opening)

    @property
    def opening(self) -> bool:
        return self._opening is not None

    @property
    def keeps_up(self) -> bool:
        """Whether whatever the container writes from now on will be read."""
        return self._stream is not None and self._behind_since is None

    @property
    def urgent(self) -> bool:
        """Whether its log may go soon. Nobody waits for the log of a pod that is cancelled or evicted."""
        return self.awaited or has_ended(self.pod) or bool(self.pod.metadata.deletion_timestamp)

    def update(self, pod: Pod, gone: bool) -> None:
        deleted = pod.metadata.deletion_timestamp and not self.pod.metadata.deletion_timestamp
        if gone or deleted or has_ended(pod) != has_ended(self.pod):
            self.due = 0.0
        if gone:  # a pod that is deleted by force goes before its container hears of it
            self._heard_at = None
        self.pod = pod
        self._gone = gone

    def hurry(self) -> None:
        if not self.awaited:
            self.awaited = True
            self.due = 0.0

    def step(self, now: float, opener: Opener | None) -> int:
        """Open, read or close, and return how many bytes were added. Without an opener, no new stream may begin."""
        held = len(self._text)
        if self._opening and self._opening.done():
            self._opened(self._opening, now)
        if self._stream:
            self._read(self._stream, now)
        if not (self.connected or self.complete):
            if self._gone:
                self._finish()
            elif opener is None:
                self.due = max(self.due, now + (0 if self.urgent else READ_SECONDS))
            elif self.due <= now:
                self._is_last = has_ended(self.pod)
                self._opening = opener(self.pod, self._lines.cursor, not self._is_last, self._tail)
        return sum(map(len, self._text[held:]))

    def hand_over(self) -> Addition:
        progress = Progress(self._lines.cursor, self.complete)
        addition = Addition(self.source, self._handed_over, b"".join(self._text), progress)
        self._handed_over = progress.cursor
        self._text = []
        self.changed = False
        return addition

    def disconnect(self) -> None:
        if self._stream:
            self._stream.close()
        if self._opening and not self._opening.cancel():
            self._opening.add_done_callback(_close_late_stream)
        self._stream = self._opening = self._behind_since = None

    def _opened(self, opening: Future[Stream], now: float) -> None:
        self._opening = None
        if (error := opening.exception()) is None:
            self._stream = opening.result()
            self._lines = LineAssembler(self._lines.cursor)
            self._heard_at = now
            self._is_tail, self._tail = self._tail is not None, None
            self.changed |= not self._handed_over.ties  # so that readers know of a worker that prints nothing
        elif self._is_last and isinstance(error, ApiError) and error.code in (400, 404):
            self._finish()  # the container never ran, or its log has been removed
        else:
            self._retry(now, str(error))

    def _read(self, stream: Stream, now: float) -> None:
        data = stream.read(TURN_BYTES)
        if text := self._lines.feed(data):
            self._add(text)
            self._pause, self._patience = RETRY_SECONDS[0], SILENCE_SECONDS[0]
        if data or self._heard_at is None:
            self._heard_at = now
        if len(data) < TURN_BYTES // 2:
            self._behind_since = None
        elif self._behind_since is None:
            self._behind_since = now

        ended = has_ended(self.pod)
        self.due = now + (0 if self._behind_since is not None or ended else READ_SECONDS)
        if stream.closed:
            self.disconnect()
            if self._is_last and not stream.broken:
                self._finish()
            elif self._is_last or not ended:
                self._retry(now, self._lines.complaint)
        elif self._is_flooded(now):
            self.disconnect()
            self._tail = SKIP_TO_LINES
        elif now - self._heard_at > self._longest_silence(ended):
            self.disconnect()
            self._patience = min(2 * self._patience, SILENCE_SECONDS[1])
            self.due = now

    def _is_flooded(self, now: float) -> bool:
        """Whether to skip to the log's tail. For a pod that is being deleted there may be no second stream."""
        if self._behind_since is None or self._gone or self.pod.metadata.deletion_timestamp:
            return False
        if self._is_last and self._is_tail:  # skipping again would only begin the same tail again
            return False
        return now - self._behind_since > (ENDED_SILENCE_SECONDS if self.awaited else BEHIND_SECONDS)

    def _longest_silence(self, ended: bool) -> float:
        if self._gone:
            return GONE_SILENCE_SECONDS
        if self.pod.metadata.deletion_timestamp:
            return SILENCE_SECONDS[1]
        return ENDED_SILENCE_SECONDS if ended and not self._is_last else self._patience

    def _retry(self, now: float, why: str) -> None:
        if why and self._pause < RETRY_SECONDS[1] <= 2 * self._pause:
            log.warning("cannot follow the log of %s: %s", self.pod.key, why)
        self.due = now + self._pause
        self._pause = min(2 * self._pause, RETRY_SECONDS[1])

    def _finish(self) -> None:
        self._add(self._lines.finish())
        self.complete = True

    def _add(self, text: bytes) -> None:
        self._text.append(text)
        self.changed = True


def _close_late_stream(opening: Future[Stream]) -> None:
    if opening.exception() is None:
        opening.result().close()
