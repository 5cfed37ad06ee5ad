"""Keeping, warning and suspending idle jobs by hand, on a real API server."""

import time
from dataclasses import replace

import pytest

from controllers.actions import idle, job_changes
from controllers.actions.plans import carry_out
from controllers.api.gpujob import GPU_JOBS
from controllers.api.idle import KEEP_UNTIL, IdleNotice, IdleState, kept_until, notice_of, notice_patch
from controllers.cli.cluster_jobs import ClusterJobs
from controllers.cli.idle import listed_message
from controllers.cli.why import lines
from controllers.kube.clock import format_timestamp
from dashboard.idle import actions
from dashboard.models import AuditEntry
from tests.console.support import post
from tests.support.builders import machines, manifest
from tests.support.waiting import until

pytestmark = pytest.mark.django_db
SINCE = "2026-01-01T00:00:00Z"


def as_the_policy(kube, job, state):
    later = format_timestamp(time.time() + 3600) if state is IdleState.WARNED else None
    about = {"uid": job.metadata.uid, "epoch": job.status.epoch, "gpus": 1, "held": 1}
    notice = IdleNotice(state=state, at=format_timestamp(time.time()), since=SINCE, suspend_at=later, **about)
    kube.patch(GPU_JOBS, job.key, notice_patch(notice))


def test_an_idle_job_is_warned_suspended_and_kept_and_a_keep_or_a_resumption_wins_a_race(
    login, submitter, live, team, kube, policies, monkeypatch
):
    live(machines(2))
    policies.queue("short", idleSeconds=7200, idleKeepSeconds=600)
    job = team.start("notebook", queue="short")
    operator, route, jobs = login("operator"), f"jobs/{job.key}", ClusterJobs(kube, team.namespace)

    def error(browser, verb, **body):
        answer = post(browser, f"{route}/{verb}", body)
        return f"{answer.status_code} {answer.json()['error']}"

    assert "is not in the idle list" in error(operator, "suspend-idle")
    found = idle.IdleFinding(job.metadata.uid, 1, SINCE, 1, 1)
    monkeypatch.setattr(actions, "_finding", lambda _key: found)
    assert post(operator, f"{route}/warn-idle", {"reason": "a week"}).json()["message"] == f"{job.key} is warned"
    assert f"{operator.user.username} noticed that its GPU" in dict(lines(jobs.why(job.key), time.time()))["Idle"]

    assert "allows a keep of at most 10 min" in error(submitter, "keep", duration="1h")
    assert [error(operator, "keep", duration=each)[:3] for each in ("soon", 0, "31d", True)] == ["400"] * 4
    assert notice_of(team.job("notebook")).by == operator.user.username

    previews = (idle.plan_suspension(kube, job.key, "", replace(found, live=each)).preview for each in (False, True))
    assert ["It may be busy" in str(each.row()["effects"]) for each in previews] == [True, False]

    # The suspension is planned first, and written after the keep.
    planned = idle.plan_suspension(kube, job.key, "", found)
    assert "is kept until" in post(submitter, f"{route}/keep", {"reason": "debugging"}).json()["message"]
    with pytest.raises(idle.Refused, match="is kept until"):
        carry_out(lambda: idle.plan_suspension(kube, job.key, "", found), made=planned)
    kept = team.job("notebook")
    assert (notice_of(kept), kept.spec.suspend, 500 < kept_until(kept) - time.time() <= 600) == (None, False, True)
    entry = AuditEntry.objects.get(action="keep", result="done")
    assert (entry.reason, entry.before["idle"]["state"], entry.after["idle"]) == ("debugging", "Warned", None)

    # The keep is previewed first, and confirmed after the suspension.
    digest = operator.get(f"/api/v1/{route}/keep", {"duration": "3d"}).json()["digest"]
    as_the_policy(kube, job, IdleState.SUSPENDED)
    until(lambda: "suspended by its queue's idle policy" in team.job("notebook").status.message)
    assert (
        post(operator, f"{route}/keep", {"duration": "3d", "digest": digest}).json()["message"].endswith("is resumed")
    )
    job = team.running("notebook", epoch=2)

    as_the_policy(kube, job, IdleState.WARNED)
    assert listed_message(jobs.jobs()[0].data).startswith("idle, and will be suspended at")
    resumption = job_changes.plan_resumption(kube, job.key)
    as_the_policy(kube, job, IdleState.SUSPENDED)
    resumption.act("", "")
    assert not team.job("notebook").spec.suspend


def test_keeping_an_array_resumes_the_copies_that_were_suspended_as_idle_and_no_other(live, team, kube):
    live(machines(2))
    array = team.submit("sweep", array={"count": 2})
    until(lambda: team.job("sweep-0") and team.job("sweep-1"))
    first, second = team.running("sweep-0"), team.running("sweep-1")
    as_the_policy(kube, first, IdleState.SUSPENDED)
    jobs = ClusterJobs(kube, team.namespace)
    jobs.suspend(second.key)
    jobs.keep("sweep", "2h")
    assert [team.job(name).spec.suspend for name in ("sweep-0", "sweep-1")] == [False, True]
    assert kept_until(team.job("sweep-1"), team.job(array.name)) > time.time() + 7000


def test_a_submitter_has_no_way_to_a_longer_keep_than_a_queue_allows(login, submitter, live, team):
    live(machines(1))
    body = manifest("kept", suspend=True)
    body["metadata"] |= {"namespace": team.namespace, "annotations": {KEEP_UNTIL: "2999-01-01T00:00:00Z"}}
    refused = post(submitter, "jobs", body)
    assert (refused.status_code, KEEP_UNTIL in refused.json()["error"], team.job("kept")) == (403, True, None)
    assert post(login("operator"), "jobs", body).status_code == 201

    route = f"jobs/{team.namespace}/kept/keep"
    assert "the queue default allows a keep of at most" in post(submitter, route, {"duration": "25h"}).json()["error"]
    shortened = "this shortens its keep, which would have lasted until 2999-01-01 00:00:00 UTC"
    assert post(submitter, route, {"duration": "1h"}).json()["warnings"] == [shortened]
    assert not post(submitter, route, {"duration": "24h"}).json().get("warnings")
