"""The transitions of a workload's status, as pure functions. `status_writer` stores one."""

from dataclasses import dataclass
from enum import StrEnum
from heapq import nlargest
from typing import Any

from msgspec.structs import replace

from controllers.api.gpugroup import GPU_GROUPS, Workload
from controllers.api.gpujob import GPU_JOBS, GpuJob
from controllers.api.stacks import StackGroup
from controllers.api.workload import (
    Attempt,
    Cause,
    CauseKind,
    Explanation,
    HangCulprit,
    Preemption,
    ResourceAssignment,
    RingEstimate,
    TimeLimits,
    WorkloadCondition,
    WorkloadPhase,
    WorkloadStatus,
)
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.kube.resources import Resource
from controllers.util.words import count, job_name, some

ATTEMPTS_KEPT = 10
MESSAGE_LENGTH = 1000
AVOID_SECONDS = 120.0
AVOIDED_KEPT = 2000
FIRST_PAUSE = 5.0
LONGEST_PAUSE = 300.0
STALLED = "Stalled"  # a condition, which is there only while it is true
STORE_READY = "StoreReady"  # a condition that only an attempt which has waited for the artifact store has


class EndReason(StrEnum):
    """Why an attempt ended."""

    SUCCEEDED = "Succeeded"
    WORKER_FAILED = "WorkerFailed"
    HUNG = "Hung"
    EVICTED = "Evicted"
    WORKER_LOST = "WorkerLost"
    PREEMPTED = "Preempted"
    SUSPENDED = "Suspended"
    NODE_LOST = "NodeLost"
    MAINTENANCE = "Maintenance"
    SPEC_CHANGED = "SpecChanged"
    START_TIMEOUT = "StartTimeout"
    REFUSED = "Refused"
    INVALID = "InvalidSpec"
    DEADLINE = "DeadlineExceeded"
    TIME_LIMIT = "TimeLimit"  # of gated pods, whose owner may create others
    UNKNOWN = "OutcomeUnknown"


_FINAL = (EndReason.SUCCEEDED, EndReason.INVALID, EndReason.DEADLINE, EndReason.UNKNOWN)
_SPEND_A_RESTART = (EndReason.WORKER_FAILED, EndReason.HUNG, EndReason.EVICTED)
_FAILED_STARTS = (EndReason.START_TIMEOUT, EndReason.REFUSED)
_BACK_OFF = (*_FAILED_STARTS, EndReason.EVICTED)
# The kind of cause, unless whoever ends the attempt knows better. Any other reason tells nothing by itself.
_USUAL_CAUSES = {
    EndReason.PREEMPTED: CauseKind.PREEMPTION,
    EndReason.NODE_LOST: CauseKind.HARDWARE,
    EndReason.MAINTENANCE: CauseKind.MAINTENANCE,
    EndReason.SPEC_CHANGED: CauseKind.CONFIGURATION,
    EndReason.REFUSED: CauseKind.CONFIGURATION,
    EndReason.INVALID: CauseKind.CONFIGURATION,
    EndReason.DEADLINE: CauseKind.CONFIGURATION,
    EndReason.TIME_LIMIT: CauseKind.CONFIGURATION,
}


@dataclass(frozen=True)
class AttemptEnd:
    reason: EndReason
    message: str
    avoid: tuple[str, ...] = ()
    culprit: HangCulprit | None = None
    output: str = ""  # the worker's own last words, which only those who may read its logs are shown
    cause: Cause | None = None  # if the reason alone does not tell it
    stacks: tuple[StackGroup, ...] = ()


def waiting(
    job: Workload, reason: str, message: str, now: float, explanation: Explanation | None = None
) -> WorkloadStatus:
    status = replace(
        job.status,
        observed_generation=job.metadata.generation,
        explanation=explanation,
        avoid_nodes=nodes_to_avoid(job),
    )
    # A wait for the next try is about that refusal already.
    status = (
        replace(status, message=message[:MESSAGE_LENGTH]) if reason in _FAILED_STARTS else with_message(status, message)
    )
    return with_condition(status, "Admitted", False, reason, message[:MESSAGE_LENGTH], now)


def admitted(
    job: Workload,
    nodes: tuple[str, ...],
    where: str,
    now: float,
    ring: RingEstimate | None = None,
    preemption: Preemption | None = None,
    grants: tuple[ResourceAssignment, ...] = (),
    time_limits: TimeLimits | None = None,
) -> WorkloadStatus:
    old = job.status
    attempt = Attempt(old.epoch + 1, where, ring, format_timestamp(now), job.queue, time_limits=time_limits)
    message = f"starting {count(len(nodes), 'worker')} on {where}"
    if preemption:
        message = f"preempting {some([job_name(victim.id) for victim in preemption.victims])} to start on {where}"
    status = replace(
        old,
        observed_generation=job.metadata.generation,
        epoch=old.epoch + 1,
        nodes=nodes,
        grants=grants,
        spec_hash=job.spec.fingerprint(),
        pods_created=False,
        succeeded_ranks=(),
        released_ranks=(),
        start_time=old.start_time or format_timestamp(now),
        retry_at=None,
        avoid_nodes=nodes_to_avoid(job),
        attempts=(*old.attempts, attempt)[-ATTEMPTS_KEPT:],
        earlier_run_seconds=old.earlier_run_seconds + round(sum(map(_run_time, old.attempts[: 1 - ATTEMPTS_KEPT]))),
        preemption=preemption,
        explanation=None,
        evictions_in_vain=evictions_in_vain(job),
    )
    return with_condition(with_message(status, message), "Admitted", True, "Placed", f"placed on {where}", now)


def ran_seconds(status: WorkloadStatus) -> float:
    """How long all the attempts that are over have run."""
    return status.earlier_run_seconds + sum(map(_run_time, status.attempts))


def _run_time(attempt: Attempt) -> float:
    began, ended_at = attempt.started_at, attempt.ended_at
    return max(0.0, parse_timestamp(ended_at) - parse_timestamp(began)) if began and ended_at else 0.0


def running(status: WorkloadStatus, now: float) -> WorkloadStatus:
    attempt = replace(status.attempt, started_at=status.attempt.started_at or format_timestamp(now))
    message = stall.message if (stall := stall_of(status)) else f"running on {attempt.where}"
    attempts = (*status.attempts[:-1], attempt)
    return replace(
        status, phase=WorkloadPhase.RUNNING, message=message, attempts=attempts, evictions_in_vain=0, avoid_nodes={}
    )


def stalled(status: WorkloadStatus, cause: str, since: float) -> WorkloadStatus:
    message = f"stalled on {status.attempt.where}; {cause}"[:MESSAGE_LENGTH]
    return with_condition(replace(status, message=message), STALLED, True, "NoProgress", message, since)


def moving(status: WorkloadStatus, now: float) -> WorkloadStatus:
    return running(without(status, STALLED), now) if stall_of(status) else status


def stall_of(status: WorkloadStatus) -> WorkloadCondition | None:
    """The Stalled condition, if there is one. Its last transition is the time of the gang's last progress."""
    return status.condition(STALLED)


def ended(job: Workload, ending: AttemptEnd, now: float) -> WorkloadStatus:
    """Finish the job, or take the gang down so that it queues again."""
    status = replace(job.status, observed_generation=job.metadata.generation, preemption=None, explanation=None)
    status = without(status, STALLED, STORE_READY)
    reason = ending.reason
    message = ending.message[:MESSAGE_LENGTH]
    summary = ""
    output = ending.output[:MESSAGE_LENGTH]
    if reason is EndReason.WORKER_FAILED:  # by this reason alone `public_message` knows that a log may be quoted
        summary = message
        message = ": ".join(filter(None, (message, output)))[:MESSAGE_LENGTH]
        output = ""
    if status.admitted:
        attempt = replace(status.attempt, ended_at=format_timestamp(now), reason=reason.value, culprit=ending.culprit)
        attempt = replace(attempt, message=message, summary=summary, output=output, cause=cause_of(ending))
        status = replace(status, attempts=(*status.attempts[:-1], replace(attempt, stacks=ending.stacks)))

    if reason in _FINAL or (reason in _SPEND_A_RESTART and status.restarts >= job.spec.max_restarts):
        phase = WorkloadPhase.SUCCEEDED if reason is EndReason.SUCCEEDED else WorkloadPhase.FAILED
        status = replace(status, phase=phase, message=message, completion_time=format_timestamp(now))
        return with_condition(status, phase.value, True, reason.value, message, now)

    avoid = nodes_to_avoid(job) | dict.fromkeys(ending.avoid, format_timestamp(now + AVOID_SECONDS))
    status = replace(
        status,
        phase=WorkloadPhase.PENDING,
        message=message if reason is EndReason.PREEMPTED else f"restarting: {message}",
        restarts=status.restarts + (reason in _SPEND_A_RESTART),
        evictions_in_vain=status.evictions_in_vain + (reason in _FAILED_STARTS and bool(status.attempt.cleared_at)),
        retry_at=format_timestamp(now + _back_off_seconds(status)) if reason in _BACK_OFF else None,
        avoid_nodes=dict(nlargest(AVOIDED_KEPT, avoid.items(), key=lambda each: parse_timestamp(each[1]))),
    )
    return with_condition(status, "Admitted", False, reason.value, message, now)


def cause_of(ending: AttemptEnd) -> Cause | None:
    if ending.reason in (EndReason.SUCCEEDED, EndReason.SUSPENDED):
        return None
    return ending.cause or Cause(_USUAL_CAUSES.get(ending.reason, CauseKind.UNKNOWN))


def evictions_in_vain(job: Workload) -> int:
    return job.status.evictions_in_vain if job.status.spec_hash == job.spec.fingerprint() else 0


def nodes_to_avoid(job: Workload) -> dict[str, str]:
    """The nodes that have failed this spec since it last ran. They are tried last, even once their time has passed."""
    status = job.status
    return status.avoid_nodes if status.avoid_nodes and status.spec_hash == job.spec.fingerprint() else {}


def with_message(status: WorkloadStatus, message: str) -> WorkloadStatus:
    """The status with that message, followed until the job runs by why a node last refused it."""
    for attempt in reversed(status.attempts if status.avoid_nodes else ()):
        if attempt.reason in _FAILED_STARTS:
            message += f"; attempt {attempt.epoch} failed: {attempt.public_message}"
        if attempt.reason in _FAILED_STARTS or attempt.started_at:
            break
    return replace(status, message=message[:MESSAGE_LENGTH])


def addressed(status: WorkloadStatus, now: float) -> WorkloadStatus:
    attempt = replace(status.attempt, addressed_at=status.attempt.addressed_at or format_timestamp(now))
    return replace(status, attempts=(*status.attempts[:-1], attempt))


def avoided(status: WorkloadStatus, now: float) -> dict[str, str]:
    """The nodes that are passed over altogether for now."""
    return {node: until for node, until in status.avoid_nodes.items() if parse_timestamp(until) > now}


def with_condition(
    status: WorkloadStatus, kind: str, true: bool, reason: str, message: str, now: float
) -> WorkloadStatus:
    old = status.condition(kind)
    since = old.last_transition_time if old and old.status == str(true) else format_timestamp(now)
    new = WorkloadCondition(kind, str(true), reason, message, since)
    conditions = tuple(new if each is old else each for each in status.conditions)
    return replace(status, conditions=conditions if old else (*conditions, new))


def without(status: WorkloadStatus, *kinds: str) -> WorkloadStatus:
    return replace(status, conditions=tuple(each for each in status.conditions if each.type not in kinds))


def _back_off_seconds(status: WorkloadStatus) -> float:
    """The back-off, which doubles with each failed start or eviction in a row to spare the cluster."""
    seconds = FIRST_PAUSE
    for attempt in reversed(status.attempts[:-1]):
        if attempt.reason not in _BACK_OFF:
            break
        seconds *= 2
    return min(seconds, LONGEST_PAUSE)


def expires_at(job: GpuJob) -> float | None:
    """When a finished job is to be deleted."""
    ttl = job.spec.ttl_seconds_after_finished
    at = job.status.completion_time
    return parse_timestamp(at) + ttl if at and ttl is not None else None


def resource_of(job: Workload) -> Resource[Any]:
    return GPU_JOBS if isinstance(job, GpuJob) else GPU_GROUPS


def starting_since(status: WorkloadStatus) -> float | None:
    """When the start timeout began to run: at admission, or when the wait for victims or the store ended.

    None during such a wait.
    """
    preemption = status.preemption
    if awaits_store(status) or (preemption and (preemption.noticed_at or preemption.evict_first)):
        return None
    ready = (each.last_transition_time for each in status.conditions if each.type == STORE_READY)
    times = (status.attempt.admitted_at, status.attempt.cleared_at, *ready)
    return max((parse_timestamp(at) for at in times if at), default=0.0)


def awaits_store(status: WorkloadStatus) -> bool:
    return any(each.type == STORE_READY and each.status == "False" for each in status.conditions)


def awaiting_store(status: WorkloadStatus, cause: str, now: float) -> WorkloadStatus:
    message = f"waiting to start on {status.attempt.where}: its checkpoints must be fenced first, and {cause}"
    return with_condition(with_message(status, message), STORE_READY, False, "DatabaseUnavailable", cause, now)


def store_ready(status: WorkloadStatus, now: float) -> WorkloadStatus:
    status = with_message(status, f"starting on {status.attempt.where}")
    return with_condition(status, STORE_READY, True, "FenceRaised", "the store has recorded this attempt", now)
