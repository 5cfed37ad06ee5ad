"""The latest GPU readings of every node. The scraper adds them, and the feeds' builder takes them as rows."""

import heapq
import math
import threading
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from controllers.api.gpugroup import workload_id
from controllers.api.gpujob import GpuJob, belongs_to, job_key
from controllers.api.idle import ANNOTATIONS
from controllers.api.workload import epoch_of
from controllers.cache import ClusterCache
from controllers.config import PREFIX
from controllers.idle.policy import policy_of
from controllers.kube.clock import Clock
from controllers.kube.objects import Pod
from controllers.kube.requests import holds_resources
from controllers.nvidia.readings import GpuReading, NodeSample
from controllers.telemetry import holdings
from controllers.telemetry.holdings import GpuActivity, IdleAllocation
from controllers.telemetry.settings import TelemetrySettings
from dashboard.feeds.table import Table
from dashboard.nodes.rows import is_simulated
from dashboard.telemetry.rows import (
    IdleJobRow,
    IdleRow,
    NodeTelemetry,
    ReadingsRow,
    ScrapeProblem,
    TelemetryRow,
    TelemetryStatusRow,
    format_second,
    idle_holder_row,
    idle_job_row,
    readings_row,
    utilisation_row,
)

FILL_SECONDS = 0.5
TOTALLED_A_SECOND = 1000  # nodes; the totals walk every card
IDLE_LISTED = 200
PROBLEMS_LISTED = 5
FROZEN_SECONDS = 120  # beyond staleness. By default dcgm-exporter repeats a value for 30 s
OVERDUE = "no round has read this node lately"


class ReadingCache:
    def __init__(self, cluster: ClusterCache, settings: TelemetrySettings, clock: Clock = time.time) -> None:
        self._cluster = cluster
        self._settings = settings
        self._clock = clock
        self._lock = threading.Lock()
        self._nodes: dict[str, NodeTelemetry] = {}
        self._changed: set[str] = set()
        self._listed_idle: list[IdleAllocation] = []
        # Of the last round: when it began, how long it took, and why its readings could not be stored.
        self._last_round: tuple[float | None, float | None, str] = (None, None, "")
        self._totals_due = True
        self._filled_at = self._totalled_at = -math.inf
        cluster.jobs.store.listen(self._job_changed)

    def add(self, sample: NodeSample) -> None:
        if (usage := self._cluster.ledger.get(sample.node)) is None:
            return
        now = self._clock()
        old = self._expire(self._nodes.get(sample.node) or NodeTelemetry(sample.source), now)
        read_at = now - (sample.age or 0)
        if sample.readings:
            pods_known = self._cluster.pods.fresh  # otherwise nobody knows who holds which GPU
            held = holdings.pod_devices(sample.readings, usage) if pods_known else []
            idle_periods = holdings.idle_periods(held, old.idle_periods, now, self._settings.idle_percent)
            # An idle period reaches only as far as its last reading, however often Prometheus repeats that reading.
            idle = holdings.idle_allocations(held, idle_periods, read_at, self._idle_seconds)
            watched_since = (old.watched_since or now) if pods_known else None
            frozen_seconds = self._settings.stale_seconds + FROZEN_SECONDS
            pulses = holdings.pulses(sample.readings, old.pulses, read_at, frozen_seconds) if idle_periods else {}
            new = NodeTelemetry(
                sample.source, "", read_at, sample.readings, held, idle_periods, idle, watched_since, pulses
            )
        elif sample.age is None:
            new = replace(old, source=sample.source, problem=sample.problem, pulses={})
        else:
            new = NodeTelemetry(sample.source, sample.problem, read_at)
        new = replace(new, cards=usage.hardware.cards or 0, model=usage.hardware.model, simulated=is_simulated(usage))
        with self._lock:
            self._nodes[sample.node] = new
            self._changed.add(sample.node)

    def retain(self, nodes: Collection[str]) -> None:
        """Forget every other node."""
        with self._lock:
            for name in self._nodes.keys() - nodes:
                del self._nodes[name]
                self._changed.add(name)

    def by_node_and_job(
        self, names: Collection[str]
    ) -> tuple[dict[str, Sequence[GpuReading]], dict[str, list[GpuReading]]]:
        """The readings of these nodes, and those of the GPUs that each job is known to hold on them."""
        with self._lock:
            nodes = {name: node for name in names if (node := self._nodes.get(name)) and node.readings}
        jobs: dict[str, list[GpuReading]] = {}
        for node in nodes.values():
            # Two pods of one job may share a device, which must count once.
            held_devices = {
                (workload_id(held.holder.pod), device.id): device
                for held in node.held
                if held.exact
                for device in held.devices
            }
            for (job, _), device in held_devices.items():
                if job:
                    jobs.setdefault(job, []).append(device)
        return {name: node.readings for name, node in nodes.items()}, jobs

    def idle_shares(self) -> dict[str, float]:
        """The fraction of its GPUs that is idle, by pod UID, for the pods whose GPUs have fresh readings."""
        now = self._clock()
        with self._lock:
            pods = [held for node in self._nodes.values() for held in self._expire(node, now).held]
        return {
            held.holder.pod.metadata.uid: share
            for held in pods
            if (share := holdings.idle_share(held, self._settings.idle_percent)) is not None
        }

    def activity(self, pod: Pod) -> GpuActivity:
        """What the fresh readings prove about the pod's GPUs."""
        usage = self._cluster.ledger.get(pod.spec.node_name)
        with self._lock:
            node = self._nodes.get(pod.spec.node_name)
        if usage is None or node is None:
            return GpuActivity()
        node = self._expire(node, self._clock())
        return holdings.activity(pod, usage, node.held, node.idle_periods, node.pulses, self._settings.idle_percent)

    def end_round(self, began: float, history_problem: str) -> None:
        self._last_round = (began, round(self._clock() - began, 2), history_problem)
        self._totals_due = True

    def fill(self, telemetry: Table[TelemetryRow], readings: Table[ReadingsRow], watched: Collection[str]) -> None:
        """Expire old readings, and bring both feeds up to date."""
        now = self._clock()
        if abs(now - self._filled_at) < FILL_SECONDS:
            return
        self._filled_at = now
        with self._lock:
            for name, old in self._nodes.items():
                if (new := self._expire(old, now)) is not old:
                    self._nodes[name] = new
                    self._changed.add(name)
            nodes = dict(self._nodes)
            changed = self._changed
            self._changed = set()
        for name in changed:
            telemetry.put(f"node/{name}", utilisation_row(nodes[name]) if name in nodes else None)
        readings.replace({name: readings_row(nodes[name]) for name in watched if name in nodes})
        self._totals_due |= bool(changed) or not all(map(self._still_held, self._listed_idle))
        if self._totals_due and abs(now - self._totalled_at) >= len(nodes) / TOTALLED_A_SECOND:
            self._totals_due = False
            self._totalled_at = now
            telemetry.put("idle", self._idle_row(nodes))
            telemetry.put("status", self._status_row(nodes))

    def _expire(self, node: NodeTelemetry, now: float) -> NodeTelemetry:
        """The same object, or one without the readings if those are stale."""
        if node.readings and node.read_at is not None and now - node.read_at > self._settings.stale_seconds:
            problem = node.problem or OVERDUE
            return replace(
                node, problem=problem, readings=(), held=(), idle_periods={}, idle=(), watched_since=None, pulses={}
            )
        return node

    def _job_changed(self, old: GpuJob | None, new: GpuJob | None) -> None:
        if old and new and any(old.metadata.annotations.get(n) != new.metadata.annotations.get(n) for n in ANNOTATIONS):
            self._totals_due = True

    def _idle_seconds(self, pod: Pod) -> float:
        """A queue's policy may have less patience than the list, which should have every job that it warns."""
        job = self._cluster.jobs.store.get(job_key(pod))
        policy = job and policy_of(self._cluster.queues.store.get(job.queue))
        return min(self._settings.idle_seconds, policy.idle_seconds if policy else math.inf)

    def _still_held(self, idle: IdleAllocation) -> bool:
        pod = self._cluster.pods.store.get(idle.holder.pod.key)
        return pod is not None and pod.metadata.uid == idle.holder.pod.metadata.uid and holds_resources(pod)

    def _idle_row(self, nodes: Mapping[str, NodeTelemetry]) -> IdleRow:
        allocations = [idle for node in nodes.values() for idle in node.idle if self._still_held(idle)]
        self._listed_idle = heapq.nsmallest(
            IDLE_LISTED, allocations, key=lambda idle: (-idle.units, idle.since, idle.holder.pod.key)
        )
        units: Counter[str] = Counter()
        for idle in allocations:
            units[idle.unit.value] += idle.units
        return IdleRow(
            percent=self._settings.idle_percent,
            seconds=self._settings.idle_seconds,
            units=units,
            pods=len(allocations),
            holders=[
                idle_holder_row(self._cluster, nodes[idle.holder.pod.spec.node_name], idle)
                for idle in self._listed_idle
            ],
            jobs=self._idle_job_rows(allocations, nodes),
        )

    def _idle_job_rows(
        self, allocations: Sequence[IdleAllocation], nodes: Mapping[str, NodeTelemetry]
    ) -> dict[str, IdleJobRow]:
        listed = {job_key(idle.holder.pod) for idle in self._listed_idle}
        jobs = {key: job for key in listed if (job := self._cluster.jobs.store.get(key))}
        by_job: dict[str, list[IdleAllocation]] = {}
        for idle in allocations:
            pod = idle.holder.pod
            if (job := jobs.get(job_key(pod))) and belongs_to(pod, job) and epoch_of(pod) == job.status.epoch:
                by_job.setdefault(job.key, []).append(idle)

        def is_live(idle: IdleAllocation) -> bool:
            return holdings.is_live(idle, nodes[idle.holder.pod.spec.node_name].pulses)

        return {
            key: idle_job_row(self._cluster, jobs[key], found, all(map(is_live, found)))
            for key, found in sorted(by_job.items())
        }

    def _status_row(self, nodes: Mapping[str, NodeTelemetry]) -> TelemetryStatusRow:
        read = [node for node in nodes.values() if node.readings]
        cards = [reading for node in read for reading in node.readings if reading.instance is None]
        utilisations = [card.utilisation for card in cards if card.utilisation is not None]
        nodes_by_problem: dict[str, list[str]] = {}
        for name, node in nodes.items():
            if node.problem:
                nodes_by_problem.setdefault(node.problem, []).append(name)
        commonest = sorted(nodes_by_problem.items(), key=lambda entry: -len(entry[1]))[:PROBLEMS_LISTED]
        began, seconds, history_problem = self._last_round
        return TelemetryStatusRow(
            round_at=format_second(began),
            round_seconds=seconds,
            history_problem=history_problem,
            problem=f"telemetry is switched off by {PREFIX}TELEMETRY" if self._settings.telemetry == "off" else "",
            interval_seconds=self._settings.telemetry_seconds,
            sources=sorted({node.source for node in read}),
            nodes=len(nodes),
            nodes_read=len(read),
            cards_read=len(utilisations),
            utilisation=round(sum(utilisations) / len(utilisations), 1) if utilisations else None,
            idle_known=any(node.watched_seconds >= self._settings.idle_seconds for node in read),
            throttled=sum(bool(card.throttle) for card in cards),
            problems=[ScrapeProblem(problem, len(names), min(names)) for problem, names in commonest],
        )
