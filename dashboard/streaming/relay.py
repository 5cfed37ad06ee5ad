"""Carries a session's streams between the client and the worker, and counts what passes."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection

from django.conf import settings

from controllers.actions.outcome import Refused
from controllers.streaming.channels import MOST_REPORT_BYTES, STATUS, Stream, exit_status, race
from controllers.streaming.messages import MOST_CONNECTIONS
from controllers.streaming.multiplexer import COMMAND_STREAM, Kind, MultiplexedStream, Multiplexer, Transmit, broken
from controllers.streaming.pod_streams import GONE, Worker
from dashboard.core.actions import kube_client
from dashboard.streaming.limits import connection_slot

DRAIN_SECONDS = 10.0  # for the worker to take what a client sent before it closed
MOST_UNSENT_CLOSES = 4 * MOST_CONNECTIONS  # only a client that has stopped reading can have so many
IDLE = 408


class Relay:
    def __init__(self, transmit: Transmit) -> None:
        self.figures: Counter[str] = Counter()  # for the audit log
        self._multiplexer = Multiplexer(transmit)
        self._active_at = time.monotonic()
        self._report = bytearray()
        self._ports: Collection[int] = ()
        self._unserved: asyncio.Queue[tuple[MultiplexedStream, int]] = asyncio.Queue()
        self._connections = 0
        self._unsent_closes = 0
        self._command = self._multiplexer.add(COMMAND_STREAM)

    def allow(self, ports: Collection[int]) -> None:
        self._ports = ports

    def take(self, message: bytes) -> None:
        """A binary message from the client. Raises Refused if it breaks the protocol."""
        if not (opening := self._multiplexer.dispatch(message)):
            return
        number, port = opening
        if port not in self._ports:  # the audit log has the ports that were asked for
            raise broken(f"the session does not forward port {port}")
        if self._connections >= MOST_CONNECTIONS:
            raise broken(f"it opened more than {MOST_CONNECTIONS} connections at a time")
        if self._unsent_closes >= MOST_UNSENT_CLOSES:
            raise broken("it opens connections and does not read the answers")
        self._unserved.put_nowait((self._multiplexer.add(number), port))
        self._connections += 1

    async def run_command(self, pod: Stream) -> int:
        """Returns the command's exit status, or raises Refused."""
        try:
            await race(self._join(self._command, pod), self._raise_when_idle())
        except Refused:
            if not self._report:
                raise
        await self._command.signal(Kind.CLOSE)
        status = self.figures["exitStatus"] = exit_status(bytes(self._report))
        return status

    async def forward(self, worker: Worker, user: int) -> None:
        """Runs until it raises Refused."""
        await race(self._accept(worker, user), worker.watch(), self._raise_when_idle())

    async def _accept(self, worker: Worker, user: int) -> None:
        try:
            async with asyncio.TaskGroup() as connections:
                while True:
                    connections.create_task(self._serve(worker, user, *await self._unserved.get()))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def _serve(self, worker: Worker, user: int, client: MultiplexedStream, port: int) -> None:
        failure = ""
        try:
            with connection_slot(user), kube_client():
                pod = await worker.connect(port)
                self.figures["connections"] += 1
                try:
                    await self._join(client, pod)
                finally:
                    await pod.close()
        except Refused as refused:
            if refused.code == GONE:
                raise
            failure = str(refused)
        self._multiplexer.discard(client)
        self._connections -= 1
        self._unsent_closes += 1
        await client.signal(Kind.CLOSE, data=failure.encode(errors="replace")[:MOST_REPORT_BYTES])
        self._unsent_closes -= 1

    async def _join(self, client: MultiplexedStream, pod: Stream) -> None:
        async def abandoned() -> None:
            await client.ended.wait()
            await asyncio.sleep(DRAIN_SECONDS)

        await race(self._copy(pod, client, "bytesOut"), self._copy(client, pod, "bytesIn"), abandoned())

    async def _copy(self, source: Stream, sink: Stream, figure: str) -> None:
        while message := await source.receive():
            channel, data = message
            if sink is self._command and channel == STATUS:
                self._report += data[: MOST_REPORT_BYTES - len(self._report)]
            else:
                self.figures[figure] += len(data)
            self._active_at = time.monotonic()
            await sink.send(channel, data)

    async def _raise_when_idle(self) -> None:
        while (left := self._active_at + settings.EXEC_IDLE_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(left)
        raise Refused(f"the session carried no data for {settings.EXEC_IDLE_SECONDS} s", IDLE)
