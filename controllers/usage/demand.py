"""Demand that waited: the GPUs that work in line asks for, multiplied by the time that it stands there."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GpuJob, GpuSharing
from controllers.kube.clock import parse_timestamp
from controllers.kube.quantity import amounts
from controllers.nvidia.hardware import GpuUnit, is_gpu_resource
from controllers.nvidia.names import GPU_RESOURCE, MIG_PREFIX, SHARED_SUFFIX
from controllers.usage.accounting import HeldSpan, UsageAccount

_SHARING_UNITS: dict[GpuSharing | None, GpuUnit] = {GpuSharing.SHARE: GpuUnit.SHARE, GpuSharing.SLICE: GpuUnit.SLICE}


class GpuWait(NamedTuple):
    """One stay in line. The account has no job, and its model is the one that the work asks for, if any."""

    account: UsageAccount
    units: int
    start: float
    end: float | None = None


def is_in_line(workload: Workload) -> bool:
    """A job that is suspended or waits for other jobs is not in line, and nor is a group that lacks pods."""
    return workload.queued and (isinstance(workload, GpuJob) or not workload.spec.incomplete)


def joined_line_at(workload: Workload, epoch: int) -> float:
    """When it began to wait for this attempt. The back-off after a failure is no time in line."""
    status = workload.status
    ended = (each.ended_at for each in status.attempts if each.epoch == epoch - 1)
    times = (workload.metadata.creation_timestamp, status.queued_at, status.retry_at, *ended)
    return max(map(parse_timestamp, filter(None, times)), default=0.0)


def admitted_at(workload: Workload, epoch: int) -> float | None:
    times = (each.admitted_at for each in workload.status.attempts if each.epoch == epoch)
    return next(map(parse_timestamp, filter(None, times)), None)


def units_asked(workload: Workload) -> Counter[GpuUnit]:
    """What all its pods ask for together. The size of a share or a slice is not known until it has a node."""
    if isinstance(workload, GpuJob):
        spec = workload.spec
        requests = [(spec.workers, {**amounts(spec.resources), GPU_RESOURCE: spec.gpus})]
        plain = _SHARING_UNITS.get(spec.sharing, GpuUnit.CARD)
    else:
        requests = [(each.count, each.request) for each in workload.spec.sets]
        plain = GpuUnit.CARD
    asked: Counter[GpuUnit] = Counter()
    for pods, request in requests:
        for resource in filter(is_gpu_resource, request):
            unit = GpuUnit.SLICE if resource.startswith(MIG_PREFIX) else plain
            asked[GpuUnit.SHARE if resource.endswith(SHARED_SUFFIX) else unit] += pods * request[resource]
    return +asked


def merged(going_on: Iterable[GpuWait], mark: float) -> list[GpuWait]:
    """The same waits from `mark` on, with one for each account in place of all those that had begun by then."""
    later = []
    units: Counter[UsageAccount] = Counter()
    for each in going_on:
        if each.start <= mark:
            units[each.account] += each.units
        else:
            later.append(each)
    return [*(GpuWait(account, total, mark) for account, total in units.items()), *later]


def waited_between(waits: Iterable[GpuWait], mark: float, until: float) -> Iterator[HeldSpan]:
    """The part of each wait between two watermarks. No two such spans overlap, so no wait is counted twice."""
    for each in waits:
        start, end = max(mark, each.start), until if each.end is None else min(until, each.end)
        if start < end:
            yield HeldSpan(each.account, each.units, start, end)
