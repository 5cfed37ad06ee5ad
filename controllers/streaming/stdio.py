"""Joins this process's standard streams and terminal to a command's stream."""

import asyncio
import json
import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import TypeVar

from controllers.actions.outcome import Refused
from controllers.streaming.channels import (
    BAD_GATEWAY,
    CHUNK_BYTES,
    HALF_CLOSE,
    MOST_REPORT_BYTES,
    RESIZE,
    STATUS,
    STDERR,
    STDIN,
    STDOUT,
    Stream,
    exit_status,
    race,
)
from controllers.streaming.messages import ExecRequest

T = TypeVar("T")


async def attach(stream: Stream, request: ExecRequest) -> int:
    """Returns the command's exit status. Raises Refused if it did not start, or if its end was not seen."""
    report = bytearray()
    work = [_copy_output(stream, report)]
    if request.stdin:
        work.append(_copy_input(stream))
    if request.tty:
        work.append(_follow_size(stream))
    with _raw_terminal() if request.stdin and request.tty else nullcontext():
        await race(*work)
    return exit_status(bytes(report))


async def _copy_output(stream: Stream, report: bytearray) -> None:
    try:
        while message := await stream.receive():
            channel, data = message
            if channel in (STDOUT, STDERR):  # their numbers are those of the files
                await _blocking(partial(_write, channel, data))
            elif channel == STATUS and len(report) < MOST_REPORT_BYTES:
                report += data
    except Refused as refused:
        # A server that has input left unread resets the connection after the status.
        if not report or refused.code != BAD_GATEWAY:
            raise


async def _copy_input(stream: Stream) -> None:
    while data := await _blocking(_read):
        await stream.send(STDIN, data)
    await stream.send(HALF_CLOSE, bytes([STDIN]))
    await asyncio.Future()


async def _follow_size(stream: Stream) -> None:
    resized = asyncio.Event()
    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, resized.set)
    while True:
        resized.clear()
        if (terminal := next(filter(os.isatty, (STDOUT, STDIN)), None)) is not None:
            size = os.get_terminal_size(terminal)
            await stream.send(RESIZE, json.dumps({"Width": size.columns, "Height": size.lines}).encode())
        await resized.wait()


@contextmanager
def _raw_terminal() -> Iterator[None]:
    """Pass every key on, Ctrl-C too."""
    import termios  # Windows has neither
    import tty

    before = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSANOW)  # the default would drop what has been typed ahead
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal may have gone
            termios.tcsetattr(STDIN, termios.TCSADRAIN, before)


def _read() -> bytes:
    while True:
        try:
            return os.read(STDIN, CHUNK_BYTES)
        except BlockingIOError:  # whoever shares the file has made it non-blocking
            select.select([STDIN], [], [])
        except OSError as error:
            raise Refused(f"cannot read the input: {error.strerror}") from None


def _write(file: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(file, data) :]
        except BlockingIOError:
            select.select([], [file], [])
        except BrokenPipeError:
            raise
        except OSError as error:
            raise Refused(f"cannot write the output: {error.strerror}") from None


async def _blocking(call: Callable[[], T]) -> T:
    """An event loop cannot wait for every kind of file, and its own threads would keep gpuctl from exiting."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
