"""The loop that records admission's decisions. The job controller creates the pods."""

import time
from collections.abc import Callable
from contextlib import suppress

from controllers.cluster import Cluster
from controllers.jobs import status as steps
from controllers.jobs.types import GPU_JOBS, GpuJob
from controllers.kube.client import Client
from controllers.kube.errors import Conflict, NotFound
from controllers.kube.events import Recorder
from controllers.kube.loop import Workers
from controllers.scheduling.cycle import admit
from controllers.scheduling.model import Placement, Waiting
from controllers.scheduling.snapshot import snapshot

# There is one key, so cycles never overlap and any number of changes cost one cycle.
CYCLE = "cycle"
IDLE_SECONDS = 1.0
REST_SECONDS = 0.02
# The numbers in a waiting job's message change with every pod, and must not crowd out admissions.
REWORD_SECONDS = 2.0
REWORDINGS_A_CYCLE = 25


class Admission:
    def __init__(self, client: Client, cluster: Cluster, events: Recorder, enabled: Callable[[], bool]) -> None:
        self._client, self._cluster, self._events = client, cluster, events
        self._worded_at: dict[str, float] = {}
        self._queued = cluster.jobs.store.index(lambda job: "queued" if job.queued else "")
        self.workers = Workers("admission", self.cycle, enabled)
        for informer in (cluster.jobs, cluster.pods, cluster.nodes):
            informer.store.listen(lambda _old, _new: self.resync())
        cluster.monitor.listen(lambda _change: self.resync())

    def resync(self) -> None:
        if self._queued.groups():
            self.workers.add(CYCLE)

    def cycle(self, _key: str) -> float | None:
        now = time.time()
        waiting: list[tuple[GpuJob, Waiting]] = []
        for job, decision in admit(*snapshot(self._cluster, now), now):
            if isinstance(decision, Placement):
                self._admit(job, decision)
            else:
                waiting.append((job, decision))
        self._explain(waiting, now)
        time.sleep(REST_SECONDS)
        return IDLE_SECONDS if self._queued.groups() else None

    def _admit(self, job: GpuJob, placement: Placement) -> None:
        # One conditional write holds the whole assignment. If the job changed meanwhile, its room stays unused until
        # the next cycle, so that it does not lose its place.
        with suppress(Conflict, NotFound):
            status = steps.admitted(job, placement.nodes, placement.where, time.time())
            self._cluster.jobs.remember(steps.write_status(self._client, job, status))
            self._events.record(GPU_JOBS, job, "Admitted", f"epoch {status.epoch} placed on {placement.where}")

    def _explain(self, waiting: list[tuple[GpuJob, Waiting]], now: float) -> None:
        worded_at = self._worded_at = {job.metadata.uid: self._worded_at.get(job.metadata.uid, 0) for job, _ in waiting}
        written = 0
        for job, why in sorted(waiting, key=lambda pair: worded_at[pair[0].metadata.uid]):
            if written == REWORDINGS_A_CYCLE or now - worded_at[job.metadata.uid] < REWORD_SECONDS:
                return
            status = steps.waiting(job, why.reason, why.message, now)
            if status != job.status:
                written += 1
                worded_at[job.metadata.uid] = now
                with suppress(Conflict, NotFound):
                    self._cluster.jobs.remember(steps.write_status(self._client, job, status))
