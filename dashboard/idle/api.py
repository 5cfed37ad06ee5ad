"""The routes that keep a job, warn its owner of idle GPUs, and suspend it for them. A GET of each is its preview."""

from typing import Annotated, Any

from django.http import HttpRequest
from ninja import Field, Router

from dashboard.core import actions
from dashboard.core.schemas import ActionResponse
from dashboard.idle.actions import keep_action, suspend_action, warn_action
from dashboard.jobs.change_api import JobChangeBody

router = Router()


class KeepBody(JobChangeBody):
    duration: str | Annotated[int, Field(strict=True)] | None = Field(
        default=None, description="Such as `4h`, or seconds. Left out, it is 4 hours, or less if the queue says so."
    )


_NO_BODY = KeepBody()


@router.get("/jobs/{namespace}/{name}/keep", summary="What keeping a job with idle GPUs would do")
def preview_keep(request: HttpRequest, namespace: str, name: str, uid: str = "", duration: str = "") -> dict[str, Any]:
    return actions.plan(request, keep_action(request, uid, duration), f"{namespace}/{name}").preview.row()


@router.post("/jobs/{namespace}/{name}/keep", response=ActionResponse, summary="Hold the idle policy off a job")
def keep_job(request: HttpRequest, namespace: str, name: str, body: KeepBody = _NO_BODY) -> dict[str, Any]:
    return actions.act_for_api(request, keep_action(request, body.uid, body.duration), f"{namespace}/{name}", body)


@router.get("/jobs/{namespace}/{name}/warn-idle", summary="Who would be told of a job's idle GPUs")
def preview_idle_warning(request: HttpRequest, namespace: str, name: str, uid: str = "") -> dict[str, Any]:
    return actions.plan(request, warn_action(uid), f"{namespace}/{name}").preview.row()


@router.post("/jobs/{namespace}/{name}/warn-idle", response=ActionResponse, summary="Warn an idle job's owner")
def warn_idle_job(request: HttpRequest, namespace: str, name: str, body: JobChangeBody = _NO_BODY) -> dict[str, Any]:
    return actions.act_for_api(request, warn_action(body.uid), f"{namespace}/{name}", body)


@router.get("/jobs/{namespace}/{name}/suspend-idle", summary="What suspending an idle job would stop")
def preview_idle_suspension(request: HttpRequest, namespace: str, name: str, uid: str = "") -> dict[str, Any]:
    return actions.plan(request, suspend_action(uid), f"{namespace}/{name}").preview.row()


@router.post(
    "/jobs/{namespace}/{name}/suspend-idle", response=ActionResponse, summary="Suspend an idle job, and say why"
)
def suspend_idle_job(request: HttpRequest, namespace: str, name: str, body: JobChangeBody = _NO_BODY) -> dict[str, Any]:
    return actions.act_for_api(request, suspend_action(body.uid), f"{namespace}/{name}", body)
