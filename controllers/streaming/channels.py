"""A stream of numbered channels, as in Kubernetes's channel.k8s.io protocols. It is one command or one connection."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Protocol

import msgspec

from controllers.actions.outcome import Refused
from controllers.kube.objects import KubeStruct

# The channels of a command.
STDIN, STDOUT, STDERR, STATUS, RESIZE = range(5)
HALF_CLOSE = 255  # its one byte of data is the channel that has ended
# The channels of a forwarded connection.
PORT_DATA, PORT_ERROR = range(2)

CHUNK_BYTES = 32 * 1024
MOST_REPORT_BYTES = 16 * 1024  # of a status or a port's error
BAD_GATEWAY = 502


class Stream(Protocol):
    async def send(self, channel: int, data: bytes) -> None:
        """Waits while the other end is behind. Once that has gone the data is dropped, and `receive` says why."""

    async def receive(self) -> tuple[int, bytes] | None:
        """The next channel and data, or None at the end. Raises Refused if the stream was cut short."""

    async def close(self) -> None: ...


class _Cause(KubeStruct, frozen=True):
    reason: str = ""
    message: str = ""


class _Details(KubeStruct, frozen=True):
    causes: tuple[_Cause, ...] = ()


class _Status(KubeStruct, frozen=True):
    status: str = ""
    message: str = ""
    details: _Details = _Details()


def exit_status(report: bytes) -> int:
    """A command's exit status, from all that its STATUS channel carried. Raises Refused if it has none."""
    try:
        status = msgspec.json.decode(report, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Refused("the connection to the worker ended before the command did", BAD_GATEWAY) from None
    if status.status == "Success":
        return 0
    for cause in status.details.causes:
        if cause.reason == "ExitCode" and cause.message.isdecimal():
            return int(cause.message)
    # Each server on the way adds these words again.
    raise Refused(f"cannot run the command: {status.message.replace('Internal error occurred: ', '')}", BAD_GATEWAY)


async def race(*work: Coroutine[Any, Any, object]) -> None:
    """Run these until the first one ends, and raise what it raised. The others have stopped when this returns."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()
