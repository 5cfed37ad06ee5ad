"""The steps of a node's turn in a maintenance: its action, and then its checks.

There is no ladder. A step that goes wrong quarantines the node, and nothing more is tried until a person retries it.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from controllers.api.faultlog import Fault
from controllers.api.gpugroup import workload_id
from controllers.api.maintenance import maintenance_of
from controllers.api.noderepair import (
    ACTION_NAMES,
    NodeRepair,
    PlannedWork,
    RepairAction,
    RepairPhase,
    RepairStatus,
    RepairStep,
    StepResult,
)
from controllers.config import PREFIX, Config
from controllers.health.diagnosis import prerequisites
from controllers.health.diagnosis.maintenance_mark import wants_cordon
from controllers.health.diagnosis.maintenance_offer import Offer
from controllers.health.diagnosis.repair_limits import BlockedReason, RepairBlocked
from controllers.health.diagnosis.repair_taint import MAINTENANCE_TAINT
from controllers.health.repair import burn_in, drain, ladder, step_jobs
from controllers.health.repair.transitions import (
    RepairDecision,
    RepairObservation,
    closed,
    step_ended,
    with_blocker,
    with_message,
    with_phase,
)
from controllers.kube.clock import CLOCK_SKEW_SECONDS, format_timestamp, parse_timestamp
from controllers.kube.objects import Node
from controllers.kube.quantity import amount
from controllers.nvidia.hardware import is_gpu_resource
from controllers.util.words import duration, job_name


def offered_by(node: Node) -> int:
    return sum(amount(name, units) for name, units in node.status.allocatable.items() if is_gpu_resource(name))


def called_off(repair: NodeRepair, work: PlannedWork, observed: RepairObservation, now: float) -> RepairStatus | None:
    """The end of a turn that is not to go on to its action, if this is one."""
    status = repair.status
    node = observed.node
    if node is None or not repair.is_untouched:
        return None
    left = drain.pods_to_drain(observed.pods, status.drain_began_at or now)
    uncordoned = wants_cordon(repair) and maintenance_of(node) == work.name and not node.spec.unschedulable
    if left and uncordoned:
        return closed(status, RepairPhase.CANCELLED, "somebody uncordoned it before it was empty", now)
    if observed.condemned_by:
        return with_phase(status, RepairPhase.CANCELLED, f"the repair {observed.condemned_by} comes first", now)
    # The scheduler may have placed work here just as the node was chosen.
    running = (workload_id(pod) for pod in left if not (pod.metadata.deletion_timestamp or status.displaced))
    if newcomer := next((each for each in running if each and each not in work.stops), ""):
        return with_phase(status, RepairPhase.CANCELLED, f"{job_name(newcomer)} has just started on it", now)
    return None


def blocked(
    work: PlannedWork, status: RepairStatus, observed: RepairObservation, config: Config
) -> RepairBlocked | None:
    """What somebody must mend before the actions that are still to come can work, if anything."""
    actions = _actions_to_come(work, status)
    if not actions or observed.facts is None:
        return None
    if problem := Offer.of(config).lacks(work):
        unmet = problem.message
    elif RepairAction.REBOOT in actions and not observed.boot_id:
        unmet = "the node reports no boot id, so the reboot's end could not be seen"
    else:
        tested = bool(status.cards != 0 and config.burn_in_image and not work.skip_burn_in)
        unmet = prerequisites.blockers(
            prerequisites.for_maintenance(actions, observed.facts, config, tested, observed.has_checks)
        )
    return (
        RepairBlocked(BlockedReason.PREREQUISITE, f"its {ACTION_NAMES[actions[0]]} cannot begin: {unmet}")
        if unmet
        else None
    )


def advance_step(
    repair: NodeRepair, work: PlannedWork, observed: RepairObservation, now: float, config: Config
) -> RepairDecision:
    """The decision for a turn that is Remediating or Validating."""
    status = repair.status
    step = status.step
    if step is None:
        if observed.wait and not _has_failed(status):
            return RepairDecision(with_blocker(status, observed.wait))
        return begin_next(work, status, observed, now, config)
    if step.handed_back:
        return _await_return(status, step, observed, now)
    if step.action is RepairAction.HOLD:
        uncordoned = observed.node is not None and not observed.node.spec.unschedulable
        return RepairDecision(handed_back(status, "it was uncordoned", now, config) if uncordoned else status)
    if not (step.launched or step.called or observed.job) and blocked(work, status, observed, config):
        return RepairDecision(replace(status, steps=status.steps[:-1]))  # a setting has gone since it was planned
    return ladder.advance_step(repair, observed, now, config)


def handed_back(status: RepairStatus, how: str, now: float, config: Config) -> RepairStatus:
    deadline = format_timestamp(now + config.reboot_timeout)
    step = replace(status.steps[-1], handed_back=True, deadline=deadline, message=how)
    return replace(with_message(status, how), steps=(*status.steps[:-1], step))


def begin_next(
    work: PlannedWork, status: RepairStatus, observed: RepairObservation, now: float, config: Config, note: str = ""
) -> RepairDecision:
    """Begin the next action, or the checks. With neither left, return the node."""
    if _has_failed(status):
        return _failed(status, status.steps[-1].message, now)
    if observed.node is None:
        return _failed(status, "it has left the cluster", now)
    if observed.condemned_by:
        return _failed(status, f"it has reported a fault, for which the repair {observed.condemned_by} waits", now)
    if actions := _actions_to_come(work, status):
        if observed.dead and work.is_privileged:
            return _failed(status, f"it is unreachable, so its {ACTION_NAMES[actions[0]]} cannot be run", now)
        if wait := blocked(work, status, observed, config):
            return RepairDecision(with_blocker(with_phase(status, RepairPhase.CORDONED, wait.message, now), wait))
        return RepairDecision(_begun(status, actions[0], observed, note, now, config))
    last = status.round[-1] if status.round else None
    if last and last.action is RepairAction.BURN_IN and last.result is not StepResult.STOPPED:
        return _after_burn_in(status, last, observed, now)
    return _begin_checks(work, status, observed, now, config)


def excuses(repairs: Iterable[NodeRepair], fault: Fault) -> bool:
    """Whether a maintenance's action explains a fault, as a reboot does a link that goes down. Proof always counts."""
    steps = (step for repair in repairs if repair.spec.maintenance for step in repair.status.steps)
    return not fault.proves_hardware and any(
        parse_timestamp(step.started_at) <= fault.at
        and (step.ended_at is None or fault.at <= parse_timestamp(step.ended_at) + CLOCK_SKEW_SECONDS)
        for step in steps
        if step.action is not RepairAction.BURN_IN
    )


def _actions_to_come(work: PlannedWork, status: RepairStatus) -> list[RepairAction]:
    """An action that has succeeded is not run again, even by a retry, and neither is a hold that a person has ended."""
    done = {step.action for step in status.steps if step.result is StepResult.PASSED or step.handed_back}
    return [action for action in work.actions if action not in done]


def _has_failed(status: RepairStatus) -> bool:
    return any(step.deadline and step.result in (StepResult.FAILED, StepResult.SKIPPED) for step in status.round[-1:])


def _failed(status: RepairStatus, message: str, now: float) -> RepairDecision:
    return RepairDecision(with_phase(status, RepairPhase.QUARANTINED, message, now))


def _begun(
    status: RepairStatus, action: RepairAction, observed: RepairObservation, note: str, now: float, config: Config
) -> RepairStatus:
    deadline = None if action is RepairAction.HOLD else format_timestamp(now + step_jobs.seconds_for(action, config))
    step = RepairStep(action, format_timestamp(now), deadline, boot_id=observed.boot_id)
    phase = RepairPhase.VALIDATING if action is RepairAction.BURN_IN else RepairPhase.REMEDIATING
    message = "; ".join(filter(None, [note, ladder.PROGRESS_MESSAGES[action]]))
    return with_phase(replace(status, steps=(*status.steps, step)), phase, message, now)


def _await_return(status: RepairStatus, step: RepairStep, observed: RepairObservation, now: float) -> RepairDecision:
    if observed.is_up:
        return RepairDecision(step_ended(status, StepResult.PASSED, step.message, now))
    deadline = parse_timestamp(step.deadline) if step.deadline else now
    if now >= deadline:
        return RepairDecision(step_ended(status, StepResult.FAILED, f"{step.message}, but has not come up", now))
    return RepairDecision(with_message(status, f"{step.message}, and is not up yet"), wake_at=deadline)


def _begin_checks(
    work: PlannedWork, status: RepairStatus, observed: RepairObservation, now: float, config: Config
) -> RepairDecision:
    """Wait for the node's GPUs, and then begin its burn-in or record why there is none."""
    ends = [parse_timestamp(step.ended_at) for step in status.steps if step.ended_at and step.action in work.actions]
    since = max([status.drain_began_at, *ends])
    left_out = _why_no_burn_in(work, status, observed, config)
    needed = _missing_gpus(status, observed) or ("" if left_out else burn_in.lacking(status, observed, now, config))
    what, until = ("", now) if left_out else burn_in.awaited(status, observed, now, config)
    until = max(until, since + config.driver_timeout)
    if (needed or what) and now < until:
        return RepairDecision(with_message(status, f"before its checks, waiting for {needed or what}"), wake_at=until)
    if needed:
        return _failed(status, f"after {duration(now - since)}, it is still waiting for {needed}", now)
    if not left_out:
        return RepairDecision(_begun(status, RepairAction.BURN_IN, observed, "", now, config))
    status = replace(status, steps=(*status.steps, RepairStep(RepairAction.BURN_IN, format_timestamp(now))))
    status = step_ended(status, StepResult.SKIPPED, f"the burn-in was left out: {left_out}", now)
    return RepairDecision(with_phase(status, RepairPhase.VALIDATING, "running its checks", now))


def _why_no_burn_in(work: PlannedWork, status: RepairStatus, observed: RepairObservation, config: Config) -> str:
    if work.skip_burn_in:
        return "the maintenance skips it"
    if not config.burn_in_image:
        return f"{PREFIX}BURN_IN_IMAGE is not set"
    if status.cards == 0 or observed.facts is None:
        return "the node has no GPUs of its own"
    return prerequisites.blockers(prerequisites.for_step(RepairAction.BURN_IN, observed.facts, config))


def _missing_gpus(status: RepairStatus, observed: RepairObservation) -> str:
    """The least of checks, which needs no image: the node is up, and offers its GPUs as it did before.

    Shares and slices may have been changed on purpose, so one for each card is enough.
    """
    facts = observed.facts
    if facts is None or not observed.is_up:
        return "the node to be Ready"
    if observed.silence:  # the scheduler would not use it, so the next node's jobs would have nowhere to go
        return f"its heartbeats, since {observed.silence}"
    if any(each.pod is None and not each.tolerates(MAINTENANCE_TAINT) for each in facts.operands):
        return ""  # our own taint keeps NVIDIA's pods away
    offered, expected = offered_by(facts.node), min(status.offered, status.cards or 1)
    return f"its GPUs, of which it offers {offered} and not {expected}" if offered < expected else ""


def _after_burn_in(status: RepairStatus, step: RepairStep, observed: RepairObservation, now: float) -> RepairDecision:
    passed = ["its burn-in"] if step.result is StepResult.PASSED else []
    if observed.checks and status.cards != 0:
        result, words = observed.checks
        if result is None:
            return RepairDecision(with_message(status, words))
        if result is not StepResult.PASSED:
            return _failed(status, words, now)
        passed.append("its checks")
    message = f"it passed {' and '.join(passed)}" if passed else f"it is back; {step.message}"
    return RepairDecision(with_phase(status, RepairPhase.HEALTHY, message, now))
