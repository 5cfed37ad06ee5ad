"""A node for every worker of a gang, or for none."""

from collections.abc import Sequence
from dataclasses import dataclass

from controllers.kube import names
from controllers.scheduling.model import Gang, Placement, Room, Waiting
from controllers.scheduling.shortfall import shortfall
from controllers.words import some


@dataclass(frozen=True)
class _Part:
    """A node, or a domain with its nodes, as far as one gang can use it."""

    name: str
    slots: int
    free_gpus: int
    members: tuple["_Part", ...] = ()


def place(gang: Gang, rooms: Sequence[Room]) -> Placement | Waiting:
    """Take the fitting domain with the fewest free GPUs, which leaves the large ones for large gangs.

    If none fits and the owner allows it, spread over as few domains as will do.
    """
    usable = [(room, slots) for room in rooms if (slots := room.slots(gang))]
    if sum(slots for _, slots in usable) >= gang.workers:
        levels = dict.fromkeys([gang.level] if gang.required else [gang.level, names.DOMAIN])
        shares = min((_fewest(_domains(usable, level), gang.workers) for level in levels), key=len)
        if len(shares) == 1 or not gang.required:
            return _assign(shares)
    return shortfall(gang, rooms)


def _domains(usable: list[tuple[Room, int]], level: str) -> list[_Part]:
    """A node without the label is a domain of its own."""
    grouped: dict[tuple[str, bool], list[_Part]] = {}
    for room, slots in usable:
        key = (room.labels.get(level) or room.name, level in room.labels)
        grouped.setdefault(key, []).append(_Part(room.name, slots, room.free_gpus))
    return [
        _Part(name, sum(node.slots for node in nodes), sum(node.free_gpus for node in nodes), tuple(nodes))
        for (name, _), nodes in grouped.items()
    ]


def _fewest(parts: Sequence[_Part], workers: int) -> list[tuple[_Part, int]]:
    """Fill the largest parts until one more will do; that last is the tightest that holds the rest."""
    largest_first = sorted(parts, key=lambda part: (-part.slots, part.free_gpus, part.name))
    chosen: list[tuple[_Part, int]] = []
    while (part := largest_first[len(chosen)]).slots < workers:
        chosen.append((part, part.slots))
        workers -= part.slots
    enough = (part for part in largest_first[len(chosen) :] if part.slots >= workers)
    return [*chosen, (min(enough, key=lambda part: (part.free_gpus, part.name)), workers)]


def _assign(shares: list[tuple[_Part, int]]) -> Placement:
    """Neighbouring ranks share a node, and then a domain."""
    nodes = [
        name
        for domain, workers in shares
        for name in sorted(node.name for node, here in _fewest(domain.members, workers) for _ in range(here))
    ]
    where = nodes[0] if len(set(nodes)) == 1 else some([domain.name for domain, _ in shares])
    return Placement(tuple(nodes), where, spread=len(shares) > 1)
