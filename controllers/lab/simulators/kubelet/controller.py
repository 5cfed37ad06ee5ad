"""One stand-in for the kubelets of all simulated nodes. It renews their Leases, and starts and ends their pods."""

import math
import random
import time
from contextlib import suppress
from typing import Any

from controllers.api import names
from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.kube.controller import Controller, Ticker
from controllers.kube.errors import KubeError, NotFound
from controllers.kube.informer import Informer
from controllers.kube.objects import Node, condition
from controllers.kube.resources import LEASES, NODES
from controllers.lab.simulators.faults.repairs import RESTARTING, RepairSimulator, action_of, held
from controllers.lab.simulators.kubelet.environment import ContainerConfigError
from controllers.lab.simulators.kubelet.pod_changes import PodChanges
from controllers.lab.simulators.kubelet.pods import (
    EXECUTED,
    EXIT_CODE,
    LAB_PODS,
    SIMULATED,
    ContainerExit,
    LabPod,
    container_id,
    forced_exit,
    script,
    stop_seconds,
)
from controllers.lab.simulators.kubelet.process_runtime import ProcessRuntime
from controllers.lab.simulators.kubelet.registration import SIMULATED_ONLY, ready_condition
from controllers.lab.simulators.kubelet.statuses import (
    KILLED,
    PAST_DEADLINE,
    TERMINATED,
    config_error_status,
    initializing_status,
    never_started,
    pod_status,
    ready_again,
    waiting_status,
)
from controllers.lab.simulators.nvidia.container_toolkit import waiting_reason
from controllers.lab.simulators.programs.checks import CheckSimulator, pull_error, run_of
from controllers.lab.simulators.programs.outputs import Output
from controllers.lab.simulators.training.fake_hangs import FakeHangs

SILENT = "lab.gpucloud.dev/silent"  # on a node, "true" plays a machine that is cut off
# A real kubelet's Lease lasts 40 s. Small fleets renew faster, so that a silence shows soon.
SMALL_FLEET = 100
SMALL_LEASE_SECONDS = 10
LEASE_SECONDS = 40
RENEWALS_PER_LEASE = 4
# One process renews them all, so large fleets renew more slowly.
REAL_PACE_FLEET = 1250
RENEWALS_PER_SECOND = 50
HUNG_POLL_SECONDS = CONFIG_RETRY_SECONDS = 2.0
PROCESS_SYNC_SECONDS = 0.1
CLEAN_UP_SECONDS = 10.0
LOST_IN_BOOT = ContainerExit(255, reason="Unknown")


def lease_seconds(nodes: int) -> int:
    """The duration of a node's Lease in a fleet of this size."""
    if nodes <= SMALL_FLEET:
        return SMALL_LEASE_SECONDS
    return LEASE_SECONDS if nodes <= REAL_PACE_FLEET else nodes * RENEWALS_PER_LEASE // RENEWALS_PER_SECOND


def renew_lease(client: Client, node: Node, seconds: int, namespace: str = "kube-node-lease") -> None:
    """Write the node's heartbeat, with the fields that a kubelet's lease controller sets.

    See apimachinery/lease/controller.go in kubernetes/component-helpers.
    """
    metadata = {
        "namespace": namespace,
        "name": node.name,
        "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.metadata.uid}],
    }
    spec = {"holderIdentity": node.name, "leaseDurationSeconds": seconds, "renewTime": format_timestamp(time.time())}
    try:
        client.patch(LEASES, f"{namespace}/{node.name}", {"metadata": metadata, "spec": spec})
    except NotFound:
        client.create(LEASES, {"metadata": metadata, "spec": spec})


class Kubelets:
    def __init__(
        self,
        client: Client,
        commands: ProcessRuntime,
        lease_seconds: int | None = None,
        repair_seconds: float | None = None,
        agents: bool = False,
    ) -> None:
        """With `agents`, each machine of a small fleet also has the heartbeat of gpucloud's node agent."""
        self._agents = agents
        self._client = client
        self.commands = commands
        self._lease_seconds = lease_seconds
        self.nodes = Informer(client, NODES, selectors=SIMULATED_ONLY)
        self.pods = Informer(client, LAB_PODS, selectors={"fieldSelector": "spec.nodeName!="})
        self.bound = self.pods.store.index(lambda pod: pod.spec.node_name)
        self._repairs = RepairSimulator(client, self.bound.__getitem__, repair_seconds)
        self._checks = CheckSimulator(client, self.pods.store, self.reachable_node, repair_seconds)
        self.hangs = FakeHangs(self.pods.store)
        self.changes = PodChanges(self.pods.store)
        self._lease_loop = Controller("leases", self._heartbeat, lambda: True, threads=4)
        self._pod_loop = Controller("pods", self._sync_pod, lambda: True, threads=4)
        self._boot_loop = Controller("boots", self._boot, lambda: True)
        self._tickers = [Ticker("tidy", CLEAN_UP_SECONDS, self._clean_up)]
        self._tickers += [Ticker("commands", PROCESS_SYNC_SECONDS, self._sync_processes)] if commands.enabled else []
        self._renewing: set[str] = set()
        self.nodes.store.listen(self._node_changed)
        self.pods.store.listen(lambda _, pod: self._pod_loop.add(pod.key) if pod else None)

    def start(self) -> None:
        for part in (self.nodes, self.pods, self._lease_loop, self._pod_loop, self._boot_loop):
            part.start()
        for ticker in self._tickers:
            ticker.start()

    def stop(self) -> None:
        for part in (self._boot_loop, self._pod_loop, self._lease_loop, self.pods, self.nodes):
            part.stop()
        for ticker in self._tickers:
            ticker.stop()
        for process in self.commands.processes():
            self.commands.forget(process)

    def reachable_node(self, name: str) -> Node | None:
        """The node, unless it is gone, cut off or restarting."""
        node = self.nodes.store.get(name)
        return node if node and not _unreachable(node) else None

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new is None:
            return
        if RESTARTING in new.metadata.annotations:
            self._boot_loop.add(new.name)
        returned = old is None or _unreachable(old) or old.status.node_info.boot_id != new.status.node_info.boot_id
        if returned and not _unreachable(new):
            self._lease_loop.add(new.name)
        if returned or (old and (old.metadata.annotations, old.ready) != (new.metadata.annotations, new.ready)):
            for pod in self.bound[new.name]:
                self._pod_loop.add(pod.key)

    def _boot(self, name: str) -> float | None:
        node = self.nodes.store.get(name)
        if node is None or RESTARTING not in node.metadata.annotations or _silent(node) or held(node):
            return None
        return self._repairs.boot(node)

    def _heartbeat(self, name: str) -> float | None:
        node = self.reachable_node(name)
        if node is None:
            self._renewing.discard(name)
            return None
        if not self.nodes.synced:  # the size of the fleet is not known yet
            return 0.1
        seconds = self._lease_seconds or lease_seconds(len(self.nodes.store))
        with suppress(KubeError):  # like a kubelet, try again at the next beat
            renew_lease(self._client, node, seconds)
            if self._agents and len(self.nodes.store) <= SMALL_FLEET:
                renew_lease(self._client, node, seconds, names.SYSTEM_NAMESPACE)
            if node.ready == "Unknown":  # the controller manager's verdict on our silence
                self._client.patch(NODES, name, {"status": {"conditions": [ready_condition()]}}, "status")
        # The first gap is of any length, which spreads a fleet's beats over the period.
        share = random.uniform(1, 1.04) if name in self._renewing else random.uniform(0.1, 1)
        self._renewing.add(name)
        return share * seconds / RENEWALS_PER_LEASE

    def _sync_processes(self) -> None:
        """Bring local processes in line with their pods.

        A node that is cut off sees no deletion, so its processes live on.
        """
        for process in self.commands.processes():
            known = self.pods.store.get(process.pod.key)
            node = self.nodes.store.get(process.pod.spec.node_name)
            pod = known if known and known.metadata.uid == process.pod.metadata.uid else None
            over = pod is None or pod.status.phase in ("Succeeded", "Failed")
            if node is None or RESTARTING in node.metadata.annotations or (over and not _silent(node)):
                self.commands.forget(process)
                continue
            process.tend(pod or process.pod, node)
            if not (process.running or process.reaped or _silent(node)):
                self._pod_loop.add(process.pod.key)

    def _clean_up(self) -> None:
        if self.pods.synced:
            self.commands.tidy(self.pods.store.values)

    def _sync_pod(self, key: str) -> float | None:
        pod = self.pods.store.get(key)
        if pod is None or not (node := self.reachable_node(pod.spec.node_name)):
            return None
        now = time.time()
        meta = pod.metadata
        if pod.status.phase == "Running" and pod.end:
            return self._stop_sidecars(pod, node, now)
        # The node controller marks the pods of a silent node not Ready, and leaves it to the kubelet to say otherwise.
        marked = condition(pod.status.conditions, "Ready").status == "False"
        if pod.status.phase == "Running" and marked and node.ready == "True" and not meta.deletion_timestamp:
            self._write_status(pod, ready_again(now))
            return None
        if pod.status.phase == "Running" and pod.status.executed:
            if ending := self._process_exit(pod):
                self._report(pod, node, ending)
        elif meta.deletion_timestamp:
            grace = meta.deletion_grace_period_seconds or 0
            needed = stop_seconds(pod)
            if pod.status.phase == "Pending":
                self._write_status(pod, never_started(pod, now))
            elif pod.status.phase != "Running":
                self._client.delete(LAB_PODS, pod, grace_seconds=0)
            elif (left := parse_timestamp(meta.deletion_timestamp) - max(grace - needed, 0) - now) > 0:
                return left
            else:
                self._report(pod, node, TERMINATED if needed <= grace else KILLED)
        elif pod.status.phase == "Pending":
            return self._start_pod(pod, node)
        elif pod.status.phase == "Running":
            outcome = self._simulated_exit(pod, node, now)
            if not isinstance(outcome, ContainerExit):
                return outcome
            self._report(pod, node, outcome)
        return None

    def _start_pod(self, pod: LabPod, node: Node) -> float | None:
        # Either lasts until the node's annotations change.
        unpulled = pull_error(pod, node)
        if reason := waiting_reason(pod, node) or (unpulled and "ImagePullBackOff"):
            if reason != pod.status.waiting:
                self._write_status(pod, waiting_status(pod, reason, unpulled))
            return None
        if not self.commands.executes(pod):
            self._report(pod, node, None)
            return None
        try:
            if at := self.commands.initialize(pod):
                self._write_status(pod, initializing_status(pod, at.name, at.began, at.failure, time.time()))
            else:
                self._report(pod, node, self.commands.start(pod), EXECUTED)
        except ContainerConfigError as error:
            self._write_status(pod, config_error_status(pod, str(error)))
            return CONFIG_RETRY_SECONDS
        return None

    def _process_exit(self, pod: LabPod) -> ContainerExit | None:
        if (process := self.commands.of(pod)) is None:  # its machine has restarted, or the lab has
            return LOST_IN_BOOT
        if (forced := forced_exit(pod)) is not None:
            process.end()
            return ContainerExit(forced)
        if pod.metadata.deletion_timestamp:
            process.terminate(pod.metadata.deletion_grace_period_seconds or 0)
        return process.ending()

    def _simulated_exit(self, pod: LabPod, node: Node, now: float) -> ContainerExit | float | None:
        """How a simulated pod has ended, or the seconds after which to look again."""
        if pod.predates_boot_of(node) and pod.spec.restart_policy == "Never":
            return LOST_IN_BOOT
        if (action := action_of(pod)) and EXIT_CODE not in pod.metadata.annotations:
            return self._repairs.play(pod, node, action)
        if run_of(pod) and EXIT_CODE not in pod.metadata.annotations:
            if not isinstance(output := self._checks.play(pod, node), Output):
                return output
            self.commands.record(pod, output.log)
            return output.ending
        if self.hangs.of(pod.attempt) and EXIT_CODE not in pod.metadata.annotations:
            return HUNG_POLL_SECONDS
        plan = script(pod)
        # Kubernetes drops the fraction of the start time; round up, so that no pod ends early.
        left = parse_timestamp(pod.status.start_time or format_timestamp(now)) + 1 + plan.seconds - now
        return min(left, 3600) if left > 0 else ContainerExit(plan.exit_code)

    def _stop_sidecars(self, pod: LabPod, node: Node, now: float) -> float | None:
        """Finish a pod whose main container has ended. Sidecars run until deletion, a reboot or the pod's deadline."""
        seconds = pod.spec.active_deadline_seconds
        left = parse_timestamp(pod.status.start_time or format_timestamp(now)) + seconds - now if seconds else math.inf
        if left > 0 and pod.sidecars and not (pod.metadata.deletion_timestamp or pod.predates_boot_of(node)):
            return left if seconds else None
        status = pod_status(pod, pod.status.container_id, TERMINATED, now, stopped=True)
        self._write_status(pod, status | (PAST_DEADLINE if left <= 0 and pod.sidecars else {}))
        return None

    def _report(self, pod: LabPod, node: Node, ending: ContainerExit | None, runtime: str = SIMULATED) -> None:
        now = time.time()
        stopped = bool(pod.metadata.deletion_timestamp) or ending is LOST_IN_BOOT
        identity = pod.status.container_id or container_id(node, now, runtime)
        self._write_status(pod, pod_status(pod, identity, ending, now, stopped=stopped))

    def _write_status(self, pod: LabPod, status: dict[str, Any]) -> None:
        # Strategic, to keep the conditions that others have set; conditional, to keep a status that they have set.
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
        with suppress(NotFound):
            path = f"{LAB_PODS.path(pod.key)}/status"
            self._client.write("PATCH", path, patch, media="application/strategic-merge-patch+json")


def _unreachable(node: Node) -> bool:
    return _silent(node) or RESTARTING in node.metadata.annotations


def _silent(node: Node) -> bool:
    return node.metadata.annotations.get(SILENT) == "true"
