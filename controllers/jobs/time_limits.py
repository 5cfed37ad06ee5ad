"""How long work may run.

A GpuJob's own limit runs from its first admission. A queue's limit, and a group's own, run from each admission. An
attempt records its queue's limits, so an edit of the queue reaches only later attempts.
"""

from typing import TypeVar

from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GpuJob
from controllers.api.gpuqueue import MAX_TIME_LIMIT_SECONDS
from controllers.api.workload import SUSPENDED, TimeLimits
from controllers.kube.clock import parse_timestamp
from controllers.util.units import seconds_as_text

N = TypeVar("N", bound=float)


def attempt_seconds(workload: Workload, limits: TimeLimits | None) -> int | None:
    """The longest that one attempt may run in a queue with these limits.

    A batch Job's own limit can be more than a timestamp holds. One above ten years counts as none.
    """
    own = workload.spec.active_deadline_seconds
    seconds = tighter(own, limits.allowed(own)) if limits else own
    return None if seconds and seconds > MAX_TIME_LIMIT_SECONDS else seconds


def deadline_of(workload: Workload) -> float | None:
    """When the workload is ended for having run too long."""
    return tighter(_job_deadline(workload), _attempt_deadline(workload))


def limit_in_force(workload: Workload) -> int | None:
    """The limit of the attempt that has nodes, or else the workload's own."""
    return attempt_seconds(workload, workload.status.attempt.time_limits if workload.status.nodes else None)


def overrun(workload: Workload, now: float) -> str:
    """Which limit has passed, in words, or an empty string."""
    own = workload.spec.active_deadline_seconds
    if (ends := _job_deadline(workload)) and now >= ends:
        return f"its deadline of {own} s has passed"
    if (ends := _attempt_deadline(workload)) and now >= ends and (seconds := limit_in_force(workload)):
        whose = "its" if seconds == own else f"the queue {workload.queue}'s"
        return f"{whose} time limit of {seconds_as_text(seconds)} has passed"
    return ""


def too_long(queue: str, seconds: int, most: int) -> str:
    asked, allowed = seconds_as_text(seconds), seconds_as_text(most)
    return f"its time limit of {asked} is above the queue {queue}'s maximum, {allowed}"


def tighter(first: N | None, second: N | None) -> N | None:
    """The tighter of two bounds, of which None is no bound."""
    return second if first is None else first if second is None else min(first, second)


def _job_deadline(workload: Workload) -> float | None:
    """The clock of a job's own limit stands still while it is suspended."""
    seconds = workload.spec.active_deadline_seconds
    status = workload.status
    if not (seconds and status.start_time and isinstance(workload, GpuJob)) or status.condition(SUSPENDED):
        return None
    return parse_timestamp(status.start_time) + status.suspended_seconds + seconds


def _attempt_deadline(workload: Workload) -> float | None:
    attempt = workload.status.attempt
    seconds = attempt_seconds(workload, attempt.time_limits)
    if not (seconds and attempt.admitted_at and workload.status.admitted):
        return None
    return parse_timestamp(attempt.admitted_at) + seconds
