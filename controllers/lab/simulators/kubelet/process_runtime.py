"""The runtime of `up --run-commands`, which runs GpuJobs' commands as local processes, with no image or isolation."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from controllers import sdk
from controllers.api import names
from controllers.api.gpujob import GPU_JOBS
from controllers.kube.client import Client
from controllers.kube.objects import Node
from controllers.lab.controlplane.ports import LOOPBACK, free_port
from controllers.lab.simulators.faults.repairs import action_of
from controllers.lab.simulators.kubelet.container_shim import START_ERROR, UNSTARTED
from controllers.lab.simulators.kubelet.environment import ContainerConfigError, Invocation, resolve
from controllers.lab.simulators.kubelet.log_files import RotatingLog, tail
from controllers.lab.simulators.kubelet.pods import DEMO, ContainerExit, LabPod

FROZEN = "lab.gpucloud.dev/frozen"  # on a pod or a node, "true" stops its processes until it is removed
MAX_PROCESSES = 64
# Under a pod's directory, beside its log. They go when its command ends.
SCRATCH = "scratch"
VOLUMES = "volumes"
INIT = "init"
# The limits of a kubelet's FallbackToLogsOnError
MESSAGE_LINES = 80
MESSAGE_BYTES = 2048
TOO_MANY = ContainerExit(START_ERROR, f"the lab runs at most {MAX_PROCESSES} commands at once", "StartError")
KIT = Path(sdk.__file__).parent
EXAMPLES = KIT.parent.parent / "examples"


class ContainerProcess:
    """One container's command, run under a shim process."""

    def __init__(self, pod: LabPod, directory: Path, invocation: Invocation, volumes: Path | None = None) -> None:
        self.pod = pod
        self._directory = directory
        self._volumes = volumes or directory / VOLUMES
        self._mounts = invocation.mounts
        self.began = time.time()
        self.reaped = False  # an init container's success has been acted on
        self._frozen = False
        self._kill_at = float("inf")
        self._lock = threading.Lock()
        scratch = directory / SCRATCH
        scratch.mkdir(parents=True)
        self._mounts.set_up(self._volumes)
        asked = self.translate(invocation.working_dir)
        # Any other directory would be one of the image's, and there is no image.
        self.working_directory = Path(asked) if asked != invocation.working_dir else scratch
        with suppress(OSError):  # the shim then says why the command cannot start
            self.working_directory.mkdir(parents=True, exist_ok=True)
        self.env = {
            "PATH": os.pathsep.join((str(Path(sys.executable).parent), "/usr/local/bin", os.defpath)),
            "PYTHONPATH": os.pathsep.join(str(each) for each in (KIT, EXAMPLES) if each.is_dir()),
            "PYTHONUNBUFFERED": "1",
            "HOME": str(scratch),
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
            **{name: self.translate(value) for name, value in invocation.env.items()},
        }
        # In a session of its own, so that it is there to clear up when this process's group is killed.
        argv = [sys.executable, "-P", "-m", "controllers.lab.simulators.kubelet.container_shim", str(directory)]
        self._shim = subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True)
        command = [self.translate(word) for word in invocation.argv]
        self._send(json.dumps([command, self.env, str(self.working_directory)]).encode() + b"\n")

    def translate(self, text: str) -> str:
        """The text with the local paths of the container's mounts."""
        return self._mounts.translate(text, self._volumes)

    @property
    def pid(self) -> int:
        """The shim's. Every process of the container descends from it."""
        return self._shim.pid

    @property
    def running(self) -> bool:
        return self._shim.poll() is None

    def ending(self) -> ContainerExit | None:
        if (code := self._shim.poll()) is None:
            return None
        last = tail(RotatingLog(self._directory).read()[0], MESSAGE_LINES)[-MESSAGE_BYTES:] if code else b""
        reason = "StartError" if (self._directory / UNSTARTED).exists() else ""
        return ContainerExit(code if code >= 0 else 128 - code, last.decode(errors="replace"), reason)

    def terminate(self, grace_seconds: float) -> None:
        """Send SIGTERM, and SIGKILL after the grace period. A later call can only shorten that period."""
        if self._kill_at == float("inf") and grace_seconds:
            self._send(bytes([signal.SIGTERM]))
        self._kill_at = min(self._kill_at, time.monotonic() + grace_seconds)

    def tend(self, pod: LabPod, node: Node) -> None:
        """Kill the command once its grace period is over, and freeze or resume it as the annotations say."""
        frozen = "true" in (pod.metadata.annotations.get(FROZEN), node.metadata.annotations.get(FROZEN))
        if time.monotonic() >= self._kill_at:
            self._send(bytes([signal.SIGKILL]))
        elif frozen != self._frozen:
            self._send(bytes([signal.SIGSTOP if frozen else signal.SIGCONT]))
        self.pod = pod
        self._frozen = frozen

    def end(self) -> None:
        """Kill the command, and return once only its log is left."""
        self.close()
        shutil.rmtree(self._volumes, ignore_errors=True)

    def close(self) -> None:
        """The same, but the pod's volumes stay."""
        with self._lock:
            if self._shim.stdin and not self._shim.stdin.closed:
                self._shim.communicate()
        shutil.rmtree(self._directory / SCRATCH, ignore_errors=True)

    def _send(self, data: bytes) -> None:
        with self._lock, suppress(BrokenPipeError):
            if self._shim.stdin and not self._shim.stdin.closed:
                self._shim.stdin.write(data)
                self._shim.stdin.flush()


class Initializing(NamedTuple):
    """The init container that a pod has got to."""

    name: str
    began: float
    failure: ContainerExit | None = None


class ProcessRuntime:
    """The processes of all pods. Unless `enabled` it starts none, and only serves the logs of earlier runs."""

    def __init__(self, client: Client, directory: Path, enabled: bool) -> None:
        self._client = client
        self._directory = directory
        self.enabled = enabled
        self._processes: dict[str, ContainerProcess] = {}  # by the pod's UID
        self._init_processes: dict[str, list[ContainerProcess]] = {}  # likewise, until the pod's command starts
        self._ports: dict[str, int] = {}  # by attempt
        self._lock = threading.Lock()

    def of(self, pod: LabPod) -> ContainerProcess | None:
        return self._processes.get(pod.metadata.uid)

    def processes(self) -> list[ContainerProcess]:
        with self._lock:
            return self._current()

    def output(self, pod: LabPod) -> RotatingLog:
        return RotatingLog(self._directory / pod.metadata.uid)

    def record(self, pod: LabPod, text: str) -> None:
        """Keep this as the whole log of a pod whose program was simulated."""
        directory = self._directory / pod.metadata.uid
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        RotatingLog(directory).append(text.encode())

    def executes(self, pod: LabPod) -> bool:
        """Whether the pod's command is run.

        A pod with no command is not, since the lab has no image with an entry point.
        """
        if not (self.enabled and pod.attempt and pod.main.command) or action_of(pod):
            return False
        labels = pod.metadata.labels
        job = self._client.find(GPU_JOBS, f"{pod.metadata.namespace}/{labels[names.JOB]}")
        return job is not None and job.metadata.uid == labels[names.JOB_UID] and DEMO not in job.metadata.labels

    def initialize(self, pod: LabPod) -> Initializing | None:
        """Run the pod's init containers in turn. Returns None once all have succeeded. Raises ContainerConfigError.

        A native sidecar is not run, and neither is one with no command.
        """
        wanted = [each.name for each in pod.spec.init_containers if each.command and each.restart_policy != "Always"]
        directory = self._directory / pod.metadata.uid
        for number, name in enumerate([] if self.of(pod) else wanted):
            started = self._init_processes.get(pod.metadata.uid, [])
            if number == len(started):
                invocation = resolve(self._client, pod, {}, name)
                with self._lock:
                    if self._is_full():
                        return Initializing(name, time.time(), TOO_MANY)
                    if not started:
                        shutil.rmtree(directory, ignore_errors=True)
                    started = [
                        *started,
                        ContainerProcess(pod, directory / INIT / name, invocation, directory / VOLUMES),
                    ]
                    self._init_processes[pod.metadata.uid] = started
            process = started[number]
            if (ending := process.ending()) is None or ending.exit_code:
                return Initializing(name, process.began, ending)
            process.reaped = True
        return None

    def start(self, pod: LabPod) -> ContainerExit | None:
        """Start the pod's command, or return its exit if too many are running. Raises ContainerConfigError."""
        if self.of(pod):
            return None
        with self._lock:
            if pod.attempt not in self._ports:
                self._ports[pod.attempt] = free_port(self._ports.values())
            rendezvous = {"PET_MASTER_ADDR": LOOPBACK, "PET_MASTER_PORT": str(self._ports[pod.attempt])}
        invocation = resolve(self._client, pod, rendezvous)
        directory = self._directory / pod.metadata.uid
        if invocation.unmountable:
            raise ContainerConfigError(invocation.unmountable)
        with self._lock:
            if self._is_full():
                return TOO_MANY
            if not (initialized := self._init_processes.pop(pod.metadata.uid, [])):
                shutil.rmtree(directory, ignore_errors=True)
            for each in initialized:
                each.close()
            self._processes[pod.metadata.uid] = ContainerProcess(pod, directory, invocation)
        return None

    def forget(self, process: ContainerProcess) -> None:
        process.end()
        with self._lock:
            if self.of(process.pod) is process:
                del self._processes[process.pod.metadata.uid]
            for each in self._init_processes.pop(process.pod.metadata.uid, []):
                each.close()

    def tidy(self, pods: Callable[[], list[LabPod]]) -> None:
        """Drop the logs and the ports of pods that are gone."""
        with self._lock:
            if not (directories := list(self._directory.glob("*"))):
                return
            wanted = [*pods(), *(each.pod for each in self._current())]
            self._ports = {each: self._ports[each] for each in self._ports.keys() & {pod.attempt for pod in wanted}}
        uids = {pod.metadata.uid for pod in wanted}
        for directory in directories:
            if directory.name not in uids:
                shutil.rmtree(directory, ignore_errors=True)

    def _current(self) -> list[ContainerProcess]:
        """Each pod's latest process. Call it with the lock held."""
        return [*self._processes.values(), *(each[-1] for each in self._init_processes.values())]

    def _is_full(self) -> bool:
        return sum(each.running for each in self._current()) >= MAX_PROCESSES
