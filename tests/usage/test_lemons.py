"""Which machines are ranked for failing jobs, and above all which are not."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from controllers.api import names
from controllers.jobs import status as steps
from controllers.jobs.status import EndReason
from controllers.usage.accounting import DAY
from controllers.usage.exposure import size_class
from controllers.usage.lemons import WINDOW_DAYS, rank
from dashboard.health.lemons import ranking_row
from dashboard.models import Loss, NodeWork
from tests.usage.fleet_history import History, draw
from tests.usage.world import World

DAYS = range(10)


def ranked(history):
    return [each.node for each in rank(history.failures, history.work, history.models).lemons]


@pytest.fixture
def fleet():
    """Sixteen alike machines, on each of which one job has succeeded every day."""
    history = History(16)
    for day in DAYS:
        for node in history.models:
            history.ran(f"team/ok-{day}-{node}", day * DAY, [node])
    return history


def test_a_machine_that_fails_several_peoples_jobs_is_ranked_with_the_figures(fleet):
    for day in DAYS:
        fleet.ran(f"team/j{day}", day * DAY, ["n3"], failed=True, source=f"person{day % 2}")
    (lemon,) = rank(fleet.failures, fleet.work, fleet.models).lemons
    assert (lemon.node, lemon.observed, lemon.repeats) == ("n3", 10, ())
    assert lemon.expected == pytest.approx(10 * 2 / 17)
    assert lemon.chance == pytest.approx(16 * (2 / 17) ** 10)


@pytest.mark.parametrize(
    "failure",
    [
        lambda day: {"job": "team/one-job", "at": day * DAY, "source": f"image{day}"},
        lambda day: {"job": f"team/j{day}", "at": day * DAY, "source": "one person"},
        lambda day: {"job": f"alone{day}/j", "at": day * DAY, "source": f"person{day}"},
        lambda day: {"job": f"team/j{day}", "at": day, "source": f"person{day}"},
    ],
    ids=["one job", "one person", "teams that run nowhere else", "one moment"],
)
def test_failures_that_have_another_explanation_rank_nobody(fleet, failure):
    for day in DAYS:
        fleet.ran(**failure(day), nodes=["n3"], failed=True)
    assert ranked(fleet) == []


def test_a_machines_own_faults_count_although_they_stop_one_persons_job(fleet):
    for day in DAYS:
        fleet.ran("team/long", day * DAY, ["n3"], failed=True, source="ada", culprits=("n3",), by_machine=True)
    assert ranked(fleet) == ["n3"]


@pytest.mark.parametrize("more", [{"seconds": 0.0}, {"seconds": 60_000.0}], ids=["starts", "hours"])
def test_a_machine_may_fail_more_jobs_if_it_runs_more(fleet, more):
    for day in DAYS:
        for number in range(1 if more["seconds"] else 100):
            fleet.ran(f"team/busy-{day}-{number}", day * DAY, ["n3"], **more)
        fleet.ran(f"team/j{day}", day * DAY, ["n3"], failed=True, source=f"person{day}")
    assert ranked(fleet) == []


def test_a_machine_is_compared_only_with_its_own_model(fleet):
    fleet.models["n3"] = "the only one of its kind"
    for day in DAYS:
        fleet.ran(f"team/j{day}", day * DAY, ["n3"], failed=True, source=f"person{day}")
    assert ranked(fleet) == []


def gangs(partner, **details):
    history = History(16)
    for day in DAYS:
        for at in range(0, 16, 2):
            history.ran(f"team/ok-{day}-{at}", day * DAY, [f"n{at}", f"n{at + 1}"])
        history.ran(f"team/j{day}", day * DAY, ["n3", partner(day)], failed=True, source=f"person{day}", **details)
    return rank(history.failures, history.work, history.models).lemons


def test_the_neighbour_that_shares_most_of_a_lemons_gangs_is_not_ranked():
    assert [(each.node, each.alongside) for each in gangs(lambda day: "n2" if day else "n4")] == [("n3", ())]


def test_machines_that_always_failed_together_are_one_entry_unless_the_culprit_is_known():
    assert [(each.node, each.alongside) for each in gangs(lambda _: "n2")] == [("n2", ("n3",))]
    assert [(each.node, each.alongside) for each in gangs(lambda _: "n2", culprits=("n3",))] == [("n3", ())]


def test_gangs_are_compared_with_gangs_of_about_their_size():
    assert [size_class(nodes) for nodes in (1, 2, 4, 5, 16, 17, 64, 65)] == [0, 1, 1, 2, 2, 3, 3, 4]


def test_fleets_of_alike_machines_rank_nobody():
    assert [name for seed in range(20) for name in ranked(draw(seed, 32)[0])] == []


def test_planted_lemons_are_found_and_nobody_else():
    found = 0
    for seed in range(10):
        history, bad = draw(seed, 64, lemons=2, fails=0.75)
        assert set(ranked(history)) <= bad
        found += len(ranked(history))
    assert found >= 14


@pytest.fixture
def world(db, monkeypatch):
    world = World(monkeypatch)
    world.add(*"abcdefgh")
    return world


def play_days(world, stop):
    """On each of six days every node runs a job, and `stop` ends that of node a."""
    for day in range(6):
        for node in "abcdefgh":
            world.run(f"{node}{day}", node)
        job = world.job(f"a{day}")
        metadata = replace(job.metadata, annotations={names.SUBMITTED_BY: f"person{day}"})
        world.cluster.jobs.store.put(replace(job, metadata=metadata))
        world.wait(60)
        stop(f"a{day}")
        for node in "bcdefgh":
            world.end(f"{node}{day}", EndReason.SUCCEEDED)
        world.wait(90)
        world.now += DAY
    return ranking_row(world.cluster, world.now)


def test_the_ledger_gives_the_evidence_and_no_line_of_a_log(world):
    def fail(name):
        job = world.job(name)
        ending = steps.AttemptEnd(EndReason.WORKER_FAILED, "worker 0 exited with 1", output="the secret")
        world.cluster.jobs.store.put(replace(job, status=steps.ended(job, ending, world.now)))
        assert "the secret" in world.job(name).status.attempt.message
        world.cancel(name)

    row = play_days(world, fail)
    (lemon,) = row.machines
    assert (row.compared, lemon.node, lemon.observed, lemon.expected) == (8, "a", 6, pytest.approx(6 / 8, abs=0.02))
    assert [(each.job, each.message) for each in lemon.failures[:1]] == [("team/a5", "worker 0 exited with 1")]
    assert "secret" not in json.dumps(msgspec.to_builtins(row))
    assert {(each.starts, round(each.seconds)) for each in NodeWork.objects.all()} == {(1, 60)}

    world.now += WINDOW_DAYS * DAY
    world.wait(30)
    assert (ranking_row(world.cluster, world.now).attempts, NodeWork.objects.count()) == (0, 0)


@pytest.mark.parametrize("reason", [EndReason.PREEMPTED, EndReason.WORKER_LOST, None])
def test_preemptions_drains_and_cancellations_are_no_failures(world, reason):
    row = play_days(world, lambda name: world.end(name, reason) if reason else world.cancel(name))
    assert (row.attempts, row.machines) == (0, [])


def test_a_stalled_job_that_is_cancelled_counts_against_no_machine(world):
    row = play_days(world, lambda name: (world.stall(name), world.cancel(name)))
    assert (row.attempts, row.machines) == (0, [])


def test_a_gangs_failure_is_put_down_to_the_node_that_fell_silent(world):
    world.run("train", "a", "b")
    world.wait(35)
    world.mark("b", "Dead")
    world.end("train", EndReason.NODE_LOST)
    world.wait(90)
    assert [(each.nodes.split(), each.culprits) for each in Loss.objects.all()] == [(["a", "b"], "b")]


def test_a_gangs_failure_is_put_down_to_the_node_whose_repair_explains_it(world):
    def break_node(name):
        world.end(name, EndReason.SUCCEEDED)
        world.run(f"gang-{name}", "a", "b")
        for pair in ("cd", "ef", "gh"):
            world.run(f"{pair}-{name}", *pair)
        world.wait(35)
        world.condemn("a")
        world.end(f"gang-{name}", EndReason.NODE_LOST)
        for pair in ("cd", "ef", "gh"):
            world.end(f"{pair}-{name}", EndReason.SUCCEEDED)

    (lemon,) = play_days(world, break_node).machines
    assert (lemon.node, lemon.alongside, {each.culprit for each in lemon.failures}) == ("a", [], {True})
