"""What a filter is given, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from controllers.inventory.dra import ResourceClaim
from controllers.inventory.storage import Storage
from controllers.scheduling.existing import ExistingPods, Seat
from controllers.scheduling.layout import Layout, Mask
from controllers.scheduling.model import Gang, PodInfo
from controllers.scheduling.reasons import Constraint, InUse
from controllers.scheduling.topology import Ints

ANY_NUMBER = 2**31


@dataclass(frozen=True)
class Rule:
    """One constraint on the nodes of one role."""

    constraint: Constraint
    slots: Ints  # the most of the role's workers that each node could take
    # Where the gang's pods constrain each other: the nodes that can take one more, given those of each role by node.
    given: Callable[[Ints], Mask] | None = None
    lasting: bool = True  # false if it may be met later because other pods have come
    in_use: InUse | None = None  # who has the claim that it is about


@dataclass(frozen=True)
class Context:
    gang: Gang
    layout: Layout
    open: Mask
    existing: ExistingPods
    storage: Storage
    resource_claims: Mapping[str, ResourceClaim] | None  # None if they are not known

    @property
    def nowhere(self) -> Ints:
        return np.zeros(len(self.open), np.int64)

    def pod(self, role: int) -> PodInfo:
        return self.gang.roles[role].pod

    def count(
        self,
        selected: Callable[[PodInfo], bool],
        counts: Callable[[Seat], bool] = lambda _: True,
        *,
        attracting: bool = False,
    ) -> Ints:
        """Existing pods, by node."""
        index = self.layout.index
        seats = (seat for pod, seats in self.existing.by_kind(attracting=attracting) if selected(pod) for seat in seats)
        nodes = [index[seat.node] for seat in seats if seat.node in index and counts(seat)]
        return np.bincount(nodes, minlength=len(index)) if nodes else self.nowhere

    def peers(self, role: int, selected: Callable[[PodInfo], bool]) -> list[int]:
        """The roles of those other pods of the gang that are selected, which may include the role itself."""
        roles = enumerate(self.gang.roles)
        return [number for number, each in roles if (number != role or each.workers > 1) and selected(each.pod)]


def anywhere_in(nodes: Mask) -> Ints:
    return nodes * ANY_NUMBER
