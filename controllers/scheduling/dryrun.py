"""Finds out what admission control will make of a worker's pod, by a server-side dry run.

LimitRanges, RuntimeClasses and webhooks add to a pod as it is created. Where that affects placement, the result is
stored in the workload's status, so that every gpucloud worker can read it.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GpuJob
from controllers.api.podsets import PodSet, without_labels
from controllers.cache import ClusterCache
from controllers.groups.conventions import OF_JOB
from controllers.groups.objects import BATCH_JOBS
from controllers.jobs import status_writer
from controllers.jobs.launch import dry_run_pod
from controllers.kube.client import CONCURRENT_REQUESTS, Client
from controllers.kube.controller import Controller
from controllers.kube.errors import ApiError, KubeError
from controllers.scheduling.explain.statements import TOLD_IN_FULL
from controllers.scheduling.pacing import SHALLOW
from controllers.scheduling.podsets import pod_set_after_admission

# A workload is admitted on a dry run no older than FRESH_SECONDS, and has one every RECHECK_SECONDS while it waits.
FRESH_SECONDS = 2.0
RECHECK_SECONDS = 30.0
# In a deep queue, work that has no position in its status is checked in turn, this far apart.
TURN_SECONDS = 3.0
IN_TURN = "in turn"  # the key for that, which is no workload's id
FIRST_CHECK_SECONDS = 0.3  # most work has been admitted by then
REST_SECONDS = 0.1  # between two checks of waiting work, which bounds their rate however much waits
PATIENCE_SECONDS = 1.0  # for which a slow webhook may hold up a scheduling cycle


def _admitted_as(client: Client, workload: Workload) -> PodSet | None:
    """The pod set after admission control, or None if it is unchanged or refused. A real pod then reports why."""
    with suppress(KubeError):
        body = dry_run_pod(client, workload) if isinstance(workload, GpuJob) else _pod_of_job(client, workload)
        return pod_set_after_admission(client, workload, body)
    return None


def _pod_of_job(client: Client, group: Workload) -> dict[str, Any]:
    namespace = group.metadata.namespace
    name = group.name.removeprefix(OF_JOB)
    job = msgspec.json.decode(client.read(BATCH_JOBS.path(f"{namespace}/{name}")))
    owner = {"apiVersion": BATCH_JOBS.api_version, "kind": BATCH_JOBS.kind, "name": name, "uid": job["metadata"]["uid"]}
    template = job["spec"]["template"]
    metadata = {**template["metadata"], "namespace": namespace, "ownerReferences": [{**owner, "controller": True}]}
    return {"metadata": metadata, "spec": template["spec"]}


@dataclass(frozen=True)
class _Run:
    began: float
    result: Future[tuple[PodSet | None, float]]  # with the time at which it ended

    def is_fresh(self) -> bool:
        """Whether the result may still be used. A slow one lasts longer, or it could expire before it is read."""
        if not self.result.done():
            return True
        ended = self.result.result()[1]
        return time.monotonic() - ended < FRESH_SECONDS + 3 * (ended - self.began)


class DryRunController:
    """Keeps `status.podSet` of waiting workloads true. Gated pods exist already, and need no dry run."""

    def __init__(self, client: Client, cluster: ClusterCache, enabled: Callable[[], bool]) -> None:
        self._client = client
        self._cluster = cluster
        self._pool = ThreadPoolExecutor(CONCURRENT_REQUESTS, "dry-run")
        self._lock = threading.Lock()
        self._runs: dict[Hashable, _Run] = {}
        self._swept_at = 0.0
        self._queued = [each.store.view(lambda workload: workload.queued) for each in (cluster.jobs, cluster.groups)]
        self._in_turn: OrderedDict[str, None] = OrderedDict()  # by id, the next first
        self.controller = Controller("dry runs", self.reconcile, enabled)
        cluster.jobs.store.listen(self._work_changed)
        cluster.groups.store.listen(self._work_changed)

    def resync(self) -> None:
        for job in self._cluster.jobs.store.values():
            self._work_changed(None, job)
        for group in self._cluster.groups.store.values():
            self._work_changed(None, group)

    def reconcile(self, identity: str) -> float | None:
        if identity == IN_TURN:
            return self._check_next_in_turn()
        workload = self._cluster.workload(identity)
        self._in_turn.pop(identity, None)
        if workload is None or not workload.queued:
            return None
        deep = self._is_deep()
        if deep and not workload.status.position:
            self._in_turn[identity] = None
            self._in_turn.move_to_end(identity, last=False)  # it is new, or has been edited
            self.controller.queue.add_after(IN_TURN, TURN_SECONDS)
            return None
        try:
            self._record(workload)
        except TimeoutError:
            return PATIENCE_SECONDS
        time.sleep(REST_SECONDS)
        return TURN_SECONDS * TOLD_IN_FULL if deep else RECHECK_SECONDS

    def _is_deep(self) -> bool:
        return sum(map(len, self._queued)) > SHALLOW

    def _check_next_in_turn(self) -> float | None:
        deep = self._is_deep()
        while self._in_turn:
            identity, _ = self._in_turn.popitem(last=False)
            if not deep:
                self.controller.add(identity)
            elif (workload := self._cluster.workload(identity)) and workload.queued:
                self._in_turn[identity] = None
                with suppress(TimeoutError, ApiError):  # it has another turn, and is checked before it is admitted
                    self._record(workload)
                return TURN_SECONDS
        return None

    def confirms(self, workload: Workload) -> bool:
        """Whether the workload was placed as the pods that it would get now. If not, correct its status.

        Raises TimeoutError while a webhook is slow to answer.
        """
        return not _needs_dry_run(workload) or self._record(workload)

    def _record(self, workload: Workload) -> bool:
        known = workload.status.pod_set
        # Jobs that differ only in what they run share a dry run, for as long as it shows nothing.
        if not known and isinstance(workload, GpuJob) and not self._result(_shape(workload), workload):
            return True
        found = self._result((workload.metadata.uid, workload.spec.fingerprint()), workload)
        if found == known or (found and known and without_labels([found]) == without_labels([known])):
            return True
        written = status_writer.write_status(self._client, workload, replace(workload.status, pod_set=found))
        self._cluster.assume(written)
        return written.status.pod_set == known  # a CRD from before this field drops it

    def _result(self, key: Hashable, workload: Workload) -> PodSet | None:
        with self._lock:
            if (now := time.monotonic()) > self._swept_at + RECHECK_SECONDS:
                self._runs = {key: run for key, run in self._runs.items() if run.is_fresh()}
                self._swept_at = now
            run = self._runs.get(key)
            if run is None or not run.is_fresh():
                result = self._pool.submit(lambda: (_admitted_as(self._client, workload), time.monotonic()))
                run = self._runs[key] = _Run(now, result)
        return run.result.result(max(0.0, run.began + PATIENCE_SECONDS - now))[0]

    def _work_changed(self, old: Workload | None, new: Workload | None) -> None:
        changed = new and (old is None or not old.queued or old.metadata.generation != new.metadata.generation)
        nears = old and new and new.id in self._in_turn and new.status.position and not old.status.position
        if new and (changed or nears) and new.queued and _needs_dry_run(new):
            self.controller.queue.add_after(new.id, FIRST_CHECK_SECONDS)


def _needs_dry_run(workload: Workload) -> bool:
    return isinstance(workload, GpuJob) or workload.name.startswith(OF_JOB)


def _shape(job: GpuJob) -> Hashable:
    return job.metadata.namespace, replace(
        job.spec, command=(), args=(), env=(), workers=1, checkpoint=None
    ).fingerprint()
