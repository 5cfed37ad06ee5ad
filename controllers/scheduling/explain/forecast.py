"""Estimates when waiting workloads will start, by running the scheduler on expected run times with no new arrivals."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from controllers.arrays.progress import copies
from controllers.scheduling.core.cycle import cycle
from controllers.scheduling.core.model import Admission, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.planned import Closing, Upcoming
from controllers.scheduling.core.queues import may_start, sort_key
from controllers.scheduling.core.reasons import Closed
from controllers.scheduling.core.service import protected_until
from controllers.scheduling.core.simulation import simulate
from controllers.scheduling.core.state import SchedulingState, arrival
from controllers.scheduling.explain.planned import nodes_that_suit
from controllers.scheduling.explain.shortfall import never_fits
from controllers.util.words import count, job_name, some

MOMENTS = 200
SHAPES = 40  # the most lines that are simulated; each is tried at every moment


@dataclass(frozen=True)
class Estimate:
    at: float | None
    basis: str


class Forecast:
    """The estimated start of each waiting workload. Building it changes `state`, so pass a copy.

    `history` has the run times of finished workloads by queue, in ascending order. With `wanted`, it stops as soon as
    those workloads have started, and covers only them.
    """

    def __init__(
        self,
        state: SchedulingState,
        history: Mapping[str, Sequence[float]],
        now: float,
        ageing: float,
        moments: int = MOMENTS,
        wanted: Set[str] | None = None,
    ) -> None:
        self.expires = math.inf  # the first estimate that lies ahead, after which the run has been overtaken
        self._wanted = wanted
        self._history = history
        self._now = now
        self._ageing = ageing
        self._planned = state.planned
        self._estimates: dict[str, Estimate] = {}
        self._by_deadline: set[str] = set()
        deadlines: list[str] = []
        queues: dict[str, None] = {}
        self._unforeseen = _keep_leading_lines(state, now, ageing) if len(state.lines) > SHAPES else set()
        last_copies = {
            each.array: each for each in sorted((each for each in state.waiting() if each.to_come), key=arrival)
        }
        awaited = {each.id for each in state.waiting() if wanted is None or each.id in wanted} - self._unforeseen
        unfinished: list[WorkloadInfo] = []  # those of them that have started, so that copies to come would be next
        sharing: list[str] = []  # jobs that give way
        protected: list[str] = []  # and that are preempted when their minimum run time is over
        run = simulate(state, now, self._step, self._end_of)
        seen = 0
        for moment in islice(run, moments):
            seen += 1
            for workload in (running.workload for running in moment.ended):
                if workload.id in self._by_deadline:
                    deadlines.append(job_name(workload.id))
                else:
                    queues[workload.queue] = None
            for victim in moment.preempted:
                if any(victim is each for each in moment.gave_way):
                    sharing.append(job_name(victim.workload.id))
                elif now < protected_until(victim, state) <= moment.at:
                    protected.append(job_name(victim.workload.id))
            turns = _turns(sharing, protected)
            for workload in (admission.workload for admission in moment.admissions):
                estimate = _behind_an_array(workload, unfinished)
                self._estimates.setdefault(
                    workload.id, estimate or Estimate(moment.at, self._basis(deadlines, list(queues), turns, moment.at))
                )
                if last_copies.get(workload.array) is workload:
                    unfinished.append(workload)
            if moment.admissions and moment.at > now:
                self.expires = min(self.expires, moment.at)
            if not state.lines or awaited <= self._estimates.keys():
                return
        self._cut_short = seen == moments
        for line in state.lines.values():
            unknown = Estimate(None, self._why_not(line[0], state, moments))
            for workload in line:
                self._estimates.setdefault(workload.id, unknown)

    def covers(self, identity: str) -> bool:
        return self._wanted is None or identity in self._wanted

    def of(self, identity: str) -> Estimate:
        estimate = None if identity in self._unforeseen else self._estimates.get(identity)
        return estimate or Estimate(None, "it is too far back in line")

    def _step(self, state: SchedulingState, at: float) -> list[Admission]:
        """A cycle, after the nodes that are expected back from maintenance by then have come back."""
        planned = state.planned
        events: dict[str, Closing | Upcoming] = {**planned.upcoming, **planned.closings}
        if back := {node for node, each in events.items() if each.back is not None and self._now < each.back <= at}:
            fleet = state.fleet
            for node in (fleet.layout.index[name] for name in back if name in fleet.layout.index):
                fleet.open[node] |= fleet.closed[node] == Closed.IN_MAINTENANCE
            closings = {node: each for node, each in planned.closings.items() if node not in back}
            upcoming = {node: each for node, each in planned.upcoming.items() if node not in back}
            state.plan(replace(planned, closings=closings, upcoming=upcoming))
        return cycle(state, at, self._ageing).admissions

    def _events_at(self, at: float) -> list[str]:
        planned = self._planned
        events: list[Closing | Upcoming] = [*planned.closings.values(), *planned.upcoming.values()]
        returns = sorted({each.maintenance for each in events if each.back == at})
        return [
            *(f"the start of the reservation {each.name}" for each in planned.bookings if each.start == at),
            *(f"the end of the reservation {each.name}" for each in planned.bookings if each.end == at),
            *(f"the expected return of nodes from the maintenance {name}" for name in returns),
        ]

    def _why_not(self, workload: WorkloadInfo, state: SchedulingState, moments: int) -> str:
        if self._cut_short and state.quota(workload.queue).turn_seconds:
            return "too many others would end or give way first"
        if any(self._end_of(running) is not None for running in state.running.values()):
            return f"it would start after more than {moments} others have ended"
        layout = state.fleet.layout
        suits = nodes_that_suit(workload, state.fleet)
        for name, closing in state.planned.closings.items():
            if name in layout.index and suits[layout.index[name]] and (closing.back or 0) <= self._now:
                return f"nothing says when {name} will be back from the maintenance {closing.maintenance}"
        usable = {layout.names[node] for node in state.fleet.usable(workload.gang, workload.gang.main).nonzero()[0]}
        if endless := sorted(key for key, running in state.running.items() if not usable.isdisjoint(running.nodes)):
            named = some([job_name(key) for key in endless], 2)
            return f"nothing says when {named} will end: no deadline, and no finished job ran as long"
        return "no running job that is known to end would make room for it"

    def _end_of(self, running: RunningWorkload) -> float | None:
        """A workload's expected end: by the median of the finished runs that outlasted it so far, or its deadline."""
        workload = running.workload
        runs = self._history.get(running.workload.queue, ())
        ran = workload.service.ran if workload.service else 0.0  # under time-sharing, it carries on from there
        outlasted = bisect_right(runs, ran + max(0.0, self._now - running.since))
        usual = runs[(outlasted + len(runs)) // 2] - ran if outlasted < len(runs) else None
        if workload.deadline is not None and (usual is None or workload.deadline < usual):
            self._by_deadline.add(workload.id)
            return running.since + workload.deadline
        return None if usual is None else running.since + usual

    def _basis(self, deadlines: list[str], queues: list[str], turns: list[str], at: float) -> str:
        grounds = self._events_at(at)[:2] + turns + ([f"the deadline of {some(deadlines, 2)}"] if deadlines else [])
        if queues:
            runs = count(sum(len(self._history[queue]) for queue in queues), "finished job")
            grounds.append(f"the run times of {runs} in {some(queues)}")
        return f"{' and '.join(grounds) or 'stopping pods going soon'}, and nothing new going first"


def _turns(sharing: Sequence[str], protected: Sequence[str]) -> list[str]:
    grounds = [f"{some(list(dict.fromkeys(sharing)), 2)} giving way at a checkpoint"] if sharing else []
    return grounds + ([f"the minimum run time of {some(list(dict.fromkeys(protected)), 2)}"] if protected else [])


def _keep_leading_lines(state: SchedulingState, now: float, ageing: float) -> set[str]:
    """Leave the state with `SHAPES` lines, taken from the queues in turn.

    Returns the ids of the workloads in those that stand behind a line that is left out, and so would start too early.
    """
    order = partial(sort_key, state=state, now=now, ageing=ageing)
    queues: dict[str, list[Hashable]] = {}
    for key, line in sorted(state.lines.items(), key=lambda each: order(each[1][0])):
        queues.setdefault(line[0].queue, []).append(key)

    def may_run(key: Hashable) -> bool:
        head = state.lines[key][0]
        return may_start(head, state) and not never_fits(head.gang, state.fleet)

    left = {queue: filter(may_run, keys) for queue, keys in queues.items()}
    kept: dict[Hashable, list[WorkloadInfo]] = {}
    turns = deque(left)
    while turns and len(kept) < SHAPES:
        if (key := next(left[queue := turns.popleft()], None)) is not None:
            kept[key] = state.lines[key]
            turns.append(queue)
    cuts = {queue: order(state.lines[key][0]) for queue, keys in left.items() for key in islice(keys, 1)}
    state.lines = kept
    lines = ((line, cuts[line[0].queue]) for line in kept.values() if line[0].queue in cuts)
    return {each.id for line, cut in lines for each in line[bisect_right(line, cut, key=order) :]}


def _behind_an_array(workload: WorkloadInfo, last_copies: Sequence[WorkloadInfo]) -> Estimate | None:
    """No estimate, for a workload that would start only if copies that are not made yet did not go first."""
    for copy in last_copies:
        rivals = copy.queue == workload.queue and copy.gang.gpus and workload.gang.gpus and copy.array != workload.array
        if rivals and (-copy.priority, copy.created) < (-workload.priority, workload.created):
            return Estimate(None, f"{copy.array} is ahead of it, with {copies(copy.to_come)} still to come")
    return None
