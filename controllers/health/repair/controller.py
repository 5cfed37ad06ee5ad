"""The NodeRepair controller. Its key is a node, and it carries out `lifecycle.decide` for each of the node's repairs.

While a repair is acting on its node, the node, its pods and the repair are read from the API server, not a cache.
"""

import dataclasses
import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from controllers.api import names
from controllers.api.maintenance import Maintenance, maintenance_of
from controllers.api.noderepair import IRREVOCABLE, NODE_REPAIRS, NodeRepair, RepairPhase, RepairStatus
from controllers.cache import ClusterCache
from controllers.health.diagnosis import repair_taint
from controllers.health.diagnosis.prerequisites import NodeFacts
from controllers.health.diagnosis.repair_limits import BlockedReason, RepairBlocked, RepairQueue
from controllers.health.facts import FactsReader, pods_on
from controllers.health.repair import final_checks
from controllers.health.repair.effects import RepairEffects
from controllers.health.repair.lifecycle import checks_prerequisites, decide
from controllers.health.repair.overview import limits_of, repair_queue_of
from controllers.health.repair.reservations import Reservations
from controllers.health.repair.transitions import RepairObservation
from controllers.health.repair.webhook import WebhookError
from controllers.kube.client import Client
from controllers.kube.controller import Controller
from controllers.kube.errors import Conflict, KubeError, NotLeader
from controllers.kube.events import EventRecorder
from controllers.kube.objects import Node, Pod
from controllers.kube.resources import NODES
from controllers.nodes.liveness.detector import FROZEN, LEASES_UNWATCHED
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.nodes.liveness.monitor import NOT_JUDGED
from controllers.nvidia.gpu_access import GpuAccess

log = logging.getLogger(__name__)

QUEUE_KEY = "(who is next)"  # not a node's name: it queues the nodes that the cap or the budget has room for
EVERY_REPAIR = "(every repair)"  # likewise: it queues every node that has an open repair
FINALIZER = f"{names.GROUP}/rung"
RETRY_SECONDS = 2.0
POLL_SECONDS = 10.0  # for what no watch reports: a Job with no pod, a budget that has grown, a mended prerequisite
ACTIVE = (RepairPhase.DRAINING, RepairPhase.REMEDIATING, RepairPhase.VALIDATING)


class RepairController:
    def __init__(
        self, client: Client, cluster: ClusterCache, events: EventRecorder, enabled: Callable[[], bool]
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._events = events
        self._effects = RepairEffects(client, cluster)
        self._facts = FactsReader(client)
        self.controller = Controller("repairs", self.reconcile, enabled, threads=8)
        self._reservations = Reservations(
            lambda: repair_queue_of(cluster), lambda: RepairQueue.of(client.list(NODE_REPAIRS))
        )
        self._refusals: dict[str, dict[str, str]] = {}  # by repair
        cluster.repairs.store.listen(self._repair_changed)
        cluster.maintenances.store.listen(self._maintenance_changed)
        cluster.nodes.store.listen(self._node_changed)
        cluster.pods.store.listen(self._pod_changed)
        cluster.fault_logs.store.listen(lambda _, faults: self._enqueue(faults.name) if faults else None)
        cluster.check_logs.store.listen(lambda _, results: self._enqueue(results.name) if results else None)
        cluster.record.store.listen(lambda _old, _new: self.controller.add(EVERY_REPAIR))
        cluster.monitor.listen(lambda change: self._enqueue(change.host))

    def resync(self) -> None:
        self._enqueue_all()
        for name in self._reservations.nodes():  # from an earlier term; another leader may have ended their repairs
            self.controller.add(name)
        for node in self._cluster.nodes.store.values():
            self._node_changed(None, node)

    def reconcile(self, name: str) -> float | None:
        cluster = self._cluster
        if not (cluster.repairs.fresh and cluster.fault_logs.fresh):
            return RETRY_SECONDS
        if name == EVERY_REPAIR:
            self._enqueue_all()
            return None
        if name == QUEUE_KEY:
            queue = repair_queue_of(cluster)
            limits = limits_of(cluster)
            for next_node in (*queue.to_cordon(limits), *queue.to_drain(limits)):
                self.controller.add(next_node)
            return POLL_SECONDS
        try:
            for repair in cluster.repairs_by_node[name]:
                self._sync_finalizer(repair)
            delays = [
                self._reconcile_repair(repair)
                for repair in sorted(self._open_repairs(name), key=lambda each: each.seniority)
            ]
            if not delays and (node := cluster.nodes.store.get(name)):
                self._sync_node(node, [], None)
        except (Conflict, NotLeader):
            raise
        except (KubeError, WebhookError) as error:
            # The queue's own back-off would soon be longer than a step's deadline.
            log.warning("repairing %s: %s", name, error)
            return RETRY_SECONDS
        self._reservations.release(name)
        return min((delay for delay in delays if delay is not None), default=None)

    def _reconcile_repair(self, repair: NodeRepair) -> float | None:
        if repair.phase is not RepairPhase.PENDING and self._awaits_liveness(repair.spec.node):
            return RETRY_SECONDS
        if repair.phase is RepairPhase.PENDING and not (repair.order or self._is_counted(repair)):
            return RETRY_SECONDS
        if repair.phase in ACTIVE or repair.spec.maintenance:
            current = self._client.find(NODE_REPAIRS, repair.name)
            if current is None or current.metadata.resource_version != repair.metadata.resource_version:
                return RETRY_SECONDS
        observed = self._observe(repair)
        now = time.time()
        decision = decide(repair, observed, now, self._cluster.config)
        others = [each for each in self._open_repairs(repair.spec.node) if each.name != repair.name]
        if decision.stop_job and observed.job:
            self._effects.stop(observed.job)
        # The taint is written first, so that a status never says Cordoned before the node is.
        repairs = [*others, replace(repair, status=decision.status)]
        facts = observed.facts if repair.phase in ACTIVE else None
        changed = observed.node is not None and self._sync_node(observed.node, repairs, facts)
        if decision.status != repair.status:
            self._write_status(repair, decision.status)
            return None
        if changed:  # what was decided rests on the node as it was
            return 0
        if decision.launch and (FINALIZER in repair.metadata.finalizers or repair.phase is RepairPhase.VALIDATING):
            access = facts.access(self._cluster.config) if facts else GpuAccess()
            self._write_status(repair, self._effects.launch(repair, access))
        if decision.evict:
            refusals = self._refusals[repair.name] = self._effects.evict(decision.evict)
            return RETRY_SECONDS if refusals == observed.refusals else 0
        delays = [max(0, decision.wake_at - now)] if decision.wake_at else []
        polls = repair.phase in ACTIVE or repair.status.waiting == BlockedReason.PREREQUISITE
        return min([*delays, POLL_SECONDS] if polls else delays, default=None)

    def _is_counted(self, repair: NodeRepair) -> bool:
        """A turn that its maintenance does not list, as one from a backup, would be under no limit at all."""
        if not repair.maintenance:
            return True
        maintenance = self._cluster.maintenances.store.get(repair.maintenance)
        progress = maintenance.progress_of(repair.spec.node) if maintenance else None
        return progress is not None and progress.out and progress.repair == repair.name

    def _awaits_liveness(self, node: str) -> bool:
        """Whether the node's first liveness verdict is still to come, as just after a start.

        That verdict queues the node.
        """
        cluster = self._cluster
        verdict = self._cluster.monitor.verdict(node)
        sighted = all(each.fresh or not (each.synced or each.error) for each in cluster.leases.values())
        return cluster.nodes.store.get(node) is not None and (
            verdict == NOT_JUDGED or (verdict == LEASES_UNWATCHED and sighted)
        )

    def _observe(self, repair: NodeRepair) -> RepairObservation:
        cluster = self._cluster
        name = repair.spec.node
        node = cluster.nodes.store.get(name)
        faults = cluster.fault_logs.store.get(name)
        verdict = cluster.monitor.verdict(name)
        if node is None or repair.phase in ACTIVE or repair.spec.drain_only:
            node = self._client.find(NODES, name)
        blind = node is not None and verdict in (LEASES_UNWATCHED, FROZEN)
        wait = self._reservations.reserve(repair, limits_of(cluster), blind)
        others = [each for each in self._open_repairs(name) if each.name != repair.name]
        cordoned = repair.holds and repair.phase is RepairPhase.CORDONED and checks_prerequisites(wait)
        # A person may have their hands in the machine.
        at_work = next((each.maintenance for each in others if each.maintenance and each.phase in ACTIVE), None)
        if cordoned and at_work:
            wait = RepairBlocked(BlockedReason.MAINTENANCE, f"the maintenance {at_work} has the node")
            cordoned = False
        observed = RepairObservation(
            node,
            wait,
            dead=verdict.state is Liveness.DEAD,
            silence="" if blind else verdict.reason,
            faults=faults.spec.faults if faults else (),
            devices=cluster.devices.on(name),
            condemned_by=next((each.name for each in others if each.holds), ""),
        )
        about_to_drain = repair.spec.drain_only and repair.phase in (RepairPhase.PENDING, RepairPhase.CORDONED)
        if not (cordoned or about_to_drain or repair.phase in ACTIVE):
            return observed
        # The Job is read before the pods, so that a Job that has ended has its pod's final state in the list.
        job = self._effects.job(repair)
        pods = pods_on(self._client, name)
        if not repair.is_plain_drain:
            observed = dataclasses.replace(
                observed,
                cluster=self._facts.cluster(),
                has_checks=final_checks.apply_to(cluster, name),
                checks=final_checks.outcome(cluster, repair),
            )
        refusals = self._refusals.get(repair.name, {})
        return dataclasses.replace(observed, pods=pods, job=job, refusals=refusals, moving=cluster.kubevirt.moves())

    def _sync_node(self, node: Node, repairs: list[NodeRepair], facts: NodeFacts | None) -> bool:
        """Keep the node tainted while any of these repairs holds it, and return whether the node was changed.

        The operands are paused only for a step that is already stored, because a decision may yet be discarded.
        """
        steps = [each.status.step for each in self._open_repairs(node.name) if each.status.step]
        about_to = any(each.phase is RepairPhase.PENDING and not each.spec.drain_only for each in repairs)
        held = any(each.holds for each in repairs) or (about_to and repair_taint.is_held(node))
        return self._effects.hold(node, held, self._turn(node, repairs), steps, facts)

    def _turn(self, node: Node, repairs: list[NodeRepair]) -> NodeRepair | None:
        """The maintenance's turn that keeps the node out.

        Lifting a hold's cordon would hand the node back, so a cache that lacks the turn is not believed.
        """
        marked = maintenance_of(node)
        if marked and not any(each.spec.maintenance for each in repairs):
            repairs = [each for each in self._client.list(NODE_REPAIRS) if each.spec.node == node.name]
        turns = [each for each in repairs if each.spec.maintenance and not each.finished]
        # The mark is written before the status that says so.
        holding = (each for each in turns if each.in_maintenance or each.maintenance == marked)
        return min(holding, key=lambda each: (each.maintenance != marked, each.seniority), default=None)

    def _sync_finalizer(self, repair: NodeRepair) -> None:
        """Hold a finalizer while a rung runs, so that a deleted repair is cancelled but keeps its taint and slot."""
        step = repair.status.step
        wanted = step is not None and step.action in IRREVOCABLE
        if (FINALIZER in repair.metadata.finalizers) != wanted and not (wanted and repair.metadata.deletion_timestamp):
            written = self._client.finalize(NODE_REPAIRS, repair, FINALIZER, wanted)
            if not written.metadata.deletion_timestamp:  # or it is gone now, and only the watch can say so
                self._cluster.repairs.assume(written)

    def _write_status(self, repair: NodeRepair, status: RepairStatus) -> None:
        metadata = {"name": repair.name, "resourceVersion": repair.metadata.resource_version}
        written = self._client.replace(NODE_REPAIRS, repair.name, {"metadata": metadata, "status": status}, "status")
        self._cluster.repairs.assume(written)
        node = self._cluster.nodes.store.get(repair.spec.node)
        if node and status.history[-1:] != repair.status.history[-1:]:
            message = f"{repair.name}: {status.message}"
            warning = written.phase in (RepairPhase.PENDING, RepairPhase.CORDONED, RepairPhase.QUARANTINED)
            reason = f"{'Maintenance' if repair.maintenance else 'Repair'}{written.phase}"
            self._events.record(NODES, node, reason, message, warning=warning)

    def _open_repairs(self, node: str) -> list[NodeRepair]:
        return [repair for repair in self._cluster.repairs_by_node[node] if not repair.finished]

    def _enqueue(self, node: str) -> None:
        if self._open_repairs(node):
            self.controller.add(node)

    def _enqueue_all(self) -> None:
        self.controller.add(QUEUE_KEY)
        for node in self._cluster.repairs_by_node.groups():
            self._enqueue(node)

    def _repair_changed(self, old: NodeRepair | None, new: NodeRepair | None) -> None:
        if repair := new or old:
            self.controller.add(repair.spec.node)
        if old and (new is None or new.phase is not old.phase):
            self._refusals.pop(old.name, None)
        if old and (new is None or new.finished or new.status.waiting != old.status.waiting):
            self.controller.add(QUEUE_KEY)

    def _maintenance_changed(self, old: Maintenance | None, new: Maintenance | None) -> None:
        listed = {each.repair for each in old.status.nodes} if old else set()
        for each in new.status.nodes if new else ():
            if each.out and each.repair not in listed:
                self._enqueue(each.name)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and (repair_taint.is_ours(new) or maintenance_of(new) or repair_taint.paused_operands(new)):
            self.controller.add(new.name)
        elif node := new or old:
            self._enqueue(node.name)
            if old and repair_taint.is_held(old):
                self.controller.add(QUEUE_KEY)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and pod.spec.node_name:
            self._enqueue(pod.spec.node_name)
