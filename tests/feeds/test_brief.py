import json

import msgspec
from msgspec.structs import replace

from controllers.api.workload import Explanation
from controllers.jobs import status as steps
from dashboard.feeds.brief import BRIEF_ROWS
from dashboard.feeds.bus import TableDelta
from dashboard.feeds.mirror import Mirror, Subscription
from dashboard.jobs.rows import JobCounter, JobTotals, job_row
from dashboard.scheduling.rows import KEYS_IN_BRIEF
from tests.support.builders import NOW, job, running

DEPTH = BRIEF_ROWS + 100


def waiting(number, position=0):
    workload = job(f"job-{number}", created=NOW + number)
    return replace(workload, status=steps.waiting(workload, "InLine", "waits", NOW, Explanation(position)))


def delta(*workloads, remove=()):
    return TableDelta({each.id: msgspec.Raw(msgspec.json.encode(job_row(each))) for each in workloads}, list(remove))


def test_in_brief_jobs_has_what_runs_what_is_near_the_head_and_the_newest_of_the_rest():
    mirror, sent = Mirror("jobs"), []
    mirror.apply(delta(running("a1"), waiting(0, position=1), *map(waiting, range(1, DEPTH))))
    Subscription(mirror.view("", brief=True), lambda text: sent.append(json.loads(text)))
    newest = {f"team/job-{number}" for number in range(100, DEPTH)}
    assert (set(sent[0]["items"]), sent[0]["omitted"]) == ({"team/train", "team/job-0", *newest}, 99)

    mirror.apply(delta(waiting(1, position=1), waiting(DEPTH), remove=["team/job-0"]))
    assert set(sent[1]["upsert"]) == {"team/job-1", f"team/job-{DEPTH}"}
    assert (sent[1]["remove"], sent[1]["omitted"]) == (["team/job-0", "team/job-100"], 99)

    mirror.apply(delta(remove=["team/job-50"]))
    mirror.freshness = {"stale": True, "problem": "away", "ageSeconds": 3}
    mirror.send_heartbeat()
    assert [(each["type"], each["omitted"], each["problem"]) for each in sent[2:]] == [("heartbeat", 98, "away")]

    whole = json.loads(mirror.view("").snapshot())
    assert (len(whole["items"]), "omitted" in whole) == (DEPTH, False)
    assert list(json.loads(mirror.view("team/job-7", brief=True).snapshot())["items"]) == ["team/job-7"]


def test_in_brief_a_log_is_quoted_only_to_those_who_may_read_it():
    failed = running("a1")
    ending = steps.AttemptEnd(steps.EndReason.WORKER_FAILED, "it failed", output="a secret")
    mirror = Mirror("jobs")
    mirror.apply(delta(replace(failed, status=steps.ended(failed, ending, NOW))))
    view = mirror.view("", brief=True)
    assert ["a secret" in view.snapshot(lambda _, may=may: may) for may in (True, False)] == [True, False]


def test_in_brief_a_queue_has_the_first_keys_and_the_counts_even_as_an_earlier_release_recorded_it():
    keys = [f"team/job-{number}" for number in range(1000)]
    mirror = Mirror("queues")
    mirror.apply(TableDelta({"red": msgspec.Raw(json.dumps({"waiting": keys, "blocked": [], "admitted": keys[:2]}))}))
    row = json.loads(mirror.view("", brief=True).snapshot())["items"]["red"]
    assert (row["waiting"], row["counts"]) == (keys[:KEYS_IN_BRIEF], {"waiting": 1000, "blocked": 0, "admitted": 2})
    assert json.loads(mirror.view("").snapshot())["items"]["red"]["waiting"] == keys


def test_the_totals_follow_each_change_of_a_job():
    counter = JobCounter()
    counter.update({"team/train": job(), "team/a": job("a"), "team/b": job("b", suspend=True)})
    counter.update({"team/train": running("a1"), "team/b": None, "team/never-seen": None})
    assert counter.totals() == JobTotals(waiting=1, running=1)
