"""What is written for a deep queue, and what is worked out when asked, with a fake clock."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from controllers.actions.job_reports import facts_of
from controllers.actions.places import place_among
from controllers.api.gpugroup import GpuGroup, GroupSpec
from controllers.api.gpuqueue import QueueSpec
from controllers.api.workload import Explanation
from controllers.capacity.overflow.controller import lacks_nodes
from controllers.config import AGEING_SECONDS
from controllers.jobs import status as steps
from controllers.kube.objects import ObjectMeta
from controllers.scheduling import pacing
from controllers.scheduling.cache import Snapshot, is_only_reworded
from controllers.scheduling.conversion import running_of, workload_info_of
from controllers.scheduling.core.cycle import cycle
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.planned import Booking, Closing, PlannedEvents
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.explain.explainer import Explainer
from controllers.scheduling.explain.forecast import SHAPES, Forecast
from controllers.scheduling.explain.statements import TOLD_IN_FULL
from controllers.scheduling.places import PlaceFinder
from controllers.scheduling.status_plan import StatusPlan
from controllers.util.cpu_budget import CpuBudget
from tests.support.builders import NOW, admitted, gang, job, rack, work

HOUR = 3600


class World:
    """Four nodes of 8 GPUs, filled by eight jobs that end an hour apart, and the statuses of what waits."""

    def __init__(self, **queues):
        self.state = SchedulingState(Fleet(rack("a", 4, 8)), {name: QueueSpec(**spec) for name, spec in queues.items()})
        self.workloads = {}
        self.now, self.version = NOW, 0
        self.may_overflow = set()
        self.plan = StatusPlan(self.workloads.get, dict, CpuBudget(1, cpu_clock=lambda: 0))
        for n in range(8):
            spec = {"gpus": 4, "priority": 9, "activeDeadlineSeconds": (n + 10) * HOUR, "queue": next(iter(queues), "")}
            self.workloads[f"team/running-{n}"] = placed = admitted(job(f"running-{n}", **spec), f"a{n // 2 + 1}")
            self.state.start(running_of(workload_info_of(placed, NOW), placed, preemptible=True))

    def submit(self, count, queues=("",), created=NOW - HOUR, **spec):
        """Names run against the order of arrival, and a hundred arrive in each second."""
        first = len(self.workloads)
        for n in range(first, first + count):
            shape = {"gpus": 4, "workers": 1 + n % 3, "queue": queues[n % len(queues)]} | spec
            workload = job(f"job-{99_999 - n}", created=created + n // 100, **shape)
            self.workloads[workload.id] = workload
            self.state.submit(workload_info_of(workload, NOW, n % 100))
        self.version += 1
        return workload.id

    def end(self, name):
        self.state.finish(f"team/{name}")
        del self.workloads[f"team/{name}"]
        self.version += 1

    def snapshot(self, _now=None):
        return Snapshot(self.state.copy(), self.workloads.copy(), self.version)

    def pass_time(self, seconds, step=1):
        """Run a cycle at each step, and return the ids of the statuses written."""
        written = []
        for _ in range(seconds // step):
            decided = cycle(self.state, self.now)
            for start in decided.admissions:
                key = self.state.settle(start.workload.id).workload.id
                self.workloads[key] = admitted(self.workloads[key], *start.placement.nodes, now=self.now)
            self.plan.take(self.snapshot(), decided, self.now, AGEING_SECONDS, self.may_overflow)
            while write := self.plan.next_write(self.now):
                old = write.workload
                metadata = replace(old.metadata, resource_version=old.metadata.resource_version + "1")
                self.workloads[old.id] = replace(old, metadata=metadata, status=write.status)
                self.plan.stored(write, self.workloads[old.id])
                written.append(old.id)
            self.now += step
        return written

    def positions(self):
        return Explainer(self.state, cycle(self.state.copy(), self.now), self.now, AGEING_SECONDS).positions

    def stored_positions(self):
        return {key: each.status.position for key, each in self.workloads.items() if each.status.position}


@pytest.mark.parametrize("queues", [1, 45])
def test_each_status_is_written_once_then_none_as_hours_pass_and_few_after_a_start(queues):
    names = [f"q{n}" for n in range(queues)]
    world = World(**{name: {"limit": 32} if n % 2 == 0 else {} for n, name in enumerate(names)})
    world.submit(400, names)
    world.submit(100, names, workers=9)
    assert len(world.pass_time(5, step=5)) == 500
    assert world.pass_time(3 * HOUR, step=HOUR) == []

    running = len(world.state.running)
    for n in range(3):  # the first room is held for a gang that has aged
        world.end(f"running-{n}")
        assert 0 < len(world.pass_time(10, step=5)) <= TOLD_IN_FULL + queues
    assert len(world.state.running) > running - 3
    stored = world.stored_positions()
    assert stored.items() <= world.positions().items()
    assert list(stored.values()).count(1) == queues


def test_nothing_is_reworded_while_room_is_held_or_a_maintenance_draws_near():
    world = World()
    for n in (0, 1, 2):
        world.end(f"running-{n}")
    world.state.plan(PlannedEvents(closings={"a1": Closing("kernel", NOW + 5 * HOUR)}))
    world.submit(1, workers=2, gpus=8, activeDeadlineSeconds=HOUR)
    held = world.submit(1, workers=1, activeDeadlineSeconds=HOUR, gpus=8, created=NOW - 700)
    world.pass_time(3)
    assert "which has waited since 2027-01-15 07:00 UTC" in world.workloads[held].status.message
    assert world.pass_time(HOUR, step=600) == []

    world = World()
    world.end("running-0")
    world.state.plan(PlannedEvents(closings={"a1": Closing("kernel", NOW + 5 * HOUR)}))
    long = world.submit(1, workers=1)
    world.pass_time(3)
    remedy = world.workloads[long].status.explanation.remedy
    assert remedy.startswith("give it a time limit that ends by 2027-01-15 12:59:30 UTC")
    assert world.pass_time(4 * HOUR, step=HOUR) == []


def test_a_job_that_is_pushed_back_loses_its_position_and_estimate():
    world = World()
    last = world.submit(TOLD_IN_FULL, workers=1, activeDeadlineSeconds=HOUR)
    world.pass_time(3)
    explanation = world.workloads[last].status.explanation
    assert (explanation.position, bool(explanation.starts_at)) == (TOLD_IN_FULL, True)
    urgent = world.submit(1, priority=1)
    assert world.pass_time(1)[0] == urgent
    status = world.workloads[last].status
    assert (status.far_back, status.position, status.explanation.starts_at) == (True, 0, None)
    assert status.message == "it waits its turn in the queue default"


def test_an_estimate_that_has_passed_is_made_again():
    world = World()
    history = {"default": [HOUR, 3 * HOUR, 5 * HOUR]}
    world.plan = StatusPlan(world.workloads.get, lambda: history, CpuBudget(1, cpu_clock=lambda: 0))
    key = world.submit(1, workers=1)
    estimates = []
    for _ in range(3):
        world.pass_time(2 * HOUR, step=2 * HOUR)
        estimates.append(world.workloads[key].status.explanation.starts_at[11:16])
    assert estimates == ["11:00", "11:00", "13:00"]


def test_work_that_can_never_fit_says_so_however_much_of_it_there_is():
    world = World()
    world.submit(100, workers=9)
    world.pass_time(1)
    statuses = [each.status for each in world.workloads.values() if each.queued]
    assert all(each.message.startswith("can never fit") and "add nodes" in each.explanation.remedy for each in statuses)


@pytest.mark.parametrize(("limit", "sent"), [(None, True), (32, False)])
def test_a_pod_far_back_may_overflow_only_if_it_lacks_nodes(limit, sent):
    world = World(red={"limit": limit})
    world.submit(60, ["red"])
    group = GpuGroup(ObjectMeta("pod", "team"), spec=GroupSpec(source_uid="the pod", queue="red"))
    world.workloads[group.id] = group
    world.state.submit(work(group.id, queue="red"))
    world.may_overflow = {"the pod"}
    world.pass_time(1)
    assert (world.workloads[group.id].status.far_back, lacks_nodes(world.workloads[group.id])) == (True, sent)


def test_a_worker_and_a_kubeconfig_give_the_same_position_when_asked():
    world = World(red={}, blue={})
    world.submit(240, ["red", "blue"])
    world.submit(30, ["red"], workers=9)
    world.submit(60, ["red"], priority=1)
    world.submit(60, ["red"], workers=1, gpus=1)  # express
    world.pass_time(3)
    world.history = dict
    finder, positions = PlaceFinder(world), world.positions()
    everything = list(world.workloads.values())
    far = [each for each in everything if each.status.far_back][::40]
    assert len(far) > 5
    for workload in far:
        asked = facts_of(workload, finder.statement(workload.id, world.now, AGEING_SECONDS))
        listed = facts_of(workload, place_among(workload, everything, world.state.queues, world.now))
        assert asked["position"] == listed["position"] == positions[workload.id]
        turn = f"it waits its turn in the queue {workload.queue}"
        assert (asked["reason"], asked["message"].startswith(f"{turn}; needs ")) == ("NoRoom", True)
        assert listed["message"].startswith(f"{turn}; the first in line: needs ")
    assert finder.statement("team/running-0", world.now, AGEING_SECONDS) is None

    partial = place_among(far[0], everything, {}, world.now, whole=False)
    assert partial.explanation.position == 0
    assert f"it is behind at least {positions[far[0].id] - 1} jobs" in partial.message


def test_only_what_a_waiting_job_is_told_counts_as_rewording():
    old = job()
    told = steps.waiting(old, "NoRoom", "full", NOW, Explanation(3))
    new = replace(old, metadata=replace(old.metadata, resource_version="2"), status=told)
    assert is_only_reworded(old, new)
    assert not is_only_reworded(old, replace(new, spec=replace(new.spec, priority=1)))
    assert not is_only_reworded(old, replace(new, status=replace(told, namespace_queue="red")))
    assert not is_only_reworded(old, admitted(new, "a1"))


def test_the_idle_cycles_of_a_deep_queue_grow_rare_but_come_at_known_moments():
    world, pacer = World(), pacing.CyclePacer()

    def pause(later, cpu=1.0, **known):
        snapshot = SimpleNamespace(**{"state": world.state, "version": world.version, "next_change": NOW * 2} | known)
        return pacer.seconds_to_next(snapshot, cpu, NOW + later, AGEING_SECONDS)

    world.submit(pacing.SHALLOW)
    assert [pause(0), pause(100)] == [1, 1]
    world.submit(1)
    assert [pause(100), pause(104), pause(500), pause(500, cpu=0.01)] == [1, 4, 60, 5]
    assert pause(500, next_change=NOW + 507) == 7
    world.state.plan(PlannedEvents((Booking("b", "default", 8, NOW + 600, NOW + 900, {"a1": 8}, gang(1)),)))
    assert [pause(500), pause(550)] == [10, 1]


def test_every_head_has_an_estimate_and_no_job_has_one_that_ignores_work_ahead_of_it():
    world = World(red={}, blue={})
    for n in range(SHAPES + 1):
        world.submit(1, ["red"], workers=1, priority=-n, activeDeadlineSeconds=HOUR)
    later = world.submit(1, ["blue"], created=NOW - 60, priority=-99, workers=1, activeDeadlineSeconds=HOUR)
    assert Forecast(world.state.copy(), {}, NOW, AGEING_SECONDS).of(later).at

    world = World()
    shapes = [work(f"shape-{n}", namespace=f"team-{n}", waited=100 - n, deadline=1) for n in range(SHAPES + 1)]
    for each in (*shapes, work("like-the-first", namespace="team-0", deadline=1)):
        world.state.submit(each)
    forecast = Forecast(world.state.copy(), {}, NOW, AGEING_SECONDS)
    assert (forecast.of("shape-0").at, forecast.of("like-the-first").at) == (NOW + 10 * HOUR, None)
