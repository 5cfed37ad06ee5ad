"""What `gpuctl why` and `get` say about a job's idle GPUs."""

from collections.abc import Mapping
from typing import Any

import msgspec

from controllers.api.idle import IdleNotice
from controllers.idle import wording
from controllers.kube.clock import parse_timestamp


def idle_note(key: str, job: Mapping[str, Any], now: float) -> str:
    """The job's notice or its keep in words, or an empty string. An earlier release's console sends neither."""
    if notice := job.get("idle"):
        return wording.describe(key, msgspec.convert(notice, IdleNotice))
    until = parse_timestamp(job["keptUntil"]) if job.get("keptUntil") else 0
    return f"it is kept until {wording.moment(until)}" if until > now else ""


def listed_message(job: Mapping[str, Any]) -> str:
    """The message of a job in `gpuctl jobs`. That of a job that runs says nothing of a warning."""
    notice = job.get("idle")
    if not notice or job["suspended"]:
        return str(job["message"])
    if not notice["suspendAt"]:
        return "warned of idle GPUs; see gpuctl why"
    return f"idle, and will be suspended at {wording.moment(parse_timestamp(notice['suspendAt']))}; see gpuctl keep"
