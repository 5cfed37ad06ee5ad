"""The failure detector, which judges every node from heartbeats kept in memory. It does no I/O and reads no clock."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from controllers.config import Config
from controllers.nodes.liveness.heartbeat import Heartbeat, Liveness

# In a tiny fleet, one or two failures are a large share and still just failures.
MIN_NODES_TO_FREEZE = 3


class LeaseSource(StrEnum):
    """The program that renews a node's Lease."""

    KUBELET = "kubelet"
    AGENT = "agent"


class ObservedNode(NamedTuple):
    """The fields of a Node that the detector reads."""

    name: str
    ready: str = "True"  # the status of the node's Ready condition
    recorded: str = ""  # the liveness that was last written on the node
    planned: bool = False  # it is out for a maintenance, so its silence is expected


class WatchSpan(NamedTuple):
    """The period in which a watch of Leases is known to have worked without a break."""

    since: float
    until: float


class LivenessVerdict(NamedTuple):
    state: Liveness
    reason: str = ""


@dataclass(frozen=True)
class LivenessChange:
    host: str
    verdict: LivenessVerdict


UP = LivenessVerdict(Liveness.UP)
LEASES_UNWATCHED = LivenessVerdict(Liveness.UNKNOWN, "its Leases cannot be watched")
FROZEN = LivenessVerdict(Liveness.UNKNOWN, "too many nodes fell silent at once to trust it")
DOWN_SINCE_START = LivenessVerdict(Liveness.UNKNOWN, "it was down when we began to watch, and has not been heard since")
UNCONFIRMED = LivenessVerdict(Liveness.SUSPECT, "it is silent, and the agents' Leases cannot be watched")
BY_CONDITION = {
    "True": UP,
    "False": LivenessVerdict(Liveness.SUSPECT, "it has no Lease and reports that it is not ready"),
    "Unknown": LivenessVerdict(Liveness.DEAD, "it has no Lease and has stopped reporting"),
}
NEVER_REPORTED = LivenessVerdict(Liveness.UNKNOWN, "it has no Lease and has never reported")
SILENT = (Liveness.SUSPECT, Liveness.DEAD)


class FailureDetector:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.beats: dict[LeaseSource, dict[str, Heartbeat]] = {source: {} for source in LeaseSource}
        self.verdicts: dict[str, LivenessVerdict] = {}
        self.frozen = False
        self._thawed_at = float("-inf")
        self._declared_dead: dict[str, float] = {}  # stays until the host is heard again, whatever our watch does

    def observe(
        self,
        source: LeaseSource,
        host: str,
        renew_time: str | None,
        duration: int,
        now: float,
        watching_since: float = 0,
    ) -> None:
        """Record the state of one Lease as the watch delivers it."""
        if beat := self.beats[source].get(host):
            beat.observe(renew_time, duration, now, watching_since, self.config)
        else:
            self.beats[source][host] = Heartbeat(renew_time, duration, now)

    def forget(self, source: LeaseSource, host: str) -> None:
        self.beats[source].pop(host, None)

    def sweep(
        self, hosts: Iterable[ObservedNode], spans: Mapping[LeaseSource, WatchSpan | None], now: float
    ) -> list[LivenessChange]:
        """Judge every node, and return those whose verdict changed. A source whose watch is stale has no span."""
        hosts = list(hosts)
        kubelets, agents = (self._judge_leases(hosts, source, spans[source]) for source in LeaseSource)
        # Agents that fall silent together were stopped or are being upgraded; that says nothing about their nodes.
        trust_agents = not self._too_many(sum(state in SILENT for state in agents.values()), len(agents))
        verdicts = {}
        for host in hosts:
            kubelet = kubelets.get(host.name)
            agent = agents.get(host.name)
            if spans[LeaseSource.KUBELET] is None:
                verdicts[host.name] = LEASES_UNWATCHED
            elif spans[LeaseSource.AGENT] is None:
                verdicts[host.name] = self._without_agents(host, kubelet)
            else:
                verdicts[host.name] = _combine(host, kubelet, agent, trust_agents)
        self._declared_dead = {name: at for name, at in self._declared_dead.items() if name in verdicts}
        if spans[LeaseSource.KUBELET] is not None:
            self._freeze_or_thaw(hosts, verdicts, now)

        changes = [
            LivenessChange(name, verdict) for name, verdict in verdicts.items() if verdict != self.verdicts.get(name)
        ]
        self.verdicts = verdicts
        return changes

    def _judge_leases(
        self, hosts: list[ObservedNode], source: LeaseSource, span: WatchSpan | None
    ) -> dict[str, Liveness]:
        if span is None:
            return {}
        beats = self.beats[source]
        return {host.name: self._judge(host, beat, span) for host in hosts if (beat := beats.get(host.name))}

    def _without_agents(self, host: ObservedNode, kubelet: Liveness | None) -> LivenessVerdict:
        """Judge a node while the agents' Leases cannot be watched.

        Any node may have a live agent that we cannot see, so no node becomes Dead. A node that is Dead stays so.
        """
        if kubelet is None and host.name in self.beats[LeaseSource.AGENT]:
            return LEASES_UNWATCHED
        verdict = _combine(host, kubelet, None, trust_agents=False)
        return UNCONFIRMED if verdict.state is Liveness.DEAD and host.name not in self._declared_dead else verdict

    def _judge(self, host: ObservedNode, beat: Heartbeat, span: WatchSpan) -> Liveness:
        if beat.last <= self._declared_dead.get(host.name, float("-inf")):
            return Liveness.DEAD
        # Silence counts only while we could have heard: a restart, a break or a thaw gives a full timeout again.
        restarted = max(span.since, self._thawed_at)
        state = beat.judge(span.until - max(beat.last, restarted), self.config)
        if state is not Liveness.UP:
            beat.missed = True
        elif beat.missed:
            state = Liveness.SUSPECT  # a new timeout is no sign of life
        return Liveness.UNKNOWN if not beat.heard and _was_worse(host, state) else state

    def _freeze_or_thaw(self, hosts: list[ObservedNode], verdicts: dict[str, LivenessVerdict], now: float) -> None:
        """Withhold verdicts when much of the fleet falls silent at once: the fault is then likely ours or the
        network's.
        """
        # Nodes that died one by one, before or after our start, are no part of "at once".
        living = [h.name for h in hosts if h.name not in self._declared_dead and h.recorded != Liveness.DEAD]
        silent = [name for name in living if verdicts[name].state in SILENT or verdicts[name] == DOWN_SINCE_START]
        was_frozen = self.frozen
        planned = {host.name for host in hosts if host.planned}
        self.frozen = self._too_many(len(set(silent) - planned), len(set(living) - planned))
        if was_frozen and not self.frozen:
            self._thawed_at = now
        if self.frozen or was_frozen:
            verdicts.update(dict.fromkeys(silent, FROZEN))
        for name, verdict in verdicts.items():
            if verdict.state is Liveness.DEAD:
                self._declared_dead.setdefault(name, now)
            elif verdict.state is not Liveness.UNKNOWN:
                self._declared_dead.pop(name, None)

    def _too_many(self, silent: int, total: int) -> bool:
        return silent >= MIN_NODES_TO_FREEZE and silent > self.config.freeze_share * total


def _was_worse(host: ObservedNode, state: Liveness) -> bool:
    """Whether the liveness recorded on the node is worse than `state`. Only a heartbeat may improve that record."""
    if state is Liveness.UP:
        return host.recorded in SILENT or host.ready == "Unknown"
    return state is Liveness.SUSPECT and host.recorded == Liveness.DEAD


def _combine(
    host: ObservedNode, kubelet: Liveness | None, agent: Liveness | None, trust_agents: bool
) -> LivenessVerdict:
    """One verdict from the states of a node's two Leases, or from its Ready condition if it has neither."""
    states = [state for state in (kubelet, agent) if state]
    if not states:
        return BY_CONDITION.get(host.ready, NEVER_REPORTED)
    if all(state is Liveness.DEAD for state in states):
        return LivenessVerdict(
            Liveness.DEAD, "both its Leases have lapsed" if len(states) == 2 else "its Lease has lapsed"
        )
    if host.recorded == Liveness.DEAD and set(states) <= {Liveness.DEAD, Liveness.UNKNOWN}:
        return DOWN_SINCE_START  # the shorter of its Leases has lapsed again, which is no improvement
    if kubelet in SILENT:
        return LivenessVerdict(Liveness.SUSPECT, "its kubelet is silent")
    trusted_agent = agent if trust_agents or kubelet is None else None
    if trusted_agent in SILENT or (kubelet, trusted_agent) == (Liveness.UP, Liveness.UNKNOWN):
        return LivenessVerdict(Liveness.SUSPECT, "its agent is silent")
    return DOWN_SINCE_START if Liveness.UNKNOWN in (kubelet, trusted_agent) else UP
