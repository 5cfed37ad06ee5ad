"""Jobs' tokens. One is good for one assignment of one job, and names it: only the fence is stored."""

from dataclasses import dataclass
from datetime import timedelta

from django.core.signing import BadSignature, Signer
from django.db import close_old_connections
from django.db.models import F
from django.utils import timezone

from controllers.cluster import Cluster
from controllers.jobs.passes import Barred
from controllers.jobs.types import GpuJob
from controllers.kube.installation import Ownership
from dashboard.artifacts import ownership
from dashboard.artifacts.storage import locked
from dashboard.models import Run

PREFIX = "gpuj_"
SLACK = timedelta(seconds=60)


@dataclass(frozen=True)
class Pass:
    run: Run
    epoch: int

    @property
    def superseded(self) -> bool:
        """As it was when the token was checked. A write must look again, with the run's row locked."""
        return self.epoch < self.run.epoch


def admit(job: GpuJob) -> str:
    """The controllers' `Gate`."""
    epoch, uid = job.status.epoch, job.metadata.uid
    try:
        with locked():
            if found := ownership.obstacle(job):
                raise Barred(found.message)
            run, first = Run.objects.select_for_update().get_or_create(uid=uid, defaults={"job": job.key})
            if run.epoch > epoch:
                raise Barred(f"the store has already seen epoch {run.epoch} of this job")
            run.epoch, run.workers, run.ended_at = epoch, job.spec.workers, None
            run.grace = timedelta(seconds=job.spec.checkpoint_grace_seconds)
            run.model, run.checkpoint = job.spec.model, job.checkpoint_tag
            ownership.claim_checkpoint(job, run, first)
            run.save()
    finally:
        close_old_connections()
    return PREFIX + _signer().sign(f"{uid}.{epoch}")


def find_pass(authorization: str) -> Pass | None:
    """From an Authorization header."""
    scheme, _, token = authorization.strip().partition(" ")
    if scheme.lower() != "bearer" or not token.strip().startswith(PREFIX):
        return None
    try:
        uid, _, epoch = _signer().unsign(token.strip().removeprefix(PREFIX)).partition(".")
    except BadSignature:
        return None
    run = Run.objects.filter(uid=uid).first()
    return Pass(run, int(epoch)) if run else None


def retire(cluster: Cluster) -> None:
    """A job that has ended keeps its token for its grace period, in which its workers may write a last checkpoint."""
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


def _signer() -> Signer:
    return Signer(salt="job-token", sep="~")
