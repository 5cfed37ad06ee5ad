"""What would let waiting work start, as values. Each can be applied to a copy of the scheduler's state, to try it."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import msgspec

from controllers.kube import names
from controllers.scheduling.model import Role, Tenant, Work
from controllers.scheduling.reasons import Need, Nodes, QuotaRefusal
from controllers.scheduling.state import State


@dataclass(frozen=True)
class Spread:
    def edit(self, work: Work) -> Work:
        return replace(work, gang=replace(work.gang, required=False))


@dataclass(frozen=True)
class FewerWorkers:
    workers: int

    def edit(self, work: Work) -> Work:
        return _with(work, replace(work.gang.main, workers=self.workers))


@dataclass(frozen=True)
class SmallerWorkers:
    """The same GPUs in more workers, each asking for the rest as before."""

    need: Need

    def edit(self, work: Work) -> Work:
        return _with(work, replace(asking(work.gang.main, {names.GPU: self.need.gpus}), workers=self.need.workers))


@dataclass(frozen=True)
class AskLess:
    amounts: tuple[tuple[str, int], ...]  # for each worker

    def edit(self, work: Work) -> Work:
        return _with(work, asking(work.gang.main, dict(self.amounts)))


@dataclass(frozen=True)
class RaisePriority:
    priority: int
    victims: tuple[str, ...] | None = None  # None if it would preempt, and they have not been worked out

    def edit(self, work: Work) -> Work:
        return replace(work, priority=self.priority)


Edit = Spread | FewerWorkers | SmallerWorkers | AskLess | RaisePriority


@dataclass(frozen=True)
class Reopen:
    nodes: Nodes
    closed: frozenset[str]  # why they are

    def apply(self, state: State) -> None:
        state.fleet.open[[state.fleet.layout.index[node] for node in self.nodes]] = True


@dataclass(frozen=True)
class AwaitEnd:
    works: tuple[str, ...]
    where: str = ""

    def apply(self, state: State) -> None:
        for identity in self.works:
            state.finish(identity)


@dataclass(frozen=True)
class AwaitForeign:
    tenants: tuple[Tenant, ...]

    def apply(self, state: State) -> None:
        fleet = state.fleet
        for each in self.tenants:
            fleet.free[:, fleet.layout.index[each.node]] += fleet.layout.column(each.held)
        fleet.existing.forget(each.pod for each in self.tenants)


@dataclass(frozen=True)
class RaiseLimit:
    queue: str
    limit: int

    def apply(self, state: State) -> None:
        state.queues = {**state.queues, self.queue: msgspec.structs.replace(state.quota(self.queue), limit=self.limit)}


@dataclass(frozen=True)
class AwaitShare:
    queue: str
    share: int

    def apply(self, state: State) -> None:
        state.shares = {**state.shares, self.queue: self.share}


Change = Reopen | AwaitEnd | AwaitForeign | RaiseLimit | AwaitShare


@dataclass(frozen=True)
class MakeWhole:
    nodes: Nodes


@dataclass(frozen=True)
class AwaitTurn:
    """It would fit once our own work had ended, and other waiting work comes first."""


@dataclass(frozen=True)
class ThenWait:
    """It gives work that could never run a place in line, and there is no room for it yet."""

    step: Edit | RaiseLimit


@dataclass(frozen=True)
class MendQuota:
    refusal: QuotaRefusal


class Advice(Enum):
    """It takes away the reason that is given. It cannot be tried, since it needs something that does not exist."""

    OTHER_QUEUE = auto()
    SUIT_QUEUE = auto()
    MEND_VOLUME = auto()
    CREATE_CLAIM = auto()
    OTHER_CLASS = auto()
    ALLOW_DRA = auto()
    OTHER_NODES = auto()
    ADD_NODES = auto()
    OFFER_SHARES = auto()
    OFFER_SLICES = auto()
    OFFER_DEVICES = auto()
    MEND_START = auto()


Remedy = Edit | Change | MakeWhole | AwaitTurn | ThenWait | MendQuota | Advice


def asking(role: Role, amounts: dict[str, int]) -> Role:
    """With these amounts in place of its own. It does not ask for those that are zero."""
    request = ((resource, amounts.get(resource, units)) for resource, units in role.request)
    return replace(role, request=tuple(each for each in request if each[1]))


def _with(work: Work, only: Role) -> Work:
    return replace(work, gang=replace(work.gang, roles=(only,)))
