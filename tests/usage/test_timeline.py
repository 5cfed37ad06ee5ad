"""What the ledger records for the chart: who, on which model, and the demand that waited."""

import pytest
from django.db.models import Sum
from msgspec.structs import replace

from controllers.api import names
from controllers.api.gpugroup import GpuGroup, GroupSpec
from controllers.api.podsets import PodSet
from controllers.jobs.holds import with_holds
from controllers.jobs.status import EndReason
from controllers.kube.clock import format_timestamp
from controllers.kube.objects import ObjectMeta
from controllers.nvidia.names import GPU_RESOURCE
from controllers.usage.periods import Month, date_of
from dashboard.models import UsageMinute, WaitDay
from dashboard.usage import meter, timeline
from tests.support import builders
from tests.support.builders import NOW
from tests.usage.world import World

MONTH = Month.of(date_of(int(NOW // 86400)))


@pytest.fixture
def world(db, monkeypatch):
    world = World(monkeypatch)
    world.add("a", "b")
    return world


def submit(world, name, by="ada", **spec):
    job = builders.job(name, **{"gpus": 8, **spec})
    metadata = replace(
        job.metadata, creation_timestamp=format_timestamp(world.now), annotations={names.SUBMITTED_BY: by}
    )
    world.cluster.jobs.store.put(replace(job, metadata=metadata))


def suspend(world, name, suspended):
    job = world.job(name)
    world.cluster.jobs.store.put(job := replace(job, spec=replace(job.spec, suspend=suspended)))
    world.cluster.jobs.store.put(replace(job, status=with_holds(job, world.job, world.now)))


def waited():
    return round(WaitDay.objects.aggregate(all=Sum("seconds", default=0))["all"], 3)


def seconds(hours):
    return round(3600 * float(hours))


def test_a_job_is_demand_only_while_it_stands_in_line(world):
    submit(world, "train", workers=2)
    submit(world, "next", after=["train"])
    submit(world, "sweep", array={"count": 5})
    submit(world, "cpu", gpus=0)
    world.wait(40)
    suspend(world, "train", True)
    world.wait(45)
    suspend(world, "train", False)
    world.wait(10)
    world.run("train", "a", "b")
    submit(world, "brief", gpus=1)
    world.wait(7)
    world.cancel("brief")
    world.wait(60)
    assert waited() == 16 * (40 + 10) + 7


def test_a_preempted_job_waits_again_and_a_group_once_it_has_its_pods(world):
    submit(world, "train")
    world.run("train", "a")
    spec = GroupSpec(sets=(PodSet(2, {GPU_RESOURCE: 1}),))
    for name, lacks in (("whole", ""), ("part", "a pod is missing")):
        metadata = ObjectMeta(name, "team", uid=name, creation_timestamp=format_timestamp(world.now))
        world.cluster.groups.store.put(GpuGroup(metadata, spec=replace(spec, incomplete=lacks)))
    world.wait(20)
    world.end("train", EndReason.PREEMPTED)
    job = world.job("train")
    world.cluster.jobs.store.put(replace(job, status=replace(job.status, nodes=())))
    world.wait(25)
    world.run("train", "b")
    world.wait(15)
    assert waited() == 8 * 25 + 2 * 57


def test_waiting_is_counted_once_by_workers_that_take_turns_or_restart(world):
    other = meter.UsageMeter(world.cluster)
    submit(world, "train")
    for _ in range(4):
        world.wait(20)
        other.count()
    world.wait(5)
    world.run("train", "a")
    world.restart_worker()
    world.wait(35)
    other.count()
    assert waited() == 8 * 85


def test_time_keeps_its_person_and_model_after_the_job_and_the_node_have_gone(world):
    submit(world, "brief", by="b\0o")
    submit(world, "train")
    world.run("brief", "a")
    world.run("train", "b")
    world.wait(10)
    world.cancel("brief")
    world.wait(35)
    world.cluster.nodes.store.remove("b")
    world.wait(45)
    by_person, by_model = (timeline.month_by_day(MONTH, by, {})["series"] for by in ("person", "model"))
    assert {each["name"]: seconds(each["total"]["gpuHours"]) for each in by_person} == {"b\ufffdo": 80, "ada": 360}
    assert [each["name"] for each in by_model] == [world.cluster.ledger.get("a").hardware.model]


def test_the_month_has_the_fleets_goodput_and_the_last_hour_agrees_with_it(world):
    submit(world, "train")
    submit(world, "wide", gpuModel="B200")
    submit(world, "part", gpus=1, sharing="share")
    world.run("train", "a")
    world.wait(57)
    world.save("train")
    world.wait(19)
    world.end("train", EndReason.MAINTENANCE)
    world.mark("a", "Dead")  # as it reboots
    world.cancel("train")
    world.wait(104)
    month, hour = timeline.month_by_day(MONTH, "team", {}), timeline.hour_by_minute("team", {})
    assert (month["total"]["goodput"], seconds(month["total"]["kinds"]["maintenance"])) == (0.75, 8 * 19)
    assert seconds(month["total"]["gpuHours"]) == seconds(sum(hour["series"][0]["gpuHours"])) == 8 * 76
    assert seconds(month["waitedTotal"]["gpuHours"]) == seconds(sum(hour["waited"][0]["gpuHours"])) == 8 * 177
    assert seconds(month["waitedTotal"]["unsizedHours"]["share"]) == 177
    assert timeline.month_by_day(MONTH, "team", {"model": "NVIDIA-L4"})["waitedTotal"]["gpuHours"] == 0

    world.now += 7200
    world.books.count()
    assert UsageMinute.objects.values("minute").distinct().count() == 60
