"""The routes that list and create teams and change their members, and that preview those changes."""

from typing import Any

from django.http import HttpRequest
from ninja import Field, Router, Status

from controllers.actions.objects import settings_of
from controllers.actions.teams import TeamRequest
from dashboard.auth.access import rights_of
from dashboard.core import actions
from dashboard.core.schemas import ActionResponse, ConfirmationBody, StrictSchema
from dashboard.teams.actions import creation, membership
from dashboard.teams.rows import list_teams

router = Router()


class TeamFields(StrictSchema):
    name: str = Field(description="Of both its namespace and its queue.")
    spec: dict[str, Any] = Field(default_factory=dict, description="That of its GpuQueue, without `namespaces`.")
    members: list[str] = Field(default_factory=list, description="Usernames. Only a superuser may give any.")
    adopt: bool = Field(default=False, description="Use the namespace though it exists already.")

    def action(self, request: HttpRequest) -> actions.ConsoleAction:
        return creation(request, TeamRequest(self.name, self.spec, self.adopt), self.members)


class TeamBody(TeamFields, ConfirmationBody):
    pass


class MembersFields(StrictSchema):
    members: list[str] = Field(description="All of them. Whoever is left out loses the namespace.")


class MembersBody(MembersFields, ConfirmationBody):
    pass


@router.get("/teams", summary="The namespaces that have a queue, with their members for an operator")
def teams(request: HttpRequest) -> dict[str, Any]:
    with actions.kube_client() as client:
        rows = list_teams(client, with_members=rights_of(request.user).operates)
    return {
        "teams": [
            {
                "name": row.name,
                "queue": row.queue,
                "spec": row.spec and settings_of(row.spec),
                "members": row.members,
                "problem": row.problem or None,
            }
            for row in rows
        ]
    }


@router.post("/teams", response={201: ActionResponse}, summary="Make a team's namespace, queue and grants")
def create_team(request: HttpRequest, body: TeamBody) -> Status[dict[str, Any]]:
    return Status(201, actions.act_for_api(request, body.action(request), body.name, body))


@router.post("/teams/{name}/members", response=ActionResponse, summary="Replace a team's members")
def change_members(request: HttpRequest, name: str, body: MembersBody) -> dict[str, Any]:
    return actions.act_for_api(request, membership(request, body.members), name, body)


@router.post("/previews/team", summary="What creating a team would make")
def preview_team(request: HttpRequest, body: TeamFields) -> dict[str, Any]:
    return actions.plan(request, body.action(request), body.name).preview.row()


@router.post("/previews/teams/{name}/members", summary="Who would join or leave a team")
def preview_members(request: HttpRequest, name: str, body: MembersFields) -> dict[str, Any]:
    return actions.plan(request, membership(request, body.members), name).preview.row()
