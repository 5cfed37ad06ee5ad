import pytest
from django.test import Client

from controllers.lab.controlplane.redis_server import start_redis
from controllers.lab.controlplane.supervision import Supervisor
from dashboard import celery
from dashboard.core import connections
from dashboard.feeds.bus import Bus
from dashboard.feeds.hub import Hub
from dashboard.feeds.publisher import Publisher
from tests.console.faults import fault_menu
from tests.console.policies import policies
from tests.console.support import person
from tests.jobs.fixtures import team
from tests.support import chart
from tests.support.builders import PATIENT
from tests.support.waiting import until

__all__ = ["fault_menu", "policies", "team"]


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    directory = tmp_path_factory.mktemp("redis")
    supervisor = Supervisor(directory)
    try:
        yield start_redis(directory, supervisor)
    finally:
        supervisor.stop_all()


@pytest.fixture
def bus(redis_url, request):
    return Bus(redis_url, request.node.nodeid)


@pytest.fixture
def hub(bus, monkeypatch):
    started = Hub(bus)
    monkeypatch.setattr(connections, "hub", lambda: started)
    yield started
    started.stop()


@pytest.fixture
def login(db, plane, hub, bus, redis_url, settings, monkeypatch):
    """`login(role, *namespaces)` is a browser of the console in this process, which works on the shared cluster."""
    settings.KUBECONFIG, settings.REDIS_URL = str(chart.kubeconfig_of(plane, chart.WEB)), redis_url
    settings.PREVIEW_SECONDS = 0.05  # no worker takes tasks, and `live` answers before the wait begins
    monkeypatch.setattr(connections, "bus", lambda: bus)
    connections.kube.cache_clear()

    def log_in(role, *namespaces, **options):
        browser = Client(**options)
        browser.user = person(role, *namespaces)
        browser.force_login(browser.user)
        return browser

    yield log_in
    connections.kube.cache_clear()


@pytest.fixture
def live(fleet, controllers, bus, hub, monkeypatch):
    """`live(machines, **settings)` is these nodes with a worker's loops running and its feeds in the hub."""
    publishers = []

    def start(machines, **settings):
        fleet(machines)
        runtime = controllers(**PATIENT, **settings)
        monkeypatch.setattr(celery.WorkerBootstep, "runtime", runtime)
        for task in (celery.preview_job, celery.preview_queue, celery.find_place):
            monkeypatch.setattr(task, "apply_async", lambda arguments, task=task, **_: task.run(*arguments))
        publishers.append(Publisher(runtime, bus))
        publishers[-1].start()
        until(lambda: [row["liveness"] for row in hub.rows("nodes").values()] == ["Up"] * len(machines))
        return hub

    yield start
    for publisher in publishers:
        publisher.stop()


@pytest.fixture
def submitter(login, team):
    return login("submitter", team.namespace)
