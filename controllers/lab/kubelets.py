"""One stand-in for the kubelets of all simulated nodes: it renews their Leases and takes their pods through life."""

import random
import time
from contextlib import suppress
from typing import Any

from controllers.kube import names
from controllers.kube.client import Client
from controllers.kube.clock import parse_stamp, stamp
from controllers.kube.errors import KubeError, NotFound
from controllers.kube.informer import Informer
from controllers.kube.loop import Workers
from controllers.kube.objects import Node
from controllers.kube.resources import LEASES, NODES
from controllers.lab.registration import SIMULATED_ONLY, ready_condition
from controllers.lab.workload import LAB_PODS, LabPod, script, stop_seconds

SILENT = "lab.gpucloud.dev/silent"  # on a node, "true" plays a machine that is cut off
# A real kubelet's Lease lasts 40 s. Small fleets beat faster, so that a silence is soon there to see.
SMALL_FLEET, SMALL_LEASE_SECONDS, LEASE_SECONDS = 100, 10, 40
RENEWALS_A_LEASE = 4
# One process renews them all, so large fleets beat slower.
REAL_PACE_FLEET, RENEWALS_A_SECOND = 1250, 50
SIGTERM_EXIT = 143


def lease_seconds(nodes: int) -> int:
    if nodes <= SMALL_FLEET:
        return SMALL_LEASE_SECONDS
    return LEASE_SECONDS if nodes <= REAL_PACE_FLEET else nodes * RENEWALS_A_LEASE // RENEWALS_A_SECOND


class Kubelets:
    def __init__(self, client: Client, lease_seconds: int | None = None) -> None:
        self._client = client
        self._lease_seconds = lease_seconds
        self.nodes = Informer(client, NODES, selectors=SIMULATED_ONLY)
        self.pods = Informer(client, LAB_PODS, selectors={"fieldSelector": "spec.nodeName!="})
        self._bound = self.pods.store.index(lambda pod: pod.spec.node_name)
        self._beats = Workers("leases", self._beat, lambda: True, threads=4)
        self._lives = Workers("pods", self._live, lambda: True, threads=4)
        self._beating: set[str] = set()
        self.nodes.store.listen(self._node_changed)
        self.pods.store.listen(lambda _, pod: self._lives.add(pod.key) if pod else None)

    def start(self) -> None:
        for part in (self.nodes, self.pods, self._beats, self._lives):
            part.start()

    def stop(self) -> None:
        for part in (self._lives, self._beats, self.pods, self.nodes):
            part.stop()

    def awake(self, name: str) -> Node | None:
        node = self.nodes.store.get(name)
        return node if node and not _silent(node) else None

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and (old is None or _silent(old)) and not _silent(new):
            self._beats.add(new.name)
            for pod in self._bound[new.name]:
                self._lives.add(pod.key)

    def _beat(self, name: str) -> float | None:
        node = self.awake(name)
        if node is None:
            self._beating.discard(name)
            return None
        if not self.nodes.synced:  # the size of the fleet is not known yet
            return 0.1
        seconds = self._lease_seconds or lease_seconds(len(self.nodes.store))
        with suppress(KubeError):  # like a kubelet, try again at the next beat
            self._renew(node, seconds)
            if node.ready == "Unknown":  # the controller manager's verdict on our silence
                self._client.patch(NODES, name, {"status": {"conditions": [ready_condition()]}}, "status")
        # The first gap is of any length, which spreads a fleet's beats over the period.
        share = random.uniform(1, 1.04) if name in self._beating else random.uniform(0.1, 1)
        self._beating.add(name)
        return share * seconds / RENEWALS_A_LEASE

    def _renew(self, node: Node, seconds: int) -> None:
        spec = {"holderIdentity": node.name, "leaseDurationSeconds": seconds, "renewTime": stamp(time.time())}
        owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.metadata.uid}
        metadata = {"namespace": names.NODE_LEASE_NAMESPACE, "name": node.name, "ownerReferences": [owner]}
        try:
            self._client.patch(
                LEASES, f"{names.NODE_LEASE_NAMESPACE}/{node.name}", {"metadata": metadata, "spec": spec}
            )
        except NotFound:
            self._client.create(LEASES, {"metadata": metadata, "spec": spec})

    def _live(self, key: str) -> float | None:
        pod = self.pods.store.get(key)
        if pod is None or not self.awake(pod.spec.node_name):
            return None
        now, meta = time.time(), pod.metadata
        if meta.deletion_timestamp:
            asked_at = parse_stamp(meta.deletion_timestamp) - (meta.deletion_grace_period_seconds or 0)
            if pod.status.phase != "Running":
                self._client.delete(LAB_PODS, pod, grace_seconds=0)
            elif (left := asked_at + stop_seconds(pod) - now) > 0:
                return left
            else:
                self._report(pod, SIGTERM_EXIT)
        elif pod.status.phase == "Pending":
            self._report(pod, None)
        elif pod.status.phase == "Running":
            plan = script(pod)
            # Kubernetes drops the fraction of the start time; round up, so that no pod ends early.
            if (left := parse_stamp(pod.status.start_time or stamp(now)) + 1 + plan.seconds - now) > 0:
                return min(left, 3600)
            self._report(pod, plan.exit_code)
        return None

    def _report(self, pod: LabPod, exit_code: int | None) -> None:
        now, running = stamp(time.time()), exit_code is None
        began = pod.status.start_time or now
        state: dict[str, Any] = {"running": {"startedAt": began}}
        if not running:
            reason = "Error" if exit_code else "Completed"
            state = {"terminated": {"exitCode": exit_code, "reason": reason, "startedAt": began, "finishedAt": now}}
        status = {
            "phase": "Running" if running else "Failed" if exit_code else "Succeeded",
            "startTime": began,
            "conditions": [
                {"type": kind, "status": str(running or kind == "Initialized"), "lastTransitionTime": now}
                for kind in ("Initialized", "ContainersReady", "Ready")
            ],
            "containerStatuses": [
                {"name": each.name, "image": each.image, "ready": running, "started": running, "state": state}
                for each in pod.spec.containers
            ],
        }
        # Strategic, to keep the conditions that others have set; conditional, to keep a status that they have set.
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
        with suppress(NotFound):
            path = f"{LAB_PODS.path(pod.key)}/status"
            self._client.write("PATCH", path, patch, media="application/strategic-merge-patch+json")


def _silent(node: Node) -> bool:
    return node.metadata.annotations.get(SILENT) == "true"
