"""A directory as a tar archive that is never written out. Any range of it is read from the files themselves.

The archive has no times and no owners, so the same files give the same bytes on every machine.
"""

import os
import stat
import tarfile
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from heapq import nlargest
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from controllers.code.listing import (
    LEAVE_OUT,
    CodeError,
    Entry,
    Version,
    largest,
    list_directory,
    reading,
    shown,
    version_of,
)
from controllers.sdk.gpucloud_code import MOST_BYTES
from controllers.util.units import size_in_words

BLOCK = tarfile.BLOCKSIZE
END = bytes(2 * BLOCK)
TIME = 946_684_800  # of every entry. It is in 2000, because tar warns of 1970 and zip refuses it
# The newest files are read at once and held, so that a log which is being written is uploaded as it was at that moment.
HELD_FILES = 64
HELD_BYTES = 2**26


class FileChanged(CodeError):
    def __init__(self, path: str | Path) -> None:
        super().__init__(f"{shown(path)} changed while it was being read. If it keeps changing, list it in {LEAVE_OUT}")


class Bundle:
    def __init__(self, directory: Path) -> None:
        """Raises CodeError."""
        self._root = Path(os.path.realpath(directory))
        listed = list_directory(self._root)
        self._held = self._read_newest(listed)
        self._entries = [
            each._replace(size=len(self._held[each.path])) if each.path in self._held else each for each in listed
        ]
        self._headers = [_header(each) for each in self._entries]
        lengths = (len(header) + _padded(each.size) for header, each in zip(self._headers, self._entries, strict=True))
        self._offsets = list(accumulate(lengths, initial=0))  # of each entry, and then of the end
        self.size = self._offsets[-1] + len(END)
        self.files = sum(not stat.S_ISDIR(each.mode) for each in self._entries)
        if self.size > MOST_BYTES:
            most = largest(self._entries, lambda each: each.size, size_in_words)
            raise CodeError(
                f"{shown(self._root)} comes to {size_in_words(self.size)}, and the limit for a job's code is "
                f"{MOST_BYTES // 2**30} GiB. Its largest entries are {most}. List what the job does not need in "
                f"{LEAVE_OUT}, and keep data on a volume"
            )

    def read(self, offset: int, size: int) -> bytes:
        """These bytes of the archive, on any thread. Raises FileChanged if a file is not as it was listed."""
        return b"".join(self._pieces(offset, min(offset + size, self.size)))

    def _pieces(self, start: int, end: int) -> Iterator[bytes]:
        while start < end:
            number = bisect_right(self._offsets, start) - 1
            if number == len(self._entries):
                yield bytes(end - start)
                return
            entry, header, began = self._entries[number], self._headers[number], self._offsets[number]
            stop = min(end, self._offsets[number + 1])
            yield header[start - began : stop - began]
            first, last = (max(0, at - began - len(header)) for at in (start, stop))
            if first < last:
                yield self._content(entry, first, last).ljust(last - first, b"\0")
            start = stop

    def _content(self, entry: Entry, first: int, last: int) -> bytes:
        if entry.path in self._held:
            return self._held[entry.path][first:last]
        with _unchanged(self._root / entry.path, entry.version) as file:
            file.seek(first)
            return file.read(last - first)

    def _read_newest(self, entries: list[Entry]) -> dict[str, bytes]:
        held, room = {}, HELD_BYTES
        for entry in nlargest(
            HELD_FILES, (each for each in entries if stat.S_ISREG(each.mode)), key=lambda each: each.version
        ):
            if entry.size <= room:
                with _unchanged(self._root / entry.path, None) as file:
                    held[entry.path] = file.read()
                room -= len(held[entry.path])
        return held


@contextmanager
def _unchanged(path: Path, version: Version | None) -> Iterator[BinaryIO]:
    """Open a file that must be at this version once it has been read, or else at the one that it has now."""
    with reading(path):
        try:
            with path.open("rb") as file:
                expected = version or version_of(os.fstat(file.fileno()))
                yield file
                if version_of(os.fstat(file.fileno())) != expected:
                    raise FileChanged(path)
        except FileNotFoundError:
            raise FileChanged(path) from None


def _header(entry: Entry) -> bytes:
    info = tarfile.TarInfo(entry.path)
    info.type = {stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}.get(stat.S_IFMT(entry.mode), info.type)
    info.mode = 0o644 if stat.S_ISREG(entry.mode) and not entry.mode & stat.S_IXUSR else 0o755
    info.size = entry.size
    info.mtime = TIME
    info.linkname = entry.target
    return info.tobuf(tarfile.GNU_FORMAT)


def _padded(size: int) -> int:
    return size + -size % BLOCK
