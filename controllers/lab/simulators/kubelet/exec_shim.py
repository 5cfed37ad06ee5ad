"""The shim process of one exec. What the command leaves running lives on, as in a container, but not past the shim.

Its argument is a socket's descriptor, and its standard streams are the command's. The socket brings a line of JSON with
the command, its variables and its directory, and takes back a line with the exit code or with why it did not start.
The shim exits when it has no descendant left, or kills them all when the socket closes.
"""

import ctypes
import fcntl
import json
import os
import socket
import subprocess
import sys
import termios
import threading
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def run_exec(control: socket.socket) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    argv, env, directory = json.loads(control.makefile("rb").readline())
    try:
        command = subprocess.Popen(argv, env=env, cwd=directory, start_new_session=True, preexec_fn=_take_terminal)
    except (OSError, ValueError) as error:
        _answer(control, f'exec: "{argv[0]}": {getattr(error, "strerror", error)}')
        return
    for stream in range(3):  # or else their readers would wait for us
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    threading.Thread(target=_kill_at_close, args=(control,), daemon=True).start()
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == command.pid:
                code = os.waitstatus_to_exitcode(status)
                _answer(control, code if code >= 0 else 128 - code)


def _take_terminal() -> None:
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _answer(control: socket.socket, result: int | str) -> None:
    with suppress(OSError):
        control.sendall(json.dumps(result).encode() + b"\n")


def _kill_at_close(control: socket.socket) -> None:
    with suppress(OSError):
        control.recv(1)
    while descendants := psutil.Process().children(recursive=True):
        for each in descendants:
            with suppress(psutil.Error):
                each.kill()


if __name__ == "__main__":
    run_exec(socket.socket(fileno=int(sys.argv[1])))
