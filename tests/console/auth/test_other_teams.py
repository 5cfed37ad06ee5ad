"""What the routes about jobs tell those who may not read a job's log, and how they take text that is no text."""

import json

import msgspec
from msgspec.structs import replace

from controllers.api.gpujob import GPU_JOBS
from controllers.jobs import status as steps
from controllers.jobs.status import AttemptEnd, EndReason
from dashboard.feeds.mirror import Mirror, TableDelta
from dashboard.jobs.rows import job_row
from tests.console.support import post
from tests.support.builders import NOW, admitted, job, manifest


def crashed(job):
    ending = AttemptEnd(EndReason.WORKER_FAILED, "worker 0 exited with code 1", output="s3cret")
    return steps.ended(admitted(job, "a1"), ending, NOW)


def test_why_and_the_current_jobs_quote_a_log_only_to_its_readers(login, team):
    submitted = team.submit("train", maxRestarts=0)
    team.kube.write_status(GPU_JOBS, submitted, crashed(submitted))
    callers = login("submitter", team.namespace), login("submitter", "elsewhere"), login("viewer")
    for path in (f"/api/v1/jobs/{submitted.key}/why", f"/api/v1/jobs/current?namespace={team.namespace}"):
        answers = [each.get(path).text for each in callers]
        assert all("worker 0 exited with code 1" in each for each in answers)
        assert ["s3cret" in each for each in answers] == [True, False, False]


def test_the_feed_of_copies_keeps_a_logs_text_apart_live_and_rewound():
    copy = job("sweep-0")
    row = msgspec.json.encode(job_row(replace(copy, status=crashed(copy))))
    mirror = Mirror("copies")  # a playback fills one of these too
    mirror.apply(TableDelta({copy.key: msgspec.Raw(row)}, [], True))
    assert [b"s3cret" in rows[copy.key] for rows in (mirror.rows, mirror.unredacted)] == [False, True]


def test_characters_that_cannot_be_stored_or_sent_are_refused(submitter, team):
    key = team.submit("train").key
    got = {}
    for text in ("\ud800", "\0"):
        template = {"namespace": team.namespace, "name": "usual", "manifest": manifest()}
        for path, body in (
            (f"jobs/{key}/requeue", {"queue": text}),
            (f"jobs/{key}/requeue", {"priority": 10**30}),
            (f"jobs/{key}/suspend", {"uid": text}),
            ("templates", {**template, "name": text}),
            ("templates", {**template, "manifest": manifest(image=text)}),
        ):
            got[path, json.dumps(body)] = post(submitter, path, body).status_code
    assert {call: status for call, status in got.items() if status not in (400, 409)} == {}
