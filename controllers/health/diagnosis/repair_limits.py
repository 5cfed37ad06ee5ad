"""The limits on automatic repair: the mode, the pause switch, the cap on cordons and the disruption budget."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum

from controllers.api.noderepair import SOFTWARE_STOP, NodeRepair, RepairPhase
from controllers.config import Config
from controllers.util.words import count

DEFAULT_CAP = "10%"
CAP_ABOVE_BUDGET = 2


class BlockedReason(StrEnum):
    """Why a repair cannot take its next step. The values are stored in `status.waiting`."""

    MODE = "Mode"
    PAUSED = "Paused"
    CAP = "Cap"
    BUDGET = "Budget"
    LIVENESS = "Liveness"
    REPAIR = "Repair"
    MAINTENANCE = "Maintenance"
    JOBS = "Jobs"
    PREREQUISITE = "Prerequisite"


@dataclass(frozen=True)
class RepairBlocked:
    cause: BlockedReason
    message: str


@dataclass(frozen=True)
class RepairLimits:
    """The limits in force, with percentages turned into numbers of nodes."""

    mode: str
    budget: int
    cap: int
    paused: str = ""  # who paused automation, and why

    @classmethod
    def of(cls, config: Config, gpu_nodes: int, paused: str = "") -> "RepairLimits":
        budget = scaled_count(config.repair_budget, gpu_nodes)
        cap = scaled_count(config.cordon_cap or DEFAULT_CAP, gpu_nodes)
        return cls(config.repair, budget, cap if config.cordon_cap else max(cap, budget + CAP_ABOVE_BUDGET), paused)


@dataclass(frozen=True)
class RepairQueue:
    """The open repairs: those that wait to cordon their node, and those that hold it."""

    pending: Collection[NodeRepair] = ()
    holding: Collection[NodeRepair] = ()
    tainted: Collection[str] = ()  # a taint is written before its repair's status, and may outlast it
    draining: Collection[str] = ()  # nodes that have been given a slot, which their repairs do not show yet

    @classmethod
    def of(cls, repairs: Collection[NodeRepair], tainted: Collection[str] = ()) -> "RepairQueue":
        pending = [each for each in repairs if each.phase is RepairPhase.PENDING]
        return cls(pending, [each for each in repairs if each.holds], tainted)

    @property
    def held(self) -> set[str]:
        """The nodes that count against the cap on cordons."""
        return {*self.tainted, *(each.spec.node for each in self.holding)}

    @property
    def disrupted(self) -> set[str]:
        """The nodes that count against the disruption budget."""
        return {*self.draining, *(each.spec.node for each in self.holding if each.spends_budget)}

    def to_cordon(self, limits: RepairLimits) -> list[str]:
        """The nodes that the cap has room for, longest waiting first."""
        held = self.held
        return _longest_waiting(
            (each for each in self.pending if not each.spec.drain_only), held, limits.cap - len(held)
        )

    def to_drain(self, limits: RepairLimits) -> list[str]:
        """The nodes that the budget has room for."""
        disrupted = self.disrupted
        unready = (BlockedReason.LIVENESS, BlockedReason.MAINTENANCE, BlockedReason.PREREQUISITE, SOFTWARE_STOP)
        # A repair that waits for another of its node could not use a slot either.
        stopped = {each.spec.node for each in self.holding if each.status.waiting in unready}
        ready = (each for each in self.holding if each.spec.node not in stopped)
        return _longest_waiting(ready, disrupted, limits.budget - len(disrupted))


def scaled_count(setting: str, gpu_nodes: int) -> int:
    """A setting such as `3` or `10%` as a number of nodes. A percentage is rounded down, but only 0% gives zero."""
    if not setting.endswith("%"):
        return int(setting)
    share = Decimal(setting.rstrip(" %"))
    return max(int(share * gpu_nodes / 100), 1 if share else 0)


def blocked_by(
    repair: NodeRepair, queue: RepairQueue, limits: RepairLimits, blind: bool = False
) -> RepairBlocked | None:
    """What keeps this repair from its next step, if anything. `blind` says that its node's liveness is unknown."""
    node = repair.spec.node
    phase = repair.phase
    if repair.is_plain_drain or phase is RepairPhase.QUARANTINED:
        return None
    planned = repair.spec.maintenance is not None  # a person's order, with a limit of its own
    if not planned and (limits.mode == "log" or (limits.mode == "cordon" and phase is not RepairPhase.PENDING)):
        return RepairBlocked(BlockedReason.MODE, f"nothing more is done, since the repair mode is {limits.mode}")
    if limits.paused:
        return RepairBlocked(BlockedReason.PAUSED, f"automation is paused {limits.paused}")
    if phase is RepairPhase.PENDING and not planned:
        if node in queue.held or node in queue.to_cordon(limits):
            return None
        return RepairBlocked(
            BlockedReason.CAP, f"not cordoned: the cap of {count(limits.cap, 'automatic cordon')} is reached"
        )
    if blind:
        return RepairBlocked(BlockedReason.LIVENESS, "waiting until we can tell whether the node is alive")
    if planned or phase is not RepairPhase.CORDONED:
        return None
    same_node = [each for each in queue.holding if each.spec.node == node]
    first = min([repair, *same_node], key=lambda each: (not each.spends_budget, each.seniority))
    if first.name != repair.name:
        return RepairBlocked(BlockedReason.REPAIR, f"waiting for the repair {first.name} of the same node")
    if node in queue.to_drain(limits):
        return None
    return RepairBlocked(
        BlockedReason.BUDGET, f"waiting for a slot: the budget of {count(limits.budget, 'node')} is spent"
    )


def _longest_waiting(repairs: Iterable[NodeRepair], admitted: set[str], slots: int) -> list[str]:
    if slots <= 0:
        return []
    outside = sorted((each for each in repairs if each.spec.node not in admitted), key=lambda each: each.seniority)
    return list(dict.fromkeys(each.spec.node for each in outside))[:slots]
