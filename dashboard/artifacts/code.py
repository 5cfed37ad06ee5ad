"""Jobs' code in the store: which job may name it, and for how long it is kept.

An uploaded directory is an ordinary artifact, under a tag that holds its own digest. That tag stays while a job in the
cluster or in the history names the digest, and then expires.
"""

import threading
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from django.db import close_old_connections
from django.utils import timezone

from controllers.actions.outcome import Refused
from controllers.api.gpujob import GpuJob
from controllers.api.installation import Ownership
from controllers.artifacts import names
from controllers.artifacts.manifest import Manifest
from controllers.cache import ClusterCache
from controllers.jobs.code_delivery import NO_JOB_URL
from controllers.kube.controller import Ticker
from controllers.sdk.gpucloud_code import MOST_BYTES
from controllers.util.problem import Problem
from dashboard.artifacts.storage import locked
from dashboard.core import connections
from dashboard.models import Tag

UPLOAD_LIFETIME = timedelta(days=7)  # whether or not a job names it
MARGIN = timedelta(days=1)  # by which code outlasts the record of its last job
TICK_SECONDS = 10.0
REVIEW = timedelta(hours=1)


def check_upload(name: str, digest: str, chunks: Manifest) -> None:
    """Refuse a push that a tag of code cannot hold. Any other tag passes."""
    if not (named := names.code_digest(name)):
        return
    if named != digest:
        raise Refused(f"a tag of code can hold only the digest in its name, and this is {names.short(digest)}")
    if (size := sum(each.size for each in chunks)) > MOST_BYTES:
        raise Refused(_too_large(size), 413)


def check_submission(namespace: str, digest: str) -> None:
    """Refuse a job whose workers could not be given the code that it names, if it names any."""
    if digest and (why := unusable(namespace, digest) if connections.controller_config().job_url else NO_JOB_URL):
        raise Refused([Problem("spec.code", why)])


def unusable(namespace: str, digest: str) -> str:
    """Why a job of this namespace may not name this code, or an empty string."""
    if (tag := readable_tag(namespace, digest)) is None:
        return f"the store has no code {names.short(digest)} that {namespace} may read; upload it again"
    return _too_large(tag.size) if tag.size > MOST_BYTES else ""


def readable_tag(namespace: str, digest: str) -> Tag | None:
    """A tag by which the jobs of a namespace may read a digest."""
    tags = Tag.objects.filter(digest=digest)
    return next((tag for tag in tags if names.is_shared(tag.name) or tag.name.startswith(f"{namespace}/")), None)


def keep(namespace: str, digest: str, now: datetime) -> None:
    """Note that a job needs this code. Call it with the store locked.

    An archive that was pushed under some other tag gets a tag of code too, since that other one may move.
    """
    name = names.code_tag(namespace, digest)
    if Tag.objects.filter(name=name, digest=digest).update(needed_at=now):
        return
    if (source := readable_tag(namespace, digest)) and source.size <= MOST_BYTES:
        copied = {field: getattr(source, field) for field in ("digest", "size", "chunks", "written_at", "written_by")}
        Tag.objects.get_or_create(name=name, defaults={**copied, "needed_at": now})


def expire(now: datetime, history: timedelta) -> None:
    """Remove the tags of code that no job has needed for as long as jobs stay in the history."""
    old = Tag.objects.filter(name__contains=f"/{names.CODE_PREFIX}", written_at__lt=now - UPLOAD_LIFETIME)
    unneeded = old.exclude(needed_at__gte=now - history - MARGIN)
    for name in filter(names.code_digest, list(unneeded.values_list("name", flat=True))):
        with locked():
            unneeded.filter(name=name).delete()


class CodeKeeper(Ticker):
    """Keeps the code of every job in the cluster, whatever its state, and lets the rest expire."""

    def __init__(self, cluster: ClusterCache, history_days: int) -> None:
        super().__init__("code", TICK_SECONDS, self._tick_now)
        self._cluster = cluster
        self._history = timedelta(days=history_days)
        self._reviewed_at = datetime.min.replace(tzinfo=UTC)
        self._lock = threading.Lock()
        self._unrecorded: set[tuple[str, str]] = set()  # so that a job which comes and goes between reviews counts
        cluster.jobs.store.listen(self._job_changed)

    def tick(self, now: datetime) -> None:
        if not self._cluster.jobs.fresh or self._cluster.ownership is not Ownership.OURS:
            return
        if review := now >= self._reviewed_at + REVIEW:
            self._note(self._cluster.jobs.store.values())
        with self._lock:
            named = list(self._unrecorded)
        for namespace, digest in named:
            with locked():
                keep(namespace, digest, now)
            with self._lock:
                self._unrecorded.discard((namespace, digest))
        if review:
            expire(now, self._history)
            self._reviewed_at = now

    def _tick_now(self) -> None:
        try:
            self.tick(timezone.now())
        finally:
            close_old_connections()

    def _job_changed(self, old: GpuJob | None, new: GpuJob | None) -> None:
        if not (old and new and old.spec.code == new.spec.code):
            self._note(filter(None, (old, new)))

    def _note(self, jobs: Iterable[GpuJob]) -> None:
        named = {(job.metadata.namespace, job.spec.code) for job in jobs if job.spec.code}
        with self._lock:
            self._unrecorded |= named


def _too_large(size: int) -> str:
    return f"the code has {size:,} bytes, and the limit is {MOST_BYTES:,}"
