"""What a rolling maintenance costs, against draining in order: `python -m tests.benchmarks.maintenance`.

Microsoft's ITP trace cluster04 is replayed on 80 nodes of 8 GPUs in domains of 16, as in the benchmark of waiting. From
each start, all 80 nodes are maintained while the trace goes on: once by the maintenance's decision, and once in the
order of their names, each as soon as the limit allows. The live scheduler's cycle places the jobs in both.

A node is out for 20 minutes. Every job writes a checkpoint after each 30 minutes of progress. An evicted job loses what
it did since then, and 5 minutes to restart. No job has a time limit, and the decision sees only past checkpoints.

The cost is what evicted jobs lose, plus the GPUs left idle: those that are free on nodes in service while evicted jobs
wait for as many, and those that are free on closed nodes while other jobs wait. Draining in order is run three times,
and the cheapest counts: with no help from the scheduler, with its preference for finished nodes, and with evicted jobs
also kept off unfinished nodes and first in the queue, as the decision has them.

The preview's estimate is made at the start, from what the preview has: no checkpoints, and finished jobs' run times.
Time is simulated, so the figures are the same on every machine. Only the times on 5,000 nodes are CPU time.
"""

import argparse
import math
import random
import sys
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from statistics import fmean
from timeit import timeit
from typing import NamedTuple

from controllers.api.workload import DEFAULT_QUEUE
from controllers.maintenance.planning.decision import decide
from controllers.maintenance.planning.estimate import HOUR, estimate
from controllers.maintenance.planning.model import Decision, Node, Situation, Stage, Stop, Work
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.core.planned import PlannedEvents
from controllers.scheduling.core.simulation import simulate
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.replay.nodes import ListedNode
from controllers.scheduling.replay.policies import live
from controllers.scheduling.replay.run import listed_node_info
from controllers.scheduling.replay.trace import read_jobs
from tests.benchmarks.targets import Targets, traces
from tests.benchmarks.waiting import DOMAIN_NODES
from tests.maintenance.rollout import Rollout, Truth

NODES = [ListedNode(f"node-{n:05}", 8, "", 0, 0, f"rack-{n // DOMAIN_NODES:04}") for n in range(80)]
NODE_SECONDS, RESTART_SECONDS, CHECKPOINT_SECONDS = 1200.0, 300.0, 1800.0
DAY = 24 * HOUR
# The decision and the estimate were tuned on days 6, 13, 22, 35 and 45.
UNSEEN_DAYS = (3.25, 8.5, 11.75, 16, 19.25, 24.5, 28.75, 32, 39.25, 43.5, 47.75, 52)
CASES = ((4, 72), (4, 24), (4, 12), (4, 8), (2, 48), (2, 18), (8, 24), (8, 6), (16, 12))  # limits, and hours
AT_MOST = 0.5


class Start(NamedTuple):
    day: float
    now: float
    state: SchedulingState
    run_times: list[float]


class Result(NamedTuple):
    """Costs are in GPU-hours, and times in hours from the start."""

    cost: float
    idle: float
    in_order: float
    end: float
    restarts: int
    twice: int  # gangs that the limit has room for, and that were evicted again
    estimated: float
    estimated_at_most: float
    estimated_end: float


class Unaided(Rollout):
    """The scheduler knows only which nodes are out, as with `kubectl drain`."""

    def _planned(self, closings, upcoming):
        return PlannedEvents(closings=closings)


def in_order(situation):
    room = situation.limit - sum(node.stage is Stage.OUT for node in situation.nodes)
    return Decision(take=tuple(node.name for node in situation.nodes if node.stage is Stage.PENDING)[:room])


def in_order_with_bar(situation):
    """Evicted jobs wait for finished nodes, and have the first claim on them."""
    take = in_order(situation).take
    evicted = (Stop(work.id, situation.now, ()) for work in situation.work if work.nodes.keys() & take)
    stops = (*situation.stops, *evicted)
    return Decision(take=take, stops=stops, barred=frozenset(stop.work for stop in stops))


BASELINES = ((Unaided, in_order), (Rollout, in_order), (Rollout, in_order_with_bar))


class Trace:
    def __init__(self, name):
        jobs = read_jobs(traces() / f"microsoft-itp/{name}.csv")
        self._truths = {f"{n:09}": Truth(job.seconds, CHECKPOINT_SECONDS) for n, job in enumerate(jobs)}
        works = (WorkloadInfo(key, job.gang, job.submitted) for key, job in zip(self._truths, jobs, strict=True))
        self._arrivals = sorted(works, key=lambda workload: workload.created)
        self._in_order = {}

    def starts(self, days):
        """The cluster at the trace's first event from each of these days on, out of one replay."""
        state = SchedulingState(Fleet([listed_node_info(node) for node in NODES]))
        began = self._arrivals[0].created
        moments = simulate(state, began, live, lambda each: each.since + self._seconds(each), self._arrivals)
        run_times = []
        for day in sorted(days):
            for moment in moments:
                run_times += map(self._seconds, moment.ended)
                if moment.at >= began + day * DAY:
                    yield Start(day, moment.at, state.copy(), run_times.copy())
                    break
            else:
                raise SystemExit(f"The trace ends before day {day:g}.")

    def measure(self, start, limit, hours):
        rollout = self._rollout(Rollout, start, limit, hours)
        seen = rollout.situation()
        unheard = [work._replace(checkpoint_at=None, checkpoint_interval=None) for work in seen.work]
        preview = estimate(replace(seen, work=unheard), {DEFAULT_QUEUE: start.run_times})
        ours = rollout.run(decide, math.inf)
        if (start.day, limit) not in self._in_order:
            runs = [self._rollout(kind, start, limit, hours).run(policy, math.inf) for kind, policy in BASELINES]
            self._in_order[start.day, limit] = min(each.lost + each.idle for each in runs)
        stops = Counter(work.id for _, work in ours.evicted if len(work.nodes) <= limit)
        return Result(
            (ours.lost + ours.idle) / HOUR,
            ours.idle / HOUR,
            self._in_order[start.day, limit] / HOUR,
            (ours.end - start.now) / HOUR,
            len(ours.evicted),
            sum(times > 1 for times in stops.values()),
            preview.gpu_hours,
            preview.gpu_hours_at_most,
            (preview.end - start.now) / HOUR,
        )

    def _rollout(self, kind, start, limit, hours):
        nodes = [Node(node.name, node.gpus) for node in NODES]
        deadline = start.now + hours * HOUR
        situation = Situation(nodes, (), limit, deadline, start.now, NODE_SECONDS, restart_seconds=RESTART_SECONDS)
        return kind(start.state, self._truths, self._arrivals, situation, lambda _node: NODE_SECONDS)

    def _seconds(self, running):
        return self._truths[running.workload.id].seconds


def span(values, digits):
    values = list(values)
    return f"{min(values):,.{digits}f} to {max(values):,.{digits}f}"


def report(trace, starts, limit, hours, targets):
    print(f"\n{limit} at a time, within {hours:g} hours; costs in GPU-hours, and ends in hours")
    print(f"{'day':>6}{'ratio':>7}" + "".join(f"  {name}" for name in Result._fields))
    results = []
    for start in starts:
        results.append(each := trace.measure(start, limit, hours))
        cells = "".join(f"{value:{len(name) + 2}.1f}" for name, value in each._asdict().items())
        print(f"{start.day:6g}{each.cost / each.in_order:7.2f}{cells}", flush=True)
    mean = Result(*map(fmean, zip(*results, strict=True)))
    print(f"{'mean':13}" + "".join(f"{value:{len(name) + 2}.1f}" for name, value in mean._asdict().items()))
    ratios = [each.cost / each.in_order for each in results]
    print(f"ratios: {span(ratios, 2)}; {sum(ratio > AT_MOST for ratio in ratios)} of {len(ratios)} above {AT_MOST}")
    print(f"cost over its estimate: {span((each.cost / each.estimated for each in results), 1)}")
    targets.at_most("cost over all starts, against draining in order", mean.cost / mean.in_order, AT_MOST)
    targets.at_most("latest end", max(each.end for each in results), hours, " h")
    targets.at_most("gangs within the limit that restarted twice", sum(each.twice for each in results), 0, "")


def large_situation(limit, hours):
    """5,000 full nodes: half under gangs of 1 to 64 nodes, and half under eight jobs each."""
    rng = random.Random(0)
    names = [f"node-{n:05}" for n in range(5000)]
    places = [{name: 1} for name in names[2500:] for _ in range(8)]
    left = names[:2500]
    while left:
        width = rng.choice([1, 1, 2, 4, 8, 64])
        places.append(dict.fromkeys(left[:width], 8))
        left = left[width:]
    work = [
        Work(f"job-{n}", nodes, -DAY, rng.choice([None, rng.uniform(0, 2 * DAY)]), -rng.uniform(0, 1800), 1800)
        for n, nodes in enumerate(places)
    ]
    return Situation([Node(name, 8) for name in names], work, limit, hours * HOUR, 0.0)


def report_speed(targets):
    situations = [large_situation(limit, hours) for limit, hours in ((50, 38), (50, 72), (500, 6), (500, 72))]
    print(f"\n5,000 nodes and {len(situations[0].work):,} jobs; CPU time, the slowest of four limits and deadlines")
    for function in (decide, estimate):
        seconds = (timeit(partial(function, each), timer=time.process_time, number=1) for each in situations)
        targets.at_most(function.__name__, max(seconds), 2, " s")


def case(text):
    limit, hours = text.split(":")
    if int(limit) < 1 or not 0 < float(hours) < math.inf:
        raise ValueError(text)
    return int(limit), float(hours)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=float, nargs="+", default=UNSEEN_DAYS, help="the starts, in days of the trace")
    parser.add_argument("--cases", type=case, nargs="+", default=CASES, metavar="LIMIT:HOURS")
    args, targets = parser.parse_args(), Targets()
    trace = Trace("cluster04")
    starts = list(trace.starts(args.days))
    for limit, hours in args.cases:
        report(trace, starts, limit, hours, targets)
    report_speed(targets)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
