import gc
import json
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings
from xdist.scheduler import LoadFileScheduling

from controllers.api.gpujob import GPU_JOBS
from controllers.config import Config
from controllers.kube.errors import NotFound
from controllers.kube.resources import NAMESPACES
from controllers.lab.controlplane import tools
from controllers.manager import Manager
from tests.support import chart, postgres, rig
from tests.support.proxy import Proxy
from tests.support.running import Console
from tests.support.waiting import until

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


# A test that uses one of these, directly or through another fixture, is marked `integration`.
INTEGRATION_FIXTURES = {
    *("plane", "upgrade", "lab", "untouched", "abroad", "bare"),  # a control plane
    *("browser", "redis_url", "servers", "running_web"),  # Chromium, Redis or the web server
    *("endpoint", "ec2", "provider", "board"),  # a stand-in for an outside service or machine
    *("compiled", "host_compiler"),
}
# The files of each of these packages share one console, so they go to one process together.
SHARING_A_CONSOLE = ("tests/commands/", "tests/pages/fleet/", "tests/pages/work/")


def _scope(nodeid):
    return next(filter(nodeid.startswith, SHARING_A_CONSOLE), None) or nodeid.partition("::")[0]


class _ByFileOrConsole(LoadFileScheduling):
    def _split_scope(self, nodeid):
        return _scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return _ByFileOrConsole(config, log) if config.getvalue("dist") == "loadfile" else None


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="keep every console's database in PostgreSQL")
    parser.addoption("--kubernetes", metavar="VERSION", help="run the control plane of this release")
    parser.addoption("--cases", type=int, default=50, help="how many cases the tests on random clusters try")
    parser.addoption("--first-case", type=int, default=0, help="the seed of the first of them")


def pytest_configure(config):
    gc.set_threshold(50_000)  # at the default of 700, Python keeps walking the objects of thousands of collected tests
    if version := config.getoption("kubernetes"):
        tools.KUBERNETES = tuple(re.sub(r"^(kubernetes\S+) .*", rf"\1 =={version}", each) for each in tools.KUBERNETES)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        if INTEGRATION_FIXTURES.intersection(item.fixturenames).difference(parameters):
            item.add_marker(pytest.mark.integration)
    # Files are handed out in this order. With the slow ones first, no process is left with a long file at the end.
    slow = {_scope(item.nodeid) for item in items if _starts_a_console(item)}
    served = {_scope(item.nodeid) for item in items if item.get_closest_marker("integration")}
    scopes = {scope: at for at, scope in enumerate(dict.fromkeys(_scope(item.nodeid) for item in items))}

    def order(item):
        scope = _scope(item.nodeid)
        return scope not in slow, scope not in served, scopes[scope], bool(item.get_closest_marker("last"))

    items.sort(key=order)


def _starts_a_console(item):
    return (
        item.nodeid.startswith(SHARING_A_CONSOLE) or "browser" in item.fixturenames or hasattr(item.module, "Console")
    )


@pytest.fixture(scope="session", autouse=True)
def _database_server(request):
    if not request.config.getoption("postgres"):
        yield None
        return
    with postgres.Server() as Console.postgres:
        yield Console.postgres


@pytest.fixture(scope="session", autouse=True)
def _no_stored_login(tmp_path_factory):
    """The developer's own `gpuctl login` would lead every test's commands to a real console."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUCLOUD_LOGIN_FILE", str(tmp_path_factory.mktemp("login") / "absent.json"))
        yield


@pytest.fixture(scope="session")
def django_db_modify_db_settings(_database_server):
    if _database_server:
        postgres.use_in_this_process(_database_server)


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("GPUCLOUD_SAMPLES"):
        pytest.skip("GPUCLOUD_SAMPLES does not name a directory of sample data")
    return Path(os.environ["GPUCLOUD_SAMPLES"])


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    # No test looks at the API server's queues or at its counts of objects, and both cost CPU.
    flags = ("--enable-priority-and-fairness=false", "--etcd-count-metric-poll-period=0")
    with rig.control_plane(tmp_path_factory.mktemp("plane"), api_server_flags=flags) as started:
        chart.grant(started)
        yield started


@pytest.fixture(scope="session")
def kube(plane):
    """A client with every right."""
    return plane.client


@pytest.fixture(scope="session")
def kubelets(plane):
    with rig.simulated_kubelets(plane) as started:
        yield started


@pytest.fixture
def namespace(kube):
    name = f"test-{secrets.token_hex(4)}"
    kube.create(NAMESPACES, {"metadata": {"name": name}})
    until(lambda: json.loads(kube.read(f"/api/v1/namespaces/{name}/serviceaccounts"))["items"])
    yield name
    # A job that stayed would wait in the default queue of a later test.
    with suppress(NotFound):
        kube.write("DELETE", GPU_JOBS.path(namespace=name), {})


@pytest.fixture
def fleet(plane, kubelets):
    """`fleet(machines)` makes those the cluster's nodes. Nodes, jobs and pods go when the test ends."""
    yield lambda machines: rig.set_fleet(plane, machines)
    rig.clear(plane.client)


@pytest.fixture
def controllers(plane, fleet):
    """`controllers(**settings)` starts a worker's loops as the chart's account, and waits for its first lists."""
    started = []

    def start(client=None, **settings):
        client = client or chart.client_of(plane, chart.WORKER)
        runtime = Manager(client, Config(**{"installation_id": rig.INSTALLATION_ID, **settings}))
        started.append(runtime)
        runtime.start()
        until(lambda: runtime.cluster.fresh)
        return runtime

    yield start
    for runtime in started:
        runtime.stop()


@pytest.fixture(scope="module")
def proxy(plane):
    with Proxy(plane.ports["api"]) as started:
        yield started
