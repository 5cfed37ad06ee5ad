from msgspec.structs import replace

from controllers.actions.job_reports import facts_of
from controllers.cli.why import lines
from controllers.jobs import status as steps
from controllers.jobs.stalls import with_stall_condition
from controllers.jobs.summary import summarize
from controllers.kube.clock import format_timestamp
from controllers.training.reports import AttemptReports, ProgressReport, ReceivedReport
from tests.support.builders import NOW, running

JOB = running("n0", "n1", "n2")


def run(idle):
    """As heard at 100 s. Workers 0 and 2 wait for worker 1."""
    reports = [ProgressReport(n, 3, n, idle, step_seconds=1, waiting=n != 1) for n in range(3)]
    return AttemptReports("uid", 1, 3, 0, 100, {each.rank: ReceivedReport(each, 100) for each in reports})


def stalled():
    return replace(JOB, status=with_stall_condition(JOB.status, run(idle=40), NOW, 100))


def test_a_gang_with_no_hang_seconds_that_stalls_says_so_and_names_the_culprit():
    told = dict(lines(facts_of(stalled()), NOW))
    assert told["State"] == "Running, Stalled"
    assert told["Why"].startswith("stalled on rack; worker 1 on n1 stopped it: ")
    assert told["Progress"].startswith("none for 40 s")
    assert summarize(stalled()).stalled_since == format_timestamp(NOW - 40)


def test_a_stall_is_written_once_and_outlasts_the_job_controllers_own_steps():
    status = stalled().status
    assert with_stall_condition(status, run(idle=45), NOW + 5.3, 100) == status == steps.running(status, NOW)


def test_it_is_gone_with_progress_with_silence_and_with_the_attempt():
    status = stalled().status
    assert (
        with_stall_condition(status, run(idle=1), NOW, 100)
        == with_stall_condition(status, run(idle=40), NOW, 200)
        == JOB.status
    )
    assert with_stall_condition(status, None, NOW, 100) == JOB.status
    assert not steps.stall_of(steps.ended(stalled(), steps.AttemptEnd(steps.EndReason.PREEMPTED, "preempted"), NOW))
