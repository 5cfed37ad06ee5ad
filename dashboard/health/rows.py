"""The rows of the `health` and `alerts` feeds, and what a node's row says about its repairs and faults."""

from collections.abc import Callable, Mapping, Sized
from typing import Literal, NamedTuple

from msgspec.structs import asdict

from controllers.actions.repairs import RepairSummary, orders_for, summarize_repair
from controllers.api.faultlog import FaultLog
from controllers.api.installation import Ownership
from controllers.api.noderepair import FINISHED, LADDER, RUNGS, NodeRepair, RepairPhase
from controllers.cache import ClusterCache
from controllers.health.diagnosis.alerts import Alert
from controllers.health.diagnosis.blame import Blame, CorrelatedFaults
from controllers.health.diagnosis.faults import describe
from controllers.health.diagnosis.verdicts import active_faults
from controllers.health.repair.escalation import lowest_step
from controllers.health.repair.overview import limits_of, repair_queue_of
from controllers.kube.clock import format_timestamp, parse_timestamp
from dashboard.feeds.registry import Row
from dashboard.health.warnings import WarningRow

NODES_NAMED = 64
SLOTS_SHOWN = 48


class LadderStep(Row):
    action: str
    state: str
    message: str
    deadline: str | None


class RepairRow(RepairSummary):
    """All that `gpuctl repairs` shows, and what only the pages need."""

    finished: bool
    since: str | None
    ladder: list[LadderStep]
    orders: list[str]  # those that it would take
    displaced_gangs: list[str]  # the displaced work that has a job page
    maintenance: str  # the one that this is a node's turn in


class FaultRow(Row):
    kind: str
    job: str
    summary: str
    count: int
    last: str
    standing: Literal["counts", "excused", "answered"]


class NodeFaultsRow(Row):
    node: str
    condemned: bool
    faults: list[FaultRow]


class BlameRow(Row):
    """A job or a link that is blamed for faults on several nodes, with the last such outbreak."""

    suspect: str
    outbreaks: int
    blamed_at: str
    last: str
    machines: int
    nodes: list[str]


class AlertRow(Row):
    name: str
    severity: str
    title: str
    summary: str
    link: str
    subject: str
    since: str | None


class BudgetSlot(Row):
    node: str
    repair: str
    phase: RepairPhase


class HealthStatusRow(Row):
    installed: bool
    mode: str | None
    budget: int | None
    cap: int | None
    paused: str
    budget_used: int
    slots: list[BudgetSlot]
    cap_used: int
    window_seconds: float
    phases: dict[str, int]
    under_way: int
    in_maintenance: int
    alerts: int
    faulty: int


# Under the keys `status`, `repair/NAME`, `alert/KEY`, `job/KEY` and `link/DOMAIN`, `faults/NODE`, and `warning/RULE`.
HealthRow = HealthStatusRow | RepairRow | AlertRow | BlameRow | NodeFaultsRow | WarningRow


class OpenRepair(Row):
    name: str
    phase: str
    holds: bool
    drain_only: bool
    maintenance: str
    reason: str
    summary: str
    message: str
    since: str | None


class RepairRecord(NamedTuple):
    """A node's open repair, and how much history there is to fetch. A count is None until its kind has been listed."""

    repair: OpenRepair | None
    repairs: int | None
    faults: int | None
    last_fault_at: str | None
    last_warning_at: str | None


def repair_card_row(repair: NodeRepair, find_job: Callable[[str], object]) -> RepairRow:
    return RepairRow(
        **asdict(summarize_repair(repair)),
        finished=repair.finished,
        since=_phase_since(repair),
        ladder=[] if repair.is_plain_drain else _ladder(repair),
        orders=[verb.lower() for verb in orders_for(repair)],
        displaced_gangs=[key for key in repair.status.displaced if find_job(key)],
        maintenance=_maintenance_name(repair),
    )


def _maintenance_name(repair: NodeRepair) -> str:
    return repair.spec.maintenance.name if repair.spec.maintenance else ""


def _phase_since(repair: NodeRepair) -> str | None:
    return repair.status.history[-1].at if repair.status.history else repair.metadata.creation_timestamp


def _ladder(repair: NodeRepair) -> list[LadderStep]:
    """The steps that were taken since the last retry, and then those to which the repair may still escalate."""
    steps = repair.status.round
    taken = [LadderStep(step.action, step.result or "UnderWay", step.message, step.deadline) for step in steps]
    if repair.finished or repair.phase is RepairPhase.QUARANTINED or repair.spec.maintenance:
        return taken
    after_taken = max((LADDER.index(step.action) + 1 for step in steps), default=0)
    start = max(after_taken, LADDER.index(lowest_step(repair)))
    ahead = [action for action in LADDER[start:-1] if action in RUNGS or not steps]
    return taken + [LadderStep(action, "Ahead", "", None) for action in ahead]


def repair_record(cluster: ClusterCache, node: str) -> RepairRecord:
    repairs = cluster.repairs_by_node[node]
    fault_log = cluster.fault_logs.store.get(node)
    faults = fault_log.spec.faults if fault_log else ()
    foremost = min(
        (repair for repair in repairs if not repair.finished),
        key=lambda repair: (not repair.spends_budget, not repair.holds, repair.spec.drain_only, repair.seniority),
        default=None,
    )
    return RepairRecord(
        repair=_open_repair(foremost) if foremost else None,
        repairs=sum(not repair.spec.drain_only for repair in repairs) if cluster.repairs.synced else None,
        faults=sum(fault.count for fault in faults) if cluster.fault_logs.synced else None,
        last_fault_at=max((fault.last for fault in faults), default=None),
        last_warning_at=max((each.last for each in fault_log.spec.warnings), default=None) if fault_log else None,
    )


def _open_repair(repair: NodeRepair) -> OpenRepair:
    return OpenRepair(
        name=repair.name,
        phase=repair.phase.value,
        holds=repair.holds,
        drain_only=repair.spec.drain_only,
        maintenance=_maintenance_name(repair),
        reason=repair.spec.reason,
        summary=repair.spec.summary,
        message=repair.status.message,
        since=_phase_since(repair),
    )


def faults_row(fault_log: FaultLog, cluster: ClusterCache, blame: Blame, now: float) -> NodeFaultsRow:
    """A node's faults that have not expired, each with whether it still counts against the node."""
    recent = active_faults(fault_log.spec.faults, 0, now, cluster.config)
    answered_until = fault_log.spec.answered_until
    unanswered = active_faults(recent, parse_timestamp(answered_until) if answered_until else 0, now, cluster.config)
    faults = []
    for fault in recent:
        row = FaultRow(fault.kind, fault.job, describe(fault), fault.count, fault.last, standing="answered")
        if blame.excuses(fault_log.name, fault):
            row.standing = "excused"
        elif fault in unanswered:
            row.standing = "counts"
        faults.append(row)
    return NodeFaultsRow(node=fault_log.name, condemned=bool(fault_log.spec.repair), faults=faults)


def blame_row(suspect: str, outbreaks: list[CorrelatedFaults]) -> BlameRow:
    latest = outbreaks[-1]
    return BlameRow(
        suspect=suspect,
        outbreaks=len(outbreaks),
        blamed_at=format_timestamp(latest.blamed_at),
        last=format_timestamp(latest.last),
        machines=len(latest.nodes),
        nodes=sorted(latest.nodes)[:NODES_NAMED],
    )


def alert_row(alert: Alert) -> AlertRow:
    return AlertRow(
        name=alert.name,
        severity=alert.severity,
        title=alert.title,
        summary=alert.summary,
        link=alert.link,
        subject=alert.subject,
        since=format_timestamp(alert.since) if alert.since else None,
    )


def status_row(
    cluster: ClusterCache, by_phase: Mapping[RepairPhase, Sized], alerts: int, faulty_nodes: int, in_maintenance: int
) -> HealthStatusRow:
    limits = limits_of(cluster)
    queue = repair_queue_of(cluster)
    spending = sorted((repair for repair in queue.holding if repair.spends_budget), key=lambda repair: repair.seniority)
    slots = {repair.spec.node: BudgetSlot(repair.spec.node, repair.name, repair.phase) for repair in spending}
    foreign = cluster.ownership is Ownership.FOREIGN  # another installation's settings are not in the cluster
    return HealthStatusRow(
        installed=not (cluster.repairs.absent or cluster.fault_logs.absent),
        mode=None if foreign else limits.mode,
        budget=None if foreign else limits.budget,
        cap=None if foreign else limits.cap,
        paused=limits.paused,
        budget_used=len(queue.disrupted),
        slots=list(slots.values())[:SLOTS_SHOWN],
        cap_used=len(queue.held),
        window_seconds=cluster.config.fault_window,
        phases={phase.value: len(repairs) for phase, repairs in by_phase.items()},
        under_way=sum(len(by_phase[phase]) for phase in by_phase.keys() - {*FINISHED, RepairPhase.QUARANTINED}),
        in_maintenance=in_maintenance,
        alerts=alerts,
        faulty=faulty_nodes,
    )
