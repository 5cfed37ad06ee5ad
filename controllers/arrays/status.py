"""An array's phase, message and conditions, from its progress and its copies."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from controllers.api.gpujob import GpuJob
from controllers.api.index_sets import IndexSet
from controllers.api.workload import HELD, SUSPENDED, Blocker, Explanation, WorkloadPhase, WorkloadStatus
from controllers.arrays.copies import is_held_back
from controllers.arrays.progress import Progress, indexes
from controllers.jobs import status as transitions
from controllers.jobs.status import MESSAGE_LENGTH, EndReason
from controllers.kube.clock import format_timestamp
from controllers.util.words import some

# The reasons of an array's conditions, besides those of its holds and its next copy.
INDEXES_FAILED = "IndexesFailed"
FUSE = "TooManyFailures"
COPIES_REFUSED = "CopiesRefused"
CANNOT_START = "CopiesCannotStart"
COPIES_SUSPENDED = "CopiesSuspended"
PARALLELISM = "Parallelism"
UNDER_WAY = "UnderWay"

_STUCK = "it cannot go on as things are"


@dataclass(frozen=True)
class Troubles:
    invalid: str  # what is wrong with the array's spec
    refusal: str  # why the API server does not write its copies
    stuck: IndexSet  # admitted, and kept from starting by something in their spec


def summarized(
    array: GpuJob, progress: Progress, copies: Mapping[int, GpuJob], troubles: Troubles, now: float
) -> WorkloadStatus:
    """The status of an array whose holds are up to date."""
    invalid = troubles.invalid
    array = replace(array, status=replace(array.status, array=progress.as_status()))
    if not progress.active and (invalid or progress.fuse_blown or not progress.unmade):
        return _finished(array.status, progress, invalid, now)
    reason, why, explanation = _obstacle(array, progress, copies, troubles)
    # Between one copy's end and the next one's admission it is still running.
    goes_on = array.status.phase is WorkloadPhase.RUNNING and explanation is None
    phase = WorkloadPhase.RUNNING if progress.running or goes_on else WorkloadPhase.PENDING
    message = "; ".join(filter(None, (progress.in_words(), why)))
    return replace(transitions.waiting(array, reason, message, now, explanation), phase=phase)


def reopened(status: WorkloadStatus, now: float) -> WorkloadStatus:
    """The status of an array whose failed indexes are to run again. One that had ended joins the back of the line."""
    if status.phase is not WorkloadPhase.FAILED:
        return status
    status = transitions.without(status, status.phase)
    return replace(status, phase=WorkloadPhase.PENDING, completion_time=None, queued_at=format_timestamp(now))


def _obstacle(
    array: GpuJob, progress: Progress, copies: Mapping[int, GpuJob], troubles: Troubles
) -> tuple[str, str, Explanation | None]:
    """Why the array's next copy has not started: as one word, in words, and with what would help."""
    status = array.status
    if troubles.refusal:
        remedy = "if a right or a field is lacking, upgrade gpucloud's chart and its CRDs"
        why = f"its copies cannot be written: {troubles.refusal}"
        return COPIES_REFUSED, why, Explanation(0, remedy, None, _STUCK, Blocker.WORK)
    if hold := status.condition(SUSPENDED) or status.condition(HELD):
        return hold.reason, hold.message, status.explanation
    if troubles.invalid:
        why = f"no more copies are made: {troubles.invalid}"
        return EndReason.INVALID.value, why, Explanation(0, "mend its spec", None, _STUCK, Blocker.WORK)
    if progress.fuse_blown:
        why = f"no more copies are made unless one succeeds; {progress.last_failure}"
        return FUSE, why, Explanation(0, "mend the cause, and retry it", None, _STUCK, Blocker.WORK)
    if troubles.stuck:
        first = next(iter(troubles.stuck))
        why = f"{indexes(troubles.stuck)} cannot start; index {first} is {copies[first].status.public_message}"
        remedy = "supply what its pods lack, or mend the array's spec, which copies that have never run then take"
        return CANNOT_START, why, Explanation(0, remedy, None, "its copies keep trying until then", Blocker.WORK)
    waiting = progress.active - progress.running
    if len(progress.running) >= progress.parallelism and (waiting or progress.unmade):
        return PARALLELISM, f"its parallelism lets {progress.parallelism:,} run at once", None
    for index in waiting:
        copy = copies[index].status
        if not copies[index].on_hold and copy.explanation and (admitted := copy.condition("Admitted")):
            return admitted.reason, f"index {index} is next: {copy.public_message}", copy.explanation
    if waiting and all(copies[at].spec.suspend and not is_held_back(copies[at]) for at in waiting):
        why = f"{indexes(waiting)} {'is' if len(waiting) == 1 else 'are'} suspended"
        remedy = f"resume {some([copies[at].name for at in waiting])}"
        return COPIES_SUSPENDED, why, Explanation(0, remedy, None, "it cannot end until then", Blocker.WORK)
    return UNDER_WAY, "", None


def _finished(status: WorkloadStatus, progress: Progress, invalid: str, now: float) -> WorkloadStatus:
    phase = WorkloadPhase.FAILED
    counts = progress.in_words("not run")
    if progress.unmade and invalid:
        reason, message = EndReason.INVALID.value, f"{counts}; {invalid}"
    elif progress.unmade:
        reason, message = FUSE, f"{counts}; it was stopped since every copy failed; {progress.last_failure}"
    elif progress.failed:
        which = f"{indexes(progress.failed)} failed; " if len(progress.failed) > 1 else ""
        reason, message = INDEXES_FAILED, f"{counts}; {which}{progress.last_failure}"
    else:
        phase, reason, message = WorkloadPhase.SUCCEEDED, EndReason.SUCCEEDED.value, counts
    message = message[:MESSAGE_LENGTH]
    status = transitions.without(status, "Admitted", SUSPENDED, HELD)
    status = replace(status, phase=phase, message=message, explanation=None, completion_time=format_timestamp(now))
    return transitions.with_condition(status, phase.value, True, reason, message, now)
