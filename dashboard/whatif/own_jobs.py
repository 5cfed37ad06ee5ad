"""Reads a period's GpuJobs and GpuGroups from job history, as stays in a queue."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from django.db.models import Q, QuerySet

from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GpuJob, GpuSharing
from controllers.api.workload import SUSPENDED, Blocker, TopologyRequest
from controllers.jobs.status import EndReason
from controllers.kube.clock import parse_timestamp
from controllers.kube.quantity import amount
from controllers.nvidia.hardware import is_gpu_resource
from controllers.nvidia.names import GPU_RESOURCE
from controllers.scheduling.podsets import effective_pod_sets
from controllers.scheduling.replay.recorded import OPEN, Demand, Holding, Period, RecordedJob
from controllers.util.words import job_name
from dashboard.history.records import BATCH, sort_prefix
from dashboard.models import AttemptRecord, JobRecord, Tag

# A job that was submitted suspended gets its condition a moment later, and was never in line.
_SETTLING_SECONDS = 3.0

StoredAttempt = tuple[dict[str, Any], list[str], float | None]  # an AttemptRecord's data, nodes and `queued_at`


def records_in(period: Period) -> QuerySet[JobRecord]:
    found = JobRecord.objects.filter(sort_key__gte=sort_prefix(period.start, ended=True), created_at__lt=period.end)
    return found.filter(Q(ended_at=None) | Q(ended_at__gt=period.start))


def own_jobs(period: Period) -> Iterator[RecordedJob]:
    """Every stay of the jobs that existed in the period. Jobs without GPUs are left out."""
    savers = set(Tag.objects.exclude(owner="").exclude(digest="").values_list("owner", flat=True))
    records = records_in(period).only("name", "ended_at", "created_at", "snapshot").iterator(BATCH)
    while batch := list(islice(records, BATCH)):
        attempts: dict[str, list[StoredAttempt]] = defaultdict(list)
        stored = AttemptRecord.objects.filter(job__in=[each.uid for each in batch]).order_by("epoch")
        for uid, data, nodes, queued_at in stored.values_list("job_id", "data", "nodes", "queued_at"):
            attempts[uid].append((data, nodes, queued_at))
        for record in batch:
            yield from _stays(record, attempts[record.uid], saved=record.uid in savers)


def _stays(record: JobRecord, attempts: Sequence[StoredAttempt], *, saved: bool) -> Iterator[RecordedJob]:
    workload = record.workload
    status = workload.status
    demand, ranks = _demand(workload)
    if demand is None:
        return
    job = workload if isinstance(workload, GpuJob) else None
    ended = record.ended_at or OPEN
    checkpoints = saved or bool(job and job.spec.checkpoint) or any(data.get("gaveWay") for data, _, _ in attempts)

    def stay(joined: float, left: float, runs: Sequence[Holding]) -> RecordedJob:
        unfit = not runs and status.explanation is not None and status.explanation.blocker == Blocker.WORK
        return RecordedJob(
            job_name(workload.id),
            workload.metadata.namespace,
            workload.queue,
            workload.spec.priority,
            demand,
            joined,
            left,
            tuple(runs),
            checkpoints=checkpoints,
            unfit=unfit and not (job and job.on_hold),
        )

    joined = record.created_at
    runs: list[Holding] = []
    resumable_since: float | None = None  # set while it is suspended
    for data, nodes, queued_at in attempts:
        start = parse_timestamp(data["admittedAt"])
        end = parse_timestamp(data["endedAt"]) if data.get("endedAt") else ended
        requeued = queued_at or (parse_timestamp(status.queued_at) if status.queued_at else 0.0)
        if runs and runs[-1].end < requeued <= start:  # it was suspended while it waited again
            yield stay(joined, runs[-1].end, runs)
            runs = []
        if not runs:
            earliest = resumable_since or joined
            joined = requeued if earliest <= requeued <= start else start if resumable_since else joined
            resumable_since = None
        where = tuple(nodes[rank] for rank in ranks) if ranks[-1] < len(nodes) else ()
        preempted = data.get("reason") == EndReason.PREEMPTED
        runs.append(Holding(start, max(start, end), demand.workers * demand.gpus, preempted, where))
        if data.get("reason") == EndReason.SUSPENDED:
            yield stay(joined, end, runs)
            runs, resumable_since = [], end

    left = ended
    if (held := status.condition(SUSPENDED)) and held.last_transition_time:
        left = min(left, parse_timestamp(held.last_transition_time))
    if runs:
        last = runs[-1]
        yield stay(joined, last.end if status.finished or last.end == OPEN else max(left, last.end), runs)
        return
    joined = max(joined, parse_timestamp(status.queued_at) if status.queued_at else 0.0)
    resumed = resumable_since is None or joined >= resumable_since
    if resumed and not (job and job.unmet) and left > joined + (_SETTLING_SECONDS if held else 0):
        yield stay(joined, left, ())


def _demand(workload: Workload) -> tuple[Demand | None, list[int]]:
    """What it asks for, and the ranks that have GPUs. A gang of unlike pods counts as so many of its largest."""
    job = workload.spec if isinstance(workload, GpuJob) else None
    if job and job.array:  # its copies are the jobs
        return None, []
    pod_sets = effective_pod_sets(workload)
    devices = job.gpus if job and job.device_class else 0
    of_rank = [each for each in pod_sets for _ in range(each.count)]
    ranks = [rank for rank, each in enumerate(of_rank) if devices or any(map(is_gpu_resource, _asked(each.request)))]
    if not ranks:
        return None, []
    largest = max((of_rank[rank] for rank in ranks), key=lambda each: each.request.get(GPU_RESOURCE, 0))
    divided = job is not None and job.sharing in (GpuSharing.SHARE, GpuSharing.SLICE)
    gpus = 0 if divided else devices or largest.request.get(GPU_RESOURCE, 0)
    total = sum(devices or of_rank[rank].request.get(GPU_RESOURCE, 0) for rank in ranks)
    demand = Demand(
        -(-total // gpus) if gpus else len(ranks),
        gpus,
        largest.request.get("cpu", 0),
        largest.request.get("memory", 0) // 2**20,
        job.gpu_model if job else "",
        tuple(sorted(largest.node_selector.items())),
        (workload.spec.topology or TopologyRequest()).required,
        amount("memory", job.gpu_memory or 0) if job else 0,
    )
    return demand, ranks


def _asked(request: dict[str, int]) -> Iterator[str]:
    return (resource for resource, units in request.items() if units)
