"""A job as `gpuctl jobs` and the jobs feed show it. Its command and environment may hold secrets, and stay out."""

from typing import Any

from controllers.jobs.doubts import warnings
from controllers.jobs.types import GpuJob
from controllers.kube import names


def summary(job: GpuJob) -> dict[str, Any]:
    spec, status = job.spec, job.status
    return {
        "namespace": job.metadata.namespace,
        "name": job.name,
        "uid": job.metadata.uid,
        "phase": status.phase.value,
        "message": status.message,
        "warnings": list(warnings(spec)),
        "admitted": status.admitted,
        "workers": spec.workers,
        "gpus": spec.gpus,
        "sharing": spec.sharing and spec.sharing.value,
        "deviceClass": spec.device_class or None,
        "nodes": list(status.nodes) if status.admitted else [],
        "queue": job.queue,
        "priority": spec.priority,
        "image": spec.image,
        "epoch": status.epoch,
        "restarts": status.restarts,
        "maxRestarts": spec.max_restarts,
        "submittedBy": job.metadata.annotations.get(names.SUBMITTED_BY, ""),
        "createdAt": job.metadata.creation_timestamp,
        "finishedAt": status.completion_time,
    }
