"""Whom GPU time is put down to: the person who submitted the job."""

import threading
import time

from controllers.api import names
from controllers.api.gpujob import GpuJob, job_key
from controllers.cache import ClusterCache
from controllers.kube.objects import KubeObject, Pod
from controllers.usage.accounting import LATE_SECONDS
from dashboard.core.audit import storable
from dashboard.models.usage import PERSON_LENGTH


def person_of(submitted: KubeObject) -> str:
    """An empty string if nobody is named. The annotation can hold any text, and the ledger must be able to store it."""
    return str(storable(submitted.metadata.annotations.get(names.SUBMITTED_BY, "")[:PERSON_LENGTH]))


class SubmitterTracker:
    """A job can be deleted before the ledger has seen its pods, so its submitter is remembered for a while."""

    def __init__(self, cluster: ClusterCache) -> None:
        self._jobs = cluster.jobs.store
        self._deleted: dict[str, tuple[str, float]] = {}  # by UID, oldest first
        self._lock = threading.Lock()
        self._jobs.listen(self._job_changed)

    def of(self, pod: Pod) -> str:
        """The submitter of the pod's GpuJob. Any other pod may name its own."""
        if not (key := job_key(pod)):
            return person_of(pod)
        uid = pod.metadata.labels[names.JOB_UID]
        job = self._jobs.get(key)
        return person_of(job) if job and job.metadata.uid == uid else self._deleted.get(uid, ("", 0))[0]

    def _job_changed(self, old: GpuJob | None, new: GpuJob | None) -> None:
        if old and new is None:
            now = time.time()
            with self._lock:
                self._deleted[old.metadata.uid] = person_of(old), now
                while self._deleted[oldest := next(iter(self._deleted))][1] < now - LATE_SECONDS:
                    del self._deleted[oldest]
