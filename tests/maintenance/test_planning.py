"""Single decisions of a rolling maintenance, and its preview's estimate. The time is 0 unless a test says otherwise."""

import math
import random
from dataclasses import replace

import pytest

from controllers.maintenance.planning import reasons as r
from controllers.maintenance.planning.decision import OLDER_STOPS_KEPT, decide
from controllers.maintenance.planning.estimate import HOUR, Fate, estimate
from controllers.maintenance.planning.model import Node, Situation, Stage, Stop, Window, Work
from controllers.maintenance.planning.survival import Survival
from controllers.maintenance.planning.wording import estimate_notes, estimate_warnings, wait_message

DAY = 24 * HOUR


def situation(nodes, *work, limit=2, deadline=DAY, now=0.0, **more):
    """A node may be given as a letter."""
    return Situation([Node(n, 8) if isinstance(n, str) else n for n in nodes], work, limit, deadline, now, **more)


def job(name, nodes, gpus=8, *, saved=None, **more):
    """It has run for ten hours. `saved` is the time of its last half-hourly checkpoint."""
    interval = None if saved is None else 1800
    return Work(name, dict.fromkeys(nodes, gpus), -10 * HOUR, checkpoint_at=saved, checkpoint_interval=interval, **more)


def out(name, since=0.0):
    return Node(name, 8, Stage.OUT, since)


def done(name):
    return Node(name, 8, Stage.DONE)


def reserved(name, start, end):
    return Node(name, 8, windows=(Window("paper", start, end),))


def stopped(decision):
    return [stop.work for stop in decision.stop]


def test_idle_nodes_go_first_and_a_busy_one_runs_on():
    decision = decide(situation("abcd", job("train", "a", saved=0)))
    assert (decision.take, decision.stop, decision.closings) == (("b", "c"), (), {})
    assert decision.waits == {"a": r.MayYetEnd(("train",)), "d": r.LimitReached(2)}


def test_a_node_that_comes_empty_is_kept_from_the_queue_only_while_it_could_go():
    assert decide(situation("ab", job("train", "ab"))).wanted == {"a", "b"}
    assert decide(situation(["a", out("b")], job("train", "a"), limit=1)).wanted == set()


def test_a_job_that_ends_in_time_is_waited_for_and_only_shorter_work_may_join_it():
    decision = decide(situation("a", job("train", "a", 4, ends_by=HOUR, grace=30), deadline=2 * HOUR))
    assert decision.take == ()
    assert decision.waits == {"a": r.EndsInTime("train", HOUR + 30)}
    assert decision.closings["a"].at == HOUR + 30


def test_a_job_that_outlives_its_time_limit_is_not_waited_for_past_the_deadline():
    assert stopped(decide(situation("a", job("stuck", "a", ends_by=-HOUR), deadline=HOUR))) == ["stuck"]


def test_a_gangs_nodes_go_together_just_after_its_checkpoint():
    before = decide(situation("ab", job("train", "ab", saved=-900), deadline=1.4 * HOUR))
    assert (before.take, before.watched) == ((), {"train"})
    assert before.waits["a"] == r.AwaitsCheckpoint("train")
    after = decide(situation("ab", job("train", "ab", saved=900), deadline=1.4 * HOUR, now=902))
    assert (after.take, after.barred) == (("a", "b"), {"train"})


def test_a_gang_waits_until_the_limit_has_room_for_all_its_nodes():
    decision = decide(situation(["a", "b", out("c", -900)], job("train", "ab", saved=0), deadline=1.4 * HOUR))
    assert decision.take == ()
    assert decision.waits["a"] == r.NeedsRoom("train", 2)


def test_a_shared_node_goes_after_the_checkpoint_of_its_largest_job():
    def taken(large, small):
        work = job("large", "a", 7, saved=large), job("small", "a", 1, saved=small)
        return decide(situation("a", *work, deadline=1.4 * HOUR)).take

    assert taken(large=-900, small=0) == ()
    assert taken(large=0, small=-900) == ("a",)


def test_a_gang_twice_as_wide_as_the_limit_keeps_its_other_nodes_for_the_next_round():
    decision = decide(situation("abcd", job("train", "abcd", saved=0), deadline=1.5 * HOUR))
    assert (decision.take, set(decision.closings), decision.barred) == (("a", "b"), {"c", "d"}, {"train"})


def test_a_much_wider_gang_may_run_between_its_stops_and_the_preview_says_so():
    wide = situation("abcdefgh", job("train", "abcdefgh", saved=0), deadline=2.5 * HOUR)
    decision = decide(wide)
    assert (decision.take, decision.barred) == (("a", "b"), set())
    assert "Too wide for the limit, and may restart more than once: train." in estimate_warnings(estimate(wide))


def test_work_that_would_lose_most_goes_last():
    work = job("bare", "a", requeueable=False), job("unsaved", "b"), job("saving", "c", saved=-60)
    decision = decide(situation("abc", *work, limit=1))
    assert sorted("abc", key=decision.turns.get) == ["c", "b", "a"]
    assert decision.waits["a"] == r.GoesLast("bare", requeueable=False)


def test_with_no_slack_the_work_that_loses_least_is_stopped_at_once():
    work = job("old", "a", saved=-1500), job("recent", "b", saved=-300), job("unsaved", "c")
    decision = decide(situation("abc", *work, limit=1, deadline=1.2 * HOUR))
    assert (stopped(decision), decision.late) == (["recent"], False)


def test_once_the_deadline_is_lost_checkpoints_are_waited_for_again():
    decision = decide(situation("a", job("train", "a", saved=-900), deadline=-HOUR))
    assert (decision.take, decision.late) == ((), True)
    assert decide(situation("a", job("train", "a", saved=0), deadline=-HOUR)).take == ("a",)


@pytest.mark.parametrize(("node_seconds", "taken"), [(10, ("a",)), (1200, ())])
def test_once_the_deadline_is_lost_a_time_limit_is_waited_for_only_if_it_is_near_beside_a_nodes_time(
    node_seconds, taken
):
    decision = decide(situation("a", job("short", "a", ends_by=600), deadline=-HOUR, node_seconds=node_seconds))
    assert (decision.take, decision.late) == (taken, True)


def test_without_a_deadline_nothing_is_ever_stopped():
    endless = situation("abc", job("train", "a", saved=0), job("short", "b", ends_by=HOUR), deadline=math.inf)
    decision = decide(endless)
    assert (decision.take, decision.stop, decision.end) == (("c",), (), None)
    assert estimate(endless).end is None


def test_nodes_that_are_out_for_other_causes_count_against_the_limit():
    broken = Node("a", 8, away="in repair")
    assert decide(situation([broken, "b", "c"])).take == ("b",)
    blocked = situation([broken, "b"], job("train", "b"), limit=1, deadline=HOUR)
    decision = decide(blocked)
    assert (decision.take, decision.closings, decision.wanted, decision.end) == ((), {}, set(), None)
    assert estimate_warnings(estimate(blocked)) == [
        "The deadline cannot be met for now: the limit is used up by a, out for other causes."
    ]


def test_a_limit_that_is_lowered_below_the_nodes_out_takes_no_more():
    assert decide(situation([out("a"), out("b"), "c"], limit=1, deadline=0)).take == ()


def test_a_gang_that_slips_onto_a_node_as_it_goes_out_keeps_its_other_nodes():
    assert decide(situation([out("a"), "b"], job("train", "ab"))).take == ()
    draining = situation([out("a"), "b"], job("train", "ab"), stops=[Stop("train", 0, ("a", "b"))])
    assert decide(draining).take == ("b",)


def test_a_reserved_node_goes_after_its_reservation_if_the_deadline_allows():
    decision = decide(situation([reserved("a", 600, 5 * HOUR)]))
    assert (decision.take, decision.turns, decision.wanted) == ((), {"a": 5 * HOUR}, set())
    assert wait_message(decision.waits["a"]) == "the reservation paper needs it until 1970-01-01 05:00 UTC"


def test_a_busy_node_goes_before_a_reservation_that_outlasts_the_deadline():
    assert decide(situation([reserved("a", 5 * HOUR, 2 * DAY)], job("train", "a"))).turns["a"] < 4.7 * HOUR


def test_the_preview_warns_if_a_reservation_leaves_no_time():
    covered = situation([reserved("a", -HOUR, 2 * DAY)])
    assert decide(covered).take == ()
    assert estimate_warnings(estimate(covered)) == ["The deadline leaves no time outside the reservation paper."]


def test_no_node_stands_closed_behind_one_that_a_person_holds():
    held = situation([out("a"), "b"], limit=1, deadline=2 * HOUR)
    assert set(decide(held).closings) == {"b"}
    assert decide(replace(held, by_hand=True)).closings == {}


def test_stopped_work_waits_for_finished_nodes_unless_the_maintenance_is_stuck():
    stops = [Stop("train", -5 * HOUR, ("a",))]
    assert decide(situation([done("a"), out("b"), "c"], limit=1, stops=stops)).barred == {"train"}
    assert decide(situation([out("a", -5 * HOUR), "c"], limit=1, stops=stops)).barred == set()
    assert decide(situation([done("a"), reserved("c", 0, HOUR)], stops=stops)).barred == set()


def test_the_stored_stops_do_not_grow_without_bound():
    stops = [Stop(f"job-{n}", n - DAY, ("a",)) for n in range(1000)]
    assert decide(situation([done("a"), "b"], stops=stops)).stops == tuple(stops[-OLDER_STOPS_KEPT:])


def test_slow_nodes_bring_the_other_turns_forward():
    def turn(*timings):
        return decide(situation("a", job("train", "a"), timings=timings)).turns["a"]

    assert turn(HOUR, HOUR, HOUR) < turn(600, 600, 600) - HOUR


def test_the_order_of_the_inputs_does_not_matter():
    rng = random.Random(1)
    names = [f"n{n:02}" for n in range(20)]
    work = [job(f"job-{n}", rng.sample(names, rng.randint(1, 3)), 2, saved=-rng.choice([0, 900])) for n in range(15)]
    first = situation(names, *work, limit=5, deadline=2 * HOUR)
    assert decide(first) == decide(replace(first, nodes=first.nodes[::-1], work=work[::-1]))


def test_the_estimate_names_the_jobs_and_prices_one_restart_after_a_checkpoint():
    plan = situation("abcd", job("train", "ab", saved=0), job("short", "c", ends_by=HOUR))
    expected = estimate(plan)
    assert [(each.work, each.fate) for each in expected.touched] == [("train", Fate.RESTARTS), ("short", Fate.ENDS)]
    assert expected.gpu_hours == pytest.approx(16 * 300 / HOUR)
    assert (expected.end, expected.touched[0].at) == (decide(plan).end, decide(plan).turns["a"])
    assert estimate_notes(expected)[1:4] == [
        "Waits for short to end.",
        "Restarts train if still running when the deadline requires it.",
        "Modelled: 1.3 GPU-hours lost or left idle, beyond the nodes' own time. "
        "Jobs that start later, or that wait for room, add to that.",
    ]


def test_a_job_that_is_stopping_for_another_cause_is_not_said_to_end():
    notes = estimate_notes(estimate(situation("a", job("train", "a", ends_by=-5, grace=30))))
    assert notes[1] == "Stopping already, and not counted if started again: train."


def test_the_estimate_allows_for_jobs_that_usually_end_before_their_turn():
    expected = estimate(situation("a", job("train", "a", saved=0, queue="vision")), {"vision": [12 * HOUR] * 9})
    assert expected.gpu_hours == pytest.approx(expected.gpu_hours_at_most / 10)


def test_the_estimate_does_not_count_on_an_end_that_leaves_the_node_busy():
    work = job("one", "a", 4, saved=0, queue="vision"), job("two", "a", 4, saved=0, queue="vision")
    expected = estimate(situation("a", *work), {"vision": [12 * HOUR] * 9})
    assert expected.gpu_hours == expected.gpu_hours_at_most


def test_runs_that_have_not_finished_count_as_long_ones():
    assert Survival([10], []).chance(5, 15) == pytest.approx(1 / 2)
    assert Survival([10], [5, 20, 20]).chance(5, 15) == pytest.approx(3 / 4)


def test_the_estimate_says_what_is_lost_if_a_job_never_saves():
    assert estimate(situation("a", job("train", "a"))).unsaved_gpu_hours == pytest.approx(8 * 33, rel=0.02)


def test_the_estimate_says_when_an_impossible_deadline_could_be_met():
    expected = estimate(situation("abcdef", deadline=HOUR / 2))
    assert estimate_warnings(expected) == [
        "The deadline cannot be met: at this limit the nodes need until 1970-01-01 01:06 UTC."
    ]
