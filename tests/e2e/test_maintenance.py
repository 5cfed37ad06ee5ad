import time

import pytest

from controllers.api import names
from controllers.api.maintenance import MAINTENANCE, MAINTENANCES, maintenance_of
from controllers.api.noderepair import NODE_REPAIRS
from controllers.kube.resources import NODES
from controllers.util.times import rfc3339
from tests.e2e.cluster import PATIENCE
from tests.e2e.images import BUSYBOX, PYTHON
from tests.e2e.test_repairs import boot_of, steps_of
from tests.support.waiting import until

BOTH = ["node-1", "node-2"]
# It runs in the host's namespaces, where the tests' shared directory is mounted.
NOTE_THE_BOOT = 'cat /proc/sys/kernel/random/boot_id >>"/mnt/shared/maintained-$GPUCLOUD_NODE"'


def out(kube):
    return [node.name for node in kube.list(NODES) if maintenance_of(node)]


@pytest.fixture
def worker(cluster, kube, controllers):
    """It outlives the test, to return the nodes after a failure. The tests of repairs expect to find no NodeRepair."""
    controllers(repair_image=PYTHON, maintenance_commands=(("note", NOTE_THE_BOOT),))
    yield
    kube.write("DELETE", MAINTENANCES.path(), {})
    kube.write("DELETE", NODE_REPAIRS.path(), {}, {"labelSelector": MAINTENANCE})
    until(lambda: not out(kube) and not kube.list(NODE_REPAIRS, selectors={"labelSelector": MAINTENANCE}), PATIENCE)
    until(lambda: cluster.ready_nodes() == BOTH, PATIENCE)


@pytest.mark.usefixtures("worker")
def test_both_nodes_run_a_command_and_reboot_one_at_a_time_and_a_running_job_restarts_once(cluster, kube, team):
    until(lambda: cluster.ready_nodes() == BOTH, PATIENCE)
    (busy,) = team.start(image=BUSYBOX, maxRestarts=0, checkpointGraceSeconds=2).status.nodes
    (idle,) = set(BOTH) - {busy}
    first_boots = {node: boot_of(kube, node) for node in BOTH}

    # The job has no time limit, so it runs for as long as the deadline allows. This one has come by the second turn.
    spec = {"nodes": BOTH, "deadline": rfc3339(int(time.time()) + 60), "nodeSeconds": 5, "maxUnavailable": 1}
    spec |= {"action": "Command", "command": "note", "thenReboot": True}
    cluster.apply(
        {"apiVersion": names.API_VERSION, "kind": "Maintenance", "metadata": {"name": "kernel"}, "spec": spec}
    )
    order = []

    def ended():
        taken = out(kube)
        order.extend(name for name in taken if name not in order)
        status = kube.get(MAINTENANCES, "kernel").status
        assert len(taken) <= 1, status
        return (status.blocked or status.phase in ("Succeeded", "Stopped", "Refused")) and status

    status = until(ended, PATIENCE)
    assert (status.phase, order, out(kube)) == ("Succeeded", [idle, busy], []), status
    for node in status.nodes:
        turn = kube.get(NODE_REPAIRS, node.repair)
        assert steps_of(turn) == ["Command Passed", "Reboot Passed", "BurnIn Skipped"], turn.status
        assert boot_of(kube, node.name) != first_boots[node.name]
        assert (cluster.shared / f"maintained-{node.name}").read_text() == f"{first_boots[node.name]}\n"

    job = team.running(epoch=2).status
    assert (job.attempts[0].reason, job.restarts, job.nodes) == ("Maintenance", 0, (idle,))
