"""What the submit form offers, with only the rights that the chart gives the web server."""

import time

import pytest

from controllers.api import names
from controllers.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS
from controllers.nodes.inventory.storage import PERSISTENT_VOLUME_CLAIMS
from dashboard.history.observations import Observation
from dashboard.history.records import record_of
from tests.console.support import post
from tests.support import chart
from tests.support.builders import Team, manifest
from tests.support.waiting import until

pytestmark = pytest.mark.django_db
CODE = "sha256:" + "c" * 64


def furnish(team, stem):
    """A claim, a ConfigMap, Secrets of each kind, and a job that has used some of them."""

    def create(resource, name, metadata=(), **fields):
        team.kube.create(
            resource, {"metadata": {"namespace": team.namespace, "name": name, **dict(metadata)}, **fields}
        )

    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    create(PERSISTENT_VOLUME_CLAIMS, f"{stem}-data", spec=claim)
    create(CONFIG_MAPS, f"{stem}-settings")
    for name in ("used", "unused"):
        create(SECRETS, f"{stem}-{name}", stringData={"key": "s3cret"})
    create(SECRETS, f"{stem}-registry", type="kubernetes.io/dockerconfigjson", stringData={".dockerconfigjson": "{}"})
    create(SECRETS, "release", type="helm.sh/release.v1")
    create(SECRETS, "job-token", {"labels": {names.JOB_UID: "1"}})
    create(SECRETS, "api-token", {"annotations": {"kubernetes.io/service-account.name": "default"}})
    used = [{"secretRef": {"name": name}} for name in (f"{stem}-used", "job-token", "api-token", "gone")]
    job = team.submit(f"{stem}-job", image=f"{stem}:1", code=CODE, envFrom=used)
    record_of(Observation(job, time.time(), {})).save()


def offered(browser, namespace):
    answer = browser.get(f"/api/v1/namespaces/{namespace}/choices")
    assert "s3cret" not in answer.text
    lists = answer.json()
    values = {name: [option["value"] for option in each["options"]] for name, each in lists.items()}
    return values, {name: each["note"] for name, each in lists.items() if each["note"] and name != "gpuModels"}


def test_a_submitter_is_offered_what_their_namespace_may_use_and_nothing_of_another(submitter, team, kube, policies):
    other = Team(kube, kube.create(NAMESPACES, {"metadata": {"generateName": "other-"}}).name)
    furnish(team, "our")
    furnish(other, "their")
    policies.queue("ours", namespaces=[team.namespace])
    policies.queue("theirs", namespaces=[other.namespace])
    policies.queue("anybodys")

    values, notes = offered(submitter, team.namespace)
    assert values == {
        "queues": ["default", "anybodys", "ours"],
        "gpuModels": [],
        "images": ["our:1"],
        "code": [CODE],
        "jobs": ["our-job"],
        "volumes": ["our-data"],
        "secrets": ["our-used"],
        "pullSecrets": [],
        "configMaps": [],
    }
    assert notes.keys() == {"secrets", "pullSecrets", "configMaps"}
    assert notes["secrets"] == "The console may not list Secrets here. Type a name that is missing."
    assert submitter.get(f"/api/v1/namespaces/{other.namespace}/choices").status_code == 403
    assert [each["value"] for each in submitter.get("/api/v1/namespaces").json()["options"]] == [team.namespace]

    policies.queue("default", namespaces=[other.namespace])
    for each in chart.render(rights={"secretNames": [team.namespace]}):
        if each["metadata"].get("namespace") == team.namespace:
            kube.write("POST", chart.path_of(each).rpartition("/")[0], each)
    until(lambda: not offered(submitter, team.namespace)[1])
    assert offered(submitter, team.namespace)[0] == values | {
        "queues": ["anybodys", "ours"],
        "secrets": ["our-unused", "our-used"],
        "pullSecrets": ["our-registry"],
        "configMaps": ["our-settings"],
    }


def test_an_operator_is_offered_every_namespace(login, team):
    operator = login("operator")
    assert {"default", team.namespace} <= {
        each["value"] for each in operator.get("/api/v1/namespaces").json()["options"]
    }
    assert operator.get("/api/v1/namespaces/No%00/choices").status_code == 400


def test_a_secret_that_would_keep_the_job_from_starting_is_warned_of(submitter, team):
    furnish(team, "our")
    used = [{"secretRef": {"name": name}} for name in ("our-used", "our-usde", "job-token")]
    assert post(submitter, "jobs", manifest(envFrom=used)).json()["warnings"] == [
        f"there is no Secret our-usde in {team.namespace}, and the job cannot start without it",
        "the Secret job-token is a job's token, so the job cannot start",
    ]
