"""The effects of taking a node out of service or returning it, which cordons, drains and repairs share."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from controllers.actions.action_context import ActionContext, NodeObservation
from controllers.actions.plans import Effect, SubjectSentence, note, subjects
from controllers.api import names
from controllers.api.maintenance import maintenance_of
from controllers.health.diagnosis.repair_taint import is_tainted
from controllers.kube.objects import Node
from controllers.util.words import count, some

A_REPAIR = "a repair"
A_CLAIM = "a change to its sharing"
_NOUNS = {"card": "card", "share": "share", "slice": "MIG slice", "vgpu": "vGPU", "unknown": "GPU"}


def holder_of(node: Node) -> str:
    """The automation that keeps work off the node, whatever people do."""
    if name := maintenance_of(node):
        return f"the maintenance {name}"
    return A_REPAIR if is_tainted(node) else A_CLAIM if is_claimed(node) else ""


def is_claimed(node: Node) -> bool:
    return any(taint.key == names.SHARING_TAINT for taint in node.spec.taints)


def unhealthy_state(node: Node, sight: NodeObservation) -> str:
    return "Dead" if sight.dead else "" if node.ready == "True" else "Not Ready"


def cordoning(node: Node, sight: NodeObservation) -> Effect:
    """The effect of cordoning a node that no person has cordoned."""
    if holder := holder_of(node):
        return Effect("cordon", node.name, SubjectSentence(f"Held by {holder}, and will stay cordoned after it: "))
    if ailing := unhealthy_state(node, sight):
        return Effect("cordon", node.name, SubjectSentence(f"{ailing}, and will take no work when it is back either: "))
    return Effect("cordon", node.name, _out_of_use, figures={"free": sight.free})


def new_reason(name: str, state: Mapping[str, Any]) -> Effect:
    """The effect of cordoning a node that is cordoned already. `state` is that of its cordon."""
    return Effect("replace-reason", name, _replaced, {"by": state["by"], "reason": state["reason"]})


def what_stays(name: str, sight: NodeObservation) -> Iterator[Effect]:
    yield note(_running, name, holders={} if sight.dead else sight.holders)
    if sight.dead and sight.holders:
        yield note(_stranded, name, holders=sight.holders)
    yield from staleness_notes(sight)


def staleness_notes(sight: NodeObservation) -> Iterator[Effect]:
    if sight.problem:
        yield note(f"This may be out of date: {sight.problem}.")


def uncordoning(scene: ActionContext, node: Node) -> Effect:
    sight = scene.sight(node.name)
    if holder := holder_of(node):
        return Effect("uncordon", node.name, still_held(holder))
    if ailing := unhealthy_state(node, sight):
        return Effect("uncordon", node.name, SubjectSentence(f"{ailing}, and will take work only when it is back: "))
    return Effect("uncordon", node.name, _back_in_use, figures={"free": sight.free})


def still_held(holder: str) -> SubjectSentence:
    return SubjectSentence(f"Held by {holder}, and out of use until that ends: ")


def _out_of_use(effects: Sequence[Effect]) -> str:
    return f"No new work will start on {subjects(effects)}{_free(effects, 'out of use')}."


def _back_in_use(effects: Sequence[Effect]) -> str:
    return f"Waiting jobs may start on {subjects(effects)}{_free(effects, 'back in use')}."


def _free(effects: Sequence[Effect], consequence: str) -> str:
    free = sum((Counter[str](each.figures["free"]) for each in effects), Counter[str]())
    amounts = [count(units, f"free {_NOUNS[unit]}") for unit, units in free.items()]
    return f", which puts {some(amounts)} {consequence}" if amounts else ""


def _replaced(effects: Sequence[Effect]) -> str:
    lost = f", in place of {reasons}" if (reasons := _reasons(effects)) else ""
    return f"Already cordoned: {subjects(effects)}. Your reason is put on the cordon{lost}."


def earlier_reasons(effects: Sequence[Effect]) -> str:
    return f"The reason for the cordon was {_reasons(effects)}."


def _reasons(effects: Sequence[Effect]) -> str:
    given = dict.fromkeys((each.facts["reason"], each.facts["by"]) for each in effects)
    return some([f'"{reason}" by {by or "someone"}' for reason, by in given if reason])


def _pods(effects: Sequence[Effect]) -> str:
    holders = {pod: owner for each in effects for pod, owner in each.figures["holders"].items()}
    return f"{count(len(holders), 'pod')} of {some(sorted(set(holders.values())))}" if holders else ""


def _running(effects: Sequence[Effect]) -> str:
    return f"Nothing is evicted: {pods} will keep running." if (pods := _pods(effects)) else "Nothing is evicted."


def _stranded(effects: Sequence[Effect]) -> str:
    return f"Nobody can tell what has become of {_pods(effects)} on {subjects(effects)}. A cordon moves nothing."
