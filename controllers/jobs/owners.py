"""Asks the API server whether a GpuJob still owns anything, before its pods or copies are deleted."""

import msgspec

from controllers.api.gpujob import GPU_JOBS
from controllers.kube.client import Client
from controllers.kube.errors import NotFound


def live_owner_uid(client: Client, key: str) -> str:
    """The UID of the job of this name, unless it is gone or is being deleted along with what it owns."""
    try:
        meta = msgspec.json.decode(client.read(GPU_JOBS.path(key)))["metadata"]
    except NotFound:
        return ""
    return str(meta["uid"]) if "deletionTimestamp" not in meta or "orphan" in meta.get("finalizers", ()) else ""
