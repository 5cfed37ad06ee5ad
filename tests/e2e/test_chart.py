"""Runs first, on a cluster that has nothing of gpucloud's."""

from http.cookies import SimpleCookie
from urllib.parse import urlsplit

import urllib3
import yaml

from controllers.api import names
from controllers.api.gpujob import GPU_JOBS
from controllers.kube.resources import LEASES, PODS
from tests.code.support import tree
from tests.e2e.cluster import PATIENCE, PATIENT
from tests.e2e.images import BUSYBOX, PRODUCT, STORES
from tests.support import chart
from tests.support.laptop import Laptop
from tests.support.rig import INSTALLATION_ID
from tests.support.waiting import until

EVALUATION = yaml.safe_load((chart.CHART / "evaluation.yaml").read_text())
VALUES = {
    **EVALUATION,
    "installationId": INSTALLATION_ID,
    "image": dict(zip(("repository", "tag"), PRODUCT.split(":"), strict=True)),
    "evaluation": {**EVALUATION["evaluation"], "postgresql": {"image": STORES}, "redis": {"image": STORES}},
    "settings": EVALUATION["settings"] | PATIENT,
    "rights": {"exec": True},
}
PARTS = ["agent", "agent", "postgresql", "redis", "web", "worker"]


def helm(cluster, verb, *arguments, values=None):
    waiting = ("--wait", f"--timeout={PATIENCE}s")
    done = chart.helm(verb, *waiting, *arguments, values=values, kubeconfig=cluster.plane.kubeconfig)
    assert done.returncode == 0, done.stderr + cluster.kubectl("get", "pods,events", "--all-namespaces")


def pods(cluster):
    """Those that are not being deleted, each with the name of its part."""
    found = cluster.get(PODS.path(namespace=names.SYSTEM_NAMESPACE))["items"]
    staying = [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]
    return [(pod["metadata"]["name"].split("-")[1], pod) for pod in staying]


def assert_all_ready_and_never_restarted(cluster):
    states = [(part, each) for part, pod in pods(cluster) for each in pod["status"]["containerStatuses"]]
    assert [(part, each["ready"], each["restartCount"]) for part, each in states] == [(part, True, 0) for part in PARTS]


def login_link(cluster):
    command = ["deploy/gpucloud-web", "--", "gpucloud", "login_link"]
    return cluster.kubectl("exec", f"--namespace={names.SYSTEM_NAMESPACE}", *command).strip()


def check_a_laptop(cluster, team, running, home):
    """The chart's own image fetches the code, and its web account has the right to exec."""
    url = f"http://{dict(pods(cluster))['web']['status']['podIP']}:8000"
    laptop, link = Laptop(home, PATIENCE), urlsplit(login_link(cluster))
    laptop.log_in(url, f"{url}{link.path}?{link.query}")
    assert laptop.gpuctl("exec", running.key, "--", "sh", "-c", "echo $GPUCLOUD_JOB")[0] == f"{running.key}\n"
    flags = ("-n", team.namespace, "--code", tree(home / "code", {"words": "from a laptop\n"}), "--image", BUSYBOX)
    assert laptop.gpuctl("run", "try", *flags, "--", "cat", "words")[0] == "from a laptop\n"


class Browser:
    """Logs in as the chart's notes say."""

    def __init__(self, cluster):
        self._cluster, self._cookies = cluster, SimpleCookie()
        link = urlsplit(login_link(cluster))
        assert self.get(f"{link.path}?{link.query}").status == 302

    def get(self, path):
        address = dict(pods(self._cluster))["web"]["status"]["podIP"]
        cookies = "; ".join(f"{name}={each.value}" for name, each in self._cookies.items())
        headers = {"Host": VALUES["host"], "Cookie": cookies}
        response = urllib3.request("GET", f"http://{address}:8000{path}", headers=headers, redirect=False, timeout=300)
        for cookie in response.headers.getlist("Set-Cookie"):
            self._cookies.load(cookie)
        return response

    def phase_of(self, job):
        response = self.get("/api/v1/feeds/jobs")
        assert response.status in (200, 503), response.data
        return response.json().get("items", {}).get(job.key, {}).get("phase")


def test_the_chart_installs_runs_a_job_through_an_upgrade_and_uninstalls(cluster, kube, team, tmp_path):
    for node in ("node-1", "node-2"):
        cluster.add_volume(node)
    helm(cluster, "install", "--create-namespace", values=VALUES)
    assert_all_ready_and_never_restarted(cluster)
    until(lambda: all(kube.find(LEASES, f"{names.SYSTEM_NAMESPACE}/{each.name}") for each in cluster.guests), PATIENCE)

    job, browser = team.start(image=BUSYBOX), Browser(cluster)
    until(lambda: browser.phase_of(job) == "Running", PATIENCE)
    assert browser.get("/").status == 200
    check_a_laptop(cluster, team, job, tmp_path)
    before, (worker,) = dict(pods(cluster)), team.pods(job)

    helm(cluster, "upgrade", values={**VALUES, "settings": {**VALUES["settings"], "repair": "cordon"}})
    assert_all_ready_and_never_restarted(cluster)
    replaced = {
        part for part, pod in dict(pods(cluster)).items() if pod["metadata"]["uid"] != before[part]["metadata"]["uid"]
    }
    assert replaced == {"web", "worker"}
    until(lambda: len(kube.list(PODS, names.SYSTEM_NAMESPACE)) == len(PARTS), PATIENCE)
    later = team.start("later", image=BUSYBOX, command=["sh", "-c", "trap exit TERM; echo hello; sleep 9999 & wait"])
    until(lambda: browser.phase_of(later) == "Running", PATIENCE)  # with the login from before

    # The worker writes the log into the volume, and the web server reads it from there.
    until(lambda: b"hello" in browser.get(f"/api/v1/jobs/{later.key}/logs/text?follow=true").data, PATIENCE)
    kube.delete(GPU_JOBS, later)
    listing = ["exec", f"--namespace={names.SYSTEM_NAMESPACE}", "deploy/gpucloud-web", "--", "ls", "/artifacts"]
    until(lambda: not team.pods(later) and "job-logs" in cluster.kubectl(*listing), PATIENCE)
    assert browser.get(f"/api/v1/jobs/{later.key}/logs").json() == {"log": "hello\n"}

    helm(cluster, "uninstall")
    until(lambda: not kube.list(PODS, names.SYSTEM_NAMESPACE), PATIENCE)
    (still,) = team.pods(team.running())
    assert (still.metadata.uid, still.status.phase) == (worker.metadata.uid, "Running")
    kube.write("DELETE", LEASES.path(namespace=names.SYSTEM_NAMESPACE), {})  # later tests must not wait for the agents
