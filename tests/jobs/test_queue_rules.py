"""Which queue work is in, and how long that lets it run, without a cluster."""

import pytest
from msgspec.structs import replace

from controllers.api import names
from controllers.api.gpuqueue import QueueSpec
from controllers.api.namespace_queues import in_namespace
from controllers.api.workload import TimeLimits
from controllers.groups import batch
from controllers.jobs import status as steps
from controllers.kube.objects import KubeObject, ObjectMeta
from controllers.scheduling.conversion import workload_info_of
from tests.groups import test_lifecycle as groups
from tests.groups.support import gated, ours
from tests.jobs.test_lifecycle import edited, plan, taken_down
from tests.scheduling.scene import Scene
from tests.support.builders import NOW, admitted, job, rack

HOUR = 3600
LIMITS = {"default_time_limit_seconds": HOUR, "max_time_limit_seconds": 4 * HOUR}


def namespace(queue):
    return KubeObject(ObjectMeta("team", labels={names.QUEUE: queue} if queue else {}))


@pytest.mark.parametrize(
    ("named", "label", "queue"),
    [("", "", "default"), ("default", "", "default"), ("", "red", "red"), ("default", "red", "red"), ("b", "red", "b")],
)
def test_work_that_names_no_queue_or_the_default_is_in_its_namespaces(named, label, queue):
    assert in_namespace(job(queue=named), namespace(label)).queue == queue


def test_a_new_label_moves_work_that_waits_and_none_that_runs_or_has_ended():
    waiting = in_namespace(job(activeDeadlineSeconds=5), namespace("red"))
    placed = admitted(waiting, "a")
    requeued = replace(placed, status=replace(taken_down(placed).status, nodes=()))
    failed = replace(requeued, status=plan(requeued, later=5).status)
    moved = [in_namespace(each, namespace("blue")).queue for each in (waiting, placed, requeued, failed)]
    assert moved == ["blue", "red", "blue", "red"]
    assert in_namespace(waiting, namespace("")).queue == "default"


def under(limits, workload, now=NOW):
    nodes = ("n0", "n1")[: workload.spec.workers]
    return replace(workload, status=steps.admitted(workload, nodes, "rack", now, time_limits=limits))


@pytest.mark.parametrize(
    ("own", "queue", "seconds"),
    [
        (None, {}, None),
        (None, LIMITS, HOUR),
        (None, {"max_time_limit_seconds": 60}, 60),
        (3 * HOUR, LIMITS, 3 * HOUR),
        (9 * HOUR, {"default_time_limit_seconds": HOUR}, 9 * HOUR),
    ],
)
def test_the_scheduler_counts_on_the_limit_at_which_the_controller_ends_the_job(own, queue, seconds):
    spec = QueueSpec(**queue)
    waiting = job(activeDeadlineSeconds=own)
    placed = under(spec.time_limits, waiting)
    edited_since = {"default": QueueSpec(max_time_limit_seconds=1)}
    assert workload_info_of(waiting, NOW, queues={"default": spec}).deadline == seconds
    assert workload_info_of(placed, NOW + 9, queues=edited_since).deadline == seconds
    if seconds:
        assert NOW + seconds in plan(placed).wake_at
        assert plan(placed, later=seconds).status.attempt.reason == "DeadlineExceeded"


def test_a_running_job_can_be_given_more_time_but_not_more_than_its_queue_allowed():
    longer = edited(under(QueueSpec(**LIMITS).time_limits, job()), active_deadline_seconds=9 * HOUR)
    longer = replace(longer, status=steps.running(longer.status, NOW))
    assert not plan(longer, later=4 * HOUR - 1).status.finished
    assert plan(longer, later=4 * HOUR).status.message == "the queue default's time limit of 4h has passed"


def test_a_queues_limit_does_not_run_while_a_job_waits_and_begins_afresh_with_each_attempt():
    limits = TimeLimits(HOUR)
    lost = taken_down(under(limits, job()))
    assert not plan(lost, later=2 * HOUR).status.finished
    assert workload_info_of(under(limits, lost, NOW + 2 * HOUR), NOW).expires == NOW + 3 * HOUR


def test_a_job_over_the_maximum_says_so_and_holds_up_no_job_of_its_shape():
    scene = Scene(rack("a", 2), default=LIMITS)
    asked = (job(name, activeDeadlineSeconds=hours * HOUR) for name, hours in (("a", 5), ("b", 4)))
    assert scene.decide(*(workload_info_of(each, NOW, queues=scene.state.queues) for each in asked)) == {
        "team/a": "its time limit of 5h is above the queue default's maximum, 4h",
        "team/b": ("a1",),
    }


def running_under(limits, source):
    group = groups.running(source)
    return replace(group, status=replace(group.status, attempts=(replace(group.status.attempt, time_limits=limits),)))


def test_a_batch_job_is_made_to_fail_at_its_queues_limit_and_left_to_kubernetes_at_its_own():
    members = [groups.member(0), groups.member(1)]
    source = groups.seen(released=members, job=groups.job())
    group, step = groups.settle(running_under(TimeLimits(60), source), source, NOW + 59)
    assert (step.job_patch, step.wake_at[-1]) == (None, NOW + 60)
    why = "the queue default's time limit of 1m has passed"
    assert groups.settle(group, source, NOW + 60)[1].job_patch == batch.time_out(source.job, why)

    for own, patched in ((100, False), (500, True)):  # an edit of the Job's own limit counts, up to the maximum
        source = groups.seen(released=members, job=groups.job(activeDeadlineSeconds=own))
        _, step = groups.settle(
            replace(group, status=running_under(TimeLimits(60, 200), source).status), source, NOW + 200
        )
        assert bool(step.job_patch) is patched


@pytest.mark.parametrize(("limits", "ends"), [(None, None), (TimeLimits(60, 200), NOW + 200)])
def test_a_batch_jobs_limit_that_no_timestamp_holds_leaves_only_its_queues(limits, ends):
    source = groups.seen(released=[groups.member(0), groups.member(1)], job=groups.job(activeDeadlineSeconds=2**63 - 1))
    group = running_under(limits, source)
    assert (group.spec.active_deadline_seconds, workload_info_of(group, NOW).expires) == (2**63 - 1, ends)


def test_gated_pods_are_deleted_at_their_limit_and_their_successors_join_the_back_of_the_line():
    asked = [gated(f"w{n}", {**ours(2), names.TIME_LIMIT: "2m"}, owner=groups.OWNER) for n in range(2)]
    group = running_under(TimeLimits(60), groups.seen(asked))
    running = groups.seen(released=[groups.member(0), groups.member(1)])
    assert not groups.settle(group, running, NOW + 119)[1].delete
    group, step = groups.settle(group, running, NOW + 120)
    assert (len(step.delete), group.status.attempt.message) == (2, "its time limit of 2m has passed")
    assert workload_info_of(group, NOW + 130).created == NOW + 120


@pytest.mark.parametrize("text", ["soon", "0", "-5m", "20y", "1M"])
def test_a_time_limit_that_cannot_be_read_keeps_pods_waiting_and_is_named(text):
    wanted = groups.seen([gated("p", annotations={names.TIME_LIMIT: text})]).wanted
    assert wanted.spec.incomplete.startswith(f"{names.TIME_LIMIT}: {text!r}")
