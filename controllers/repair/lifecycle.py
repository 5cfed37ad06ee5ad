"""A NodeRepair's next step, from its state, its machine and the time."""

import dataclasses

from msgspec.structs import replace

from controllers.config import Config
from controllers.groups.types import workload_id
from controllers.health.limits import Hindrance
from controllers.health.types import Action, NodeRepair, Order, Phase, RepairStatus, Verb
from controllers.inventory.hardware import Sharing, hardware, has_gpus, is_for_vms, is_gpu_resource
from controllers.inventory.usage import name_of, vm_of
from controllers.kube.clock import parse_stamp, stamp
from controllers.kube.objects import Node
from controllers.kube.quantity import amount
from controllers.repair import drain, ladder
from controllers.repair.progress import Plan, Seen, closed, moved, noted, waiting
from controllers.signals import HARDWARE, Kind
from controllers.words import count, duration

DISPLACED_KEPT = 32


def decide(repair: NodeRepair, seen: Seen, now: float, config: Config) -> Plan:
    if repair.finished:
        return Plan(repair.status)
    plan = _decide(repair, seen, now, config)
    status = replace(plan.status, observed_generation=repair.metadata.generation)
    if status != repair.status:
        return Plan(status, stop_job=plan.stop_job)
    return dataclasses.replace(plan, status=status)


def _decide(repair: NodeRepair, seen: Seen, now: float, config: Config) -> Plan:
    status, phase, step = repair.status, repair.phase, repair.status.step
    # A machine that is being reset or is about to go down must not be handed work, so an order waits for that.
    if repair.order and not (step and step.action is not Action.BURN_IN and (step.launched or step.called or seen.job)):
        return Plan(_obey(repair, repair.order, seen, now), stop_job=repair.order.verb is Verb.CANCEL)
    if seen.node is None and not (step and step.action is Action.REIMAGE):
        return Plan(closed(status, Phase.CANCELLED, f"there is no node called {repair.spec.node}", now), stop_job=True)
    if seen.node and repair.spec.drain_only and not seen.node.spec.unschedulable:
        return Plan(closed(status, Phase.CANCELLED, "the node is not cordoned any more", now))

    if phase in (Phase.REMEDIATING, Phase.VALIDATING):
        return ladder.climb(repair, seen, now, config)
    if phase is Phase.QUARANTINED:
        return Plan(status)
    if phase is Phase.PENDING and seen.node and not repair.spec.drain_only:
        return _cordon(repair, seen.node, seen, now, config)
    if seen.wait:
        return Plan(waiting(status, seen.wait))
    if phase is not Phase.DRAINING:
        return Plan(_begin_drain(status, "asking its pods to checkpoint and leave", now))
    if status.waiting:  # the time that it was held does not count against its deadline
        return Plan(replace(noted(status, "the drain goes on"), drain_began=stamp(now)))
    return _drain(repair, seen, now, config)


def _obey(repair: NodeRepair, order: Order, seen: Seen, now: float) -> RepairStatus:
    status = replace(repair.status, obeyed=order.number)
    why = f"by {order.by or 'somebody'}" + (f": {order.reason}" if order.reason else "")
    if order.verb is Verb.CANCEL:
        return closed(status, Phase.CANCELLED, f"cancelled {why}", now)
    if order.verb is Verb.WITHDRAW and repair.doubtful:
        return moved(status, Phase.CANCELLED, order.reason, now)  # it answers no fault, so the others still count
    if order.verb is Verb.RELEASE and repair.phase is Phase.QUARANTINED:
        return closed(status, Phase.HEALTHY, f"released {why}", now)
    if order.verb is Verb.RETRY and repair.phase is Phase.QUARANTINED:
        cards = status.cards or (_cards(repair, seen.node) if seen.node else None)
        status = replace(status, round_begins=len(status.steps), retries=status.retries + 1, cards=cards)
        return _begin_drain(status, f"tried again {why}", now)
    return status


def _cordon(repair: NodeRepair, node: Node, seen: Seen, now: float, config: Config) -> Plan:
    status, cause = repair.status, repair.spec.summary or repair.spec.reason or "a repair was asked for"
    if status.phase is None:
        status = replace(status, cards=_cards(repair, node))
    if seen.wait is None:
        return Plan(moved(status, Phase.CORDONED, cause, now))
    status = waiting(status if status.phase else moved(status, Phase.PENDING, cause, now), seen.wait)
    if seen.wait.cause is not Hindrance.MODE:
        return Plan(status)
    # Otherwise a change of mode would act on faults that people dealt with long ago.
    expires = max([status.since, *(fault.at for fault in seen.faults if fault.kind in HARDWARE)]) + config.fault_window
    if now < expires:
        return Plan(status, wake_at=expires)
    return Plan(closed(status, Phase.CANCELLED, f"only logged, and quiet for {duration(config.fault_window)}", now))


def _cards(repair: NodeRepair, node: Node) -> int | None:
    """How many a burn-in must find, if the labels say. Under MIG, CUDA counts slices."""
    if not has_gpus(node) and all(fault.kind is Kind.LINK_FLAP for fault in repair.spec.evidence):
        return 0
    found = hardware(node)
    offered = [name for name, units in node.status.capacity.items() if is_gpu_resource(name) and amount(name, units)]
    if offered and all(map(is_for_vms, offered)):  # they are bound to vfio, where CUDA cannot see them
        return 0
    return None if found.sharing is Sharing.MIG else found.cards or None


def _begin_drain(status: RepairStatus, message: str, now: float) -> RepairStatus:
    return replace(moved(status, Phase.DRAINING, message, now), drain_began=stamp(now))


def _drain(repair: NodeRepair, seen: Seen, now: float, config: Config) -> Plan:
    status = repair.status
    began = parse_stamp(status.drain_began) if status.drain_began else status.since
    left = drain.in_the_way(seen.pods, began)
    hit = [workload_id(pod) or name_of(pod) for pod in left if workload_id(pod) or vm_of(pod) or drain.holds_gpus(pod)]
    status = replace(status, displaced=tuple(dict.fromkeys([*status.displaced, *hit]))[:DISPLACED_KEPT])
    awaited = [pod for pod in left if now < drain.given_up_at(pod, seen.dead)]

    if not awaited:
        stuck = f"{count(len(left), 'pod')} cannot finish terminating" if left else ""
        stuck = stuck and seen.dead * "the node is unreachable, so " + stuck
        if repair.spec.drain_only:
            return Plan(moved(status, Phase.DRAINED, stuck or "its pods have left; it stays cordoned", now))
        return Plan(ladder.begin_next(repair, status, seen, now, config, stuck))

    # KubeVirt refuses an eviction while it moves the VM. It tries again for ever, so only a timely try is waited out.
    moves = {pod.metadata.uid: move for pod in awaited if (move := seen.moving(pod))}
    # It moves two at a time, so a VM's first try is timely however late it comes.
    due = drain.to_evict((pod for pod in awaited if pod.metadata.uid not in moves), began, now)
    hopeful = (move for move in moves.values() if not move.stuck)
    if timely := [move for move in hopeful if move.since <= began + config.drain_timeout or move.last < began]:
        kept = [pod for pod in awaited if pod.metadata.uid not in moves and seen.refusals.get(pod.metadata.uid)]
        stranded = [move.sentence for move in moves.values() if move.stuck][:1]
        words = [min(timely).sentence, *stranded, *([drain.obstacle(kept, began, seen.refusals)] if kept else [])]
        return Plan(noted(status, "; ".join(words)), due)
    obstacle = min(moves.values()).sentence if moves else drain.obstacle(awaited, began, seen.refusals)
    first = [pod for pod in awaited if not drain.came_after(pod, began)]
    leaving = [drain.given_up_at(pod, seen.dead) for pod in first if pod.metadata.deletion_timestamp]
    deadline = max([began + config.drain_timeout, *leaving])
    # A new leader has heard no refusal yet, and asks once more before it gives up.
    if now >= deadline and all(pod.metadata.uid in seen.refusals or drain.came_after(pod, began) for pod in due):
        message = f"it was not drained within {duration(config.drain_timeout)}: {obstacle}"
        return Plan(moved(status, Phase.CANCELLED if repair.spec.drain_only else Phase.QUARANTINED, message, now))
    return Plan(noted(status, obstacle), due, wake_at=min([deadline, *leaving]))
