"""Why a gang does not fit, in numbers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from controllers.jobs.types import Demand
from controllers.kube import names
from controllers.scheduling import reasons as r
from controllers.scheduling.filters import missing_claim
from controllers.scheduling.fleet import Fleet
from controllers.scheduling.fragments import divided, scattered
from controllers.scheduling.layout import GPU_ROW, MOST, Layout, Mask, repelling
from controllers.scheduling.model import DEVICE, Gang, Role, Wants
from controllers.scheduling.sequential import fill_in_turn, only_keeps_apart
from controllers.scheduling.topology import Ints

BARS_TOLD = 3  # beside every resource that is short


def never_fits(gang: Gang, fleet: Fleet) -> r.NeverFits | r.ClaimProblem | None:
    """Why not even an empty cluster of these nodes, all open and untainted, would hold the gang."""
    if gang.constrained and (missing := missing_claim(fleet.context(gang))):
        return missing
    if forms := fleet.layout.forms(gang):
        verdicts = [_never_fits(form, fleet) for form in forms]
        return verdicts[0] if all(verdicts) else None
    never = _never_fits(gang, fleet)
    return never and replace(never, divided=divided(gang, fleet))


def _never_fits(gang: Gang, fleet: Fleet) -> r.NeverFits | None:
    layout = fleet.layout
    empty = fleet.emptied() if gang.constrained else None
    for role, own in zip(gang.roles, empty.rules(gang) if empty else [[]] * len(gang.roles), strict=True):
        suits = layout.suits(gang, role)
        if not suits.any():
            return _no_such_node(gang, role, layout)
        slots = fleet.slots(layout.allocatable, role, suits)
        if not slots.any():
            return _too_large(role, layout, suits)
        if (most := most_workers(gang, layout, slots)) < role.workers:
            short = tuple(shortages(role, layout, layout.allocatable, suits))
            return r.TooFewNodes(role.need, most, gang.required, short=short)
        limiting = []
        for rule in (rule for rule in own if rule.lasting and (rule.slots < slots).any()):
            limiting.append(rule.constraint)
            slots = np.minimum(slots, rule.slots)
            if not slots.any():
                return r.RuledOut(tuple(limiting))
            if (most := most_workers(gang, layout, slots)) < role.workers:
                return r.TooFewNodes(role.need, most, gang.required, tuple(limiting))
    if empty and empty.is_coupled(gang) and only_keeps_apart(gang) and not gang.main.pod.constraints.spread:
        room, suits = layout.seen(layout.allocatable, gang.main), layout.suits(gang, gang.main)
        if not fill_in_turn(gang, empty, room, layout.levels(gang)[:-1], [suits]):
            return r.NoArrangement(_coupled(gang, empty))
    if len(gang.roles) > 1:
        suit_any = np.logical_or.reduce([layout.suits(gang, role) for role in gang.roles])
        if gang.gpus > (most := int(layout.allocatable[GPU_ROW, suit_any].sum())):
            return r.TooFewGpus(gang.gpus, most)
    return None


def most_workers(gang: Gang, layout: Layout, slots: Ints) -> int:
    """How many of these places for workers the gang could have at once."""
    return int(layout.levels(gang)[layout.depth(gang)].totals(slots).max() if gang.required else slots.sum())


def shortfall(gang: Gang, fleet: Fleet) -> r.NoRoom | r.NeverFits | r.ClaimProblem:
    if never := never_fits(gang, fleet):
        return never
    layout = fleet.layout
    if forms := layout.forms(gang):
        return shortfall(next(form for form in forms if not _never_fits(form, fleet)), fleet)
    slots = {role: fleet.capacity(gang, role, fleet.free) for role in gang.roles}
    role = min(gang.roles, key=lambda role: (slots[role].sum() >= role.workers, role != gang.main))
    # Nodes that are too small for a worker count too: their GPUs are free, and people will ask why they are not used.
    nodes, named = layout.suits(gang, role), None
    capacity = fleet.slots(layout.allocatable, role, nodes)
    gpus, open_to_it = np.maximum(layout.seen(fleet.free, role)[GPU_ROW], 0), fleet.usable(gang, role)
    if gang.required:
        # The domain that is nearest to fitting, among those that ever could.
        level = layout.levels(gang)[layout.depth(gang)]
        spare = level.totals(gpus * open_to_it)
        domain = np.lexsort((-spare, -level.totals(slots[role]), level.totals(capacity) < role.workers))[0]
        nodes, named = nodes & (level.domain_of == domain), level.names[domain]
    fitting, within = int(slots[role][nodes].sum()), nodes & open_to_it
    barred = nodes & (capacity > 0) & ~open_to_it
    bars = [*_bars(gang, role, fleet, barred), *(_caps(gang, role, fleet, within) if fitting < role.workers else ())]
    obstacles = [*sorted(bars, key=_breadth)[:BARS_TOLD], *shortages(role, layout, fleet.free, within)]
    return r.NoRoom(
        role.need,
        int(gpus[within].sum()),
        fitting,
        named,
        _coupled(gang, fleet) if fitting >= role.workers else (),
        scattered(role, fleet, within),
        divided(gang, fleet),
        tuple(sorted(obstacles, key=_breadth)),
        _foreign(role, fleet, within & (capacity > 0)),
    )


def shortages(role: Role, layout: Layout, room: Ints, nodes: Mask) -> Iterator[r.Short]:
    """Each resource that keeps workers from GPUs which these nodes have in `room`."""
    room = layout.seen(room, role)
    wanted = _wanted(role, room) * nodes
    for resource, need in role.request if wanted.any() else ():
        has = np.maximum(room[layout.rows.get(resource, -1)], 0)
        if (short := has // min(need, MOST + 1) < wanted).any():
            yield r.Short(_named(layout, short), resource, need, int(has[short].max()))


def _wanted(role: Role, room: Ints) -> Ints:
    """How many workers each node's GPUs alone would hold."""
    if not role.gpus:
        return np.full(room.shape[1], role.workers)
    wanted: Ints = np.clip(room[GPU_ROW] // role.gpus, 0, role.workers)
    return wanted


def _caps(gang: Gang, role: Role, fleet: Fleet, nodes: Mask) -> Iterator[r.Capped]:
    if rules := fleet.rules_of(gang, role):
        wanted = np.minimum(fleet.slots(fleet.free, role, nodes), role.workers)
        for rule in rules:
            if (capped := rule.slots < wanted).any():
                yield r.Capped(_named(fleet.layout, capped), rule.constraint)
                wanted[capped] = 0


def _bars(gang: Gang, role: Role, fleet: Fleet, nodes: Mask) -> list[r.Barred]:
    barred: dict[r.Bar, list[str]] = {}
    for node in nodes.nonzero()[0].tolist():
        barred.setdefault(_bar(gang, role, fleet, node), []).append(fleet.layout.names[node])
    return [r.Barred(tuple(where), bar) for bar, where in barred.items()]


def _bar(gang: Gang, role: Role, fleet: Fleet, node: int) -> r.Bar:
    room = fleet.layout.rooms[node]
    if fleet.closed[node]:
        return fleet.closed[node]
    if room.name in gang.avoid:
        return r.Unfit.AVOIDED
    if taint := repelling(room.taints, role.tolerations):
        return r.Tainted(taint.key)
    broken = (rule.in_use or rule.constraint for rule in fleet.rules_of(gang, role) if not rule.slots[node])
    return next(broken, r.Unfit.DIVIDED)


def _breadth(obstacle: r.Obstacle) -> tuple[int, r.Nodes]:
    return -len(obstacle.nodes), obstacle.nodes


def _foreign(role: Role, fleet: Fleet, nodes: Mask) -> r.Foreign | None:
    layout = fleet.layout
    gpus = layout.seen(fleet.foreign, role)[GPU_ROW] * nodes
    if not (role.gpus and gpus.any()):
        return None
    where = _named(layout, gpus > 0)
    called = layout.resources_on(where, role) or [names.GPU] * len(where)
    tenants = (
        (each, name) for node, name in zip(where, called, strict=True) for each in fleet.tenants[layout.index[node]]
    )
    return r.Foreign(where, int(gpus.sum()), tuple(each.name for each, name in tenants if each.held.get(name)))


def _coupled(gang: Gang, fleet: Fleet) -> tuple[r.Constraint, ...]:
    return tuple(dict.fromkeys(rule.constraint for rules in fleet.rules(gang) for rule in rules if rule.given))


def _named(layout: Layout, nodes: Mask) -> r.Nodes:
    return tuple(map(layout.names.__getitem__, nodes.nonzero()[0].tolist()))


def _no_such_node(gang: Gang, role: Role, layout: Layout) -> r.NoSuchNode:
    wants = role.wants
    if not layout.rooms:
        return r.NoNodes()
    if wants.kind and not any(each.meets(wants) for each in layout.offers):
        return _not_offered(wants, layout)
    if wants.model and not layout.wanted(Wants(model=wants.model)).any():
        return r.NoSuchModel(wants.model)
    if wants.kind != Demand.SLICE and wants.memory > (most := max(room.gpu.memory for room in layout.rooms)):
        return r.GpusTooSmall(wants.memory, most)
    labels = [f"{key}={value}" for key, value in wants.selector] + [gang.level] * gang.required
    return r.NoNodeMatches(tuple(labels), bool(wants.terms), wants.model, wants.memory, role.need)


def _not_offered(wants: Wants, layout: Layout) -> r.NotOffered | r.GpusTooSmall:
    contested = tuple(room.name for room in layout.rooms if room.contested)
    if wants.kind == DEVICE:
        return r.NotOffered(wants.kind, wants.name, contested)
    if wants.kind == Demand.EXCLUSIVE:
        offering = (room for room in layout.rooms if room.whole_gpus and room.allocatable.get(names.GPU))
        return r.NotOffered(wants.kind, "", contested, tuple(room.name for room in offering if not room.contested))
    if most := max((each.memory for each in layout.offers if each.kind == wants.kind), default=0):
        return r.GpusTooSmall(wants.memory, most, slices=True)
    return r.NotOffered(wants.kind)


def _too_large(role: Role, layout: Layout, nodes: Mask) -> r.WorkerTooLarge | r.NoNodeHasAll:
    allocatable = layout.seen(layout.allocatable, role)
    for name, need in role.request:
        if (most := int(allocatable[layout.rows.get(name, -1)][nodes].max())) < need:
            return r.WorkerTooLarge(role.need, name, need, most)
    return r.NoNodeHasAll(role.need, tuple(each for each in role.request if each[0] != "pods"))
