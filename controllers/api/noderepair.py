"""NodeRepair: the cordon, drain, remediation and validation of one node."""

from enum import StrEnum
from typing import Annotated, ClassVar

from controllers.api import names
from controllers.api.faultlog import Fault
from controllers.api.field_types import DnsSubdomain, ObservedGeneration, UtcTimestamp
from controllers.api.maintenance import Maintenance, MaintenanceAction
from controllers.api.schema import AGE, IMMUTABLE, MESSAGE, PHASE, Column, Crd, Field, Rule
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import KubeObject, KubeStruct
from controllers.kube.resources import Resource


class RepairPhase(StrEnum):
    PENDING = "Pending"  # condemned and not cordoned: by the mode, the pause switch or the cap
    CORDONED = "Cordoned"
    DRAINING = "Draining"
    REMEDIATING = "Remediating"
    VALIDATING = "Validating"
    QUARANTINED = "Quarantined"
    HEALTHY = "Healthy"
    CANCELLED = "Cancelled"
    DRAINED = "Drained"  # the end of a drain that a person asked for


FINISHED = (RepairPhase.HEALTHY, RepairPhase.CANCELLED, RepairPhase.DRAINED)
DISRUPTED = (RepairPhase.DRAINING, RepairPhase.REMEDIATING, RepairPhase.VALIDATING, RepairPhase.QUARANTINED)
# The `waiting` of a quarantine that a software error caused. It counts against the cap, but not against the budget.
SOFTWARE_STOP = "Software"


class RepairAction(StrEnum):
    BURN_IN = "BurnIn"
    RESET = "Reset"
    REBOOT = "Reboot"
    REIMAGE = "Reimage"
    QUARANTINE = "Quarantine"
    # Only a maintenance takes these steps.
    HOLD = "Hold"
    COMMAND = "Command"
    WEBHOOK = "Webhook"


ACTION_NAMES = {
    RepairAction.BURN_IN: "burn-in",
    RepairAction.RESET: "reset",
    RepairAction.REBOOT: "reboot",
    RepairAction.REIMAGE: "reimage",
    RepairAction.HOLD: "hold",
    RepairAction.COMMAND: "command",
    RepairAction.WEBHOOK: "webhook",
}
# Where a repair may begin, from the gentlest. The three in the middle are the rungs.
LADDER = tuple(RepairAction)[:5]
RUNGS = LADDER[1:-1]
BOOTS = (RepairAction.REBOOT, RepairAction.REIMAGE)
CALLS = (RepairAction.REIMAGE, RepairAction.WEBHOOK)  # the steps that call a webhook, and have no Job
# Once one of these has been launched, the node must stay out until it has ended.
IRREVOCABLE = (*RUNGS, RepairAction.COMMAND, RepairAction.WEBHOOK)
_STEPS = tuple(each for each in RepairAction if each is not RepairAction.QUARANTINE)


class StepResult(StrEnum):
    PASSED = "Passed"
    FAILED = "Failed"
    SKIPPED = "Skipped"
    STOPPED = "Stopped"


class RepairVerb(StrEnum):
    CANCEL = "Cancel"
    RETRY = "Retry"
    RELEASE = "Release"
    WITHDRAW = "Withdraw"  # ours: the evidence no longer points at the machine
    HAND_BACK = "HandBack"  # ends a maintenance's hold, or its wait for a webhook's work


class RepairOrder(KubeStruct, frozen=True):
    """An order to a repair, which is obeyed once when its number is above `status.obeyed`."""

    verb: Annotated[
        RepairVerb,
        Field("What to do. gpucloud itself orders Withdraw when the evidence no longer points at the machine."),
    ]
    number: Annotated[int, Field("Raise it to give another order.", server_default=True, minimum=1)] = 1
    by: Annotated[str, Field("Who gave the order.", max_length=500)] = ""
    reason: Annotated[str, Field("Why the order was given.", max_length=2000)] = ""


class PlannedWork(KubeStruct, frozen=True):
    """One node's turn in a Maintenance. The fields are copied from that one's spec."""

    name: Annotated[str, Field("The Maintenance.", max_length=63)]
    action: Annotated[MaintenanceAction, Field("What is done to the node.")]
    command: Annotated[str, Field("The name of the command.", max_length=63)] = ""
    then_reboot: Annotated[bool, Field("A reboot follows the command.")] = False
    webhook: Annotated[str, Field("The name of the webhook.", max_length=63)] = ""
    skip_burn_in: Annotated[bool, Field("There is no burn-in.")] = False
    stops: Annotated[
        tuple[Annotated[str, Field(max_length=400)], ...],
        Field("The workloads that its drain may stop. If another has started there, the turn ends.", max_items=1024),
    ] = ()

    @classmethod
    def of(cls, maintenance: Maintenance, stops: tuple[str, ...] = ()) -> "PlannedWork":
        spec = maintenance.spec
        return cls(
            maintenance.name, spec.action, spec.command, spec.then_reboot, spec.webhook, spec.skip_burn_in, stops
        )

    @property
    def is_privileged(self) -> bool:
        """Whether it runs a Job as root on the node."""
        return self.action in (MaintenanceAction.REBOOT, MaintenanceAction.COMMAND)

    @property
    def actions(self) -> tuple[RepairAction, ...]:
        """The steps before the node's checks."""
        return (RepairAction(self.action.value), *[RepairAction.REBOOT] * self.then_reboot)


class RepairSpec(KubeStruct, frozen=True):
    node: Annotated[DnsSubdomain, Field("The node to repair.", required=True, rules=(IMMUTABLE,))] = ""
    reason: Annotated[str, Field("The kind of signal, or a person's words.", max_length=500)] = ""
    summary: Annotated[str, Field("The verdict, in words.", max_length=2000)] = ""
    evidence: Annotated[tuple[Fault, ...], Field("The faults that the verdict rests on.", max_items=32)] = ()
    start_at: Annotated[RepairAction, Field("The lowest step that the repair must take.", enum=LADDER)] = (
        RepairAction.RESET
    )
    drain_only: Annotated[
        bool, Field("Only evict the pods of a node that a person has cordoned. No budget, cap or mode applies.")
    ] = False
    wait_for_jobs: Annotated[bool, Field("With `drainOnly`, evict nothing until the node's jobs have ended.")] = False
    wait_until: Annotated[UtcTimestamp | None, Field("When that wait ends in any case.", unset="never")] = None
    maintenance: Annotated[
        PlannedWork | None,
        Field("With `drainOnly`, the Maintenance whose work follows the drain. It is no fault.", rules=(IMMUTABLE,)),
    ] = None
    requested_by: Annotated[str, Field("Who asked for it.", max_length=500)] = ""
    order: Annotated[
        RepairOrder | None, Field("An order, which is obeyed once when its number is above `status.obeyed`.")
    ] = None

    rules: ClassVar = (
        Rule(
            "(has(self.drainOnly) && self.drainOnly) == (has(oldSelf.drainOnly) && oldSelf.drainOnly)",
            "drainOnly cannot be changed",
        ),
        Rule("has(self.maintenance) == has(oldSelf.maintenance)", "cannot be changed", ".maintenance"),
        Rule("!has(self.maintenance) || (has(self.drainOnly) && self.drainOnly)", "needs drainOnly", ".maintenance"),
    )


class RepairStep(KubeStruct, frozen=True):
    action: Annotated[RepairAction, Field("What the step does.", enum=_STEPS)]
    started_at: Annotated[UtcTimestamp, Field("When it began.")]
    deadline: Annotated[UtcTimestamp | None, Field("When it fails. A step that was ruled out beforehand has none.")] = (
        None
    )
    called: Annotated[bool, Field("Its webhook may have been called, so it can no longer be called off.")] = False
    launched: Annotated[bool, Field("Its Job exists, or its webhook has answered.")] = False
    handed_back: Annotated[bool, Field("A person or the webhook's system has said that the work is done.")] = False
    boot_id: Annotated[str, Field("The node's boot id as the step began.")] = ""
    result: Annotated[StepResult | None, Field("How it ended. It is unset while the step runs.")] = None
    ended_at: Annotated[UtcTimestamp | None, Field("When it ended.")] = None
    message: Annotated[str, Field("What happened.")] = ""


class PhaseTransition(KubeStruct, frozen=True):
    phase: Annotated[RepairPhase, Field("The phase that was entered.")]
    at: Annotated[UtcTimestamp, Field("When it was entered.")]
    message: Annotated[str, Field("Why it was entered.")] = ""


class RepairStatus(KubeStruct, frozen=True):
    phase: Annotated[RepairPhase | None, Field("Where the repair stands.")] = None
    message: Annotated[str, Field("Why, as a sentence.")] = ""
    observed_generation: ObservedGeneration = 0
    waiting: Annotated[
        str,
        Field(
            "What holds it up: Mode, Paused, Cap, Budget, Liveness, Repair, Maintenance, Jobs, "
            "Prerequisite or Software."
        ),
    ] = ""
    cards: Annotated[int | None, Field("The cards that the node had when it was condemned.")] = None
    offered: Annotated[int, Field("The GPU resources that the node offered before its maintenance.")] = 0
    drain_began: Annotated[UtcTimestamp | None, Field("When the drain began.")] = None
    steps: Annotated[tuple[RepairStep, ...], Field("The resets, reboots, reimages and burn-ins so far.")] = ()
    round_begins: Annotated[int, Field("The index of the first of `steps` since the last retry.", minimum=0)] = 0
    retries: Annotated[int, Field("How often it has been retried.")] = 0
    history: Annotated[tuple[PhaseTransition, ...], Field("The phases so far, oldest first.")] = ()
    displaced: Annotated[tuple[str, ...], Field("The work that ran on the node when the drain began.")] = ()
    obeyed: Annotated[int, Field("The number of the last order that was obeyed.")] = 0
    answered_until: Annotated[UtcTimestamp | None, Field("The repair deals with the faults up to this time.")] = None

    @property
    def since(self) -> float:
        return parse_timestamp(self.history[-1].at) if self.history else 0.0

    @property
    def drain_began_at(self) -> float:
        return parse_timestamp(self.drain_began) if self.drain_began else 0.0

    @property
    def stopped_at_burn_in(self) -> bool:
        """Whether a software error stopped its burn-in. The rung before that still stands, so a retry begins there."""
        return self.waiting == SOFTWARE_STOP and [step.action for step in self.steps[-1:]] == [RepairAction.BURN_IN]

    @property
    def round(self) -> tuple[RepairStep, ...]:
        return self.steps[self.round_begins :]

    @property
    def step(self) -> RepairStep | None:
        """The step that is under way."""
        return self.steps[-1] if self.steps and self.steps[-1].result is None else None


class NodeRepair(KubeObject, frozen=True):
    """One repair of one machine, from its verdict to its outcome."""

    spec: Annotated[RepairSpec, Field(required=True)] = RepairSpec()
    status: RepairStatus = RepairStatus()

    crd: ClassVar = Crd(
        "Cluster",
        short_names=("nr",),
        columns=(Column("Node", ".spec.node"), Column("Reason", ".spec.reason"), PHASE, AGE, MESSAGE),
    )

    @property
    def phase(self) -> RepairPhase:
        return self.status.phase or RepairPhase.PENDING

    @property
    def finished(self) -> bool:
        return self.phase in FINISHED

    @property
    def holds(self) -> bool:
        """Whether the repair wants our taint on its node."""
        return not self.spec.drain_only and self.phase in (RepairPhase.CORDONED, *DISRUPTED)

    @property
    def spends_budget(self) -> bool:
        return not self.spec.drain_only and self.phase in DISRUPTED and self.status.waiting != SOFTWARE_STOP

    @property
    def maintenance(self) -> str | None:
        """The name of the maintenance whose turn this is."""
        return self.spec.maintenance.name if self.spec.maintenance else None

    @property
    def in_maintenance(self) -> bool:
        """Whether it keeps its node out for a maintenance."""
        return self.spec.maintenance is not None and self.phase in (RepairPhase.CORDONED, *DISRUPTED)

    @property
    def is_untouched(self) -> bool:
        """Whether it has gone no further than its drain."""
        return not self.status.steps and self.phase in (RepairPhase.PENDING, RepairPhase.CORDONED, RepairPhase.DRAINING)

    @property
    def withdrawn(self) -> bool:
        """Whether it ended with nothing dealt with. A maintenance then gives its node another turn."""
        return self.phase is RepairPhase.CANCELLED and self.status.answered_until is None

    @property
    def is_plain_drain(self) -> bool:
        return self.spec.drain_only and self.spec.maintenance is None

    @property
    def awaits_jobs(self) -> bool:
        """Whether it is a drain that lets its node's jobs end first, and has evicted nothing yet."""
        return (
            self.is_plain_drain
            and self.spec.wait_for_jobs
            and self.phase in (RepairPhase.PENDING, RepairPhase.CORDONED)
        )

    @property
    def awaits_checks(self) -> bool:
        """Whether its burn-in is over, so that only the checks that run after a repair keep the node out."""
        last = self.status.steps[-1] if self.status.steps else None
        if self.phase is not RepairPhase.VALIDATING or last is None or last.action is not RepairAction.BURN_IN:
            return False
        left_out = self.spec.maintenance is not None and last.deadline is None
        return last.result is StepResult.PASSED or left_out

    @property
    def awaits_hand_back(self) -> bool:
        step = self.status.step
        return bool(
            step
            and not step.handed_back
            and (step.action is RepairAction.HOLD or (step.action is RepairAction.WEBHOOK and step.called))
        )

    @property
    def doubtful(self) -> bool:
        """Whether the repair may yet be withdrawn: others may share its faults, and it has run nothing there."""
        shared = bool(self.spec.evidence) and all(fault.may_be_shared for fault in self.spec.evidence)
        return shared and self.is_untouched

    @property
    def order(self) -> RepairOrder | None:
        """The order that has yet to be obeyed. Deleting an open repair is an order to cancel it."""
        order = self.spec.order
        if self.metadata.deletion_timestamp and not self.finished:
            return RepairOrder(RepairVerb.CANCEL, self.status.obeyed + 1, "its deletion")
        return order if order and order.number > self.status.obeyed else None

    def next_order(self, verb: RepairVerb, by: str, reason: str) -> RepairOrder:
        """An order that takes the place of any that has yet to be obeyed."""
        return RepairOrder(
            verb, max(self.status.obeyed, self.spec.order.number if self.spec.order else 0) + 1, by, reason
        )

    @property
    def seniority(self) -> tuple[float, str]:
        """A sort key that puts the oldest repair first."""
        history = self.status.history
        created = self.metadata.creation_timestamp
        began = parse_timestamp(history[0].at) if history else parse_timestamp(created) + 1 if created else 0.0
        return began, self.name


NODE_REPAIRS = Resource(names.API_VERSION, "noderepairs", "NodeRepair", NodeRepair)
