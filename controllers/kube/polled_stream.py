"""The body of a response, read without ever waiting, so that one thread can follow thousands of them.

asyncio would keep a buffer of 256 KiB for each TLS connection, and wake for every line.
"""

from controllers.kube.client import Query
from controllers.kube.connection import Connection
from controllers.kube.responses import WOULD_BLOCK


class PolledStream:
    """A response whose headers have arrived. Making one waits for them, and raises KubeError as any request does."""

    def __init__(self, connection: Connection, path: str, query: Query, timeout: float) -> None:
        self.closed = False
        self.broken = False  # it closed before the body's end
        self._response = connection.request("GET", path, query=query, timeout=timeout, stream=True)
        self._response.never_wait()

    def read(self, enough: int) -> bytes:
        """What has arrived. It stops once it has `enough` bytes, and leaves the rest with the sender."""
        pieces = []
        try:
            while enough > 0 and not self.closed:
                pieces.append(piece := self._response.receive())
                enough -= len(piece)
                self.closed = self._response.finished
        except WOULD_BLOCK:
            pass
        except OSError:
            self.closed = self.broken = True
        return b"".join(pieces)

    def close(self) -> None:
        self.closed = True
        self._response.close()
