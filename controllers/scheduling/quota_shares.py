"""Gives this site's unused share of a SharedQuota to other sites.

This runs on the scheduler's thread, so no GPU is both admitted here and given away.
"""

import time
from contextlib import suppress
from math import ceil

from controllers.api.sharedquota import SHARED_QUOTAS, QuotaRequest
from controllers.cache import ClusterCache
from controllers.kube.client import Client
from controllers.kube.errors import Conflict, NotFound
from controllers.scheduling.core.queues import queue_refusal
from controllers.scheduling.core.state import SchedulingState, arrival
from controllers.scheduling.explain.shortfall import never_fits
from controllers.usage import shares

CERTAIN_SECONDS = 2.0
BREAK_SECONDS = 10.0


class QuotaShareWriter:
    """Updates the status of each SharedQuota after a cycle.

    A write that got no answer, or one by the last leader, may have admitted a workload or given a share without our
    cache knowing. So after an unfinished cycle or a pause, it reads the quotas from the server and gives nothing for a
    short while.
    """

    def __init__(self, client: Client, cluster: ClusterCache) -> None:
        self._client = client
        self._cluster = cluster
        self._settled_at: float | None = None  # None if the last cycle did not run to its end
        self._doubt_until = 0.0

    def begin(self) -> None:
        """Call this before a cycle takes its snapshot."""
        quotas = self._cluster.quotas
        now = time.monotonic()
        if self._settled_at is None or now - self._settled_at > BREAK_SECONDS:
            self._doubt_until = now + CERTAIN_SECONDS
        self._settled_at = None
        if now < self._doubt_until and len(quotas.store):
            for quota in self._client.list(SHARED_QUOTAS):
                quotas.assume(quota)

    def settle(self, state: SchedulingState, now: float) -> None:
        """Give away or ask for shares. Call this once all the cycle's admissions are stored."""
        for quota in self._cluster.quotas.store.values() if time.monotonic() >= self._doubt_until else ():
            name = quota.name
            heads = (line[0] for line in state.lines.values() if line[0].queue == name and state.charge(line[0]))
            hopeful = (
                workload
                for workload in heads
                if not (workload.paused or queue_refusal(workload, state) or never_fits(workload.gang, state.fleet))
            )
            # Work that needs more than all sites have would draw every share here, and never start.
            total = quota.spec.contribution + sum(peer.contribution for peer in quota.status.peers.values())
            first = min(
                (workload for workload in hopeful if state.charge(workload) <= total), key=arrival, default=None
            )
            waiting = QuotaRequest(ceil(state.charge(first)), first.created) if first else QuotaRequest()
            status = shares.rebalance(
                quota, self._cluster.config.site, ceil(state.usage[name] + state.stopping[name]), waiting, now
            )
            if status != quota.status:
                with suppress(Conflict, NotFound):
                    self._cluster.quotas.assume(self._client.write_status(SHARED_QUOTAS, quota, status))
        self._settled_at = time.monotonic()
