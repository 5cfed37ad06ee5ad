"""The idle policy, from readings to writes."""

import random

import msgspec
import pytest
from msgspec.structs import replace

from controllers.actions.job_copies import copy_of
from controllers.api.idle import KEEP_UNTIL, NOTICE, IdleState, kept_until, notice_of, notice_patch
from controllers.arrays.copies import copy_for
from controllers.jobs.dependencies import no_jobs
from controllers.jobs.holds import with_holds
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import Node
from controllers.nvidia.names import COUNT_LABEL, GPU_RESOURCE, PRODUCT_LABEL
from controllers.nvidia.readings import GpuReading
from dashboard.feeds.table import Table
from dashboard.models import Destination
from dashboard.notifications.job_events import events_of
from dashboard.notifications.routing import routes
from tests.history.arrays import as_copy
from tests.idle.world import GRACE, IDLE, NODES, ROUND, World
from tests.support.builders import NOW, job
from tests.telemetry.support import gpu_node

LONG = 2 * (IDLE + GRACE)


def warned():
    world = World()
    world.until("Warned")
    return world


def test_an_idle_job_is_warned_and_then_suspended_and_is_told_why_and_what_to_do():
    world = World()
    assert (world.until("Warned"), world.job.spec.suspend) == (IDLE + ROUND, False)
    warning = world.notice
    assert (world.until("Suspended"), world.job.spec.suspend) == (GRACE, True)
    assert parse_timestamp(warning.suspend_at) == world.now
    world.run(LONG)
    [(first, advice), (second, remedy)] = world.events
    assert (first, second, len(world.writes)) == ("IdleWarning", "IdleSuspended", 2)
    assert advice.startswith("its 4 GPUs had been idle for 5 min, so it will be suspended at ")
    assert ("gpuctl keep team/train" in advice, "gpuctl resume-job team/train" in remedy) == (True, True)
    stopped = replace(world.job, status=replace(world.job.status, nodes=(), conditions=()))
    why = "it is suspended by its queue's idle policy, because its 4 GPUs had been idle for 9 min"
    assert with_holds(stopped, no_jobs, world.now).message == why


def test_nothing_happens_without_a_policy_or_on_a_standby():
    plain, standby = World(), World()
    plain.set_policy(idleGraceSeconds=1)
    standby.leading = False
    for world in (plain, standby):
        world.run(LONG)
        assert (world.writes, world.controller.nodes()) == ([], set())
    assert World().controller.nodes() == set(NODES)


DOUBTS = {
    "one GPU in use": lambda world: world.cards("n2", 0, 10),
    "an exporter that is down": lambda world: [],
    "one GPU with no utilisation": lambda world: world.cards("n2", 0, None),
    "one GPU left out": lambda world: world.cards("n2", 0),
}
LASTING_DOUBTS = {
    "a node that is never read": lambda world: None,
    "a frozen exporter": lambda world: world.cards("n2", 0, 0, frozen=True),
    "one frozen card": lambda world: [world.cards("n2", 0)[0], world.cards("n2", 0, 0, frozen=True)[1]],
}


def on_n2(world, read):
    return lambda node: read(world) if node == "n2" else world.cards(node, 0, 0)


@pytest.mark.parametrize("doubt", DOUBTS)
def test_one_doubtful_reading_ends_the_warning_and_the_count_starts_again(doubt):
    world = warned()
    world.run(GRACE - ROUND)
    world.round(on_n2(world, DOUBTS[doubt]))
    assert (world.state, world.events[-1][0]) == ("", "IdleWarningEnded")
    assert ("in use" in world.events[-1][1]) == (doubt == "one GPU in use")
    assert (world.until("Warned") > IDLE, world.until("Suspended")) == (True, GRACE)


@pytest.mark.parametrize("doubt", DOUBTS | LASTING_DOUBTS)
def test_a_lasting_doubt_neither_warns_nor_suspends(doubt):
    read = (DOUBTS | LASTING_DOUBTS)[doubt]
    fresh, late = World(), warned()
    late.run(GRACE - 2 * ROUND)
    for world in (fresh, late):
        assert (world.run(LONG, on_n2(world, read)), world.job.spec.suspend) == ("", False)
    assert fresh.writes == []


def sliced_node(name):
    labels = {COUNT_LABEL: "2", PRODUCT_LABEL: "H100-MIG-3g.40gb", "nvidia.com/mig.strategy": "single"}
    offered = {GPU_RESOURCE: "2"}
    status = {"capacity": offered, "allocatable": offered}
    return msgspec.convert({"metadata": {"name": name, "labels": labels}, "status": status}, Node)


def test_only_a_reading_that_is_the_jobs_own_counts():
    shares = World(lambda name: gpu_node(name, cards=1, replicas=4), gpus=1)
    assert shares.run(LONG, lambda node: shares.cards(node, 0)) == ""
    unnamed = World(gpus=1)
    assert unnamed.run(LONG, lambda node: [replace(each, pods=()) for each in unnamed.cards(node, 0, 0)]) == ""
    whole_card = World(sliced_node, gpus=1)
    assert whole_card.run(LONG, lambda node: whole_card.cards(node, 0)) == ""

    sliced = World(sliced_node, gpus=1)

    def beside_a_busy_slice(node):
        ours = GpuReading(0, 1, utilisation=0, pods=(sliced.pods[node],))
        return [replace(sliced.cards(node, 50)[0], pods=()), ours, GpuReading(0, 2, utilisation=100)]

    assert sliced.run(LONG, beside_a_busy_slice) == "Suspended"


def test_a_worker_whose_pod_is_not_in_the_cache_is_unread():
    world = World()
    world.cluster.pods.store.remove(world.pods["n2"])
    assert world.run(LONG) == ""


def lose_the_lead(world):
    world.leading = False
    world.round()
    world.leading = True


def resume_between_two_looks(world):
    world.edit({"spec": {"suspend": True}})
    world.edit({"spec": {"suspend": False}})


@pytest.mark.parametrize(
    "change",
    [
        World.restart,
        lose_the_lead,
        resume_between_two_looks,
        lambda world: world.edit(notice_patch(None)),
        lambda world: world.set_policy(idleSeconds=IDLE, idleGraceSeconds=GRACE, idleKeepSeconds=60),
    ],
)
def test_after_a_restart_a_new_leader_or_an_edit_the_job_has_a_new_warning_and_a_whole_grace_period(change):
    world = warned()
    world.run(GRACE - 2 * ROUND)
    change(world)
    assert world.run(IDLE) == ""
    world.until("Warned")
    assert world.until("Suspended") == GRACE


def test_the_grace_period_runs_from_when_the_warning_was_stored():
    world = World()
    world.refuses_writes = True
    assert world.run(LONG) == ""
    world.refuses_writes, world.write_seconds = False, 20
    world.until("Warned")
    world.write_seconds = 0
    assert world.until("Suspended") == GRACE


def test_a_keep_that_the_cache_has_not_seen_stops_the_suspension_and_holds_for_its_time():
    world = warned()
    world.run(GRACE - ROUND)
    world.lagging = True
    world.keep(1500)
    assert (world.run(300), world.job.spec.suspend) == ("", False)
    world.cluster.jobs.store.put(world.job)
    assert (world.until("Warned"), world.until("Suspended")) == (1200, GRACE)


def test_a_job_that_is_resumed_before_its_pods_have_stopped_has_a_clean_slate():
    world = World()
    world.until("Suspended")
    world.edit({"spec": {"suspend": False}})
    assert (world.run(IDLE), NOTICE in world.job.metadata.annotations) == ("", False)


def test_a_persons_warning_suspends_nothing_and_ends_when_one_more_gpu_is_used():
    world = warned()
    world.set_policy()
    world.edit(notice_patch(replace(world.notice, suspend_at=None, by="ada", gpus=3)))
    assert world.run(LONG, on_n2(world, DOUBTS["one GPU in use"])) == "Warned"
    assert world.events[-1][1].startswith("ada noticed that 3 of its 4 GPUs had been idle")
    assert world.run(ROUND, lambda node: world.cards(node, 0, 90)) == ""


def listed(world):
    table = Table()
    world.cache.fill(table, Table(), [])
    return msgspec.json.decode(table.take(whole=True).upsert["idle"])["jobs"]["team/train"]


def test_the_idle_list_has_a_job_as_soon_as_its_queue_would_warn_it():
    row = listed(warned())
    assert (row["gpus"], row["held"], row["live"], row["notice"]["state"]) == (4, 4, True, "Warned")


@pytest.mark.parametrize(
    ("doubt", "seconds"), [("an exporter that is down", ROUND), ("a frozen exporter", LONG), ("one frozen card", LONG)]
)
def test_the_idle_list_says_when_a_jobs_readings_may_be_old(doubt, seconds):
    world = warned()
    world.run(seconds, on_n2(world, (DOUBTS | LASTING_DOUBTS)[doubt]))
    row = listed(world)
    assert (row["gpus"], row["live"]) == (4, False)


def test_a_copy_is_kept_only_as_long_as_its_array_is():
    array = job("sweep")
    array = replace(array, metadata=replace(array.metadata, annotations={KEEP_UNTIL: "2999-01-01T00:00:00Z"}))
    copy = copy_for(array, 0)
    assert (kept_until(copy, array) > NOW, kept_until(copy, job("sweep"))) == (True, 0)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:-1],
        lambda text: text.replace("uid-train", "uid-other"),
        lambda text: text.replace('"epoch":1', '"epoch":2'),
        lambda text: text.replace('"at":"2', '"at":"9'),
        lambda text: text.replace("T", "TT"),
    ],
)
def test_a_notice_that_is_malformed_or_another_attempts_is_removed(spoil):
    world = warned()
    text = spoil(world.job.metadata.annotations[NOTICE])
    world.edit({"metadata": {"annotations": {NOTICE: text, KEEP_UNTIL: "2999-01-01T00:00:00"}}})
    assert (notice_of(world.job), kept_until(world.job)) == (None, 0)
    world.round()
    assert NOTICE not in world.job.metadata.annotations


def test_a_rerun_has_neither_the_notice_nor_the_keep():
    world = warned()
    world.edit({"metadata": {"annotations": {KEEP_UNTIL: "2999-01-01T00:00:00+01:00"}}})
    assert kept_until(world.job) > world.now
    assert "annotations" not in copy_of(world.job, "again", take_over=False)["metadata"]


def test_the_owner_is_told_of_both_steps_whatever_they_have_chosen_and_also_for_a_copy():
    world = warned()
    [warning] = events_of(world.job, world.now, NOW)
    world.until("Suspended")
    [suspension] = events_of(world.job, world.now, NOW)
    assert (warning.kind, warning.path) == ("idle", "/jobs/team/train/?uid=uid-train")
    assert (suspension.kind, suspension.title) == ("idle-suspended", "team/train was suspended for idle GPUs")
    assert [each.kind for each in events_of(as_copy(world.job, job("sweep"), 3), world.now, NOW)] == ["idle-suspended"]
    channel = Destination(service="slack", namespaces="*")
    channel.jobs_since = channel.jobs_since.fromtimestamp(NOW)
    assert [len(routes(event, [channel], None)) for event in (warning, suspension)] == [1, 1]


@pytest.mark.parametrize("seed", range(12))
def test_whatever_happens_a_job_is_suspended_only_after_an_undisturbed_warning(seed):
    chance = random.Random(seed)
    world = World()
    disturbed_at = kept_to = NOW
    suspensions = 0

    def disturb():
        nonlocal kept_to
        kind = chance.choice([*DOUBTS, *LASTING_DOUBTS, "restart", "standby", "resume", "keep"])
        if kind in DOUBTS:
            world.round(on_n2(world, DOUBTS[kind]))
        elif kind in LASTING_DOUBTS:
            began = world.now
            world.run(210, on_n2(world, LASTING_DOUBTS[kind]))
            # Only the first of those readings differs from the one before it.
            assert not any(
                notice and at > began + ROUND for at, notice in world.writes if notice and not notice.suspend_at
            )
        elif kind == "keep":
            world.lagging = chance.random() < 0.5
            world.keep(seconds := chance.randrange(1, 900))
            kept_to = world.now + seconds
            world.round()
            world.lagging = False
            world.cluster.jobs.store.put(world.job)
        else:
            {"restart": World.restart, "standby": lose_the_lead, "resume": resume_between_two_looks}[kind](world)
        return kind

    for step in range(400):
        world.refuses_writes = step < 300 and chance.random() < 0.1
        world.write_seconds = chance.choice([0, 0, 0, 5]) if step < 300 else 0
        if step < 300 and chance.random() < 0.03:
            before = world.now
            # A keep of a job with no warning leaves its idle time running, and is judged by its own end.
            if disturb() != "keep" and not world.job.spec.suspend:
                disturbed_at = max(before, world.now - 2 * ROUND)
        else:
            world.round()
        if world.job.spec.suspend:
            (stored_at, warning), (suspended_at, reason) = world.writes[-2:]
            assert (warning.state, reason.state) == (IdleState.WARNED, IdleState.SUSPENDED)
            assert suspended_at - stored_at >= GRACE
            assert stored_at >= max(disturbed_at + IDLE, kept_to)
            suspensions += 1
            world.edit({"spec": {"suspend": False}})
            disturbed_at = world.now
    assert suspensions or world.until("Suspended")
