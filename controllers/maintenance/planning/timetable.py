"""When each batch may go, and when it must.

Work is stopped as late as possible, since it may end first. So the batches are planned backwards from the deadline,
twice over. The patient plan allows each a wait for a checkpoint, and gives its `latest` time. The hurried plan keeps
every lane busy, and says how much slack is left before checkpoints can no longer be waited for.
"""

import heapq
import math
from statistics import fmean

from controllers.maintenance.planning import checkpoints
from controllers.maintenance.planning.batches import Batch, batches_of
from controllers.maintenance.planning.lanes import Lanes
from controllers.maintenance.planning.model import Node, Situation, Stage, Work
from controllers.training.last_checkpoint import ASSUMED_INTERVAL

# The plans allow for nodes that take longer than expected by these factors.
HURRIED_PADDING = 1.1
PATIENT_PADDING = 1.25
UNTIMED_PADDING = 2.0  # while no node has been timed, and whenever a person does the work
LATE_WAIT_NODES = 2
TIMINGS_KEPT = 20
TIMINGS_TRUSTED = 3  # fewer are averaged with the time that was expected at first
OVERDUE_SECONDS = 120.0  # past its time limit and grace, after which work is no longer trusted to end


def node_seconds(situation: Situation) -> float:
    """How long a node is expected to be out, as learned from those that have been."""
    timings = list(situation.timings[-TIMINGS_KEPT:])
    return max(1.0, fmean(timings if len(timings) >= TIMINGS_TRUSTED else [situation.node_seconds, *timings]))


class Timetable:
    def __init__(self, situation: Situation) -> None:
        self.now = situation.now
        self.seconds = node_seconds(situation)
        self.span = self.seconds * HURRIED_PADDING
        trusted = situation.timings and not situation.by_hand
        self._patient_span = self.seconds * (PATIENT_PADDING if trusted else UNTIMED_PADDING)
        # One node's time is kept in hand, which also covers lanes that are out of step with the plan.
        self.target = situation.deadline - self.span

        nodes = situation.nodes
        out = {node.name: self._expected_back(node) for node in nodes if node.stage is Stage.OUT}
        self.others = tuple(sorted(node.name for node in nodes if node.away and node.name not in out))
        self.blocked = len(self.others) >= situation.limit
        self.lanes = max(1, min(situation.limit - len(self.others), len(nodes)))
        self.free = 0 if self.blocked else max(0, self.lanes - len(out))
        self.returns = sorted(out.values())[-self.lanes :]

        pending = [node for node in nodes if node.stage is Stage.PENDING and not node.away]
        # Work that has slipped onto a node as it went out is not stopped for that, so its other nodes are not idle.
        stopped = {stop.work: stop.at for stop in situation.stops}
        staying = (
            work
            for work in situation.work
            if work.started > stopped.get(work.id, -math.inf) or out.keys().isdisjoint(work.nodes)
        )
        self.batches = batches_of(pending, staying, self.lanes)

        self.late = self._end_in_a_hurry(self.seconds) > situation.deadline + self.span
        self.earliest_end = self._end_in_a_hurry(self.span)
        self.slack = self.target - self.earliest_end
        # Once the deadline is lost, a wait costs no more than its own length. It is short beside the nodes' own time.
        short_wait = min(ASSUMED_INTERVAL, LATE_WAIT_NODES * self.seconds)
        self._await_what_fits(self.earliest_end + short_wait if self.late else self.target)
        self._plan_backwards()
        self.end = self._plan_forwards()
        if not self.late:  # it would hurry rather than end later
            self.end = min(self.end, self.latest_end)

    @property
    def hurried(self) -> bool:
        """Whether the deadline can still be met, but only if no lane is left empty."""
        return self.slack <= 0 and not self.late

    @property
    def latest_end(self) -> float:
        """When the last node is back if waiting uses up all the slack."""
        return max(self.target, self.earliest_end)

    def lanes_from_now(self) -> Lanes:
        return Lanes([self.now] * (self.lanes - len(self.returns)) + self.returns)

    def _expected_back(self, node: Node) -> float:
        """The longer a node is overdue, the longer it is expected to stay. Steps keep the plan steady meanwhile."""
        expected = self.seconds
        while node.out_since + expected <= self.now:
            expected *= PATIENT_PADDING
        return node.out_since + expected

    def _end_in_a_hurry(self, seconds: float) -> float:
        lanes = self.lanes_from_now()
        for batch in sorted(self.batches, key=_grace_of_all):
            lanes.book(len(batch.nodes), self.now, seconds + _grace_of_all(batch))
        return lanes.end

    def _await_what_fits(self, target: float) -> None:
        """Decide which time limits and reservations each batch waits out.

        The last lanes before the target go to the batches that need them most. One that finds none late enough tries
        its next earlier time, and must then stop the work that runs longer, or go before its reservation.
        """
        lanes = Lanes([-target] * self.lanes)
        options: list[tuple[float, bool, int]] = []  # latest first; False marks the end of a reservation
        for number, batch in enumerate(self.batches):
            batch.due = self.target
            options += [(-end, True, number) for work in batch.work if (end := self._end_of(work)) < math.inf]
            if ends := [window.end for window in batch.windows if window.start < target and window.end > self.now]:
                options.append((-max(ends), False, number))
        heapq.heapify(options)
        waits_until: dict[int, float] = {}
        while options:
            negated, of_work, number = heapq.heappop(options)
            batch = self.batches[number]
            if number in waits_until:
                continue
            width = len(batch.nodes)
            seconds = self.span + max((w.grace for w in batch.work if self._end_of(w) > -negated), default=0.0)
            back_by = -lanes.start_for(width) if batch.due == self.target else min(batch.due, -lanes.start_for(width))
            if -negated + seconds * math.ceil(width / self.lanes) <= back_by:
                lanes.book(width, -back_by, seconds)
                waits_until[number] = -negated
            elif not of_work:
                self._go_before_reservations(batch)
        for number, batch in enumerate(self.batches):
            until = waits_until.get(number, -math.inf)
            batch.to_stop = tuple(work for work in batch.work if self._end_of(work) > until)
            if ending := [work for work in batch.work if self._end_of(work) <= until]:
                batch.awaited = max(ending, key=self._end_of)
                batch.release = self._end_of(batch.awaited)
            saving = checkpoints.leaders(batch.to_stop, self.now)
            batch.patience = max((checkpoints.interval(work, self.now) or 0.0 for work in saving), default=0.0)

    def _end_of(self, work: Work) -> float:
        end = math.inf if work.ends_by is None else work.ends_by + work.grace
        return end if self.now <= end + OVERDUE_SECONDS else math.inf

    def _go_before_reservations(self, batch: Batch) -> None:
        seconds = self.span * math.ceil(len(batch.nodes) / self.lanes)
        due = max(window.end for window in batch.windows if window.start < max(self.target, self.earliest_end))
        while window := batch.reserved(due - seconds, seconds):
            due = window.start
        batch.intrudes = due - seconds < self.now
        batch.due = self.target if batch.intrudes else min(due, self.target)

    def _plan_backwards(self) -> None:
        """Give each batch that does harm its `latest` time, and put the batches in the order in which they go."""
        harmless = sorted((batch for batch in self.batches if batch.harmless), key=self._ready_order)
        harmful = sorted((batch for batch in self.batches if not batch.harmless), key=_order_of_stopping)
        self.batches = harmless + harmful
        ahead = self.lanes_from_now()
        span = self._patient_span
        ends = [(ahead.book(len(each.nodes), self._ready(each), span) + span, len(each.nodes)) for each in harmless]
        lanes = Lanes([-self.target] * self.lanes)
        for batch in reversed(harmful):
            width = len(batch.nodes)
            seconds = span + batch.grace + batch.patience
            # Harmless batches go as soon as they can. Only those that are still about by then compete for lanes.
            while ends and ends[-1][0] > min(batch.due, -lanes.start_for(width)) - seconds:
                lanes.book(ends.pop()[1], -self.target, span)
            together = max(lanes.start_for(width), -batch.due)
            extra = span * (math.ceil(width / self.lanes) - 1)
            batch.latest = -lanes.book(min(width, self.lanes), together, seconds + extra) - seconds - extra

    def _plan_forwards(self) -> float:
        lanes = self.lanes_from_now()
        for batch in sorted(self.batches, key=self._ready):
            ready = max(self._ready(batch), lanes.start_for(1))
            seconds = self.seconds + batch.grace
            batch.turn = lanes.book(len(batch.nodes), batch.unreserved_from(ready, self.span), seconds)
        return lanes.end

    def _ready(self, batch: Batch) -> float:
        latest = self.now if batch.harmless else batch.latest + batch.patience / 2
        return batch.unreserved_from(max(self.now, batch.release, latest), self.span)

    def _ready_order(self, batch: Batch) -> tuple[float, float, str]:
        return self._ready(batch), batch.due, batch.name


def _grace_of_all(batch: Batch) -> float:
    return max((work.grace for work in batch.work), default=0.0)


def _order_of_stopping(batch: Batch) -> tuple[object, ...]:
    """Work that would lose most goes last, and so has longest to end by itself.

    Otherwise rare checkpoints and wide gangs go first, since they are hardest to fit in. Intervals are compared
    roughly, so that the order does not change with each measurement.
    """
    lost_for_good = not all(work.requeueable for work in batch.to_stop)
    rarity = round(math.log2(max(batch.patience / ASSUMED_INTERVAL, 1)))
    harm = lost_for_good, batch.intrudes, not batch.patience
    return batch.due, batch.release, harm, -rarity, -len(batch.nodes), len(batch.to_stop), batch.name
