"""Order, backfill and ageing."""

import pytest

from controllers.config import AGEING_SECONDS
from controllers.nvidia.names import GPU_RESOURCE
from controllers.scheduling.core.cycle import cycle
from controllers.scheduling.core.model import Gang, WorkloadInfo
from controllers.scheduling.core.reasons import BackingOff
from controllers.scheduling.core.simulation import simulate
from controllers.scheduling.gpu_unit import new_pod_set
from controllers.util.times import time_in_words
from tests.scheduling.scene import AGED, Scene
from tests.support.builders import NOW, rack, room, work


def minute(at):
    return time_in_words(at // 60 * 60)


def test_priority_comes_before_age_and_age_before_name():
    decided = Scene(rack("a", 2)).decide(work("a", waited=1), work("b", waited=2), work("c", priority=1))
    assert decided == {"c": ("a1",), "b": ("a2",), "a": "needs 1 GPU, 0 free"}


def test_a_small_job_runs_past_a_gang_that_does_not_fit_yet():
    scene = Scene(rack("a", 3)).run(work("x"), "a3")
    assert scene.decide(work("large", 3, waited=5), work("small")) == {
        "large": "needs 3 GPUs, 1 free",
        "small": ("a1",),
    }


@pytest.mark.parametrize("eighth", [[], [room("a8", "a", used=1)], [room("a8", "a", closed="cordoned")]])
def test_with_seven_gpus_free_for_good_a_gang_of_eight_blocks_nobody_however_long_it_waits(eighth):
    assert Scene(rack("a", 7) + eighth).decide(work("large", 8, waited=10**6), work("small"))["small"] == ("a1",)


def test_room_is_held_for_a_gang_that_has_aged_and_the_rest_is_still_used():
    scene = Scene([*rack("a", 3), room("b1", "b")]).run(work("x"), "a3")
    assert scene.decide(work("large", 3, waited=AGED, required=True), work("one", waited=1), work("two")) == {
        "large": "needs 3 GPUs in one domain; a has 2 free; room on a is being held for it",
        "one": ("b1",),
        "two": f"the room that it would take is held for large, which has waited since {minute(NOW - AGED)}",
    }


def test_the_nodes_held_are_those_with_the_least_left_to_free():
    scene = Scene(rack("a", 2, 8)).run(work("x", gpus=6), "a1").run(work("y", gpus=3), "a2")
    assert scene.decide(work("large", gpus=8, waited=AGED), work("small", gpus=2))["small"] == ("a1",)


def test_held_room_does_not_stop_a_higher_priority():
    scene = Scene(rack("a", 2)).run(work("x", priority=5), "a2")
    scene.decide(work("large", 2, waited=AGED))
    assert scene.decide(work("urgent", priority=1))["urgent"] == ("a1",)


@pytest.mark.parametrize("queues", [{"default": {}}, {"default": {"limit": 8}}, {"big": {}}])
@pytest.mark.parametrize("every", [20, 5])
def test_no_stream_of_small_jobs_starves_a_gang_not_even_one_that_overloads_the_cluster(queues, every):
    limited = queues.get("default")
    scene = Scene(rack("a", 2 if limited else 1, 8), **queues)
    stream = [work(f"small-{n:04}", waited=-n * every) for n in range(2000)]
    large = work("large", gpus=8, waited=-500, queue=next(iter(queues)))
    arrivals = sorted([*stream, large], key=lambda each: each.created)
    run = simulate(scene.state, NOW, lambda state, now: cycle(state, now).admissions, lambda r: r.since + 97, arrivals)
    started = next(moment.at for moment in run if any(start.workload is large for start in moment.admissions))
    # Those that came before it take 1,250 s at the worst.
    assert started - large.created < AGEING_SECONDS + 500


def test_in_a_long_queue_small_jobs_pass_older_large_ones_up_to_a_share_of_the_gpus():
    scene = Scene(rack("a", 5, 8))
    for n in range(1, 4):
        scene.run(work(f"x{n}", gpus=8), f"a{n}")
    decided = scene.decide(
        work("node", gpus=8, waited=2 * AGED),
        work("next", gpus=8, waited=2 * AGED),
        *(work(f"s{n:02}", waited=AGED) for n in range(16)),
    )
    assert sum(isinstance(decided[f"s{n:02}"], tuple) for n in range(16)) == 6  # a fifth of 30
    assert decided["next"] == ("a5",)


def test_a_gang_that_has_run_before_is_not_passed_by_small_jobs():
    scene = Scene(rack("a", 2, 8)).run(work("x", gpus=8), "a1")
    decided = scene.decide(work("gang", gpus=8, waited=2 * AGED, restarted=True), work("lone", waited=AGED))
    assert decided["gang"] == ("a2",)


def test_a_fresh_gang_spreads_at_once_and_an_aged_one_waits_a_tenth_longer_for_one_domain():
    def scene():
        return Scene([*rack("a", 2), room("b1", "b")]).run(work("x"), "a2")

    assert scene().decide(work("gang", 2)) == {"gang": ("a1", "b1")}
    patient = scene()
    assert patient.decide(work("gang", 2, waited=1000))["gang"].startswith("could start spread")
    patient.now += 99
    assert patient.decide()["gang"].startswith("could start spread")
    patient.now += 1
    assert patient.decide() == {"gang": ("a1", "b1")}


def half_released():
    return Scene([*rack("a", 2), room("b1", "b")]).stopping(work("old"), "a2")


def test_a_gang_waits_for_pods_that_are_about_to_free_one_domain_and_later_jobs_leave_it_that_room():
    assert half_released().decide(work("train", 2, waited=2), work("x", waited=1), work("y")) == {
        "train": "waiting for pods on a to stop",
        "x": ("b1",),
        "y": f"the room that it would take is held for train, which has waited since {minute(NOW - 2)}",
    }


def test_a_gang_spreads_at_once_if_stopping_pods_would_not_free_one_domain():
    scene = Scene([room("a1", "a"), room("b1", "b"), room("c1", "c")]).stopping(work("old"), "c1")
    assert scene.decide(work("train", 2)) == {"train": ("a1", "b1")}


def test_paused_work_is_passed_over():
    paused = work("first", waited=1, paused=BackingOff("Refused", "later"))
    assert Scene(rack("a", 1)).decide(paused, work("second")) == {"first": "will try again: later", "second": ("a1",)}


def test_express_work_does_not_have_a_gangs_held_room_for_more_than_an_hour():
    scene = Scene(rack("a", 6, 8))
    for n in range(1, 6):
        scene.run(work(f"long-{n}", gpus=8), f"a{n}")
    for n in range(8):
        scene.run(work(f"first-{n}"), "a6", since=12 * n)
    large, stream = work("large", gpus=8, waited=2 * AGED), [work(f"s{n:04}", waited=AGED) for n in range(1000)]

    def end(each):
        return None if each.workload.id.startswith("long") else each.since + 100

    run = simulate(scene.state, NOW, lambda state, now: cycle(state, now).admissions, end, [large, *stream])
    assert 3600 < next(m.at for m in run if any(start.workload is large for start in m.admissions)) - NOW < 3800


def test_a_gang_that_lost_a_node_has_room_held_at_once():
    scene = Scene(rack("a", 2)).run(work("x"), "a2")
    assert "held for gang" in scene.decide(work("gang", 2, waited=1, interrupted=True), work("lone"))["lone"]


def test_a_gang_with_a_launcher_holds_the_node_with_the_least_left_to_free():
    scene = Scene(rack("a", 2, 8)).run(work("x", gpus=8), "a1").run(work("y"), "a2")
    mpi = WorkloadInfo("mpi", Gang((new_pod_set(1, {}), new_pod_set(1, {GPU_RESOURCE: 8}))), NOW - AGED)
    assert "held for mpi" in scene.decide(mpi, work("small"))["small"]
