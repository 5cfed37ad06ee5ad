"""Cordoning and uncordoning by people. Only they, and the holds that they plan, set `spec.unschedulable`."""

from collections.abc import Iterator
from typing import Any

from controllers.actions import node_effects
from controllers.actions.action_context import ActionContext
from controllers.actions.manifest import encoded
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, SubjectSentence, carry_out, note
from controllers.api import names
from controllers.health.diagnosis.maintenance_mark import has_our_cordon, wants_cordon
from controllers.kube.client import Client
from controllers.kube.objects import Node
from controllers.kube.resources import NODES
from controllers.util.problem import Problem

REASON_LENGTH = 500
_HANDS_BACK = SubjectSentence("Hands ", " back to the maintenance. A node that passes its checks takes work again.")


def cordon(client: Client, name: str, reason: str, by: str) -> ActionOutcome:
    check_reason(reason)  # before the node is looked for
    return carry_out(lambda: plan_cordon(ActionContext(client), name), reason, by)


def uncordon(client: Client, name: str, reason: str, by: str) -> ActionOutcome:
    return carry_out(lambda: plan_uncordon(ActionContext(client), name), reason, by)


def plan_cordon(scene: ActionContext, name: str) -> ActionPlan:
    """Keep new pods off a node. What runs there goes on running."""
    node = find(scene.client, name)

    def compute_effects() -> Iterator[Effect]:
        sight = scene.sight(name)
        state = cordon_state(node)
        yield node_effects.new_reason(name, state) if state["cordoned"] else node_effects.cordoning(node, sight)
        yield from node_effects.what_stays(name, sight)

    return ActionPlan(compute_effects, lambda reason, by: write_cordon(scene.client, node, reason, by))


def write_cordon(client: Client, node: Node, reason: str, by: str) -> ActionOutcome:
    check_reason(reason)
    already = node.spec.unschedulable and not has_our_cordon(node)  # a maintenance would lift its own
    after = node if already and not reason else _write(client, node, True, reason, by)  # the earlier reason stands
    message = f"{node.name} {'was already' if already else 'is'} cordoned"
    old = cordon_state(node)
    new = cordon_state(after)
    lost = f'the cordon\'s earlier reason, "{old["reason"]}" by {old["by"] or "someone"}, is replaced'
    return ActionOutcome(node.name, message, old, new, (lost,) if old["reason"] not in ("", new["reason"]) else ())


def plan_uncordon(scene: ActionContext, name: str) -> ActionPlan:
    node = find(scene.client, name)
    before = cordon_state(node)

    def compute_effects() -> Iterator[Effect]:
        if not before["cordoned"]:
            holder = node_effects.holder_of(node)
            yield note(node_effects.still_held(holder) if holder else SubjectSentence("Not cordoned: "), name)
            return
        if any(each.awaits_hand_back and each.spec.node == name and wants_cordon(each) for each in scene.open_repairs):
            yield Effect("uncordon", name, _HANDS_BACK)
            return
        yield node_effects.uncordoning(scene, node)
        if any(each.is_plain_drain and each.spec.node == name for each in scene.open_repairs):
            yield Effect("end-drain", name, SubjectSentence("Ends the drain of "))
        if before["reason"]:
            facts = {"by": before["by"], "reason": before["reason"]}
            yield Effect("drop-reason", name, node_effects.earlier_reasons, facts)
        yield from node_effects.staleness_notes(scene.sight(name))

    def act(reason: str, _by: str) -> ActionOutcome:
        """The reason leaves no trace on the node; it is for the console's audit."""
        check_reason(reason)
        after = _write(scene.client, node, False, "", "") if before["cordoned"] else node
        message = f"{name} {'is uncordoned' if before['cordoned'] else 'was not cordoned'}"
        return ActionOutcome(name, message, before, cordon_state(after))

    return ActionPlan(compute_effects, act)


def find(client: Client, name: str) -> Node:
    if names.is_object_name(name) and (node := client.find(NODES, name)):
        return node
    raise Refused(f"there is no node called {name}", 404)


def cordon_state(node: Node) -> dict[str, Any]:
    annotations = node.metadata.annotations if node.spec.unschedulable else {}
    return {
        "cordoned": node.spec.unschedulable,
        "reason": annotations.get(names.CORDON_REASON, ""),
        "by": annotations.get(names.CORDONED_BY, ""),
    }


def check_reason(reason: str) -> None:
    if len(reason) > REASON_LENGTH:
        raise Refused([Problem("reason", f"is longer than {REASON_LENGTH} characters")])
    encoded(reason, "the reason")


def _write(client: Client, node: Node, cordoned: bool, reason: str, by: str) -> Node:
    annotations = {names.CORDON_REASON: reason or None, names.CORDONED_BY: by or None}
    metadata = {"annotations": annotations, "resourceVersion": node.metadata.resource_version}
    return client.patch(NODES, node.name, {"metadata": metadata, "spec": {"unschedulable": cordoned or None}})
