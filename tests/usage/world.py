"""A worker's caches on a fake clock. The ledger, the incidents and SQL are the product's; the cluster is played."""

from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
from msgspec.structs import replace

from controllers.api import names
from controllers.api.faultlog import Fault
from controllers.api.noderepair import NodeRepair, RepairPhase, RepairSpec
from controllers.api.signals import SignalKind
from controllers.cache import ClusterCache
from controllers.config import Config
from controllers.health.repair.transitions import closed, with_phase
from controllers.jobs import status as steps
from controllers.kube.clock import format_timestamp
from controllers.kube.objects import Node, ObjectMeta, PodSpec
from controllers.lab.fleets import LabMachine
from controllers.lab.simulators.nvidia.gpus import initial_gpus
from controllers.nvidia.names import GPU_RESOURCE
from controllers.training import reports
from controllers.training.reports import ProgressReport
from dashboard.models import Incident, Tag
from dashboard.rewind.incidents import IncidentRecorder
from dashboard.usage import allocations, attempts, meter, outages, people, waits
from tests.support import builders
from tests.support.builders import NOW


def node_of(machine):
    gpus = initial_gpus(machine)
    status = dict.fromkeys(("capacity", "allocatable"), gpus.resources())
    return msgspec.convert({"metadata": {"name": machine.name, "labels": gpus.labels()}, "status": status}, Node)


class World:
    """The ledger moves every 30 s of `wait`, and the incidents are told every 5 s."""

    def __init__(self, monkeypatch, start=NOW):
        self.now = self._start = start
        clock = SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now - 1e9)
        for module in (meter, attempts, outages, allocations, people, waits, reports):
            monkeypatch.setattr(module, "time", clock)
        self._clock, self._opened = clock, 0
        self.cluster = ClusterCache(Mock(), Config(installation_id="tests"))
        self.restart_worker()
        self.books.count()

    def restart_worker(self):
        self.books, self.incidents = meter.UsageMeter(self.cluster), IncidentRecorder(self.cluster)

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
                self.incidents.update(self.now)

    def add(self, *nodes, **how):
        for name in nodes:
            self.cluster.nodes.store.put(node_of(LabMachine(name, 8, **how)))

    def mark(self, name, liveness=None, cordoned=False):
        node = self.cluster.nodes.store.get(name)
        metadata = replace(node.metadata, annotations={names.LIVENESS: liveness} if liveness else {})
        self.cluster.nodes.store.put(replace(node, metadata=metadata, spec=replace(node.spec, unschedulable=cordoned)))

    def job(self, name):
        return self.cluster.jobs.store.get(f"team/{name}")

    def pods(self, name):
        return [pod for pod in self.cluster.pods.store.values() if pod.owner.name == name]

    def run(self, name, *nodes, gpus=8, resource=GPU_RESOURCE):
        """Its first attempt, or its next."""
        job = builders.admitted(self.job(name) or builders.job(name, workers=len(nodes)), *nodes, now=self.now)
        self.cluster.jobs.store.put(job := replace(job, status=steps.running(job.status, self.now)))
        for rank, node in enumerate(nodes):
            pod = builders.worker(job, rank, startTime=format_timestamp(self.now // 1))
            unique, containers = f"{pod.name}-{job.status.epoch}", [{"resources": {"limits": {resource: gpus}}}]
            spec = msgspec.convert({"nodeName": node, "containers": containers}, PodSpec)
            self.cluster.pods.store.put(
                replace(pod, metadata=replace(pod.metadata, name=unique, uid=unique), spec=spec)
            )

    def report(self, name, checkpoint_age=None):
        job, report = self.job(name), ProgressReport(0, 1, 0, 0, checkpoint_age_seconds=checkpoint_age)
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
        self.cluster.jobs.store.put(
            replace(job, status=steps.ended(job, steps.AttemptEnd(reason, "it ended"), self.now))
        )
        self._delete_pods(name)

    def stall(self, name):
        job = self.job(name)
        self.cluster.jobs.store.put(replace(job, status=steps.stalled(job.status, "nobody moves", self.now)))

    def cancel(self, name):
        self.cluster.jobs.store.remove(f"team/{name}")
        self._delete_pods(name)

    def stop(self, pod, at=None):
        """As its kubelet reports it."""
        end = {"state": {"terminated": {"finishedAt": format_timestamp((at or self.now) // 1)}}}
        status = _with(pod.status, {"phase": "Failed", "containerStatuses": [end]})
        self.cluster.pods.store.remove(pod.key, replace(pod, status=status))

    def _delete_pods(self, name):
        for pod in self.pods(name):
            metadata = replace(
                pod.metadata, deletion_timestamp=format_timestamp(self.now + 30), deletion_grace_period_seconds=30
            )
            self.cluster.pods.store.put(pod := replace(pod, metadata=metadata))
            if names.LIVENESS not in self.cluster.nodes.store.get(pod.spec.node_name).metadata.annotations:
                self.stop(pod)

    def condemn(self, node, *, planned=False, phase=RepairPhase.CORDONED, age=0, kind=SignalKind.OFF_BUS, job=""):
        self._opened += 1
        name, at = f"{node}-{self._opened}", format_timestamp(self.now - age)
        spec = RepairSpec(node, "why", evidence=() if planned else (Fault(kind, at, at, job=job),))
        repair = NodeRepair(ObjectMeta(name, uid=f"uid-{name}"), spec)
        self.put(repair, replace(with_phase(repair.status, phase, "why", self.now), cards=8))
        return name

    def mend(self, name):
        repair = self.cluster.repairs.store.get(name)
        self.put(repair, closed(repair.status, RepairPhase.HEALTHY, "it passed", self.now))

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
