"""Actions on a maintenance: create, edit, pause, resume or cancel one, and deal with a node that is out for it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from controllers.actions import nodes, objects, repairs
from controllers.actions.action_context import ActionContext
from controllers.actions.maintenance_preview import Survey, impossible_deadline
from controllers.actions.objects import EditableKind, ObjectChange
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, note
from controllers.api.maintenance import (
    MAINTENANCES,
    Maintenance,
    MaintenancePhase,
    MaintenanceSpec,
    NodeState,
)
from controllers.api.noderepair import RepairVerb
from controllers.kube.client import Client
from controllers.kube.errors import NotFound
from controllers.kube.objects import ObjectMeta
from controllers.util.problem import Problem
from controllers.util.times import parse_time, rfc3339
from controllers.util.words import count, some

KIND = EditableKind(MAINTENANCES, "maintenance")
EDITABLE = ("deadline", "notBefore", "maxUnavailable", "nodeSeconds", "maxFailures", "reason")


def maintenances(client: Client) -> list[Maintenance]:
    """Oldest first."""
    try:
        return sorted(client.list(MAINTENANCES), key=lambda each: (each.metadata.creation_timestamp or "", each.name))
    except NotFound:
        raise Refused(repairs.NOT_INSTALLED, 409) from None


def find(client: Client, name: str) -> Maintenance:
    found: Maintenance = objects.find(client, KIND, name)
    return found


def plan_create(scene: ActionContext, name: str, spec: Mapping[str, Any]) -> ActionPlan:
    client = scene.client
    given = _with_times(spec)
    survey = Survey(client)
    draft = survey.with_nodes(Maintenance(ObjectMeta(name), _accepted(client, ObjectChange(name, given, "", KIND))))
    if problems := survey.problems(draft):
        raise Refused(problems)
    expected = survey.estimate(draft)
    if problem := impossible_deadline(draft, expected):
        raise Refused([problem])

    def act(reason: str, by: str) -> ActionOutcome:
        nodes.check_reason(reason)
        signed = {**given, "reason": given.get("reason") or reason or None, "requestedBy": by or None}
        outcome = objects.plan(client, ObjectChange(name, signed, "", KIND), _nothing).act(reason, by)
        message = f"{outcome.message}, for {count(len(draft.status.nodes), 'node')}"
        return replace(outcome, message=message, warnings=tuple(survey.warnings(draft, expected)))

    return ActionPlan(lambda: survey.effects(draft, expected), act)


def plan_edit(scene: ActionContext, name: str, changes: Mapping[str, Any]) -> ActionPlan:
    """Change the pace of a maintenance. None unsets a field."""
    client = scene.client
    before = _open(client, name)
    if fixed := sorted(changes.keys() - {*EDITABLE}):
        raise Refused(
            [Problem(f"spec.{each}", "cannot be changed; cancel this maintenance and make another") for each in fixed]
        )
    spec = {**msgspec.to_builtins(before.spec), "action": before.spec.action.value, **_with_times(changes)}
    change = ObjectChange(name, spec, objects.version_of(before), KIND)
    after = msgspec.structs.replace(before, spec=_accepted(client, change))
    if after.spec.node_seconds:
        after = msgspec.structs.replace(after, status=msgspec.structs.replace(after.status, node_seconds=0))
    survey = Survey(client)
    expected = survey.estimate(after)
    # A tighter deadline stops jobs sooner, so a slip of the hand must not pass. A late one may still be improved.
    if after.spec.due < before.spec.due and (problem := impossible_deadline(after, expected)):
        raise Refused([problem])
    plan = objects.plan(client, change, lambda _client, _trial: survey.effects(after, expected))
    warnings = (*survey.warnings(after, expected), *(each.message for each in survey.overlaps(after)))
    return ActionPlan(plan.compute_effects, lambda reason, by: replace(plan.act(reason, by), warnings=warnings))


def plan_pause(scene: ActionContext, name: str) -> ActionPlan:
    maintenance = _open(scene.client, name)

    def compute_effects() -> Iterator[Effect]:
        if maintenance.spec.paused:
            yield note(f"The maintenance {name} is already paused.")
            return
        yield Effect("pause", name, f"The maintenance {name} takes no more nodes out until somebody resumes it.")
        yield from _about(maintenance, "Returns {}, unless the action has begun by then.", NodeState.DRAINING)
        yield from _about(maintenance, "Finishes with {}.", NodeState.WORKING, NodeState.HELD, NodeState.CHECKING)
        yield note("The deadline stays, so a long pause leaves less time to wait for jobs.")

    return ActionPlan(
        compute_effects, lambda reason, by: _set(scene.client, maintenance, {"paused": True}, "is paused", reason, by)
    )


def plan_resume(scene: ActionContext, name: str) -> ActionPlan:
    """End a pause, or a stop after failures."""
    maintenance = _open(scene.client, name)
    failed = _named(maintenance, NodeState.FAILED)
    halted = maintenance.spec.paused or maintenance.phase is MaintenancePhase.STOPPED
    spent = ", which leaves no room for another node" * (len(failed) >= maintenance.spec.max_unavailable)
    warnings = (
        (f"{some(failed)} failed, and must be retried or released to stop counting against the limit{spent}",)
        if failed
        else ()
    )

    def compute_effects() -> Iterator[Effect]:
        if not halted:
            yield note(
                f"Nobody has paused the maintenance {name}, and it has not stopped: {maintenance.status.message}."
            )
            return
        yield Effect("resume", name, f"Lets the maintenance {name} go on.", {"failures": maintenance.status.failures})
        survey = Survey(scene.client)
        yield from survey.effects(maintenance, survey.estimate(maintenance))
        yield from (note(f"{each}.") for each in warnings)

    def act(reason: str, _by: str) -> ActionOutcome:
        changes = {"paused": None, "acknowledgedFailures": maintenance.status.failures or None}
        outcome = _set(scene.client, maintenance, changes, "goes on" if halted else "was not paused", reason, "")
        return replace(outcome, warnings=warnings)

    return ActionPlan(compute_effects, act)


def plan_cancel(scene: ActionContext, name: str) -> ActionPlan:
    maintenance = _open(scene.client, name)
    unchecked = _named(maintenance, NodeState.HELD, NodeState.WORKING, NodeState.CHECKING, NodeState.FAILED)

    def compute_effects() -> Iterator[Effect]:
        facts = {"unchecked": unchecked}
        left = count(len(_named(maintenance, NodeState.WAITING, NodeState.DRAINING)), "node")
        yield Effect("cancel", name, f"Cancels the maintenance {name} for good, with {left} not maintained.", facts)
        yield from _about(
            maintenance, "Returns {} with no checks. Make sure that nobody is at work there.", NodeState.HELD
        )
        yield from _about(maintenance, "Returns {} with no checks, once the action has ended.", NodeState.WORKING)
        yield from _about(maintenance, "Returns {} with the checks unfinished.", NodeState.CHECKING)
        yield from _about(
            maintenance, "Returns {} in spite of the failure. Cordon first to keep work off.", NodeState.FAILED
        )

    def act(reason: str, by: str) -> ActionOutcome:
        outcome = _set(scene.client, maintenance, {"cancelled": True}, "is cancelled", reason, by)
        return replace(
            outcome, warnings=(f"returned to service with no checks passed: {some(unchecked)}",) if unchecked else ()
        )

    return ActionPlan(compute_effects, act)


def plan_delete(scene: ActionContext, name: str) -> ActionPlan:
    """Delete the record of a maintenance that has ended."""
    if not find(scene.client, name).finished:
        raise Refused(f"the maintenance {name} has not ended; cancel it first", 409)
    return objects.plan(scene.client, ObjectChange(name, None, "", KIND), _nothing)


def plan_skip(scene: ActionContext, name: str, node: str) -> ActionPlan:
    """Leave a node out, so that it neither waits for a turn nor counts against the limit while it is down."""
    maintenance = _open(scene.client, name)
    if (progress := maintenance.progress_of(node)) is None:
        raise Refused(f"the maintenance {name} has no node called {node}", 404)
    if progress.out:
        raise Refused(f"{node} is out, as {progress.state}, so it is too late to leave it out", 409)
    changes = {"skip": sorted({*maintenance.spec.skip, node})}
    return ActionPlan(
        lambda: [Effect("skip", node, f"Leaves {node} out of the maintenance {name}.")],
        lambda reason, _by: _set(scene.client, maintenance, changes, f"leaves {node} out", reason, ""),
    )


def plan_hand_back(scene: ActionContext, node: str) -> ActionPlan:
    return _plan_order(RepairVerb.HAND_BACK, scene, node)


def plan_retry(scene: ActionContext, node: str) -> ActionPlan:
    return _plan_order(RepairVerb.RETRY, scene, node)


def plan_release(scene: ActionContext, node: str) -> ActionPlan:
    return _plan_order(RepairVerb.RELEASE, scene, node)


def _plan_order(verb: RepairVerb, scene: ActionContext, node: str) -> ActionPlan:
    turn = next((each for each in scene.open_repairs if each.maintenance and each.spec.node == node), None)
    if turn is None:
        raise Refused(f"{nodes.find(scene.client, node).name} is not out for a maintenance", 409)
    if verb not in repairs.orders_for(turn):
        state = "is not waiting to be handed back" if verb is RepairVerb.HAND_BACK else "has not failed"
        raise Refused(f"{node} {state}: {turn.status.message or 'its turn is about to begin'}", 409)
    return repairs.plan_order(verb, scene, turn.name)


def _open(client: Client, name: str) -> Maintenance:
    maintenance = find(client, name)
    if maintenance.finished:
        raise Refused(f"the maintenance {name} has already ended as {maintenance.phase}", 409)
    if maintenance.leaving:
        raise Refused(f"the maintenance {name} is being cancelled", 409)
    return maintenance


def _with_times(spec: Mapping[str, Any]) -> dict[str, Any]:
    """The spec with its times as people type them turned into RFC 3339."""
    read = dict(spec)
    for field in ("notBefore", "deadline"):
        if isinstance(text := spec.get(field), str):
            try:
                read[field] = rfc3339(parse_time(text))
            except ValueError as error:
                raise Refused([Problem(f"spec.{field}", str(error))]) from None
    return read


def _accepted(client: Client, change: ObjectChange) -> MaintenanceSpec:
    """The spec, once a dry run has shown that the API server takes it. Raises Refused with the fields at fault."""
    list(objects.plan(client, change, _nothing).compute_effects())
    return msgspec.convert(
        {key: value for key, value in (change.spec or {}).items() if value is not None}, MaintenanceSpec
    )


def _nothing(_client: Client, _trial: ActionOutcome) -> Iterable[Effect]:
    return ()


def _named(maintenance: Maintenance, *states: NodeState) -> list[str]:
    return [each.name for each in maintenance.status.nodes if each.state in states]


def _about(maintenance: Maintenance, words: str, *states: NodeState) -> Iterator[Effect]:
    if found := _named(maintenance, *states):
        yield note(words.format(some(found)))


def _set(
    client: Client, maintenance: Maintenance, changes: Mapping[str, Any], done: str, reason: str, by: str
) -> ActionOutcome:
    """`by` is noted for a pause and a cancellation, whose message then says who and why."""
    nodes.check_reason(reason)
    if "paused" in changes or "cancelled" in changes:
        changes = {**changes, "orderNote": f"by {by}" + (f": {reason}" if reason else "") if by else None}
    unchanged = {"resourceVersion": maintenance.metadata.resource_version}
    client.patch(MAINTENANCES, maintenance.name, {"metadata": unchanged, "spec": changes})
    message = f"the maintenance {maintenance.name} {done}"
    return ActionOutcome(maintenance.name, message, {"phase": maintenance.phase.value}, dict(changes))
