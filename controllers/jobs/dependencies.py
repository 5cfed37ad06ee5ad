"""Where the jobs in a GpuJob's `after` stand, and what keeps them from succeeding."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from controllers.api.gpujob import GpuJob
from controllers.api.workload import HELD, HoldReason, WorkloadPhase

# The job of this name in the same namespace.
FindJob = Callable[[str], GpuJob | None]

_CHAIN_SHOWN = 8


def no_jobs(_name: str) -> None:
    return None


@dataclass(frozen=True)
class Obstacle:
    """What a job waits for. `chain` leads from one of its own dependencies to the job that is in the way."""

    reason: HoldReason
    chain: tuple[str, ...]
    is_array: bool = False  # the job that is in the way


def met(job: GpuJob, find: FindJob) -> tuple[str, ...]:
    """The jobs in `after` that have succeeded, now or when we last looked."""
    fresh = [name for name in job.unmet if _has_succeeded(find(name))]
    return tuple(name for name in dict.fromkeys(job.spec.after) if name in (*job.status.dependencies_met, *fresh))


def obstacle(job: GpuJob, find: FindJob) -> Obstacle | None:
    """Why the job's dependencies will not all succeed by themselves, or None if they may.

    A cycle comes first, and then the nearest job that has failed or does not exist.
    """
    return min(_obstacles(job, cache(find)), key=lambda each: each.reason is not HoldReason.CYCLE, default=None)


def _obstacles(job: GpuJob, find: FindJob) -> Iterator[Obstacle]:
    """Search breadth first. `waiter` maps each job that was reached to the one that waits for it."""
    waiter = dict.fromkeys(job.unmet, "")
    frontier = deque(waiter)

    def chain(name: str) -> tuple[str, ...]:
        names = [name]
        while name := waiter[name]:
            names.append(name)
        return tuple(reversed(names))

    while frontier:
        name = frontier.popleft()
        if name == job.name:
            yield Obstacle(HoldReason.CYCLE, chain(name))
        elif _has_succeeded(other := find(name)):
            continue
        elif other is None or other.metadata.deletion_timestamp:
            yield Obstacle(HoldReason.MISSING, chain(name))
        elif other.status.finished and not other.retry_is_due:
            yield Obstacle(HoldReason.FAILED, chain(name), other.spec.array is not None)
        else:
            unseen = [each for each in other.unmet if each not in waiter]
            waiter |= dict.fromkeys(unseen, name)
            frontier += unseen


def describe(job: GpuJob, found: Obstacle) -> str:
    path = ", which waits for ".join(found.chain)
    if len(found.chain) > _CHAIN_SHOWN:
        path = f"{found.chain[0]}, which waits through {len(found.chain) - 2:,} others for {found.chain[-1]}"
    if found.reason is HoldReason.CYCLE:
        return f"its dependencies form a cycle: {job.name} waits for {path if found.chain[1:] else 'itself'}"
    return f"it waits for {path}, which {'has failed' if found.reason is HoldReason.FAILED else 'does not exist'}"


def remedy(found: Obstacle) -> str:
    if found.reason is HoldReason.CYCLE:
        return f"remove {found.chain[0]} from `after`, or break the cycle elsewhere"
    culprit = found.chain[-1]
    whose = f" in {found.chain[-2]}" if found.chain[1:] else ""
    again = f"retry {culprit}" if found.is_array else f"delete {culprit} and submit it again"
    supply = again if found.reason is HoldReason.FAILED else f"submit {culprit}"
    return f"{supply}, or remove it from `after`{whose}"


def concerns_dependents(old: GpuJob | None, new: GpuJob | None) -> bool:
    """Whether this change of a job can change what is said of those that wait for it."""
    return _as_dependency(old) != _as_dependency(new)


def _as_dependency(job: GpuJob | None) -> object:
    # Its own condition carries a change further down a chain.
    return job and (job.status.finished, job.over, job.retry_is_due, job.unmet, job.status.condition(HELD))


def _has_succeeded(job: GpuJob | None) -> bool:
    return job is not None and job.status.phase is WorkloadPhase.SUCCEEDED
