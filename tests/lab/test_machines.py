"""The simulated machines."""

import socket
from math import inf
from random import Random

import msgspec
import pytest

from controllers.inventory.hardware import hardware
from controllers.jobs.types import GPU_JOBS
from controllers.kube import names
from controllers.kube.clock import stamp
from controllers.kube.objects import condition
from controllers.kube.resources import NODES, PODS
from controllers.lab import demo, network
from controllers.lab.fleets import Machine, parse_fleet
from controllers.lab.kubelets import SILENT, lease_seconds
from controllers.lab.logs import log_lines
from controllers.lab.machines import wire
from controllers.lab.ports import lasting_ports
from controllers.lab.registration import register
from controllers.lab.workload import EXIT_CODE, LabPod, script
from controllers.policies import GPU_TOPOLOGIES
from controllers.scheduling.placement import place
from controllers.scheduling.queues import refusal
from controllers.scheduling.workloads import work_of
from tests.builders import NOW, machines
from tests.console.policies import policies
from tests.waiting import until

__all__ = ["policies"]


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


def test_a_pod_that_the_node_controller_marked_not_ready_is_ready_again_once_its_machine_is(
    fleet, kube, kubelets, team
):
    def mark(resource, key, status):
        patch = {"status": {"conditions": [{"type": "Ready", "status": status}]}}
        kube.patch(resource, key, patch, "status", media="application/strategic-merge-patch+json")

    def readiness():
        return condition(kube.get(PODS, pod.key).status.conditions, "Ready").status

    fleet(machines(1))
    pod = team.plain_pod("serve", "a1")
    kube.patch(NODES, "a1", {"metadata": {"annotations": {SILENT: "true"}}})
    until(lambda: not kubelets.awake("a1"))
    mark(NODES, "a1", "Unknown")
    mark(PODS, pod.key, "False")
    assert readiness() == "False"
    kube.patch(NODES, "a1", {"metadata": {"annotations": {SILENT: None}}})
    until(lambda: readiness() == "True")


def test_every_job_of_the_demo_may_use_its_queue_fits_its_racks_and_keeps_off_the_small_machines(
    cluster, kube, policies
):
    racks = parse_fleet("demo").machines
    demo.create_teams(kube)
    tracker = cluster(racks, installation_id="only-watching").tracker
    assert {hardware(node).sharing for node in kube.list(NODES)} == {"physical", "time-sliced", "mig"}
    until(lambda: tracker.snapshot(NOW).state.fleet.open.all())
    state = tracker.snapshot(NOW).state

    users = demo.Demo(kube, Random(1))
    users.tick()
    for kind in (kinds := (*demo.KINDS, demo.URGENT, demo.HANGER, demo.IDLER)):
        users.submit(kind)
    jobs = kube.list(GPU_JOBS)
    assert {job.name.partition("-")[0] for job in jobs} == {kind[0] for kind in kinds}
    for job in jobs:
        work = work_of(job, NOW)
        assert refusal(work, state) is None
        assert not {each.name for each in racks[:8]} & set(place(work.gang, state.fleet).nodes)


def test_a_node_says_how_much_memory_its_gpus_have_if_its_model_is_known(fleet, kube):
    fleet([Machine("a", 1, "A10"), Machine("b", 1, "NVIDIA-A100-SXM4-40GB"), Machine("c", 1, "G2")])
    assert [node.metadata.labels.get(f"{names.GPU}.memory") for node in kube.list(NODES)] == ["23028", "40960", None]


def test_the_labs_topology_is_created_once_follows_the_fleet_and_gives_way_to_its_user(kube, policies, tmp_path):
    def run(fleet):
        wire(kube, tmp_path, parse_fleet(fleet))
        (tmp_path / "fleet.json").write_bytes(msgspec.json.encode(parse_fleet(fleet)))
        return [each.spec.bandwidth for each in kube.list(GPU_TOPOLOGIES)]

    assert [run("home"), run("demo"), run("2x8"), run("demo")] == [["0.125GB/s"], ["0.125GB/s"], [], ["0.125GB/s"]]
    kube.delete(GPU_TOPOLOGIES, kube.get(GPU_TOPOLOGIES, network.NAME))
    assert [run("demo"), run("empty"), run("home")] == [[], [], ["0.125GB/s"]]
    kube.patch(GPU_TOPOLOGIES, network.NAME, {"spec": {"bandwidth": "10Gbps"}})
    assert [run("home"), run("2x8"), run("home")] == [["10Gbps"]] * 3


def test_large_fleets_beat_slower_so_that_one_process_can_keep_up():
    assert [lease_seconds(nodes) for nodes in (8, 1213, 2500, 10_000)] == [10, 40, 200, 800]
