"""Suspending, resuming and requeueing through the console, and what the feeds say of such jobs and of arrays."""

import pytest

from dashboard.models import AuditEntry
from tests.console.core.test_admin import JOB_LIST, act
from tests.console.support import post
from tests.support.builders import machines
from tests.support.waiting import until

pytestmark = pytest.mark.django_db


def totals(hub):
    return {state: number for state, number in hub.rows("summary")["jobs"].items() if number}


def test_a_job_is_moved_ahead_after_a_preview_of_its_victim_and_jobs_are_suspended_in_bulk(submitter, live, team):
    hub = live(machines(1))
    low, high = team.start("low"), team.submit("high")
    team.submit("last", after=["high"])
    until(lambda: totals(hub) == {"running": 1, "waiting": 1, "held": 1})

    def preview(priority):
        return submitter.get(f"/api/v1/jobs/{high.key}/requeue", {"priority": priority}).json()

    harmless, harmful = preview(-1), preview(5)
    assert f"{high.key} would wait, at position 1 in default" in harmless["effects"][1]
    assert harmful["effects"][1:] == [f"{high.key} would start now.", f"Preempts 1 worker of {low.key}."]
    refused = [
        post(submitter, f"jobs/{high.key}/requeue", body).status_code
        for body in ({"priority": 5, "digest": harmless["digest"]}, {"priority": 5, "uid": "other"}, {"priority": "5"})
    ]
    assert (refused, team.job("high").spec.priority) == ([409, 409, 400], 0)
    agreed = {"priority": 5, "digest": harmful["digest"], "reason": "a deadline"}
    answers = [post(submitter, f"jobs/{high.key}/requeue", agreed, headers={"Idempotency-Key": "k"}) for _ in "12"]
    assert [each.json()["message"] for each in answers] == [f"{high.key} now has the priority 5"] * 2
    entry = AuditEntry.objects.get(result="done")
    assert (entry.action, entry.target, entry.reason) == ("requeue", high.key, "a deadline")
    assert entry.after["priority"] == 5
    team.running("high")

    selected = [f"{job.key} {job.metadata.uid}" for job in (low, high)]
    act(submitter, JOB_LIST, "suspend", selected)
    until(lambda: totals(hub) == {"suspended": 2, "held": 1})
    until(lambda: not any(hub.rows("queues")["default"][each] for each in ("waiting", "blocked", "admitted")))
    assert act(submitter, JOB_LIST, "resume-job", selected[:1]) == [f"{low.key} is resumed."]
    team.running("low", epoch=2)


def test_an_array_is_one_row_one_holder_and_one_colour_in_every_feed(live, team):
    hub = live(machines(2))
    key = team.submit("sweep", array={"count": 10_000}).key
    until(lambda: (row := hub.rows("jobs").get(key)) and row["array"]["running"] == "0-1" and row["explanation"])
    until(
        lambda: (
            [[gpus["held"] for gpus in row["gpus"]] for row in hub.rows("map").values()]
            == [[[[key, "default", 1]]]] * 2
        )
    )
    until(lambda: [hub.rows("queues")["default"][each] for each in ("waiting", "admitted")] == [[key], [key]])
    until(lambda: totals(hub) == {"running": 1})
    assert list(hub.rows("jobs")) == list(hub.rows("arrays")) == [key]
    assert [row["colours"] for row in hub.rows("map").values()] == [{key: hub.rows("jobs")[key]["colour"]}] * 2

    team.submit("behind", priority=-1)
    until(lambda: (places := hub.rows("queues")["default"]["positions"])[1:] and places[0] == 1 and places[1] > 2)

    assert hub.rows("copies")[f"{key}-0"]["arrayIndex"] == 0
    team.end(team.pods(team.running("sweep-0"))[0], 0)
    until(lambda: f"{key}-0" not in hub.rows("copies") and hub.rows("jobs")[key]["array"]["succeeded"] == "0")
