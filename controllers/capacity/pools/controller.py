"""Reconciles one provider's MachinePools and Machines with the instances that the provider lists.

No instance is requested before its Machine exists.
"""

import secrets
import time
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from controllers.api.gpureservation import reserved_for
from controllers.api.machinepool import (
    MACHINE_POOLS,
    MACHINES,
    POOL,
    RETIRING,
    Machine,
    MachinePhase,
    MachinePool,
    MachinePoolStatus,
    MachineSpec,
)
from controllers.api.provider import FINALIZER
from controllers.api.retirement import is_leaving
from controllers.cache import ClusterCache
from controllers.capacity.drivers import Driver
from controllers.capacity.informers import CapacityInformers
from controllers.capacity.pools import bootstrap, sizing
from controllers.capacity.pools.lifecycle import MachineStep, backoff_seconds, next_step, waiting_message
from controllers.capacity.retirement import finish_deletion
from controllers.health.repair import drain
from controllers.health.repair.effects import RepairEffects
from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.kube.controller import run_logged
from controllers.kube.errors import ApiError, Conflict, NotFound
from controllers.kube.events import EventRecorder
from controllers.kube.objects import Node
from controllers.kube.pods import FULL_PODS
from controllers.kube.resources import NODES
from controllers.kube.taints import taint_changes
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.providers.interface import Instance, MachineProvider, QuotaExceeded, Rejected, Unavailable
from controllers.util.words import duration

MAX_CREATES_PER_ROUND = 50


class PoolReconciler:
    def __init__(
        self, client: Client, cluster: ClusterCache, informers: CapacityInformers, events: EventRecorder, provider: str
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._informers = informers
        self._events = events
        self._provider = provider
        self._effects = RepairEffects(client, cluster)

    def pools(self) -> list[MachinePool]:
        return [each for each in self._informers.pools.store.values() if each.spec.provider == self._provider]

    def machines(self, pool: str = "") -> list[Machine]:
        ours = (each for each in self._informers.machines.store.values() if each.spec.provider == self._provider)
        return sorted((each for each in ours if pool in ("", each.spec.pool)), key=lambda each: each.name)

    def sync(self, driver: Driver[MachineProvider]) -> list[str]:
        """Run one round, and return the instances that no Machine owns. Raises Unavailable if the list fails."""
        began = time.time()
        listed = driver.read(lambda provider: provider.list())
        self.resize()
        machines = self.machines()
        # By id where that is on record: somebody may have renamed the machine, or given its name to another.
        by_id = {each.id: each for each in listed}
        by_name = {each.name: each for each in listed}
        found = {each.name: by_id.get(each.status.instance) or by_name.get(each.name) for each in machines}
        instances = {name: each for name, each in found.items() if each}
        for machine in machines:
            run_logged(
                f"the machine {machine.name}",
                partial(self._advance, driver, machine, instances.get(machine.name), began),
            )
        self.report("")
        owned = {instances[each.name].id for each in machines if each.name in instances}
        return sorted(f"{each.id} ({each.name})" for each in listed if each.id not in owned)

    def resize(self) -> None:
        """It only writes Machines. The provider hears of them as each is advanced."""
        for pool in self.pools():
            run_logged(f"sizing the pool {pool.name}", partial(self._resize, pool))

    def report(self, problem: str) -> None:
        """Write each pool's status. `problem` is why the provider cannot be used, or empty."""
        for pool in self.pools():
            machines = self.machines(pool.name)
            if is_leaving(pool) and not machines and not self._list_machines(pool):
                finish_deletion(self._client, MACHINE_POOLS, pool)
                continue
            reserved = [each.name for each in machines if reserved_for(self._cluster.nodes.store.get(each.name))]
            self._write_pool_status(
                pool,
                replicas=len(machines),
                ready=sum(each.status.phase is MachinePhase.RUNNING for each in machines),
                message=problem or sizing.pool_message(pool, machines, self._closed_reason(), reserved),
                observed_generation=pool.metadata.generation,
            )

    def _list_machines(self, pool: MachinePool) -> list[Machine]:
        return self._client.list(MACHINES, selectors={"labelSelector": f"{POOL}={pool.name}"})

    def _resize(self, pool: MachinePool) -> None:
        if not pool.metadata.deletion_timestamp:
            self._informers.pools.assume(pool := self._client.finalize(MACHINE_POOLS, pool, FINALIZER, True))
        if not any(sizing.resize(pool, self.machines(pool.name), self._cluster.ledger.get)):
            return
        # The cache may lack a Machine whose create call had no answer.
        plan = sizing.resize(pool, self._list_machines(pool), self._cluster.ledger.get)
        for machine in plan.cancelled:
            self._client.delete(MACHINES, machine)
        for machine in plan.drained:
            self._write_machine_status(machine, MachinePhase.DRAINING, "")
        for machine in plan.kept:
            self._write_machine_status(machine, MachinePhase.RUNNING, "")
        if self._closed_reason() or (pool.status.retry_at and time.time() < parse_timestamp(pool.status.retry_at)):
            return
        spec = MachineSpec(
            pool.name, self._provider, pool.spec.options, pool.spec.labels, pool.spec.join_timeout_seconds
        )
        for _ in range(min(plan.lacking, MAX_CREATES_PER_ROUND)):
            metadata = {
                "name": f"{pool.name}-{secrets.token_hex(5)}",
                "labels": {POOL: pool.name},
                "finalizers": [FINALIZER],
            }
            self._informers.machines.assume(self._client.create(MACHINES, {"metadata": metadata, "spec": spec}))

    def _closed_reason(self) -> str:
        return sizing.closed_reason(self._provider, self._informers.providers.store.get(self._provider))

    def _advance(
        self, driver: Driver[MachineProvider], machine: Machine, instance: Instance | None, listed_at: float
    ) -> None:
        settle = driver.provider.settle_seconds
        decide = partial(next_step, machine, instance, settle=settle, now=listed_at)
        if decide(self._cluster.nodes.store.get(machine.name)) is MachineStep.WAIT:
            self._write_machine_status(machine, machine.status.phase, waiting_message(machine, settle))
            return
        node = self._client.find(NODES, machine.name)  # the cache may be stale, so no step rests on it
        step = decide(node)
        if step is MachineStep.CREATE and (closed := self._closed_reason()):
            self._write_machine_status(machine, machine.status.phase, f"it is not asked for while {closed}")
        elif step is MachineStep.CREATE:
            self._create(driver, machine)
        elif step is MachineStep.ADOPT and instance:
            self._write_machine_status(machine, MachinePhase.JOINING, "", instance=instance.id, retry_at=None)
        elif step is MachineStep.IDENTIFY and instance:
            self._client.patch(NODES, machine.name, {"spec": {"providerID": instance.provider_id}})
        elif step is MachineStep.WELCOME:
            self._client.patch(
                NODES, machine.name, {"metadata": {"labels": {**machine.spec.labels, POOL: machine.spec.pool}}}
            )
            bootstrap.revoke_token(self._client, machine)
            self._count_join(machine, failed=False)
            self._write_machine_status(machine, MachinePhase.RUNNING, "")
        elif step in (MachineStep.NEVER_JOINED, MachineStep.LOST):
            self._replace(machine, step, "its node" if instance else "its machine")
        elif step is MachineStep.DRAIN and node:
            self._drain(machine, node)
        elif step is MachineStep.REOPEN and node:
            self._taint(node, False)
        elif step is MachineStep.RETIRE:
            self._client.delete(MACHINES, machine)
        elif step is MachineStep.TERMINATE and instance:
            self._terminate(driver, machine, instance)
        elif step is MachineStep.FORGET:
            if node and machine.status.instance:
                self._client.delete(NODES, node)
            bootstrap.revoke_token(self._client, machine)
            with suppress(NotFound):
                self._client.finalize(MACHINES, machine, FINALIZER, False)

    def _create(self, driver: Driver[MachineProvider], machine: Machine) -> None:
        now = time.time()
        undecided = machine.status.asked_at
        try:
            join = bootstrap.issue_token(self._client, machine, now)
        except (bootstrap.BootstrapError, ApiError) as error:
            self._record_refusal(machine, str(error), undecided)
            return
        # Conditional, and before the call: a Machine that is being deleted must know that it may have a machine.
        machine = self._client.finalize(MACHINES, machine, FINALIZER, True)
        machine = self._write_machine_status(
            machine, machine.status.phase, machine.status.message, asked_at=format_timestamp(now)
        )
        try:
            made = driver.act(lambda provider: provider.create(machine.name, machine.spec.options, join), join.token)
        except Rejected as error:
            self._record_refusal(
                machine, f"{'over quota' if isinstance(error, QuotaExceeded) else 'refused'}: {error}", undecided
            )
        except Unavailable as error:
            again = machine.status.refusals + 1
            retry_at = format_timestamp(now + backoff_seconds(again - 1)) if again > 1 else None
            self._write_machine_status(
                machine, MachinePhase.ORDERED, f"no answer: {error}", refusals=again, retry_at=retry_at
            )
        else:
            self._write_machine_status(machine, MachinePhase.JOINING, "", instance=made.id, retry_at=None)

    def _terminate(self, driver: Driver[MachineProvider], machine: Machine, instance: Instance) -> None:
        machine = self._write_machine_status(
            machine, MachinePhase.DELETING, machine.status.message, instance=instance.id
        )
        try:
            driver.act(lambda provider: provider.delete(instance.id))
        except (Unavailable, Rejected) as error:
            self._write_machine_status(machine, MachinePhase.DELETING, str(error))
        else:
            self._write_machine_status(
                machine, MachinePhase.DELETING, f"waiting for {self._provider} to terminate {instance.id}"
            )

    def _record_refusal(self, machine: Machine, why: str, asked_at: str | None) -> None:
        refusals = machine.status.refusals + 1
        self._write_machine_status(
            machine,
            MachinePhase.REFUSED,
            why,
            refusals=refusals,
            retry_at=format_timestamp(time.time() + backoff_seconds(refusals)),
            asked_at=asked_at,
        )

    def _replace(self, machine: Machine, step: MachineStep, missing: str) -> None:
        late = f"it did not join within {duration(machine.spec.join_timeout_seconds)}"
        why = late if step is MachineStep.NEVER_JOINED else f"{missing} has gone"
        machine = self._write_machine_status(machine, machine.status.phase, why)
        if machine.status.phase is not MachinePhase.RUNNING:
            self._count_join(machine, failed=True)
        self._client.delete(MACHINES, machine)
        self._events.record(MACHINES, machine, "Replaced", why, warning=True)

    def _count_join(self, machine: Machine, failed: bool) -> None:
        if pool := self._informers.pools.store.get(machine.spec.pool):
            failures = pool.status.failed_joins + 1 if failed else 0
            self._write_pool_status(
                pool,
                failed_joins=failures,
                retry_at=format_timestamp(time.time() + backoff_seconds(failures)) if failures > 1 else None,
            )

    def _drain(self, machine: Machine, node: Node) -> None:
        """Evict a node's pods. This waits for as long as a PodDisruptionBudget requires, and never deletes a pod."""
        if self._taint(node, True) or machine.status.phase is not MachinePhase.DRAINING:
            self._write_machine_status(machine, MachinePhase.DRAINING, "", since=format_timestamp(time.time()))
            return  # a pod may be on its way there still
        now = time.time()
        dead = self._cluster.liveness(node.name) is Liveness.DEAD
        began = parse_timestamp(machine.status.since or format_timestamp(now)) + self._cluster.config.overflow_seconds
        pods = drain.pods_to_drain(
            self._client.list(FULL_PODS, selectors={"fieldSelector": f"spec.nodeName={node.name}"}), began
        )
        if left := [pod for pod in pods if now < drain.termination_deadline(pod, dead)]:
            refusals = self._effects.evict(drain.to_evict(left, began, now))
            self._write_machine_status(machine, MachinePhase.DRAINING, drain.blocking_reason(left, began, refusals))
        elif machine.metadata.deletion_timestamp:
            self._write_machine_status(machine, MachinePhase.DELETING, "")
        else:
            self._client.delete(MACHINES, machine)

    def _taint(self, node: Node, retiring: bool) -> bool:
        """Add or remove the retiring taint. Returns whether the node had to be changed."""
        if changes := taint_changes(node, RETIRING, retiring):
            self._cluster.nodes.assume(self._client.edit(NODES, node, changes))
        return bool(changes)

    def _write_machine_status(self, machine: Machine, phase: MachinePhase, message: str, **changes: Any) -> Machine:
        old = machine.status
        status = replace(old, phase=phase, message=message, **changes)
        if status == old:
            return machine
        if not (status.since and phase is old.phase):
            status = replace(status, since=format_timestamp(time.time()))
        self._informers.machines.assume(written := self._client.write_status(MACHINES, machine, status))
        return written

    def _write_pool_status(self, pool: MachinePool, **changes: Any) -> None:
        status: MachinePoolStatus = msgspec.structs.replace(pool.status, **changes)
        if status != pool.status:
            with suppress(Conflict, NotFound):
                self._informers.pools.assume(self._client.write_status(MACHINE_POOLS, pool, status))
