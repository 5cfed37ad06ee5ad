"""Reads one HTTP/1.1 response from a socket.

With http.client and urllib3 a small request costs several times the CPU, and a read cannot be resumed in mid-chunk.
"""

import re
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress

READ_BYTES = 1 << 14  # a TLS record
MOST_HEAD_BYTES = 1 << 16
WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_STATUS = re.compile(rb"HTTP/1\.([01]) (\d{3})\b")
_FRAMING = re.compile(rb"\r\n(content-length|transfer-encoding|connection):([^\r]*)")


class BrokenResponse(ConnectionError):
    """The response ended early, or is not HTTP."""


class ChunkDecoder:
    """Decodes HTTP's chunked transfer coding from pieces that may end anywhere."""

    def __init__(self) -> None:
        self.finished = False
        self._left = 0  # of the current chunk
        self._unread = b""

    @property
    def exhausted(self) -> bool:
        """Whether the empty line after the last chunk has come too, and nothing else."""
        return self.finished and self._unread == b"\r\n"

    def feed(self, data: bytes) -> bytes:
        """The body's bytes in this piece. Raises ValueError if the coding is broken."""
        data = self._unread + data
        body = []
        at = 0
        while not self.finished:
            body.append(piece := data[at : at + self._left])
            at += len(piece)
            self._left -= len(piece)
            if (end := data.find(b"\r\n", at)) < 0:
                break
            if size := data[at:end]:  # the empty line closes a chunk
                self._left = int(size.partition(b";")[0], 16)
                self.finished = self._left <= 0
            at = end + 2
        self._unread = data[at:]
        return b"".join(body)


class Response:
    """Making one waits for its head. Every read raises OSError if the network fails, and closes the socket then.

    `reuse` is given the socket once the body has been read to its end, if the server will take another request on it.
    """

    def __init__(self, connected: socket.socket, reuse: Callable[[socket.socket], None]) -> None:
        self.data = b""  # the body, after `read_all`
        self.finished = False
        self._socket: socket.socket | None = connected
        self._reuse = reuse
        self._lock = threading.Lock()  # so that `shutdown` never ends a socket that another request has by now
        self._early = b""  # what arrived together with the head
        self.status = 100
        while self.status < 200:
            head = self._read_head(connected)
            if not (status := _STATUS.match(head)):
                raise BrokenResponse
            self.status = int(status[2])
            self._keeps_alive = status[1] == b"1"
        framing = dict(_FRAMING.findall(head.lower()))
        self._keeps_alive &= b"close" not in framing.get(b"connection", b"")
        self._chunks: ChunkDecoder | None = None
        self._left: int | None = None  # with neither, the body ends when the server hangs up
        if self.status in (204, 304):
            self._left = 0
        elif b"chunked" in framing.get(b"transfer-encoding", b""):
            self._chunks = ChunkDecoder()
        elif (length := framing.get(b"content-length")) is not None:
            if not length.strip().isdigit():
                raise BrokenResponse
            self._left = int(length)

    def _read_head(self, connected: socket.socket) -> bytes:
        while b"\r\n\r\n" not in self._early:
            if len(self._early) > MOST_HEAD_BYTES or not (data := connected.recv(READ_BYTES)):
                raise BrokenResponse
            self._early += data
        head, _, self._early = self._early.partition(b"\r\n\r\n")
        return head

    def read_all(self) -> bytes:
        self.data = b"".join(iter(self.read1, b""))
        return self.data

    def read1(self) -> bytes:
        """The body's next bytes, as soon as there are any. It is empty only at the body's end."""
        body = b""
        while not (body or self.finished):
            body = self.receive()
        return body

    def receive(self) -> bytes:
        """The body's bytes in one read of the socket, which may be none."""
        data, self._early = self._early, b""
        try:
            if not data and self._left != 0:
                if not (connected := self._socket):
                    raise BrokenResponse
                data = connected.recv(READ_BYTES)
            return self._decode(data)
        except WOULD_BLOCK:
            raise
        except OSError:
            self.close()
            raise

    def _decode(self, data: bytes) -> bytes:
        if self._chunks:
            try:
                body = self._chunks.feed(data)
            except ValueError:
                raise BrokenResponse from None
            self.finished, clean = self._chunks.finished, self._chunks.exhausted
        elif self._left is None:
            body, self.finished, clean = data, not data, False
        else:
            body = data[: self._left]
            self._left -= len(data)
            self.finished, clean = self._left <= 0, self._left == 0
        if not (data or self.finished):
            raise BrokenResponse
        if self.finished and (connected := self._detach()):
            if clean and self._keeps_alive:
                self._reuse(connected)
            else:
                connected.close()
        return body

    def never_wait(self) -> None:
        """From now on, a read that would wait raises one of WOULD_BLOCK."""
        if self._socket:
            self._socket.settimeout(0)

    def shutdown(self) -> None:
        """End a read that is waiting. Call this from another thread."""
        with self._lock, suppress(OSError):
            self._keeps_alive = False
            if self._socket:
                # Below TLS, whose own shutdown would take the session away from under the reader.
                socket.socket.shutdown(getattr(self._socket, "socket", self._socket), socket.SHUT_RDWR)

    def close(self) -> None:
        if connected := self._detach():
            connected.close()

    def _detach(self) -> socket.socket | None:
        with self._lock:
            connected, self._socket = self._socket, None
        return connected
