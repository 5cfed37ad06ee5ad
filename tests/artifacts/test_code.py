"""Who may read and name a job's code, and for how long it is kept."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.utils import timezone

from controllers.actions.outcome import Refused
from controllers.api.installation import Ownership
from controllers.artifacts.names import code_tag
from controllers.jobs.job_tokens import LaunchRefused
from controllers.kube.store import Store
from controllers.sdk.gpucloud_artifacts import MOST_CHUNK_BYTES, digest_of
from dashboard.artifacts import code
from tests.artifacts.support import ROUTES, Push, manifest_of, post, pull, push, refusal
from tests.console.support import person, program
from tests.support.builders import job


def upload(client, content, namespace="team"):
    digest = digest_of(manifest_of(content))
    assert push(client, code_tag(namespace, digest), content).status_code == 200
    return digest


def listed(client, prefix=""):
    return [tag["digest"] for tag in client.get(f"{ROUTES}/tags", {"prefix": prefix}).json()["tags"]]


def test_a_job_reads_its_own_code_and_can_name_only_its_namespaces(operator, admit):
    ann, bob = program(person("submitter", "team")), program(person("submitter", "other"))
    own, older, theirs = upload(ann, b"own"), upload(ann, b"older"), upload(bob, b"theirs", "other")
    worker = admit("a", 1, code=own)
    assert [pull(worker, each) for each in (own, older, theirs)] == [b"own", 404, 404]
    assert [pull(each, own) for each in (ann, bob, program(person("viewer")))] == [b"own", 404, 403]
    assert push(bob, code_tag("team", theirs), b"theirs").status_code == 403
    with pytest.raises(LaunchRefused, match=r"has no code sha256:.* that team may read"):
        admit("b", 1, "borrower", code=theirs)


def test_a_submission_is_refused_without_its_code_or_a_way_to_fetch_it(operator, monkeypatch):
    digest = upload(operator, b"code")
    monkeypatch.delenv("GPUCLOUD_JOB_URL", raising=False)
    code.check_submission("team", "")
    with pytest.raises(Refused, match="GPUCLOUD_JOB_URL is not set"):
        code.check_submission("team", digest)
    monkeypatch.setenv("GPUCLOUD_JOB_URL", "http://console.invalid")
    code.check_submission("team", digest)
    with pytest.raises(Refused, match=r"spec\.code.*upload it again"):
        code.check_submission("other", digest)


def test_a_tag_of_code_never_moves_and_is_listed_only_when_asked_for(operator, admit):
    digest = upload(operator, b"code")
    assert "only the digest in its name" in refusal(push(operator, code_tag("team", digest), b"other"))[1]
    with pytest.raises(LaunchRefused, match="is a tag of code"):
        admit("a", 1, checkpoint={"tag": f"code:{digest}", "takeOver": True})
    mine = push(operator, "team/code:v1", b"mine").json()["after"]["digest"]
    assert (listed(operator), listed(operator, "team/code:")) == ([mine], [digest, mine])


def test_the_console_refuses_code_past_the_limit_by_its_manifest_and_by_any_other_tag(operator, monkeypatch):
    large = Push(operator, "unused")
    large.manifest = f"{digest_of(b'')} {MOST_CHUNK_BYTES}\n".encode() * 65
    large.digest = digest_of(large.manifest)
    large.tag = code_tag("team", large.digest)
    assert refusal(large.begin()) == (413, "the code has 1,090,519,040 bytes, and the limit is 1,073,741,824")
    monkeypatch.setattr(code, "MOST_BYTES", 3)
    digest = push(operator, "team/archive", b"four").json()["after"]["digest"]
    assert code.unusable("team", digest) == "the code has 4 bytes, and the limit is 3"


def test_a_running_job_keeps_its_code_even_if_the_tag_is_removed(operator, admit):
    digest = upload(operator, b"code")
    admit("a", 1, code=digest)
    post(operator, "tags/remove", tag=code_tag("team", digest))
    post(operator, "collect")
    assert pull(admit("a", 2, code=digest), digest) == b"code"


def test_code_lasts_while_a_job_or_its_record_names_it_and_then_expires(operator):
    unused, waiting, brief = (upload(operator, each) for each in (b"unused", b"waiting", b"brief"))
    pushed = push(operator, "team/archive", b"pushed").json()["after"]["digest"]
    model = push(operator, "team/code:v1", b"no code").json()["after"]["digest"]
    jobs = SimpleNamespace(store=Store(), fresh=True)
    keeper = code.CodeKeeper(SimpleNamespace(jobs=jobs, ownership=Ownership.OURS), history_days=30)
    began = timezone.now()

    def left(days):
        keeper.tick(began + timedelta(days=days))
        return set(listed(operator, "team/code:")) - {model}

    for name, digest in {"waiting": waiting, "brief": brief, "pushed": pushed}.items():
        jobs.store.put(job(name, code=digest, suspend=True))
    jobs.store.remove("team/brief")
    assert left(0) == left(6) == {unused, waiting, brief, pushed}
    push(operator, "team/archive", b"moved on")
    assert left(8) == left(30) == {waiting, brief, pushed}
    assert left(100) == {waiting, pushed}
    jobs.store.remove("team/waiting")
    assert left(101) == left(131) == {waiting, pushed}
    jobs.fresh = False
    assert left(200) == {waiting, pushed}
    jobs.fresh = True
    assert left(200) == {pushed}
    post(operator, "collect")
    assert [pull(operator, each) for each in (pushed, model, waiting)] == [b"pushed", b"no code", 404]
