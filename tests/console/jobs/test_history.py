"""Job history on a real API server, through the API and through gpuctl."""

import json
import threading
import time

import pytest

from controllers.api import names
from controllers.api.gpujob import GPU_JOBS
from controllers.jobs.pods import token_secret
from controllers.kube.client import Client
from controllers.kube.resources import PODS, SECRETS
from dashboard.history.lookup import find_record
from dashboard.history.recorder import HistoryRecorder
from dashboard.history.retention import FinishedJobRemover
from dashboard.models import AuditEntry, Tag
from tests.cli.conftest import offline
from tests.client.support import use_token_of
from tests.console.support import post
from tests.support import chart
from tests.support.builders import PATIENT, machines
from tests.support.waiting import until

__all__ = ["offline"]
pytestmark = pytest.mark.django_db


@pytest.fixture
def worker(fleet, controllers):
    """A worker's controllers and its recorder. `record(name, check)` writes the history until the check holds."""
    fleet(machines(2))
    manager = controllers(**PATIENT)
    recorder = HistoryRecorder([manager.cluster.jobs, manager.cluster.groups], days=3)

    def record(key, check):
        return until(lambda: recorder.flush() or ((found := find_record(*key.split("/"))) and check(found) and found))

    manager.record = record
    return manager


@pytest.fixture
def remote(offline, submitter, monkeypatch):
    """gpuctl with a token and no kubeconfig. Its requests reach the console in this process."""
    use_token_of(submitter.user, monkeypatch)
    return offline


def test_a_deleted_job_is_read_waited_for_and_run_again_through_the_console(worker, team, submitter, login, remote):
    job = team.start(workers=2, maxRestarts=0, command=["s3cret"], ttlSecondsAfterFinished=0)
    assert remote("get", "train", "-o", "json").json["state"] == "Running"  # before it is recorded
    assert (late := remote("wait", "train", "--timeout", "1s")).code == 1
    assert "is still running" in late.err
    team.end(team.pods(job)[1], 3)
    worker.record(job.key, lambda record: record.deleted_at)

    found = remote("get", "train", "-o", "json").json
    [attempt] = found["attempts"]
    assert (found["state"], found["manifest"]["spec"]["command"]) == ("Failed", ["s3cret"])
    assert (attempt["nodes"], attempt["queuedAt"]) == (["a1", "a2"], found["createdAt"])
    assert "exited with code 3" in remote("get", "train").out
    waited = remote("wait", job.key)
    assert (waited.code, waited.out.startswith(f"{job.key}: Failed")) == (1, True)

    public = login("viewer").get(f"/api/v1/jobs/{job.key}/record")
    assert (public.json()["job"]["state"], "s3cret" in public.text) == ("Failed", False)
    assert "s3cret" not in login("submitter", "other").get(f"/admin/dashboard/gpujob/add/?copy={job.key}").text

    assert f"Submits {job.key}-run2." in remote("rerun", "train", "--dry-run").out
    assert remote("rerun", "train").out == f"{job.key}-run2 is submitted\n"
    copy = team.job("train-run2")
    assert (copy.spec, copy.metadata.annotations[names.SUBMITTED_BY]) == (job.spec, submitter.user.username)
    assert list(AuditEntry.objects.values_list("action", "target", "result")) == [("rerun", copy.key, "done")]

    again = team.submit()
    newest = submitter.get(f"/api/v1/jobs/{job.key}").json()
    assert (newest["uid"], newest["otherRuns"][0]["uid"]) == (again.metadata.uid, job.metadata.uid)
    assert submitter.get(f"/api/v1/jobs/{job.key}?uid={job.metadata.uid}").json()["state"] == "Failed"
    assert "there is no job" in remote("get", "train", "--uid", "another").err


def test_a_copy_takes_over_the_checkpoint_only_when_asked_and_as_previewed(submitter, team):
    job = team.submit()
    tag = Tag.objects.create(name=job.checkpoint_tag, digest="sha256:0", owner=job.metadata.uid, job=job.key).name
    route = f"jobs/{job.key}/rerun"
    afresh, resumed = (submitter.get(f"/api/v1/{route}?takeOver={each}").json() for each in ("false", "true"))
    assert f"It starts afresh, and does not use the checkpoint {tag}." in afresh["effects"]
    assert any(each.startswith(f"Takes over {tag}") for each in resumed["effects"])
    edited = submitter.get("/admin/dashboard/gpujob/add/", {"copy": job.key, "takeOver": "true"})
    assert [edited.context["form"][name].value() for name in ("checkpoint", "take_over")] == ["train/checkpoint", "yes"]

    assert post(submitter, route, {"takeOver": True, "digest": afresh["digest"]}).status_code == 409
    confirmed = {"takeOver": True, "digest": resumed["digest"]}
    assert [post(submitter, route, confirmed).status_code for _ in range(2)] == [200, 409]
    assert [each.checkpoint_tag for each in team.jobs()] == [tag, tag]
    assert post(submitter, route, {"name": "Not valid"}).json()["fields"][0]["field"] == "metadata.name"


@pytest.mark.parametrize("key", ["team/none", "team/%00", "UPPER/train", "team/group:", "team/none?uid=%00"])
def test_a_job_that_never_was_is_not_found(login, key):
    assert login("operator").get(f"/api/v1/jobs/{key}").status_code == 404


def test_a_finished_job_is_removed_with_its_pods_and_secret_and_stays_in_the_history(worker, team, plane, submitter):
    job = team.start()
    secret = team.kube.create(SECRETS, token_secret(job, "token"))
    team.end(team.pods(job)[0], 0)
    team.finished()
    remover = FinishedJobRemover(chart.client_of(plane, chart.WORKER), worker.cluster, 60, lambda: True)
    remover.remove(time.time() + 90)
    assert team.job() is not None

    worker.record(job.key, lambda record: remover.remove(time.time() + 90) or record.deleted_at)
    until(lambda: not team.kube.list(PODS, team.namespace))
    # The garbage collector deletes it, but may take a minute to learn of a new control plane's CRDs.
    assert secret.owner.uid == job.metadata.uid
    assert submitter.get(f"/api/v1/jobs/{job.key}").json()["state"] == "Succeeded"


def test_a_finished_job_leaves_the_feed_after_a_while_and_stays_in_the_cluster(live, team, settings):
    settings.FINISHED_FEED_SECONDS = 1
    hub = live(machines(2))
    done, running = team.start("done"), team.start("running")
    until(lambda: done.key in hub.rows("jobs"))
    team.end(team.pods(done)[0], 0)
    until(lambda: list(hub.rows("jobs")) == [running.key])
    assert team.job("done").status.finished


def test_with_a_kubeconfig_gpuctl_reads_copies_and_waits_for_a_job_that_goes_as_it_ends(
    worker, team, plane, offline, monkeypatch
):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    job = team.start(ttlSecondsAfterFinished=0)
    assert json.loads(offline("get", job.key, "--manifest", "-o", "json").out)["spec"]["image"] == job.spec.image
    assert offline("rerun", job.key).out == f"{job.key}-run2 is submitted\n"

    def once_watched(act):
        watch, acted = Client.watch, threading.Event()

        def watch_and_act(client, resource, namespace, *rest):
            stream = watch(client, resource, namespace, *rest)
            if namespace == team.namespace and not acted.is_set():
                acted.set()
                act()
            return stream

        monkeypatch.setattr(Client, "watch", watch_and_act)

    once_watched(lambda: team.end(team.pods(job)[0], 0))
    assert offline("wait", job.key, "-o", "json").json["state"] == "Succeeded"
    once_watched(lambda: team.kube.delete(GPU_JOBS, team.job("train-run2")))
    cancelled = offline("wait", f"{job.key}-run2")
    assert (cancelled.code, "Cancelled" in cancelled.out) == (1, True)
    assert "for a deleted job, use GPUCLOUD_URL" in offline("get", f"{job.key}-run2").err
