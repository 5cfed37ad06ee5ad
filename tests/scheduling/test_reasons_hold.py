"""Random clusters and jobs: every number in a reason is the cluster's, and every remedy starts the job.

The cluster is kept here as plain lists, from which the numbers are worked out again and to which remedies are applied.
`python -m tests.scheduling.test_reasons_hold 20000` runs more seeds, and counts what they came upon.
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass, replace
from unittest import mock

from controllers.api import names
from controllers.api.gpuqueue import QueueSpec
from controllers.kube.objects import Taint
from controllers.scheduling.core import reasons as r
from controllers.scheduling.core.cycle import MAX_PATIENCE_SECONDS, Awaits, cycle
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.model import GPU, ForeignPod, NodeInfo, WorkloadInfo
from controllers.scheduling.core.state import CarryOver, SchedulingState
from controllers.scheduling.explain import explainer as explain
from controllers.scheduling.explain import remedies as m
from controllers.scheduling.explain.wording import reason_message, remedy_message
from tests.support.builders import NOW, gang

SEEDS = 200
RDMA, GIB, AGEING = "example.com/rdma", 2**30, 600.0
HUGE = {GPU: 64, "cpu": 10**6, "memory": 10**4 * GIB, RDMA: 64, "pods": 110}


@dataclass(frozen=True)
class Node:
    name: str
    domain: str
    has: dict
    closed: str = ""
    tainted: bool = False
    foreign_pods: tuple = ()


@dataclass(frozen=True)
class World:
    nodes: tuple
    queues: dict
    running: tuple = ()
    waiting: tuple = ()
    shares: tuple = ()
    carry_over: CarryOver = CarryOver()  # noqa: RUF009  # it is frozen

    def free(self, node):
        left = Counter(node.has)
        for each in node.foreign_pods:
            left.subtract(each.held)
        for each in self.running:
            for _ in range(each.nodes.count(node.name)):
                left.subtract(dict(each.workload.gang.main.request))
        return left

    def used(self, queue):
        return sum(
            len(each.nodes) * each.workload.gang.main.gpus for each in self.running if each.workload.queue == queue
        )

    def state(self):
        def room(node):
            free = {
                name: units - sum(each.held.get(name, 0) for each in node.foreign_pods)
                for name, units in node.has.items()
            }
            taints = (Taint("reserved", effect="NoSchedule"),) * node.tainted
            return NodeInfo(
                node.name,
                node.has,
                free,
                {names.DOMAIN: node.domain},
                taints,
                node.closed,
                foreign_pods=node.foreign_pods,
            )

        state = SchedulingState(
            Fleet([*map(room, self.nodes)]), {name: QueueSpec(**spec) for name, spec in self.queues.items()}
        )
        state.shares, state.carry_over = dict(self.shares), self.carry_over
        for each in self.running:
            state.start(each)
        for each in self.waiting:
            state.submit(each)
        return state

    def step(self, now=NOW):
        """After one cycle, whose victims stop at once and are gone."""
        decided = cycle(state := self.state(), now, AGEING)
        running = tuple(replace(each, preemptible=True) for each in state.running.values())
        return (
            replace(self, running=running, waiting=tuple(state.waiting()), carry_over=state.carry_over),
            decided,
            state,
        )


def fitting(amounts, workload):
    return max(0, min(amounts.get(resource, 0) // need for resource, need in workload.gang.main.request))


def random_node(chance, name):
    has = {
        GPU: chance.choice([0, 1, 2, 4, 4, 8, 8]),
        "cpu": chance.choice([14_000, 20_000, 64_000, 64_000]),
        "memory": chance.choice([32, 128, 512]) * GIB,
        "pods": chance.choice([2, 110, 110, 110]),
        RDMA: chance.choice([0, 1, 8, 8]),
    }
    held = {GPU: chance.randint(1, max(1, has[GPU])), "cpu": chance.choice([0, 6500]), "pods": 1}
    foreign_pods = (ForeignPod(f"x/on-{name}", f"x/on-{name}", name, held),) * (has[GPU] > 0 and chance.random() < 0.2)
    closed = chance.choice([""] * 9 + [r.Closed.CORDONED, "Dead"])
    return Node(name, chance.choice("aabc"), has, closed, chance.random() < 0.05, foreign_pods)


def random_work(chance, name):
    needs = {
        "cpu": chance.choice([0, 0, 500, 4000, 16_000]),
        "memory": chance.choice([0, 0, 0, 24, 100]) * GIB,
        RDMA: chance.choice([0, 0, 0, 0, 1, 2]),
    }
    workers, gpus = chance.choice([1, 1, 1, 2, 2, 3, 4]), chance.choice([0, 1, 1, 1, 2, 2, 4, 8])
    shape = gang(workers, gpus, needs=needs, required=chance.random() < 0.25)
    if chance.random() < 0.1:  # only its wish for one domain is likely to hold this one up
        shape = gang(chance.randint(4, 8), required=True)
    waited = chance.uniform(0, 100) + chance.choice([0, 0, 2 * AGEING])
    return WorkloadInfo(
        name, shape, NOW - waited, chance.choice(["default", "default", "red"]), priority=chance.randint(0, 2)
    )


def random_world(chance):
    """One in which nothing more would start."""
    queues = {
        "default": chance.choice([{}, {}, {"limit": 6}, {"limit": 12, "guaranteed": 4}, {"max_priority": 2}]),
        "red": chance.choice([{}, {"limit": 4}, {"guaranteed": 6}, {"max_priority": 1}]),
    }
    nodes = tuple(random_node(chance, f"n{n}") for n in range(chance.randint(2, 7)))
    works = tuple(random_work(chance, f"j{n:02}") for n in range(chance.randint(3, 12)))
    world = World(nodes, queues, waiting=works, shares=(("red", 3),) * (chance.random() < 0.3))
    for _ in range(20):
        after, decided, state = world.step()
        if not decided.admissions and after.carry_over == world.carry_over:
            return after, decided, state
        world = after
    raise AssertionError("it does not settle")


def check_short(short, nodes, amounts_of, workload):
    """They are exactly the nodes on which that resource allows fewer workers than the GPUs do."""
    worker = workload.gang.main

    def by_gpus(node):
        return min(worker.workers, amounts_of(node)[GPU] // worker.gpus) if worker.gpus else worker.workers

    expected = set()
    for resource, need in worker.request:
        if lacking := [node for node in nodes if amounts_of(node)[resource] // need < by_gpus(node)]:
            most = max(amounts_of(node)[resource] for node in lacking)
            expected.add(r.ResourceShortage(tuple(node.name for node in lacking), resource, need, most))
    assert set(short) == expected


def check_no_room(why, world, workload):
    scope = [node for node in world.nodes if why.domain in (None, node.domain)]
    opened = [node for node in scope if not (node.closed or node.tainted)]
    assert (why.domain is not None) == workload.gang.required
    assert why.free == sum(world.free(node)[GPU] for node in opened)
    assert why.fitting == sum(fitting(world.free(node), workload) for node in opened) < workload.gang.workers
    check_short([each for each in why.obstacles if isinstance(each, r.ResourceShortage)], opened, world.free, workload)
    barred = {name: each.bar for each in why.obstacles if isinstance(each, r.ExcludedNodes) for name in each.nodes}
    shut = (node for node in scope if node not in opened and fitting(node.has, workload))
    assert barred == {node.name: node.closed or r.Tainted("reserved") for node in shut}
    foreign_pods = [
        each for node in opened if fitting(node.has, workload) and workload.gang.gpus for each in node.foreign_pods
    ]
    held = (
        tuple(each.node for each in foreign_pods),
        sum(each.held[GPU] for each in foreign_pods),
        tuple(t.name for t in foreign_pods),
    )
    assert why.foreign == (held if foreign_pods else None)
    if why.scattered:
        assert why.scattered == sum(world.free(node)[GPU] > 0 for node in opened)
    if why.free >= workload.gang.gpus:  # GPUs are not what it lacks, so something else must be named
        assert why.scattered or why.obstacles or not opened


def check_numbers(why, world, workload):
    worker, quota = workload.gang.main, world.queues[workload.queue]
    if hasattr(why, "need"):
        assert why.need == (worker.workers, worker.gpus, "", "")
    match why:
        case r.NoRoom():
            check_no_room(why, world, workload)
        case r.TooFewNodes():
            domains = Counter()
            for node in world.nodes:
                domains[node.domain if workload.gang.required else ""] += fitting(node.has, workload)
            assert why.fitting == max(domains.values()) < worker.workers
            check_short(why.short, world.nodes, lambda node: node.has, workload)
        case r.WorkerTooLarge(_, resource, amount, most):
            assert amount == dict(worker.request)[resource] > most == max(node.has[resource] for node in world.nodes)
        case r.NoNodeHasAll():
            assert not any(fitting(node.has, workload) for node in world.nodes)
        case r.OverLimit(queue, gpus, used, limit, _):
            limits = [quota.get("limit", 99), dict(world.shares).get(queue, 99)]
            assert (queue, gpus, used, limit) == (
                workload.queue,
                worker.workers * worker.gpus,
                world.used(queue),
                min(limits),
            )
            assert used + gpus > limit
        case r.QueueTooSmall(_, gpus, limit):
            assert gpus == worker.workers * worker.gpus > limit == quota["limit"]
        case r.PriorityNotAllowed(_, priority, highest):
            assert priority == workload.priority > highest == quota["max_priority"]
        case r.LimitHeld(limit, holders, _):
            held = sum(each.gang.gpus for each in world.waiting if each.id in holders and each.queue == workload.queue)
            assert limit - held < world.used(workload.queue) + workload.gang.gpus <= limit
        case r.RoomHeld(holders, since):
            assert since == next(each for each in world.waiting if each.id == holders[0]).created
            assert starts(replace(world, waiting=(workload,)), workload.id)
        case _:
            assert isinstance(why, r.OneDomain)


def edited(workload, remedy):
    worker = workload.gang.main
    shape = {"workers": worker.workers, "gpus": worker.gpus, "required": workload.gang.required}
    needs = {resource: units for resource, units in worker.request if resource != GPU}
    match remedy:
        case m.AllowSpread():
            shape["required"] = False
        case m.FewerWorkers(workers):
            shape["workers"] = workers
        case m.SmallerWorkers(need):
            assert need.workers * need.gpus == worker.workers * worker.gpus
            shape |= {"workers": need.workers, "gpus": need.gpus}
        case m.AskLess(amounts):
            needs |= dict(amounts)
        case m.RaisePriority(priority):
            return replace(workload, priority=priority)
    return replace(workload, gang=gang(**shape, needs=needs))


def applied(world, workload, remedy):
    def with_nodes(change):
        return replace(world, nodes=tuple(map(change, world.nodes)))

    match remedy:
        case m.Reopen(nodes):
            return with_nodes(lambda node: replace(node, closed="") if node.name in nodes else node)
        case m.AwaitForeign(gone):
            return with_nodes(
                lambda node: replace(node, foreign_pods=tuple(t for t in node.foreign_pods if t not in gone))
            )
        case m.AwaitEnd(works):
            return replace(world, running=tuple(each for each in world.running if each.workload.id not in works))
        case m.RaiseLimit(queue, limit):
            return replace(world, queues={**world.queues, queue: {**world.queues[queue], "limit": limit}})
        case m.AwaitShare(queue, share):
            return replace(world, shares=((queue, share),))
    return replace(world, waiting=tuple(edited(each, remedy) if each is workload else each for each in world.waiting))


def starts(world, identity):
    """In the next cycle, or once the pods or the one domain that this has it wait for have had their time."""
    now = NOW
    for _ in range(4):
        world, decided, _ = world.step(now)
        if start := next((each for each in decided.admissions if each.workload.id == identity), None):
            return start
        if (hold := decided.reservations.get(identity)) is None or hold.awaits not in (Awaits.STOPPING, Awaits.DOMAIN):
            return None
        if hold.awaits is Awaits.DOMAIN:  # nothing is promised about what others do in that time
            world, now = replace(world, waiting=(hold.workload,)), now + MAX_PATIENCE_SECONDS
    return None


def starts_in_turn(world, identity):
    """If all that runs ends, again and again."""
    for _ in range(len(world.waiting) + 1):
        if starts(world := replace(world, running=()), identity):
            return True
        world = world.step()[0]
    return False


def check_remedy(remedy, world, workload):
    match remedy:
        case m.AwaitTurn():
            assert starts_in_turn(world, workload.id)
        case m.ThenWait(step):
            assert starts_in_turn(applied(world, workload, step), workload.id)
        case m.UntriedRemedy.ADD_NODES:
            added = replace(world, nodes=(*world.nodes, Node("z1", "z", HUGE)))
            assert starts_in_turn(replace(added, shares=()), workload.id)
        case m.UntriedRemedy.SUIT_QUEUE:
            assert workload.priority > world.queues[workload.queue]["max_priority"]
        case _:
            assert (start := starts(applied(world, workload, remedy), workload.id))
            if isinstance(remedy, m.RaisePriority) and remedy.victims is not None:
                assert tuple(each.workload.id for each in start.victims) == remedy.victims


def check(seed):
    """The kinds of reason and remedy that it came upon."""
    chance = random.Random(seed)
    world, decided, state = random_world(chance)
    seen = []
    # With a short front, most work is told what work far back in a long line is.
    with mock.patch.multiple(explain, FRONT=chance.choice([12, 12, 0]), REMEDIES_SHOWN=99):
        explainer = explain.Explainer(state, decided, NOW, AGEING)
        for workload in world.waiting:
            why, remedies = explainer.why(workload), explainer.remedies(workload)
            try:
                check_numbers(why, world, workload)
                for remedy in remedies:
                    check_remedy(remedy, world, workload)
            except AssertionError as error:
                error.add_note(
                    f"seed {seed}, {workload.id}: {reason_message(why)}; remedies: {remedy_message(remedies)}"
                )
                raise
            assert reason_message(why)
            assert bool(remedy_message(remedies)) == bool(remedies)
            seen += [type(each) for each in (why, *remedies)]
    return seen


def test_the_numbers_in_a_reason_are_the_clusters_and_each_remedy_starts_the_job():
    seen = {kind for seed in range(SEEDS) for kind in check(seed)}
    assert seen >= {r.NoRoom, r.RoomHeld, r.TooFewNodes, r.WorkerTooLarge, r.NoNodeHasAll, r.OverLimit, r.QueueTooSmall}
    # Nothing is planned in these clusters. test_planned_events.py tries the remedy of a time limit.
    assert seen >= {*m.SpecEdit.__args__, *m.ClusterChange.__args__, m.AwaitTurn, m.ThenWait} - {m.TimeLimit}


if __name__ == "__main__":
    tally = Counter(kind for seed in range(int(sys.argv[1])) for kind in check(seed))
    for module in (r, m):
        found = {kind.__name__: times for kind, times in tally.most_common() if kind.__module__ == module.__name__}
        print(f"{sum(found.values()):,} {module.__name__.rpartition('.')[2]}: {found}")
