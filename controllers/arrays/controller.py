"""The reconciler of arrays, which carries out `lifecycle.decide`."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from controllers.api.arrays import copy_name
from controllers.api.gpujob import GPU_JOBS, GpuJob, belongs_to
from controllers.api.workload import WorkloadPhase, WorkloadStatus
from controllers.arrays.copies import body_of
from controllers.arrays.departed import DepartedCopies
from controllers.arrays.lifecycle import ArrayPlan, ObservedArray, decide
from controllers.cache import ClusterCache
from controllers.jobs.dependencies import concerns_dependents
from controllers.jobs.holds import newly_blocked
from controllers.jobs.owners import live_owner_uid
from controllers.jobs.status_writer import write_status
from controllers.kube.client import Client
from controllers.kube.controller import Controller
from controllers.kube.errors import ApiError, Conflict, NotFound
from controllers.kube.events import EventRecorder
from controllers.kube.fan_out import fan_out
from controllers.logs.holds import RECHECK_SECONDS

BATCH_SECONDS = 1.0  # between two writes of an array's status, unless somebody waits for the second
GATHER_SECONDS = 0.05  # for which the changes of copies are gathered into one reconcile
REFUSED_SECONDS = 10.0
WRITES_AT_ONCE = 200  # edits or deletions of copies in one reconcile; each brings the next reconcile
OLD_CRD = "the GpuJob CRD drops an array's status, without which no copy can start"
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


@dataclass
class _Pace:
    """When one generation of an array is next written. Losing this only costs a write."""

    generation: tuple[str, int]
    next_write: float = 0.0
    refusal: str = ""
    refused_until: float = 0.0

    def refuse(self, why: str) -> None:
        self.refusal = why
        self.refused_until = time.monotonic() + REFUSED_SECONDS


class ArrayController:
    def __init__(
        self, client: Client, cluster: ClusterCache, events: EventRecorder, enabled: Callable[[], bool]
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._events = events
        self._enabled = enabled
        self._paces: dict[str, _Pace] = {}
        self._arrays = cluster.jobs.store.view(lambda job: job.spec.array)
        self._departed = DepartedCopies(cluster.jobs.store)
        self.controller = Controller("arrays", self.reconcile, enabled, threads=2)
        cluster.jobs.store.listen(self._job_changed)

    def resync(self) -> None:
        for key in {*(array.key for array in self._arrays.values()), *self._cluster.copies_by_array.groups()}:
            self.controller.add(key)

    def reconcile(self, key: str) -> float | None:
        jobs = self._cluster.jobs
        if jobs.store.get(key) is None:
            self.controller.queue.cancel(key)
        array = jobs.store.get(key)
        self._delete_orphans(key, array)
        if array is None or not array.spec.array or array.metadata.deletion_timestamp or key in jobs.unreadable:
            self._paces.pop(key, None)
            return None

        pace = self._pace_of(array)
        plan = self._decide(array, pace)
        if not plan.urgent and (early := pace.next_write - time.monotonic()) > 0:
            return early
        if plan.create:
            # From an old status we could make the copy of an index that has run since.
            current = self._client.find(GPU_JOBS, key)
            if current is None or current.metadata.resource_version != array.metadata.resource_version:
                return BATCH_SECONDS
        if plan.create or plan.edit:
            self._write_each(plan.edit[:WRITES_AT_ONCE], self._edit, pace)
            self._write_each(plan.create, self._create, pace)
            plan = self._decide(array, pace)
        if any(self._still_exists(array, index) for index in plan.absent):
            return BATCH_SECONDS
        if plan.status != array.status and not self._record(array, plan.status, pace):
            return REFUSED_SECONDS
        self._delete(key, [copy for copy in plan.delete if not self._cluster.is_awaited(copy)])
        if plan.expires_at is not None:
            return self._expire(array, plan.expires_at)
        if pace.refusal:
            return max(0.0, pace.refused_until - time.monotonic())
        return BATCH_SECONDS if plan.create or plan.edit or plan.delete or plan.awaits_names else None

    def _pace_of(self, array: GpuJob) -> _Pace:
        generation = array.metadata.uid, array.metadata.generation
        pace = self._paces.get(array.key)
        if pace is None or pace.generation != generation:
            pace = self._paces[array.key] = _Pace(generation)
        if time.monotonic() >= pace.refused_until:
            pace.refusal = ""
        return pace

    def _decide(self, array: GpuJob, pace: _Pace) -> ArrayPlan:
        with self._cluster.jobs.store.paused():  # or a copy that is just going could be in neither
            own = [copy for copy in self._cluster.copies_by_array[array.key] if belongs_to(copy, array)]
            departed = self._departed.of(array)
        copies = {at: copy for copy in own if (at := copy.array_index) is not None}
        find = self._cluster.jobs_beside(array)
        has_store = bool(self._cluster.config.job_url)
        observed = ObservedArray(copies, departed, find, pace.refusal, has_store, self._cluster.pods_of)
        return decide(array, observed, time.time())

    def _still_exists(self, array: GpuJob, index: int) -> bool:
        found = self._client.find(GPU_JOBS, f"{array.metadata.namespace}/{copy_name(array.name, index)}")
        return found is not None and belongs_to(found, array) and found.array_index == index

    def _record(self, array: GpuJob, status: WorkloadStatus, pace: _Pace) -> bool:
        """Store the status, and return whether the CRD kept it."""
        written = write_status(self._client, array, status)
        if written.status.array is None:
            pace.refuse(OLD_CRD)
        self._cluster.jobs.assume(written)
        pace.next_write = time.monotonic() + BATCH_SECONDS
        if status.finished and not array.status.finished:
            failed = status.phase is WorkloadPhase.FAILED
            self._events.record(GPU_JOBS, array, status.conditions[-1].reason, status.message, warning=failed)
        elif held := newly_blocked(array.status, status):
            self._events.record(GPU_JOBS, array, held.reason, held.message, warning=True)
        return written.status.array is not None

    def _write_each(self, copies: Sequence[GpuJob], write: Callable[[GpuJob], GpuJob], pace: _Pace) -> None:
        """Write the copies in parallel. A refusal is kept for the array's status, and pauses such writes."""

        def attempt(copy: GpuJob) -> None:
            with suppress(Conflict, NotFound):  # the cache is about to show why
                self._cluster.jobs.assume(write(copy))

        try:
            for each in copies[:1]:  # alone, so that a refusal costs one request
                attempt(each)
            fan_out(attempt, copies[1:])
        except ApiError as error:
            if error.code not in _REFUSALS:
                raise
            pace.refuse(str(error))

    def _create(self, copy: GpuJob) -> GpuJob:
        return self._client.create(GPU_JOBS, body_of(copy))

    def _edit(self, copy: GpuJob) -> GpuJob:
        changes = {"/spec": copy.spec.as_manifest(), "/metadata/annotations": copy.metadata.annotations}
        return self._client.edit(GPU_JOBS, copy, [{"op": "add", "path": at, "value": to} for at, to in changes.items()])

    def _delete(self, key: str, copies: Sequence[GpuJob]) -> None:
        if copies and not self._waits_for_logs(key, copies := copies[:WRITES_AT_ONCE]):
            fan_out(lambda copy: self._client.delete(GPU_JOBS, copy), copies)

    def _expire(self, array: GpuJob, at: float) -> float | None:
        if (left := at - time.time()) > 0:
            return left
        if self._cluster.is_awaited(array):
            return BATCH_SECONDS
        if not self._waits_for_logs(array.key, self._cluster.copies_by_array[array.key]):
            self._client.delete(GPU_JOBS, array, if_unchanged=True)  # a retry may have just been accepted
        return None

    def _waits_for_logs(self, key: str, copies: Sequence[GpuJob]) -> bool:
        if held := self._cluster.log_holds.holds([pod for copy in copies for pod in self._cluster.pods_of(copy)]):
            self.controller.queue.add_after(key, RECHECK_SECONDS)
        return held

    def _delete_orphans(self, key: str, array: GpuJob | None) -> None:
        """Delete the copies of an array that has gone, since the garbage collector can take a minute."""

        def orphans(owner_uid: str) -> list[GpuJob]:
            left = (copy for copy in self._cluster.copies_by_array[key] if not copy.metadata.deletion_timestamp)
            return [copy for copy in left if copy.owner and copy.owner.uid != owner_uid]

        if orphans(array.metadata.uid if array and not array.metadata.deletion_timestamp else ""):
            # Read again, in this order: `kubectl delete --cascade=orphan` frees the copies before the array goes.
            gone = sorted(orphans(live_owner_uid(self._client, key)), key=lambda copy: copy.over)[:WRITES_AT_ONCE]
            current = (self._client.find(GPU_JOBS, copy.key) for copy in gone)
            self._delete(key, [new for old, new in zip(gone, current, strict=True) if new and new.owner == old.owner])

    def _job_changed(self, old: GpuJob | None, new: GpuJob | None) -> None:
        if (job := new or old) is None or not self._enabled():
            return
        if job.spec.array:
            self.controller.add(job.key)
        for key in {each.array_key for each in (old, new) if each} - {""}:
            self.controller.queue.add_after(key, GATHER_SECONDS)
        if concerns_dependents(old, new):
            for key in self._cluster.dependents[job.key]:
                self.controller.add(key)
