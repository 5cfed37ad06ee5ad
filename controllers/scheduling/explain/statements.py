"""What a waiting workload is told: everything near the head of the queues, and further back only what lasts.

A start moves every position behind it and changes the numbers in every reason. So only a fixed number of workloads have
those in their status, however many wait and in however many queues.
"""

import heapq
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from controllers.api.workload import FAR_BACK, Blocker, Explanation, Statement
from controllers.kube.clock import format_timestamp
from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.core.state import arrival
from controllers.scheduling.explain.advisor import standing_remedies
from controllers.scheduling.explain.explainer import Explainer
from controllers.scheduling.explain.forecast import Estimate
from controllers.scheduling.explain.wording import reason_message, remedy_message, turn_message

TOLD_IN_FULL = 40  # over all queues
CANNOT_RUN = "it cannot run as things are"
WHEN_ASKED = "far back in line, the position and the start are worked out only when asked for, as by `gpuctl why`"


class Place(NamedTuple):
    workload: WorkloadInfo
    position: int  # 0 if it cannot run as things are


def near_the_head(explainer: Explainer) -> list[Place]:
    """The workloads to tell in full: the first of each queue, then the second of each, and so on.

    Work that cannot run counts as one more queue, with the newest first, since its owner is the likeliest to look.
    """
    lanes = [
        (Place(workload, position) for position, workload in enumerate(explainer.in_order(queue), 1))
        for queue in sorted(explainer.lines_by_queue)
    ]
    newest = heapq.merge(*map(reversed, explainer.blocked_lines), key=arrival, reverse=True)
    lanes.append(Place(workload, 0) for workload in newest)
    return list(islice(filter(None, chain.from_iterable(zip_longest(*lanes))), TOLD_IN_FULL))


def in_full(explainer: Explainer, place: Place, estimate: Estimate) -> Statement:
    why = explainer.why(place.workload)
    remedy = remedy_message(explainer.remedies(place.workload), lasting=True)
    if not place.position:
        estimate = Estimate(None, CANNOT_RUN)
    starts_at = None if estimate.at is None else format_timestamp(round(estimate.at))
    explanation = Explanation(place.position, remedy, starts_at, estimate.basis, why.blocker)
    return Statement(why.reason, reason_message(why), explanation)


def blocked_in_brief(explainer: Explainer, workload: WorkloadInfo) -> Statement:
    """For a workload that cannot run. It lacks the remedies that depend on what is free."""
    why = explainer.why(workload)
    remedy = remedy_message(standing_remedies(why))
    return Statement(why.reason, reason_message(why), Explanation(0, remedy, None, CANNOT_RUN, why.blocker))


def far_back(queue: str, blocker: Blocker = Blocker.TIME, position: int = 0) -> Statement:
    return Statement(FAR_BACK, turn_message(queue, blocker), Explanation(position, "", None, WHEN_ASKED, blocker))
