"""The routes that suspend, resume, retry and requeue a job. A GET of each is its preview."""

from typing import Any

from django.http import HttpRequest
from ninja import Field, Router

from dashboard.core import actions
from dashboard.core.schemas import ActionResponse, ConfirmationBody
from dashboard.jobs.changes import requeue_action, resume_action, retry_action, suspend_action

router = Router()


class JobChangeBody(ConfirmationBody):
    uid: str = Field(default="", description="Refuse if the job of that name is no longer this one.")


class RequeueBody(JobChangeBody):
    priority: int | None = Field(default=None, strict=True, description="Left out, it stays as it is.")
    queue: str | None = Field(default=None, description="Left out, it stays as it is.")


_NO_BODY = JobChangeBody()


@router.get("/jobs/{namespace}/{name}/suspend", summary="What suspending a job would stop")
def preview_suspension(request: HttpRequest, namespace: str, name: str, uid: str = "") -> dict[str, Any]:
    return actions.plan(request, suspend_action(uid), f"{namespace}/{name}").preview.row()


@router.post(
    "/jobs/{namespace}/{name}/suspend", response=ActionResponse, summary="Have a job give up its GPUs and wait"
)
def suspend_job(request: HttpRequest, namespace: str, name: str, body: JobChangeBody = _NO_BODY) -> dict[str, Any]:
    return actions.act_for_api(request, suspend_action(body.uid), f"{namespace}/{name}", body)


@router.get("/jobs/{namespace}/{name}/resume", summary="What would become of a suspended job if it were resumed")
def preview_resumption(request: HttpRequest, namespace: str, name: str, uid: str = "") -> dict[str, Any]:
    return actions.plan(request, resume_action(uid), f"{namespace}/{name}").preview.row()


@router.post("/jobs/{namespace}/{name}/resume", response=ActionResponse, summary="Queue a suspended job again")
def resume_job(request: HttpRequest, namespace: str, name: str, body: JobChangeBody = _NO_BODY) -> dict[str, Any]:
    return actions.act_for_api(request, resume_action(body.uid), f"{namespace}/{name}", body)


@router.get("/jobs/{namespace}/{name}/retry", summary="Which indexes of an array a retry would run again")
def preview_retry(request: HttpRequest, namespace: str, name: str, uid: str = "") -> dict[str, Any]:
    return actions.plan(request, retry_action(uid), f"{namespace}/{name}").preview.row()


@router.post("/jobs/{namespace}/{name}/retry", response=ActionResponse, summary="Run an array's failed indexes again")
def retry_job(request: HttpRequest, namespace: str, name: str, body: JobChangeBody = _NO_BODY) -> dict[str, Any]:
    return actions.act_for_api(request, retry_action(body.uid), f"{namespace}/{name}", body)


@router.get("/jobs/{namespace}/{name}/requeue", summary="What would become of a job with another priority or queue")
def preview_requeue(
    request: HttpRequest,
    namespace: str,
    name: str,
    uid: str = "",
    priority: int | None = None,
    queue: str | None = None,
) -> dict[str, Any]:
    return actions.plan(request, requeue_action(uid, priority, queue), f"{namespace}/{name}").preview.row()


@router.post("/jobs/{namespace}/{name}/requeue", response=ActionResponse, summary="Change a job's priority or queue")
def requeue_job(request: HttpRequest, namespace: str, name: str, body: RequeueBody) -> dict[str, Any]:
    action = requeue_action(body.uid, body.priority, body.queue)
    return actions.act_for_api(request, action, f"{namespace}/{name}", body)
