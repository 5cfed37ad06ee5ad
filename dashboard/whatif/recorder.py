"""Records what a replay needs and job history lacks: other schedulers' GPU pods, and the cluster's shape.

As in job history, a listener notes each change in memory, every worker writes what it has noted, and the order and the
number of those writes do not matter. It needs only read rights, and none of our CRDs.
"""

import logging
import math
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from django.db import IntegrityError, close_old_connections

from controllers.api import names
from controllers.cache import ClusterCache
from controllers.groups import conventions
from controllers.groups.informers import DynamicInformers
from controllers.groups.kinds import OWNERS, lineage
from controllers.groups.objects import BATCH_JOBS, BatchJob, Definition
from controllers.kube.client import Client
from controllers.kube.clock import Clock
from controllers.kube.controller import Ticker, run_logged
from controllers.kube.errors import KubeError
from controllers.kube.informer import Informer
from controllers.kube.objects import KubeObject, Node, ObjectMeta, Pod
from controllers.kube.watchdog import waiting
from controllers.scheduling.core.topology import chosen_topology
from controllers.usage.accounting import DAY
from controllers.util.cpu_budget import CpuBudget
from dashboard.core.database import transaction_within
from dashboard.history.records import BATCH, LAG_SECONDS, LOCK_SECONDS
from dashboard.history.retention import BATCHES_AT_ONCE
from dashboard.models import ClusterShape, ForeignPodRecord
from dashboard.whatif import foreign_pods, shapes

log = logging.getLogger(__name__)

TICK_SECONDS = 2.0
RESYNC_SECONDS = 300.0
MOST_PENDING = 50_000
MOST_RECORDS = 1_000_000
CPU_SHARE = 0.005  # for reading the nodes, of which a large fleet always has one changing


class _Sighting(NamedTuple):
    seen: Pod | BatchJob
    at: float
    ended: bool


class WorkloadRecorder:
    def __init__(self, client: Client, cluster: ClusterCache, days: float, clock: Clock = time.time) -> None:
        self._clock = clock
        self._cluster = cluster
        self._days = days
        seconds = cluster.config.watch_seconds
        self.jobs = Informer(
            client,
            BATCH_JOBS,
            name="kueue-jobs",
            selectors={"labelSelector": conventions.KUEUE_QUEUE},
            optional=True,
            ignore_forbidden=True,
            watch_seconds=seconds,
        )
        self._owners = DynamicInformers(client, KubeObject, seconds, lambda *_: None)
        self._classes = DynamicInformers(client, Definition, seconds, lambda *_: None)
        self._lock = threading.Lock()
        self._pending: dict[str, _Sighting] = {}  # by UID, the longest waiting first
        self._dropped = 0
        self._failing = False
        self._shape: ClusterShape | None = None
        self._reshaped = True
        self._budget = CpuBudget(CPU_SHARE)
        self._next_heartbeat = self._next_resync = -math.inf
        self._ticker = Ticker("workload record", TICK_SECONDS, self._tick)
        cluster.pods.store.listen(self._pod_changed)
        cluster.nodes.store.listen(self._node_changed)
        self.jobs.store.listen(self._job_changed)
        for store in (cluster.queues.store, cluster.topologies.store):
            store.listen(self._reshape)

    def start(self) -> None:
        self.jobs.start()
        self._ticker.start()

    def stop(self) -> None:
        self._ticker.stop(wait=1)
        for watches in (self.jobs, self._owners, self._classes):
            watches.stop()
        if not self._failing:
            run_logged("workload record", self.flush)

    def flush(self) -> None:
        """Write what is pending now. If the database fails this raises, and the rest stays pending."""
        for _ in range(math.ceil(len(self._pending) / BATCH)):
            with self._lock:
                batch = dict(islice(self._pending.items(), BATCH))
            horizon = self._clock() - DAY * self._days
            found = {uid: self._record_of(sighting) for uid, sighting in batch.items()}
            records = [each for each in found.values() if each and (each.ended_at or math.inf) > horizon]
            # Once a pod has ended, nothing says any more whether its claims were of GPUs.
            ends = {uid: each.at for uid, each in batch.items() if each.ended and not found[uid]}
            with waiting():
                try:
                    save(records)
                except IntegrityError:  # another worker has just added one of these
                    save(records)
                for known in ForeignPodRecord.objects.filter(pk__in=ends, ended_at=None):
                    ForeignPodRecord.objects.filter(pk=known.uid).update(ended_at=ends[known.uid])
            with self._lock:
                for uid, sighting in batch.items():
                    if self._pending.get(uid) is sighting:
                        del self._pending[uid]

    def _tick(self) -> None:
        self._failing = True
        try:
            self.flush()
            if self._cluster.fresh and self.jobs.fresh:
                if time.monotonic() >= self._next_resync:
                    self._resync()
                self._record_shape()
        finally:
            close_old_connections()
        self._failing = False
        with self._lock:
            dropped, self._dropped = self._dropped, 0
        if dropped:
            log.warning("the record of other schedulers' work lacks %d pods, since the database was away", dropped)

    def _resync(self) -> None:
        now = self._clock()
        pods = self._cluster.pods.store.values()
        present = {each.metadata.uid for each in (*pods, *self.jobs.store.values())}
        # A pod can be seen before the claim that says what it holds.
        claiming = [pod for pod in pods if pod.spec.resource_claims and not pod.finished]
        with self._lock:
            for pod in filter(foreign_pods.is_foreign, claiming):
                self._pending.setdefault(pod.metadata.uid, _Sighting(pod, now, ended=False))
        with waiting():
            end_vanished(present | self._pending.keys(), now)
            prune(now, now - DAY * self._days)
        self._next_resync = time.monotonic() + RESYNC_SECONDS
        self._reshaped = True

    def _record_shape(self) -> None:
        began = time.monotonic()
        cluster = self._cluster
        if self._reshaped and not self._budget.rest:
            self._reshaped = False
            queues = {queue.name: queue.spec for queue in cluster.queues.store.values()}
            with self._budget.spending():
                topology = chosen_topology(cluster.topologies.store.values())
                shape = shapes.shape_of(cluster.ledger.all(), queues, topology)
            if self._shape is None or shape.digest != self._shape.digest:
                self._shape, self._next_heartbeat = shape, began
        if self._shape and began >= self._next_heartbeat:
            with waiting():
                shapes.keep(self._shape, self._clock())
            self._next_heartbeat = began + shapes.HEARTBEAT_SECONDS

    def _record_of(self, sighting: _Sighting) -> ForeignPodRecord | None:
        seen, at, ended = sighting
        if isinstance(seen, BatchJob):
            record = foreign_pods.record_of_job(seen, at, gone=ended, priority_of=self._priority_of)
        else:
            usage = self._cluster.ledger.get(seen.spec.node_name) if seen.spec.node_name else None
            owner = self._held_back(seen)
            record = foreign_pods.record_of_pod(seen, at if ended else None, usage, owner, self._priority_of)
        if record:
            record.first_seen_at = at
        return record

    def _held_back(self, pod: Pod) -> ObjectMeta | None:
        """The pod's owner of another kind than Job, or that one's, if it waited in one of Kueue's queues."""
        line = lineage(pod)
        # Kueue gates a LeaderWorkerSet's pods, so they tell their own wait.
        if line is None or line.replica or not names.is_object_name(line.name):
            return None
        namespace = pod.metadata.namespace
        with suppress(KubeError):
            owner = self._owners.find(line.kind, f"{namespace}/{line.name}", live=False)
            if owner and (parent := owner.owner) and parent.kind in OWNERS and names.is_object_name(parent.name):
                owner = self._owners.find(OWNERS[parent.kind], f"{namespace}/{parent.name}", live=False) or owner
            if owner and conventions.KUEUE_QUEUE in owner.metadata.labels:
                return owner.metadata
        return None

    def _priority_of(self, meta: ObjectMeta) -> int | None:
        if name := meta.labels.get(conventions.KUEUE_PRIORITY_CLASS):
            with suppress(KubeError):
                found = self._classes.find(conventions.WORKLOAD_PRIORITY_CLASS, name, live=False)
                return found.value if found else None
        return None

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if not (pod and foreign_pods.is_foreign(pod)) or (old and (old.finished or _stage(old) == _stage(new))):
            return
        at = foreign_pods.unwitnessed_end(pod) if pod.finished and not old else self._clock()
        self._note(_Sighting(pod, at, ended=new is None or new.finished))

    def _job_changed(self, old: BatchJob | None, new: BatchJob | None) -> None:
        same = old and new and old.spec == new.spec and old.status.conditions == new.status.conditions
        if (job := new or old) and not same:
            self._note(_Sighting(job, self._clock(), ended=new is None))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        # The same node is announced again when its DRA devices change.
        if not (old and new) or old is new or _traits(old) != _traits(new):
            self._reshaped = True

    def _reshape(self, _old: object, _new: object) -> None:
        self._reshaped = True

    def _note(self, sighting: _Sighting) -> None:
        with self._lock:
            self._pending[sighting.seen.metadata.uid] = sighting
            if len(self._pending) > MOST_PENDING:
                del self._pending[next(iter(self._pending))]
                self._dropped += 1


def save(records: list[ForeignPodRecord]) -> None:
    """Merge at most BATCH records of different pods into the table."""
    if not records:
        return
    with transaction_within(LOCK_SECONDS):
        stored = ForeignPodRecord.objects.filter(pk__in=[each.uid for each in records])
        known = {each.uid: each for each in stored.order_by("pk").select_for_update()}
        records = sorted(records, key=lambda each: each.uid)
        changed = [each for each in records if each.uid in known and foreign_pods.merged(known[each.uid], each)]
        ForeignPodRecord.objects.bulk_create([each for each in records if each.uid not in known])
        ForeignPodRecord.objects.bulk_create(
            changed, update_conflicts=True, update_fields=foreign_pods.COLUMNS, unique_fields=["uid"]
        )


def end_vanished(present: Iterable[str], now: float) -> None:
    """End the records of pods that went while no worker watched, at the last time that one did."""
    # A newer record may be of a pod that another worker has seen first.
    unended = ForeignPodRecord.objects.filter(ended_at=None, first_seen_at__lt=now - LAG_SECONDS)
    vanished = sorted(set(unended.values_list("uid", flat=True)).difference(present))
    heard = shapes.last_heard() or now
    for at in range(0, len(vanished), BATCH):
        unended.filter(pk__in=vanished[at : at + BATCH]).update(ended_at=heard)


def prune(now: float, horizon: float) -> None:
    """Forget the pods that ended before `horizon`, and the oldest beyond MOST_RECORDS."""
    ended = ForeignPodRecord.objects.exclude(ended_at=None).order_by("-ended_at").values_list("ended_at", flat=True)
    horizon = max([horizon, *filter(None, ended[MOST_RECORDS : MOST_RECORDS + 1])])
    old = ForeignPodRecord.objects.filter(ended_at__lte=horizon).values_list("uid", flat=True)
    for _ in range(10 * BATCHES_AT_ONCE):
        if not (uids := list(old[:BATCH])):
            break
        ForeignPodRecord.objects.filter(pk__in=uids).delete()
    shapes.prune(now, horizon)


def _stage(pod: Pod | None) -> tuple[object, ...]:
    return (pod.status.start_time, pod.finished, pod.spec.scheduling_gates) if pod else ()


def _traits(node: Node) -> tuple[object, ...]:
    return node.metadata.labels, node.spec, node.status.allocatable, node.ready
