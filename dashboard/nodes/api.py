"""The routes that cordon, uncordon and drain a node, and that give its history."""

import math
from typing import Any

from django.http import HttpRequest
from ninja import Field, Query, Router, Schema

from controllers.actions.outcome import Refused
from controllers.util.problem import Problem
from dashboard.core import actions
from dashboard.core.schemas import EMPTY_BODY, ActionResponse, ConfirmationBody
from dashboard.nodes import history
from dashboard.nodes.actions import ACTIONS, drain_action

router = Router()

MAX_WAIT_SECONDS = 366 * 86400


class DrainOptions(Schema):
    wait: bool = Field(
        default=False, alias="waitForJobs", description="Evict nothing until the node's jobs have ended."
    )
    seconds: int | None = Field(
        default=None,
        alias="waitSeconds",
        ge=1,
        le=MAX_WAIT_SECONDS,
        description="With waitForJobs, evict what is left after this long.",
    )

    def action(self) -> actions.ConsoleAction:
        if self.seconds and not self.wait:
            raise Refused([Problem("waitSeconds", "needs waitForJobs")])
        return drain_action((self.seconds or math.inf) if self.wait else None)


class DrainBody(DrainOptions, ConfirmationBody):
    pass


@router.post("/nodes/{name}/cordon", response=ActionResponse, summary="Keep new work off a node")
def cordon(request: HttpRequest, name: str, body: ConfirmationBody = EMPTY_BODY) -> dict[str, Any]:
    return actions.act_for_api(request, ACTIONS["cordon"], name, body)


@router.post("/nodes/{name}/uncordon", response=ActionResponse, summary="Let a node take work again")
def uncordon(request: HttpRequest, name: str, body: ConfirmationBody = EMPTY_BODY) -> dict[str, Any]:
    return actions.act_for_api(request, ACTIONS["uncordon"], name, body)


@router.post("/nodes/{name}/drain", response=ActionResponse, summary="Cordon a node and evict its pods")
def drain(request: HttpRequest, name: str, body: DrainBody = DrainBody()) -> dict[str, Any]:  # noqa: B008
    return actions.act_for_api(request, body.action(), name, body)


@router.get("/previews/drain", summary="What a drain would evict, or wait for")
def preview_drain(request: HttpRequest, target: str, options: Query[DrainOptions]) -> dict[str, Any]:
    return actions.preview(request, options.action(), target).row()


@router.get("/nodes/{name}/history", summary="A node's Events and what people did to it, newest first")
def node_history(request: HttpRequest, name: str) -> dict[str, Any]:
    return history.node_events(name)
