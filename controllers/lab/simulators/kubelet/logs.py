"""The kubelet's containerLogs route, so that `kubectl logs` and `gpuctl logs` work as on a real cluster."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from controllers.kube.clock import parse_timestamp
from controllers.lab.simulators.kubelet.controller import Kubelets
from controllers.lab.simulators.kubelet.log_files import tail
from controllers.lab.simulators.kubelet.pods import LabPod, script
from controllers.lab.simulators.training.fake_hangs import FakeHang, watchdog_lines

STEP_SECONDS = 2
MOST_STEPS = 10_000
FOLLOW_SECONDS = 0.25
NANOS = 10**9
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


class LogQuery(NamedTuple):
    """A request's PodLogOptions."""

    follow: bool = False
    last_lines: int | None = None
    timestamps: bool = False
    since: int = 0  # in nanoseconds

    @classmethod
    def parse(cls, query: Mapping[str, str]) -> "LogQuery":
        since = parse_timestamp(query["sinceTime"]) if "sinceTime" in query else 0
        if "sinceSeconds" in query:
            since = time.time() - int(query["sinceSeconds"])
        last_lines = int(query["tailLines"]) if "tailLines" in query else None
        return cls(query.get("follow") == "true", last_lines, query.get("timestamps") == "true", int(since * NANOS))

    def shown(self, at: int, line: bytes, begins: bool = True) -> bytes:
        """A line, or the rest of one, as a kubelet sends it."""
        if at < self.since:
            return b""
        if not (self.timestamps and begins):
            return line
        return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(at // NANOS))}.{at % NANOS:09}Z ".encode() + line


def log_lines(pod: LabPod, now: float, hang: FakeHang | None = None, skip: int = 0) -> list[tuple[float, str]]:
    """A simulated pod's lines with their times, without the first `skip` of them."""
    if not pod.status.start_time:
        return []
    began = parse_timestamp(pod.status.start_time)
    end = pod.end
    ended = parse_timestamp(end.finished_at) if end and end.finished_at else now
    until = min(ended, hang.since) if hang else ended
    steps = max(0, min(int((until - began) / STEP_SECONDS), MOST_STEPS))
    lines = [] if skip else [(began, _first_line(pod))]
    for step in range(max(1, skip), steps + 1):
        lines.append((began + step * STEP_SECONDS, f"[simulated] step {step}, {step * STEP_SECONDS} s"))
    if hang and skip <= steps + 1:
        lines += [(until, line) for line in watchdog_lines(pod, hang)]
    if end is None:
        return lines
    failed = end.exit_code or (pod.status.phase == "Failed" and not pod.sidecars)
    last = f"[simulated] {'failed' if failed else 'succeeded'}{end.message and ': '}{end.message}"
    return [*lines, (ended, last)]


def _first_line(pod: LabPod) -> str:
    return f"[simulated] {pod.main.image} on {pod.spec.node_name}: {script(pod).command or '(no command)'}"


def simulated_log(kubelets: Kubelets, pod: LabPod, query: LogQuery) -> Iterator[bytes]:
    sent = 0
    for number, state in enumerate(_states(kubelets, pod, query.follow, _until_next_step)):
        lines = log_lines(state, time.time(), kubelets.hangs.of(state.attempt), sent)
        sent += len(lines)
        if not number and query.last_lines is not None:
            lines = lines[max(0, len(lines) - query.last_lines) :]
        yield b"".join(
            query.shown(int(at * NANOS), line) for at, text in lines for line in _LINE.findall(f"{text}\n".encode())
        )


def real_log(kubelets: Kubelets, pod: LabPod, query: LogQuery) -> Iterator[bytes]:
    output = kubelets.commands.output(pod)
    offset = 0
    begins = True  # whether the next byte begins a line
    for number, _ in enumerate(_states(kubelets, pod, query.follow, lambda _: FOLLOW_SECONDS)):
        data, offset = output.read(offset)
        if not number and query.last_lines is not None:
            data = tail(data, query.last_lines)
        if data and (query.timestamps or query.since):
            written_at = output.times()
            start = offset - len(data)
            lines = _LINE.finditer(data)
            shown = [
                query.shown(written_at(start + line.start()), line[0], begins or line.start() > 0) for line in lines
            ]
            begins = data.endswith(b"\n")
            data = b"".join(shown)
        yield data


def _until_next_step(pod: LabPod) -> float:
    began = parse_timestamp(pod.status.start_time) if pod.status.start_time else 0
    return STEP_SECONDS - (time.time() - began) % STEP_SECONDS


def _states(kubelets: Kubelets, pod: LabPod, follow: bool, pause: Callable[[LabPod], float]) -> Iterator[LabPod]:
    """The pod now and, with `follow`, after each pause or change until it ends."""
    yield pod
    if not follow:
        return
    with kubelets.changes.of(pod) as changed:
        while pod.status.phase == "Running" and not pod.end:
            changed.wait(pause(pod))
            changed.clear()
            later = kubelets.pods.store.get(pod.key)
            if later is None or later.metadata.uid != pod.metadata.uid:
                yield pod  # once more, for the end of its log
                return
            yield (pod := later)
