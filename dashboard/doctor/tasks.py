"""Runs the doctor on a worker, whose rights, settings and way to the exporters are the ones that matter."""

import threading
import time
from dataclasses import replace
from typing import Any

import msgspec

from controllers.doctor.findings import Report
from controllers.doctor.reader import read_snapshot
from controllers.doctor.report import diagnose
from controllers.doctor.snapshot import ExecAccess
from controllers.doctor.workers import this_worker
from controllers.kube.errors import KubeError
from controllers.telemetry.settings import TelemetrySettings
from dashboard.celery import app
from dashboard.core import connections


class Examiner:
    """Reads the cluster once at a time. Requests that wait share the next reading, so none gets an older one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: tuple[float, Report] | None = None  # with the time at which its reading began

    def report(self, exec_access: ExecAccess) -> Report:
        asked = time.monotonic()
        with self._lock:
            if self._latest is None or self._latest[0] <= asked:
                began = time.monotonic()
                client = connections.kube()
                worker = this_worker(client, connections.controller_config(), TelemetrySettings.from_environment())
                self._latest = began, diagnose(replace(read_snapshot(client, worker), exec_access=exec_access))
            return self._latest[1]


_examiner = Examiner()


@app.task  # type: ignore[untyped-decorator]
def examine_cluster(ticket: str, exec_access: dict[str, Any] | None = None) -> None:
    """Replies twice: as it starts, and with the report. `exec_access` is given if exec is turned on."""
    bus = connections.bus()
    bus.reply(ticket, {})
    answer: object = {"problem": "the doctor failed; the worker's log says why"}
    try:
        answer = _examiner.report(msgspec.convert(exec_access or {}, ExecAccess))
    except KubeError as error:
        answer = {"problem": str(error)}
    finally:
        bus.reply(ticket, answer)
