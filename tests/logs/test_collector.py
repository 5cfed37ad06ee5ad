"""Following and saving, against a kubelet in memory and on a clock of the test's."""

import pytest
from msgspec.structs import replace

from controllers.api import names
from controllers.kube.errors import ApiError, Unreachable
from controllers.logs import collector as collecting
from controllers.logs import follower
from controllers.logs.holds import HOLD_SECONDS, DeletionHolds
from controllers.logs.lines import GAP, NOTICE
from controllers.logs.sources import source_of
from tests.logs.support import World, stamped
from tests.support.builders import running, worker

JOB = running("a1", "a2")


def pod(rank=0, phase="Running", **options):
    made = worker(JOB, rank, phase, **options)
    return replace(made, metadata=replace(made.metadata, uid=f"pod-{rank}"))


@pytest.fixture
def world():
    return World()


def test_lines_are_saved_while_the_job_runs_and_through_a_rotation(world):
    log, leader = world.start(pod()), world.collector()
    log.write((0, "a"))
    world.run(1, leader)
    log.write((1, "b"))
    log.rotate()
    log.write((2, "c"))
    world.run(3, leader)
    assert (world.saved(pod()), log.requests) == (["a", "b", "c"], 1)


def test_a_new_leader_goes_on_where_a_killed_one_had_saved_to(world):
    log, killed = world.start(pod()), world.collector()
    log.write((0, "saved"), (0, "saved too"))
    world.run(3, killed)
    log.write((0, "saved at once"))
    world.run(0.6, killed)
    log.write((0, "read and lost"))
    world.run(0.6, killed)
    assert world.saved(pod())[-1] == "saved at once"
    log.write((4, "unread"))
    world.run(3, world.collector())
    assert world.saved(pod()) == ["saved", "saved too", "saved at once", "read and lost", "unread"]


def test_two_that_both_believe_they_lead_save_each_line_once(world):
    log, both = world.start(pod()), [world.collector(), world.collector()]
    for second in range(8):
        log.write((second, str(second)))
        world.run(0.7, *both)
        both.reverse()
    world.run(5, *both)
    assert world.saved(pod()) == list("01234567")


def test_one_that_loses_the_lead_saves_what_it_holds_and_closes_its_streams(world):
    leads = [True]
    log, leader = world.start(pod()), world.collector(leading=lambda: leads[0])
    world.run(0.5, leader)
    log.write((0, "a"))
    world.run(0.6, leader)
    leads[0] = False
    world.run(0.1, leader)
    assert (world.saved(pod()), log.streams[0].closed) == (["a"], True)


def test_the_last_words_of_a_pod_that_has_gone_are_saved_even_without_a_newline(world):
    log, leader = world.start(pod()), world.collector()
    world.run(1, leader)
    log.streams[0].unread += stamped((1, "goodbye"))[:-1]
    log.running = False
    world.pods.remove(pod().key)
    world.run(0.3, leader)
    assert (world.saved(pod()), world.archive.saved["pod-0"].complete) == (["goodbye"], True)


def test_a_quiet_worker_whose_pod_is_deleted_by_force_has_time_for_its_last_words(world):
    log, leader = world.start(pod()), world.collector()
    world.run(2 * follower.GONE_SILENCE_SECONDS, leader)
    world.pods.remove(pod().key)
    world.run(1, leader)
    log.write((11, "terminated"))
    log.running = False
    world.run(1, leader)
    assert world.saved(pod()) == ["terminated"]


def test_a_node_that_is_switched_off_keeps_what_it_had_sent_and_holds_nothing_back(world):
    log, leader = world.start(pod()), world.collector()
    log.write((0, "a"))
    world.run(1, leader)
    world.dead.add("a1")
    assert leader.is_safe(pod(phase="Failed"))
    world.pods.remove(pod().key)
    world.run(follower.GONE_SILENCE_SECONDS + 1, leader)
    assert (world.saved(pod()), log.streams[0].closed, log.requests) == (["a"], True, 1)


def test_a_stream_that_falls_silent_for_good_is_opened_again(world):
    log, leader = world.start(pod()), world.collector()
    log.write((0, "a"))
    world.run(1, leader)
    log.streams.clear()
    log.write((1, "b"))
    world.run(follower.SILENCE_SECONDS[0] + 3, leader)
    assert world.saved(pod()) == ["a", "b"]


def test_a_kubelet_that_cannot_be_reached_is_asked_less_and_less_often(world):
    log, leader = world.start(pod()), world.collector()
    log.write((0, "a"))
    log.refusal = Unreachable("no")
    world.run(30, leader)
    assert log.requests == 6
    log.refusal = None
    world.run(5, leader)
    assert world.saved(pod()) == ["a"]


def test_while_the_archive_is_away_reading_stops_at_a_bound_and_nothing_is_lost(world, monkeypatch):
    monkeypatch.setattr(collecting, "UNSAVED_BYTES", 100)
    log, leader = world.start(pod()), world.collector()
    world.archive.away = True
    for second in range(20):
        log.write((second, str(second)))
        world.run(1, leader)
    assert log.streams[0].unread.count(b"\n") >= 15
    world.archive.away = False
    world.run(5, leader)
    assert world.saved(pod()) == [str(second) for second in range(20)]


def test_a_flood_is_skipped_to_its_tail_when_its_pod_is_to_be_deleted(world, monkeypatch):
    monkeypatch.setattr(follower, "TURN_BYTES", 400)
    monkeypatch.setattr(follower, "SKIP_TO_LINES", 3)
    log, leader = world.start(pod()), world.collector()
    log.write(*((number / 100, str(number)) for number in range(2000)))
    log.running = False
    world.pods.put(failed := pod(phase="Failed"))
    while not leader.is_safe(failed):
        world.run(0.1, leader)
        assert world.now < HOLD_SECONDS
    saved = world.saved(pod())
    assert (saved[0], saved[-4:]) == ("0", [(NOTICE + GAP).decode(), "1997", "1998", "1999"])


def test_the_tail_of_a_flood_that_has_ended_is_read_to_its_end_however_long_it_is(world, monkeypatch):
    monkeypatch.setattr(follower, "TURN_BYTES", 400)
    monkeypatch.setattr(follower, "SKIP_TO_LINES", 150)
    log, leader = world.start(failed := pod(phase="Failed")), world.collector()
    log.write(*((number / 1000, str(number)) for number in range(1000)))
    while not leader.is_safe(failed):
        world.run(0.1, leader)
        assert world.now < 2 * HOLD_SECONDS
    assert world.saved(failed)[-150:] == [str(number) for number in range(850, 1000)]


@pytest.mark.parametrize("most_streams", [0, 1])
def test_a_pod_that_has_no_stream_gets_one_at_once_when_it_is_cancelled_or_evicted(world, most_streams):
    log, leader = world.start(pod()), world.collector(most_streams)
    log.write((0, "a"))
    log.refusal = Unreachable("no")
    world.run(20, leader)
    log.refusal = None
    world.pods.put(pod(deleted=0))
    world.run(0.3, leader)
    log.running = False
    world.pods.remove(pod().key)
    world.run(1, leader)
    assert world.saved(pod()) == ["a"]


def test_a_pod_beyond_the_limit_of_streams_is_saved_when_it_ends(world):
    logs, leader = [world.start(pod(rank)) for rank in (0, 1)], world.collector(most_streams=1)
    for log in logs:
        log.write((0, "a"))
    world.run(3, leader)
    assert sorted(log.requests for log in logs) == [0, 1]
    for rank, log in enumerate(logs):
        log.running = False
        world.pods.put(pod(rank, "Succeeded"))
    world.run(1, leader)
    assert [world.saved(pod(rank)) for rank in (0, 1)] == [["a"], ["a"]]


def test_a_saved_pod_is_never_read_again(world):
    log = world.start(pod(phase="Succeeded"))
    log.write((0, "a"))
    world.run(1, world.collector())
    world.run(1, world.collector())
    assert (world.saved(pod()), log.requests) == (["a"], 1)


def holds_of(world, leader):
    holds = DeletionHolds(world.pods, lambda: world.now)
    holds.is_safe = leader.is_safe
    return holds


def test_a_gang_is_deleted_only_once_its_ended_pod_is_saved_and_its_running_one_is_followed(world):
    gang = [pod(0, "Failed"), pod(1)]
    logs, leader = [world.start(each) for each in gang], world.collector()
    logs[0].write((0, "KeyError"))
    holds = holds_of(world, leader)
    assert [holds.holds([each]) for each in gang] == [True, True]
    world.run(0.3, leader)
    assert (holds.holds(gang), world.saved(gang[0]), len(logs[1].streams)) == (False, ["KeyError"], 1)


def test_an_archive_that_is_away_delays_a_deletion_by_three_seconds(world):
    world.start(failed := pod(phase="Failed"))
    world.archive.away = True
    holds = holds_of(world, leader := world.collector())
    while holds.holds([failed]):
        world.run(0.1, leader)
    assert world.now == pytest.approx(HOLD_SECONDS, abs=0.11)


def test_a_container_that_never_ran_is_not_waited_for(world):
    world.start(refused := pod(phase="Failed")).refusal = ApiError(400, {})
    world.run(0.3, leader := world.collector())
    assert leader.is_safe(refused)


@pytest.mark.parametrize("rank", ["", "x", str(2**31)])
def test_a_pod_whose_labels_make_no_sense_has_no_log(rank):
    made = pod()
    assert source_of(made)
    labels = {**made.metadata.labels, names.RANK: rank}
    assert source_of(replace(made, metadata=replace(made.metadata, labels=labels))) is None
