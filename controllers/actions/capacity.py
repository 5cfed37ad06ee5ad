"""What a change to a pool or a provider would do, by the rules that their controller follows."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from controllers.actions import objects
from controllers.actions.action_context import ActionContext
from controllers.actions.nodes import check_reason
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, SubjectSentence, note
from controllers.actions.repairs import preview_drain
from controllers.api import names
from controllers.api.gpureservation import reserved_for
from controllers.api.machinepool import MACHINE_POOLS, MACHINES, POOL, Machine, MachinePool, MachinePoolSpec
from controllers.api.provider import PROVIDERS, ProviderObject, ProviderOffer, ProviderSpec, dispatch_of
from controllers.api.retirement import can_retire, is_leaving, is_retiring
from controllers.capacity.drivers import driver_class, secret_of
from controllers.capacity.pools import sizing
from controllers.capacity.retirement import set_retiring
from controllers.kube.client import Client
from controllers.kube.objects import Pod
from controllers.kube.resources import NODES, PODS
from controllers.nodes.inventory.usage import NodeUsage, node_usage
from controllers.providers.interface import MachineProvider, Unavailable
from controllers.util.words import count, some

DRAINS_SHOWN = 20
_REVOCABLE = "Until then, the deletion can be called off."

S = TypeVar("S")


def of_pool(client: Client, trial: ActionOutcome) -> Iterator[Effect]:
    """The effects of a change to a pool. `trial` is the outcome of its dry run."""
    name = trial.target
    before = client.find(MACHINE_POOLS, trial.target) or MachinePool()
    spec = _typed(trial.after["spec"], MachinePoolSpec) if trial.after else replace(before.spec, replicas=0)
    machines = _machines_of(client, name)
    if is_leaving(before):
        yield note(f"The pool {name} is being deleted, whatever its settings.")
    elif trial.after is None and not machines:
        yield note("It has no machines, so none is drained or terminated.")
    else:
        yield from _sized(client, spec, machines)
    if machines and trial.after is None:
        yield note("It stays until its machines have gone.")
        yield from [note(_REVOCABLE)] * can_retire(before)
    elif machines and (spec.options, spec.labels) != (before.spec.options, before.spec.labels):
        yield note("The new options and labels are for new machines only.")


def plan_keeping(client: Client, kind: objects.EditableKind, name: str) -> ActionPlan:
    """Call off the deletion of a pool or a provider."""
    found, what = objects.find(client, kind, name), f"the {kind.noun} {name}"
    if found.metadata.deletion_timestamp:
        raise Refused(f"Kubernetes is deleting {what} already, and cannot take that back", 409)
    if not is_retiring(found):
        raise Refused(f"{what} is not being deleted", 409)

    def compute_effects() -> Iterator[Effect]:
        yield Effect("call-off-deletion", name, f"Calls off the deletion of {what}.", {"uid": found.metadata.uid})
        if kind is objects.POOL:
            yield from _sized(client, found.spec, _machines_of(client, name))
        else:
            yield from _new_work(client, name, found.spec)

    def act(reason: str, _by: str) -> ActionOutcome:
        check_reason(reason)
        set_retiring(client, kind.resource, found, False)
        return ActionOutcome(name, f"the deletion of {what} is called off", {"deleting": True}, {"deleting": False})

    return ActionPlan(compute_effects, act)


def _machines_of(client: Client, pool: str) -> list[Machine]:
    return client.list(MACHINES, selectors={"labelSelector": f"{POOL}={pool}"})


def _sized(client: Client, spec: MachinePoolSpec, machines: Sequence[Machine]) -> Iterator[Effect]:
    provider = client.find(PROVIDERS, spec.provider)
    if why := sizing.unusable_reason(spec.provider, provider):
        yield note(f"No machine is ordered or terminated for now: {why}.")
    else:
        plan = sizing.resize(MachinePool(spec=spec), machines, cache(partial(_usage, client)))
        yield from _resizing(client, plan, spec.provider, sizing.closed_reason(spec.provider, provider))
        if len(machines) > spec.replicas and (
            held := [each.name for each in machines if reserved_for(client.find(NODES, each.name))]
        ):
            yield note(f"Keeps {some(held)} for as long as GPUs there are reserved.")


def _resizing(client: Client, plan: sizing.ResizePlan, provider: str, closed: str) -> Iterator[Effect]:
    yield from _on_machines("call-off", plan.cancelled, "Calls off {}, not yet in the cluster.")
    yield from _on_machines("drain", plan.drained, "Drains {} within disruption budgets, and then has each terminated.")
    nodes = tuple(each.name for each in plan.drained)
    scene = ActionContext(client, targets=nodes)
    for node in (name for name in nodes[:DRAINS_SHOWN] if client.find(NODES, name)):
        yield from (hit.effect(node, among_many=True) for hit in preview_drain(client, node, scene=scene))
    if rest := nodes[DRAINS_SHOWN:]:
        yield note(f"What runs on the other {count(len(rest), 'machine')} is evicted too.")
    yield from _on_machines("keep", plan.kept, "Stops draining {}, which the pool needs again.")
    lacking = count(plan.lacking, "machine")
    if plan.lacking and closed:
        yield note(f"It lacks {lacking}, and orders none while {closed}.")
    elif plan.lacking:
        yield Effect("order", provider, f"Orders {lacking} from {provider}.", {"machines": plan.lacking})
    if not any(plan):
        yield note("No machine is ordered or terminated.")


def of_provider(client: Client, trial: ActionOutcome) -> Iterator[Effect]:
    """The effects of a change to a provider. `trial` is the outcome of its dry run."""
    name = trial.target
    before = client.find(PROVIDERS, trial.target) or ProviderObject()
    machines = [each for each in client.list(MACHINES) if each.spec.provider == name]
    sent = map(dispatch_of, _pods_on(client, names.VIRTUAL_NODE))
    pods = sum(each is not None and each.provider == name for each in sent)
    pools = sorted(each.name for each in client.list(MACHINE_POOLS) if each.spec.provider == name)
    if trial.after is None:
        yield note("It takes no new work. Nothing is evicted or terminated.")
        if kept := sizing.deletion_blockers(machines, pods):
            words = f"It stays in Deleting, and waits for {kept}."
            yield Effect("linger", name, words)
            yield from [note(_REVOCABLE)] * can_retire(before)
        yield from (Effect("strand", pool, SubjectSentence("No more machines can be ordered for ")) for pool in pools)
    elif is_leaving(before):
        yield note(f"{name} is being deleted, and takes no new work whatever its settings.")
    else:
        spec = _typed(trial.after["spec"], ProviderSpec)
        yield from _new_work(client, name, spec)
        moved = before.name and (spec.secret, spec.options) != (before.spec.secret, before.spec.options)
        if moved and (machines or pods):
            yield note("If this is another account, region or namespace, what runs in the old one is lost from sight.")
        if pods:
            yield note(f"What runs there now, {count(pods, 'pod')}, stays at the price for which it went.")


def _new_work(client: Client, name: str, spec: ProviderSpec) -> Iterator[Effect]:
    try:
        secret_of(client, spec)
    except Unavailable as error:
        yield note(f"{name} cannot be used: {error}.")
        return
    if issubclass(driver_class(spec.driver), MachineProvider):
        yield from [note(f"No machine is ordered from {name}.")] if spec.suspended else _orders(client, name)
        yield from [note("It runs no pods, so its offers count for nothing.")] * bool(spec.offers)
    elif spec.suspended or not spec.offers or spec.namespaces == ():
        yield note(f"No new pod is sent to {name}.")
    else:
        cap = "with no cap of its own" if spec.spending_cap is None else f"for up to {spec.spending_cap:g} an hour"
        yield note(f"Pods that opt in and find no room are sent to {name}, {cap}.")
        yield from map(note, map(_offer, spec.offers))


def _orders(client: Client, provider: str) -> Iterator[Effect]:
    """Those that its pools have been kept from making."""
    yield note(f"Pools may order machines from {provider}.")
    for pool in (each for each in client.list(MACHINE_POOLS) if each.spec.provider == provider):
        if lacking := sizing.resize(pool, _machines_of(client, pool.name), lambda _: None).lacking:
            words = f"Orders the {count(lacking, 'machine')} that {pool.name} lacks."
            yield Effect("order", provider, words, {"machines": lacking, "pool": pool.name})


def _offer(offer: ProviderOffer) -> str:
    most = "" if offer.gpus is None else f", for up to {count(offer.gpus, 'GPU')}"
    return f"It offers the model {offer.model} at {offer.price:,g} a GPU-hour{most}."


def _on_machines(kind: str, machines: Sequence[Machine], sentence: str) -> list[Effect]:
    words = sentence.format(f"{count(len(machines), 'machine')} ({some([each.name for each in machines])})")
    return [Effect(kind, each.name, words) for each in machines]


def _usage(client: Client, name: str) -> NodeUsage | None:
    node = client.find(NODES, name)
    return node_usage(node, _pods_on(client, name)) if node else None


def _pods_on(client: Client, node: str) -> list[Pod]:
    return client.list(PODS, selectors={"fieldSelector": f"spec.nodeName={node}"})


def _typed(spec: dict[str, Any], shape: type[S]) -> S:
    return msgspec.convert({field: value for field, value in spec.items() if value is not None}, shape)
