"""The simulated machines."""

import socket
from math import inf
from random import Random

import msgspec
import pytest

from controllers.api.gpujob import GPU_JOBS
from controllers.api.gputopology import GPU_TOPOLOGIES
from controllers.kube.clock import format_timestamp
from controllers.kube.objects import condition
from controllers.kube.resources import NODES, PODS
from controllers.lab import link_speeds
from controllers.lab.controlplane.ports import stable_ports
from controllers.lab.demo import job_demo
from controllers.lab.fleets import LabMachine, parse_fleet
from controllers.lab.machines import sync_topology
from controllers.lab.simulators.kubelet.controller import SILENT, lease_seconds
from controllers.lab.simulators.kubelet.logs import log_lines
from controllers.lab.simulators.kubelet.pods import EXIT_CODE, LabPod, script
from controllers.lab.simulators.kubelet.registration import register
from controllers.nvidia.hardware import hardware_of
from controllers.nvidia.names import GPU_RESOURCE, MEMORY_LABEL
from controllers.scheduling.conversion import workload_info_of
from controllers.scheduling.core.placement import place
from controllers.scheduling.core.queues import queue_refusal
from tests.console.policies import policies
from tests.support.builders import NOW, machines
from tests.support.waiting import until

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
    end = [{"state": {"terminated": {"finishedAt": format_timestamp(NOW + 5)}}}]
    stopped = pod(
        "sleep 99", annotations=annotations, phase="Failed", startTime=format_timestamp(NOW), containerStatuses=end
    )
    assert [line for _, line in log_lines(stopped, NOW + 50, skip=2)] == [
        "[simulated] step 2, 4 s",
        "[simulated] failed",
    ]


def test_ports_stay_from_run_to_run_unless_somebody_has_taken_one(tmp_path):
    first = stable_ports(tmp_path / "ports.json", ["api", "etcd"])
    with socket.create_server(("127.0.0.1", first["etcd"])):
        second = stable_ports(tmp_path / "ports.json", ["api", "etcd"])
    assert second["api"] == first["api"]
    assert second["etcd"] not in first.values()


def test_registering_again_keeps_cordons_and_follows_the_new_fleet(fleet, kube, plane):
    fleet(machines(3))
    kube.patch(NODES, "a1", {"spec": {"unschedulable": True}})
    register(kube, [*machines(1), LabMachine("a2", 8)], plane.ports["kubelet"])
    found = [(node.name, node.spec.unschedulable, node.status.capacity[GPU_RESOURCE]) for node in kube.list(NODES)]
    assert found == [("a1", True, "1"), ("a2", False, "8")]


def test_a_silent_machine_leaves_its_pods_as_they_are_until_it_wakes(fleet, kube, kubelets, team):
    fleet(machines(2))
    cut_off, other = (team.plain_pod(node, node) for node in ("a1", "a2"))
    kube.patch(NODES, "a1", {"metadata": {"annotations": {SILENT: "true"}}})
    until(lambda: not kubelets.reachable_node("a1"))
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
    until(lambda: not kubelets.reachable_node("a1"))
    mark(NODES, "a1", "Unknown")
    mark(PODS, pod.key, "False")
    assert readiness() == "False"
    kube.patch(NODES, "a1", {"metadata": {"annotations": {SILENT: None}}})
    until(lambda: readiness() == "True")


def test_every_job_of_the_demo_may_use_its_queue_fits_its_racks_and_keeps_off_the_small_machines(
    cluster, kube, policies
):
    racks = parse_fleet("demo").machines
    job_demo.create_teams(kube)
    scheduler_cache = cluster(racks, installation_id="only-watching").scheduler_cache
    assert {hardware_of(node).sharing for node in kube.list(NODES)} == {"physical", "time-sliced", "mig"}
    until(lambda: scheduler_cache.snapshot(NOW).state.fleet.open.all())
    state = scheduler_cache.snapshot(NOW).state

    users = job_demo.JobDemo(kube, Random(1))
    users.tick()
    for kind in (
        kinds := (
            *job_demo.KINDS,
            job_demo.URGENT,
            job_demo.HANGER,
            job_demo.IDLER,
            job_demo.SWEEP,
            *job_demo.LONG_RUNS,
        )
    ):
        users.submit(kind)
    jobs = kube.list(GPU_JOBS)
    assert {job.name.partition("-")[0] for job in jobs} == {kind[0] for kind in kinds}
    for job in jobs:
        work = workload_info_of(job, NOW)
        assert queue_refusal(work, state) is None
        assert not {each.name for each in racks[:8]} & set(place(work.gang, state.fleet).nodes)


def test_a_node_says_how_much_memory_its_gpus_have_if_its_model_is_known(fleet, kube):
    fleet([LabMachine("a", 1, "A10"), LabMachine("b", 1, "NVIDIA-A100-SXM4-40GB"), LabMachine("c", 1, "G2")])
    assert [node.metadata.labels.get(MEMORY_LABEL) for node in kube.list(NODES)] == ["23028", "40960", None]


def test_the_labs_topology_is_created_once_follows_the_fleet_and_gives_way_to_its_user(kube, policies, tmp_path):
    def run(fleet):
        sync_topology(kube, tmp_path, parse_fleet(fleet))
        (tmp_path / "fleet.json").write_bytes(msgspec.json.encode(parse_fleet(fleet)))
        return [each.spec.bandwidth for each in kube.list(GPU_TOPOLOGIES)]

    assert [run("home"), run("demo"), run("2x8"), run("demo")] == [["0.125GB/s"], ["0.125GB/s"], [], ["0.125GB/s"]]
    kube.delete(GPU_TOPOLOGIES, kube.get(GPU_TOPOLOGIES, link_speeds.NAME))
    assert [run("demo"), run("empty"), run("home")] == [[], [], ["0.125GB/s"]]
    kube.patch(GPU_TOPOLOGIES, link_speeds.NAME, {"spec": {"bandwidth": "10Gbps"}})
    assert [run("home"), run("2x8"), run("home")] == [["10Gbps"]] * 3


def test_large_fleets_beat_slower_so_that_one_process_can_keep_up():
    assert [lease_seconds(nodes) for nodes in (8, 1213, 2500, 10_000)] == [10, 40, 200, 800]
