from dataclasses import replace

import msgspec
import pytest

from controllers.api.constraints import Constraints, PodTerm
from controllers.capacity.autoscaling.pod_specs import POD_SET_LABEL, REQUEST_LABEL, CannotRequestNodes
from controllers.capacity.autoscaling.requests import request_for
from controllers.capacity.autoscaling.selection import select_requests
from controllers.config import Config, SettingError
from controllers.jobs import status as steps
from controllers.kube.objects import NodeSelectorTerm, SelectorRequirement
from controllers.nodes.inventory.storage import PersistentVolume, PersistentVolumeClaim, StorageClass, StorageSnapshot
from controllers.scheduling.conversion import workload_info_of
from controllers.scheduling.core.model import Gang, NodeRequirements, PodInfo, WorkloadInfo
from controllers.scheduling.core.reasons import BackingOff
from controllers.scheduling.gpu_unit import new_pod_set
from tests.capacity.autoscaling.autoscalers import REQUIRED
from tests.scheduling.scene import Scene
from tests.support.builders import NOW, job, rack, work

TYPES = "node.kubernetes.io/instance-type=g6.xlarge,p4d.24xlarge,p4de.24xlarge,p5.48xlarge"


def describe(each):
    return request_for(each, f"uid-{each.id}", None, StorageSnapshot())


def chosen(scene, *works, reason="NoRoom", waited=60, existing=(), resting=(), **settings):
    """The work that asks, and why other work does not."""
    waiting = msgspec.structs.replace(job(), status=steps.waiting(job(), reason, "", NOW - waited))
    for each in works:
        scene.state.submit(each)
    existing, resting = ({describe(each).name for each in some} for some in (existing, resting))
    workloads = {each.id: waiting for each in works}
    choice = select_requests(scene.state, workloads, describe, existing, resting, NOW, Config(**settings))
    return [each.workload.id for each in choice.requests.values()], choice.skipped


@pytest.mark.parametrize(
    ("reason", "asks", "keeps"),
    [
        *((each, True, True) for each in ("NoRoom", "NoSuchNode", "TooLarge")),
        *((each, False, True) for each in ("Held", "OneDomain", "Releasing")),
        *((each, False, False) for each in ("OverLimit", "NoSuchQueue", "NoVolume", "Incomplete", "Preempted")),
    ],
)
def test_only_work_that_lacks_nodes_asks_and_it_keeps_asking_while_they_arrive(reason, asks, keeps):
    assert chosen(Scene([]), work("a"), reason=reason)[0] == ["a"] * asks
    assert chosen(Scene([]), work("a"), reason=reason, existing=[work("a")])[0] == ["a"] * keeps


def test_work_that_has_only_begun_to_wait_is_backing_off_or_is_resting_does_not_ask():
    assert chosen(Scene([]), work("a"), waited=14) == ([], {})
    assert chosen(Scene([]), work("a", paused=BackingOff("StartTimeout", ""))) == ([], {})
    assert chosen(Scene([]), work("a"), resting=[work("a")]) == ([], {})


def test_no_nodes_are_asked_for_that_a_queues_limit_would_keep_idle():
    assert chosen(Scene([], default={"limit": 4}), work("big", gpus=8), reason="TooLarge") == ([], {})
    scene = Scene(rack("a", 1, 8), default={"limit": 16}).run(work("running", gpus=8), "a1")
    assert chosen(scene, work("first", gpus=8, waited=2), work("second", gpus=8)) == (
        ["first"],
        {"second": "the limit of the queue default would not let it use them yet"},
    )


def test_requests_are_bounded_and_go_by_standing_then_priority_then_age():
    works = [work("new", gpus=8), work("old", gpus=8, waited=9), work("urgent", gpus=8, priority=1)]
    works += [existing := work("standing", gpus=8, priority=-1), work("huge", 4, 8), work("many", 257, 0)]
    asking, why = chosen(Scene([]), *works, existing=[existing], autoscale_gpus=24)
    assert asking == ["standing", "urgent", "old"]
    assert {name: text[:17] for name, text in why.items()} == {
        "new": "it waits its turn",
        "huge": "it is larger than",
        "many": "it is larger than",
    }


def pod_spec(models=TYPES, storage=None, **spec):
    return msgspec.to_builtins(
        request_for(workload_info_of(job(**spec), NOW), "uid", models, storage or StorageSnapshot()).pod_specs[0]
    )


@pytest.mark.parametrize(
    ("spec", "types"),
    [
        ({"gpuModel": "A100"}, ["p4d.24xlarge", "p4de.24xlarge"]),
        ({"gpuModel": "L4|H100"}, ["g6.xlarge", "p5.48xlarge"]),
        ({"gpuModel": "A100", "gpuMemory": "80G"}, ["p4de.24xlarge"]),
    ],
)
def test_a_model_or_memory_becomes_the_values_of_the_clouds_label_that_meet_it(spec, types):
    [term] = pod_spec(**spec)["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert [list(each["values"]) for each in term["matchExpressions"]] == [types]


def test_a_selector_that_implies_the_model_needs_no_list_of_models():
    selector = {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}
    spec = pod_spec(None, gpuModel="H100", nodeSelector=selector, cpu="1500m", memory="1Ki")
    assert (spec["nodeSelector"], spec["affinity"]) == (selector, {})
    assert spec["containers"][0]["resources"]["requests"] == {"cpu": "1500m", "memory": "1024", "nvidia.com/gpu": "1"}
    assert [each["key"] for each in spec["tolerations"]] == ["nvidia.com/gpu"]


@pytest.mark.parametrize("spec", [{"gpuModel": "B200"}, {"sharing": "share"}, {"deviceClass": "gpu"}])
def test_work_that_cannot_be_described_does_not_ask(spec):
    with pytest.raises(CannotRequestNodes):
        pod_spec(**spec)


def test_each_role_keeps_its_own_terms_and_a_required_topology_keeps_them_together():
    zone = NodeSelectorTerm((SelectorRequirement("zone", "In", ("b",)),))
    gang = Gang(
        (new_pod_set(1, {"cpu": 1}), new_pod_set(2, {"nvidia.com/gpu": 8}, NodeRequirements(terms=(zone,)))),
        "rack",
        required=True,
    )
    request = describe(WorkloadInfo("a", gang, NOW))
    launcher, worker = (each["affinity"] for each in request.pod_specs)
    selector = {
        "matchLabels": {REQUEST_LABEL: request.name},
        "matchExpressions": [SelectorRequirement(POD_SET_LABEL, "In", ("0", "1"))],
    }
    together = {REQUIRED: [{"topologyKey": "rack", "labelSelector": selector}]}
    assert launcher == {"podAffinity": together}
    assert worker == {"podAffinity": together, "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [zone]}}}
    assert describe(WorkloadInfo("a", replace(gang, avoid=frozenset("n")), NOW)).name == request.name


def test_nodes_are_asked_for_where_its_volumes_are_or_can_be_made():
    zones = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [each]}]} for each in "ab"]
    volume = msgspec.convert({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": zones}}}}, PersistentVolume)
    allowed = {"allowedTopologies": [{"matchLabelExpressions": [{"key": "region", "values": ["west"]}]}]}
    claims = {"team/data": {"volumeName": "disk"}, "team/fresh": {"storageClassName": "fast"}}
    storage = StorageSnapshot(
        {key: msgspec.convert({"spec": spec}, PersistentVolumeClaim) for key, spec in claims.items()},
        {"disk": volume},
        {"fast": msgspec.convert(allowed, StorageClass)},
    )
    volumes = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in ("data", "fresh")]
    terms = pod_spec(TYPES, storage, gpuModel="H100", volumes=volumes)["affinity"]["nodeAffinity"][REQUIRED]
    assert [[each["values"][0] for each in term["matchExpressions"]] for term in terms["nodeSelectorTerms"]] == [
        ["p5.48xlarge", "a", "west"],
        ["p5.48xlarge", "b", "west"],
    ]


def test_inter_pod_rules_select_the_placeholders_of_the_roles_that_they_selected():
    def affinity(**constraints):
        pod = PodInfo("team", (("app", "worker"),), Constraints(**constraints))
        return describe(WorkloadInfo("a", Gang((new_pod_set(1, {}), new_pod_set(2, {}, pod=pod))), NOW)).pod_specs[1][
            "affinity"
        ]

    workers, others = (PodTerm("zone", (SelectorRequirement("app", "In", (each,)),)) for each in ("worker", "cache"))
    [term] = affinity(anti_affinity=(workers, others))["podAntiAffinity"][REQUIRED]
    assert (term["topologyKey"], term["labelSelector"]["matchExpressions"][0].values) == ("zone", ("1",))
    with pytest.raises(CannotRequestNodes, match="near pods of other work"):
        affinity(affinity=(others,))


@pytest.mark.parametrize(("name", "value"), [("AUTOSCALE", "true"), ("AUTOSCALE_MODELS", "h100")])
def test_a_bad_setting_says_what_to_give(name, value):
    with pytest.raises(SettingError, match=f"GPUCLOUD_{name}={value} is not valid: give"):
        Config.from_environment({f"GPUCLOUD_{name}": value})


def test_work_that_is_far_back_in_line_asks_by_the_reason_that_its_status_leaves_out():
    scene = Scene(rack("a", 1), red={"limit": 1}).run(work("holder", queue="red"), "a1")
    assert chosen(scene, work("lacks-room"), work("over-limit", queue="red"), reason="InLine") == (["lacks-room"], {})
