"""Arrays, held jobs and suspended jobs in the history, and in the usage ledger."""

import time

import pytest
from msgspec.structs import replace

from controllers.api.arrays import ARRAY
from controllers.jobs.status import EndReason
from dashboard.history import current
from dashboard.models import AttemptUsage, Loss, UsageDay
from dashboard.usage import goodput
from tests.console.support import person, program
from tests.history.arrays import as_copy
from tests.history.support import Past
from tests.support import builders
from tests.usage.world import World

pytestmark = pytest.mark.django_db


@pytest.fixture
def past(monkeypatch):
    past = Past(time.time())
    monkeypatch.setattr(current, "_live", lambda key, needed: past.jobs.get(key.partition("/")[2]))
    return past


@pytest.fixture
def owner():
    return program(person("submitter", "team"))


def run_copy(past, array, index, reason):
    job = builders.job(f"copy-{past.now}", created=past.now, maxRestarts=0)
    name = past.put(as_copy(job, array, index)).name
    past.run(name)
    ended = past.end(name, reason, output="s3cret" if reason is EndReason.WORKER_FAILED else "")
    past.delete(name)
    past.recorder.flush()
    return ended


def copies(client, **query):
    page = client.get("/api/v1/jobs/team/sweep/copies", query).json()
    return [(each["arrayIndex"], each["state"]) for each in page["copies"]], page["next"]


def test_an_array_is_one_row_and_each_index_is_found_by_its_newest_copy(past, owner):
    array = past.submit("sweep", array={"count": 4})
    for index, reason in enumerate((EndReason.WORKER_FAILED, EndReason.WORKER_FAILED, EndReason.SUCCEEDED)):
        run_copy(past, array, index, reason)
    retried = run_copy(past, array, 0, EndReason.SUCCEEDED)

    for query in ({}, {"q": "sweep"}, {"days": 1}, {"after": "zzz"}, {"namespace": "team"}):
        assert [job["name"] for job in owner.get("/api/v1/jobs", query).json()["jobs"]] == ["sweep"]
    assert copies(owner, limit=2) == ([(0, "Succeeded"), (1, "Failed")], 1)
    assert copies(owner, after=1) == ([(2, "Succeeded")], None)
    assert copies(owner, state="Failed") == copies(owner, indexes="1,3-9") == ([(1, "Failed")], None)
    assert owner.get("/api/v1/jobs/team/sweep/copies/0").json()["uid"] == retried.metadata.uid
    page = owner.get("/jobs/team/sweep/copies/0/", {"array": array.metadata.uid})
    assert page["Location"] == f"/jobs/team/sweep-0/?uid={retried.metadata.uid}"

    outsider = program(person("submitter", "elsewhere"))
    assert ["s3cret" in each.get("/api/v1/jobs/team/sweep/copies").text for each in (owner, outsider)] == [True, False]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("sweep/copies/1", 404, "index 1 of team/sweep has had no copy yet"),
        ("sweep/copies/2", 404, "has the indexes 0 to 1, and not 2"),
        ("sweep/copies?indexes=one", 400, "must be ranges such as 0-4,7"),
        ("plain/copies", 409, "team/plain is not an array"),
    ],
)
def test_a_copy_that_is_not_this_arrays_is_refused_with_the_cause(past, owner, path, status, cause):
    run_copy(past, past.submit("sweep", array={"count": 3}), 1, EndReason.SUCCEEDED)
    past.delete("sweep")
    past.submit("sweep", array={"count": 2})
    past.submit("plain")
    past.recorder.flush()
    answer = owner.get(f"/api/v1/jobs/team/{path}")
    assert (answer.status_code, cause in answer.json()["error"]) == (status, True)


def test_an_arrays_goodput_is_that_of_all_its_copies(past):
    array = past.submit("sweep", array={"count": 1})
    for reason, kept, lost in ((EndReason.WORKER_FAILED, 0, 10), (EndReason.SUCCEEDED, 30, 0)):
        uid = run_copy(past, array, 0, reason).metadata.uid
        AttemptUsage.objects.create(job=uid, epoch=1, kept=kept, idle=0, lost=lost, counted_until=0)
    AttemptUsage.objects.create(job="another", epoch=1, kept=99, idle=0, lost=0, counted_until=0)
    assert goodput.of_array(array.metadata.uid) == goodput.Goodput(0.75, 30, 0, 10)


def test_held_and_suspended_jobs_are_filtered_apart_and_each_dependency_has_its_state(past, owner):
    for name, reason in (("done", EndReason.SUCCEEDED), ("broke", EndReason.WORKER_FAILED)):
        past.submit(name, maxRestarts=0)
        past.run(name)
        past.end(name, reason)
    past.submit("paused", suspend=True)
    past.submit("last", after=["done", "broke", "paused", "never", "new"])
    past.change("last", lambda job: replace(job.status, dependencies_met=("done",)))
    past.delete("done")
    past.recorder.flush()
    past.submit("new")

    for state, listed in (("Held", ["last"]), ("Suspended", ["paused"]), ("Waiting", [])):
        assert [job["name"] for job in owner.get("/api/v1/jobs", {"state": state}).json()["jobs"]] == listed
    states = [each["state"] for each in owner.get("/api/v1/jobs/team/last").json()["dependencies"]]
    assert states == ["Succeeded", "Failed", "Suspended", "Missing", "Waiting"]


def test_a_suspension_loses_unsaved_work_as_planned_even_on_a_silent_machine(monkeypatch):
    world = World(monkeypatch)
    world.add("a")
    world.run("train", "a")
    world.wait(57)
    world.save("train")
    world.wait(60)
    world.mark("a", "Suspect")
    world.end("train", EndReason.SUSPENDED)
    world.wait(120)
    assert list(Loss.objects.values_list("kind", flat=True)) == ["planned"]
    assert goodput.by_job(["uid-train"])["uid-train"].kept_seconds == 8 * 57


def test_the_ledger_has_one_account_for_an_arrays_copies(monkeypatch):
    world = World(monkeypatch)
    world.add("a", "b")
    for index, node in enumerate("ab"):
        world.run(f"sweep-{index}", node)
        [pod] = world.pods(f"sweep-{index}")
        labels = pod.metadata.labels | {ARRAY: "sweep"}
        world.cluster.pods.store.put(replace(pod, metadata=replace(pod.metadata, labels=labels)))
    world.wait(60)
    assert [(day.job, round(day.unmeasured)) for day in UsageDay.objects.all()] == [("sweep", 2 * 8 * 57)]
