"""The rows of the `calendar` feed. However many nodes a maintenance or a reservation has, its row lists only a few."""

from collections import Counter
from collections.abc import Sequence
from heapq import nsmallest

from controllers.actions.objects import version_of
from controllers.api.gpureservation import GpuReservation, ReservationPhase
from controllers.api.maintenance import MAX_NODES, Maintenance, NodeProgress, NodeState
from dashboard.feeds.registry import Row

NODES_LISTED = 32
DISPLACED_LISTED = 12


class TurnRow(Row):
    """One node's turn in a maintenance."""

    name: str
    state: NodeState
    message: str
    job: str
    repair: str
    closing: bool
    out_at: str | None
    back_at: str | None
    expected_out_at: str | None
    expected_back_at: str | None


class MaintenanceRow(Row):
    name: str
    phase: str
    message: str
    blocked: str
    finished: bool
    paused: bool
    cancelled: bool
    action: str
    command: str
    then_reboot: bool
    webhook: str
    max_unavailable: int
    reason: str
    requested_by: str
    created_at: str | None
    not_before: str | None
    started_at: str | None
    finished_at: str | None
    expected_end: str | None
    deadline: str
    late: bool
    lost_gpu_hours: float
    expected_gpu_hours: float
    displaced: Sequence[str]  # the latest
    states: dict[str, int]  # how many nodes are in each
    nodes: list[TurnRow]


class ReservationRow(Row):
    """It describes what is in force. `conflict` tells of an edit that could not be honoured."""

    name: str
    version: str
    phase: str
    message: str
    conflict: str
    finished: bool
    queue: str
    gpus: int
    start: str
    end: str
    gpu_model: str
    domain_label: str
    short: int
    node_count: int
    nodes: dict[str, int]  # the GPUs on each
    use: dict[str, int] | None  # while it is active: `used` by its queue, `lent` and `free`


class CalendarStatusRow(Row):
    maintenances: bool  # whether the kind is installed, and may be read
    reservations: bool
    unlisted: int


# Under the keys `status`, `maintenance/NAME` and `reservation/NAME`.
CalendarRow = CalendarStatusRow | MaintenanceRow | ReservationRow


def maintenance_row(maintenance: Maintenance, most_nodes: int = MAX_NODES) -> MaintenanceRow:
    spec, status = maintenance.spec, maintenance.status
    listed = sorted(nsmallest(most_nodes, status.nodes, key=_urgency), key=lambda each: each.name)
    return MaintenanceRow(
        name=maintenance.name,
        phase=maintenance.phase.value,
        message=status.message,
        blocked=status.blocked,
        finished=maintenance.finished,
        paused=spec.paused,
        cancelled=maintenance.leaving,
        action=spec.action.value,
        command=spec.command,
        then_reboot=spec.then_reboot,
        webhook=spec.webhook,
        max_unavailable=spec.max_unavailable,
        reason=spec.reason,
        requested_by=spec.requested_by,
        created_at=maintenance.metadata.creation_timestamp,
        not_before=spec.not_before,
        started_at=status.started_at,
        finished_at=status.finished_at,
        expected_end=status.expected_end,
        deadline=spec.deadline,
        late=status.late,
        lost_gpu_hours=status.lost_gpu_hours,
        expected_gpu_hours=status.expected_gpu_hours,
        displaced=status.displaced[-DISPLACED_LISTED:],
        states=dict(Counter(each.state.value for each in status.nodes)),
        nodes=[turn_row(each) for each in listed],
    )


def _urgency(node: NodeProgress) -> tuple[int, str]:
    """First the nodes that need a person, then those that are out, and then the next to go."""
    if node.out:
        return (0 if node.state in (NodeState.FAILED, NodeState.HELD) else 1), node.name
    return (2, node.expected_out_at or "never") if node.state is NodeState.WAITING else (3, node.name)


def turn_row(node: NodeProgress) -> TurnRow:
    return TurnRow(
        name=node.name,
        state=node.state,
        message=node.message,
        job=node.job,
        repair=node.repair,
        closing=is_closing(node),
        out_at=node.out_at,
        back_at=node.back_at,
        expected_out_at=node.expected_out_at,
        expected_back_at=node.expected_back_at,
    )


def is_closing(node: NodeProgress) -> bool:
    return node.state is NodeState.WAITING and bool(node.closes_at or node.wanted)


def reservation_row(
    reservation: GpuReservation, use: dict[str, int] | None = None, every_node: bool = False
) -> ReservationRow:
    status = reservation.status
    spec = status.granted or reservation.spec
    return ReservationRow(
        name=reservation.name,
        version=version_of(reservation),
        phase=status.phase.value,
        message=status.message,
        conflict=status.conflict,
        finished=status.phase is ReservationPhase.ENDED,
        queue=spec.queue,
        gpus=spec.gpus,
        start=spec.start,
        end=spec.end,
        gpu_model=spec.gpu_model,
        domain_label=spec.domain_label,
        short=status.short,
        node_count=len(status.nodes),
        nodes=dict(sorted(status.nodes.items())[: None if every_node else NODES_LISTED]),
        use=use,
    )
