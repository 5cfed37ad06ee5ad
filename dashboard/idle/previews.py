"""What a change to a queue does to its idle policy, in words."""

from collections.abc import Iterator
from typing import Any

import msgspec
from django.conf import settings

from controllers.actions.plans import Effect, note
from controllers.api.gpuqueue import GpuQueue
from controllers.config import PREFIX
from controllers.idle.policy import IdlePolicy, policy_of
from controllers.util.words import duration

_FIELDS = ("idleSeconds", "idleGraceSeconds", "idleKeepSeconds")


def policy_effects(before: dict[str, Any] | None, after: dict[str, Any] | None) -> Iterator[Effect]:
    """`before` and `after` are the queue's specs, or None where there is no queue."""
    old, new = (_settings(spec) for spec in (before, after))
    if old == new:
        return
    if (policy := _policy(new)) is None:
        if _policy(old):
            yield note("The idle policy is turned off, and its warnings end. Suspended jobs stay suspended.")
        else:
            yield note("The idle policy stays off, since no idle time is set.")
        return
    yield note(
        f"A job whose GPUs are all idle for {duration(policy.idle_seconds)} from now on is warned, and is suspended "
        f"{duration(policy.grace_seconds)} later. Its owner can keep it for {duration(policy.longest_keep_seconds)} "
        "at a time."
    )
    if settings.TELEMETRY.telemetry == "off":
        yield note(f"It will do nothing while telemetry is switched off by {PREFIX}TELEMETRY.")


def _settings(spec: dict[str, Any] | None) -> dict[str, int]:
    return {field: spec[field] for field in _FIELDS if spec and spec.get(field) is not None}


def _policy(fields: dict[str, int]) -> IdlePolicy | None:
    return policy_of(msgspec.convert({"spec": fields}, GpuQueue))
