"""The routes of maintenances and reservations."""

from typing import Annotated, Any, Literal

import msgspec
from django.http import HttpRequest
from ninja import Field, Router, Status

from controllers.actions import maintenance, objects
from controllers.actions.outcome import Refused
from controllers.actions.reservations import RESERVATION, reservations
from controllers.util.problem import Problem
from controllers.util.units import parse_seconds
from dashboard.calendar.actions import (
    ACTIONS,
    change_reservation,
    create_maintenance,
    edit_maintenance,
    extend_maintenance,
    extend_reservation,
)
from dashboard.calendar.rows import maintenance_row, reservation_row
from dashboard.core import actions
from dashboard.core.schemas import EMPTY_BODY, ActionResponse, ConfirmationBody, StrictSchema, parse_field

router = Router()

MAX_EXTENSION_DAYS = 366
_TIMES = "Each time is in RFC 3339, with its zone."


class NewPlan(StrictSchema):
    name: str
    spec: dict[str, Any] = Field(description=f"That of the custom resource. {_TIMES}")


class NewPlanBody(NewPlan, ConfirmationBody):
    pass


class MaintenanceChanges(StrictSchema):
    spec: dict[str, Any] = Field(description=f"Only the fields that are to change. {_TIMES}")


class MaintenanceEditBody(MaintenanceChanges, ConfirmationBody):
    pass


class ReservationChanges(StrictSchema):
    spec: dict[str, Any] = Field(description=f"The whole spec. {_TIMES}")
    version: str = Field(min_length=1, description="From its row. Refuse if the reservation has changed since.")


class ReservationEditBody(ReservationChanges, ConfirmationBody):
    pass


class ExtensionBody(ConfirmationBody):
    duration: str | Annotated[int, Field(strict=True)] = Field(description="Such as `6h`, or seconds.")


def _extension(duration: str | int) -> int:
    seconds = parse_field("duration", str(duration), parse_seconds)
    if not 0 < seconds <= MAX_EXTENSION_DAYS * 86400:
        raise Refused([Problem("duration", f"must be above 0, and at most {MAX_EXTENSION_DAYS} days")])
    return seconds


@router.get("/maintenances", summary="Every maintenance, without its nodes")
def list_maintenances(request: HttpRequest) -> dict[str, Any]:
    with actions.kube_client() as client:
        return {"items": msgspec.to_builtins([maintenance_row(each, 0) for each in maintenance.maintenances(client)])}


@router.post("/maintenances", response={201: ActionResponse}, summary="Plan a maintenance")
def plan_maintenance(request: HttpRequest, body: NewPlanBody) -> Status[dict[str, Any]]:
    return Status(201, actions.act_for_api(request, create_maintenance(body.spec), body.name, body))


@router.get("/maintenances/{name}", summary="A maintenance, with all its nodes")
def get_maintenance(request: HttpRequest, name: str) -> Any:
    with actions.kube_client() as client:
        return msgspec.to_builtins(maintenance_row(maintenance.find(client, name)))


@router.post("/maintenances/{name}", response=ActionResponse, summary="Change a maintenance's times or limits")
def change_maintenance(request: HttpRequest, name: str, body: MaintenanceEditBody) -> dict[str, Any]:
    return actions.act_for_api(request, edit_maintenance(body.spec), name, body)


@router.get("/maintenances/{name}/extend", summary="What a later deadline would change")
def preview_maintenance_extension(request: HttpRequest, name: str, duration: str) -> dict[str, Any]:
    return actions.plan(request, extend_maintenance(_extension(duration)), name).preview.row()


@router.post("/maintenances/{name}/extend", response=ActionResponse, summary="Put a maintenance's deadline off")
def put_deadline_off(request: HttpRequest, name: str, body: ExtensionBody) -> dict[str, Any]:
    return actions.act_for_api(request, extend_maintenance(_extension(body.duration)), name, body)


@router.post("/maintenances/{name}/{verb}", response=ActionResponse, summary="Pause, resume or end a maintenance")
def order_maintenance(
    request: HttpRequest,
    name: str,
    verb: Literal["pause", "resume", "cancel", "delete"],
    body: ConfirmationBody = EMPTY_BODY,
) -> dict[str, Any]:
    return actions.act_for_api(request, ACTIONS[f"{verb}-maintenance"], name, body)


@router.post("/maintenances/{name}/nodes/{node}/{verb}", response=ActionResponse, summary="Act on one node's turn")
def order_turn(
    request: HttpRequest,
    name: str,
    node: str,
    verb: Literal["hand-back", "retry", "release", "skip"],
    body: ConfirmationBody = EMPTY_BODY,
) -> dict[str, Any]:
    return actions.act_for_api(request, ACTIONS[f"{verb}-node"], f"{name}/{node}", body)


@router.post("/previews/maintenances", summary="What a new maintenance would cost, and whose jobs it would touch")
def preview_new_maintenance(request: HttpRequest, body: NewPlan) -> dict[str, Any]:
    return actions.plan(request, create_maintenance(body.spec), body.name).preview.row()


@router.post("/previews/maintenances/{name}", summary="What a change to a maintenance would do")
def preview_maintenance_change(request: HttpRequest, name: str, body: MaintenanceChanges) -> dict[str, Any]:
    return actions.plan(request, edit_maintenance(body.spec), name).preview.row()


@router.get("/reservations", summary="Every reservation")
def list_reservations(request: HttpRequest) -> dict[str, Any]:
    with actions.kube_client() as client:
        return {"items": msgspec.to_builtins([reservation_row(each) for each in reservations(client)])}


@router.post("/reservations", response={201: ActionResponse}, summary="Reserve GPUs for a queue")
def reserve(request: HttpRequest, body: NewPlanBody) -> Status[dict[str, Any]]:
    return Status(201, actions.act_for_api(request, change_reservation(body.spec), body.name, body))


@router.get("/reservations/{name}", summary="A reservation, with all its nodes")
def get_reservation(request: HttpRequest, name: str) -> Any:
    with actions.kube_client() as client:
        return msgspec.to_builtins(reservation_row(objects.find(client, RESERVATION, name), every_node=True))


@router.post("/reservations/{name}", response=ActionResponse, summary="Replace a reservation's settings")
def edit_reservation(request: HttpRequest, name: str, body: ReservationEditBody) -> dict[str, Any]:
    return actions.act_for_api(request, change_reservation(body.spec, body.version), name, body)


@router.get("/reservations/{name}/extend", summary="Whether a reservation can last longer")
def preview_reservation_extension(request: HttpRequest, name: str, duration: str) -> dict[str, Any]:
    return actions.plan(request, extend_reservation(_extension(duration)), name).preview.row()


@router.post("/reservations/{name}/extend", response=ActionResponse, summary="Put a reservation's end off")
def put_end_off(request: HttpRequest, name: str, body: ExtensionBody) -> dict[str, Any]:
    return actions.act_for_api(request, extend_reservation(_extension(body.duration)), name, body)


@router.post("/reservations/{name}/cancel", response=ActionResponse, summary="Cancel a reservation, and delete it")
def cancel_reservation(request: HttpRequest, name: str, body: ConfirmationBody = EMPTY_BODY) -> dict[str, Any]:
    return actions.act_for_api(request, ACTIONS["cancel-reservation"], name, body)


@router.post("/previews/reservations", summary="Whether a reservation can be honoured, and whom it would touch")
def preview_new_reservation(request: HttpRequest, body: NewPlan) -> dict[str, Any]:
    return actions.plan(request, change_reservation(body.spec), body.name).preview.row()


@router.post("/previews/reservations/{name}", summary="What a change to a reservation would do")
def preview_reservation_change(request: HttpRequest, name: str, body: ReservationChanges) -> dict[str, Any]:
    return actions.plan(request, change_reservation(body.spec, body.version), name).preview.row()
