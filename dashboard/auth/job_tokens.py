"""The tokens with which a job's pods report progress and use the artifact store.

A token is a signed job UID and epoch, so it is not stored. The database holds only each job's `Run`, whose epoch is a
fencing token: once it has been raised, the tokens of earlier epochs can no longer write.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from django.core.signing import BadSignature, Signer
from django.db import Error, close_old_connections
from django.db.models import F, Q
from django.utils import timezone

from controllers.api.gpujob import GPU_JOBS, GpuJob
from controllers.api.installation import Ownership
from controllers.cache import ClusterCache
from controllers.jobs.fencing import may_start_unfenced
from controllers.jobs.job_tokens import LaunchRefused, StoreUnavailable
from controllers.kube.client import Client
from dashboard.artifacts import ownership
from dashboard.artifacts.storage import locked
from dashboard.core import connections, database
from dashboard.models import Run

PREFIX = "gpuj_"
SLACK = timedelta(seconds=60)


@dataclass(frozen=True)
class JobToken:
    run: Run
    epoch: int
    refusal: str = ""  # why the store is closed to an attempt that started ahead of its fence

    @property
    def superseded(self) -> bool:
        """Whether a later epoch existed when the token was checked. A write must look again, with the run locked."""
        return self.epoch < self.run.epoch


def issue_token(job: GpuJob, kube: Client | None = None) -> str:
    """Raise the job's fence and return its token. This is the controllers' `TokenIssuer`.

    With `kube`, a call that outlasts its job takes nothing from the next job of that name.
    """
    with _using_the_store():
        _raise_fence(job, kube)
    return _token(job)


def issue_batch(jobs: Sequence[GpuJob]) -> dict[str, str]:
    """The controllers' `BatchIssuer`. It takes the jobs of whose names and tags the store has no trace."""
    with _using_the_store(), locked():
        traces = Run.objects.filter(
            Q(job__in=[job.key for job in jobs]) | Q(uid__in=[job.metadata.uid for job in jobs])
        )
        known = {each for run in traces.values_list("uid", "job") for each in run}
        runs = [
            _describe(Run(uid=job.metadata.uid, job=job.key), job)
            for job in jobs
            if may_start_unfenced(job) and known.isdisjoint((job.metadata.uid, job.key))
        ]
        opened = {run.uid for run in Run.objects.bulk_create(ownership.claim_new_checkpoints(runs))}
    return {job.metadata.uid: _token(job) for job in jobs if job.metadata.uid in opened}


def early_token(job: GpuJob) -> str:
    """The token of an attempt that starts before its fence is raised. It names the job, so its first use can do so."""
    return PREFIX + _signer().sign(f"{job.metadata.uid}.{job.status.epoch}.{job.key}")


def find_job_token(authorization: str) -> JobToken | None:
    """The job's token in an Authorization header, or None if there is no valid one."""
    scheme, _, token = authorization.strip().partition(" ")
    if scheme.lower() != "bearer" or not token.strip().startswith(PREFIX):
        return None
    try:
        uid, epoch, *key = _signer().unsign(token.strip().removeprefix(PREFIX)).split(".", 2)
    except BadSignature:
        return None
    if run := Run.objects.filter(uid=uid).first():
        return JobToken(run, int(epoch))
    return _first_use(key[0], uid, int(epoch)) if key else None


def expire_tokens(cluster: ClusterCache) -> None:
    """Delete the runs of jobs that have ended, after a grace period in which they may write a last checkpoint."""
    if not cluster.jobs.fresh or cluster.ownership is not Ownership.OURS:
        return
    now = timezone.now()
    try:
        runs = list(Run.objects.filter(ended_at=None, opened_at__lt=now - SLACK))
        for run in runs:
            job = cluster.jobs.store.get(run.job)
            if run.job not in cluster.jobs.unreadable and (job is None or job.over or job.metadata.uid != run.uid):
                Run.objects.filter(pk=run.pk, epoch=run.epoch).update(ended_at=now)
        if (over := Run.objects.filter(ended_at__lt=now - SLACK - F("grace"))).exists():
            with locked():
                over.delete()
                ownership.release_unwritten()
    finally:
        close_old_connections()


@contextmanager
def _using_the_store() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise StoreUnavailable(database.explain(error)) from error
    finally:
        close_old_connections()


def _token(job: GpuJob) -> str:
    return PREFIX + _signer().sign(f"{job.metadata.uid}.{job.status.epoch}")


def _first_use(key: str, uid: str, epoch: int) -> JobToken | None:
    """Raise the fence for an early token. A run is also absent once it has expired, so the cluster must vouch."""
    kube = connections.kube()
    job = _find_live_job(kube, key, uid)
    if job is None:
        return None
    try:
        if not may_start_unfenced(job):
            raise LaunchRefused(f"epoch {epoch} has been replaced")
        return JobToken(_raise_fence(job, kube), epoch)
    except LaunchRefused as error:
        unsaved = Run(uid=uid, job=key, epoch=job.status.epoch, workers=job.spec.workers)
        return JobToken(unsaved, epoch, f"{key} may not use the store: {error}")


def _raise_fence(job: GpuJob, kube: Client | None) -> Run:
    """Record the job's epoch in its `Run`. Raises LaunchRefused if the job may not use the store.

    A job of the same name that was recorded before this one was last seen alive is an earlier one, and gives way. The
    API server is not asked with the store locked, so if a namesake appears in between, the loop runs again.
    """
    uid = job.metadata.uid
    while True:
        namesakes = _namesakes(job)
        if (namesakes or job.spec.checkpoint) and kube and not _find_live_job(kube, job.key, uid):
            raise LaunchRefused("it has ended")
        with locked():
            if _namesakes(job) <= namesakes:
                return _save_run(job)


def _save_run(job: GpuJob) -> Run:
    if found := ownership.obstacle(job):
        raise LaunchRefused(found.message)
    run, first = Run.objects.select_for_update().get_or_create(uid=job.metadata.uid, defaults={"job": job.key})
    if run.epoch > job.status.epoch:
        raise LaunchRefused(f"the store has already seen epoch {run.epoch} of this job")
    ownership.claim_checkpoint(job, _describe(run, job), first)
    run.save()
    return run


def _describe(run: Run, job: GpuJob) -> Run:
    run.epoch = job.status.epoch
    run.workers = job.spec.workers
    run.ended_at = None
    run.grace = timedelta(seconds=job.spec.checkpoint_grace_seconds)
    run.model = job.spec.model
    run.code = job.spec.code
    run.checkpoint = job.checkpoint_tag
    return run


def _namesakes(job: GpuJob) -> set[str]:
    return set(Run.objects.filter(job=job.key).exclude(uid=job.metadata.uid).values_list("uid", flat=True))


def _find_live_job(kube: Client, key: str, uid: str) -> GpuJob | None:
    database.release()
    job = kube.find(GPU_JOBS, key)
    return job if job and job.metadata.uid == uid and not job.over else None


def _signer() -> Signer:
    return Signer(salt="job-token", sep="~")
