"""What gpuctl shows of jobs. The console answers with the same, so both ways to a job give one output."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from controllers.actions.groups import find_workload
from controllers.actions.job_states import state_of
from controllers.actions.outcome import Refused
from controllers.api.gpugroup import GPU_GROUPS, GpuGroup, Workload, is_requeueable
from controllers.api.gpujob import GPU_JOBS, GpuJob
from controllers.api.workload import Attempt, Cause, Explanation, RingEstimate, Statement, WorkloadCondition
from controllers.failures.wording import describe_cause
from controllers.jobs.plausibility import warnings
from controllers.jobs.status import EndReason, stall_of
from controllers.jobs.summary import summarize
from controllers.kube.client import Client
from controllers.kube.errors import ApiError, NotFound

NOT_INSTALLED = "this cluster has no GpuJob resource yet: run `gpucloud up --kubeconfig FILE --install` once"
UNSEEN = "the scheduler has not looked at it yet; if that lasts, check that gpucloud is running"


def list_workloads(client: Client, namespace: str, warn: Callable[[str], object]) -> list[Workload]:
    """The GpuJobs and GpuGroups of a namespace, or of all if it is empty, by name, less the copies of arrays."""
    try:
        found: list[Workload] = [job for job in client.list(GPU_JOBS, namespace) if not job.array_name]
    except NotFound:
        raise Refused(NOT_INSTALLED) from None
    try:
        found += client.list(GPU_GROUPS, namespace)
    except NotFound:
        pass
    except ApiError as error:
        if error.code != 403:
            raise
        warn(f"batch Jobs and pod groups are left out: {error}")
    return sorted(found, key=lambda workload: (workload.metadata.namespace, _display_name(workload)))


def list_row(workload: Workload) -> dict[str, Any]:
    row: dict[str, Any] = msgspec.to_builtins(summarize(workload))
    return row | {"key": workload.id, "state": state_of(workload).value, "displayName": _display_name(workload)}


def _display_name(workload: Workload) -> str:
    """The name by which commands take this workload."""
    return workload.spec.source_name if isinstance(workload, GpuGroup) else workload.name


def require_workload(client: Client, key: str) -> Workload:
    if (workload := find_workload(client, key)) is None:
        raise Refused(f"there is no job or group {key}", 404)
    return workload


def without_log_text(workload: Workload) -> Workload:
    status = workload.status
    attempts = tuple(each.public for each in status.attempts)
    return replace(workload, status=replace(status, message=status.public_message, attempts=attempts))


def facts_of(workload: Workload, place: Statement | None = None) -> dict[str, Any]:
    """`place` is what has been worked out for a workload far back in line. Its message follows that of the status."""
    status = workload.status
    explanation = place.explanation if place else status.explanation or Explanation()
    kind = status.phase.value if status.finished else "Admitted"
    condition = next((each for each in status.conditions if each.type == kind), WorkloadCondition())
    stall = stall_of(status)
    ring = status.attempt.ring if status.admitted else None
    preemption = status.preemption
    summary = summarize(workload)
    return {
        "job": workload.id,
        "source": workload.spec.source if isinstance(workload, GpuGroup) else None,
        "requeueable": is_requeueable(workload),
        "queue": workload.queue,
        "phase": status.phase.value,
        "admitted": status.admitted,
        "reason": place.reason if place else condition.reason or None,
        "message": "; ".join(filter(None, [status.message, place.message if place else ""])) or UNSEEN,
        "stalledSince": stall and stall.last_transition_time,
        "blocker": explanation.blocker or None,
        "warnings": list(warnings(workload.spec)) if isinstance(workload, GpuJob) else [],
        "position": explanation.position or None,
        "remedy": explanation.remedy or None,
        "startsAt": explanation.starts_at,
        "basis": explanation.basis or None,
        "nodes": list(status.nodes) if status.admitted else [],
        "preemption": preemption
        and {
            "victims": [victim.id for victim in preemption.victims],
            "graceSeconds": preemption.grace_seconds,
            "noticedAt": preemption.noticed_at,
        },
        "ring": ring and {key: getattr(ring, name) for name, key in _RING_FIELDS},
        "failure": _failure(status.attempts),
        "array": msgspec.to_builtins(summary.array),
        "idle": msgspec.to_builtins(summary.idle),
        "keptUntil": summary.kept_until,
        "timeLimitSeconds": summary.time_limit_seconds,
        "endsBy": summary.ends_by,
    }


def _failure(attempts: Sequence[Attempt]) -> dict[str, Any] | None:
    """The last attempt that has ended, unless it succeeded or was suspended."""
    last = next((each for each in reversed(attempts) if each.ended_at), None)
    if last is None or last.reason in (EndReason.SUCCEEDED, EndReason.SUSPENDED):
        return None
    cause = last.cause or Cause()
    return {
        "epoch": last.epoch,
        "reason": last.reason,
        "message": describe_cause(last, with_log_text=True),
        "kind": cause.kind or None,
        "culprit": msgspec.to_builtins(last.culprit),
        "evidence": msgspec.to_builtins(cause.evidence),
        "excerpt": cause.excerpt or None,
    }


_RING_FIELDS = list(zip(RingEstimate.__struct_fields__, RingEstimate.__struct_encode_fields__, strict=True))
