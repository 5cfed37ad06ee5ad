"""The worker: `celery --app dashboard.celery worker`.

The loops run as a bootstep. As an endless task they would be duplicated by Redis's visibility timeout, lost on
kill -9, and would hang a warm shutdown.
"""

import logging
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from celery import Celery, bootsteps
from django.conf import settings
from redis import RedisError

from controllers.jobs.types import GpuJob
from controllers.kube.loop import Part, Ticker
from controllers.policies import QueueSpec
from controllers.runtime import Runtime
from controllers.scheduling import preview
from dashboard import connections
from dashboard.feeds.bus import ClusterMode
from dashboard.redis_url import TIMEOUTS, read_redis_url
from dashboard.worker_probes import Probes

log = logging.getLogger(__name__)

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")


class Loops(bootsteps.StartStopStep):  # type: ignore[misc]
    running: tuple[Part, ...] = ()
    runtime: Runtime | None = None  # for the tasks, which run on threads of this process

    def start(self, worker: Any) -> None:
        # These need the models, which Celery loads after this module.
        from dashboard import passes
        from dashboard.capacity.board import Capacity
        from dashboard.feeds.publisher import Publisher
        from dashboard.migration.board import Migrations
        from dashboard.readiness import DatabaseCheck
        from dashboard.rewind.incidents import Incidents
        from dashboard.rewind.recorder import Recorder
        from dashboard.telemetry.rounds import Rounds
        from dashboard.usage.board import Usage
        from dashboard.usage.exchange import Exchange
        from dashboard.vitals import Vitals

        _refuse_cluster_mode()
        gate = partial(passes.admit, kube=connections.kube())
        runtime = Loops.runtime = Runtime(connections.kube(), connections.controller_config(), gate, passes.early_token)
        rounds = Rounds(connections.kube(), runtime.cluster, settings.TELEMETRY)
        retiring = Ticker("tokens", 30, lambda: passes.retire(runtime.cluster))
        migrations = Migrations(connections.kube(), runtime.cluster, settings.TELEMETRY)
        boards = [migrations, Capacity(runtime), Usage(runtime, rounds.board.idle_shares), Incidents(runtime.cluster)]
        recorder = Recorder(settings.RECORD_HOURS, settings.RECORD_MB)
        sites = Exchange(connections.kube(), runtime)
        database = DatabaseCheck()
        publisher = Publisher(
            runtime,
            connections.bus(),
            rounds.board,
            *boards,
            recorder=recorder,
            can_record=lambda: not database.failing,
        )
        vitals = Vitals(runtime, database, lambda: publisher.cut_off)
        probes = [Probes(settings.WORKER_PROBES, vitals.failing)] if settings.WORKER_PROBES[1] else []
        self.running = (runtime, rounds, retiring, sites, *boards, recorder, publisher, vitals, *probes)
        for part in self.running:
            part.start()

    def stop(self, worker: Any) -> None:
        running, self.running = self.running, ()
        for part in reversed(running):
            part.stop()

    terminate = stop


def _refuse_cluster_mode() -> None:
    try:
        connections.bus().check()
    except ClusterMode as error:
        log.error("cannot use GPUCLOUD_REDIS_URL: %s", error)
        raise SystemExit(1) from None
    except RedisError:
        pass  # it may come later


app = Celery("gpucloud")
_redis = read_redis_url(settings.REDIS_URL or "redis://")  # without one, a worker stops at `connections.bus`
app.conf.update(
    broker_url=_redis.broker_url,
    broker_use_ssl=_redis.tls,
    broker_transport_options={
        "global_keyprefix": f"{settings.PREFIX}:",
        "socket_keepalive": True,
        **TIMEOUTS,
        **_redis.transport_options,
    },
    broker_connection_max_retries=None,  # the controllers do not need Redis, and must outlast it
    broker_connection_retry_on_startup=True,
    broker_channel_error_retry=True,  # a primary that is demoted answers with an error, and does not hang up
    worker_pool="threads",  # a forked child would inherit the loops' locks and sockets
    worker_concurrency=2,
    task_ignore_result=True,  # a reply goes by the bus
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    worker_enable_remote_control=False,
)
app.steps["worker"].add(Loops)


@app.task  # type: ignore[untyped-decorator]
def preview_job(ticket: str, job: dict[str, Any]) -> None:
    _answer(ticket, preview.preview, msgspec.convert(job, GpuJob))


@app.task  # type: ignore[untyped-decorator]
def preview_queue(ticket: str, name: str, spec: dict[str, Any] | None) -> None:
    _answer(ticket, preview.preview_queue, name, None if spec is None else msgspec.convert(spec, QueueSpec))


def _answer(ticket: str, foresee: Callable[..., object], *question: object) -> None:
    runtime = Loops.runtime
    answer: object = {"problem": "the worker's view of the cluster is out of date"}
    if runtime and runtime.cluster.fresh:
        answer = foresee(*question, runtime.tracker, time.time(), runtime.cluster.config.ageing_seconds)
    connections.bus().reply(ticket, answer)
