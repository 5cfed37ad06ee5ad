"""A whole worker forgets a job, pod, node or repair that has left the cluster."""

import time
from contextlib import suppress
from itertools import count

from controllers.api.gpujob import GPU_JOBS
from controllers.api.signal_kinds import SignalKind
from controllers.api.signals import Signal
from controllers.health.raising import raise_signal
from controllers.kube.resources import PODS
from controllers.nvidia.names import GPU_RESOURCE
from dashboard.feeds.builders import FeedSet
from tests.support import rig
from tests.support.builders import PATIENT, Team, machines
from tests.support.footprint import keepers_of
from tests.support.waiting import until

GONE = "bygone"  # in every name
# What may outlive its object, because something else bounds it.
BOUNDED = {
    "EventRecorder._written",  # CACHE_SIZE entries
    *("WorkQueue._due", "WorkQueue._timers"),  # until they fire; a job's may be weeks away, and is checked
    "WorkQueue._recent",  # the last few, for the Controllers page
    # The last forecast, until a job that could start waits again.
    *("Forecast._estimates", "Forecast._by_deadline", "Forecast._wanted", "StatusPlan._forecast_grounds"),
    # An hour at most, for the usage ledger.
    *("AllocationTracker._ended", "AttemptTracker._ended", "WaitTracker._ended", "SubmitterTracker._deleted"),
    *("OutageTracker._spans", "OutageTracker._deleted_at"),
}


def test_nothing_keeps_what_has_gone(kube, namespace, fleet, controllers):
    team, rounds = Team(kube, namespace), count()
    workers = [controllers(**PATIENT)]
    until(lambda: workers[0].elector.leading)
    workers.append(controllers(**PATIENT))  # a standby
    feeds = [FeedSet(each) for each in workers]

    def keepers(*texts):
        for each in feeds:
            each.check_settled()
            each.refresh([])
            for table in each.tables.values():
                table.take(whole=False)
        return keepers_of("|".join(texts), *workers, *feeds)

    def job_timers():
        [jobs] = (each.controller for each in workers[0].reconcilers if each.controller.name == "jobs")
        return {key for key in jobs.queue._due.copy() if GONE in key}

    fleet(machines(3, gpus=2, domain=GONE))
    team.plain_pod(f"{GONE}-notebook", f"{GONE}1", {GPU_RESOURCE: 1})
    team.start(f"{GONE}-gang", workers=2, gpus=2, activeDeadlineSeconds=86400)
    team.submit(f"{GONE}-brief", gpus=1, command=["true"], ttlSecondsAfterFinished=86400)
    team.submit(f"{GONE}-waiting", workers=3, gpus=2)
    team.finished(f"{GONE}-brief")
    raise_signal(kube, Signal(f"{GONE}1", SignalKind.OFF_BUS, time.time()), "once")
    until(lambda: all(len(each.cluster.repairs.store) for each in workers))
    uids = [each.metadata.uid for each in (*team.jobs(), *kube.list(PODS, namespace))]
    assert {"Store._objects", "Table._rows", "SchedulerCache._workloads"} <= keepers(GONE)

    until(lambda: team.key(f"{GONE}-brief") in job_timers())

    rig.clear(kube)
    fleet(machines(1))

    def left_over():
        """Some parts keep their last result, so other work has to come after it."""
        job = team.submit(f"next-{next(rounds)}", workers=2, gpus=1)
        team.when(job.name, lambda status: status.message)
        kube.delete(GPU_JOBS, job)
        return (keepers(GONE, *uids) - BOUNDED) | job_timers()

    with suppress(AssertionError):  # the next line names them
        until(lambda: not left_over())
    assert left_over() == set()
