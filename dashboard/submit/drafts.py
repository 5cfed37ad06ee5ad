"""A draft is a manifest that may be unfinished, but whose values all have the right types."""

from typing import Any

import msgspec

from controllers.actions.field_errors import convert_or_refuse
from controllers.actions.jobs import prepare
from controllers.actions.manifest import encoded
from controllers.api.gpujob import GPU_JOBS, GpuJob

Draft = dict[str, Any]  # it always has `metadata` and `spec`


def empty_draft() -> Draft:
    return {"apiVersion": GPU_JOBS.api_version, "kind": GPU_JOBS.kind, "metadata": {}, "spec": {}}


def as_draft(manifest: Any) -> Draft:
    """A copy of the manifest, which shares nothing with it. Raises Refused if it could not be a GpuJob's."""
    named = manifest
    if isinstance(manifest, dict):
        manifest = manifest | {part: {} for part in ("metadata", "spec") if manifest.get(part) is None}
        if isinstance(metadata := manifest["metadata"], dict):
            named = manifest | {"metadata": metadata | {"name": metadata.get("name") or "unnamed"}}
    convert_or_refuse(prepare(named, "default", ""), GpuJob)
    draft: Draft = msgspec.json.decode(encoded(manifest, "the manifest"))
    return draft
