"""A scheduled health check makes no reservation short or late."""

import msgspec

from controllers.health.checks import pods
from controllers.health.checks.availability import CheckTarget, offered_gpus
from controllers.health.checks.lifecycle import Interrupted, Launch, next_step
from controllers.health.checks.schedule import wanted_nodes
from controllers.kube.objects import Pod
from controllers.nodes.inventory.usage import node_usage
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.scheduling.conversion import node_info_of
from tests.checks.world import World, health_check, node
from tests.scheduling.planned_scene import HOUR, PlannedScene
from tests.support.builders import room, work

CHECK = health_check(everyHours=24, maxConcurrent=2)


def under_check():
    """A run that the schedule has started on n0, and that node with the run's own pod on it."""
    world = World(1, CHECK)
    world.run_seconds = 9 * HOUR
    (run,) = world.run(3).runs.values()
    machine = node("n0", gpus=8)
    machine.status.allocatable["pods"] = 110
    manifest = pods.pod(run, CHECK, 0, offered_gpus(node_usage(machine, ())))
    manifest["spec"]["nodeName"] = "n0"
    pod = msgspec.json.decode(msgspec.json.encode({**manifest, "status": {"phase": "Running"}}), type=Pod)
    usage = node_usage(machine, [pod])
    assert usage.checking
    return run, usage


def test_a_node_under_a_check_is_granted_and_kept_and_the_gang_has_it_at_the_start():
    run, usage = under_check()
    scene = PlannedScene([node_info_of(usage, Liveness.UP, checks=[CHECK])])
    for status in (scene.reserve(), scene.at(HOUR).settle()):
        assert (status.nodes, status.short) == ({"n0": 8}, 0)
    assert scene.decide(work("team/train", gpus=8, queue="team")) == {"team/train": ("n0",)}
    assert scene.victims == {"team/train": []}

    def step(**target):
        return next_step(run, CHECK, [None], {"n0": CheckTarget(usage, **target)}, scene.now)

    assert step() == Launch()
    assert step(assigned="team/train") == Interrupted("it gave way: n0 is in use by team/train")


def test_no_scheduled_check_starts_on_a_node_that_has_been_cleared_for_a_waiting_gang():
    scene = PlannedScene([room("n0", gpus=8), room("n1", gpus=8)]).run(work("borrower", gpus=8, grace=30), "n1")
    scene.reserve(gpus=16)
    assert wanted_nodes(scene.state) == set()
    scene.state.submit(work("train", 2, 8, queue="team"))
    assert scene.at(HOUR - 30).told_to_stop() == ["borrower"]
    world = World(2, CHECK)
    world.wanted = wanted_nodes(scene.state)
    assert world.run().started == []
    world.wanted = set()
    assert len(world.run().started) == 2
