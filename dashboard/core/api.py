"""The routes that belong to no feature: who is calling, logging out, and previews that need only a target."""

from typing import TYPE_CHECKING, Any, Literal

from django.http import HttpRequest
from ninja import Router

from controllers.actions.outcome import Refused
from dashboard.auth.access import rights_of, token_of
from dashboard.auth.account_changes import revoke
from dashboard.core import actions
from dashboard.core.audit import actor_of
from dashboard.features import feature_modules

_ACTIONS: dict[str, actions.ConsoleAction] = {
    name: action
    for module in feature_modules("actions")
    if module is not actions
    for name, action in module.ACTIONS.items()
}
if TYPE_CHECKING:
    ActionName = str
else:
    ActionName = Literal[tuple(_ACTIONS)]

router = Router()


@router.get("/previews/{action}", summary="What an action would touch")
def preview(request: HttpRequest, action: ActionName, target: str) -> dict[str, Any]:
    return actions.preview(request, _ACTIONS[action], target).row()


@router.get("/whoami", summary="The caller, and the namespace of a job that names none")
def whoami(request: HttpRequest) -> dict[str, str]:
    rights = rights_of(request.user)
    return {"user": request.user.get_username(), "role": rights.role, "namespace": rights.home}


@router.post("/logout", summary="Revoke the token that makes this request")
def logout(request: HttpRequest) -> dict[str, str]:
    if (token := token_of(request)) is None:
        raise Refused("this request was not made with a token")
    revoke(actor_of(request), token)
    return {"message": f"the token {token.name} is revoked"}
