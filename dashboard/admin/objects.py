"""The base of the admins that create, edit and delete a custom resource, such as a queue.

A change is made only once its effects have been shown, for those very settings.
"""

from collections.abc import Iterable

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern

from controllers.actions import objects
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import Effect
from controllers.kube.client import Client
from dashboard.admin.cluster import ClusterAdmin
from dashboard.core import actions
from dashboard.core.forms import DeletionForm, ObjectForm


class ObjectAdmin(ClusterAdmin):
    kind: objects.EditableKind
    spec_form: type[ObjectForm]
    effects: "staticmethod[[Client, ActionOutcome], Iterable[Effect]]"
    list_template = "admin/objects.html"

    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self._route("add/", self.edit_view, "add"),
            self._route("<name>/change/", self.edit_view, "change"),
            self._route("<name>/delete/", self.remove_view, "delete"),
        ]

    def edit_view(self, request: HttpRequest, name: str = "") -> HttpResponse:
        return self._view(request, self.spec_form, name, f"Edit {name}" if name else f"Create a {self.kind.noun}")

    def remove_view(self, request: HttpRequest, name: str) -> HttpResponse:
        return self._view(request, DeletionForm, name, f"Delete {name}")

    def _view(self, request: HttpRequest, form_class: type[ObjectForm], name: str, title: str) -> HttpResponse:
        if not self.may_act(request):
            raise PermissionDenied
        if request.method == "POST":
            form = form_class(self.kind, name, request.POST)
        elif not name:
            form = form_class(self.kind, name, initial={"name": request.GET.get("name", "")})
        else:
            try:
                with actions.kube_client() as client:
                    form = form_class.for_object(self.kind, objects.find(client, self.kind, name))
            except Refused as refused:
                messages.error(request, f"{refused}.")
                return redirect(self._list_url)

        def action() -> tuple[actions.ConsoleAction, str]:
            change = form.change()
            return actions.object_change_action(change, self.effects), change.name

        return self._preview_and_act(request, form, action, title, name)
