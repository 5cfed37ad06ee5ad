import pytest
from msgspec.structs import replace

from controllers.api.arrays import ArrayStatus
from controllers.api.gpugroup import GpuGroup, GroupSpec
from controllers.api.workload import HELD, HoldReason, WorkloadCondition
from controllers.failures.wording import describe_cause
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.kube.clock import format_timestamp
from dashboard.notifications.job_events import MISSING_SECONDS, STALL_SECONDS, events_of, next_look
from tests.history.arrays import as_copy
from tests.notifications.support import LOG_LINE, ended, failed, owned, restarted, stalled
from tests.support import builders
from tests.support.builders import NOW, admitted


def kinds(job, now=NOW, since=NOW, **options):
    return [event.kind for event in events_of(job, now, since, **options)]


def test_a_failure_has_its_cause_with_and_without_the_log_and_a_link_to_that_very_job():
    job = failed()
    [event] = events_of(job, NOW, NOW)
    assert (event.title, event.owner, event.path) == ("team/train failed", "ada", "/jobs/team/train/?uid=uid-train")
    assert event.cause == describe_cause(job.status.attempt, with_log_text=False)
    assert (LOG_LINE in event.cause, LOG_LINE in event.cause_with_log) == (False, True)


@pytest.mark.parametrize(
    ("reason", "cause", "expected"),
    [
        (EndReason.SUCCEEDED, "", ["succeeded"]),
        (EndReason.PREEMPTED, "", ["preempted"]),
        (EndReason.WORKER_LOST, "Preemption", ["preempted"]),
        (EndReason.NODE_LOST, "Hardware", ["restarted"]),
        (EndReason.HUNG, "Unknown", ["restarted"]),
        (EndReason.DEADLINE, "Configuration", ["failed"]),
        (EndReason.SPEC_CHANGED, "", []),
        (EndReason.SUSPENDED, "", []),
    ],
)
def test_each_end_of_an_attempt_is_at_most_one_event(reason, cause, expected):
    assert kinds(ended(owned(), AttemptEnd(reason, "why"), cause=cause)) == expected


def test_an_event_keeps_its_key_as_the_job_goes_on():
    first = ended(owned(maxRestarts=1))
    last = ended(admitted(first, "a2"), at=NOW + 60)
    assert kinds(last) == ["restarted", "failed"]
    assert events_of(last, NOW + 60, NOW)[0] == events_of(first, NOW, NOW)[0]
    assert kinds(last, since=NOW + 1) == ["failed"]


def test_a_last_attempt_that_awaits_a_hardware_fault_is_no_event_yet():
    job = owned(maxRestarts=0)
    assert kinds(replace(job, status=replace(job.status, attempts=ended(job).status.attempts))) == []


def test_a_job_that_fails_between_attempts_is_not_given_the_cause_of_the_last():
    late = AttemptEnd(EndReason.DEADLINE, "its deadline of 5 s has passed")
    assert events_of(ended(ended(owned()), late), NOW, NOW)[-1].cause == late.message


def test_a_stall_is_an_event_once_it_has_lasted_unless_the_job_will_soon_restart():
    assert kinds(stalled(owned()), NOW + STALL_SECONDS - 1) == []
    assert kinds(stalled(owned()), NOW + STALL_SECONDS) == ["stalled"]
    assert kinds(stalled(owned(hangSeconds=7200)), NOW + STALL_SECONDS) == ["stalled"]
    assert kinds(stalled(owned(hangSeconds=600)), NOW + STALL_SECONDS) == []


def test_only_a_gpujob_that_had_not_finished_is_cancelled_by_its_deletion():
    job = restarted(owned())
    assert kinds(job, deleted=True) == ["restarted", "cancelled"]
    assert kinds(failed(), deleted=True) == ["failed"]
    assert kinds(GpuGroup(metadata=job.metadata, status=job.status), deleted=True) == ["restarted"]


def test_bare_pods_are_not_said_to_be_tried_again():
    job = ended(owned(), AttemptEnd(EndReason.NODE_LOST, "a1 is Dead"))
    assert kinds(GpuGroup(metadata=job.metadata, status=job.status, spec=GroupSpec(requeueable=False))) == []


def test_an_array_is_reported_once_each_time_that_it_ends_and_its_copies_never():
    def array(retry):
        job = builders.job("sweep", array={"count": 2, "retry": retry})
        status = replace(failed().status, attempts=(), epoch=0, array=ArrayStatus(failed="0", retry=retry))
        return replace(job, status=status)

    [first], [second] = (events_of(array(retry), NOW, NOW) for retry in (0, 1))
    assert (first.title, first.key == second.key) == ("team/sweep failed", False)
    assert kinds(as_copy(failed(), array(0), 0)) == kinds(as_copy(owned(), array(0), 1), deleted=True) == []


def held(reason):
    job = builders.job(after=["prepare"])
    condition = WorkloadCondition(HELD, "True", reason, "about prepare", format_timestamp(NOW))
    return replace(job, status=replace(job.status, conditions=(condition,)))


def test_a_failed_dependency_is_reported_at_once_and_a_missing_one_only_if_it_stays_away():
    broken, missing = held(HoldReason.FAILED), held(HoldReason.MISSING)
    assert (len(events_of(broken, NOW, NOW)), next_look(broken, NOW)) == (1, None)
    assert (events_of(missing, NOW + 59, NOW), next_look(missing, NOW + 59)) == ([], NOW + 60)
    assert (len(events_of(missing, NOW + 60, NOW)), next_look(missing, NOW + 60)) == (1, None)


@pytest.mark.parametrize("reason", [each for each in HoldReason if each is not HoldReason.SUSPENDED])
def test_a_dependency_is_reported_unless_it_is_only_unfinished(reason):
    events = events_of(held(reason), NOW + MISSING_SECONDS, NOW)
    told = [("failed", "team/train cannot start", "about prepare")]
    assert [(each.kind, each.title, each.cause) for each in events] == ([] if reason is HoldReason.WAITING else told)
