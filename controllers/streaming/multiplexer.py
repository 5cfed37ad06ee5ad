"""Many streams in the binary messages of one websocket, between gpuctl and the console. Both ends use this code.

Flow control is by credit, as in SSH and HTTP/2. An end may have one window of a stream's data on its way or unread. So
the websocket can always be read: a stream that stalls holds up neither the others nor the pings, and fills no memory.
"""

import asyncio
import struct
from collections.abc import Awaitable, Callable
from enum import IntEnum

from controllers.actions.outcome import Refused
from controllers.streaming.channels import BAD_GATEWAY, CHUNK_BYTES

WINDOW_BYTES = 256 * 1024
MESSAGE_COST = 128  # what a message takes of the window beside its data, so that tiny ones are bounded too
COMMAND_STREAM = 0  # exec's only stream, which is open from the start
HEADER = struct.Struct("!BII")  # a kind, a stream's number and a value

Transmit = Callable[[bytes], Awaitable[None]]  # sends a message, or drops it if the websocket has closed


class Kind(IntEnum):
    OPEN = 0  # from the client; the value is a port
    DATA = 1  # the value is a channel
    CREDIT = 2  # the value is a number of bytes
    CLOSE = 3  # the data, if any, says what went wrong


def broken(how: str) -> Refused:
    return Refused(f"the other end broke the protocol: {how}")


class MultiplexedStream:
    def __init__(self, number: int, transmit: Transmit) -> None:
        self.number = number
        self.ended = asyncio.Event()  # the other end has closed it, or the websocket has gone
        self._transmit = transmit
        self._failure: Refused | None = None
        self._inbox: asyncio.Queue[tuple[int, bytes] | None] = asyncio.Queue()
        self._credit = WINDOW_BYTES  # what we may still send
        self._credited = asyncio.Event()
        self._allowance = WINDOW_BYTES  # what the other end may still send
        self._consumed = 0  # and not yet given back as credit

    async def send(self, channel: int, data: bytes) -> None:
        for start in range(0, len(data), CHUNK_BYTES):
            piece = data[start : start + CHUNK_BYTES]
            while self._credit < len(piece) + MESSAGE_COST and not self.ended.is_set():
                self._credited.clear()
                await self._credited.wait()
            if self.ended.is_set():
                return
            self._credit -= len(piece) + MESSAGE_COST
            await self.signal(Kind.DATA, channel, piece)

    async def receive(self) -> tuple[int, bytes] | None:
        if self._consumed >= WINDOW_BYTES // 4 and not self.ended.is_set():
            credit, self._consumed = self._consumed, 0
            self._allowance += credit
            await self.signal(Kind.CREDIT, credit)
        if message := await self._inbox.get():
            self._consumed += len(message[1]) + MESSAGE_COST
            return message
        self._inbox.put_nowait(None)
        if self._failure:
            raise self._failure
        return None

    async def close(self) -> None:
        """For the client. The console closes every stream in the end, and counts it against the limits until then."""
        if not self.ended.is_set():
            await self.signal(Kind.CLOSE)
            await self.ended.wait()

    async def signal(self, kind: Kind, value: int = 0, data: bytes = b"") -> None:
        await self._transmit(HEADER.pack(kind, self.number, value) + data)

    def take(self, kind: int, value: int, data: bytes) -> None:
        if kind == Kind.CLOSE:
            self.end(Refused(data.decode(errors="replace"), BAD_GATEWAY) if data else None)
        elif kind == Kind.CREDIT:
            self._credit += value
            self._credited.set()
            if self._credit > WINDOW_BYTES:
                raise broken("it gave credit for data that was not sent")
        elif kind == Kind.DATA and value <= 255:
            self._allowance -= len(data) + MESSAGE_COST
            if self._allowance < 0:
                raise broken(f"it sent more than {WINDOW_BYTES // 1024} KiB ahead")
            self._inbox.put_nowait((value, data))
        else:
            raise broken("a message is of no known kind")

    def end(self, failure: Refused | None) -> None:
        """What has arrived can still be received, and the failure comes after it."""
        if not self.ended.is_set():
            self._failure = failure
            self._inbox.put_nowait(None)
            self.ended.set()
            self._credited.set()


class Multiplexer:
    def __init__(self, transmit: Transmit) -> None:
        self._transmit = transmit
        self._streams: dict[int, MultiplexedStream] = {}
        self._failure: Refused | None = None

    def add(self, number: int) -> MultiplexedStream:
        if self._failure:
            raise self._failure
        if number in self._streams:
            raise broken(f"stream {number} is already open")
        stream = self._streams[number] = MultiplexedStream(number, self._transmit)
        return stream

    def discard(self, stream: MultiplexedStream) -> None:
        if self._streams.get(stream.number) is stream:
            del self._streams[stream.number]

    def dispatch(self, message: bytes) -> tuple[int, int] | None:
        """Hand a message to its stream. One that asks for a new stream is returned, as its number and its port."""
        if len(message) < HEADER.size:
            raise broken("a message is too short")
        kind, number, value = HEADER.unpack_from(message)
        if kind == Kind.OPEN:
            return number, value
        if stream := self._streams.get(number):  # or else the message has crossed our CLOSE
            stream.take(kind, value, message[HEADER.size :])
            if stream.ended.is_set():
                self.discard(stream)
        return None

    def fail(self, failure: Refused) -> None:
        self._failure = failure
        for stream in self._streams.values():
            stream.end(failure)
