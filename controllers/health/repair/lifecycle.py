"""The NodeRepair state machine: a pure function from the repair, its node and the time to the next step."""

import dataclasses

from msgspec.structs import replace

from controllers.api.faultlog import Fault
from controllers.api.gpugroup import workload_id
from controllers.api.healthcheck import run_uid_of
from controllers.api.noderepair import (
    SOFTWARE_STOP,
    NodeRepair,
    PlannedWork,
    RepairAction,
    RepairOrder,
    RepairPhase,
    RepairStatus,
    RepairVerb,
    StepResult,
)
from controllers.api.signals import HARDWARE_KINDS, SignalKind
from controllers.config import Config
from controllers.health.diagnosis.repair_limits import BlockedReason, RepairBlocked
from controllers.health.repair import burn_in, drain, ladder, planned
from controllers.health.repair.transitions import (
    RepairDecision,
    RepairObservation,
    closed,
    with_blocker,
    with_message,
    with_phase,
)
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.kube.objects import Node
from controllers.kube.quantity import amount
from controllers.nodes.inventory.usage import display_name, vm_of
from controllers.nvidia.hardware import hardware_of, has_gpus, is_gpu_resource, is_vm_resource
from controllers.nvidia.operator import is_under_operator, uses_mig
from controllers.util.words import count, duration, some

DISPLACED_KEPT = 32
LEAVE = "asking its pods to checkpoint and leave"
# The signals that a machine with no GPU can send, beside a flap.
HOST_RULES = ("NicWedged", "NicTimeout", "IbPortDown", "IbPortSlow", "BadLink", "NodeCondition")


def decide(repair: NodeRepair, observed: RepairObservation, now: float, config: Config) -> RepairDecision:
    """The repair's next step. A decision that changes the status does nothing else but stop a Job."""
    if repair.finished:
        return RepairDecision(repair.status)
    decision = _decide(repair, observed, now, config)
    status = replace(decision.status, observed_generation=repair.metadata.generation)
    if status != repair.status:
        return RepairDecision(status, stop_job=decision.stop_job)
    return dataclasses.replace(decision, status=status)


def _decide(repair: NodeRepair, observed: RepairObservation, now: float, config: Config) -> RepairDecision:
    status = repair.status
    phase = repair.phase
    step = repair.status.step
    work = repair.spec.maintenance
    if repair.order and repair.order.verb is RepairVerb.HAND_BACK:
        how = f"it was handed back by {repair.order.by or 'somebody'}"
        status = planned.handed_back(status, how, now, config) if repair.awaits_hand_back else status
        return RepairDecision(replace(status, obeyed=repair.order.number))
    # A machine that is being reset or is about to go down must not be handed work, so an order waits for that.
    if repair.order and not (
        step and step.action is not RepairAction.BURN_IN and (step.launched or step.called or observed.job)
    ):
        return RepairDecision(
            _apply_order(repair, repair.order, observed, now), stop_job=repair.order.verb is RepairVerb.CANCEL
        )
    # A node that vanishes after a maintenance's action has not come back, and must go on counting against its limit.
    acted = work and any(each.called or each.launched for each in status.steps if each.action in work.actions)
    if observed.node is None and not (acted or (step and step.action is RepairAction.REIMAGE)):
        return RepairDecision(
            closed(status, RepairPhase.CANCELLED, f"there is no node called {repair.spec.node}", now), stop_job=True
        )
    if observed.node and repair.is_plain_drain and not observed.node.spec.unschedulable:
        return RepairDecision(closed(status, RepairPhase.CANCELLED, "the node is not cordoned any more", now))
    if work and (ended := planned.called_off(repair, work, observed, now)):
        return RepairDecision(ended)

    if phase in (RepairPhase.REMEDIATING, RepairPhase.VALIDATING):
        if work:
            return planned.advance_step(repair, work, observed, now, config)
        return ladder.advance_step(repair, observed, now, config)
    if phase is RepairPhase.QUARANTINED:
        return RepairDecision(status)
    if work and phase is not RepairPhase.DRAINING:
        return RepairDecision(_begin_turn(repair, work, observed, now, config))
    if repair.awaits_jobs and (waiting := _await_jobs(repair, observed, now)):
        return waiting
    if phase is RepairPhase.PENDING and observed.node and not repair.spec.drain_only:
        return _cordon(repair, observed.node, observed, now, config)
    if phase is RepairPhase.CORDONED and repair.holds and checks_prerequisites(observed.wait):
        if unmet := ladder.blocked(repair, status, observed, now, config):
            return RepairDecision(with_blocker(status, unmet))
        if status.waiting == BlockedReason.PREREQUISITE:  # which kept it out of the line for a slot
            return RepairDecision(with_message(status, "it has all that it needs now"))
    if observed.wait:
        return RepairDecision(with_blocker(status, observed.wait))
    if phase is not RepairPhase.DRAINING:
        return RepairDecision(_begin_drain(status, LEAVE, now))
    if status.waiting:  # the time that it was held does not count against its deadline
        return RepairDecision(replace(with_message(status, "the drain goes on"), drain_began=format_timestamp(now)))
    return _drain(repair, observed, now, config)


def checks_prerequisites(wait: RepairBlocked | None) -> bool:
    """Whether a cordoned repair with this wait is near enough to its drain to look at what its first step needs."""
    return wait is None or wait.cause is BlockedReason.BUDGET


def _apply_order(repair: NodeRepair, order: RepairOrder, observed: RepairObservation, now: float) -> RepairStatus:
    """The status after an order to cancel, withdraw, release or retry.

    An order that does not apply is only marked obeyed.
    """
    status = replace(repair.status, obeyed=order.number)
    why = f"by {order.by or 'somebody'}" + (f": {order.reason}" if order.reason else "")
    if order.verb is RepairVerb.CANCEL:
        return closed(status, RepairPhase.CANCELLED, f"cancelled {why}", now)
    if order.verb is RepairVerb.WITHDRAW and (repair.doubtful or (repair.spec.maintenance and repair.is_untouched)):
        return with_phase(status, RepairPhase.CANCELLED, order.reason, now)  # the node's faults stay active
    if order.verb is RepairVerb.RELEASE and repair.phase is RepairPhase.QUARANTINED:
        return closed(status, RepairPhase.HEALTHY, f"released {why}", now)
    if order.verb is RepairVerb.RETRY and repair.phase is RepairPhase.QUARANTINED:
        cards = status.cards or (_expected_cards(repair, observed.node, observed) if observed.node else None)
        return _retried(replace(status, retries=status.retries + 1, cards=cards), observed, f"tried again {why}", now)
    return status


def _retried(status: RepairStatus, observed: RepairObservation, message: str, now: float) -> RepairStatus:
    # A person may have mended a fault that came during the quarantine, so it must not fail the next burn-in unseen.
    if status.stopped_at_burn_in and not burn_in.has_relapsed(status, observed, now):
        status = replace(status, steps=(*status.steps[:-1], replace(status.steps[-1], result=StepResult.STOPPED)))
    else:
        status = replace(status, round_begins=len(status.steps))
    if status.waiting == SOFTWARE_STOP:  # it has given its slot back, so it waits for one
        return with_phase(status, RepairPhase.CORDONED, message, now)
    return _begin_drain(status, message, now)


def _cordon(repair: NodeRepair, node: Node, observed: RepairObservation, now: float, config: Config) -> RepairDecision:
    status = repair.status
    cause = repair.spec.summary or repair.spec.reason or "a repair was asked for"
    if status.phase is None:
        status = replace(status, cards=_expected_cards(repair, node, observed))
    if observed.wait is None:
        return RepairDecision(with_phase(status, RepairPhase.CORDONED, cause, now))
    status = with_blocker(
        status if status.phase else with_phase(status, RepairPhase.PENDING, cause, now), observed.wait
    )
    if observed.wait.cause is not BlockedReason.MODE:
        return RepairDecision(status)
    # Otherwise a change of mode would act on faults that people dealt with long ago.
    expires = (
        max([status.since, *(fault.at for fault in observed.faults if fault.kind in HARDWARE_KINDS)])
        + config.fault_window
    )
    if now < expires:
        return RepairDecision(status, wake_at=expires)
    return RepairDecision(
        closed(status, RepairPhase.CANCELLED, f"only logged, and quiet for {duration(config.fault_window)}", now)
    )


def _begin_turn(
    repair: NodeRepair, work: PlannedWork, observed: RepairObservation, now: float, config: Config
) -> RepairStatus:
    """Take a node out for its maintenance, once its action has all that it needs."""
    status = repair.status
    if observed.node and repair.phase is RepairPhase.PENDING:
        cards = _expected_cards(repair, observed.node, observed)
        status = replace(status, cards=cards, offered=planned.offered_by(observed.node))
    if wait := observed.wait or planned.blocked(work, status, observed, config):
        return with_blocker(
            status if status.phase else with_phase(status, RepairPhase.PENDING, wait.message, now), wait
        )
    return _begin_drain(status, LEAVE, now)


def _await_jobs(repair: NodeRepair, observed: RepairObservation, now: float) -> RepairDecision | None:
    """The decision for a drain that lets its node's jobs end first, or None once that wait is over."""
    until = parse_timestamp(repair.spec.wait_until) if repair.spec.wait_until else None
    jobs = [] if observed.dead else drain.jobs_among(drain.pods_to_drain(observed.pods, now))
    if not jobs or (until and now >= until):
        return None
    limit = f", until {repair.spec.wait_until[:19]}Z at the latest" if repair.spec.wait_until else ""
    wait = RepairBlocked(BlockedReason.JOBS, f"waiting for {some(jobs)} to end{limit}")
    status = (
        repair.status if repair.status.phase else with_phase(repair.status, RepairPhase.CORDONED, wait.message, now)
    )
    return RepairDecision(with_blocker(status, wait), wake_at=until)


def _expected_cards(repair: NodeRepair, node: Node, observed: RepairObservation) -> int | None:
    """How many cards a burn-in must find, or None if the labels do not say. Under MIG, CUDA would count slices."""
    devices = observed.devices
    if not (has_gpus(node) or devices or is_under_operator(node)) and all(map(_needs_no_gpu, repair.spec.evidence)):
        return 0
    offered = [name for name, units in node.status.capacity.items() if is_gpu_resource(name) and amount(name, units)]
    if offered and all(map(is_vm_resource, offered)):  # they are bound to vfio, where CUDA cannot see them
        return 0
    if uses_mig(node) or (devices and not all(each.whole for each in devices.gpus)):
        return None
    return hardware_of(node).cards or (devices.cards if devices else None) or None


def _needs_no_gpu(fault: Fault) -> bool:
    return fault.kind is SignalKind.LINK_FLAP or fault.rule in HOST_RULES


def _begin_drain(status: RepairStatus, message: str, now: float) -> RepairStatus:
    return replace(with_phase(status, RepairPhase.DRAINING, message, now), drain_began=format_timestamp(now))


def _drain(repair: NodeRepair, observed: RepairObservation, now: float, config: Config) -> RepairDecision:
    """Evict the node's pods and wait for them, until none is left or the drain's deadline passes."""
    status = repair.status
    began = status.drain_began_at or status.since
    left = drain.pods_to_drain(observed.pods, began)
    work = (pod for pod in left if workload_id(pod) or vm_of(pod) or (drain.holds_gpus(pod) and not run_uid_of(pod)))
    displaced = [workload_id(pod) or display_name(pod) for pod in work]
    status = replace(status, displaced=tuple(dict.fromkeys([*status.displaced, *displaced]))[:DISPLACED_KEPT])
    awaited = [pod for pod in left if now < drain.termination_deadline(pod, observed.dead)]

    if not awaited:
        stuck = f"{count(len(left), 'pod')} cannot finish terminating" if left else ""
        if stuck and observed.dead:
            stuck = f"the node is unreachable, so {stuck}"
        if repair.spec.maintenance:
            return planned.begin_next(repair.spec.maintenance, status, observed, now, config, stuck)
        if repair.spec.drain_only:
            return RepairDecision(
                with_phase(status, RepairPhase.DRAINED, stuck or "its pods have left; it stays cordoned", now)
            )
        return ladder.begin_next(repair, status, observed, now, config, stuck)

    # KubeVirt refuses an eviction while it migrates the VM. It retries for ever, so only a timely try is awaited.
    moves = {pod.metadata.uid: move for pod in awaited if (move := observed.moving(pod))}
    # KubeVirt migrates two VMs at a time, so a VM's first try is in time however late it comes.
    due = drain.to_evict((pod for pod in awaited if pod.metadata.uid not in moves), began, now)
    hopeful = (move for move in moves.values() if not move.stuck)
    if timely := [move for move in hopeful if move.since <= began + config.drain_timeout or move.last < began]:
        kept = [pod for pod in awaited if pod.metadata.uid not in moves and observed.refusals.get(pod.metadata.uid)]
        stranded = [move.sentence for move in moves.values() if move.stuck][:1]
        words = [
            min(timely).sentence,
            *stranded,
            *([drain.blocking_reason(kept, began, observed.refusals)] if kept else []),
        ]
        return RepairDecision(with_message(status, "; ".join(words)), due)
    obstacle = min(moves.values()).sentence if moves else drain.blocking_reason(awaited, began, observed.refusals)
    first = [pod for pod in awaited if not drain.created_after(pod, began)]
    leaving = [drain.termination_deadline(pod, observed.dead) for pod in first if pod.metadata.deletion_timestamp]
    deadline = max([began + config.drain_timeout, *leaving])
    # A new leader has heard no refusal yet, and asks once more before it gives up.
    if now >= deadline and all(pod.metadata.uid in observed.refusals or drain.created_after(pod, began) for pod in due):
        message = f"it was not drained within {duration(config.drain_timeout)}: {obstacle}"
        return RepairDecision(
            with_phase(
                status, RepairPhase.CANCELLED if repair.is_plain_drain else RepairPhase.QUARANTINED, message, now
            )
        )
    return RepairDecision(with_message(status, obstacle), due, wake_at=min([deadline, *leaving]))
