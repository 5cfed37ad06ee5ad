"""What can be done with jobs, whichever way leads to them.

`Client` goes through the console, and gpuctl's `ClusterJobs` straight to the API server. Each supplies the abstract
methods, and everything that is built on those is here.
"""

import re
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from controllers.client.errors import Conflict, NotFound, WaitTimeout
from controllers.client.results import Job, JobRef, LogPage, Outcome

POLL_SECONDS = 1.0

# Waits for at most that many seconds, and gives the job's latest state. None if there is no news, as in an outage.
Advance = Callable[[float], Job | None]


class Jobs(ABC):
    def __init__(self, namespace: str | None) -> None:
        self._namespace = namespace

    @cached_property
    def namespace(self) -> str:
        """The namespace of a job that names none."""
        return self._namespace or self._home()

    def locate(self, job: JobRef, uid: str = "") -> tuple[str, str]:
        """The job's NAMESPACE/NAME, and its UID if one is meant."""
        if isinstance(job, str):
            return job if "/" in job else f"{self.namespace}/{job}", uid
        return job.key, uid or job.uid

    def submit(self, job: str | Mapping[str, Any], /, **spec: Any) -> Outcome:
        """Submit a GpuJob's manifest, or a name with the fields of its spec, such as `image` and `max_restarts`."""
        if isinstance(job, str):
            namespace, _, name = job.rpartition("/")
            metadata = {"name": name, "namespace": namespace or self.namespace}
            job = {"apiVersion": "gpucloud.dev/v1", "kind": "GpuJob", "metadata": metadata}
        manifest = dict(job)
        if spec:
            fields = {re.sub("_(.)", lambda found: found[1].upper(), name): value for name, value in spec.items()}
            manifest["spec"] = {**(manifest.get("spec") or {}), **fields}
        if self._namespace and isinstance(given := manifest.get("metadata"), dict):
            manifest["metadata"] = {**given, "namespace": given.get("namespace") or self._namespace}
        return self._submit(manifest)

    def jobs(
        self, namespace: str | None = None, *, all_namespaces: bool = False, warn: Callable[[str], None] = warnings.warn
    ) -> list[Job]:
        """The jobs that the cluster has now. An array is one job, and its copies are left out."""
        rows, notes = self._list("" if all_namespaces else namespace or self.namespace)
        for note in notes:
            warn(note)
        return [Job.of(row) for row in rows]

    def get(self, job: JobRef, *, uid: str = "") -> Job:
        """A job with its attempts and its manifest."""
        return Job.of(self._get(*self.locate(job, uid)))

    def copy(self, array: JobRef, index: int) -> str:
        """The NAMESPACE/NAME of an array's copy, which the other methods take like any job."""
        from controllers.api.arrays import copy_name  # it loads the structs of Kubernetes's objects

        key = self.locate(array)[0]
        namespace, _, name = key.partition("/")
        copy = self._record(f"{namespace}/{copy_name(name, index)}")
        if copy and copy.get("arrayName") == name:  # any job can have such a name
            return str(copy["key"])
        if (found := self._record(key)) is None:
            raise NotFound(f"there is no job {key}", 404)
        if not found.get("array"):
            raise Conflict(f"{key} is not an array, so it has no index {index}", 409)
        if not 0 <= index < (copies := found["array"]["count"]):
            raise NotFound(f"{key} has no index {index}; its indexes run from 0 to {copies - 1}", 404)
        raise NotFound(f"index {index} of {key} has no copy: its turn has not come, or the copy has been deleted", 404)

    def why(self, job: JobRef) -> dict[str, Any]:
        """Why a job waits and until when, or why it failed, as `gpuctl why -o json` prints it."""
        return self._why(self.locate(job)[0])

    def wait(self, job: JobRef, *, uid: str = "", timeout: float | None = None) -> Job:
        """The job once it has ended, however it did. It outlasts an outage, and raises WaitTimeout."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        latest, advance = self.watch(job, uid=uid)
        while not latest.ended:
            if (left := deadline - time.monotonic()) <= 0:
                raise WaitTimeout(f"{latest.key} is still {latest.state.lower()} after {timeout} s", 408)
            latest = advance(left) or latest
        return latest

    def logs(
        self,
        job: JobRef,
        *,
        rank: int | None = 0,
        epoch: int | None = None,
        uid: str = "",
        tail: int | None = None,
        follow: bool = False,
        warn: Callable[[str], None] = warnings.warn,
    ) -> Iterator[str]:
        """One attempt's output in pieces. With `rank=None` it is every worker's, merged by time.

        `warn` is told once of each part that could not be read.
        """
        key, uid = self.locate(job, uid)
        page = self.log_page(key, uid, rank, follow=follow, epoch=epoch, tail=tail)
        said: set[str] = set()
        while True:
            for note in page.notes:
                if note not in said:
                    said.add(note)
                    warn(note)
            yield page.text
            if page.next is None:
                return
            if not page.more:
                time.sleep(POLL_SECONDS)
            page = self.log_page(key, page.uid, rank, follow=follow, after=page.next)

    def cancel(self, job: JobRef) -> Outcome:
        """Stop a job and delete it."""
        return self.act("cancel", job)

    def rerun(self, job: JobRef, *, uid: str = "", name: str = "", take_over: bool = False) -> Outcome:
        """Submit a copy of a job. With `take_over` it resumes from the job's checkpoint."""
        return self.act("rerun", job, uid=uid, name=name, takeOver=take_over)

    def suspend(self, job: JobRef) -> Outcome:
        """Have a job give up its GPUs, and wait until it is resumed."""
        return self.act("suspend", job)

    def resume(self, job: JobRef) -> Outcome:
        """Queue a suspended job again."""
        return self.act("resume", job)

    def keep(self, job: JobRef, duration: str | int | None = None) -> Outcome:
        """Keep a job from being warned or suspended for idle GPUs, for a time such as `"8h"`, or in seconds."""
        return self.act("keep", job, duration=duration)

    def retry(self, array: JobRef) -> Outcome:
        """Run the failed indexes of an array again."""
        return self.act("retry", array)

    def requeue(self, job: JobRef, *, priority: int | None = None, queue: str | None = None) -> Outcome:
        """Change the priority or the queue of a job that waits."""
        return self.act("requeue", job, priority=priority, queue=queue)

    @abstractmethod
    def check(self, manifest: Mapping[str, Any]) -> None:
        """Raise what submitting this manifest would, and create nothing."""

    @abstractmethod
    def act(self, verb: str, job: JobRef, *, uid: str = "", **fields: Any) -> Outcome:
        """Carry out the action whose route ends in `verb`, with the fields of that route's body."""

    @abstractmethod
    def preview(self, verb: str, job: JobRef, *, uid: str = "", **fields: Any) -> dict[str, Any]:
        """What `act` would do, as sentences in `effects`."""

    @abstractmethod
    def watch(self, job: JobRef, *, uid: str = "") -> tuple[Job, Advance]:
        """The job as it is, and a function that follows that very job until it has been deleted."""

    @abstractmethod
    def log_page(
        self,
        key: str,
        uid: str,
        rank: int | None,
        *,
        follow: bool,
        epoch: int | None = None,
        tail: int | None = None,
        after: str | None = None,
    ) -> LogPage:
        """The first page of an attempt's log, or its last lines, or the page that an earlier one's `next` names."""

    @abstractmethod
    def _home(self) -> str: ...

    @abstractmethod
    def _submit(self, manifest: dict[str, Any]) -> Outcome: ...

    @abstractmethod
    def _list(self, namespace: str) -> tuple[list[dict[str, Any]], list[str]]:
        """The rows, and notes about what could not be listed."""

    @abstractmethod
    def _get(self, key: str, uid: str) -> dict[str, Any]: ...

    @abstractmethod
    def _record(self, key: str) -> dict[str, Any] | None:
        """As much of a job as the user may read, or None if there is none."""

    @abstractmethod
    def _why(self, key: str) -> dict[str, Any]: ...
