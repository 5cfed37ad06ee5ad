"""Which reservations are granted, and which nodes they hold."""

import pytest

from controllers.api import names
from controllers.kube.objects import Taint
from controllers.scheduling.bookings.use import use_of
from controllers.scheduling.core.model import DEVICE, GPU, ForeignPod, GpuOffer, NodeInfo
from controllers.scheduling.core.planned import Closing, Upcoming
from tests.scheduling.planned_scene import HOUR, PlannedScene
from tests.support.builders import NOW, rack, room, work

H100 = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
PERIOD = "from 2027-01-15 09:00 UTC to 2027-01-15 10:00 UTC"


def test_a_reservation_takes_whole_idle_nodes_of_one_rack_and_the_rest_on_one_more():
    scene = PlannedScene([*rack("a", 2, 8), *rack("b", 4, 8)]).run(work("old", gpus=8), "b1")
    status = scene.reserve(gpus=20)
    assert status.nodes == {"b2": 8, "b3": 8, "b4": 4}
    assert status.message == f"holds 20 GPUs on b2, b3 and b4 for the queue team {PERIOD}"
    phases = [scene.at(at).settle().phase for at in (HOUR - 1, HOUR, 2 * HOUR)]
    assert phases == ["Scheduled", "Active", "Ended"]
    assert not scene.state.planned


def test_it_keeps_to_its_model_its_domain_and_the_taints_that_it_tolerates():
    tainted = room("c1", "c", 8, labels=H100, taints=(Taint("spot", effect="NoSchedule"),))
    scene = PlannedScene([*rack("a", 3, 8), room("b1", "b", 8, labels=H100), tainted])
    assert scene.reserve(gpus=16, gpu_model="H100").conflict == (
        "needs 16 GPUs of the model H100, and the nodes that suit it have only 8; "
        "c1 is tainted spot, which it does not tolerate"
    )
    wanted = {"gpus": 16, "gpu_model": "H100", "tolerated_taints": ("spot",)}
    assert "the largest has only 8" in scene.reserve(domain_label=names.DOMAIN, **wanted).conflict
    assert scene.reserve(**wanted).nodes == {"b1": 8, "c1": 8}


def test_whole_devices_of_a_class_can_be_reserved_and_shares_cannot():
    amounts = {"class/gpu": 8, "pods": 110}
    devices = NodeInfo("dra", amounts, amounts, offers=(GpuOffer(DEVICE, "class/gpu", "gpu.nvidia.com"),))
    scene = PlannedScene([devices, room("shared", gpus=32, whole_gpus=False)])
    assert "have only 8" in scene.reserve(gpus=9).conflict
    assert scene.reserve(gpus=8).nodes == {"dra": 8}


@pytest.mark.parametrize(
    ("spec", "conflict"),
    [
        ({"queue": "taem"}, "there is no queue taem"),
        ({"queue": "small"}, "needs 8 GPUs, and the queue small has a limit of 4"),
        ({"gpus": 17}, "needs 17 GPUs, and the nodes that suit it have only 16"),
        ({"gpu_model": "B200"}, "no node has whole GPUs of the model B200"),
        ({"node_selector": {"pool": "x"}}, "no node with such GPUs has the labels pool=x"),
        ({"domain_label": "rakc"}, "no node with such GPUs has the label rakc"),
        (
            {"gpus": 16},
            f"needs 16 GPUs {PERIOD}, and only 8 can be had: "
            "the reservation first holds 8 for the queue team from 2027-01-15 09:30 UTC to 2027-01-15 11:00 UTC",
        ),
    ],
)
def test_one_that_cannot_be_honoured_names_the_conflict_and_holds_nothing(spec, conflict):
    scene = PlannedScene(rack("a", 2, 8), small={"limit": 4})
    scene.reserve("first", start=1.5 * HOUR, end=3 * HOUR)
    status = scene.reserve(**spec)
    assert (status.phase, status.conflict, status.nodes) == ("Refused", conflict, {})
    assert [each.name for each in scene.state.planned.bookings] == ["first"]


def test_a_queues_reservations_at_one_time_must_fit_its_limit_together():
    scene = PlannedScene(rack("a", 4, 8), team={"limit": 12})
    scene.reserve("first")
    assert scene.reserve().conflict.endswith("limit of 12, of which 8 are reserved at the same time by first")
    assert scene.reserve(start=2 * HOUR, end=3 * HOUR).phase == "Scheduled"


@pytest.mark.parametrize(
    ("running", "granted"),
    [
        ({"queue": "safe"}, False),
        ({"queue": "safe", "deadline": HOUR - 29, "grace": 30}, False),
        ({"queue": "safe", "deadline": HOUR - 30, "grace": 30}, True),
        ({"requeueable": False}, False),
        ({}, True),
        ({"queue": "team"}, True),
    ],
)
def test_running_work_is_a_conflict_only_if_it_can_neither_end_in_time_nor_be_preempted(running, granted):
    scene = PlannedScene(rack("a", 1, 8), safe={"guaranteed": 8}, team={"guaranteed": 8})
    conflict = scene.run(work("ml/long", **running), "a1").reserve().conflict
    assert (
        conflict == ""
        if granted
        else conflict.endswith("ml/long can neither end by 2027-01-15 09:00 UTC nor be preempted")
    )


def test_reservations_together_count_on_no_more_of_a_queue_than_it_borrows():
    scene = PlannedScene(rack("a", 2, 8), safe={"guaranteed": 8})
    scene.run(work("one", gpus=8, queue="safe"), "a1").run(work("two", gpus=8, queue="safe"), "a2")
    assert [scene.reserve(name).phase for name in ("first", "second")] == ["Scheduled", "Refused"]


def test_gpus_in_parts_of_nodes_and_those_of_other_schedulers_do_not_do():
    held = ForeignPod("ml/notebook", "ml/notebook", "a1", {GPU: 1})
    status = PlannedScene([room("a1", gpus=8, used=1, foreign_pods=(held,)), room("a2", gpus=1)]).reserve(gpus=9)
    assert "only 8 can be had: gpucloud did not schedule ml/notebook" in status.conflict
    scene = PlannedScene(rack("a", 2, 8), safe={"guaranteed": 8}).run(work("wide", 2, queue="safe"), "a1", "a2")
    assert (
        "are in parts of nodes, where a gang of that size would not fit: wide can neither" in scene.reserve().conflict
    )


def test_a_maintenance_is_a_conflict_unless_its_nodes_are_back_in_time():
    scene = PlannedScene(rack("a", 1, 8)).maintain(upcoming={"a1": Upcoming("drivers", NOW + HOUR, NOW + 1.5 * HOUR)})
    assert scene.reserve().conflict.endswith("the maintenance drivers takes a1, until about 2027-01-15 09:30 UTC")
    scene.close("a1", "in maintenance").maintain(closings={"a1": Closing("drivers", NOW - 60, NOW + 600)})
    assert scene.settle().nodes == {"a1": 8}


def test_of_two_made_at_once_the_older_wins_and_the_other_follows_when_it_can():
    scene = PlannedScene(rack("a", 1, 8))
    scene.write("z-older")
    assert (scene.reserve("a-younger").phase, scene.settle("z-older").phase) == ("Refused", "Scheduled")
    del scene.reservations["z-older"]
    assert scene.settle("a-younger").nodes == {"a1": 8}


def test_reservations_at_different_times_share_their_nodes_unless_one_follows_the_other_at_once():
    scene = PlannedScene(rack("a", 3, 8), other={})
    first = scene.reserve()
    assert scene.reserve("later", queue="other", start=5 * HOUR, end=6 * HOUR).nodes == first.nodes
    assert scene.reserve("next", queue="other", start=2 * HOUR, end=3 * HOUR).nodes != first.nodes


def test_an_edit_that_cannot_be_honoured_leaves_what_was_granted():
    scene = PlannedScene(rack("a", 2, 8))
    nodes = scene.reserve(gpus=16).nodes
    scene.reserve("later", start=3 * HOUR, end=4 * HOUR)
    assert scene.reserve(gpus=16, end=3 * HOUR).granted.end == "2027-01-15T11:00:00Z"
    status = scene.reserve(gpus=16, end=5 * HOUR)
    assert (status.phase, status.nodes, status.granted.end) == ("Scheduled", nodes, "2027-01-15T11:00:00Z")
    assert "its edit cannot be honoured, and is not in force" in status.message
    assert "the reservation later" in status.conflict
    del scene.reservations["later"]
    assert (scene.settle().granted.end, scene.settle().conflict) == ("2027-01-15T13:00:00Z", "")


def test_shrinking_keeps_the_nodes_in_use_and_an_end_in_the_past_ends_it():
    scene = PlannedScene(rack("a", 2, 8))
    scene.reserve(gpus=16, start=0)
    scene.run(work("train", gpus=8, queue="team"), "a2")
    assert scene.reserve(gpus=8, start=0).nodes == {"a2": 8}
    assert scene.at(60).reserve(start=0, end=30).phase == "Ended"
    assert scene.reserve(start=0, end=HOUR).phase == "Active"


@pytest.mark.parametrize(
    ("why", "nodes"),
    [
        ("Dead", {"a2": 8}),
        ("cordoned", {"a2": 8}),
        ("in repair", {"a2": 8}),
        ("Unknown", {"a1": 8}),
        ("Suspect", {"a1": 8}),
    ],
)
def test_a_failed_node_is_replaced_and_one_in_doubt_is_not(why, nodes):
    scene = PlannedScene(rack("a", 2, 8))
    assert scene.reserve().nodes == {"a1": 8}
    assert scene.close("a1", why).settle().nodes == nodes


def test_a_short_reservation_says_so_and_takes_what_comes_free():
    scene = PlannedScene(rack("a", 2, 8), safe={"guaranteed": 8})
    scene.reserve()
    scene.run(work("long", gpus=6, queue="safe"), "a2")
    status = scene.close("a1", "Dead").settle()
    assert (status.nodes, status.short) == ({"a2": 2}, 6)
    assert "nothing can replace the rest yet; a1 is Dead; long can neither end" in status.message
    scene.state.finish("long")
    assert (scene.settle().nodes, scene.settle().short) == ({"a2": 8}, 0)


def test_it_moves_to_another_domain_rather_than_stay_short_and_away_from_a_maintenance():
    scene = PlannedScene([*rack("a", 2, 8), *rack("b", 3, 8)])
    assert list(scene.reserve(gpus=16, domain_label=names.DOMAIN).nodes) == ["a1", "a2"]
    assert list(scene.close("a1", "Dead").settle().nodes) == ["b1", "b2"]
    assert list(scene.maintain(upcoming={"b1": Upcoming("drivers", NOW + 9 * HOUR)}).settle().nodes) == ["b2", "b3"]


def test_it_follows_the_queues_work_to_a_node_that_was_free():
    scene = PlannedScene(rack("a", 2, 8))
    scene.reserve(start=0)
    scene.run(work("borrower", gpus=6), "a1")
    assert use_of(scene.state)["paper"] == (0, 6, 2)
    assert scene.decide(work("train", gpus=8, queue="team")) == {"train": ("a2",)}
    assert (scene.victims["train"], scene.settle().nodes) == ([], {"a2": 8})
    assert use_of(scene.state)["paper"] == (8, 0, 0)
