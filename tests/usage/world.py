"""A worker's caches on a fake clock. The ledger, the incidents and SQL are the product's; the cluster is played."""

from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
from msgspec.structs import replace

from controllers.cluster import Cluster
from controllers.config import Config
from controllers.health.types import Fault, NodeRepair, Phase, RepairSpec
from controllers.jobs import status as steps
from controllers.kube import names
from controllers.kube.clock import stamp
from controllers.kube.objects import Meta, Node, PodSpec
from controllers.lab.fleets import Machine
from controllers.lab.gpus import as_delivered
from controllers.repair.progress import closed, moved
from controllers.signals import Kind
from controllers.training.reports import Report
from dashboard.models import Incident, Tag
from dashboard.rewind.incidents import Incidents
from dashboard.usage import bookkeeper, fates, outages, sightings
from tests import builders
from tests.builders import NOW


def node_of(machine):
    gpus = as_delivered(machine)
    status = dict.fromkeys(("capacity", "allocatable"), gpus.resources())
    return msgspec.convert({"metadata": {"name": machine.name, "labels": gpus.labels()}, "status": status}, Node)


class World:
    """The ledger moves every 30 s of `wait`, and the incidents are told every 5 s."""

    def __init__(self, monkeypatch, start=NOW):
        self.now = self._start = start
        clock = SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now - 1e9)
        for module in (bookkeeper, fates, outages, sightings):
            monkeypatch.setattr(module, "time", clock)
        self._clock, self._opened = clock, 0
        self.cluster = Cluster(Mock(), Config(installation_id="tests"))
        self.restart_worker()
        self.books.count()

    def restart_worker(self):
        self.books, self.incidents = bookkeeper.Bookkeeper(self.cluster), Incidents(self.cluster)

    def lose_sight_of(self, pod):
        """It goes while no worker runs."""
        self.cluster.pods.store.remove(pod.key)
        self.restart_worker()

    def wait(self, seconds):
        for _ in range(seconds):
            self.now += 1
            if (self.now - self._start) % 30 == 0:
                self.books.count()
            if (self.now - self._start) % 5 == 0:
                self.incidents.keep_up(self.now)

    def add(self, *nodes, **how):
        for name in nodes:
            self.cluster.nodes.store.put(node_of(Machine(name, 8, **how)))

    def mark(self, name, liveness=None, cordoned=False):
        node = self.cluster.nodes.store.get(name)
        metadata = replace(node.metadata, annotations={names.LIVENESS: liveness} if liveness else {})
        self.cluster.nodes.store.put(replace(node, metadata=metadata, spec=replace(node.spec, unschedulable=cordoned)))

    def job(self, name):
        return self.cluster.jobs.store.get(f"team/{name}")

    def pods(self, name):
        return [pod for pod in self.cluster.pods.store.values() if pod.owner.name == name]

    def run(self, name, *nodes, gpus=8, resource=names.GPU):
        """Its first attempt, or its next."""
        job = builders.admitted(self.job(name) or builders.job(name, workers=len(nodes)), *nodes, now=self.now)
        self.cluster.jobs.store.put(job := replace(job, status=steps.running(job.status, self.now)))
        for rank, node in enumerate(nodes):
            pod = builders.worker(job, rank, startTime=stamp(self.now // 1))
            unique, containers = f"{pod.name}-{job.status.epoch}", [{"resources": {"limits": {resource: gpus}}}]
            spec = msgspec.convert({"nodeName": node, "containers": containers}, PodSpec)
            self.cluster.pods.store.put(
                replace(pod, metadata=replace(pod.metadata, name=unique, uid=unique), spec=spec)
            )

    def report(self, name, checkpoint_age=None):
        job, report = self.job(name), Report(0, 1, 0, 0, checkpoint_age_seconds=checkpoint_age)
        self.cluster.progress.take(job.key, job.metadata.uid, job.status.epoch, [report], self._clock.monotonic())

    def save(self, name):
        job, at = self.job(name), datetime.fromtimestamp(self.now, UTC)
        Tag(job.key, "sha256:0", epoch=job.status.epoch, owner=job.metadata.uid, written_at=at).save()

    def end(self, name, reason, **status):
        """Its pods stop at once, but for those on a silent node."""
        job = self.job(name)
        for pod in self.pods(name) if status else ():
            self.cluster.pods.store.put(replace(pod, status=_with(pod.status, status)))
        job = replace(job, spec=replace(job.spec, max_restarts=1000))
        self.cluster.jobs.store.put(replace(job, status=steps.ended(job, steps.Ending(reason, "it ended"), self.now)))
        self._delete_pods(name)

    def cancel(self, name):
        self.cluster.jobs.store.remove(f"team/{name}")
        self._delete_pods(name)

    def stop(self, pod, at=None):
        """As its kubelet reports it."""
        end = {"state": {"terminated": {"finishedAt": stamp((at or self.now) // 1)}}}
        status = _with(pod.status, {"phase": "Failed", "containerStatuses": [end]})
        self.cluster.pods.store.remove(pod.key, replace(pod, status=status))

    def _delete_pods(self, name):
        for pod in self.pods(name):
            metadata = replace(pod.metadata, deletion_timestamp=stamp(self.now + 30), deletion_grace_period_seconds=30)
            self.cluster.pods.store.put(pod := replace(pod, metadata=metadata))
            if names.LIVENESS not in self.cluster.nodes.store.get(pod.spec.node_name).metadata.annotations:
                self.stop(pod)

    def condemn(self, node, *, planned=False, phase=Phase.CORDONED, age=0, kind=Kind.OFF_BUS, job=""):
        self._opened += 1
        name, at = f"{node}-{self._opened}", stamp(self.now - age)
        spec = RepairSpec(node, "why", evidence=() if planned else (Fault(kind, at, at, job=job),))
        repair = NodeRepair(Meta(name, uid=f"uid-{name}"), spec)
        self.put(repair, replace(moved(repair.status, phase, "why", self.now), cards=8))
        return name

    def mend(self, name):
        repair = self.cluster.repairs.store.get(name)
        self.put(repair, closed(repair.status, Phase.HEALTHY, "it passed", self.now))

    def put(self, repair, status):
        metadata = replace(repair.metadata, resource_version=f"{repair.metadata.resource_version}1")
        self.cluster.repairs.store.put(replace(repair, metadata=metadata, status=status))

    def story(self, name):
        return Incident.objects.get(name=name).story

    def work_lost(self, name):
        """In card-seconds."""
        return round(3600 * self.story(name)["gpuHours"]["workLost"], 3)


def _with(shape, fields):
    return msgspec.convert({**msgspec.to_builtins(shape), **fields}, type(shape))
