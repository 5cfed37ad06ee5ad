"""Pushes files to gpucloud's artifact store, and pulls them. Copy this file beside your script.

    store, tag = Store(), os.environ["GPUCLOUD_CHECKPOINT"]
    with suppress(NotFound):
        store.pull(tag, "state.pt")
    ...
    store.push("state.pt", tag)       # raises Fenced once a newer assignment has replaced this one

Only missing chunks travel, so a call that was cut short goes on from where it was when it is made again.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode, urlsplit

CHUNK_BYTES, MOST_CHUNK_BYTES, MOST_CHUNKS = 4 * 2**20, 16 * 2**20, 65_536
ASK_BYTES, ASK_CHUNKS = 32 * 2**20, 256  # the most that one question about missing chunks covers
LANES = 3
READ_AHEAD = 2 * LANES  # the chunks that a stream holds in memory
TIMEOUT_SECONDS = 120.0
PAUSES = (0.1, 0.5, 2.0, 4.0)  # between tries; together they outlast a restart of the console
ROUNDS = 3
GONE = 410

T = TypeVar("T")
R = TypeVar("R")


class StoreError(Exception):
    """A request failed. `status` is the console's HTTP status, or 0 if the cause lies elsewhere."""

    def __init__(self, cause: str, status: int = 0) -> None:
        super().__init__(cause)
        self.status = status


class Unreachable(StoreError):
    """The console did not answer."""


class NotFound(StoreError):
    """There is no such tag or digest."""


class Fenced(StoreError):
    """The tag belongs to a later epoch, or to another job."""


class Transfer(NamedTuple):
    digest: str
    chunks: int
    transferred: int  # bytes of chunks that crossed the network


class Chunk(NamedTuple):
    digest: str
    size: int
    number: int
    offset: int


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def manifest_of(chunks: Iterable[Chunk]) -> bytes:
    """The manifest, whose digest is the artifact's."""
    return "".join(f"{each.digest} {each.size}\n" for each in chunks).encode()


class Console:
    """A client of the console's routes under `ROOT`."""

    ROOT = "/api/v1"

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.url = (url or os.environ.get("GPUCLOUD_URL", "")).rstrip("/")
        self._token = (token or os.environ.get("GPUCLOUD_TOKEN", "")).strip()
        if not self.url or not self._token:
            raise StoreError("set GPUCLOUD_URL to the console's address, and GPUCLOUD_TOKEN to a token")
        if not (self._token.isascii() and self._token.isprintable()):
            raise StoreError("GPUCLOUD_TOKEN has characters that no token has")
        try:
            parts = urlsplit(self.url)
            connect = {"http": HTTPConnection, "https": HTTPSConnection}[parts.scheme]
            self._connect: Callable[[], HTTPConnection] = lambda: connect(
                parts.hostname or "", parts.port, timeout=TIMEOUT_SECONDS
            )
            usable = self._connect().host and self.url.isascii() and " " not in self.url
        except (KeyError, ValueError, HTTPException):
            usable = False
        if not usable:
            raise StoreError(f"GPUCLOUD_URL must be like https://HOST[:PORT], not {self.url!r}")
        self._root = parts.path + self.ROOT

    def _json(self, method: str, route: str, body: object = None, **query: object) -> dict[str, Any]:
        answer = self._call(method, route, None if body is None else json.dumps(body).encode(), **query)
        try:
            return dict(json.loads(answer))
        except (ValueError, TypeError):
            raise StoreError(f"{self.url} does not answer as a gpucloud console does") from None

    def _call(self, method: str, route: str, body: bytes | None = None, **query: object) -> bytes:
        given = urlencode({key: value for key, value in query.items() if value is not None}, errors="replace")
        kind = "application/octet-stream" if method == "PUT" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        failure: StoreError
        for pause in (*PAUSES, 0):
            try:
                with closing(self._connect()) as console:
                    console.request(method, f"{self._root}{route}?{given}", body, headers)
                    response = console.getresponse()
                    answer = response.read()
            except (OSError, HTTPException) as error:
                failure = Unreachable(f"cannot reach {self.url}: {getattr(error, 'strerror', None) or error}")
            else:
                if response.status == 200:
                    return answer
                failure = self._refusal(response.status, answer)
                if response.status not in (502, 503, 504):
                    break
            time.sleep(pause)
        raise failure

    def _refusal(self, status: int, answer: bytes) -> StoreError:
        try:
            said = json.loads(answer)
            cause = str(said["error"])
        except (ValueError, TypeError, KeyError):
            # Never NotFound: a job would take a proxy's 404 for having no checkpoint, and start afresh.
            return StoreError(f"{self.url} answered with HTTP status {status}", status)
        kinds = {404: StoreError if said.get("code") == "NoRoute" else NotFound, 409: Fenced}
        return kinds.get(status, StoreError)(cause, status)


class Store(Console):
    """A client of the artifact store.

    `progress` is called with a stage (reading, sending or receiving), the bytes done, and the bytes in all.
    """

    ROOT = "/api/v1/artifacts"

    def push(
        self,
        path: str | os.PathLike[str],
        tag: str,
        epoch: int | None = None,
        progress: Callable[[str, int, int], object] | None = None,
        chunk_bytes: int = CHUNK_BYTES,
    ) -> Transfer:
        """Upload a file and tag it. A job passes no `epoch`, because its token carries one."""
        source, meter = Path(path), _Meter(progress)
        with _local(f"cannot read {source}"):
            before = _version(source)
            chunks = _cut(source, chunk_bytes, meter)
            if _version(source) != before:
                raise StoreError(f"{source} changed while it was being read")
            return self._push(chunks, lambda each: _read(source, each.offset, each.size), tag, epoch, meter)

    def push_chunks(
        self,
        chunks: list[Chunk],
        read: Callable[[Chunk], bytes],
        tag: str,
        progress: Callable[[str, int, int], object] | None = None,
    ) -> Transfer:
        """Upload and tag what the caller has cut. `read` is called, on several threads, for each missing chunk."""
        return self._push(chunks, read, tag, None, _Meter(progress))

    def pull(
        self,
        tag_or_digest: str,
        path: str | os.PathLike[str],
        progress: Callable[[str, int, int], object] | None = None,
    ) -> Transfer:
        """Download an artifact, and replace the file atomically. Chunks that the file already has are not fetched."""
        target, meter, rounds = Path(os.path.realpath(path)), _Meter(progress), ROUNDS
        with _local(f"cannot write {path}"):
            if target.exists() and not target.is_file():
                raise StoreError(f"{path} is not a regular file")
            while True:
                digest, chunks = self._manifest(tag_or_digest)
                try:
                    self._receive(digest, chunks, target, meter)
                    return Transfer(digest, len(chunks), meter.transferred)
                except NotFound:  # the tag has moved on
                    rounds -= 1
                    if not rounds:
                        raise StoreError(f"{tag_or_digest} is rewritten faster than it can be pulled") from None

    def stream(
        self, tag_or_digest: str, patiently: Callable[[Callable[[], Any]], Any] | None = None
    ) -> Iterator[bytes]:
        """An artifact's chunks, verified and in order. `patiently` is given each request to make, and may repeat it."""
        ask = patiently or (lambda request: request())
        digest, chunks = ask(lambda: self._manifest(tag_or_digest))

        def fetch(chunk: Chunk) -> bytes:
            return bytes(ask(lambda: self._chunk(digest, chunk)))

        for at in range(0, len(chunks), READ_AHEAD):
            yield from _in_lanes(fetch, chunks[at : at + READ_AHEAD])

    def tags(self, prefix: str = "") -> list[dict[str, Any]]:
        return list(self._json("GET", "/tags", prefix=prefix)["tags"])

    def remove(self, tag: str, reason: str = "") -> dict[str, Any]:
        return self._json("POST", "/tags/remove", {"tag": tag, "reason": reason})

    def preview_collection(self) -> dict[str, Any]:
        """What `collect` would do, as sentences in `effects`."""
        return self._json("GET", "/collection")

    def collect(self, reason: str = "") -> dict[str, Any]:
        """Delete what no tag, job or push needs. Returns how many `blobs` and `bytes` went."""
        total = {"blobs": 0, "bytes": 0}
        while True:
            answer = self._json("POST", "/collect", {"reason": reason})
            total = {key: sofar + answer[key] for key, sofar in total.items()}
            if not answer["more"]:
                return total

    def _push(
        self, chunks: list[Chunk], read: Callable[[Chunk], bytes], tag: str, epoch: int | None, meter: _Meter
    ) -> Transfer:
        manifest = manifest_of(chunks)
        digest, rounds = digest_of(manifest), ROUNDS
        while True:
            try:
                self._call("PUT", f"/uploads/{digest}", manifest, tag=tag, epoch=epoch)
                self._send(read, chunks, f"/uploads/{digest}", tag, meter)
                self._json("POST", "/tags", {"tag": tag, "digest": digest, "epoch": epoch})
                return Transfer(digest, len(chunks), meter.transferred)
            except StoreError as error:
                rounds -= 1
                if error.status != GONE or not rounds:  # the upload lapsed, as under a process that was frozen
                    raise

    def _send(self, read: Callable[[Chunk], bytes], chunks: list[Chunk], upload: str, tag: str, meter: _Meter) -> None:
        distinct = list({each.digest: each for each in chunks}.values())
        step = min(ASK_CHUNKS, ASK_BYTES // max((each.size for each in chunks), default=1))
        meter.begin("sending", sum(each.size for each in distinct))
        stop = threading.Event()

        def send(batch: list[Chunk]) -> None:
            question = {"chunks": [each.number for each in batch]}
            missing = set(self._json("POST", f"{upload}/missing", question, tag=tag)["missing"])
            for each in batch:
                if stop.is_set():  # on a slow link, the rest of a batch would hold up Ctrl-C for long
                    return
                if each.number in missing:
                    self._call("PUT", f"{upload}/chunks/{each.number}", read(each), tag=tag)
                meter.advance(each.size, each.number in missing)

        _in_lanes(send, (distinct[at : at + step] for at in range(0, len(distinct), step)), stop)

    def _manifest(self, name: str) -> tuple[str, list[Chunk]]:
        answer = self._json("GET", "/manifest", of=name)
        digest = name if name.startswith("sha256:") else answer["digest"]
        if digest_of(answer["manifest"].encode()) != digest:
            raise StoreError(f"the manifest of {name} arrived damaged")
        chunks: list[Chunk] = []
        for number, line in enumerate(answer["manifest"].splitlines()):
            named, size = line.split()
            chunks.append(Chunk(named, int(size), number, _length(chunks)))
        return digest, chunks

    def _chunk(self, digest: str, chunk: Chunk) -> bytes:
        data = self._call("GET", f"/manifests/{digest}/chunks/{chunk.number}")
        if digest_of(data) != chunk.digest:
            raise StoreError(f"chunk {chunk.number} arrived damaged; pull again")
        return data

    def _receive(self, digest: str, chunks: list[Chunk], target: Path, meter: _Meter) -> None:
        partial, length = target.with_name(f".{target.name}.partial"), _length(chunks)
        places: dict[str, list[Chunk]] = {}
        for each in chunks:
            places.setdefault(each.digest, []).append(each)

        def fill(alike: list[Chunk]) -> None:
            chunk, data = alike[0], None
            wanted = [each for each in alike if not resumed or _digest_at(partial, each) != each.digest]
            if wanted and chunk.digest in held:
                data = _read(target, held[chunk.digest], chunk.size)
            fetched = bool(wanted) and (data is None or digest_of(data) != chunk.digest)
            if fetched:
                data = self._chunk(digest, chunk)
            with partial.open("r+b") as file:
                for each in wanted:
                    file.seek(each.offset)
                    file.write(data or b"")
            meter.advance(chunk.size, fetched)

        with _alone(partial):
            held: dict[str, int] = {}
            if target.exists():
                meter.begin("reading", length)
                found = _in_lanes(lambda each: _digest_at(target, each, meter), chunks)
                if found == [each.digest for each in chunks] and target.stat().st_size == length:
                    partial.unlink()
                    return
                held = {found[each.number]: each.offset for each in chunks}
                partial.chmod(target.stat().st_mode & 0o777 | 0o600)
            resumed = partial.stat().st_size > 0
            meter.begin("receiving", sum(alike[0].size for alike in places.values()))
            _in_lanes(fill, places.values())
            with partial.open("r+b") as file:
                file.truncate(length)
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            partial.replace(target)


class _Meter:
    def __init__(self, listener: Callable[[str, int, int], object] | None) -> None:
        self.transferred = 0
        self._listener, self._lock = listener, threading.Lock()

    def begin(self, stage: str, total: int) -> None:
        self._stage, self._done, self._total = stage, 0, total
        self.advance(0)

    def advance(self, size: int, transferred: bool = False) -> None:
        with self._lock:
            self._done += size
            self.transferred += size * transferred
            if self._listener:
                self._listener(self._stage, self._done, self._total)


def _cut(source: Path, chunk_bytes: int, meter: _Meter) -> list[Chunk]:
    if not source.is_file():
        raise StoreError(f"{source} is not a regular file")
    if not 1 <= chunk_bytes <= MOST_CHUNK_BYTES:
        raise StoreError(f"a chunk has from 1 to {MOST_CHUNK_BYTES:,} bytes, not {chunk_bytes:,}")
    length = source.stat().st_size
    if length > chunk_bytes * MOST_CHUNKS:
        raise StoreError(f"{source} would make more than {MOST_CHUNKS:,} chunks; use larger ones, or split it")
    offsets = range(0, length, chunk_bytes)
    blanks = [Chunk("", min(chunk_bytes, length - at), number, at) for number, at in enumerate(offsets)]
    meter.begin("reading", length)
    return _in_lanes(lambda each: each._replace(digest=_digest_at(source, each, meter)), blanks)


def _in_lanes(work: Callable[[T], R], items: Iterable[T], stopped: threading.Event | None = None) -> list[R]:
    """Run on threads, which overlap since hashlib and sockets release the GIL. A failure cancels what has not begun.

    It also sets `stopped`, by which long work can give up.
    """
    queue, results, lock, stop = enumerate(items), {}, threading.Lock(), stopped or threading.Event()

    def lane() -> None:
        try:
            while not stop.is_set():
                with lock:
                    taken = next(queue, None)
                if taken is None:
                    return
                results[taken[0]] = work(taken[1])
        except BaseException:
            stop.set()
            raise

    with ThreadPoolExecutor(LANES) as pool:
        try:
            for running in [pool.submit(lane) for _ in range(LANES)]:
                running.result()
        finally:
            stop.set()
    return [results[at] for at in range(len(results))]


def _length(chunks: list[Chunk]) -> int:
    return chunks[-1].offset + chunks[-1].size if chunks else 0


def _version(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _read(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _digest_at(path: Path, chunk: Chunk, meter: _Meter | None = None) -> str:
    digest = digest_of(_read(path, chunk.offset, chunk.size))
    if meter:
        meter.advance(chunk.size)
    return digest


@contextmanager
def _local(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"{doing}: {error.strerror or error}") from error


@contextmanager
def _alone(partial: Path) -> Iterator[None]:
    """Creates the file. The ranks of one machine may all pull to one path: one fetches, and the others find it done."""
    if sys.platform == "win32":
        partial.touch()
        yield
        return
    import fcntl

    while True:
        with os.fdopen(os.open(partial, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                ours = os.path.samestat(os.fstat(file.fileno()), partial.stat())
            except FileNotFoundError:  # the last holder has renamed it
                continue
            if ours:
                yield
                return
