"""The kubelet's exec route, with the streams of v4.channel.k8s.io.

See pkg/cri/streaming/remotecommand in kubernetes/kubelet.
"""

import json
import select
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from io import FileIO
from typing import Any

from controllers.lab.simulators.kubelet.exec_processes import ExecProcess
from controllers.lab.simulators.kubelet.hijacked import in_background
from controllers.lab.simulators.kubelet.spdy import Data, Opened, SpdyConnection

PROTOCOL = "v4.channel.k8s.io"
READ_BYTES = 32 * 1024
QUIET_MILLISECONDS = 100
# The query's name for each stream. With a terminal there is no stderr.
_ASKED = {"input": "stdin", "output": "stdout", "error": "stderr", "tty": "resize"}


def serve_exec(
    connection: ssl.SSLSocket, query: Mapping[str, list[str]], start: Callable[[list[str], bool], ExecProcess]
) -> None:
    expected = {"error", *(kind for name, kind in _ASKED.items() if query.get(name) == ["1"])}
    terminal = "resize" in expected
    expected -= {"stderr"} if terminal else set()
    spdy = SpdyConnection(connection, PROTOCOL)
    events = spdy.events()
    streams: dict[str, int] = {}
    for event in events:
        if isinstance(event, Opened):
            streams[event.headers["streamtype"]] = event.stream
        if streams.keys() >= expected:
            break
    else:
        return
    process = start(query.get("command", []), terminal)
    in_background(partial(_report, spdy, streams, process))
    with process.stdin:
        if "stdin" not in streams:
            process.stdin.close()
        _take_input(events, streams, process)  # until the client, which has had everything, closes the connection


def _take_input(events: Iterator[Opened | Data], streams: Mapping[str, int], process: ExecProcess) -> None:
    for event in events:
        if not isinstance(event, Data):
            continue
        if event.stream == streams.get("resize"):
            for size in map(json.loads, event.data.splitlines()):
                process.resize(size["Width"], size["Height"])
        elif event.stream == streams.get("stdin") and not process.stdin.closed:
            data = event.data
            with suppress(OSError):  # the command reads no more
                while data:
                    data = data[process.stdin.write(data) :]
            if not event.data:
                process.stdin.close()


def _report(spdy: SpdyConnection, streams: Mapping[str, int], process: ExecProcess) -> None:
    exited = threading.Event()
    outputs = {"stdout": process.stdout, "stderr": process.stderr}
    copiers = [
        in_background(partial(_copy, file, spdy, streams.get(kind), exited)) for kind, file in outputs.items() if file
    ]
    result = process.wait()
    exited.set()
    for copier in copiers:
        copier.join()
    spdy.send(streams["error"], json.dumps(_status(result)).encode())
    for stream in streams.values():
        spdy.finish(stream)


def _copy(file: FileIO, spdy: SpdyConnection, stream: int | None, exited: threading.Event) -> None:
    """Copy until the file ends, or falls silent after the command's exit. A process left behind may hold it open."""
    with file:
        ready = select.poll()
        ready.register(file, select.POLLIN)
        while True:
            over = exited.is_set()
            if ready.poll(QUIET_MILLISECONDS):
                if not (data := file.read(READ_BYTES)):
                    return
                if stream:
                    spdy.send(stream, data)
            elif over:
                return


def _status(result: int | str) -> dict[str, Any]:
    if result == 0:
        return {"metadata": {}, "status": "Success"}
    if isinstance(result, str):
        message = f"Internal error occurred: error executing command in container: {result}"
        return {"metadata": {}, "status": "Failure", "reason": "InternalError", "message": message, "code": 500}
    return {
        "metadata": {},
        "status": "Failure",
        "reason": "NonZeroExitCode",
        "message": f"command terminated with non-zero exit code: {result}",
        "details": {"causes": [{"reason": "ExitCode", "message": str(result)}]},
    }
