"""Jobs that have ended, destinations, and a worker's notifier on caches that the test fills."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

from django.db import OperationalError, connection
from msgspec.structs import replace

from controllers.api import names
from controllers.api.workload import Cause
from controllers.jobs import status as transitions
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.kube.store import Store
from dashboard.models import Destination
from dashboard.notifications.notifier import Notifier
from dashboard.notifications.sender import Sender
from tests.support.builders import NOW, admitted, running

CONSOLE = "https://console.test"
LOG_LINE = "ValueError: the password is hunter2"
CRASH = AttemptEnd(EndReason.WORKER_FAILED, "worker 11 on a1 exited with code 1", output=LOG_LINE)


def owned(name="train", owner="ada", **spec):
    job = running("a1", name=name, **spec)
    return replace(job, metadata=replace(job.metadata, annotations={names.SUBMITTED_BY: owner}))


def ended(job, ending=CRASH, at=NOW, cause="Code"):
    status = transitions.ended(job, ending, at)
    attempt = replace(status.attempt, cause=Cause(cause) if cause else None)
    return replace(job, status=replace(status, attempts=(*status.attempts[:-1], attempt)))


def failed(name="train", at=NOW, **options):
    return ended(owned(name, maxRestarts=0, **options), at=at)


def restarted(job, at=NOW):
    return admitted(ended(job, at=at), "a1", now=at)


def stalled(job, since=NOW):
    return replace(job, status=transitions.stalled(job.status, "worker 3 has not joined", since))


def moment(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def unsaved_destination(url, service="webhook", name="hook", **fields):
    usual = {"namespaces": "team", "console_url": CONSOLE, "jobs_since": moment(NOW)}
    sender = "gpucloud@console.test" if service == "email" else ""
    made = Destination(name=name, service=service, sender=sender, **usual | fields)
    made.set_url(url)
    return made


def destination(*arguments, **fields):
    made = unsaved_destination(*arguments, **fields)
    made.save()
    return made


class Worker:
    """One worker's notifier. The test moves its clock and takes its steps."""

    def __init__(self, *jobs, now=NOW, leading=True):
        self.now, self.leading, self.jobs = now, leading, Store()
        for job in jobs:
            self.jobs.put(job)
        watched = ("groups", "repairs", "fault_logs", "maintenances", "reservations")
        caches = {name: SimpleNamespace(store=Store(), fresh=True) for name in watched}
        cluster = SimpleNamespace(jobs=SimpleNamespace(store=self.jobs, fresh=True), **caches)
        self.notifier = Notifier(cluster, lambda: self.leading, self.clock)

    def clock(self):
        return moment(self.now)

    def record(self, after=0):
        """The first step reads the destinations, and the second finds the events."""
        self.now += after
        for _ in range(2):
            self.notifier.record()

    def sender(self, to):
        return Sender(to.pk, threading.Event(), self.clock)

    def run(self, after=0):
        self.record(after)
        for each in Destination.objects.all():
            while self.sender(each).send_next():
                pass


@contextmanager
def database_away(when=lambda: True):
    def refuse(execute, *arguments):
        if when():
            raise OperationalError("the server is away")
        return execute(*arguments)

    with connection.execute_wrapper(refuse):
        yield


def titles(server):
    return [each.body["title"] for each in server.received]
