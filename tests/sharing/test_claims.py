"""Ownership, readiness and restoring, on the real control plane."""

import threading

import pytest
import yaml

from controllers.actions import sharing
from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.api.gpuclaim import GPU_CLAIMS
from controllers.kube.client import Client
from controllers.kube.connection import Connection
from controllers.kube.errors import ApiError, Conflict, Unreachable
from controllers.kube.resources import CONFIG_MAPS, NODES, PODS
from controllers.lab.simulators.kubelet.pods import STOP_SECONDS
from controllers.nvidia.names import MIG_CONFIG_LABEL, MIG_STATE_LABEL, PLUGIN_CONFIG_LABEL
from controllers.sharing import geometry
from controllers.sharing.config_maps import CLUSTER_POLICIES, FILE, OUR_MIG_CONFIG_MAP, OWNERS, SharedConfigs
from tests.sharing.support import CONFIG, HALVES, sliced
from tests.support import rig
from tests.support.builders import PATIENT, machines
from tests.support.waiting import until

LAYOUT = {"mode": "MIG", "layout": [{"cards": [0], "slices": {"3g.40gb": 2}}]}
HALVED = {"gpu": 1, "mig-3g.40gb": 2}


class Meddled(Connection):
    """`before(method, path, options)` sees each request first, and `after` each that has been answered."""

    def __init__(self, plane, before=None, after=None):
        super().__init__(str(plane.kubeconfig))
        self._hooks = before, after

    def request(self, method, path, **options):
        before, after = self._hooks
        if before:
            before(method, path, options)
        response = super().request(method, path, **options)
        if after:
            after(method, path, options)
        return response


def test_two_claims_that_race_for_one_node_leave_one_owner_and_the_loser_undoes_only_its_own(
    fleet, controllers, plane, desk
):
    fleet(machines(3, 2))
    before, both, arrivals = desk.marks("a1"), threading.Barrier(2), iter(range(2))

    def meet(method, path, _):
        if (method, path) == ("PATCH", NODES.path("a3")) and next(arrivals, None) is not None:
            both.wait(30)  # each has read a3 as free, and has stamped its other node

    desk.claim("one", ["a1", "a3"], mode="TimeSlicing", replicas=2)
    desk.claim("two", ["a3", "a2"], mode="TimeSlicing", replicas=4)
    controllers(Client(Meddled(plane, meet)), **PATIENT)
    found = {name: desk.settles(name) for name in ("one", "two")}
    winner, loser = sorted(found, key=lambda name: found[name].phase != "Ready")
    own, shares = {"one": ("a1", 4), "two": ("a2", 8)}[winner]
    assert (found[winner].phase, found[loser].release) == ("Ready", "Released")
    assert found[loser].message == f"a3 is owned by the claim {winner}; undo that first; nothing was changed"
    assert desk.offers(own) == desk.offers("a3") == {"gpu": shares}
    assert desk.node("a3").metadata.annotations[names.CLAIM].startswith(f"{winner}/")
    assert desk.marks({"a1": "a2", "a2": "a1"}[own]) == before


def test_a_stale_plan_is_refused_by_the_action_and_by_the_controller(fleet, controllers, desk, kube):
    fleet(machines(1, 2))
    [seen] = sharing.preview(kube, CONFIG, ["a1"], HALVES)
    name = desk.share("a1", HALVES, plans={"a1": seen.plan})
    kube.patch(NODES, "a1", {"metadata": {"labels": {"nvidia.com/gpu.product": "NVIDIA-H100-PCIe"}}})
    before = desk.marks("a1")
    controllers(**PATIENT)
    status = desk.settles(name)
    assert (status.failure, status.audit, desk.marks("a1")) == (
        "its nodes have changed since it was planned",
        (),
        before,
    )
    with pytest.raises(Refused, match="a1 has changed since the preview"):
        desk.share("a1", HALVES, plans={"a1": seen.plan})


def test_a_success_that_answers_an_earlier_request_completes_nothing(fleet, controllers, desk):
    fleet(machines(1, 2))
    desk.misbehave("a1", "old-success")
    controllers(**PATIENT)
    name = desk.share("a1", HALVES)
    status = desk.says(name, "it advertises 2 nvidia.com/gpu, and not")
    assert (status.phase, desk.node("a1").metadata.labels[MIG_STATE_LABEL], desk.held("a1")) == (
        "Prepared",
        "success",
        True,
    )


def test_a_change_that_fails_is_rolled_back_and_a_wrong_edit_leaves_what_works(fleet, controllers, desk, kube):
    fleet(machines(1, 2))
    desk.misbehave("a1", "fail")
    controllers(**PATIENT)
    before = desk.marks("a1")
    status = desk.settles(desk.share("a1", HALVES))
    assert (status.phase, status.release, desk.marks("a1")) == ("Failed", "Released", before)
    assert "its MIG manager says failed" in status.message

    name = desk.claim("need", ["a1"], mode="MIG", need={"memory": "30Gi"})
    desk.settles(name)
    kube.patch(GPU_CLAIMS, name, {"spec": {"need": {"memory": "300Gi"}}})
    status = desk.settles(name)
    assert (status.phase, desk.offers("a1"), desk.held("a1")) == ("Ready", HALVED, False)
    assert status.refusal.startswith("a1: no slice holds 300Gi")
    with pytest.raises(ApiError, match="cannot change to or from MIG"):
        kube.patch(GPU_CLAIMS, name, {"spec": {"mode": "Whole", "need": None}})


def test_a_manager_that_stays_pending_leaves_the_node_held_until_it_recovers(fleet, controllers, desk):
    fleet(machines(2, 2))
    before = desk.marks("a1")
    desk.misbehave("a1", "stuck")
    desk.misbehave("a2", "deaf")
    controllers(**PATIENT, mig_timeout=2)
    stuck, absent = desk.share("a1", HALVES), desk.share("a2", HALVES)
    assert desk.when(stuck, lambda claim: claim.status.release == "PendingRecovery").phase == "Failed"
    assert desk.held("a1")
    assert (desk.settles(absent).release, desk.held("a2")) == ("Released", False)
    desk.misbehave("a1", None)
    assert (desk.settles(stuck).release, desk.marks("a1")) == ("Released", before)


def test_while_its_pods_cannot_be_listed_a_node_is_not_taken_for_idle(fleet, controllers, plane, desk):
    fleet(machines(1, 2))
    failing = threading.Event()

    def refuse(method, path, options):
        if method == "PATCH" and path == NODES.path("a1") and not desk.held("a1"):
            failing.set()
        elif failing.is_set() and "spec.nodeName" in str(options.get("query")):
            raise ApiError(500, {"message": "etcd is away"})

    client = Client(Meddled(plane, refuse))
    controllers(client, **PATIENT)
    name = desk.share("a1", sliced(4))
    desk.says(name, "trying again: etcd is away")
    assert (desk.held("a1"), PLUGIN_CONFIG_LABEL in desk.node("a1").metadata.labels) == (True, False)
    with pytest.raises(ApiError, match="etcd is away"):
        sharing.preview(client, CONFIG, ["a1"], sliced(2))
    failing.clear()
    assert desk.settles(name).phase == "Ready"


def test_a_crash_between_any_two_writes_loses_nothing_and_every_write_is_audited(fleet, controllers, plane, desk, kube):
    fleet(machines(1, 2))
    before, written = desk.marks("a1"), []

    def one_write():
        died, alone = threading.Event(), threading.Lock()

        def is_write(method, path):
            return method != "GET" and "/leases" not in path and "/events" not in path

        def first(method, path, _):
            if is_write(method, path) and not alone.acquire(blocking=False):
                raise Unreachable("the process is gone")

        def then(method, path, _):
            if is_write(method, path):
                written.append(path)
                died.set()
                raise Unreachable("the process is gone")

        runtime = controllers(Client(Meddled(plane, first, then)), **PATIENT)
        assert died.wait(30), kube.get(GPU_CLAIMS, "crash").status
        runtime.stop()
        assert len(written) < 60

    desk.claim("crash", ["a1"], **LAYOUT)
    for release, offers in ((False, HALVED), (True, {"gpu": 2})):
        kube.patch(GPU_CLAIMS, "crash", {"spec": {"release": release}})
        while not kube.get(GPU_CLAIMS, "crash").settled:
            one_write()
        assert desk.offers("a1") == offers

    status = kube.get(GPU_CLAIMS, "crash").status
    assert (status.release, desk.marks("a1"), desk.policy().pointer) == ("Released", before, "")
    assert len(status.audit) == len([path for path in written if "gpuclaims" not in path]) == 9


def test_the_last_owner_out_restores_the_pointer_and_the_configuration_stays(fleet, controllers, desk, kube):
    fleet(machines(2, 2))
    namespace = desk.policy().status.namespace
    theirs = {"version": "v1", "mig-configs": {"mine": [{"devices": "all", "mig-enabled": False}]}}
    site = kube.create(
        CONFIG_MAPS, {"metadata": {"namespace": namespace, "name": "site"}, "data": {FILE: yaml.safe_dump(theirs)}}
    )
    kube.patch(CLUSTER_POLICIES, desk.policy().name, {"spec": {"migManager": {"config": {"name": "site"}}}})
    controllers(**PATIENT)
    first, second = desk.share("a1", HALVES), desk.share("a2", HALVES)
    for name, node, pointer in ((first, "a1", OUR_MIG_CONFIG_MAP), (second, "a2", "site")):
        desk.settles(second)
        desk.settles(first)
        desk.share(node, None)
        assert (desk.settles(name).release, desk.policy().pointer) == ("Released", pointer)
    assert (
        "mine" in yaml.safe_load(kube.get(CONFIG_MAPS, f"{namespace}/{OUR_MIG_CONFIG_MAP}").data[FILE])["mig-configs"]
    )
    assert kube.get(CONFIG_MAPS, site.key) == site
    kube.delete(CONFIG_MAPS, site)


@pytest.mark.parametrize("arrives_first", [True, False])
def test_the_last_owner_leaving_while_another_arrives_leaves_the_pointer_with_the_newcomer(
    fleet, desk, kube, arrives_first
):
    configs, entries = SharedConfigs(kube, CONFIG), {"gpucloud-mig-x": "[]"}

    def finish(step):
        while write := step():
            write.do()

    finish(lambda: configs.for_mig("old", entries, ()))
    leave, arrive = (lambda: configs.leave_mig("old", ["new"], ())), (lambda: configs.for_mig("new", entries, ()))
    first, second = (arrive, leave) if arrives_first else (leave, arrive)
    winning, losing = first(), second()  # both have read the policy with one owner
    winning.do()
    with pytest.raises(Conflict):
        losing.do()
    finish(second)
    assert (desk.policy().pointer, desk.policy().owners) == (OUR_MIG_CONFIG_MAP, ["new"])
    finish(lambda: configs.leave_mig("new", (), ()))
    assert (desk.policy().pointer, desk.policy().owners) == ("", [])


def test_the_pointer_moves_only_while_other_managers_are_at_rest_and_outlives_no_dead_owner(
    fleet, controllers, desk, kube
):
    fleet(machines(2, 2))
    controllers(**PATIENT)

    def other(config, state):
        kube.patch(NODES, "a2", {"metadata": {"labels": {MIG_CONFIG_LABEL: config, MIG_STATE_LABEL: state}}})

    desk.misbehave("a2", "deaf")
    for config, state, cause in (
        ("elsewhere", "success", "configurations elsewhere"),
        ("all-disabled", "failed", "a2"),
    ):
        other(config, state)
        with pytest.raises(Refused, match=cause):
            desk.share("a1", HALVES)
    assert kube.list(GPU_CLAIMS) == []

    other("all-disabled", "success")
    desk.settles(name := desk.share("a1", HALVES))
    policy = desk.policy()
    kube.patch(CLUSTER_POLICIES, policy.name, {"metadata": {"annotations": {OWNERS: f"{policy.owners[0]} dead"}}})
    other("all-disabled", "failed")
    desk.share("a1", None)
    desk.says(name, "restarts every MIG manager")
    assert (desk.policy().pointer, desk.held("a1"), desk.offers("a1")) == (OUR_MIG_CONFIG_MAP, False, {"gpu": 2})
    other("all-disabled", "success")
    assert (desk.settles(name).release, desk.policy().pointer, desk.policy().owners) == ("Released", "", [])


def test_a_request_that_stops_halfway_says_what_it_wrote_and_a_deleted_claim_is_not_amended(fleet, plane, kube):
    fleet(machines(3, 2))
    posts = iter(range(3))

    def refuse(method, path, _):
        if method == "POST" and "gpuclaims" in path and next(posts):
            raise ApiError(500, {"message": "etcd is away"})

    outcome = sharing.share(Client(Meddled(plane, refuse)), CONFIG, ["a1", "a2", "a3"], sliced(4), None, "", "ana")
    [claim] = kube.list(GPU_CLAIMS)
    assert (outcome.target, outcome.after["claims"]) == ("a1", [claim.name])
    assert outcome.message.endswith("but it stopped before a2 and a3: etcd is away")

    kube.delete(GPU_CLAIMS, kube.patch(GPU_CLAIMS, claim.name, {"metadata": {"finalizers": ["a.b/c"]}}))
    with pytest.raises(Refused, match="a1 is being restored"):
        sharing.share(kube, CONFIG, ["a1"], sliced(8), None, "", "ana")


def test_a_node_whose_claim_was_deleted_by_force_is_let_go_as_it_is(fleet, controllers, desk, kube):
    fleet(machines(1, 2))
    desk.misbehave("a1", "deaf")
    runtime = controllers(**PATIENT)
    name = desk.share("a1", sliced(4))
    desk.says(name, "is not there yet")
    runtime.stop()
    kube.delete(GPU_CLAIMS, kube.patch(GPU_CLAIMS, name, {"metadata": {"finalizers": None}}))
    controllers(**PATIENT)
    until(lambda: not desk.held("a1") and names.CLAIM not in desk.node("a1").metadata.annotations)


def test_a_mig_claim_does_not_wait_for_a_rollout_that_another_node_has_stalled(fleet, controllers, desk, kube):
    fleet(machines(2, 2))
    rig.operate(kube, "a1", "a2")

    def manager(node):
        pods = kube.list(PODS, "gpu-operator", {"labelSelector": "app=nvidia-mig-manager"})
        return next((pod for pod in pods if pod.spec.node_name == node and pod.status.phase == "Running"), None)

    first, stuck = until(lambda: manager("a1")), until(lambda: manager("a2"))
    until(lambda: all(geometry.mig_state(desk.node(name)) in ("", "success") for name in ("a1", "a2")))
    # Until it has stopped, it takes the rollout's one place for an unavailable pod. A finalizer would not do that.
    kube.patch(PODS, stuck.key, {"metadata": {"annotations": {STOP_SECONDS: "600"}}})
    kube.delete(PODS, stuck, grace_seconds=600)
    controllers(**PATIENT, config_delay=0.1)
    status = desk.settles(desk.share("a1", HALVES))
    assert (status.phase, desk.offers("a1")) == ("Ready", HALVED)
    assert any(each.what.startswith(f"delete {first.key},") for each in status.audit)
