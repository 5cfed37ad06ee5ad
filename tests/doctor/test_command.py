"""`gpuctl doctor` on a real API server. What it says to paste is pasted, and must put its finding right."""

import json
import os
import subprocess
from dataclasses import dataclass

import pytest
import yaml

from controllers.api import installation, names
from controllers.doctor import workers
from controllers.kube.connection import Connection
from controllers.kube.resources import CRDS, PODS, SECRETS
from controllers.lab.controlplane import tools
from controllers.lab.fleets import LabMachine
from controllers.lab.simulators.nvidia import gpu_operator
from controllers.nvidia.operator import DAEMON_SETS
from tests.support import chart, rig
from tests.support.waiting import until

ROOT = chart.CHART.parents[1]
NFD = f"{gpu_operator.NAMESPACE}/gpu-operator-node-feature-discovery-worker"
REVIEWS = ("/selfsubjectreviews", "/selfsubjectaccessreviews", "/subjectaccessreviews")
WEBHOOK = "https://reimage.example/hook?key=s3cr3t-0ne"


class Release:
    """The chart's worker, under a name of the test's own so that the other tests keep their rights. It never runs."""

    def __init__(self, plane, name):
        self.plane, self.name = plane, name
        self.values = {"secret": name, "agent": {"enabled": False}, "settings": {}, "rights": {}}
        self._made = set()

    def upgrade(self, values=None, without=()):
        """`without` are resources that an older chart gave no right to."""
        for key, more in (values or {}).items():
            self.values[key] |= more
        manifests = chart.render(**self.values)
        self._apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": names.SYSTEM_NAMESPACE}})
        for each in (each for each in manifests if "Role" in each["kind"]):
            if each["metadata"]["name"] == "gpucloud-worker":
                for part in (each.get("roleRef"), *each.get("subjects", ())):
                    (part or {})["name"] = self.name
                for rule in each.get("rules", ()):
                    rule["resources"] = [kind for kind in rule["resources"] if kind not in without] or ["none"]
                self._apply(each)
        pod = chart.templates_of(manifests)["gpucloud-worker"]
        pod["metadata"]["namespace"] = names.SYSTEM_NAMESPACE
        pod["spec"] |= {"serviceAccountName": self.name, "schedulingGates": [{"name": "tests/never"}]}
        if old := self.plane.client.find(PODS, f"{names.SYSTEM_NAMESPACE}/{self.name}"):
            self.plane.client.delete(PODS, old, grace_seconds=0)
        self._apply({"apiVersion": "v1", "kind": "Pod", **pod})

    def paste(self, snippet):
        if snippet["into"] == "a shell":
            path = f"{tools.fetch(tools.KUBERNETES)}{os.pathsep}{os.environ['PATH']}"
            environment = {**os.environ, "PATH": path, "KUBECONFIG": str(self.plane.kubeconfig)}
            environment["KUBECACHEDIR"] = str(self.plane.directory / "kubectl-cache")
            subprocess.run(["sh", "-ec", snippet["text"]], env=environment, cwd=ROOT, check=True, capture_output=True)
            return
        values = yaml.safe_load(snippet["text"])
        if snippet["into"] == "gpucloud's Helm values":
            self.upgrade(values)
        elif nfd := values.pop("node-feature-discovery", None):  # the Operator's chart passes these to its subchart
            self.plane.client.patch(DAEMON_SETS, NFD, {"spec": {"template": {"spec": nfd["worker"]}}})
        else:  # and these to its ClusterPolicy
            self.plane.client.patch(gpu_operator.POLICIES, gpu_operator.POLICY, {"spec": values})

    def uninstall(self):
        for path in self._made:
            self.plane.client.write("DELETE", path, {"gracePeriodSeconds": 0})

    def _apply(self, manifest):
        manifest["metadata"]["name"] = self.name
        self._made.add(path := chart.path_of(manifest))
        self.plane.client.write(
            "PATCH", path, manifest, {"fieldManager": "tests"}, media="application/apply-patch+yaml"
        )


@pytest.fixture
def release(plane, fleet, namespace):
    installed = Release(plane, namespace)
    yield installed
    installed.uninstall()


@dataclass
class Answer:
    code: int
    report: dict

    @property
    def states(self):
        return {each["name"]: each["state"] for each in self.report["features"]}

    def says(self, text):
        return [each for each in self.report["changes"] if any(text in cause["what"] for cause in each["causes"])]


@pytest.fixture
def doctor(offline, plane):
    def run(*argv, kubeconfig=plane.kubeconfig):
        done = offline("--kubeconfig", kubeconfig, "doctor", "-o", "json", *argv)
        assert done.err == ""
        return Answer(done.code, json.loads(done.out))

    return run


def test_pasting_what_it_says_makes_repairs_work_under_the_operator(kube, fleet, release, doctor):
    fleet([LabMachine("a1", 2), LabMachine("a2", 2)])
    rig.tolerate(kube)
    rig.operate(kube, "a1")
    kube.patch(DAEMON_SETS, NFD, {"spec": {"template": {"spec": {"tolerations": [{"key": "nvidia.com/gpu"}]}}}})
    kube.patch(gpu_operator.POLICIES, gpu_operator.POLICY, {"spec": {"cdi": {"nriPluginEnabled": True}}})
    release.upgrade()
    rungs = ("reset", "reboot", "reimage", "burn-in")

    # The right, two images, two lists of tolerations, and NRI. The API server judges rights from a cache.
    before = until(lambda: (got := doctor(*rungs)).says("NRI plugin") and len(got.report["changes"]) == 6 and got)
    assert (before.code, before.states) == (3, dict.fromkeys(rungs, "blocked"))
    assert before.report["judged"]["rights"] == f"those of the service account gpucloud-system/{release.name}"
    assert not any(each["enabled"] for each in before.report["features"])
    assert {tuple(cause["nodes"]) for each in before.says("not tolerated") for cause in each["causes"]} >= {("a1",)}
    for change in before.report["changes"]:
        release.paste(change["paste"])

    after = until(lambda: (answer := doctor(*rungs)).code == 0 and not answer.report["changes"] and answer)
    assert after.states == dict.fromkeys(rungs, "works")


def test_it_finds_the_rights_and_the_crd_of_an_older_chart_and_what_it_says_to_paste_upgrades_them(
    kube, release, doctor
):
    release.upgrade(without=("checklogs", "pods/eviction"))
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/status"
    kube.edit(CRDS, kube.get(CRDS, "sites.gpucloud.dev"), [{"op": "remove", "path": field}])
    try:
        states = {"installation": "limited", "drain": "blocked"}
        before = until(lambda: (answer := doctor(*states)).states == states and answer.says("Site is older") and answer)
        assert before.says("may not create pods/eviction")
        for change in before.report["changes"]:
            release.paste(change["paste"])
        until(lambda: not doctor("installation", "drain", "checks").says(""))
    finally:
        installation.install(kube, rig.INSTALLATION_ID)


def test_exec_is_judged_by_the_rights_of_the_web_servers(kube, release, doctor, namespace, monkeypatch):
    web = f"{namespace}-web"  # the chart's own has the right everywhere, for other tests
    monkeypatch.setattr(workers, "CHART_WEB_ACCOUNT", f"{names.SYSTEM_NAMESPACE}/{web}")
    release.upgrade({"settings": {"EXEC_NAMESPACES": namespace}})
    before = doctor("exec")
    assert (before.code, before.states) == (3, {"exec": "blocked"})
    assert before.says(f"the web servers may not get or create pods/exec in {namespace}")
    for each in chart.render(**yaml.safe_load(before.report["changes"][0]["paste"]["text"])):
        if each["metadata"].get("namespace") == namespace:
            for subject in each.get("subjects", ()):
                subject["name"] = web
            kube.write("POST", chart.path_of(each).rpartition("/")[0], each)
    until(lambda: doctor("exec").states == {"exec": "works"})


def test_it_only_reads_and_shows_no_secret(kube, plane, fleet, release, offline, monkeypatch):
    fleet([LabMachine("a1", 2)])
    secrets = {"GPUCLOUD_REIMAGE_WEBHOOK": WEBHOOK, "GPUCLOUD_PROMETHEUS_URL": "http://me:s3cr3t-tw0@127.0.0.1:9"}
    metadata = {"namespace": names.SYSTEM_NAMESPACE, "name": release.name}
    secret = kube.create(SECRETS, {"metadata": metadata, "stringData": secrets})
    release.upgrade({"settings": {"REPAIR": "full"}})
    requests, send = [], Connection.request

    def record(connection, method, path, **options):
        if connection is not kube.connection:  # with which the simulated machines write
            requests.append((method, path))
        return send(connection, method, path, **options)

    monkeypatch.setattr(Connection, "request", record)
    monkeypatch.setattr("aiohttp.ClientSession.request", lambda *_, **__: pytest.fail("it used the worker's address"))
    done = offline("--kubeconfig", plane.kubeconfig, "doctor")
    monkeypatch.undo()
    kube.delete(SECRETS, secret)

    assert ("GET", "/api/v1/nodes") in requests
    assert [each for each in requests if each[0] != "GET" and not each[1].endswith(REVIEWS)] == []
    rows = {line.split()[0]: line.split()[1:3] for line in done.out.splitlines() if line[:1].islower()}
    assert (done.code, rows["reimage"], rows["telemetry"]) == (3, ["on", "blocked"], ["on", "unknown"])
    assert "s3cr3t" not in done.out + done.err


def test_with_no_rights_it_says_what_it_may_not_read_and_blames_nothing(kube, plane, release, doctor):
    release._apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": names.SYSTEM_NAMESPACE}})
    answer = doctor(kubeconfig=chart.kubeconfig_of(plane, release.name))
    assert (answer.code, set(answer.states.values()) - {"unused"}) == (4, {"unknown"})
    assert answer.says("may not list nodes")
    assert answer.says("may not create subjectaccessreviews")


def test_the_charts_worker_may_read_all_that_the_doctor_needs(plane, fleet, doctor):
    fleet([LabMachine("a1", 2)])
    answer = doctor("--account", "self", "--set", "repair=full", kubeconfig=chart.kubeconfig_of(plane, chart.WORKER))
    assert answer.says("may not") == []
    assert answer.report["judged"]["settings"] == "this shell's, with your REPAIR"
    assert answer.report["simulatedNodes"] == 1


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["repair"], "'repair' is none of fleet, scheduling, health, repairs"),
        (["--account", "gpucloud"], "neither self nor a service account"),
        (["--set", WEBHOOK], "not a setting"),
        (["--set", "REIMAGE_WEBHOK=s3cr3t"], "did you mean REIMAGE_WEBHOOK?"),
        (["--set", "s3cr3t"], "NAME=VALUE"),
    ],
)
def test_a_bad_command_line_is_refused_without_repeating_a_value(offline, argv, message):
    done = offline("doctor", *argv)
    assert (done.code, message in done.err, "s3cr3t" in done.err) == (2, True, False)
