"""The Helm chart, and its service accounts on a real control plane."""

import json
import re
import subprocess
from functools import cache
from pathlib import Path

import yaml

from controllers.api import names
from controllers.kube.client import Client
from controllers.lab.controlplane.tools import fetch
from controllers.lab.simulators.nvidia import gpu_operator

CHART = Path(__file__).parents[2] / "deploy/chart"
HELM = ("kubernetes-helm ==4.2.0",)
LEAST = {"installationId": "tests", "host": "gpus.example", "artifacts": {"claim": "artifacts"}}
EVALUATION = yaml.safe_load((CHART / "evaluation.yaml").read_text())
RIGHTS = {
    "sharing": ["kube-system", gpu_operator.NAMESPACE],
    "teams": True,
    "vms": True,
    "overflow": True,
    "pools": True,
    "repair": True,
    "exec": True,
}
WORKER, WEB = "gpucloud", "gpucloud-web"


def helm(verb, *arguments, values=None, namespace=names.SYSTEM_NAMESPACE, kubeconfig="/dev/null"):
    given = () if values is None else (CHART, "--values", "-")
    argv = [fetch(HELM) / "helm", verb, "gpucloud", *given, "--namespace", namespace, "--kubeconfig", kubeconfig]
    return subprocess.run([*argv, *arguments], input=json.dumps(values), capture_output=True, text=True, check=False)


def render(**values):
    done = helm("template", values={**LEAST, **values})
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.load_all(done.stdout, yaml.CSafeLoader) if each]


def templates_of(manifests):
    """The pod template of each workload, by the workload's name."""
    workloads = (each for each in manifests if "template" in each.get("spec", {}))
    return {each["metadata"]["name"]: each["spec"]["template"] for each in workloads}


def path_of(manifest):
    version, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace")
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    root += f"/namespaces/{namespace}" if namespace else ""
    return f"{root}/{re.sub('y$', 'ie', manifest['kind'].lower())}s/{manifest['metadata']['name']}"


@cache
def grant(plane):
    """With every optional right."""
    for each in render(rights=RIGHTS, agent={"enabled": False}):
        if each["kind"] == "ServiceAccount" or "Role" in each["kind"] or "AdmissionPolicy" in each["kind"]:
            plane.client.write(
                "PATCH", path_of(each), each, {"fieldManager": "tests"}, media="application/apply-patch+yaml"
            )


@cache
def kubeconfig_of(plane, account):
    path = f"/api/v1/namespaces/{names.SYSTEM_NAMESPACE}/serviceaccounts/{account}/token"
    token = json.loads(plane.client.write("POST", path, {"spec": {"expirationSeconds": 86400}}))["status"]["token"]
    config = yaml.safe_load(plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    (kept := plane.directory / f"{account}.kubeconfig").write_text(yaml.safe_dump(config))
    return kept


@cache
def client_of(plane, account):
    return Client.connect(str(kubeconfig_of(plane, account)))
