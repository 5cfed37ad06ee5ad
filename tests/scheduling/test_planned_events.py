"""Who runs on reserved GPUs and on nodes that will be maintained, and what waiting work is told."""

import pytest

from controllers.scheduling.core.planned import Closing, Upcoming
from tests.scheduling.planned_scene import HOUR, PlannedScene
from tests.scheduling.scene import AGED
from tests.support.builders import NOW, rack, work


def reserved(nodes=1, **spec):
    scene = PlannedScene(rack("a", nodes, 8), safe={"guaranteed": 8})
    scene.reserve(**spec)
    return scene


def ours(name="train", workers=1, gpus=8, **rest):
    return work(name, workers, gpus, queue="team", **rest)


@pytest.mark.parametrize(
    ("job", "starts"),
    [
        ({"queue": "safe"}, False),
        ({"queue": "safe", "deadline": HOUR - 30, "grace": 31}, False),
        ({"queue": "safe", "deadline": HOUR - 30, "grace": 30}, True),
        ({"queue": "safe", "deadline": 9 * HOUR, "expires": NOW + 60}, True),
        ({"requeueable": False}, False),
        ({}, True),
        ({"queue": "team"}, True),
    ],
)
def test_before_the_start_only_work_that_ends_in_time_or_may_be_preempted_gets_the_gpus(job, starts):
    assert (reserved().decide(work("job", **job))["job"] == ("a1",)) is starts


def test_a_job_that_is_kept_out_is_told_of_the_reservation_a_time_limit_and_its_start():
    scene = reserved()
    long, short = (
        work("long", queue="safe", grace=30, waited=1),
        work("short", queue="safe", deadline=50 * 60, grace=30),
    )
    assert scene.decide(long, short) == {
        "long": "needs 1 GPU, and there is room, but the reservation paper holds 8 GPUs for the queue team from "
        "2027-01-15 09:00 UTC to 2027-01-15 10:00 UTC, and admits only work that will end by then or may be preempted",
        "short": ("a1",),
    }
    assert scene.explainer.why(long).reason == "Reserved"
    assert scene.advice(long) == "give it a time limit of at most 50m; or wait until that is over"
    assert scene.estimate("long") == (
        2 * HOUR,
        "the end of the reservation paper and the deadline of short, and nothing new going first",
    )
    assert scene.at(2 * HOUR).decide() == {"long": ("a1",)}


def test_each_borrower_is_told_to_stop_one_grace_period_before_the_start_and_only_if_it_is_in_the_way():
    scene = reserved(4, gpus=32)
    scene.run(work("slow", gpus=8, grace=600), "a1").run(work("quick", gpus=8, grace=30), "a2")
    scene.run(work("ends", gpus=8, deadline=HOUR - 30, grace=30), "a3").run(
        work("spared", gpus=8, priority=9, grace=900), "a4"
    )
    assert scene.at(HOUR - 20).told_to_stop() == []
    assert (
        "its queue's reservation paper of 32 GPUs starts at 2027-01-15 09:00"
        in scene.at(0).decide(ours(workers=3))["train"]
    )
    assert scene.estimate("train")[0] == HOUR
    assert [scene.at(HOUR - ahead).told_to_stop() for ahead in (605, 600)] == [[], ["slow"]]
    scene.state.finish("slow")
    assert "has work waiting for it" in scene.decide(work("slow", gpus=8, grace=600))["slow"]
    assert [scene.at(HOUR - ahead).told_to_stop() for ahead in (35, 30)] == [[], ["quick"]]


def test_a_victim_does_not_preempt_the_work_that_it_has_just_made_way_for():
    scene = reserved().run(ours(), "a1").at(HOUR - 500)
    assert scene.evicted_by(work("slow", gpus=8, priority=9, grace=600)) is None
    assert scene.evicted_by(work("quick", gpus=8, priority=9, grace=30)) == ["train"]


def test_unused_gpus_are_lent_and_come_back_whatever_the_borrowers_priority():
    scene = reserved(2, gpus=16, start=0)
    assert set(scene.decide(work("high", gpus=8, priority=9), work("low", gpus=8)).values()) == {("a1",), ("a2",)}
    assert scene.evicted_by(ours("first", priority=-5)) == ["low"]
    scene.state.release()
    assert scene.evicted_by(ours("second", priority=-5)) == ["high"]


def test_the_queue_goes_before_borrowers_and_takes_no_more_than_it_reserved():
    scene = reserved(2, start=0).run(work("other", gpus=8), "a2")
    decided = scene.decide(work("high", gpus=8, priority=0, waited=99), ours("first", waited=9), ours("second"))
    assert (decided["first"], list(scene.victims)) == (("a1",), ["first"])
    assert decided["second"].endswith("lasts until 2027-01-15 10:00 UTC, with 8 in use")


def test_no_other_queue_preempts_the_use_of_a_reservation_until_it_ends():
    scene = reserved(start=0).run(ours(), "a1")
    assert scene.evicted_by(work("high", priority=99)) is None
    assert scene.evicted_by(work("owed", queue="safe")) is None
    scene.at(2 * HOUR).decide()
    assert scene.victims["owed"] == ["train"]


def test_a_reservation_comes_on_top_of_the_guarantee():
    scene = PlannedScene(rack("a", 2, 8), team={"guaranteed": 8})
    scene.reserve(start=0)
    scene.run(work("one", gpus=8), "a1").run(work("two", gpus=8), "a2")
    assert scene.evicted_by(ours(workers=2)) == ["one", "two"]


def test_a_gang_takes_its_reserved_gpus_from_borrowers_and_from_its_own_lower_priorities_together():
    scene = reserved(2, gpus=16, start=0).run(work("borrower", gpus=8, priority=9), "a1").run(ours("low"), "a2")
    assert scene.evicted_by(ours(workers=2, priority=1)) == ["borrower", "low"]


def test_small_jobs_of_the_queue_do_not_starve_its_gang():
    scene = reserved(start=0).run(ours("running", gpus=1), "a1")
    assert "held for gang" in scene.decide(ours("gang", waited=AGED), ours("small", gpus=1))["small"]


def test_the_rest_of_a_partly_reserved_node_serves_guarantees():
    scene = reserved(gpus=4).run(work("one", gpus=4), "a1").run(work("two", gpus=4, priority=1), "a1")
    assert scene.evicted_by(work("first", gpus=4, queue="safe")) == ["one"]
    scene.state.release()
    assert scene.evicted_by(work("second", gpus=4, queue="safe")) is None
    assert scene.at(HOUR).evicted_by(ours(gpus=4)) == ["two"]


@pytest.mark.parametrize("ages", [(60, 6000), (6000, 60)])
def test_a_borrower_that_has_come_within_its_guarantee_goes_before_a_neighbour_that_never_borrowed(ages):
    scene = PlannedScene(rack("a", 2, 8), safe={"guaranteed": 4}, mixed={"guaranteed": 8})
    assert scene.reserve(gpus=4).nodes == {"a1": 4}
    scene.run(work("first", gpus=8, queue="mixed"), "a2")
    scene.run(work("neighbour", gpus=4, queue="safe"), "a1", since=ages[0])
    scene.run(work("borrower", gpus=4, queue="mixed"), "a1", since=ages[1]).decide()
    scene.state.finish("first")
    scene.close("a2", "cordoned").state.submit(ours(gpus=4))
    assert scene.at(HOUR - 1).told_to_stop() == ["borrower"]
    scene.at(HOUR).decide()
    assert scene.victims == {"train": ["borrower"]}


def test_a_priority_preempts_within_its_queue_beside_reserved_gpus():
    scene = reserved(gpus=4).run(work("low", gpus=4, queue="safe"), "a1")
    assert scene.evicted_by(work("high", gpus=4, queue="safe", priority=1)) == ["low"]


def test_a_borrower_takes_reserved_gpus_last():
    assert reserved(2).decide(work("borrower")) == {"borrower": ("a2",)}


def test_only_work_that_ends_in_time_starts_on_a_node_that_closes():
    scene = PlannedScene(rack("a", 1, 8)).maintain(closings={"a1": Closing("drivers", NOW + 5 * HOUR, NOW + 6 * HOUR)})
    long = work("long", waited=AGED)
    assert scene.decide(long, work("short", deadline=HOUR)) == {
        "long": "needs 1 GPU, and there is room, but the maintenance drivers takes a1 from 2027-01-15 13:00 UTC "
        "until about 2027-01-15 14:00 UTC, and admits only work that will end in time",
        "short": ("a1",),
    }
    assert scene.explainer.why(long).reason == "Maintenance"
    assert scene.advice(long).startswith("give it a time limit of at most 4h")
    assert scene.estimate("long")[0] == 6 * HOUR


def test_a_job_that_waits_for_a_node_that_is_out_is_told_when_it_is_expected_back():
    scene = PlannedScene(rack("a", 1, 8)).close("a1", "in maintenance")
    scene.maintain(closings={"a1": Closing("drivers", NOW - 60, NOW + 600)})
    assert scene.decide(work("job"))["job"].endswith("the maintenance drivers has a1 until about 2027-01-15 08:10 UTC")
    assert scene.estimate("job")[0] == 600
    assert scene.at(700).estimate("job") == (None, "nothing says when a1 will be back from the maintenance drivers")


@pytest.mark.parametrize(
    ("job", "nodes"),
    [
        ({"deadline": 60}, {"a1"}),
        ({}, {"b1"}),
        ({"deadline": 60, "restarted": True}, {"b1"}),
        ({"workers": 2}, {"a1", "a2"}),
        ({"workers": 2, "restarted": True}, {"b1", "c1"}),
    ],
)
def test_work_that_a_maintenance_would_stop_prefers_other_nodes_and_spreads_only_after_a_restart(job, nodes):
    scene = PlannedScene([*rack("a", 2, 4), *rack("b", 1, 6), *rack("c", 1, 6)])
    scene.maintain(upcoming=dict.fromkeys(("a1", "a2"), Upcoming("drivers", NOW + HOUR)))
    assert set(scene.decide(work("job", gpus=4, **job))["job"]) == nodes


def test_a_wanted_node_is_closed_while_empty_and_stopped_work_stays_off_the_nodes_to_come():
    scene = PlannedScene(rack("a", 2, 8)).run(work("busy"), "a2")
    wanted = Upcoming("drivers", NOW + HOUR, wanted=True)
    scene.maintain(upcoming={"a1": wanted, "a2": wanted}, barred={"stopped": "drivers"})
    decided = scene.decide(work("stopped", waited=9), work("small"), work("large", gpus=8, deadline=1))
    assert decided["small"] == ("a2",)
    assert decided["large"].endswith("the maintenance drivers is about to take a1")
    assert decided["stopped"].endswith("has stopped it once, and keeps it off a1 and a2")


def test_time_limits_tell_lines_apart_only_while_something_is_planned():
    scene = PlannedScene(rack("a", 1, 8))
    for number in range(5):
        scene.state.submit(work(f"job-{number}", deadline=60 + number))
    assert len(scene.state.lines) == 1
    scene.reserve()
    assert len(scene.state.lines) == 5
    scene.at(2 * HOUR).settle()
    assert len(scene.state.lines) == 1


def test_room_that_comes_free_elsewhere_costs_the_queue_neither_its_notice_nor_its_claim():
    scene = reserved(2).run(work("borrower", gpus=8, grace=30), "a1").stopping(work("leaving", gpus=8), "a2")
    scene.state.submit(ours())
    assert scene.at(HOUR - 30).told_to_stop() == ["borrower"]
    scene.at(HOUR).decide(work("older", gpus=8, waited=99))
    assert scene.victims == {"train": ["borrower"]}


def test_two_reservations_of_one_node_do_not_count_on_the_same_room():
    scene = reserved(gpus=4)
    scene.reserve("second", gpus=4, queue="default")
    scene.state.queues = {**scene.state.queues, "guest": scene.state.quota("team")}
    scene.run(work("one", gpus=4, queue="guest"), "a1").run(work("two", gpus=4, queue="guest"), "a1")
    scene.decide(ours(gpus=4), work("theirs", gpus=4))
    assert scene.at(HOUR - 1).told_to_stop() == ["one", "two"]


@pytest.mark.parametrize(
    ("gone", "other", "told"),
    [
        (0, {}, []),
        (5, {}, []),
        (60, {}, ["other"]),
        (60, {"grace": 45}, []),
        (60, {"requeueable": False}, []),
        (60, {"queue": "safe"}, []),
    ],
)
def test_a_borrower_goes_in_place_of_pods_that_stop_too_late_only_if_that_makes_the_start_punctual(gone, other, told):
    scene = reserved(gpus=4).stopping_until(HOUR + gone, work("leaving", gpus=4), "a1")
    scene.run(work("other", gpus=4, **{"grace": 30, **other}), "a1").state.submit(ours(gpus=4))
    assert scene.at(HOUR - 30).told_to_stop() == told


def test_work_that_is_submitted_late_displaces_a_borrower_that_can_still_stop_in_time():
    scene = reserved(gpus=4).run(work("slow", gpus=4, grace=600), "a1")
    scene.run(work("quick", gpus=4, grace=30, priority=1), "a1").state.submit(ours(gpus=4))
    assert [scene.at(HOUR - ahead).told_to_stop() for ahead in (60, 30)] == [[], ["quick"]]


def test_a_reservation_does_not_count_on_the_room_that_an_active_one_is_waiting_for():
    scene = PlannedScene(rack("a", 1, 8), early={})
    scene.reserve(gpus=4)
    scene.reserve("first", gpus=4, queue="early", start=0)
    scene.stopping_until(HOUR - 10, work("leaving", gpus=4), "a1").run(work("borrower", gpus=4, grace=30), "a1")
    scene.at(HOUR - 40).decide(work("theirs", gpus=4, queue="early"), ours(gpus=4))
    assert scene.at(HOUR - 30).told_to_stop() == ["borrower"]
