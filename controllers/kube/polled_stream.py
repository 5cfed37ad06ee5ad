"""The body of a response, read without ever waiting, so that one thread can follow thousands of them.

The request goes through the usual connection, with its credentials and proxy. Only the body is read from the socket
directly, because http.client cannot resume a chunk that it was interrupted in. asyncio would keep a buffer of 256 KiB
for each TLS connection, and wake for every line.
"""

import socket
import ssl
from contextlib import suppress
from typing import Any

from controllers.kube.client import Query
from controllers.kube.connection import Connection

READ_BYTES = 1 << 14  # a TLS record
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class ChunkDecoder:
    """Decodes HTTP's chunked transfer coding from pieces that may end anywhere."""

    def __init__(self) -> None:
        self.finished = False
        self._left = 0  # of the current chunk
        self._unread = b""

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


class PolledStream:
    """A response whose headers have arrived. Making one waits for them, and raises KubeError as any request does."""

    def __init__(self, connection: Connection, path: str, query: Query, timeout: float) -> None:
        self.closed = False
        self.broken = False  # it closed before the body's end
        response: Any = connection.request("GET", path, query=query, timeout=timeout, stream=True)
        self._response = response
        self._chunks = ChunkDecoder() if response.chunked else None
        self._left: int | None = response.length_remaining
        reader = response._fp.fp
        self._socket: socket.socket = reader.raw._sock
        self._socket.setblocking(False)
        self._early = b""  # what arrived together with the headers
        with suppress(OSError):
            self._early = reader.read1()

    def read(self, enough: int) -> bytes:
        """What has arrived. It stops once it has `enough` bytes, and leaves the rest with the sender."""
        pieces = [self._early]
        size = len(self._early)
        self._early = b""
        hung_up = failed = False
        try:
            while size < enough and not (self.closed or hung_up):
                pieces.append(piece := self._socket.recv(READ_BYTES))
                size += len(piece)
                hung_up = not piece
        except _WOULD_BLOCK:
            pass
        except OSError:
            failed = True
        body = b"".join(pieces)
        if self._chunks:
            try:
                body = self._chunks.feed(body)
            except ValueError:
                body, failed = b"", True
            finished = self._chunks.finished
        elif self._left is None:
            finished = hung_up
        else:
            self._left -= size
            finished = self._left <= 0
        if finished or hung_up or failed:
            self.broken = not finished
            self.close()
        return body

    def close(self) -> None:
        self.closed = True
        self._response.close()
