"""Cordon, uncordon and drain."""

from controllers.actions import nodes, repairs
from controllers.actions.action_context import ActionContext
from controllers.actions.plans import ActionPlan
from dashboard.core.actions import ConsoleAction, require_operator
from dashboard.vms.previews import migration_rates


def drain_action(wait: float | None = None) -> ConsoleAction:
    """`wait` is the most seconds to wait for the node's jobs to end. With None they are evicted at once."""

    def plan(context: ActionContext, name: str) -> ActionPlan:
        return repairs.plan_drain(context, name, migration_rates(), wait)

    return ConsoleAction("drain", require_operator("drain nodes"), plan)


ACTIONS = {
    "cordon": ConsoleAction("cordon", require_operator("cordon nodes"), nodes.plan_cordon, public=True),
    "uncordon": ConsoleAction("uncordon", require_operator("uncordon nodes"), nodes.plan_uncordon, public=True),
    "drain": drain_action(),
}
