"""A new control plane for each side of a comparison: etcd, kube-apiserver and kube-scheduler, with no kubelets.

Thousands of simulated kubelets would take the cores from what is being measured, so pods are bound and never start.
The controller manager would taint the nodes for their silence. `cluster_of` stops it, and `SavedCluster` runs it
without the controllers that write to nodes.
"""

import json
import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from controllers.api.installation import install
from controllers.kube.client import Client
from controllers.kube.informer import Informer
from controllers.kube.resources import PODS
from controllers.lab.controlplane.components import ControlPlane
from controllers.lab.controlplane.supervision import Supervisor
from controllers.lab.simulators.kubelet.registration import register
from controllers.nvidia.names import GPU_RESOURCE
from tests.support import rig
from tests.support.waiting import until

NAMESPACE = "default"
PATIENCE = 1800
NO_TAINTS = "--disable-admission-plugins=TaintNodesByCondition"
MOST_ALLOCATED = {
    "name": "NodeResourcesFit",
    "args": {
        "scoringStrategy": {
            "type": "MostAllocated",
            "resources": [{"name": name, "weight": 1} for name in ("cpu", "memory", GPU_RESOURCE)],
        }
    },
}


@contextmanager
def cluster_of(machines, plugin_config=None):
    """A client, once kube-scheduler knows every node."""
    with tempfile.TemporaryDirectory() as name:
        supervisor = Supervisor(directory := Path(name))
        try:
            plane = ControlPlane(directory, supervisor, [NO_TAINTS])
            plane.start()
            install(plane.client, rig.INSTALLATION_ID)
            supervisor.stop("kube-controller-manager")
            scheduler = supervisor.stop("kube-scheduler")
            client = Client(plane.client.connection, timeout=120)
            register(client, machines, plane.ports["kubelet"])
            if plugin_config:
                scheduler = replace(scheduler, argv=[*scheduler.argv, f"--config={_config(plane, plugin_config)}"])
            supervisor.start(scheduler)
            _await_scheduler(client)
            yield client
        finally:
            supervisor.stop_all()


class _PlaneWithoutKubelets(ControlPlane):
    def _controller_manager(self, *arguments):
        service = super()._controller_manager(*arguments)
        return replace(service, argv=[*service.argv, "--controllers=-node-lifecycle-controller,-ttl-controller"])


class SavedCluster:
    """A cluster whose nodes are created once in `directory`. Every side of a comparison starts from a copy of it."""

    def __init__(self, directory, machines):
        self._saved, self._live = directory / f"saved-{len(machines)}", directory / "live"
        if not self._saved.exists():
            shutil.rmtree(self._live, ignore_errors=True)
            with self._running() as (plane, supervisor):
                install(plane.client, rig.INSTALLATION_ID)
                supervisor.stop("kube-controller-manager")
                supervisor.stop("kube-scheduler")
                register(plane.client, machines, plane.ports["kubelet"])
            self._live.rename(self._saved)

    @contextmanager
    def copy(self):
        """The copy's ControlPlane, once kube-scheduler knows every node."""
        shutil.rmtree(self._live, ignore_errors=True)
        shutil.copytree(self._saved, self._live)
        with self._running() as (plane, _):
            _await_scheduler(plane.client)
            yield plane

    @contextmanager
    def _running(self):
        supervisor = Supervisor(self._live)
        try:
            plane = _PlaneWithoutKubelets(self._live, supervisor, [NO_TAINTS])
            plane.start()
            yield plane, supervisor
        finally:
            supervisor.stop_all()


@contextmanager
def watching(client, resource):
    informer = Informer(client, resource)
    informer.start()
    try:
        until(lambda: informer.fresh)
        yield informer.store
    finally:
        informer.stop()


def watching_pods(client):
    return watching(client, PODS)


def plain_pod(name, request):
    container = {"name": "main", "image": "gpu-check:1", "resources": {"limits": request}}
    spec = {"containers": [container], "automountServiceAccountToken": False}
    return {"metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec}


def _config(plane, plugin_config):
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 2000, "burst": 4000},
        "profiles": [{"schedulerName": "default-scheduler", "pluginConfig": [plugin_config]}],
    }
    path = plane.directory / "scheduler.json"
    path.write_text(json.dumps(config))
    return path


def _await_scheduler(client):
    """It binds nothing until its caches are full."""
    probe = client.create(PODS, plain_pod("probe", {}))
    until(lambda: client.get(PODS, probe.key).spec.node_name, 300)
    client.delete(PODS, probe, grace_seconds=0)
