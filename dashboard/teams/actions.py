"""Setting a team up, and changing its members. An operator may do the first, and only a superuser grants namespaces."""

from collections.abc import Iterator, Sequence

from django.http import HttpRequest

from controllers.actions.action_context import ActionContext
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect
from controllers.actions.teams import TeamRequest, plan_team
from controllers.util.problem import Problem
from dashboard.core.actions import ConsoleAction, require_operator
from dashboard.core.audit import actor_of
from dashboard.scheduling.previews import queue_effects
from dashboard.teams.members import plan_members
from dashboard.teams.rows import require_team

ACTIONS: dict[str, ConsoleAction] = {}  # each of these needs more than a target


def creation(request: HttpRequest, wanted: TeamRequest, members: Sequence[str]) -> ConsoleAction:
    def permit(request: HttpRequest, name: str) -> None:
        require_operator("create teams")(request, name)
        if members:
            _require_superuser(request, name)

    def plan(context: ActionContext, name: str) -> ActionPlan:
        cluster = plan_team(context.client, wanted, queue_effects)
        grants = plan_members(actor_of(request), name, members, only=False)

        def compute_effects() -> Iterator[Effect]:
            yield from cluster.preview.effects
            yield from grants.preview.effects

        def act(reason: str, by: str) -> ActionOutcome:
            # The grants come last, so that nobody can submit there before the queue's rules hold.
            made, granted = cluster.act(reason, by), grants.act(reason, by)
            before = made.before and made.before | (granted.before or {})
            after = (made.after or {}) | (granted.after or {})
            message = granted.message if made.before == made.after and granted.before != granted.after else made.message
            return ActionOutcome(name, message, before, after, granted.warnings)

        return ActionPlan(compute_effects, act)

    return ConsoleAction("create team", permit, plan)


def membership(request: HttpRequest, members: Sequence[str]) -> ConsoleAction:
    def plan(context: ActionContext, name: str) -> ActionPlan:
        require_team(context.client, name)
        return plan_members(actor_of(request), name, members, only=True)

    return ConsoleAction("change members", _require_superuser, plan)


def _require_superuser(request: HttpRequest, _name: str) -> None:
    if not request.user.is_superuser:
        raise Refused([Problem("members", "only a superuser may change who is in a team")], 403)
