"""Feeds the failure detector from the informers. It only reads, so every worker runs one."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from controllers.api import names
from controllers.api.maintenance import maintenance_of
from controllers.config import Config
from controllers.kube.clock import Clock
from controllers.kube.controller import run_logged
from controllers.kube.informer import Informer
from controllers.kube.objects import Lease, Node
from controllers.nodes.liveness.detector import (
    FailureDetector,
    LeaseSource,
    LivenessChange,
    LivenessVerdict,
    ObservedNode,
    WatchSpan,
)
from controllers.nodes.liveness.heartbeat import Liveness

NOT_JUDGED = LivenessVerdict(Liveness.UNKNOWN, "it has not been judged yet")
NODES_JUDGED_PER_SECOND = 2500  # nodes
FIRST_SYNC_SECONDS = 10.0


class LivenessMonitor:
    def __init__(
        self,
        nodes: Informer[Node],
        leases: Mapping[LeaseSource, Informer[Lease]],
        config: Config,
        clock: Clock = time.monotonic,
    ) -> None:
        self._nodes = nodes
        self._leases = leases
        self._clock = clock
        self._heard_by_last_sweep = dict.fromkeys(leases, -math.inf)
        self._detector = FailureDetector(config)
        self._lock = threading.Lock()
        self._listeners: list[Callable[[LivenessChange], None]] = []
        self._hosts: dict[str, ObservedNode] = {}
        self._swept_at = -math.inf
        self._starting_until = math.inf
        nodes.store.listen(self._node_changed)
        for source, informer in leases.items():
            informer.store.listen(partial(self._lease_changed, source))

    @property
    def frozen(self) -> bool:
        return self._detector.frozen

    @property
    def starting(self) -> bool:
        """Whether nodes are Unknown only because the monitor has just started.

        This ends once the kubelets' Leases are listed, or after `FIRST_SYNC_SECONDS` if they cannot be.
        """
        return self._clock() < self._starting_until

    def verdict(self, node: str) -> LivenessVerdict:
        return self._detector.verdicts.get(node, NOT_JUDGED)

    def listen(self, listener: Callable[[LivenessChange], None]) -> None:
        self._listeners.append(listener)

    def sweep_if_due(self) -> None:
        """Sweep, but less often in a large fleet, so that judging nodes takes a bounded share of the CPU."""
        if self._clock() - self._swept_at >= len(self._hosts) / NODES_JUDGED_PER_SECOND:
            self.sweep()

    def sweep(self) -> None:
        listed = self._nodes.fresh
        with self._nodes.store.paused():
            hosts = list(self._hosts.values())
            self._swept_at = self._clock()
        spans = {source: self._watch_span(source) for source in self._leases}
        with self._lock:
            changes = self._detector.sweep(hosts, spans, self._clock())
        for change in changes:
            for listener in self._listeners:
                run_logged("a liveness listener", partial(listener, change))
        if listed:
            grace = 0 if spans[LeaseSource.KUBELET] else FIRST_SYNC_SECONDS
            self._starting_until = min(self._starting_until, self._clock() + grace)

    def describe(self, node: str) -> dict[str, Any]:
        """A node's heartbeats, in the form that its page draws."""
        config = self._detector.config
        leases = []
        with self._lock:
            for source, beats in self._detector.beats.items():
                if beat := beats.get(node):
                    silence = self._clock() - beat.last
                    level = beat.phi(silence) if self._leases[source].fresh else None
                    suspect_after, dead_after = beat.limits(config)
                    leases.append(
                        {
                            "source": source.value,
                            "heard": beat.heard,
                            "silenceSeconds": round(silence, 1),
                            "gaps": [round(gap, 2) for gap in beat.gaps],
                            "phi": None if level is None else round(level, 2),
                            "suspectAfter": suspect_after,
                            "deadAfter": dead_after,
                        }
                    )
        return {"rule": config.liveness, "phiSuspect": config.phi_suspect, "phiDead": config.phi_dead, "leases": leases}

    def _watch_span(self, source: LeaseSource) -> WatchSpan | None:
        informer = self._leases[source]
        # After a hiccup the first beat to arrive has the others right behind it, so the span ends one sweep back.
        until = self._heard_by_last_sweep[source]
        self._heard_by_last_sweep[source] = informer.heard_at
        if not (informer.fresh and self._nodes.fresh):
            return None
        return WatchSpan(informer.unbroken_since, max(until, informer.unbroken_since))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new:
            recorded = new.metadata.annotations.get(names.LIVENESS, "")
            self._hosts[new.name] = ObservedNode(new.name, new.ready, recorded, bool(maintenance_of(new)))
        elif old:
            del self._hosts[old.name]

    def _lease_changed(self, source: LeaseSource, old: Lease | None, new: Lease | None) -> None:
        with self._lock:
            if new:
                spec = new.spec
                informer = self._leases[source]
                # Heartbeats that are replayed after a break arrive at once, so their gaps mean nothing.
                since = informer.unbroken_since if informer.fresh else math.inf
                self._detector.observe(
                    source, new.name, spec.renew_time, spec.lease_duration_seconds, self._clock(), since
                )
            elif old:
                self._detector.forget(source, old.name)
