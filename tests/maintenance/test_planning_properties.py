"""Whole maintenances of random clusters, with the scheduler's cycle placing the work. The seeds are fixed."""

import math
import random
from collections import Counter
from functools import cache
from typing import NamedTuple

from controllers.maintenance.planning.decision import decide
from controllers.maintenance.planning.estimate import HOUR, Estimate, estimate
from controllers.maintenance.planning.model import Node, Situation, Stage, Window
from controllers.nvidia.names import GPU_RESOURCE
from controllers.scheduling.core.cycle import cycle
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.model import Gang, WorkloadInfo
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.gpu_unit import new_pod_set
from controllers.scheduling.replay.nodes import ListedNode
from controllers.scheduling.replay.run import listed_node_info
from tests.maintenance.rollout import Outcome, Rollout, Truth

SEEDS = range(150)
NODE_SECONDS = 1200.0
LONGEST_INTERVAL = 3600.0
LONGEST_GRACE = 120.0
# Workers, and the GPUs of each. The last two share their nodes with other jobs.
SHAPES = [(1, 1), (1, 2), (1, 4), (1, 8), (1, 8), (2, 8), (2, 8), (3, 8), (4, 8), (7, 8), (3, 5), (2, 6)]


class Run(NamedTuple):
    seed: int
    start: Situation
    lanes: int  # the limit, less the nodes that are out for other causes
    roomy: bool  # the deadline leaves time to wait for every checkpoint
    preview: Estimate
    outcome: Outcome

    @property
    def reserved(self):
        return any(node.windows for node in self.start.nodes)


def random_job(rng, name, created):
    workers, gpus = rng.choice(SHAPES)
    seconds = rng.choice([rng.uniform(0.2, 6), rng.uniform(6, 40), 1000]) * HOUR
    workload = WorkloadInfo(
        name,
        Gang((new_pod_set(workers, {GPU_RESOURCE: gpus}),)),
        created,
        requeueable=rng.random() < 0.9,
        deadline=seconds * rng.uniform(1, 1.5) if rng.random() < 0.4 else None,
        grace=rng.choice([0, 30, LONGEST_GRACE]),
    )
    return workload, Truth(seconds, rng.choice([None, 600, 1800, 1800, LONGEST_INTERVAL]))


def random_run(seed):
    rng = random.Random(seed)
    names = [f"node-{n:02}" for n in range(rng.randint(4, 14))]
    listed = [ListedNode(name, 8, "", 0, 0, f"rack-{n // 8}") for n, name in enumerate(names)]
    state = SchedulingState(Fleet([listed_node_info(node) for node in listed]))
    limit = rng.randint(1, 5)
    chosen = names[: len(names) - rng.choice([0, 0, 2])]
    away = rng.sample(chosen, min(rng.choice([0, 0, 0, 1, 2]), len(chosen) - 1))
    lanes = min(limit - len(away), len(chosen))
    rounds = math.ceil(len(chosen) / max(1, lanes))
    room = rng.choice([0.5, 1.3, 2, 4, 15, 30])
    deadline = (rounds * room + 1) * NODE_SECONDS
    windows = {}
    if room >= 15 and rng.random() < 0.5:
        begins = rng.uniform(-0.2, 0.9) * deadline
        windows = dict.fromkeys(rng.sample(chosen, 2), (Window("paper", begins, begins + deadline / 3),))

    jobs = [random_job(rng, f"old-{n}", -rng.uniform(0, 2) * HOUR) for n in range(rng.randint(2, 2 * len(names)))]
    for workload, _ in sorted(jobs, key=lambda job: job[0].created):
        state.submit(workload)
        for admission in cycle(state, workload.created).admissions:
            state.settle(admission.workload.id)
    coming = [random_job(rng, f"new-{n}", at) for n, at in enumerate(sorted(rng.uniform(1, deadline) for _ in names))]
    nodes = [Node(name, 8, away="in repair" * (name in away), windows=windows.get(name, ())) for name in chosen]
    takes = {name: NODE_SECONDS * rng.uniform(0.9, 1.1) for name in names}
    rollout = Rollout(
        state,
        {workload.id: truth for workload, truth in jobs + coming},
        [workload for workload, _ in coming],
        Situation(nodes, (), limit, deadline, 0.0, NODE_SECONDS),
        takes.get,
    )
    start = rollout.situation()
    return Run(seed, start, lanes, room >= 15, estimate(start), rollout.run(decide, deadline + 48 * HOUR))


@cache
def runs():
    return [random_run(seed) for seed in SEEDS]


def evictions():
    """Each eviction, with the step that caused it. They are what happened, and not what the decision says of itself."""
    found = [
        (run, step, work)
        for run in runs()
        for step in run.outcome.steps
        for at, work in run.outcome.evicted
        if at == step.situation.now and work in step.situation.work
    ]
    assert len(found) > 2 * len(SEEDS)
    return found


def rounds_left(run, situation):
    return math.ceil(sum(node.stage is not Stage.DONE and not node.away for node in situation.nodes) / run.lanes)


def test_never_more_nodes_are_out_than_the_limit():
    for run in runs():
        assert run.outcome.most_out <= (run.start.limit if run.lanes > 0 else 0), run.seed
    assert sum(run.outcome.most_out == run.start.limit for run in runs()) > len(SEEDS) / 2
    assert any(run.lanes <= 0 for run in runs())


def test_every_node_is_done_even_after_a_deadline_that_could_not_be_met():
    late = [run for run in runs() if run.lanes > 0 and not run.preview.meets_deadline]
    assert late
    for run in runs():
        assert (run.outcome.end < math.inf) == (run.lanes > 0), run.seed


def test_a_deadline_that_the_preview_accepts_is_met():
    accepted = [run for run in runs() if run.preview.meets_deadline]
    assert len(accepted) > len(SEEDS) / 2
    assert [run.seed for run in accepted if run.outcome.end > run.start.deadline] == []


def test_no_job_is_evicted_while_an_idle_node_could_go_instead():
    for run, (situation, decision), _ in evictions():
        busy = {name for work in situation.work for name in work.nodes}
        waiting = (node for node in situation.nodes if node.stage is Stage.PENDING and not (node.away or node.windows))
        assert {node.name for node in waiting} - busy <= set(decision.take), run.seed


def test_no_job_is_evicted_that_would_have_ended_in_time():
    for run, (situation, _), work in evictions():
        if work.ends_by is not None and not run.reserved:
            afterwards = (rounds_left(run, situation) + 1) * (1.25 * NODE_SECONDS + LONGEST_GRACE)
            assert work.ends_by + work.grace + afterwards > situation.deadline, run.seed


def test_no_job_is_evicted_until_the_deadline_is_near():
    """A round may need a node's time twice over and a checkpoint, and gangs may leave half of the lanes unused."""
    for run, (situation, _), _ in evictions():
        if not run.reserved:
            needed = 2 * rounds_left(run, situation) * (2.2 * NODE_SECONDS + LONGEST_INTERVAL + LONGEST_GRACE)
            assert situation.deadline - situation.now <= needed, run.seed


def test_with_time_to_spare_a_job_on_nodes_of_its_own_is_evicted_just_after_its_checkpoint():
    ages = {
        (run.seed, work.id): situation.now - work.checkpoint_at
        for run, (situation, _), work in evictions()
        if run.roomy and work.checkpoint_at is not None and set(work.nodes.values()) == {8}
    }
    assert len(ages) > 20
    assert {key: age for key, age in ages.items() if age > 60} == {}


def test_a_gang_restarts_at_most_once_where_the_limit_allows():
    narrow = Counter((run.seed, work.id) for run, _, work in evictions() if len(work.nodes) <= run.lanes)
    assert [key for key, times in narrow.items() if times > 1] == []
    assert sum(1 < len(work.nodes) <= run.lanes for run, _, work in evictions()) > 30


def test_the_decision_names_exactly_the_work_that_it_evicts():
    for run in runs():
        named = [(stop.at, stop.work) for step in run.outcome.steps for stop in step.decision.stop]
        assert sorted(named) == sorted((at, work.id) for at, work in run.outcome.evicted), run.seed


def test_no_node_is_out_during_its_reservation():
    taken = [
        (run.seed, situation.now, window)
        for run in runs()
        for situation, decision in run.outcome.steps
        for node in situation.nodes
        for window in node.windows
        if node.name in decision.take
    ]
    assert len(taken) > 20
    assert [seed for seed, at, window in taken if window.start - NODE_SECONDS < at < window.end] == []
