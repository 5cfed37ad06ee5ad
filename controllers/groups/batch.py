"""Reads a batch Job's fields, and builds the patches that we make to one: adopt, resume, suspend and time out."""

from typing import Any

from controllers.api import names
from controllers.groups.conventions import GATE, KUEUE_QUEUE
from controllers.groups.objects import BatchJob
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.kube.objects import condition

Patch = dict[str, Any]


def is_adopted(job: BatchJob) -> bool:
    template = job.spec.template
    return GATE in template.spec.scheduling_gates and names.BATCH_JOB in template.metadata.annotations


def is_resumed(job: BatchJob) -> bool:
    """Whether our last patch resumed the Job. If it is suspended all the same, somebody else suspended it."""
    return job.metadata.annotations.get(names.RESUMED) == job.metadata.uid


def has_timed_out(job: BatchJob) -> bool:
    return names.TIMED_OUT in job.metadata.annotations and job.spec.active_deadline_seconds == 1


def refusal(job: BatchJob) -> str:
    """Why a labelled Job cannot be adopted; empty if it can."""
    if not job.spec.suspend:
        return "it is already running; create it with spec.suspend: true"
    if job.status.start_time:
        return "it has run before, so its template can no longer take a scheduling gate"
    if job.owner and job.owner.kind != "CronJob":
        return f"its {job.owner.kind} decides when it is suspended; give its pods the gate {names.GATE} instead"
    if KUEUE_QUEUE in job.metadata.labels:
        return f"it also has the label {KUEUE_QUEUE}, and two queues cannot both decide when it runs"
    if job.spec.template.spec.node_name:
        return "its template names a node"
    return ""


def outcome(job: BatchJob) -> AttemptEnd | None:
    # The second of each pair comes first, while the Job controller still deletes the remaining pods.
    for kinds, reason in (
        (("Complete", "SuccessCriteriaMet"), EndReason.SUCCEEDED),
        (("Failed", "FailureTarget"), EndReason.WORKER_FAILED),
    ):
        for kind in kinds:
            if (found := condition(job.status.conditions, kind)).status == "True":
                if found.reason == EndReason.DEADLINE and has_timed_out(job):
                    return AttemptEnd(EndReason.DEADLINE, job.metadata.annotations[names.TIMED_OUT])
                return AttemptEnd(reason, found.message or f"the Job is {kinds[0]}")
    return None


def declared_size(job: BatchJob) -> int:
    spec = job.spec
    return spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)


def next_size(job: BatchJob) -> int:
    """How many pods the Job controller would create if the Job were resumed now."""
    if job.spec.completions is None:
        return job.spec.parallelism
    spans = [span.split("-") for span in job.status.failed_indexes.split(",") if span]
    given_up = sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
    return max(0, min(job.spec.parallelism, job.spec.completions - job.status.succeeded - given_up))


def most_at_once(job: BatchJob) -> int:
    """The most pods that the Job can have at one time from now on. A work queue gets no new ones after a success."""
    return 0 if job.spec.completions is None and job.status.succeeded else next_size(job)


def adopt(job: BatchJob) -> Patch:
    gates = [gate for gate in job.spec.template.spec.scheduling_gates if gate != GATE]
    template = {"metadata": {"annotations": {names.BATCH_JOB: "true"}}, "spec": {"schedulingGates": [*gates, GATE]}}
    return {"metadata": {"resourceVersion": job.metadata.resource_version}, "spec": {"template": template}}


def resume(job: BatchJob) -> Patch:
    return _suspension_patch(job, False, job.metadata.uid)


def suspend(job: BatchJob) -> Patch:
    return _suspension_patch(job, True, None)


def time_out(job: BatchJob, why: str) -> Patch:
    """With a deadline in the past, the Job controller fails the Job and deletes its pods."""
    metadata = {"resourceVersion": job.metadata.resource_version, "annotations": {names.TIMED_OUT: why}}
    return {"metadata": metadata, "spec": {"activeDeadlineSeconds": 1}}


def _suspension_patch(job: BatchJob, suspended: bool, resumed: str | None) -> Patch:
    metadata = {"resourceVersion": job.metadata.resource_version, "annotations": {names.RESUMED: resumed}}
    return {"metadata": metadata, "spec": {"suspend": suspended}}
