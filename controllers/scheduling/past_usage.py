"""Keeps what a queue has borrowed in its status, for fair share's memory.

The leader follows the true average in memory, and stores it only when the stored record has become misleading. Every
worker decides by the stored record, so previews agree with the scheduler and a new leader carries on from it.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from controllers.api.gpuqueue import GPU_QUEUES, GpuQueue, PastUsage, QueueStatus
from controllers.cache import ClusterCache
from controllers.kube.client import Client
from controllers.kube.controller import Controller
from controllers.kube.errors import Conflict
from controllers.scheduling.cache import SchedulerCache
from controllers.scheduling.core.fair_share import is_worth_storing, observed

EVERY_QUEUE = "(every queue)"
LOOKS_A_HALF_LIFE = 100
SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 60.0


class PastUsageController:
    def __init__(
        self, client: Client, cluster: ClusterCache, scheduler_cache: SchedulerCache, enabled: Callable[[], bool]
    ) -> None:
        self._client = client
        self._queues = cluster.queues
        self._scheduler_cache = scheduler_cache
        self._followed: dict[str, PastUsage] = {}  # by the queue's UID
        self.controller = Controller("past usage", self.reconcile, enabled)
        cluster.queues.store.listen(lambda _old, _new: self.controller.add(EVERY_QUEUE))

    def resync(self) -> None:
        self._followed = {}  # another leader may have followed them since
        self.controller.add(EVERY_QUEUE)

    def reconcile(self, _key: str) -> float | None:
        queues = self._queues.store.values()
        for queue in queues:
            if queue.status.past_usage and not queue.spec.usage_half_life_seconds:
                self._store(queue, None)
        remembering = [(each, life) for each in queues if (life := each.spec.usage_half_life_seconds)]
        if not remembering:
            self._followed = {}
            return None
        now = time.time()
        state = self._scheduler_cache.snapshot(now).state
        followed = {}
        for queue, half_life in remembering:
            past = self._followed.get(queue.metadata.uid, queue.status.past_usage)
            followed[queue.metadata.uid] = observed(past, float(state.borrowed(queue.name)), half_life, now)
        self._followed = followed
        for queue, half_life in remembering:
            if is_worth_storing(true := followed[queue.metadata.uid], queue.status.past_usage, half_life):
                self._store(queue, true)
        shortest = min(half_life for _, half_life in remembering)
        return min(max(SHORTEST_PAUSE, shortest / LOOKS_A_HALF_LIFE), LONGEST_PAUSE)

    def _store(self, queue: GpuQueue, past: PastUsage | None) -> None:
        with suppress(Conflict):  # the newer version brings us back here
            self._queues.assume(self._client.write_status(GPU_QUEUES, queue, QueueStatus(past)))
