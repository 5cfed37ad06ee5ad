"""What may keep a gang from starting, and what a kubelet's refusals and evictions cost it."""

import pytest
from msgspec.structs import replace

from controllers.jobs import pods as manifests
from controllers.jobs import rendezvous
from controllers.jobs import status as steps
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.kube.objects import PersistentVolumeClaimSource, PodVolume
from tests.jobs.test_lifecycle import edited, outcome, plan
from tests.support.builders import NOW, admitted, job, running, worker

BY_KUBELET = [{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}]
UNSCHEDULABLE = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no way"}]
PRESSURE = {"reason": "Evicted", "message": "The node was low on resource: memory. ", "conditions": BY_KUBELET}


def waiting(gang, rank, reason="CreateContainerConfigError", message="missing value for GPUCLOUD_START", **status):
    state = {"waiting": {"reason": reason, "message": message}}
    return worker(gang, rank, "Pending", containerStatuses=[{"name": "worker", "state": state}], **status)


def stored(gang, pods, **when):
    return replace(gang, status=plan(gang, pods, **when).status)


def refused(gang, *nodes, now=NOW):
    return replace(gang, status=steps.ended(gang, AttemptEnd(EndReason.REFUSED, "a said no", nodes), now))


def test_no_worker_starts_until_rank_0_has_had_its_address_long_enough_to_resolve():
    gang = admitted(job(workers=2), "a", "b")
    pods = [waiting(gang, 0, "ContainerCreating", ""), waiting(gang, 1, podIP="10.0.1.1")]
    gang = stored(gang, pods)
    assert gang.status.message == "starting on rack; waiting until the name of worker 0 resolves"
    assert plan(gang, pods, later=50).release == []

    pods[0] = waiting(gang, 0, podIP="10.0.0.1")
    gang = stored(gang, pods, later=50)
    early = plan(gang, pods, later=51)
    assert (early.release, NOW + 52 in early.wake_at) == ([], True)
    assert plan(gang, pods, later=52).release == pods
    pods[0] = replace(pods[0], metadata=replace(pods[0].metadata, **rendezvous.RELEASE["metadata"]))
    assert plan(gang, pods, later=52).release == pods[1:]


def test_no_worker_starts_while_a_pod_is_missing_since_the_service_may_be_too():
    gang = admitted(job(workers=3), "a", "b", "c")
    pods = [waiting(gang, rank, podIP=f"10.0.0.{rank}") for rank in range(3)]
    gang = stored(gang, pods[:2])
    half = plan(gang, pods[:2], later=5)
    assert (gang.status.attempt.addressed_at, half.create, half.release) == (None, [2], [])
    gang = stored(gang, pods, later=5)
    assert [plan(gang, pods, later=later).release for later in (6, 7)] == [[], pods]


def test_a_gang_that_sets_the_variable_itself_is_neither_held_nor_released():
    gang = admitted(job(workers=2, env=[{"name": "GPUCLOUD_START", "value": "now"}]), "a", "b")
    spec = manifests.pod(gang, 1)["spec"]
    assert (spec["volumes"], spec["containers"][0]["volumeMounts"]) == ([], [])
    pods = [waiting(gang, rank, "ContainerCreating", "", podIP="10.0.0.1") for rank in (0, 1)]
    assert plan(stored(gang, pods), pods, later=5).release == []


def test_a_worker_starts_though_rank_0_has_finished_before_it():
    gang = admitted(job(workers=2, maxRestarts=0), "a", "b")
    pods = [worker(gang, 0, "Succeeded"), waiting(gang, 1)]
    assert plan(stored(gang, pods), pods, later=2).release == pods[1:]


def test_a_node_is_not_blamed_for_a_worker_that_waited_for_rank_0():
    gang = admitted(job(workers=2), "a", "b")
    pods = [waiting(gang, 0, "ContainerCreating", ""), waiting(gang, 1)]
    assert list(plan(gang, pods, later=1800).status.avoid_nodes) == ["a"]


def test_a_rank_that_has_a_pod_under_both_its_names_restarts_the_gang_for_free():
    gang = running("a")
    pod = worker(gang, 0)
    twin = replace(pod, metadata=replace(pod.metadata, name="spare"))
    assert outcome(plan(gang, [pod, twin])) == ("Pending", "WorkerLost", 0)


def test_evictions_for_node_pressure_spend_restarts_and_back_off():
    gang, seen = job(workers=2, maxRestarts=2), []
    for _ in range(3):
        gang = admitted(gang, "a", "b")
        gang = stored(gang, [worker(gang, 0), worker(gang, 1)])
        gang = stored(gang, [worker(gang, 0, "Failed"), worker(gang, 1, "Failed", **PRESSURE)])
        status = gang.status
        seen.append((status.phase, status.restarts, status.retry_at and parse_timestamp(status.retry_at) - NOW))
        assert status.attempt.message == "b evicted worker 1: The node was low on resource: memory."
        assert status.finished or list(status.avoid_nodes) == ["b"]
    assert seen == [("Pending", 1, 5), ("Pending", 2, 10), ("Failed", 2, None)]


@pytest.mark.parametrize(
    ("reason", "message", "conditions", "ending"),
    [
        ("Terminated", "Pod was terminated in response to imminent node shutdown.", BY_KUBELET, "WorkerLost"),
        ("Terminated", "Pod was terminated in response to imminent node shutdown.", [], "WorkerLost"),
        ("Preempting", "Preempted in order to admit critical pod", BY_KUBELET, "WorkerLost"),
        ("Evicted", "Pod was rejected: The node had condition: [DiskPressure]. ", [], "Refused"),
        ("NodeShutdown", "Pod was rejected: Pod was rejected as the node is shutting down.", [], "Refused"),
        ("AppArmor", "Pod was rejected: Cannot enforce AppArmor", [], "Refused"),
        ("OutOfcpu", "Pod was rejected: Node didn't have enough resource: cpu", [], "Refused"),
    ],
)
def test_what_a_kubelet_does_for_reasons_of_its_own_spends_no_restart(reason, message, conditions, ending):
    gang = running("a", "b", maxRestarts=0)
    second = worker(gang, 1, "Failed", reason=reason, message=message, conditions=conditions)
    assert outcome(plan(gang, [worker(gang, 0, "Failed"), second])) == ("Pending", ending, 0)


@pytest.mark.parametrize(
    ("conditions", "limit", "why"),
    [([], 600, "waiting for its volumes, which may take 600 s to be provisioned"), (UNSCHEDULABLE, 60, "no way")],
)
def test_a_volume_has_ten_minutes_to_be_provisioned_unless_the_pod_is_unschedulable(conditions, limit, why):
    gang = admitted(job(), "a")
    pod = worker(gang, 0, "Pending", bound=False, conditions=conditions)
    pods = [
        replace(
            pod,
            spec=replace(pod.spec, volumes=(PodVolume(persistent_volume_claim=PersistentVolumeClaimSource("data")),)),
        )
    ]
    gang = stored(gang, pods, later=limit - 1)
    assert gang.status.message == f"starting on rack; worker 0: {why}"
    assert NOW + limit in plan(gang, pods, later=limit - 1).wake_at
    late = plan(gang, pods, later=limit).status.attempt
    assert late.message == f"not every worker was bound within {limit} s; waited for a; worker 0: {why}"


def test_nodes_that_refused_are_remembered_until_the_job_runs_or_its_spec_changes():
    gang = refused(admitted(job(), "a"), "a")
    gang = refused(admitted(gang, "b", now=NOW + 500), "b", now=NOW + 500)
    assert (sorted(gang.status.avoid_nodes), list(steps.avoided(gang.status, NOW + 501))) == (["a", "b"], ["b"])
    again = admitted(gang, "c", now=NOW + 999)
    assert again.status.avoid_nodes == gang.status.avoid_nodes
    assert plan(again, [worker(again, 0)], later=999).status.avoid_nodes == {}
    for each in (gang, again):
        assert plan(edited(each, image="other:1"), later=999).status.avoid_nodes == {}
    assert admitted(edited(gang, image="other:1"), "a").status.avoid_nodes == {}


def test_only_the_latest_2000_refusals_are_remembered():
    gang = admitted(job(), "a")
    gang = replace(
        gang, status=replace(gang.status, avoid_nodes={f"n{n}": format_timestamp(NOW - n) for n in range(2000)})
    )
    assert refused(gang, "a").status.avoid_nodes.keys() == {"a", *(f"n{n}" for n in range(1999))}


def test_a_refusal_stays_in_the_message_until_the_job_runs():
    gang = refused(admitted(job(), "a"), "a")
    assert steps.waiting(gang, "Refused", "will try again: a said no", NOW).message == "will try again: a said no"
    assert steps.waiting(gang, "NoRoom", "0 free", NOW).message == "0 free; attempt 1 failed: a said no"
    gang = admitted(gang, "b")
    assert gang.status.message == "starting 1 worker on rack; attempt 1 failed: a said no"
    pulling = plan(gang, [waiting(gang, 0, "ErrImagePull", "slow")]).status.message
    assert pulling == "starting on rack; worker 0: ErrImagePull: slow; attempt 1 failed: a said no"
    assert plan(gang, [worker(gang, 0)]).status.message == "running on rack"
