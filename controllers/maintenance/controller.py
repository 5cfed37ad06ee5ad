"""The Maintenance controller. It carries out `lifecycle.decide`, and leaves every write on a node to the repairs."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import msgspec

from controllers.api import names
from controllers.api.gpugroup import Workload
from controllers.api.maintenance import MAINTENANCES, Maintenance, MaintenancePhase, NodeProgress, NodeState
from controllers.api.noderepair import NODE_REPAIRS, NodeRepair, PlannedWork, RepairOrder
from controllers.cache import ClusterCache
from controllers.health.diagnosis import prerequisites
from controllers.health.diagnosis.maintenance_offer import Offer
from controllers.health.facts import FactsReader
from controllers.health.repair.overview import limits_of
from controllers.kube.client import Client
from controllers.kube.controller import Controller
from controllers.kube.errors import ApiError, Conflict
from controllers.kube.events import EventRecorder
from controllers.kube.resources import NODES
from controllers.maintenance import turns
from controllers.maintenance.lifecycle import ObservedMaintenance, cancellation, decide
from controllers.maintenance.offer import publish_offer
from controllers.maintenance.situation import FleetView
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.util.cpu_budget import CpuBudget

OFFER_KEY = "(the offer)"  # not a maintenance's name
RETRY_SECONDS = 1.0
POLL_SECONDS = 2.0  # for what no listener reports: a checkpoint, a node's health, another scheduler's pod
IDLE_SECONDS = 10.0  # the same while it is not running, and between two looks at its prerequisites
CPU_SHARE = 0.2  # of this process, however many nodes are planned for


class MaintenanceController:
    def __init__(
        self, client: Client, cluster: ClusterCache, events: EventRecorder, enabled: Callable[[], bool]
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._events = events
        self._facts = FactsReader(client)
        self._lacks: dict[str, tuple[float, str]] = {}  # by maintenance, with when it was found
        self._budget = CpuBudget(CPU_SHARE)
        # One thread, so that two maintenances with the same nodes never both start.
        self.controller = Controller("maintenances", self.reconcile, enabled)
        self._open = cluster.maintenances.store.view(lambda each: not each.finished)
        self._open_turns = cluster.repairs.store.index(lambda each: "" if each.finished else each.maintenance or "")
        cluster.maintenances.store.listen(self._maintenance_changed)
        cluster.repairs.store.listen(self._repair_changed)
        cluster.record.store.listen(lambda _old, _new: self._wake_all())
        cluster.jobs.store.listen(self._work_changed)
        cluster.groups.store.listen(self._work_changed)

    def resync(self) -> None:
        self._wake_all()
        for name in (OFFER_KEY, *self._open_turns.groups()):
            self.controller.add(name)

    def reconcile(self, name: str) -> float | None:
        cluster = self._cluster
        if not (cluster.maintenances.fresh and cluster.repairs.fresh and cluster.record.fresh):
            return RETRY_SECONDS
        if name == OFFER_KEY:
            if cluster.maintenances.absent:
                return IDLE_SECONDS
            publish_offer(self._client, Offer.of(cluster.config))
            return None
        maintenance = cluster.maintenances.store.get(name)
        self._cancel_strays(name, maintenance)
        if maintenance is None or maintenance.finished:
            self._lacks.pop(name, None)
            return None
        if rest := self._budget.rest:
            return rest
        if cluster.monitor.starting or not cluster.reservations.fresh:
            return RETRY_SECONDS
        observed = self._observe(maintenance)
        now = time.time()
        with self._budget.spending():
            plan = decide(maintenance, observed, now)
        # First, so that nothing is done for a maintenance that has changed since it was cached.
        if plan.status != maintenance.status:
            written = self._client.write_status(MAINTENANCES, maintenance, plan.status)
            cluster.maintenances.assume(written)
            self._record(maintenance, written)
        elif plan.create and self._client.find(MAINTENANCES, name) != maintenance:
            return RETRY_SECONDS
        for manifest in plan.create:
            with suppress(Conflict):
                cluster.repairs.assume(self._client.create(NODE_REPAIRS, manifest))
        for turn, order in plan.orders:
            self._give(turn, order)
        poll = POLL_SECONDS if plan.status.phase is MaintenancePhase.RUNNING else IDLE_SECONDS
        return min(poll, plan.wake_at - now) if plan.wake_at > now else poll

    def _observe(self, maintenance: Maintenance) -> ObservedMaintenance:
        cluster = self._cluster
        out = (each for each in maintenance.status.nodes if each.out)
        return ObservedMaintenance(
            view_of(cluster),
            partial(self._client.list, NODES, selectors=names.REAL_NODES),
            {each.name: turn for each in out if (turn := self._turn(maintenance, each))},
            partial(self._client.list, MAINTENANCES),
            self._lacking(maintenance),
            limits_of(cluster).paused,
        )

    def _turn(self, maintenance: Maintenance, progress: NodeProgress) -> NodeRepair | None:
        """A turn is missing only if the API server says so, since the last leader may just have created it."""
        name = turns.turn_name(maintenance, progress)
        return self._cluster.repairs.store.get(name) or self._client.find(NODE_REPAIRS, name)

    def _lacking(self, maintenance: Maintenance) -> str:
        """What the installation lacks for this maintenance's turns."""
        found_at, lacks = self._lacks.get(maintenance.name, (-IDLE_SECONDS, ""))
        if time.monotonic() - found_at >= IDLE_SECONDS:
            work = PlannedWork.of(maintenance)
            problem = Offer.of(self._cluster.config).lacks(work)
            jobs = prerequisites.for_jobs(self._facts.cluster()) if work.is_privileged else ()
            lacks = problem.message if problem else prerequisites.blockers(jobs) or self._refusal(maintenance)
            self._lacks[maintenance.name] = time.monotonic(), lacks
        return lacks

    def _refusal(self, maintenance: Maintenance) -> str:
        """Why the API server would not store a turn, as with an older CRD."""
        trial = turns.manifest(maintenance, NodeProgress("trial", NodeState.WAITING))
        try:
            self._client.create(NODE_REPAIRS, trial, dry_run=True)
        except ApiError as error:
            if error.code not in (400, 403, 404, 422):
                raise
            return f"a NodeRepair cannot be created for it, so apply this release's CRDs and rights: {error}"
        return ""

    def _cancel_strays(self, name: str, cached: Maintenance | None) -> None:
        """End the turns that no maintenance counts, such as those of one that was deleted."""
        if not _strays(self._open_turns[name], cached):
            return
        for turn in _strays(self._open_turns[name], self._client.find(MAINTENANCES, name)):
            if order := cancellation(turn, "gpucloud", f"no maintenance {name} has this node out"):
                self._give(turn, order)

    def _give(self, turn: NodeRepair, order: RepairOrder) -> None:
        unchanged = {"resourceVersion": turn.metadata.resource_version}
        patch = {"metadata": unchanged, "spec": {"order": msgspec.structs.asdict(order)}}
        with suppress(Conflict):  # its change queues the maintenance again
            self._cluster.repairs.assume(self._client.patch(NODE_REPAIRS, turn.name, patch))

    def _record(self, old: Maintenance, new: Maintenance) -> None:
        if new.status.phase is not old.status.phase:
            warning = new.phase in (MaintenancePhase.STOPPED, MaintenancePhase.REFUSED)
            self._events.record(MAINTENANCES, new, new.phase.value, new.status.message, warning=warning)

    def _wake_all(self) -> None:
        for maintenance in self._open.values():
            self.controller.add(maintenance.name)

    def _maintenance_changed(self, old: Maintenance | None, new: Maintenance | None) -> None:
        if maintenance := new or old:
            self.controller.add(maintenance.name)
        if new is None or new.finished:
            self._wake_all()

    def _repair_changed(self, old: NodeRepair | None, new: NodeRepair | None) -> None:
        if (repair := new or old) and repair.maintenance:
            self.controller.add(repair.maintenance)

    def _work_changed(self, old: Workload | None, new: Workload | None) -> None:
        if len(self._open) and _place(old) != _place(new):
            self._wake_all()


def view_of(cluster: ClusterCache) -> FleetView:
    def workloads_on(node: str) -> Iterable[Workload]:
        jobs, groups = (index[node] for index in cluster.work_by_node)
        found: list[Workload | None] = [*map(cluster.jobs.store.get, jobs), *map(cluster.groups.store.get, groups)]
        return [each for each in found if each]

    return FleetView(
        cluster.ledger.get,
        workloads_on,
        lambda node: cluster.repairs_by_node[node],
        lambda node: cluster.liveness(node) is Liveness.DEAD,
        cluster.reservations.store.values(),
        cluster.progress.last_checkpoint,
    )


def _strays(open_turns: Iterable[NodeRepair], maintenance: Maintenance | None) -> list[NodeRepair]:
    counted = (
        {turns.turn_name(maintenance, each) for each in maintenance.status.nodes if each.out} if maintenance else ()
    )
    return [each for each in open_turns if each.name not in counted]


def _place(workload: Workload | None) -> tuple[str, ...]:
    return workload.status.nodes if workload and not workload.over else ()
