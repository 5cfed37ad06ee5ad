"""Saved logs in SQL and in the blob store."""

import time
from unittest.mock import Mock

import boto3
import pytest

from controllers.artifacts.blobs import BlobKind, BlobStoreUnavailable
from controllers.artifacts.location import locate
from controllers.logs import saved as reading
from controllers.logs.attempt_log import AttemptLog
from controllers.logs.lines import Cursor
from controllers.logs.position import Position
from dashboard.artifacts import collection
from dashboard.artifacts.storage import blobs
from dashboard.logs import upkeep
from dashboard.logs.archive import SqlArchive
from dashboard.logs.saved import SavedJobLog
from dashboard.logs.upkeep import Limits, LogUpkeep
from dashboard.models import JobLog, LogGarbage, LogSegment
from tests.artifacts.test_s3 import endpoint  # noqa: F401
from tests.logs.support import addition, stamped

DAY = 86400
LINE_BYTES = len(stamped((0, "00")))


@pytest.fixture(autouse=True)
def _store(db, settings, tmp_path):
    settings.ARTIFACTS = tmp_path / "store"


def save(numbers, job="train", *, complete=False):
    """Save a line for each number, one at a time."""
    archive = SqlArchive()
    for number in numbers:
        new = addition(stamped((number, f"{number:02}")), job=job, complete=complete and number == numbers[-1])
        before = archive.progress([new.source.pod_uid]).get(new.source.pod_uid)
        assert not archive.add([new._replace(after=before.cursor if before else Cursor())])


def tidy(later=0, **limits):
    limits = {"keep_seconds": DAY, "job_bytes": 10**9, "total_bytes": 10**9, **limits}
    LogUpkeep(Limits(**limits), lambda: time.time() + later).run()


def opened(job="train", position=None):
    saved = SavedJobLog(JobLog.objects.get(name=job)).attempt(1, None, position.number if position else 0)
    return AttemptLog(None, 1, [1], None, saved, [], (), {}, saving=True, finished=False, notes=[])


def read(job="train"):
    return opened(job).tail(1000, follow=False).text(ranks=False).splitlines()


def stored():
    return list(blobs().listing([BlobKind.LOG]))


def test_an_addition_that_is_repeated_or_comes_from_an_old_leader_saves_no_line_twice():
    archive = SqlArchive()
    first = addition(stamped((0, "a")))
    assert archive.add([first]) == archive.add([first]) == set()
    late = addition(stamped((0, "a"), (1, "b")))
    assert archive.add([late, addition(stamped((2, "other")), rank=1)]) == {late.source.pod_uid}
    assert read() == ["a", "other"]


def test_a_pod_cannot_write_into_the_log_of_another_namespaces_job():
    SqlArchive().add([addition(stamped((0, "ours"))), addition(stamped((0, "theirs")), namespace="other")])
    assert [job.segments.count() for job in JobLog.objects.all()] == [1, 1]


def test_lines_move_into_one_compressed_blob_when_the_attempt_ends_or_they_have_waited_long():
    save(range(20), complete=True)
    save(range(3), "running")
    tidy()
    [blob] = stored()
    assert blob.size < 10 * LINE_BYTES
    assert (read(), JobLog.objects.get(name="train").stored) == ([f"{n:02}" for n in range(20)], blob.size)
    tidy(upkeep.STAGE_SECONDS + 1)
    assert (len(stored()), LogSegment.objects.exclude(data=None).count(), LogGarbage.objects.count()) == (2, 0, 0)


def test_a_follower_gets_each_line_once_although_its_segments_are_joined_meanwhile():
    save(range(2))
    first = opened().after(None, follow=True)
    save(range(2, 4), complete=True)
    tidy()
    position = Position.decode(first.position.encoded())
    second = opened(position=position).after(position, follow=True)
    assert (first.text(ranks=True), second.text(ranks=True)) == ("[0] 00\n[0] 01\n", "[0] 02\n[0] 03\n")


def test_a_download_comes_in_pages_and_ends_although_the_job_prints_on(monkeypatch):
    monkeypatch.setattr(reading, "PAGE_BYTES", 1)
    save(range(3))
    page, got = opened().after(None, follow=False), []
    while page.position:
        got += page.lines
        save([10 + len(got)])
        page = opened(position=page.position).after(page.position, follow=False)
    assert [line.text for line in got + page.lines] == [b"00", b"01", b"02", b"11"]


def test_a_job_that_prints_without_end_keeps_its_head_its_tail_and_one_notice(monkeypatch):
    monkeypatch.setattr(upkeep, "SEGMENT_BYTES", LINE_BYTES)
    for start in range(0, 30, 10):
        save(range(start, start + 10))
        tidy(job_bytes=9 * LINE_BYTES)
    notice = f"[gpucloud] {22 * LINE_BYTES} B of the job's output was dropped here, to keep within a cap."
    assert read() == ["00", "01", notice, "24", "25", "26", "27", "28", "29"]
    tidy(upkeep.READ_SECONDS + 1)
    assert {blob.digest for blob in stored()} == {each.digest for each in LogSegment.objects.exclude(digest="")}


def test_the_total_cap_drops_the_logs_that_have_been_silent_longest():
    for job in ("old", "new"):
        save(range(3), job, complete=True)
    tidy()
    tidy(total_bytes=JobLog.objects.get(name="new").stored)
    assert (["dropped" in line for line in read("old")], read("new")) == ([True], ["00", "01", "02"])


def test_a_log_goes_with_its_blobs_after_the_retention():
    save(range(3), complete=True)
    tidy(DAY - 60)
    assert len(stored()) == 1
    tidy(DAY + 60)
    tidy(DAY + 60 + upkeep.READ_SECONDS + 1)
    assert (stored(), JobLog.objects.count(), LogGarbage.objects.count()) == ([], 0, 0)


def test_while_the_store_is_away_logs_are_read_from_the_database_which_holds_a_bounded_amount(settings):
    settings.ARTIFACTS.write_text("not a directory")
    save(range(2), "quiet", complete=True)
    save(range(20), "loud", complete=True)
    bound = sum(job.stored for job in JobLog.objects.all()) // 2
    tidy(staged_bytes=bound)
    assert sum(len(each.data or b"") for each in LogSegment.objects.all()) <= bound
    assert (read("quiet"), read("loud")[0], read("loud")[-1]) == (["00", "01"], "00", "19")
    settings.ARTIFACTS.unlink()
    tidy()
    assert not LogSegment.objects.exclude(data=None).exists()


def test_while_the_store_is_away_the_newest_lines_are_shown_without_those_that_it_has(monkeypatch):
    for number in range(2):
        save([number])
        tidy(upkeep.STAGE_SECONDS + 1)
    monkeypatch.setattr(blobs(), "get", get := Mock(side_effect=BlobStoreUnavailable("away")))
    with pytest.raises(BlobStoreUnavailable):
        read()
    save([2])
    get.reset_mock()
    log = opened()
    assert [row.text for row in log.rows("", None, 10, fold=True).rows] == ["02"]
    assert (log.notes, get.call_count, read()) == (["earlier lines cannot be read: away"], 1, ["02"])
    with pytest.raises(BlobStoreUnavailable):
        opened().after(None, follow=False)  # a download never leaves lines out


def test_a_log_in_a_bucket_waits_for_it_is_read_from_it_and_is_deleted_from_it(endpoint, settings):  # noqa: F811
    settings.ARTIFACTS = locate("s3://logs/ours", endpoint)
    save(range(3), complete=True)
    tidy()
    assert read() == ["00", "01", "02"]
    s3 = boto3.Session().client("s3", endpoint_url=endpoint)
    s3.create_bucket(Bucket="logs")
    tidy()
    [only] = s3.list_objects_v2(Bucket="logs")["Contents"]
    assert (only["Key"].startswith("ours/job-logs/"), LogSegment.objects.get().data) == (True, None)
    assert read() == ["00", "01", "02"]
    tidy(DAY + 60)
    tidy(DAY + 60 + upkeep.READ_SECONDS + 1)
    assert (s3.list_objects_v2(Bucket="logs")["KeyCount"], LogGarbage.objects.count()) == (0, 0)


def test_a_blob_that_is_lost_costs_only_its_own_lines():
    save(range(2))
    tidy(upkeep.STAGE_SECONDS + 1)
    blobs().delete(stored())
    save([2])
    lost, after = read()
    assert (lost.endswith("is missing from the store here, or is damaged."), after) == (True, "02")


def test_collecting_artifacts_leaves_logs_alone():
    save(range(2), complete=True)
    tidy()
    assert (collection.collect(collection.idle_cutoff()).blobs, len(stored())) == (0, 1)
