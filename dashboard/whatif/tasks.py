"""The Celery task of a replay. It only supervises: the work is done by `dashboard.whatif.process`.

A replay computes for minutes. On a thread of the worker it would hold the GIL against the controllers, whose every call
to the API server would then wait its turn, and the leader could miss the renewal of its Lease.
"""

import json
import logging
import os
import selectors
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from celery.worker import state as worker_state

from dashboard.celery import app
from dashboard.core import database
from dashboard.models import WhatIfRun
from dashboard.whatif import runs
from dashboard.whatif.runs import State

log = logging.getLogger(__name__)

COMMAND = (sys.executable, "-P", "-m", "dashboard.whatif.process")
REPORT_SECONDS = 0.5
LONGEST_SECONDS = 30 * 60
FAILED = "the replay failed; the worker's log says why"


@app.task  # type: ignore[untyped-decorator]
def replay_period(number: int) -> None:
    """A message that is delivered twice finds the run taken, and does nothing."""
    with database.released():
        queued = WhatIfRun.objects.filter(pk=number, state=State.QUEUED)
        if not queued.update(state=State.RUNNING, heard_at=time.time(), message="Reading the period"):
            return
        last: dict[str, Any] = {}
        try:
            last = _supervise(number)
        finally:
            state = State.DONE if "result" in last else State.FAILED
            runs.end(number, state, "" if "result" in last else last.get("problem", FAILED), last.get("result"))


def _supervise(number: int) -> dict[str, Any]:
    """Run the process, and pass its progress on. Returns its last word, which has the result or the problem."""
    deadline = time.monotonic() + LONGEST_SECONDS
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    argv = [*COMMAND, str(number)]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment) as process:
        try:
            assert process.stdout
            for said in _reports(process.stdout):
                if "result" in said or "problem" in said:
                    return said
                # Celery lets its tasks finish before it stops.
                if worker_state.should_stop is not None or worker_state.should_terminate is not None:
                    return {"problem": "its worker stopped; start it again"}
                if time.monotonic() > deadline:
                    return {"problem": f"it took over {LONGEST_SECONDS // 60} minutes; choose a shorter period"}
                with suppress(*database.FAILURES), database.released():
                    if not WhatIfRun.objects.filter(pk=number, active=True).update(heard_at=time.time(), **said):
                        return {}  # it was cancelled
            log.error("replay %d ended with status %d", number, process.wait())
            return {}
        finally:
            process.kill()


def _reports(pipe: IO[bytes]) -> Iterator[dict[str, Any]]:
    """The latest line of JSON, every REPORT_SECONDS, even if there is no new one. It ends with the pipe."""
    unread = b""
    latest: dict[str, Any] = {}
    due = time.monotonic() + REPORT_SECONDS
    selector = selectors.PollSelector()  # a worker can have more descriptors than `select` takes
    selector.register(pipe, selectors.EVENT_READ)
    while True:
        if selector.select(max(0.0, due - time.monotonic())):
            if not (more := os.read(pipe.fileno(), 2**20)):
                yield latest
                return
            *lines, unread = (unread + more).split(b"\n")
            latest = json.loads(lines[-1]) if lines else latest
        if time.monotonic() >= due:
            yield latest
            due = time.monotonic() + REPORT_SECONDS
