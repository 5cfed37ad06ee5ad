"""Other schedulers' marks and objects on the real control plane."""

import pytest

from controllers.groups.conventions import COSCHEDULING, KAI, VOLCANO, is_gated
from controllers.kube.client import Client
from controllers.kube.connection import Connection
from controllers.kube.resources import CRDS, PRIORITY_CLASSES
from tests.groups.support import install_kind, ours
from tests.kube.support import READ, User
from tests.support.builders import PATIENT, machines
from tests.support.waiting import until

IN_TRAIN = {"scheduling.x-k8s.io/pod-group": "train"}
VERSIONS = {COSCHEDULING: "v1alpha1", VOLCANO: "v1beta1", KAI: "v2alpha2"}


@pytest.fixture(scope="module")
def installed(kube):
    kinds = {}
    yield kinds
    for crd, _ in kinds.values():
        kube.delete(CRDS, crd)


@pytest.fixture
def pod_group(kube, team, installed):
    """`pod_group(kind, name, **spec)` creates one, after its CRD if that is not there yet."""

    def create(kind, name, **spec):
        if kind not in installed:
            installed[kind] = install_kind(kube, kind, VERSIONS[kind])
        resource = installed[kind][1]
        kube.create(resource, {"metadata": {"name": name, "namespace": team.namespace}, "spec": spec})
        return resource

    return create


def test_each_convention_makes_a_gang_even_if_its_crd_comes_later(cluster, team, kube, pod_group):
    cluster(machines(1, gpus=9))
    kube.create(PRIORITY_CLASSES, {"metadata": {"name": team.namespace}, "value": 7})
    for n in "01":
        team.gate(f"q{n}", {"kueue.x-k8s.io/pod-group-name": "q"}, {"kueue.x-k8s.io/pod-group-total-count": "2"})
        team.gate(f"c{n}", {"scheduling.x-k8s.io/pod-group": "c"})
        team.gate(f"v{n}", annotations={"scheduling.k8s.io/group-name": "v"})
        team.gate(f"k{n}", annotations={"pod-group-name": "k"})
    team.gate("solo")
    assert [team.runs(name).spec.workers for name in ("pods-q", "pod-solo")] == [2, 1]
    team.lacks("pods-v", "the PodGroup v (scheduling.volcano.sh) does not exist")

    pod_group(COSCHEDULING, "c", minMember=2)
    pod_group(VOLCANO, "v", minMember=2, queue="default", priorityClassName=team.namespace)
    pod_group(KAI, "k", minMember=2)
    specs = [team.runs(f"pods-{name}").spec for name in "cvk"]
    assert [(spec.workers, spec.queue, spec.priority) for spec in specs] == [(2, "", 0), (2, "default", 7), (2, "", 0)]


def test_pods_beyond_a_minimum_follow_the_gang_one_by_one(cluster, team, pod_group):
    pod_group(COSCHEDULING, "train", minMember=2)
    for name in "abc":
        team.gate(name, IN_TRAIN)
    cluster(machines(3))
    assert [team.runs(name).spec.workers for name in ("pods-train", "pod-c")] == [2, 1]


class HearsNothingOfPodGroups(Connection):
    """Its watches of PodGroups work, but deliver no event."""

    def request(self, method, path, **options):
        if path.endswith("/podgroups") and "watch" in (options.get("query") or {}):
            options["query"] = {**options["query"], "labelSelector": "never=true"}
        return super().request(method, path, **options)


def test_no_pod_is_released_on_a_size_that_has_changed_unheard(fleet, controllers, plane, team, kube, pod_group):
    fleet(machines(3))
    resource = pod_group(COSCHEDULING, "train", minMember=2)
    # With long watches the cache never counts as stale, which would send every read to the server.
    runtime = controllers(Client(HearsNothingOfPodGroups(str(plane.kubeconfig))), watch_seconds=600, **PATIENT)
    team.gate("a", IN_TRAIN)
    team.lacks("pods-train", "has 1 of its 2 pods")
    until(lambda: runtime.groups.sources.catalog.informer(COSCHEDULING).fresh)

    kube.patch(resource, team.key("train"), {"spec": {"minMember": 3}})
    team.gate("b", IN_TRAIN)
    team.lacks("pods-train", "has 2 of its 3 pods")
    group = team.group("pods-train", lambda group: group.status.attempts)  # the status is a write of its own
    assert group.status.attempts[0].message == "its size changed from 2 to 3"
    assert [is_gated(team.pod(name)) for name in "ab"] == [True, True]
    team.gate("c", IN_TRAIN)
    assert len(team.members(team.runs("pods-train", epoch=2))) == 3


def test_without_rights_on_jobs_and_pod_groups_only_their_gangs_wait(
    fleet, controllers, plane, team, pod_group, tmp_path
):
    fleet(machines(2))
    pod_group(COSCHEDULING, "train", minMember=1)
    rights = {
        **dict.fromkeys(["nodes", "configmaps", "gpujobs", "gpuqueues", "gputopologies"], READ),
        "leases": [*READ, "create", "update"],
        "pods": [*READ, "patch", "delete"],
        "gpugroups": [*READ, "create", "patch", "delete"],
        "gpugroups/status": ["update"],
        "events": ["create", "patch"],
    }
    user = User(plane, tmp_path).may(rights)
    controllers(user.client, **PATIENT)
    team.gate("theirs", IN_TRAIN)
    team.gate("ours", ours(1, "other"))
    team.runs("pods-other")
    assert "forbidden" in team.lacks("pods-train", "cannot be read").spec.incomplete
    user.may({**rights, "podgroups": READ})
    assert team.runs("pods-train").spec.incomplete == ""
