"""What the scheduler knows of the past: jobs' checkpoints, what finished jobs took, and what queues have borrowed."""

import heapq
import threading
from collections.abc import Mapping

from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GpuJob, GpuSharing
from controllers.api.workload import WorkloadPhase
from controllers.cache import ClusterCache
from controllers.jobs.status import ran_seconds
from controllers.nvidia.names import GPU_RESOURCE
from controllers.scheduling.core.service import FINISHED_KEPT, long_after
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.podsets import declared_pod_sets


class Records:
    """A new process learns all of it again, from the cluster's objects and the jobs' next reports."""

    def __init__(self, cluster: ClusterCache) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()
        self._finished: dict[str, list[tuple[str, float]]] = {}  # by queue, a heap of completion times and GPU-seconds
        cluster.jobs.store.listen(self._work_changed)
        cluster.groups.store.listen(self._work_changed)

    def add_to(self, state: SchedulingState, workloads: Mapping[str, Workload]) -> None:
        progress = self._cluster.progress
        reporting = (workloads[key] for key in progress.jobs() if key in state.running)
        state.checkpoints = {each.id: last for each in reporting if (last := progress.last_checkpoint(each))}
        queues = self._cluster.queues.store.values()
        state.past_usage = {each.name: past for each in queues if (past := each.status.past_usage)}
        with self._lock:
            sharing = (each.name for each in queues if each.spec.time_sharing)
            taken = {name: [seconds for _, seconds in self._finished.get(name, ())] for name in sharing}
        state.long_after = {name: after for name, each in taken.items() if (after := long_after(each)) is not None}

    def _work_changed(self, old: Workload | None, new: Workload | None) -> None:
        if not new or new.status.phase is not WorkloadPhase.SUCCEEDED:
            return
        if old and old.metadata.uid == new.metadata.uid and old.status.finished:
            return
        if gpu_seconds := _whole_gpus(new) * ran_seconds(new.status):
            with self._lock:
                latest = self._finished.setdefault(new.status.attempt.queue, [])
                push = heapq.heappush if len(latest) < FINISHED_KEPT else heapq.heappushpop
                push(latest, (new.status.completion_time or "", gpu_seconds))


def _whole_gpus(workload: Workload) -> int:
    if isinstance(workload, GpuJob):
        spec = workload.spec
        return 0 if spec.sharing in (GpuSharing.SHARE, GpuSharing.SLICE) else spec.workers * spec.gpus
    return sum(each.count * each.request.get(GPU_RESOURCE, 0) for each in declared_pod_sets(workload))
