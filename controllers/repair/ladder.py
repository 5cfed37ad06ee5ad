"""The steps between a drain and an outcome: reset, reboot and reimage, with a burn-in after each that succeeds."""

import re

from msgspec.structs import replace

from controllers.config import PREFIX, Config
from controllers.groups import batch
from controllers.health.faults import describe
from controllers.health.hold import paused_operands
from controllers.health.types import LADDER, NAMES, RUNGS, Action, NodeRepair, Phase, RepairStatus, Result, Step
from controllers.jobs.status import Reason
from controllers.jobs.workers import obstacle
from controllers.kube import names
from controllers.kube.clock import parse_stamp, stamp
from controllers.kube.objects import StateDetail
from controllers.kube.pods import FullPod
from controllers.repair import commands, drain
from controllers.repair.progress import Plan, Seen, moved, noted, step_called, step_ended, step_launched, waiting
from controllers.signals import HARDWARE
from controllers.words import duration, some

DOING = {
    Action.BURN_IN: "burning in its GPUs",
    Action.RESET: "resetting its GPUs",
    Action.REBOOT: "rebooting",
    Action.REIMAGE: "reimaging",
}
# A bad command line, or a program that could not be started: these say nothing about the hardware.
NEVER_RAN = (2, 126, 127, 128)
UNTESTED = "No GPU was tested"  # gpu_burn's words for a driver or a library that its container lacks
UNUSABLE = "No GPU is usable"
# A container that cannot start may only lack the driver, which the runtime's hook mounts. No wait brings its program.
NO_PROGRAM = re.compile(r"executable file (\S+ )?not found|exec format error", re.IGNORECASE)
AGAIN_SECONDS = 60.0

Outcome = tuple[Result, str]


def climb(repair: NodeRepair, seen: Seen, now: float, config: Config) -> Plan:
    status, step = repair.status, repair.status.step
    if step is None:
        return Plan(waiting(status, seen.wait) if seen.wait else begin_next(repair, status, seen, now, config))
    deadline = parse_stamp(step.deadline) if step.deadline else now
    name = commands.job_name(repair)
    pod = next((pod for pod in seen.pods if pod.metadata.labels.get(names.REPAIR_STEP) == name), None)

    if not step.launched:
        return _prepare(step, status, seen, deadline, now)

    if cause := _too_soon_after_boot(status, pod, now, config):
        again = parse_stamp(step.started_at) + AGAIN_SECONDS
        message = f"{cause.rstrip('.')}; trying again in case its GPU driver is still starting"
        if now < again:
            return Plan(noted(status, message), wake_at=again)
        return Plan(step_ended(status, Result.STOPPED, message, now))
    outcome = _outcome(step, pod, seen) or (_too_late(step, pod, deadline) if now >= deadline else None)
    if outcome:
        return Plan(step_ended(status, *outcome, now), stop_job=not (pod and pod.finished))
    trouble = obstacle(pod) if pod and pod.status.phase == "Pending" else ""
    message = DOING[step.action] + (f": {trouble}" if trouble not in ("", "ContainerCreating") else "")
    if repair.order:
        message += f"; the order to {repair.order.verb.lower()} waits for that to end"
    return Plan(noted(status, message), wake_at=deadline)


def begin_next(
    repair: NodeRepair, status: RepairStatus, seen: Seen, now: float, config: Config, note: str = ""
) -> RepairStatus:
    """The next step that can be taken, recording those that cannot; or else the outcome."""
    while (action := _next_action(repair, status)) and action is not Action.QUARANTINE:
        boot_id = seen.node.status.node_info.boot_id if seen.node else ""
        step = Step(action, stamp(now), stamp(now + commands.seconds_for(action, config)), boot_id=boot_id)
        status = replace(status, steps=(*status.steps, step))
        if not (why := _impossible(step, status, seen, config)):
            phase = Phase.VALIDATING if action is Action.BURN_IN else Phase.REMEDIATING
            return moved(status, phase, "; ".join(filter(None, [note, DOING[action]])), now)
        status = replace(status, steps=(*status.steps[:-1], replace(step, deadline=None)))
        status = step_ended(status, Result.SKIPPED, f"the {NAMES[action]} was skipped: {why}", now)

    if action is None:
        # A fault that came during the burn-in and reaches us late is a new one.
        answered = status.steps[-1].started_at
        return replace(moved(status, Phase.HEALTHY, "it passed its burn-in", now), answered_until=answered)
    cures = [NAMES[step.action] for step in status.round if step.action in RUNGS and step.result is Result.PASSED]
    failures = dict.fromkeys(step.message for step in status.round if step.result in (Result.FAILED, Result.SKIPPED))
    message = "; ".join(filter(None, [note, *failures, f"it has had a {some(cures)}" if cures else ""]))
    return moved(status, Phase.QUARANTINED, message or _untried(repair), now)


def _untried(repair: NodeRepair) -> str:
    why = repair.spec.summary or repair.spec.reason
    return "no rung was tried, since this repair starts at Quarantine" + (f": {why}" if why else "")


def _next_action(repair: NodeRepair, status: RepairStatus) -> Action | None:
    """None if the machine may return."""
    floor, steps = LADDER.index(lowest_step(repair)), status.round
    if not steps:
        return LADDER[floor]
    last, reached = steps[-1], max((LADDER.index(step.action) for step in steps if step.action in RUNGS), default=0)
    if last.result is Result.PASSED and reached >= floor:
        return None if last.action is Action.BURN_IN else Action.BURN_IN
    if (last.action, last.result) == (Action.BURN_IN, Result.STOPPED):
        return Action.BURN_IN
    if (last.action, last.result) == (Action.BURN_IN, Result.SKIPPED):
        return Action.QUARANTINE  # no higher rung could be shown to have worked either
    return LADDER[max(reached + 1, floor)]


def lowest_step(repair: NodeRepair) -> Action:
    """A retry follows a person's work on the machine, so its earlier relapses no longer count."""
    spec = repair.spec
    if not repair.status.retries:
        return spec.start_at
    if any(fault.reboot for fault in spec.evidence):
        return Action.REBOOT
    return min(spec.start_at, Action.RESET, key=LADDER.index)


def _impossible(step: Step, status: RepairStatus, seen: Seen, config: Config) -> str:
    action = step.action
    setting = {Action.BURN_IN: "burn_in_image", Action.REIMAGE: "reimage_webhook"}.get(action, "repair_image")
    command = {Action.RESET: "reset_command", Action.REBOOT: "reboot_command"}.get(action)
    if not getattr(config, setting):
        return f"{PREFIX}{setting.upper()} is not set"
    if command and getattr(config, command).strip().lower() == "none":
        return f"{PREFIX}{command.upper()} is none"
    if action in (Action.RESET, Action.BURN_IN) and status.cards == 0:
        return "the node has no GPUs of its own"
    if action in (Action.REBOOT, Action.REIMAGE) and not step.boot_id:
        return "the node reports no boot id, so its end could not be seen"
    tried = [each.result for each in status.round[:-1] if each.deadline]
    if action is Action.REIMAGE and tried[-1:] == [Result.SKIPPED] and not seen.dead:
        return "the rung below it could not be run, which is no reason to wipe the machine"
    return "the node is unreachable" if seen.dead and command else ""


def _prepare(step: Step, status: RepairStatus, seen: Seen, deadline: float, now: float) -> Plan:
    """Look once more before a step is launched: work may have come since the drain."""
    name = NAMES[step.action]
    if seen.job or (step.called and _restarted(step, seen)):
        return Plan(step_launched(status))
    if seen.wait:  # it begins afresh afterwards, with NVIDIA's DaemonSets running meanwhile
        return Plan(waiting(status if step.called else replace(status, steps=status.steps[:-1]), seen.wait))

    began = parse_stamp(status.drain_began) if status.drain_began else now
    work = drain.in_the_way(seen.pods, began)
    paused = paused_operands(seen.node) if seen.node else set()
    ours = [pod for pod in seen.pods if not pod.finished and (drain.is_command(pod) or paused & _selected_by(pod))]
    present = work if seen.dead else [*work, *ours]
    awaited = [pod for pod in present if now < drain.given_up_at(pod, seen.dead)]
    blocker = drain.obstacle(awaited, began, seen.refusals) if awaited else ""
    if present and not awaited and step.action is Action.RESET:
        why = f"{some([pod.key for pod in present])} will not die"
        return Plan(step_ended(status, Result.SKIPPED, f"the reset was skipped: {why}", now))
    if now >= deadline:
        why = blocker or ("the webhook failed" if step.called else "its Job was not created")
        return Plan(step_ended(status, Result.SKIPPED, f"the {name} never began: {why}", now))
    if step.action is Action.REIMAGE and not (blocker or step.called):
        return Plan(step_called(status))
    message = blocker or DOING[step.action]
    return Plan(noted(status, message), drain.to_evict(work, began, now), launch=not blocker, wake_at=deadline)


def _too_soon_after_boot(status: RepairStatus, pod: FullPod | None, now: float, config: Config) -> str:
    """Why a burn-in tested no GPU, if the machine booted so lately that its driver may yet come up."""
    step, boots = status.steps[-1], (Action.REBOOT, Action.REIMAGE)
    rung = next((each for each in reversed(status.round) if each.action in RUNGS), step)
    if step.action is not Action.BURN_IN or rung.action not in boots or not (pod and pod.status.phase == "Failed"):
        return ""
    result, message = _failure("burn-in", pod)
    early = now < parse_stamp(rung.ended_at or step.started_at) + config.driver_timeout
    may_pass = (result is Result.SKIPPED or UNUSABLE in message) and not NO_PROGRAM.search(message)
    return message if early and may_pass else ""


def _selected_by(pod: FullPod) -> set[str]:
    in_terms = {each.key for term in pod.spec.node_terms for each in term.match_expressions}
    return {*pod.spec.node_selector, *in_terms}


def _restarted(step: Step, seen: Seen) -> bool:
    return seen.node is None or seen.node.status.node_info.boot_id not in ("", step.boot_id)


def _outcome(step: Step, pod: FullPod | None, seen: Seen) -> Outcome | None:
    name = NAMES[step.action]
    if step.action in (Action.REBOOT, Action.REIMAGE):
        # The pod that asks for a reboot dies of it, so only the machine can tell.
        back = seen.node and _restarted(step, seen) and seen.node.ready == "True" and not seen.dead
        return (Result.PASSED, f"it is back from its {name}") if back else None
    if step.action is Action.BURN_IN:
        began = parse_stamp(step.started_at)
        if fault := next((each for each in seen.faults if each.kind in HARDWARE and each.at > began), None):
            return Result.FAILED, f"during the burn-in {describe(fault)}"
    if pod and pod.finished:
        return (Result.PASSED, f"the {name} succeeded") if pod.status.phase == "Succeeded" else _failure(name, pod)
    if seen.job is None:
        return Result.SKIPPED, f"somebody deleted the Job of the {name}"
    if pod is None and (ending := batch.outcome(seen.job)):
        if ending.reason is Reason.SUCCEEDED:
            return Result.PASSED, f"the {name} succeeded"
        return Result.SKIPPED, f"the {name}'s pod has gone: {ending.message}"
    return None


def _failure(name: str, pod: FullPod) -> Outcome:
    end = next((each.state.terminated for each in pod.status.container_statuses if each.state.terminated), None)
    lines, refused = (end or StateDetail()).message.strip(), end is not None and end.reason == "StartError"
    # A program's last line is its verdict, while the runtime's error can run over several.
    said = (" ".join(lines.split()) if refused else lines.rpartition("\n")[2]) or pod.status.message
    if end is None or refused or end.exit_code in NEVER_RAN or said.startswith(UNTESTED):
        return Result.SKIPPED, f"the {name} could not be run: {said or 'no cause given'}"
    return Result.FAILED, f"the {name} failed: {said or f'exit code {end.exit_code}'}"


def _too_late(step: Step, pod: FullPod | None, deadline: float) -> Outcome:
    name, within = NAMES[step.action], duration(deadline - parse_stamp(step.started_at))
    if step.action is not Action.REIMAGE and pod and pod.status.phase == "Pending":
        return Result.SKIPPED, f"the {name} did not start within {within}: {obstacle(pod) or 'no cause given'}"
    if step.action is Action.BURN_IN and pod is None:
        return Result.SKIPPED, f"the burn-in had no pod within {within}"
    said = f"; {_failure('command', pod)[1]}" if pod and pod.status.phase == "Failed" else ""
    return Result.FAILED, f"the {name} did not end within {within}{said}"
