"""What workers record, as a replay reads it back."""

import pytest
from msgspec.structs import replace

from controllers.api import names
from controllers.jobs import holds
from controllers.jobs.status import EndReason
from controllers.scheduling.replay.recorded import OPEN, Demand, Period
from dashboard.models import ClusterShape, ForeignPodRecord
from dashboard.whatif import recorder, shapes
from dashboard.whatif.foreign_jobs import foreign_jobs
from dashboard.whatif.own_jobs import own_jobs
from tests.history.support import Past
from tests.support.builders import NOW
from tests.whatif.support import PERIOD, OtherScheduler, record_shape

pytestmark = pytest.mark.django_db


def course(job):
    """When it joined the line, its runs, and when it left."""
    return job.joined - NOW, [(run.start - NOW, run.end - NOW) for run in job.runs], job.left - NOW


def foreign(cluster, period=PERIOD):
    cluster.flush()
    return sorted(foreign_jobs(period, PERIOD.end), key=lambda job: (job.name, job.joined))


def own(past):
    past.recorder.flush()
    return sorted(own_jobs(PERIOD), key=lambda job: (job.name, job.joined))


def test_the_time_for_which_kueue_kept_a_job_suspended_is_its_wait():
    cluster = OtherScheduler()
    cluster.at(10).batch_job("train", "vision", created=10, suspend=True)
    [waiting] = foreign(cluster)
    assert (course(waiting), waiting.demand, waiting.queue) == ((10, [], OPEN), Demand(2, 4), "vision")

    for start, end, pods in ((100, 150, ("a", "b")), (300, 400, ("c", "d"))):
        cluster.at(start).batch_job("train", "vision", created=10, suspend=False)
        for name in pods:
            cluster.create(name, 4, owner="Job train", priority=7)
        cluster.start(*pods)
        cluster.at(end).batch_job("train", "vision", created=10, suspend=True)
        cluster.delete(*pods)
    cluster.at(460).batch_job("train", "vision", created=10, suspend=False, conditions=["Complete"])
    [job] = foreign(cluster)
    assert course(job) == (10, [(100, 150), (300, 400)], 400)
    assert (job.name, job.queue, job.priority, job.demand) == ("team/train", "vision", 7, Demand(2, 4))
    assert [run.preempted for run in job.runs] == [True, False]
    assert course(foreign(cluster, Period(NOW, NOW + 50))[0]) == course(job)


def test_a_job_that_was_deleted_while_kueue_held_it_waited_until_then():
    cluster = OtherScheduler()
    cluster.at(10).batch_job("train", "vision", created=10, suspend=True)
    cluster.at(70).batch_job("train", "vision", created=10, suspend=True, gone=True)
    assert [course(job) for job in foreign(cluster)] == [(10, [], 70)]


def test_pods_are_one_gang_by_their_group_or_owner_and_a_service_is_none():
    cluster = OtherScheduler()
    for n in (0, 1):
        cluster.create(f"g{n}", 2, labels={"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/queue-name": "q"})
        cluster.create(f"m{n}", 1, owner="MPIJob mpi", labels={"kueue.x-k8s.io/local-queue-name": "local"})
        cluster.create(f"s{n}", 1, owner="ReplicaSet serve")
    cluster.create("ours", labels={names.JOB_UID: "x"})
    cluster.create("gated", schedulingGates=[{"name": names.GATE}])
    cluster.create("no-gpu", resource="cpu")
    assert [(job.name, job.queue, job.demand[:2]) for job in foreign(cluster)] == [
        ("team/g", "q", (2, 2)),
        ("team/mpi", "local", (2, 1)),
        ("team/s0", "", (1, 1)),
        ("team/s1", "", (1, 1)),
    ]


def test_pods_that_take_turns_are_not_added_up_and_a_name_that_is_used_again_is_another_job():
    cluster = OtherScheduler()
    for start, name, owner in ((0, "a", "Job steps"), (100, "b", "Job steps"), (500, "c", "Job steps")):
        cluster.at(max(0, start - 1)).create(name, owner=owner)
        cluster.at(start).start(name)
        cluster.at(start + 100).finish(name)
    found = foreign(cluster)
    assert [course(job) for job in found] == [(0, [(0, 200)], 200), (499, [(500, 600)], 600)]
    assert found[0].demand == Demand(1, 8)


def test_shares_and_slices_are_not_whole_gpus():
    cluster = OtherScheduler()
    cluster.create("share", 1)
    cluster.flush()
    cluster.start("share", on="t4")
    cluster.create("slice", 1, resource="nvidia.com/mig-1g.10gb")
    assert [job.demand.gpus for job in foreign(cluster)] == [0, 0]


def test_a_worker_that_lags_or_starts_later_takes_nothing_back(django_assert_num_queries):
    cluster = OtherScheduler()
    cluster.start_worker()
    cluster.create("p")
    _, late = cluster.workers.pop()
    cluster.at(10).start("p")
    cluster.at(20).finish("p")
    cluster.flush()
    late.flush()
    cluster.at(900).start_worker()
    cluster.delete("p")
    [job] = foreign(cluster)
    assert (job.joined - NOW, job.runs[0].start - NOW, job.runs[0].nodes) == (0, 10, ("a1",))
    assert job.left - NOW == 20
    with django_assert_num_queries(0):
        cluster.flush()


def test_a_pod_that_went_while_nobody_watched_ended_when_the_record_did():
    cluster = OtherScheduler()
    for name in ("gone", "stays"):
        cluster.create(name)
    cluster.flush()
    record_shape(NOW, NOW + 200)
    recorder.end_vanished([cluster.pods["stays"].metadata.uid], NOW + 900)
    assert [job.left - NOW for job in foreign(cluster)] == [200, OPEN]


def test_the_record_is_bounded_by_age_and_by_size(monkeypatch):
    cluster = OtherScheduler()
    cluster.create("running")
    for at in (100, 200, 300, 400):
        cluster.create(f"p{at}")
        cluster.at(at).delete(f"p{at}")
    cluster.flush()
    record_shape(NOW, NOW + 900)
    recorder.prune(NOW + 900, NOW + 150)
    assert ForeignPodRecord.objects.count() == 4
    monkeypatch.setattr(recorder, "MOST_RECORDS", 1)
    recorder.prune(NOW + 900, NOW + 150)
    assert {each.name for each in ForeignPodRecord.objects.all()} == {"running", "p400"}
    assert shapes.first_heard() == NOW + 300


def test_a_period_has_the_nodes_and_quotas_that_lasted_longest_and_knows_its_gaps():
    record_shape(NOW, NOW + 100, q={"guaranteed": 1})
    record_shape(NOW + 120, NOW + 900, ("a1", "a2"), q={"guaranteed": 2})
    record_shape(NOW + 5000, NOW + 5100, ("a1", "a2"), q={"guaranteed": 2})
    assert ClusterShape.objects.count() == 3
    found = shapes.shape_during(Period(NOW, NOW + 5100))
    assert ([node.name for node in found.fleet.nodes], found.queues["q"].guaranteed) == (["a1", "a2"], 2)
    assert (found.gpus, found.changed_queues, found.unrecorded_seconds) == ((8, 16), ["q"], 4100)
    assert shapes.shape_during(Period(NOW - 50, NOW - 10)).gpus == (8, 8)

    shapes.prune(NOW + 3 * 86400, NOW - 1)
    assert list(ClusterShape.objects.order_by("minute").values_list("gpus", "since", "until")) == [
        (16, NOW, NOW + 900),
        (16, NOW + 5000, NOW + 5100),
    ]


def test_a_job_that_restarts_is_one_stay_with_its_gang_and_its_queue():
    past = Past()
    past.submit(workers=2, gpus=4, cpu=2, gpuModel="H100", queue="q", priority=3, maxRestarts=1)
    for reason in (EndReason.PREEMPTED, EndReason.WORKER_FAILED, EndReason.SUCCEEDED):
        past.run("train", "a1", "a2")
        past.end(reason=reason)
    past.delete()
    past.submit("cpu", gpus=0)
    past.submit("held", after=["other"])
    past.submit("sweep", array={"count": 3})
    [job] = own(past)
    assert course(job) == (0, [(1, 3), (5, 7), (9, 11)], 11)
    assert [run.preempted for run in job.runs] == [True, False, False]
    assert (job.queue, job.priority, job.demand, job.runs[0].nodes) == (
        "q",
        3,
        Demand(2, 4, 2000, 0, "H100"),
        ("a1", "a2"),
    )


def test_a_job_is_not_waiting_while_it_is_suspended():
    past = Past()

    def suspend(value):
        job = past.jobs["train"]
        past.put(replace(job, spec=replace(job.spec, suspend=value)))
        past.change("train", lambda job: holds.with_holds(job, lambda _: None, past.now))

    past.submit()
    for resumed in (100, 200):
        past.run()
        past.end(reason=EndReason.SUSPENDED)
        suspend(True)
        past.now = NOW + resumed - 1
        suspend(False)
        past.now += 9
    past.delete()
    assert [course(job) for job in own(past)] == [(0, [(1, 3)], 3), (100, [(110, 112)], 112), (200, [], 211)]
