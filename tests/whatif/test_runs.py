"""The routes and the task of a replay, on a recorded past. tests/pages/work/test_what_if.py has a real worker."""

import io
import sys
import time
import zipfile

import pytest
from celery.worker import state as worker_state
from django.test import Client

from controllers.jobs.status import EndReason
from controllers.util.times import rfc3339
from dashboard.models import AuditEntry, WhatIfRun
from dashboard.whatif import api, periods, runs, tasks
from dashboard.whatif.answer import answer
from tests.console.support import person, post
from tests.history.support import Past
from tests.whatif.support import H100, record_shape

pytestmark = pytest.mark.django_db
ROUTE = "/api/v1/what-if"
MORE = {"model": H100, "gpus": 8, "add": 1}


@pytest.fixture
def began():
    """Ten minutes ago, after which two jobs of 100 s took turns on one node."""
    start = int(time.time()) - 600
    record_shape(start, start + 600, q={"guaranteed": 8})
    past = Past(start)
    for name in ("first", "second"):
        past.submit(name, gpus=8, queue="q")
    for name in ("first", "second"):
        past.run(name)
        past.now += 98
        past.end(name, EndReason.SUCCEEDED)
    past.recorder.flush()
    return start


@pytest.fixture
def operator(monkeypatch):
    monkeypatch.setattr(api, "send_task", lambda *_: None)
    browser = Client()
    browser.force_login(person("operator"))
    return browser


def child(monkeypatch, program):
    monkeypatch.setattr(tasks, "COMMAND", (sys.executable, "-S", "-u", "-c", program))
    monkeypatch.setattr(tasks, "REPORT_SECONDS", 0.01)


def test_a_replay_is_audited_and_answers_its_question(began, operator):
    outline = operator.get(f"{ROUTE}/period").json()
    assert outline["from"] == rfc3339(began)
    assert outline["queues"] == [{"name": "q", "guaranteed": 8, "limit": None, "weight": 1}]
    assert outline["nodes"] == [{"model": H100, "gpus": 8, "count": 1}]

    started = post(operator, "what-if", {"last": "1h", "nodes": [MORE]})
    assert (started.status_code, started.json()["state"]) == (202, "Queued")
    entry = AuditEntry.objects.get()
    assert (entry.action, entry.after["nodes"]) == ("start replay", [MORE])
    result = answer(started.json()["id"], lambda *_: None)["result"]
    assert [result[key]["meanWaitSeconds"] for key in ("recorded", "unchanged", "changed")] == [52, 49.5, 0]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"policy": "best"}, 400, "policy: "),
        ({"polcy": "first-free"}, 400, "polcy: is not a field"),
        ({"from": "yesterday"}, 400, "from: 'yesterday' is not a time"),
        ({"from": "2999-01-01"}, 400, "from: the period must begin before"),
        ({"from": "2020-01-01", "last": "1h"}, 400, "last: give either this or from"),
        ({"last": "-1h"}, 400, "last: "),
        ({"from": "2020-01-01", "to": "2020-01-31"}, 409, "the history begins at"),
        ({"last": "1m"}, 409, "no job waited for whole GPUs or ran on them between"),
        ({"queues": [{"name": "nope\0"}]}, 400, "queues: the period has no queue nope"),
        ({"queues": [{"name": "q"}, {"name": "q"}]}, 400, "q is given twice"),
        ({"queues": [{"name": "q", "guaranteed": 9, "limit": 8}]}, 400, "the limit of q must not be less than the 9"),
        ({"queues": [{"name": "q", "weight": 10**30}]}, 400, "the weight of q must be between 1 and"),
        ({"nodes": [{**MORE, "model": "B200"}]}, 400, "the period has no node of 8 x B200"),
        ({"nodes": [{**MORE, "add": -2}]}, 400, "the period has only 1 of"),
        ({"nodes": [{**MORE, "add": -1}]}, 400, "a replay takes 1 to 10,000 nodes"),
        ({"nodes": [{**MORE, "add": 10**30}]}, 400, "a replay takes 1 to 10,000 nodes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_question_is_refused_with_its_cause_and_starts_nothing(began, operator, body, status, cause):
    refused = post(operator, "what-if", body)
    assert (refused.status_code, WhatIfRun.objects.count()) == (status, 0)
    assert cause in refused.json()["error"]


def test_a_period_with_too_many_jobs_is_refused_before_it_is_read(began, operator, monkeypatch):
    monkeypatch.setattr(periods, "MOST_JOBS", 1)
    for refused in (post(operator, "what-if"), operator.get("/api/v1/trace")):
        assert (refused.status_code, "the period has 2 jobs" in refused.json()["error"]) == (413, True)


def test_one_replay_runs_at_a_time_and_a_dead_workers_does_not_block_the_next(began, operator, monkeypatch):
    monkeypatch.setattr(runs, "RUNS_KEPT", 2)
    first = post(operator, "what-if").json()["id"]
    assert f"replay {first}, which" in post(operator, "what-if").json()["error"]
    assert [post(operator, f"what-if/{first}/cancel").status_code for _ in range(2)] == [200, 409]
    post(operator, "what-if")
    WhatIfRun.objects.filter(active=True).update(state="Running", heard_at=time.time() - 61)
    assert post(operator, "what-if").status_code == 202
    listed = operator.get(ROUTE).json()["replays"]
    assert [(each["state"], each["message"][:18]) for each in listed] == [
        ("Queued", ""),
        ("Failed", "its worker stopped"),
    ]
    assert operator.get(f"{ROUTE}/{first}").status_code == 404


@pytest.mark.parametrize(
    ("program", "state", "message"),
    [
        ("""print('{"progress": 0.5}'); print('{"result": {"n": 1}}')""", "Done", ""),
        ("""print('{"problem": "too large"}')""", "Failed", "too large"),
        ("raise SystemExit(9)", "Failed", tasks.FAILED),
    ],
    ids=["result", "problem", "crash"],
)
def test_the_task_stores_the_last_word_of_its_process_once(began, operator, monkeypatch, program, state, message):
    number = post(operator, "what-if").json()["id"]
    child(monkeypatch, program)
    tasks.replay_period(number)
    child(monkeypatch, """print('{"problem": "delivered twice"}')""")
    tasks.replay_period(number)
    found = operator.get(f"{ROUTE}/{number}").json()
    assert (found["state"], found["message"], found["result"]) == (
        state,
        message,
        {"n": 1} if state == "Done" else None,
    )


@pytest.mark.parametrize(
    ("why", "message"), [("cancel", "cancelled it"), ("shutdown", "its worker stopped"), ("time", "it took over")]
)
def test_a_process_that_would_run_on_is_ended(began, operator, monkeypatch, why, message):
    number = post(operator, "what-if").json()["id"]
    child(monkeypatch, """import signal; print('{"progress": 0.5}'); signal.pause()""")
    reports = tasks._reports

    def interrupted(pipe):
        for said in reports(pipe):
            yield said
            if said and why == "cancel":
                post(operator, f"what-if/{number}/cancel")
            elif said:
                monkeypatch.setattr(worker_state, "should_stop", 0)

    monkeypatch.setattr(tasks, "_reports", interrupted)
    monkeypatch.setattr(tasks, "LONGEST_SECONDS", -1 if why == "time" else 60)
    tasks.replay_period(number)
    run = WhatIfRun.objects.get()
    assert message in run.message
    assert (run.active, run.progress) == (None, 0 if why == "time" else 0.5)


def test_the_trace_is_exported_as_json_or_as_a_zip(began, operator):
    found = operator.get("/api/v1/trace", {"from": rfc3339(began + 50), "to": rfc3339(began + 300)}).json()
    assert (found["jobs"], found["nodes"], found["meanWaitSeconds"]) == (2, 1, 26.5)
    assert found["files"]["jobs.csv"].splitlines()[1] == "team/first,team,q,0,0,52,8,1,0,0,,,,no,yes,,a1,no,0"
    archive = zipfile.ZipFile(io.BytesIO(operator.get("/api/v1/trace?format=zip").content))
    assert archive.namelist() == list(found["files"])
