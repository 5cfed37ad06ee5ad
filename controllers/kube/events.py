"""Records Kubernetes Events in the background. Losing one never fails a reconcile."""

import queue
import threading
import time
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial
from typing import Any

from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp
from controllers.kube.controller import run_logged
from controllers.kube.errors import NotFound
from controllers.kube.objects import Event, KubeObject
from controllers.kube.resources import EVENTS, Resource

BACKLOG = 20_000  # thousands of jobs that start together have three Events each
CACHE_SIZE = 2000


@dataclass(frozen=True)
class _Occurrence:
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    reason: str
    message: str
    warning: bool


@dataclass(frozen=True, slots=True)
class _Written:
    key: str
    count: int


class EventRecorder:
    """Queues Events and writes them on one thread. An Event that repeats raises the count of the first."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._backlog: queue.Queue[tuple[_Occurrence, float] | None] = queue.Queue()  # each with its time
        self._written: OrderedDict[int, _Written] = OrderedDict()  # by the occurrence's hash

    def start(self) -> None:
        threading.Thread(target=self._run, name="events", daemon=True).start()

    def stop(self) -> None:
        self._backlog.put(None)

    def record(
        self, resource: Resource[Any], about: KubeObject, reason: str, message: str, *, warning: bool = False
    ) -> None:
        if self._backlog.qsize() < BACKLOG:
            meta = about.metadata
            subject = (resource.api_version, resource.kind, meta.namespace, meta.name, meta.uid)
            self._backlog.put((_Occurrence(*subject, reason, message[:1000], warning), time.time()))

    def _run(self) -> None:
        while queued := self._backlog.get():
            occurrence, at = queued
            run_logged("event", partial(self._write, occurrence, format_timestamp(at)))

    def _write(self, occurrence: _Occurrence, at: str) -> None:
        earlier = self._written.pop(hash(occurrence), None)
        event = (earlier and self._count_again(earlier, at)) or self._create(occurrence, at)
        self._written[hash(occurrence)] = _Written(event.key, event.count)
        if len(self._written) > CACHE_SIZE:
            self._written.popitem(last=False)

    def _count_again(self, event: _Written, at: str) -> Event | None:
        try:
            return self._client.patch(EVENTS, event.key, {"count": event.count + 1, "lastTimestamp": at})
        except NotFound:  # Events expire
            return None

    def _create(self, occurrence: _Occurrence, at: str) -> Event:
        name = f"{occurrence.name[:200].rstrip('.-')}.{time.time_ns():x}"
        body = {
            "metadata": {"namespace": occurrence.namespace or "default", "name": name},
            "involvedObject": {
                "apiVersion": occurrence.api_version,
                "kind": occurrence.kind,
                "namespace": occurrence.namespace,
                "name": occurrence.name,
                "uid": occurrence.uid,
            },
            "type": "Warning" if occurrence.warning else "Normal",
            "reason": occurrence.reason,
            "message": occurrence.message,
            "source": {"component": "gpucloud"},
            "count": 1,
            "firstTimestamp": at,
            "lastTimestamp": at,
        }
        return self._client.create(EVENTS, body)
