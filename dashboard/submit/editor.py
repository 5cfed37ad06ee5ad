"""Chooses which view of a job the submit page shows, and carries the job from one view to the other."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, QueryDict
from django.template.loader import render_to_string

from controllers.actions.job_copies import as_yaml
from controllers.actions.outcome import Refused
from controllers.api import names
from dashboard.auth.access import rights_of
from dashboard.core import connections
from dashboard.jobs.copies import editable_copy
from dashboard.jobs.forms import JobForm, ManifestForm
from dashboard.submit import job_templates
from dashboard.submit.drafts import Draft, as_draft

Editor = JobForm | ManifestForm


def opened(request: HttpRequest) -> Editor:
    """What the address asks for: an empty job, a `copy` of one or a `template`, and with `manifest` as YAML."""
    asked = request.GET
    as_text = "manifest" in asked
    try:
        if "copy" in asked:
            text = editable_copy(
                request, asked["copy"], asked.get("uid", ""), take_over=asked.get("takeOver") == "true"
            )
        else:
            text = _template(request, asked["template"], "") if "template" in asked else ""
        return _showing(request, text, as_text=as_text)
    except Refused as refused:
        messages.error(request, f"Nothing was copied: {refused}.")
        return _showing(request, "", as_text=as_text)


def posted(request: HttpRequest, data: QueryDict, *, unfinished: bool = False) -> Editor:
    if "manifest" in data:
        return ManifestForm(data)
    try:
        return _job_form(request, data, unfinished=unfinished)
    except Refused:  # only the YAML view can say what is wrong with the base
        return ManifestForm({"manifest": data.get("base", "")})


def redrawn(request: HttpRequest) -> dict[str, Any]:
    """The posted job, or its `template`, in the `view` that is asked for: as `html`, and as a `manifest`.

    A job that cannot be read stays in its own view, with its mistakes marked, and has no manifest.
    """
    asked = request.POST
    as_text = asked.get("view") == "yaml"
    form = posted(request, asked, unfinished=True)
    if "template" in asked:
        try:
            form = _showing(request, _template(request, asked["template"], asked.get("name", "")), as_text=as_text)
        except Refused as refused:
            return {"error": str(refused)}
    elif "manifest" in asked and not asked["manifest"].strip():
        form = _showing(request, "", as_text=as_text)
    elif form.is_valid():
        try:
            shown = _showing(request, form.text(), as_text=as_text)
            return _drawn(request, shown, as_draft(form.document()))
        except Refused as refused:
            form.add_refusal(refused)
    return _drawn(request, form, None)


def _drawn(request: HttpRequest, form: Editor, manifest: Draft | None) -> dict[str, Any]:
    context = {"form": form, "failure": "Mend this first. Nothing that you typed has been lost."}
    return {"html": render_to_string("submit/editor.html", context, request), "manifest": manifest}


def _showing(request: HttpRequest, text: str, *, as_text: bool) -> Editor:
    return ManifestForm(initial={"manifest": text}) if as_text else _job_form(request, None, base=text)


def _job_form(request: HttpRequest, data: QueryDict | None, **options: Any) -> JobForm:
    label = connections.hub().rows("summary").get("cluster", {}).get("domainLabel", names.DOMAIN)
    return JobForm(data, home=rights_of(request.user).home, domain_label=label, **options)


def _template(request: HttpRequest, key: str, name: str) -> str:
    """The YAML of a job of this name that starts from the template `NAMESPACE/NAME`."""
    namespace, _, template = key.partition("/")
    manifest = job_templates.manifest_of(job_templates.find(request, namespace, template))
    return as_yaml(manifest | {"metadata": {"name": name, "namespace": namespace, **manifest["metadata"]}})
