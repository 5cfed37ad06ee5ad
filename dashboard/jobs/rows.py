"""The row of the `jobs` feed: a GpuJob, or a GpuGroup that stands for a batch Job or for gated pods."""

from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import asdict, replace

from controllers.actions.job_states import JobState, state_of
from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GpuJob
from controllers.api.workload import Attempt, WorkloadCondition, WorkloadPhase, WorkloadStatus
from controllers.jobs.summary import JobSummary, summarize
from controllers.nvidia.hardware import is_gpu_resource
from controllers.nvidia.names import GPU_RESOURCE
from dashboard.feeds.registry import Row


class ExplanationRow(Row):
    position: int
    remedy: str
    starts_at: str | None
    basis: str
    blocker: str | None


class PreemptionRow(Row):
    victims: list[str]
    grace_seconds: int
    noticed_at: str | None


class JobRow(JobSummary):
    """All that `gpuctl jobs` shows, and what only the pages need."""

    requeueable: bool
    total_gpus: int
    other_gpus: dict[str, int | float | str]  # shares and slices, by resource name
    gpu_model: str
    gpu_memory: str
    required: str  # the label of a topology level
    preferred: str
    succeeded_ranks: Sequence[int]
    attempts: Sequence[Attempt]
    reason: str
    stopping: bool
    explanation: ExplanationRow | None
    preemption: PreemptionRow | None
    colour: int | None
    held: bool  # until the jobs in `after` have succeeded
    code: str
    array_uid: str | None  # of the array that it is a copy of


class JobTotals(Row):
    """The `jobs` row of the `summary` feed."""

    waiting: int = 0
    starting: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    held: int = 0
    suspended: int = 0


def job_row(workload: Workload, colour: int | None = None) -> JobRow:
    status = workload.status
    topology = workload.spec.topology
    job = workload.spec if isinstance(workload, GpuJob) else None
    admission = status.condition("Admitted") or WorkloadCondition()
    # Also an array, and a job that is held or suspended, although the scheduler has none of those in line.
    waits = not (workload.over or status.admitted or status.nodes)
    return JobRow(
        **asdict(summarize(workload)),
        requeueable=isinstance(workload, GpuJob) or workload.spec.requeueable,
        total_gpus=total_gpus(workload),
        other_gpus=_other_gpus(workload),
        gpu_model=job.gpu_model if job else "",
        gpu_memory=str(job.gpu_memory or "") if job else "",
        required=topology.required if topology else "",
        preferred=topology.preferred if topology else "",
        succeeded_ranks=status.succeeded_ranks,
        attempts=[_with_output_in_message(attempt) for attempt in status.attempts],
        reason=admission.reason if waits else "",
        stopping=bool(status.nodes) and not (status.admitted or status.finished),
        explanation=_explanation_row(status) if waits else None,
        preemption=_preemption_row(status),
        colour=colour,
        held=state_of(workload) is JobState.HELD,
        code=job.code if job else "",
        array_uid=workload.owner.uid if workload.owner and array_of(workload) else None,
    )


def array_of(workload: Workload | None) -> str:
    """The key of the array that the workload is a copy of, or an empty string."""
    return workload.array_key if isinstance(workload, GpuJob) else ""


def total_gpus(workload: Workload) -> int:
    if isinstance(workload, GpuJob):
        return workload.spec.workers * workload.spec.gpus
    return sum(pod_set.count * pod_set.request.get(GPU_RESOURCE, 0) for pod_set in workload.spec.sets)


def _with_output_in_message(attempt: Attempt) -> Attempt:
    """In a row, a worker's last line is only ever at the end of the message, from which `redact_row` removes it."""
    if not attempt.output:
        return attempt
    return replace(attempt, message=f"{attempt.message}: {attempt.output}", summary=attempt.message, output="")


def _other_gpus(workload: Workload) -> dict[str, int | float | str]:
    if isinstance(workload, GpuJob):
        return {name: units for name, units in workload.spec.resources.items() if is_gpu_resource(name)}
    request = workload.spec.largest_request
    return {name: units for name, units in request.items() if is_gpu_resource(name) and name != GPU_RESOURCE}


def _explanation_row(status: WorkloadStatus) -> ExplanationRow | None:
    if not (explanation := status.explanation):
        return None
    return ExplanationRow(
        position=explanation.position,
        remedy=explanation.remedy,
        starts_at=explanation.starts_at,
        basis=explanation.basis,
        blocker=explanation.blocker or None,
    )


def _preemption_row(status: WorkloadStatus) -> PreemptionRow | None:
    if not (preemption := status.preemption):
        return None
    return PreemptionRow(
        victims=[victim.id for victim in preemption.victims],
        grace_seconds=preemption.grace_seconds,
        noticed_at=preemption.noticed_at,
    )


class _Position(msgspec.Struct):
    position: int = 0


class _Standing(msgspec.Struct, rename="camel"):
    admitted: bool = False
    stopping: bool = False
    phase: str = ""
    created_at: str | None = None
    finished_at: str | None = None
    explanation: _Position | None = None


def rank_in_brief(row: bytes) -> tuple[bool, str] | None:
    """None for a job that holds nodes or is near the head of its queue. Then come the unfinished, the newest first."""
    job = msgspec.json.decode(row, type=_Standing)
    if job.finished_at:
        return False, job.finished_at
    if (
        job.admitted
        or job.stopping
        or job.phase == WorkloadPhase.RUNNING
        or (job.explanation and job.explanation.position)
    ):
        return None
    return True, job.created_at or ""


class JobCounter:
    """Keeps the `JobTotals`. An array counts as one job, and its copies do not count."""

    def __init__(self) -> None:
        self._states: dict[str, str] = {}  # by id
        self._counts = Counter[str]()

    def update(self, workloads: Mapping[str, Workload | None]) -> None:
        """Count these workloads as they are now. None stands for one that has gone."""
        for key, workload in workloads.items():
            if state := self._states.pop(key, None):
                self._counts[state] -= 1
            if workload and not array_of(workload):
                state = self._states[key] = _state(workload)
                self._counts[state] += 1

    def totals(self) -> JobTotals:
        return JobTotals(**self._counts)


def _state(workload: Workload) -> str:
    status = workload.status
    if (state := state_of(workload)) in (JobState.HELD, JobState.SUSPENDED):
        return state.value.lower()
    if status.phase is WorkloadPhase.PENDING:
        return "starting" if status.admitted else "waiting"
    return status.phase.value.lower()
