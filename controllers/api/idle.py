"""The two annotations of a GpuJob that say what has been done about its idle GPUs.

They are not in the status, because a suspension and its reason must be one write, and so must a keep and a resumption.
"""

from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any

import msgspec

from controllers.api import names
from controllers.api.gpujob import GpuJob
from controllers.kube.clock import parse_timestamp

NOTICE = f"{names.GROUP}/idle"
KEEP_UNTIL = f"{names.GROUP}/keep-until"
ANNOTATIONS = (NOTICE, KEEP_UNTIL)

# Whoever can edit a job can write these annotations, so a time must be one that every reader can compute with.
_Time = Annotated[str, msgspec.Meta(pattern=r"^2\d{3}-[-\dT:.]{14,24}(Z|[-+]\d\d:\d\d)$")]


class IdleState(StrEnum):
    WARNED = "Warned"
    SUSPENDED = "Suspended"


class IdleNotice(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """A warning about one attempt of a job, or the reason for its suspension."""

    state: IdleState
    uid: str  # with the epoch, it makes a notice inert in a copy of the manifest
    epoch: int
    at: _Time
    since: _Time  # when the GPUs became idle
    gpus: Annotated[int, msgspec.Meta(ge=0, le=2**31)]  # that were idle
    held: Annotated[int, msgspec.Meta(ge=0, le=2**31)]
    suspend_at: _Time | None = None  # only in a warning of the queue's policy
    by: Annotated[str, msgspec.Meta(max_length=150)] = ""  # a person, or empty for the queue's policy

    def __post_init__(self) -> None:
        for time in filter(None, (self.at, self.since, self.suspend_at)):
            parse_timestamp(time)


def notice_of(job: GpuJob) -> IdleNotice | None:
    """The job's notice, if it still holds. A warning ends with its attempt, and a reason with the suspension."""
    if NOTICE not in job.metadata.annotations or job.over:
        return None
    try:
        notice = msgspec.json.decode(job.metadata.annotations[NOTICE], type=IdleNotice)
    except msgspec.DecodeError:
        return None
    if (notice.uid, notice.epoch) != (job.metadata.uid, job.status.epoch):
        return None
    holds = job.spec.suspend if notice.state is IdleState.SUSPENDED else job.status.admitted and not job.spec.suspend
    return notice if holds else None


def kept_until(job: GpuJob, array: GpuJob | None = None) -> float:
    """The end of the job's keep or its array's, which may have passed. It is 0 if there has been none."""
    ends = [0.0]
    for each in (job, array):
        if each and (text := each.metadata.annotations.get(KEEP_UNTIL)):
            with suppress(ValueError):
                ends.append(parse_timestamp(msgspec.convert(text, _Time)))
    return max(ends)


def notice_patch(notice: IdleNotice | None) -> dict[str, Any]:
    """The merge patch that stores a notice, with the suspension that it explains. None removes the notice."""
    patch = {"metadata": {"annotations": {NOTICE: notice and msgspec.json.encode(notice).decode()}}}
    return patch | {"spec": {"suspend": True}} if notice and notice.state is IdleState.SUSPENDED else patch


def reprieve_patch(job: GpuJob) -> dict[str, Any]:
    """The merge patch that ends the job's warning, or that undoes the suspension to which a warning has led."""
    notice = notice_of(job)
    return notice_patch(None) | ({"spec": {"suspend": False}} if notice and notice.state is IdleState.SUSPENDED else {})
