"""What the doctor makes of clusters that are set up as NVIDIA's charts set them up."""

from dataclasses import fields, replace

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from controllers.api import installation
from controllers.api.installation import Ownership
from controllers.cli.doctor import exit_status, report_lines
from controllers.doctor.exporters import samples_for
from controllers.doctor.features import REPAIRS, SHARING, WRITING, Feature
from controllers.doctor.findings import Report, State
from controllers.doctor.node_kinds import node_kinds
from controllers.doctor.report import changes
from controllers.doctor.rights import exec_rights
from controllers.doctor.rules.installation import OLDEST_KUBERNETES, USERS_OF_KIND
from controllers.doctor.schemas import OutdatedCrd, outdated
from controllers.doctor.snapshot import ExecAccess, Snapshot, TelemetryProbe, Unread
from controllers.health.diagnosis.prerequisites import ClusterFacts
from controllers.kube.objects import ConfigMap, KubeObject, ObjectMeta, OwnerReference
from controllers.nodes.inventory.devices import devices_by_node
from controllers.nodes.inventory.dra import ResourceSlice
from controllers.nvidia.readings import GpuReading, NodeSample
from controllers.telemetry.targets import ScrapeTarget
from controllers.util.generated import ROOT
from tests.doctor.support import (
    EVERY_TAINT,
    Verdicts,
    examine,
    full_sample,
    health_check,
    lease,
    mounting,
    node,
    operator,
    snapshot,
)
from tests.health.stack import daemon_set
from tests.support.chart import CHART

OUR_TOLERATIONS = [
    {"key": f"gpucloud.dev/{key}", "operator": "Exists"} for key in ("repair", "unchecked", "reconfigure")
]
NVIDIAS_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists"}


def test_a_cluster_that_has_everything_needs_no_change():
    verdicts = examine()
    assert (verdicts.troubled, verdicts.report.changes) == ({}, ())
    assert verdicts["inventory"].summary == "16 cards on 2 nodes"


def test_exec_needs_get_and_from_kubernetes_1_35_create_too():
    assert (examine()["exec"].enabled, examine()["exec"].state) == (False, "works")
    only_get = ExecAccess(("vision",), tuple(each for each in exec_rights(["vision"]) if each.verb == "create"))
    older, newer = (examine(exec_access=only_get, kubernetes=each) for each in ("v1.34.1", "v1.35.0"))
    assert (older["exec"].enabled, older.troubled, newer.troubled) == (True, {}, {"exec": "blocked"})
    assert newer.values_for("exec") == ("gpucloud", {"rights": {"exec": ["vision"]}})
    assert examine(exec_access=ExecAccess(("*",), unread="the doctor may not")).troubled == {"exec": "unknown"}


def test_what_a_cluster_has_no_use_for_is_no_problem():
    plain = [node(name, labels={"nvidia.com/mig.capable": "false"}) for name in ("a1", "a2")]
    verdicts = examine(plain, denied=lambda right: right.group == "kubevirt.io" or right.when in ("pools", "overflow"))
    assert {name for name, each in verdicts.features.items() if each.state is State.UNUSED} == {
        *("vms", "mig", "pools", "overflow", "sites")
    }
    assert verdicts.report.changes == ()


def test_repairs_that_are_off_are_judged_as_if_they_were_on():
    verdicts = examine(
        daemon_sets=operator(), settings={"burn_in_image": ""}, denied=lambda right: right.when == "repair"
    )
    assert not any(verdicts[each].enabled for each in REPAIRS)
    assert (verdicts["cordon"].state, verdicts["reboot"].state) == ("works", "blocked")
    assert yaml.safe_load(verdicts["cordon"].turn_on[0].paste.text) == {"settings": {"REPAIR": "full"}}
    assert len({each.remedy for each in verdicts["reboot"].findings}) == 2  # the right, and the toleration as well


@pytest.mark.parametrize(
    ("given_settings", "on"),
    [
        ({"repair": "cordon"}, "cordon"),
        ({"repair": "full"}, "cordon drain reset reboot reimage burn-in"),
        ({"repair": "full", "reset_command": " None", "reimage_webhook": None}, "cordon drain reboot burn-in"),
    ],
)
def test_each_step_of_a_repair_is_on_or_off_by_its_own_settings(given_settings, on):
    verdicts = examine(settings=given_settings)
    assert ([each for each in REPAIRS if verdicts[each].enabled], verdicts.troubled) == (on.split(), {})


def test_the_operators_default_tolerations_block_a_reboot_and_one_change_covers_every_taint():
    verdicts = examine(daemon_sets=operator(nfd=daemon_set("nfd", tolerations=EVERY_TAINT)))
    assert verdicts.troubled == {
        "acceptance": "limited",
        "reset": "limited",
        "reboot": "blocked",
        "reimage": "blocked",
        "mps": "blocked",
        "mig": "blocked",
    }
    [change] = verdicts.report.changes
    assert change.paste.into == "the GPU Operator's Helm values"
    assert yaml.safe_load(change.paste.text) == {"daemonsets": {"tolerations": [NVIDIAS_TOLERATION, *OUR_TOLERATIONS]}}


def test_a_driver_manager_that_evicts_nothing_at_a_boot_needs_no_toleration_for_a_reboot():
    assert "reboot" not in examine(daemon_sets=operator(driver=daemon_set("driver", manager="v0.12.0"))).troubled


def test_a_reimage_needs_the_toleration_on_node_feature_discovery_too():
    verdicts = examine(daemon_sets=operator(EVERY_TAINT, nfd=daemon_set("nfd")))
    assert verdicts.troubled == {"reimage": "blocked", "acceptance": "limited"}
    worker = {"worker": {"tolerations": [NVIDIAS_TOLERATION, *OUR_TOLERATIONS]}}
    assert verdicts.values_for("reimage") == ("the GPU Operator", {"node-feature-discovery": worker})


def test_a_reset_is_blocked_only_on_the_nodes_whose_mig_instances_nothing_would_recreate():
    sliced = {"nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-1g.5gb", "nvidia.com/mig.config.state": None}
    nodes = [node("a1"), node("sliced", labels={**sliced, "nvidia.com/mig.config": None})]
    [finding] = examine(nodes, operator(EVERY_TAINT, mig_manager=None))["reset"].findings
    assert (finding.state, finding.nodes) == ("blocked", ("sliced",))


def test_a_burn_in_needs_the_runtime_class_that_the_operators_own_pods_have():
    examined = snapshot()
    without = Verdicts(replace(examined, nvidia=replace(examined.nvidia, runtime_classes=set())))
    assert (without["burn-in"].state, without["burn-in"].summary) == ("blocked", "There is no RuntimeClass nvidia")


def test_under_nri_the_repair_namespace_is_added_to_those_that_get_gpus_already():
    variables = {"ENABLE_NRI_PLUGIN": "true", "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES": "monitoring"}
    toolkit = daemon_set("container-toolkit", env=variables, tolerations=EVERY_TAINT)
    verdicts = examine(daemon_sets=operator(EVERY_TAINT, container_toolkit=toolkit))
    wanted = {"name": "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES", "value": "gpucloud-repair,monitoring"}
    assert verdicts.values_for("burn-in") == ("the GPU Operator", {"toolkit": {"env": [wanted]}})


def test_the_operators_dra_stack_is_counted_and_needs_a_claim_template_for_its_burn_in():
    components = ("driver", "dra-driver", "dcgm-exporter-dra")
    unlabelled = dict.fromkeys(("nvidia.com/gpu.product", "nvidia.com/gpu.count", "nvidia.com/mig.capable"))
    card = {"name": "gpu-0", "attributes": {"type": {"string": "gpu"}}}
    pool = {"name": "a1", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": "a1", "pool": pool, "devices": [card]}
    verdicts = examine(
        [node(labels=unlabelled, gpus=0, components=components)],
        [daemon_set(each, tolerations=EVERY_TAINT) for each in components],
        devices=devices_by_node([msgspec.convert({"spec": spec}, ResourceSlice)], None),
    )
    assert verdicts["inventory"].summary == "1 card on 1 node"
    assert "deploy/repair-dra.yaml" in verdicts["burn-in"].findings[0].remedy
    assert {verdicts[each].state for each in ("burn-in", "checks", "time-slicing")} == {"blocked"}


def test_naming_the_operators_own_mig_configuration_is_refused_before_any_claim_drains_a_node():
    manager = daemon_set("mig-manager", volumes=mounting("default-mig-parted-config"), tolerations=EVERY_TAINT)
    owner = OwnerReference("ClusterPolicy", "cluster-policy", controller=True)
    verdicts = examine(
        daemon_sets=operator(EVERY_TAINT, mig_manager=manager),
        settings={"mig_config": "gpu-operator/default-mig-parted-config"},
        mig_config=ConfigMap(ObjectMeta("default-mig-parted-config", "gpu-operator", owner_references=(owner,))),
    )
    assert verdicts.troubled == {"mig": "blocked"}
    [change] = verdicts.report.changes
    assert (change.remedy.startswith("unset GPUCLOUD_MIG_CONFIG"), len(change.causes)) == (True, 2)


def test_mps_needs_gpu_feature_discovery_and_time_slicing_does_not():
    verdicts = examine(daemon_sets=operator(EVERY_TAINT, gfd=None))
    assert verdicts.troubled == {"mps": "blocked"}
    assert verdicts.values_for("mps")[1] == {"gfd": {"enabled": True}}


def test_sharing_is_off_without_its_rights_and_blocked_with_those_to_another_namespace():
    off = examine(denied=lambda right: right.when == "sharing")
    assert [(off[each].enabled, off[each].state) for each in SHARING] == [(False, "works")] * 3
    assert yaml.safe_load(off["mig"].turn_on[0].paste.text) == {"rights": {"sharing": ["gpu-operator"]}}
    elsewhere = examine(denied=lambda right: right.when == "sharing" and right.namespace)
    assert elsewhere.troubled == dict.fromkeys(SHARING, "blocked")


def test_a_check_that_pod_security_would_refuse_is_blocked():
    assert examine(checks=[health_check(capabilities=["CHOWN"])]).troubled == {}
    verdicts = examine(checks=[health_check(capabilities=["IPC_LOCK"], onJoin=True)])
    assert verdicts.troubled == {"checks": "blocked", "acceptance": "blocked"}
    assert verdicts.values_for("checks") == ("gpucloud", {"checks": {"podSecurity": "privileged"}})


def test_a_plugin_without_the_operator_is_given_its_tolerations_by_a_patch():
    plugin = daemon_set("device-plugin", name="nvdp-nvidia-device-plugin", nodeSelector={})
    [finding, *_] = examine(daemon_sets=[plugin])["acceptance"].findings
    assert finding.state == "limited"
    assert finding.paste.text.startswith("kubectl patch -n gpu-operator daemonset nvdp-nvidia-device-plugin ")


def test_a_check_after_a_repair_needs_the_plugin_to_return_under_the_repair_taint():
    assert examine(daemon_sets=operator(), checks=[health_check()])["checks"].state == "works"
    assert examine(daemon_sets=operator(), checks=[health_check(afterRepair=True)])["checks"].state == "blocked"


def test_nodes_that_are_down_or_in_repair_are_not_blamed_for_what_they_lack():
    away = [node("down", gpus=0, ready="Unknown"), node("held", gpus=0, taints=["gpucloud.dev/repair"])]
    assert examine([*away, node("a1")], agents=[lease("a1")]).troubled == {}
    verdicts = examine([*away, node("a1"), node("a2", gpus=0)], agents=[lease("a1"), lease("a2", age=3600)])
    assert verdicts.troubled == dict.fromkeys(("inventory", "jobs", "faults"), "limited")
    assert {cause.nodes for change in verdicts.report.changes for cause in change.causes} == {("a2",)}


def test_topology_names_the_nodes_that_lack_its_labels():
    [finding] = examine([node("a1"), node("a2", labels={"gpucloud.dev/domain": None})])["topology"].findings
    assert (finding.state, finding.nodes) == ("limited", ("a2",))


def test_an_exporter_with_its_default_fields_limits_the_counters_and_names_those_to_add():
    default = NodeSample("a1", "dcgm-exporter", [GpuReading(0, utilisation=0)])
    verdicts = examine(telemetry=TelemetryProbe(samples=[(default, ["a1", "a2"])]))
    assert verdicts.troubled == {"counters": "limited"}
    assert "\nDCGM_FI_DEV_ECC_DBE_VOL_TOTAL, counter, " in verdicts["counters"].findings[0].paste.text
    assert examine(telemetry=TelemetryProbe(samples=[(default, ["a1"]), (full_sample(), ["a2"])])).troubled == {}


def test_a_large_fleet_is_judged_by_kind_and_a_finding_names_a_few_nodes():
    nodes = [node(f"n{number:03}", labels={"kubernetes.io/hostname": f"n{number}"}) for number in range(200)]
    paused = node("paused", labels={"nvidia.com/gpu.deploy.device-plugin": "paused-for-gpucloud-reset"})
    examined = snapshot([paused, *nodes], operator())
    assert len(node_kinds([paused, *nodes], examined.nvidia.daemon_sets)) == 1
    finding = Verdicts(examined)["reboot"].findings[0]
    assert (finding.nodes, finding.node_count) == (("n000", "n001", "n002", "n003", "n004"), 201)


def test_where_nothing_is_installed_what_the_chart_brings_is_off_and_not_broken():
    examined = snapshot(ownership=Ownership.NONE, leader=None, agents=[], check_namespace=None, check_class=None)
    crds = outdated(installation.definitions(), {})
    verdicts = Verdicts(replace(examined, crds=crds, worker=replace(examined.worker, exists=False)))
    assert verdicts.troubled == {}
    assert not any(verdicts[each].enabled for each in WRITING)


def test_a_read_only_installation_is_not_asked_for_rights_to_write():
    verdicts = examine(ownership=Ownership.FOREIGN, denied=lambda right: right.when == "writing")
    assert (verdicts.troubled, verdicts["jobs"].enabled) == ({}, False)


def test_an_upgrade_of_the_image_alone_says_which_features_wait_for_the_crds():
    crds = [OutdatedCrd("HealthCheck", "healthchecks", True), OutdatedCrd("FaultLog", "faultlogs", False, ("spec.x",))]
    limited = dict.fromkeys(("installation", "faults", "counters"), "limited")
    assert examine(crds=crds).troubled == {**limited, "checks": "blocked", "acceptance": "blocked"}


def test_an_older_crd_lacks_fields_at_any_depth_and_values_of_enums():
    def schema(modes, **more):
        step = {"properties": {"mode": {"enum": modes}, **more}}
        return {"properties": {"spec": {"properties": {"steps": {"items": step}}}}}

    version = {"schema": {"openAPIV3Schema": schema(["A", "B"], rule={})}}
    ours = {"spec": {"names": {"kind": "K", "plural": "ks"}, "versions": [version]}}
    served = {**schema(["A", "C"], gone={}), "x-kubernetes-group-version-kind": [{"kind": "K"}]}
    [crd] = outdated([ours], {"components": {"schemas": {"k": served}}})
    assert crd.lacks == ("spec.steps.mode=B", "spec.steps.rule")


def test_every_right_that_a_worker_lacks_shows_in_some_feature():
    some = [KubeObject()]
    everything = snapshot(settings={"autoscale": "placeholders"}, providers=some, pools=some, shared_quotas=some)
    everything = replace(everything, api_versions={*everything.api_versions, "kubevirt.io/v1"})
    for lacking in {(each.when, each.kind): each for each in everything.rights}.values():
        pools = [] if lacking.when == "overflow" else some
        report = Verdicts(replace(everything, rights={**everything.rights, lacking: False}, pools=pools)).report
        assert any(lacking.target in cause.what for each in report.changes for cause in each.causes), lacking


def test_the_doctor_knows_the_users_of_every_crd_and_the_charts_oldest_kubernetes():
    assert {each["spec"]["names"]["plural"] for each in installation.definitions()} <= USERS_OF_KIND.keys()
    oldest = yaml.safe_load((CHART / "Chart.yaml").read_text())["kubeVersion"]
    assert oldest == ">={}.{}.0-0".format(*OLDEST_KUBERNETES)
    assert examine(kubernetes="v1.31.9-gke.100").troubled == {"installation": "blocked"}


def test_a_setting_that_may_be_in_an_unread_secret_is_not_said_to_be_missing():
    examined = snapshot(settings={"repair_image": ""})
    assert Verdicts(examined)["reboot"].state == "blocked"
    blind = replace(examined, worker=replace(examined.worker, unread_settings=Unread("no")))
    assert (Verdicts(blind)["reboot"].state, Verdicts(blind)["reboot"].enabled) == ("unknown", None)


def test_a_feature_that_may_be_on_and_broken_gives_no_clean_exit():
    examined = snapshot(daemon_sets=operator(), denied=lambda right: right.when == "sharing")
    blind = replace(examined, worker=replace(examined.worker, unread_settings=Unread("no")))
    assert [exit_status(Verdicts(each).report.features, all_count=False) for each in (examined, blind)] == [0, 4]
    assert exit_status(Verdicts(examined).report.features, all_count=True) == 3


def test_an_exporter_that_fails_beside_one_that_answers_is_named_and_one_that_was_not_tried_is_unknown():
    group = [ScrapeTarget(name, "dcgm-exporter", "") for name in ("a1", "a2", "a3")]
    refused = NodeSample("a2", "dcgm-exporter", problem="dcgm-exporter refuses")
    examined = snapshot(telemetry=TelemetryProbe(samples=samples_for(group, {"a1": full_sample(), "a2": refused})))
    own = replace(examined, worker=replace(examined.worker, is_caller=True, is_here=True))
    assert [(each.state, each.what, each.nodes) for each in Verdicts(own)["telemetry"].findings] == [
        ("limited", "dcgm-exporter refuses", ("a2",)),
        ("limited", "dcgm-exporter was not read in time", ("a3",)),
    ]
    rare = examine(telemetry=TelemetryProbe(samples=[(full_sample(), ["a1"])], untried=["a2"]))
    assert rare.troubled == {"telemetry": "unknown", "counters": "unknown"}


def test_an_exporter_without_an_address_blocks_nothing_while_the_worker_may_have_another_source():
    examined = snapshot(telemetry=TelemetryProbe([NodeSample("a1", "dcgm-exporter", problem="it has no address")]))
    assert Verdicts(examined)["telemetry"].state == "blocked"
    unseen = replace(examined.worker, unread_settings=Unread("its settings are not known", "ask the worker"))
    assert Verdicts(replace(examined, worker=unseen))["telemetry"].state == "unknown"


def test_readings_come_from_the_operators_exporter_or_from_an_agent_with_nvidias_runtime():
    none = TelemetryProbe([NodeSample("a1", "", problem="nothing")])
    assert examine(telemetry=none).values_for("telemetry") == ("the GPU Operator", {"dcgmExporter": {"enabled": True}})
    plugin = daemon_set("device-plugin", name="nvdp-nvidia-device-plugin", nodeSelector={}, runtimeClassName="nvidia")
    agent = {"agent": {"telemetry": True, "runtimeClassName": "nvidia"}}
    assert examine(daemon_sets=[plugin], telemetry=none).values_for("telemetry") == ("gpucloud", agent)


def test_nothing_is_known_of_agents_with_no_node_in_service_or_of_sharing_where_no_plugin_is_seen():
    assert examine([node(ready="Unknown")], agents=[])["faults"].state == "unknown"
    [finding] = examine([node("a1"), node("a2", components=("driver",))])["time-slicing"].findings
    assert (finding.state, finding.nodes) == ("unknown", ("a2",))


def with_nvidia(examined, **facts):
    return replace(examined, nvidia=replace(examined.nvidia, **facts))


def only_dra():
    components = ("driver", "dra-driver")
    return snapshot([node(components=components)], [daemon_set(each, tolerations=EVERY_TAINT) for each in components])


def lone_entry():
    manager = {"name": "config-manager", "env": [{"name": "FALLBACK_STRATEGIES", "value": "named,single"}]}
    plugin = daemon_set("device-plugin", containers=[manager], volumes=mounting("plugin-config"))
    return snapshot(daemon_sets=operator(EVERY_TAINT, device_plugin=plugin), plugin_entries={"theirs": ""})


RESTRICTED = KubeObject(ObjectMeta(labels={"pod-security.kubernetes.io/enforce": "restricted"}))
# For each reading, a cluster whose only trouble shows in it.
BROKEN = {
    "crds": lambda: snapshot(crds=outdated(installation.definitions(), {})),
    "leader": lambda: snapshot(leader=None),
    "rights": lambda: snapshot(denied=lambda right: True),
    "agents": lambda: snapshot(agents=[]),
    "kinds": lambda: snapshot(daemon_sets=operator()),
    "check_namespace": lambda: snapshot(check_namespace=RESTRICTED),
    "check_class": lambda: snapshot(check_class=None),
    "checks": lambda: snapshot(checks=[health_check(runtimeClassName="misspelt", onJoin=True)]),
    "plugin_entries": lone_entry,
    "daemon_sets": lambda: snapshot(daemon_sets=operator()),
    "namespaces": lambda: with_nvidia(snapshot(), namespaces=[]),
    "runtime_classes": lambda: with_nvidia(
        snapshot(checks=[health_check(runtimeClassName="nvidia")]), runtime_classes=set()
    ),
    "claim_templates": only_dra,
}


@pytest.mark.parametrize("reading", BROKEN)
def test_what_is_broken_is_never_said_to_work_when_that_cannot_be_read(reading):
    examined = BROKEN[reading]()
    blind = with_nvidia(examined, **{reading: None}) if hasattr(examined.nvidia, reading) else None
    troubled = Verdicts(examined).troubled.keys()
    assert troubled
    assert troubled <= Verdicts(blind or replace(examined, **{reading: Unread("no")})).troubled.keys()


def test_the_manuals_example_is_what_the_doctor_says():
    report = Verdicts(snapshot(daemon_sets=operator(nfd=None))).report
    features = tuple(each for each in report.features if each.name in ("cordon", "reboot"))
    report = msgspec.structs.replace(report, features=features, changes=changes(features))
    said = "\n".join(report_lines(report, [each.name for each in features], 120))
    assert said[said.index("FEATURE") :] in (ROOT / "docs/installing/doctor.md").read_text()


READINGS = sorted(each.name for each in fields(Snapshot) if "Unread" in str(each.type))


@settings(max_examples=40)
@given(st.sets(st.sampled_from(READINGS), min_size=1), st.booleans())
def test_what_cannot_be_read_is_never_said_to_be_wrong(unread, without_nvidia):
    examined = replace(snapshot(), **dict.fromkeys(unread, Unread("the doctor may not", "give it that right")))
    verdicts = Verdicts(replace(examined, nvidia=ClusterFacts()) if without_nvidia else examined)
    assert set(verdicts.troubled.values()) <= {"unknown"}
    assert verdicts.features.keys() == set(Feature)
    assert msgspec.json.decode(msgspec.json.encode(verdicts.report), type=Report) == verdicts.report
