"""A TLS connection that has left HTTP, on which one thread may read while others write."""

import select
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

T = TypeVar("T")

POLL_MILLISECONDS = 1000


class HijackedConnection:
    """Its methods raise OSError once the connection has ended."""

    def __init__(self, connection: ssl.SSLSocket, *headers: str) -> None:
        """Answers the request with 101 and these headers."""
        connection.setblocking(False)
        self._socket = connection
        self._descriptor = connection.fileno()  # the server may close the socket at any moment
        self._tls = threading.Lock()  # OpenSSL takes one caller at a time; never held during a wait
        self._writing = threading.Lock()  # keeps a frame in one piece
        self.write("\r\n".join(("HTTP/1.1 101 Switching Protocols", "Connection: Upgrade", *headers, "\r\n")).encode())

    def read(self, size: int) -> bytes:
        """Exactly that many bytes."""
        data = bytearray()
        while len(data) < size:
            if not (piece := self._when_ready(partial(self._socket.recv, size - len(data)))):
                raise ConnectionError("the peer has closed the connection")
            data += piece
        return bytes(data)

    def write(self, data: bytes) -> None:
        with self._writing:
            while data:
                data = data[self._when_ready(partial(self._socket.send, data)) :]

    def _when_ready(self, call: Callable[[], T]) -> T:
        while True:
            ready = select.poll()
            with self._tls:
                try:
                    return call()
                except (ValueError, AttributeError):  # as `ssl` says that it has just been closed
                    raise ConnectionError("the connection is closed") from None
                except ssl.SSLWantReadError:
                    ready.register(self._descriptor, select.POLLIN)
                except ssl.SSLWantWriteError:
                    ready.register(self._descriptor, select.POLLOUT)
            ready.poll(POLL_MILLISECONDS)


def in_background(work: Callable[[], object]) -> threading.Thread:
    """Start a thread that ends quietly when a connection or a pipe breaks."""

    def run() -> None:
        with suppress(OSError):
            work()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
