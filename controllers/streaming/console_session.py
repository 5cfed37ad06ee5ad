"""gpuctl's end of a session through the console: one websocket, with every stream of the session in it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count

import msgspec
from websockets import ConnectionClosed, InvalidStatus
from websockets.asyncio.client import ClientConnection

from controllers.actions.outcome import Refused
from controllers.kube.websocket import DIAL_ERRORS, Dial, dial_failure
from controllers.streaming.channels import BAD_GATEWAY, Stream
from controllers.streaming.messages import End, Ready, WorkerRequest
from controllers.streaming.multiplexer import COMMAND_STREAM, Kind, Multiplexer, broken

READY_SECONDS = 120.0  # the console gives up on the API server sooner, and says so
PONG_SECONDS = 60.0
_DECODER = msgspec.json.Decoder(Ready | End)


class HandshakeRefused(Refused):
    """The console gives no cause in a handshake, so ask it again over HTTP."""


class ConsoleSession:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._multiplexer = Multiplexer(self._transmit)
        self._numbers = count(COMMAND_STREAM + 1)
        self.command: Stream = self._multiplexer.add(COMMAND_STREAM)
        self._reader = asyncio.create_task(self._read())

    async def connect(self, port: int) -> Stream:
        stream = self._multiplexer.add(next(self._numbers))
        await stream.signal(Kind.OPEN, port)
        return stream

    async def watch(self) -> None:
        """Raise Refused once the session has ended."""
        raise await asyncio.shield(self._reader)

    async def _transmit(self, message: bytes) -> None:
        with suppress(ConnectionClosed):
            await self._socket.send(message)

    async def _read(self) -> Refused:
        try:
            while isinstance(message := await _receive(self._socket), bytes):
                self._multiplexer.dispatch(message)
            raise broken("it said twice that it is ready")
        except Refused as ending:
            self._multiplexer.fail(ending)
            return ending


@asynccontextmanager
async def console_session(url: str, token: str, request: WorkerRequest) -> AsyncIterator[ConsoleSession]:
    """`url` is that of the socket, with http or https. Like the console's other clients, it uses no proxy."""
    try:
        socket = await Dial(url, [("Authorization", f"Bearer {token}")], proxy=None, ping_timeout=PONG_SECONDS)
    except InvalidStatus as error:
        status = error.response.status_code
        advice = "it may be too old for this command, or behind a proxy that passes no websockets"
        raise HandshakeRefused(f"the console refused the websocket with status {status}; {advice}", status) from None
    except DIAL_ERRORS as error:
        raise Refused(f"cannot reach {url.partition('/ws/v1/')[0]}: {dial_failure(error)}", 503) from None
    async with socket:
        with suppress(ConnectionClosed):
            await socket.send(msgspec.json.encode(request), text=True)
        try:
            answer = await asyncio.wait_for(_receive(socket), READY_SECONDS)
        except TimeoutError:
            raise Refused(f"the console did not open the session within {READY_SECONDS:g} s", 503) from None
        if not isinstance(answer, Ready):
            raise broken("it sent data before it was ready")
        yield ConsoleSession(socket)


async def _receive(socket: ClientConnection) -> bytes | Ready:
    """Raises Refused, with the console's reason, at the end of the session."""
    try:
        message = await socket.recv()
        said: bytes | Ready | End = message if isinstance(message, bytes) else _DECODER.decode(message)
    except ConnectionClosed:
        raise Refused("the connection to the console broke", BAD_GATEWAY) from None
    except msgspec.DecodeError as error:
        raise broken(str(error)) from None
    if isinstance(said, End):
        raise Refused(said.error or "the console has ended the session", said.code)
    return said
