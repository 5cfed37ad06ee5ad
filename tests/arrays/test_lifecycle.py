import random
from itertools import islice

import pytest
from msgspec.structs import replace

from controllers.actions.job_copies import copy_of
from controllers.actions.job_states import JobState, state_of
from controllers.api import names
from controllers.arrays import lifecycle
from controllers.arrays.copies import copy_for, is_held_back
from controllers.arrays.lifecycle import WINDOW
from controllers.arrays.progress import FUSE_FAILURES
from controllers.jobs.validation import problems
from controllers.kube.clock import parse_timestamp
from tests.arrays.world import World
from tests.support.builders import job


@pytest.mark.parametrize("seed", range(40))
def test_no_index_runs_twice_or_is_lost_whenever_the_leader_dies_and_whatever_is_deleted(seed, monkeypatch):
    monkeypatch.setattr(lifecycle, "WINDOW", 4)
    monkeypatch.setattr(lifecycle, "KEPT", 1)
    chance = random.Random(seed)
    size, parallelism = chance.randint(1, 20), chance.choice([None, 1, 3])
    world = World(size, parallelism)
    allowed = dict.fromkeys(range(size), 1)
    succeeded = set()

    def reconcile(writes):
        before = world.progress
        list(islice(world.writes(), writes))
        for index in before.failed if world.progress.retry > before.retry else ():
            allowed[index] += 1

    def end():
        if world.running:
            index, well = chance.choice(world.running), chance.random() < 0.7
            world.end(index, well=well)
            succeeded.update([index] if well else [])

    steps = {
        lambda: reconcile(chance.randint(0, 8)): 8,
        lambda: world.admit(chance.randint(1, 3)): 4,
        end: 4,
        lambda: world.copies and world.delete(chance.choice(list(world.copies))): 1,
        lambda: world.departed.clear(): 0.5,  # a new process leads
        lambda: world.edit(suspend=chance.random() < 0.3): 0.5,
        world.retry: 0.5,
    }
    for step in chance.choices(list(steps), list(steps.values()), k=150):
        step()
        now = world.progress
        assert all(world.starts[index] <= most for index, most in allowed.items())
        assert sum(map(len, (now.succeeded, now.failed, now.active, now.unmade))) == size
        assert set(now.succeeded) <= succeeded
        assert len(world.running) <= (parallelism or size)

    reconcile(None)
    failed = set(world.edit(suspend=False).run_out().progress.failed)
    assert world.status.phase == ("Failed" if failed else "Succeeded")
    before = world.starts.copy()
    assert world.retry().run_out().status.phase == "Succeeded"
    assert world.starts - before == dict.fromkeys(failed, 1)
    assert set(+world.starts) == set(range(size))


@pytest.mark.parametrize("size", [100, 10_000])
def test_a_waiting_array_has_one_window_of_copies_and_then_writes_nothing(size):
    world = World(size).settle()
    assert sorted(world.copies) == list(range(WINDOW))
    plan = world.plan()
    assert (plan.status, plan.create, plan.edit, plan.delete) == (world.status, [], [], [])
    assert not world.array.queued


def test_a_copy_cannot_start_before_its_array_has_listed_it():
    world = World(3)
    list(islice(world.writes(), 4))  # the leader dies before it stores the status
    assert (len(world.copies), world.admit().running) == (3, [])
    assert world.delete(1).settle().admit().running == [0, 1, 2]


def test_the_window_is_refilled_at_once_only_when_it_is_half_empty():
    world = World(1000).settle().admit(1)
    assert (len(world.plan().create), world.plan().urgent) == (1, False)
    assert world.admit(WINDOW // 2 - 1).plan().urgent


def test_a_copy_has_its_index_its_own_tag_and_the_arrays_submitter():
    array = job("sweep", array={"count": 9}, after=["data"], ttlSecondsAfterFinished=0, env=[{"name": "SEED"}])
    annotations = {names.SUBMITTED_BY: "ada", "kubectl.kubernetes.io/last-applied-configuration": "{}"}
    copy = copy_for(replace(array, metadata=replace(array.metadata, annotations=annotations)), 7)
    assert (copy.key, copy.array_key, copy.array_index) == ("team/sweep-7", "team/sweep", 7)
    variables = [(each.name, each.value) for each in copy.spec.env]
    assert variables == [("GPUCLOUD_ARRAY_INDEX", "7"), ("GPUCLOUD_ARRAY_COUNT", "9"), ("SEED", "")]
    assert (copy.checkpoint_tag, copy.spec.checkpoint) == ("team/sweep-7/checkpoint", None)
    assert copy_for(job(array={"count": 9}, checkpoint={"tag": "lr:v2"}), 7).checkpoint_tag == "team/lr-7:v2"
    assert (copy.spec.array, copy.spec.after, copy.spec.ttl_seconds_after_finished) == (None, (), None)
    assert copy.metadata.annotations.keys() & annotations.keys() == {names.SUBMITTED_BY}


def test_the_status_counts_the_copies_and_says_why_the_next_one_waits():
    world = World(200).settle().admit(3).end(0).end(1, well=False)
    world.explain(3, "NoRoom", "no node has a free GPU")
    status = world.settle().status
    counts = "200 copies: 1 succeeded, 1 failed, 1 running, 197 waiting"
    assert (status.phase, status.message) == ("Running", f"{counts}; index 3 is next: no node has a free GPU")
    assert (status.condition("Admitted").reason, status.explanation.remedy) == ("NoRoom", "wait")
    assert (state_of(world.array), status.admitted) == (JobState.RUNNING, False)


def test_an_array_says_which_admitted_copies_cannot_start_and_why():
    world = World(9, 3).settle().start_slowly(0, "ContainerCreating")
    assert world.settle().status.condition("Admitted").reason == "UnderWay"
    status = world.start_slowly(1, "ImagePullBackOff").start_slowly(2, "ErrImagePull").settle().status
    why = "indexes 1-2 cannot start; index 1 is starting on a1; worker 0: ImagePullBackOff"
    assert status.message == f"9 copies: 3 running, 6 waiting; {why}"
    assert status.condition("Admitted").reason == "CopiesCannotStart"
    world.pods.clear()
    assert world.settle().status.condition("Admitted").reason == "Parallelism"


def test_an_array_that_waits_for_a_suspended_copy_names_that_copy_as_the_one_to_resume():
    status = World(2).settle().admit().end(0).suspend_copy(1).settle().status
    assert status.message == "2 copies: 1 succeeded, 1 waiting; index 1 is suspended"
    assert (status.condition("Admitted").reason, status.explanation.remedy) == ("CopiesSuspended", "resume sweep-1")


def test_a_dependency_that_is_added_takes_the_waiting_copies_out_of_line():
    world = World(2).settle().edit(after=("first",)).settle()
    assert [(copy.queued, is_held_back(copy)) for copy in world.copies.values()] == [(False, True)] * 2
    world.others["first"] = World(1).run_out().array
    assert world.settle().admit().running == [0, 1]


def test_a_copys_manifest_under_another_name_is_a_plain_job():
    copy = copy_for(World(9).array, 7)
    clone = replace(copy, metadata=replace(copy.metadata, name="debug"))
    assert (clone.array_index, clone.array_key, clone.array_labels) == (None, "", {})


def test_failed_indexes_stop_no_others_and_are_retried_alone_from_their_checkpoints():
    world = World(6).run_out(lambda index: index in (1, 4))
    assert world.status.message == "6 copies: 4 succeeded, 2 failed; indexes 1 and 4 failed; index 4: it ended"
    assert (state_of(world.array), state_of(world.retry().array)) == (JobState.FAILED, JobState.WAITING)
    assert world.settle().admit().running == [1, 4]
    assert [
        index for index, copy in world.copies.items() if copy.spec.checkpoint and copy.spec.checkpoint.take_over
    ] == [1, 4]
    assert world.status.queued_at
    assert (world.status.completion_time, world.status.condition("Failed")) == (None, None)
    assert world.run_out().status.message == "6 copies: 6 succeeded"


def test_a_copy_that_is_deleted_counts_as_it_last_was():
    world = World(3).settle().admit().end(0).delete(0).delete(1).delete(2)
    del world.departed[2]
    assert world.plan().absent == [2]
    assert (world.settle().status.array.succeeded, world.status.array.failed) == ("0", "1-2")


def test_a_copy_that_a_past_leader_creates_late_does_not_run_its_index_again():
    world = World(2).settle().admit(1).end(0).delete(0)
    world.copies[0] = copy_for(world.array, 0)
    assert (world.settle().status.array.succeeded, list(world.copies)) == ("0", [1])


def test_only_the_newest_finished_copies_stay_and_successes_push_out_no_failure(monkeypatch):
    monkeypatch.setattr(lifecycle, "KEPT", 2)
    assert sorted(World(10, 1).run_out(lambda index: index < 3).copies) == [1, 2, 8, 9]


def test_an_array_whose_every_copy_fails_is_stopped_and_a_retry_runs_the_rest():
    world = World(120).run_out(lambda index: True)
    assert FUSE_FAILURES <= len(world.starts) < FUSE_FAILURES + WINDOW
    assert (world.status.condition("Failed").reason, "not run" in world.status.message) == ("TooManyFailures", True)
    assert world.retry().run_out().status.phase == "Succeeded"


def test_early_failures_do_not_stop_a_sweep_whose_other_copies_are_still_running():
    world = World(1000)
    for _ in range(4):
        world.settle().admit()
    world.end(*world.running[:64], well=False).settle()
    assert len(world.progress.active - world.progress.running) == WINDOW


def test_an_index_whose_name_is_another_jobs_fails_and_that_job_is_left_alone():
    world = World(3)
    world.others["sweep-1"] = job("sweep-1")
    assert world.run_out().status.array.last_failure == "index 1: another job is already called sweep-1"
    assert sorted(world.copies) == [0, 2]


def test_an_index_waits_until_the_copy_of_an_earlier_array_of_that_name_has_gone():
    world = World(1)
    world.others["sweep-0"] = copy_for(world.array, 0)
    assert (world.settle().copies, world.status.array.failed, world.plan().awaits_names) == ({}, "", True)
    world.others.clear()
    assert world.run_out().status.phase == "Succeeded"


def test_an_edit_restarts_no_copy_that_has_run():
    world = World(2).settle().admit(1).edit(image="mended:2", priority=5).settle()
    assert [(each.spec.image, each.spec.priority) for each in world.copies.values()] == [
        ("gpu-check:1", 5),
        ("mended:2", 5),
    ]


def test_a_lower_parallelism_stops_no_copy_and_lets_none_start_beyond_it():
    world = World(5).settle().admit(3)
    world.edit(array=replace(world.array.spec.array, parallelism=2))
    assert world.settle().admit().running == [0, 1, 2]
    assert world.status.condition("Admitted").reason == "Parallelism"
    assert world.end(0, 1).settle().admit().running == [2, 3]


def test_a_suspended_array_takes_its_copies_along_and_makes_no_more():
    world = World(100).settle().admit(2).edit(suspend=True)
    assert world.admit().running == [0, 1]  # before any copy has been told
    assert (world.settle().running, len(world.copies), state_of(world.array)) == ([], WINDOW, JobState.SUSPENDED)
    assert (world.status.phase, world.status.message) == ("Pending", "100 copies: 100 waiting; it is suspended")
    assert world.edit(suspend=False).run_out().status.phase == "Succeeded"


def test_an_array_makes_no_copy_until_its_dependency_has_succeeded():
    world = World(2, after=["first"])
    assert (world.settle().copies, world.status.condition("Held").reason) == ({}, "DependencyMissing")
    world.others["first"] = World(1).run_out().array
    assert sorted(world.settle().copies) == [0, 1]


def test_an_invalid_array_fails_with_no_copy():
    world = World(2, env=[{"name": f"V{number}"} for number in range(255)]).settle()
    assert (world.copies, world.status.condition("Failed").reason) == ({}, "InvalidSpec")
    assert [each.field for each in problems(job(array={"count": 2}, checkpoint={"tag": "t" * 124}).spec)] == [
        "spec.checkpoint.tag"
    ]


def test_an_array_expires_as_a_whole():
    world = World(2, ttlSecondsAfterFinished=60).run_out()
    assert world.plan().expires_at == parse_timestamp(world.status.completion_time) + 60


def test_a_rerun_is_a_fresh_array_or_one_index_by_itself():
    world = World(2, after=["first"])
    world.others["first"] = World(1).run_out().array
    world.run_out(lambda index: index == 1).retry().settle().edit(suspend=True)
    spec = copy_of(world.array, "again", take_over=False)["spec"]
    assert (spec["array"], spec.keys() & {"after", "suspend"}) == ({"count": 2}, set())
    resumed = copy_for(job("again", **copy_of(world.array, "again", take_over=True)["spec"]), 1)
    assert (resumed.checkpoint_tag, resumed.spec.checkpoint.take_over) == (world.copies[1].checkpoint_tag, True)
    lone = copy_of(world.copies[0], "alone", take_over=False)
    assert lone["metadata"] == {"name": "alone", "namespace": "team"}
    assert lone["spec"]["env"][0] == {"name": "GPUCLOUD_ARRAY_INDEX", "value": "0"}
