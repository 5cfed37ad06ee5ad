"""Which step of the ladder comes next, and whether there is the evidence to take it.

Only a burn-in that has found failed hardware climbs the ladder. One that goes wrong in any other way stops it.
"""

from controllers.api.noderepair import LADDER, RUNGS, NodeRepair, RepairAction, RepairStatus, RepairStep, StepResult
from controllers.api.signals import HARDWARE_KINDS
from controllers.config import PREFIX, Config
from controllers.health.repair.evidence import is_failed_burn_in, is_inconclusive_burn_in
from controllers.health.repair.transitions import RepairObservation

_SETTINGS = {
    RepairAction.BURN_IN: "burn_in_image",
    RepairAction.RESET: "repair_image",
    RepairAction.REBOOT: "repair_image",
    RepairAction.REIMAGE: "reimage_webhook",
}
_COMMANDS = {RepairAction.RESET: "reset_command", RepairAction.REBOOT: "reboot_command"}


def next_action(repair: NodeRepair, status: RepairStatus) -> RepairAction | None:
    """The next action on the ladder, or None if the node may return to service."""
    floor = LADDER.index(lowest_step(repair))
    steps = status.round
    if not steps:
        return LADDER[floor]
    last = steps[-1]
    reached = max((LADDER.index(step.action) for step in steps if step.action in RUNGS), default=0)
    if last.result is StepResult.PASSED and reached >= floor:
        return None if last.action is RepairAction.BURN_IN else RepairAction.BURN_IN
    if (last.action, last.result) == (RepairAction.BURN_IN, StepResult.STOPPED):
        return RepairAction.BURN_IN
    if is_inconclusive_burn_in(last) or follows_inconclusive_burn_in(status):
        return RepairAction.QUARANTINE  # no higher rung could be shown to have worked either
    return LADDER[max(reached + 1, floor)]


def follows_inconclusive_burn_in(status: RepairStatus) -> bool:
    """Whether the last step that was tried to its end is a burn-in that said nothing about the hardware."""
    last = _last_tried(status)
    return last is not None and is_inconclusive_burn_in(last)


def lowest_step(repair: NodeRepair) -> RepairAction:
    """The lowest rung that the repair must reach. A retry follows a person's work, so earlier relapses do not count."""
    spec = repair.spec
    if not repair.status.retries:
        return spec.start_at
    needed = RepairAction.REBOOT if any(fault.reboot for fault in spec.evidence) else RepairAction.RESET
    return min(spec.start_at, needed, key=LADDER.index)


def skip_reason(
    repair: NodeRepair, status: RepairStatus, action: RepairAction, observed: RepairObservation, config: Config
) -> str:
    """Why this action cannot follow the steps of `status`, or an empty string."""
    setting = _SETTINGS[action]
    command = _COMMANDS.get(action)
    if not getattr(config, setting):
        return f"{PREFIX}{setting.upper()} is not set"
    if command and getattr(config, command).strip().lower() == "none":
        return f"{PREFIX}{command.upper()} is none"
    if action in (RepairAction.RESET, RepairAction.BURN_IN) and status.cards == 0:
        return "the node has no GPUs of its own"
    if action in (RepairAction.REBOOT, RepairAction.REIMAGE) and not observed.boot_id:
        return "the node reports no boot id, so its end could not be seen"
    if action is RepairAction.REIMAGE:
        return _why_not_reimage(repair, status, observed.dead)
    if observed.dead and command:
        return "the node is unreachable"
    if action is RepairAction.REBOOT and not _may_reboot(repair, status):
        return "no fault of the hardware calls for more than a reset"
    return ""


def stopped_by_software(status: RepairStatus, observed: RepairObservation) -> bool:
    """Whether a ladder that has ended did so on a step that went wrong, and not on the machine's own state.

    Any step can take a machine down before its pod has reported, so one that is down always keeps its slot.
    """
    last = _last_tried(status)
    if last is None or last.action is RepairAction.REIMAGE or not observed.is_up:
        return False
    failed_reset = (last.action, last.result) == (RepairAction.RESET, StepResult.FAILED)
    return last.result is StepResult.SKIPPED or failed_reset or is_inconclusive_burn_in(last)


def last_cure(status: RepairStatus) -> RepairStep | None:
    """The latest rung of this round that succeeded. A maintenance's action counts as one."""
    rungs = (step for step in reversed(status.round) if step.action is not RepairAction.BURN_IN)
    return next((step for step in rungs if step.result is StepResult.PASSED), None)


def _may_reboot(repair: NodeRepair, status: RepairStatus) -> bool:
    """A reset that goes wrong proves nothing, but it leaves the fault that it was to cure."""
    asked = LADDER.index(lowest_step(repair)) >= LADDER.index(RepairAction.REBOOT)
    faulty = any(fault.kind in HARDWARE_KINDS for fault in repair.spec.evidence)
    return asked or faulty or _last_tried(status) is None or any(map(is_failed_burn_in, status.round))


def _why_not_reimage(repair: NodeRepair, status: RepairStatus, dead: bool) -> str:
    spec = repair.spec
    proven = any(fault.proves_hardware for fault in spec.evidence)
    # A verdict's reason is the kind of one of its faults, while a person's own reason stands whatever is added.
    automatic = not spec.requested_by and any(fault.kind == spec.reason for fault in spec.evidence)
    if lowest_step(repair) is RepairAction.REIMAGE and (proven or not automatic):
        return ""
    if not (proven or any(map(is_failed_burn_in, status.round))):
        return "nothing proves that its hardware has failed"
    last = _last_tried(status)
    if last and is_failed_burn_in(last):
        return ""
    # A machine that has died since one of our rungs, in any round, may have been cured and then killed by that rung.
    untreated = not any(map(_may_have_cured, status.steps)) if dead else last is None
    if untreated:
        return ""
    return "no gentler rung was shown to have left the fault, so there is no reason to wipe the machine"


def _last_tried(status: RepairStatus) -> RepairStep | None:
    """The round's last step that has ended, leaving out those that were ruled out beforehand."""
    return next((step for step in reversed(status.round) if step.deadline and step.result), None)


def _may_have_cured(step: RepairStep) -> bool:
    """A rung that takes its machine down cannot report, so it counts from its launch."""
    return step.action in _COMMANDS and step.launched
