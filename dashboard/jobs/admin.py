"""The admin of jobs, and the form that submits one. The form asks first if the job would preempt or be refused."""

from typing import Any
from urllib.parse import urlencode

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, JsonResponse
from django.shortcuts import redirect
from django.urls import URLPattern, reverse

from controllers.actions.field_errors import convert_or_refuse
from controllers.actions.jobs import prepare
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import EffectsChanged, Preview, refusal
from controllers.actions.secret_warnings import secret_warnings
from controllers.api.gpujob import GpuJob
from dashboard.admin.cluster import ClusterAdmin
from dashboard.auth.access import rights_of
from dashboard.core import connections
from dashboard.core.actions import ConsoleAction
from dashboard.core.worker_calls import NO_ANSWER
from dashboard.jobs.actions import ACTIONS, BARRED, BY_UID, Submission
from dashboard.scheduling.previews import PREEMPT, UNFORESEEN
from dashboard.submit import editor

UNSEEN = "unseen"  # in place of the victims that were accepted, when nobody could say who they would be
# Neither bears on placement, so the preview does not wait for them to be typed.
PLACEHOLDERS = {"name": "job-to-be-named", "image": "image"}


class JobAdmin(ClusterAdmin):
    list_template = "admin/jobs.html"
    bulk_actions = ACTIONS
    verbs = {"resume-job": "Resume"}

    def actions_by_target(self, action: str, selected: list[str]) -> dict[str, ConsoleAction]:
        # The list sends each job's UID after its key, so that a later job of the same name is not acted on unseen.
        return {key: BY_UID[action](uid) for key, _, uid in (each.partition(" ") for each in selected)}

    def may_act(self, request: HttpRequest) -> bool:
        return rights_of(request.user).submits

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.may_act(request)

    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self._route("add/", self.submit_view, "add"),
            self._route("add/preview/", self.preview_view, "preview"),
            self._route("add/editor/", self.editor_view, "editor"),
        ]

    def submit_view(self, request: HttpRequest) -> HttpResponse:
        if not self.may_act(request):
            raise PermissionDenied
        form = editor.posted(request, request.POST) if request.method == "POST" else editor.opened(request)
        question = None
        if form.is_valid():
            try:
                outcome = _submit(request, Submission(request, form.document(), strict=True))
                self._report(request, outcome)
                return redirect(_where_it_shows(outcome))
            except EffectsChanged as changed:
                question = _question(changed.preview)
            except Refused as refused:
                form.add_refusal(refused)
        context = {"form": form, "question": question, "failure": "The job was not submitted."}
        return self._render(request, "admin/submit.html", "Submit a job", **context)

    def preview_view(self, request: HttpRequest) -> HttpResponse:
        """Previews the form while it is being typed. Mistakes are expected then, so they are answered with 200."""
        if not self.may_act(request):
            raise PermissionDenied
        if request.method != "POST":
            return HttpResponseNotAllowed(["POST"])
        data = request.POST.copy()
        for field, value in PLACEHOLDERS.items():
            data[field] = data.get(field, "").strip() or value
        form = editor.posted(request, data)
        if form.is_valid():
            try:
                return JsonResponse(_outlook(request, form.document()))
            except Refused as refused:
                if refused.code == NO_ANSWER:
                    return JsonResponse({"unknown": str(refused)})
                form.add_refusal(refused)
        named = [f"{field.label}: {error}" for field in form for error in field.errors]
        return JsonResponse({"problems": [*form.non_field_errors(), *named]})

    def editor_view(self, request: HttpRequest) -> HttpResponse:
        """Draws the posted job again, as the form or as YAML, so that the page can change views in place."""
        if not self.may_act(request):
            raise PermissionDenied
        if request.method != "POST":
            return HttpResponseNotAllowed(["POST"])
        return JsonResponse(editor.redrawn(request))


def _outlook(request: HttpRequest, manifest: Any) -> dict[str, Any]:
    """The submission's preview, with what the page shows around it."""
    preview = Submission(request, manifest, strict=True).preview()
    job = convert_or_refuse(prepare(manifest, rights_of(request.user).home, ""), GpuJob)
    spec = job.spec
    copies = {"copies": spec.array.count, "parallelism": spec.array.parallelism} if spec.array else {}
    warnings = list(secret_warnings(connections.kube(), job))
    return {"preview": preview, "size": {"gpus": spec.gpus, "workers": spec.workers, **copies}, "warnings": warnings}


def _where_it_shows(outcome: ActionOutcome) -> str:
    """The Queue page, unless the job does not itself join the queue now."""
    spec = (outcome.after or {})["spec"]
    if spec.get("array") or spec.get("after") or spec.get("suspend"):
        return reverse("job", args=outcome.target.split("/"))
    return f"{reverse('queue')}?{urlencode({'job': outcome.target})}"


def _submit(request: HttpRequest, submission: Submission) -> ActionOutcome:
    """Submit the job. Raises EffectsChanged if there is something that the user has to agree to first."""
    try:
        made = submission.plan()
    except Refused as refused:
        made = refusal(submission.key, refused)  # submitting it records the refusal
    harms = [each for each in made.preview.effects if each.kind in (PREEMPT, UNFORESEEN, BARRED)]
    # A form may name the victims that it accepts, in place of the digest.
    named = set(request.POST.get("accepted", "").split())
    accepted = named.issuperset(UNSEEN if each.kind == UNFORESEEN else each.subject for each in harms)
    if not accepted and request.POST.get("digest") != made.preview.digest:
        raise EffectsChanged(made.preview)
    return submission.submit(made=made)


def _question(preview: Preview) -> dict[str, Any]:
    """What the form's template needs to ask for the user's agreement."""
    victims = [each for each in preview.details if each["kind"] == PREEMPT]
    problem = next((each.figures["cause"] for each in preview.effects if each.kind == UNFORESEEN), "")
    barred = next((each.words for each in preview.effects if each.kind == BARRED), "")
    return {"victims": victims, "problem": problem, "barred": barred, "digest": preview.digest}
