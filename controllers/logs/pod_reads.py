"""Reads a bounded part of several pods' logs at once, for a reader that wants what is not saved."""

from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field

from controllers.api.worker_container import has_ended
from controllers.api.workload import rank_of
from controllers.kube.client import CONCURRENT_REQUESTS, Client
from controllers.kube.errors import KubeError
from controllers.kube.objects import Pod
from controllers.logs.lines import GAP, NOTICE, Cursor, Line, LineAssembler, lines_of
from controllers.logs.rows import PAGE_BYTES_PER_RANK
from controllers.logs.saved import MERGE_LINES, LineFilter
from controllers.logs.sources import log_request

READ_SECONDS = 5.0
PAGE_BYTES = 2**18  # of each pod
LEAST_LINES = 5000  # that each pod may contribute to a tail, however many pods there are


@dataclass
class PodRead:
    """What one request for a pod's log gave."""

    pod: Pod
    start: Cursor
    cursor: Cursor  # after the last line that was read
    lines: list[Line] = field(default_factory=list)
    more: bool = False
    error: KubeError | None = None

    def stop_after(self, at: int) -> None:
        """Give back the lines from the first that is later than this."""
        kept = next((index for index, line in enumerate(self.lines) if line.at > at), None)
        if kept is not None:
            self.lines = self.lines[:kept]
            self.more = True
            self.cursor = self.start
            for line in self.lines:
                if line.text != NOTICE + GAP:
                    self.cursor = self.cursor.after(line.at)


class PodReader:
    """Reads each pod from its cursor. A pod that cannot be read has an error, and does not keep the others back."""

    def __init__(self, client: Client, pods: list[Pod], cursors: Mapping[str, Cursor], *, following: bool) -> None:
        self._client = client
        self._following = following  # a line that has no newline yet will be asked for again
        starts = [(pod, cursors.get(pod.metadata.uid, Cursor())) for pod in pods]
        self.reads = [PodRead(pod, start, start) for pod, start in starts]

    def last_lines(self, wanted: LineFilter, most: int) -> list[Line]:
        """Each pod's last `most` wanted lines, or as many as fill a page."""
        most = min(most, max(LEAST_LINES, MERGE_LINES // max(1, len(self.reads))))  # blank lines fill no page

        def read(into: PodRead) -> None:
            kept: deque[Line] = deque()
            size = 0
            for text in self._texts(into, None if wanted.needle or wanted.until is not None else max(1, most)):
                for line in wanted.lines(rank_of(into.pod), text):
                    kept.append(line)
                    size += len(line.text)
                    while len(kept) > most or size > 2 * PAGE_BYTES_PER_RANK:
                        size -= len(kept.popleft().text)
            into.lines = list(kept)

        return self._read_all(read)

    def next_lines(self) -> list[Line]:
        """The lines after the cursors, up to a time that is the same for all pods."""

        def read(into: PodRead) -> None:
            size = 0
            with closing(self._texts(into, None)) as texts:
                for text in texts:
                    into.lines += lines_of(text, rank_of(into.pod))
                    if (size := size + len(text)) >= PAGE_BYTES:
                        into.more = True
                        break

        self._read_all(read)
        if reached := [each.cursor.newest for each in self.reads if each.more]:
            for each in self.reads:
                each.stop_after(min(reached))
        return [line for each in self.reads for line in each.lines]

    def _read_all(self, read: Callable[[PodRead], None]) -> list[Line]:
        with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
            list(pool.map(read, self.reads))
        return [line for each in self.reads for line in each.lines]

    def _texts(self, into: PodRead, tail: int | None) -> Generator[bytes]:
        assembler = LineAssembler(into.start)
        try:
            for data in self._client.stream(*log_request(into.pod, into.start, tail=tail), READ_SECONDS):
                text = assembler.feed(data)
                into.cursor = assembler.cursor
                yield text
        except KubeError as error:
            into.error = error
            return
        if has_ended(into.pod) or not self._following:
            text = assembler.finish()
            into.cursor = assembler.cursor
            yield text
