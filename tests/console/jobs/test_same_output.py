"""A command about jobs prints the same, and exits the same, through the console as through a kubeconfig."""

import json

import pytest

from controllers.api.gpujob import GPU_JOBS
from controllers.cli.adding import COMPLETE
from controllers.code.upload import UploadedCode
from dashboard.artifacts import code
from dashboard.models import AuditEntry
from gpucloud import Client, Forbidden
from tests.cli.conftest import offline
from tests.client.support import use_token_of
from tests.console.support import person
from tests.support.builders import PATIENT, machines, manifest
from tests.support.waiting import until

__all__ = ["offline"]
pytestmark = pytest.mark.django_db

# The status that each line exits with, and the line.
READING = [
    *(
        "0 jobs",
        "0 jobs -A",
        "0 why failed",
        "0 why huge",
        "0 why running",
        "0 why sweep",
        "1 why absent",
        "0 suspend running --dry-run",
    ),
    *("0 get failed --manifest", "0 get sweep", "1 wait failed", "0 get failed"),
    *(
        "0 logs failed",
        "0 logs failed --all",
        "1 logs huge",
        "1 logs sweep",
        "1 follow failed",
        "1 logs failed --rank 9",
        "1 logs failed --epoch 9",
    ),
    *("0 why sweep --index 0", "1 why sweep --index 2", "1 why sweep --index 3", "1 cancel failed --index 0"),
]
ACTING = [
    *("0 submit a --image x --memory 512m -- true", "1 submit a --image x", "1 submit B --image x"),
    *("1 submit b --image x --memory lots", "0 rerun a", "0 rerun a --name c", "0 requeue a --priority 5"),
    *("0 suspend a", "0 resume-job a", "1 retry a", "1 suspend absent"),
    *("0 cancel a", "0 cancel a-run2", "0 cancel c", "1 cancel a"),
]


def reading(team, fleet, controllers):
    fleet(machines(2))
    controllers(**PATIENT)
    team.end(team.pods(team.start("failed", maxRestarts=0))[0], 3)
    team.finished("failed")
    team.start("running")
    team.submit("sweep", array={"count": 3, "parallelism": 1})
    until(lambda: (copy := team.job("sweep-0")) and copy.status.phase == "Running")
    team.when("sweep", lambda status: "1 running, 2 waiting; its parallelism" in status.message)
    team.submit("huge", gpus=64)
    team.when("huge", lambda status: status.explanation)
    return READING


def acting(*_):
    return ACTING


@pytest.mark.parametrize("scenario", [reading, acting])
def test_both_ways_give_the_same_output_and_status(
    scenario, team, fleet, controllers, plane, submitter, offline, monkeypatch
):
    lines = scenario(team, fleet, controllers)
    use_token_of(submitter.user, monkeypatch)

    def transcript(*way):
        said = {}
        for number, line in enumerate(lines):
            status, *words = line.split()
            result = offline("-n", team.namespace, *way, *words)
            assert result.code == int(status), (line, result)
            out = result.out
            if words[0] == "get" and "--manifest" not in words and "json" in way:  # the console adds its history
                out = {key: json.loads(out)[key] for key in ("key", "state", "message", "array", "manifest")}
            said[number, line] = (out, result.err)
        return said

    for style in ("table", "json"):
        assert transcript("-o", style) == transcript("-o", style, "--kubeconfig", plane.kubeconfig)

    if scenario is acting:
        done = AuditEntry.objects.filter(result="done", via="token ci").values_list("action", flat=True)
        assert set(done) == {"submit", "rerun", "requeue", "suspend", "resume job", "cancel"}
        assert team.kube.list(GPU_JOBS, team.namespace) == []
        return
    table = offline("jobs").out.splitlines()
    assert [row.split()[1] for row in table] == ["NAME", "failed", "huge", "running", "sweep"]
    assert "3 copies: 1 running, 2 waiting" in table[-1]
    assert offline(COMPLETE, "logs", f"{team.namespace}/s").out == f"{team.namespace}/sweep\n"


@pytest.mark.usefixtures("submitter")  # which connects the console to the cluster
def test_a_template_is_submitted_in_its_namespace_with_flags_and_fresh_code(team, offline, monkeypatch, tmp_path):
    gone, fresh = (f"sha256:{digit * 64}" for digit in "01")
    monkeypatch.setattr(code, "check_submission", lambda _, digest: checked.append(digest))
    monkeypatch.setattr(Client, "upload_code", lambda *_, **__: UploadedCode(fresh, 1, 1, 1))
    use_token_of(person("operator"), monkeypatch)
    checked, saved = [], manifest(code=gone, env=[{"name": "LR", "value": "1"}, {"name": "SEED", "value": "7"}])
    Client().api.post("/templates", {"namespace": team.namespace, "name": "sweep", "manifest": saved})
    done = offline("submit", "try", "--template", f"{team.namespace}/sweep", "--env", "LR=2", "--code", tmp_path)
    assert (done.code, done.out) == (0, f"{team.namespace}/try is submitted\n"), done
    spec = team.job("try").spec
    assert (spec.image, spec.code, gone in checked) == (saved["spec"]["image"], fresh, False)
    assert [(each.name, each.value) for each in spec.env] == [("LR", "2"), ("SEED", "7")]


def test_retry_runs_an_arrays_failed_indexes_again_both_ways(team, plane, submitter, offline, monkeypatch):
    use_token_of(submitter.user, monkeypatch)
    for name, way in (("a", ()), ("b", ("--kubeconfig", plane.kubeconfig))):
        path = f"{GPU_JOBS.path(team.submit(name, array={'count': 3}).key)}/status"
        status = {"phase": "Failed", "array": {"succeeded": "0,2", "failed": "1"}}
        team.kube.write("PATCH", path, {"status": status}, media="application/merge-patch+json")
        done = offline("-n", team.namespace, *way, "retry", name)
        assert (done.code, done.out) == (0, f"{team.namespace}/{name} is retrying index 1\n"), done
        assert team.job(name).spec.array.retry == 1


def test_another_teams_submitter_is_told_why_a_job_failed_without_the_text_of_its_log(team, login, monkeypatch):
    attempt = {"epoch": 1, "endedAt": "2026-01-01T00:00:00Z", "reason": "WorkerFailed", "summary": "it exited"}
    attempt |= {"message": "it exited: s3cret", "cause": {"kind": "Code", "excerpt": "s3cret"}}
    status = {"phase": "Failed", "epoch": 1, "message": attempt["message"], "attempts": [attempt]}
    path = f"{GPU_JOBS.path(team.submit().key)}/status"
    team.kube.write("PATCH", path, {"status": status}, media="application/merge-patch+json")
    for granted, reads in ((team.namespace, True), ("elsewhere", False)):
        use_token_of(person("submitter", granted), monkeypatch)
        client = Client(namespace=team.namespace)
        for said in (str(client.why("train")), str(client.jobs()[0].data)):
            assert ("it exited" in said, "s3cret" in said) == (True, reads)
    with pytest.raises(Forbidden):
        client.suspend("train")
