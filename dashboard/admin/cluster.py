"""The base of the admins of Kubernetes objects. A list is a live table, and every action first shows its effects."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, path, reverse

from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, EffectsChanged, Preview
from controllers.util.words import capital, count, some
from dashboard.auth.access import rights_of
from dashboard.core import actions
from dashboard.core.actions import ConsoleAction
from dashboard.core.audit import storable
from dashboard.core.forms import ReasonForm, SpecForm
from dashboard.core.worker_calls import NO_ANSWER

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = admin.ModelAdmin

MESSAGES_SHOWN = 5


class ModelAdmin(_ModelAdmin):
    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        """A filter that the database could not take is refused, like one on a field that is not offered."""
        return value == storable(value) and super().lookup_allowed(lookup, value, request)


class ClusterAdmin(ModelAdmin):
    list_template: str
    bulk_actions: dict[str, ConsoleAction] = {}  # by the value that the list's form sends
    verbs: dict[str, str] = {}  # where an action's name does not read well in a title

    def may_act(self, request: HttpRequest) -> bool:
        return rights_of(request.user).operates

    def actions_by_target(self, action: str, selected: list[str]) -> dict[str, ConsoleAction]:
        return dict.fromkeys(selected, self.bulk_actions[action])

    def has_module_permission(self, request: HttpRequest) -> bool:
        return True

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return True

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        return [self._route("", self.list_view, "changelist")]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        if request.method != "POST":
            return self._render(request, self.list_template, str(self.opts.verbose_name_plural).capitalize())
        if not self.may_act(request):
            raise PermissionDenied
        action = request.POST.get("action", "")
        selected = list(dict.fromkeys(request.POST.getlist("_selected_action")))
        if action not in self.bulk_actions or not selected:
            messages.warning(request, f"Select at least one {self.opts.verbose_name} and an action.")
            return redirect(request.get_full_path())
        by_target = self.actions_by_target(action, selected)
        digest = request.POST.get("digest", "")
        form = ReasonForm(request.POST if "reason" in request.POST else None)
        if form.is_valid() and not digest:
            return self._carry_out(request, by_target, {}, form.cleaned_data["reason"])
        try:
            bulk_plan = actions.plan_many(request, by_target)
        except Refused as refused:
            messages.error(request, f"Nothing was done: {refused}.")
            return redirect(request.get_full_path())
        if form.is_valid() and digest == bulk_plan.preview.digest:
            return self._carry_out(request, by_target, bulk_plan.plans, form.cleaned_data["reason"])
        verb = self.verbs.get(action, action.capitalize())
        targets = next(iter(by_target)) if len(by_target) == 1 else count(len(by_target), str(self.opts.verbose_name))
        title = f"{verb} {targets}"
        effects = self._effects_context(bulk_plan.preview, digest)
        return self._render(
            request, "admin/confirm.html", title, form=form, action=action, selected=selected, **effects
        )

    def _carry_out(
        self, request: HttpRequest, by_target: Mapping[str, ConsoleAction], plans: Mapping[str, ActionPlan], reason: str
    ) -> HttpResponse:
        done = []
        failed = []
        for number, (target, action) in enumerate(by_target.items(), 1):
            try:
                done.append(actions.act(request, action, target, reason, made=plans.get(target)).message)
            except Refused as refused:
                failed.append(f"{target}: {refused}")
                if refused.code == NO_ANSWER and (rest := len(by_target) - number):
                    failed.append(f"{count(rest, str(self.opts.verbose_name))} not tried")
                    break
        if done:
            messages.success(request, f"{some(done, MESSAGES_SHOWN)}.")
        if failed:
            messages.error(request, f"{some(failed, MESSAGES_SHOWN)}.")
        return redirect(request.get_full_path())

    def _preview_and_act(
        self,
        request: HttpRequest,
        form: SpecForm,
        asked: Callable[[], tuple[ConsoleAction, str]],
        title: str,
        name: str = "",
    ) -> HttpResponse:
        """Show a form, then its effects, and act once they are confirmed. `asked` gives the action and its target."""
        digest = request.POST.get("shown", "")
        why = ReasonForm(request.POST) if digest else ReasonForm(initial={"reason": request.POST.get("reason", "")})
        result = self._submit(request, form, asked, why, digest)
        if isinstance(result, ActionOutcome):
            return redirect(self._list_url)
        context = {"back": self._list_url, "form": form, "name": name, "why": why}
        shown = self._effects_context(result, digest) if result else {}
        return self._render(request, "admin/object.html", title, **context, **shown)

    def _submit(
        self,
        request: HttpRequest,
        form: SpecForm,
        asked: Callable[[], tuple[ConsoleAction, str]],
        why: ReasonForm,
        digest: str,
    ) -> ActionOutcome | Preview | None:
        """The outcome of a confirmed form, the preview of another, or None if the form has errors."""
        if not form.is_valid():
            return None
        action, target = asked()
        try:
            if not why.is_valid():
                return actions.plan(request, action, target).preview
            outcome = actions.act(request, action, target, why.cleaned_data["reason"], digest)
        except EffectsChanged as changed:
            return changed.preview
        except Refused as refused:
            form.add_refusal(refused)
            return None
        self._report(request, outcome)
        return outcome

    @property
    def _list_url(self) -> str:
        return reverse(f"admin:dashboard_{self.opts.model_name}_changelist")

    @staticmethod
    def _report(request: HttpRequest, outcome: ActionOutcome) -> None:
        messages.success(request, f"{capital(outcome.message)}.")
        for warning in outcome.warnings:
            messages.warning(request, f"{capital(warning)}.")

    @staticmethod
    def _effects_context(preview: Preview, earlier: str) -> dict[str, Any]:
        """The context of parts/effects.html. `earlier` is the digest that came with the request, if any."""
        changed = earlier not in ("", preview.digest)
        return {"effects": preview.sentences, "acts": preview.acts, "shown": preview.digest, "changed": changed}

    def _route(self, route: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        return path(route, self.admin_site.admin_view(view), name=f"dashboard_{self.opts.model_name}_{name}")

    def _render(self, request: HttpRequest, template: str, title: str, **context: Any) -> HttpResponse:
        common = {**self.admin_site.each_context(request), "opts": self.opts, "may_act": self.may_act(request)}
        return render(request, template, {**common, "title": title, **context})
