"""The admin of teams."""

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern

from controllers.actions.outcome import Refused
from controllers.util.words import capital
from dashboard.admin.cluster import ClusterAdmin
from dashboard.core import actions
from dashboard.teams.actions import creation, membership
from dashboard.teams.forms import MembersForm, TeamForm
from dashboard.teams.members import members_by_namespace
from dashboard.teams.rows import list_teams, require_team


class TeamAdmin(ClusterAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self._route("add/", self.create_view, "add"),
            self._route("<name>/change/", self.members_view, "change"),
        ]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        try:
            with actions.kube_client() as client:
                teams, problem = list_teams(client, with_members=self.may_act(request)), ""
        except Refused as refused:
            teams, problem = [], str(refused)
        return self._render(request, "admin/teams.html", "Teams", teams=teams, problem=problem)

    def create_view(self, request: HttpRequest) -> HttpResponse:
        if not self.may_act(request):
            raise PermissionDenied
        form = TeamForm(request.POST if request.method == "POST" else None)
        if not request.user.is_superuser:
            form.fields["members"].disabled = True
            form.fields["members"].help_text = "Only a superuser may add members, now or later."

        def action() -> tuple[actions.ConsoleAction, str]:
            return creation(request, form.request(), form.cleaned_data["members"]), form.cleaned_data["name"]

        return self._preview_and_act(request, form, action, "Create a team")

    def members_view(self, request: HttpRequest, name: str) -> HttpResponse:
        if not request.user.is_superuser:
            raise PermissionDenied
        try:
            with actions.kube_client() as client:
                require_team(client, name)
        except Refused as refused:
            messages.error(request, f"{capital(str(refused))}.")
            return redirect("admin:dashboard_team_changelist")
        initial = {"members": "\n".join(members_by_namespace().get(name, []))}
        form = MembersForm(request.POST if request.method == "POST" else None, initial=initial)

        def action() -> tuple[actions.ConsoleAction, str]:
            return membership(request, form.cleaned_data["members"]), name

        return self._preview_and_act(request, form, action, f"Members of {name}", name)
