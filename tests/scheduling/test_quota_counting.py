"""What a queue's quota counts when it asks for fractions of cards, or for other schedulers' pods."""

import random
from fractions import Fraction

import pytest
from msgspec.structs import replace

from controllers.api import names
from controllers.kube.objects import KubeObject, ObjectMeta
from controllers.nodes.inventory.usage import node_usage
from controllers.nvidia.names import GPU_RESOURCE
from controllers.scheduling.core.cycle import cycle
from controllers.scheduling.gpu_unit import from_core
from controllers.scheduling.teams import Teams
from controllers.util.cards import Holding
from tests.nodes.inventory.gpus import SHARED, mixed, shared, single, tenant, whole
from tests.scheduling.test_demands import LARGE, MEDIUM, SHARE, SMALL, ask, outcome, scene, sliced
from tests.support.builders import NOW

EXACT = {"count_fractions": True}
SLICE = sliced("10G")


def test_seven_slices_of_a_seventh_fill_a_limit_of_one_card_exactly():
    where = scene(mixed("a", {"1g.10gb": 14}), default={"limit": 1, **EXACT})
    said = where.decide(*(ask(f"j{n}", **SLICE) for n in range(8)))
    assert [*said.values()].count(("a",)) == 7
    assert said["team/j7"] == "needs 1/7 of a GPU; the queue default holds 1 of its limit of 1"
    where.state.finish("team/j0")
    assert (where.decide(), where.state.usage["default"]) == ({"team/j7": ("a",)}, 1)


def test_a_job_is_given_no_larger_slice_than_its_limit_covers_and_says_what_the_free_one_would_count():
    where = scene(mixed("a", {"1g.10gb": 1, "3g.40gb": 3}), default={"limit": 1, **EXACT})
    assert outcome(where, ask("first", **sliced("40G"))) == [("a", LARGE)]
    assert outcome(where, ask("small", **SLICE)) == [("a", SMALL)]
    where.state.finish("team/small")
    assert outcome(where, ask("second", **sliced("40G"))) == [("a", LARGE)]
    where.run(ask("other", queue="other", **SLICE), "a")
    late = ask("late", **SLICE)
    assert outcome(where, late) == "needs 3/7 of a GPU; the queue default holds 6/7 of its limit of 1"
    assert where.advice(late).endswith("have an operator raise the limit to 2")


@pytest.mark.parametrize(
    ("nodes", "spec", "counted"),
    [
        ([shared("a", replicas=3)], SHARE, Fraction(1, 3)),
        ([shared("a", replicas=3), whole("b", 1)], {"workers": 4}, 2),
        ([single("a", "2g.20gb", 3)], {}, Fraction(2, 7)),
        ([mixed("a", {"3g.40gb": 2})], {"gpus": 0, "resources": {LARGE: 2}}, Fraction(6, 7)),
        ([shared("a", resource=SHARED)], {"gpus": 0, "resources": {SHARED: 1}}, Fraction(1, 4)),
    ],
)
def test_a_part_counts_as_its_fraction_however_it_was_asked_for(nodes, spec, counted):
    where = scene(*nodes, default=EXACT)
    where.decide(ask(**spec))
    assert where.state.usage["default"] == counted


def test_a_gang_of_shares_that_no_limit_would_hold_is_told_how_many_workers_would_do():
    where = scene(shared("a", cards=4, replicas=3), default={"limit": 1, **EXACT})
    large = ask(workers=5, **SHARE)
    assert outcome(where, large) == "can never fit: needs 1 2/3 GPUs, and the queue default is limited to 1"
    assert where.advice(large).startswith("ask for 3 workers")


def test_a_guarantee_protects_the_shares_that_it_covers_and_takes_them_back_from_borrowers():
    where = scene(shared("a", cards=2, replicas=2), red={"guaranteed": 1, **EXACT}, blue={"guaranteed": 1, **EXACT})
    where.decide(*(ask(f"r{n}", queue="red", priority=5, **SHARE) for n in range(4)))
    assert len(where.evicted_by(ask("owed", workers=2, queue="blue", **SHARE))) == 2
    where.state.release()
    assert where.evicted_by(ask("more", queue="blue", priority=0, **SHARE)) is None
    assert where.evicted_by(ask("urgent", priority=9, **SHARE)) is None
    assert (where.state.usage["red"], where.state.usage["blue"]) == (1, 1)


def held_by_teams(where, **queues):
    teams = Teams()
    teams.update({name: KubeObject(ObjectMeta(name, labels={names.QUEUE: queue})) for name, queue in queues.items()})
    where.state.count_foreign(teams.foreign(where.state.fleet.foreign_pods))
    return where.state.foreign


@pytest.mark.parametrize(
    ("asks", "counted"),
    [({}, 0), ({"count_foreign_pods": True}, 2), ({"count_foreign_pods": True, **EXACT}, Fraction(9, 4))],
)
def test_what_a_team_holds_through_other_schedulers_is_known_and_counts_where_its_queue_asks(asks, counted):
    theirs = tenant("notebook", {GPU_RESOURCE: 2})
    stranger = replace(theirs, metadata=replace(theirs.metadata, namespace="other"))
    usages = node_usage(whole("a", 8), [theirs, stranger]), node_usage(shared("b"), [tenant("s", {GPU_RESOURCE: 1})])
    where = scene(*usages, red=asks)
    assert held_by_teams(where, team="red") == {"red": Holding(Fraction(9, 4), 2)}
    assert where.state.usage["red"] == counted
    assert (held_by_teams(where), where.state.usage["red"]) == ({}, 0)


def test_other_schedulers_pods_hold_a_job_back_and_are_never_its_victims():
    where = scene(
        node_usage(whole("a", 8), [tenant("notebook", {GPU_RESOURCE: 3})]), red={"limit": 4, "count_foreign_pods": True}
    )
    held_by_teams(where, team="red")
    large = ask("large", gpus=2, queue="red", priority=9, waited=10**6)
    said = where.decide(large, ask("small", queue="red"))
    assert said == {
        "team/large": "needs 2 GPUs; the queue red holds 4 of its limit of 4, 3 of them through other schedulers",
        "team/small": ("a",),
    }
    assert where.advice(large).startswith("have the team's pods that gpucloud did not schedule stopped")
    assert where.evicted_by(ask("urgent", queue="red", priority=1)) == ["team/small"]


# What one unit of each resource is on each node of the fleet below, written out and not worked out.
PARTS = {
    ("cards", GPU_RESOURCE): 1,
    ("thirds", GPU_RESOURCE): Fraction(1, 3),
    ("tenths", SHARED): Fraction(1, 10),
    ("sevenths", GPU_RESOURCE): Fraction(1, 7),
    ("mixed", SMALL): Fraction(1, 7),
    ("mixed", MEDIUM): Fraction(2, 7),
    ("mixed", LARGE): Fraction(3, 7),
}
SPECS = [SHARE, SHARE, SLICE, SLICE, sliced("20G"), sliced("40G"), {}, {"sharing": "exclusive"}]


def true_charge(running):
    resources = [*map(from_core, running.resources)] or [GPU_RESOURCE] * len(running.nodes)
    return sum(PARTS[each] for each in zip(running.nodes, resources, strict=True))


@pytest.mark.parametrize("seed", range(12))
def test_through_any_history_a_quota_is_exact_and_neither_a_limit_nor_a_guarantee_is_broken(seed):
    chance = random.Random(seed)
    limits = {name: chance.randint(1, 4) for name in ("red", "blue", "green")}
    guarantees = {name: chance.randint(0, min(2, limit)) for name, limit in limits.items()}
    where = scene(
        whole("cards", 1),
        shared("thirds", replicas=3),
        shared("tenths", replicas=10, resource=SHARED),
        single("sevenths", "1g.10gb", 7),
        mixed("mixed", {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}),
        **{
            name: {"limit": limits[name], "guaranteed": guarantees[name], "count_foreign_pods": True, **EXACT}
            for name in limits
        },
    )
    state = where.state
    foreign = {"red": Fraction(chance.randint(0, 5), 6), "blue": 0, "green": 0}
    state.count_foreign({queue: Holding(cards, 0) for queue, cards in foreign.items()})

    def held(queue):
        return foreign[queue] + sum(
            true_charge(each) for each in state.running.values() if each.workload.queue == queue
        )

    preempted = 0
    for step in range(40):
        if state.running and chance.random() < 0.25:
            state.finish(chance.choice(sorted(state.running)))
        for stale in sorted(state.waiting(), key=lambda each: each.id)[3:]:
            state.withdraw(stale)
        spec = {"queue": chance.choice([*limits]), "priority": chance.randint(0, 3), "workers": chance.randint(1, 3)}
        before = {queue: held(queue) for queue in limits}
        state.submit(ask(f"j{step:02}", **spec, **chance.choice(SPECS)))
        admissions = cycle(state, NOW).admissions
        for start in admissions:
            queue = start.workload.queue
            charge = true_charge(state.settle(start.workload.id))
            lost = sorted(start.victims, key=true_charge)
            for victim in (each for each in lost if each.workload.queue != queue):
                theirs = victim.workload.queue
                assert before[theirs] > guarantees[theirs]
                before[theirs] -= true_charge(victim)
                if before[theirs] < guarantees[theirs] or victim.workload.priority >= start.workload.priority:
                    assert before[queue] + charge <= guarantees[queue]
            before[queue] += charge - sum(true_charge(each) for each in lost if each.workload.queue == queue)
            preempted += len(lost)
        state.release()
        assert {queue: state.usage[queue] for queue in limits} == {queue: held(queue) for queue in limits} == before
        assert all(held(queue) <= limit for queue, limit in limits.items())
    assert preempted
    for identity in [*state.running]:
        state.finish(identity)
    assert {queue: state.usage[queue] for queue in limits} == foreign
