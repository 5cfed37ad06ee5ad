"""What a worker keeps for a while has a bound, however long the worker runs."""

import msgspec
import pytest

from controllers.config import Config
from controllers.kube.objects import Pod
from controllers.kube.store import Store
from controllers.kube.workqueue import WorkQueue
from controllers.logs.holds import KEPT_SECONDS, DeletionHolds
from controllers.nodes.liveness.heartbeat import GAPS_KEPT, Heartbeat
from controllers.usage.accounting import LATE_SECONDS
from dashboard.usage import meter
from tests.kube.support import FakeClock
from tests.support.footprint import bytes_of, keepers_of
from tests.usage.world import World

WEEK = 7 * 86400
ENDED_WORK = {"AllocationTracker._ended", "WaitTracker._ended"}


@pytest.fixture
def world(db, monkeypatch):
    (world := World(monkeypatch)).add("a1")
    return world


def come_and_go(world, name):
    world.run(name, "a1")
    world.cancel(name)


def test_a_nodes_heartbeats_take_as_much_memory_after_two_as_after_hundreds():
    beat, sizes = Heartbeat("", 40, 0.0), set()
    for number in range(1, 200):
        beat.observe(str(number % 2), 40, number * number / 100, 0, Config())
        sizes.add(bytes_of(beat))
    assert max(sizes) - min(sizes) < 100
    assert list(beat.gaps) == pytest.approx([(2 * number - 1) / 100 for number in range(200 - GAPS_KEPT, 200)])


def test_timers_that_were_overtaken_or_called_off_do_not_wait_out_their_week():
    queue, sizes = WorkQueue(clock := FakeClock()), []
    queue.add_after("stays", WEEK)
    for number in range(500):
        queue.add_after("restless", WEEK)
        queue.add_after("restless", 1)
        queue.add_after(f"deleted-{number}", WEEK)
        queue.cancel(f"deleted-{number}")
        clock.now += 1
        queue.done(queue.get(block=False))
        sizes.append(bytes_of(queue))
    assert max(sizes[250:]) < 1.2 * max(sizes[:50])
    clock.now += WEEK
    assert [queue.get(block=False), queue.get(block=False)] == ["stays", None]


def test_a_standby_keeps_ended_work_until_another_worker_has_counted_it(world):
    standby = meter.UsageMeter(world.cluster)
    come_and_go(world, "uncounted")
    world.now += 1200
    standby.stand_by()
    assert keepers_of("uncounted", standby) >= ENDED_WORK
    world.books.count()
    standby.stand_by()
    assert not keepers_of("uncounted", standby) & ENDED_WORK


def test_a_burst_of_ended_pods_that_nobody_counts_goes_after_an_hour(world):
    for number in range(5):
        come_and_go(world, f"burst-{number}")
    world.now += LATE_SECONDS + 1
    come_and_go(world, "later")
    assert not keepers_of("burst-", world.books)


def test_the_hold_on_a_pod_that_had_already_gone_is_dropped():
    now = 0
    holds = DeletionHolds(Store(), lambda: now)
    holds.is_safe = lambda _: False
    for name in ("earlier", "later"):
        now += 2 * KEPT_SECONDS
        assert holds.holds([msgspec.convert({"metadata": {"name": name, "uid": name}}, Pod)])
    assert not keepers_of("earlier", holds)
