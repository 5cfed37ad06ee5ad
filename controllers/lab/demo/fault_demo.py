"""The demo's faults, and a simulated technician who swaps the GPUs that no repair cures.

The demo has one repair open at a time, which leaves the rest of the budget to visitors.
"""

import random
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from controllers.api.noderepair import NODE_REPAIRS, NodeRepair, RepairPhase, RepairVerb
from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.kube.controller import Ticker
from controllers.kube.informer import Informer
from controllers.kube.objects import Node
from controllers.kube.resources import NODES
from controllers.lab.demo.job_demo import SUBMITTER
from controllers.lab.fleets import POOL
from controllers.lab.simulators.faults.catalog import FAULTS, FaultScope
from controllers.lab.simulators.faults.injector import GANG_MACHINES, INJECT, FaultInjector
from controllers.lab.simulators.faults.repairs import BROKEN_CARD, CURED_BY
from controllers.lab.simulators.kubelet.controller import Kubelets

BROKEN_AT = "lab.gpucloud.dev/demo-broke-it"  # on a node
FIRST_FAULT = "off-bus"
WEIGHTS = {FIRST_FAULT: 2, "ecc": 3, "needs-reboot": 3, "beyond-repair": 1, "buggy-job": 2, "switch-restart": 2}
FIRST_SECONDS = 10
PACE_SECONDS = 30
SWAP_SECONDS = 60
BUDGET = 2
# The demo has years of faults in a day. With the usual settings every one of them would soon be a relapse.
SETTINGS = {"GPUCLOUD_RELAPSE_WINDOW": "600", "GPUCLOUD_FAULT_WINDOW": "3600", "GPUCLOUD_KEEP_REPAIRS_DAYS": "1"}
REST_SECONDS = 1200


def choices(
    servers: list[Node], widths: Mapping[str, int], repairs: list[NodeRepair], now: float
) -> dict[str, list[str]]:
    """Where each fault could be injected now. `widths` counts the machines of each server's widest job."""
    under_repair = {each.spec.node for each in repairs if not each.finished}
    serving = [node for node in servers if not (node.name in under_repair or node.spec.unschedulable)]
    rested = [node.name for node in serving if now - _broken_at(node) > REST_SECONDS]
    broken = {each.spec.node for each in repairs if not (each.finished or each.spec.maintenance)}
    if len(broken) >= BUDGET or any(not each.finished for each in _demo_repairs(servers, repairs)):
        rested = []
    by_scope = {
        FaultScope.CARD: rested,
        FaultScope.GANG: [node.name for node in serving if widths[node.name] >= GANG_MACHINES],
        FaultScope.DOMAIN: [node.name for node in serving],
    }
    found = {name: by_scope[FAULTS[name].scope] for name in WEIGHTS}
    found[FIRST_FAULT] = [name for name in rested if widths[name] > 1]
    return {name: nodes for name, nodes in found.items() if nodes}


def due_for_swap(servers: list[Node], repairs: list[NodeRepair], now: float) -> list[NodeRepair]:
    waiting = [
        each for each in _demo_repairs(servers, repairs) if each.phase is RepairPhase.QUARANTINED and not each.order
    ]
    return [each for each in waiting if now - each.status.since >= SWAP_SECONDS]


def _demo_repairs(servers: Iterable[Node], repairs: list[NodeRepair]) -> list[NodeRepair]:
    """For each server that the demo broke, its first repair since."""
    broken_at = {node.name: at for node in servers if (at := _broken_at(node))}
    first: dict[str, NodeRepair] = {}
    for repair in sorted(repairs, key=lambda each: each.seniority):
        wanted = repair.spec.requested_by or repair.spec.maintenance
        if not wanted and repair.seniority[0] >= broken_at.get(repair.spec.node, float("inf")):
            first.setdefault(repair.spec.node, repair)
    return list(first.values())


def _broken_at(node: Node) -> float:
    with suppress(KeyError, ValueError):
        return parse_timestamp(node.metadata.annotations[BROKEN_AT])
    return 0.0


class FaultDemo:
    def __init__(self, client: Client, kubelets: Kubelets, injector: FaultInjector) -> None:
        self._client = client
        self._kubelets = kubelets
        self._injector = injector
        self._repairs = Informer(client, NODE_REPAIRS)
        self._due = time.monotonic() + FIRST_SECONDS
        self._last = ""

    def start(self) -> None:
        self._repairs.start()
        Ticker("fault-demo", 1, self._tick).start()

    def _tick(self) -> None:
        if not (self._repairs.fresh and self._kubelets.nodes.fresh):
            return
        now = time.time()
        repairs = self._repairs.store.values()
        servers = [node for node in self._kubelets.nodes.store.values() if node.metadata.labels.get(POOL) == "training"]
        for repair in due_for_swap(servers, repairs, now):
            swap_and_release(self._client, repair)
        if time.monotonic() >= self._due:
            widths = {node.name: len(self._injector.widest_gang_on(node.name)) for node in servers}
            possible = choices(servers, widths, repairs, now)
            self._inject(
                {name: list(filter(self._kubelets.reachable_node, nodes)) for name, nodes in possible.items()}, now
            )

    def _inject(self, possible: dict[str, list[str]], now: float) -> None:
        options = [name for name, nodes in possible.items() if nodes and name != self._last]
        if not self._last and (FIRST_FAULT in options or time.monotonic() < self._due + PACE_SECONDS):
            options = [FIRST_FAULT] if FIRST_FAULT in options else []
        if not options:
            return
        [name] = random.choices(options, [WEIGHTS[each] for each in options])
        # A second early, since Kubernetes may drop the fraction from the time of the repair that follows.
        annotations = {INJECT: name, **({BROKEN_AT: format_timestamp(now - 1)} if FAULTS[name].cured_by else {})}
        self._client.patch(NODES, random.choice(possible[name]), {"metadata": {"annotations": annotations}})
        self._last = name
        self._due = time.monotonic() + PACE_SECONDS * random.uniform(0.8, 1.2)


def swap_and_release(client: Client, repair: NodeRepair) -> None:
    client.patch(NODES, repair.spec.node, {"metadata": {"annotations": dict.fromkeys((CURED_BY, BROKEN_CARD))}})
    order = {
        "verb": RepairVerb.RELEASE,
        "number": repair.status.obeyed + 1,
        "by": SUBMITTER,
        "reason": "Swapped the GPU",
    }
    metadata = {"resourceVersion": repair.metadata.resource_version}
    client.patch(NODE_REPAIRS, repair.name, {"metadata": metadata, "spec": {"order": order}})
