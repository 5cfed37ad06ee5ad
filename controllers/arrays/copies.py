"""What an array's copies look like, and which of them the scheduler may admit."""

import hashlib
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from controllers.api.arrays import (
    ARRAY,
    ARRAY_INDEX,
    ARRAY_TEMPLATE,
    COUNT_VARIABLE,
    INDEX_VARIABLE,
    ArraySpec,
    copy_name,
)
from controllers.api.gpujob import EDITABLE_WITHOUT_RESTART, GPU_JOBS, SPEC_FIELDS, CheckpointSpec, GpuJob, JobSpec
from controllers.api.idle import KEEP_UNTIL
from controllers.api.pod_inputs import EnvVar
from controllers.arrays.progress import Progress
from controllers.kube.objects import ObjectMeta, OwnerReference

# With these labels and annotations, kubectl or Argo CD would take a copy for an object of its own, and prune it.
_OF_TOOLS = ("kubectl.kubernetes.io/", "applyset.kubernetes.io/", "argocd.argoproj.io/")
_NOT_INHERITED = (*_OF_TOOLS, KEEP_UNTIL)  # a keep is read from the array, where it can still be shortened
_SUSPENDED = "-suspended"


def copy_for(array: GpuJob, index: int, *, has_store: bool = True) -> GpuJob:
    """The copy of this index, as it would be created now. `has_store` says that jobs can reach the artifact store."""
    meta = array.metadata
    # Without blockOwnerDeletion, which OwnerReferencesPermissionEnforcement allows only with a right to finalizers.
    owner = OwnerReference(GPU_JOBS.kind, meta.name, meta.uid, True, GPU_JOBS.api_version)
    metadata = ObjectMeta(
        copy_name(meta.name, index),
        meta.namespace,
        labels={**_inherited(meta.labels), ARRAY: meta.name, ARRAY_INDEX: str(index)},
        annotations={**_inherited(meta.annotations), ARRAY_TEMPLATE: stamp(template_hash(array), suspended=False)},
        owner_references=(owner,),
    )
    return GpuJob(metadata, spec=_spec_for(array, index, has_store))


def body_of(copy: GpuJob) -> dict[str, Any]:
    return {"metadata": msgspec.to_builtins(copy.metadata), "spec": copy.spec.as_manifest()}


def edited(copy: GpuJob, array: GpuJob, *, suspended: bool, whole: bool, has_store: bool) -> GpuJob:
    """The copy with the array's spec. Unless `whole`, it takes only the fields that restart no pod."""
    spec = replace(_spec_for(array, copy.array_index or 0, has_store), suspend=suspended)
    if not whole:
        attributes = (SPEC_FIELDS[name].attribute for name in EDITABLE_WITHOUT_RESTART)
        spec = replace(copy.spec, **{each: getattr(spec, each) for each in attributes})
    annotations = {**copy.metadata.annotations, ARRAY_TEMPLATE: stamp(template_hash(array), suspended=suspended)}
    return replace(copy, metadata=replace(copy.metadata, annotations=annotations), spec=spec)


def template_hash(array: GpuJob) -> str:
    return hashlib.sha256(msgspec.json.encode(_template(array), order="sorted")).hexdigest()[:16]


def stamp(template: str, *, suspended: bool) -> str:
    """The annotation that says what a copy was last given. To compare specs instead would fight a mutating webhook."""
    return template + _SUSPENDED if suspended else template


def is_held_back(copy: GpuJob) -> bool:
    """Whether it was its array that suspended the copy, and so will resume it."""
    return bool(copy.array_key) and copy.metadata.annotations.get(ARRAY_TEMPLATE, "").endswith(_SUSPENDED)


def may_start(copy: GpuJob, array: GpuJob) -> bool:
    """Whether its array lets a copy be admitted.

    A copy is inert until the array's status lists it. So none can run unless the array knows of it, and one that has
    vanished unlisted can safely be created again.
    """
    return not (array.over or array.on_hold) and copy.array_index in Progress.of(array).active


def _template(array: GpuJob) -> JobSpec:
    return replace(array.spec, array=None, after=(), suspend=False, ttl_seconds_after_finished=None)


def _spec_for(array: GpuJob, index: int, has_store: bool) -> JobSpec:
    spec = array.spec
    ours = {INDEX_VARIABLE: index, COUNT_VARIABLE: (spec.array or ArraySpec()).count}
    # Ours come first, so that the job's own variables can refer to them.
    env = (*(EnvVar(name, str(value)) for name, value in ours.items()), *(e for e in spec.env if e.name not in ours))
    checkpoint = spec.checkpoint
    if checkpoint and checkpoint.tag:
        # So the array's default tag, `sweep/checkpoint`, stands for its copies' defaults, such as `sweep-7/checkpoint`.
        checkpoint = replace(
            checkpoint, tag=re.sub(r"^[^/:]+", lambda first: copy_name(first[0], index), checkpoint.tag)
        )
    if has_store and index in Progress.of(array).retried:  # a job that names a checkpoint cannot start without a store
        checkpoint = replace(checkpoint or CheckpointSpec(), take_over=True)
    return replace(_template(array), env=env, checkpoint=checkpoint)


def _inherited(entries: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if not key.startswith(_NOT_INHERITED)}
