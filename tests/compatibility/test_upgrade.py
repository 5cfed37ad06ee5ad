"""A lab that a release has used is opened by this checkout, with its database, artifacts and custom resources."""

import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest

from controllers.api import names
from controllers.kube.client import Client
from controllers.sdk.gpucloud_artifacts import Store
from tests.support.builders import PATIENT, manifest
from tests.support.releases import gpucloud_in
from tests.support.running import Console
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(600)

FEEDS = (
    *("nodes", "map", "jobs", "queues", "headroom", "summary", "health", "claims", "telemetry", "rings"),
    *("capacity", "usage", "vms", "migrations", "controllers"),
)
WEIGHTS = bytes(range(256)) * 1000
SETTINGS = {**PATIENT, "usage_seconds": 2, "repair": "cordon", "database_url": ""}


@dataclass
class Before:
    """What the release showed just before it was stopped."""

    token: str
    cookie: str
    feeds: dict
    resources: dict
    pods: set
    usage: list
    at: str
    past: dict


def post(console, path, body):
    answer = console.request("POST", f"/api/v1/{path}", body)
    assert answer.status < 300, answer.data


def rows(console, feed):
    return console.feed(feed)["items"]


def phase(console, name):
    return rows(console, "jobs").get(f"default/{name}", {}).get("phase")


def listed(console, path):
    return json.loads(Client.connect(console.ready["kubeconfig"]).read(path))["items"]


def custom_resources(console):
    installed = [each["spec"] for each in listed(console, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions")]
    plurals = [each["names"]["plural"] for each in installed if f"{each['group']}/v1" == names.API_VERSION]
    found = [each for plural in plurals for each in listed(console, f"/apis/{names.API_VERSION}/{plural}")]
    return {(each["kind"], each["metadata"]["name"], each["metadata"]["uid"]): each.get("spec") for each in found}


def running_pods(console):
    pods = listed(console, "/api/v1/namespaces/default/pods")
    return {each["metadata"]["uid"] for each in pods if each["status"]["phase"] == "Running"}


def usage(console):
    return console.request("GET", "/api/v1/usage?by=job").json()["rows"]


def seconds(row):
    return sum(value for key, value in row.items() if key.endswith("Seconds"))


def use(console, directory):
    """A little of everything that leaves something stored."""
    post(console, "queues", {"name": "research", "spec": {"guaranteed": 4}})
    post(console, "nodes/node-1/cordon", {"reason": "fan"})
    post(console, "nodes/node-2/time-slicing", {"replicas": 2})
    post(console, "nodes/node-3/inject", {"fault": "off-bus"})
    until(lambda: rows(console, "nodes")["node-3"]["health"] == "Cordoned", 90)
    until(lambda: any(each["settled"] for each in rows(console, "claims").values()), 90)
    post(console, "jobs", manifest("gang", workers=2, gpus=2, queue="research", gradientBytes=10**9))
    post(console, "jobs", manifest("done", command=["true"]))
    post(console, "jobs", manifest("huge", workers=9, gpus=8))
    (directory / "weights").write_bytes(WEIGHTS)
    Store(console.url, console.token).push(directory / "weights", "default/model")
    until(lambda: (phase(console, "gang"), phase(console, "done")) == ("Running", "Succeeded"), 90)
    until(lambda: rows(console, "jobs")["default/huge"]["explanation"] and sum(map(seconds, usage(console))) > 5, 90)


def past_jobs(console, at):
    return console.request("GET", f"/api/v1/feeds/jobs?at={at}").json().get("items")


@pytest.fixture(scope="module")
def upgrade(release, tmp_path_factory):
    directory = tmp_path_factory.mktemp("upgrade")
    with Console(directory / "state", "--fleet", "5x8", program=gpucloud_in(release), cwd=release, **SETTINGS) as old:
        assert str(release) in old.manage("findstatic", "js/feed.js")
        use(old, directory)
        login = old.request("GET", urlsplit(old.ready["loginUrl"]).path, Authorization="")
        cookie = "; ".join(each.partition(";")[0] for each in login.headers.getlist("Set-Cookie"))

        def recorded():
            at = datetime.fromtimestamp(time.time() - 2, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            past = past_jobs(old, at) or {}
            return past.get("default/gang", {}).get("phase") == "Running" and (at, past)

        moment = until(recorded, 90)
        feeds = {feed: rows(old, feed) for feed in FEEDS}
        before = Before(old.token, cookie, feeds, custom_resources(old), running_pods(old), usage(old), *moment)
    with Console(directory / "state", **SETTINGS) as new:
        yield before, new
    assert "Traceback" not in new.output


def missing_fields(old, new, path):
    """The fields of an old row that the new one lacks. A list is judged by its first item."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from missing_fields(value, new[key], f"{path}.{key}") if key in new else [f"{path}.{key}"]
    elif isinstance(old, list) and isinstance(new, list):
        yield from missing_fields(old[0], new[0], f"{path}[]") if old and new else ()
    elif None not in (old, new) and type(old) is not type(new) and {type(old), type(new)} != {int, float}:
        yield f"{path} is no longer a {type(old).__name__}"


def test_tokens_and_logins_stay_valid(upgrade):
    before, console = upgrade
    assert console.token == before.token
    assert console.request("GET", "/", Authorization="", Cookie=before.cookie).status == 200
    assert console.request("GET", "/", Authorization="").status == 302


def test_custom_resources_are_unchanged(upgrade):
    before, console = upgrade
    assert {kind for kind, _, _ in before.resources} >= {"GpuJob", "GpuQueue", "GpuClaim", "NodeRepair", "FaultLog"}
    assert custom_resources(console) == before.resources


@pytest.mark.parametrize("feed", FEEDS)
def test_a_feed_has_every_field_that_it_had(upgrade, feed):
    before, console = upgrade

    def missing():
        old, new = before.feeds[feed], rows(console, feed)
        if feed == "controllers":  # by the worker's identity, which is new
            old, new = list(old.values()), list(new.values())
        return list(missing_fields(old, new, feed))

    deadline = time.monotonic() + 60  # a few rows come only with the first readings
    until(lambda: not missing() or time.monotonic() > deadline, 90)
    assert missing() == []


def test_history_usage_and_the_record_are_whole(upgrade):
    before, console = upgrade
    history = console.request("GET", "/api/v1/nodes/node-1/history").json()["entries"]
    assert "by operator: fan" in [entry["message"] for entry in history]
    assert past_jobs(console, before.at) == before.past
    assert list(missing_fields(before.usage, usage(console), "usage")) == []
    now = {row["job"]: row for row in usage(console)}
    assert all(seconds(now[row["job"]]) >= seconds(row) - 0.5 for row in before.usage)
    assert sum(map(seconds, before.usage)) > 1


def test_an_artifact_is_pulled_as_it_was_pushed(upgrade, tmp_path):
    _, console = upgrade
    Store(console.url, console.token).pull("default/model", tmp_path / "weights")
    assert (tmp_path / "weights").read_bytes() == WEIGHTS


def test_running_work_is_not_restarted_and_new_work_runs(upgrade):
    before, console = upgrade
    post(console, "jobs", manifest("later", queue="research"))
    until(lambda: phase(console, "later") == "Running", 90)
    assert len(before.pods) == 2
    assert running_pods(console) > before.pods
    assert rows(console, "jobs")["default/gang"]["epoch"] == 1
