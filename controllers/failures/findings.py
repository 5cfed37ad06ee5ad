"""What one worker's exit and log say of its part in a gang's failure."""

import math
import signal
from dataclasses import dataclass
from enum import Enum, auto

from controllers.api.workload import CauseKind, Evidence, EvidenceSource
from controllers.failures.log_summary import LAST_WORDS_SECONDS, LoggedError, LogSummary
from controllers.kube.clock import CLOCK_SKEW_SECONDS

CLOCK_ERROR_SECONDS = 0.2  # of a measured offset

_SIGNAL_KINDS: dict[int, CauseKind] = {
    signal.SIGKILL: CauseKind.UNKNOWN,
    signal.SIGBUS: CauseKind.UNKNOWN,
    signal.SIGSEGV: CauseKind.CODE,
    signal.SIGABRT: CauseKind.CODE,
    signal.SIGFPE: CauseKind.CODE,
    signal.SIGILL: CauseKind.CODE,
}
_CANNOT_EXECUTE = (126, 127)  # a shell's exit codes
_START_ERRORS = ("StartError", "ContainerCannotRun")
_LIMITS = ("Evicted", "DeadlineExceeded")  # of the pod's own spec. A node under pressure is not a worker's failure


@dataclass(frozen=True)
class Exit:
    """How a worker failed, as its kubelet tells it."""

    code: int
    reason: str = ""  # the pod's, or else the container's
    at: float | None = None  # by the node's clock, and rounded down to a second


@dataclass(frozen=True)
class Worker:
    index: int
    node: str
    exit: Exit | None = None  # None unless it has failed
    succeeded: bool = False
    log: LogSummary | None = None  # None if it could not be read
    clock_offset: float | None = None  # how far its node's clock is ahead of ours


class Part(Enum):
    FAILED = auto()  # for a reason of its own, though it may not have exited yet
    SILENT = auto()  # it failed, and its log does not say why
    UNREAD = auto()  # it failed, and its log could not be read
    BYSTANDER = auto()  # it lost a peer, or was told to stop
    DOUBTFUL = auto()  # it still runs, and its log ends with an error that it may have caught
    RUNNING = auto()
    SUCCEEDED = auto()


@dataclass(frozen=True)
class Finding:
    worker: Worker
    part: Part
    kind: CauseKind = CauseKind.UNKNOWN
    evidence: Evidence | None = None
    error: LoggedError | None = None
    rank: int | None = None
    span: tuple[float, float] = (-math.inf, math.inf)  # when it happened, by the node's clock
    killed_by: str = ""  # the name of a signal

    def precedes(self, other: "Finding", by: float = 0.0) -> bool:
        """Whether this certainly happened first, whatever the two nodes' clocks."""
        if self.worker.node == other.worker.node:
            return self.span[1] + by < other.span[0]
        return self.span[1] + _clock_error(self.worker)[1] + by < other.span[0] + _clock_error(other.worker)[0]


def finding_of(worker: Worker) -> Finding:
    log = worker.log or LogSummary(whole=False)
    if worker.succeeded:
        return Finding(worker, Part.SUCCEEDED)
    if worker.exit and (found := _stopped_by_kubelet(worker, worker.exit, log)):
        return found
    if log.own and log.own.uncaught:
        return _from_error(worker, Part.FAILED, log.own, "its log has an uncaught exception of its own")
    if found := _killed(worker, log):
        return found
    if log.own and not worker.exit:
        return _from_error(worker, Part.DOUBTFUL, log.own, "its log ends with an error of its own")
    if log.own and not _long_before(log.own, worker.exit):
        return _from_error(worker, Part.FAILED, log.own, "its log ends with an error of its own")
    if log.rank_exit is None and log.lost_peer:
        return _from_error(worker, Part.BYSTANDER, log.lost_peer, "its log ends with a lost connection")
    return _unexplained(worker, worker.exit, log) if worker.exit else Finding(worker, Part.RUNNING)


def _stopped_by_kubelet(worker: Worker, end: Exit, log: LogSummary) -> Finding | None:
    if end.reason == "OOMKilled":
        kind, text = CauseKind.HOST_MEMORY, "its kubelet says that the kernel killed it for want of memory"
    elif end.reason in _LIMITS:
        kind, text = CauseKind.CONFIGURATION, "its kubelet stopped it at a limit in its own spec"
    elif end.reason in _START_ERRORS:
        missing = any(each in log.tail.lower() for each in ("exec: ", "exec format", "no such file"))
        kind = CauseKind.IMAGE if missing and "mount" not in log.tail else CauseKind.UNKNOWN
        text = "the container runtime could not start its command"
    else:
        return None
    return Finding(worker, Part.FAILED, kind, Evidence(EvidenceSource.POD, text), span=_span_of_exit(end))


def _killed(worker: Worker, log: LogSummary) -> Finding | None:
    """The finding for a death by a signal, which leaves no error in the log."""
    if log.rank_exit and -log.rank_exit.code in _SIGNAL_KINDS:
        number, rank, span = -log.rank_exit.code, log.rank_exit.rank, _span_before(log.rank_exit_at)
        source, who = EvidenceSource.LOG, f"torchrun says that rank {rank} was"
    elif worker.exit and worker.exit.code - 128 in _SIGNAL_KINDS:
        number, rank, span = worker.exit.code - 128, None, _span_of_exit(worker.exit)
        source, who = EvidenceSource.POD, "its exit code means that it was"
        lost = log.lost_peer and not _long_before(log.lost_peer, worker.exit)
        if (lost and number != signal.SIGKILL) or (number == signal.SIGABRT and (log.own or not log.whole)):
            return None  # C++ aborts on any exception, and a library may crash once its peer has gone
    else:
        return None
    name = signal.Signals(number).name
    text = f"{who} killed by {name}"
    if number == signal.SIGKILL:
        text += ", and nothing says by whom; the kernel does that when a node runs out of memory"
    return Finding(worker, Part.FAILED, _SIGNAL_KINDS[number], Evidence(source, text), None, rank, span, name)


def _unexplained(worker: Worker, end: Exit, log: LogSummary) -> Finding:
    span = _span_of_exit(end)
    if end.code in _CANNOT_EXECUTE:
        evidence = Evidence(EvidenceSource.POD, "its exit code is a shell's for a command that it cannot find or run")
        return Finding(worker, Part.FAILED, CauseKind.IMAGE, evidence, span=span)
    if end.code - 128 in (signal.SIGTERM, signal.SIGINT, signal.SIGPIPE):
        evidence = Evidence(EvidenceSource.POD, "its exit code means that it was told to stop, or lost a connection")
        return Finding(worker, Part.BYSTANDER, evidence=evidence, span=span)
    if not log.whole:
        return Finding(
            worker, Part.UNREAD, evidence=Evidence(EvidenceSource.LOG, "its log could not be read"), span=span
        )
    evidence = Evidence(EvidenceSource.LOG, "it exited by itself, and its log ends with no error that is recognised")
    kind = CauseKind.CODE if 0 < end.code < 128 else CauseKind.UNKNOWN
    return Finding(worker, Part.SILENT, kind, evidence, rank=log.rank_exit.rank if log.rank_exit else None, span=span)


def _from_error(worker: Worker, part: Part, error: LoggedError, text: str) -> Finding:
    span = (error.at, error.at) if error.at is not None else _span_before(worker.exit.at if worker.exit else None, 1.0)
    return Finding(worker, part, error.kind, Evidence(EvidenceSource.LOG, text), error, error.rank, span)


def _long_before(error: LoggedError, end: Exit | None) -> bool:
    """Whether the worker lived on for long after the error. Both times are from the same clock."""
    if end is None or end.at is None or error.at is None:
        return False
    return end.at - error.at > LAST_WORDS_SECONDS


def _span_of_exit(end: Exit) -> tuple[float, float]:
    return (-math.inf, math.inf) if end.at is None else (end.at, end.at + 1)


def _span_before(noticed: float | None, rounding: float = 0.0) -> tuple[float, float]:
    """The span of something of which only the time when it was noticed is known."""
    return -math.inf, math.inf if noticed is None else noticed + rounding


def _clock_error(worker: Worker) -> tuple[float, float]:
    """The least and the most that may have to be added to a time of this worker's node to get ours.

    A watch that lags looks just like a clock that is behind, so an offset widens the span and does not move it.
    """
    offset = worker.clock_offset
    if offset is None:
        return -CLOCK_SKEW_SECONDS, CLOCK_SKEW_SECONDS
    return min(-offset, 0) - CLOCK_ERROR_SECONDS, max(-offset, 0) + CLOCK_ERROR_SECONDS
