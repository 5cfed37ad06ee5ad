import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from controllers.api import names
from controllers.api.installation import CHECK_CLASS, CHECK_NAMESPACE, PREEMPTOR_CLASS, RECORD, definitions
from controllers.kube.errors import ApiError
from controllers.kube.objects import KubeObject
from controllers.kube.resources import CONFIG_MAPS, CRDS, NAMESPACES, NODES, PODS, Resource
from controllers.lab.controlplane.components import ControlPlane
from controllers.lab.controlplane.supervision import Supervisor
from controllers.sdk.gpucloud_artifacts import MOST_CHUNK_BYTES
from tests.jobs.fixtures import team
from tests.kube.support import metric_values
from tests.support import chart
from tests.support.builders import PATIENT, machines, manifest
from tests.support.replicas import replicas
from tests.support.waiting import until

__all__ = ["team"]

JOBS = Resource("batch/v1", "jobs", "Job", KubeObject)
MERGE = "application/merge-patch+json"
EVERYTHING = {
    **chart.LEAST,
    # `exec` is also a setting, so leaving `readOnly` would begin a rollout, which cannot end where no pod runs.
    "rights": {**chart.RIGHTS, "sharing": ["kube-system"], "exec": False},
    "ingress": {"enabled": True, "className": "nginx", "tlsSecret": "tls"},
    "agent": {"telemetry": True, "nodeLabels": ["own/gpu"], "resources": {"limits": {"memory": "1Gi"}}},
    "web": {"serviceAccountAnnotations": {"role": "web"}, "podLabels": {"team": "a"}, "podAnnotations": {"note": "b"}},
    "trustedCAs": {"configMap": "authorities"},
    "extraEnv": [{"name": "HTTPS_PROXY", "value": "http://proxy.example"}],
    "extraVolumes": [{"name": "client", "secret": {"secretName": "client"}}],
    "extraVolumeMounts": [{"name": "client", "mountPath": "/client"}],
}


# As GKE has it.
CRITICAL = {
    "scopeName": "PriorityClass",
    "operator": "In",
    "values": ["system-node-critical", "system-cluster-critical"],
}
LIMITED = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "ResourceQuotaConfiguration",
    "limitedResources": [{"resource": "pods", "matchScopes": [CRITICAL]}],
}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A cluster that nothing of ours has touched."""
    directory = tmp_path_factory.mktemp("bare")
    plugins = [{"name": "ResourceQuota", "configuration": LIMITED}]
    admission = {"apiVersion": LIMITED["apiVersion"], "kind": "AdmissionConfiguration", "plugins": plugins}
    (directory / "admission.json").write_text(json.dumps(admission))
    supervisor = Supervisor(directory)
    try:
        plane = ControlPlane(directory, supervisor, [f"--admission-control-config-file={directory}/admission.json"])
        plane.start()
        # The console's own pods must meet the strictest standard. The agent cannot, so this only warns.
        strict = {"pod-security.kubernetes.io/warn": "restricted"}
        plane.client.create(NAMESPACES, {"metadata": {"name": names.SYSTEM_NAMESPACE, "labels": strict}})
        yield plane
    finally:
        supervisor.stop_all()


def pods_of(kube, program):
    return [pod for pod in kube.list(PODS, names.SYSTEM_NAMESPACE) if pod.name.startswith(f"gpucloud-{program}-")]


def test_helm_installs_upgrades_and_uninstalls_it_on_an_empty_cluster(bare):
    kube = bare.client

    def helm(verb, values):
        return chart.helm(verb, "--no-hooks", values=values, kubeconfig=bare.kubeconfig)

    watching = helm("install", {**EVERYTHING, "readOnly": True})
    assert (watching.returncode, "PodSecurity" in watching.stderr, kube.list(CRDS)) == (0, False, []), watching.stderr
    for name, labels in (
        ("gke", {"cloud.google.com/gke-accelerator": "nvidia-l4"}),
        ("own", {"own/gpu": ""}),
        ("cpu", {}),
    ):
        kube.create(NODES, {"metadata": {"name": name, "labels": {"kubernetes.io/os": "linux", **labels}}})
    assert (done := helm("upgrade", EVERYTHING)).returncode == 0, done.stderr
    assert len(kube.list(CRDS)) == len(definitions())
    until(lambda: [len(pods_of(kube, each)) for each in ("web", "worker", "agent")] == [2, 2, 2])
    agent = next(each for each in chart.render() if each["kind"] == "DaemonSet")["spec"]["template"]["spec"]
    without_quota = {"metadata": {"name": "a", "namespace": "default"}, "spec": {**agent, "serviceAccountName": ""}}
    with pytest.raises(ApiError, match="insufficient quota to match these scopes"):
        kube.create(PODS, without_quota, dry_run=True)
    kube.create(JOBS, next(each for each in chart.render(**EVERYTHING) if each["kind"] == "Job"), dry_run=True)

    kube.patch(CONFIG_MAPS, RECORD, {"data": {"note": "kept"}})
    assert "belongs to the installation tests" in helm("upgrade", {**EVERYTHING, "installationId": "other"}).stderr
    assert helm("uninstall", None).returncode == 0
    assert (len(kube.list(CRDS)), kube.get(CONFIG_MAPS, RECORD).data) == (
        len(definitions()),
        {"id": "tests", "note": "kept"},
    )


def test_an_evaluation_migrates_once_its_database_exists_and_keeps_its_secret(bare):
    kube, system = bare.client, f"namespaces/{names.SYSTEM_NAMESPACE}"

    def helm(verb, *arguments):
        values = {**chart.EVALUATION, "installationId": "tests", "agent": {"enabled": False}}
        done = chart.helm(verb, *arguments, values=values, kubeconfig=bare.kubeconfig)
        assert (done.returncode, "PodSecurity" in done.stderr) == (0, False), done.stderr
        return done.stdout

    def secret():
        return json.loads(kube.read(f"/api/v1/{system}/secrets/gpucloud-evaluation"))["data"]

    with ThreadPoolExecutor() as beside:
        installed = beside.submit(helm, "install", "--timeout=90s")
        [migration] = until(lambda: pods_of(kube, "migrate") or (installed.done() and installed.result()), 90)
        made = secret()
        kube.read(f"/apis/apps/v1/{system}/statefulsets/gpucloud-postgresql")
        ended = {"status": {"phase": "Succeeded"}}  # no kubelet is here
        kube.write("PATCH", f"/api/v1/{system}/pods/{migration.name}/status", ended, media=MERGE)
        assert "NOT FOR PRODUCTION" in installed.result()
    assert "helm.sh/hook: pre-install,pre-upgrade" in helm("upgrade", "--dry-run=server")
    helm("upgrade", "--no-hooks")
    assert chart.helm("uninstall", kubeconfig=bare.kubeconfig).returncode == 0
    assert secret() == made


def test_two_web_servers_and_two_workers_share_the_load_on_postgresql(plane, fleet, team, tmp_path):
    fleet(machines(2))
    with replicas(plane, tmp_path, settings={**PATIENT, "RECORD_MB": 1_000_000}) as console:
        assert "no issues" in console.run("check", "--deploy", "--fail-level", "WARNING")
        console.overrides["GPUCLOUD_WORKER_METRICS_TOKEN"] = "scrape-me"
        console.start("web-1", "web-2", "worker-1", "worker-2")

        def duties():
            return sorted((row["leading"], row["publishing"]) for row in console.feed("controllers")["items"].values())

        until(lambda: duties() == [(False, True), (True, False)])
        job = manifest(workers=2)
        job["metadata"]["namespace"] = team.namespace
        assert console.request("POST", "/api/v1/jobs", job).status == 201
        other, token = console.url_of("web-2"), {"Authorization": f"Bearer {console.token}"}
        until(lambda: b'"phase":"Running"' in urllib3.request("GET", f"{other}/api/v1/feeds/jobs", headers=token).data)
        until(lambda: console.request("GET", "/api/v1/timeline").json()["spans"])

        def scrape(worker, token="scrape-me"):
            return urllib3.request(
                "GET", f"{console.url_of(worker)}/metrics", headers={"Authorization": f"Bearer {token}"}
            )

        def figures(worker):
            found = metric_values(scrape(worker).data)
            return (
                found["gpucloud_leader_election_master_status"],
                found['gpucloud_admitted_gpus{queue="default"}'],
                found.get('gpucloud_admitted_workloads_total{queue="default"}'),
            )

        until(lambda: sorted(map(figures, ("worker-1", "worker-2"))) == [(0, 2, None), (1, 2, 1)])
        assert scrape("worker-1", console.token).status == 401
        assert console.request("GET", "/").headers["Location"].startswith("https://")
        assert console.request("GET", "/", **{"X-Forwarded-Proto": "https", "Host": "gpus.example"}).status == 200
    logs = [line for path in tmp_path.glob("logs/w*.log") for line in path.read_text().splitlines()]
    messages = [json.loads(line)["message"] for line in logs if line and "Warm shutdown" not in line]
    assert any("now leads" in each for each in messages)
    assert not any(each.startswith("lock order") for each in messages)


def test_the_read_only_variant_can_write_nothing_and_read_no_secret():
    roles = [each for each in chart.render(readOnly=True, rights=chart.RIGHTS) if "rules" in each]
    rules = [rule for role in roles for rule in role["rules"]]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch"}
    assert not {"secrets", "*"} & {name for rule in rules for name in rule["resources"]}


def test_it_makes_what_install_does_and_its_alerts_are_the_files():
    rendered = chart.render(prometheus={"rules": True, "tokenSecret": "viewer"})
    made = {each["kind"]: each for each in rendered}
    for installed in (PREEMPTOR_CLASS, CHECK_CLASS, CHECK_NAMESPACE):
        assert any(installed.items() <= each.items() for each in rendered)
    assert {"ServiceMonitor", "DaemonSet", "ValidatingAdmissionPolicy"} <= made.keys()
    assert made["PrometheusRule"]["spec"]["groups"][0]["name"] == "gpucloud-health"


def test_the_workers_are_scraped_only_on_request_and_only_they_get_the_token():
    def holders(made):
        pods = chart.templates_of(made).items()
        given = [(name, each) for name, pod in pods for each in pod["spec"]["containers"][0].get("env", ())]
        return {name: each["valueFrom"] for name, each in given if each["name"] == "GPUCLOUD_WORKER_METRICS_TOKEN"}

    plain = chart.render(prometheus={"tokenSecret": "viewer"})
    assert (holders(plain), [each for each in plain if each["kind"] == "PodMonitor"]) == ({}, [])
    made = chart.render(prometheus={"workerTokenSecret": "scrape"})
    secret = {"name": "scrape", "key": "token"}
    assert holders(made) == {"gpucloud-worker": {"secretKeyRef": secret}}
    [monitor] = (each["spec"] for each in made if each["kind"] == "PodMonitor")
    assert monitor["selector"]["matchLabels"] == chart.templates_of(made)["gpucloud-worker"]["metadata"]["labels"]
    assert monitor["podMetricsEndpoints"] == [{"port": "http", "authorization": {"credentials": secret}}]


def test_workers_get_the_artifacts_claim_only_if_they_are_to_collect():
    def collection(**more):
        pods = chart.templates_of(chart.render(artifacts={"bucket": "", "claim": "blobs", **more}))
        specs = [pods[f"gpucloud-{part}"]["spec"] for part in ("web", "worker")]
        mounted = [any("persistentVolumeClaim" in volume for volume in spec["volumes"]) for spec in specs]
        told = [{"name": "GPUCLOUD_COLLECT_ON", "value": "worker"} in spec["containers"][0]["env"] for spec in specs]
        return mounted, told

    assert collection() == ([True, False], [False, False])
    assert collection(collectOnWorkers=True) == ([True, True], [True, True])


def test_workers_that_save_logs_get_the_claim_and_stay_beside_the_web_servers_if_it_is_read_write_once():
    def sharing(**values):
        pods = [chart.templates_of(chart.render(**values))[f"gpucloud-{part}"] for part in ("web", "worker")]
        assert all(any("persistentVolumeClaim" in volume for volume in pod["spec"]["volumes"]) for pod in pods)
        terms = [pod["spec"].get("affinity", {}).get("podAffinity", {}).values() for pod in pods]
        wanted = [term["labelSelector"]["matchLabels"] for each in terms for [term] in each]
        return [labels.items() <= pod["metadata"]["labels"].items() for labels in wanted for pod in pods]

    own = {"bucket": "", "claim": "blobs"}
    assert sharing(**chart.EVALUATION, artifacts={"bucket": "", "claim": ""}) == [True] * 4
    assert sharing(artifacts={**own, "readWriteOnce": True}, settings={"save_logs": "true"}) == [True] * 4
    assert sharing(artifacts=own, settings={"SAVE_LOGS": True}) == []


def test_what_an_operator_adds_reaches_every_pod_that_it_is_for():
    made = chart.render(**EVERYTHING)
    pods = chart.templates_of(made)
    for name in ("gpucloud-web", "gpucloud-worker", "gpucloud-migrate"):
        [container] = pods[name]["spec"]["containers"]
        assert EVERYTHING["extraVolumes"][0] in pods[name]["spec"]["volumes"]
        assert EVERYTHING["extraVolumeMounts"][0] in container["volumeMounts"]
        assert {"HTTPS_PROXY", "SSL_CERT_FILE", "AWS_CA_BUNDLE"} <= {each["name"] for each in container["env"]}
    web = pods["gpucloud-web"]["metadata"]
    assert web == {"labels": {"app.kubernetes.io/name": "gpucloud-web", "team": "a"}, "annotations": {"note": "b"}}
    accounts = {each["metadata"]["name"]: each["metadata"] for each in made if each["kind"] == "ServiceAccount"}
    assert (accounts[chart.WEB]["annotations"], accounts[chart.WORKER]["annotations"]) == ({"role": "web"}, {})
    resources = pods["gpucloud-agent"]["spec"]["containers"][0]["resources"]
    assert resources == {"requests": {"cpu": "20m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}}


def test_no_probe_is_left_with_the_default_timeout_of_one_second():
    pods = chart.templates_of(chart.render(**chart.EVALUATION, probes={"liveness": {"timeoutSeconds": 45}}))
    fields = [each for pod in pods.values() for container in pod["spec"]["containers"] for each in container.items()]
    timeouts = {(name, probe.get("timeoutSeconds")) for name, probe in fields if name.endswith("Probe")}
    assert timeouts == {("startupProbe", 10), ("livenessProbe", 45), ("readinessProbe", 10)}


def test_values_that_are_reused_from_an_older_chart_get_the_defaults_that_they_lack():
    newer = dict.fromkeys(("probes", "evaluation", "migrate", "trustedCAs", "extraEnv"))  # null takes a value away
    assert chart.render(**newer, web={"podAnnotations": None}, https=False) == chart.render(https=False)


def test_the_migration_asks_for_no_sidecar_and_the_ingress_passes_the_largest_chunk():
    made = chart.render(**EVERYTHING)
    assert chart.templates_of(made)["gpucloud-migrate"]["metadata"] == {
        "labels": {"sidecar.istio.io/inject": "false"},
        "annotations": {"linkerd.io/inject": "disabled", "vault.hashicorp.com/agent-inject": "false"},
    }
    [ingress] = (each["metadata"]["annotations"] for each in made if each["kind"] == "Ingress")
    assert ingress == {"nginx.ingress.kubernetes.io/proxy-body-size": f"{MOST_CHUNK_BYTES >> 20}m"}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"host": ""}, "set host"),
        ({"installationId": ""}, "set installationId"),
        ({"artifacts": {}}, "artifacts.bucket"),
    ],
)
def test_a_missing_value_is_named(values, cause):
    assert cause in chart.helm("template", values={**chart.LEAST, **values}).stderr


def test_an_agent_with_telemetry_asks_nvidias_nri_plugin_for_the_driver_by_its_containers_name():
    def agent(**values):
        return chart.templates_of(chart.render(agent=values))["gpucloud-agent"]

    pod = agent(telemetry=True, podAnnotations={"note": "b"})
    key = f"nvidia.cdi.k8s.io/container.{pod['spec']['containers'][0]['name']}"
    assert pod["metadata"]["annotations"] == {key: "management.nvidia.com/gpu=all", "note": "b"}
    assert not agent()["metadata"].get("annotations")
