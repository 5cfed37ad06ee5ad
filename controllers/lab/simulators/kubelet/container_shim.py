"""The shim process of one container. Nothing that the command starts outlives the shim or the lab.

Its argument is the container's directory. Its input is a line of JSON with the command, its variables and its working
directory, and then a byte for each signal to send. It exits with the command's code. It also exits when its input
closes, which happens however the lab ends.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from controllers.lab.controlplane.supervision import die_with_parent
from controllers.lab.simulators.kubelet.log_files import RotatingLog

START_ERROR = 128
UNSTARTED = "unstarted"
_PR_SET_CHILD_SUBREAPER = 36


def run_container(directory: Path, control: IO[bytes]) -> int:
    if sys.platform == "linux":
        # torchrun gives each of its workers a session of its own, so the process group is not all.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    argv, env, working_directory = json.loads(control.readline())
    output = RotatingLog(directory)
    try:
        command = subprocess.Popen(
            argv,
            env=env,
            cwd=working_directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
            preexec_fn=die_with_parent(),
        )
    except (OSError, ValueError) as error:
        output.append(f"cannot start {argv[0]}: {getattr(error, 'strerror', error)}\n".encode(errors="replace"))
        (directory / UNSTARTED).touch()
        return START_ERROR
    copier = threading.Thread(target=_copy, args=(command.stdout, output), daemon=True)
    copier.start()
    try:
        _forward_signals(command, control)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(command.pid, signal.SIGKILL)
        code = command.wait()
        while _signal_all(signal.SIGKILL):
            time.sleep(0.01)
        copier.join(2)
    return code if code >= 0 else 128 - code


def _forward_signals(command: subprocess.Popen[bytes], control: IO[bytes]) -> None:
    while command.poll() is None:
        if not select.select([control], [], [], 0.1)[0]:
            continue
        byte = control.read(1)
        if not byte or byte[0] == signal.SIGKILL:
            return
        if byte[0] == signal.SIGTERM:
            # To the group, since a shell does not pass it on.
            with suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGTERM)
        else:
            _signal_all(byte[0])


def _signal_all(number: int) -> int:
    """Signal every descendant, and return how many there were."""
    reached = 0
    for each in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if each.status() != psutil.STATUS_ZOMBIE:
                each.send_signal(number)
                reached += 1
    return reached


def _copy(pipe: IO[bytes], output: RotatingLog) -> None:
    while data := pipe.read(2**16):
        with suppress(OSError):  # a full disk loses the log, and must not block the command
            output.append(data)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(run_container(Path(sys.argv[1]), os.fdopen(0, "rb", buffering=0)))
