"""Which colour each holder of GPUs has. It is chosen here, so that every page and every screen shows the same.

This is greedy graph colouring. A holder keeps its colour until it gains a node at or beside another of that colour.
"""

import re
import zlib
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, Iterable

COLOURS = 8  # `--owner-N` in tokens.css
ALIKE = {0: 5, 5: 0, 3: 7, 7: 3}  # the two blues and the two oranges
COSTS = (256, 64, 4)  # of sharing a colour with a holder on the same node, on the next, and on the one after
CLASH = COSTS[1]

Place = tuple[str, str, str]  # sorts as the map lays nodes out: by domain, and then by name with numbers as numbers


class OwnerColours:
    def __init__(self) -> None:
        self._given: dict[str, int] = {}
        self._uses = [0] * COLOURS
        self._places: dict[str, Place] = {}
        self._order: list[Place] = []
        self._holders: dict[str, Collection[str]] = {}  # by node
        self._assigned: dict[str, Collection[str]] = {}  # the nodes of each unfinished job
        # Both of the above together: the owners on each node, and the nodes of each owner.
        self._on: dict[str, Counter[str]] = {}
        self._nodes: dict[str, Counter[str]] = {}
        self._unsettled: set[str] = set()
        self._steady: set[str] = set()

    def of(self, owner: str) -> int | None:
        return self._given.get(owner)

    def nodes_of(self, owner: str) -> Collection[str]:
        return self._nodes.get(owner, ())

    def set_node(self, name: str, domain: str | None, holders: Iterable[str] = ()) -> None:
        """A node that has gone has no domain."""
        place = None if domain is None else (domain, re.sub(r"\d+", lambda digits: digits[0].zfill(12), name), name)
        if place != (old := self._places.pop(name, None)):
            if old:
                del self._order[bisect_left(self._order, old)]
            if place:
                insort(self._order, place)
            self._unsettled.update(self._on.get(name, ()))
        before = set(self._holders.pop(name, ()))
        now = set(holders)
        if place:
            self._places[name] = place
            self._holders[name] = now
        for owner in before ^ now:
            self._count(owner, name, 1 if owner in now else -1)

    def set_job(self, key: str, nodes: Iterable[str] | None, *, steady: bool = False) -> None:
        """Note a job's nodes, so that it is coloured before its pods come. They are None once the job has ended.

        A `steady` job keeps its first colour, and others on its nodes give way. An array would otherwise flicker.
        """
        (self._steady.add if steady else self._steady.discard)(key)
        known = key in self._assigned
        before = set(self._assigned.pop(key, ()))
        now = set(nodes or ())
        if nodes is not None:
            self._assigned[key] = now
        if known != (nodes is not None) and key not in self._nodes:
            self._unsettled.add(key)
        for name in before ^ now:
            self._count(key, name, 1 if name in now else -1)

    def settle(self) -> set[str]:
        """Colour the owners that are new or have moved, and return those whose colour has changed."""
        changed = set()
        # The widest have the most neighbours, so they choose first.
        for owner in sorted(self._unsettled, key=lambda each: (-len(self.nodes_of(each)), each)):
            if (old := self._given.pop(owner, None)) is not None:
                self._uses[old] -= 1
            if owner in self._nodes or owner in self._assigned:
                new = self._given[owner] = self._choose(owner, old)
                self._uses[new] += 1
                if new != old:
                    changed.add(owner)
        self._unsettled.clear()
        return changed

    def _count(self, owner: str, node: str, change: int) -> None:
        for index, key, member in ((self._on, node, owner), (self._nodes, owner, node)):
            members = index.setdefault(key, Counter())
            members[member] += change
            if not members[member]:
                del members[member]
            if not members:
                del index[key]
        if owner not in self._nodes or (change > 0 and self._nodes[owner][node] == 1):
            self._unsettled.add(owner)
        if owner in self._steady and change > 0:
            self._unsettled.update(self._on[node])

    def _choose(self, owner: str, old: int | None) -> int:
        if old is not None and owner in self._steady:
            return old
        nearest: dict[int, int] = {}  # by colour, the cost of its nearest use
        for name in self.nodes_of(owner):
            for other, cost in self._around(name):
                for colour in map(self._given.get, self._on.get(other, ())):
                    if colour is not None:
                        nearest[colour] = max(cost, nearest.get(colour, 0))
        costs = [max(nearest.get(each, 0), nearest.get(ALIKE.get(each, -1), 0) // 8) for each in range(COLOURS)]
        if old is not None and (costs[old] < CLASH or costs[old] == min(costs)):
            return old
        # Ties are broken by a hash of the name, so that two workers mostly agree and a handover changes little.
        first = zlib.crc32(owner.encode())
        return min(range(COLOURS), key=lambda each: (costs[each], self._uses[each], (each - first) % COLOURS))

    def _around(self, name: str) -> Iterable[tuple[str, int]]:
        if (place := self._places.get(name)) is None:
            return
        at = bisect_left(self._order, place)
        reach = len(COSTS) - 1
        for index in range(max(0, at - reach), min(len(self._order), at + reach + 1)):
            domain, _, other = self._order[index]
            if domain == place[0]:
                yield other, COSTS[abs(index - at)]
