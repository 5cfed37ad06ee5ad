"""One round of admission over a snapshot."""

from collections.abc import Iterable, Iterator, Sequence

from controllers.jobs.pods import worker_request, worker_tolerations
from controllers.jobs.safety import problems
from controllers.jobs.status import avoided
from controllers.jobs.types import GpuJob, Topology
from controllers.kube import names
from controllers.kube.clock import parse_stamp
from controllers.kube.quantity import amounts
from controllers.scheduling.model import Gang, Placement, Room, Waiting
from controllers.scheduling.placement import place


def gang_of(job: GpuJob, now: float) -> Gang:
    spec, topology = job.spec, job.spec.topology or Topology()
    request = {**amounts(worker_request(spec)), "pods": 1}
    return Gang(
        spec.workers,
        tuple(sorted((resource, units) for resource, units in request.items() if units)),
        tuple(sorted(spec.node_selector.items())),
        worker_tolerations(spec),
        topology.required or topology.preferred or names.DOMAIN,
        bool(topology.required),
        frozenset(avoided(job.status, now)),
    )


def in_order(jobs: Iterable[GpuJob]) -> list[GpuJob]:
    """Highest priority first, then oldest. A restart keeps a job's place."""
    return sorted(jobs, key=lambda job: (-job.spec.priority, job.metadata.creation_timestamp or "", job.key))


def admit(jobs: Iterable[GpuJob], rooms: Sequence[Room], now: float) -> Iterator[tuple[GpuJob, Placement | Waiting]]:
    """Decide on each queued job, using up `rooms`. A job that does not fit holds nothing and blocks nobody."""
    by_name = {room.name: room for room in rooms}
    refused: dict[Gang, Waiting] = {}  # good until something is placed
    for job in in_order(job for job in jobs if job.queued and not problems(job.spec)):
        if job.status.retry_at and parse_stamp(job.status.retry_at) > now:
            yield job, Waiting(job.status.attempt.reason, f"will try again: {job.status.attempt.message}")
            continue
        gang = gang_of(job, now)
        decision = refused.get(gang) or place(gang, rooms)
        if isinstance(decision, Waiting):
            refused[gang] = decision
            yield job, decision
            continue
        # A gang that could start now but waits for a better place takes that room, or later jobs would.
        better = _one_domain_soon(gang, rooms) if decision.spread else None
        refused.clear()
        for node in (better or decision).nodes:
            by_name[node].take(gang)
        yield job, Waiting("Releasing", f"waiting for pods on {better.where} to stop") if better else decision


def _one_domain_soon(gang: Gang, rooms: Sequence[Room]) -> Placement | None:
    """Pods stop one by one, and a gang spread over the first few GPUs to come free would be slow all its life."""
    if not any(room.releasing for room in rooms):
        return None
    soon = place(gang, [room.once_released() for room in rooms])
    return soon if isinstance(soon, Placement) and not soon.spread else None
