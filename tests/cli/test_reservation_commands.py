"""Reservations on the real control plane, as kubectl and gpuctl make them."""

import time

import pytest

from controllers.api.gpuqueue import GPU_QUEUES
from controllers.api.gpureservation import GPU_RESERVATIONS, RESERVED_FOR, reserved_for
from controllers.kube.errors import ApiError
from controllers.kube.resources import NODES
from controllers.scheduling.bookings.node_marks import KEEP
from controllers.util.times import rfc3339
from tests.support.builders import PATIENT, machines
from tests.support.waiting import until

START, END = "2099-01-05T09:00:00Z", "2099-01-06T09:00:00Z"


@pytest.fixture
def queues(kube):
    specs = {"vision": {}, "safe": {"guaranteed": 2}}
    made = [kube.create(GPU_QUEUES, {"metadata": {"name": name}, "spec": spec}) for name, spec in specs.items()]
    yield
    kube.write("DELETE", GPU_RESERVATIONS.path(), {})
    for each in made:
        kube.delete(GPU_QUEUES, each)


def apply(kube, name, **spec):
    spec = {"queue": "vision", "gpus": 2, "start": START, "end": END, **spec}
    return kube.create(GPU_RESERVATIONS, {"metadata": {"name": name}, "spec": spec})


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"start": "2099-01-05T09:00:00"}, "spec.start: .*must be an RFC 3339 time with its time zone"),
        ({"end": "2099-02-30T09:00:00Z"}, "spec.end: .*must be an RFC 3339 time"),
        ({"end": "2099-01-05T10:00:00+02:00"}, "spec.end: .*must be after the start"),
        ({"gpus": 0}, "spec.gpus"),
    ],
)
def test_the_crd_refuses_a_time_with_no_zone_and_an_end_before_the_start(kube, spec, complaint):
    with pytest.raises(ApiError, match=complaint):
        apply(kube, "paper", **spec)


def test_a_reservation_is_kept_through_a_lost_node_and_a_change_of_leader(cluster, controllers, team, kube, queues):
    def status(check, name="paper"):
        return until(lambda: check(found := kube.get(GPU_RESERVATIONS, name).status) and found)

    def edit(**spec):
        kube.patch(GPU_RESERVATIONS, "paper", {"spec": spec})

    def marked():
        return {node.name for node in kube.list(NODES) if {*KEEP, RESERVED_FOR} & node.metadata.annotations.keys()}

    first = cluster(machines(4))
    apply(kube, "paper")
    rival = apply(kube, "greedy", gpus=3)
    lost = min(status(lambda found: found.phase == "Scheduled").nodes)
    assert "the reservation paper holds 2" in status(lambda found: found.phase == "Refused", "greedy").conflict
    kube.delete(GPU_RESERVATIONS, rival)
    until(lambda: reserved_for(kube.get(NODES, lost)) == "paper")

    first.stop()
    kube.patch(NODES, lost, {"spec": {"unschedulable": True}})
    controllers(**PATIENT)
    held = set(status(lambda found: lost not in found.nodes and not found.short).nodes)
    until(lambda: marked() == held)

    assert held.isdisjoint(team.start("guaranteed", queue="safe").status.nodes)
    team.submit("kept-out", queue="safe")
    team.when("kept-out", lambda found: "there is room, but the reservation paper holds 2 GPUs" in found.message)
    assert set(team.start("borrower", workers=2, checkpointGraceSeconds=600).status.nodes) == held
    team.submit("train", queue="vision", workers=2)
    team.when("train", lambda found: "its queue's reservation paper of 2 GPUs starts at 2099" in found.message)
    assert team.job("borrower").status.admitted

    edit(start=rfc3339(time.time() + 590))  # which is nearer than the borrower's grace period
    assert set(team.running("train").status.nodes) == held
    assert team.job("borrower").status.attempt.message.endswith("for the reservation paper")

    edit(start=rfc3339(time.time() - 1))
    status(lambda found: found.phase == "Active")
    edit(end=rfc3339(time.time()))
    status(lambda found: found.phase == "Ended")
    until(lambda: not marked())
    assert team.running("kept-out").status.nodes[0] in held


def test_gpuctl_previews_makes_extends_and_deletes_a_reservation(gpuctl, fleet, kube, queues):
    def reserve(name, *flags):
        when = ("--start", "2099-01-05 10:00 Europe/Berlin", "--for", "1d")
        return gpuctl("reserve", name, "--queue", "vision", "--gpus", 8, *when, *flags)

    def listed():
        return {each["name"]: (each["start"], each["end"]) for each in gpuctl("reservations", "-o", "json").json}

    fleet(machines(1, gpus=8))
    assert "Holds 8 GPUs on 1 node (a1) for the queue vision" in reserve("paper", "--dry-run").out
    for flags, code, complaint in [
        (("--start", "2099-01-05 10:00"), 2, "has no time zone"),
        (("--start", "2020-01-05 10:00Z"), 1, "its end, 2020-01-06 10:00 UTC, has passed"),
        (("--queue", "vison"), 1, "there is no queue vison"),
        (("--gpus", 9), 1, "the nodes that suit it have only 8"),
        (("--selector", "pool=x"), 1, "no node with such GPUs has the labels pool=x"),
    ]:
        refused = reserve("paper", *flags)
        assert (refused.code, complaint in refused.err) == (code, True), refused.err
    assert listed() == {}

    assert reserve("paper").code == 0
    assert "the reservation paper holds 8" in reserve("rival").err
    assert gpuctl("reservation", "extend", "paper", "--by", "2h").code == 0
    assert "must be after the start" in gpuctl("reservation", "edit", "paper", "--end", "2099-01-01 00:00Z").err
    assert "--by" in gpuctl("reservation", "extend", "paper").err
    assert listed() == {"paper": (START, "2099-01-06T11:00:00Z")}
    assert gpuctl("reservation", "delete", "paper").out == "the reservation paper is cancelled\n"
    assert listed() == {}
