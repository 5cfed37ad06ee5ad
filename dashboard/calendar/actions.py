"""Planning, changing and ending maintenances and reservations."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from controllers.actions import maintenance, objects, reservations
from controllers.actions.action_context import ActionContext
from controllers.actions.objects import ObjectChange
from controllers.actions.outcome import Refused
from controllers.actions.plans import ActionPlan
from controllers.actions.reservations import RESERVATION
from controllers.kube.clock import parse_timestamp
from controllers.util.times import rfc3339
from dashboard.core.actions import ConsoleAction, require_operator

Planner = Callable[[ActionContext, str], ActionPlan]


def _maintenance_action(verb: str, plan: Planner) -> ConsoleAction:
    return ConsoleAction(f"{verb} maintenance", require_operator(f"{verb} a maintenance"), plan)


def create_maintenance(spec: dict[str, Any]) -> ConsoleAction:
    return _maintenance_action("create", lambda context, name: maintenance.plan_create(context, name, spec))


def edit_maintenance(changes: dict[str, Any]) -> ConsoleAction:
    return _maintenance_action("edit", lambda context, name: maintenance.plan_edit(context, name, changes))


def change_reservation(spec: dict[str, Any] | None, version: str = "") -> ConsoleAction:
    """With no version it creates one, and with no spec it cancels one."""
    verb = "cancel" if spec is None else "edit" if version else "create"

    def plan(context: ActionContext, name: str) -> ActionPlan:
        return reservations.plan(context.client, ObjectChange(name, spec, version, RESERVATION))

    return ConsoleAction(f"{verb} reservation", require_operator(f"{verb} a reservation"), plan)


def extend_maintenance(seconds: int) -> ConsoleAction:
    def plan(context: ActionContext, name: str) -> ActionPlan:
        due = maintenance.find(context.client, name).spec.due
        return maintenance.plan_edit(context, name, {"deadline": rfc3339(due + seconds)})

    return _maintenance_action("extend", plan)


def extend_reservation(seconds: int) -> ConsoleAction:
    """It extends what is in force, and so drops an edit that could not be honoured."""

    def plan(context: ActionContext, name: str) -> ActionPlan:
        found = objects.find(context.client, RESERVATION, name)
        spec = found.status.granted or found.spec
        longer = {**objects.settings_of(spec), "end": rfc3339(parse_timestamp(spec.end) + seconds)}
        return reservations.plan(context.client, ObjectChange(name, longer, objects.version_of(found), RESERVATION))

    return ConsoleAction("extend reservation", require_operator("extend a reservation"), plan)


def _turn_action(verb: str, plan: Callable[[ActionContext, str, str], ActionPlan]) -> ConsoleAction:
    """Its target is MAINTENANCE/NODE, in the audit log too."""

    def plan_turn(context: ActionContext, target: str) -> ActionPlan:
        name, _, node = target.partition("/")
        if maintenance.find(context.client, name).progress_of(node) is None:
            raise Refused(f"the maintenance {name} has no node {node}", 404)
        made = plan(context, name, node)
        return ActionPlan(made.compute_effects, lambda reason, by: replace(made.act(reason, by), target=target))

    return ConsoleAction(f"{verb} node", require_operator(f"{verb} a node"), plan_turn)


ACTIONS = {
    "pause-maintenance": _maintenance_action("pause", maintenance.plan_pause),
    "resume-maintenance": _maintenance_action("resume", maintenance.plan_resume),
    "cancel-maintenance": _maintenance_action("cancel", maintenance.plan_cancel),
    "delete-maintenance": _maintenance_action("delete", maintenance.plan_delete),
    "hand-back-node": _turn_action("hand back", lambda context, _, node: maintenance.plan_hand_back(context, node)),
    "retry-node": _turn_action("retry", lambda context, _, node: maintenance.plan_retry(context, node)),
    "release-node": _turn_action("release", lambda context, _, node: maintenance.plan_release(context, node)),
    "skip-node": _turn_action("skip", maintenance.plan_skip),
    "cancel-reservation": change_reservation(None),
}
