"""The worker: `celery --app dashboard.celery worker`.

The loops run as a bootstep. As an endless task they would be duplicated by Redis's visibility timeout, lost on
kill -9, and would hang a warm shutdown.
"""

import os
from typing import Any

from celery import Celery, bootsteps
from django.conf import settings

from controllers.runtime import Runtime
from dashboard import connections
from dashboard.feeds.publisher import Publisher

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")


class Loops(bootsteps.StartStopStep):  # type: ignore[misc]
    running: tuple[Runtime | Publisher, ...] = ()

    def start(self, worker: Any) -> None:
        runtime = Runtime(connections.kube(), connections.controller_config())
        self.running = (runtime, Publisher(runtime, connections.bus()))
        for part in self.running:
            part.start()

    def stop(self, worker: Any) -> None:
        running, self.running = self.running, ()
        for part in reversed(running):
            part.stop()

    terminate = stop


app = Celery("gpucloud")
app.conf.update(
    broker_url=settings.REDIS_URL,
    broker_transport_options={"global_keyprefix": f"{settings.PREFIX}:"},
    broker_connection_max_retries=None,  # the controllers do not need Redis, and must outlast it
    broker_connection_retry_on_startup=True,
    worker_pool="threads",  # a forked child would inherit the loops' locks and sockets
    worker_concurrency=2,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    worker_enable_remote_control=False,
)
app.steps["worker"].add(Loops)
