"""Saving, finding and deleting job templates. Only those who may submit in a namespace know of its templates."""

from typing import Any

import msgspec
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.http import HttpRequest

from controllers.actions.outcome import ActionOutcome, Refused
from controllers.api import names
from controllers.api.gpujob import SPEC_FIELDS
from controllers.util.problem import Problem
from controllers.util.words import some
from dashboard.auth.access import rights_of
from dashboard.core import audit
from dashboard.models import JobTemplate
from dashboard.submit.drafts import Draft, as_draft, empty_draft
from dashboard.submit.permissions import require_submitter_in

MOST_TEMPLATES = 100  # of one namespace
MOST_BYTES = 64 * 1024


def templates_for(request: HttpRequest, namespace: str = "") -> QuerySet[JobTemplate]:
    """The templates of one namespace, or of all in which the caller may submit."""
    found = JobTemplate.objects.order_by("namespace", "name")
    if namespace:
        require_submitter_in(request, namespace)
        return found.filter(namespace=namespace)
    rights = rights_of(request.user)
    return found if rights.operates else found.filter(namespace__in=rights.namespaces)


def find(request: HttpRequest, namespace: str, name: str) -> JobTemplate:
    require_submitter_in(request, namespace)
    own = templates_for(request, namespace)
    if found := own.filter(name=audit.storable(name)).first():
        return found
    others = some(list(own.values_list("name", flat=True)), 10)
    raise Refused(f"{namespace} has no template called {name}; it has {others or 'none'}", 404)


def manifest_of(template: JobTemplate) -> Draft:
    manifest: Draft = msgspec.json.decode(template.manifest_json)
    return manifest


def create(request: HttpRequest, namespace: str, name: str, description: str, manifest: Any) -> ActionOutcome:
    require_submitter_in(request, namespace)
    if not names.is_namespace_name(name):
        rule = "must be at most 63 lower-case letters, digits and '-', with a letter or digit at each end"
        raise Refused([Problem("name", rule)])
    template = JobTemplate(namespace=namespace, name=name, **_content(request, description, manifest))
    try:
        with transaction.atomic():
            template.save()
            if templates_for(request, namespace).count() > MOST_TEMPLATES:
                raise Refused(f"{namespace} already has {MOST_TEMPLATES} templates; delete one first", 409)
            return _audited(request, "add", template, "saved", None, _state(template))
    except IntegrityError:
        raise Refused([Problem("name", f"{namespace} already has a template called {name}")], 409) from None


@transaction.atomic
def update(
    request: HttpRequest, template: JobTemplate, version: int | None, description: str | None, manifest: Any
) -> ActionOutcome:
    """With a `version`, it is refused if somebody has saved the template since."""
    template = _locked(template, version)
    before = _state(template)
    content = _content(request, template.description if description is None else description, manifest)
    vars(template).update(content, version=template.version + 1)
    template.save()
    return _audited(request, "change", template, "saved", before, _state(template))


@transaction.atomic
def delete(request: HttpRequest, template: JobTemplate, version: int | None) -> ActionOutcome:
    template = _locked(template, version)
    template.delete()
    return _audited(request, "delete", template, "deleted", _state(template), None)


def _locked(template: JobTemplate, version: int | None) -> JobTemplate:
    current = JobTemplate.objects.select_for_update().filter(pk=template.pk).first()
    if current is None:
        raise Refused(f"the template {template} has just been deleted", 404)
    if version not in (None, current.version):
        raise Refused(f"{current.saved_by} has saved the template {template} since you read it", 409)
    return current


def _content(request: HttpRequest, description: str, manifest: Any) -> dict[str, str]:
    draft = as_draft(manifest)
    if unknown := sorted(draft["spec"].keys() - SPEC_FIELDS.keys()):
        raise Refused([Problem(f"spec.{field}", "is not a field of a GpuJob") for field in unknown])
    given = draft["metadata"]
    annotations = {key: text for key, text in (given.get("annotations") or {}).items() if key != names.SUBMITTED_BY}
    metadata = {
        field: value for field, value in (("labels", given.get("labels")), ("annotations", annotations)) if value
    }
    spec = {field: value for field, value in draft["spec"].items() if value is not None}
    encoded = msgspec.json.encode(empty_draft() | {"metadata": metadata, "spec": spec})
    if len(encoded) > MOST_BYTES:
        raise Refused(f"a template can be {MOST_BYTES // 1024} KiB at most", 413)
    saved_by = request.user.get_username()
    return {"description": audit.storable(description), "manifest_json": encoded.decode(), "saved_by": saved_by}


def _state(template: JobTemplate) -> dict[str, Any]:
    return {"description": template.description, "version": template.version, "manifest": manifest_of(template)}


def _audited(
    request: HttpRequest, verb: str, template: JobTemplate, done: str, before: Draft | None, after: Draft | None
) -> ActionOutcome:
    outcome = ActionOutcome(str(template), f"the template {template} is {done}", before, after)
    audit.record(audit.actor_of(request), f"{verb} template", outcome)
    return outcome
