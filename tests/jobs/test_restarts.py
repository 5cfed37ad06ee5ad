"""What happens to a gang on the real control plane when a worker, a node or the leader goes."""

import threading

import pytest

from controllers.actions import logs
from controllers.api.workload import epoch_of
from controllers.jobs.launch import launch
from controllers.jobs.pods import service_name
from controllers.kube.client import Client
from controllers.kube.connection import Connection
from controllers.kube.errors import Conflict, Unreachable
from controllers.kube.informer import Informer
from controllers.kube.resources import NODES, PODS, SERVICES
from controllers.lab.simulators.kubelet.controller import SILENT
from controllers.lab.simulators.kubelet.pods import STOP_SECONDS
from tests.support.builders import PATIENT, admitted, machines
from tests.support.waiting import until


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
    job = team.start(workers=2)
    assert [pod.name for pod in team.pods(job)] == ["train-0", f"train-1-{job.metadata.uid[:8]}"]
    assert kube.get(PODS, stranger.key) == stranger


def test_a_lone_job_runs_at_its_first_attempt_beside_a_finished_gang_whose_pod_has_its_name(cluster, team, kube):
    cluster(machines(3))
    team.submit("x", workers=3, command=["sh", "-c", "sleep 0"])
    gang = team.finished("x")
    assert team.start("x-2").status.epoch == 1
    assert [pod.name for pod in team.pods(gang)] == ["x-0", "x-1", "x-2"]
    assert b"sleep 0" not in b"".join(
        logs.stream(kube, logs.LoggedJob.of(team.job("x-2")), 0, None, tail=None, follow=False)
    )


def test_a_job_does_not_wait_for_ever_for_the_name_of_a_pod_that_never_goes(fleet, team, kube):
    fleet(machines(2))
    stuck = team.plain_pod("train", "a1")
    team.annotate(stuck, STOP_SECONDS, 600)
    kube.delete(PODS, stuck, grace_seconds=600)
    job = admitted(team.submit(), "a2")
    pods = Informer(kube, PODS)
    with pytest.raises(Conflict):
        launch(kube, pods, job, [0])
    assert launch(kube, pods, job, [0], patient=False) is None
    assert kube.find(PODS, team.key(f"train-{job.metadata.uid[:8]}"))


class DiesAfterTwoPods(Connection):
    def __init__(self, kubeconfig):
        super().__init__(str(kubeconfig))
        self.left = 2
        self._lock = threading.Lock()

    def request(self, method, path, **options):
        with self._lock:
            if not self.left:
                raise Unreachable("this process is dead")
            self.left -= method == "POST" and path.endswith("/pods") and "dryRun" not in options["query"]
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
    assert [each.name for each in team.kube.list(SERVICES, team.namespace)] == [service_name(job)]
