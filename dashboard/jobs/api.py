"""The routes that submit, preview, list, read, run again and cancel jobs."""

from dataclasses import asdict
from typing import Annotated, Any

import msgspec
from django.conf import settings
from django.http import HttpRequest
from ninja import Field, Query, Router, Status

from controllers.actions import job_reports
from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.api.gpugroup import Workload
from controllers.util.problem import Problem
from dashboard.auth.access import Rights, rights_of
from dashboard.core import actions
from dashboard.core.schemas import ActionResponse, ConfirmationBody
from dashboard.history.current import find_job, require_job
from dashboard.history.listing import JobFilter, search
from dashboard.jobs import array_api, change_api, places
from dashboard.jobs.actions import Submission, cancel_action
from dashboard.jobs.copies import rerun_action
from dashboard.jobs.history_rows import detail_row, list_rows

_TAKES_MANIFEST = {"requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}}

router = Router()
router.add_router("", array_api.router)
router.add_router("", change_api.router)


class JobCancelBody(ConfirmationBody):
    uid: str = Field(default="", description="Refuse if the job of that name is no longer this one.")


class RerunBody(ConfirmationBody):
    uid: str = Field(default="", description="Copy this job of that name, and not the newest.")
    name: str = Field(default="", description="The copy's name. The default is NAME-run2, or the next that is free.")
    take_over: bool = Field(default=False, alias="takeOver", description="Resume from the job's checkpoint.")


@router.get("/jobs", summary="Jobs of the present and the past, the unfinished ones first")
def list_jobs(request: HttpRequest, wanted: Query[JobFilter]) -> dict[str, Any]:
    records, cursor = search(wanted, request.user.get_username())
    rows = list_rows(records, rights_of(request.user).reads_logs_in)
    return {"jobs": rows, "next": cursor, "historyDays": settings.HISTORY_DAYS}


@router.get("/jobs/current", summary="The jobs that the cluster has now, as `gpuctl jobs` lists them")
def current_jobs(request: HttpRequest, namespace: str = "") -> dict[str, Any]:
    if namespace and not names.is_namespace_name(namespace):
        raise Refused([Problem("namespace", "is not a valid namespace name")])
    notes: list[str] = []
    with actions.kube_client() as client:
        found = job_reports.list_workloads(client, namespace, notes.append)
    rights = rights_of(request.user)
    return {"jobs": [job_reports.list_row(_readable(each, rights)) for each in found], "notes": notes}


@router.get("/jobs/{namespace}/{name}/why", summary="Why a job waits and until when, or why it failed")
def why(request: HttpRequest, namespace: str, name: str) -> dict[str, Any]:
    with actions.kube_client() as client:
        workload = job_reports.require_workload(client, f"{namespace}/{name}")
    place = places.place_of(workload) if workload.status.far_back else None
    return job_reports.facts_of(_readable(workload, rights_of(request.user)), place)


@router.get("/jobs/{namespace}/{name}", summary="A job with its manifest and all its attempts, deleted or not")
def get_job(request: HttpRequest, namespace: str, name: str, uid: str = "") -> dict[str, Any]:
    actions.require_namespace(request, namespace)
    return detail_row(require_job(namespace, name, uid), rights_of(request.user).reads_logs_in)


@router.get("/jobs/{namespace}/{name}/record", summary="As much of a job as the caller may read, or null")
def job_record(request: HttpRequest, namespace: str, name: str, uid: str = "") -> dict[str, Any]:
    job = find_job(namespace, name, uid)
    return {"job": job and detail_row(job, rights_of(request.user).reads_logs_in)}


@router.get("/jobs/{namespace}/{name}/rerun", summary="What running a job again would do")
def preview_rerun(
    request: HttpRequest,
    namespace: str,
    name: str,
    uid: str = "",
    copy_name: Annotated[str, Query(alias="name")] = "",
    take_over: Annotated[bool, Query(alias="takeOver")] = False,
) -> dict[str, Any]:
    action = rerun_action(request, uid, copy_name, take_over=take_over)
    return actions.preview(request, action, f"{namespace}/{name}").row()


@router.post("/jobs/{namespace}/{name}/rerun", response=ActionResponse, summary="Submit a copy of a job")
def rerun(request: HttpRequest, namespace: str, name: str, body: RerunBody = RerunBody()) -> dict[str, Any]:  # noqa: B008
    action = rerun_action(request, body.uid, body.name, take_over=body.take_over)
    return actions.act_for_api(request, action, f"{namespace}/{name}", body)


@router.post("/jobs", response={201: ActionResponse}, summary="Submit a GpuJob manifest", openapi_extra=_TAKES_MANIFEST)
def submit(request: HttpRequest, digest: str = "") -> Status[dict[str, Any]]:
    return Status(201, asdict(Submission(request, _decode_body(request)).submit(digest)))


@router.post("/previews/job", summary="What would become of a GpuJob manifest", openapi_extra=_TAKES_MANIFEST)
def preview_job(request: HttpRequest) -> dict[str, Any]:
    return Submission(request, _decode_body(request)).preview()


@router.post("/jobs/{namespace}/{name}/cancel", response=ActionResponse, summary="Stop a job and delete it")
def cancel(request: HttpRequest, namespace: str, name: str, body: JobCancelBody = JobCancelBody()) -> dict[str, Any]:  # noqa: B008
    return actions.act_for_api(request, cancel_action(body.uid), f"{namespace}/{name}", body)


def _readable(workload: Workload, rights: Rights) -> Workload:
    return workload if rights.reads_logs_in(workload.metadata.namespace) else job_reports.without_log_text(workload)


def _decode_body(request: HttpRequest) -> Any:
    try:
        return msgspec.json.decode(request.body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refused(f"the body is not valid JSON: {error}") from None
