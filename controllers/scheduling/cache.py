"""The scheduler's cache: its state, kept up to date from the informers. Only what has changed is read again."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import TypeVar

from msgspec import structs

from controllers.api.gpugroup import Workload, workload_id
from controllers.api.gpujob import GpuJob, belongs_to
from controllers.api.healthcheck import HealthCheck, run_uid_of
from controllers.api.workload import QueuedObject, WorkloadPhase, epoch_of, rank_of
from controllers.arrays.copies import may_start
from controllers.cache import ClusterCache
from controllers.jobs.dependencies import FindJob
from controllers.jobs.status import EndReason, nodes_to_avoid, ran_seconds
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import KubeObject, Node, Pod
from controllers.kube.requests import holds_resources
from controllers.scheduling.bound_pods import BoundPods
from controllers.scheduling.conversion import admitted_at, as_copy, node_info_of, running_of, workload_info_of
from controllers.scheduling.core.cover import Covers
from controllers.scheduling.core.fleet import Fleet, add_footprint
from controllers.scheduling.core.model import DEVICE, NodeInfo, WorkloadInfo
from controllers.scheduling.core.planned import NOTHING_PLANNED, PlannedEvents
from controllers.scheduling.core.retries import avoiding
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.topology import chosen_topology
from controllers.scheduling.device_classes import NO_CLASSES, DeviceClasses
from controllers.scheduling.planned_input import planned_events
from controllers.scheduling.podsets import claims_devices, constraints_in
from controllers.scheduling.records import Records
from controllers.scheduling.releasing import count_nominated, count_releasing, is_foreign_nominee
from controllers.scheduling.teams import Teams
from controllers.usage.shares import share

R = TypeVar("R")

_TOLD = ("message", "conditions", "explanation", "observed_generation")


@dataclass(frozen=True)
class Snapshot:
    """A copy of the scheduler's state that one cycle or preview may change, with the objects that it came from."""

    state: SchedulingState
    workloads: dict[str, Workload]  # as they were read, so that a decision can be written conditionally
    version: int = 0  # the cache's
    next_change: float = math.inf  # when time alone changes some workload, such as by ending its back-off


class SchedulerCache:
    """Its listeners note which nodes and workloads have changed, and `snapshot` reads those again."""

    def __init__(self, cluster: ClusterCache) -> None:
        self.version = 0  # differs after any change that matters to scheduling
        self._versions = count(1)
        self._listeners: list[Callable[[], object]] = []
        self._cluster = cluster
        self._changes_lock = threading.Lock()
        self._state_lock = threading.Lock()
        self._changed_nodes: set[str] = set()
        self._changed_work: set[str] = set()
        self._node_infos: dict[str, NodeInfo] = {}
        self._state = SchedulingState(Fleet([]))  # here `free` subtracts only bound pods, not assumed ones
        self._workloads: dict[str, Workload] = {}
        self._waiting: dict[str, WorkloadInfo] = {}
        self._time_dependent: dict[str, float] = {}  # work that changes as time passes, with when it next does
        self._refused: set[str] = set()  # waiting work whose pods some node has refused
        self._bound = BoundPods(cluster.pods.store, cluster.namespaces.store)
        self._label_keys = self._bound.label_keys  # as they were when the work was last read
        self._assumed_nodes: dict[str, tuple[str, ...]] = {}
        self._leaving_pods: dict[str, list[Pod]] = {}  # the pods of work that is over or has been preempted
        self._preemptors: dict[str, Workload] = {}
        self._classes = NO_CLASSES
        self._teams = Teams()
        self._records = Records(cluster)
        self._checks: Mapping[str, HealthCheck] = {}
        self._planned: tuple[object, object, PlannedEvents] = None, None, NOTHING_PLANNED  # after its two sources
        self._run_times: dict[str, tuple[str, float]] = {}
        self._nth: dict[str, int] = {}  # orders the workloads created in one second, by when we saw them
        self._latest: tuple[str | None, int] = (None, 0)
        self._terminating = cluster.pods.store.view(lambda pod: pod.metadata.deletion_timestamp and not run_uid_of(pod))
        self._nominated = cluster.pods.store.view(is_foreign_nominee)
        cluster.nodes.store.listen(self._node_changed)
        cluster.pods.store.listen(self._pod_changed)
        cluster.jobs.store.listen(self._work_changed)
        cluster.groups.store.listen(self._work_changed)
        cluster.monitor.listen(lambda change: self._mark_changed([change.host], []))
        # After the listeners above, so that whoever hears of a change finds it in the next snapshot.
        devices = (*cluster.devices.informers, cluster.devices.templates)
        for informer in (*cluster.decisive, *cluster.storage.informers, *devices, cluster.namespaces):
            informer.store.listen(self._announce_if_it_matters)
        cluster.monitor.listen(lambda _change: self._announce())

    def listen(self, listener: Callable[[], object]) -> None:
        """Call `listener` after each change that could alter a decision. It runs under a store's lock."""
        self._listeners.append(listener)

    def snapshot(self, now: float) -> Snapshot:
        # The pods are paused, or one that was bound meanwhile could be counted twice or not at all.
        with self._state_lock, self._cluster.pods.store.paused():
            version = self.version  # first, so that a change during the reading is never taken to be in it
            self._read_changes(now)
            state = self._state.copy()
            fleet = state.fleet
            fleet.existing = self._bound.snapshot()
            fleet.storage = self._cluster.storage.current()
            fleet.resource_claims = self._cluster.devices.claims()
            state.count_foreign(self._teams.foreign(fleet.foreign_pods))
            victims = self._victims()
            state.unconfirmed = frozenset(node for identity in victims for node in state.running[identity].nodes)
            for identity in victims:
                state.remove_running(identity)
            for identity, nodes_by_rank in self._assumed_nodes.items():
                if running := state.running.get(identity):
                    add_footprint(
                        fleet.free, fleet.footprint(running.workload.gang, nodes_by_rank, running.resources), -1
                    )
                    fleet.existing.assume(identity, running.workload.gang, nodes_by_rank)
            self._count_releasing(state, victims, now)
            count_nominated(fleet, self._nominated.values())
            for workload in map(self._waiting.__getitem__, self._refused):
                refusals = nodes_to_avoid(self._workloads[workload.id])
                state.withdraw(workload)
                state.submit(replace(workload, gang=avoiding(workload.gang, refusals, fleet, now)))
            Covers(state, now)
            self._records.add_to(state, self._workloads)
            return Snapshot(
                state, self._workloads.copy(), version, min(self._time_dependent.values(), default=math.inf)
            )

    def planned(self) -> PlannedEvents:
        """What the reservations and the maintenances have on record now."""
        reservations = self._cluster.reservations.store.frozen()
        maintenances = self._cluster.maintenances.store.frozen()
        old_reservations, old_maintenances, planned = self._planned
        if old_reservations is not reservations or old_maintenances is not maintenances:
            planned = planned_events(reservations.values(), maintenances.values())
            self._planned = reservations, maintenances, planned
        return planned

    @property
    def device_classes(self) -> DeviceClasses:
        """As they were last read. The value is replaced whole, so this needs no lock."""
        return self._classes

    def trial(self, workload: Workload, now: float) -> WorkloadInfo | None:
        """Convert a workload that is not in the cluster, so that a preview can add it to the next snapshot."""
        with self._state_lock, self._cluster.pods.store.paused():
            self._bound.expect(constraints_in(workload))
            self._read_changes(now)
            nth = self._nth.get(workload.id, 0)
            workload = self._cluster.with_namespace_queue(workload)
            return workload_info_of(workload, now, nth, self._classes, self._label_keys, self._state.queues)

    def jobs_beside(self, job: GpuJob) -> FindJob:
        return self._cluster.jobs_beside(job)

    def catch_up(self) -> None:
        """Read the changes so far. Call this periodically, so that they do not pile up before the next cycle."""
        with self._state_lock, self._cluster.pods.store.paused():
            self._read_changes(time.time())

    def inspect(self, read: Callable[[SchedulingState], R], timeout: float) -> R | None:
        """Call `read` on the state as last caught up, without a copy. Returns None if the cache stays busy."""
        if not self._state_lock.acquire(timeout=timeout):
            return None
        try:
            return read(self._state)
        finally:
            self._state_lock.release()

    def history(self) -> dict[str, list[float]]:
        """The run times of the succeeded workloads that are still in the cluster, by queue and in order."""
        runs: dict[str, list[float]] = {}
        with self._state_lock:
            for queue, seconds in sorted(self._run_times.values()):
                runs.setdefault(queue, []).append(seconds)
        return runs

    def _read_changes(self, now: float) -> None:
        devices = self._cluster.devices
        if due := {identity for identity, at in self._time_dependent.items() if at <= now}:
            self.version = next(self._versions)
        problem = devices.problem  # read first: the nodes are touched before it changes
        with self._changes_lock:
            nodes = self._changed_nodes
            workload = self._changed_work | due
            self._changed_nodes = set()
            self._changed_work = set()
        queues = {queue.name: queue.spec for queue in self._cluster.queues.store.values()}
        if self._teams.update(self._cluster.namespaces.store.frozen()) or queues != self._state.queues:
            workload |= self._workloads.keys()
        self._read_nodes(nodes)
        self._state.queues = queues
        self._state.plan(self.planned())
        self._state.shares = {each.name: share(each) for each in self._cluster.quotas.store.values()}
        layout = self._state.fleet.layout
        classes = DeviceClasses(
            devices.class_names(), layout.sliced_classes, problem, layout.gpu_classes, devices.templates.known()
        )
        if classes != self._classes:
            self._classes = classes
            workload |= {key for key, each in self._workloads.items() if claims_devices(each)}
        while True:
            for identity in workload:
                self._read_work(identity, now)
            self._bound.catch_up()
            if self._bound.label_keys == self._label_keys:
                return
            self._label_keys = self._bound.label_keys
            workload = set(self._workloads)

    def _read_nodes(self, changed: Iterable[str]) -> None:
        cluster = self._cluster
        topology = chosen_topology(self._cluster.topologies.store.values())
        same_layout = topology == self._state.fleet.layout.topology
        # Read after the changes were taken, so that a node is never judged by checks that are older than it is.
        checks = cluster.checks.store.frozen()
        if checks is not self._checks:
            self._checks = checks
            changed = {*changed, *self._node_infos}
        for name in changed:
            if usage := cluster.ledger.get(name):
                node_info = self._node_infos[name] = node_info_of(
                    usage, cluster.monitor.verdict(name).state, self._node_infos.get(name), checks.values()
                )
                same_layout = same_layout and self._state.fleet.update(node_info)
                if usage.held is None:
                    self._mark_changed([name], [])
            elif self._node_infos.pop(name, None):
                same_layout = False
        if not same_layout:
            old = self._state
            self._state = SchedulingState(Fleet(list(self._node_infos.values()), topology), old.queues)
            self._state.lines = old.lines
            self._state.planned = old.planned
            for running in old.running.values():
                self._state.add_running(running)

    def _read_work(self, identity: str, now: float) -> None:
        cluster = self._cluster
        state = self._state
        if old := self._waiting.pop(identity, None):
            state.withdraw(old)
        if identity in state.running:
            state.remove_running(identity)
        for table in (self._workloads, self._assumed_nodes, self._leaving_pods, self._preemptors, self._run_times):
            table.pop(identity, None)
        self._time_dependent.pop(identity, None)
        self._refused.discard(identity)

        workload = cluster.workload(identity)
        own = cluster.pods_of(workload) if workload else []
        evicted = workload is not None and _is_giving_up_its_room(workload)
        kept = set() if workload is None or workload.over or evicted else {pod.metadata.uid for pod in own}
        # The job controller is about to delete the pods of a job that is gone. Nothing deletes a gone group's pods.
        candidates = own if evicted else cluster.pods_by_job[identity]
        if leaving := [pod for pod in candidates if holds_resources(pod) and pod.metadata.uid not in kept]:
            self._leaving_pods[identity] = leaving
        if workload is None or _asks_for_nothing(workload):
            return
        status = workload.status
        if status.phase is WorkloadPhase.SUCCEEDED and status.completion_time:
            self._run_times[identity] = (
                workload.queue,
                ran_seconds(status)
                if any(each.gave_way for each in status.attempts)
                else parse_timestamp(status.completion_time) - admitted_at(workload),
            )
        nth = self._nth.get(identity, 0)
        if workload.over:
            return
        if not (info := workload_info_of(workload, now, nth, self._classes, self._label_keys, state.queues)):
            return
        array = None
        if isinstance(workload, GpuJob) and (array := self._array_of(workload)):
            info = as_copy(info, array, workload.array_index or 0, now, self._nth.get(array.id, 0))
        self._workloads[identity] = workload
        self._bound.expect(constraints_in(workload))
        if workload.queued:
            if identity in cluster.jobs.unreadable:  # what we have is an older version
                return
            if isinstance(workload, GpuJob) and workload.array_key and not (array and may_start(workload, array)):
                return
            state.submit(info)
            self._waiting[identity] = info
            times = map(parse_timestamp, filter(None, [status.retry_at, *status.avoid_nodes.values()]))
            if ahead := [at for at in times if at > now]:
                self._time_dependent[identity] = min(ahead)
            if nodes_to_avoid(workload) and not info.paused:
                self._refused.add(identity)
        elif not evicted:
            if (highest := state.quota(info.queue).max_priority) is not None:  # a priority can be edited later
                info = replace(info, priority=min(info.priority, highest))
            # A gang that is restarting, or is itself making room, is left alone.
            if running := running_of(info, workload, preemptible=status.admitted and not status.preemption):
                state.add_running(running)
            if info.gang.main.requirements.kind == DEVICE and (
                unseen := [pod for pod in own if self._awaits_claim(pod)]
            ):
                own = [pod for pod in own if pod not in unseen]
                self._time_dependent[identity] = now
            if any(nodes := promised_nodes(workload, own)):
                self._assumed_nodes[identity] = nodes
            if status.preemption:
                self._preemptors[identity] = workload

    def _array_of(self, copy: GpuJob) -> GpuJob | None:
        array = self._cluster.jobs.store.get(copy.array_key)
        return array if array and belongs_to(copy, array) else None

    def _awaits_claim(self, pod: Pod) -> bool:
        """Whether a bound pod's ResourceClaim has yet to arrive. Until it does, the pod is assumed."""
        usage = self._cluster.ledger.get(pod.spec.node_name) if holds_resources(pod) else None
        return usage is not None and all(each.pod.key != pod.key for each in usage.holders)

    def _victims(self) -> set[str]:
        """The workloads that a preemptor has named as victims, and that have not been evicted yet."""
        named = (
            victim
            for each in self._preemptors.values()
            if each.status.preemption
            for victim in each.status.preemption.victims
        )
        return {
            victim.id for victim in named if victim.id in self._state.running and victim.is_(self._workloads[victim.id])
        }

    def _count_releasing(self, state: SchedulingState, victims: set[str], now: float) -> None:
        """Count the room of the pods that are about to stop as releasing.

        A victim's room is waited for however long its grace period is, because a preemptor has been promised it.
        """
        cluster = self._cluster
        leaving = {pod.key: (pod, True) for pod in self._terminating.values()}
        for identity, pods in self._leaving_pods.items():
            evicted = (
                identity in self._workloads and self._workloads[identity].status.attempt.reason == EndReason.PREEMPTED
            )
            leaving |= {pod.key: (pod, not evicted) for pod in pods}
        leaving |= {pod.key: (pod, False) for identity in victims for pod in cluster.pods_of(self._workloads[identity])}
        for pod, hurried in leaving.values():
            owner = workload_id(pod)
            # A restarting gang is about to take its room again, so that room is not releasing.
            if owner not in state.running or pod in self._leaving_pods.get(owner, ()):
                count_releasing(state, cluster.ledger, pod, now, hurried=hurried)

    def _announce_if_it_matters(self, old: KubeObject | None, new: KubeObject | None) -> None:
        if not (old and new and old is not new and (is_only_reworded(old, new) or _is_only_renewed(old, new))):
            self._announce()

    def _announce(self) -> None:
        self.version = next(self._versions)
        for listener in self._listeners:
            listener()

    def _mark_changed(self, nodes: Iterable[str], workload: Iterable[str]) -> None:
        with self._changes_lock:
            self._changed_nodes.update(filter(None, nodes))
            self._changed_work.update(filter(None, workload))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self._mark_changed([node.name for node in (old, new) if node], [])

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pods = [pod for pod in (old, new) if pod]
        self._mark_changed([pod.spec.node_name for pod in pods], [workload_id(pod) for pod in pods])

    def _work_changed(self, old: Workload | None, new: Workload | None) -> None:
        if new and not old:
            second, nth = self._latest
            self._nth[new.id] = nth + 1 if second == new.metadata.creation_timestamp else 0
            self._latest = (new.metadata.creation_timestamp, self._nth[new.id])
        elif old and not new:
            self._nth.pop(old.id, None)
        self._mark_changed([], [each.id for each in (old, new) if each])
        if isinstance(array := new or old, GpuJob) and array.spec.array:
            edited = not (old and new) or old.metadata.generation != new.metadata.generation
            copies = self._cluster.copies_by_array[array.key]
            self._mark_changed([], [copy.id for copy in copies if edited or copy.queued])


def is_only_reworded(old: KubeObject, new: KubeObject) -> bool:
    """Whether a workload waits as it did, and differs at most in what it has been told about that."""
    if not (isinstance(old, QueuedObject) and isinstance(new, QueuedObject) and old.queued and new.queued):
        return False
    told = {field: getattr(old.status, field) for field in _TOLD}
    return _is_only_renewed(old, structs.replace(new, status=structs.replace(new.status, **told)))


def _is_only_renewed(old: KubeObject, new: KubeObject) -> bool:
    """Whether nothing that we read has changed but the version, as with a kubelet's heartbeat in a node's status."""
    metadata = structs.replace(new.metadata, resource_version=old.metadata.resource_version)
    return metadata == old.metadata and structs.replace(new, metadata=metadata) == old


def _asks_for_nothing(workload: Workload) -> bool:
    """Whether it is an array, whose copies ask instead, or a job that is out of line and has no nodes left."""
    return isinstance(workload, GpuJob) and bool(
        workload.spec.array or (workload.on_hold and not workload.status.nodes)
    )


def _is_giving_up_its_room(workload: Workload) -> bool:
    """Whether a gang was preempted, suspended or edited into another shape. Any other restart keeps its nodes."""
    status = workload.status
    suspended = isinstance(workload, GpuJob) and workload.spec.suspend
    displaced = suspended or status.attempt.reason in (EndReason.PREEMPTED, EndReason.SUSPENDED)
    return (displaced and not status.admitted) or (
        bool(status.nodes) and status.spec_hash != workload.spec.fingerprint()
    )


def promised_nodes(workload: Workload, pods: Iterable[Pod]) -> tuple[str, ...]:
    """The node assumed for each rank, or an empty name where a bound pod already counts for the rank.

    A rank that has ended keeps its node until its controller releases it, and is then left out.
    """
    status = workload.status
    counted = {rank_of(pod) for pod in pods if epoch_of(pod) == status.epoch and holds_resources(pod)}
    released = {*status.released_ranks}
    return tuple("" if rank in counted else node for rank, node in enumerate(status.nodes) if rank not in released)
