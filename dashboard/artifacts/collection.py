"""Garbage collection of blobs, by mark and sweep.

Each batch is marked afresh and claimed with the store locked. A collection may therefore run beside pushes, stop at any
point, and be run again.
"""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import islice

from django.db.models import QuerySet
from django.utils import timezone

from controllers.actions.outcome import ActionOutcome, Refused
from controllers.artifacts.blobs import ARTIFACT_KINDS, Blob, BlobDamaged, BlobKind
from controllers.util.words import count
from dashboard.artifacts import sweeps
from dashboard.artifacts.storage import blobs, locked, read_manifest
from dashboard.artifacts.uploads import LIFETIME
from dashboard.models import Run, Tag, Upload

# As the audit log names a collection
ACTION = "collect artifacts"
TARGET = "artifacts"

BATCH = 64
SECONDS = 30.0  # of sweeping, or of counting, in one run
TURN_SECONDS = 0.1  # SQLite's waiters poll at up to this interval, and would never find the lock free


@dataclass
class Freed:
    """What a collection deleted. `more` says that it ran out of time before the end."""

    blobs: int = 0
    bytes: int = 0
    more: bool = False

    def outcome(self) -> ActionOutcome:
        message = f"Deleted {count(self.blobs, 'blob')}, {count(self.bytes, 'byte')}"
        return ActionOutcome(TARGET, message, None, asdict(self))


class Marks:
    """The set of needed blobs. It only grows, so a blob that was needed at any time in a collection survives it."""

    def __init__(self, pushes: QuerySet[Upload]) -> None:
        self._pushes = pushes
        self._needed: dict[BlobKind, set[str]] = {kind: set() for kind in ARTIFACT_KINDS}
        self._read: set[str] = set()  # the manifests whose chunks are marked
        self._unreadable: set[str] = set()

    def __contains__(self, blob: Blob) -> bool:
        return blob.digest in self._needed[blob.kind]

    def refresh(self) -> None:
        """Mark the chunks of every needed manifest. This reads blobs, so the store must not be locked."""
        for digest, holder in _roots(self._pushes).items():
            if digest in self._read:
                continue
            try:
                self._needed[BlobKind.CHUNK].update(each.digest for each in read_manifest(digest))
            except BlobDamaged as error:
                if digest in self._unreadable:
                    cause = f"cannot tell which chunks {holder} needs, since {error}; push it again, or remove it"
                    raise Refused(cause, 422) from None
                self._unreadable.add(digest)  # once is no damage: it may have been removed and collected meanwhile
            else:
                self._read.add(digest)
                self._needed[BlobKind.MANIFEST].add(digest)

    def complete(self) -> bool:
        """Whether everything that is needed now has been marked. Before deleting, ask with the store locked."""
        self._needed[BlobKind.MANIFEST].update(self._pushes.values_list("digest", flat=True))
        return _roots(self._pushes).keys() <= self._read

    def unmarked(self) -> Iterator[Blob]:
        return (blob for blob in blobs().listing() if blob not in self)


def idle_cutoff() -> datetime:
    """A push that has been idle since before this time is abandoned, and no longer protects its chunks."""
    return timezone.now() - LIFETIME


def abandoned_uploads(idle_since: datetime) -> QuerySet[Upload]:
    return Upload.objects.filter(touched_at__lt=idle_since)


def count_garbage(idle_since: datetime) -> Freed:
    """What a collection would free. It takes no lock, and writes nothing."""
    marks = Marks(Upload.objects.exclude(pk__in=abandoned_uploads(idle_since)))
    found = Freed()
    while not marks.complete():
        marks.refresh()
    deadline = time.monotonic() + SECONDS
    for blob in marks.unmarked():
        if found.blobs and time.monotonic() > deadline:
            found.more = True
            break
        found.blobs += 1
        found.bytes += blob.size
    return found


def collect(idle_since: datetime) -> Freed:
    """Delete garbage for about `SECONDS`. Raises Refused if a needed manifest is damaged, and BlobStoreUnavailable."""
    marks = Marks(Upload.objects.all())
    freed = Freed()
    with locked():
        abandoned_uploads(idle_since).delete()
        sweeps.drop_lapsed()
    marks.refresh()
    marks.refresh()  # refuses if a manifest is still missing, as it is for a worker that sees the wrong directory
    blobs().delete_partial_writes(time.time() - LIFETIME.total_seconds())
    unmarked = marks.unmarked()
    deadline = time.monotonic() + SECONDS
    while batch := list(islice(unmarked, BATCH)):
        if freed.blobs:
            if time.monotonic() > deadline:
                freed.more = True
                break
            time.sleep(TURN_SECONDS)
        garbage = _sweep(batch, marks)
        freed.blobs += len(garbage)
        freed.bytes += sum(blob.size for blob in garbage)
    return freed


def _sweep(batch: list[Blob], marks: Marks) -> list[Blob]:
    """Delete the blobs of this batch that nothing needs, and return them."""
    while True:
        with locked():
            if marks.complete():
                garbage = [blob for blob in batch if blob not in marks]
                sweep = sweeps.claim(garbage)
                break
        marks.refresh()
    marks.refresh()  # refuses if a manifest is still missing, as it is for a worker that sees the wrong directory
    blobs().delete(garbage)  # after a failure the claim stays, since a request that got no answer may yet arrive
    sweep.delete()
    return garbage


def _roots(pushes: QuerySet[Upload]) -> dict[str, str]:
    """The digest of each manifest that is needed, with the name of something that needs it."""
    begun = pushes.filter(has_manifest=True)
    return {
        **{digest: f"the push to {tag}" for digest, tag in begun.values_list("digest", "tag")},
        **{model: f"the model of {job}" for model, job in Run.objects.exclude(model="").values_list("model", "job")},
        **{code: f"the code of {job}" for code, job in Run.objects.exclude(code="").values_list("code", "job")},
        **dict(Tag.objects.exclude(digest="").values_list("digest", "name")),
    }
