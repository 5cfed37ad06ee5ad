"""The manager: the caches, the leader election and the controllers that one worker process runs against a cluster.

Every worker keeps its caches up to date. Only the leader's controllers reconcile, and each of their writes checks the
Lease first.
"""

import os
import secrets
import socket
from typing import Protocol

from controllers.api import names
from controllers.api.installation import Ownership
from controllers.arrays.controller import ArrayController
from controllers.cache import ClusterCache
from controllers.capacity.autoscaling.controller import AutoscalingController
from controllers.capacity.controller import ProviderController
from controllers.capacity.drivers import DriverCache
from controllers.capacity.informers import CapacityInformers
from controllers.capacity.overflow.controller import OverflowController
from controllers.capacity.overflow.rebalancer import OverflowRebalancer
from controllers.config import Config
from controllers.groups.controller import GroupController
from controllers.health.checks.controller import CheckController
from controllers.health.checks.gate import AcceptanceController
from controllers.health.checks.runner import CheckRunner
from controllers.health.passive.nodes import NodeSignalController
from controllers.health.repair.controller import RepairController
from controllers.health.repair.notifier import AlertNotifier
from controllers.health.repair.retention import RetentionController
from controllers.health.repair.triage import TriageController
from controllers.jobs.controller import JobController
from controllers.jobs.job_tokens import BatchIssuer, TokenIssuer
from controllers.jobs.stalls import StallController
from controllers.kube import watchdog
from controllers.kube.client import Client
from controllers.kube.controller import Controller, Runnable, Ticker
from controllers.kube.events import EventRecorder
from controllers.kube.leader_election import LeaderElector
from controllers.kube.metrics import observe_request
from controllers.kube.objects import KubeObject, ObjectMeta
from controllers.kube.resources import LEASES
from controllers.maintenance.controller import MaintenanceController
from controllers.nodes.liveness.controller import LivenessController
from controllers.scheduling.bookings.node_marks import ReservedNodeController
from controllers.scheduling.cache import SchedulerCache
from controllers.scheduling.controller import Scheduler
from controllers.scheduling.eviction import EvictionController
from controllers.scheduling.namespace_queues import NamespaceQueueController
from controllers.scheduling.past_usage import PastUsageController
from controllers.scheduling.places import PlaceFinder
from controllers.sharing.controller import ClaimController

BACKLOG_JOBS = 8


class Reconciler(Protocol):
    """What the manager needs of each reconciler. docs/contributing/adding-a-controller.md has an example."""

    controller: Controller

    def resync(self) -> None:
        """Queue every key. The manager calls this when it becomes the leader, because a standby drops its keys."""


class Manager:
    """Builds every controller, starts and stops them, and resyncs them when this process takes the lead."""

    def __init__(
        self,
        client: Client,
        config: Config,
        gate: TokenIssuer | None = None,
        early_token: TokenIssuer | None = None,
        issue_batch: BatchIssuer | None = None,
    ) -> None:
        self.stuck: list[watchdog.WatchedRun] = []  # reconciles that the watchdog finds stuck
        self.identity = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self.client = client  # for reads; the controllers write through one that checks the Lease
        client.connection.observer = observe_request
        self.cluster = cluster = ClusterCache(client, config)
        self.elector = LeaderElector(
            client.connection,
            f"{names.SYSTEM_NAMESPACE}/{names.LEADER_LEASE}",
            self.identity,
            seconds=config.lease_seconds,
            # A process that cannot see the cluster, or cannot act on it, leaves the Lease to one that can.
            eligible=lambda: cluster.ownership is Ownership.OURS and cluster.fresh and not self.stuck,
        )
        writer = Client(client.connection, before_write=self.elector.check)
        self._events = EventRecorder(writer)
        self.scheduler_cache = SchedulerCache(cluster)
        self.places = PlaceFinder(self.scheduler_cache)
        self.groups = GroupController(writer, cluster, self._events, self._leading)
        self.triage = TriageController(writer, cluster, self._leading)
        self.capacity = CapacityInformers(client, cluster)
        drivers = DriverCache(writer, config.installation_id)
        rebalancer = OverflowRebalancer(
            writer, cluster, self.capacity, self.scheduler_cache, self.groups.sources.catalog, self._events
        )
        scheduler = Scheduler(writer, cluster, self.scheduler_cache, self._events, self._leading)
        jobs = JobController(writer, cluster, self._events, self._leading, gate, early_token, issue_batch)
        self.reconcilers: list[Reconciler] = [
            EvictionController(writer, cluster, self._events, self._leading, jobs.lacks_token),
            scheduler,
            scheduler.dry_runs,
            ReservedNodeController(writer, cluster, self._leading),
            NamespaceQueueController(writer, cluster, self._leading),
            PastUsageController(writer, cluster, self.scheduler_cache, self._leading),
            jobs,
            jobs.failures,
            jobs.idle_logs,
            *([jobs.fences] if jobs.fences else []),
            ArrayController(writer, cluster, self._events, self._leading),
            StallController(writer, cluster, self._events, self._leading),
            self.groups,
            self.groups.failures,
            LivenessController(writer, cluster.nodes, cluster.monitor, self._events, self._leading),
            self.triage,
            NodeSignalController(writer, cluster, self._leading),
            RepairController(writer, cluster, self._events, self._leading),
            MaintenanceController(writer, cluster, self._events, self._leading),
            AcceptanceController(writer, cluster, self._events, self._leading),
            CheckController(writer, cluster, self.scheduler_cache, self._leading),
            CheckRunner(writer, cluster, self._leading),
            ClaimController(writer, cluster, self._events, self._leading),
            OverflowController(writer, cluster, self.capacity, rebalancer, drivers, self._events, self._leading),
            ProviderController(writer, cluster, self.capacity, drivers, self._events, self._leading),
            AutoscalingController(writer, cluster, self.scheduler_cache, self._events, self._leading),
            AlertNotifier(writer, cluster, self._leading),
            RetentionController(writer, cluster, self._leading),
        ]
        self._job_queue = jobs.controller.queue
        self._missed_work = True
        self._was_frozen = False
        self._overseer = Ticker("overseer", 0.1, self._oversee)
        self._catching_up = Ticker("scheduler-cache", 0.3, self.scheduler_cache.catch_up)
        self._watchdog = Ticker("watchdog", 0.5, self._find_stuck)

    @property
    def backlogged(self) -> bool:
        """Whether jobs are waiting in numbers to be reconciled, as when many start together."""
        return self._job_queue.depth >= BACKLOG_JOBS

    def start(self) -> None:
        runnables: list[Runnable] = [
            self.cluster,
            self.capacity,
            self.groups.sources,
            self._events,
            *(reconciler.controller for reconciler in self.reconcilers),
        ]
        for runnable in (*runnables, self.elector, self._overseer, self._catching_up, self._watchdog):
            runnable.start()

    def stop(self) -> None:
        self._overseer.stop()
        self._catching_up.stop()
        self._watchdog.stop()
        for reconciler in self.reconcilers:
            reconciler.controller.stop()
        # Giving the Lease up lets the next leader in at once, so the writes under way must land first.
        for reconciler in self.reconcilers:
            reconciler.controller.join(self.cluster.config.lease_seconds / 3)
        for runnable in (self.elector, self._events, self.groups.sources, self.capacity, self.cluster):
            runnable.stop()

    def _leading(self) -> bool:
        if leading := self.elector.leading:
            return leading
        self._missed_work = True
        return False

    def _find_stuck(self) -> None:
        ours = {thread for reconciler in self.reconcilers for thread in reconciler.controller.threads}
        self.stuck = [each for each in watchdog.stuck(self.cluster.config.stuck_seconds) if each.thread in ours]

    def _oversee(self) -> None:
        if not self._leading():
            return
        if self._missed_work:
            self._missed_work = False
            for reconciler in self.reconcilers:
                reconciler.resync()
        frozen = self.cluster.monitor.frozen
        if frozen and not self._was_frozen:
            about = KubeObject(ObjectMeta(names.LEADER_LEASE, names.SYSTEM_NAMESPACE))
            message = "too many nodes fell silent at once; none is declared Dead until they return"
            self._events.record(LEASES, about, "LivenessFrozen", message, warning=True)
        self._was_frozen = frozen
