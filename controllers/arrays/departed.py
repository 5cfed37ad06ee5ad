"""Remembers the last state of a deleted copy until its array has recorded it.

A finalizer would remember for us, but it would hang the deletion of a namespace while gpucloud is not running.
"""

import threading

from controllers.api.gpujob import GpuJob, belongs_to
from controllers.arrays.progress import Progress
from controllers.kube.store import Store


class DepartedCopies:
    def __init__(self, jobs: Store[GpuJob]) -> None:
        self._jobs = jobs
        self._by_array: dict[str, dict[int, GpuJob]] = {}  # by the array's UID, and only of its active indexes
        self._lock = threading.Lock()
        jobs.derive(self._job_changed)

    def of(self, array: GpuJob) -> dict[int, GpuJob]:
        with self._lock:
            return dict(self._by_array.get(array.metadata.uid, {}))

    def _job_changed(self, old: GpuJob | None, new: GpuJob | None) -> None:
        if old and old.spec.array:
            with self._lock:
                known = self._by_array.pop(old.metadata.uid, None)
                if known and new:
                    active = Progress.of(new).active
                    self._by_array[old.metadata.uid] = {at: copy for at, copy in known.items() if at in active}
        elif old and not new and (index := old.array_index) is not None:
            array = self._jobs.get(old.array_key)
            if array and belongs_to(old, array) and index in Progress.of(array).active:
                with self._lock:
                    self._by_array.setdefault(array.metadata.uid, {})[index] = old
