from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.cli import replay as command
from controllers.scheduling.replay.nodes import ListedNode
from controllers.scheduling.replay.policies import POLICIES
from controllers.scheduling.replay.run import replay
from controllers.scheduling.replay.trace import TraceJob
from tests.support.builders import gang


def node(name, domain="", model=""):
    return ListedNode(name, 8, model, 64_000, 2**18, domain)


def waits(outcome):
    return {each.job.name: each.wait for each in outcome.placed}


BLOCKED = [
    TraceJob("half", gang(1, 4), 1000, 100),
    TraceJob("whole", gang(1, 8), 1010, 100),
    TraceJob("small", gang(1, 2), 1020, 40),
]


def test_the_command_offers_every_policy():
    assert tuple(POLICIES) == command.POLICIES


def test_first_free_lets_nothing_pass_a_job_that_waits():
    assert waits(replay([node("a")], BLOCKED, "first-free")) == {"half": 0, "whole": 90, "small": 180}


def test_the_default_policy_fills_the_gap_and_the_figures_follow():
    assert replay([node("a")], BLOCKED).figures() == {
        "policy": "default",
        "jobs": 3,
        "placed": 3,
        "neverFit": 0,
        "cancelled": 0,
        "gpuAllocationPercent": 100 * (400 + 800 + 80) / (8 * 200),
        "strandedGpus": 0,
        "meanWaitSeconds": 30,
        "p95WaitSeconds": 90,
        "meanWaitSecondsByGpus": {"2": 0, "4": 0, "8": 90},
        "meanWaitSecondsByTeam": {"default": 30},
        "spreadGangs": 0,
        "preemptions": 0,
        "lostGpuTimePercent": 0,
    }


@pytest.mark.parametrize("policy", POLICIES)
def test_jobs_run_in_the_order_of_their_times_and_then_of_the_file(policy):
    jobs = [TraceJob("late", gang(1, 8), 5, 10), *(TraceJob(f"job-{n}", gang(1, 8), 0, 10) for n in range(11, 0, -1))]
    assert list(waits(replay([node("a")], jobs, policy))) == [job.name for job in (*jobs[1:], jobs[0])]


@pytest.mark.parametrize("fill", [False, True])
@pytest.mark.parametrize("policy", POLICIES)
def test_a_job_that_can_never_fit_is_left_out_and_blocks_nobody(policy, fill):
    outcome = replay(
        [node("a")], [TraceJob("vast", gang(10**15, 8), 0, 10), TraceJob("fine", gang(1), 1, 10)], policy, fill=fill
    )
    assert waits(outcome) == {"fine": 0}
    assert outcome.warnings()[0].startswith("1 job left out; the first is vast: can never fit")


@pytest.mark.parametrize("policy", POLICIES)
def test_in_a_fill_nothing_ends_and_what_finds_no_room_is_passed_over(policy):
    outcome = replay([node("a")], BLOCKED, policy, fill=True)
    assert (waits(outcome), outcome.allocation_percent) == ({"half": 0, "small": 0}, 75)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_job_gets_only_a_model_that_it_names(policy):
    nodes = [node("a", model="T4"), node("b", model="V100M32")]
    (placed,) = replay(nodes, [TraceJob("picky", gang(1, model="V100M16|V100M32"))], policy).placed
    assert placed.nodes == ("b",)


def test_first_free_goes_by_the_node_file_and_not_by_name():
    (placed,) = replay([node("n9"), node("n10"), node("n11")], [TraceJob("x", gang(3, 4))], "first-free").placed
    assert placed.nodes == ("n9", "n9", "n10")


def test_a_gang_is_spread_only_where_the_nodes_have_domains():
    jobs = [TraceJob("x", gang(2, 8))]
    assert replay([node("a"), node("b")], jobs).figures()["spreadGangs"] == 0
    assert replay([node("a", "one"), node("b", "two")], jobs).figures()["spreadGangs"] == 1


@given(
    st.sampled_from(list(POLICIES)),
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 8), st.integers(0, 3000), st.integers(1, 3000)), max_size=10),
)
def test_no_policy_overfills_a_node_and_only_a_deadlock_leaves_a_job_unplaced(policy, shapes):
    jobs = [TraceJob(str(n), gang(workers, gpus), at, seconds) for n, (workers, gpus, at, seconds) in enumerate(shapes)]
    outcome = replay([node(name, domain) for name, domain in zip("abcd", "xxyy", strict=True)], jobs, policy)
    assert len(outcome.placed) == len(jobs) or (policy == "pod-at-a-time" and outcome.stranded_gpus)
    runs = [(each, round(each.job.submitted + each.wait, 6)) for each in outcome.placed]
    for _, now in runs:
        running = [each for each, began in runs if began <= now < began + each.job.seconds - 1e-3]
        assert max(Counter(name for each in running for name in each.nodes * each.job.gang.main.gpus).values()) <= 8
