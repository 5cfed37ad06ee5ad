"""The admins of maintenances and reservations: a live list, and a form with its preview beside it."""

import time
from contextlib import suppress
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.urls import URLPattern, reverse
from django.utils.http import urlencode

from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import Preview
from controllers.util.words import capital
from dashboard.admin.cluster import ClusterAdmin
from dashboard.calendar.forms import MaintenanceForm, PlanForm, ReservationForm
from dashboard.core import actions
from dashboard.core.forms import ReasonForm

PREVIEW_LASTS_SECONDS = 600


class PlanAdmin(ClusterAdmin):
    list_template = "admin/plans.html"
    plan_form: type[PlanForm]
    add_title: str
    reason_help: str = "Kept in the audit log."

    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self._route("add/", self.edit_view, "add"),
            self._route("<name>/change/", self.edit_view, "change"),
        ]

    def edit_view(self, request: HttpRequest, name: str = "") -> HttpResponse:
        """A POST with `preview` is the page's script asking for the preview alone."""
        if not self.may_act(request):
            raise PermissionDenied
        previewing = "preview" in request.POST
        now = int(time.time()) if previewing else _time_of_preview(request)
        form = self.plan_form(name, now, request.POST if request.method == "POST" else None)
        try:
            with actions.kube_client() as client:
                form.load(client)
        except Refused as refused:
            if not form.is_bound:
                messages.error(request, f"{capital(str(refused))}.")
                return redirect(self._list_url)
            form.add_refusal(refused)

        digest = "" if previewing else request.POST.get("shown", "")
        why = ReasonForm(request.POST) if digest else ReasonForm(initial={"reason": request.POST.get("reason", "")})
        why.fields["reason"].help_text = self.reason_help
        preview = self._submit(
            request, form, lambda: (form.console_action(), name or form.cleaned_data["name"]), why, digest
        )
        if isinstance(preview, ActionOutcome):
            shown = urlencode({"show": f"{self.opts.verbose_name}/{preview.target}"})
            return redirect(f"{reverse('calendar')}?{shown}")
        if previewing:
            return JsonResponse(_preview_answer(form, preview))
        title, button = (f"Edit {name}", f"Save {name}") if name else (self.add_title, self.add_title)
        effects = self._effects_context(preview, digest) if preview else {}
        context = {"back": self._list_url, "form": form, "why": why, "button": button, "now": now, **effects}
        return self._render(request, "admin/plan.html", title, **context)

    def _render(self, request: HttpRequest, template: str, title: str, **context: Any) -> HttpResponse:
        return super()._render(request, template, title, add_title=self.add_title, **context)


def _time_of_preview(request: HttpRequest) -> int:
    """When the form was previewed, so that `+2h` means the moment that was shown. An old preview is made again."""
    now = int(time.time())
    with suppress(ValueError):
        if 0 <= now - (then := int(request.POST.get("now", ""))) <= PREVIEW_LASTS_SECONDS:
            return then
    return now


def _preview_answer(form: PlanForm, preview: Preview | None) -> dict[str, Any]:
    errors = {field.name: list(field.errors) for field in form.visible_fields() if field.errors}
    answer = {"now": form.now, "times": form.times, "errors": errors, "problems": list(form.non_field_errors())}
    return {**answer, **(preview.row() if preview else {})}


class MaintenanceAdmin(PlanAdmin):
    plan_form = MaintenanceForm
    add_title = "Plan maintenance"
    reason_help = "Kept in the audit log. Everybody can read the reason of a new maintenance."


class ReservationAdmin(PlanAdmin):
    plan_form = ReservationForm
    add_title = "Reserve GPUs"
