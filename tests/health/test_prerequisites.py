"""What a repair needs of NVIDIA's stack, and what it does while that is missing."""

import msgspec
import pytest

from controllers.api.noderepair import LADDER, NodeRepair, RepairAction, RepairSpec
from controllers.config import Config
from controllers.health.diagnosis import prerequisites, repair_taint
from controllers.health.diagnosis.prerequisites import ClusterFacts, NodeFacts
from controllers.health.repair.lifecycle import decide
from controllers.health.repair.transitions import RepairObservation
from controllers.kube.objects import KubeObject, Node, NodeSpec, ObjectMeta, Taint
from controllers.nvidia.gpu_access import GpuAccess, with_all_gpus
from controllers.nvidia.operator import DaemonSet, OperandPod
from tests.health.stack import DEPLOY, NAMES, Stack, daemon_set, pod_of
from tests.health.world import EQUIPPED, World

MIG = {"nvidia.com/mig.config": "all-1g.10gb"}
DRA = ("driver", "dra-driver", "dra-validator", "dcgm-exporter-dra")
NRI = {"ENABLE_NRI_PLUGIN": "true"}


def facts_of(sets, labels=None, *, listable=True, away=(), taints=(), **cluster):
    selected = {key: "true" for each in sets for key in each["spec"]["template"]["spec"]["nodeSelector"]}
    node = Node(ObjectMeta("n1", labels=selected | (labels or {})), NodeSpec(taints=taints))
    pods = msgspec.convert([pod_of(each) for each in sets if each["metadata"]["name"] not in away], list[OperandPod])
    return NodeFacts(node, pods, ClusterFacts(msgspec.convert(sets, list[DaemonSet]) if listable else None, **cluster))


def operator(*without, tolerant=(), manager="v0.11.0"):
    return [daemon_set(each, each in tolerant, manager=manager) for each in NAMES if each not in without]


def blocked_steps(facts, **settings):
    config = Config(**{**EQUIPPED, **settings})
    steps = LADDER[:-1]
    return " ".join(each for each in steps if prerequisites.blockers(prerequisites.for_step(each, facts, config)))


@pytest.mark.parametrize("listable", [True, False])
@pytest.mark.parametrize(
    ("sets", "labels", "expected"),
    [
        pytest.param([], {}, "", id="no operands"),
        pytest.param(operator(), {}, "Reboot Reimage", id="a default v26.3"),
        pytest.param(operator("driver"), {}, "Reimage", id="the host's driver"),
        pytest.param(operator(manager="v0.12.0"), {}, "Reimage", id="v26.7"),
        pytest.param(operator(manager="@sha256:0f"), {}, "Reimage", id="a version that cannot be read"),
        pytest.param(operator(tolerant=NAMES), MIG, "", id="all tolerate it"),
        pytest.param(operator(tolerant=set(NAMES) - {"nfd"}), {}, "Reimage", id="all but NFD"),
        pytest.param(operator("driver"), MIG, "Reset Reimage", id="the MIG manager would not return"),
        pytest.param(operator("mig-manager", tolerant=NAMES), MIG, "Reset", id="no MIG manager"),
        pytest.param([], {**MIG, "nvidia.com/mig.config.state": "success"}, "", id="a MIG manager that is not seen"),
        pytest.param(
            operator(tolerant=set(NAMES) - {"operator-validator"}), MIG, "Reboot Reimage", id="MIG with no validator"
        ),
        pytest.param([daemon_set(each, manager="v0.12.0") for each in DRA], {}, "Reset Reboot Reimage", id="DRA"),
    ],
)
def test_only_the_steps_that_cannot_work_are_blocked(sets, labels, expected, listable):
    assert blocked_steps(facts_of(sets, labels, listable=listable)) == expected


@pytest.mark.parametrize(("checks", "blocked"), [(False, False), (True, True)])
def test_a_check_after_the_repair_needs_the_device_plugin_to_return(checks, blocked):
    findings = prerequisites.for_step(RepairAction.RESET, facts_of(operator()), Config(**EQUIPPED), checks=checks)
    assert (NAMES["device-plugin"] in prerequisites.blockers(findings)) is blocked


def test_with_no_burn_in_to_follow_nothing_of_nvidias_is_needed():
    assert blocked_steps(facts_of(operator(), MIG), burn_in_image="") == ""


def test_a_toolkit_that_is_already_away_and_cannot_return_blocks_even_a_burn_in():
    facts = facts_of(operator(), away=[NAMES["container-toolkit"]], taints=(repair_taint.TAINT,))
    assert blocked_steps(facts) == "BurnIn Reset Reboot Reimage"


def test_a_daemon_set_that_another_taint_keeps_off_the_node_is_not_its_operand():
    facts = facts_of(operator(), away=NAMES.values(), taints=(Taint("theirs", "", "NoSchedule"),))
    assert facts.operands == []


def test_each_remedy_names_the_place_where_the_toleration_goes():
    sets = [*operator("driver"), daemon_set("driver", name="nvidia-gpu-driver-ubuntu22.04-7d9f")]
    words = prerequisites.blockers(prerequisites.for_step(RepairAction.REIMAGE, facts_of(sets), Config(**EQUIPPED)))
    for place in ("daemonsets.tolerations", "NFD's worker.tolerations", "the NVIDIADriver's spec.tolerations"):
        assert place in words


@pytest.mark.parametrize(
    ("sets", "expected"),
    [
        (operator(), ["blocked", "blocked", "limited"]),
        (operator(tolerant=NAMES), []),
        ([daemon_set("device-plugin", nodeSelector={}), daemon_set("nfd")], ["limited", "limited"]),
    ],
)
def test_a_new_node_needs_nfd_the_driver_and_the_toolkit_to_tolerate_its_taint(sets, expected):
    facts = NodeFacts(Node(), cluster=facts_of(sets).cluster)
    assert [each.severity for each in prerequisites.for_new_node(facts, repair_taint.TAINT)] == expected


@pytest.mark.parametrize(
    ("sets", "setting", "expected"),
    [
        ([], "", GpuAccess()),
        ([daemon_set("device-plugin")], "", GpuAccess()),
        ([daemon_set("device-plugin", runtimeClassName="nvidia")], "", GpuAccess("nvidia")),
        ([daemon_set("container-toolkit", env={"CONTAINERD_RUNTIME_CLASS": "nv"})], "", GpuAccess("nv")),
        ([daemon_set("device-plugin", runtimeClassName="nvidia")], "mine", GpuAccess("mine")),
        ([daemon_set("container-toolkit", env={**NRI, "CONTAINERD_RUNTIME_CLASS": "nv"})], "", GpuAccess(nri=True)),
        ([daemon_set(each) for each in DRA], "", GpuAccess(claim=True)),
    ],
)
def test_a_pod_gets_its_gpus_in_the_way_that_nvidias_own_do(sets, setting, expected):
    assert facts_of(sets).access(Config(burn_in_runtime_class=setting)) == expected


def test_each_way_to_the_gpus_is_written_into_the_pod():
    template = {"spec": {"containers": [{"name": "main"}]}}
    by_class, by_nri, by_claim = (
        with_all_gpus(template, "n1", each)
        for each in (GpuAccess("nvidia"), GpuAccess(nri=True), GpuAccess(claim=True))
    )
    assert (by_class["spec"]["runtimeClassName"], by_class["spec"]["nodeName"]) == ("nvidia", "n1")
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"} in by_class["spec"]["containers"][0]["env"]
    assert by_nri["metadata"]["annotations"] == {"nvidia.cdi.k8s.io/container.main": "management.nvidia.com/gpu=all"}
    assert by_claim["spec"]["resourceClaims"] == [{"name": "gpus", "resourceClaimTemplateName": "all-gpus"}]
    assert "nodeName" not in by_claim["spec"]


def namespace(level):
    return [KubeObject(ObjectMeta("gpucloud-repair", labels={"pod-security.kubernetes.io/enforce": level}))]


ALLOWED = {**NRI, "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES": "monitoring, gpucloud-repair"}
WITH_CLASS = [daemon_set("device-plugin", runtimeClassName="nvidia")]


@pytest.mark.parametrize(
    ("sets", "cluster", "words"),
    [
        ([], {"namespaces": namespace("privileged"), "may_create_jobs": True}, ""),
        ([], {"namespaces": []}, "there is no namespace gpucloud-repair"),
        ([], {"namespaces": namespace("baseline")}, "enforces the Pod Security level baseline"),
        ([], {"may_create_jobs": False}, "may not create Jobs"),
        (WITH_CLASS, {}, ""),
        (WITH_CLASS, {"runtime_classes": set()}, "there is no RuntimeClass nvidia"),
        ([daemon_set("container-toolkit", env=NRI)], {}, "add gpucloud-repair to NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES"),
        ([daemon_set("container-toolkit", env=ALLOWED)], {}, ""),
        ([daemon_set("dra-driver")], {"claim_templates": set()}, "apply deploy/repair-dra.yaml"),
        ([daemon_set("dra-driver")], {"claim_templates": {"all-gpus"}}, ""),
    ],
)
def test_a_pod_with_all_the_gpus_is_blocked_only_by_what_was_read(sets, cluster, words):
    found = prerequisites.blockers(prerequisites.for_gpu_pod(facts_of(sets, **cluster), Config()))
    assert words in found if words else not found


def test_a_trial_on_a_dra_node_expects_gpus():
    observed = RepairObservation(facts_of([daemon_set(each) for each in DRA]).node)
    assert decide(NodeRepair(spec=RepairSpec("n1")), observed, 0, Config()).status.cards is None


@pytest.mark.parametrize(("released", "paused"), [(False, DRA[2:]), (True, DRA[1:])])
def test_the_dra_driver_is_paused_only_after_the_pods_with_claims_have_gone(released, paused):
    node = facts_of([daemon_set(each) for each in DRA]).node
    patch = repair_taint.node_patch(node, None, True, released)
    assert [each["path"].replace("~1", "/") for each in patch] == [
        f"/metadata/labels/{DEPLOY}{each}" for each in paused
    ]


def under(stack, nodes=("n1",), **settings):
    world = World.of(4, **settings)
    for node in nodes:
        world.boxes[node].stack = stack
        world.signal(node, "OffBus", reboot=settings.get("reset_command") == "none")
    return world


def test_a_repair_that_cannot_work_evicts_nothing_spends_no_slot_and_goes_on_once_it_is_mended():
    stack = Stack()
    world = under(stack, ["n1", "n2"], reset_command="none")
    world.run(60, 10).signal("n3", "OffBus")
    assert world.run(3600, 600).phases() == {"n1": "Cordoned", "n2": "Cordoned", "n3": "Healthy"}
    assert (world.boxes["n1"].evicted_at, world.line.disrupted) == (None, set())
    assert world.last("n1").status.message == (
        "its reboot cannot begin: the taint gpucloud.dev/repair is not tolerated by "
        "gpu-operator/nvidia-container-toolkit-daemonset, so the burn-in would get no GPUs after a reboot; "
        "add {key: gpucloud.dev/repair, operator: Exists} to the GPU Operator's daemonsets.tolerations"
    )
    assert world.alerts() == {"RepairBlocked/n1": "ticket", "RepairBlocked/n2": "ticket"}
    stack.tolerate(world.now)
    assert (set(world.run(60, 5).phases().values()), world.alerts()) == ({"Healthy"}, {})


def test_a_reset_that_can_work_goes_ahead_and_the_reboot_after_it_is_checked_in_its_turn():
    world = under(stack := Stack())
    world.boxes["n1"].sick_until = 30
    assert world.run(60, 2).steps("n1") == ["Reset Passed", "BurnIn Failed"]
    assert (world.phases(), world.line.disrupted) == ({"n1": "Cordoned"}, set())
    stack.tolerate(world.now)
    assert world.run(60, 2).steps("n1")[2:] == ["Reboot Passed", "BurnIn Passed"]


@pytest.mark.parametrize("reset_command", ["", "none"])
def test_the_burn_in_waits_for_the_operands_and_the_mig_instances(reset_command):
    world = under(Stack(mig=True, start_seconds=100).tolerate(), reset_command=reset_command)
    assert world.run(60, 5).last("n1").status.message.startswith("before its burn-in, waiting for ")
    assert [each for each in world.run(100, 5).steps("n1") if "BurnIn" in each] == ["BurnIn Passed"]


def test_an_operand_that_the_burn_in_does_not_need_is_awaited_only_for_a_while():
    world = under(stack := Stack().tolerate(), driver_timeout=100)
    stack.broken_until["dcgm-exporter"] = world.now + 86400
    assert world.run(90, 5).last("n1").status.message.endswith("waiting for gpu-operator/nvidia-dcgm-exporter")
    assert world.run(40, 5).phases() == {"n1": "Healthy"}


def test_pods_that_stay_away_for_a_reason_that_nobody_foresaw_free_the_slot_until_they_return():
    world = under(stack := Stack().tolerate(), ["n1", "n2"], reset_command="none")
    stack.broken_until["container-toolkit"] = world.now + 3000
    assert (world.run(900, 50).phases(), world.line.disrupted) == ({"n1": "Cordoned", "n2": "Cordoned"}, set())
    assert "still waiting for gpu-operator/nvidia-container-toolkit-daemonset" in world.last("n1").status.message
    assert world.run(2400, 100).steps("n1") == ["Reboot Passed", "BurnIn Passed"]


def test_a_machine_that_dies_while_its_pods_are_awaited_keeps_its_slot():
    world = under(stack := Stack().tolerate(), reset_command="none")
    stack.broken_until["driver"] = world.now + 86400
    box = world.run(60, 5).boxes["n1"]
    box.dead, box.killed_by = True, RepairAction.BURN_IN
    assert (world.run(3600, 300).phases(), world.line.disrupted) == ({"n1": "Quarantined"}, {"n1"})
    assert world.last("n1").status.message.startswith("the node is down; ")


def test_pods_that_cannot_even_be_seen_to_be_missing_do_not_use_up_the_budget():
    world = under(Stack(manager="@sha256:0f", listable=False), ["n1", "n2"], reset_command="none")
    assert (world.run(900, 30).phases(), world.line.disrupted) == ({"n1": "Quarantined", "n2": "Quarantined"}, set())


def test_a_proven_fault_while_the_driver_is_awaited_fails_the_burn_in():
    world = under(stack := Stack().tolerate(), reset_command="none")
    stack.broken_until["driver"] = world.now + 86400
    world.run(60, 5).signal("n1", "OffBus")
    assert world.run(5).steps("n1")[:2] == ["Reboot Passed", "BurnIn Failed"]


def test_with_no_mig_manager_the_repair_says_so_and_blames_no_hardware():
    world = under(Stack(("container-toolkit",), mig=True), reset_command="none", driver_timeout=100)
    status = world.run(300, 10).last("n1").status
    assert (status.phase, status.waiting) == ("Quarantined", "Software")
    assert "a reboot destroys MIG instances, and no MIG manager has recreated them" in status.message
