"""The control plane that tests share, and simulated machines that come and go with each test."""

import threading
from contextlib import contextmanager, suppress

from controllers.api import names
from controllers.api.checklog import CHECK_LOGS
from controllers.api.faultlog import FAULT_LOGS
from controllers.api.gpuclaim import GPU_CLAIMS
from controllers.api.gpugroup import GPU_GROUPS
from controllers.api.gpujob import GPU_JOBS
from controllers.api.healthcheck import CHECK_RUNS, HEALTH_CHECKS
from controllers.api.installation import install
from controllers.api.maintenance import MAINTENANCES
from controllers.api.noderepair import NODE_REPAIRS
from controllers.api.signals import ONLY_SIGNALS, SIGNALS
from controllers.capacity.pools import bootstrap
from controllers.config import Config
from controllers.groups.objects import BATCH_JOBS
from controllers.kube.errors import NotFound
from controllers.kube.resources import CONFIG_MAPS, LEASES, NODES, PODS, SECRETS
from controllers.lab.controlplane.components import ControlPlane
from controllers.lab.controlplane.supervision import Supervisor
from controllers.lab.simulators.cloud.joining import allow_joining
from controllers.lab.simulators.faults.injector import FaultInjector
from controllers.lab.simulators.faults.reimage import new_url, reimage, reimage_server
from controllers.lab.simulators.faults.repairs import create_repair_namespace
from controllers.lab.simulators.kubelet.controller import Kubelets
from controllers.lab.simulators.kubelet.process_runtime import ProcessRuntime
from controllers.lab.simulators.kubelet.registration import SIMULATED_ONLY, register
from controllers.lab.simulators.kubelet.server import kubelet_server
from controllers.lab.simulators.nvidia import gpu_operator, operands
from controllers.lab.simulators.nvidia.controller import NvidiaOperands
from controllers.lab.simulators.nvidia.gpus import gpus_of
from controllers.nvidia.operator import DAEMON_SETS
from tests.support.waiting import until

INSTALLATION_ID = "tests"
LEASE_SECONDS = 8
REPAIR_SECONDS = 0.2
SHARING_SECONDS = 0.1
PLUGIN_CONFIG = Config().device_plugin_config


@contextmanager
def control_plane(directory, supervisor=None, api_server_flags=(), **start):
    supervisor = supervisor or Supervisor(directory)
    try:
        # With no watch cache for ConfigMaps, compacting etcd gives their watches a real 410.
        plane = ControlPlane(directory, supervisor, ["--watch-cache-sizes=configmaps#0", *api_server_flags])
        plane.start(**start)
        install(plane.client, INSTALLATION_ID)
        create_repair_namespace(plane.client)
        gpu_operator.install_operator(plane.client)
        allow_joining(plane.client, plane.server, plane.authority.certificate)
        yield plane
    finally:
        supervisor.stop_all()


@contextmanager
def simulated_kubelets(plane, lease_seconds=LEASE_SECONDS):
    commands = ProcessRuntime(plane.client, plane.directory / "pods", enabled=False)
    kubelets = Kubelets(plane.client, commands, lease_seconds, REPAIR_SECONDS)
    nvidia = NvidiaOperands(plane.client, kubelets, PLUGIN_CONFIG, SHARING_SECONDS)
    kubelets.start()
    nvidia.start()
    try:
        with serving(kubelet_server(kubelets, plane.authority, plane.ports["kubelet"])):
            yield kubelets
    finally:
        nvidia.stop()
        kubelets.stop()


@contextmanager
def fault_injector(plane, kubelets):
    """Meanwhile the machines play the faults that their annotations ask for."""
    injector = FaultInjector(plane.client, kubelets)
    injector.start()
    try:
        yield injector
    finally:
        injector.stop()


@contextmanager
def reimage_webhook(plane):
    """Yields its URL, and the list of every `Request` that it gets, repeats included."""
    url, requests = new_url(), []

    def obey(request):
        requests.append(request)
        reimage(plane.client, request)

    with serving(reimage_server(url, obey)):
        yield url, requests


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


def set_fleet(plane, machines):
    """Returns once the controller manager has lifted its not-ready taints."""
    register(plane.client, machines, plane.ports["kubelet"])
    until(lambda: not any(node.spec.taints for node in plane.client.list(NODES)))


def operate(client, *nodes):
    """Hand these machines to the GPU Operator. Returns once its pods have taken over from their hosts."""
    for name in nodes:
        client.patch(NODES, name, {"metadata": {"labels": {operands.OPERATED: "true"}}})

    def taken_over(name):
        gpus = gpus_of(client.get(NODES, name))
        absent = () if gpus.mig_config else (operands.Operand.MIG_MANAGER,)
        return gpus.stack and gpus.stack.inherited in ((), absent) and not gpus.mig_due

    until(lambda: all(map(taken_over, nodes)))


def tolerate(client, *keys):
    """Let the Operator's DaemonSets tolerate these taints of ours and no others. Call it before `operate`."""
    wanted = operands.tolerations(*keys)
    client.patch(gpu_operator.POLICIES, gpu_operator.POLICY, {"spec": {"daemonsets": {"tolerations": wanted}}})

    def tolerated():
        owned = (each for each in client.list(DAEMON_SETS, selectors=SIMULATED_ONLY) if each.owner)
        return {tuple(one.key for one in each.spec.template.spec.tolerations) for each in owned}

    until(lambda: tolerated() <= {tuple(each["key"] for each in wanted)})


def clear(client):
    """Remove what is cluster-wide or holds GPUs. Everything else stays in its test's namespace."""
    client.write("DELETE", SIGNALS.path(namespace=names.SYSTEM_NAMESPACE), {}, ONLY_SIGNALS)
    for resource in (HEALTH_CHECKS, CHECK_RUNS, CHECK_LOGS, FAULT_LOGS, MAINTENANCES, NODE_REPAIRS, GPU_CLAIMS):
        client.write("DELETE", resource.path(), {})
    for resource in (NODE_REPAIRS, GPU_CLAIMS):
        for each in client.list(resource):
            with suppress(NotFound):
                client.patch(resource, each.name, {"metadata": {"finalizers": None}})
    for resource in (GPU_JOBS, BATCH_JOBS, GPU_GROUPS):
        for work in client.list(resource):
            client.delete(resource, work)
    client.write("DELETE", SECRETS.path(namespace="kube-system"), {}, {"labelSelector": bootstrap.MACHINE})
    for node in client.list(NODES):
        client.delete(NODES, node)
    for operand in client.list(DAEMON_SETS, selectors=SIMULATED_ONLY):
        client.delete(DAEMON_SETS, operand)
    for pod in client.list(PODS):
        client.delete(PODS, pod, grace_seconds=0)
    for lease in client.list(LEASES, names.NODE_LEASE_NAMESPACE):
        client.delete(LEASES, lease)
    _restore_nvidia(client)


def _restore_nvidia(client):
    with suppress(NotFound):
        client.write("DELETE", CONFIG_MAPS.path(PLUGIN_CONFIG), {})
    maps = {each.name: each for each in client.list(CONFIG_MAPS, gpu_operator.NAMESPACE)}
    for name in maps.keys() - {gpu_operator.DEFAULTS, "kube-root-ca.crt"}:
        client.delete(CONFIG_MAPS, maps[name])
    defaults = maps.get(gpu_operator.DEFAULTS)
    if not defaults or defaults.data.get(gpu_operator.FILE) != gpu_operator.usual_mig_configs():
        gpu_operator.publish_mig_configs(client)
    policies = [(each.spec, each.status, each.metadata.annotations) for each in client.list(gpu_operator.POLICIES)]
    if policies != [(gpu_operator.POLICY_SPEC, {"namespace": gpu_operator.NAMESPACE}, {})]:
        client.write("DELETE", gpu_operator.POLICIES.path(), {})
        gpu_operator.install_operator(client)
