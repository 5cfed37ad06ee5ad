"""A supervisor of child processes. It restarts those that die, and none outlives its parent."""

import ctypes
import errno
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from controllers.lab.errors import StartError
from controllers.util.files import has_free_space, is_disk_full, write_private

log = logging.getLogger(__name__)

START_SECONDS = 120.0
RESTART_SECONDS = 2.0
LOG_BYTES = 20 * 2**20
MIN_FREE_BYTES = 8 * 2**20  # so that the little that a dying process frees does not count as room
_NO_SPACE = os.strerror(errno.ENOSPC)
_PR_SET_PDEATHSIG = 1


@dataclass
class Service:
    name: str
    argv: Sequence[str | Path]
    ready: Callable[[], bool] = lambda: True
    env: Mapping[str, str] = field(default_factory=dict)
    stop_seconds: float = 5.0  # from SIGTERM to SIGKILL


class Supervisor:
    """Starts, restarts and stops services.

    Use it from one long-lived thread, because Linux kills a child when the thread that started it ends.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._full = False
        self._logs = directory / "logs"
        self._logs.mkdir(parents=True, exist_ok=True)
        self._record = directory / "processes.json"
        self._running: dict[str, tuple[Service, subprocess.Popen[bytes]]] = {}
        self._identities: dict[str, tuple[int, float]] = {}
        self._restart_at: dict[str, float] = {}
        self._kill_leftovers()

    def log_path(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def start(self, *services: Service) -> None:
        """Start these side by side, and wait until all are ready."""
        self.launch(*services)
        self.wait_until_ready(*(service.name for service in services))

    def launch(self, *services: Service) -> None:
        """Start these, and return at once."""
        for service in services:
            self._spawn(service)

    def preload(self, service: Service) -> None:
        """Start a service that loads its code, and then reads its input to the end. `release` ends that input."""
        self._spawn(service, subprocess.PIPE)

    def release(self, name: str) -> None:
        """Let a preloaded service go on, and wait until it is ready."""
        self._running[name] = _, process = self._running.pop(name)  # it stops before those that were started meanwhile
        if process.stdin:
            process.stdin.close()
        self.wait_until_ready(name)

    def wait_until_ready(self, *names: str) -> None:
        for name in names:
            self.wait_for(name, self._running[name][0].ready)

    def wait_for(self, what: str, ready: Callable[[], bool]) -> None:
        """Wait until `ready`. Raises StartError if a service dies or time runs out, and OSError if the disk is full."""
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            for name, (_, process) in self._running.items():
                if process.poll() is not None:
                    lines = self.log_path(name).read_text(errors="replace").strip().splitlines() or ["no output"]
                    # etcd sets 64 MB aside for its log, so it fails on a disk that still takes small files.
                    if _NO_SPACE.lower() in "".join(lines[-5:]).lower():
                        raise OSError(errno.ENOSPC, _NO_SPACE)
                    raise StartError(f"{name} stopped while starting ({lines[-1][:200]}); see {self.log_path(name)}.")
            if not has_free_space(self._directory):
                raise OSError(errno.ENOSPC, _NO_SPACE)
            if time.monotonic() > deadline:
                raise StartError(f"Gave up waiting for {what} after {START_SECONDS:g} s; see the logs in {self._logs}.")
            time.sleep(0.1)

    def tend(self) -> None:
        """Start again whatever has died, and keep the logs from filling the disk. On a full disk, wait for room."""
        if self._full and has_free_space(self._directory, MIN_FREE_BYTES):
            self._full = False
            log.warning("The disk of %s has room again.", self._directory)
        if self._full:
            return
        try:
            if has_free_space(self._directory):
                self._restart_dead()
                return
        except OSError as error:
            if not is_disk_full(error):
                raise
        self._full = True
        log.warning("The disk of %s is full; nothing is lost, and work goes on once you make room.", self._directory)

    def _trim_log(self, name: str) -> None:
        path = self.log_path(name)
        with suppress(FileNotFoundError):
            if path.stat().st_size > LOG_BYTES:
                if has_free_space(
                    self._directory, LOG_BYTES + MIN_FREE_BYTES
                ):  # or the copy would be what fills the disk
                    shutil.copyfile(path, path.with_suffix(".old"))
                os.truncate(path, 0)

    def _restart_dead(self) -> None:
        for name, (service, process) in list(self._running.items()):
            self._trim_log(name)
            if process.poll() is None:
                continue
            if name not in self._restart_at:
                _kill_group(process)  # what it started may hold the port that the next one needs
                log.warning(
                    "%s stopped with status %s and will be restarted; see %s", name, process.poll(), self.log_path(name)
                )
                self._restart_at[name] = time.monotonic() + RESTART_SECONDS
            elif time.monotonic() >= self._restart_at[name]:
                del self._restart_at[name]
                self._spawn(service)

    def stop(self, name: str) -> Service:
        service, process = self._running.pop(name)
        self._restart_at.pop(name, None)
        if process.poll() is None:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(service.stop_seconds)
        _kill_group(process)
        process.wait()
        if process.stdin:
            process.stdin.close()
        return service

    def stop_all(self) -> None:
        for name in reversed(list(self._running)):
            self.stop(name)
        self._record.unlink(missing_ok=True)

    def _spawn(self, service: Service, stdin: int = subprocess.DEVNULL) -> None:
        try:
            with self.log_path(service.name).open("ab") as output:
                process = subprocess.Popen(
                    service.argv,
                    stdin=stdin,
                    stdout=output,
                    stderr=output,
                    env={**os.environ, **service.env},
                    start_new_session=True,  # Ctrl-C comes to us alone, and we stop them in order
                    preexec_fn=die_with_parent(),
                )
        except OSError as error:
            if is_disk_full(error):
                raise
            raise StartError(f"Cannot start {service.name} ({error.filename}: {error.strerror}).") from None
        self._running[service.name] = (service, process)
        self._identities[service.name] = (process.pid, psutil.Process(process.pid).create_time())
        write_private(self._record, json.dumps(self._identities))

    def _kill_leftovers(self) -> None:
        """Kill the last run's children, which outside Linux survive a kill -9 of their parent.

        Start times rule out reused pids.
        """
        try:
            recorded = json.loads(self._record.read_text())
        except (FileNotFoundError, ValueError):
            return
        for pid, created in recorded.values():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if abs(process.create_time() - created) < 0.1 and process.status() != psutil.STATUS_ZOMBIE:
                    process.kill()
                    process.wait(2)


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def die_with_parent() -> Callable[[], object] | None:
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
