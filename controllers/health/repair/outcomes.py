"""How a step that has been launched has ended."""

from controllers.api.noderepair import ACTION_NAMES, BOOTS, RepairAction, RepairStatus, RepairStep, StepResult
from controllers.groups import batch
from controllers.health.repair import burn_in
from controllers.health.repair.endings import Ending
from controllers.health.repair.transitions import RepairObservation, StepOutcome
from controllers.jobs.status import EndReason
from controllers.jobs.worker_pods import pending_reason
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import Pod
from controllers.util.words import duration

NO_SUCH_COMMAND = (126, 127)


def restarted(step: RepairStep, observed: RepairObservation) -> bool:
    return observed.node is None or observed.boot_id not in ("", step.boot_id)


def outcome(status: RepairStatus, pod: Pod | None, observed: RepairObservation) -> StepOutcome | None:
    """How the step under way has ended, or None while it runs."""
    step = status.steps[-1]
    name = ACTION_NAMES[step.action]
    if step.action in (*BOOTS, RepairAction.WEBHOOK):
        return _boot_outcome(step, pod, observed)
    if step.action is RepairAction.BURN_IN and (decided := burn_in.by_faults(status, observed)):
        return decided
    if pod and pod.status.phase == "Succeeded":
        return StepResult.PASSED, f"the {name} succeeded"
    if pod and pod.finished:
        ending = Ending.of(pod)
        if step.action is RepairAction.BURN_IN:
            return burn_in.by_ending(ending, status, observed)
        return _failure(name, ending)
    if observed.job is None:
        return StepResult.SKIPPED, f"somebody deleted the Job of the {name}"
    if pod is None and (end := batch.outcome(observed.job)):
        if end.reason is EndReason.SUCCEEDED:
            return StepResult.PASSED, f"the {name} succeeded"
        return StepResult.SKIPPED, f"the {name}'s pod has gone: {end.message}"
    return None


def timeout_outcome(step: RepairStep, pod: Pod | None, observed: RepairObservation, deadline: float) -> StepOutcome:
    name = ACTION_NAMES[step.action]
    within = duration(deadline - parse_timestamp(step.started_at))
    if pod and pod.status.phase == "Pending":
        cause = pending_reason(pod) or "no cause given"
        return StepResult.SKIPPED, f"the {name} did not start within {within}: {cause}"
    if step.action is RepairAction.BURN_IN:
        what = "did not end" if pod else "had no pod"
        return StepResult.SKIPPED, f"the burn-in {what} within {within}, and no fault of the hardware was reported"
    detail = f"; {_failure('command', Ending.of(pod))[1]}" if pod and pod.status.phase == "Failed" else ""
    if step.action is RepairAction.REBOOT and observed.is_up and not restarted(step, observed):
        return StepResult.SKIPPED, f"the node did not go down within {within} of the reboot command{detail}"
    return StepResult.FAILED, f"the {name} did not end within {within}{detail}"


def _boot_outcome(step: RepairStep, pod: Pod | None, observed: RepairObservation) -> StepOutcome | None:
    """A reboot kills the pod that asked for it, so the node's boot ID shows the outcome, unless no command was run."""
    if not observed.is_up:
        return None
    if restarted(step, observed):
        return StepResult.PASSED, f"it is back from its {ACTION_NAMES[step.action]}"
    if pod and pod.status.phase == "Failed":
        ending = Ending.of(pod)
        if ending.code in NO_SUCH_COMMAND or ending.reason == "StartError":
            return _failure("reboot", ending)
    return None


def _failure(name: str, ending: Ending) -> StepOutcome:
    if ending.ran:
        return StepResult.FAILED, f"the {name} failed: {ending.words}"
    return StepResult.SKIPPED, f"the {name} could not be run: {ending.words}"
