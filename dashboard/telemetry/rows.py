"""What is known of one node's GPUs, and the rows of the `telemetry` and `readings` feeds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec
from msgspec import UNSET, UnsetType

from controllers.api import names
from controllers.api.gpugroup import workload_id
from controllers.api.gpujob import GpuJob
from controllers.api.idle import IdleNotice, kept_until, notice_of
from controllers.cache import ClusterCache
from controllers.nvidia.readings import GpuReading, devices, throttling
from controllers.telemetry.holdings import IdleAllocation, IdlePeriods, PodDevices, Pulses
from dashboard.feeds.registry import Row


@dataclass(frozen=True)
class NodeTelemetry:
    source: str
    problem: str = ""  # of the last attempt; the readings may be from the one before
    read_at: float | None = None
    readings: Sequence[GpuReading] = ()  # none once they are stale
    held: Sequence[PodDevices] = ()
    idle_periods: IdlePeriods = field(default_factory=dict)
    idle: Sequence[IdleAllocation] = ()
    watched_since: float | None = None  # with no break in the readings, or in knowing the pods
    pulses: Pulses = field(default_factory=dict)  # since the last read that failed; only while something is idle
    cards: int = 0  # as the node's labels have it
    model: str = ""
    simulated: bool = False

    @property
    def watched_seconds(self) -> float:
        return -1 if self.read_at is None or self.watched_since is None else self.read_at - self.watched_since

    @property
    def idle_devices(self) -> set[str]:
        return {device for allocation in self.idle for device in allocation.devices}


class UtilisationRow(Row):
    """Only what the fleet map draws. It has no time while it is fresh, so a node whose figures stay sends nothing."""

    utilisation: list[int | None] | None  # by device; None if the node has no fresh readings
    read_at: str | UnsetType | None = UNSET  # only without fresh readings
    idle: list[int] | UnsetType = UNSET  # indexes into `utilisation`


class GpuReadingRow(Row):
    id: str
    uuid: str
    model: str
    profile: str
    utilisation: float | None
    memory_used_mib: float | None = msgspec.field(name="memoryUsedMiB")
    power_watts: float | None
    temperature_celsius: float | None
    ecc_corrected: int | None
    ecc_uncorrected: int | None
    memory_total_mib: float | None = msgspec.field(name="memoryTotalMiB")
    throttling: list[str] | None
    pods: list[str]
    idle: bool


class ReadingsRow(Row):
    source: str
    simulated: bool
    problem: str
    read_at: str | None
    gpus: list[GpuReadingRow] | None


class IdleHolderRow(Row):
    pod: str
    namespace: str
    job: str | None
    submitted_by: str | None
    node: str
    model: str
    devices: Sequence[str]
    unit: str
    units: int  # that are idle
    held: int
    since: str | None
    utilisation: float


class IdleJobRow(Row):
    """A GpuJob in the idle list, with all of its pods, and what has been done about it."""

    uid: str
    epoch: int
    since: str | None  # of the GPU that became idle last
    gpus: int  # that are idle
    held: int
    live: bool  # the last reads succeeded, and show that no exporter has frozen
    notice: IdleNotice | None
    kept_until: str | None


class IdleRow(Row):
    """The GPUs that are held but have been under `percent` busy for `seconds`."""

    percent: float
    seconds: float
    units: dict[str, int]
    pods: int
    holders: list[IdleHolderRow]
    jobs: dict[str, IdleJobRow]  # the GpuJobs of those holders


class ScrapeProblem(Row):
    problem: str
    nodes: int
    example: str  # one of those nodes


class TelemetryStatusRow(Row):
    round_at: str | None
    round_seconds: float | None
    history_problem: str
    problem: str
    interval_seconds: float
    sources: list[str]
    nodes: int
    nodes_read: int
    cards_read: int
    utilisation: float | None
    idle_known: bool
    throttled: int
    problems: list[ScrapeProblem]


# Under the keys `status`, `idle` and `node/NAME`.
TelemetryRow = TelemetryStatusRow | IdleRow | UtilisationRow


def utilisation_row(node: NodeTelemetry) -> UtilisationRow:
    if not node.readings:
        return UtilisationRow(None, read_at=format_second(node.read_at))
    present = {reading.gpu for reading in node.readings}
    missing = [GpuReading(gpu) for gpu in range(min(node.cards, 255)) if gpu not in present]
    cells = devices(sorted([*node.readings, *missing], key=lambda reading: reading.gpu))
    row = UtilisationRow([None if cell.utilisation is None else round(cell.utilisation) for cell in cells])
    if idle := node.idle_devices:
        row.idle = [index for index, cell in enumerate(cells) if cell.id in idle]
    return row


def readings_row(node: NodeTelemetry) -> ReadingsRow:
    idle = node.idle_devices
    gpus = [
        GpuReadingRow(
            id=reading.id,
            uuid=reading.uuid,
            model=reading.model,
            profile=reading.profile,
            utilisation=reading.utilisation,
            memory_used_mib=reading.memory_used,
            power_watts=reading.power,
            temperature_celsius=reading.temperature,
            ecc_corrected=reading.ecc_corrected,
            ecc_uncorrected=reading.ecc_uncorrected,
            memory_total_mib=reading.memory_total,
            throttling=throttling(reading.throttle),
            pods=[held.holder.pod.key for held in node.held if held.exact and reading in held.devices],
            idle=reading.id in idle,
        )
        for reading in node.readings
    ]
    return ReadingsRow(
        source=node.source,
        simulated=node.simulated,
        problem=node.problem,
        read_at=format_second(node.read_at),
        gpus=gpus or None,
    )


def idle_holder_row(cluster: ClusterCache, node: NodeTelemetry, idle: IdleAllocation) -> IdleHolderRow:
    pod = idle.holder.pod
    job = workload_id(pod)
    workload = cluster.workload(job) if job else None
    return IdleHolderRow(
        pod=pod.key,
        namespace=pod.metadata.namespace,
        job=job or None,
        submitted_by=workload.metadata.annotations.get(names.SUBMITTED_BY) if workload else None,
        node=pod.spec.node_name,
        model=node.model,
        devices=idle.devices,
        unit=idle.unit.value,
        units=idle.units,
        held=idle.holder.units,
        since=format_second(idle.since),
        utilisation=round(idle.percent, 1),
    )


def idle_job_row(cluster: ClusterCache, job: GpuJob, allocations: Sequence[IdleAllocation], live: bool) -> IdleJobRow:
    """`allocations` are those of the job's pods. Its workers are alike, so one says what each holds."""
    status = job.status
    return IdleJobRow(
        uid=job.metadata.uid,
        epoch=status.epoch,
        since=format_second(max(idle.since for idle in allocations)),
        gpus=sum(idle.units for idle in allocations),
        held=allocations[0].holder.units * max(len(allocations), len(status.nodes) - len(status.succeeded_ranks)),
        live=live,
        notice=notice_of(job),
        kept_until=format_second(kept_until(job, cluster.jobs.store.get(job.array_key)) or None),
    )


def format_second(at: float | None) -> str | None:
    """An RFC 3339 time with no fraction of a second."""
    return None if at is None else datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
