"""The room on every node at one moment."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from controllers.inventory.dra import ResourceClaim
from controllers.inventory.storage import Storage
from controllers.kube import names
from controllers.policies import TopologySpec
from controllers.scheduling.existing import ExistingPods
from controllers.scheduling.filters import rules_for
from controllers.scheduling.filters.rule import Context, Rule
from controllers.scheduling.layout import Layout, Mask
from controllers.scheduling.model import Gang, Role, Room
from controllers.scheduling.topology import Ints

# What a gang takes up: for each role, the nodes, how many of its workers each has, and what one of them needs.
Claim = list[tuple[Ints, Ints, Ints]]


class Fleet:
    def __init__(self, rooms: Sequence[Room], topology: TopologySpec | None = None) -> None:
        self.layout = layout = Layout(rooms, topology or TopologySpec())
        # Below zero where a preemptor has been promised what its victims still hold.
        self.free = layout.matrix([room.free for room in layout.rooms])
        self.releasing = np.zeros_like(self.free)  # held by pods that are about to go
        self.admitted = np.zeros_like(self.free)  # held by gangs of ours, which end some day
        self.tenants = [room.tenants for room in layout.rooms]
        self.foreign = np.zeros_like(self.free)  # held by those
        for node in (node for node, tenants in enumerate(self.tenants) if tenants):
            self._count_tenants(node)
        self.closed = [room.closed for room in layout.rooms]
        self.open = np.array([not why for why in self.closed], np.bool_)
        self.existing, self.storage = ExistingPods(), Storage()
        self.resource_claims: Mapping[str, ResourceClaim] | None = None
        self._rules: dict[Gang, list[list[Rule]]] = {}
        self._rules_version = 0

    def copy(self) -> "Fleet":
        other = copy.copy(self)
        other.free, other.releasing, other.admitted = self.free.copy(), self.releasing.copy(), self.admitted.copy()
        other.closed, other.open = self.closed.copy(), self.open.copy()
        other.existing, other._rules = self.existing.copy(), {}
        return other

    def without(self, identities: Iterable[str] = ()) -> "Fleet":
        """As the filters will see it once the stopping pods, and those of this work, have gone. Its room is shared."""
        other = copy.copy(self)
        other.existing, other._rules = self.existing.copy(), {}
        other.existing.release()
        other.existing.forget(identities)
        return other

    def once_ours_have_ended(self) -> "Fleet":
        """The same for all our running work, whose pods still satisfy an affinity until then."""
        other = self.without()
        other.existing.discount_ours()
        return other

    def emptied(self) -> "Fleet":
        """With no pod at all, and every node open."""
        other = self.copy()
        other.existing, other.free, other.open[:] = self.existing.none(), self.layout.allocatable.copy(), True
        return other

    def is_filtered(self, gang: Gang) -> bool:
        """Whether anything but the nodes and their room bears on where the gang may go."""
        return gang.constrained or any(self.existing.may_repel(role.pod) for role in gang.roles)

    def context(self, gang: Gang) -> Context:
        return Context(gang, self.layout, self.open, self.existing, self.storage, self.resource_claims)

    def rules(self, gang: Gang) -> list[list[Rule]]:
        """For each of its roles."""
        if not self.is_filtered(gang):
            return [[] for _ in gang.roles]
        if self._rules_version != self.existing.version:
            self._rules, self._rules_version = {}, self.existing.version
        if gang not in self._rules:
            self._rules[gang] = rules_for(self.context(gang))
        return self._rules[gang]

    def rules_of(self, gang: Gang, role: Role) -> list[Rule]:
        return self.rules(gang)[gang.roles.index(role)] if self.is_filtered(gang) else []

    def is_coupled(self, gang: Gang) -> bool:
        """Whether the node of one of its pods decides which nodes the others may have."""
        return gang.constrained and any(rule.given for rules in self.rules(gang) for rule in rules)

    def update(self, room: Room) -> bool:
        """Take in a node's new state; or return False, if it differs in a way that needs a new layout."""
        node = self.layout.index.get(room.name)
        if node is None or _lasting(self.layout.rooms[node]) != _lasting(room):
            return False
        self.free[:, node] = self.layout.column(room.free)
        self.closed[node], self.open[node] = room.closed, not room.closed
        if room.tenants != self.tenants[node]:
            # Copies share these two, which seldom change.
            self.tenants, self.foreign = self.tenants.copy(), self.foreign.copy()
            self.tenants[node] = room.tenants
            self._count_tenants(node)
        return True

    def _count_tenants(self, node: int) -> None:
        self.foreign[:, node] = self.layout.matrix([each.held for each in self.tenants[node]]).sum(axis=1)

    def usable(self, gang: Gang, role: Role) -> Mask:
        usable = self.layout.allows(gang, role) & self.open
        if gang.avoid:
            usable[[self.layout.index[name] for name in gang.avoid if name in self.layout.index]] = False
        for rule in self.rules_of(gang, role):
            usable &= rule.slots > 0
        return usable

    def capacity(self, gang: Gang, role: Role, room: Ints, nodes: Mask | None = None) -> Ints:
        """How many of the role's workers each node could take, by its room and by the filters.

        `nodes` are those of the usable ones to count, by default all.
        """
        slots = self.slots(room, role, self.usable(gang, role) if nodes is None else nodes)
        for rule in self.rules_of(gang, role):
            np.minimum(slots, rule.slots, out=slots)
        return slots

    def slots(self, room: Ints, role: Role, nodes: Mask) -> Ints:
        """How many of the role's workers each of these nodes has room for."""
        return fits(self.layout.seen(room, role), self.layout.vector(role.request)) * nodes

    def claim(self, gang: Gang, nodes: Sequence[str], resources: Sequence[str] = ()) -> Claim:
        """Nodes that have left the cluster, and ranks given as an empty name, are passed over."""
        if gang.roles[0].wants.kind:
            return self._claim_as(gang.roles[0], nodes, resources or self.layout.resources_on(nodes, gang.roles[0]))
        index, claim, first = self.layout.index, [], 0
        for role in gang.roles:
            counts = Counter(index[name] for name in nodes[first : first + role.workers] if name in index)
            where, workers = np.array(list(counts), np.int64), np.array(list(counts.values()), np.int64)
            claim.append((where, workers, self.layout.vector(role.request)))
            first += role.workers
        return claim

    def lacking(self, gang: Gang, nodes: Sequence[str], room: Ints) -> Ints:
        """What must come free beyond `room` for the gang to run on these nodes."""
        needed = np.zeros_like(room)
        shift(needed, self.claim(gang, nodes), 1)
        return np.where(needed > 0, needed - room, 0)

    def _claim_as(self, role: Role, nodes: Sequence[str], resources: Sequence[str]) -> Claim:
        layout, claim = self.layout, []
        for resource in dict.fromkeys(resources or [""]):
            ranks = (name for name, each in zip(nodes, resources, strict=True) if each == resource)
            counts = Counter(layout.index[name] for name in ranks if name in layout.index)
            others = tuple(each for each in role.request if each[0] != names.GPU)
            need = layout.vector((*others, (resource, role.gpus)) if resource in layout.rows else others)
            claim.append((np.array(list(counts), np.int64), np.array(list(counts.values()), np.int64), need))
        return claim


def fits(room: Ints, need: Ints) -> Ints:
    """How many times `need` goes into each column."""
    first, *rest = need.nonzero()[0]
    times: Ints = room[first] // need[first]
    for row in rest:
        np.minimum(times, room[row] // need[row], out=times)
    return np.maximum(times, 0, out=times)


def shift(room: Ints, claim: Claim, sign: int) -> None:
    for nodes, workers, need in claim:
        if len(nodes) == 1:
            room[:, nodes[0]] += need * (sign * workers[0])
        else:
            room[:, nodes] += np.outer(need, sign * workers)


def _lasting(room: Room) -> tuple[object, ...]:
    gpus = room.whole_gpus, room.offers, room.divided_cards, room.parts, room.contested, room.product
    return room.allocatable, room.labels, room.taints, gpus
