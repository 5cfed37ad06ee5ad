"""Tracks which workloads stand in line, and which have left it since the usage ledger last counted."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GpuJob
from controllers.cache import ClusterCache
from controllers.nvidia.hardware import GpuUnit
from controllers.usage.accounting import LATE_SECONDS, UsageAccount
from controllers.usage.demand import GpuWait, admitted_at, is_in_line, joined_line_at, merged, units_asked
from dashboard.usage.people import person_of

# The GPUs that a group's pods claim through DRA, which only the scheduler can work out.
ClaimedGpus = Callable[[Workload], int]


class _Stay(NamedTuple):
    workload: Workload
    start: float
    end: float | None = None


class _Reading(NamedTuple):
    workload: Workload
    key: tuple[str, float]
    waits: list[GpuWait]
    lasting: bool


class WaitTracker:
    def __init__(self, cluster: ClusterCache, claimed: ClaimedGpus) -> None:
        self._claimed = claimed
        self._ended: dict[tuple[str, float], _Stay] = {}  # by the workload's UID and the start
        self._lock = threading.Lock()
        self._readings: dict[str, _Reading] = {}  # by UID, of what was in line at the last count
        self._mark = -math.inf
        stores = (cluster.jobs.store, cluster.groups.store)
        self._in_line = [store.view(is_in_line) for store in stores]
        for store in stores:
            store.listen(self._workload_changed)

    def waits(self) -> list[GpuWait]:
        """The line is read before those that have left it, so that one which leaves in between is in one of the two."""
        waiting = [self._read(each) for view in self._in_line for each in view.values()]
        self._readings = {each.key[0]: each for each in waiting}
        with self._lock:
            ended = dict(self._ended)
        going_on = (wait for each in waiting if each.key not in ended for wait in each.waits)
        return [*merged(going_on, self._mark), *(wait for stay in ended.values() for wait in self._waits_of(stay))]

    @property
    def remembers(self) -> bool:
        """Whether it has anything to `forget`."""
        return bool(self._ended)

    def forget(self, mark: float) -> None:
        """Drop the waits that ended before `mark`, up to which the ledger has counted."""
        self._mark = mark
        with self._lock:
            self._ended = {key: each for key, each in self._ended.items() if (each.end or 0) > mark}

    def _read(self, workload: Workload) -> _Reading:
        """What a workload claims through DRA can change while the workload does not."""
        known = self._readings.get(workload.metadata.uid)
        if known and known.workload is workload and known.lasting:
            return known
        stay = _waiting(workload)
        return _Reading(workload, _key(stay), list(self._waits_of(stay)), bool(units_asked(workload)))

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        now = time.time()
        left = _left_line(old, new, now)
        with self._lock:
            if left and (left.end or 0) > now - LATE_SECONDS:
                self._ended[_key(left)] = left
                while (self._ended[oldest := next(iter(self._ended))].end or 0) <= now - LATE_SECONDS:
                    del self._ended[oldest]
            if new and is_in_line(new):  # such as a job that was resumed before its status said that it was suspended
                self._ended.pop(_key(_waiting(new)), None)

    def _waits_of(self, stay: _Stay) -> Iterator[GpuWait]:
        workload = stay.workload
        model = workload.spec.gpu_model if isinstance(workload, GpuJob) else ""
        for unit, units in (units_asked(workload) or {GpuUnit.CARD: self._claimed(workload)}).items():
            if units:
                team, person = workload.metadata.namespace, person_of(workload)
                yield GpuWait(UsageAccount(team, workload.queue, "", unit.value, person, model), units, *stay[1:])


def _key(stay: _Stay) -> tuple[str, float]:
    return stay.workload.metadata.uid, stay.start


def _waiting(workload: Workload) -> _Stay:
    return _Stay(workload, joined_line_at(workload, workload.status.epoch + 1))


def _left_line(old: Workload | None, new: Workload | None, now: float) -> _Stay | None:
    """The stay in line that this change has ended, if any."""
    if old is None:  # it may have been admitted just before this worker started, and after the ledger last counted
        admitted = admitted_at(new, new.status.epoch) if new else None
        return _Stay(new, joined_line_at(new, new.status.epoch), admitted) if new and admitted else None
    if not is_in_line(old) or (new and is_in_line(new) and new.status.epoch == old.status.epoch):
        return None
    return _waiting(old)._replace(end=(admitted_at(new, old.status.epoch + 1) if new else None) or now)
