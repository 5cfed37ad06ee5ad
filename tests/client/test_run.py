"""What `gpuctl run` calls a job, and what it says of one whose life is scripted."""

import sys

import pytest

from controllers.actions.job_reports import facts_of
from controllers.actions.outcome import Refused
from controllers.cli.following import Follower
from controllers.cli.progress import progress_lines
from controllers.cli.run import choose_name
from controllers.client.results import LogPage
from controllers.kube.clock import format_timestamp
from gpucloud import Conflict, Job, LoginRequired, Unavailable
from tests.support.builders import NOW, job

LONG = "x" * 63


@pytest.mark.parametrize(
    ("name", "ended", "checkpointed", "chosen"),
    [
        ("try", {"other": False, "try-runner": False}, [], "try"),
        ("try", {"try": True, "try-2": False, "retry-run2": False}, [], "try-run2"),
        ("try", {"try": True, "try-run10": True, "try-run9": True}, [], "try-run11"),
        ("try", {}, ["try", "try-run2"], "try-run3"),
        ("try-run2", {"try": True, "try-run2": True, "try-run3": True}, [], "try-run4"),
        (LONG, {LONG: True, f"{LONG[:58]}-run3": True}, [], f"{LONG[:58]}-run4"),
    ],
)
def test_running_again_takes_the_next_name(name, ended, checkpointed, chosen):
    assert choose_name(name, ended, checkpointed) == chosen


@pytest.mark.parametrize("ended", [{"try": False}, {"try": True, "try-run2": False}])
def test_a_name_whose_run_has_not_ended_is_refused(ended):
    with pytest.raises(Refused, match=f"{[*ended][-1]} has not ended"):
        choose_name("try", ended, [])


class Script:
    """Each step is the job's state, what `why` adds to it, and the log pages that are then to be had, by epoch."""

    def __init__(self, *steps):
        self.steps, self.now = list(steps), NOW

    def watch(self, _job):
        return self.advance(0), self.advance

    def advance(self, seconds):
        self.now += seconds
        self.step = self.steps.pop(0) if self.steps else self.step
        row = {"key": "team/try", "uid": "1", "workers": 1, "epoch": 0, "attempts": [], "message": "", **self.step}
        return Job.of({**row, "admitted": row["state"] == "Running"})

    def why(self, _job):
        if "error" in self.step:
            raise self.step["error"]
        return facts_of(job()) | {"message": self.step.get("message"), **self.step.get("why", {})}

    def log_page(self, *_, epoch, **__):
        if "error" in self.step:
            raise self.step["error"]
        if epoch not in self.step.get("logs", {}):
            raise Conflict("no log", 409)
        return LogPage(*self.step["logs"][epoch], False, "1", ())

    def follow(self):
        return Follower(self, sys.stdout, lambda: self.now, self.advance).follow("try")


def waiting(message, starts_in):
    estimate = {"startsAt": format_timestamp(NOW + starts_in), "basis": "a deadline"}
    return {"state": "Waiting", "message": message, "why": estimate}


def test_each_change_is_said_once_and_the_logs_go_on_across_an_outage_and_a_suspension(capsys):
    first = {"epoch": 1, "admittedAt": format_timestamp(NOW + 4)}
    suspended = {**first, "endedAt": format_timestamp(NOW + 6), "reason": "Suspended", "message": "it was suspended"}
    running = {
        "state": "Running",
        "epoch": 1,
        "message": "running on a",
        "attempts": [first],
        "createdAt": format_timestamp(NOW),
    }
    again = {"epoch": 2, "attempts": [suspended, {"epoch": 2, "admittedAt": format_timestamp(NOW + 8)}]}
    script = Script(
        *(waiting("needs 8 GPUs, 2 free", 7200 + drift) for drift in range(3)),
        waiting("needs 8 GPUs, 2 free", 600),
        running,
        {**running, "logs": {1: ("one\n", "a")}},
        *[{**running, "error": Unavailable("cannot reach it", 503)}] * 2,
        *[
            {
                "state": "Suspended",
                "message": "by ada",
                "epoch": 1,
                "attempts": [suspended],
                "logs": {1: ("two\n", None)},
            }
        ]
        * 2,
        {**running, **again, "logs": {2: ("three\n", "b")}},
        {"state": "Succeeded", **again, "logs": {2: ("", "c")}},
        {"state": "Succeeded", **again, "logs": {2: ("four\n", None)}},
    )
    assert script.follow().succeeded
    out, err = capsys.readouterr()
    assert out == "one\ntwo\nthree\nfour\n"
    assert [line.removeprefix("gpuctl: ").partition(" (")[0] for line in err.splitlines()] == [
        "waiting: needs 8 GPUs, 2 free; its start is in about 2 h",
        "waiting: needs 8 GPUs, 2 free; its start is in about 10 min",
        "admitted after 4 s",
        "running on a",
        "cannot reach it; still trying",
        "attempt 1 ended: it was suspended",
        "suspended: by ada",
        "attempt 2 admitted after 2 s",
        "running on a",
        "team/try: Succeeded",
    ]


def crashed(epoch, error):
    cause = {"kind": "Code", "excerpt": f'Traceback:\n  File "train.py"\n{error}'}
    ended = {"endedAt": format_timestamp(NOW), "reason": "WorkerFailed", "summary": "it exited", "cause": cause}
    return {"epoch": epoch, "message": f"it exited: {error}", **ended}


def test_a_traceback_that_went_with_its_pod_is_quoted_and_none_is_shown_twice(capsys):
    attempts = [crashed(1, "KeyError"), crashed(2, "KeyError"), crashed(3, "OSError"), crashed(4, "TypeError")]
    script = Script(
        *[{"state": "Waiting", "epoch": 2, "attempts": attempts[:2]}] * 2,
        {"state": "Waiting", "epoch": 3, "attempts": attempts[:3], "logs": {3: ("", "a")}},
        {"state": "Failed", "epoch": 4, "attempts": attempts, "logs": {3: ("OSError\n", None)}},
    )
    script.follow()
    out, err = capsys.readouterr()
    assert out == "OSError\n"
    assert [line.removeprefix("gpuctl: ") for line in err.splitlines()] == [
        *("from the log of attempt 1:", "  Traceback:", '    File "train.py"', "  KeyError"),
        "attempt 1 ended: The job's code failed: it exited: KeyError",
        "attempt 2 ended: The job's code failed: it exited: KeyError",
        "attempt 3 ended: The job's code failed: it exited: OSError",
        *("from the log of attempt 4:", "  Traceback:", '    File "train.py"', "  TypeError"),
        "team/try: Failed",
    ]


@pytest.mark.parametrize(("newest", "is_told"), [("it exited", True), ("another job's ending", False)])
def test_the_cause_of_a_newer_job_of_the_same_name_is_not_told(capsys, newest, is_told):
    failure = {"reason": "WorkerFailed", "kind": "GpuMemory", "culprit": None, "evidence": [], "excerpt": None}
    why = {"message": newest, "reason": "WorkerFailed", "failure": failure}
    Script({"state": "Failed", "message": "it exited", "why": why}).follow()
    assert ("Out of GPU memory" in capsys.readouterr().err) == is_told


def test_an_array_shows_its_counts_as_they_change_and_says_how_to_retry(capsys):
    states = [("Running", "2 running"), ("Running", "2 running"), ("Running", "1 running"), ("Failed", "1 failed")]
    script = Script(*({"state": state, "message": message, "array": {"count": 2}} for state, message in states))
    assert not script.follow().succeeded
    said = capsys.readouterr().err.splitlines()
    assert said[:3] == ["gpuctl: 2 running", "gpuctl: 1 running", "gpuctl: team/try: Failed: 1 failed"]
    assert said[-1].endswith("`gpuctl retry team/try`")


def test_a_log_that_never_ends_is_given_up_and_an_expired_token_stops_it(capsys):
    assert Script({"state": "Cancelled", "epoch": 1, "logs": {1: ("", "more")}}).follow().state == "Cancelled"
    assert "may lack its last lines" in capsys.readouterr().err
    with pytest.raises(LoginRequired):
        Script({"state": "Waiting", "error": LoginRequired("expired", 401)}).follow()


def test_with_no_terminal_an_upload_says_a_line_every_few_seconds(capsys):
    now = [0]
    advance = progress_lines(lambda: now[0])
    for now[0] in range(12):
        advance("sending", now[0] * 10**6, 12 * 10**6)
    assert capsys.readouterr().err == "gpuctl: sending: 5 MB of 12 MB\ngpuctl: sending: 10 MB of 12 MB\n"
