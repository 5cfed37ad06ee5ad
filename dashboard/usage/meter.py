"""The usage meter, which counts GPU time up to the present from one worker's caches, and adds it to the ledger."""

import hashlib
import math
import time
from collections.abc import Callable, Mapping
from functools import partial

from django.db.models import Max

from controllers.api import names
from controllers.api.noderepair import NodeRepair
from controllers.cache import ClusterCache
from controllers.usage.accounting import DAY
from controllers.usage.lemons import WINDOW_DAYS
from dashboard.models import Loss, NodeWork, Tag
from dashboard.usage.allocations import AllocationTracker
from dashboard.usage.attempts import AttemptTracker
from dashboard.usage.ledger import UsageLedger, stored_mark
from dashboard.usage.outages import OutageTracker
from dashboard.usage.waits import ClaimedGpus, WaitTracker

LAG_SECONDS = 3.0  # so that a pod's end reaches the cache before the ledger counts past it
# Incidents read their cost from the ledger, so it counts more often for a while after a loss or a step of a repair.
HURRY_SECONDS = 60.0
HURRIED_PAUSE = 2.0
PAUSE_PER_SECOND_OF_WORK = 20
SKEW_SECONDS = 120.0  # by which another worker's clock may be ahead, or its cache behind


class UsageMeter:
    def __init__(
        self, cluster: ClusterCache, idle: Callable[[], Mapping[str, float]] = dict, claimed: ClaimedGpus = lambda _: 0
    ) -> None:
        self._config = config = cluster.config
        self._idle = idle
        self.site = hashlib.sha256(cluster.config.installation_id.encode()).hexdigest()[:16]
        self._ledger = UsageLedger(self.site, config.site, config.usage_seconds, config.usage_time_zone)
        outages = OutageTracker(cluster.nodes.store)
        self._allocations = AllocationTracker(cluster, outages)
        self._attempts = AttemptTracker(cluster, outages)
        self._waits = WaitTracker(cluster, claimed)
        self._simulated = cluster.nodes.store.view(lambda node: node.metadata.labels.get(names.SIMULATED) == "true")
        self._repair_changed_at = -math.inf
        cluster.repairs.store.listen(self._repair_changed)

    def pause(self, took: float) -> float:
        """The seconds from one count to the next, given how long the last one took."""
        if time.time() > max(self._repair_changed_at, self._attempts.last_loss) + HURRY_SECONDS:
            return self._config.usage_seconds
        return min(self._config.usage_seconds, max(HURRIED_PAUSE, PAUSE_PER_SECOND_OF_WORK * took))

    def count(self) -> float:
        """Returns the ledger's mark, which is the time up to which it has counted."""
        now = time.time()
        tags = Tag.objects.exclude(digest="").exclude(owner="").values_list("owner", "epoch")
        written = {(uid, epoch): at.timestamp() for uid, epoch, at in tags.annotate(Max("written_at"))}
        allocations = self._allocations.allocations(now)
        outcome_of = partial(self._attempts.outcome, written)
        waits, simulated = self._waits.waits(), bool(self._simulated)
        mark = self._ledger.count(now - LAG_SECONDS, allocations, self._idle(), outcome_of, waits, simulated=simulated)
        self._forget(mark)
        Loss.objects.filter(counted_until__lt=now - DAY * self._config.keep_repairs_days).delete()
        NodeWork.objects.filter(day__lt=now // DAY - WINDOW_DAYS).delete()
        return mark

    def stand_by(self) -> None:
        """Drop what another worker has counted. The rest is kept, in case this one has to take over."""
        if self._allocations.remembers or self._waits.remembers:
            self._forget(stored_mark() - SKEW_SECONDS)

    def _forget(self, mark: float) -> None:
        self._waits.forget(mark)
        self._allocations.forget(mark)

    def _repair_changed(self, old: NodeRepair | None, new: NodeRepair | None) -> None:
        if old and (new is None or new.status.history != old.status.history):
            self._repair_changed_at = time.time()
