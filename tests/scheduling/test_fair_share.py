"""Fair share's memory of what a queue has borrowed."""

import random

import pytest

from controllers.api.gpuqueue import PastUsage, QueueSpec
from controllers.scheduling.core.fair_share import WRITES_A_HALF_LIFE, average_at, is_worth_storing, observed
from controllers.scheduling.replay.nodes import ListedNode
from controllers.scheduling.replay.run import replay
from controllers.scheduling.replay.trace import TraceJob
from tests.scheduling.scene import Scene
from tests.support.builders import NOW, gang, rack, work

DAY = 86_400


def test_the_past_counts_half_after_each_half_life():
    assert [average_at(PastUsage(64, 0, NOW), DAY, NOW + days * DAY) for days in (-1, 0, 1, 3)] == [64, 64, 32, 8]


@pytest.mark.parametrize(("half_life", "days_ago", "heavy_gets"), [(None, 0, 4), (DAY, 0, 1), (DAY, 30, 4)])
def test_a_queue_that_has_borrowed_much_gets_less_until_that_is_forgotten(half_life, days_ago, heavy_gets):
    memory = {"usage_half_life_seconds": half_life}
    scene = Scene(rack("a", 8), heavy=memory, light=memory)
    scene.state.past_usage = {"heavy": PastUsage(6, 0, NOW - days_ago * DAY)}
    scene.decide(*(work(f"{queue}-{n}", queue=queue) for queue in ("heavy", "light") for n in range(8)))
    assert (scene.state.usage["heavy"], scene.state.usage["light"]) == (heavy_gets, 8 - heavy_gets)


def follow(borrowed_by_minute):
    """The writes of a leader that looks every minute, and the most that the stored average is wrong by."""
    true = stored = None
    writes, worst = 0, 0.0
    for minute, borrowed in enumerate(borrowed_by_minute):
        true = observed(true, borrowed, DAY, NOW + 60 * minute)
        if is_worth_storing(true, stored, DAY):
            stored, writes = true, writes + 1
        worst = max(worst, abs(true.average - (average_at(stored, DAY, true.at) if stored else 0)))
    return writes, worst


def test_steady_use_is_written_once_and_any_use_seldom_and_still_nearly_right():
    assert follow([0] * 1440)[0] == 0
    assert follow([64] * 1440 * 3)[0] == 1
    chance = random.Random(0)
    writes, worst = follow(chance.choice([0, 64]) for _ in range(1440 * 3))
    assert writes <= 3 * WRITES_A_HALF_LIFE + 1
    assert worst < 0.05 * 64


@pytest.mark.parametrize(("half_life", "first"), [(None, "heavy-again"), (DAY, "light")])
def test_a_replay_remembers_too(half_life, first):
    jobs = [
        TraceJob(name, gang(1, 8), at, DAY, name.split("-")[0])
        for at, name in enumerate(("heavy", "heavy-again", "light"))
    ]
    queues = dict.fromkeys(("heavy", "light"), QueueSpec(usage_half_life_seconds=half_life))
    assert replay([ListedNode("a", 8, "", 0, 0, "")], jobs, queues=queues).placed[1].job.name == first
