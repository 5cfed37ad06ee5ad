"""The simulated machines."""

import socket
from math import inf
from random import Random

import msgspec
import pytest

from controllers.inventory.hardware import hardware
from controllers.jobs.safety import problems
from controllers.jobs.types import GPU_JOBS
from controllers.kube import names
from controllers.kube.clock import stamp
from controllers.kube.resources import NODES, PODS
from controllers.lab import demo
from controllers.lab.fleets import Machine, parse_fleet
from controllers.lab.kubelets import SILENT
from controllers.lab.logs import log_lines
from controllers.lab.ports import lasting_ports
from controllers.lab.registration import register
from controllers.lab.workload import EXIT_CODE, LabPod, script
from controllers.scheduling.cycle import gang_of
from controllers.scheduling.model import Placement
from controllers.scheduling.placement import place
from controllers.scheduling.snapshot import snapshot
from tests.builders import NOW, machines
from tests.waiting import until


def pod(command, policy="Never", annotations=None, **status):
    spec = {"nodeName": "a1", "restartPolicy": policy, "containers": [{"image": "x:1", "command": command.split()}]}
    return msgspec.convert({"metadata": {"annotations": annotations or {}}, "spec": spec, "status": status}, LabPod)


@pytest.mark.parametrize(
    ("simulated", "seconds", "code"),
    [
        (pod("python train.py"), 600, 0),
        (pod("sh -c sleep 1.5; sleep 2m; exit 3"), 121.5, 3),
        (pod("sleep infinity"), inf, 0),
        (pod("nvidia-smi"), 1, 0),
        (pod("false"), 1, 1),
        (pod("sh -c exit 257"), 1, 1),
        (pod("sleep 1", "Always"), inf, 0),
        (pod("sleep 99", annotations={EXIT_CODE: "7"}), 0, 7),
    ],
)
def test_a_command_is_read_for_how_long_it_takes_and_how_it_ends(simulated, seconds, code):
    assert (script(simulated).seconds, script(simulated).exit_code) == (seconds, code)


@pytest.mark.parametrize("annotations", [{}, {EXIT_CODE: "1"}])
def test_the_log_of_a_pod_that_was_ended_early_neither_grows_nor_shrinks(annotations):
    end = [{"state": {"terminated": {"finishedAt": stamp(NOW + 5)}}}]
    stopped = pod("sleep 99", annotations=annotations, phase="Failed", startTime=stamp(NOW), containerStatuses=end)
    assert log_lines(stopped, NOW + 50)[-2:] == ["[simulated] step 2, 4 s", "[simulated] failed"]


def test_ports_stay_from_run_to_run_unless_somebody_has_taken_one(tmp_path):
    first = lasting_ports(tmp_path / "ports.json", ["api", "etcd"])
    with socket.create_server(("127.0.0.1", first["etcd"])):
        second = lasting_ports(tmp_path / "ports.json", ["api", "etcd"])
    assert second["api"] == first["api"]
    assert second["etcd"] not in first.values()


def test_registering_again_keeps_cordons_and_follows_the_new_fleet(fleet, kube, plane):
    fleet(machines(3))
    kube.patch(NODES, "a1", {"spec": {"unschedulable": True}})
    register(kube, [*machines(1), Machine("a2", 8)], plane.ports["kubelet"])
    found = [(node.name, node.spec.unschedulable, node.status.capacity[names.GPU]) for node in kube.list(NODES)]
    assert found == [("a1", True, "1"), ("a2", False, "8")]


def test_a_silent_machine_leaves_its_pods_as_they_are_until_it_wakes(fleet, kube, kubelets, team):
    fleet(machines(2))
    cut_off, other = (team.plain_pod(node, node) for node in ("a1", "a2"))
    kube.patch(NODES, "a1", {"metadata": {"annotations": {SILENT: "true"}}})
    until(lambda: not kubelets.awake("a1"))
    for each in (cut_off, other):
        kube.delete(PODS, each)
    until(lambda: kube.find(PODS, other.key) is None)
    assert kube.get(PODS, cut_off.key).status.phase == "Running"
    kube.patch(NODES, "a1", {"metadata": {"annotations": {SILENT: None}}})
    until(lambda: kube.find(PODS, cut_off.key) is None)


def test_every_job_of_the_demo_fits_its_racks_and_keeps_off_the_small_machines(cluster, kube):
    racks = parse_fleet("demo").machines
    seen = cluster(racks, installation_id="only-watching").cluster
    assert {hardware(node).sharing for node in kube.list(NODES)} == {"physical", "time-sliced", "mig"}
    until(lambda: not any(room.closed for room in snapshot(seen, NOW)[1]))
    _, rooms = snapshot(seen, NOW)

    demo.create_teams(kube)
    demo.Demo(kube, Random(1)).tick()
    jobs = kube.list(GPU_JOBS)
    assert {job.name.partition("-")[0] for job in jobs} == {kind[0] for kind in demo.KINDS}
    for job in jobs:
        decision = place(gang_of(job, NOW), rooms)
        assert isinstance(decision, Placement), decision
        assert not problems(job.spec)
        assert not {each.name for each in racks[:8]} & set(decision.nodes)
