"""The effects of a repair's steps on a simulated machine. The state is kept on the Node, so it outlasts a restart."""

import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from controllers.api import names
from controllers.api.noderepair import RepairAction
from controllers.kube.client import Body, Client
from controllers.kube.errors import Conflict
from controllers.kube.objects import Node, condition
from controllers.kube.resources import NAMESPACES, NODES
from controllers.lab.simulators.faults import damage
from controllers.lab.simulators.faults.damage import BROKEN_CARD as BROKEN_CARD
from controllers.lab.simulators.faults.damage import CURED_BY as CURED_BY
from controllers.lab.simulators.faults.damage import INCURABLE as INCURABLE
from controllers.lab.simulators.kubelet.pods import ContainerExit, LabPod, script
from controllers.lab.simulators.kubelet.registration import ready_condition
from controllers.lab.simulators.nvidia import restarts
from controllers.lab.simulators.programs import gpu_burn
from controllers.lab.simulators.programs.outputs import Host

# On a node
HOLD = "lab.gpucloud.dev/hold-repairs"  # "true" keeps every step from ending
RESTARTING = "lab.gpucloud.dev/restarting"  # the action and when it began; the machine is away meanwhile
SECONDS = 3.0
PLAYED = (RepairAction.RESET, RepairAction.REBOOT, RepairAction.BURN_IN, RepairAction.COMMAND)


def create_repair_namespace(client: Client) -> None:
    labels = {"pod-security.kubernetes.io/enforce": "privileged"}
    with suppress(Conflict):
        client.create(NAMESPACES, {"metadata": {"name": names.REPAIR_NAMESPACE, "labels": labels}})


def action_of(pod: LabPod) -> RepairAction | None:
    label = pod.metadata.labels.get(names.REPAIR_ACTION)
    return RepairAction(label) if label in PLAYED else None


def held(node: Node) -> bool:
    return node.metadata.annotations.get(HOLD) == "true"


def restarting(action: RepairAction) -> dict[str, str]:
    return {RESTARTING: f"{action} {time.time():.3f}"}


@dataclass(frozen=True)
class RepairSimulator:
    client: Client
    pods_on: Callable[[str], Iterable[LabPod]]
    seconds: float | None = None  # of every step, a burn-in too, whatever its command asks for

    def play(self, pod: LabPod, cached: Node, action: RepairAction) -> ContainerExit | float | None:
        """Run a repair's pod. Returns its exit, or the seconds until it may end, or None to wait for its node."""
        burning = action is RepairAction.BURN_IN
        usual = {RepairAction.BURN_IN: gpu_burn.option(script(pod).command, "seconds"), RepairAction.REBOOT: 1}
        left = min(pod.status.began + (self.seconds or usual.get(action) or SECONDS) - time.time(), 3600)
        if left > 0 and not (burning and gpu_burn.early_exit(Host(pod, cached))):
            return left
        # Not from the cache, which may be behind on what was done to the node just before this pod was created.
        node = self.client.find(NODES, pod.spec.node_name)
        if node is None or held(node) or RESTARTING in node.metadata.annotations or pod.predates_boot_of(node):
            return None
        if burning:
            return (gpu_burn.early_exit(Host(pod, node)) or left) if left > 0 else gpu_burn.burn_in(Host(pod, node))
        if action is RepairAction.REBOOT:
            self._write(node, {"metadata": {"annotations": restarting(action)}})
            return None
        if action is RepairAction.COMMAND:  # it is meant for a host, so it is never run
            fails = script(pod).command.endswith("\nfalse")
            return ContainerExit(int(fails), f"The command has {'failed' if fails else 'succeeded'} (simulated)")
        if refusal := restarts.reset_refusal(node, self.pods_on(node.name)):
            return refusal
        cure = damage.after(node, action)
        if (patch := restarts.reset_patch(node)) or cure:
            self._write(node, patch, cure)
        return ContainerExit(0, "All GPUs were reset (simulated)")

    def boot(self, node: Node) -> float | None:
        """Bring a restarting machine back, or return the seconds until it is due."""
        action, _, began = node.metadata.annotations[RESTARTING].partition(" ")
        with suppress(ValueError):
            if (left := float(began) + (self.seconds or SECONDS) - time.time()) > 0:
                return min(left, 3600)
        reimaged = action == RepairAction.REIMAGE
        patch = restarts.boot_patch(node, reimaged)
        status = {**patch.get("status", {}), "nodeInfo": {"bootID": str(uuid.uuid4())}}
        if condition(node.status.conditions, damage.DEADLOCK).status == "True":
            status["conditions"] = [ready_condition(), damage.deadlock_condition(False)]
        cure = damage.after(node, RepairAction.REIMAGE if reimaged else RepairAction.REBOOT)
        self._write(node, {**patch, "status": status}, {RESTARTING: None, **cure})
        return None

    def _write(self, node: Node, patch: Body, annotations: Body | None = None) -> None:
        given = patch.get("metadata", {})
        metadata = {
            **given,
            "resourceVersion": node.metadata.resource_version,
            "annotations": {**given.get("annotations", {}), **(annotations or {})},
        }
        self.client.patch(NODES, node.name, {**patch, "metadata": metadata}, "status")
