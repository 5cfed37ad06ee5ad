"""Everything that one worker process runs against a cluster. The loops that write act only behind the Lease."""

import os
import secrets
import socket
from typing import Protocol

from controllers.autoscaling.controller import AutoscalingController
from controllers.capacity.controller import ProviderController
from controllers.capacity.dispatcher import Dispatcher
from controllers.capacity.drivers import Drivers
from controllers.capacity.homecoming import Homecoming
from controllers.capacity.watch import CapacityWatch
from controllers.claims.controller import ClaimController
from controllers.cluster import Cluster
from controllers.config import Config
from controllers.groups.controller import GroupController
from controllers.jobs.controller import JobController
from controllers.jobs.passes import Gate
from controllers.jobs.stalls import StallNotices
from controllers.kube import names, watchdog
from controllers.kube.client import Client
from controllers.kube.events import Recorder
from controllers.kube.installation import Ownership
from controllers.kube.leader import Elector
from controllers.kube.loop import Part, Ticker, Workers
from controllers.kube.objects import KubeObject, Meta
from controllers.kube.resources import LEASES
from controllers.liveness.writer import NodeWriter
from controllers.repair.controller import RepairController
from controllers.repair.notifier import Notifier
from controllers.repair.retention import Retention
from controllers.repair.triage import Triage
from controllers.scheduling.admission import Admission
from controllers.scheduling.eviction import Evictor
from controllers.scheduling.tracker import Tracker


class Loop(Protocol):
    workers: Workers

    def resync(self) -> None:
        """Queue every key: changes were dropped while this process did not lead."""


class Runtime:
    def __init__(
        self, client: Client, config: Config, gate: Gate | None = None, early_token: Gate | None = None
    ) -> None:
        self.stuck: list[watchdog.Pass] = []  # of the loops that write
        self.identity = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self.cluster = cluster = Cluster(client, config)
        self.elector = Elector(
            client.connection,
            f"{names.SYSTEM_NAMESPACE}/{names.LEADER_LEASE}",
            self.identity,
            seconds=config.lease_seconds,
            # A process that cannot see the cluster, or cannot act on it, leaves the Lease to one that can.
            eligible=lambda: cluster.ownership is Ownership.OURS and cluster.fresh and not self.stuck,
        )
        writer = Client(client.connection, before_write=self.elector.check)
        self._events = Recorder(writer)
        self.tracker = Tracker(cluster)
        self.groups = GroupController(writer, cluster, self._events, self._leading)
        self.triage = Triage(writer, cluster, self._leading)
        self.capacity, drivers = CapacityWatch(client, cluster), Drivers(writer, config.installation_id)
        homecoming = Homecoming(writer, cluster, self.capacity, self.tracker, self.groups.sources.catalog, self._events)
        admission = Admission(writer, cluster, self.tracker, self._events, self._leading)
        jobs = JobController(writer, cluster, self._events, self._leading, gate, early_token)
        self.loops: list[Loop] = [
            Evictor(writer, cluster, self._events, self._leading, jobs.lacks_token),
            admission,
            admission.dry_runs,
            jobs,
            *([jobs.fences] if jobs.fences else []),
            StallNotices(writer, cluster, self._events, self._leading),
            self.groups,
            NodeWriter(writer, cluster.nodes, cluster.monitor, self._events, self._leading),
            self.triage,
            RepairController(writer, cluster, self._events, self._leading),
            ClaimController(writer, cluster, self._events, self._leading),
            Dispatcher(writer, cluster, self.capacity, homecoming, drivers, self._events, self._leading),
            ProviderController(writer, cluster, self.capacity, drivers, self._events, self._leading),
            AutoscalingController(writer, cluster, self.tracker, self._events, self._leading),
            Notifier(writer, cluster, self._leading),
            Retention(writer, cluster, self._leading),
        ]
        self._missed_work = True
        self._was_frozen = False
        self._overseer = Ticker("overseer", 0.1, self._oversee)
        self._catching_up = Ticker("tracker", 0.3, self.tracker.catch_up)
        self._watchdog = Ticker("watchdog", 0.5, self._find_stuck)

    def start(self) -> None:
        parts: list[Part] = [
            self.cluster,
            self.capacity,
            self.groups.sources,
            self._events,
            *(loop.workers for loop in self.loops),
        ]
        for part in (*parts, self.elector, self._overseer, self._catching_up, self._watchdog):
            part.start()

    def stop(self) -> None:
        self._overseer.stop()
        self._catching_up.stop()
        self._watchdog.stop()
        for loop in self.loops:
            loop.workers.stop()
        # Giving the Lease up lets the next leader in at once, so the writes under way must land first.
        for loop in self.loops:
            loop.workers.join(self.cluster.config.lease_seconds / 3)
        for part in (self.elector, self._events, self.groups.sources, self.capacity, self.cluster):
            part.stop()

    def _leading(self) -> bool:
        if leading := self.elector.leading:
            return leading
        self._missed_work = True
        return False

    def _find_stuck(self) -> None:
        ours = {thread for loop in self.loops for thread in loop.workers.threads}
        self.stuck = [each for each in watchdog.stuck(self.cluster.config.stuck_seconds) if each.thread in ours]

    def _oversee(self) -> None:
        if not self._leading():
            return
        if self._missed_work:
            self._missed_work = False
            for loop in self.loops:
                loop.resync()
        frozen = self.cluster.monitor.frozen
        if frozen and not self._was_frozen:
            about = KubeObject(Meta(names.LEADER_LEASE, names.SYSTEM_NAMESPACE))
            message = "too many nodes fell silent at once; none is declared Dead until they return"
            self._events.record(LEASES, about, "LivenessFrozen", message, warning=True)
        self._was_frozen = frozen
