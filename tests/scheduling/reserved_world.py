"""A random cluster with reservations, kept in plain numbers and run forward in time.

Pods use the whole of their grace period. The scheduler's state is built anew for each cycle, but for its carry-over.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from random import Random

from controllers.api import names
from controllers.scheduling.core.cycle import Awaits, cycle
from controllers.scheduling.core.model import RunningWorkload, WorkloadInfo
from controllers.scheduling.core.state import CarryOver
from controllers.util.times import parse_time
from tests.scheduling.planned_scene import PlannedScene
from tests.support.builders import NOW, room, work

TICK = 20
HORIZON = 900
GRACES = (0, 20, 60, 120)
CARDS = 8
RESERVING = ("red", "blue")
# Whatever `safe` runs is within its guarantee, `mixed` borrows beyond its own, and the others only borrow.
QUEUES = {"safe": {"guaranteed": 8, "limit": 8}, "mixed": {"guaranteed": 4}, "red": {}, "blue": {}}
FAILURES = ("Dead", "cordoned", "in repair", "deleted")


@dataclass
class Job:
    info: WorkloadInfo
    asked: int  # when it last began to wait
    runs_for: float
    nodes: tuple[str, ...] = ()
    since: int = 0
    evicted_for: str = ""

    @property
    def gpus(self):
        return Counter({node: self.nodes.count(node) * self.info.gang.main.gpus for node in self.nodes})

    @property
    def limit(self):
        return self.since + (self.info.deadline or math.inf)


@dataclass
class Held:
    """A reservation that has been granted."""

    name: str
    queue: str
    gpus: int
    start: float
    end: float
    one_rack: bool
    nodes: Counter[str]
    since: int = field(compare=False)  # it has had these nodes since then, and they have all taken work
    left: set[str] = field(compare=False)  # the nodes that it has given up in this cycle


@dataclass
class Eviction:
    victim: Job
    claimant: WorkloadInfo


class World:
    """Times are in seconds from NOW."""

    def __init__(self, seed):
        self.random = pick = Random(seed)
        self.now = 0
        self.nodes = {f"{rack}{n}": "" for rack in "ab" for n in range(pick.randint(1, 3))}  # why each takes no work
        self.waiting, self.running, self.stopping = {}, {}, []
        self.held, self.evictions, self.awaiting_pods = {}, [], set()
        self._reservations, self._carry_over, self._changed = {}, CarryOver(), False
        self._failures = pick.choice((0, 0.05, 0.15))
        self.only_gangs = pick.random() < 0.7  # a queue with a reservation submits nothing but a gang of its size
        self._queues = ["default"] * 3 + ["safe", "mixed", "mixed", *RESERVING * (not self.only_gangs)]
        self._plans = [self._plan(queue) for queue in RESERVING[: pick.randint(1, 2)]]

    def _plan(self, queue):
        """When a reservation is made, its spec, and when its gang is submitted."""
        pick = self.random
        start = pick.randrange(300, 600, TICK)
        spec = {"queue": queue, "gpus": pick.choice((4, 8, 12, 16)), "start": start}
        spec |= {"end": start + pick.choice((100, 400)), "domain_label": pick.choice(("", "", names.DOMAIN))}
        return pick.choice((0, 60, 140)), spec, start + pick.choice((-140, -140, -140, -40, 40, HORIZON))

    def ticks(self):
        """Yields "settled" before each cycle, "decided" after it, and "rested" after the last one of a moment."""
        for self.now in range(0, HORIZON, TICK):
            self._pass_time()
            for again in range(20):
                scene = self._scene()
                self._settle(scene, write=not again)
                yield "settled"
                self._decide(scene)
                yield "decided"
                if not self._changed:  # a change brings about another cycle at once
                    break
            else:
                raise AssertionError("the evictions do not end")
            yield "rested"

    @property
    def ends(self):
        return [spec["end"] for _, spec, _ in self._plans]

    def gpus_of(self, check):
        return sum((job.gpus for job in self.running.values() if check(job)), Counter())

    def _pass_time(self):
        pick = self.random
        for job in list(self.running.values()):
            if self.now >= job.since + job.runs_for:
                del self.running[job.info.id]
            elif self.now >= job.limit:
                self._stop(job, again=False)
        self.stopping = [(job, gone) for job, gone in self.stopping if gone > self.now]
        if pick.random() < self._failures:
            node = pick.choice(sorted(self.nodes))
            self.nodes[node] = "" if self.nodes[node] else pick.choice((*FAILURES, "Unknown"))
            if self.nodes[node] in ("Dead", "deleted"):
                self.running = {key: job for key, job in self.running.items() if node not in job.nodes}
                self.stopping = [(job, gone) for job, gone in self.stopping if node not in job.nodes]
        for n in range(pick.choice((0, 0, 1)) if self.now else 8):
            rest = {"queue": pick.choice(self._queues), "requeueable": pick.random() < 0.9}
            rest |= {"grace": pick.choice(GRACES), "deadline": pick.choice((None, None, 100, 300))}
            shape = pick.choice((1, 1, 2)), pick.choice((1, 2, 4, 8, 8))
            self._submit(work(f"job-{self.now}-{n}", *shape, **rest), pick.choice((200, math.inf, math.inf)))
        for _, spec, at in self._plans:
            if at == self.now:
                each = math.gcd(spec["gpus"], CARDS)
                rest = {"queue": spec["queue"], "required": bool(spec["domain_label"]), "grace": pick.choice(GRACES)}
                self._submit(work(f"gang-{spec['queue']}", spec["gpus"] // each, each, **rest), math.inf)

    def _submit(self, info, runs_for):
        self.waiting[info.id] = Job(replace(info, created=NOW + self.now), self.now, runs_for)

    def _stop(self, job, *, again):
        del self.running[job.info.id]
        self.stopping += [(job, self.now + job.info.grace)] * bool(job.info.grace)
        if again and job.info.requeueable:
            self.waiting[job.info.id] = Job(replace(job.info, restarted=True), self.now + job.info.grace, job.runs_for)

    def _scene(self):
        rooms = [room(name, name[0], CARDS, closed=why) for name, why in self.nodes.items() if why != "deleted"]
        scene = PlannedScene(rooms, **QUEUES).at(self.now)
        scene.reservations, scene.state.carry_over = self._reservations, self._carry_over
        for job, gone in self.stopping:
            scene.stopping_until(gone, replace(job.info, id=f"{job.info.id}-stopping"), *job.nodes)
        for job in self.running.values():
            scene.state.start(RunningWorkload(job.info, job.nodes, NOW + job.since))
        for job in self.waiting.values():
            if job.asked <= self.now:
                scene.state.submit(job.info)
        return scene

    def _settle(self, scene, *, write):
        for at, spec, _ in self._plans:
            if write and at == self.now:
                scene.write(f"for-{spec['queue']}", **spec)
        scene.settle()
        before, self.held = self.held, {}
        for name, each in self._reservations.items():
            if each.holds:
                spec = each.spec
                start, end = (parse_time(at).timestamp() - NOW for at in (spec.start, spec.end))
                nodes = Counter(each.status.nodes)
                left = before[name].nodes.keys() - nodes.keys() if name in before else set()
                held = Held(name, spec.queue, spec.gpus, start, end, bool(spec.domain_label), nodes, self.now, left)
                steady = before.get(name) == held and not any(self.nodes[node] for node in nodes)
                self.held[name] = replace(before[name], left=left) if steady else held

    def _decide(self, scene):
        decided = cycle(scene.state, scene.now)
        self._carry_over = scene.state.carry_over
        self.awaiting_pods = {key for key, each in decided.reservations.items() if each.awaits is Awaits.STOPPING}
        told = [(each.victim, self.waiting[each.claimant].info) for each in decided.notices]
        told += [(victim, each.workload) for each in decided.admissions for victim in each.victims]
        self.evictions = [Eviction(self.running[victim.workload.id], claimant) for victim, claimant in told]
        self._changed = bool(told or decided.admissions)
        for each in self.evictions:
            each.victim.evicted_for = each.claimant.id
            self._stop(each.victim, again=True)
        for each in decided.admissions:
            job = self.waiting.pop(each.workload.id)
            self.running[job.info.id] = replace(job, nodes=each.placement.nodes, since=self.now)
