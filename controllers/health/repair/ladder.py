"""The escalation ladder between a drain and an outcome: reset, reboot and reimage, with a burn-in after each."""

from msgspec.structs import replace

from controllers.api import names
from controllers.api.healthcheck import run_uid_of
from controllers.api.noderepair import (
    ACTION_NAMES,
    CALLS,
    RUNGS,
    SOFTWARE_STOP,
    NodeRepair,
    RepairAction,
    RepairPhase,
    RepairStatus,
    RepairStep,
    StepResult,
)
from controllers.config import Config
from controllers.health.diagnosis import prerequisites
from controllers.health.diagnosis.repair_limits import BlockedReason, RepairBlocked
from controllers.health.diagnosis.repair_taint import paused_operands
from controllers.health.repair import burn_in, drain, escalation, outcomes, step_jobs
from controllers.health.repair.endings import Ending
from controllers.health.repair.transitions import (
    RepairDecision,
    RepairObservation,
    step_called,
    step_ended,
    step_launched,
    with_blocker,
    with_message,
    with_phase,
)
from controllers.jobs.worker_pods import pending_reason
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.nvidia.operator import selector_keys
from controllers.util.words import some

PROGRESS_MESSAGES = {
    RepairAction.BURN_IN: "burning in its GPUs",
    RepairAction.RESET: "resetting its GPUs",
    RepairAction.REBOOT: "rebooting",
    RepairAction.REIMAGE: "reimaging",
    RepairAction.HOLD: "held for a person, who hands it back by uncordoning it",
    RepairAction.COMMAND: "running its command",
    RepairAction.WEBHOOK: "with the webhook's system, until it has rebooted or is handed back",
}


def advance_step(repair: NodeRepair, observed: RepairObservation, now: float, config: Config) -> RepairDecision:
    """The decision for a repair that is Remediating or Validating: launch, await or end its current step."""
    status = repair.status
    step = repair.status.step
    if step is None:
        if observed.wait:
            return RepairDecision(with_blocker(status, observed.wait))
        return begin_next(repair, status, observed, now, config)
    deadline = parse_timestamp(step.deadline) if step.deadline else now
    name = step_jobs.job_name(repair)
    pod = next((pod for pod in observed.pods if pod.metadata.labels.get(names.REPAIR_STEP) == name), None)

    if not step.launched:
        return _prepare(step, status, observed, deadline, now, config)

    outcome = outcomes.outcome(status, pod, observed)
    if outcome is None and now >= deadline:
        outcome = outcomes.timeout_outcome(step, pod, observed, deadline)
    if outcome:
        result, message = outcome
        if (step.action, result) == (RepairAction.BURN_IN, StepResult.SKIPPED) and pod and pod.status.phase == "Failed":
            return _inconclusive(Ending.of(pod), status, message, now, config)
        return RepairDecision(step_ended(status, result, message, now), stop_job=not (pod and pod.finished))
    trouble = pending_reason(pod) if pod and pod.status.phase == "Pending" else ""
    message = PROGRESS_MESSAGES[step.action] + (f": {trouble}" if trouble not in ("", "ContainerCreating") else "")
    if repair.order:
        message += f"; the order to {repair.order.verb.lower()} waits for that to end"
    return RepairDecision(with_message(status, message), wake_at=deadline)


def begin_next(
    repair: NodeRepair, status: RepairStatus, observed: RepairObservation, now: float, config: Config, note: str = ""
) -> RepairDecision:
    """Begin the next step that can be taken, recording any that are skipped. With none left, end the repair."""
    planned, action = _plan(repair, status, observed, now, config)
    if action is None:
        return RepairDecision(_after_burn_in(planned, observed, now))
    if action is RepairAction.QUARANTINE:
        return RepairDecision(_quarantined(repair, planned, observed, note, now))

    if action is RepairAction.BURN_IN and not _unmet(action, status, observed, config):
        what, until = burn_in.awaited(status, observed, now, config)
        if what and now < until:
            return RepairDecision(with_message(status, f"before its burn-in, waiting for {what}"), wake_at=until)
    if wait := blocked(repair, status, observed, now, config):  # it gives its slot back, and takes one again later
        return RepairDecision(with_blocker(with_phase(status, RepairPhase.CORDONED, wait.message, now), wait))
    phase = RepairPhase.VALIDATING if action is RepairAction.BURN_IN else RepairPhase.REMEDIATING
    return RepairDecision(with_phase(planned, phase, "; ".join(filter(None, [note, PROGRESS_MESSAGES[action]])), now))


def blocked(
    repair: NodeRepair, status: RepairStatus, observed: RepairObservation, now: float, config: Config
) -> RepairBlocked | None:
    """What somebody must mend before the step that would come next can work, if anything."""
    _, action = _plan(repair, status, observed, now, config)
    if action is None or action is RepairAction.QUARANTINE:
        return None
    if unmet := _unmet(action, status, observed, config):
        return RepairBlocked(BlockedReason.PREREQUISITE, f"its {ACTION_NAMES[action]} cannot begin: {unmet}")
    # On a dead node NVIDIA's pods are not the cause, and the slot must not be given back.
    if (
        action is RepairAction.BURN_IN
        and not observed.dead
        and (what := burn_in.lacking(status, observed, now, config))
    ):
        message = f"its burn-in is still waiting for {what}; look at NVIDIA's pods on the node"
        return RepairBlocked(BlockedReason.PREREQUISITE, message)
    return None


def _unmet(action: RepairAction, status: RepairStatus, observed: RepairObservation, config: Config) -> str:
    if observed.facts is None:
        return ""
    findings = prerequisites.for_step(action, observed.facts, config, status.cards != 0, observed.has_checks)
    return prerequisites.blockers(findings)


def _plan(
    repair: NodeRepair, status: RepairStatus, observed: RepairObservation, now: float, config: Config
) -> tuple[RepairStatus, RepairAction | None]:
    """The next action that is not ruled out, and the status with its step and the skipped ones before it."""
    while (action := escalation.next_action(repair, status)) and action is not RepairAction.QUARANTINE:
        why = escalation.skip_reason(repair, status, action, observed, config)
        deadline = None if why else format_timestamp(now + step_jobs.seconds_for(action, config))
        step = RepairStep(action, format_timestamp(now), deadline, boot_id=observed.boot_id)
        status = replace(status, steps=(*status.steps, step))
        if not why:
            break
        status = step_ended(status, StepResult.SKIPPED, f"the {ACTION_NAMES[action]} was skipped: {why}", now)
    return status, action


def _after_burn_in(status: RepairStatus, observed: RepairObservation, now: float) -> RepairStatus:
    """Return the machine, once its checks have passed too. If they do not, their outcome becomes the burn-in's."""
    if observed.checks:
        result, words = observed.checks
        if result is None:
            return with_message(status, f"it passed its burn-in, and {words}")
        if result is not StepResult.PASSED:
            return step_ended(status, result, f"the burn-in succeeded, but {words}", now)
    healthy = with_phase(status, RepairPhase.HEALTHY, "it passed its burn-in", now)
    # A fault that came during the burn-in and reaches us late is a new one.
    return replace(healthy, answered_until=status.steps[-1].started_at)


def _quarantined(
    repair: NodeRepair, status: RepairStatus, observed: RepairObservation, note: str, now: float
) -> RepairStatus:
    cures = [
        ACTION_NAMES[step.action] for step in status.round if step.action in RUNGS and step.result is StepResult.PASSED
    ]
    failures = dict.fromkeys(
        step.message.rstrip(".") for step in status.round if step.result in (StepResult.FAILED, StepResult.SKIPPED)
    )
    down = "the node is down" if not (observed.is_up or note) and any(step.launched for step in status.round) else ""
    message = "; ".join(filter(None, [note, down, *failures, f"it has had a {some(cures)}" if cures else ""]))
    status = with_phase(status, RepairPhase.QUARANTINED, message or _quarantine_reason(repair), now)
    return replace(status, waiting=SOFTWARE_STOP) if escalation.stopped_by_software(status, observed) else status


def _quarantine_reason(repair: NodeRepair) -> str:
    why = repair.spec.summary or repair.spec.reason
    return "no rung was tried, since this repair starts at Quarantine" + (f": {why}" if why else "")


def _inconclusive(ending: Ending, status: RepairStatus, message: str, now: float, config: Config) -> RepairDecision:
    """The decision on a burn-in whose pod has failed with no word on the hardware."""
    if (again := burn_in.retry_at(ending, status, now, config)) is not None:
        message = f"{message.rstrip('.')}; trying again in case its GPU driver is still starting"
        if now < again:
            return RepairDecision(with_message(status, message), wake_at=again)
        return RepairDecision(step_ended(status, StepResult.STOPPED, message, now))
    if ending.at and ending.at <= now < ending.at + config.signal_wait:  # the kernel's word may be on its way
        return RepairDecision(with_message(status, message), wake_at=ending.at + config.signal_wait)
    return RepairDecision(step_ended(status, StepResult.SKIPPED, message, now))


def _prepare(
    step: RepairStep, status: RepairStatus, observed: RepairObservation, deadline: float, now: float, config: Config
) -> RepairDecision:
    """Check the node again before launching a step, because pods may have arrived since the drain."""
    name = ACTION_NAMES[step.action]
    if observed.job or (step.called and outcomes.restarted(step, observed)):
        return RepairDecision(step_launched(status))
    if not step.called and escalation.follows_inconclusive_burn_in(status):  # an earlier version planned this rung
        return RepairDecision(replace(status, steps=status.steps[:-1]))
    if observed.wait:  # it begins afresh afterwards, with NVIDIA's DaemonSets running meanwhile
        return RepairDecision(
            with_blocker(status if step.called else replace(status, steps=status.steps[:-1]), observed.wait)
        )

    began = status.drain_began_at or now
    workload = drain.pods_to_drain(observed.pods, began)
    paused = paused_operands(observed.node) if observed.node else set()
    ours = [
        pod
        for pod in observed.pods
        if not pod.finished and (drain.is_repair_pod(pod) or run_uid_of(pod) or paused & selector_keys(pod.spec))
    ]
    present = workload if observed.dead else [*workload, *ours]
    awaited = [pod for pod in present if now < drain.termination_deadline(pod, observed.dead)]
    blocker = drain.blocking_reason(awaited, began, observed.refusals) if awaited else ""
    if present and not awaited and step.action is RepairAction.RESET:
        why = f"{some([pod.key for pod in present])} will not die"
        return RepairDecision(step_ended(status, StepResult.SKIPPED, f"the reset was skipped: {why}", now))
    if work := [pod for pod in awaited if pod in workload]:
        # A pod that was between its eviction and its return when the drain ended would block every higher rung too.
        if not any(pod.metadata.deletion_timestamp for pod in work):
            deadline = min(deadline, parse_timestamp(step.started_at) + config.drain_timeout)
        if now >= deadline and not step.called:
            message = f"the {name} never began: {blocker}"
            status = step_ended(status, StepResult.SKIPPED, message, now)
            return RepairDecision(with_phase(status, RepairPhase.QUARANTINED, message, now))
    if now >= deadline:
        why = blocker or ("the webhook failed" if step.called else "its Job was not created")
        return RepairDecision(step_ended(status, StepResult.SKIPPED, f"the {name} never began: {why}", now))
    if step.action in CALLS and not (blocker or step.called):
        return RepairDecision(step_called(status))
    message = blocker or PROGRESS_MESSAGES[step.action]
    return RepairDecision(
        with_message(status, message), drain.to_evict(workload, began, now), launch=not blocker, wake_at=deadline
    )
