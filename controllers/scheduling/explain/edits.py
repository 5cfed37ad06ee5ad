"""Changes to a gang's own spec that would let it be placed on a fleet."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.layout import MAX_AMOUNT, is_in_bytes
from controllers.scheduling.core.model import Gang, PodSetInfo, WorkloadInfo
from controllers.scheduling.core.placement import place
from controllers.scheduling.explain.fragmentation import scattered
from controllers.scheduling.explain.remedies import AllowSpread, AskLess, FewerWorkers, SmallerWorkers, asking
from controllers.scheduling.explain.shortfall import most_workers, shortages
from controllers.util.cards import GpuCount

MIB = 2**20
GIB = 2**30


def reshapings(workload: WorkloadInfo, fleet: Fleet) -> Iterator[AllowSpread | AskLess | SmallerWorkers]:
    """The edits that would let the gang be placed and keep all its GPUs."""
    gang = workload.gang
    if gang.required and place(AllowSpread().edit(workload).gang, fleet):
        yield AllowSpread()
    if len(gang.pod_sets) > 1:
        return
    lighter = (_lighter(form, fleet) for form in fleet.layout.forms(gang) or [gang])
    if less := next((each for each in lighter if each and place(each.edit(workload).gang, fleet)), None):
        yield less
    if scattered(worker := gang.main, fleet, fleet.usable(gang, worker)):
        for gpus in (each for each in range(worker.gpus // 2, 0, -1) if worker.gpus % each == 0):
            smaller = SmallerWorkers(worker.need._replace(workers=worker.workers * worker.gpus // gpus, gpus=gpus))
            if place(smaller.edit(workload).gang, fleet):
                yield smaller
                return


def fewer_workers(workload: WorkloadInfo, fleet: Fleet, part: GpuCount = 1) -> FewerWorkers | None:
    """The edit to the most workers that could be placed, and that are at most this part of the gang."""
    gang = workload.gang
    if len(gang.pod_sets) > 1:
        return None
    most = min(gang.workers - 1, int(part * gang.workers))
    most = max(_most_placed(form, fleet, most) for form in fleet.layout.forms(gang) or [gang]) if most > 0 else 0
    return FewerWorkers(most) if most else None


def _most_placed(gang: Gang, fleet: Fleet, most: int) -> int:
    most = min(most, most_workers(gang, fleet.layout, fleet.capacity(gang, gang.main, fleet.free)))
    if not gang.constrained:
        return most
    sizes = range(1, most + 1)
    return bisect_left(sizes, True, key=lambda n: not place(_only(gang, replace(gang.main, workers=n)), fleet))


def _lighter(gang: Gang, fleet: Fleet) -> AskLess | None:
    """The edit to the largest round amounts of the short resources with which every worker would have room."""
    worker = gang.main
    usable = fleet.usable(gang, gang.main)
    short = [each for each in shortages(worker, fleet.layout, fleet.free, usable) if each.resource != "pods"]
    amounts = {each.resource: 0 for each in short}

    def fit(tried: dict[str, int]) -> bool:
        lighter = asking(worker, amounts | tried)
        slots = fleet.capacity(_only(gang, lighter), lighter, fleet.free, usable)
        return most_workers(gang, fleet.layout, slots) >= worker.workers

    def most(resource: str, need: int) -> int:
        for step in _steps(resource):
            sizes = range(step, min(need, MAX_AMOUNT), step)
            if found := bisect_left(sizes, True, key=lambda units: not fit({resource: units})):
                return found * step
        return 0

    if not short or not fit({}):
        return None
    for each in short:
        amounts[each.resource] = each.need if fit({each.resource: each.need}) else most(each.resource, each.need)
    less = tuple((each.resource, amounts[each.resource]) for each in short if amounts[each.resource] < each.need)
    return AskLess(less) if less and all(amounts.values()) else None


def _steps(resource: str) -> tuple[int, ...]:
    """The units to which a suggested amount of this resource is rounded, coarsest first."""
    return (1000, 100) if resource == "cpu" else (GIB, MIB) if is_in_bytes(resource) else (1,)


def _only(gang: Gang, pod_set: PodSetInfo) -> Gang:
    return replace(gang, pod_sets=(pod_set,))
