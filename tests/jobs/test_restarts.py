"""What happens to a gang on the real control plane when a worker, a node or the leader goes."""

import threading

from controllers.jobs.types import epoch_of
from controllers.kube.client import Client
from controllers.kube.connection import Connection
from controllers.kube.errors import Unreachable
from controllers.kube.resources import NODES, PODS
from controllers.lab.kubelets import SILENT
from tests.builders import PATIENT, machines
from tests.waiting import until


def epochs(team, job):
    return [epoch_of(pod) for pod in team.pods(job)]


def test_one_failed_worker_restarts_the_whole_gang_until_its_restarts_are_spent(cluster, team):
    cluster(machines(3))
    job = team.start(workers=3, maxRestarts=1)
    team.end(team.pods(job)[1], 7)
    assert team.running(epoch=2).status.restarts == 1
    until(lambda: epochs(team, job) == [2, 2, 2])

    team.end(team.pods(job)[2], 9)
    status = team.finished().status
    assert (status.phase, status.message, status.restarts) == ("Failed", "worker 2 on a3 exited with code 9", 1)
    until(lambda: [pod.name for pod in team.pods(job)] == ["train-e2-2"])


def test_one_deleted_worker_restarts_the_whole_gang_for_free_and_ahead_of_a_waiting_job(cluster, team, kube):
    cluster(machines(2))
    job = team.start(workers=2, maxRestarts=0)
    team.submit("waiting")
    kube.delete(PODS, team.pods(job)[0])
    status = team.running(epoch=2).status
    assert (status.restarts, status.attempts[0].message) == (0, "worker 0 was deleted")
    assert team.job("waiting").status.epoch == 0
    until(lambda: epochs(team, job) == [2, 2])


def test_a_lone_worker_that_is_deleted_by_force_runs_again(cluster, team, kube):
    cluster(machines(1))
    kube.delete(PODS, *team.pods(team.start()), grace_seconds=0)
    assert team.running(epoch=2).status.restarts == 0


def test_a_dead_node_restarts_the_gang_elsewhere_for_free_and_its_pod_is_not_forced(cluster, controllers, team, kube):
    first = cluster(machines(3))
    job = team.start(workers=2, maxRestarts=0)
    first.stop()
    kube.patch(NODES, "a2", {"metadata": {"annotations": {SILENT: "true"}}})
    controllers(suspect_after=5, dead_after=6)

    job = team.when("train", lambda status: status.phase == "Running" and "a2" not in status.nodes)
    assert (job.status.nodes, job.status.restarts, job.status.attempts[0].reason) == (("a1", "a3"), 0, "NodeLost")
    assert kube.get(PODS, team.key("train-1")).metadata.deletion_grace_period_seconds == 30


def test_a_strangers_pod_of_the_same_name_is_left_alone(cluster, team, kube):
    cluster(machines(2))
    stranger = team.plain_pod("train-1", "a1")
    team.submit(workers=2)
    job = team.running(epoch=2)
    assert (job.status.restarts, job.status.attempts[0].message) == (0, "another pod is already called train-1")
    assert kube.get(PODS, stranger.key) == stranger


class DiesAfterTwoPods(Connection):
    def __init__(self, kubeconfig):
        super().__init__(str(kubeconfig))
        self.left = 2
        self._lock = threading.Lock()

    def request(self, method, path, **options):
        with self._lock:
            if not self.left:
                raise Unreachable("this process is dead")
            self.left -= method == "POST" and path.endswith("/pods")
        return super().request(method, path, **options)


def test_the_next_leader_completes_a_gang_whose_pods_were_half_created(fleet, controllers, plane, team):
    fleet(machines(4))
    first = controllers(Client(DiesAfterTwoPods(plane.kubeconfig)), **PATIENT)
    job = team.submit(workers=4)
    early = until(lambda: len(pods := team.pods(job)) == 2 and {pod.metadata.uid for pod in pods})
    first.stop()

    controllers(start_timeout=600, **PATIENT)
    pods = team.pods(team.running(epoch=1))
    assert len(pods) == 4
    assert early < {pod.metadata.uid for pod in pods}
