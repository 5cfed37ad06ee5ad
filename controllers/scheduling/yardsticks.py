"""What placements are measured by and against: the cost of an all-reduce, and two naive policies."""

from collections.abc import Mapping, Sequence

from controllers.scheduling.model import Gang, Room


def all_reduce_seconds(
    gradient_bytes: float, domains: Sequence[str], within: Mapping[str, float], between: float
) -> float:
    """One ring all-reduce, given each worker's domain and the links' speeds in bytes a second."""
    workers = len(domains)
    links = [within[a] if a == b else between for a, b in zip(domains, [*domains[1:], domains[0]], strict=True)]
    return 2 * (workers - 1) / workers * gradient_bytes / min(links)


def first_free(gang: Gang, rooms: Sequence[Room]) -> list[str]:
    """The first nodes that fit, for the whole gang or for none of it. Takes their room."""
    chosen = [room for room in rooms for _ in range(min(room.slots(gang), gang.workers))][: gang.workers]
    if len(chosen) < gang.workers:
        return []
    for room in chosen:
        room.take(gang)
    return [room.name for room in chosen]


def pod_at_a_time(gangs: Sequence[Gang], rooms: Sequence[Room]) -> list[list[str]]:
    """Place one worker of each gang in turn, as a scheduler that knows no gangs would. Takes their room."""
    held: list[list[str]] = [[] for _ in gangs]
    for rank in range(max(gang.workers for gang in gangs)):
        for gang, nodes in zip(gangs, held, strict=True):
            if rank < gang.workers and (room := next((room for room in rooms if room.slots(gang)), None)):
                room.take(gang)
                nodes.append(room.name)
    return held
