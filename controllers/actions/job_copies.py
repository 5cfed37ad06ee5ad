"""A job's manifest as it could be submitted, and the manifest of a copy that runs it again."""

import re
from collections.abc import Callable
from itertools import count
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from controllers.actions.outcome import Refused
from controllers.api import idle
from controllers.api.arrays import ARRAY, ARRAY_INDEX, ARRAY_TEMPLATE
from controllers.api.field_types import LABEL_VALUE_LENGTH
from controllers.api.gpugroup import GpuGroup, Workload
from controllers.api.gpujob import GpuJob
from controllers.jobs.status import resource_of

# These describe the original: kubectl's own copy of the manifest, and what was done about its idle GPUs.
_NOT_COPIED = ("kubectl.kubernetes.io/last-applied-configuration", *idle.ANNOTATIONS)


def manifest_of(workload: Workload) -> dict[str, Any]:
    """The object without its status, and without what the API server has added. Defaults are left out."""
    resource = resource_of(workload)
    meta = workload.metadata
    annotations = {key: value for key, value in meta.annotations.items() if key not in _NOT_COPIED}
    metadata = {"name": meta.name, "namespace": meta.namespace, "labels": meta.labels, "annotations": annotations}
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {field: value for field, value in metadata.items() if value},
        "spec": spec_of(workload),
    }


def spec_of(workload: Workload) -> dict[str, Any]:
    if isinstance(workload, GpuJob):
        return workload.spec.as_manifest()
    return msgspec.json.decode(msgspec.json.encode(workload.spec), type=dict[str, Any])


def as_yaml(manifest: dict[str, Any]) -> str:
    return yaml.safe_dump(manifest, sort_keys=False, allow_unicode=True, width=120)


def copyable(workload: Workload) -> GpuJob:
    if isinstance(workload, GpuGroup):
        raise Refused(f"gpucloud only queued the {workload.spec.source}; to run it again, create it again", 409)
    return workload


def copy_of(job: GpuJob, name: str, *, take_over: bool) -> dict[str, Any]:
    """The job's manifest under another name.

    With `take_over` the copy resumes from the job's checkpoint. Otherwise it has a tag of its own, and starts afresh.
    It is not suspended, belongs to no array, and waits only for the jobs that this one still waited for.
    """
    meta = job.metadata
    labels = {key: value for key, value in meta.labels.items() if key not in (ARRAY, ARRAY_INDEX)}
    annotations = {key: value for key, value in meta.annotations.items() if key != ARRAY_TEMPLATE}
    spec = replace(job.spec, suspend=False, after=job.unmet, array=job.spec.array and replace(job.spec.array, retry=0))
    manifest = manifest_of(replace(job, metadata=replace(meta, labels=labels, annotations=annotations), spec=spec))
    manifest["metadata"]["name"] = name
    manifest["spec"].pop("checkpoint", None)
    if take_over:
        manifest["spec"]["checkpoint"] = {"tag": job.checkpoint_tag.partition("/")[2], "takeOver": True}
    return manifest


def next_name(name: str, is_taken: Callable[[str], bool]) -> str:
    """The first of `train-run2`, `train-run3` and so on that is free and comes after `name`.

    A bare number would not do: `train-2` is the name of a pod of `train`, and may be another job of a sweep.
    """
    numbered = re.fullmatch(r"(.+)-run([0-9]{1,9})", name)
    stem, last = (numbered[1], int(numbered[2])) if numbered else (name, 1)
    suffixes = (f"-run{number}" for number in count(last + 1))
    names = (stem[: LABEL_VALUE_LENGTH - len(suffix)].rstrip("-.") + suffix for suffix in suffixes)
    return next(each for each in names if not is_taken(each))
