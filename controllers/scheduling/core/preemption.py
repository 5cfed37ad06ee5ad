"""Preemption: which workloads a gang may evict, and whether that lets it run.

Nobody is evicted unless the whole gang can then be placed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from controllers.scheduling.core.fleet import Fleet, fits
from controllers.scheduling.core.layout import Mask
from controllers.scheduling.core.model import Admission, Gang, PodSetInfo, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.placement import place
from controllers.scheduling.core.queues import within_guarantee
from controllers.scheduling.core.reprieve import place_without, victims_for
from controllers.scheduling.core.service import protected_until, unsaved
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.topology import Ints
from controllers.scheduling.core.victims import Candidates, PreemptionBudget
from controllers.util.cards import GpuCount

DOMAINS_SEARCHED = 8
SPREAD_SAVING = 2.0  # a gang is spread, with no fewer GPUs as victims, only if one domain would lose this much more


@dataclass(frozen=True)
class _Plan:
    cost: float
    chosen: Mask
    within: Mask | None


# The candidates, and ever larger sets of them, for each queue, priority and whether it is reclaiming.
CandidateCache = dict[tuple[str, int, bool], tuple[Candidates, list[Mask]] | None]


def preempt(
    workload: WorkloadInfo,
    state: SchedulingState,
    available: Ints,
    excess: GpuCount,
    now: float,
    known: CandidateCache | None = None,
    fleet: Fleet | None = None,
) -> Admission | None:
    """An admission of the workload with its victims, or None if no allowed set of victims makes room.

    `available` includes what stopping pods will free. `excess` is how far it would pass its queue's limit.
    `known` caches the candidates between calls, and is valid for as long as nothing starts or ends.
    `fleet` is the state's own, under the workload's ceiling.
    """
    known = {} if known is None else known
    reclaiming = within_guarantee(workload, state)
    borrowed = {queue: state.borrowed(queue) for queue in state.usage}
    if (key := (workload.queue, workload.priority, reclaiming)) not in known:
        allowed = list(allowed_victims(workload, state, reclaiming, now))
        known[key] = (
            (
                priced(allowed, state, now),
                _gentlest_first(allowed, workload, reclaiming, borrowed, state.charges),
            )
            if allowed
            else None
        )
    if (found := known[key]) is None:
        return None
    candidates, tiers = found
    budget = candidates.budget(borrowed, reclaiming, workload.queue, at_least=excess)
    unused = state.quota(workload.queue).guaranteed - state.unbooked(workload.queue)
    kept = state.within(workload, unused) if reclaiming else workload  # it reclaims no larger part than it is owed
    admission = cheapest_admission(kept, fleet or state.fleet, available, candidates, tiers, budget)
    return admission and replace(admission, workload=workload)


def priced(allowed: Sequence[RunningWorkload], state: SchedulingState, now: float) -> Candidates:
    """The candidates, each at the cost of the work that it would lose now."""
    seconds = np.array([unsaved(each, state, now) for each in allowed])
    return Candidates(allowed, state.footprints, state.charges, seconds)


def cheapest_admission(
    workload: WorkloadInfo,
    fleet: Fleet,
    available: Ints,
    candidates: Candidates,
    tiers: Sequence[Mask],
    budget: PreemptionBudget,
) -> Admission | None:
    """An admission with the cheapest victims of the first tier that has enough."""
    if workload.gang.main.requirements.kind:
        if forms := fleet.layout.forms(workload.gang):
            tried = (replace(workload, gang=form) for form in forms)
            admissions = (cheapest_admission(each, fleet, available, candidates, tiers, budget) for each in tried)
            return next((replace(admission, workload=workload) for admission in admissions if admission), None)
        if not fleet.layout.is_certain(workload.gang.main.requirements):
            return None
    if fleet.is_filtered(workload.gang):
        fleet = fleet.without()

    def plan(tier: int) -> _Plan | None:
        search = _cheapest_filtered if fleet.is_filtered(workload.gang) else _cheapest
        return search(workload.gang, fleet, available, candidates, tiers[tier], budget)

    best = plan(-1)
    low = 0
    high = len(tiers) - 1
    while best and low < high:
        middle = (low + high) // 2
        best, low, high = (gentler, low, middle) if (gentler := plan(middle)) else (best, middle + 1, high)
    if best is None or not best.chosen.any():
        return None
    placement = place_without(workload.gang, fleet, available, candidates, best.chosen, best.within)
    return Admission(workload, placement, candidates.among(best.chosen)) if placement else None


def allowed_victims(
    workload: WorkloadInfo, state: SchedulingState, reclaiming: bool, now: float
) -> Iterator[RunningWorkload]:
    """The candidates: lower priorities in the workload's own queue and in queues that borrow.

    A workload that is reclaiming its queue's guarantee may take any priority from queues that borrow. Work that its
    queue's bookings wholly cover has borrowed nothing. Work within its minimum run time is left alone.
    """
    allowed = (each for each in _by_queue(workload, state, reclaiming) if protected_until(each, state) <= now)
    if not state.covered:
        return allowed
    return (
        each
        for each in allowed
        if each.workload.queue == workload.queue
        or not 0 < state.covered.get(each.workload.id, 0) >= each.workload.gang.gpus
    )


def _by_queue(workload: WorkloadInfo, state: SchedulingState, reclaiming: bool) -> Iterator[RunningWorkload]:
    for (queue, priority), tier in state.tiers.items():
        lower = priority < workload.priority
        if queue == workload.queue and lower:
            yield from (each for each in tier.values() if each.preemptible)
        elif queue != workload.queue and (lower or reclaiming):
            # Work that holds no GPU has borrowed nothing. No guarantee covers shares and slices that do not count.
            if state.borrowed(queue):
                yield from (
                    each
                    for key, each in tier.items()
                    if each.preemptible and (each.workload.gang.main.gpus or state.charges[key])
                )
            elif state.parted[queue]:
                yield from (each for each in tier.values() if each.preemptible and each.workload.gang.main.parts)


def _gentlest_first(
    allowed: list[RunningWorkload],
    workload: WorkloadInfo,
    reclaiming: bool,
    borrowed: Mapping[str, GpuCount],
    charges: Mapping[str, GpuCount],
) -> list[Mask]:
    """Ever larger sets of candidates, so that a higher priority is touched only if lower ones will not do.

    Bare pods are lost for good, so they come last. A queue within its guarantee takes from borrowers before it takes
    from itself, because its own victim would only reclaim. It takes gangs that are wholly borrowed before one that
    reaches into its queue's guarantee.
    """

    def rank(victim: WorkloadInfo) -> tuple[bool, bool, bool, int]:
        own = victim.queue == workload.queue
        straddles = not own and charges[victim.id] > borrowed[victim.queue]
        return not victim.requeueable, reclaiming and own, straddles, victim.priority

    return nested_sets([rank(each.workload) for each in allowed])


def nested_sets(ranks: Sequence[tuple[int, ...]]) -> list[Mask]:
    """For each distinct rank in ascending order, the candidates that have it or a lower one."""
    order = {rank: number for number, rank in enumerate(sorted(set(ranks)))}
    numbers = np.array([order[rank] for rank in ranks])
    return [numbers <= number for number in order.values()]


def _cheapest_filtered(
    gang: Gang, fleet: Fleet, available: Ints, candidates: Candidates, admissible: Mask, budget: PreemptionBudget
) -> _Plan | None:
    """Victims for a gang that the filters affect. The search by room is exact where it applies, so it is first."""
    plan = None if fleet.is_coupled(gang) else _cheapest(gang, fleet, available, candidates, admissible, budget)
    if plan and place_without(gang, fleet, available, candidates, plan.chosen, plan.within):
        return plan
    chosen = victims_for(gang, fleet, available, candidates, admissible, budget)
    return None if chosen is None else _Plan(candidates.price(chosen), chosen, None)


def _cheapest(
    gang: Gang, fleet: Fleet, available: Ints, candidates: Candidates, admissible: Mask, budget: PreemptionBudget
) -> _Plan | None:
    if len(gang.pod_sets) == 1:
        return _cheapest_for(gang, gang.main, fleet, available, candidates, admissible, budget)
    placement = place(gang, fleet, available + candidates.freed(admissible, available.shape))
    if placement is None:
        return None
    # Room for one pod set is often room for all. Failing that, clear the nodes that it would get with everybody gone.
    tried = (
        _cheapest_for(gang, pod_set, fleet, available, candidates, admissible, budget) for pod_set in gang.pod_sets
    )
    plans = [
        p for p in tried if p and place(gang, fleet, available + candidates.freed(p.chosen, available.shape), p.within)
    ]
    if (chosen := candidates.covering(fleet.lacking(gang, placement.nodes, available), admissible, budget)) is not None:
        plans.append(_Plan(candidates.price(chosen), chosen, None))
    return min(plans, key=lambda plan: plan.cost, default=None)


def _cheapest_for(
    gang: Gang,
    pod_set: PodSetInfo,
    fleet: Fleet,
    available: Ints,
    candidates: Candidates,
    admissible: Mask,
    budget: PreemptionBudget,
) -> _Plan | None:
    if pod_set.requirements.kind:
        available = fleet.layout.seen(available, pod_set)
        candidates = candidates.seen(fleet.layout.offered(pod_set.requirements))
    most = available + candidates.freed(admissible, available.shape)
    usable = fleet.usable(gang, pod_set)
    need = fleet.layout.vector(pod_set.request)
    level = fleet.layout.levels(gang)[fleet.layout.depth(gang)]
    slots = fleet.capacity(gang, pod_set, most, usable)
    if slots.sum() < pod_set.workers:
        return None
    if fleet.is_filtered(gang) or fleet.ceiling is not None:
        # What the filters and the ceiling allow is searched as one more resource, in the row that no node has.
        available = available.copy()
        need = need.copy()
        available[-1] = slots
        need[-1] = 1
    # The domains that are nearest to fitting, and then anywhere. Spreading must be cheaper to be chosen.
    fitting = (
        (level.totals(slots) >= pod_set.workers).nonzero()[0] if gang.required or pod_set.workers > 1 else np.arange(0)
    )
    present = level.totals(fits(available, need) * usable)
    nearest = fitting[np.lexsort((candidates.mean_cost(level, admissible)[fitting], -present[fitting]))]
    plans: list[_Plan] = []
    for domain in nearest if gang.required else nearest[:DOMAINS_SEARCHED]:
        inside = level.domain_of == domain
        if (
            chosen := candidates.cheapest(available, need, pod_set.workers, usable & inside, admissible, budget)
        ) is not None:
            plans.append(_Plan(candidates.price(chosen), chosen, inside))
        if len(plans) == DOMAINS_SEARCHED:
            break
    best = min(plans, key=lambda plan: plan.cost, default=None)
    chosen = (
        None if gang.required else candidates.cheapest(available, need, pod_set.workers, usable, admissible, budget)
    )
    if chosen is None:
        return best
    spread = _Plan(candidates.price(chosen), chosen, None)
    if best is None:
        return spread
    saving = 1 if candidates.size(chosen) < candidates.size(best.chosen) else SPREAD_SAVING
    return spread if spread.cost * saving < best.cost else best
