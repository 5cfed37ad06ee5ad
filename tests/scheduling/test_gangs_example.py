"""Eight one-GPU machines in three domains, and a 14 GB gradient."""

import pytest

from controllers.jobs.types import GPU_JOBS
from controllers.lab.fleets import home
from controllers.lab.workload import STOP_SECONDS
from controllers.scheduling.cycle import admit
from controllers.scheduling.model import Waiting
from controllers.scheduling.placement import place
from controllers.scheduling.yardsticks import all_reduce_seconds, first_free, pod_at_a_time
from tests.builders import NOW, gang, job, room
from tests.waiting import until

GB = 1e9
DOMAIN_OF = {machine.name: machine.domain for machine in home()}
THORS = ("thor-1", "thor-2", "thor-3", "thor-4", "thor-5")


@pytest.fixture
def rooms():
    return [room(name, domain) for name, domain in sorted(DOMAIN_OF.items())]


def all_reduce(nodes):
    within = {"shelf": 3.125 * GB, "desk": 25 * GB, "bench": 0.125 * GB}
    return all_reduce_seconds(14 * GB, [DOMAIN_OF[node] for node in nodes], within, 0.125 * GB)


def test_a_pod_at_a_time_two_gangs_of_five_hold_four_gpus_each_and_neither_runs(rooms):
    assert [len(held) for held in pod_at_a_time([gang(5), gang(5)], rooms)] == [4, 4]


def test_admitted_whole_one_gang_of_five_gets_the_shelf_and_the_other_holds_nothing(rooms):
    (_, first), (_, second) = admit([job("train-a", workers=5), job("train-b", workers=5)], rooms, NOW)
    assert first.nodes == THORS
    assert all_reduce(first.nodes) == pytest.approx(7.2, abs=0.05)
    assert second == Waiting("NoRoom", "needs 5 GPUs, 3 free")
    assert sum(each.free_gpus for each in rooms) == 3


def test_the_first_free_nodes_put_both_gangs_across_the_slow_link(rooms):
    pair, quad, single, late = (first_free(gang(workers), rooms) for workers in (2, 4, 1, 2))
    assert pair == ["orin-nx-1", "spark-1"]
    assert quad == ["spark-2", "thor-1", "thor-2", "thor-3"]
    assert (single, late) == (["thor-4"], [])
    assert (all_reduce(pair), all_reduce(quad)) == pytest.approx((112, 168))


def test_by_topology_each_gang_stays_on_a_fast_link(rooms):
    jobs = [job("pair", workers=2), job("quad", workers=4, created=NOW + 1), job("single", created=NOW + 2)]
    pair, quad, single = (decision.nodes for _, decision in admit(jobs, rooms, NOW))
    assert (pair, quad, single) == (("spark-1", "spark-2"), THORS[:4], ("orin-nx-1",))
    assert (all_reduce(pair), all_reduce(quad)) == pytest.approx((0.56, 6.72))


def test_a_gang_of_six_spreads_over_the_shelf_and_the_smallest_domain(rooms):
    assert place(gang(6), rooms).nodes == (*THORS, "orin-nx-1")


def two_gangs_of_five(cluster, team, **spec):
    cluster(home())
    first = team.start("train-a", workers=5, **spec)
    assert tuple(pod.spec.node_name for pod in team.pods(first)) == THORS
    team.submit("train-b", workers=5)
    assert team.pods(team.waiting("train-b", "needs 5 GPUs, 3 free")) == []
    return first


def test_the_second_gang_takes_the_same_nodes_when_the_firsts_workers_finish_one_by_one(cluster, team):
    *early, last = team.pods(two_gangs_of_five(cluster, team))
    for pod in early:
        team.end(pod, 0)
    team.when("train-a", lambda status: len(status.succeeded_ranks) == 4)
    team.settle()
    assert not team.job("train-b").status.admitted

    team.end(last, 0)
    assert team.running("train-b").status.nodes == THORS


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_the_second_gang_takes_the_same_nodes_when_the_firsts_workers_stop_one_by_one(cluster, team, kube, ending):
    slow = {"podAnnotations": {STOP_SECONDS: "300"}, "checkpointGraceSeconds": 300, "maxRestarts": 0}
    first = two_gangs_of_five(cluster, team, **slow)
    one, two, three, *rest = team.pods(first)
    if ending == "cancelled":
        kube.delete(GPU_JOBS, first)
        team.annotate(one, STOP_SECONDS, 0)
    else:
        team.end(one, 1)
    for pod in (two, three):
        team.annotate(pod, STOP_SECONDS, 0)
    until(lambda: sum(not pod.finished for pod in team.pods(first)) == 2)
    team.waiting("train-b", "waiting for pods on shelf to stop")

    for pod in rest:
        team.annotate(pod, STOP_SECONDS, 0)
    assert team.running("train-b").status.nodes == THORS
