import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from controllers.api import names
from controllers.api.gpujob import GPU_JOBS
from controllers.api.installation import install
from controllers.config import Config
from controllers.kube.resources import NAMESPACES, PODS
from controllers.lab.controlplane.ports import free_port
from controllers.lab.simulators.nvidia import gpu_operator
from controllers.manager import Manager
from tests.e2e import cluster as real
from tests.e2e import network
from tests.e2e.images import PYTHON
from tests.support import chart
from tests.support.builders import Team
from tests.support.proxy import Proxy
from tests.support.rig import INSTALLATION_ID
from tests.support.running import Console
from tests.support.waiting import until


def pytest_addoption(parser):
    for name in ("--system-disk", "--image-disk"):
        parser.addoption(name, type=Path, help="as `make test-nodes` built it")


def pytest_ignore_collect(config):
    return None if config.getoption("system_disk", None) else True


@pytest.fixture(scope="session")
def cluster(request, tmp_path_factory):
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    disks = [request.config.getoption(name) for name in ("system_disk", "image_disk")]
    with real.running(tmp_path_factory.mktemp("nodes"), *disks) as started:
        yield started


@pytest.fixture(scope="session")
def plane(cluster):
    return cluster.plane


@pytest.fixture
def team(kube, namespace):
    """Earlier tests' work is removed now, and not when they end, so that Ctrl-C has nothing to wait for."""
    earlier = [each.name for each in kube.list(NAMESPACES) if each.name.startswith("test-") and each.name != namespace]
    for name in earlier:
        kube.write("DELETE", GPU_JOBS.path(namespace=name), {})
        kube.write("DELETE", PODS.path(namespace=name), {})
    until(lambda: not any(kube.list(PODS, name) for name in earlier), real.PATIENCE)
    return Team(kube, namespace, real.PATIENCE)


@pytest.fixture(scope="session")
def installed(plane):
    """What the controllers need of the cluster, without the chart's pods."""
    install(plane.client, INSTALLATION_ID)
    for name in (names.REPAIR_NAMESPACE, gpu_operator.NAMESPACE):
        plane.client.create(NAMESPACES, {"metadata": {"name": name}})
    chart.grant(plane)


@pytest.fixture
def controllers(plane, installed):
    """`controllers(**settings)` runs a worker's loops as the chart's account. On the host, they start at once."""
    with ExitStack() as stack:

        def start(issue_token=None, **settings):
            config = Config(installation_id=INSTALLATION_ID, **real.PATIENT | settings)
            runtime = Manager(chart.client_of(plane, chart.WORKER), config, issue_token)
            runtime.start()
            stack.callback(runtime.stop)
            until(lambda: runtime.cluster.fresh, real.PATIENCE)
            return runtime

        yield start


@pytest.fixture(scope="module")
def console(plane, installed, tmp_path_factory):
    """`gpucloud up` on the host. It listens on loopback, so the guests reach it through a proxy on their bridge."""
    port = free_port()
    with Proxy(port, address=network.HOST) as proxy:
        settings = {"installation_id": INSTALLATION_ID, "exec_namespaces": "*", "code_image": PYTHON, **real.PATIENT}
        settings |= {"allowed_hosts": network.HOST, "job_url": f"http://{network.HOST}:{proxy.port}"}
        state = tmp_path_factory.mktemp("console") / "state"
        with Console(state, "--kubeconfig", plane.kubeconfig, "--port", port, **settings) as running:
            yield running
