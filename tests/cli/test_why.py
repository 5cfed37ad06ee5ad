import re

import pytest
from msgspec.structs import replace

from controllers.actions.job_reports import UNSEEN, facts_of
from controllers.api.gpugroup import GPU_GROUPS
from controllers.api.workload import Explanation, Preemption, Victim
from controllers.cli.why import lines
from controllers.jobs import status as steps
from controllers.kube.clock import format_timestamp
from tests.support.builders import NOW, job, machines


def told(status):
    return dict(lines(facts_of(replace(job(), status=status)), NOW))


@pytest.fixture
def group(kube, team):
    made = []

    def create(name, source, **spec):
        metadata = {"name": name, "namespace": team.namespace}
        made.append(kube.create(GPU_GROUPS, {"metadata": metadata, "spec": {"source": source, **spec}}))
        return made[-1]

    yield create
    for each in made:
        kube.delete(GPU_GROUPS, each)


def test_why_gives_a_waiting_jobs_blocker_and_estimate_and_a_running_jobs_ring(cluster, gpuctl, team):
    cluster(machines(3))
    team.start("first", workers=2, gradientBytes=14 * 10**9, activeDeadlineSeconds=7200)
    team.submit("second", workers=2)
    team.when("second", lambda status: status.explanation and status.explanation.starts_at)

    waiting = gpuctl("why", "second", "-o", "json").json
    assert waiting.items() >= {"reason": "NoRoom", "message": "needs 2 GPUs, 1 free", "position": 1}.items()
    assert "ask for 1 worker" in waiting["remedy"]
    assert f"the deadline of {team.key('first')}" in waiting["basis"]
    assert re.search(r"Starts +in about", gpuctl("why", "second").out)

    running = gpuctl("why", "first", "-o", "json").json
    assert (running["nodes"], running["position"], running["ring"]["seconds"]) == (["a1", "a2"], None, 0.56)
    assert "0.56 s for 14 GB, modelled (within a, 25 GB/s, assumed)" in gpuctl("why", "first").out


def test_a_job_that_no_scheduler_has_seen_says_so(gpuctl, team):
    team.submit()
    assert gpuctl("why", "train", "-o", "json").json.items() >= {"reason": None, "message": UNSEEN}.items()


def test_a_group_is_found_by_its_own_name_or_by_what_it_stands_for(gpuctl, offline, team, group):
    group("g1", "pod group sweep", requeueable=False)
    for name in ("group:g1", "g1", "sweep"):
        assert offline("why", team.key(name), "-o", "json").json["job"] == team.key("group:g1")
    assert "bare pods, which cannot be requeued" in gpuctl("why", "sweep").out


def test_a_gpujob_comes_before_a_group_and_two_groups_are_not_guessed_between(gpuctl, team, group):
    group("g1", "Job train")
    group("g2", "pod group train")
    result = gpuctl("why", "train")
    assert (result.code, result.out) == (1, "")
    assert "group:g1 (Job train) and group:g2 (pod group train); name one" in result.err
    team.submit("train")
    assert gpuctl("why", "train", "-o", "json").json["job"] == team.key("train")


@pytest.mark.parametrize("name", ["absent", "group:", "Not A Name"])
def test_why_of_nothing_exits_1(gpuctl, team, name):
    result = gpuctl("why", name)
    assert (result.code, result.out, result.err) == (1, "", f"gpuctl: there is no job or group {team.key(name)}\n")


@pytest.mark.parametrize(
    ("starts_at", "text"),
    [
        (format_timestamp(NOW + 600), "in about 10 min ("),
        (format_timestamp(NOW - 5), "any moment now ("),
        (None, "unknown: the basis"),
    ],
)
def test_an_estimate_is_ahead_overdue_or_unknown(starts_at, text):
    shown = told(steps.waiting(job(), "NoRoom", "full", NOW, Explanation(3, "wait", starts_at, "the basis")))
    assert shown["Starts"].startswith(text)
    assert (shown["State"], shown["Queue"], shown["Remedy"]) == ("Pending, NoRoom", "default, position 3", "wait")


def test_a_doubtful_figure_is_warned_of():
    assert "gpuMemory" in dict(lines(facts_of(job(gpuMemory=40)), NOW))["Warning"]


def test_a_preemptor_names_its_victims_and_their_notice():
    preemption = Preemption((Victim("team/a"), Victim("team/b")), grace_seconds=120)
    shown = told(steps.admitted(job(), ("n1",), "n1", NOW, None, preemption))
    assert shown["Preempts"] == "team/a and team/b; notice of up to 120 s, not given yet"


def test_a_job_that_has_failed_gives_the_reason_for_that():
    placed = replace(job(), status=steps.admitted(job(), ("n1",), "n1", NOW))
    shown = told(steps.ended(placed, steps.AttemptEnd(steps.EndReason.DEADLINE, "too late"), NOW))
    assert (shown["State"], shown["Why"]) == ("Failed, DeadlineExceeded", "too late")
