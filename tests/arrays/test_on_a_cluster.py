"""Arrays, dependencies and suspension on the real control plane, with the chart's rights."""

import copy
import time
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from controllers.actions import job_changes, jobs
from controllers.actions.outcome import Refused
from controllers.actions.plans import carry_out
from controllers.api.arrays import ARRAY, INDEX_VARIABLE
from controllers.api.gpujob import GPU_JOBS
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.api.installation import definitions
from controllers.api.workload import WorkloadPhase, WorkloadStatus
from controllers.arrays.controller import ArrayController
from controllers.arrays.copies import body_of, copy_for, edited
from controllers.arrays.lifecycle import WINDOW
from controllers.cache import ClusterCache
from controllers.config import AGEING_SECONDS, Config
from controllers.kube.client import MERGE
from controllers.kube.errors import ApiError, Conflict
from controllers.kube.resources import CRDS, PODS
from controllers.scheduling.preview import preview
from tests.support import chart
from tests.support.builders import PATIENT, machines, manifest
from tests.support.waiting import until


@pytest.fixture
def web(plane):
    return chart.client_of(plane, chart.WEB)


@pytest.fixture
def act(web, team):
    return lambda plan, name, **how: carry_out(lambda: plan(web, team.key(name), **how))


@pytest.fixture
def submit(web, team):
    return lambda name, **spec: jobs.submit(web, jobs.prepare(manifest(name, **spec), team.namespace, "ada"))


def worker_of(team, name, epoch=1):
    until(lambda: team.job(name))
    return team.pods(team.running(name, epoch))[-1]


def reason_of(team, name, reason):
    return team.when(name, lambda status: (found := status.condition("Admitted")) and found.reason == reason).status


def reconcile(kube, array, *others):
    """Reconcile an array once, from a cache that has only these jobs. Returns the recorder of its Events."""
    cache, events = ClusterCache(kube, Config()), Mock()
    controller = ArrayController(kube, cache, events, lambda: False)
    for each in (array, *others):
        cache.jobs.store.put(each)
    controller.reconcile(array.key)
    return events


def test_a_sweep_runs_each_index_once_across_leaders_is_retried_and_releases_what_waits_for_it(
    cluster, controllers, team, act, submit
):
    first = cluster(machines(1, gpus=4))
    team.submit("report", after=["sweep"])
    assert reason_of(team, "report", "DependencyMissing").message == "it waits for sweep, which does not exist"
    submit("sweep", array={"count": 4, "parallelism": 2}, maxRestarts=0)
    assert reason_of(team, "sweep", "Parallelism").array.running == "0-1"
    pod = worker_of(team, "sweep-1")
    assert {"name": INDEX_VARIABLE, "value": "1"} in team.raw(PODS, pod.name)["spec"]["containers"][0]["env"]
    assert pod.metadata.labels[ARRAY] == "sweep"
    with pytest.raises(Refused, match=r"no index of .* has failed"):
        act(job_changes.plan_retry, "sweep")

    team.end(pod, 1)
    kept = worker_of(team, "sweep-2")
    first.stop()
    team.kube.delete(GPU_JOBS, team.job("sweep-0"))
    team.end(kept, 0)
    controllers(**PATIENT)
    team.end(worker_of(team, "sweep-3"), 0)
    status = team.finished("sweep").status
    assert (status.phase, status.array.succeeded, status.array.failed) == ("Failed", "2-3", "0-1")
    reason_of(team, "report", "DependencyFailed")
    assert "it waits for sweep, which has failed" in submit("doubtful", after=["sweep"], suspend=True).warnings[0]

    assert act(job_changes.plan_retry, "sweep").message.endswith("is retrying indexes 0-1")
    team.when("sweep", lambda status: status.array.running == "0-1")
    assert team.pods(team.job("sweep-2"))[0].metadata.uid == kept.metadata.uid
    team.kube.patch(GPU_JOBS, team.key("sweep"), {"spec": {"ttlSecondsAfterFinished": 0}})
    for name in ("sweep-0", "sweep-1"):
        team.end(worker_of(team, name), 0)
    team.running("report")
    until(lambda: {each.name for each in team.jobs()} == {"report", "doubtful"})
    assert team.job("doubtful").status.dependencies_met == ("sweep",)


def test_suspending_gives_up_the_gpus_and_cancelling_an_array_takes_its_copies(cluster, team, act, submit, web):
    manager = cluster(machines(1, gpus=2))

    def predict(job):
        return preview(job, manager.scheduler_cache, time.time(), AGEING_SECONDS)

    def predict_new(**spec):
        return predict(jobs.dry_run_submission(web, jobs.prepare(manifest("new", **spec), team.namespace, "")))

    team.start("train", gpus=2, maxRestarts=0)
    assert predict_new(after=["train"]).message == "it waits for train to succeed"
    urgent = predict_new(array={"count": 500}, priority=9)
    assert (urgent.copies, [victim.id for victim in urgent.victims]) == (2, [team.key("train")])
    with pytest.raises(Refused, match="only a job that waits"):
        act(job_changes.plan_requeue, "train", priority=1)

    submit("sweep", array={"count": 10_000})
    status = reason_of(team, "sweep", "NoRoom")
    assert status.message.startswith("10,000 copies: 10,000 waiting; index 0 is next: ")
    assert (status.explanation.position, len(team.jobs())) == (1, 2 + WINDOW)

    act(job_changes.plan_suspension, "train")
    team.when("sweep", lambda status: status.array.running == "0-1")
    status = team.waiting("train", "it is suspended").status
    assert (status.restarts, status.attempt.reason) == (0, "Suspended")
    until(lambda: not team.pods(team.job("train")))
    act(job_changes.plan_resumption, "train")
    reason_of(team, "train", "NoRoom")
    seen = []
    for name in ("train", "sweep"):
        plan = job_changes.plan_requeue(
            web, team.key(name), priority=5, consequences=lambda job: seen.append(job) or ()
        )
        assert plan.preview.acts
    assert [len(predict(each).victims) for each in seen] == [2, 0]

    act(job_changes.plan_suspension, "sweep")
    team.running("train", epoch=2)
    with pytest.raises(Refused, match="suspended with its array"):
        act(job_changes.plan_resumption, "sweep-0")
    jobs.cancel(web, team.key("sweep"))
    until(lambda: [each.name for each in team.jobs()] == ["train"])


def test_what_cannot_work_is_refused_at_once(team, act, submit, kube):
    team.submit("a", after=["b"])
    team.submit("taken-3", suspend=True)
    team.submit("sweep", array={"count": 5})
    for name, spec, cause in [
        ("b", {"after": ["a"]}, "form a cycle: b waits for a, which waits for b"),
        ("b", {"after": ["b"]}, "form a cycle: b waits for itself"),
        ("c", {"after": ["sweep", "typo"]}, "has no job called typo"),
        ("c", {"after": ["other/a"]}, "must be the name of a job of the same namespace"),
        ("c", {"array": {"count": 10_001}}, "spec.array.count: must be 10000 or less"),
        ("taken", {"array": {"count": 4}}, "its copies need names that other jobs have: taken-3"),
        ("sweep-4", {}, "is needed for a copy of the array sweep"),
    ]:
        with pytest.raises(Refused, match=cause):
            submit(name, **spec)
    for name, array in [("sweep", {"count": 6}), ("sweep", None), ("a", {"count": 2})]:
        with pytest.raises(ApiError, match="cannot be"):
            kube.patch(GPU_JOBS, team.key(name), {"spec": {"array": array}})

    ours, theirs = (
        kube.create(GPU_QUEUES, {"metadata": {"name": f"{team.namespace}-{number}"}, "spec": spec})
        for number, spec in enumerate([{"maxPriority": 3}, {"namespaces": ["elsewhere"]}])
    )
    try:
        for how, field in [
            ({"queue": "absent"}, "spec.queue"),
            ({"queue": "Not A Name"}, "spec.queue"),
            ({"queue": theirs.name}, "spec.queue"),
            ({"queue": ours.name, "priority": 4}, "spec.priority"),
            ({"priority": 2**31}, "spec.priority"),
        ]:
            with pytest.raises(Refused) as refused:
                act(job_changes.plan_requeue, "sweep", **how)
            assert [each.field for each in refused.value.problems] == [field]
        outcome = act(job_changes.plan_requeue, "sweep", queue=ours.name, priority=3)
        assert (outcome.before["priority"], outcome.after["priority"]) == (0, 3)
        assert team.job("sweep").queue == ours.name
    finally:
        for queue in (ours, theirs):
            kube.delete(GPU_QUEUES, queue)


def test_a_change_outlasts_news_in_the_status_but_not_an_edit_of_the_spec(team, web, kube):
    team.submit("sweep", array={"count": 5})
    plan, outrun = (job_changes.plan_requeue(web, team.key("sweep"), priority=each) for each in (1, 2))
    kube.patch(GPU_JOBS, team.key("sweep"), {"status": {"message": "5 copies: 5 running"}}, "status")
    assert plan.act("", "ada").after["priority"] == 1
    with pytest.raises(Conflict):
        outrun.act("", "ada")


def test_a_copy_cannot_be_resumed_ahead_of_its_turn(team, act, kube):
    array = team.submit("sweep", array={"count": 2, "parallelism": 1})
    kube.create(GPU_JOBS, body_of(edited(copy_for(array, 1), array, suspended=True, whole=True, has_store=False)))
    with pytest.raises(Refused, match="waits for its turn in"):
        act(job_changes.plan_resumption, "sweep-1")


def test_an_array_is_not_deleted_for_its_age_once_a_retry_has_been_accepted(team, act, kube):
    team.submit("sweep", array={"count": 1}, ttlSecondsAfterFinished=0)
    failed = {"phase": "Failed", "completionTime": "2020-01-01T00:00:00Z", "array": {"failed": "0"}}
    stale = kube.patch(GPU_JOBS, team.key("sweep"), {"status": failed | {"observedGeneration": 1}}, "status")
    act(job_changes.plan_retry, "sweep")

    reconcile(kube, stale)
    assert team.job("sweep").retry_is_due


def test_an_array_outlives_its_time_until_the_success_of_an_awaited_copy_is_noted(team, kube):
    team.submit("sweep", array={"count": 1}, ttlSecondsAfterFinished=0)
    done = {"phase": "Succeeded", "completionTime": "2020-01-01T00:00:00Z"}
    status = done | {"array": {"succeeded": "0"}, "observedGeneration": 1}
    array = kube.patch(GPU_JOBS, team.key("sweep"), {"status": status}, "status")
    first = replace(copy_for(array, 0), status=WorkloadStatus(phase=WorkloadPhase.SUCCEEDED))
    reconcile(kube, array, first, team.submit("report", after=["sweep-0"]))
    assert team.job("sweep")
    reconcile(kube, array, first)
    assert team.job("sweep") is None


def test_an_array_whose_dependency_is_missing_gives_a_warning(team, kube):
    array = team.submit("sweep", array={"count": 1}, after=["typo"])
    [event] = reconcile(kube, array).record.call_args_list
    said = ("DependencyMissing", "it waits for typo, which does not exist")
    assert (event.args[2:], event.kwargs) == (said, {"warning": True})


def test_an_older_crd_is_named_instead_of_dropping_a_field(team, act, submit, kube):
    (crd,) = (each for each in definitions() if each["spec"]["names"]["kind"] == GPU_JOBS.kind)
    older = copy.deepcopy(crd["spec"]["versions"])
    schema = older[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    new = {"code": "sha256:" + "0" * 64, "array": {"count": 2}, "after": ["train"], "suspend": True}
    schema["properties"] = {field: each for field, each in schema["properties"].items() if field not in new}
    del schema["x-kubernetes-validations"]
    team.submit("train")

    def serve(versions, kept):
        kube.patch(CRDS, crd["metadata"]["name"], {"spec": {"versions": versions}})
        change = [{"op": "add", "path": "/spec/suspend", "value": True}]
        until(lambda: kube.edit(GPU_JOBS, team.job(), change, dry_run=True).spec.suspend == kept)

    serve(older, False)
    try:
        for field, value in new.items():
            with pytest.raises(Refused, match=f"spec.{field}: is unknown to this cluster, whose GpuJob CRD is older"):
                submit("new", **{field: value})
        with pytest.raises(Refused, match=r"^spec\.suspend: is unknown to this cluster[^{]*$"):
            act(job_changes.plan_suspension, "train")
    finally:
        serve(crd["spec"]["versions"], True)


def test_an_array_says_so_when_its_copies_are_refused(cluster, team, kube):
    quotas = f"/api/v1/namespaces/{team.namespace}/resourcequotas"
    team.submit("sweep", array={"count": 3})
    hard = {"count/gpujobs.gpucloud.dev": "1"}
    kube.write("POST", quotas, {"metadata": {"name": "few"}, "spec": {"hard": hard}})
    kube.write("PATCH", f"{quotas}/few/status", {"status": {"hard": hard, "used": hard}}, media=MERGE)
    cluster(machines(1))
    assert "its copies cannot be written: " in reason_of(team, "sweep", "CopiesRefused").message
