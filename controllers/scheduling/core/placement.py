"""Topology-aware placement: a node for every worker of a gang, or for none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.layout import GPU_ROW, Mask
from controllers.scheduling.core.model import Gang, Placement, PodSetInfo
from controllers.scheduling.core.sequential import fill_in_turn, only_keeps_apart
from controllers.scheduling.core.topology import Ints, TopologyLevel
from controllers.util.words import some

# The pod sets of a gang are placed one after another, which can fail in a domain where each fits alone.
DOMAINS_TRIED = 16


def place(gang: Gang, fleet: Fleet, available: Ints | None = None, within: Mask | None = None) -> Placement | None:
    """Place a gang in the narrowest domain that fits and, of those, in the one with the fewest free GPUs.

    This best fit leaves large domains for large gangs. `available` replaces the fleet's free resources, to ask
    "what if".
    """
    available = fleet.capped(fleet.free if available is None else available)
    layout = fleet.layout
    if not gang.main.requirements.kind:
        return _place(gang, fleet, available, within)
    for form in layout.forms(gang) or [gang]:
        if placement := _place(form, fleet, layout.seen(available, form.main), within):
            return replace(placement, resources=layout.resources_on(placement.nodes, form.main))
    return None


def _place(gang: Gang, fleet: Fleet, available: Ints, within: Mask | None) -> Placement | None:
    usable = {
        pod_set: fleet.usable(gang, pod_set) if within is None else fleet.usable(gang, pod_set) & within
        for pod_set in gang.pod_sets
    }
    slots = {pod_set: fleet.capacity(gang, pod_set, available, nodes) for pod_set, nodes in usable.items()}
    if any(slots[pod_set].sum() < pod_set.workers for pod_set in gang.pod_sets):
        return None
    levels = fleet.layout.levels(gang)
    depth = fleet.layout.depth(gang)
    spare = np.maximum(available[GPU_ROW], 0) * (slots[gang.main] > 0)
    coupled = fleet.is_coupled(gang)
    # Pods that only keep apart fit in no domain if they do not fit in all together, which is far quicker to find.
    if (
        coupled
        and only_keeps_apart(gang)
        and not fill_in_turn(gang, fleet, available, levels[:-1], [usable[gang.main]])
    ):
        return None
    for height, level in enumerate(levels[: depth + 1] if gang.required else levels):
        enough = np.logical_and.reduce([level.totals(slots[pod_set]) >= pod_set.workers for pod_set in gang.pod_sets])
        if height == 0 and len(gang.pod_sets) == 1 and not coupled and enough.any():
            node = _best_node(gang.main, fleet, available, enough.nonzero()[0], levels[:-1], spare)
            return describe([node] * gang.workers, levels, depth)
        for domain in _tightest_first(enough, levels[height:], spare):
            inside = level.domain_of == domain
            if coupled:
                nodes = fill_in_turn(
                    gang, fleet, available, levels[:height], [usable[pod_set] & inside for pod_set in gang.pod_sets]
                )
            elif len(gang.pod_sets) == 1:
                nodes = _fill(
                    levels[:height],
                    (inside & (slots[gang.main] > 0)).nonzero()[0],
                    gang.workers,
                    slots[gang.main],
                    spare * (len(spare) + 1) + fleet.checking,  # a health check only breaks ties
                )
            else:
                nodes = _fill_pod_sets(
                    gang,
                    fleet,
                    available,
                    levels[:height],
                    {pod_set: mask & inside for pod_set, mask in usable.items()},
                )
            if nodes:
                return describe(nodes, levels, depth)
    return None


def _tightest(nodes: Ints, levels: Sequence[TopologyLevel], spare: Ints) -> Ints:
    """The nodes in the domains with the fewest free GPUs. Ties go to those whose wider domains are tighter."""
    for level in levels:
        if len(nodes) > 1:
            free = level.totals(spare)[level.domain_of[nodes]]
            nodes = nodes[free == free.min()]
    return nodes


def _best_node(
    pod_set: PodSetInfo, fleet: Fleet, available: Ints, nodes: Ints, levels: Sequence[TopologyLevel], spare: Ints
) -> int:
    """The tightest node on which the remaining GPUs keep at least half their share of CPU, memory and the like.

    GPUs without those resources are stranded: they are free, and of no use to anybody.
    """
    need = fleet.layout.vector(pod_set.request) * pod_set.workers
    rows = np.union1d([GPU_ROW], need.nonzero()[0])  # GPUs come first
    allocatable = fleet.layout.seen(fleet.layout.allocatable, pod_set)
    left = (available[rows][:, nodes] - need[rows, None]) / np.maximum(allocatable[rows][:, nodes], 1)
    scarcest = left[1:].min(axis=0)
    balanced = scarcest >= left[0] / 2
    best = _tightest(nodes[balanced] if balanced.any() else nodes, levels, spare)
    scarcest = scarcest[np.searchsorted(nodes, best)]
    best = best[scarcest == scarcest.min()]
    return int(best[fleet.checking[best].argmin()])  # of equals, one on which no health check has to stop first


def _tightest_first(enough: Mask, levels: Sequence[TopologyLevel], spare: Ints) -> Iterator[int]:
    """The domains of the first level that have enough room, tightest first."""
    domain_of = levels[0].domain_of
    for _ in range(min(DOMAINS_TRIED, int(enough.sum()))):
        domain = int(domain_of[_tightest(enough[domain_of].nonzero()[0], levels, spare)].min())
        yield domain
        enough[domain] = False


def _fill(below: Sequence[TopologyLevel], nodes: Ints, workers: int, slots: Ints, spare: Ints) -> list[int]:
    """Share the workers among as few of the next narrower domains as will do, and so on down to nodes.

    Each domain's ranks are consecutive, so a ring enters and leaves it once, which is the least there can be.
    """
    if len(nodes) == 1:
        return [int(nodes[0])] * workers
    domains, member_of = np.unique(below[-1].domain_of[nodes], return_inverse=True)
    capacity, free = (np.bincount(member_of, values[nodes]).astype(np.int64) for values in (slots, spare))
    largest_first = np.lexsort((domains, free, -capacity))
    filled = int(np.searchsorted(capacity[largest_first].cumsum(), workers))
    rest = workers - int(capacity[largest_first[:filled]].sum())
    others = largest_first[filled:]
    others = np.sort(others[capacity[others] >= rest])
    shares = [(int(part), int(capacity[part])) for part in largest_first[:filled]]
    shares.append((int(others[free[others].argmin()]), rest))
    if len(below) == 1:
        return [int(nodes[part]) for part, here in sorted(shares) for _ in range(here)]
    return [node for part, here in shares for node in _fill(below[:-1], nodes[member_of == part], here, slots, spare)]


def _fill_pod_sets(
    gang: Gang, fleet: Fleet, available: Ints, below: Sequence[TopologyLevel], usable: dict[PodSetInfo, Mask]
) -> list[int]:
    """Place several pod sets. The one with the fewest nodes to choose from goes first; failing that, the largest."""

    def choice(rank: int) -> int:
        return int(np.count_nonzero(fleet.slots(available, gang.pod_sets[rank], usable[gang.pod_sets[rank]])))

    ranks = range(len(gang.pod_sets))
    for order in dict.fromkeys(
        [tuple(sorted(ranks, key=choice)), tuple(sorted(ranks, key=lambda n: -gang.pod_sets[n].gpus))]
    ):
        left = available.copy()
        chosen = {}
        for number in order:
            pod_set = gang.pod_sets[number]
            slots = fleet.capacity(gang, pod_set, left, usable[pod_set])
            if slots.sum() < pod_set.workers:
                break
            chosen[number] = _fill(below, slots.nonzero()[0], pod_set.workers, slots, np.maximum(left[GPU_ROW], 0))
            left -= np.outer(fleet.layout.vector(pod_set.request), np.bincount(chosen[number], minlength=len(slots)))
        else:
            return [node for number in ranks for node in chosen[number]]
    return []


def describe(nodes: list[int], levels: list[TopologyLevel], depth: int) -> Placement:
    """The Placement for these node indexes, with the names of the domains that they lie in."""
    names = tuple(levels[0].names[node] for node in nodes)
    if len(set(nodes)) == 1:
        return Placement(names, names[0])
    used = [list(dict.fromkeys(level.domain_of[nodes].tolist())) for level in levels]
    widest = len(levels) - 2
    shown = next((n for n in range(1, widest) if len(used[n]) == 1), widest)
    return Placement(names, some([levels[shown].names[domain] for domain in used[shown]]), len(used[depth]) > 1)
