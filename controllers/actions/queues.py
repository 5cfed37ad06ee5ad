"""Creating, editing and deleting GpuQueues."""

from dataclasses import dataclass
from typing import Any

import msgspec

from controllers.actions.complaints import complaints, typed
from controllers.actions.manifest import check_size, encoded
from controllers.actions.outcome import Outcome, Refused
from controllers.jobs.safety import Problem
from controllers.kube import names
from controllers.kube.client import Client
from controllers.kube.decoding import decode_object
from controllers.kube.errors import ApiError, Conflict, NotFound
from controllers.policies import GPU_QUEUES, GpuQueue, QueueSpec

NOT_INSTALLED = "this cluster has no GpuQueue resource yet: run `gpucloud up --kubeconfig FILE --install` once"
NAME_LENGTH = 63


@dataclass(frozen=True)
class Change:
    name: str
    spec: dict[str, Any] | None  # the whole of it; None deletes the queue
    version: str = ""  # of the queue as it was shown; with none, the spec is that of a new queue

    @property
    def verb(self) -> str:
        return "delete" if self.spec is None else "edit" if self.version else "create"


def change(client: Client, wanted: Change, *, dry_run: bool = False) -> Outcome:
    """Make the change, unless somebody has changed the queue since it was shown."""
    name = wanted.name
    body = None if wanted.spec is None else _checked(wanted.spec)
    if wanted.verb == "create" and not (names.is_object_name(name) and len(name) <= NAME_LENGTH):
        rule = f"must be at most {NAME_LENGTH} lower-case letters, digits, '-' and '.'"
        raise Refused([Problem("name", f"{rule}, with a letter or digit at each end")])
    before = None if wanted.verb == "create" else find(client, name)
    outdated = Refused(f"somebody has changed the queue {name} since it was shown; look at it again", 409)
    if before and wanted.version not in ("", before.metadata.resource_version):
        raise outdated
    try:
        after = _write(client, name, before, body, dry_run)
    except Conflict:
        raise (outdated if before else Refused([Problem("name", f"there is already a queue {name}")], 409)) from None
    except NotFound:
        raise (outdated if before else Refused(NOT_INSTALLED, 409)) from None
    except ApiError as error:
        if error.code not in (400, 422):
            raise
        raise Refused(complaints(error, GPU_QUEUES.kind) or str(error)) from None
    done = {"create": "created", "edit": "changed", "delete": "deleted"}[wanted.verb]
    return Outcome(name, f"the queue {name} is {done}", _describe(before), _describe(after))


def find(client: Client, name: str) -> GpuQueue:
    queue = client.find(GPU_QUEUES, name) if names.is_object_name(name) else None
    if queue is None:
        raise Refused(f"there is no GpuQueue {name}", 404)
    return queue


def settings_of(spec: QueueSpec) -> dict[str, Any]:
    """Every field, with None for one that sets no bound."""
    fields = {field.encode_name: getattr(spec, field.name) for field in msgspec.structs.fields(spec)}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()}


def _checked(spec: dict[str, Any]) -> dict[str, Any]:
    check_size(spec)
    encoded(spec, "the spec")
    if unknown := sorted(spec.keys() - settings_of(QueueSpec()).keys()):
        raise Refused([Problem(f"spec.{field}", f"is not a field of a {GPU_QUEUES.kind}") for field in unknown])
    given = {field: value for field, value in spec.items() if value is not None}
    return settings_of(typed({"spec": given}, GpuQueue).spec)


def _write(
    client: Client, name: str, before: GpuQueue | None, spec: dict[str, Any] | None, dry_run: bool
) -> GpuQueue | None:
    if before is None:
        return client.create(GPU_QUEUES, {"metadata": {"name": name}, "spec": spec}, dry_run=dry_run)
    path, unchanged = GPU_QUEUES.path(name), {"resourceVersion": before.metadata.resource_version}
    if spec is None:
        if not dry_run:
            client.write("DELETE", path, {"preconditions": unchanged})
        return None
    # As a patch, it keeps the labels and annotations that other tools have put there.
    patch, query = {"metadata": unchanged, "spec": spec}, {"dryRun": "All"} if dry_run else {}
    return decode_object(client.write("PATCH", path, patch, query, "application/merge-patch+json"), GpuQueue)


def _describe(queue: GpuQueue | None) -> dict[str, Any] | None:
    return {"version": queue.metadata.resource_version, "spec": settings_of(queue.spec)} if queue else None
