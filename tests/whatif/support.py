"""Recorded jobs and nodes as plain values, and a cluster of other schedulers' pods that is played by hand."""

from types import SimpleNamespace

import msgspec

from controllers.api import names
from controllers.api.gpuqueue import QueueSpec
from controllers.api.gputopology import TopologySpec
from controllers.groups.objects import BatchJob
from controllers.kube.clock import format_timestamp
from controllers.kube.objects import Node, Pod
from controllers.kube.store import Store
from controllers.nodes.inventory.usage import node_usage
from controllers.nvidia.names import GPU_RESOURCE, PRODUCT_LABEL
from controllers.scheduling.replay.history import trace_of
from controllers.scheduling.replay.recorded import (
    OPEN,
    Demand,
    Holding,
    Period,
    RecordedFleet,
    RecordedJob,
    RecordedNode,
    Recording,
)
from dashboard.whatif import shapes
from dashboard.whatif.recorder import WorkloadRecorder
from tests.support.builders import NOW

H100 = "NVIDIA-H100-80GB-HBM3"
PERIOD = Period(NOW, NOW + 1000)


def node(name, gpus=8, model=H100, *, memory=80, up=True, **labels):
    return RecordedNode(name, gpus, model, memory * 10**9, 96_000, 2**20, up, {names.DOMAIN: "rack", **labels})


def job(name, joined, *runs, left=None, on="a", demand=Demand(1, 8), **rest):  # noqa: B008
    """Times count from the period's start. A run is (start, end), and all but the last were preempted."""
    gpus = demand.workers * demand.gpus
    held = [Holding(NOW + start, NOW + end, gpus, at < len(runs), (on,)) for at, (start, end) in enumerate(runs, 1)]
    ended = NOW + left if left else held[-1].end if held else OPEN
    given = {"team": "team", "queue": "default", "priority": 0, **rest}
    return RecordedJob(name, demand=demand, joined=NOW + joined, left=ended, runs=tuple(held), **given)


def trace(*jobs, nodes=None, **queues):
    fleet = RecordedFleet(names.DOMAIN, nodes or [node("a")])
    specs = {name: QueueSpec(**spec) for name, spec in queues.items()}
    return trace_of(Recording(PERIOD, PERIOD.end, fleet, specs, jobs))


def usage_of(name, gpus=8, **labels):
    amounts = {GPU_RESOURCE: gpus, "cpu": 96, "memory": "1Ti"}
    status = {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"name": name, "labels": {PRODUCT_LABEL: H100, **labels}}
    return node_usage(msgspec.convert({"metadata": metadata, "status": status}, Node), [])


def record_shape(start, end, nodes=("a1",), **queues):
    """What workers write who see these nodes and queues from `start` to `end`."""
    specs = {name: QueueSpec(**spec) for name, spec in queues.items()}
    for at in (*range(int(start), int(end), 240), end):
        shapes.keep(shapes.shape_of(map(usage_of, nodes), specs, TopologySpec()), at)


class OtherScheduler:
    """Each change reaches every worker, at the time `now`."""

    def __init__(self):
        self.now = NOW
        self.pods = {}
        self.workers = []
        self.start_worker()

    def start_worker(self):
        stores = {kind: SimpleNamespace(store=Store()) for kind in ("pods", "nodes", "queues", "topologies")}
        ledger = {"a1": usage_of("a1"), "t4": usage_of("t4", **{"nvidia.com/gpu.replicas": "4"})}
        cluster = SimpleNamespace(**stores, config=SimpleNamespace(watch_seconds=10), ledger=ledger)
        for pod in self.pods.values():
            cluster.pods.store.put(pod)
        self.workers.append((cluster, WorkloadRecorder(None, cluster, days=3, clock=lambda: self.now)))

    def flush(self):
        for _, recorder in self.workers:
            recorder.flush()

    def at(self, seconds):
        self.now = NOW + seconds
        return self

    def create(self, name, gpus=8, *, owner=None, labels=None, resource=GPU_RESOURCE, **spec):
        metadata = self._metadata(name, labels)
        if owner:
            kind, called = owner.split()
            metadata["ownerReferences"] = [{"kind": kind, "name": called, "uid": f"uid-{called}", "controller": True}]
        containers = [{"resources": {"limits": {resource: gpus}}}]
        self._put(msgspec.convert({"metadata": metadata, "spec": {"containers": containers, **spec}}, Pod))

    def start(self, *pods, on="a1"):
        for name in pods:
            self._change(name, {"nodeName": on}, {"phase": "Running", "startTime": format_timestamp(self.now)})

    def finish(self, *pods):
        for name in pods:
            self._change(name, {}, {"phase": "Succeeded"})

    def delete(self, *pods):
        for name in pods:
            for cluster, _ in self.workers:
                cluster.pods.store.remove(f"team/{name}")
            del self.pods[name]

    def batch_job(self, name, queue, *, created, suspend, parallelism=2, conditions=(), gone=False):
        metadata = {**self._metadata(name, {"kueue.x-k8s.io/queue-name": queue}), "uid": f"uid-{name}"}
        metadata["creationTimestamp"] = format_timestamp(NOW + created)
        template = {"spec": {"containers": [{"resources": {"limits": {GPU_RESOURCE: 4}}}]}}
        spec = {"suspend": suspend, "parallelism": parallelism, "template": template}
        status = {"conditions": [{"type": each, "status": "True"} for each in conditions]}
        found = msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, BatchJob)
        for _, recorder in self.workers:
            recorder.jobs.store.put(found)
            if gone:
                recorder.jobs.store.remove(found.key)

    def _metadata(self, name, labels):
        created = format_timestamp(self.now)
        identity = {"name": name, "namespace": "team", "uid": f"uid-{name}-{self.now}"}
        return {**identity, "creationTimestamp": created, "labels": labels or {}}

    def _change(self, name, spec, status):
        pod = msgspec.json.decode(msgspec.json.encode(self.pods[name]))
        pod |= {"spec": pod["spec"] | spec, "status": pod.get("status", {}) | status}
        self._put(msgspec.convert(pod, Pod))

    def _put(self, pod):
        self.pods[pod.name] = pod
        for cluster, _ in self.workers:
            cluster.pods.store.put(pod)
