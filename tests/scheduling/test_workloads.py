"""From Kubernetes's objects to the scheduler's terms."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from controllers.jobs.status import AttemptEnd, EndReason, ended
from controllers.kube.clock import format_timestamp
from controllers.kube.objects import Taint
from controllers.nvidia.names import GPU_TAINT
from controllers.scheduling import core
from controllers.scheduling.cache import promised_nodes
from controllers.scheduling.conversion import workload_info_of
from controllers.scheduling.core.fleet import add_footprint
from controllers.scheduling.core.model import GPU
from controllers.scheduling.eviction import lacks_only_room
from controllers.scheduling.releasing import count_releasing, is_expected_to_stop
from tests.scheduling.planned_scene import PlannedScene
from tests.scheduling.scene import Scene
from tests.support.builders import NOW, admitted, job, rack, room, running, worker


def test_an_unsafe_job_is_not_considered():
    assert workload_info_of(job(volumes=[{"name": "host"}]), NOW) is None


def test_a_grace_period_counts_as_at_most_a_day():
    endless = replace(job(), spec=replace(job().spec, checkpoint_grace_seconds=2**63 - 1))
    assert workload_info_of(endless, NOW).grace == 86_400


def test_only_jobs_that_want_gpus_tolerate_the_usual_gpu_taint():
    scene = Scene([room("a1", taints=(Taint(GPU_TAINT, "present", "NoSchedule"),))])
    assert scene.decide(workload_info_of(job("gpu"), NOW), workload_info_of(job("cpu", gpus=0), NOW)) == {
        "team/cpu": "needs room for 1 worker, 0 free; a1 is tainted nvidia.com/gpu",
        "team/gpu": ("a1",),
    }


def test_after_a_false_start_a_job_pauses_and_then_avoids_the_node_for_two_minutes():
    placed = admitted(job(), "a1")
    status = ended(placed, AttemptEnd(EndReason.START_TIMEOUT, "too slow", ("a1",)), NOW)
    queued = replace(placed, status=replace(status, nodes=()))
    decided = [
        Scene(rack("a", 2)).decide(workload_info_of(queued, NOW + later))["team/train"] for later in (4, 5, 119, 120)
    ]
    assert decided == ["will try again: too slow", ("a2",), ("a2",), ("a1",)]


def test_a_gang_keeps_the_nodes_of_ranks_that_are_unbound_missing_or_done():
    gang = running("a1", "a2", "a3", "a4")
    pods = [worker(gang, 0), worker(gang, 1, "Pending", bound=False), worker(gang, 2, "Succeeded")]
    assert promised_nodes(gang, pods) == ("", "a2", "a3", "a4")


@pytest.mark.parametrize(
    ("grace", "later", "expected"), [(30, 39, True), (30, 40, False), (3600, 59, True), (3600, 60, False)]
)
def test_a_terminating_pod_is_waited_for_until_it_is_overdue_and_never_beyond_a_minute(grace, later, expected):
    assert is_expected_to_stop(worker(running("a1"), 0, deleted=NOW, grace=grace), NOW + later) == expected


def test_reservations_are_told_when_a_stopping_pods_room_will_be_free():
    scene = PlannedScene(rack("a", 1, 8))
    scene.reserve()
    count_releasing(scene.state, None, worker(running("a1"), 0, deleted=NOW - 20, grace=600), NOW, hurried=False)
    ((at, footprint),) = scene.state.departures
    add_footprint(scene.state.fleet.releasing, footprint, -1)
    assert (at - NOW, scene.state.fleet.releasing.any()) == (580, False)


@pytest.mark.parametrize(
    ("message", "proven"),
    [
        ("0/2 nodes are available: 1 Insufficient nvidia.com/gpu", True),
        ('persistentvolumeclaim "x" not found', False),
        ("", False),
    ],
)
def test_victims_are_given_notice_only_if_kube_scheduler_blames_a_full_node(message, proven):
    gang = running("a1", "a2")
    refused = worker(gang, 1, "Pending", bound=False, conditions=[{"type": "PodScheduled", "message": message}])
    assert lacks_only_room([worker(gang, 0), refused], 2) == proven
    assert not lacks_only_room([worker(gang, 0)], 2)


def test_after_evicting_twice_in_vain_a_job_may_not_preempt_until_its_spec_changes():
    current, allowed = job(), []
    for _ in range(2):
        current = admitted(current, "a1")
        cleared = replace(current.status, attempts=(replace(current.status.attempt, cleared_at=format_timestamp(NOW)),))
        status = ended(replace(current, status=cleared), AttemptEnd(EndReason.START_TIMEOUT, "no such image"), NOW)
        current = replace(current, status=replace(status, nodes=()))
        allowed.append(workload_info_of(current, NOW).may_preempt)
    mended = replace(current, spec=replace(current.spec, image="right:1"))
    assert [*allowed, workload_info_of(mended, NOW).may_preempt] == [True, False, True]


def test_the_core_counts_gpus_in_its_own_unit_and_names_no_vendor():
    assert workload_info_of(job(gpus=2), NOW).gang.main.request == ((GPU, 2), ("pods", 1))
    assert workload_info_of(job(gpus=2, resources={GPU: 0}), NOW).gang.main.gpus == 2
    sources = Path(core.__file__).parent.rglob("*.py")
    assert [each.name for each in sources if "nvidia" in each.read_text().lower()] == []
