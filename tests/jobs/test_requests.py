"""What a job costs the API server. Each of these requests is paid for by every job, so add one only on purpose."""

from collections import Counter

import pytest

from controllers.config import Config
from controllers.kube.client import Client
from controllers.kube.connection import Connection
from controllers.kube.informer import Informer
from controllers.kube.metrics import request_labels
from controllers.kube.resources import EVENTS
from controllers.manager import Manager
from controllers.scheduling import dryrun
from tests.support import rig
from tests.support.builders import PATIENT, machines
from tests.support.waiting import until

LONG = 600  # in place of the seconds for which an answer stays fresh, which a busy machine could outlast


class CountingConnection(Connection):
    def __init__(self, kubeconfig, namespace):
        super().__init__(str(kubeconfig))
        self.sent = []
        self._namespace = namespace

    def request(self, method, path, **options):
        if f"/namespaces/{self._namespace}/" in path:
            verb, resource = request_labels(method, path)
            self.sent.append(f"{'dry-run' if 'dryRun' in (options.get('query') or {}) else verb} {resource}")
        return super().request(method, path, **options)


@pytest.fixture
def sent(plane, fleet, namespace, monkeypatch):
    """The controllers' requests in the test's namespace, as they are made."""
    was_current = Informer.was_current
    monkeypatch.setattr(Informer, "was_current", lambda self, item, _: was_current(self, item, LONG))
    for name in ("FRESH_SECONDS", "PATIENCE_SECONDS"):
        monkeypatch.setattr(dryrun, name, LONG)
    fleet(machines(2, gpus=8))
    connection = CountingConnection(plane.kubeconfig, namespace)
    config = Config(installation_id=rig.INSTALLATION_ID, job_url="http://console/", lease_seconds=16, **PATIENT)
    runtime = Manager(Client(connection), config, lambda _: "token", lambda _: "token")
    runtime.start()
    try:
        until(lambda: runtime.elector.leading and runtime.cluster.namespaces.store.get(namespace))
        until(lambda: runtime.cluster.liveness("a1") == runtime.cluster.liveness("a2") == "Up")
        yield connection.sent
    finally:
        runtime.stop()


def test_a_job_costs_these_requests_and_no_read(sent, team, kube):
    def taken(name, last_event):
        reasons = {"Admitted", last_event}
        until(lambda: reasons <= {each.reason for each in kube.list(EVENTS, team.namespace, about(name))})
        counts = Counter(sent)
        sent.clear()
        return counts.pop("update gpujobs/status"), counts

    # The first job pays for the dry run of its shape, and may be read, as no write has yet shown the cache current.
    team.start("first")
    _, others = taken("first", "Running")
    assert (others["dry-run pods"], others["get gpujobs"] <= 1) == (1, True)

    team.end(*team.pods(team.start("lone")), 0)
    statuses, others = taken("lone", "Succeeded")
    assert others == {"create secrets": 1, "create pods": 1, "create events": 3}
    assert statuses <= 4  # admitted, created, running and succeeded; a quick pod saves the second

    team.start("gang", workers=12)
    created = [each for each in sent if each in ("create pods", "create services")]
    assert created[-2:] == ["create services", "create pods"]  # earlier pods cost the endpoints' controllers nothing
    statuses, others = taken("gang", "Running")
    assert others.pop("patch pods", 0) <= 12  # to let a worker start, which a simulated one does not wait for
    assert others == {
        "create secrets": 1,
        "create services": 1,
        "create pods": 12,
        "create events": 2,
    }
    assert statuses <= 5  # admitted, created, waiting for rank 0's name, addressed and running


def about(name):
    return {"fieldSelector": f"involvedObject.kind=GpuJob,involvedObject.name={name}"}
