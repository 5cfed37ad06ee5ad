"""Ends an attempt in which a worker has failed, naming the first failure. It serves GpuJobs and GpuGroups alike."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from msgspec.structs import replace

from controllers.api.faultlog import Fault
from controllers.api.worker_container import failed_container, phase_of
from controllers.api.workload import Attempt, Cause, Evidence, EvidenceSource, HangCulprit, WorkloadStatus
from controllers.failures.findings import Exit, Finding, Worker
from controllers.failures.first_failure import Verdict, first_failure, name_workers
from controllers.failures.log_summary import LogSummary, summarize_log
from controllers.failures.machines import no_fault_on, with_fault
from controllers.failures.readings import Readings, ReadLogs
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.jobs.worker_pods import failure_of, was_interrupted
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import Pod
from controllers.training.nccl_watchdog import Timeouts
from controllers.util.words import count

# A broken GPU looks like one of these until its machine has reported it.
SYMPTOMS = (EndReason.WORKER_FAILED, EndReason.HUNG)

# Given an attempt and its end: the node and the hardware fault that explain it.
FaultBehind = Callable[[Attempt, float], tuple[str, Fault] | None]


def no_fault(_attempt: Attempt, _ended: float) -> None:
    return None


@dataclass(frozen=True, eq=False)
class Crash:
    ending: AttemptEnd
    explained: bool  # a worker failed for a reason of its own, so this was no hang
    mismatch: bool  # its ranks have called different collectives, and the logs cannot tell which was wrong
    timeouts: dict[int, Timeouts | None]  # of NCCL, by worker; None for a log that could not be read


def has_failed(pod: Pod) -> bool:
    """Whether the worker failed by itself. An owner may delete the rest of its gang, which then fail as they stop."""
    return phase_of(pod) == "Failed" and not was_interrupted(pod)


def crash_of(
    nodes: Sequence[str], pods: Mapping[int, Pod], succeeded: Collection[int], read: ReadLogs, now: float, wait: float
) -> Crash | None:
    """How the attempt ends, or None while the verdict waits for logs. `pods` are by rank, and one has failed."""
    unfinished = {rank: pod for rank, pod in pods.items() if rank not in succeeded}
    readings = read(list(unfinished.values()))
    if not readings.is_enough(now, wait, settled=True):
        return None
    workers = [
        _worker(rank, node, unfinished.get(rank), rank in succeeded, readings) for rank, node in enumerate(nodes)
    ]
    verdict = first_failure(workers)
    if not readings.is_enough(now, wait, settled=verdict.settled):
        return None
    logs = {rank: readings.logs.get(pod.metadata.uid) for rank, pod in unfinished.items()}
    timeouts = {rank: log.timeouts if (log := logs.get(rank)) else None for rank in range(len(nodes))}
    timeouts |= {rank: {} for rank in succeeded}
    return Crash(_ending(verdict, workers, pods), verdict.explained, verdict.mismatch is not None, timeouts)


def _worker(rank: int, node: str, pod: Pod | None, succeeded: bool, readings: Readings) -> Worker:
    if pod is None:
        return Worker(rank, node, succeeded=succeeded)
    # One that has not started has no log, and so nothing to hide in it.
    log = readings.logs.get(pod.metadata.uid, LogSummary() if phase_of(pod) == "Pending" else None)
    if not has_failed(pod):
        return Worker(rank, node, log=log, clock_offset=readings.clock_offset(node))
    container = failed_container(pod)
    end = container.state.terminated if container else None
    if end is None:
        return Worker(rank, node, Exit(0, pod.status.reason), log=log)
    if end.message and not (log and log.tail and (log.whole or log.own or log.lost_peer)):
        log = _summary_of_message(end.message)
    at = parse_timestamp(end.finished_at) if end.finished_at else None
    stopped = Exit(end.exit_code, pod.status.reason or end.reason, at)
    return Worker(rank, node, stopped, log=log, clock_offset=readings.clock_offset(node))


@lru_cache(maxsize=1024)
def _summary_of_message(message: str) -> LogSummary:
    """A GpuJob's termination message is the last 2 KB of its log, so it stands in for a log that cannot be read."""
    return summarize_log(message, whole=False)


def _ending(verdict: Verdict, workers: Sequence[Worker], pods: Mapping[int, Pod]) -> AttemptEnd:
    first = verdict.first
    candidates = verdict.candidates
    # Of several candidates one may be quoted, if they all say the same kind of thing.
    quoted = candidates[0] if len({(each.kind, each.part) for each in candidates}) == 1 else verdict.mismatch
    output, excerpt = _quotation(quoted, pods) if quoted else ("", "")
    if len(candidates) == 1:
        message = _what_happened(candidates[0], pods[candidates[0].worker.index])
    elif verdict.mismatch:
        message = "its ranks called different collectives, and which was wrong is unknown"
    elif candidates:
        message = f"{name_workers(candidates)} failed, and which was first is unknown"
    else:
        failed = count(sum(each.exit is not None for each in workers), "worker")
        message = f"{failed} lost a peer or stopped when told to, and which worker failed first is unknown"
    basis = Evidence(EvidenceSource.PEERS, verdict.basis) if len(workers) > 1 else None
    seen = quoted.evidence if quoted and len(candidates) == 1 else None
    evidence = filter(None, (seen, basis, *verdict.others, no_fault_on(first.worker.node if first else None)))
    culprit = HangCulprit(first.worker.index, first.worker.node, first.rank, basis=verdict.basis) if first else None
    cause = Cause(verdict.kind, tuple(evidence), "" if excerpt == output else excerpt)
    return AttemptEnd(EndReason.WORKER_FAILED, message, culprit=culprit, output=output, cause=cause)


def _what_happened(finding: Finding, pod: Pod) -> str:
    worker = finding.worker
    if worker.exit is None:
        return f"worker {worker.index} on {worker.node} failed, and had not yet exited"
    message = failure_of(worker.index, pod).message
    # torchrun exits with code 1 however its rank has died.
    of_a_rank = finding.killed_by and finding.rank is not None
    return f"{message} after rank {finding.rank} was killed by {finding.killed_by}" if of_a_rank else message


def _quotation(finding: Finding, pods: Mapping[int, Pod]) -> tuple[str, str]:
    """The line that follows the attempt's message, and the excerpt. With no error, they are the log's last lines."""
    if finding.error:
        return finding.error.line, finding.error.excerpt
    worker = finding.worker
    # Where one of several ranks has ended without a word, the last lines are the others' and torchrun's.
    last_line = failure_of(worker.index, pods[worker.index]).output if finding.rank is None else ""
    return last_line, worker.log.tail if last_line and worker.log else ""


def with_late_fault(status: WorkloadStatus, behind: FaultBehind) -> WorkloadStatus:
    """A failed workload's status with its cause amended for a hardware fault. It stays failed."""
    attempt = status.attempt
    if not (attempt.cause and attempt.ended_at and attempt.reason in SYMPTOMS):
        return status
    found = behind(attempt, parse_timestamp(attempt.ended_at))
    return replace(status, attempts=(*status.attempts[:-1], with_fault(attempt, *found))) if found else status
