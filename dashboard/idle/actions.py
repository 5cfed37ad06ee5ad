"""Who may keep a job, warn its owner of idle GPUs, or suspend it for them.

With `uid`, each action refuses a later job of the same name.
"""

import msgspec
from django.http import HttpRequest

from controllers.actions import idle
from controllers.actions.action_context import ActionContext
from controllers.actions.outcome import Refused
from controllers.actions.plans import ActionPlan
from dashboard.auth.access import rights_of
from dashboard.core import connections
from dashboard.core.actions import ConsoleAction, require_operator
from dashboard.jobs.changes import predicted_effects
from dashboard.jobs.permissions import permit_in_namespace
from dashboard.telemetry.feed import TELEMETRY


def keep_action(request: HttpRequest, uid: str, duration: str | int | None) -> ConsoleAction:
    def plan(context: ActionContext, key: str) -> ActionPlan:
        operator = rights_of(request.user).operates
        return idle.plan_keep(
            context.client, key, uid, duration=duration, operator=operator, consequences=predicted_effects
        )

    return ConsoleAction("keep", permit_in_namespace, plan)


def warn_action(uid: str = "") -> ConsoleAction:
    def plan(context: ActionContext, key: str) -> ActionPlan:
        return idle.plan_warning(context.client, key, uid, _finding(key))

    return ConsoleAction("warn idle", require_operator("warn a job's owner"), plan)


def suspend_action(uid: str = "") -> ConsoleAction:
    def plan(context: ActionContext, key: str) -> ActionPlan:
        return idle.plan_suspension(context.client, key, uid, _finding(key))

    return ConsoleAction("suspend idle", permit_in_namespace, plan)


ACTIONS = {"warn-idle": warn_action(), "suspend-idle": suspend_action()}


def _finding(key: str) -> idle.IdleFinding | None:
    """What the idle list says of the job now."""
    snapshot = msgspec.json.decode(connections.hub().snapshot(TELEMETRY.name, "idle"))
    if snapshot["stale"]:
        raise Refused(f"the idle list is out of date: {snapshot['problem']}", 409)
    row = snapshot["items"].get("idle", {}).get("jobs", {}).get(key)
    return msgspec.convert(row, idle.IdleFinding) if row else None
