"""Decides a GpuJob's next step from its state and the time, with no I/O."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from controllers.api import names
from controllers.api.gpujob import GpuJob
from controllers.api.worker_container import ended_at, has_ended, outlived_by_sidecar, phase_of
from controllers.api.workload import Attempt, Cause, CauseKind, WorkloadPhase, WorkloadStatus, epoch_of, rank_of
from controllers.config import Config
from controllers.failures.machines import with_fault
from controllers.failures.readings import LOOK_SECONDS, ReadLogs, no_logs
from controllers.health.diagnosis.faults import describe
from controllers.jobs import rendezvous
from controllers.jobs import status as transitions
from controllers.jobs.assignments import assignment_of, is_withdrawn
from controllers.jobs.crashes import SYMPTOMS, Crash, FaultBehind, crash_of, no_fault, with_late_fault
from controllers.jobs.dependencies import FindJob, no_jobs
from controllers.jobs.holds import with_holds
from controllers.jobs.planned_stops import attributed
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.jobs.time_limits import deadline_of, overrun
from controllers.jobs.validation import problems
from controllers.jobs.worker_pods import (
    ORDINARY_WAITS,
    InRepair,
    LivenessOf,
    WorkerPods,
    attempt_end_of,
    bind_timeout,
    cause_of_waiting,
    never,
    pending_reason,
    workers_of,
)
from controllers.kube.clock import CLOCK_SKEW_SECONDS, parse_timestamp
from controllers.kube.objects import Node, Pod
from controllers.kube.requests import holds_resources
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.util.words import some

# How long past its grace period an old pod on a live node holds up the next attempt.
STUCK_SECONDS = 60.0
HANG_CHECK_SECONDS = 1.0
# How long a finished worker's room is kept, for a restart or so that the gang's nodes become free together.
KEEP_SECONDS = 30.0
STOPPED = f"{names.GROUP}/sidecars-stopped"  # a pod's annotation


@dataclass(frozen=True)
class ObservedJob:
    """What the reconciler knows of a job's pods and nodes."""

    pods: Sequence[Pod]
    departed: Sequence[Pod]
    liveness: LivenessOf
    in_repair: InRepair = never
    node: Callable[[str], Node | None] = lambda _: None
    # Given the crash, if a worker has failed. It may have logs read, so it is asked only if the answer matters.
    hang: Callable[[Crash | None], AttemptEnd | None] = lambda _: None
    fault: FaultBehind = no_fault
    read_logs: ReadLogs = no_logs
    find: FindJob = no_jobs


@dataclass(frozen=True)
class JobPlan:
    """The writes of one reconcile. A plan that changes the status touches no pod, since the status is stored first."""

    status: WorkloadStatus
    create: list[int] = field(default_factory=list)
    delete: list[Pod] = field(default_factory=list)
    release: list[Pod] = field(default_factory=list)  # to let their workers start
    stop: list[Pod] = field(default_factory=list)  # to end their sidecars, and keep their logs
    delete_job: bool = False
    wake_at: list[float] = field(default_factory=list)
    rests_on_absence: bool = False  # a cache that lags would give this plan too, so check with the server


def decide(job: GpuJob, observed: ObservedJob, now: float, config: Config) -> JobPlan:
    status = replace(job.status, observed_generation=job.metadata.generation)
    if status.finished:
        return _clean_up(job, with_late_fault(status, observed.fault), observed, now)

    if refunded := _refunded(status, observed, config):
        return JobPlan(refunded)
    if status.admitted and status.attempt.ended_at:
        return _await_signal(job, parse_timestamp(status.attempt.ended_at), observed, now, config)

    workers = workers_of(job, observed.pods, observed.departed)
    if ending := _attempt_end(job, workers, observed, now, config):
        if ending.reason is EndReason.SUSPENDED:  # stored before any SIGTERM, so how the workers exit means nothing
            return JobPlan(with_holds(replace(job, status=transitions.ended(job, ending, now)), observed.find, now))
        if ending.reason is EndReason.WORKER_FAILED:
            wait = config.failure_wait
            crash = crash_of(status.nodes, workers.unfinished, workers.succeeded, observed.read_logs, now, wait)
            if crash is None:  # no pod is deleted before the verdict, since its log would go with it
                return JobPlan(job.status, wake_at=[now + LOOK_SECONDS])
            ending = _end_by_hang(job, crash, observed) or crash.ending
        ended = _ended(job, ending, workers, observed, now, config)
        return JobPlan(ended, rests_on_absence=status.pods_created and bool(workers.missing))
    wake_at = [deadline] if (deadline := deadline_of(job)) else []
    if not status.admitted:
        if (held := with_holds(job, observed.find, now)) != job.status:
            return JobPlan(held)
        if job.status.avoid_nodes and not transitions.nodes_to_avoid(job):
            return JobPlan(replace(status, avoid_nodes={}))
        return _stop_last_attempt(job, observed, now, wake_at)

    current = [pod for pod in observed.pods if epoch_of(pod) == status.epoch]
    kept = _kept_until(job, workers, current)
    wake_at += filter(math.isfinite, kept.values())
    status = replace(
        status,
        succeeded_ranks=tuple(sorted(workers.succeeded)),
        released_ranks=tuple(sorted(rank for rank in workers.succeeded if kept.get(rank, 0) <= now)),
        pods_created=not workers.missing,
    )
    starting = _pending(workers)
    if status.phase is WorkloadPhase.RUNNING or not (starting or workers.missing):
        status = transitions.running(status, now)
        wake_at += [now + HANG_CHECK_SECONDS] if job.spec.hang_seconds else []
    elif (began := transitions.starting_since(status)) is not None:
        timeouts = {bind_timeout(pod, config.start_timeout) for pod in starting.values()}
        wake_at += [began + each for each in {config.start_timeout, config.ready_timeout, *timeouts}]
        if not status.preemption and (pending_cause := _first_pending_reason(starting)):
            status = transitions.with_message(status, f"starting on {status.attempt.where}; {pending_cause}")
    release = []
    if unreleased := _awaiting_dns(job, workers):
        status = transitions.addressed(status, now)
        wake_at.append(resolves_at := parse_timestamp(status.attempt.addressed_at or "") + rendezvous.DNS_SECONDS)
        release = unreleased if now >= resolves_at else []
    if status != job.status:
        return JobPlan(status)
    older = [pod for pod in observed.pods if epoch_of(pod) < status.epoch]
    create = [] if status.preemption and status.preemption.evict_first else workers.missing
    return JobPlan(status, create, _not_yet_deleted(older), release, _not_yet_stopped(current), wake_at=wake_at)


def _ended(
    job: GpuJob, ending: AttemptEnd, workers: WorkerPods, observed: ObservedJob, now: float, config: Config
) -> WorkloadStatus:
    """The status after an attempt has ended.

    A restart can be refunded when a hardware fault is reported, but a job that has failed stays failed. So the last
    attempt ends alone first, and the job fails only if no fault is reported in time.
    """
    ending = attributed(ending, job.status.nodes, observed.node, observed.liveness)
    ended = transitions.ended(job, ending, now)
    if ending.reason is EndReason.NODE_LOST and (found := observed.fault(ended.attempt, now)):
        return replace(ended, attempts=(*ended.attempts[:-1], with_fault(ended.attempt, *found)))
    if ending.reason not in SYMPTOMS:
        return ended
    if by_fault := _end_by_hardware_fault(ended.attempt, observed, config):
        return transitions.ended(job, by_fault, now)
    ends = filter(None, map(ended_at, workers.unfinished.values()))
    recent = any(now < end + config.signal_wait + CLOCK_SKEW_SECONDS for end in ends)
    if not (ended.finished and job.spec.gpus and config.signal_wait and recent):
        return ended
    message = f"{ended.attempt.public_message}; it fails unless a hardware fault is reported"
    return replace(job.status, attempts=ended.attempts, message=f"{message} within {config.signal_wait:g} s")


def _await_signal(job: GpuJob, ended: float, observed: ObservedJob, now: float, config: Config) -> JobPlan:
    """Fail a job whose last attempt has ended, unless a hardware fault is reported within `signal_wait`."""
    attempt = job.status.attempt
    if by_fault := _end_by_hardware_fault(attempt, observed, config):
        return JobPlan(transitions.ended(job, by_fault, ended))
    if now < ended + config.signal_wait:
        return JobPlan(job.status, wake_at=[ended + config.signal_wait])
    failed = transitions.ended(job, AttemptEnd(EndReason(attempt.reason), attempt.message), now)
    return JobPlan(replace(failed, attempts=job.status.attempts))


def _refunded(status: WorkloadStatus, observed: ObservedJob, config: Config) -> WorkloadStatus | None:
    """The status with a restart refunded, if a signal has since shown that hardware ended that attempt."""
    for attempt in status.attempts[:-1] if status.admitted else status.attempts:
        if ending := _end_by_hardware_fault(attempt, observed, config):
            reason = ending.reason.value
            message = ending.message[: transitions.MESSAGE_LENGTH]
            amended = replace(attempt, reason=reason, message=message, summary="", output=ending.output)
            amended = replace(amended, culprit=ending.culprit, cause=ending.cause)
            attempts = tuple(amended if each is attempt else each for each in status.attempts)
            refunded = replace(status, restarts=max(0, status.restarts - 1), attempts=attempts)
            if attempt is not status.attempt:
                return refunded
            conditions = tuple(
                replace(each, reason=reason, message=message) if each.message == attempt.message else each
                for each in status.conditions
            )
            return replace(refunded, conditions=conditions, message=status.message.replace(attempt.message, message))
    return None


def _end_by_hardware_fault(attempt: Attempt, observed: ObservedJob, config: Config) -> AttemptEnd | None:
    found = (
        attempt.reason in SYMPTOMS and attempt.ended_at and observed.fault(attempt, parse_timestamp(attempt.ended_at))
    )
    if not found:
        return None
    node, fault = found
    avoid = (node,) if config.repair == "log" else ()  # in any other mode a repair takes the node out
    message = f"{describe(fault)} on {node}, and {attempt.public_message}"
    amended = with_fault(attempt, node, fault)
    return AttemptEnd(EndReason.NODE_LOST, message, avoid, amended.culprit, attempt.last_line, amended.cause)


def _kept_until(job: GpuJob, workers: WorkerPods, pods: Sequence[Pod]) -> dict[int, float]:
    """When each finished rank's resources are released. After that, a restart finds room like any job that waits."""
    seconds = KEEP_SECONDS if job.status.restarts < job.spec.max_restarts else -math.inf
    ranks = workers.succeeded.difference(job.status.released_ranks)
    done = (pod for pod in pods if rank_of(pod) in ranks)
    return {rank_of(pod): math.inf if holds_resources(pod) else (ended_at(pod) or 0) + seconds for pod in done}


def _pending(workers: WorkerPods) -> dict[int, Pod]:
    return {rank: pod for rank, pod in workers.unfinished.items() if phase_of(pod) == "Pending"}


def _awaiting_dns(job: GpuJob, workers: WorkerPods) -> list[Pod]:
    """The pods that the rendezvous still holds, once rank 0 has an address or no longer needs one.

    While a pod is missing, the Service may be too.
    """
    first = workers.unfinished.get(0)
    addressed = 0 in workers.succeeded or (first and first.status.pod_ip)
    if workers.missing or not (addressed and rendezvous.applies_to(job.spec)):
        return []
    return [pod for pod in _pending(workers).values() if not rendezvous.is_released(pod)]


def _attempt_end(
    job: GpuJob, workers: WorkerPods, observed: ObservedJob, now: float, config: Config
) -> AttemptEnd | None:
    admitted = job.status.admitted
    ending = attempt_end_of(job, workers, observed.liveness, observed.in_repair) if admitted else None
    if ending and ending.reason in (EndReason.SUCCEEDED, EndReason.UNKNOWN):
        return ending
    if found := problems(job.spec):
        return AttemptEnd(EndReason.INVALID, "; ".join(map(str, found)))
    if passed := overrun(job, now):
        return AttemptEnd(EndReason.DEADLINE, passed)
    if not admitted:
        return None
    if job.spec.suspend:
        return AttemptEnd(EndReason.SUSPENDED, "it was suspended")
    if job.spec.fingerprint() != job.status.spec_hash:
        return AttemptEnd(EndReason.SPEC_CHANGED, "its spec was changed")
    began = transitions.starting_since(job.status)
    ending = ending or _end_by_hang(job, None, observed) or _end_by_reconfiguration(job, workers, observed)
    return ending or (None if began is None else _end_by_start_timeout(job, workers, now - began, config))


def _end_by_hang(job: GpuJob, crash: Crash | None, observed: ObservedJob) -> AttemptEnd | None:
    """A worker that fails with no reason of its own may have timed out on one that hangs."""
    possible = not crash.explained if crash else job.spec.hang_seconds and job.status.phase is WorkloadPhase.RUNNING
    if not possible or (hang := observed.hang(crash)) is None:
        return None
    for node in job.status.nodes:
        if observed.liveness(node) is Liveness.SUSPECT or observed.in_repair(node):
            state = "in repair" if observed.in_repair(node) else "Suspect"
            output = crash.ending.output if crash else ""
            return AttemptEnd(EndReason.NODE_LOST, f"it hung while {node} was {state}", output=output)
    return hang


def _end_by_reconfiguration(job: GpuJob, workers: WorkerPods, observed: ObservedJob) -> AttemptEnd | None:
    for rank in workers.unbound:
        if (node := observed.node(job.status.nodes[rank])) and is_withdrawn(assignment_of(job.status, rank), node):
            message = f"the GPUs of {node.name} were reconfigured before its worker had started"
            return AttemptEnd(EndReason.NODE_LOST, message, cause=Cause(CauseKind.PREEMPTION))
    return None


def _end_by_start_timeout(job: GpuJob, workers: WorkerPods, waited: float, config: Config) -> AttemptEnd | None:
    if job.status.phase is WorkloadPhase.RUNNING:
        return None
    pending = _pending(workers)
    limits = {rank: bind_timeout(pod, config.start_timeout) for rank, pod in pending.items() if not pod.spec.node_name}
    unbound = {rank: pending[rank] for rank, limit in limits.items() if waited >= limit}
    if unbound or (workers.missing and waited >= config.start_timeout):
        limit = max((limits[rank] for rank in unbound), default=config.start_timeout)
        late = unbound
        what = f"not every worker was bound within {limit:g} s"
    elif waited >= config.ready_timeout and pending:
        late = {rank: pod for rank, pod in pending.items() if not rendezvous.is_held(pod)} or pending
        what = f"not every worker was running within {config.ready_timeout:g} s"
    else:
        return None
    nodes = tuple(dict.fromkeys(job.status.nodes[rank] for rank in late))
    details = filter(None, [what, nodes and f"waited for {some(nodes)}", _first_pending_reason(late)])
    return AttemptEnd(
        EndReason.START_TIMEOUT, "; ".join(map(str, details)), nodes, cause=cause_of_waiting(late.values())
    )


def _first_pending_reason(pods: dict[int, Pod]) -> str:
    obstacles = ((rank, pending_reason(pod)) for rank, pod in pods.items() if not rendezvous.is_held(pod))
    held = "waiting until the name of worker 0 resolves" if any(map(rendezvous.is_held, pods.values())) else ""
    return next((f"worker {rank}: {why}" for rank, why in obstacles if why and why not in ORDINARY_WAITS), held)


def _stop_last_attempt(job: GpuJob, observed: ObservedJob, now: float, wake_at: list[float]) -> JobPlan:
    """Stop the last attempt's pods; the job queues again only when they no longer run beside the next one."""
    # A pod from a later epoch than the job's means that our copy of the job is old.
    old = [pod for pod in observed.pods if epoch_of(pod) <= job.status.epoch]
    delete = _not_yet_deleted(old)
    stopping = [pod for pod in old if may_still_run(pod, observed.liveness, now)]
    if job.status.nodes and not delete and not stopping:
        return JobPlan(replace(job.status, nodes=()))
    stuck_at = [parse_timestamp(at) + STUCK_SECONDS for pod in stopping if (at := pod.metadata.deletion_timestamp)]
    return JobPlan(job.status, delete=delete, wake_at=wake_at + stuck_at)


def may_still_run(pod: Pod, liveness: LivenessOf, now: float) -> bool:
    state = liveness(pod.spec.node_name) if pod.spec.node_name else None
    if pod.finished or state in (None, Liveness.DEAD):
        return False
    due = pod.metadata.deletion_timestamp
    return not (state is Liveness.UP and due and now >= parse_timestamp(due) + STUCK_SECONDS)


def _clean_up(job: GpuJob, status: WorkloadStatus, observed: ObservedJob, now: float) -> JobPlan:
    """Clean up after a finished job. Pods that have ended stay, for their logs."""
    if status != job.status:
        return JobPlan(status)
    delete = _not_yet_deleted([pod for pod in observed.pods if not has_ended(pod)])
    stop = _not_yet_stopped(observed.pods)
    if (expires := transitions.expires_at(job)) is None:
        return JobPlan(status, delete=delete, stop=stop)
    return JobPlan(status, delete=delete, stop=stop, delete_job=now >= expires, wake_at=[expires])


def _not_yet_deleted(pods: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.metadata.deletion_timestamp]


def _not_yet_stopped(pods: Sequence[Pod]) -> list[Pod]:
    return [
        pod for pod in _not_yet_deleted(pods) if outlived_by_sidecar(pod) and STOPPED not in pod.metadata.annotations
    ]
