"""A queue's idle policy, with its defaults filled in."""

from dataclasses import dataclass

from controllers.api.gpuqueue import GpuQueue

GRACE_SECONDS = 3600
LONGEST_KEEP_SECONDS = 86_400


@dataclass(frozen=True)
class IdlePolicy:
    idle_seconds: int
    grace_seconds: int = GRACE_SECONDS
    longest_keep_seconds: int = LONGEST_KEEP_SECONDS


def policy_of(queue: GpuQueue | None) -> IdlePolicy | None:
    if queue is None or not (spec := queue.spec).idle_seconds:
        return None
    return IdlePolicy(
        spec.idle_seconds, spec.idle_grace_seconds or GRACE_SECONDS, spec.idle_keep_seconds or LONGEST_KEEP_SECONDS
    )
