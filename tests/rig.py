"""The control plane that tests share, and simulated machines that come and go with each test."""

import threading
from contextlib import contextmanager

from controllers.groups.objects import BATCH_JOBS
from controllers.groups.types import GPU_GROUPS
from controllers.jobs.types import GPU_JOBS
from controllers.kube import names
from controllers.kube.installation import install
from controllers.kube.resources import LEASES, NODES, PODS
from controllers.lab.controlplane import ControlPlane
from controllers.lab.kubelets import Kubelets
from controllers.lab.logs import log_server
from controllers.lab.processes import Supervisor
from controllers.lab.registration import register
from tests.waiting import until

INSTALLATION_ID = "tests"
LEASE_SECONDS = 8


@contextmanager
def control_plane(directory):
    supervisor = Supervisor(directory)
    try:
        # With no watch cache for ConfigMaps, compacting etcd gives their watches a real 410.
        plane = ControlPlane(directory, supervisor, ["--watch-cache-sizes=configmaps#0"])
        plane.start()
        install(plane.client, INSTALLATION_ID)
        yield plane
    finally:
        supervisor.stop_all()


@contextmanager
def simulated_kubelets(plane, lease_seconds=LEASE_SECONDS):
    kubelets = Kubelets(plane.client, lease_seconds)
    server = log_server(kubelets, plane.authority, plane.ports["kubelet"])
    kubelets.start()
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield kubelets
    finally:
        server.shutdown()
        server.server_close()
        kubelets.stop()


def set_fleet(plane, machines):
    """Returns once the controller manager has lifted its not-ready taints."""
    register(plane.client, machines, plane.ports["kubelet"])
    until(lambda: not any(node.spec.taints for node in plane.client.list(NODES)))


def clear(client):
    """Remove what is cluster-wide or holds GPUs. Everything else stays in its test's namespace."""
    for resource in (GPU_JOBS, BATCH_JOBS, GPU_GROUPS):
        for work in client.list(resource):
            client.delete(resource, work)
    for node in client.list(NODES):
        client.delete(NODES, node)
    for pod in client.list(PODS):
        client.delete(PODS, pod, grace_seconds=0)
    for lease in client.list(LEASES, names.NODE_LEASE_NAMESPACE):
        client.delete(LEASES, lease)
