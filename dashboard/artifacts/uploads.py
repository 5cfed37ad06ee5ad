"""The steps of a push: the manifest first, then the chunks that the store lacks, and then the tag.

From the first step on, an Upload row protects the manifest's chunks from collection. So a chunk that the push has found
in the store stays there.
"""

from collections.abc import Sequence
from datetime import timedelta

from django.utils import timezone

from controllers.actions.outcome import ActionOutcome, Refused
from controllers.artifacts import manifest, names
from controllers.artifacts.blobs import Blob, BlobKind
from controllers.sdk.gpucloud_artifacts import ASK_BYTES, GONE
from dashboard.artifacts import code, sweeps, tags
from dashboard.artifacts.callers import Caller
from dashboard.artifacts.storage import blobs, locked, recent_manifest
from dashboard.models import Tag, Upload

LIFETIME = timedelta(hours=1)
RENEWAL = timedelta(minutes=1)


def begin(caller: Caller, name: str, epoch: int | None, digest: str, data: bytes) -> None:
    caller.require_write(name)
    names.digest(digest)
    chunks = manifest.parse(data)
    code.check_upload(name, digest, chunks)
    with sweeps.locked_clear_of(BlobKind.MANIFEST, {digest}):
        tags.fenced(caller, name, epoch)  # only to fail early
        touched = {"touched_at": timezone.now()}
        upload, _ = Upload.objects.update_or_create(
            touched, {**touched, "has_manifest": False}, tag=name, digest=digest
        )
    blobs().put(BlobKind.MANIFEST, digest, data)
    with sweeps.locked_clear_of(BlobKind.CHUNK, {each.digest for each in chunks}):
        Upload.objects.filter(pk=upload.pk).update(has_manifest=True)


def missing(caller: Caller, name: str, digest: str, numbers: Sequence[int]) -> list[int]:
    """Which of these chunks must be sent.

    Stored chunks are read and checked, so pushing again repairs a damaged one.
    """
    chunks = _open(caller, name, digest)
    asked = {number: chunk_of(chunks, number) for number in numbers}
    if sum(each.size for each in asked.values()) > ASK_BYTES:
        raise Refused(f"ask about at most {ASK_BYTES:,} bytes of chunks at once")
    return [number for number, blob in asked.items() if not blobs().is_intact(blob)]


def receive(caller: Caller, name: str, digest: str, number: int, data: bytes) -> None:
    blob = chunk_of(_open(caller, name, digest), number)
    if len(data) != blob.size:
        raise Refused(f"chunk {number} has {blob.size:,} bytes in its manifest, but {len(data):,} were sent")
    try:
        blobs().put(BlobKind.CHUNK, blob.digest, data)
    except names.InvalidArtifact as error:
        raise Refused(f"chunk {number} is not what its manifest says, as if the file had changed: {error}") from None


def finish(caller: Caller, name: str, epoch: int | None, digest: str) -> ActionOutcome:
    chunks = _open(caller, name, digest)
    held = _holder(name, digest)
    if not blobs().has_all([Blob(BlobKind.CHUNK, *each) for each in set(chunks)]):
        raise Refused(f"not all chunks of {names.short(digest)} are in the store; push again", GONE)
    with locked():
        # The very same holder: between the end of one and the start of another, a collection could have run.
        if _holder(name, digest) != held:
            raise _lapsed(name, digest)
        outcome = tags.point(caller, name, epoch, digest, chunks)
        Upload.objects.filter(tag=name, digest=digest).delete()
    return outcome


def chunk_of(chunks: manifest.Manifest, number: int) -> Blob:
    if not 0 <= number < len(chunks):
        raise Refused(f"the manifest has {len(chunks):,} chunks, counted from 0, and so no chunk {number}")
    return Blob(BlobKind.CHUNK, *chunks[number])


def _open(caller: Caller, name: str, digest: str) -> manifest.Manifest:
    caller.require_write(name)
    if caller.job and caller.job.superseded:
        with locked():
            tags.fenced(caller, name, None)
    holder = _holder(name, names.digest(digest))
    now = timezone.now()
    stale = Upload.objects.filter(tag=name, digest=digest, touched_at__lt=now - RENEWAL)
    if isinstance(holder, int) and stale.exists():
        stale.update(touched_at=now)
    return recent_manifest(digest)


def _holder(name: str, digest: str) -> object:
    """What protects the manifest from collection: the id of its Upload.

    Once an identical push has finished, or this one has and its answer was lost, it is the time of the tag's write.
    """
    upload = Upload.objects.filter(tag=name, digest=digest, has_manifest=True).values_list("pk", flat=True).first()
    holder = upload or Tag.objects.filter(name=name, digest=digest).values_list("written_at", flat=True).first()
    if holder is None:
        raise _lapsed(name, digest)
    return holder


def _lapsed(name: str, digest: str) -> Refused:
    return Refused(f"no upload of {names.short(digest)} to {name} is open; push again", GONE)
