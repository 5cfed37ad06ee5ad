"""A workload as `gpuctl jobs -o json` shows it. The jobs feed's row extends this, so a field added here is in both.

A job's command and environment may hold secrets, and must stay out.
"""

import msgspec

from controllers.api import names
from controllers.api.arrays import ArraySpec, ArrayStatus
from controllers.api.gpugroup import GpuGroup, Workload
from controllers.api.gpujob import GpuJob
from controllers.api.idle import IdleNotice, kept_until, notice_of
from controllers.jobs.plausibility import warnings
from controllers.jobs.status import stall_of
from controllers.jobs.time_limits import deadline_of, limit_in_force
from controllers.kube.clock import format_timestamp
from controllers.nvidia.names import GPU_RESOURCE


class ArraySummary(msgspec.Struct, rename="camel", gc=False):
    """An array's spec and status. Each set of indexes is the text of an IndexSet."""

    count: int
    parallelism: int | None
    succeeded: str
    failed: str
    active: str
    running: str
    last_failure: str


class JobSummary(msgspec.Struct, rename="camel", gc=False):
    namespace: str
    name: str
    uid: str
    phase: str
    message: str
    admitted: bool
    stalled_since: str | None
    workers: int
    kind: str
    source: str  # what a group stands for
    warnings: list[str]
    gpus: int  # of each worker, or of a group's largest
    sharing: str | None
    device_class: str | None
    image: str
    nodes: list[str]
    queue: str
    priority: int
    epoch: int
    restarts: int
    max_restarts: int
    submitted_by: str
    created_at: str | None
    finished_at: str | None
    suspended: bool
    after: list[str]
    array: ArraySummary | None
    array_name: str | None  # of the array that it is a copy of
    array_index: int | None
    idle: IdleNotice | None  # its warning about idle GPUs, or the reason that it was suspended for them
    kept_until: str | None
    time_limit_seconds: int | None  # its own, or once it is admitted its queue's if that is tighter
    ends_by: str | None  # when that limit ends it


def summarize(workload: Workload) -> JobSummary:
    status = workload.status
    job = workload.spec if isinstance(workload, GpuJob) else None
    stall = stall_of(status)
    kept = kept_until(workload) if isinstance(workload, GpuJob) else 0
    return JobSummary(
        namespace=workload.metadata.namespace,
        name=workload.name,
        uid=workload.metadata.uid,
        phase=status.phase.value,
        message=status.message,
        admitted=status.admitted,
        stalled_since=stall.last_transition_time if stall else None,
        workers=workload.spec.workers,
        kind="GpuJob" if job else "GpuGroup",
        source=workload.spec.source if isinstance(workload, GpuGroup) else "",
        warnings=list(warnings(job)) if job else [],
        gpus=workload.spec.gpus if isinstance(workload, GpuJob) else workload.spec.largest_request.get(GPU_RESOURCE, 0),
        sharing=job.sharing.value if job and job.sharing else None,
        device_class=job.device_class if job and job.device_class else None,
        image=job.image if job else "",
        nodes=list(status.nodes) if status.admitted else [],
        queue=workload.queue,
        priority=workload.spec.priority,
        epoch=status.epoch,
        restarts=status.restarts,
        max_restarts=workload.spec.max_restarts,
        submitted_by=workload.metadata.annotations.get(names.SUBMITTED_BY, ""),
        created_at=workload.metadata.creation_timestamp,
        finished_at=status.completion_time,
        suspended=bool(job and job.suspend),
        after=list(job.after) if job else [],
        array=_array_summary(job.array, status.array or ArrayStatus()) if job and job.array else None,
        array_name=workload.array_name or None if isinstance(workload, GpuJob) else None,
        array_index=workload.array_index if isinstance(workload, GpuJob) else None,
        idle=notice_of(workload) if isinstance(workload, GpuJob) else None,
        kept_until=format_timestamp(kept) if kept else None,
        time_limit_seconds=limit_in_force(workload),
        ends_by=format_timestamp(ends) if not workload.over and (ends := deadline_of(workload)) else None,
    )


def _array_summary(spec: ArraySpec, status: ArrayStatus) -> ArraySummary:
    return ArraySummary(
        spec.count,
        spec.parallelism,
        status.succeeded,
        status.failed,
        status.active,
        status.running,
        status.last_failure,
    )
