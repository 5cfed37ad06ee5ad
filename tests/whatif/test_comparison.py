"""From a recorded period to its trace, its replays and its files, with no database."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.api import names
from controllers.scheduling.replay.comparison import compare
from controllers.scheduling.replay.export import files_of
from controllers.scheduling.replay.nodes import read_nodes
from controllers.scheduling.replay.queues import read_queues
from controllers.scheduling.replay.recorded import OPEN, Demand
from controllers.scheduling.replay.scenario import NodeChange, QuotaChange, Scenario, changed
from controllers.scheduling.replay.trace import read_jobs
from controllers.util.cells import escape, unescape
from tests.whatif.support import H100, job, node, trace

TWO_TEAMS = (job("first", 0, (0, 400), team="a", queue="a"), job("second", 100, (400, 600), team="b", queue="b"))
ONE_MORE = Scenario(nodes=(NodeChange(H100, 8, 1),))


def waits(outcome):
    return {each["team"]: each["meanWaitSeconds"] for each in outcome["teams"]}


def test_with_nothing_changed_the_replay_gives_what_was_recorded():
    found = compare(trace(*TWO_TEAMS), Scenario())
    assert found["unchanged"] == found["recorded"]
    assert (found["changed"], found["agreement"], found["notes"]) == (None, "close", [])
    recorded = found["recorded"]
    assert (waits(recorded), recorded["utilisationPercent"]) == ({"a": 0, "b": 300}, 60)
    assert [recorded["gpusInUse"][step] for step in (0, 71, 72)] == [8, 8, 0]
    assert [recorded["jobsWaiting"][step] for step in (11, 12, 47, 48)] == [0, 1, 1, 0]


def test_another_node_ends_the_wait_and_halves_the_utilisation():
    told = []
    found = compare(trace(*TWO_TEAMS), ONE_MORE, lambda _stage, part: told.append(part))["changed"]
    assert (waits(found), found["gpus"], found["utilisationPercent"]) == ({"a": 0, "b": 0}, 16, 30)
    assert told == sorted(told)
    assert told[-1] == 1


def test_a_guarantee_moves_the_wait_to_the_team_that_borrowed():
    found = compare(trace(*TWO_TEAMS), Scenario(queues=(QuotaChange("b", guaranteed=8),)))["changed"]
    assert (waits(found), found["preemptions"]) == ({"a": 200, "b": 0}, 1)


def test_a_limit_that_bars_a_job_counts_its_whole_wait_and_says_so():
    found = compare(trace(*TWO_TEAMS), Scenario(queues=(QuotaChange("b", limit=4),)))
    assert (waits(found["changed"]), found["changed"]["stillWaiting"]) == ({"a": 0, "b": 900}, 1)
    assert "1 job can never start" in found["notes"][0]


def test_first_free_ignores_priorities():
    recorded = trace(job("low", 0, (0, 100), (200, 600), team="a"), job("high", 100, (100, 200), team="b", priority=9))
    found = compare(recorded, Scenario("first-free"))
    assert found["unchanged"] == found["recorded"]
    assert waits(found["changed"]) == {"a": 0, "b": 300}


def test_a_replay_that_misses_the_record_says_so():
    assert compare(trace(job("slow", 0, (500, 600))), Scenario())["agreement"] == "poor"


def test_at_the_start_a_running_job_keeps_its_node_and_only_the_rest_of_a_wait_counts():
    jobs = job("old", -900, (200, 300), team="b"), job("running", -500, (-400, 200), team="a")
    recorded = trace(*jobs, job("over", -90, (-80, -70)), job("later", 1000, (1001, 1002)))
    assert [(each.name, each.submitted, each.seconds, each.running_on) for each in recorded.jobs] == [
        ("old", 0, 100, ()),
        ("running", 0, 200, ("a",)),
    ]
    found = compare(recorded, Scenario())
    assert waits(found["recorded"]) == waits(found["unchanged"]) == {"a": 0, "b": 200}


def test_a_running_job_whose_node_is_taken_away_waits_in_line():
    jobs = job("x", -5, (-5, 100)), job("y", -5, (-5, 100), on="b")
    found = compare(trace(*jobs, nodes=[node("a"), node("b")]), Scenario(nodes=(NodeChange(H100, 8, -1),)))
    assert (found["unchanged"]["meanWaitSeconds"], found["changed"]["meanWaitSeconds"]) == (0, 50)


def test_with_no_node_left_every_job_waits_to_the_end():
    found = compare(trace(*TWO_TEAMS), Scenario(nodes=(NodeChange(H100, 8, -1),)))["changed"]
    assert (waits(found), found["utilisationPercent"]) == ({"a": 1000, "b": 900}, 0)


def test_a_job_that_has_not_finished_is_given_an_estimate_and_one_that_was_cancelled_leaves_again():
    recorded = trace(
        job("done", 0, (0, 50)),
        job("running", 50, (50, OPEN)),
        job("cancelled", 100, left=400, team="b"),
        job("waiting", 900, team="c"),
    )
    assert [(each.seconds, each.cancelled) for each in recorded.jobs] == [
        (50, None),
        (1900, None),
        (50, 400),
        (50, None),
    ]
    assert "estimated for 3 jobs" in recorded.notes[0]
    found = compare(recorded, ONE_MORE)
    assert found["unchanged"] == found["recorded"]
    assert (waits(found["recorded"]), found["recorded"]["stillWaiting"]) == ({"b": 300, "c": 100, "team": 0}, 1)
    assert waits(found["changed"]) == {"b": 0, "c": 0, "team": 0}


@pytest.mark.parametrize(("checkpoints", "seconds"), [(True, 400), (False, 300)])
def test_a_preempted_run_counts_towards_the_duration_only_if_the_job_checkpoints(checkpoints, seconds):
    assert trace(job("j", 0, (0, 100), (200, 500), checkpoints=checkpoints)).jobs[0].seconds == seconds


def test_work_that_a_replay_cannot_run_is_left_out_of_both_sides_and_counted():
    nodes = [node("a"), node("t4", 0, pool="shared"), node("broken", up=False)]
    recorded = trace(
        job("whole", 0, (0, 10)),
        job("slice", 0, (0, 10), demand=Demand(1, 0)),
        job("share", 0, (0, 10), on="t4", demand=Demand(1, 1)),
        job("waiting-share", 0, demand=Demand(1, 1, selector=(("pool", "shared"),))),
        job("no-claim", 0, unfit=True),
        job("no-queue", 0, queue="misspelt"),
        nodes=nodes,
    )
    assert ([each.name for each in recorded.jobs], [each.name for each in recorded.nodes]) == (["whole"], ["a"])
    assert [note.partition(":")[0] for note in recorded.notes] == [
        "3 jobs left out",
        "2 jobs left out",
        "1 node left out",
    ]


@pytest.mark.parametrize(
    "wants", [{"model": "h100"}, {"gpu_memory": 50 * 10**9}, {"selector": (("pool", "training"),)}], ids=str
)
def test_a_job_stays_on_its_kind_of_node_and_may_use_more_of_that_kind(wants):
    demand = Demand(1, 8, **wants)
    nodes = [node("a", pool="training"), node("l", model="NVIDIA-L4", memory=24)]
    recorded = trace(job("x", 0, (0, 100), demand=demand), job("y", 0, (100, 200), demand=demand), nodes=nodes)
    found = compare(recorded, ONE_MORE)
    assert (found["unchanged"]["meanWaitSeconds"], found["changed"]["meanWaitSeconds"]) == (50, 0)


def test_a_job_that_ran_on_a_label_which_has_since_gone_may_run_anywhere():
    recorded = trace(job("x", 0, (0, 100), demand=Demand(1, 8, selector=(("pool", "gone"),))))
    assert compare(recorded, Scenario())["unchanged"]["meanWaitSeconds"] == 0


def test_added_nodes_fill_new_domains_as_large_as_the_old():
    recorded = trace(*TWO_TEAMS, nodes=[node("a"), node("added-1")])
    added = changed(recorded, Scenario(nodes=(NodeChange(H100, 8, 3),))).nodes[2:]
    assert [(each.name, each.domain[-1]) for each in added] == [("added-2", "1"), ("added-3", "1"), ("added-4", "2")]


def test_the_files_are_read_back_as_the_trace_and_no_name_becomes_a_formula_or_a_number(tmp_path):
    demand = Demand(2, 4, 1500, 4096, "H100", (("pool", "007"),), names.DOMAIN)
    recorded = trace(
        job('team/=cmd();@x,"y"', -9, (-5, 1.234), team="1e5", queue="total", priority=-3),
        job("'quoted", 1.234, team="mar-1", queue="007", demand=demand, left=77.777, foreign=True, preemptible=False),
        job("größe", 5, (6, 1500), checkpoints=True),
        nodes=[node("a", pool="007"), node("1e3", model="A 100 (x)"), node("n" * 70)],
        total={
            "guaranteed": 4,
            "limit": 8,
            "weight": 3,
            "max_priority": -1,
            "min_run_seconds": 60,
            "time_sharing": True,
        },
    )
    files = files_of(recorded)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert read_jobs(tmp_path / "jobs.csv") == recorded.jobs
    assert read_nodes(tmp_path / "nodes.csv") == recorded.nodes
    assert read_queues(tmp_path / "queues.csv") == recorded.queues
    first, second, _ = csv.DictReader(io.StringIO(files["jobs.csv"]))
    assert (first["job_id"], first["team"], first["priority"]) == ('team/=cmd();\'@x,"y"', "'1e5", "-3")
    assert (second["team"], second["queue"], second["recorded_wait"]) == ("'mar-1", "'007", "76.54")


@given(st.text("'=+-@; \"1e.a", max_size=8))
def test_any_text_survives_being_escaped_for_a_spreadsheet(text):
    assert unescape(escape(text)) == text
    assert not any(cell.lstrip(' "')[:1] in tuple("=+-@") for cell in escape(text).split(";"))
