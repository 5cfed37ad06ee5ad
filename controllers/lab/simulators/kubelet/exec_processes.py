"""The processes that exec starts beside a container's command, with its variables and in its directory."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from io import FileIO

import psutil

from controllers.lab.simulators.kubelet.hijacked import in_background
from controllers.lab.simulators.kubelet.process_runtime import ContainerProcess

WATCH_SECONDS = 0.2


class ExecProcess:
    """Its files are the caller's to close. With a terminal there is no `stderr`, and both others are that terminal."""

    def __init__(self, container: ContainerProcess, command: Sequence[str], terminal: bool) -> None:
        self.container = container
        self._control, theirs = socket.socketpair()
        self._answers = self._control.makefile("rb")  # the socket stays open until this is closed too
        argv = [sys.executable, "-P", "-m", "controllers.lab.simulators.kubelet.exec_shim", str(theirs.fileno())]
        with theirs, ExitStack() as stack:
            if terminal:
                master, slave = os.openpty()
                ours, given = [master, os.dup(master)], [slave, os.dup(slave), os.dup(slave)]
            else:
                stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
                ours, given = [stdin[1], stdout[0], stderr[0]], [stdin[0], stdout[1], stderr[1]]
            for descriptor in given:
                stack.callback(os.close, descriptor)
            self.shim = subprocess.Popen(
                argv,
                stdin=given[0],
                stdout=given[1],
                stderr=given[2],
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.stdin = FileIO(ours[0], "w")
        self.stdout = FileIO(ours[1], "r")
        self.stderr = None if terminal else FileIO(ours[2], "r")
        env = {**({"TERM": "xterm"} if terminal else {}), **container.env}  # as containerd sets it
        words = [container.translate(word) for word in command]
        self._control.sendall(json.dumps([words, env, str(container.working_directory)]).encode() + b"\n")

    def resize(self, columns: int, rows: int) -> None:
        with suppress(OSError, ValueError):  # it has ended
            fcntl.ioctl(self.stdout, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def wait(self) -> int | str:
        """The command's exit code, or why it did not start."""
        with self._answers as answers:
            result: int | str = json.loads(answers.readline() or '"the shim has died"')
        return result

    def outlast(self) -> None:
        """Return once all that the command started has ended. That is killed when the container ends."""
        with self._control:
            while self.container.running and self.shim.poll() is None:
                time.sleep(WATCH_SECONDS)
            self._control.shutdown(socket.SHUT_WR)
        self.shim.wait()


class ExecProcesses:
    def __init__(self) -> None:
        self._running: set[ExecProcess] = set()
        self._lock = threading.Lock()

    def start(self, container: ContainerProcess, command: Sequence[str], terminal: bool) -> ExecProcess:
        process = ExecProcess(container, command, terminal)
        with self._lock:
            self._running.add(process)
        in_background(lambda: self._keep(process))
        return process

    def all_in(self, container: ContainerProcess) -> list[psutil.Process]:
        """Every process of the container, whether its command or an exec started it."""
        with self._lock:
            shims = [container.pid, *(each.shim.pid for each in self._running if each.container is container)]
        found = []
        for shim in shims if container.running else ():
            with suppress(psutil.Error):
                found += psutil.Process(shim).children(recursive=True)
        return found

    def _keep(self, process: ExecProcess) -> None:
        try:
            process.outlast()
        finally:
            with self._lock:
                self._running.remove(process)
