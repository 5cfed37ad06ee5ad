"""Groups the pending nodes into batches, so that the nodes of one gang go out together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from controllers.maintenance.planning.model import Node, Window, Work

# A gang that is wider than the limit waits while so many rounds of its nodes are done. A wider one runs in between.
ROUNDS_PER_STOP = 2


@dataclass(eq=False)
class Batch:
    """Nodes that go out together. The timetable fills in the fields that have defaults."""

    nodes: tuple[Node, ...]
    work: tuple[Work, ...]  # all that runs on any of them, largest first
    windows: tuple[Window, ...]  # by start
    awaited: Work | None = None  # the last to end of the work that is left to reach its time limit
    release: float = 0.0  # when that will have ended
    to_stop: tuple[Work, ...] = ()
    due: float = 0.0  # when the nodes should be back
    intrudes: bool = False  # the deadline leaves no time outside its reservations
    patience: float = 0.0  # the longest wait for a checkpoint, or 0 if none is expected
    latest: float = 0.0  # from then on it should go at the first good moment
    turn: float = 0.0  # when it is expected to go

    @property
    def name(self) -> str:
        return self.nodes[0].name

    @property
    def grace(self) -> float:
        return max((work.grace for work in self.to_stop), default=0.0)

    @property
    def harmless(self) -> bool:
        """Whether it can go without stopping work or taking reserved GPUs, at least after its release."""
        return not self.to_stop and not self.intrudes

    def reserved(self, at: float, seconds: float) -> Window | None:
        """The first reservation that the nodes would be missing from, if they were out for so long from `at`."""
        return next((each for each in self.windows if each.start < at + seconds and at < each.end), None)

    def unreserved_from(self, at: float, seconds: float) -> float:
        while not self.intrudes and (window := self.reserved(at, seconds)):
            at = window.end
        return at


def batches_of(nodes: Sequence[Node], work: Iterable[Work], limit: int) -> list[Batch]:
    """Every node in one batch. Gangs that share a node are one batch too, as far as the limit allows.

    Only a gang that is itself wider than the limit makes a batch that is.
    """
    by_name = {node.name: node for node in nodes}
    on: dict[str, list[Work]] = defaultdict(list)
    gangs = []
    for each in sorted(work, key=_largest_first):
        own = sorted(name for name in each.nodes if name in by_name)
        for name in own:
            on[name].append(each)
        if len(own) > 1:
            gangs.append(own)
    groups: dict[str, tuple[str, ...]] = {}
    for own in sorted(gangs, key=len, reverse=True):
        met = {group[0]: group for name in own if (group := groups.get(name))}
        rest = [name for name in own if name not in groups]
        if len(rest) + sum(map(len, met.values())) <= limit:
            rest += [name for group in met.values() for name in group]
        groups |= dict.fromkeys(rest, tuple(sorted(rest)))
    batches = []
    for name in sorted(by_name):
        if (group := groups.get(name, (name,)))[0] == name:
            members = tuple(by_name[each] for each in group)
            there = {each.id: each for node in group for each in on.get(node, ())}
            windows = sorted({window for node in members for window in node.windows}, key=lambda w: (w.start, w))
            batches.append(Batch(members, tuple(sorted(there.values(), key=_largest_first)), tuple(windows)))
    return batches


def _largest_first(work: Work) -> tuple[float, str]:
    return -work.gpus, work.id
