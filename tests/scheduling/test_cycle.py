import pytest
from msgspec.structs import replace

from controllers.jobs.status import Ending, Reason, ended
from controllers.kube import names
from controllers.kube.clock import stamp
from controllers.kube.objects import Pod, Taint
from controllers.scheduling.cycle import admit
from controllers.scheduling.snapshot import is_leaving, promised_nodes
from tests.builders import NOW, admitted, job, rack, room, running, worker


def decisions(jobs, rooms, now=NOW):
    return {
        each.name: getattr(decision, "nodes", None) or decision.message for each, decision in admit(jobs, rooms, now)
    }


def test_priority_comes_before_age_and_age_before_name():
    jobs = [job("a", created=NOW + 1), job("b"), job("c", created=NOW + 2, priority=1)]
    assert decisions(jobs, rack("a", 2)) == {"c": ("a1",), "b": ("a2",), "a": "needs 1 GPU, 0 free"}


def test_a_small_job_runs_past_a_gang_that_does_not_fit():
    jobs = [job("large", workers=8), job("small", created=NOW + 1)]
    assert decisions(jobs, rack("a", 7)) == {"large": "needs 8 GPUs, 7 free", "small": ("a1",)}


def test_the_reason_for_waiting_counts_what_the_same_cycle_has_placed():
    jobs = [job("a", workers=3), job("b"), job("c", workers=3)]
    assert decisions(jobs, rack("a", 2))["c"] == "needs 3 GPUs, 1 free"


def test_jobs_that_run_or_are_cancelled_or_unsafe_are_not_considered():
    cancelled = replace(job("b"), metadata=replace(job("b").metadata, deletion_timestamp=stamp(NOW)))
    assert decisions([running("a1"), cancelled, job("c", volumes=[{"name": "host"}])], rack("a", 3)) == {}


def test_only_jobs_that_want_gpus_tolerate_the_usual_gpu_taint():
    rooms = [room("a1", taints=(Taint(names.GPU, "present", "NoSchedule"),))]
    assert decisions([job("gpu"), job("cpu", gpus=0)], rooms) == {
        "cpu": "needs room for 1 worker, 0 free; a1 is tainted nvidia.com/gpu",
        "gpu": ("a1",),
    }


def test_after_a_false_start_a_job_pauses_and_then_avoids_the_node_for_two_minutes():
    placed = admitted(job(), "a1")
    status = ended(placed, Ending(Reason.START_TIMEOUT, "too slow", ("a1",)), NOW)
    queued = replace(placed, status=replace(status, nodes=()))
    assert [decisions([queued], rack("a", 2), NOW + later)["train"] for later in (4, 5, 119, 120)] == [
        "will try again: too slow",
        ("a2",),
        ("a2",),
        ("a1",),
    ]


def half_released():
    return [room("a1", "a"), room("a2", "a", used=1, releasing=1), room("b1", "b")]


def test_a_gang_is_not_spread_while_stopping_pods_are_about_to_free_one_domain():
    assert decisions([job(workers=2)], half_released()) == {"train": "waiting for pods on a to stop"}


def test_a_later_job_does_not_take_the_domain_that_such_a_gang_waits_for():
    jobs = [job(workers=2), job("x", created=NOW + 1), job("y", created=NOW + 1)]
    assert decisions(jobs, half_released()) == {
        "train": "waiting for pods on a to stop",
        "x": ("b1",),
        "y": "needs 1 GPU, 0 free",
    }


def test_a_gang_spreads_at_once_if_stopping_pods_would_not_free_one_domain():
    rooms = [room("a1", "a"), room("b1", "b"), room("c1", "c", used=1, releasing=1)]
    assert decisions([job(workers=2)], rooms) == {"train": ("a1", "b1")}


def test_gpus_that_are_being_released_are_given_to_nobody():
    assert decisions([job()], [room("a1", used=1, releasing=1)]) == {"train": "needs 1 GPU, 0 free"}


def test_a_gang_keeps_the_nodes_of_ranks_that_are_unbound_missing_or_done():
    gang = running("a1", "a2", "a3", "a4")
    gang = replace(gang, status=replace(gang.status, succeeded_ranks=(2,)))
    pods = [worker(gang, 0), worker(gang, 1, "Pending", bound=False), worker(gang, 2, "Succeeded")]
    assert promised_nodes(gang, pods) == ["a2", "a3", "a4"]


@pytest.mark.parametrize(
    ("grace", "later", "leaving"), [(30, 39, True), (30, 40, False), (3600, 59, True), (3600, 60, False)]
)
def test_a_terminating_pod_is_waited_for_until_it_is_overdue_and_never_beyond_a_minute(grace, later, leaving):
    assert is_leaving(worker(running("a1"), 0, deleted=NOW, grace=grace), None, NOW + later) == leaving


def test_the_pods_of_a_cancelled_job_are_leaving_even_before_they_are_deleted():
    gang = running("a1")
    assert is_leaving(worker(gang, 0), None, NOW)
    assert not is_leaving(worker(gang, 0), gang, NOW)
    assert not is_leaving(Pod(), None, NOW)


def test_what_a_restarting_gang_lets_go_of_is_not_promised_to_others():
    gang = running("a1")
    assert not is_leaving(worker(gang, 0, deleted=NOW), gang, NOW)
