"""Listens on loopback, and joins each connection to a port of the worker."""

import asyncio
import os
import socket
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple, Protocol

from controllers.actions.outcome import Refused
from controllers.kube.errors import KubeError
from controllers.streaming.channels import CHUNK_BYTES, PORT_DATA, Stream, race
from controllers.streaming.messages import MOST_CONNECTIONS
from controllers.streaming.pod_streams import GONE

LOOPBACK = "127.0.0.1"
QUEUE_SECONDS = 10.0  # that a connection waits for its turn
# Kubernetes cannot pass on that a client has finished sending, so its connection ends after this much silence.
ANSWERED_SECONDS = 2.0  # the worker had the last word, and the client has probably left
UNANSWERED_SECONDS = 30.0
_RESET = struct.pack("ii", 1, 0)  # as SO_LINGER


class Remote(Protocol):
    async def connect(self, port: int) -> Stream: ...

    async def watch(self) -> None: ...


class PortPair(NamedTuple):
    local: int  # 0 for any that is free
    remote: int

    @classmethod
    def parse(cls, text: str) -> "PortPair":
        local, colon, remote = text.rpartition(":")
        given = (local or "0") if colon else remote, remote
        if not all(each.isascii() and each.isdecimal() and int(each) <= 65535 for each in given) or not int(remote):
            raise ValueError(f"{text!r} is not [LOCAL:]REMOTE, with ports from 1 to 65535")
        return cls(*map(int, given))


class Listener(NamedTuple):
    socket: socket.socket
    ports: PortPair


@contextmanager
def listening(pairs: Sequence[PortPair]) -> Iterator[list[Listener]]:
    with ExitStack() as stack:
        listeners = []
        for pair in pairs:
            try:
                bound = stack.enter_context(socket.create_server((LOOPBACK, pair.local)))
            except OSError as error:
                cause = os.strerror(error.errno or 0).lower()
                advice = f"name another, or have one chosen with :{pair.remote}"
                raise Refused(f"cannot listen on port {pair.local}: {cause}; {advice}") from None
            bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
            listeners.append(Listener(bound, pair._replace(local=bound.getsockname()[1])))
        yield listeners


class Forwarder:
    """A connection that fails is reset and reported to `warn`, and the others go on."""

    def __init__(self, remote: Remote, warn: Callable[[str], None]) -> None:
        self._remote = remote
        self._warn = warn
        self._turns = asyncio.Semaphore(MOST_CONNECTIONS)
        self._gone: asyncio.Queue[Refused] = asyncio.Queue()
        self._connections: set[asyncio.Task[None]] = set()

    async def run(self, listeners: Sequence[Listener]) -> None:
        """Raises Refused when the worker or the session ends."""
        servers = [await asyncio.start_server(partial(self._accept, ports.remote), sock=s) for s, ports in listeners]
        try:
            await race(self._remote.watch(), self._raise_when_gone())
        finally:
            for server in servers:
                server.close()
            for connection in self._connections:
                connection.cancel()

    async def _raise_when_gone(self) -> None:
        raise await self._gone.get()

    def _accept(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._serve(port, reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _serve(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await self._wait_for_turn()
            try:
                await _join(await self._remote.connect(port), reader, writer)
            finally:
                self._turns.release()
        except (Refused, KubeError) as error:
            if isinstance(error, Refused) and error.code == GONE:
                self._gone.put_nowait(error)
            else:
                self._warn(f"port {port}: {error}")
        finally:
            if not writer.is_closing():  # so that half an answer does not pass for a whole one
                with suppress(OSError):
                    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
                writer.transport.abort()

    async def _wait_for_turn(self) -> None:
        try:
            await asyncio.wait_for(self._turns.acquire(), QUEUE_SECONDS)
        except TimeoutError:
            raise Refused(f"one port-forward carries at most {MOST_CONNECTIONS} connections at a time", 429) from None


async def _join(stream: Stream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    now = asyncio.get_running_loop().time
    silent_since: float | None = now()  # None while the client is being given data
    answered = True

    async def download() -> None:
        nonlocal silent_since, answered
        while message := await stream.receive():
            channel, data = message
            if channel != PORT_DATA:
                raise Refused(data.decode(errors="replace"))
            silent_since, answered = None, True
            writer.write(data)
            await writer.drain()
            silent_since = now()

    async def upload() -> None:
        nonlocal answered
        while data := await reader.read(CHUNK_BYTES):
            await stream.send(PORT_DATA, data)
            answered = False
        patience = ANSWERED_SECONDS if answered else UNANSWERED_SECONDS
        await asyncio.sleep(patience)
        while (left := patience - (0 if silent_since is None else now() - silent_since)) > 0:
            await asyncio.sleep(left)

    try:
        with suppress(OSError):  # the client has gone
            await race(download(), upload())
        writer.close()
    finally:
        await stream.close()
