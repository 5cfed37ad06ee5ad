"""The effects of a drain, of an order to a repair, and of the pause switch."""

from collections.abc import Iterator, Sequence

from controllers.actions import node_effects
from controllers.actions.action_context import ActionContext
from controllers.actions.plans import Effect, SubjectSentence, note, subjects
from controllers.api import installation, names
from controllers.api.noderepair import NodeRepair, RepairPhase, RepairVerb
from controllers.health.diagnosis import pause_switch
from controllers.kube.resources import CONFIG_MAPS, NODES
from controllers.util.words import count, some

SWITCH = "automation"
_RETRIES = SubjectSentence("Drains ", " again, then goes through the ladder and its burn-ins once more.")
_RESUMES = SubjectSentence(
    "Burns in ", " again once a slot is free. It takes a rung only if that fails, or if it has had a new fault."
)
_RELEASES = SubjectSentence("Returns ", " to service with no burn-in. Retry tests a machine first.")
_CANCELS = SubjectSentence("Lets ", " take work with no burn-in passed. Faults so far will no longer count.")
_OF_A_TURN = {
    RepairVerb.HAND_BACK: SubjectSentence("Runs the checks of ", ". A node that passes them takes work again."),
    RepairVerb.RETRY: SubjectSentence("Tries again what has failed on ", ". An action that succeeded is not repeated."),
    RepairVerb.RELEASE: SubjectSentence("Returns ", " to service with no checks passed, as maintained."),
    RepairVerb.CANCEL: SubjectSentence("Returns ", " with no checks, once a running action has ended, as skipped."),
}


def cordons(effects: Sequence[Effect]) -> str:
    them = "it" if len({each.subject for each in effects}) == 1 else "them"
    return f"Cordons {subjects(effects)} until somebody uncordons {them}."


def grace(effects: Sequence[Effect]) -> str:
    """The sentence about grace periods. Each effect is that of one drained node."""
    busy = [each for each in effects if each.figures["hits"]]
    if not busy:
        return "Nothing is evicted."
    if dead := [each for each in busy if each.figures["dead"]]:
        others = " The others get their grace period." * (len(dead) < len(busy))
        return f"Pods on a Dead node cannot be told to checkpoint or stop: {subjects(dead)}.{others}"
    return "Each pod gets its grace period to checkpoint."


def of_order(scene: ActionContext, repair: NodeRepair, verb: RepairVerb) -> Iterator[Effect]:
    node = repair.spec.node
    kind = f"{verb.lower()}-repair"
    facts = {"repair": repair.name}
    if pending := repair.order:
        if pending.verb is verb:
            yield note(SubjectSentence(f"Already ordered to {verb.lower()}, and not yet obeyed: "), repair.name)
            return
        replaced = SubjectSentence(f"Replaces the order to {pending.verb.lower()} ", ", which has not been obeyed yet.")
        yield Effect("replace-order", repair.name, replaced, {"verb": pending.verb.value})
    if repair.spec.maintenance:
        yield Effect(kind, node, _OF_A_TURN[verb], facts)
        if repair.phase is RepairPhase.QUARANTINED:
            yield note(_quarantines, node, cause=repair.status.message)
    elif repair.spec.drain_only:
        yield Effect(kind, node, SubjectSentence("Evicts nothing more from ", ". The cordon stays."), facts)
    elif verb is RepairVerb.RETRY:
        yield Effect(kind, node, _RESUMES if repair.status.stopped_at_burn_in else _RETRIES, facts)
        if paused := pause_switch.paused(scene.client.find(CONFIG_MAPS, installation.RECORD)):
            yield note(f"That waits until somebody resumes automation, which is paused {paused}.")
    else:
        obstacle = _obstacle(scene, repair)
        ends = "Ends the quarantine of " if verb is RepairVerb.RELEASE else "Ends the repair of "
        free = _RELEASES if verb is RepairVerb.RELEASE else _CANCELS
        words = SubjectSentence(ends, f" with no burn-in, but {obstacle}.") if obstacle else free
        yield Effect(kind, node, words, {**facts, "inService": not obstacle})
        if repair.phase is RepairPhase.QUARANTINED:
            yield note(_quarantines, node, cause=repair.status.message)
        elif repair.phase is RepairPhase.REMEDIATING:
            yield note(SubjectSentence("What has begun on ", " ends first."), node)


def _obstacle(scene: ActionContext, repair: NodeRepair) -> str:
    """What would keep work off the node if this repair ended."""
    name = repair.spec.node
    if not (names.is_object_name(name) and (node := scene.client.find(NODES, name))):
        return "there is no such node"
    if node.spec.unschedulable:
        by = node.metadata.annotations.get(names.CORDONED_BY) or "someone"
        return f"the cordon by {by} keeps it out of service"
    holding = [each.name for each in scene.open_repairs if each.holds and each.spec.node == name]
    if others := [each for each in holding if each != repair.name]:
        return f"the repair {others[0]} keeps it out of service"
    if node_effects.is_claimed(node):
        return f"{node_effects.A_CLAIM} keeps it out of service"
    ailing = node_effects.unhealthy_state(node, scene.sight(name))
    return ailing and f"it is {ailing}, and takes work only when it is back"


def _quarantines(effects: Sequence[Effect]) -> str:
    return some([f"{each.subject} was quarantined because {each.figures['cause']}" for each in effects]) + "."


def of_pause(scene: ActionContext, paused: str) -> Iterator[Effect]:
    """The effects of pausing. `paused` says who has paused automation already, and why."""
    if paused:
        words = f"Automation is already paused {paused}. Your name and reason take the place of those."
        yield Effect("replace-reason", SWITCH, words, {"reason": paused})
        return
    words = "No machine is cordoned, drained, reset or rebooted automatically until somebody resumes."
    yield Effect("pause", SWITCH, words)
    yield note("Faults are still recorded, and a machine that faults meanwhile goes on taking work.")
    if any(each.maintenance for each in scene.open_repairs):
        yield note("A maintenance also takes no further step.")
    held = count(len(_automatic(scene)), "repair")
    yield note(f"Holds back {held}. Cordons stay, and a step that has begun runs to its end.")


def of_resume(scene: ActionContext, paused: str) -> Iterator[Effect]:
    if not paused:
        yield note("Automation is not paused.")
        return
    yield Effect("resume", SWITCH, f"Automation was paused {paused}.", {"reason": paused})
    if not (waiting := _automatic(scene)):
        yield note("No repair is waiting for it.")
    yield from (Effect("resume-repair", each.name, _resumed) for each in waiting)


def _resumed(effects: Sequence[Effect]) -> str:
    repairs = count(len(effects), "repair")
    return f"Lets {repairs} go on, as far as the mode, the cap and the budget allow: {subjects(effects)}."


def _automatic(scene: ActionContext) -> list[NodeRepair]:
    return [
        each for each in scene.open_repairs if not each.spec.drain_only and each.phase is not RepairPhase.QUARANTINED
    ]
