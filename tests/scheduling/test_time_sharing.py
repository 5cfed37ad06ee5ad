"""What a preemption costs, the minimum run time, and who gives way to whom."""

from dataclasses import replace as changed

import pytest
from msgspec.structs import replace

from controllers.api.gpuqueue import QueueSpec
from controllers.jobs import status as steps
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.scheduling.conversion import workload_info_of
from controllers.scheduling.core.cycle import MAX_TURNS_AWAITED
from controllers.scheduling.core.model import Service
from controllers.scheduling.core.planned import Closing
from controllers.scheduling.core.seniority import ALLOWED_TURNS, BACKLOG_TURNS
from controllers.scheduling.core.service import long_after
from controllers.training.last_checkpoint import Checkpoint
from tests.scheduling.planned_scene import HOUR, PlannedScene
from tests.support.builders import NOW, job, rack, work

SHARING = {"min_run_seconds": 2 * HOUR, "time_sharing": True}
DAY = 24 * HOUR


class SharedScene(PlannedScene):
    def __init__(self, nodes=1, **queues):
        super().__init__(rack("a", nodes, 8), **{"default": SHARING, **queues})
        self.state.long_after = {"default": 0.0}

    def saving(self, name, *nodes, ran=DAY, ago=0, gpus=8, every=1800, **rest):
        """A job that has run for so long, and whose last checkpoint is so old."""
        self.run(work(name, len(nodes), gpus, waited=ran, **rest), *nodes, since=ran)
        return self.saved(name, ago, every)

    def saved(self, name, ago=0, every=1800):
        self.state.checkpoints = {**self.state.checkpoints, name: Checkpoint(self.now - ago, every)}
        return self


def short(name="short", workers=1, gpus=8, **rest):
    return work(name, workers, gpus, **{"waited": HOUR, **rest})


def gave_way(name, ran, out):
    return work(name, gpus=8, waited=ran + out, restarted=True, service=Service(ran, NOW - out, gave_way=True))


def test_the_victim_is_the_one_that_loses_least_since_its_checkpoint_however_long_or_large_it_is():
    scene = SharedScene(4, default={}).saving("saved", "a1", "a2", ran=7 * DAY, ago=120).saving("due", "a3", ago=1700)
    scene.run(work("never-saves", gpus=8), "a4", since=HOUR)
    assert scene.evicted_by(short(priority=1)) == ["saved"]


def test_a_preemptor_is_spread_over_domains_only_to_save_much():
    def victims(ago):
        scene = SharedScene(default={})
        scene.state = PlannedScene([*rack("a", 2, 8), *rack("b", 2, 8)]).state
        for node, age in (("a1", 0), ("a2", ago), ("b1", 10), ("b2", ago + 1)):
            scene.saving(node, node, ago=age)
        return scene.evicted_by(short(workers=2, priority=1))

    assert (victims(300), victims(1700)) == (["a1", "a2"], ["a1", "b1"])


@pytest.mark.parametrize("claim", [{"priority": 5}, {"queue": "owed"}])
def test_the_minimum_run_time_holds_against_a_priority_and_a_guarantee_and_the_estimate_says_so(claim):
    scene = SharedScene(default={"min_run_seconds": HOUR}, owed={"guaranteed": 8})
    scene.run(work("young", gpus=8), "a1", since=600)
    assert scene.decide(short(**claim)) == {"short": "needs 8 GPUs, 0 free; room on a1 is being held for it"}
    assert "priority" not in scene.advice(short(**claim))
    assert scene.estimate("short") == (3000, "the minimum run time of young, and nothing new going first")
    assert scene.at(3000).decide() == {"short": ("a1",)}


def test_the_minimum_run_time_does_not_delay_a_reservation():
    scene = SharedScene()
    scene.reserve(start=60)
    scene.run(work("borrower", gpus=8, grace=30), "a1").decide(short(queue="team"))
    assert scene.at(30).told_to_stop() == ["borrower"]
    assert scene.at(60).evicted_by(short("other", queue="team", waited=0)) is None
    assert scene.victims == {"short": ["borrower"]}


def test_a_long_job_gives_way_at_its_next_checkpoint_and_the_waiter_is_told_when():
    scene = SharedScene().saving("long", "a1", ago=600)
    assert scene.decide(short()) == {"short": "waiting for long to give way at its next checkpoint"}
    assert scene.estimate("short") == (1200, "long giving way at a checkpoint, and nothing new going first")
    assert scene.at(1300).told_to_stop() == []
    assert scene.saved("long").decide() == {"short": ("a1",)}
    assert (scene.victims, scene.round.admissions[0].time_sharing) == ({"short": ["long"]}, True)


@pytest.mark.parametrize(
    ("long", "waiter"),
    [
        ({"ran": HOUR}, {}),
        ({"ran": 3 * HOUR, "gpus": 1}, {}),
        ({"priority": 1}, {}),
        ({"queue": "team"}, {}),
        ({"time_limit": 9 * DAY}, {}),
        ({"ago": 5 * HOUR}, {}),
        ({"service": Service(DAY, NOW - 4 * DAY)}, {}),
        ({}, {"waited": 60}),
        ({}, {"may_preempt": False}),
        ({}, {"service": Service(DAY, NOW)}),
    ],
    ids=lambda each: ",".join(each),
)
def test_a_job_does_not_give_way(long, waiter):
    assert SharedScene().saving("long", "a1").evicted_by(short()) == ["long"]
    scene = SharedScene(team=SHARING).saving("long", "a1", **long)
    assert scene.decide(short(**waiter))["short"].startswith("needs 8 GPUs")


def test_neither_a_job_without_checkpoints_nor_one_in_a_queue_that_has_not_asked_gives_way():
    assert SharedScene().run(work("long", gpus=8), "a1", since=DAY).evicted_by(short()) is None
    assert SharedScene(default={"min_run_seconds": 1}).saving("long", "a1").evicted_by(short()) is None


def test_several_victims_go_each_at_its_own_checkpoint_and_their_room_is_held_meanwhile():
    scene = SharedScene(2).saving("first", "a1").saving("second", "a2", ago=900)
    scene.state.submit(short(workers=2))
    assert scene.told_to_stop() == ["first"]
    scene.state.finish("first")
    scene.state.long_after = {}
    told = scene.decide(short("older", gpus=1, waited=2 * HOUR), gave_way("first", DAY, 0))
    assert told["short"] == "waiting for second to give way at its next checkpoint"
    assert all(told[name].startswith("the room that it would take is held for short") for name in ("older", "first"))
    assert scene.at(900).saved("second").decide()["short"] == ("a1", "a2")


def test_at_its_limit_a_queue_shares_time_and_never_passes_the_limit():
    scene = SharedScene(2, default={**SHARING, "limit": 8}).saving("long", "a1")
    assert scene.evicted_by(short()) == ["long"]
    assert scene.round.admissions[0].evict_first


def test_nobody_gives_way_on_a_node_that_the_waiter_may_not_have():
    scene = SharedScene().saving("long", "a1").maintain(closings={"a1": Closing("driver", NOW + HOUR)})
    assert scene.evicted_by(short()) is None
    assert scene.evicted_by(short("in-time", deadline=600)) == ["long"]


def test_a_job_that_gave_way_waits_behind_newer_work_until_it_is_overdue_and_then_takes_room_back():
    allowed = (ALLOWED_TURNS + 2 * BACKLOG_TURNS) * 2 * HOUR  # twice as many GPUs are out as in use
    waiting = gave_way("most", 2 * DAY, HOUR), gave_way("less", DAY, allowed - 60), short(waited=0)
    scene = SharedScene().saving("running", "a1", ran=3 * HOUR)
    scene.decide(*waiting)
    assert [scene.explainer.positions[each.id] for each in waiting] == [3, 2, 1]
    scene.at(60).saved("running").decide()
    assert scene.victims == {"less": ["running"]}


def test_only_the_oldest_overdue_jobs_keep_their_room_up_to_a_quarter_of_the_gpus():
    scene = SharedScene(4)
    for n in range(1, 5):
        scene.saving(f"overdue-{n}", f"a{n}", ran=n * DAY, service=Service(DAY, NOW - 9 * DAY))
    scene.decide(*(short(f"short-{n}") for n in range(4)))
    assert scene.victims == {"short-0": ["overdue-3"], "short-1": ["overdue-2"], "short-2": ["overdue-1"]}


def test_among_jobs_that_are_alike_none_is_long():
    alike = [8 * DAY * (1 + n / 100) for n in range(20)]
    for finished, victims in ((alike, None), ([*alike, 600, 600, 600], ["long"])):
        scene = SharedScene().saving("long", "a1")
        scene.state.long_after = {"default": long_after(finished)}
        assert scene.evicted_by(short()) == victims


def test_until_jobs_have_finished_only_a_tenth_of_the_gpus_are_given_up():
    scene = SharedScene(25)
    scene.state.long_after = {}
    for n in range(1, 26):
        scene.saving(f"long-{n}", f"a{n}")
    scene.decide(*(short(f"short-{n:03}") for n in range(100)))
    assert len(scene.victims) == 3


def test_a_deep_queue_holds_room_for_few_of_its_jobs_at_a_time():
    scene = SharedScene(20)
    for n in range(1, 21):
        scene.saving(f"long-{n}", f"a{n}", ago=600)
    scene.decide(*(short(f"short-{n:03}") for n in range(100)))
    assert len(scene.state.lines) == 1
    assert len(scene.state.carry_over.giving_way) == MAX_TURNS_AWAITED


def test_attained_service_is_in_the_status_however_many_attempts_there_have_been():
    stored = job()
    for turn in range(25):
        at = NOW + 1000 * turn
        stored = replace(stored, status=steps.running(steps.admitted(stored, ("a1",), "a1", at), at + 10))
        stored = replace(stored, status=steps.ended(stored, AttemptEnd(EndReason.PREEMPTED, ""), at + 610))
    info = workload_info_of(stored, NOW, queues={"default": QueueSpec(**SHARING)})
    assert (info.service, stored.status.restarts) == (Service(25 * 600, NOW + 25 * 600), 0)
    assert workload_info_of(stored, NOW) == changed(info, service=None)
