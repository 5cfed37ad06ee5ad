"""A container's log as a kubelet sends it with `timestamps`: each line is its time, a space and its text.

Logs are saved in that same form, which this package calls stamped text.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

NANOS = 10**9
LINE_BYTES = 2**16  # of a longer line, the two ends are kept
NOTICE = b"[gpucloud] "  # begins a line that gpucloud has added
GAP = b"Lines may be missing here: the log was rotated, began again, or grew faster than it could be read."
# Only years whose nanoseconds fit in 64 bits.
_TIME = rb"(?:19[7-9]|2[01]\d)\d-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)"
_STAMP = re.compile(rb"^(" + _TIME + rb") ", re.MULTILINE)
_LINE = re.compile(rb"^(" + _TIME + rb") (.*)\n", re.MULTILINE)


class Line(NamedTuple):
    at: int  # nanoseconds since the epoch, by its node's clock
    rank: int
    text: bytes


class Cursor(NamedTuple):
    """The place in a container's log after the last line that was read.

    A kubelet has no offsets, and starts only at a whole second. So a reader asks from a little earlier and skips up to
    this line. Several lines can have the same time, and those of stdout and stderr can be slightly out of order.
    """

    at: int = 0  # the line's time
    ties: int = 0  # how many lines up to it have that time; 0 before the first line
    newest: int = 0  # the latest time of any line up to it

    def after(self, at: int, lines: int = 1) -> "Cursor":
        """The cursor after more lines that all have one time."""
        return Cursor(at, lines + (self.ties if at == self.at else 0), max(self.newest, at))

    @property
    def since_time(self) -> str:
        return f"{_in_utc(max(0, self.at // NANOS - 1))}Z"


def nanos(stamp: bytes) -> int:
    """The time that a stamp tells, or 0 if it is no date."""
    zone = stamp[-1:] if stamp.endswith(b"Z") else stamp[-6:]
    return _seconds(stamp[:19] + zone) * NANOS + int(stamp[20 : -len(zone)].ljust(9, b"0"))


def stamp_of(at: int) -> str:
    return f"{_in_utc(at // NANOS)}.{at % NANOS:09}Z"


def lines_of(text: bytes, rank: int) -> Iterator[Line]:
    return (Line(nanos(stamp), rank, line) for stamp, line in _LINE.findall(text))


def time_span(text: bytes) -> tuple[int, int]:
    """The earliest and the latest time in stamped text."""
    stamps = _STAMP.findall(text)
    # Comparing stamps as text is far quicker than parsing them all, and is wrong only where the node's zone changes.
    times = [nanos(stamp) for stamp in (stamps[0], stamps[-1], min(stamps), max(stamps))]
    return min(times), max(times)


@lru_cache(maxsize=256)
def _seconds(whole: bytes) -> int:
    try:
        return max(0, int(datetime.fromisoformat(whole.decode()).timestamp()))
    except ValueError:
        return 0


def _in_utc(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")


class LineAssembler:
    """Makes whole lines of one response's bytes, and leaves out those up to a cursor. It holds at most one line."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.complaint = ""  # the last line without a time: a kubelet writes its own errors into the stream
        self._ties_to_pass = cursor.ties
        self._partial = b""
        self._cut = 0  # bytes that were left out of the partial line

    def feed(self, data: bytes) -> bytes:
        """The stamped text of the new lines that these bytes complete."""
        text = []
        for start in range(0, len(data), LINE_BYTES):
            first, newline, rest = data[start : start + LINE_BYTES].partition(b"\n")
            self._extend(first)
            if newline:
                whole, newline, partial = rest.rpartition(b"\n")
                text += [self._end_line(), whole, newline]
                self._extend(partial)
        return self._accept(b"".join(text))

    def finish(self) -> bytes:
        """The last line, if it has no newline. Call this only when no more of that line can come."""
        return self._accept(self._end_line()) if self._partial else b""

    def _extend(self, data: bytes) -> None:
        self._partial += data
        if (excess := len(self._partial) - LINE_BYTES) > 0:
            self._cut += excess
            self._partial = self._partial[: LINE_BYTES // 2] + self._partial[-LINE_BYTES // 2 :]

    def _end_line(self) -> bytes:
        line, cut = self._partial, self._cut
        self._partial, self._cut = b"", 0
        if cut:
            line = line[: LINE_BYTES // 2] + f" [gpucloud left out {cut:,} bytes] ".encode() + line[LINE_BYTES // 2 :]
        return line + b"\n"

    def _accept(self, text: bytes) -> bytes:
        notice = b""
        if self._ties_to_pass:
            notice, text = self._after_cursor(text)
        stamps = _STAMP.findall(text)
        if len(stamps) != text.count(b"\n"):
            self.complaint = _LINE.sub(b"", text).strip()[-200:].decode(errors="replace")
            text = b"".join(line[0] for line in _LINE.finditer(text))
        if stamps:
            last = self.cursor.after(nanos(stamps[-1]), stamps.count(stamps[-1]))
            self.cursor = last._replace(newest=max(last.newest, nanos(max(stamps))))
        return notice + text

    def _after_cursor(self, text: bytes) -> tuple[bytes, bytes]:
        """A notice of a gap or nothing, and the text after the cursor."""
        for line in _LINE.finditer(text):
            at = nanos(line[1])
            if at > self.cursor.newest:  # so it is new, and the cursor's line is no longer there
                self._ties_to_pass = 0
                return line[1] + b" " + NOTICE + GAP + b"\n", text[line.start() :]
            if at == self.cursor.at:
                self._ties_to_pass -= 1
                if not self._ties_to_pass:
                    return b"", text[line.end() :]
        return b"", b""
