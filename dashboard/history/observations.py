"""What a process has seen of a job and has yet to record."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from controllers.api.gpugroup import Workload
from controllers.api.workload import Attempt
from controllers.kube.clock import parse_timestamp


@dataclass(frozen=True)
class ObservedAttempt:
    attempt: Attempt
    nodes: tuple[str, ...] = ()
    waited_for: str = ""
    queued_at: float | None = None


@dataclass(frozen=True)
class Observation:
    """A job's latest state, with every attempt that was seen on the way there."""

    workload: Workload
    at: float
    attempts: Mapping[int, ObservedAttempt]  # by epoch
    deleted: bool = False
    witnessed: bool = True  # of a deletion: the watch delivered it, where otherwise the object was found missing

    @property
    def uid(self) -> str:
        return self.workload.metadata.uid

    @property
    def version(self) -> int:
        return version_of(self.workload)

    def after(self, earlier: "Observation | None") -> "Observation":
        """This observation, with what only an earlier one knows: a status drops old attempts, and their nodes."""
        if earlier is None:
            return self
        attempts = dict(earlier.attempts)
        for epoch, seen in self.attempts.items():
            known = attempts.get(epoch, seen)
            attempts[epoch] = ObservedAttempt(
                seen.attempt,
                known.nodes or seen.nodes,
                known.waited_for or seen.waited_for,
                known.queued_at or seen.queued_at,
            )
        return replace(self, attempts=attempts)


def observe(workload: Workload, now: float, before: Workload | None = None) -> Observation:
    """`before` is the job's state just before this one, which says why a new attempt had to wait."""
    status = workload.status
    attempts = {each.epoch: ObservedAttempt(each) for each in status.attempts}
    if status.epoch in attempts:
        waited = before.status if before and before.status.epoch < status.epoch else None
        waited_for = waited.public_message if waited and waited.explanation else ""
        queued_at = parse_timestamp(status.queued_at) if status.queued_at and status.nodes else None
        attempts[status.epoch] = ObservedAttempt(status.attempt, status.nodes, waited_for, queued_at)
    return Observation(workload, now, attempts)


def observe_deletion(last: Workload, now: float, *, witnessed: bool) -> Observation:
    return replace(observe(last, now), deleted=True, witnessed=witnessed)


def is_worth_recording(old: Workload, new: Workload) -> bool:
    """False if a waiting job only has a new explanation, which a long queue gives at every turn."""
    if not (old.queued and new.queued and old.status.explanation):
        return True
    return old.metadata.generation != new.metadata.generation or old.status.attempts != new.status.attempts


def version_of(workload: Workload) -> int:
    return int(workload.metadata.resource_version or 0)
