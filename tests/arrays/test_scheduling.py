from dataclasses import replace

from controllers.config import AGEING_SECONDS
from controllers.scheduling.conversion import as_copy, workload_info_of
from controllers.scheduling.explain.forecast import Estimate, Forecast
from tests.arrays.world import World
from tests.jobs.test_lifecycle import edited
from tests.scheduling.scene import Scene
from tests.support.builders import NOW, job, rack, work


def in_line(world):
    return [as_copy(workload_info_of(copy, NOW + 99), world.array, at, NOW) for at, copy in world.copies.items()]


def test_copies_start_in_the_order_of_their_indexes_and_before_a_job_that_is_younger_than_their_array():
    scene = Scene(rack("a", 11))
    scene.decide(workload_info_of(job("later", created=NOW + 1), NOW), *in_line(World(20).settle()))
    assert list(scene.victims) == [f"team/sweep-{index}" for index in range(11)]


def test_copies_never_preempt_each_other_while_a_new_priority_reaches_them():
    world = World(2).settle().edit(priority=5)
    world.copies[1] = edited(world.copies[1], priority=5)
    first, second = in_line(world)
    scene = Scene(rack("a", 1)).run(first, "a1")
    assert scene.remedy(second) == "wait for team/sweep-0 on a1 to end"
    assert scene.victims == {}


def test_a_job_behind_an_array_is_not_promised_the_turn_of_copies_that_are_not_made_yet():
    def estimates(world):
        scene = Scene(rack("a", 1)).run(work("x", deadline=10), "a1")
        scene.decide(replace(work("later"), created=NOW + 1), *in_line(world.settle()))
        forecast = Forecast(scene.state.copy(), {}, NOW, AGEING_SECONDS)
        return forecast.of("team/sweep-0").at, forecast.of("later")

    first, later = estimates(World(1000, activeDeadlineSeconds=10))
    assert (first, later) == (NOW + 10, Estimate(None, "team/sweep is ahead of it, with 968 copies still to come"))
    assert estimates(World(3, activeDeadlineSeconds=10))[1].at == NOW + 40
