"""Searches for the cheapest set of whole gangs whose eviction makes enough room.

Sets are compared by the GPU time that they would lose, which is each gang's work since its last checkpoint and its
restart, and then by their number of gangs. With few candidates, every set is tried. With many, the choice is greedy,
and is then thinned until no gang in it can be spared.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from controllers.scheduling.core.fleet import Footprint, fits
from controllers.scheduling.core.layout import GPU_ROW, Mask
from controllers.scheduling.core.model import RunningWorkload
from controllers.scheduling.core.topology import Ints, TopologyLevel
from controllers.training.last_checkpoint import ASSUMED_RESTART_SECONDS
from controllers.util.cards import GpuCount

Floats = NDArray[np.float64]

EXHAUSTIVE = 12
EXHAUSTIVE_CELLS = 2_000_000
GANG_COST = 1e-3  # in restarts of one GPU; a gang's reluctance adds less than a thousandth of this


@dataclass(frozen=True)
class PreemptionBudget:
    """The bounds that the queues' guarantees and limits put on a set of victims, in the unit of `Candidates.gpus`."""

    borrowed: Mapping[str, int]  # GPUs that each other queue has borrowed; it loses no more than these
    reclaiming: bool  # if so, the last gang taken from a queue may reach into that queue's guarantee
    queue: str
    at_least: int  # GPUs that the preemptor's own queue must give up


class Candidates:
    """The gangs that may be evicted, as arrays with one entry for each gang and node. A set of gangs is a mask.

    `unsaved` has the seconds of progress that each would lose. `reluctance` breaks ties, and by default is the same.
    """

    def __init__(
        self,
        running: Sequence[RunningWorkload],
        footprints: Mapping[str, Footprint],
        charges: Mapping[str, GpuCount],
        unsaved: Floats,
        reluctance: Floats | None = None,
    ) -> None:
        self.running = running
        held = [charges[each.workload.id] for each in running]
        self._scale = math.lcm(*{each.denominator for each in held})  # 1, unless some queue counts fractions
        self.gpus = np.array([int(each * self._scale) for each in held], np.int64)
        ties = unsaved if reluctance is None else reluctance
        lost = self.gpus / self._scale * (1 + unsaved / ASSUMED_RESTART_SECONDS)
        self.cost: Floats = lost + GANG_COST * (1 + 1e-3 * ties / (ties.max() + 1))
        self._queues = list({each.workload.queue: None for each in running})
        numbers = {queue: number for number, queue in enumerate(self._queues)}
        self._queue_of = np.array([numbers[each.workload.queue] for each in running])

        parts = [(number, *part) for number, each in enumerate(running) for part in footprints[each.workload.id]]
        owners, nodes, workers, needs = zip(*parts, strict=True)
        lengths = [len(each) for each in nodes]
        self._gang = np.repeat(owners, lengths)  # ascending
        self._node = np.concatenate(nodes)
        self._amounts = np.repeat(np.array(needs), lengths, axis=0) * np.concatenate(workers)[:, None]
        self._first = np.searchsorted(self._gang, np.arange(len(running) + 1))

    def budget(
        self, borrowed: Mapping[str, GpuCount], reclaiming: bool, queue: str, at_least: GpuCount
    ) -> PreemptionBudget:
        """These bounds in whole units. Each is rounded to the side on which it allows the very same sets."""
        rounded = math.ceil if reclaiming else math.floor
        units = {name: rounded(cards * self._scale) for name, cards in borrowed.items()}
        return PreemptionBudget(units, reclaiming, queue, math.ceil(at_least * self._scale))

    def seen(self, rows: Ints) -> "Candidates":
        """Like `NodeLayout.seen`. `rows` has each node's row for the kind of GPU that is wanted."""
        other = copy.copy(self)
        other._amounts = self._amounts.copy()
        other._amounts[:, GPU_ROW] = self._amounts[np.arange(len(self._node)), rows[self._node]]
        return other

    def size(self, chosen: Mask) -> float:
        """The cost of a set, leaving out the progress that it would lose."""
        return float(self.gpus[chosen].sum() / self._scale + GANG_COST * chosen.sum())

    def price(self, chosen: Mask) -> float:
        return float(self.cost[chosen].sum())

    def freed(self, chosen: Mask, shape: tuple[int, ...]) -> Ints:
        entries = chosen[self._gang]
        nodes = self._node[entries]
        amounts = self._amounts[entries]
        return np.array([np.bincount(nodes, amounts[:, row], shape[1]) for row in range(shape[0])]).astype(np.int64)

    def among(self, chosen: Mask) -> tuple[RunningWorkload, ...]:
        return tuple(self.running[number] for number in chosen.nonzero()[0].tolist())

    def on(self, nodes: Sequence[int]) -> Mask:
        return self.mask(self._gang[np.isin(self._node, nodes)])

    def is_fair(self, chosen: Mask, budget: PreemptionBudget) -> bool:
        return bool(self._honours(chosen[None], np.arange(len(chosen)), budget)[0])

    def mean_cost(self, level: TopologyLevel, admissible: Mask) -> Floats:
        entries = admissible[self._gang]
        domains = level.domain_of[self._node[entries]]
        size = len(level.names)
        costs: Floats = np.bincount(domains, self.cost[self._gang[entries]], size) / np.maximum(
            1, np.bincount(domains, minlength=size)
        )
        return costs

    def cheapest(
        self, available: Ints, need: Ints, workers: int, nodes: Mask, admissible: Mask, budget: PreemptionBudget
    ) -> Mask | None:
        """The cheapest victims after whose eviction these nodes have room for this many workers."""
        relevant = np.zeros_like(admissible)
        relevant[self._gang[nodes[self._node]]] = True
        if budget.at_least > 0:
            relevant |= self._own(budget)
        relevant &= admissible
        if relevant.sum() <= EXHAUSTIVE and 2 ** relevant.sum() * relevant[self._gang].sum() <= EXHAUSTIVE_CELLS:
            return self._exhaustive(available, need, workers, nodes, relevant, budget)
        # A gang over many nodes is dear for the sake of one, and cheap if all of them are of use.
        spans = np.maximum(1, np.bincount(self._gang[nodes[self._node]], minlength=len(self.cost)))
        prices = [self.cost] if workers == 1 or spans.max() == 1 else [self.cost, self.cost / spans]
        found = (self._greedy(available, need, workers, nodes, relevant.copy(), budget, price) for price in prices)
        return min((each for each in found if each is not None), key=lambda each: self.cost[each].sum(), default=None)

    def covering(self, lacking: Ints, admissible: Mask, budget: PreemptionBudget) -> Mask | None:
        """Victims that free at least these amounts on these very nodes."""
        chosen: Mask = np.zeros_like(admissible)
        chosen[self._gang[lacking.max(axis=0)[self._node] > 0]] = True
        chosen &= admissible
        chosen = self.with_quota(chosen, admissible, budget)
        surplus = self.freed(chosen, lacking.shape) - lacking
        for number in self.dearest_first(chosen):
            nodes, amounts = self._entries(number)
            left = surplus.copy()
            np.subtract.at(left.T, nodes, amounts)
            chosen[number] = False
            if (left >= 0).all() and self.own_gpus(chosen, budget) >= budget.at_least:
                surplus = left
            else:
                chosen[number] = True
        return chosen if self.is_fair(chosen, budget) else None

    def _exhaustive(
        self, available: Ints, need: Ints, workers: int, nodes: Mask, relevant: Mask, budget: PreemptionBudget
    ) -> Mask | None:
        members = relevant.nonzero()[0]
        sets = (np.arange(2 ** len(members))[:, None] >> np.arange(len(members)) & 1).astype(np.bool_)
        entries = relevant[self._gang] & nodes[self._node]
        touched, column = np.unique(self._node[entries], return_inverse=True)
        slots = np.full((len(sets), len(touched)), workers, np.float64)
        for row in need.nonzero()[0]:
            gives = np.zeros((len(members), len(touched)))
            np.add.at(gives, (np.searchsorted(members, self._gang[entries]), column), self._amounts[entries, row])
            np.minimum(slots, np.floor((sets @ gives + available[row, touched]) / need[row]), out=slots)
        present = fits(available, need) * nodes
        enough = np.maximum(slots, 0).sum(axis=1) + present.sum() - present[touched].sum() >= workers
        good = (enough & self._honours(sets, members, budget)).nonzero()[0]
        if not len(good):
            return None
        chosen = np.zeros_like(relevant)
        chosen[members] = sets[good[(sets[good] @ self.cost[members]).argmin()]]
        return chosen

    def _greedy(
        self,
        available: Ints,
        need: Ints,
        workers: int,
        nodes: Mask,
        relevant: Mask,
        budget: PreemptionBudget,
        price: Floats,
    ) -> Mask | None:
        def slots(chosen: Mask) -> int:
            return int((fits(available + self.freed(chosen, available.shape), need) * nodes).sum())

        while slots(relevant) >= workers:
            order = self._by_value(available, need, workers, nodes, relevant, price)
            low, high = 0, len(order)
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if slots(self.mask(order[:middle])) >= workers else (middle + 1, high)
            chosen = self.with_quota(self.mask(order[:low]), relevant, budget)
            self._thin(chosen, available, need, workers, nodes, budget)
            if self.own_gpus(chosen, budget) < budget.at_least:
                return None
            if self.is_fair(chosen, budget):
                return chosen
            relevant &= ~self._overdrawn(order, chosen, budget)
        return None

    def _by_value(self, available: Ints, need: Ints, workers: int, nodes: Mask, relevant: Mask, price: Floats) -> Ints:
        """Gangs in the order of what a worker's room costs by evicting them and the cheaper ones on their node."""
        entries = (relevant[self._gang] & nodes[self._node]).nonzero()[0]
        useful = (self._amounts[entries][:, need > 0] / need[need > 0]).clip(max=1).max(axis=1)
        unit_price = price[self._gang[entries]] / np.maximum(useful, 1e-9)
        entries = entries[np.lexsort((self._gang[entries], unit_price, self._node[entries]))]
        node = self._node[entries]
        gang = self._gang[entries]
        head = np.searchsorted(node, node)

        def running_total(values: NDArray[np.float64] | Ints) -> Floats:
            total = np.cumsum(values, axis=0, dtype=np.float64)
            within: Floats = total - (total - values)[head]
            return within

        present = fits(available, need) * nodes
        after = available[:, node] + running_total(self._amounts[entries]).T.round().astype(np.int64)
        gain = np.minimum(fits(after, need) - present[node], max(1, workers - int(present.sum())))
        value = np.where(gain > 0, running_total(price[gang]) / np.maximum(gain, 1), np.inf).round(9).tolist()
        for at in range(len(value) - 2, -1, -1):  # a gang is worth what the best run that includes it is
            if head[at + 1] <= at:
                value[at] = min(value[at], value[at + 1])
        ranked = gang[np.lexsort((np.arange(len(gang)), value))]
        order: Ints = ranked[np.sort(np.unique(ranked, return_index=True)[1])]
        return order

    def _thin(
        self, chosen: Mask, available: Ints, need: Ints, workers: int, nodes: Mask, budget: PreemptionBudget
    ) -> None:
        """Spare each gang, dearest first, without which there is still room."""
        rows = need.nonzero()[0]
        after = available + self.freed(chosen, available.shape)
        slots = (fits(after, need) * nodes).tolist()
        needs = need[rows].tolist()
        spare = sum(slots) - workers
        own = self._own(budget)
        own_spare = self.own_gpus(chosen, budget) - budget.at_least
        for number in self.dearest_first(chosen):
            if own[number] and self.gpus[number] > own_spare:
                continue
            left: dict[int, Ints] = {}
            for node, amounts in zip(*self._entries(number), strict=True):
                if nodes[node]:
                    left[node] = left.get(node, after[:, node]) - amounts
            fewer = {
                node: max(0, min(map(int.__floordiv__, column[rows].tolist(), needs))) for node, column in left.items()
            }
            if (loss := sum(slots[node] - now for node, now in fewer.items())) <= spare:
                chosen[number] = False
                spare = spare - loss
                own_spare = own_spare - own[number] * self.gpus[number]
                for node, column in left.items():
                    after[:, node] = column
                    slots[node] = fewer[node]

    def with_quota(self, chosen: Mask, admissible: Mask, budget: PreemptionBudget) -> Mask:
        if (short := budget.at_least - self.own_gpus(chosen, budget)) > 0:
            more = self.dearest_first(admissible & self._own(budget) & ~chosen)[::-1]
            chosen[more[: np.searchsorted(self.gpus[more].cumsum(), short) + 1]] = True
        return chosen

    def _honours(self, sets: Mask, members: Ints, budget: PreemptionBudget) -> Mask:
        """Whether each set keeps within the budget. A set is a row of `sets`, whose columns stand for `members`."""
        good: Mask = np.full(len(sets), budget.at_least <= 0 or budget.queue in self._queues)
        for number, queue in enumerate(self._queues):
            taken = sets * (self.gpus * (self._queue_of == number))[members]
            if queue == budget.queue:
                good &= taken.sum(axis=1) >= budget.at_least
            elif budget.reclaiming:
                good &= taken.sum(axis=1) - taken.max(axis=1, initial=0) < max(1, budget.borrowed[queue])
            else:
                good &= taken.sum(axis=1) <= budget.borrowed[queue]
        return good

    def _overdrawn(self, order: Ints, chosen: Mask, budget: PreemptionBudget) -> Mask:
        """The gangs to rule out: of each queue that would lose too much, all but the best that it can afford."""
        banned = np.zeros_like(chosen)
        for number, queue in enumerate(self._queues):
            theirs = (self._queue_of == number) & (self.gpus > 0)
            if queue != budget.queue and self.gpus[chosen & theirs].sum() > (left := budget.borrowed[queue]):
                for gang in sorted(order[theirs[order]], key=lambda gang: not chosen[gang]):
                    banned[gang] = left <= 0 or (self.gpus[gang] > left and not budget.reclaiming)
                    left -= 0 if banned[gang] else self.gpus[gang]
        return banned

    def _own(self, budget: PreemptionBudget) -> Mask:
        own: Mask = self._queue_of == (self._queues.index(budget.queue) if budget.queue in self._queues else -1)
        return own

    def own_gpus(self, chosen: Mask, budget: PreemptionBudget) -> int:
        return int(self.gpus[chosen & self._own(budget)].sum())

    def _entries(self, number: int) -> tuple[list[int], Ints]:
        span = slice(self._first[number], self._first[number + 1])
        return self._node[span].tolist(), self._amounts[span]

    def dearest_first(self, chosen: Mask) -> Ints:
        members = chosen.nonzero()[0]
        return members[np.argsort(-self.cost[members], kind="stable")]

    def mask(self, numbers: Ints) -> Mask:
        chosen = np.zeros(len(self.cost), np.bool_)
        chosen[numbers] = True
        return chosen
