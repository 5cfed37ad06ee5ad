"""The scheduler's loop: it runs a cycle and writes each admission to the workload's status.

The controllers of jobs and groups then create or release the pods.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GPU_JOBS, GpuJob
from controllers.api.workload import Preemption, ResourceAssignment, Victim, WorkloadStatus
from controllers.cache import ClusterCache
from controllers.jobs import status as steps
from controllers.jobs import status_writer
from controllers.jobs.assignments import resource_assignments
from controllers.jobs.plausibility import warnings
from controllers.kube.client import Client
from controllers.kube.controller import Controller, run_logged
from controllers.kube.errors import ApiError, Conflict, NotFound
from controllers.kube.events import EventRecorder
from controllers.kube.fan_out import fan_out
from controllers.scheduling import metrics
from controllers.scheduling.bookings.writer import THOROUGH_SECONDS, ReservationWriter
from controllers.scheduling.cache import SchedulerCache, Snapshot
from controllers.scheduling.core.cycle import cycle
from controllers.scheduling.core.model import DEVICE, Admission
from controllers.scheduling.core.notices import Notice
from controllers.scheduling.core.ring import ring
from controllers.scheduling.core.state import CarryOver
from controllers.scheduling.dryrun import DryRunController
from controllers.scheduling.eviction import give_notice
from controllers.scheduling.gpu_unit import from_core
from controllers.scheduling.pacing import IDLE_SECONDS, CyclePacer
from controllers.scheduling.pending_status import PendingStatusWriter
from controllers.scheduling.quota_shares import QuotaShareWriter

# There is one thread, so cycles never overlap and any number of changes cost one cycle.
CYCLE = "cycle"
STATUSES = "statuses"  # what is left to write of the last cycle's explanations
REST_SECONDS = 0.02
REFUSED_SECONDS = 10.0
OLD_CRD = "its queue has a time limit, which the cluster's CRD of GpuJob is too old to record; renew the CRDs"


class Scheduler:
    """Runs a scheduling cycle whenever the cluster changes, at planned times, and now and then while work waits."""

    def __init__(
        self,
        client: Client,
        cluster: ClusterCache,
        scheduler_cache: SchedulerCache,
        events: EventRecorder,
        enabled: Callable[[], bool],
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._scheduler_cache = scheduler_cache
        self._events = events
        self._carry_over = CarryOver()
        self._pacer = CyclePacer()
        self._refused: dict[str, float] = {}
        self._crd_is_current = False
        self._quota_shares = QuotaShareWriter(client, cluster)
        self._reservations = ReservationWriter(client, cluster, scheduler_cache, events)
        self._pending_status = PendingStatusWriter(client, cluster, scheduler_cache)
        self.dry_runs = DryRunController(client, cluster, enabled)
        self._queued = [each.store.view(lambda workload: workload.queued) for each in (cluster.jobs, cluster.groups)]
        self.controller = Controller("admission", self._reconcile, enabled)
        scheduler_cache.listen(self.resync)

    def resync(self) -> None:
        if self._has_work() or self._reservations.has_work:
            self.controller.add(CYCLE)

    def _has_work(self) -> bool:
        return any(map(len, self._queued)) or bool(len(self._cluster.quotas.store))

    def _reconcile(self, key: str) -> float | None:
        return self.cycle() if key == CYCLE else self._pending_status.write()

    def cycle(self) -> float | None:
        if self._cluster.monitor.starting:  # every node is Unknown, so pods would overflow for lack of room
            return REST_SECONDS
        now = time.time()
        began = time.thread_time()
        self._quota_shares.begin()
        attempt_began = time.monotonic()
        snapshot = self._scheduler_cache.snapshot(now)
        snapshot.state.carry_over = self._carry_over
        self._reservations.settle(snapshot.state, now)
        self._refused = {key: until for key, until in self._refused.items() if until > now}
        if self._refused:
            for workload in [workload for workload in snapshot.state.waiting() if workload.id in self._refused]:
                snapshot.state.withdraw(workload)
        decided = cycle(snapshot.state, now, self._cluster.config.ageing_seconds)
        self._carry_over = snapshot.state.carry_over
        admitted = fan_out(partial(self._admit, snapshot), decided.admissions)
        for notice in decided.notices:
            run_logged("telling a job to make way", partial(self._give_notice, snapshot, notice))
        metrics.observe_admission_attempt(any(admitted), time.monotonic() - attempt_began)
        if all(admitted):  # otherwise the state counts workloads that were not admitted
            self._quota_shares.settle(snapshot.state, now)
            self._pending_status.take(snapshot, decided, now)
            if (seconds := self._pending_status.write()) is not None:
                self.controller.queue.add_after(STATUSES, seconds)
        cpu_seconds = time.thread_time() - began
        # The informers and the other controllers share the GIL. Sleeping as long as we ran leaves them half of it.
        time.sleep(max(REST_SECONDS, min(cpu_seconds, IDLE_SECONDS)))
        if not (self._has_work() or self._reservations.has_work):
            return None
        idle = IDLE_SECONDS if self._has_work() else THOROUGH_SECONDS
        if all(admitted) and not self._refused:
            idle = max(
                idle, self._pacer.seconds_to_next(snapshot, cpu_seconds, now, self._cluster.config.ageing_seconds)
            )
        return min(idle, max(0.0, snapshot.state.planned.next_moment(now) - time.time()))

    def _give_notice(self, snapshot: Snapshot, notice: Notice) -> None:
        claimant = snapshot.workloads[notice.claimant]
        with suppress(TimeoutError):  # its dry run has no answer yet
            if self.dry_runs.confirms(claimant):
                victim = snapshot.workloads[notice.victim.workload.id]
                booking = notice.booking.name if notice.booking else ""
                give_notice(
                    self._client, self._cluster, self._events, victim, claimant, booking, time_sharing=not booking
                )

    def _admit(self, snapshot: Snapshot, admission: Admission) -> bool:
        """Store a whole assignment with one conditional write, and return whether that succeeded.

        If the workload has changed meanwhile, its room stays unused until the next cycle, so that it keeps its place.
        """
        workload = snapshot.workloads[admission.workload.id]
        if not self._is_in_its_queue(workload):
            return False
        placement = admission.placement
        victims = [snapshot.workloads[victim.workload.id] for victim in admission.victims]
        preemption = None
        if victims:
            named = tuple(Victim(each.id, each.metadata.uid, each.status.epoch) for each in victims)
            preemption = Preemption(
                named,
                admission.evict_first,
                max(each.spec.checkpoint_grace_seconds for each in victims),
                time_sharing=admission.time_sharing,
            )
        layout = snapshot.state.fleet.layout
        nodes = placement.nodes
        modelled = ring(layout, nodes, admission.workload.gradient_bytes)
        grants: tuple[ResourceAssignment, ...] = ()
        if placement.resources and admission.workload.gang.main.requirements.kind != DEVICE:
            labels = [layout.node_infos[layout.index[node]].labels for node in nodes]
            grants = resource_assignments([from_core(each) for each in placement.resources], labels)
        limits = snapshot.state.quota(workload.queue).time_limits
        status = steps.admitted(workload, nodes, placement.where, time.time(), modelled, preemption, grants, limits)
        record = partial(self._events.record, steps.resource_of(workload), workload)
        try:
            if not self.dry_runs.confirms(workload):
                return False
            if limits and not self._keeps_time_limits(workload, status):
                self._refused[workload.id] = time.time() + REFUSED_SECONDS
                record("NotAdmitted", OLD_CRD, warning=True)
                return False
            self._cluster.assume(status_writer.write_status(self._client, workload, status), changed=True)
        except (Conflict, NotFound):
            return False
        except TimeoutError:  # its room goes to others until its dry run has an answer
            self._refused[workload.id] = time.time() + IDLE_SECONDS
            return False
        except ApiError as error:  # such as a webhook of its namespace; its room goes to others for a while
            self._refused[workload.id] = time.time() + REFUSED_SECONDS
            record("NotAdmitted", f"its assignment cannot be stored: {error}", warning=True)
            return False
        metrics.observe_admission(admission.workload, time.time())
        record("Admitted", f"epoch {status.epoch} placed on {placement.where}")
        if status.epoch == 1 and isinstance(workload, GpuJob) and (found := warnings(workload.spec)):
            record("DoubtfulSpec", "; ".join(found), warning=True)  # the only warning that kubectl shows
        return True

    def _is_in_its_queue(self, workload: Workload) -> bool:
        """A job can reach the cache before its Namespace does, and would then evade that namespace's queue."""
        namespaces = self._cluster.namespaces
        known = namespaces.absent or namespaces.store.get(workload.metadata.namespace)
        return bool(known) and self._cluster.with_namespace_queue(workload) is workload

    def _keeps_time_limits(self, workload: Workload, status: WorkloadStatus) -> bool:
        """An older CRD of GpuJob would drop an attempt's time limits, and the job would run without them."""
        if isinstance(workload, GpuJob) and not self._crd_is_current:
            trial = self._client.write_status(GPU_JOBS, workload, status, dry_run=True)
            self._crd_is_current = trial.status.attempt.time_limits is not None
            return self._crd_is_current
        return True
