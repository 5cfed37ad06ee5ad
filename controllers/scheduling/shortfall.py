"""Why a gang does not fit, in numbers."""

from collections import Counter
from collections.abc import Sequence

from controllers.kube import names
from controllers.scheduling.model import Gang, Room, Waiting, fits
from controllers.words import count, some

_RESOURCE_WORDS = {"cpu": "CPU", "pods": "pod slots"}


def shortfall(gang: Gang, rooms: Sequence[Room]) -> Waiting:
    suitable = [room for room in rooms if room.suits(gang)]
    if not suitable:
        labels = [f"{key}={value}" for key, value in gang.selector] + [gang.level] * gang.required
        return Waiting("NoSuchNode", f"no node has the label {' with '.join(labels)}" if labels else "there is no node")
    large = [room for room in suitable if fits(room.allocatable, gang)]
    if not large:
        return Waiting("TooLarge", _too_large(gang, suitable))

    needs = count(gang.workers * gang.gpus, "GPU") if gang.gpus else f"room for {count(gang.workers, 'worker')}"
    if gang.gpus > 1 and gang.workers > 1:
        needs += f" ({gang.workers} workers of {gang.gpus})"
    if gang.required:
        domains: dict[str, list[Room]] = {}
        for room in large:
            domains.setdefault(room.labels[gang.level], []).append(room)
        name = min(domains, key=lambda name: (*_promise(gang, domains[name]), name))
        large = domains[name]
        head = f"needs {needs} in one domain; {name} has {_free(gang, large)}"
    else:
        head = f"needs {needs}, {_free(gang, large)}"
    return Waiting("NoRoom", "; ".join([head, *_obstacles(gang, large)]))


def _promise(gang: Gang, rooms: list[Room]) -> tuple[bool, int]:
    """Sorts first the domain that is nearest to fitting, among those that ever could."""
    return sum(fits(room.allocatable, gang) for room in rooms) < gang.workers, -sum(room.slots(gang) for room in rooms)


def _free(gang: Gang, rooms: list[Room]) -> str:
    usable = sum(room.slots(gang) for room in rooms) * (gang.gpus or 1)
    free = sum(room.free_gpus for room in rooms if not room.bar(gang))
    return f"{free:,} free but only {usable:,} usable" if gang.gpus and free > usable else f"{usable:,} free"


def _obstacles(gang: Gang, rooms: list[Room]) -> list[str]:
    blocked: dict[str, list[str]] = {}
    for room in rooms:
        if why := room.bar(gang) or _short_of(gang, room):
            blocked.setdefault(why, []).append(room.name)
    commonest = Counter({why: len(nodes) for why, nodes in sorted(blocked.items())}).most_common(3)
    return [f"{some(sorted(blocked[why]), 2)} {'is' if number == 1 else 'are'} {why}" for why, number in commonest]


def _short_of(gang: Gang, room: Room) -> str:
    """What keeps workers from a node's free GPUs."""
    wanted = room.free_gpus // gang.gpus if gang.gpus else 1
    short = (name for name, units in gang.request if wanted and room.free.get(name, 0) < units * wanted)
    return next((f"short of {_RESOURCE_WORDS.get(name, name)}" for name in short), "")


def _too_large(gang: Gang, rooms: list[Room]) -> str:
    for name, units in gang.request:
        most = max(room.allocatable.get(name, 0) for room in rooms)
        if most < units:
            return f"a worker needs {_amount(name, units)}, and no node has more than {_amount(name, most)}"
    return f"no one node has {some([_amount(name, units) for name, units in gang.request if name != 'pods'], 5)}"


def _amount(resource: str, units: int) -> str:
    if resource == "cpu":
        return f"{units / 1000:g} CPUs"
    if resource == "memory":
        return f"{units / 2**30:.4g} GiB of memory"
    return count(units, "GPU") if resource == names.GPU else f"{units:,} {resource}"
