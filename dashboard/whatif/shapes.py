"""The cluster's GPU nodes and queues over time. A row is added when they change, and old rows are thinned."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import msgspec

from controllers.api import names
from controllers.api.gpuqueue import QueueSpec
from controllers.api.gputopology import TopologySpec
from controllers.nodes.inventory.usage import NodeUsage
from controllers.nvidia.hardware import GpuUnit, is_vm_resource
from controllers.scheduling.core.topology import level_labels
from controllers.scheduling.replay.recorded import Period, RecordedFleet, RecordedNode
from controllers.usage.accounting import DAY
from dashboard.core.database import transaction_within
from dashboard.history.records import LOCK_SECONDS
from dashboard.models import ClusterShape

HEARTBEAT_SECONDS = 60.0
GAP_SECONDS = 300.0  # with no worker heard for this long, nothing was recorded
# A row that is older than the first figure is merged with its neighbours in the same stretch of the second.
THINNING = ((2 * DAY, DAY), (3600, 3600))
_VOLATILE_LABELS = ("nvidia.com/gfd.timestamp",)


@dataclass(frozen=True)
class PeriodShape:
    """The nodes and the queues as they were for the longest part of a period."""

    fleet: RecordedFleet
    queues: dict[str, QueueSpec]
    gpus: tuple[int, int]  # the fewest and the most in the period
    changed_queues: list[str]
    unrecorded_seconds: float
    simulated: bool


def is_whole(usage: NodeUsage, resource: str) -> bool:
    return usage.unit(resource) in (GpuUnit.CARD, GpuUnit.UNKNOWN) and not is_vm_resource(resource)


def shape_of(nodes: Iterable[NodeUsage], queues: Mapping[str, QueueSpec], topology: TopologySpec) -> ClusterShape:
    """A row without its times."""
    listed = sorted((_node(usage) for usage in nodes if usage.has_gpus), key=lambda node: node.name)
    labels = [node.labels for node in listed]
    fleet = msgspec.msgpack.encode(RecordedFleet(level_labels(topology, labels)[0], listed), order="deterministic")
    specs = msgspec.json.encode(dict(queues), order="deterministic")
    return ClusterShape(
        digest=hashlib.sha256(fleet + specs).hexdigest()[:32],
        gpus=sum(node.gpus for node in listed),
        simulated=any(each.get(names.SIMULATED) == "true" for each in labels),
        queues=msgspec.json.decode(specs),
        nodes=zlib.compress(fleet, 1),
    )


def keep(shape: ClusterShape, now: float) -> None:
    """Record that the cluster has this shape now. Within one minute, the last shape stands for the others."""
    with transaction_within(LOCK_SECONDS):
        rows = ClusterShape.objects.order_by("-minute").values_list("minute", "since", "until", "digest")
        minute, since = int(now // 60), now
        if (newest := rows.first()) and now - newest[2] < GAP_SECONDS:
            ClusterShape.objects.filter(minute=newest[0], until__lt=now).update(until=now)
            if newest[3] == shape.digest:
                return
            if newest[0] >= minute:
                minute, since = newest[:2]
        shape.minute, shape.since, shape.until = minute, since, max(now, since)
        columns = [field.name for field in ClusterShape._meta.fields if not field.primary_key]
        ClusterShape.objects.bulk_create(
            [shape], update_conflicts=True, update_fields=columns, unique_fields=["minute"]
        )


def last_heard() -> float | None:
    """When a worker last said that it was recording."""
    return ClusterShape.objects.order_by("-minute").values_list("until", flat=True).first()


def first_heard() -> float | None:
    return ClusterShape.objects.order_by("minute").values_list("since", flat=True).first()


def prune(now: float, horizon: float) -> None:
    """Forget the time before `horizon`. Of each old hour or day, keep the shape that lasted longest."""
    with transaction_within(LOCK_SECONDS):
        ClusterShape.objects.filter(until__lt=horizon).delete()
        ClusterShape.objects.filter(since__lt=horizon).update(since=horizon)
        rows = list(ClusterShape.objects.order_by("minute").only("since", "until"))
        for alike in _stretches(rows[:-1], now):
            longest = max(alike, key=lambda row: row.until - row.since)
            ClusterShape.objects.filter(pk__in=[row.pk for row in alike if row is not longest]).delete()
            ClusterShape.objects.filter(pk=longest.pk).update(since=alike[0].since, until=alike[-1].until)


def shape_during(period: Period) -> PeriodShape | None:
    """For a period before the first row, that row stands in. None if there is no row at all."""
    rows = list(ClusterShape.objects.order_by("minute").defer("nodes"))
    if not rows:
        return None
    seconds = {row.minute: period.overlap(row.since, row.until) for row in rows}
    within = [row for row in rows if seconds[row.minute]]
    within = within or [min(rows, key=lambda row: max(row.since - period.end, period.start - row.until))]
    lasted: Counter[str] = Counter()
    specs: dict[str, Counter[QueueSpec]] = {}
    for row in reversed(within):  # of two that lasted equally long, the later one is taken
        lasted[row.digest] += round(seconds[row.minute])
        for name, spec in msgspec.convert(row.queues, dict[str, QueueSpec]).items():
            specs.setdefault(name, Counter())[spec] += round(seconds[row.minute])
    chosen = next(row for row in within if row.digest == lasted.most_common(1)[0][0])
    covered = sum(seconds.values()) + period.overlap(rows[-1].until, rows[-1].until + GAP_SECONDS)
    return PeriodShape(
        msgspec.msgpack.decode(zlib.decompress(chosen.nodes), type=RecordedFleet),
        {name: each.most_common(1)[0][0] for name, each in sorted(specs.items())},
        (min(row.gpus for row in within), max(row.gpus for row in within)),
        sorted(name for name, each in specs.items() if len(each) > 1),
        max(0.0, period.seconds - covered),
        chosen.simulated,
    )


def _stretches(rows: Sequence[ClusterShape], now: float) -> list[list[ClusterShape]]:
    """The groups of neighbouring rows that are to become one. No group spans a gap."""

    def stretch(row: ClusterShape) -> object:
        return next(((size, row.since // size) for age, size in THINNING if now - row.until > age), row.minute)

    groups = [list(rows[:1])]
    for before, row in pairwise(rows):
        if stretch(before) != stretch(row) or row.since - before.until >= GAP_SECONDS:
            groups.append([])
        groups[-1].append(row)
    return [group for group in groups if len(group) > 1]


def _node(usage: NodeUsage) -> RecordedNode:
    node, allocatable, hardware = usage.node, usage.allocatable, usage.hardware
    return RecordedNode(
        node.name,
        sum(allocatable.get(resource, 0) for resource in hardware.units if is_whole(usage, resource)),
        hardware.model,
        hardware.memory,
        allocatable.get("cpu", 0),
        allocatable.get("memory", 0) // 2**20,
        node.ready == "True" and not usage.cordoned,
        {key: value for key, value in node.metadata.labels.items() if key not in _VOLATILE_LABELS},
    )
