"""The worker's entry point and its Celery tasks: `celery --app dashboard.celery worker`.

The loops of `dashboard.worker` run as a Celery bootstep. As an endless task they would be duplicated by Redis's
visibility timeout, would be lost on kill -9, and would hang a warm shutdown.
"""

import logging
import os
import time
from collections.abc import Callable
from typing import Any

import msgspec
from celery import Celery, bootsteps
from django.conf import settings
from redis import RedisError

from controllers.api.gpujob import GpuJob
from controllers.api.gpuqueue import QueueSpec
from controllers.kube.controller import Runnable
from controllers.manager import Manager
from controllers.scheduling import preview
from controllers.util import garbage
from dashboard.core import connections, database
from dashboard.core.redis_url import TIMEOUTS, read_redis_url
from dashboard.feeds.bus import RedisClusterModeError

log = logging.getLogger(__name__)

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")  # Django's checks load every view, and a worker serves none


class WorkerBootstep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Starts and stops `dashboard.worker.Worker` with the Celery process."""

    running: Runnable | None = None
    runtime: Manager | None = None  # for the tasks, which run on threads of this process

    def start(self, worker: Any) -> None:
        _refuse_cluster_mode()
        database.keep_connections()
        with garbage.loading():
            from dashboard.worker import Worker  # it needs the models, which Celery loads after this module

            self.running = Worker()
        WorkerBootstep.runtime = self.running.manager
        self.running.start()

    def stop(self, worker: Any) -> None:
        running = self.running
        self.running = None
        if running:
            running.stop()

    terminate = stop


def _refuse_cluster_mode() -> None:
    try:
        connections.bus().check()
    except RedisClusterModeError as error:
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
    worker_concurrency=4,  # a collection keeps a thread for half a minute, and previews must not wait for it
    include=["dashboard.artifacts.tasks", "dashboard.doctor.tasks", "dashboard.whatif.tasks"],
    task_ignore_result=True,  # a reply goes by the bus
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    worker_enable_remote_control=False,
)
app.steps["worker"].add(WorkerBootstep)


@app.task  # type: ignore[untyped-decorator]
def preview_job(ticket: str, job: dict[str, Any]) -> None:
    workload = msgspec.convert(job, GpuJob)
    _answer(ticket, lambda manager, *when: preview.preview(workload, manager.scheduler_cache, *when))


@app.task  # type: ignore[untyped-decorator]
def preview_queue(ticket: str, name: str, spec: dict[str, Any] | None) -> None:
    queue = None if spec is None else msgspec.convert(spec, QueueSpec)
    _answer(ticket, lambda manager, *when: preview.preview_queue(name, queue, manager.scheduler_cache, *when))


@app.task  # type: ignore[untyped-decorator]
def find_place(ticket: str, identity: str) -> None:
    _answer(ticket, lambda manager, *when: {"place": manager.places.statement(identity, *when)})


def _answer(ticket: str, work_out: Callable[[Manager, float, float], object]) -> None:
    """`work_out` is given the time and the ageing time."""
    runtime = WorkerBootstep.runtime
    answer: object = {"problem": "the worker's view of the cluster is out of date"}
    if runtime and runtime.cluster.fresh:
        answer = work_out(runtime, time.time(), runtime.cluster.config.ageing_seconds)
    connections.bus().reply(ticket, answer)
