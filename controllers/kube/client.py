"""The API client: typed reads, writes and watches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic

import msgspec

from controllers.kube.connection import Connection
from controllers.kube.decoding import ListPage, UnreadableObject, decode_event, decode_object, decode_page
from controllers.kube.errors import Conflict, NotFound
from controllers.kube.objects import KubeObject
from controllers.kube.resources import Resource, T

Body = Mapping[str, Any]
Query = Mapping[str, str | int]

MERGE = "application/merge-patch+json"
PAGE_SIZE = 500
CONCURRENT_REQUESTS = 8  # threads of a reconciler that writes to many objects
CONFLICT_ATTEMPTS = 8
# A watch that stays open and silent this long past its timeoutSeconds counts as hung.
WATCH_GRACE = 3.0


class Client:
    """Reads and writes Kubernetes objects as msgspec structs.

    `before_write` runs before every write, and can stop the write by raising. Leader election uses it as a fence.
    """

    def __init__(
        self, connection: Connection, *, timeout: float = 15.0, before_write: Callable[[], None] | None = None
    ) -> None:
        self.connection = connection
        self._timeout = timeout
        self._before_write = before_write

    @classmethod
    def connect(cls, kubeconfig: str | None = None, context: str | None = None) -> "Client":
        return cls(Connection(kubeconfig, context))

    def read(self, path: str, query: Query | None = None, accept: str = "") -> bytes:
        headers = {"Accept": accept} if accept else None
        return self.connection.request("GET", path, query=query, headers=headers, timeout=self._timeout).data

    def write(
        self, method: str, path: str, body: object, query: Query | None = None, media: str = "application/json"
    ) -> bytes:
        data = msgspec.json.encode(body)
        headers = {"Content-Type": media}
        return self.connection.request(
            method, path, query=query, body=data, headers=headers, timeout=self._timeout, before_send=self._before_write
        ).data

    def may_write(self) -> None:
        """Raise if a write would be stopped now. Call this before an action that bypasses the API server."""
        if self._before_write:
            self._before_write()

    def stream(self, path: str, query: Query, timeout: float) -> "ResponseStream":
        return ResponseStream(self.connection, path, query, timeout)

    def server_version(self) -> str:
        return decode_object(self.read("/version"), _Version).git_version

    def get(self, resource: Resource[T], key: str) -> T:
        return decode_object(self.read(resource.path(key)), resource.shape)

    def find(self, resource: Resource[T], key: str) -> T | None:
        """The object with this key, or None if it does not exist."""
        try:
            return self.get(resource, key)
        except NotFound:
            return None

    def pages(
        self, resource: Resource[T], namespace: str = "", selectors: Query | None = None, size: int = PAGE_SIZE
    ) -> Iterator[ListPage[T]]:
        query = {**(selectors or {}), "limit": size}
        while True:
            page = decode_page(self.read(resource.path(namespace=namespace), query), resource.shape)
            yield page
            if not page.more:
                return
            query["continue"] = page.more

    def list(self, resource: Resource[T], namespace: str = "", selectors: Query | None = None) -> list[T]:
        """Every object that can be decoded, over all pages."""
        pages = self.pages(resource, namespace, selectors)
        return [item for page in pages for item in page.items if not isinstance(item, UnreadableObject)]

    def watch(self, resource: Resource[T], namespace: str, selectors: Query, version: str, seconds: int) -> "Watch[T]":
        query = {
            **selectors,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        return Watch(self.stream(resource.path(namespace=namespace), query, seconds + WATCH_GRACE), resource.shape)

    def create(self, resource: Resource[T], body: Body, *, dry_run: bool = False) -> T:
        path = resource.path(namespace=body["metadata"].get("namespace", ""))
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **body}
        return decode_object(self.write("POST", path, body, query), resource.shape)

    def replace(
        self, resource: Resource[T], key: str, body: Body, subresource: str = "", *, dry_run: bool = False
    ) -> T:
        """Update an object with PUT, on condition of the `metadata.resourceVersion` in the body."""
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **body}
        query = {"dryRun": "All"} if dry_run else None
        return decode_object(self.write("PUT", _below(resource.path(key), subresource), body, query), resource.shape)

    def patch(self, resource: Resource[T], key: str, patch: Body, subresource: str = "", media: str = MERGE) -> T:
        """Apply a JSON merge patch. It replaces whole lists, so use `update` for a change that depends on a read."""
        path = _below(resource.path(key), subresource)
        return decode_object(self.write("PATCH", path, patch, media=media), resource.shape)

    def edit(
        self,
        resource: Resource[T],
        target: KubeObject,
        changes: Sequence[Body],
        *,
        dry_run: bool = False,
        strict: bool = False,
    ) -> T:
        """Apply a JSON patch, on condition that the object has not changed since it was read.

        With `strict`, a field that the server does not know is refused, where it would be dropped.
        """
        unchanged = {"op": "replace", "path": "/metadata/resourceVersion", "value": target.metadata.resource_version}
        path = resource.path(target.key)
        answer = self.write(
            "PATCH",
            path,
            [unchanged, *changes],
            {**({"dryRun": "All"} if dry_run else {}), **({"fieldValidation": "Strict"} if strict else {})},
            media="application/json-patch+json",
        )
        return decode_object(answer, resource.shape)

    def replace_spec(self, resource: Resource[T], target: KubeObject, spec: object) -> T:
        """Replace the whole spec. A merge patch would keep the fields that have gone back to their defaults."""
        return self.edit(resource, target, [{"op": "add", "path": "/spec", "value": spec}])

    def write_status(self, resource: Resource[T], target: KubeObject, status: object, *, dry_run: bool = False) -> T:
        """Replace the status. Raises Conflict if the object has changed since it was read."""
        meta = target.metadata
        metadata = {"namespace": meta.namespace, "name": meta.name, "resourceVersion": meta.resource_version}
        return self.replace(resource, target.key, {"metadata": metadata, "status": status}, "status", dry_run=dry_run)

    def finalize(self, resource: Resource[T], target: T, finalizer: str, wanted: bool) -> T:
        """Add or remove a finalizer. Raises Conflict if the object has changed since it was read."""
        meta = target.metadata
        if (finalizer in meta.finalizers) == wanted:
            return target
        kept = [each for each in meta.finalizers if each != finalizer]
        metadata = {"resourceVersion": meta.resource_version, "finalizers": [*kept, finalizer] if wanted else kept}
        return self.patch(resource, target.key, {"metadata": metadata})

    def update(self, resource: Resource[T], key: str, change: Callable[[T], Body | None]) -> tuple[T, T]:
        """Read an object and patch it conditionally, and start again after a conflict (client-go's RetryOnConflict).

        `change` returns the patch, or None for no write. The result is the object before and after.
        """
        attempts = 0
        while True:
            before = self.get(resource, key)
            patch = change(before)
            if patch is None:
                return before, before
            metadata = {**patch.get("metadata", {}), "resourceVersion": before.metadata.resource_version}
            try:
                return before, self.patch(resource, key, {**patch, "metadata": metadata})
            except Conflict:
                attempts += 1
                if attempts == CONFLICT_ATTEMPTS:
                    raise

    def delete(
        self,
        resource: Resource[T],
        target: KubeObject,
        *,
        grace_seconds: int | None = None,
        policy: str = "Background",
        if_unchanged: bool = False,
    ) -> None:
        """Delete the object with this UID, never a later one of the same name. It is no error if it is gone.

        With `if_unchanged`, one that has changed since it was read stays, which is no error either.
        """
        options: dict[str, Any] = {"preconditions": {"uid": target.metadata.uid}, "propagationPolicy": policy}
        if if_unchanged:
            options["preconditions"]["resourceVersion"] = target.metadata.resource_version
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        with suppress(NotFound, Conflict):
            self.write("DELETE", resource.path(target.key), options)


class _Version(KubeObject, frozen=True):
    git_version: str = ""


def _below(path: str, subresource: str) -> str:
    return f"{path}/{subresource}" if subresource else path


class ResponseStream:
    """The body of a response, read as its bytes arrive."""

    def __init__(self, connection: Connection, path: str, query: Query, timeout: float) -> None:
        self._connection = connection
        self._response = connection.request("GET", path, query=query, timeout=timeout, stream=True)

    def __iter__(self) -> Iterator[bytes]:
        try:
            with self._connection.reading():
                while data := self._response.read1(1 << 16):
                    yield data
        finally:
            self._response.close()

    def interrupt(self) -> None:
        """End a read that is waiting. Call this from another thread."""
        with suppress(OSError, ValueError, RuntimeError):
            self._response.shutdown()


class Watch(Generic[T]):
    """The events of one watch request, each as its type and its object."""

    def __init__(self, stream: ResponseStream, shape: type[T]) -> None:
        self._stream = stream
        self._shape = shape
        self.interrupt = stream.interrupt

    def __iter__(self) -> Iterator[tuple[str, T | UnreadableObject]]:
        rest = b""
        for data in self._stream:
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                yield decode_event(line, self._shape)
