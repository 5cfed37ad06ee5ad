"""Time-sharing and fair share's memory on the real control plane, through a change of leader."""

import time

from controllers.api.gpuqueue import GPU_QUEUES
from controllers.kube.resources import EVENTS
from controllers.training.reports import ProgressReport
from dashboard.notifications.job_events import events_of
from tests.console.policies import policies
from tests.support.builders import PATIENT, machines
from tests.support.waiting import until

__all__ = ["policies"]


def saved(manager, job, ago):
    report = ProgressReport(0, 1, 0, 0, checkpoint_age_seconds=ago, checkpoint_seconds=0)
    manager.cluster.progress.take(job.key, job.metadata.uid, job.status.epoch, [report], time.monotonic())


def test_long_jobs_give_way_each_at_its_checkpoint_and_a_new_leader_knows_what_they_have_had(
    cluster, controllers, team, kube, policies
):
    policies.queue("default", minRunSeconds=1, timeSharing=True, usageHalfLifeSeconds=60)
    leader = cluster(machines(2))
    first, second = team.start("first"), team.start("second")
    for job in (first, second):
        saved(leader, job, 600)
    short = team.submit("short", workers=2)
    told = team.waiting("short", f"waiting for {first.key} and {second.key} to give way at their next checkpoint")
    assert (told.status.condition("Admitted").reason, told.status.explanation.blocker) == ("AwaitsCheckpoint", "Time")

    saved(leader, first, 0)
    team.waiting("short", f"waiting for {second.key} to give way at its next checkpoint")
    assert team.job("second").status.admitted
    saved(leader, second, 0)
    short = team.running("short")
    message = f"gave way to {short.key}, for time-sharing"
    for job in (team.job("first"), team.job("second")):
        attempt = job.status.attempt
        assert (attempt.reason, attempt.gave_way, attempt.message) == ("Preempted", True, message)
        assert [event.title for event in events_of(job, time.time(), 0)] == [
            f"{job.key} gave way, and waits for its next turn"
        ]
    until(lambda: sum(each.message == message for each in kube.list(EVENTS, team.namespace)) == 2)
    until(lambda: kube.get(GPU_QUEUES, "default").status.past_usage)

    leader.stop()
    leader = controllers(**PATIENT)
    state = leader.scheduler_cache.snapshot(time.time()).state
    assert state.past_usage["default"].average > 0
    assert [each.service.gave_way and each.service.ran >= 1 for each in state.waiting()] == [True, True]
    for pod in team.pods(short):
        team.end(pod, 0)
    assert [team.running(name, epoch=2).status.restarts for name in ("first", "second")] == [0, 0]

    kube.patch(GPU_QUEUES, "default", {"spec": {"usageHalfLifeSeconds": None}})
    until(lambda: kube.get(GPU_QUEUES, "default").status.past_usage is None)
