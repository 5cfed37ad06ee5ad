"""Suspension and dependencies, as decisions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from controllers.actions.job_states import JobState, state_of
from controllers.api.gpujob import ArraySpec
from controllers.api.workload import HoldReason, Preemption, Victim
from controllers.config import Config
from controllers.jobs.dependencies import obstacle
from controllers.jobs.lifecycle import ObservedJob, decide
from controllers.jobs.status import AttemptEnd, EndReason, ended
from controllers.kube.clock import parse_timestamp
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.scheduling.conversion import workload_info_of
from tests.jobs.test_lifecycle import edited, exited
from tests.support.builders import NOW, admitted, job, running, worker


def plan(subject, pods=(), *, later=0, beside=()):
    find = {each.name: each for each in beside}.get
    return decide(subject, ObservedJob(pods, (), lambda _: Liveness.UP, find=find), NOW + later, Config())


def settled(subject, pods=(), **how):
    for _ in range(4):
        subject = replace(subject, status=plan(subject, pods, **how).status)
    assert plan(subject, pods, **how).status == subject.status
    return subject


def finished(name, reason=EndReason.SUCCEEDED):
    return replace(made := job(name), status=ended(made, AttemptEnd(reason, "it ended"), NOW))


def test_suspension_is_stored_before_any_worker_is_stopped_and_costs_nothing():
    gang = edited(running("a", "b", maxRestarts=0), suspend=True)
    pods = [worker(gang, 0), worker(gang, 1)]
    assert plan(gang, pods).delete == []
    gang = settled(gang, pods)
    status = gang.status
    assert (status.phase, status.restarts, status.avoid_nodes, status.retry_at) == ("Pending", 0, {}, None)
    assert (status.attempt.reason, status.attempt.cause, status.attempt.suspect) == ("Suspended", None, None)
    assert (status.message, plan(gang, pods).delete) == ("it is suspended, and its workers are stopping", pods)


@pytest.mark.parametrize(("phase", "code"), [("Succeeded", 0), ("Failed", 143)])
def test_how_a_worker_exits_once_it_is_suspended_means_nothing(phase, code):
    gang = settled(edited(gang := running("a", maxRestarts=0), suspend=True), [worker(gang, 0)])
    gang = settled(gang, [worker(gang, 0, phase, deleted=NOW, containerStatuses=exited(code))])
    assert (state_of(gang), gang.status.nodes, gang.queued) == (JobState.SUSPENDED, (), False)
    assert settled(edited(gang, suspend=False)).queued


def test_a_job_that_had_finished_before_it_was_suspended_succeeds():
    gang = edited(running("a"), suspend=True)
    assert plan(gang, [worker(gang, 0, "Succeeded")]).status.phase == "Succeeded"


def test_a_preemptor_that_is_suspended_lets_its_victims_be():
    gang = admitted(job(suspend=True), "a")
    gang = replace(gang, status=replace(gang.status, preemption=Preemption((Victim("team/low"),))))
    assert (plan(gang).status.preemption, plan(gang).create) == (None, [])


def test_a_resumed_job_is_queued_only_once_its_old_workers_have_stopped():
    gang = running("a")
    stopping = [worker(gang, 0, deleted=NOW)]
    gang = settled(edited(settled(edited(gang, suspend=True), [worker(gang, 0)]), suspend=False), stopping)
    assert (gang.queued, settled(gang).queued) == (False, True)


def test_suspension_does_not_cut_a_back_off_short():
    gang = admitted(job(), "a")
    gang = replace(gang, status=ended(gang, AttemptEnd(EndReason.START_TIMEOUT, "no image"), NOW))
    resumed = settled(edited(settled(edited(gang, suspend=True)), suspend=False))
    assert workload_info_of(resumed, NOW + 1).paused


def test_the_deadline_stands_still_while_a_job_is_suspended():
    gang = running("a", activeDeadlineSeconds=100)
    gang = settled(edited(gang, suspend=True), [worker(gang, 0)], later=40)
    gang = settled(edited(settled(gang, later=1000), suspend=False), later=1040)
    assert workload_info_of(gang, NOW + 1040).deadline == 60
    assert [plan(gang, later=later).status.phase for later in (1099, 1100)] == ["Pending", "Failed"]


def test_a_job_takes_its_place_in_line_from_when_it_is_released():
    held = settled(job(suspend=True))
    assert not edited(held, suspend=False).queued  # until its status has caught up
    assert workload_info_of(settled(edited(held, suspend=False), later=500), NOW + 600).created == NOW + 500


def test_a_dependency_stays_met_after_it_is_deleted():
    waiter = settled(job(after=["a", "b"]), beside=[finished("a"), job("b")])
    assert (state_of(waiter), waiter.status.message) == (JobState.HELD, "it waits for b to succeed")
    assert not waiter.queued
    assert settled(waiter, beside=[finished("b")]).queued


def test_a_job_whose_dependency_has_failed_says_so_and_starts_once_that_has_been_run_again():
    waiter = settled(job(after=["a"]), beside=[job("a")])
    waiter = settled(waiter, beside=[finished("a", EndReason.DEADLINE)], later=7)
    held = waiter.status.condition("Held")
    assert (held.reason, held.message) == ("DependencyFailed", "it waits for a, which has failed")
    assert parse_timestamp(held.last_transition_time) == NOW + 7
    assert waiter.status.explanation.remedy == "delete a and submit it again, or remove it from `after`"
    array = edited(finished("a", EndReason.DEADLINE), array=ArraySpec(2))
    assert settled(waiter, beside=[array]).status.explanation.remedy == "retry a, or remove it from `after`"
    assert settled(waiter, beside=[finished("a")]).queued
    assert settled(edited(waiter, after=())).queued


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ({}, "it waits for a, which does not exist"),
        ({"a": ["b"]}, "it waits for a, which waits for b, which does not exist"),
        ({"a": ["gone", "train"]}, "its dependencies form a cycle: train waits for a, which waits for train"),
        ({"a": ["b"], "b": ["a"]}, "it waits for a to succeed"),
        (
            {"a": ["j0"], **{f"j{n}": [f"j{n + 1}"] for n in range(50)}},
            "it waits for a, which waits through 50 others for j50, which does not exist",
        ),
    ],
)
def test_the_status_names_the_job_that_is_in_the_way(graph, message):
    beside = [job(name, after=after) for name, after in graph.items()]
    assert settled(job(after=["a"]), beside=beside).status.message == message


@given(st.dictionaries(st.sampled_from("abcde"), st.lists(st.sampled_from("abcdef"), max_size=3), min_size=1))
def test_a_cycle_is_named_exactly_when_a_job_waits_for_itself(graph):
    jobs = {name: job(name, after=after) for name, after in graph.items()}
    for name, each in jobs.items():
        reached = set(graph[name])
        for _ in graph:
            reached |= {further for one in reached for further in graph.get(one, ())}
        found = obstacle(each, jobs.get)
        expected = HoldReason.CYCLE if name in reached else HoldReason.MISSING if reached - graph.keys() else None
        assert (found and found.reason) == expected
        chain = found.chain if found else ()
        assert all(second in graph[first] for first, second in zip((name, *chain), chain, strict=False))


def test_a_dependency_that_is_added_after_the_start_stops_nothing():
    gang = edited(running("a"), after=("late",))
    assert settled(gang, [worker(gang, 0)]).status.phase == "Running"
