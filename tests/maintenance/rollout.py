"""Runs a maintenance beside the scheduler's cycle on a fake clock, for the property tests and the benchmark.

A policy sees only a `Situation`, as the controller builds it: time limits and past checkpoints, and never a run time.
The scheduler always acts first on a change, and pods stop at once.
"""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from controllers.maintenance.planning.model import Decision, Situation, Stage, Work
from controllers.scheduling.core.cycle import cycle
from controllers.scheduling.core.layout import GPU_ROW
from controllers.scheduling.core.planned import Closing, PlannedEvents, Upcoming

POLL_SECONDS = 2.0  # how long the controller may take to hear of a checkpoint
NAME = "upgrade"


class Truth(NamedTuple):
    """What no policy is told of a job."""

    seconds: float
    interval: float | None  # the progress between its checkpoints, if it writes any


class Step(NamedTuple):
    situation: Situation
    decision: Decision


@dataclass
class Outcome:
    """Costs are in GPU-seconds."""

    end: float = math.inf
    lost: float = 0.0  # progress since the last checkpoint, and the time of each restart
    idle: float = 0.0
    evicted: list[tuple[float, Work]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)  # those that took nodes out
    most_out: int = 0


class Rollout:
    """`situation` has the maintenance at its start. `takes` says how long each node is really out."""

    def __init__(self, state, truths, arrivals, situation, takes):
        self._state = state.copy()
        self._truths = truths
        self._arrivals = deque(each for each in arrivals if each.created > situation.now)
        self._start = situation
        self._takes = takes
        self._now = situation.now
        self._nodes = {node.name: node for node in situation.nodes}
        self._back = {}  # when each node that is out will be back
        self._timings = []
        self._decision = Decision(again_at=self._now)
        self._saved = {}  # the progress from which each evicted job goes on
        self._displaced = {}  # the GPUs of those that wait
        self._ends = {key: self._end_of(running) for key, running in state.running.items()}
        self._outcome = Outcome()

    def situation(self):
        open_nodes = {name for name, node in self._nodes.items() if node.stage is not Stage.DONE}
        running = (each for each in self._state.running.values() if not open_nodes.isdisjoint(each.nodes))
        return replace(
            self._start,
            nodes=list(self._nodes.values()),
            work=[self._as_seen(each) for each in running],
            now=self._now,
            timings=tuple(self._timings),
            stops=self._decision.stops,
        )

    def run(self, policy, until):
        """Go on until every node is done and every evicted job runs again, or until that time."""
        wake_at = self._now
        while self._now <= until:
            changed = self._take_in_events()
            changed |= self._schedule()
            if (changed or self._now >= wake_at) and self._outcome.end == math.inf:
                self._carry_out(policy)
                wake_at = self._now + POLL_SECONDS if self._schedule() else self._next_look()
            if self._outcome.end < math.inf:
                if not self._displaced:
                    break
                wake_at = math.inf
            self._wait(min(wake_at, self._next_event(), until + 1))
        return self._outcome

    def _take_in_events(self):
        """Returns whether any of them concerns the maintenance."""
        changed = False
        for key in [key for key, end in self._ends.items() if end <= self._now]:
            changed |= self._is_on_pending(self._state.running[key].nodes)
            self._state.finish(key)
            del self._ends[key]
        while self._arrivals and self._arrivals[0].created <= self._now:
            self._state.submit(self._arrivals.popleft())
        for name in [name for name, back in self._back.items() if back <= self._now]:
            self._timings.append(self._back.pop(name) - self._nodes[name].out_since)
            self._nodes[name] = self._nodes[name]._replace(stage=Stage.DONE)
            self._tell_scheduler()
            changed = True
            if all(node.stage is Stage.DONE or node.away for node in self._nodes.values()):
                self._outcome.end = self._now
                self._state.plan(PlannedEvents(closings=self._away()))
        return changed

    def _schedule(self):
        """Returns whether work has started on a node that is still to be maintained."""
        admissions = cycle(self._state, self._now).admissions if self._state.lines else []
        for admission in admissions:
            assert not admission.victims, "preemption is not simulated"
            key = admission.workload.id
            self._displaced.pop(key, None)
            self._ends[key] = self._end_of(self._state.settle(key))
        return any(self._is_on_pending(each.placement.nodes) for each in admissions)

    def _carry_out(self, policy):
        situation = self.situation()
        self._decision = decision = policy(situation)
        for name in decision.take:
            assert self._nodes[name].stage is Stage.PENDING, f"{name} is taken twice"
            grace = max((work.grace for work in situation.work if name in work.nodes), default=0.0)
            self._nodes[name] = self._nodes[name]._replace(stage=Stage.OUT, out_since=self._now)
            self._back[name] = self._now + grace + self._takes(name)
        self._tell_scheduler()
        if decision.take:
            outcome = self._outcome
            outcome.steps.append(Step(situation, decision))
            outcome.most_out = max(outcome.most_out, len(self._back) + len(self._away()))
            for work in situation.work:
                if not work.nodes.keys().isdisjoint(decision.take):
                    self._evict(work)

    def _evict(self, work):
        running = self._state.running[work.id]
        interval = self._truths[work.id].interval
        kept = max(0.0, self._now - self._working_from(running)) // interval * interval if interval else 0.0
        # A restart is charged when it becomes necessary, so one that is cut short is not charged twice.
        unsaved = self._now - self._working_from(running) - kept
        self._outcome.lost += work.gpus * (unsaved + self._start.restart_seconds)
        self._outcome.evicted.append((self._now, work))
        self._saved[work.id] = self._saved.get(work.id, 0.0) + kept
        self._state.finish(work.id)
        del self._ends[work.id]
        if work.requeueable:
            self._displaced[work.id] = work.gpus
            self._state.submit(replace(running.workload, restarted=True, interrupted=True))

    def _tell_scheduler(self):
        decision = self._decision
        pending = [name for name, node in self._nodes.items() if node.stage is Stage.PENDING]
        closings = {name: Closing(NAME, decision.closings[name].at) for name in pending if name in decision.closings}
        closings |= {name: Closing(NAME, 0.0) for name in self._back} | self._away()
        upcoming = {name: Upcoming(NAME, self._start.deadline, wanted=name in decision.wanted) for name in pending}
        self._state.plan(self._planned(closings, upcoming))

    def _planned(self, closings, upcoming):
        return PlannedEvents((), closings, upcoming, dict.fromkeys(self._decision.barred, NAME))

    def _away(self):
        return {name: Closing("another cause", -math.inf) for name, node in self._nodes.items() if node.away}

    def _next_look(self):
        """The controller polls. A poll can only matter after a checkpoint of work that is being waited for."""
        times = [self._decision.again_at]
        for key in self._decision.watched:
            running = self._state.running.get(key)
            if running and (interval := self._truths[key].interval):
                heard = self._working_from(running) + POLL_SECONDS
                times.append(heard + (max(0.0, self._now + 0.001 - heard) // interval + 1) * interval)
        return min(times)

    def _next_event(self):
        spreads = (at for at in self._state.carry_over.spread_at.values() if at > self._now)
        arrival = self._arrivals[0].created if self._arrivals else math.inf
        return min([arrival, *self._ends.values(), *self._back.values(), *spreads])

    def _wait(self, until):
        if self._state.lines:
            self._outcome.idle += self._idle_gpus() * (until - self._now)
        self._now = until

    def _idle_gpus(self):
        """The free GPUs in service that evicted jobs wait for, and those that are closed while other jobs wait."""
        fleet = self._state.fleet
        free = dict(zip(fleet.layout.names, fleet.free[GPU_ROW].tolist(), strict=True))
        for name in (*self._back, *self._away()):
            free[name] = 0
        caught = (name for name in self._decision.wanted if free[name] == self._nodes[name].gpus)
        closed = sum(free[name] for name in {*self._decision.closings, *caught})
        displaced = sum(self._displaced.values())
        others = sum(each.gang.gpus for each in self._state.waiting()) - displaced
        return min(sum(free.values()), displaced + min(closed, others))

    def _is_on_pending(self, names):
        return any(name in self._nodes and self._nodes[name].stage is Stage.PENDING for name in names)

    def _working_from(self, running):
        return running.since + (self._start.restart_seconds if running.workload.id in self._saved else 0.0)

    def _end_of(self, running):
        key = running.workload.id
        end = self._working_from(running) + self._truths[key].seconds - self._saved.get(key, 0.0)
        return min(end, running.since + (running.workload.deadline or math.inf))

    def _as_seen(self, running):
        """An interval is known once an attempt has written two checkpoints."""
        workload = running.workload
        interval = self._truths[workload.id].interval
        began = self._working_from(running)
        written = (self._now - began) // interval if interval else 0
        return Work(
            workload.id,
            {name: running.nodes.count(name) * workload.gang.main.gpus for name in running.nodes},
            running.since,
            ends_by=running.since + workload.deadline if workload.deadline else None,
            checkpoint_at=began + written * interval if written > 0 else None,
            checkpoint_interval=interval if written > 1 else None,
            grace=workload.grace,
            requeueable=workload.requeueable,
            queue=workload.queue,
        )
