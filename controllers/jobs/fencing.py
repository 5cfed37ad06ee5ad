"""Raises the artifact store's fence to each new attempt's epoch, so that earlier attempts can no longer write.

This runs on a thread of its own, so that a database outage holds up only the jobs that need the store. A
transaction costs more than all else that we do for a small job, so first attempts that start together share one.
"""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from controllers.api.gpujob import GpuJob
from controllers.jobs.job_tokens import NO_ANSWER, BatchIssuer, LaunchRefused, StoreUnavailable, TokenIssuer
from controllers.kube.controller import Controller
from controllers.kube.store import Store
from controllers.kube.watchdog import waiting

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 1.0
RETRY_SECONDS = 1.0
BATCH = 200
GATHER_SECONDS = 0.05  # between two batches


def may_start_unfenced(job: GpuJob) -> bool:
    """Whether the attempt may start before its fence is raised.

    That is safe if it has no earlier attempt to shut out, no model or code to keep from collection, and no tag to take
    over.
    """
    return job.status.epoch == 1 and not (job.spec.model or job.spec.code or job.spec.checkpoint)


def _is_about_to_start_unfenced(job: GpuJob) -> bool:
    status = job.status
    as_admitted = status.observed_generation == job.metadata.generation
    return not status.pods_created and status.admitted and as_admitted and not job.over and may_start_unfenced(job)


@dataclass
class _FenceRequest:
    job: GpuJob
    answered: threading.Event = field(default_factory=threading.Event)
    token: str = ""
    refusal: str = ""
    overtaken: bool = False  # the job controller did not wait for the answer
    granted: bool = False  # it has been given a token, early or not
    batched: bool = False  # it has been in a batch, which may have left it out

    @property
    def awaits_batch(self) -> bool:
        return not (self.batched or self.answered.is_set()) and may_start_unfenced(self.job)

    def is_for(self, job: GpuJob) -> bool:
        return (self.job.metadata.uid, self.job.status.epoch) == (job.metadata.uid, job.status.epoch)


class FenceController:
    """Gets each attempt its token. `early_token` needs no database. `wake` is given the key of a job that has news."""

    def __init__(
        self,
        jobs: Store[GpuJob],
        issue_token: TokenIssuer,
        early_token: TokenIssuer | None,
        wake: Callable[[str], None],
        enabled: Callable[[], bool],
        issue_batch: BatchIssuer | None = None,
    ) -> None:
        self._jobs = jobs
        self._issue_token = issue_token
        self._early_token = early_token
        self._wake = wake
        self._issue_batch = issue_batch
        self._starting = jobs.view(_is_about_to_start_unfenced)
        self._next_batch_at = 0.0
        self._requests: dict[str, _FenceRequest] = {}
        self._lock = threading.Lock()  # so that an attempt has one request
        self._problem = ""  # set from a late or failed answer until the next good one; nobody waits meanwhile
        # One thread, since the store takes one change at a time.
        self.controller = Controller("fences", self._raise_fence, enabled)

    def resync(self) -> None:
        for key in list(self._requests):
            self.controller.add(key)
            self._wake(key)

    def token(self, job: GpuJob) -> str:
        """A TokenIssuer that returns within a second."""
        with self._lock:
            request = self._request_of(job)
            if request is None:
                request = self._requests[job.key] = _FenceRequest(job)
        if not request.answered.is_set():
            self.controller.add(job.key)
        if not self._problem and not request.answered.wait(PATIENCE_SECONDS):
            self._problem = self._problem or NO_ANSWER
        request.overtaken = True  # before the look below, or an answer could come between the two and wake nobody
        if request.refusal:
            raise LaunchRefused(request.refusal)
        token = request.token or (self._early_token(job) if self._early_token and may_start_unfenced(job) else "")
        if not token:
            raise StoreUnavailable(self._problem or NO_ANSWER)
        request.granted = True
        return token

    def granted(self, job: GpuJob) -> bool:
        request = self._request_of(job)
        return request is not None and request.granted

    def refusal(self, job: GpuJob) -> str:
        """Why the store has refused this attempt, which may have started by now."""
        request = self._request_of(job)
        return request.refusal if request else ""

    def forget(self, key: str) -> None:
        self._requests.pop(key, None)

    def _request_of(self, job: GpuJob) -> _FenceRequest | None:
        request = self._requests.get(job.key)
        return request if request and request.is_for(job) else None

    def _raise_fence(self, key: str) -> float | None:
        job = self._jobs.get(key)
        request = self._request_of(job) if job and job.status.admitted and not job.over else None
        if request is None or request.answered.is_set():
            return None
        try:
            if self._issue_batch and request.awaits_batch:
                if (rest := self._next_batch_at - time.monotonic()) > 0:
                    return rest
                self._raise_batch(self._issue_batch, request)
            if not request.token:
                with waiting():
                    request.token = self._issue_token(request.job)
        except LaunchRefused as error:
            request.refusal = str(error)
        except StoreUnavailable as error:
            if str(error) != self._problem:
                log.warning("cannot raise the fence of %s: %s", key, error)
                self._problem = str(error)
                for waiter in list(self._requests):
                    self._wake(waiter)
            return RETRY_SECONDS
        self._answer(request)
        return None

    def _raise_batch(self, issue_batch: BatchIssuer, first: _FenceRequest) -> None:
        """Raise this fence together with those of the jobs that the job controller has yet to come to."""
        batch = [first]
        for job in self._starting.values():
            if len(batch) == BATCH:
                break
            with self._lock:
                known = self._requests.get(job.key)
                request = known or self._requests.setdefault(job.key, _FenceRequest(job))
            if not known and self._jobs.get(job.key) is not job:
                self._wake(job.key)  # it may have ended and been forgotten since we looked
            if request is not first and request.is_for(job) and request.awaits_batch:
                batch.append(request)
        with waiting():
            tokens = issue_batch([request.job for request in batch])
        self._next_batch_at = time.monotonic() + GATHER_SECONDS
        for request in batch:
            request.batched = True
            request.token = tokens.get(request.job.metadata.uid, "")
            if request.token:
                self._answer(request)

    def _answer(self, request: _FenceRequest) -> None:
        self._problem = ""
        request.answered.set()
        if request.overtaken:
            self._wake(request.job.key)
