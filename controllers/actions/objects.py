"""Creating, editing and deleting what operators configure: queues, providers, pools, sites and quotas."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import msgspec

from controllers.actions.field_errors import convert_or_refuse, field_errors_of
from controllers.actions.manifest import check_size, check_text, encoded
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, note
from controllers.api import names
from controllers.api.gpuqueue import GPU_QUEUES, GpuQueue
from controllers.api.machinepool import MACHINE_POOLS
from controllers.api.provider import PROVIDERS
from controllers.api.retirement import can_retire, is_leaving
from controllers.api.sharedquota import SHARED_QUOTAS
from controllers.api.site import SITES
from controllers.capacity.retirement import delete_unchanged, set_retiring
from controllers.kube.client import Client
from controllers.kube.errors import ApiError, Conflict, KubeError, NotFound
from controllers.kube.objects import KubeObject
from controllers.kube.resources import NAMESPACES, Resource
from controllers.util.problem import Problem
from controllers.util.words import capital


@dataclass(frozen=True)
class EditableKind:
    resource: Resource[Any]
    noun: str

    @property
    def name_length(self) -> int:
        length: int = self.resource.shape.crd.max_name_length
        return length

    @property
    def blank(self) -> msgspec.Struct:
        spec: msgspec.Struct = self.resource.shape().spec
        return spec


QUEUE = EditableKind(GPU_QUEUES, "queue")
PROVIDER = EditableKind(PROVIDERS, "provider")
POOL = EditableKind(MACHINE_POOLS, "pool")
SITE = EditableKind(SITES, "site")
QUOTA = EditableKind(SHARED_QUOTAS, "quota")
_VERBS = {"create": ("Creates", "created"), "edit": ("Changes", "changed"), "delete": ("Deletes", "deleted")}


@dataclass(frozen=True)
class ObjectChange:
    name: str
    spec: dict[str, Any] | None  # the whole of it; None deletes the object
    version: str = ""  # of the object as it was shown; with none, the spec is that of a new one
    kind: EditableKind = QUEUE
    to_come: str = ""  # a namespace that is about to be made, so that its absence deserves no warning

    @property
    def verb(self) -> str:
        return "delete" if self.spec is None else "edit" if self.version else "create"


def plan(
    client: Client, wanted: ObjectChange, consequences: Callable[[Client, ActionOutcome], Iterable[Effect]]
) -> ActionPlan:
    """Make the change, unless somebody has changed the object since it was shown.

    `consequences` gets the outcome of a dry run, and says what the controllers would make of it.
    """
    name = wanted.name
    kind = wanted.kind
    body = None if wanted.spec is None else checked(kind, wanted.spec)
    if wanted.verb == "create" and not (names.is_object_name(name) and len(name) <= kind.name_length):
        rule = f"must be at most {kind.name_length} lower-case letters, digits, '-' and '.'"
        raise Refused([Problem("name", f"{rule}, with a letter or digit at each end")])
    before = None if wanted.verb == "create" else find(client, kind, name)
    if before and wanted.version not in ("", version_of(before)):
        raise outdated(kind, name)

    def compute_effects() -> Iterator[Effect]:
        try:
            trial = _change(client, wanted, before, body, dry_run=True)
        except Conflict:
            raise outdated(kind, name) from None
        old, new = (each and each["spec"] for each in (trial.before, trial.after))
        yield from (note(f"{capital(warning)}.") for warning in trial.warnings)
        if old == new:
            yield note("No setting changes.")
        elif new is None and before and is_leaving(before):
            yield note(f"The {kind.noun} {name} is already being deleted.")
        else:
            yield Effect(wanted.verb, name, f"{_VERBS[wanted.verb][0]} the {kind.noun} {name}.", {"spec": new})
            yield from consequences(client, trial)

    return ActionPlan(compute_effects, lambda _reason, _by: _change(client, wanted, before, body, dry_run=False))


def _change(
    client: Client, wanted: ObjectChange, before: Any, body: dict[str, Any] | None, *, dry_run: bool
) -> ActionOutcome:
    name = wanted.name
    kind = wanted.kind
    try:
        after = _write(client, kind.resource, name, before, body, dry_run)
    except Conflict:
        if before:  # perhaps only its status is newer, which planning again will tell
            raise
        raise Refused([Problem("name", f"there is already a {kind.noun} {name}")], 409) from None
    except NotFound:
        raise (outdated(kind, name) if before else not_installed(kind)) from None
    except ApiError as error:
        if error.code not in (400, 422):
            raise
        raise Refused(
            field_errors_of(error, kind.resource.kind, [f"spec.{field}" for field in body or ()]) or str(error)
        ) from None
    done = "being deleted" if body is None and before.metadata.finalizers else _VERBS[wanted.verb][1]
    warnings = _unknown_namespaces(
        client, [each for each in (body or {}).get("namespaces", ()) if each != wanted.to_come]
    )
    return ActionOutcome(name, f"the {kind.noun} {name} is {done}", _describe(before), _describe(after), warnings)


def not_installed(kind: EditableKind) -> Refused:
    advice = "run `gpucloud up --kubeconfig FILE --install` once"
    return Refused(f"this cluster has no {kind.resource.kind} resource yet: {advice}", 409)


def outdated(kind: EditableKind, name: str) -> Refused:
    return Refused(f"somebody has changed the {kind.noun} {name} since it was shown; look at it again", 409)


def find(client: Client, kind: EditableKind, name: str) -> Any:
    found = client.find(kind.resource, name) if names.is_object_name(name) else None
    if found is None:
        raise Refused(f"there is no {kind.resource.kind} {name}", 404)
    return found


def version_of(found: KubeObject) -> str:
    """The version that a form edits. Where controllers keep writing a status, only a change of the spec counts."""
    meta = found.metadata
    written = found.spec.usage_half_life_seconds if isinstance(found, GpuQueue) else hasattr(found, "status")
    return f"{meta.uid}.{meta.generation}" if written else meta.resource_version


def settings_of(spec: msgspec.Struct) -> dict[str, Any]:
    """Every field, with None for one that sets no bound."""
    fields = {field.encode_name: getattr(spec, field.name) for field in msgspec.structs.fields(spec)}
    return {
        name: list(msgspec.to_builtins(value)) if isinstance(value, tuple) else value for name, value in fields.items()
    }


def checked(kind: EditableKind, spec: dict[str, Any]) -> dict[str, Any]:
    check_size(spec)
    encoded(spec, "the spec")
    check_text(spec, "spec")
    blank = settings_of(kind.blank)
    if unknown := sorted(spec.keys() - blank.keys()):
        raise Refused([Problem(f"spec.{field}", f"is not a field of a {kind.resource.kind}") for field in unknown])
    # A switch that is off by default is left out too, so that a CRD from before it refuses only those who turn it on.
    given = {field: value for field, value in spec.items() if not (value is None or value is blank[field] is False)}
    convert_or_refuse({"spec": given}, kind.resource.shape)
    return given


def _unknown_namespaces(client: Client, wanted: Sequence[str]) -> tuple[str, ...]:
    """Warnings about namespaces that do not exist.

    They are no error, since a namespace may be created after its queue.
    """
    with suppress(KubeError):
        known = [each.name for each in client.list(NAMESPACES)] if wanted else []
        nearest = {name: get_close_matches(name, known, 1) for name in wanted if name not in known}
        return tuple(
            f"there is no namespace {name}" + (f", but there is {like[0]}" if like else "")
            for name, like in nearest.items()
        )
    return ()


def _write(
    client: Client, resource: Resource[Any], name: str, before: Any, spec: dict[str, Any] | None, dry_run: bool
) -> Any:
    if before is None:
        return client.create(resource, {"metadata": {"name": name}, "spec": spec}, dry_run=dry_run)
    if spec is None:
        if not dry_run and can_retire(before):
            set_retiring(client, resource, before, True)
        elif not dry_run:
            delete_unchanged(client, resource, before)
        return None
    # As a patch, it keeps the labels and annotations that other tools have put there.
    return client.edit(resource, before, [{"op": "add", "path": "/spec", "value": spec}], dry_run=dry_run, strict=True)


def _describe(found: Any) -> dict[str, Any] | None:
    return {"version": version_of(found), "spec": settings_of(found.spec)} if found else None
