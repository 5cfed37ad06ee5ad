"""The controller that carries out `assess`. It writes FaultLogs and opens NodeRepairs, but changes no Node."""

import itertools
import time
from collections.abc import Callable

from msgspec.structs import replace

from controllers.api.faultlog import FAULT_LOGS, FaultLog, FaultLogSpec
from controllers.api.noderepair import NODE_REPAIRS, NodeRepair, RepairSpec
from controllers.api.signals import NAME_LENGTH
from controllers.cache import ClusterCache
from controllers.health.diagnosis.assessment import Assessment, NodeHistory, assess
from controllers.health.diagnosis.blame import Blame
from controllers.health.diagnosis.faults import Faults
from controllers.health.repair import planned
from controllers.health.repair.overview import blame_of
from controllers.health.repair.schema_probe import SchemaProbe
from controllers.health.repair.signal_buffer import SignalBatch, SignalBuffer
from controllers.kube.client import Client
from controllers.kube.controller import Controller
from controllers.kube.informer import Informer
from controllers.kube.objects import Node
from controllers.kube.resources import Resource, T

MISSED = "(missed signals)"  # a key that is no node's name
RETRY_SECONDS = 1.0
BLAME_SECONDS = 1.0  # how long the cached blame is used for decisions that change no repair


class TriageController:
    def __init__(self, client: Client, cluster: ClusterCache, enabled: Callable[[], bool]) -> None:
        self._client = client
        self._cluster = cluster
        self.controller = Controller("verdicts", self.reconcile, enabled, threads=2)
        self.inbox = cluster.signals.consumer = SignalBuffer(cluster, enabled, self.controller.add)
        self._schema = SchemaProbe(client)
        self._blame = Blame()
        self._blamed_at = float("-inf")
        self._doubtful = cluster.repairs.store.index(lambda repair: repair.spec.node if repair.doubtful else "")
        cluster.nodes.store.listen(self._node_changed)
        cluster.repairs.store.listen(self._repair_changed)

    def resync(self) -> None:
        for node in (MISSED, *self.inbox.nodes(), *self._cluster.fault_logs.store.all_keys()):
            self.controller.add(node)

    def reconcile(self, node: str) -> float | None:
        cluster = self._cluster
        if node == MISSED:
            return None if cluster.signals.catch_up() else RETRY_SECONDS
        if cluster.nodes.store.get(node) is None:
            return None
        if not (cluster.repairs.fresh and cluster.fault_logs.fresh) or cluster.repairs.absent:
            return RETRY_SECONDS
        log = cluster.fault_logs.store.get(node)
        batch = self.inbox.take(node)
        if batch and batch.is_in(log):
            batch = None
        try:
            return self._triage(node, log, batch) if log or batch else None
        except Exception:
            if batch:
                self.inbox.put(node, batch)
            raise

    def _triage(self, node: str, log: FaultLog | None, batch: SignalBatch | None) -> float | None:
        cluster = self._cluster
        now = time.time()
        old = log.spec if log else FaultLogSpec()
        repairs = [each for each in cluster.repairs_by_node[node] if not each.spec.drain_only]
        missing = old.repair and all(each.name != old.repair for each in repairs)
        if missing and (behind := self._client.find(NODE_REPAIRS, old.repair)):
            repairs.append(behind)
        new = self._schema.storable(batch) if batch else SignalBatch()
        faults, warnings = (
            tuple(each for each in entries if not planned.excuses(cluster.repairs_by_node[node], each))
            for entries in (new.faults, new.warnings)
        )
        history = NodeHistory(node, old, repairs, self._with_images(faults), warnings)
        assessment = self._assess(history, now)

        # The repair is written before the log: after a crash in between, the signals are read again and join it.
        repair = assessment.repair
        if assessment.spec:
            name = repair.name if repair else self._next_name(history)
            repair = self._write(cluster.repairs, NODE_REPAIRS, name, repair, assessment.spec)
        spec = replace(assessment.log, repair=repair.name if repair else "")
        if batch:
            spec = replace(spec, seen_version=str(batch.version), seen_at=max(old.seen_at, batch.created))
        if spec != old:
            self._write(cluster.fault_logs, FAULT_LOGS, node, log, spec)
        if batch:  # these faults may show that another machine's were not its own
            for other in self._doubtful.groups():
                self.controller.queue.add_after(other, BLAME_SECONDS)
        return assessment.wake_at and assessment.wake_at - now

    def _assess(self, history: NodeHistory, now: float) -> Assessment:
        """Assess with the cached blame, and again with fresh blame before anything is written to a repair."""

        def fresh_blame(faults: Faults) -> Blame:
            self._blame = blame_of(self._cluster, {history.node: faults})
            self._blamed_at = now
            return self._blame

        if now - self._blamed_at < BLAME_SECONDS:
            assessment = assess(history, lambda _: self._blame, now, self._cluster.config)
            if assessment.spec is None:
                return assessment
        return assess(history, fresh_blame, now, self._cluster.config)

    def _with_images(self, faults: Faults) -> Faults:
        jobs = ((fault, self._cluster.jobs.store.get(fault.job)) for fault in faults)
        return tuple(replace(fault, image=job.spec.image[:NAME_LENGTH]) if job else fault for fault, job in jobs)

    def _next_name(self, history: NodeHistory) -> str:
        """The name of the node's next repair. Names are numbered, so a stale cache cannot open two for one fault."""
        stem = history.node[:240].rstrip(".-")
        numbers = [int(last) for each in history.repairs if (last := each.name.removeprefix(f"{stem}-")).isdecimal()]
        candidates = (f"{stem}-{number}" for number in itertools.count(max(numbers, default=0) + 1))
        return next(each for each in candidates if self._cluster.repairs.store.get(each) is None)

    def _write(
        self, cache: Informer[T], resource: Resource[T], name: str, old: T | None, spec: RepairSpec | FaultLogSpec
    ) -> T:
        if old:
            written = self._client.replace_spec(resource, old, spec)
        else:
            written = self._client.create(resource, {"metadata": {"name": name}, "spec": spec})
        cache.assume(written)
        return written

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and not old and (new.name in self.inbox or self._cluster.fault_logs.store.get(new.name)):
            self.controller.add(new.name)

    def _repair_changed(self, old: NodeRepair | None, new: NodeRepair | None) -> None:
        if old and (new is None or new.finished != old.finished):
            self.controller.add(old.spec.node)
