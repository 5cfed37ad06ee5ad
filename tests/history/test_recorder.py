from itertools import permutations
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
import pytest
from django.db import OperationalError
from msgspec.structs import replace

from controllers.api.gpugroup import GpuGroup
from controllers.api.workload import Explanation
from controllers.jobs import status as steps
from controllers.jobs.status import EndReason
from controllers.usage.accounting import DAY
from dashboard.history import recorder, records, retention
from dashboard.history.lookup import find_record
from dashboard.history.observations import observe, observe_deletion
from dashboard.models import AttemptRecord, AttemptUsage, JobRecord
from tests.history.support import Past

pytestmark = pytest.mark.django_db


@pytest.fixture
def past():
    return Past()


def recorded(past, name="train"):
    past.recorder.flush()
    return find_record("team", name)


def attempts(record):
    return [(each.epoch, each.attempt.reason, each.nodes) for each in record.attempts.order_by("epoch")]


def crash(past, times):
    for number in range(times):
        past.run("train", f"n{number}")
        past.end("train", EndReason.WORKER_FAILED)


def test_a_job_outlives_its_object_with_its_manifest_owner_and_every_attempt(past):
    submitted = past.submit(by="ada", maxRestarts=20, command=["train", "\N{ROCKET}"])
    for _ in range(3):
        crash(past, 4)
        past.recorder.flush()
    past.run("train", "last")
    past.end()
    past.delete()
    record = recorded(past)
    assert (record.owner, record.state, record.deleted_at) == ("ada", "Succeeded", past.now)
    assert record.workload.spec == submitted.spec
    crashes = [(number + 1, "WorkerFailed", [f"n{number % 4}"]) for number in range(12)]
    assert attempts(record) == [*crashes, (13, "Succeeded", ["last"])]


def test_a_job_that_comes_and_goes_between_two_writes_is_recorded_beside_the_next_of_its_name(past):
    first = past.submit()
    past.delete()
    second = past.submit()
    assert recorded(past).uid == second.metadata.uid
    assert find_record("team", "train", first.metadata.uid).state == "Cancelled"
    assert find_record("elsewhere", "train", first.metadata.uid) is None


def test_an_attempt_keeps_the_last_reason_for_its_wait_though_new_reasons_cost_no_write(
    past, django_assert_num_queries
):
    past.submit()

    def wait(message):
        past.change("train", lambda job: steps.waiting(job, "NoRoom", message, past.now, Explanation(1)))

    wait("needs 8 GPUs, and 1 is free")
    past.recorder.flush()
    wait("needs 8 GPUs, and 7 are free")
    with django_assert_num_queries(0):
        past.recorder.flush()
    past.run()
    assert recorded(past).attempts.get().waited_for == "needs 8 GPUs, and 7 are free"


def test_all_that_happened_during_an_outage_of_the_database_is_written_after_it(past, monkeypatch):
    past.submit(maxRestarts=20)
    with monkeypatch.context() as outage:
        outage.setattr(records, "transaction_within", Mock(side_effect=OperationalError))
        crash(past, 15)
        past.delete()
        for number in range(records.BATCH + 1):
            past.submit(f"brief-{number}")
            past.delete(f"brief-{number}")
        with pytest.raises(OperationalError):
            past.recorder.flush()
    assert [nodes for _, _, nodes in attempts(recorded(past))] == [[f"n{number}"] for number in range(15)]
    assert JobRecord.objects.filter(state="Cancelled").count() == records.BATCH + 2


def test_a_change_that_comes_during_a_write_is_not_lost(past, monkeypatch):
    past.submit()
    save = records.save
    with monkeypatch.context() as slow:
        slow.setattr(records, "save", lambda batch: (save(batch), past.delete()))
        past.recorder.flush()
    assert recorded(past).state == "Cancelled"


def test_an_endless_outage_costs_bounded_memory(past, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_PENDING", 2)
    for name in "abc":
        past.submit(name)
    assert [bool(recorded(past, name)) for name in "abc"] == [False, True, True]
    past.recorder.resync()
    assert recorded(past, "a").state == "Waiting"


def test_a_worker_that_writes_late_adds_the_attempts_that_a_newer_one_never_saw(past):
    past.submit(maxRestarts=20)
    crash(past, 12)
    del past.watchers[0]
    newer = past.start_worker()
    past.run("train", "last")
    past.end()
    newer.recorder.flush()
    record = recorded(past)
    assert record.state == "Succeeded"
    assert [nodes for _, _, nodes in attempts(record)] == [*([f"n{number}"] for number in range(12)), ["last"]]


def test_workers_agree_in_whichever_order_they_write(past):
    states = [past.submit(), past.run(), past.end()]
    last = replace(states[-1], metadata=replace(states[-1].metadata, resource_version="99"))
    seen = [*(observe(each, past.now) for each in states), observe_deletion(last, past.now, witnessed=True)]
    for order in permutations(seen):
        JobRecord.objects.all().delete()
        for each in order:
            records.save([each])
        record = JobRecord.objects.get()
        assert (record.state, record.deleted_at, attempts(record)) == (
            "Succeeded",
            past.now,
            [(1, "Succeeded", ["a1"])],
        )


def test_a_job_that_went_while_no_worker_ran_has_an_unknown_outcome_unless_it_had_finished(past):
    for name in ("running", "done", "stays"):
        past.submit(name)
        past.run(name)
    past.end("done")
    past.recorder.flush()
    past.watchers.clear()
    past.delete("running")
    past.delete("done")
    past.recorder = past.start_worker().recorder
    past.recorder.resync()
    assert recorded(past, "running").deleted_at is None  # this worker's cache could be behind another's
    past.now += records.LAG_SECONDS
    past.recorder.resync()
    found = {name: recorded(past, name) for name in ("running", "done", "stays")}
    assert {name: (each.state, bool(each.deleted_at)) for name, each in found.items()} == {
        "running": ("Unknown", True),
        "done": ("Succeeded", True),
        "stays": ("Running", False),
    }


def test_a_job_that_a_stale_cache_finds_missing_is_not_called_cancelled(past):
    job = past.submit()
    informer = past.watchers[0].informer
    informer.fresh = False
    informer.store.remove(job.key)
    assert recorded(past).state == "Unknown"


def test_a_job_that_a_restored_etcd_brings_back_is_followed_again(past):
    backup = past.submit()
    past.delete()
    assert recorded(past).state == "Cancelled"
    past.now += 2 * records.LAG_SECONDS
    past.watchers[0].informer.store.put(backup)
    assert (recorded(past).state, recorded(past).deleted_at) == ("Waiting", None)


def test_other_queued_work_is_found_by_its_groups_name_or_its_sources(past):
    metadata = {"name": "job-tune", "namespace": "team", "uid": "g"}
    spec = {"source": "Job tune", "called": "tune", "sets": [{"count": 2, "request": {"nvidia.com/gpu": 4}}]}
    group = past.put(msgspec.convert({"metadata": metadata, "spec": spec}, GpuGroup))
    past.delete("job-tune")
    assert recorded(past, "group:job-tune").workload.spec == recorded(past, "tune").workload.spec == group.spec


def test_text_that_a_database_refuses_is_recorded(past):
    past.submit(by="a\0" * 200, maxRestarts=0)
    past.run()
    past.end(reason=EndReason.WORKER_FAILED, output="\0\x1b[2J")
    record = recorded(past)
    assert "\0" not in record.owner + record.search_text + record.attempts.get().attempt.message


def test_a_record_goes_some_days_after_its_job_and_never_before(past):
    for name in ("gone", "stays"):
        AttemptUsage(job=past.submit(name).metadata.uid, epoch=1, kept=1, idle=0, lost=0, counted_until=0).save()
        past.run(name)
        past.end(name)
    past.delete("gone")
    past.recorder.flush()

    def left(days):
        retention.prune(past.now + days * DAY, days=3)
        return [each.objects.count() for each in (JobRecord, AttemptRecord, AttemptUsage)]

    assert [left(2.9), left(3.1), left(900)] == [[2, 2, 2], [1, 1, 1], [1, 1, 1]]


def test_only_finished_jobs_whose_end_is_recorded_are_removed_from_the_cluster(past):
    own = {"ttlSecondsAfterFinished": 999}
    for name, spec in {"done": {}, "running": {}, "unrecorded": {}, "awaited": {}, "own": own}.items():
        past.submit(name, **spec)
        past.run(name)
    past.end("done")
    past.end("own")
    past.end("awaited")
    past.recorder.flush()
    past.end("unrecorded")
    writer = Mock()
    cluster = SimpleNamespace(jobs=past.watchers[0].informer, is_awaited=lambda job: job.name == "awaited")
    remover = retention.FinishedJobRemover(writer, cluster, 60, lambda: True)

    def removed(after):
        writer.reset_mock()
        remover.remove(past.now + after)
        return [call.args[1].name for call in writer.delete.call_args_list]

    assert [removed(30), removed(60)] == [[], ["done"]]
    past.recorder.flush()
    assert removed(60) == ["done", "unrecorded"]
