"""Actions on faulty machines: drain one, give its repair an order, or pause all automation."""

import math
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import msgspec

from controllers.actions import node_effects, nodes, repair_effects
from controllers.actions.action_context import ActionContext
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, SubjectSentence, carry_out, note
from controllers.actions.repair_effects import SWITCH
from controllers.api import installation, names
from controllers.api.faultlog import FAULT_LOGS, Fault
from controllers.api.gpugroup import GPU_GROUPS, ID_PREFIX, Workload, is_requeueable, workload_id
from controllers.api.gpujob import GPU_JOBS
from controllers.api.healthcheck import run_uid_of
from controllers.api.noderepair import NODE_REPAIRS, NodeRepair, RepairPhase, RepairSpec, RepairVerb
from controllers.health.diagnosis import pause_switch
from controllers.health.diagnosis.faults import describe
from controllers.health.repair.drain import pods_to_drain
from controllers.health.repair.eviction import evict
from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp
from controllers.kube.errors import ApiError, NotFound
from controllers.kube.objects import Node, Pod
from controllers.kube.resources import CONFIG_MAPS, NODES, PODS
from controllers.nodes.inventory.usage import vm_of
from controllers.nvidia.names import DOMAIN_PREFIX
from controllers.util.words import capital, count, duration, job_name
from controllers.vms.kubevirt import VMS
from controllers.vms.policies import MigrationSettings, read_settings
from controllers.vms.predictions import DrainOutcome, DrainPrediction, MigrationRates, predict_drain
from controllers.vms.target_nodes import TargetNodes

NOT_INSTALLED = "gpucloud is not installed in this cluster, or is older than this command; run `up` with --install"
_PROMISES = {
    RepairVerb.CANCEL: "will be cancelled",
    RepairVerb.RETRY: "will be tried again",
    RepairVerb.RELEASE: "will be released from quarantine",
    RepairVerb.HAND_BACK: "goes on to its checks",
}


@dataclass(frozen=True)
class DrainImpact:
    """What a drain does to one gang, one VM, or one pod that belongs to neither."""

    id: str
    gang: bool
    pods: int  # on this node
    workers: int
    returns: bool  # whether anybody will start it again
    blocked: str  # why its eviction would be refused now
    consequence: str = ""  # of a VM, in words
    lot: DrainOutcome | None = None  # and in kind

    @property
    def sentence(self) -> str:
        if self.consequence:
            return f"the VM {self.id} {self.consequence}"
        if not self.gang:
            what = f"evicts {self.id}" + ("" if self.returns else ", which nobody will create again")
        elif not self.returns:
            what = f"evicts {count(self.pods, 'pod')} of {job_name(self.id)}, which nobody will create again"
        else:
            whole = f"all {self.workers:,} workers" if self.workers > 1 else "it"
            what = f"evicts {count(self.pods, 'pod')} of {job_name(self.id)}, which restarts {whole}"
        return what + (f"; for now {self.blocked}" if self.blocked else "")

    def effect(self, node: str, among_many: bool) -> Effect:
        words = capital(f"on {node}, {self.sentence}." if among_many else f"{self.sentence}.")
        facts = {"node": node, "pods": self.pods, "workers": self.workers, "returns": self.returns}
        vm = {"lot": self.lot.value} if self.lot else {}
        return Effect("evict", self.id, words, {**facts, "blocked": bool(self.blocked), **vm})


def preview_drain(
    client: Client, name: str, figures: Mapping[str, MigrationRates] | None = None, scene: ActionContext | None = None
) -> list[DrainImpact]:
    """What draining a node would evict, gangs first. Nothing is changed, since the evictions are dry runs.

    `figures` are those known of VMs, and `scene` is shared by the nodes that are drained together.
    """
    _drainable(client, name)
    pods = client.list(PODS, selectors={"fieldSelector": f"spec.nodeName={name}"})
    staying = [pod for pod in pods if not (pod.metadata.deletion_timestamp or run_uid_of(pod))]
    return drain_impacts(client, pods_to_drain(staying, time.time()), figures, scene)


def drain_impacts(
    client: Client,
    evicted: Iterable[Pod],
    figures: Mapping[str, MigrationRates] | None = None,
    scene: ActionContext | None = None,
) -> list[DrainImpact]:
    pods_by_owner: dict[str, list[Pod]] = {}
    hits = []
    rules = cache(lambda: read_settings(client))
    scene = scene or ActionContext(client)
    for pod in evicted:
        if vm_of(pod):
            lot, sentence = _fate(client, pod, rules(), figures or {}, scene.hosts)
            hits.append(DrainImpact(vm_of(pod), False, 1, 1, True, "", sentence, lot))
        else:
            pods_by_owner.setdefault(workload_id(pod) or pod.key, []).append(pod)
    for identity, pods in pods_by_owner.items():
        gang = _workload(client, pods[0])
        blocked = next(filter(None, (evict(client, pod, dry_run=True) for pod in pods)), "")
        workers = len(gang.status.nodes) if gang else 1
        returns = is_requeueable(gang) if gang else pods[0].owner is not None
        hits.append(DrainImpact(identity, gang is not None, len(pods), workers, returns, blocked))
    return sorted(hits, key=lambda impact: (not impact.gang, impact.id))


def _fate(
    client: Client, pod: Pod, rules: MigrationSettings, figures: Mapping[str, MigrationRates], hosts: TargetNodes
) -> DrainPrediction:
    try:
        vm = client.get(VMS, vm_of(pod))
    except ApiError as error:
        return DrainPrediction(DrainOutcome.UNKNOWN, f"may be shut down; it cannot be read: {error}")
    if vm.status.node_name not in ("", pod.spec.node_name):
        return DrainPrediction(
            DrainOutcome.UNKNOWN, f"is on its way here from {vm.status.node_name}, and may have to begin again"
        )
    known = figures.get(vm.key, MigrationRates())
    return predict_drain(
        vm, rules, known, hosts.lack(vm, reserve=predict_drain(vm, rules, known).lot is DrainOutcome.MOVES)
    )


def drain(client: Client, name: str, reason: str, by: str, wait: float | None = None) -> ActionOutcome:
    return carry_out(lambda: plan_drain(ActionContext(client), name, wait=wait), reason, by)


def plan_drain(
    scene: ActionContext, name: str, figures: Mapping[str, MigrationRates] | None = None, wait: float | None = None
) -> ActionPlan:
    """Cordon a node as its operator, and have the leader evict its pods. Uncordoning it ends the drain.

    With `wait`, the node's jobs first have so many seconds to end, which may be infinite.
    """
    client = scene.client
    node = _drainable(scene.client, name)
    under_way = next((each for each in repairs(client, name) if each.is_plain_drain and not each.finished), None)
    waiting = under_way if under_way and under_way.awaits_jobs else None  # whose wait this one's replaces

    def compute_effects() -> Iterator[Effect]:
        sight = scene.sight(name)
        state = nodes.cordon_state(node)
        if state["cordoned"]:
            yield node_effects.new_reason(name, state)
        else:
            yield Effect("cordon", name, repair_effects.cordons)
        if under_way and not waiting:
            yield note(SubjectSentence("Already being drained: "), name)
        else:
            yield Effect("drain", name, SubjectSentence("Drains ") if state["cordoned"] else repair_effects.cordons)
        if wait is not None and (waiting or not under_way):
            limit = "for as long as they run" if math.isinf(wait) else f"for up to {duration(wait)}"
            words = f"Evicts nothing until the jobs have ended, and waits {limit}. Then it evicts what is left."
            yield Effect("wait", name, words, {"seconds": None if math.isinf(wait) else wait})
        hits = preview_drain(client, name, figures, scene)
        yield from (impact.effect(name, len(scene.targets) > 1) for impact in hits)
        yield note(repair_effects.grace, name, hits=len(hits), dead=sight.dead)
        if any(impact.gang and impact.returns for impact in hits):
            yield note("A gang that restarts queues again in its old place, and may preempt others as any gang may.")

    def act(reason: str, by: str) -> ActionOutcome:
        until = None if wait is None or math.isinf(wait) else format_timestamp(time.time() + wait)
        spec = RepairSpec(name, reason or "Drain", drain_only=True, requested_by=by)
        spec = msgspec.structs.replace(spec, wait_for_jobs=wait is not None, wait_until=until)
        body = {"metadata": {"name": f"{name[:230].rstrip('.-')}-drain-{secrets.token_hex(3)}"}, "spec": spec}
        if wait is not None:
            _refuse_older_crd(client, body)
        cordoned = nodes.write_cordon(client, node, reason, by)
        message = f"{name} is cordoned and " + (
            "is being drained" if wait is None else "is drained once its jobs have ended"
        )
        if waiting:
            client.patch(NODE_REPAIRS, waiting.name, {"spec": {"waitForJobs": wait is not None, "waitUntil": until}})
            return replace(cordoned, message=message)
        if under_way:
            return replace(cordoned, message=f"{name} is already being drained")
        created = client.create(NODE_REPAIRS, body)
        return replace(cordoned, message=message, after={**(cordoned.after or {}), "repair": created.name})

    return ActionPlan(compute_effects, act)


def _refuse_older_crd(client: Client, body: Mapping[str, Any]) -> None:
    try:
        client.create(NODE_REPAIRS, body, dry_run=True)
    except ApiError as error:
        if error.code != 400:  # strict validation's answer to an unknown field
            raise
        raise Refused(f"a drain cannot wait for jobs here: {NOT_INSTALLED}", 409) from None


def orders_for(repair: NodeRepair) -> list[RepairVerb]:
    if repair.phase is RepairPhase.QUARANTINED:
        return [RepairVerb.RETRY, RepairVerb.RELEASE, RepairVerb.CANCEL]
    if repair.awaits_hand_back:
        return [RepairVerb.HAND_BACK, RepairVerb.CANCEL]
    return [] if repair.finished else [RepairVerb.CANCEL]


def order(client: Client, name: str, verb: RepairVerb, reason: str, by: str) -> ActionOutcome:
    return carry_out(lambda: plan_order(verb, ActionContext(client), name), reason, by)


def plan_order(verb: RepairVerb, scene: ActionContext, name: str) -> ActionPlan:
    """Give an order to the NodeRepair of this name."""
    repair = scene.client.find(NODE_REPAIRS, name) if names.is_object_name(name) else None
    if repair is None:
        raise Refused(f"there is no repair called {name}", 404)
    if repair.finished:
        raise Refused(f"{name} has already ended as {repair.phase}", 409)
    if verb not in orders_for(repair):
        raise Refused(f"{name} is {repair.phase}, and not Quarantined", 409)

    def act(reason: str, by: str) -> ActionOutcome:
        nodes.check_reason(reason)
        # Whole, since a merge would keep the words of the last order.
        spec = {"order": msgspec.structs.asdict(repair.next_order(verb, by, reason))}
        unchanged = {"resourceVersion": repair.metadata.resource_version}
        if not (repair.order and repair.order.verb is verb):
            scene.client.patch(NODE_REPAIRS, name, {"metadata": unchanged, "spec": spec})
        message = f"the {'maintenance' if repair.maintenance else 'repair'} of {repair.spec.node} {_PROMISES[verb]}"
        return ActionOutcome(name, message, {"phase": repair.phase.value}, {"order": verb.value, "reason": reason})

    return ActionPlan(lambda: repair_effects.of_order(scene, repair, verb), act)


def set_paused(client: Client, paused: bool, reason: str, by: str) -> ActionOutcome:
    return carry_out(lambda: plan_switch(paused, ActionContext(client)), reason, by)


def plan_switch(paused: bool, scene: ActionContext, _target: str = SWITCH) -> ActionPlan:
    if (record := scene.client.find(CONFIG_MAPS, installation.RECORD)) is None:
        raise Refused(NOT_INSTALLED, 409)
    before = pause_switch.paused(record)

    def act(reason: str, by: str) -> ActionOutcome:
        nodes.check_reason(reason)
        data = {pause_switch.PAUSED: f"by {by or 'somebody'}" + (f": {reason}" if reason else "") if paused else None}
        unchanged = {"resourceVersion": record.metadata.resource_version}
        after = scene.client.patch(CONFIG_MAPS, record.key, {"metadata": unchanged, "data": data})
        message = "automatic repair is paused" if paused else "automatic repair is running"
        return ActionOutcome(SWITCH, message, {"paused": before}, {"paused": pause_switch.paused(after)})

    return ActionPlan(lambda: (repair_effects.of_pause if paused else repair_effects.of_resume)(scene, before), act)


def repairs(client: Client, node: str = "") -> list[NodeRepair]:
    """The NodeRepairs, or those of one node, oldest first."""
    try:
        listed = client.list(NODE_REPAIRS)
    except NotFound:
        raise Refused(NOT_INSTALLED, 409) from None
    return sorted((each for each in listed if node in ("", each.spec.node)), key=lambda each: each.seniority)


def evidence(client: Client, name: str, device: str = "") -> dict[str, Any]:
    """A machine's faults and repairs, or one GPU's, as a vendor would want them for a return."""
    known = names.is_object_name(name)
    node, log = (client.find(NODES, name), client.find(FAULT_LOGS, name)) if known else (None, None)
    found = [each for each in repairs(client, name) if not each.spec.drain_only] if known else []
    if not (node or log or found):
        raise Refused(f"there is no node called {name}", 404)
    # A repair keeps its evidence for longer than a busy log does.
    faults = {
        (fault.first, fault.kind, fault.code, fault.device, fault.job, fault.rule): fault
        for fault in (*(each for repair in found for each in repair.spec.evidence), *(log.spec.faults if log else ()))
        if device.lower() in ("", fault.device.lower())
    }
    if device:
        found = [each for each in found if any(device.lower() == fault.device.lower() for fault in each.spec.evidence)]
    warnings = [each for each in (log.spec.warnings if log else ()) if device.lower() in ("", each.device.lower())]
    labels = node.metadata.labels if node else {}
    return {
        "node": name,
        "device": device or None,
        "exportedAt": format_timestamp(time.time()),
        "simulated": labels.get(names.SIMULATED) == "true",
        "hardware": {key: labels[key] for key in labels if key.startswith(DOMAIN_PREFIX) and ".deploy." not in key},
        "faults": [_described(fault) for fault in sorted(faults.values(), key=lambda fault: fault.first)],
        "warnings": [_described(warning) for warning in warnings],
        "repairs": msgspec.to_builtins([summarize_repair(each) for each in found]),
    }


class RepairSummary(msgspec.Struct, rename="camel", gc=False):
    """A repair as `gpuctl repairs -o json` shows it. The health feed's row extends this."""

    name: str
    node: str
    phase: str
    reason: str
    summary: str
    message: str
    waiting: str
    drain_only: bool
    requested_by: str
    created_at: str | None
    start_at: str
    order: str | None  # that has not been obeyed yet
    displaced: list[str]
    evidence: list[dict[str, Any]]
    steps: list[dict[str, Any]]
    history: list[dict[str, Any]]


def summarize_repair(repair: NodeRepair) -> RepairSummary:
    spec = repair.spec
    status = repair.status
    return RepairSummary(
        name=repair.name,
        node=spec.node,
        phase=repair.phase.value,
        reason=spec.reason,
        summary=spec.summary,
        message=status.message,
        waiting=status.waiting,
        drain_only=spec.drain_only,
        requested_by=spec.requested_by,
        created_at=repair.metadata.creation_timestamp,
        start_at=spec.start_at.value,
        order=repair.order.verb.value if repair.order else None,
        displaced=list(status.displaced),
        evidence=[_in_full(fault) for fault in spec.evidence],
        steps=[_in_full(step) for step in status.steps],
        history=[_in_full(move) for move in status.history],
    )


def _described(fault: Fault) -> dict[str, Any]:
    return {**_in_full(fault), "summary": describe(fault)}


def _in_full(item: msgspec.Struct) -> dict[str, Any]:
    """With the fields that are at their defaults too."""
    return {field.encode_name: getattr(item, field.name) for field in msgspec.structs.fields(item)}


def _drainable(client: Client, name: str) -> Node:
    if name == names.VIRTUAL_NODE:
        raise Refused(f"there is no node called {name}", 404)
    return nodes.find(client, name)


def _workload(client: Client, pod: Pod) -> Workload | None:
    if not (identity := workload_id(pod)):
        return None
    if ID_PREFIX in identity:
        return client.find(GPU_GROUPS, identity.replace(ID_PREFIX, ""))
    return client.find(GPU_JOBS, identity)
