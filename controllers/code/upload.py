"""Uploads a directory to the artifact store, sending only the chunks that the store lacks."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from controllers.api.names import is_namespace_name
from controllers.artifacts.names import code_tag
from controllers.code.bundle import Bundle, FileChanged
from controllers.code.chunking import cut
from controllers.code.listing import CodeError
from controllers.sdk.gpucloud_artifacts import Chunk, Store, digest_of, manifest_of

TRIES = 3  # so that a file which is saved meanwhile fails nothing

Progress = Callable[[str, int, int], object]


class UploadedCode(NamedTuple):
    digest: str  # for `spec.code`
    files: int
    size: int  # of the archive
    sent: int  # bytes of chunks that crossed the network


def upload_code(store: Store, directory: Path, namespace: str, progress: Progress | None = None) -> UploadedCode:
    """Upload a directory for the jobs of a namespace. Raises StoreError. `progress` is as for `Store.push`."""
    if not is_namespace_name(namespace):
        raise CodeError(f"{namespace!r} is not a valid namespace name")
    tries = TRIES
    while True:
        try:
            return _upload(store, Bundle(directory), namespace, progress)
        except FileChanged:
            tries -= 1
            if not tries:
                raise


def chunks_of(bundle: Bundle, progress: Progress | None = None) -> list[Chunk]:
    chunks: list[Chunk] = []
    offset = 0
    for data in cut(bundle.read, bundle.size):
        chunks.append(Chunk(digest_of(data), len(data), len(chunks), offset))
        offset += len(data)
        if progress:
            progress("reading", offset, bundle.size)
    return chunks


def _upload(store: Store, bundle: Bundle, namespace: str, progress: Progress | None) -> UploadedCode:
    chunks = chunks_of(bundle, progress)
    tag = code_tag(namespace, digest_of(manifest_of(chunks)))
    done = store.push_chunks(chunks, lambda each: bundle.read(each.offset, each.size), tag, progress)
    return UploadedCode(done.digest, bundle.files, bundle.size, done.transferred)
