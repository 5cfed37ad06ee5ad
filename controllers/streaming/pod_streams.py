"""Streams to a worker's pod, through the API server.

A command uses v5.channel.k8s.io, the first version that can end stdin, which API servers speak from 1.30. A connection
uses v4.channel.k8s.io, which goes through to the container runtime and takes a websocket of its own. kubectl tunnels
SPDY for that, but its connections then stall together, and containerd does not pass a half-close on in either.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from websockets import ConnectionClosed, ConnectionClosedOK
from websockets.asyncio.client import ClientConnection

from controllers.actions.outcome import Refused
from controllers.api.gpujob import GpuJob
from controllers.api.worker_container import CONTAINER, has_ended
from controllers.kube.client import Client
from controllers.kube.errors import ApiError, KubeError
from controllers.kube.objects import Pod
from controllers.kube.resources import PODS
from controllers.kube.websocket import CLOSE_SECONDS, in_thread, open_websocket
from controllers.streaming.channels import BAD_GATEWAY, Stream, race
from controllers.streaming.messages import ExecRequest

PING_SECONDS = 20.0
UNANSWERED_PINGS = 3
# A server that cannot pass our input on answers no ping either. This much always fits into the buffers on the way.
BUFFERED_INPUT_BYTES = 64 * 1024
WATCH_SECONDS = 10.0
GONE = 410


class PodStream:
    def __init__(self, socket: ClientConnection, greeting_bytes: int = 0) -> None:
        """Each channel begins with `greeting_bytes` that are not data."""
        self._socket = socket
        self._greeting_bytes = greeting_bytes
        self._greeted: set[int] = set()
        self._sent = 0

    async def send(self, channel: int, data: bytes) -> None:
        self._sent += len(data)
        with suppress(ConnectionClosed):
            await self._socket.send(bytes([channel]) + data)

    async def receive(self) -> tuple[int, bytes] | None:
        try:
            while True:
                if message := await self._next_message():
                    channel = message[0]
                    skipped = 0 if channel in self._greeted else self._greeting_bytes
                    self._greeted.add(channel)
                    if data := message[1 + skipped :]:
                        return channel, data
        except ConnectionClosedOK:
            return None
        except ConnectionClosed:
            raise Refused("the connection to the API server broke", BAD_GATEWAY) from None

    async def close(self) -> None:
        try:
            await race(self._socket.close(), self._discard(), asyncio.sleep(CLOSE_SECONDS))
        finally:
            self._socket.transport.abort()

    async def _discard(self) -> None:
        """Read on, for the server's answer to our close comes after all that it has sent."""
        with suppress(ConnectionClosed):
            while True:
                await self._socket.recv(decode=False)

    async def _next_message(self) -> bytes:
        """Pings only while nothing comes: a ping to a server that has closed would cost the output still on its way."""
        unanswered = 0
        pong: asyncio.Future[float] | None = None
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(PING_SECONDS):
                    return await self._socket.recv(decode=False)
            unanswered = 0 if pong is None or pong.done() else unanswered + 1
            if unanswered >= UNANSWERED_PINGS and self._sent <= BUFFERED_INPUT_BYTES:
                raise Refused("the API server has stopped answering", BAD_GATEWAY)
            if not unanswered:
                with suppress(ConnectionClosed):
                    pong = asyncio.ensure_future(await self._socket.ping())


@dataclass(frozen=True)
class Worker:
    """One worker of one attempt. It never follows a restart to another pod."""

    client: Client
    job: GpuJob
    pod: Pod

    async def execute(self, request: ExecRequest) -> Stream:
        wanted = {"stdin": request.stdin, "stdout": True, "stderr": not request.tty, "tty": request.tty}
        query = [("container", CONTAINER), *((name, "true") for name, on in wanted.items() if on)]
        query += [("command", word) for word in request.command]
        return await self._open("exec", query, "v5.channel.k8s.io", 0)

    async def connect(self, port: int) -> Stream:
        # Both channels begin with the port's number.
        return await self._open("portforward", [("ports", str(port))], "v4.channel.k8s.io", 2)

    async def watch(self) -> None:
        """Raise Refused once the worker has ended. An API server that cannot be asked says nothing about it."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            with suppress(KubeError):
                await self._require_running()

    async def _open(self, how: str, query: Sequence[tuple[str, str]], subprotocol: str, greeting: int) -> Stream:
        path = f"{PODS.path(self.pod.key)}/{how}"
        try:
            stream = PodStream(await open_websocket(self.client.connection, path, query, subprotocol), greeting)
        except ApiError:
            await self._require_running()  # the likeliest cause, in plainer words
            raise
        try:
            # These routes take only a name, which somebody else's pod may have by now.
            await self._require_running()
        except BaseException:
            await stream.close()
            raise
        return stream

    async def _require_running(self) -> None:
        now = await in_thread(lambda: self.client.find(PODS, self.pod.key))
        if now is None or now.metadata.uid != self.pod.metadata.uid or has_ended(now):
            raise Refused(f"the worker {self.pod.key} has ended", GONE)
