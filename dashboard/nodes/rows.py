"""The rows of the `nodes`, `map`, `heartbeats` and `summary` feeds."""

from collections import Counter
from collections.abc import Sequence

from msgspec import UNSET, UnsetType

from controllers.actions.nodes import cordon_state
from controllers.api import names
from controllers.api.arrays import ARRAY
from controllers.api.gpugroup import workload_id
from controllers.api.gpujob import job_key
from controllers.api.installation import Ownership
from controllers.api.maintenance import maintenance_of
from controllers.api.noderepair import RepairPhase
from controllers.api.workload import DEFAULT_QUEUE
from controllers.health.diagnosis import acceptance
from controllers.health.diagnosis.repair_taint import is_tainted
from controllers.kube.objects import Pod
from controllers.nodes.inventory.usage import NodeUsage, display_name, vm_of
from controllers.nodes.liveness.detector import LivenessVerdict
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.nvidia.hardware import profile_of
from dashboard.calendar.node_plans import NodePlans
from dashboard.feeds.registry import Row
from dashboard.health.rows import OpenRepair, RepairRecord
from dashboard.jobs.rows import JobTotals
from dashboard.sharing.rows import CardDivision, NodeClaim, NodeClaims

IN_MAINTENANCE = "Maintenance"  # a node's `health`


class MapGpus(Row, kw_only=True):
    """A node's GPUs of one resource name."""

    unit: str
    profile: str | UnsetType = UNSET  # of MIG slices whose resource names one
    total: int
    free: int | None  # 0 on a node that takes no work
    held: list[tuple[str, str, int]]  # the owner, its queue, and its units


class MapRow(Row):
    """Only what the fleet map draws, so that the feed stays small at 5,000 nodes."""

    domain: str
    model: str
    liveness: str
    ready: bool
    cordoned: bool
    health: str
    gpus: list[MapGpus]
    colours: dict[str, int | None]  # by owner
    unchecked: bool | UnsetType = UNSET  # present while it is held for acceptance
    closing: bool | UnsetType = UNSET  # present while it takes only work that ends before its maintenance
    reserved: list[str] | UnsetType = UNSET  # the queues whose reservations are active on it


class HolderRow(Row, kw_only=True):
    pod: str
    resource: str
    units: int
    vm: str | UnsetType = UNSET
    job: str | None
    array: str | UnsetType = UNSET  # if its job is a copy
    stopping: bool


class HostResource(Row):
    allocatable: int
    in_use: int | None


class NodeRow(Row):
    node: str
    sharing: str
    cards: int | None
    resources: dict[str, dict[str, int | None]]  # as `NodeUsage.resources` gives them to `gpuctl usage`
    holders: list[HolderRow]
    repair: OpenRepair | None
    repairs: int | None
    faults: int | None
    last_fault_at: str | None
    last_warning_at: str | None
    claim: NodeClaim | None
    last_claim: NodeClaim | None
    division: CardDivision
    colours: dict[str, int | None]
    cordoned: bool  # by a person, a repair or a claim
    unschedulable: bool
    held: bool  # by the repair taint
    unchecked: bool  # held for acceptance
    cordon_reason: str
    cordoned_by: str
    liveness: str
    liveness_reason: str
    ready: bool
    health: str
    domain: str
    model: str
    units: dict[str, str]  # by resource name
    host: dict[str, HostResource]
    taints: list[str]
    arch: str
    kubelet: str
    simulated: bool
    closing: bool | UnsetType = UNSET
    reserved: list[str] | UnsetType = UNSET
    plans: NodePlans | UnsetType = UNSET


class LeaseRow(Row):
    source: str
    heard: bool
    silence_seconds: int | float
    gaps: list[int | float]
    phi: int | float | None
    suspect_after: int | float | None
    dead_after: int | float | None


class HeartbeatsRow(Row):
    """What the liveness monitor's `describe` gives."""

    rule: str
    phi_suspect: int | float
    phi_dead: int | float
    leases: list[LeaseRow]


class GpuTotals(Row):
    total: int
    held: int | None  # None while any node's pods are unknown
    free: int | None


class ClusterRow(Row):
    server: str
    context: str
    ownership: Ownership
    installed: bool | None
    leader: str
    simulated_nodes: int
    domain_label: str
    frozen: bool
    settled: bool
    problems: dict[str, str]  # by informer
    health_informers: list[str]
    claim_informers: list[str]


# Under the keys `gpus` (by unit), `nodes` and `maintenance` (`total`, `cordoned` and each liveness), `jobs`, `cluster`
# and `absent`.
SummaryRow = dict[str, GpuTotals] | dict[str, int] | JobTotals | ClusterRow | Sequence[str]


def map_row(
    usage: NodeUsage,
    verdict: LivenessVerdict,
    domain: str,
    repair: OpenRepair | None,
    colours: dict[str, int | None],
    plans: NodePlans | None = None,
) -> MapRow:
    ready = usage.node.ready == "True"
    alive = ready and verdict.state is Liveness.UP
    cordoned = usage.cordoned
    unchecked = acceptance.is_tainted(usage.node)
    turn = plans.maintenances[0] if plans and plans.maintenances else None
    kept_empty = bool(turn and turn.kept_empty and not usage.holders)
    reserved = sorted({each.queue for each in plans.reservations if each.active}) if plans else []
    return MapRow(
        domain=domain,
        model=usage.hardware.model,
        liveness=verdict.state.value,
        ready=ready,
        cordoned=cordoned,
        health=_health(usage, alive, repair),
        gpus=_map_gpus(usage, takes_work=alive and not (cordoned or unchecked or kept_empty)),
        colours=colours,
        unchecked=unchecked or UNSET,
        closing=bool(turn and turn.closing) or UNSET,
        reserved=reserved or UNSET,
    )


def _map_gpus(usage: NodeUsage, takes_work: bool) -> list[MapGpus]:
    found = []
    for resource, counts in usage.resources().items():
        held: Counter[tuple[str, str]] = Counter()
        for holder in usage.holders:
            if holder.resource == resource:
                held[_owner_and_queue(holder.pod)] += holder.units
        if total := max(counts["capacity"], counts["allocatable"], counts["inUse"] or 0):
            gpus = MapGpus(
                unit=usage.unit(resource).value,
                profile=profile_of(resource) or UNSET,
                total=total,
                free=counts["free"] if takes_work or counts["free"] is None else 0,
                held=[(owner, queue, units) for (owner, queue), units in held.items()],
            )
            found.append(gpus)
    return found


def _health(usage: NodeUsage, alive: bool, repair: OpenRepair | None) -> str:
    if repair and repair.holds and (not repair.maintenance or repair.phase == RepairPhase.QUARANTINED):
        return repair.phase
    if maintenance_of(usage.node):
        return IN_MAINTENANCE
    if is_tainted(usage.node):
        return "Cordoned"
    if repair and not repair.drain_only:
        return "Condemned"
    return "Healthy" if alive else "Unknown"


def node_row(
    usage: NodeUsage,
    verdict: LivenessVerdict,
    on_map: MapRow,
    repairs: RepairRecord,
    claims: NodeClaims,
    plans: NodePlans | None = None,
) -> NodeRow:
    """`on_map` is the same node's row of the map, with which this row shares several fields."""
    node = usage.node
    cordon = cordon_state(node)
    resources = usage.resources()
    return NodeRow(
        node=node.name,
        sharing=usage.hardware.sharing.value,
        cards=usage.hardware.cards,
        resources=resources,
        holders=[_holder_row(holder.pod, holder.resource, holder.units) for holder in usage.holders],
        repair=repairs.repair,
        repairs=repairs.repairs,
        faults=repairs.faults,
        last_fault_at=repairs.last_fault_at,
        last_warning_at=repairs.last_warning_at,
        claim=claims.current,
        last_claim=claims.last,
        division=claims.division,
        colours=on_map.colours,
        cordoned=on_map.cordoned,
        unschedulable=cordon["cordoned"],
        held=is_tainted(node),
        unchecked=acceptance.is_tainted(node),
        cordon_reason=cordon["reason"],
        cordoned_by=cordon["by"],
        liveness=on_map.liveness,
        liveness_reason=verdict.reason,
        ready=on_map.ready,
        health=on_map.health,
        domain=on_map.domain,
        model=on_map.model,
        units={resource: usage.unit(resource).value for resource in resources},
        host={resource: _host_resource(usage, resource) for resource in ("cpu", "memory", "pods")},
        taints=[f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}" for taint in node.spec.taints],
        arch=node.status.node_info.architecture,
        kubelet=node.status.node_info.kubelet_version,
        simulated=is_simulated(usage),
        closing=on_map.closing,
        reserved=on_map.reserved,
        plans=plans or UNSET,
    )


def _holder_row(pod: Pod, resource: str, units: int) -> HolderRow:
    return HolderRow(
        pod=pod.key,
        resource=resource,
        units=units,
        vm=vm_of(pod) or UNSET,
        job=workload_id(pod) or None,
        array=_array_of(pod) or UNSET,
        stopping=pod.metadata.deletion_timestamp is not None,
    )


def _host_resource(usage: NodeUsage, resource: str) -> HostResource:
    in_use = None if usage.held is None else usage.held.get(resource, 0)
    return HostResource(allocatable=usage.allocatable.get(resource, 0), in_use=in_use)


def is_simulated(usage: NodeUsage) -> bool:
    return usage.node.metadata.labels.get(names.SIMULATED) == "true"


def owners(usage: NodeUsage) -> list[str]:
    """The owner of each pod that holds GPUs on the node."""
    return [_owner_and_queue(holder.pod)[0] for holder in usage.holders]


def _owner_and_queue(pod: Pod) -> tuple[str, str]:
    """A pod's owner is its array, GpuJob or group. Any other pod is shown as its VM or itself, and has no queue."""
    if job := workload_id(pod):
        return _array_of(pod) or job, pod.metadata.labels.get(names.QUEUE, DEFAULT_QUEUE)
    return display_name(pod), ""


def _array_of(pod: Pod) -> str:
    name = pod.metadata.labels.get(ARRAY)
    return f"{pod.metadata.namespace}/{name}" if name and job_key(pod) else ""
