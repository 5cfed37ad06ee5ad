"""What reservations promise, checked by plain arithmetic on random clusters.

`python -m tests.scheduling.test_reservation_properties N` tries N other clusters.
"""

import sys
from collections import Counter
from unittest import mock

import pytest

from controllers.scheduling.bookings import allotment, supply
from controllers.scheduling.core import access, notices
from tests.scheduling.reserved_world import CARDS, FAILURES, GRACES, RESERVING, TICK, World

# In 333, a queue that partly borrows runs on a wholly and a partly reserved node. In 3227 and 3744, room elsewhere that
# the gang could have used is taken at the last moment. In 3859, two reservations of one node start 20 s apart.
SEEDS = (*range(30), 333, 3227, 3744, 3859)
OTHERS = 4000  # the first seed of a longer run


def overlapping(world, held):
    others = (each for each in world.held.values() if each is not held)
    return [each for each in others if each.start < held.end and held.start < each.end]


def holds_only_gpus_that_exist(world, held, seen):
    assert held.nodes.total() <= held.gpus
    assert not held.one_rack or len({node[0] for node in held.nodes}) <= 1, "in two racks"
    for node, gpus in held.nodes.items():
        assert world.nodes[node] not in FAILURES, "holds a failed node"
        assert gpus + sum(each.nodes[node] for each in overlapping(world, held)) <= CARDS, "granted twice"
    seen["replaced"] += held.nodes.total() == held.gpus and any(world.nodes[node] in FAILURES for node in held.left)


def is_short_only_without_capacity(world, held, seen):
    if held.nodes.total() == held.gpus:
        return
    seen["short"] += 1

    def may_stay(job):
        borrows = job.info.queue == "default" and job.info.requeueable
        return not (borrows or job.info.queue == held.queue or job.limit + job.info.grace <= held.start)

    taken = sum((each.nodes for each in overlapping(world, held)), world.gpus_of(may_stay))
    usable = Counter()
    for node in (node for node, why in world.nodes.items() if not why):
        usable[node[0] if held.one_rack else ""] += max(0, CARDS - taken[node])
    assert held.nodes.total() >= max(usable.values(), default=0), "short while capacity exists"


def serves_its_queue(world, held, seen):
    """The oldest job of the queue does not wait if it fits what the queue leaves unused."""
    waiting = [job for job in world.waiting.values() if job.info.queue == held.queue and job.asked <= world.now]
    if not (waiting and held.start <= world.now) or world.awaiting_pods & {job.info.id for job in waiting}:
        return
    gang = min(waiting, key=lambda job: (job.info.created, job.info.id)).info.gang
    unused = held.nodes - world.gpus_of(lambda job: job.info.queue == held.queue)
    slots = sum(gpus // gang.main.gpus for node, gpus in unused.items() if not world.nodes[node])
    assert slots < gang.workers, "its queue waits for reserved GPUs"


def is_clear_at_its_start(world, held, seen):
    """A gang of the reserved size that has waited long enough has its GPUs, with every other pod gone from them."""
    gang = (world.waiting | world.running).get(f"gang-{held.queue}")
    if not (gang and world.only_gangs and world.now == held.start):
        return
    in_time = max(gang.asked, held.since + TICK) <= held.start - max(GRACES)
    whole = held.nodes.total() == held.gpus and sum(gpus < CARDS for gpus in held.nodes.values()) <= 1
    handed_over = any(held.start - max(GRACES) < end <= held.start for end in world.ends)
    # The scheduler waits for pods that are stopping for some other reason, rather than evict more.
    by_chance = any(job.evicted_for != gang.info.id and held.nodes.keys() & set(job.nodes) for job, _ in world.stopping)
    if in_time and whole and not (handed_over or by_chance):
        seen["starts"] += gang.since == world.now
        assert gang.nodes, "late: the gang waits"
        used = sum((job.gpus for job, _ in world.stopping), world.gpus_of(lambda job: True))
        assert gang.since < world.now or all(used[node] <= CARDS for node in gang.nodes), "late: pods are stopping"


def evicts_only_when_it_has_to(world, eviction, seen):
    victim, claimant = eviction.victim, eviction.claimant
    assert victim.info.queue != "safe", "evicted within its guarantee"
    if claimant.queue not in RESERVING:
        owners = (each for each in world.held.values() if each.queue == victim.info.queue and each.start <= world.now)
        alone = not world.gpus_of(lambda job: job.info.queue == victim.info.queue)
        assert not (alone and any(victim.gpus <= each.nodes for each in owners)), "evicted from its own reservation"
        return
    held = world.held[f"for-{claimant.queue}"]
    seen["notices" if world.now < held.start else "taken back"] += 1
    assert victim.info.requeueable, "evicted for good"
    assert world.now >= held.start - victim.info.grace, "evicted early"
    assert victim.limit + victim.info.grace > held.start, "evicted though it would have ended"
    assert held.nodes.keys() & set(victim.nodes), "evicted from other GPUs"


RULES = {
    "settled": (holds_only_gpus_that_exist, is_short_only_without_capacity),
    "rested": (serves_its_queue, is_clear_at_its_start),
}


def check(seeds):
    """Returns how often each thing that matters came about."""
    seen = Counter()
    for seed in seeds:
        world = World(seed)
        try:
            for step in world.ticks():
                for rule in RULES.get(step, ()):
                    for held in world.held.values():
                        rule(world, held, seen)
                for eviction in world.evictions * (step == "decided"):
                    evicts_only_when_it_has_to(world, eviction, seen)
        except AssertionError as error:
            error.add_note(f"seed {seed}, at {world.now} s")
            raise
    return seen


def test_a_reservation_is_never_short_while_capacity_exists_and_evicts_nobody_before_it_has_to():
    seen = check(SEEDS)
    assert min(seen[each] for each in ("replaced", "short", "starts", "notices", "taken back")) >= 3, seen


@pytest.mark.parametrize(
    ("module", "name", "broken", "complaint"),
    [
        (allotment, "mend", lambda found, thorough: found.held, "short while capacity exists"),
        (supply, "_IN_DOUBT", FAILURES, "holds a failed node"),
        (notices, "LEAD_SECONDS", 30, "evicted early"),
        (notices, "LEAD_SECONDS", -30, "late"),
        (access, "may_be_lent", lambda workload, state: True, "evicted (within its guarantee|for good)"),
    ],
)
def test_the_properties_fail_when_a_rule_is_broken(module, name, broken, complaint):
    with mock.patch.object(module, name, broken), pytest.raises(AssertionError, match=complaint):
        check(SEEDS)


def main():
    seen = Counter()
    for seed in range(OTHERS, OTHERS + int(sys.argv[1])):
        try:
            seen += check([seed])
        except AssertionError as error:
            seen["failed"] += 1
            print(error, *error.__notes__, sep="; ", flush=True)
    print(dict(seen))
    return bool(seen["failed"])


if __name__ == "__main__":
    sys.exit(main())
