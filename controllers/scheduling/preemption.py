"""Whom a gang may evict, and whether that would let it run. Nobody is evicted without a whole placement."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from controllers.scheduling.fleet import shift
from controllers.scheduling.layout import Mask
from controllers.scheduling.model import Running, Start, Work
from controllers.scheduling.placement import place
from controllers.scheduling.queues import within_guarantee
from controllers.scheduling.state import State
from controllers.scheduling.topology import Ints
from controllers.scheduling.victims import Budget, Candidates

DOMAINS_SEARCHED = 8


@dataclass(frozen=True)
class _Plan:
    cost: float
    chosen: Mask
    within: Mask | None


def preempt(work: Work, state: State, room: Ints, excess: int, now: float) -> Start | None:
    """`room` includes what stopping pods will free. `excess` is how far the work would pass its queue's limit."""
    allowed = _allowed(work, state)
    if not allowed:
        return None
    budget = Budget(
        {queue: state.usage[queue] - state.quota(queue).guaranteed for queue in state.usage if queue != work.queue},
        reclaiming=within_guarantee(work, state),
        queue=work.queue,
        at_least=excess,
    )
    everyone = Candidates(allowed, state.claims, now)
    for admissible in _gentlest_first(everyone):
        if plan := _cheapest(work, state, room, everyone, admissible, budget):
            victims = tuple(everyone.running[number] for number in plan.chosen.nonzero()[0].tolist())
            after = room.copy()
            for victim in victims:
                shift(after, state.claims[victim.work.id], 1)
            if victims and (placement := place(work.gang, state.fleet, after, plan.within)):
                return Start(work, placement, victims)
    return None


def _allowed(work: Work, state: State) -> list[Running]:
    """Lower priorities of its own queue; and of queues that borrow, those too, or all if its guarantee is at stake."""
    reclaiming = within_guarantee(work, state)
    allowed: list[Running] = []
    for (queue, priority), tier in state.tiers.items():
        lower = priority < work.priority
        if (
            lower
            if queue == work.queue
            else state.usage[queue] > state.quota(queue).guaranteed and (lower or reclaiming)
        ):
            # Work of another queue that holds no GPU has borrowed nothing.
            allowed += (
                each for each in tier.values() if each.preemptible and (queue == work.queue or each.work.gang.gpus)
            )
    return allowed


def _gentlest_first(everyone: Candidates) -> Iterator[Mask]:
    """A higher priority is touched only if lower ones will not do. Bare pods are lost for good, and come last."""
    ranks = [(not each.work.requeueable, each.work.priority) for each in everyone.running]
    order = {rank: number for number, rank in enumerate(sorted(set(ranks)))}
    numbers = np.array([order[rank] for rank in ranks])
    return (numbers <= number for number in order.values())


def _cheapest(
    work: Work, state: State, room: Ints, everyone: Candidates, admissible: Mask, budget: Budget
) -> _Plan | None:
    gang, fleet = work.gang, state.fleet
    role, most = gang.main, room + everyone.freed(admissible, room.shape)
    if len(gang.roles) > 1:
        placement = place(gang, fleet, most)
        if placement is None:
            return None
        lacking = -room
        shift(lacking, claim := fleet.claim(gang, placement.nodes), 1)
        needed = np.zeros_like(room)
        shift(needed, claim, 1)
        chosen = everyone.covering(np.where(needed > 0, lacking, 0), admissible, budget)
        return None if chosen is None else _Plan(0, chosen, None)

    usable, need = fleet.usable(gang, role), fleet.layout.vector(role.request)
    level = fleet.layout.levels(gang)[fleet.layout.depth(gang)]
    slots = fleet.slots(most, role, usable)
    if slots.sum() < role.workers:
        return None
    # The domains that are nearest to fitting, and then anywhere. Spreading must be cheaper to be chosen.
    fitting = (level.totals(slots) >= role.workers).nonzero()[0] if gang.required or role.workers > 1 else np.arange(0)
    present = level.totals(fleet.slots(room, role, usable))
    nearest = fitting[np.lexsort((everyone.mean_cost(level, admissible)[fitting], -present[fitting]))]
    plans: list[_Plan] = []
    for domain in nearest:
        inside = usable & (level.domain_of == domain)
        if (chosen := everyone.cheapest(room, need, role.workers, inside, admissible, budget)) is not None:
            plans.append(_Plan(everyone.size(chosen), chosen, inside))
        if len(plans) == DOMAINS_SEARCHED:
            break
    plans.sort(key=lambda plan: everyone.cost[plan.chosen].sum())
    if (
        not gang.required
        and (chosen := everyone.cheapest(room, need, role.workers, usable, admissible, budget)) is not None
    ):
        plans.append(_Plan(everyone.size(chosen), chosen, None))
    return min(plans, key=lambda plan: plan.cost, default=None)
