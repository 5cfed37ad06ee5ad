"""How the first failure and its cause reach a workload's status, and who is shown them."""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from controllers.actions.job_reports import facts_of
from controllers.api.faultlog import Fault
from controllers.api.signals import SignalKind
from controllers.api.workload import CauseKind
from controllers.cli import why
from controllers.config import Config
from controllers.failures.log_summary import summarize_log
from controllers.failures.readings import READ_SECONDS, Readings
from controllers.failures.wording import TITLES, describe_cause
from controllers.groups import lifecycle as groups
from controllers.jobs.lifecycle import ObservedJob, decide
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.kube.clock import format_timestamp
from controllers.kube.objects import PodStatus
from controllers.nodes.liveness.heartbeat import Liveness
from dashboard.auth.redaction import redact_job_row
from dashboard.jobs.rows import job_row
from tests.failures.support import LOST, MISSING, recorded, stamped, traceback
from tests.groups import test_lifecycle as a_group
from tests.support.builders import NOW, admitted, job, running, worker

WAITING = Config(failure_wait=5, signal_wait=0)
OFF_BUS = Fault(SignalKind.OFF_BUS, format_timestamp(NOW), format_timestamp(NOW), code=79)
SECTION = {0: traceback(LOST), 1: traceback(LOST), 2: traceback(MISSING)}


def exited(code=1, **more):
    return {"containerStatuses": [{"name": "worker", "state": {"terminated": {"exitCode": code, **more}}}]}


def identified(pods):
    return [replace(pod, metadata=replace(pod.metadata, uid=str(rank))) for rank, pod in enumerate(pods)]


def reading(logs, complete=True):
    summaries = {str(rank): summarize_log(stamped((0, text))) for rank, text in logs.items()}
    return lambda _pods: Readings(summaries, lambda _: 0.0, NOW, complete)


def step(gang, logs=SECTION, *, still_running=(), later=0, fault_on=None, complete=True, hang=None, config=WAITING):
    pods = [worker(gang, n) if n in still_running else worker(gang, n, "Failed", **exited()) for n in range(3)]
    observed = ObservedJob(
        identified(pods),
        (),
        lambda _: Liveness.UP,
        hang=lambda _: hang,
        fault=lambda *_: fault_on and (fault_on, OFF_BUS),
        read_logs=reading(logs, complete),
    )
    plan = decide(gang, observed, NOW + later, config)
    return replace(gang, status=plan.status), plan


def failed(logs=SECTION, restarts=0, **more):
    return step(running("a", "b", "c", maxRestarts=restarts), logs, **more)[0]


def test_the_gang_is_left_alone_until_the_worker_that_failed_first_has_said_why():
    gang = running("a", "b", "c")
    same, plan = step(gang, {**SECTION, 2: "step 1"}, still_running=[2], later=1.5)
    assert (same, plan.delete, plan.wake_at) == (gang, [], [NOW + 2])

    attempt = step(gang, later=2)[0].status.attempt
    assert attempt.message == f"worker 2 on c exited with code 1: {MISSING}"
    assert (attempt.culprit.worker, attempt.culprit.node, attempt.suspect) == (2, "c", None)
    assert (attempt.cause.kind, attempt.cause.excerpt) == ("Code", traceback(MISSING))
    assert [each.text for each in attempt.cause.evidence] == [
        "its log ends with an error of its own",
        "no other worker failed for a reason of its own",
        "workers 0 and 1 only lost a peer or stopped when told to",
        "its machine, c, has reported no hardware fault that explains it",
    ]


@pytest.mark.parametrize(("config", "later"), [(WAITING, 5), (Config(), 0)])
def test_after_the_wait_the_gang_restarts_and_nobody_is_blamed(config, later):
    attempt = failed({**SECTION, 2: "step 1"}, 1, still_running=[2], later=later, config=config).status.attempt
    assert (attempt.reason, attempt.culprit, attempt.cause.kind) == ("WorkerFailed", None, "Unknown")
    assert attempt.message == "2 workers lost a peer or stopped when told to, and which worker failed first is unknown"


def test_a_culprit_that_has_not_exited_is_named_too():
    attempt = failed(still_running=[2], later=5).status.attempt
    assert attempt.message == f"worker 2 on c failed, and had not yet exited: {MISSING}"


def test_the_message_names_the_signal_that_torchruns_exit_code_hides():
    log = "\n".join(line.partition(" ")[2] for line in recorded("kill-1").splitlines())
    attempt = failed({**SECTION, 2: log}).status.attempt
    assert attempt.message == "worker 2 on c exited with code 1 after rank 2 was killed by SIGKILL"


def test_logs_that_never_come_delay_a_restart_by_a_few_seconds():
    for later, reason in ((READ_SECONDS - 0.1, ""), (READ_SECONDS, "WorkerFailed")):
        assert failed({}, 1, complete=False, later=later, config=Config()).status.attempt.reason == reason


def test_termination_messages_stand_in_for_logs_that_cannot_be_read():
    gang = running("a", "b", "c")
    pods = [worker(gang, rank, "Failed", **exited(message=text)) for rank, text in SECTION.items()]
    assert decide(gang, ObservedJob(pods, (), lambda _: Liveness.UP), NOW, Config()).status.attempt.culprit.worker == 2


def test_a_worker_that_has_not_started_is_no_rival_for_the_first_failure():
    gang = running("a", "b")
    pods = identified([worker(gang, 0, "Failed", **exited(3)), worker(gang, 1, "Pending")])
    observed = ObservedJob(pods, (), lambda _: Liveness.UP, read_logs=reading({0: "starting"}))
    assert decide(gang, observed, NOW, Config()).status.attempt.culprit.worker == 0


def test_workers_that_all_fail_alike_give_the_error_and_no_culprit():
    attempt = failed(dict.fromkeys(range(3), traceback("ModuleNotFoundError: No module named 'x'"))).status.attempt
    assert (attempt.culprit, attempt.cause.kind) == (None, "Image")
    assert attempt.message.startswith("workers 0, 1 and 2 failed, and which was first is unknown: ModuleNotFound")


def test_the_rank_that_notices_a_wrong_collective_is_not_blamed_for_it():
    abort = "  what():  [enforce fail at gloo/transport/tcp/pair.cc:456] op.preamble.length <= op.nbytes. 200 vs 4."
    attempt = failed({**SECTION, 2: abort}).status.attempt
    assert (attempt.culprit, attempt.cause.kind, attempt.last_line) == (None, "Code", abort.strip())
    assert attempt.summary == "its ranks called different collectives, and which was wrong is unknown"


def test_a_crash_that_makes_the_others_time_out_is_no_hang():
    hang = AttemptEnd(EndReason.HUNG, "it hung")
    assert failed(hang=hang).status.attempt.reason == "WorkerFailed"
    assert failed(dict.fromkeys(range(3), traceback(LOST)), hang=hang).status.attempt.reason == "Hung"


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("error", "fault_on", "kind", "culprit", "suspect"),
    [
        (MISSING, "c", "Hardware", 2, "c"),
        (MISSING, "a", "Hardware", None, None),
        ("MemoryError", "a", "HostMemory", 2, None),
    ],
)
def test_a_hardware_fault_is_joined_with_the_cause_whenever_it_comes(late, error, fault_on, kind, culprit, suspect):
    gang = failed({**SECTION, 2: traceback(error)}, 1, fault_on=None if late else fault_on)
    attempt = step(gang, fault_on=fault_on)[0].status.attempt
    assert (attempt.reason, attempt.cause.kind, attempt.cause.excerpt) == ("NodeLost", kind, traceback(error))
    assert (attempt.culprit and attempt.culprit.worker, attempt.suspect and attempt.suspect.node) == (culprit, suspect)
    [reported] = [each.text for each in attempt.cause.evidence if each.source == "Node"]
    assert reported.startswith(f"the machine {fault_on} reported that a GPU fell off the bus (Xid 79)")


def test_a_fault_that_is_reported_after_the_job_has_failed_changes_its_cause_once():
    amended, _ = step(failed(), fault_on="c")
    assert (amended.status.phase, amended.status.attempt.cause.kind) == ("Failed", "Hardware")
    assert step(amended, fault_on="c")[0] == amended


def waiting_for(reason):
    return {"phase": "Pending", "containerStatuses": [{"name": "worker", "state": {"waiting": {"reason": reason}}}]}


def disrupted(reason, /, **status):
    return {
        "phase": "Failed",
        "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": reason}],
        **status,
    }


@pytest.mark.parametrize(
    ("pod", "liveness", "kind"),
    [
        ({"phase": "Succeeded"}, Liveness.UP, None),
        (waiting_for("ImagePullBackOff"), Liveness.UP, "Image"),
        (waiting_for("CreateContainerConfigError"), Liveness.UP, "Configuration"),
        (waiting_for("ContainerCreating"), Liveness.UP, "Unknown"),
        (disrupted("PreemptionByScheduler"), Liveness.UP, "Preemption"),
        (
            disrupted("TerminationByKubelet", reason="Evicted", message="low on resource: memory."),
            Liveness.UP,
            "HostMemory",
        ),
        ({"deleted": NOW}, Liveness.UP, "Unknown"),
        ({}, Liveness.DEAD, "Hardware"),
        ({}, None, "Unknown"),
        (
            {"phase": "Failed", **exited(128, reason="StartError", message='exec: "pyton": not found')},
            Liveness.UP,
            "Image",
        ),
    ],
)
def test_every_ended_attempt_has_a_kind_of_cause(pod, liveness, kind):
    lone = admitted(job(), "a")
    observed = ObservedJob([worker(lone, 0, **pod)], (), lambda _: liveness)
    attempt = decide(lone, observed, NOW + 3600, Config()).status.attempt
    assert (bool(attempt.ended_at), attempt.cause and attempt.cause.kind) == (True, kind)


@pytest.mark.parametrize("fault_on", [None, "c"])
def test_only_those_who_may_read_logs_are_shown_the_error(fault_on):
    gang = failed(restarts=1, fault_on=fault_on)
    row, attempt = msgspec.json.encode(job_row(gang)), gang.status.attempt
    assert json.loads(row)["attempts"][0]["cause"]["excerpt"] == traceback(MISSING)
    assert describe_cause(attempt, with_log_text=True).endswith(f"worker 2 on c exited with code 1: {MISSING}")
    public = redact_job_row(row).decode() + describe_cause(attempt, with_log_text=False) + repr(attempt.public)
    assert ("FileNotFound" in public, "train.py" in public, "only lost a peer" in public) == (False, False, True)


def test_gpuctl_why_gives_a_failed_jobs_cause_culprit_evidence_and_error():
    lines = list(why.lines(facts_of(failed()), NOW))
    assert lines[3:6] == [
        ("Cause", "The job's code failed"),
        ("Culprit", "worker 2 on c"),
        ("Evidence", "its log ends with an error of its own"),
    ]
    assert (" ", MISSING) in lines
    restarting = dict(why.lines(facts_of(failed(restarts=1)), NOW))
    assert restarting["Epoch 1"] == f"The job's code failed: worker 2 on c exited with code 1: {MISSING}"


def test_the_pages_have_the_same_title_for_every_kind():
    script = (Path(__file__).parents[2] / "static/js/failures/cause.js").read_text().splitlines()
    for kind in CauseKind:
        assert any(line.startswith(f"  {kind}: [") and line.endswith(f'"{TITLES[kind]}"],') for line in script)


@pytest.mark.parametrize("of_a_job", [False, True])
def test_other_queued_work_has_its_first_failure_named(of_a_job):
    ended = msgspec.convert({"phase": "Failed", **exited()}, PodStatus)
    pods = identified([replace(a_group.member(rank), status=ended) for rank in range(2)])
    gave_up = {"conditions": [{"type": "Failed", "status": "True", "message": "It has reached its backoff limit"}]}
    source = a_group.seen(job=a_group.job(parallelism=2)) if of_a_job else a_group.seen(a_group.pods())
    observed = a_group.seen(released=pods, job=a_group.job(parallelism=2, status=gave_up) if of_a_job else None)
    group, logs = a_group.running(source), {0: traceback(LOST), 1: traceback(MISSING)}

    def plan(**seen):
        return groups.decide(group, groups.ObservedGroup(**{**vars(observed), **seen}), NOW, WAITING)

    assert plan(read_logs=reading({}, complete=False)).status is None
    group = replace(group, status=plan(read_logs=reading(logs)).status)
    lead = "It has reached its backoff limit; " * of_a_job
    assert group.status.message == f"{lead}worker 1 on n1 exited with code 1: {MISSING}"
    assert (group.status.phase, group.status.attempt.culprit.worker) == ("Failed", 1)
    assert plan(fault=lambda *_: ("n1", OFF_BUS)).status.attempt.cause.kind == "Hardware"
