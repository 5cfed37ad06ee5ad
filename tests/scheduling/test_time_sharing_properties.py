"""Random histories under time-sharing, checked from the attempts alone."""

from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controllers.api.gpuqueue import QueueSpec
from controllers.scheduling.replay.nodes import ListedNode
from controllers.scheduling.replay.run import replay
from controllers.scheduling.replay.trace import TraceJob
from controllers.training.last_checkpoint import FRESH_SECONDS
from tests.scheduling.alike import ALIKE, HOUR, alike_jobs
from tests.support.builders import gang

NODES = [ListedNode(name, 8, "", 0, 0, "") for name in "ab"]
TURN, EVERY, RESTART = 2 * HOUR, 1800, 300
QUEUES = {
    "shares": QueueSpec(min_run_seconds=TURN, time_sharing=True),
    "limited": QueueSpec(limit=8, min_run_seconds=TURN, time_sharing=True),
    "plain": QueueSpec(),
}
shapes = st.tuples(
    st.sampled_from([(1, 1), (1, 4), (1, 8), (1, 8), (2, 8), (2, 2)]),
    st.integers(0, 30 * HOUR),
    st.sampled_from([600, HOUR, 9 * HOUR, 60 * HOUR]),
    st.sampled_from(["shares", "shares", "shares", "limited", "plain"]),
    st.sampled_from([True, True, True, False]),
)


@settings(max_examples=40)
@given(st.lists(shapes, min_size=5, max_size=12))
def test_every_job_finishes_and_gives_way_only_at_a_checkpoint_after_its_minimum_run_time(drawn):
    jobs = [
        TraceJob(str(n), gang(*size), at, seconds, queue, checkpoints=saves)
        for n, (size, at, seconds, queue, saves) in enumerate(drawn)
    ]
    result = replay(NODES, jobs, queues=QUEUES, checkpoint_seconds=EVERY)
    assert len(result.placed) + len(result.never_fit) == len(jobs)
    for placed in result.placed:
        job = placed.job
        *stopped, last = (run for run in result.runs if run.job is job)
        assert not last.preempted
        assert placed.wait == pytest.approx(last.end - job.submitted - job.seconds, abs=1e-3)
        assert placed.lost <= len(stopped) * (RESTART + FRESH_SECONDS) + 1e-3
        assert not stopped or (job.checkpoints and job.queue != "plain")
        for run in stopped:
            assert run.end - run.start >= TURN - 1e-3
            assert (run.end - run.start + 1e-3) % EVERY <= FRESH_SECONDS + 1
    for now in {run.start for run in result.runs}:
        running = [run.job for run in result.runs if run.start <= now < run.end]
        assert sum(job.gang.gpus for job in running) <= 16
        assert sum(job.gang.gpus for job in running if job.queue == "limited") <= 8


def test_a_short_job_does_not_wait_for_a_week_and_the_long_one_pays_with_its_turn_and_a_restart():
    jobs = [TraceJob("week", gang(2, 8), 0, 168 * HOUR), TraceJob("short", gang(1, 8), HOUR, 1000)]
    assert [each.wait for each in replay(NODES, jobs).placed] == [0, 167 * HOUR]
    result = replay(NODES, jobs, "time-sharing")
    assert [each.wait for each in result.placed] == [1000 + RESTART, HOUR]
    assert result.figures()["preemptions"] == 1


def test_an_endless_stream_of_short_jobs_cannot_starve_a_long_one():
    stream = [TraceJob(f"short-{n}", gang(2, 8), (3 + n) * HOUR, HOUR) for n in range(300)]
    long = replay(NODES, [TraceJob("long", gang(2, 8), 0, 20 * HOUR), *stream], "time-sharing").placed[0]
    assert 120 * HOUR <= long.wait < 123 * HOUR


def test_jobs_that_never_end_do_not_take_turns_for_ever():
    result = replay(NODES, [TraceJob(name, gang(2, 8)) for name in "xy"], "time-sharing")
    assert [run.job.name for run in result.runs] == ["x"]


@pytest.mark.parametrize("case", ALIKE)
def test_jobs_that_are_alike_wait_hardly_longer_than_in_order_of_arrival(case):
    jobs = alike_jobs(16, *ALIKE[case], jobs_a_gpu=10, seed=1)
    shared, naive = (fmean(each.wait for each in replay(NODES, jobs, p).placed) for p in ("time-sharing", "first-free"))
    assert 0 < shared <= 1.1 * naive
