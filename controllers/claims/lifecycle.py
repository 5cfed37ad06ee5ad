"""A GpuClaim's next step. Each is one write, and follows from what is stored, so a crash between any two is safe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from controllers.claims.survey import Surveyed
from controllers.config import Config
from controllers.inventory.usage import name_of
from controllers.kube import names
from controllers.kube.clock import parse_stamp, stamp
from controllers.kube.objects import Node, Pod
from controllers.repair import drain
from controllers.sharing import geometry, planning
from controllers.sharing.geometry import Changes
from controllers.sharing.types import ClaimStatus, Geometry, GpuClaim, Mode, NodePlan, Phase, Release, WhenBusy
from controllers.words import count, duration, some

# kube-scheduler may have chosen the node just before the taint, and bind just after.
BINDING_SECONDS = 1.0
# A device plugin that was told twice may still advertise its answer to the first.
SETTLING_SECONDS = 10.0
PUBLISH_SECONDS = 600.0  # the GPU Operator replaces MIG managers one node at a time

Fleet = Mapping[str, Surveyed]


@dataclass(frozen=True)
class Edit:
    node: Node
    changes: Changes
    what: str


@dataclass(frozen=True)
class Publish:
    """Put the configuration where the nodes' software reads it, and then note when that was."""


@dataclass(frozen=True)
class Leave:
    """Give up the shared configuration, and then take this step."""

    then: "Edit | ClaimStatus"


@dataclass(frozen=True)
class Wait:
    message: str
    until: float | None = None
    evict: Sequence[Pod] = ()


@dataclass(frozen=True)
class GiveUp:
    """Take back an undo that has waited too long, so that its nodes take work again."""

    why: str


Step = ClaimStatus | Edit | Publish | Leave | Wait | GiveUp


def decide(claim: GpuClaim, fleet: Fleet, refusals: Mapping[str, str], now: float, config: Config) -> Step:
    """`refusals` say why pods' last evictions failed, by their UIDs."""
    status = claim.status
    if claim.leaving:
        return _release(claim, fleet, refusals, now, config)
    if status.observed_generation != claim.metadata.generation:
        return _plan(claim, fleet)
    if status.phase is Phase.PENDING:
        return _take(claim, fleet)

    lost = _lost(claim, fleet)
    if status.phase is Phase.READY:
        if len(lost) == len(status.nodes):
            return replace(status, phase=Phase.FAILED, failure=_no_longer_ours(lost), lost=tuple(lost))
        return Wait(f"ready, but {_no_longer_ours(lost)}" if lost else _result(status))
    if lost:
        return failed(replace(status, lost=tuple(lost)), _no_longer_ours(lost))
    goals = [(fleet[plan.name], plan.after) for plan in status.nodes]
    if step := _change(claim, goals, refusals, now, config):
        return step
    if status.phase is not Phase.PREPARED:
        return replace(status, phase=Phase.PREPARED, deadline=stamp(now + _patience(claim, config)))

    if late := _late(claim, goals):
        deadline = parse_stamp(status.deadline) if status.deadline else now
        if claim.spec.mode is Mode.MIG and any(geometry.mig_state(each.node) == "failed" for each, _ in goals):
            return failed(status, f"{late}; its log has the cause")
        if now >= deadline:
            return failed(status, f"after {duration(_patience(claim, config))}, {late}; {_hint(claim, config)}")
        return Wait(late, deadline)
    return _hold(goals, False) or replace(status, phase=Phase.READY, message=_result(status), deadline=None)


def failed(status: ClaimStatus, why: str) -> ClaimStatus:
    return replace(status, phase=Phase.FAILED, failure=why, message=why, deadline=None)


def _plan(claim: GpuClaim, fleet: Fleet) -> ClaimStatus:
    """What to restore is recorded here, before anything is touched."""
    spec, earlier = claim.spec, {plan.name: plan for plan in claim.status.nodes}
    status = replace(claim.status, observed_generation=claim.metadata.generation, refusal="")
    try:
        if missing := [name for name in spec.nodes if name not in fleet]:
            raise planning.Refusal(f"there is no node called {some(missing)}")
        nodes = [fleet[name].node for name in sorted(spec.nodes)]
        if taken := next((node for node in nodes if geometry.owner(node) not in ("", claim.stamp)), None):
            raise planning.Refusal(_taken(taken))
        if not earlier and spec.plan and spec.plan != geometry.fingerprint(nodes):
            raise planning.Refusal("its nodes have changed since it was planned")
        plans = tuple(planning.plan(spec, node, fleet[node.name].site, earlier.get(node.name)) for node in nodes)
    except planning.Refusal as refusal:
        if not earlier:
            return failed(status, str(refusal))
        # A wrong edit must not undo what is working.
        plans, status = status.nodes, replace(status, refusal=str(refusal))
    if plans == status.nodes and status.release is None:
        return status
    status = replace(status, phase=Phase.PENDING, release=None, message="taking its nodes", nodes=plans, lost=())
    return replace(status, published_at=None, deadline=None, held_since=None)


def _take(claim: GpuClaim, fleet: Fleet) -> Step:
    """In the order of their names, so that of two claims that race one gets all that it wants."""
    status = claim.status
    for plan in status.nodes:
        node = fleet[plan.name].node if plan.name in fleet else None
        if node and geometry.owner(node) == claim.stamp:
            continue
        if node and geometry.owner(node):
            return failed(status, _taken(node))
        if node is None or (node.metadata.uid, geometry.geometry(node, claim.spec.label)) != (plan.uid, plan.before):
            return failed(status, f"{plan.name} has changed since it was planned")
        return Edit(node, geometry.own(node, claim.stamp, plan.cards), f"own and hold {plan.name}")
    return replace(status, phase=Phase.ALLOCATED)


def _change(
    claim: GpuClaim, goals: Sequence[tuple[Surveyed, Geometry]], refusals: Mapping[str, str], now: float, config: Config
) -> Step | None:
    """Tell each node its goal, once all of them are held and nothing holds their GPUs. None when all have been told."""
    spec, status = claim.spec, claim.status
    if not (todo := [(each, goal) for each, goal in goals if not geometry.told(each.node, spec.label, goal)]):
        return None
    if edit := _hold(todo, True):
        return replace(status, held_since=None) if status.held_since else edit
    if status.held_since is None:
        return replace(status, held_since=stamp(now))
    held_since = parse_stamp(status.held_since)
    # Before anything is evicted, since it may turn out to be impossible.
    if status.published_at is None and not claim.leaving:
        if now > held_since + PUBLISH_SECONDS:
            return failed(
                status, f"its configuration is not in place after {duration(PUBLISH_SECONDS)}: {status.message}"
            )
        return Publish()
    holders = [pod for each, _ in todo for pod in each.holders]
    if obstacle := next(filter(None, (each.obstacle(restoring=claim.leaving) for each, _ in todo)), ""):
        return _with_deadline(claim, Wait(obstacle), now, config) if holders else Wait(obstacle)
    if holders:
        draining = spec.when_busy is WhenBusy.DRAIN
        evict = drain.to_evict(drain.in_the_way(holders, held_since), held_since, now) if draining else []
        waiting = f"held, and waiting for {some(sorted(map(name_of, holders)))} to end"
        wait = Wait(drain.obstacle(holders, held_since, refusals) if draining else waiting, evict=evict)
        return _with_deadline(claim, wait, now, config)
    if status.deadline:  # that of the wait, which is over
        return replace(status, deadline=None)
    for each, _ in todo:
        # Its answer to that would look like an answer to this.
        if spec.mode is Mode.MIG and geometry.mig_unanswered(each.node) and status.phase is not Phase.FAILED:
            until = (parse_stamp(status.audit[-1].at) if status.audit else held_since) + config.mig_timeout
            if now < until:
                return Wait(f"the MIG manager of {each.node.name} is busy with an earlier request", until)

    ready_at = held_since + BINDING_SECONDS
    # A ConfigMap reaches the pods that mount it a moment after they are prodded.
    if status.published_at and not claim.leaving and any(each.site.reader(spec.mode) for each, _ in todo):
        ready_at = max(ready_at, parse_stamp(status.published_at) + config.config_delay)
    if now < ready_at:
        return Wait("about to change", ready_at)
    if not status.touched:
        return replace(status, touched=True)
    each, goal = todo[0]
    changes = geometry.tell(each.node, spec.label, goal)
    value = changes[0]["value"].get(spec.label)
    return Edit(each.node, changes, f"label {each.node.name} {spec.label}{f'={value}' if value else '-'}")


def _with_deadline(claim: GpuClaim, wait: Wait, now: float, config: Config) -> Step:
    """An undo keeps its nodes from all new work while it waits, so it does not wait for ever."""
    status = claim.status
    if not (claim.spec.release and claim.revocable):
        return replace(status, deadline=None) if status.deadline else wait
    if status.deadline is None:
        return replace(status, deadline=stamp(now + config.undo_timeout))
    if now >= (deadline := parse_stamp(status.deadline)):
        return GiveUp(f"the undo was given up after {duration(config.undo_timeout)}: {wait.message}")
    when = f"{status.deadline[:16].replace('T', ' ')} UTC"
    return Wait(f"{wait.message}; the undo is given up at {when}", deadline, wait.evict)


def _release(claim: GpuClaim, fleet: Fleet, refusals: Mapping[str, str], now: float, config: Config) -> Step:
    status = replace(claim.status, observed_generation=claim.metadata.generation)
    lost = _lost(claim, fleet)
    if status.release is None:
        had_them = status.touched or status.phase in (Phase.ALLOCATED, Phase.PREPARED, Phase.READY)
        taken = tuple(sorted({*status.lost, *lost})) if had_them else ()
        return replace(status, release=Release.RELEASING, lost=taken, deadline=None)
    ours = [plan for plan in status.nodes if _owns(claim, plan, fleet)]
    # Once its stamp is off, a node that we let go looks like one that was taken, so this is noted first.
    status = replace(status, lost=tuple(sorted({*status.lost, *(plan.name for plan in ours if plan.name in lost)})))
    if status != claim.status:
        return status

    goals = [(fleet[plan.name], plan.before) for plan in ours if plan.name not in status.lost and status.touched]
    if step := _change(claim, goals, refusals, now, config):
        return step
    # A MIG manager that never answered at all has changed nothing, as long as the node advertises what it did.
    overdue = status.deadline is not None and now >= parse_stamp(status.deadline)
    if late := _late(claim, goals, silence_will_do=overdue):
        if status.deadline is None:
            return replace(status, deadline=stamp(now + _patience(claim, config)))
        if now < (deadline := parse_stamp(status.deadline)):
            return Wait(f"restoring: {late}", deadline)
        if status.release is not Release.PENDING_RECOVERY:
            return replace(status, release=Release.PENDING_RECOVERY)
        return Wait(f"it stays held until it is as it was, or you set its label {claim.spec.label} yourself: {late}")
    if goals and status.phase is not Phase.READY and claim.spec.mode is not Mode.MIG:
        patience = _patience(claim, config)
        if status.deadline is None:
            return replace(status, deadline=stamp(now + patience))
        if now < (until := parse_stamp(status.deadline) - max(0, patience - SETTLING_SECONDS)):
            return Wait("restoring: waiting for its device plugin to settle", until)

    if ours:
        node = fleet[ours[0].name].node
        return Leave(Edit(node, geometry.disown(node, restored=node.name not in status.lost), f"let {node.name} go"))
    undone = "everything is as it was" if status.touched else "nothing was changed"
    loss = _no_longer_ours(status.lost) if status.lost else ""
    outcome = f"{loss}, and so was left alone" if loss else undone
    message = outcome if status.failure in ("", loss) else f"{status.failure}; {outcome}"
    return Leave(
        replace(status, release=Release.STALE if status.lost else Release.RELEASED, message=message, deadline=None)
    )


def _owns(claim: GpuClaim, plan: NodePlan, fleet: Fleet) -> bool:
    return plan.name in fleet and geometry.owner(fleet[plan.name].node) == claim.stamp


def _lost(claim: GpuClaim, fleet: Fleet) -> list[str]:
    """Nodes that have gone, that are not stamped as ours, or whose label somebody else has set."""

    def kept(plan: NodePlan) -> bool:
        if not _owns(claim, plan, fleet):
            return False
        node, label, status = fleet[plan.name].node, claim.spec.label, claim.status
        if status.phase in (Phase.PREPARED, Phase.READY) and status.release is None:
            return geometry.told(node, label, plan.after)
        return node.metadata.labels.get(label, "").startswith(names.OUR_CONFIGS) or geometry.told(
            node, label, plan.before
        )

    return [plan.name for plan in claim.status.nodes if not kept(plan)]


def _hold(goals: Sequence[tuple[Surveyed, Geometry]], held: bool) -> Edit | None:
    edits = (
        Edit(each.node, geometry.hold(each.node, held), f"{'hold' if held else 'open'} {each.node.name}")
        for each, _ in goals
    )
    return next((edit for edit in edits if edit.changes), None)


def _late(claim: GpuClaim, goals: Sequence[tuple[Surveyed, Geometry]], silence_will_do: bool = False) -> str:
    label = claim.spec.label
    gaps = ((each.node.name, geometry.shortfall(each.node, label, goal, silence_will_do)) for each, goal in goals)
    return next((f"{name} is not there yet: {gap}" for name, gap in gaps if gap), "")


def _patience(claim: GpuClaim, config: Config) -> float:
    return config.mig_timeout if claim.spec.mode is Mode.MIG else config.sharing_timeout


def _hint(claim: GpuClaim, config: Config) -> str:
    if claim.spec.mode is Mode.MIG:
        return "see that a MIG manager runs there"
    return f"see that its device plugin has a config manager, and reads {config.device_plugin_config}"


def _result(status: ClaimStatus) -> str:
    first = status.nodes[0]
    others = f", and likewise {count(len(status.nodes) - 1, 'other node')}" if status.nodes[1:] else ""
    return f"{first.name} advertises {geometry.in_words(first.after.resources)}{others}"


def _taken(node: Node) -> str:
    return f"{node.name} is owned by the claim {geometry.owner_name(node)}; undo that first"


def _no_longer_ours(nodes: Sequence[str]) -> str:
    return f"{some(nodes)} has gone or was changed by somebody else"
