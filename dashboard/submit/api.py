"""The routes of what a submitter may choose from, and of job templates."""

from dataclasses import asdict
from typing import Any

from django.http import HttpRequest
from ninja import Field, Router, Status

from controllers.kube.clock import format_timestamp
from dashboard.core.schemas import ActionResponse, StrictSchema
from dashboard.models import JobTemplate
from dashboard.submit import job_templates
from dashboard.submit.choices import NamespaceChoices, namespaces_for
from dashboard.submit.permissions import require_submitter, require_submitter_in

router = Router()


class NewTemplateBody(StrictSchema):
    namespace: str
    name: str
    description: str = Field(default="", max_length=200)
    manifest: dict[str, Any] = Field(description="A GpuJob, which may be unfinished. Its name is not kept.")


class TemplateVersionBody(StrictSchema):
    version: int | None = Field(default=None, description="Refuse if the template is no longer at this version.")


class TemplateBody(TemplateVersionBody):
    description: str | None = Field(default=None, max_length=200)
    manifest: dict[str, Any]


@router.get("/namespaces", summary="The namespaces in which you may submit")
def list_namespaces(request: HttpRequest) -> dict[str, Any]:
    return asdict(namespaces_for(require_submitter(request)))


@router.get("/namespaces/{namespace}/choices", summary="The queues, volumes, Secrets and more that a job there may use")
def list_choices(request: HttpRequest, namespace: str) -> dict[str, Any]:
    require_submitter_in(request, namespace)
    return {name: asdict(each) for name, each in NamespaceChoices(namespace).all().items()}


@router.get("/templates", summary="The job templates of the namespaces in which you may submit")
def list_templates(request: HttpRequest, namespace: str = "") -> dict[str, Any]:
    require_submitter(request)
    return {
        "templates": [_row(each) for each in job_templates.templates_for(request, namespace).defer("manifest_json")]
    }


@router.post("/templates", response={201: ActionResponse}, summary="Save a new job template")
def create_template(request: HttpRequest, body: NewTemplateBody) -> Status[dict[str, Any]]:
    return Status(
        201, asdict(job_templates.create(request, body.namespace, body.name, body.description, body.manifest))
    )


@router.get("/templates/{namespace}/{name}", summary="A job template, with its manifest")
def get_template(request: HttpRequest, namespace: str, name: str) -> dict[str, Any]:
    template = job_templates.find(request, namespace, name)
    return _row(template) | {"manifest": job_templates.manifest_of(template)}


@router.post("/templates/{namespace}/{name}", response=ActionResponse, summary="Replace a job template's manifest")
def update_template(request: HttpRequest, namespace: str, name: str, body: TemplateBody) -> dict[str, Any]:
    template = job_templates.find(request, namespace, name)
    return asdict(job_templates.update(request, template, body.version, body.description, body.manifest))


@router.post("/templates/{namespace}/{name}/delete", response=ActionResponse, summary="Delete a job template")
def delete_template(
    request: HttpRequest,
    namespace: str,
    name: str,
    body: TemplateVersionBody = TemplateVersionBody(),  # noqa: B008
) -> dict[str, Any]:
    return asdict(job_templates.delete(request, job_templates.find(request, namespace, name), body.version))


def _row(template: JobTemplate) -> dict[str, Any]:
    return {
        "namespace": template.namespace,
        "name": template.name,
        "description": template.description,
        "version": template.version,
        "savedBy": template.saved_by,
        "savedAt": format_timestamp(template.saved_at.timestamp()),
    }
