"""A job's saved log as a reader sees it, and the two orders in which its segments are read."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from operator import attrgetter, itemgetter
from typing import NamedTuple, Protocol

from controllers.logs.archive import Progress
from controllers.logs.lines import Line, lines_of
from controllers.logs.rows import Bookmark
from controllers.logs.segments import Block

# The most that is held to be put in order. Segments overlap in time when they are saved late, or nodes' clocks differ.
MERGE_LINES = 200_000
MERGE_BYTES = 32 * 2**20
PAGE_BYTES = 2**20
SCAN_BYTES = 64 * 2**20  # the most that one page looks through

by_time = itemgetter(0, 1)  # and then by rank; a sort by it keeps each rank's own order


class SavedSegment(NamedTuple):
    number: int  # the highest of its blocks'
    first_at: int
    last_at: int
    cost: int  # of loading it, in bytes
    load: Callable[[], list[Block]]


class SavedAttempt(NamedTuple):
    """One attempt's log at one moment: the segments end exactly at the pods' cursors."""

    ranks: Mapping[str, int] = {}  # by the pod's UID
    progress: Mapping[str, Progress] = {}
    segments: Sequence[SavedSegment] = ()  # by number
    number: int = 0  # of the job's newest segment
    age: float = float("inf")  # seconds since anything of the job was saved


class SavedJob(Protocol):
    def epochs(self, rank: int | None) -> list[int]:
        """The attempts of which something is saved, for one rank or for any."""

    def attempt(self, epoch: int, rank: int | None, after: int) -> SavedAttempt:
        """What is saved for one rank or for all, without the segments up to the number `after`."""


class LineFilter(NamedTuple):
    rank: int | None = None
    needle: str = ""  # a line must contain it, in either case
    until: int | None = None

    def lines(self, rank: int, text: bytes) -> Iterable[Line]:
        if self.rank not in (None, rank) or not self._finds(text):
            return ()
        lines = lines_of(text, rank)
        if self.needle:
            lines = (line for line in lines if self._finds(line.text))
        return lines if self.until is None else (line for line in lines if line.at <= self.until)

    def _finds(self, text: bytes) -> bool:
        if self.needle.isascii():
            return not self.needle or self.needle.lower().encode() in text.lower()
        return self.needle.lower() in text.decode(errors="replace").lower()


def newest_first(
    segments: Iterable[SavedSegment], later: Iterable[Line], wanted: LineFilter, budget: float = SCAN_BYTES
) -> Iterator[Line | Bookmark]:
    """The wanted lines of the segments and the lines that follow them, merged. A segment is loaded only when needed.

    If the budget runs out, or more overlaps than can be held, the last item is the bookmark from which to go on.
    """
    until = float("inf") if wanted.until is None else wanted.until
    held = sorted(later, key=by_time)
    left_over: Bookmark | None = None  # the lines up to here are left for the page before
    for segment in sorted(segments, key=attrgetter("last_at", "number"), reverse=True):
        if segment.first_at > until:
            continue
        if left_over and segment.last_at <= left_over.at:
            break
        while held and held[-1].at > segment.last_at:
            yield held.pop()
        if segment.last_at < until:  # the others were paid for by the page that led here
            if budget <= 0:
                yield Bookmark(segment.last_at)
                return
            budget -= segment.cost
        lines = (line for block in segment.load() for line in wanted.lines(block.rank, block.text))
        held = sorted([line for line in lines if not left_over or line.at > left_over.at] + held, key=by_time)
        if surplus := _surplus(held):
            left_over = Bookmark(held[surplus - 1].at)
            del held[:surplus]
    yield from reversed(held)
    if left_over:
        yield left_over


def _surplus(held: list[Line]) -> int:
    """How many of the oldest lines to let go. Those that have one time stay together, and the newest always stay."""
    sizes = list(accumulate(len(line.text) for line in islice(reversed(held), MERGE_LINES)))
    fitting = max(1, bisect_right(sizes, MERGE_BYTES))
    return bisect_left(held, held[-fitting].at, key=attrgetter("at")) if held else 0


def next_page(segments: Iterable[SavedSegment], after: int, rank: int | None) -> tuple[list[Line], int | None]:
    """The lines that were saved next after a number, and the number to go on from, or None if that was all."""
    wanted = LineFilter(rank)
    lines: list[Line] = []
    size = scanned = 0
    reached = after
    for segment in segments:
        if size >= PAGE_BYTES or scanned >= SCAN_BYTES:
            return lines, reached
        for block in segment.load():
            if block.number > after and rank in (None, block.rank):
                lines += wanted.lines(block.rank, block.text)
                size += len(block.text)
        scanned += segment.cost
        reached = segment.number
    return lines, None
