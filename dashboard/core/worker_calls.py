"""Calls from a web request to a Celery task on a worker, whose replies come back through the bus."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from celery.exceptions import OperationalError
from django.conf import settings
from redis import RedisError

from controllers.actions.outcome import Refused
from dashboard.core import connections
from dashboard.core.redis_url import read_redis_url
from dashboard.feeds.bus import REPLY_SECONDS

NO_ANSWER = 503
# A worker waits for Redis as long as it takes, but a request must not.
_NO_RETRIES = {"max_retries": 0}


def send_task(task: Any, *arguments: Any) -> None:
    """Queue a task, which expires unless a worker soon takes it. Raises Refused at once if Redis cannot be reached."""
    url = read_redis_url(settings.REDIS_URL).broker_url
    expires = REPLY_SECONDS + settings.PREVIEW_SECONDS
    with _refusing_without_redis(), task.app.connection_for_write(url, transport_options=_NO_RETRIES) as broker:
        task.apply_async(arguments, connection=broker, retry=False, expires=expires)


class WorkerCall:
    """Sends a task whose first argument is a ticket, to which the task replies with `Bus.reply`."""

    def __init__(self, task: Any, *arguments: Any) -> None:
        self._ticket = secrets.token_hex(12)
        send_task(task, self._ticket, *arguments)

    def reply(self, seconds: float) -> dict[str, Any]:
        """The task's next reply. Raises Refused if none comes within that time."""
        with _refusing_without_redis():
            reply = connections.bus().await_reply(self._ticket, time.monotonic() + seconds)
        if reply is None:
            raise Refused(f"no worker answered within {seconds:g} s", NO_ANSWER)
        return reply


@contextmanager
def _refusing_without_redis() -> Iterator[None]:
    try:
        yield
    except (RedisError, OperationalError):
        raise Refused("cannot reach Redis to ask a worker", NO_ANSWER) from None
