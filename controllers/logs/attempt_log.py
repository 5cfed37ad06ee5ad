"""One attempt's log as one text: what is saved, and after it what the pods have beyond that."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

from controllers.api.workload import rank_of
from controllers.artifacts.blobs import BlobStoreUnavailable
from controllers.kube.client import Client
from controllers.kube.errors import KubeError
from controllers.kube.objects import Pod
from controllers.logs.lines import Cursor, Line, stamp_of
from controllers.logs.pod_reads import PodReader
from controllers.logs.position import Position
from controllers.logs.rows import PAGE_BYTES_PER_RANK, Bookmark, Page, last_page
from controllers.logs.saved import SCAN_BYTES, LineFilter, SavedAttempt, SavedSegment, by_time, newest_first, next_page
from controllers.logs.segments import Block


class TextPage(NamedTuple):
    lines: list[Line]
    position: Position | None  # None at the end
    more: bool = False  # the next page is there already

    def text(self, *, ranks: bool, timestamps: bool = False) -> str:
        def shown(line: Line) -> str:
            prefix = (f"{stamp_of(line.at)} " if timestamps else "") + (f"[{line.rank}] " if ranks else "")
            return f"{prefix}{line.text.decode(errors='replace')}\n"

        return "".join(map(shown, self.lines))


@dataclass
class AttemptLog:
    client: Client
    epoch: int
    epochs: list[int]  # every attempt that has a log
    rank: int | None  # None for all
    saved: SavedAttempt
    pods: list[Pod]  # that may have more than is saved
    pod_ranks: tuple[int, ...]  # whose pods were looked for
    cursors: Mapping[str, Cursor]  # from which the pods are read
    saving: bool  # what the pods write will be saved
    finished: bool  # they will write no more
    notes: list[str]  # about what could not be read
    errors: list[KubeError] = field(default_factory=list)

    def rows(self, needle: str, end: Bookmark | None, most: int, *, fold: bool) -> Page:
        """A page of the viewer, which ends at a bookmark or at the log's end."""
        wanted = LineFilter(self.rank, needle, end.at if end else None)
        reader = self._reader(following=False)
        later = reader.last_lines(wanted, most + 1 + (end.ties if end else 0))
        self._note_errors(reader)
        return last_page(self._newest_first(later, wanted, SCAN_BYTES), end, most, fold=fold)

    def tail(self, most: int, *, follow: bool) -> TextPage:
        """The last lines, of at most 1 MiB."""
        wanted = LineFilter(self.rank)
        waits = follow and self._will_be_saved
        reader = self._reader(following=follow)
        later = [] if waits else reader.last_lines(wanted, most)
        self._note_errors(reader)
        lines: list[Line] = []
        size = 0
        for line in islice(self._newest_first(later, wanted, float("inf")), most):
            if isinstance(line, Bookmark) or (size := size + len(line.text) + 1) > PAGE_BYTES_PER_RANK:
                break
            lines.append(line)
        position = Position(self.epoch, self.saved.number) if waits else self._at_pods(reader)
        return TextPage(lines[::-1], position if follow and not self.finished else None)

    def after(self, position: Position | None, *, follow: bool) -> TextPage:
        """The next lines, or the first. Each page is in order of time, and pages are in the order of saving."""
        position = position or Position(self.epoch, began_at=self.saved.number)
        lines: list[Line] = []
        if position.ranks is None:
            lines, reached = next_page(self.saved.segments, position.number, self.rank)
            if reached is not None:
                onward = Position(self.epoch, reached, position.began_at)
                caught_up = not follow and reached > position.began_at
                return TextPage(self._merged(lines), None if caught_up else onward, not caught_up)
            if follow and self._will_be_saved:
                return TextPage(self._merged(lines), Position(self.epoch, self.saved.number))
        reader = self._reader(following=follow)
        lines += reader.next_lines()
        self._note_errors(reader)
        more = any(each.more for each in reader.reads)
        goes_on = more or (follow and not self.finished)
        return TextPage(self._merged(lines), self._at_pods(reader) if goes_on else None, more)

    @property
    def _will_be_saved(self) -> bool:
        """Whether a follower should wait for the saved lines, which unlike the pods' survive a rotation."""
        return self.saving and not self.finished

    def _newest_first(self, later: list[Line], wanted: LineFilter, budget: float) -> Iterator[Line | Bookmark]:
        """While the store is away, the lines that have yet to reach it. Without any, its failure is raised."""
        outage: BlobStoreUnavailable | None = None

        def load(segment: SavedSegment) -> list[Block]:
            nonlocal outage
            try:
                return [] if outage else segment.load()  # a bucket may take a minute to fail each time
            except BlobStoreUnavailable as error:
                outage = error
                self.notes.append(f"earlier lines cannot be read: {error}")
                return []

        segments = [each._replace(load=partial(load, each)) for each in self.saved.segments]
        found = False
        for line in newest_first(segments, later, wanted, budget):
            if outage and isinstance(line, Bookmark):  # going on from there would pass over what was not read
                break
            found = True
            yield line
        if outage and not found:
            raise outage

    def _merged(self, lines: list[Line]) -> list[Line]:
        return sorted(lines, key=by_time) if self.rank is None else lines

    def _reader(self, *, following: bool) -> PodReader:
        return PodReader(self.client, self.pods, self.cursors, following=following)

    def _at_pods(self, reader: PodReader) -> Position:
        cursors = {**self.cursors, **{each.pod.metadata.uid: each.cursor for each in reader.reads}}
        return Position(self.epoch, ranks=self.pod_ranks, cursors=cursors)

    def _note_errors(self, reader: PodReader) -> None:
        failed = [(rank_of(each.pod), each.error) for each in reader.reads if each.error]
        self.errors += (error for _, error in failed)
        self.notes += (f"the pod of worker {rank} cannot be read: {error}" for rank, error in failed)
