"""Chooses a booking's nodes.

It takes whole nodes, and the rest of its GPUs on one more node, so that a gang of the booked size fits.
"""

from collections.abc import Iterator

import numpy as np

from controllers.scheduling.bookings.supply import Supply
from controllers.scheduling.core.layout import Mask
from controllers.scheduling.core.topology import Ints, TopologyLevel

DOMAINS_TRIED = 16  # of each level, unless one domain is required


def grant(supply: Supply, *, cleared: bool) -> Ints | None:
    """The GPUs on each node for a new or edited booking, or None if it cannot be honoured.

    `cleared` says that the work on the GPUs which it holds already is bound to give way.
    """
    return _choose(supply, np.maximum(supply.available, supply.held * cleared) * ~supply.maintained)


def mend(supply: Supply, *, thorough: bool) -> Ints:
    """The GPUs on each node for a booking that has been granted, as many as can be had.

    Lost GPUs are always replaced. With `thorough`, it also moves to nodes that serve it better.
    """
    held = supply.held
    complete = held.sum() == supply.booking.gpus and _is_in_its_domain(supply, held)
    if complete and not (thorough and _could_be_better(supply)):
        return held
    most = np.maximum(supply.available, held)
    safe = most * ~(supply.maintained & (supply.used * held == 0))
    chosen = _choose(supply, safe)
    if complete:
        return chosen if chosen is not None and _is_better(supply, chosen) else held
    if chosen is None:
        chosen = _choose(supply, most)
    return _scraps(supply, most) if chosen is None else chosen


def most_in_one_place(supply: Supply, gpus: Ints) -> int:
    """How many of these GPUs the booking could have, given the domain that it requires."""
    return int(_scope(supply).totals(gpus).max(initial=0))


def _could_be_better(supply: Supply) -> bool:
    held = supply.held
    elsewhere = (supply.used > held).any() and (held * (supply.used == 0)).any()
    return bool(elsewhere or _flaws(supply, held) != (0, 0))


def _is_better(supply: Supply, chosen: Ints) -> bool:
    """Whether to move: to mend a flaw, or to where the queue's work runs if that spreads the booking no wider."""
    held = supply.held
    if _flaws(supply, chosen) != _flaws(supply, held):
        return _flaws(supply, chosen) < _flaws(supply, held)
    levels = supply.layout.levels(supply.booking.probe)
    no_wider = all(np.count_nonzero(each.totals(chosen)) <= np.count_nonzero(each.totals(held)) for each in levels)
    return no_wider and bool(np.minimum(supply.used, chosen).sum() > np.minimum(supply.used, held).sum())


def _flaws(supply: Supply, gpus: Ints) -> tuple[int, int]:
    """The parts of nodes beyond one, and the unused GPUs that a maintenance may take."""
    parts = np.count_nonzero((gpus > 0) & (gpus < supply.cards.total))
    return max(0, int(parts) - 1), int(gpus[supply.maintained & (supply.used == 0)].sum())


def _scope(supply: Supply) -> TopologyLevel:
    """The level of which the booking must lie in one domain."""
    probe = supply.booking.probe
    return supply.layout.levels(probe)[supply.layout.depth(probe) if probe.required else -1]


def _is_in_its_domain(supply: Supply, gpus: Ints) -> bool:
    return bool(np.count_nonzero(_scope(supply).totals(gpus)) <= 1)


def _choose(supply: Supply, most: Ints) -> Ints | None:
    """It keeps what it uses and holds, and then wants the fewest nodes, one model and the narrowest domain."""
    models = np.unique([each.gpu_model for each in supply.layout.node_infos], return_inverse=True)[1]
    levels = supply.layout.levels(supply.booking.probe)

    def rank(gpus: Ints) -> tuple[float, ...]:
        nodes = gpus.nonzero()[0]
        kept = (-np.minimum(each, gpus).sum() for each in (supply.used, supply.held))
        height = next(n for n, level in enumerate(levels) if len(set(level.domain_of[nodes])) == 1)
        doubtful = int(np.count_nonzero(~supply.state.fleet.open[nodes]))
        around = levels[max(height, 1)]
        size = around.totals(most)[around.domain_of[nodes[0]]]  # a best fit leaves large domains for large gangs
        return *kept, doubtful, len(nodes), len(set(models[nodes])), height, supply.cost[nodes].sum().round(6), size

    kinds = np.unique(models[most > 0])
    pools = [most > 0, *((most > 0) & (models == each) for each in kinds if len(kinds) > 1)]
    options = (_fill(supply, most, nodes) for pool in pools for nodes in _domains(supply, most * pool))
    return min((each for each in options if each is not None), key=rank, default=None)


def _domains(supply: Supply, most: Ints) -> Iterator[Mask]:
    """The nodes of each promising domain that has enough GPUs, narrowest first."""
    probe = supply.booking.probe
    scope = _scope(supply)
    for level in supply.layout.levels(probe)[1:]:
        enough = (level.totals(most) >= supply.booking.gpus).nonzero()[0]
        idle = np.bincount(level.domain_of, most * (supply.cost < 0.1), len(level.names))
        enough = enough[np.lexsort((-idle[enough], -level.totals(supply.held + supply.used)[enough]))]
        for domain in enough if level is scope else enough[:DOMAINS_TRIED]:
            yield (level.domain_of == domain) & (most > 0)
        if level is scope:
            return


def _fill(supply: Supply, most: Ints, among: Mask) -> Ints | None:
    total = supply.cards.total
    nodes = among.nonzero()[0]
    gpus = np.zeros_like(most)
    left = supply.booking.gpus
    kept = (supply.held[nodes] == 0, supply.used[nodes] == 0)
    doubtful = ~supply.state.fleet.open[nodes]
    tightest = nodes[np.lexsort((most[nodes], supply.cost[nodes], *kept))]
    largest = nodes[
        np.lexsort((supply.cost[nodes], -total[nodes], doubtful, supply.held[nodes] < total[nodes], kept[1]))
    ]
    whole = iter(largest[most[largest] == total[largest]].tolist())
    widest = most[nodes].max()
    while True:
        if left <= widest and len(last := tightest[(most[tightest] >= left) & (gpus[tightest] == 0)]):
            gpus[last[0]] = left
            return gpus
        if (node := next(whole, None)) is None:
            return None
        gpus[node] = total[node]
        left -= int(total[node])


def _scraps(supply: Supply, most: Ints) -> Ints:
    """As many GPUs as there are, in pieces of any size."""
    gpus = np.zeros_like(most)
    if not most.any():
        return gpus
    wanted = supply.booking.gpus
    scope = _scope(supply)
    domain = np.lexsort((-scope.totals(supply.held), -np.minimum(scope.totals(most), wanted)))[0]
    nodes = ((scope.domain_of == domain) & (most > 0)).nonzero()[0]
    nodes = nodes[np.lexsort((-most[nodes], -supply.held[nodes], supply.used[nodes] == 0))]
    gpus[nodes] = np.clip(wanted - (most[nodes].cumsum() - most[nodes]), 0, most[nodes])
    return gpus
