"""The program of the init container that gives a worker its code: `python3 gpucloud_code.py DIGEST DIRECTORY`.

Anybody who may submit can upload any bytes, so the archive is not trusted. Links are made only after everything else
has been written, and so no write can go through one.
"""

from __future__ import annotations

import errno
import io
import os
import random
import sys
import tarfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from shutil import copyfileobj
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from . import gpucloud_artifacts
else:
    import gpucloud_artifacts

MOST_BYTES = 2**30  # of the archive
MOST_FILES = 100_000  # with directories and links
PATIENCE_SECONDS = 600.0  # with one request that the console does not answer
LONGEST_PAUSE = 15.0
# Exit codes, as in sysexits.h
BAD_ARCHIVE, UNAVAILABLE = 65, 69
MOST_HOPS = 40  # the links that Linux follows in one path
PATH_MAX = 4096
_BLOCK = 2**16


class BadArchive(Exception):
    """The bytes are not a directory that may be unpacked, and no later try would do better."""


def leads_outside(link: str, links: Mapping[str, str]) -> bool:
    """Whether following a link would leave the directory. `links` has the target of every link, by its path."""
    place: list[str] = []
    ahead = link.split("/")[::-1]
    hops = 0
    while ahead and hops <= MOST_HOPS:  # a loop leads nowhere
        part = ahead.pop()
        if part == "..":
            if not place:
                return True
            place.pop()
        elif part not in ("", "."):
            target = links.get("/".join((*place, part)))
            if target is None:
                place.append(part)
            elif target.startswith("/"):
                return True
            else:
                ahead += target.split("/")[::-1]
                hops += 1
    return False


def unpack(chunks: Iterable[bytes], root: Path) -> int:
    """Unpack a tar stream into an empty directory, and return how many entries it has. Raises BadArchive or OSError."""
    tree = _Tree(root)
    try:
        with tarfile.open(fileobj=io.BufferedReader(_Stream(chunks)), mode="r|") as archive:
            for member in iter(archive.next, None):
                tree.add(archive, member)
                archive.members.clear()  # type: ignore[attr-defined]  # or every header stays in memory
        tree.make_links()
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise BadArchive(f"it is not a plain tar archive ({error})") from None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise BadArchive("one of its names is longer than a file system allows") from None
        raise
    return tree.entries


class _Tree:
    """What has been unpacked. The worker's user is not known here, so everybody in the pod may write all of it."""

    def __init__(self, root: Path) -> None:
        self.entries = 0
        self._bytes = 0
        self._root = root
        self._is_directory = {"": True}  # by path
        self._links: dict[str, str] = {}

    def add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        parts = [part for part in member.name.split("/") if part not in ("", ".")]
        if member.name.startswith("/") or ".." in parts:
            raise BadArchive(f"{member.name[:200]!r} is outside its directory")
        for length in range(1, len(parts) + member.isdir()):
            self._make_directory("/".join(parts[:length]))
        path = "/".join(parts)
        if member.issym():
            self._claim(path, directory=False)
            self._links[path] = member.linkname
        elif member.isreg() and not member.issparse():
            self._claim(path, directory=False)
            self._write(path, archive, member)
        elif not member.isdir():
            raise BadArchive(f"{path[:200]!r} is not a regular file, a directory or a symbolic link")

    def make_links(self) -> None:
        for path, target in self._links.items():
            if not 0 < len(target) < PATH_MAX or leads_outside(path, self._links):
                raise BadArchive(f"the link {path[:200]!r} does not lead to a place in its directory")
        for path, target in self._links.items():
            (self._root / path).symlink_to(target)

    def _make_directory(self, path: str) -> None:
        if not self._is_directory.get(path):
            self._claim(path, directory=True)
            (self._root / path).mkdir()
            (self._root / path).chmod(0o777)

    def _write(self, path: str, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        self._bytes += member.size
        if member.size < 0 or self._bytes > MOST_BYTES:
            raise BadArchive(f"its files have more than {MOST_BYTES:,} bytes")
        with (self._root / path).open("xb") as file:
            copyfileobj(archive.extractfile(member) or io.BytesIO(), file, _BLOCK)
            os.fchmod(file.fileno(), 0o777 if member.mode & 0o100 else 0o666)

    def _claim(self, path: str, *, directory: bool) -> None:
        if path in self._is_directory:
            raise BadArchive(f"{path[:200]!r} is in it twice, or has entries under it and is no directory")
        self._is_directory[path] = directory
        self.entries += 1
        if self.entries > MOST_FILES:
            raise BadArchive(f"it has more than {MOST_FILES:,} entries")


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._left = memoryview(b"")
        self._bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._left:
            self._left = memoryview(next(self._chunks, b""))
            self._bytes += len(self._left)
            if self._bytes > MOST_BYTES:
                raise BadArchive(f"it has more than {MOST_BYTES:,} bytes")
        size = min(len(buffer), len(self._left))
        buffer[:size] = self._left[:size]
        self._left = self._left[size:]
        return size


def patiently(request: Callable[[], Any]) -> Any:
    """Repeat a request while the console is away or busy. The pauses vary, so that a gang does not return at once."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    pause = 1.0
    while True:
        try:
            return request()
        except gpucloud_artifacts.StoreError as error:
            passing = error.status in (0, 408, 429) or error.status >= 500
            if not passing or time.monotonic() >= deadline:
                raise
            print(f"{error}; trying again", flush=True)
        time.sleep(random.uniform(pause / 2, pause))
        pause = min(2 * pause, LONGEST_PAUSE)


def main(digest: str, directory: str) -> int:
    """The last line that this prints becomes the attempt's message, which every viewer can read."""
    store = gpucloud_artifacts.Store()
    try:
        entries = unpack(store.stream(digest, patiently), Path(directory))
    except BadArchive as error:
        print(error)
        return BAD_ARCHIVE
    except gpucloud_artifacts.StoreError as error:
        print(str(error).replace(store.url, "the console"))
        return UNAVAILABLE
    except OSError as error:
        print(f"cannot write its files: {error.strerror}")
        return UNAVAILABLE
    print(f"unpacked {entries:,} entries of {digest}")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
