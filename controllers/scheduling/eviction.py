"""Carries out the preemption in a preemptor's status: it waits for the preemptor's pods, then evicts the victims."""

import re
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from controllers.api.gpugroup import GpuGroup, Workload, is_requeueable, workload_id
from controllers.api.gpujob import GpuJob
from controllers.api.gpureservation import ReservationPhase
from controllers.api.workload import Preemption, WorkloadStatus, epoch_of, rank_of
from controllers.cache import ClusterCache
from controllers.groups.plan import BARE
from controllers.jobs import status as steps
from controllers.jobs import status_writer
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.jobs.worker_pods import pending_reason
from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.kube.controller import Controller
from controllers.kube.events import EventRecorder
from controllers.kube.objects import Pod
from controllers.kube.requests import holds_resources
from controllers.kube.resources import PODS
from controllers.scheduling import metrics
from controllers.util.words import job_name

LOOK_SECONDS = 0.25
OVERDUE_SECONDS = 60.0  # past the victims' grace period; the preemptor's start timeout then runs anyway
# The messages in which kube-scheduler blames other pods.
_CROWDED = re.compile(
    r"Insufficient |Too many pods|cannot allocate all claims|didn't have free ports|anti-affinity rules"
    r"|had no available disk|exceed max volume count|ReadWriteOncePod|topology spread constraints(?! \(missing)"
)
_AWAITS_PEERS = re.compile(r"didn't match pod affinity rules")


def lacks_only_room(pods: Sequence[Pod], workers: int) -> bool:
    """Whether kube-scheduler has seen every pod, and has either bound it or found only other pods in its way.

    Nobody must be evicted for a pod that would be refused anyway. kube-scheduler stops at the first filter that fails,
    so this does not prove that the later filters would pass. For those we rely on having applied them ourselves.
    """
    obstacles = [pending_reason(pod) for pod in pods if not pod.spec.node_name]
    crowded = [why for why in obstacles if _CROWDED.search(why)]
    awaiting_peers = [why for why in obstacles if crowded and why not in crowded and _AWAITS_PEERS.search(why)]
    return len(pods) >= workers and len(crowded) + len(awaiting_peers) == len(obstacles)


def _is_leaving(workload: Workload) -> bool:
    """Whether it gives up its room of its own accord, although its status may not say so yet."""
    return workload.over or (isinstance(workload, GpuJob) and workload.spec.suspend)


def give_notice(
    client: Client,
    cluster: ClusterCache,
    events: EventRecorder,
    victim: Workload,
    preemptor: Workload,
    reservation: str,
    *,
    time_sharing: bool = False,
) -> None:
    """End a victim's attempt, so that its pods are told to stop. `reservation` names the one that it makes way for."""
    if time_sharing:
        reason, why = "TimeSharing", "time-sharing"
    elif reservation:
        reason, why = "Reservation", f"the reservation {reservation}"
    elif preemptor.spec.priority > victim.spec.priority:
        reason, why = "Priority", "a higher priority"
    else:
        reason, why = "Guarantee", f"the guarantee of {preemptor.queue}"
    message = f"{'gave way to' if time_sharing else 'preempted by'} {job_name(preemptor.id)}, for {why}"
    status = steps.ended(victim, AttemptEnd(EndReason.PREEMPTED, message), time.time())
    if time_sharing:
        status = replace(status, attempts=(*status.attempts[:-1], replace(status.attempt, gave_way=True)))
    if not is_requeueable(victim):
        message += f"; {BARE}"
    cluster.assume(status_writer.write_status(client, victim, replace(status, message=message)))
    metrics.EVICTED_WORKLOADS.labels(metrics.queue_label(victim.queue, cluster.queues.store.frozen()), reason).inc()
    events.record(steps.resource_of(victim), victim, EndReason.PREEMPTED.value, message, warning=not time_sharing)


class EvictionController:
    """Reconciles each preemptor, by its id, until its victims' pods have stopped."""

    def __init__(
        self,
        client: Client,
        cluster: ClusterCache,
        events: EventRecorder,
        enabled: Callable[[], bool],
        lacks_token: Callable[[GpuJob], bool] = lambda job: False,
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._events = events
        self._lacks_token = lacks_token
        self.controller = Controller("preemption", self.reconcile, enabled)
        cluster.jobs.store.listen(self._work_changed)
        cluster.groups.store.listen(self._work_changed)
        cluster.pods.store.listen(self._pod_changed)

    def resync(self) -> None:
        for job in self._cluster.jobs.store.values():
            self._consider(job)
        for group in self._cluster.groups.store.values():
            self._consider(group)

    def reconcile(self, identity: str) -> float | None:
        cluster = self._cluster
        now = time.time()
        preemptor = cluster.workload(identity)
        if preemptor is None or _is_leaving(preemptor) or not (preemption := preemptor.status.preemption):
            return None
        status = preemptor.status
        pods = [pod for pod in cluster.pods_of(preemptor) if epoch_of(pod) == status.epoch and not pod.finished]
        if not preemption.noticed_at:
            workers = preemptor.first_pods if isinstance(preemptor, GpuGroup) else len(status.nodes)
            if not preemption.evict_first and not lacks_only_room(pods, workers):
                return None
            if preemption.evict_first and isinstance(preemptor, GpuJob) and self._lacks_token(preemptor):
                return LOOK_SECONDS  # otherwise neither side would run while the database is away
            self._nominate(pods, status)
            # This write fails if the preemptor has been cancelled or taken down since we looked.
            self._write(preemptor, replace(status, preemption=replace(preemption, noticed_at=format_timestamp(now))))
            return None

        for victim in preemption.victims:
            if (
                (workload := cluster.workload(victim.id))
                and victim.is_(workload)
                and workload.status.admitted
                and not _is_leaving(workload)
            ):
                reservation = self._reservation_for(preemptor, workload)
                give_notice(
                    self._client,
                    cluster,
                    self._events,
                    workload,
                    preemptor,
                    reservation,
                    time_sharing=preemption.time_sharing,
                )
        self._nominate(pods, status)
        overdue = now > parse_timestamp(preemption.noticed_at) + preemption.grace_seconds + OVERDUE_SECONDS
        if self._lingering(preemption) and not overdue:
            return LOOK_SECONDS
        attempts = (*status.attempts[:-1], replace(status.attempt, cleared_at=format_timestamp(now)))
        self._write(preemptor, replace(status, preemption=None, attempts=attempts))
        return None

    def _nominate(self, pods: Sequence[Pod], status: WorkloadStatus) -> None:
        """Set `nominatedNodeName`, so that kube-scheduler keeps the room from pods of no higher priority.

        Except in 1.34, kube-scheduler clears the nomination of a pod that may preempt whenever it finds no victims for
        that pod.
        """
        for pod in pods:
            if not pod.spec.node_name and pod.status.nominated_node_name != (node := status.nodes[rank_of(pod)]):
                patch = {
                    "metadata": {"resourceVersion": pod.metadata.resource_version},
                    "status": {"nominatedNodeName": node},
                }
                self._cluster.pods.assume(self._client.patch(PODS, pod.key, patch, "status"))

    def _reservation_for(self, preemptor: Workload, victim: Workload) -> str:
        """The active reservation whose GPUs the preemptor takes from another queue's victim, or an empty string."""
        contested = {*preemptor.status.nodes} & {*victim.status.nodes} if preemptor.queue != victim.queue else set()
        for each in self._cluster.reservations.store.values():
            status = each.status
            theirs = (
                status.phase is ReservationPhase.ACTIVE and status.granted and status.granted.queue == preemptor.queue
            )
            if theirs and not contested.isdisjoint(status.nodes):
                return each.name
        return ""

    def _lingering(self, preemption: Preemption) -> bool:
        by_job = self._cluster.pods_by_job
        by_group = self._cluster.pods_by_group
        pods = ((victim, pod) for victim in preemption.victims for pod in (*by_job[victim.id], *by_group[victim.id]))
        return any(holds_resources(pod) and epoch_of(pod) == victim.epoch for victim, pod in pods)

    def _write(self, workload: Workload, status: WorkloadStatus) -> None:
        self._cluster.assume(status_writer.write_status(self._client, workload, status))

    def _consider(self, workload: Workload | None) -> None:
        if workload and workload.status.preemption:
            self.controller.add(workload.id)

    def _work_changed(self, old: Workload | None, new: Workload | None) -> None:
        self._consider(new)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and (identity := workload_id(new)):
            self._consider(self._cluster.workload(identity))
