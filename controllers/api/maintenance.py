"""Maintenance: planned work on a set of nodes, a few at a time, by a deadline."""

from enum import StrEnum
from typing import Annotated, ClassVar

from controllers.api import names
from controllers.api.field_types import (
    LABEL_VALUE_LENGTH,
    DnsLabel,
    DnsSubdomain,
    Labels,
    ObservedGeneration,
    Timestamp,
)
from controllers.api.schema import AGE, IMMUTABLE, MESSAGE, PHASE, Column, Crd, Field, Rule
from controllers.api.zoned_time import ZonedTime, is_zoned
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import KubeObject, KubeStruct, Node
from controllers.kube.resources import Resource

# The maintenance's name, as an annotation of each node that is out for it and as a label of its NodeRepairs.
MAINTENANCE = f"{names.GROUP}/maintenance"
MAX_NODES = 2000  # each has an entry in the status, and etcd limits an object's size


class MaintenanceAction(StrEnum):
    HOLD = "Hold"
    REBOOT = "Reboot"
    COMMAND = "Command"
    WEBHOOK = "Webhook"


def _fixed(field: str) -> Rule:
    """A field's own rule is not evaluated when the field is added or removed."""
    new, old = f"self.{field}", f"oldSelf.{field}"
    return Rule(f"has({new}) == has({old}) && (!has({new}) || {new} == {old})", "cannot be changed", f".{field}")


class MaintenanceSpec(KubeStruct, frozen=True):
    deadline: Annotated[
        ZonedTime, Field("When the last node is to be back, in RFC 3339 with a zone.", required=True)
    ] = ""
    action: Annotated[
        MaintenanceAction,
        Field("What is done to each emptied node. Hold keeps it for a person.", required=True, rules=(IMMUTABLE,)),
    ] = MaintenanceAction.HOLD
    node_selector: Annotated[
        Labels | None, Field("The labels that a node must have. An empty map selects every node that has GPUs.")
    ] = None
    nodes: Annotated[
        tuple[DnsSubdomain, ...],
        Field("The nodes by name. With a selector, those of them that match.", max_items=MAX_NODES, list_type="set"),
    ] = ()
    max_unavailable: Annotated[
        int, Field("The most nodes that are out at once.", server_default=True, minimum=1, maximum=MAX_NODES)
    ] = 1
    not_before: Annotated[ZonedTime | None, Field("The earliest time at which a node goes out.", unset="at once")] = (
        None
    )
    node_seconds: Annotated[
        int | None,
        Field(
            "How long one node is expected to be out, with its checks.",
            unset="20 minutes, until the first nodes have been measured",
            minimum=1,
            maximum=30 * 86400,
        ),
    ] = None
    command: Annotated[DnsLabel, Field("For Command, a name in `GPUCLOUD_MAINTENANCE_COMMANDS`.")] = ""
    then_reboot: Annotated[bool, Field("Reboot each node after its command has succeeded.")] = False
    webhook: Annotated[DnsLabel, Field("For Webhook, a name in `GPUCLOUD_MAINTENANCE_WEBHOOKS`.")] = ""
    skip_burn_in: Annotated[bool, Field("Leave the burn-in out of each node's checks.")] = False
    max_failures: Annotated[
        int, Field("It stops by itself after this many failures.", server_default=True, minimum=1, maximum=MAX_NODES)
    ] = 1
    acknowledged_failures: Annotated[
        int, Field("The failures that no longer count. Set it to `status.failures` to resume after a stop.", minimum=0)
    ] = 0
    skip: Annotated[
        tuple[DnsSubdomain, ...],
        Field("Nodes to leave out after all. One that is out is finished first.", max_items=MAX_NODES, list_type="set"),
    ] = ()
    paused: Annotated[bool, Field("Take no more nodes out. A node whose action has begun is finished.")] = False
    cancelled: Annotated[bool, Field("Return every node, and keep this maintenance as a record.")] = False
    order_note: Annotated[str, Field("Who last paused or cancelled it, and why.", max_length=1100)] = ""
    reason: Annotated[str, Field("Why it is done. Jobs' owners can read this.", max_length=500)] = ""
    requested_by: Annotated[str, Field("Who asked for it.", max_length=500)] = ""

    rules: ClassVar = (
        Rule("has(self.nodeSelector) || (has(self.nodes) && size(self.nodes) > 0)", "give nodeSelector or nodes"),
        Rule(
            f"!has(self.notBefore) || !{is_zoned('self.notBefore')} || !{is_zoned('self.deadline')} "
            "|| timestamp(self.notBefore) < timestamp(self.deadline)",
            "must be later than notBefore",
            ".deadline",
        ),
        Rule("has(self.command) == (self.action == 'Command')", "is needed for Command, and only there", ".command"),
        Rule("has(self.webhook) == (self.action == 'Webhook')", "is needed for Webhook, and only there", ".webhook"),
        Rule(
            "!has(self.thenReboot) || !self.thenReboot || self.action == 'Command'",
            "is only for Command",
            ".thenReboot",
        ),
        Rule(
            "!has(oldSelf.cancelled) || !oldSelf.cancelled || (has(self.cancelled) && self.cancelled)",
            "cannot be taken back",
            ".cancelled",
        ),
        *map(_fixed, ("nodeSelector", "nodes", "command", "webhook")),
    )

    @property
    def due(self) -> float:
        return parse_timestamp(self.deadline)

    @property
    def earliest(self) -> float:
        return parse_timestamp(self.not_before) if self.not_before else 0.0


class MaintenancePhase(StrEnum):
    PENDING = "Pending"  # before `notBefore`, or it waits for a prerequisite or for another maintenance
    RUNNING = "Running"
    PAUSED = "Paused"  # by a person, or by the pause switch of repairs
    STOPPED = "Stopped"  # by itself, after failures
    CANCELLING = "Cancelling"
    SUCCEEDED = "Succeeded"
    CANCELLED = "Cancelled"
    REFUSED = "Refused"  # its spec cannot be carried out, and no node was touched


ENDED = (MaintenancePhase.SUCCEEDED, MaintenancePhase.CANCELLED, MaintenancePhase.REFUSED)


class NodeState(StrEnum):
    WAITING = "Waiting"
    DRAINING = "Draining"
    WORKING = "Working"  # its reboot, command or webhook is under way
    HELD = "Held"
    CHECKING = "Checking"
    FAILED = "Failed"
    DONE = "Done"
    SKIPPED = "Skipped"


# The states that count against `maxUnavailable`.
OUT = (NodeState.DRAINING, NodeState.WORKING, NodeState.HELD, NodeState.CHECKING, NodeState.FAILED)


class NodeProgress(KubeStruct, frozen=True):
    name: Annotated[str, Field("The node's name.")]
    state: Annotated[NodeState, Field("Where it stands.")]
    message: Annotated[str, Field("What it waits for, or what has happened to it.")] = ""
    job: Annotated[str, Field("The workload that it waits for.")] = ""
    closes_at: Annotated[Timestamp | None, Field("While it waits, only work that ends by then may start on it.")] = None
    wanted: Annotated[bool, Field("While it waits and is empty, no work may start on it.")] = False
    expected_out_at: Annotated[Timestamp | None, Field("When it is expected to go out.")] = None
    expected_back_at: Annotated[Timestamp | None, Field("When it is expected to be back.")] = None
    out_at: Annotated[Timestamp | None, Field("When it went out.")] = None
    back_at: Annotated[Timestamp | None, Field("When it came back.")] = None
    turn: Annotated[int, Field("How often it has gone out. A pause can end a turn before its action.")] = 0
    repair: Annotated[str, Field("The NodeRepair that carries out its turn, once that exists.")] = ""
    failures: Annotated[int, Field("How often it has failed.")] = 0

    @property
    def out(self) -> bool:
        return self.state in OUT


class StoppedWork(KubeStruct, frozen=True):
    work: Annotated[str, Field("The workload, as NAMESPACE/NAME or NAMESPACE/group:NAME.")]
    at: Annotated[Timestamp, Field("When it was stopped.")]
    nodes: Annotated[tuple[str, ...], Field("Those of its nodes that were still to be maintained.")] = ()


class MaintenanceStatus(KubeStruct, frozen=True):
    phase: Annotated[MaintenancePhase | None, Field("Where the maintenance stands.")] = None
    message: Annotated[str, Field("Why, as a sentence.")] = ""
    observed_generation: ObservedGeneration = 0
    blocked: Annotated[str, Field("What a person must mend before another node goes out.")] = ""
    late: Annotated[bool, Field("It is expected to miss its deadline, or has missed it.")] = False
    nodes: Annotated[tuple[NodeProgress, ...], Field("The nodes that were selected when it was created.")] = ()
    failures: Annotated[int, Field("How often its nodes have failed.")] = 0
    node_seconds: Annotated[int, Field("The time for one node that is assumed until some have been measured.")] = 0
    started_at: Annotated[Timestamp | None, Field("When it first ran.")] = None
    finished_at: Annotated[Timestamp | None, Field("When it ended.")] = None
    expected_end: Annotated[Timestamp | None, Field("When the last node is expected to be back.")] = None
    stops: Annotated[tuple[StoppedWork, ...], Field("The stopped work whose nodes are not all done yet.")] = ()
    barred: Annotated[tuple[str, ...], Field("Stopped work that may not start on a node that still waits.")] = ()
    displaced: Annotated[tuple[str, ...], Field("The latest 100 workloads that it has stopped.")] = ()
    lost_gpu_hours: Annotated[float, Field("The work that all stopped attempts have lost, at most.")] = 0.0
    expected_gpu_hours: Annotated[
        float, Field("What is expected still to be lost or left idle, beyond the nodes' own time.")
    ] = 0.0


class Maintenance(KubeObject, frozen=True):
    """Planned work on some nodes. They are emptied a few at a time, when that costs their jobs least."""

    spec: Annotated[MaintenanceSpec, Field(required=True)] = MaintenanceSpec()
    status: MaintenanceStatus = MaintenanceStatus()

    crd: ClassVar = Crd(
        "Cluster",
        columns=(Column("Action", ".spec.action"), Column("Deadline", ".spec.deadline"), PHASE, AGE, MESSAGE),
        max_name_length=LABEL_VALUE_LENGTH,
    )

    @property
    def phase(self) -> MaintenancePhase:
        return self.status.phase or MaintenancePhase.PENDING

    @property
    def finished(self) -> bool:
        return self.phase in ENDED

    @property
    def leaving(self) -> bool:
        """Whether it is to return its nodes as they are."""
        return self.spec.cancelled or bool(self.metadata.deletion_timestamp)

    @property
    def plans_ahead(self) -> bool:
        """Whether its waiting nodes will go out without a person's help, so that the scheduler must allow for it."""
        return self.phase in (MaintenancePhase.PENDING, MaintenancePhase.RUNNING) and not self.status.blocked

    def progress_of(self, node: str) -> NodeProgress | None:
        return next((each for each in self.status.nodes if each.name == node), None)


def maintenance_of(node: Node | None) -> str:
    """The name of the maintenance that this node is out for, or an empty string."""
    return node.metadata.annotations.get(MAINTENANCE, "") if node else ""


MAINTENANCES = Resource(names.API_VERSION, "maintenances", "Maintenance", Maintenance)
