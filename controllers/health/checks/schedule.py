"""Which idle nodes a scheduled check may have, and in what order."""

from collections.abc import Iterable, Mapping

import numpy as np

from controllers.scheduling.core.queues import may_start
from controllers.scheduling.core.state import SchedulingState


def longest_unchecked(free: Iterable[str], last: Mapping[str, float], every_seconds: float, now: float) -> list[str]:
    """The free nodes that are due, with those that were never checked first. `last` says when each was checked."""
    checked = ((last.get(node, -np.inf), node) for node in free)
    return [node for at, node in sorted(checked) if now - at >= every_seconds]


def wanted_nodes(state: SchedulingState) -> set[str]:
    """The nodes that waiting work could use, which include those that are reserved for it.

    Work that no number of idle nodes would start wants none. Otherwise one misfit would stop all checks for good.
    """
    fleet = state.fleet
    layout = fleet.layout
    wanted = np.zeros(len(layout.names), np.bool_)
    for workload in (line[0] for line in state.lines.values() if may_start(line[0], state)):
        gang = workload.gang
        limit = state.limit(workload.queue)
        charge = state.charge(workload)
        if charge and limit is not None and state.usage[workload.queue] + charge > limit:
            continue
        slots = [fleet.slots(layout.allocatable, each, layout.allows(gang, each)) for each in gang.pod_sets]
        if all(room.sum() >= each.workers for room, each in zip(slots, gang.pod_sets, strict=True)):
            wanted |= np.logical_or.reduce([room > 0 for room in slots])
    return {layout.names[node] for node in wanted.nonzero()[0]}
