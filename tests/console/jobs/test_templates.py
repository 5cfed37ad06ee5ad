"""Job templates, through the API and in the submit page."""

import pytest
import yaml

from dashboard.models import AuditEntry, JobTemplate
from dashboard.submit import job_templates
from tests.console.support import post
from tests.support.builders import manifest

pytestmark = pytest.mark.django_db
SUBMIT = "/admin/dashboard/gpujob/add/"


@pytest.fixture
def ada(login):
    return login("submitter", "vision")


def save(browser, name="sweep", namespace="vision", **spec):
    body = {"namespace": namespace, "name": name, "description": "Many trials", "manifest": manifest(**spec)}
    return post(browser, "templates", body)


def test_a_team_saves_changes_and_deletes_a_template_and_each_step_is_audited(ada, login):
    ben, route = login("submitter", "vision"), "templates/vision/sweep"
    assert save(ada, array={"count": 200}).status_code == 201
    assert save(ben).json()["error"] == "name: vision already has a template called sweep"
    found = ben.get(f"/api/v1/{route}").json()
    assert (found["manifest"]["metadata"], found["manifest"]["spec"]["array"]) == ({}, {"count": 200})

    assert post(ben, route, {"manifest": manifest(gpus=8), "version": found["version"]}).status_code == 200
    for stale in (
        post(ada, route, {"manifest": manifest(), "version": 1}),
        post(ada, f"{route}/delete", {"version": 1}),
    ):
        assert (stale.status_code, stale.json()["error"].split()[0]) == (409, ben.user.username)
    [row] = ada.get("/api/v1/templates").json()["templates"]
    assert (row["description"], row["version"], row["savedBy"]) == ("Many trials", 2, ben.user.username)

    assert post(ada, f"{route}/delete").status_code == 200
    assert ada.get(f"/api/v1/{route}").json()["error"] == "vision has no template called sweep; it has none"
    entries = list(AuditEntry.objects.order_by("id"))
    assert [each.action for each in entries] == ["add template", "change template", "delete template"]
    assert (entries[-1].target, entries[-1].before["manifest"]["spec"]["gpus"]) == ("vision/sweep", 8)


def test_another_team_learns_nothing_of_a_template(ada, login):
    save(ada, image="s3cret:1")
    outsider = login("submitter", "speech")
    assert outsider.get("/api/v1/templates").json() == {"templates": []}
    answers = [
        outsider.get("/api/v1/templates?namespace=vision"),
        outsider.get("/api/v1/templates/vision/sweep"),
        outsider.get("/api/v1/templates/vision/none"),
        post(outsider, "templates/vision/sweep", {"manifest": manifest()}),
        post(outsider, "templates/vision/sweep/delete"),
        save(outsider),
    ]
    assert {(each.status_code, each.json()["error"]) for each in answers} == {
        (403, "you have not been granted the namespace vision")
    }
    for browser in (ada, outsider):
        pages = (
            browser.get(SUBMIT, {"template": "vision/sweep"}),
            browser.post(f"{SUBMIT}editor/", {"template": "vision/sweep"}),
        )
        assert ["s3cret" in page.text for page in pages] == [browser is ada] * 2


def test_a_template_past_a_limit_or_with_a_mistake_is_refused(ada, monkeypatch):
    monkeypatch.setattr(job_templates, "MOST_TEMPLATES", 1)
    for answer, status, cause in [
        (save(ada, "My sweep"), 400, "name: must be at most 63 lower-case letters"),
        (save(ada, gpus="many"), 400, "spec.gpus: must be a whole number"),
        (save(ada, gpu=1), 400, "spec.gpu: is not a field of a GpuJob"),
        (save(ada, args=["x" * 70_000]), 413, "64 KiB at most"),
    ]:
        assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.json()
    assert [save(ada, name).status_code for name in ("one", "two")] == [201, 409]
    assert (JobTemplate.objects.get().name, AuditEntry.objects.count()) == ("one", 1)


def test_a_job_that_cannot_be_read_stays_in_its_view_with_what_was_typed(ada):
    def redrawn(**data):
        return ada.post(f"{SUBMIT}editor/", data).json()

    for data, view, shown in [
        ({"manifest": "spec: [half", "view": "form"}, "yaml", ("spec: [half", "not valid YAML")),
        ({"command": "echo 'open", "view": "yaml"}, "form", ("echo &#x27;open", "No closing quotation")),
        ({"memory": "16 gigs", "view": "yaml"}, "form", ('value="16 gigs"', "is not a size")),
        ({"base": "- a", "view": "form"}, "yaml", ("- a", "a manifest is a mapping")),
    ]:
        answer = redrawn(**data)
        assert answer["manifest"] is None
        assert all(each in answer["html"] for each in (f'id="editor" data-view="{view}"', *shown)), data
    assert redrawn(manifest=yaml.safe_dump(manifest()), view="form")["manifest"] == manifest()
