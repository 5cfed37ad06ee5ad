"""Asks a worker to predict what the scheduler would do. The web process has no caches to work that out from."""

from typing import Any

import msgspec
from django.conf import settings
from msgspec.structs import replace

from controllers.actions.outcome import Refused
from controllers.api.gpujob import GpuJob
from controllers.api.workload import Statement
from dashboard import celery
from dashboard.core.worker_calls import NO_ANSWER, WorkerCall


def predict_job(job: GpuJob, *, exists: bool = False) -> dict[str, Any]:
    """A job that `exists` keeps its age, and so its place in line."""
    created = job.metadata.creation_timestamp if exists else None
    # The command and the environment may hold secrets, and have no bearing on placement.
    stripped = GpuJob(
        replace(job.metadata, creation_timestamp=created, annotations={}),
        job.status,
        spec=replace(job.spec, command=(), args=(), env=()),
    )
    return _ask(celery.preview_job, msgspec.to_builtins(stripped))


def predict_queue_change(name: str, spec: dict[str, Any] | None) -> dict[str, Any]:
    return _ask(celery.preview_queue, name, spec)


def find_place(identity: str) -> Statement | None:
    """Where a workload stands and why it waits. None if it no longer does."""
    found = _ask(celery.find_place, identity)["place"]
    return msgspec.convert(found, Statement) if found else None


def _ask(task: Any, *arguments: Any) -> dict[str, Any]:
    reply = WorkerCall(task, *arguments).reply(settings.PREVIEW_SECONDS)
    if "problem" in reply:
        raise Refused(reply["problem"], NO_ANSWER)
    return reply
