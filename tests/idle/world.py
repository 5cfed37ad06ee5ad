"""A gang, its exporters, a worker's real cache of readings and the idle controller, on a clock that the test moves."""

from types import SimpleNamespace

import msgspec
from msgspec.structs import replace

from controllers.api.gpujob import GpuJob
from controllers.api.gpuqueue import GpuQueue
from controllers.api.idle import KEEP_UNTIL, notice_of, reprieve_patch
from controllers.idle.controller import IdleController
from controllers.kube.clock import format_timestamp
from controllers.kube.errors import Conflict, Unreachable
from controllers.nvidia.readings import GpuReading, NodeSample
from controllers.telemetry.settings import TelemetrySettings
from dashboard.telemetry.cache import ReadingCache
from tests.support.builders import NOW, running, worker
from tests.telemetry.support import cached, gpu_node, gpu_pod

ROUND = 15
IDLE = 300
GRACE = 240
NODES = ("n1", "n2")


def merged(document, patch):
    if not isinstance(patch, dict):
        return patch
    both = {**document, **{key: merged(document.get(key, {}), value) for key, value in patch.items()}}
    return {key: value for key, value in both.items() if value is not None}


class World:
    """Each of the job's two workers holds both cards of a node. `job` is the API server's copy."""

    def __init__(self, node=lambda name: gpu_node(name, cards=2), gpus=2):
        self.now = NOW
        self.job = running(*NODES, gpus=gpus)
        pods = [worker(self.job, rank) for rank in range(len(NODES))]
        pods = [replace(pod, spec=gpu_pod(pod.key, pod.spec.node_name, gpus).spec) for pod in pods]
        pods = [replace(pod, metadata=replace(pod.metadata, uid=f"uid-{pod.name}")) for pod in pods]
        self.cluster = cached([node(name) for name in NODES], pods)
        self.cluster.jobs.assume = self.cluster.jobs.store.put
        self.pods = dict(zip(NODES, (pod.key for pod in pods), strict=True))
        self.leading = True
        self.lagging = False  # the watch on jobs delivers nothing
        self.write_seconds = 0
        self.refuses_writes = False
        self.events = []
        self.writes = []  # the controller's, as (when it was stored, the job's notice after it)
        self.edit({})
        self.set_policy(idleSeconds=IDLE, idleGraceSeconds=GRACE)
        self.restart()

    @property
    def notice(self):
        return notice_of(self.job)

    @property
    def state(self):
        return self.notice.state.value if self.notice else ""

    def restart(self):
        self.cache = ReadingCache(self.cluster, TelemetrySettings(telemetry_seconds=ROUND), lambda: self.now)
        events = SimpleNamespace(record=lambda _kind, _job, *said, **_: self.events.append(said))
        self.controller = IdleController(
            self, self.cluster, events, lambda: self.leading, self.cache.activity, lambda: self.now
        )

    def set_policy(self, **spec):
        self.cluster.queues.store.put(msgspec.convert({"metadata": {"name": "default"}, "spec": spec}, GpuQueue))

    def edit(self, patch):
        before = self.job
        after = msgspec.convert(merged(msgspec.json.decode(msgspec.json.encode(before)), patch), GpuJob)
        version = str(int(before.metadata.resource_version or 0) + 1)
        generation = before.metadata.generation + (after.spec != before.spec)
        self.job = replace(after, metadata=replace(after.metadata, resource_version=version, generation=generation))
        if not self.lagging:
            self.cluster.jobs.store.put(self.job)

    def keep(self, seconds):
        until = {"metadata": {"annotations": {KEEP_UNTIL: format_timestamp(self.now + seconds)}}}
        self.edit(reprieve_patch(self.job))
        self.edit(until)

    def patch(self, _resource, _key, patch):
        """The controller's client."""
        if self.refuses_writes:
            raise Unreachable("it is away")
        if patch["metadata"]["resourceVersion"] != self.job.metadata.resource_version:
            raise Conflict(409, {"message": "the object has been modified"})
        self.now += self.write_seconds
        self.edit(patch)
        self.writes.append((self.now, self.notice))
        return self.job

    def cards(self, node, *percents, frozen=False):
        watts = 70 if frozen else 70 + self.now % 7 / 10
        return [
            GpuReading(gpu, utilisation=percent, power=watts, pods=(self.pods[node],))
            for gpu, percent in enumerate(percents)
        ]

    def round(self, read=None):
        """`read(node)` gives a node's readings: none for a failure, and None if the round never comes to it."""
        self.now += ROUND
        for node in NODES:
            if (readings := read(node) if read else self.cards(node, 0, 3)) is not None:
                self.cache.add(NodeSample(node, "it", readings, "" if readings else "it is down"))
        self.controller.look()

    def run(self, seconds, read=None):
        for _ in range(seconds // ROUND):
            self.round(read)
        return self.state

    def until(self, state):
        """How long it takes, with idle readings."""
        began = self.now
        while self.state != state:
            assert self.now - began < 10 * (IDLE + GRACE)
            self.round()
        return self.now - began
