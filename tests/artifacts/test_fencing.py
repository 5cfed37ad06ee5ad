from datetime import timedelta
from types import SimpleNamespace

import msgspec
import pytest
from django.utils import timezone

from controllers.api.gpujob import GpuJob
from controllers.api.installation import Ownership
from controllers.artifacts.names import TAG_LENGTH
from controllers.jobs.job_tokens import LaunchRefused
from dashboard.auth import job_tokens
from dashboard.models import Run, Tag
from tests.artifacts.support import ROUTES, Push, post, pull, push, refusal

TAG = "team/train/checkpoint"
TAKE_OVER = {"takeOver": True}


def retire_all():
    long_ago = timezone.now() - timedelta(days=1)
    Run.objects.update(opened_at=long_ago, ended_at=long_ago)
    job_tokens.expire_tokens(SimpleNamespace(jobs=SimpleNamespace(fresh=True), ownership=Ownership.OURS))


@pytest.mark.parametrize("by", ["job", "person"])
def test_the_worked_example(by, examples, admit, operator):
    example, writers = examples["fencing"], {}
    for write in example["writes"]:
        epoch, step = write["epoch"], str(write["step"]).encode()
        if epoch not in writers:
            writers[epoch] = admit("a", epoch) if by == "job" else operator
        answer = push(writers[epoch], TAG, step, epoch=None if by == "job" else epoch)
        assert answer.status_code == (200 if write["stored"] else 409)
    assert int(pull(operator, TAG)) == example["resumesFrom"]


def test_a_write_under_way_is_refused_once_the_next_epoch_is_admitted_though_that_has_written_nothing(admit):
    old = admit("a", 1)
    push(old, TAG, b"kept")
    late = Push(old, TAG, b"late").upload()
    new = admit("a", 2)
    assert refusal(late.finish()) == (409, "epoch 1 of team/train has been replaced by epoch 2")
    assert late.send(0).status_code == post(old, "tags/remove", tag=TAG).status_code == 409
    assert pull(new, TAG) == b"kept"


def test_the_fence_is_read_again_at_the_write(admit, monkeypatch):
    late = Push(admit("a", 1), TAG).upload()
    monkeypatch.setattr("controllers.artifacts.disk.DiskBlobStore.has_all", lambda *_: admit("a", 2))
    assert late.finish().status_code == 409


def test_a_job_cannot_claim_a_higher_epoch_than_its_tokens(admit):
    assert refusal(push(admit("a", 1), TAG, epoch=9)) == (400, "this token is of epoch 1, and cannot write as epoch 9")


def test_a_person_is_held_to_the_owners_fence_and_must_name_an_epoch(admit, operator):
    push(admit("a", 1), TAG, b"one")
    admit("a", 3)
    cause = f"{TAG} is at epoch 3 of team/train, and refuses"
    assert refusal(push(operator, TAG, epoch=2)) == (409, f"{cause} the lower epoch 2")
    assert refusal(push(operator, TAG)) == (409, f"{cause} a write with no epoch")
    assert refusal(push(operator, TAG, epoch=4))[1].endswith("a write as epoch 4 would shut out")
    assert push(operator, TAG, epoch=3).json()["after"]["job"] == "team/train"


def test_a_new_job_takes_a_written_tag_only_when_told_to_and_only_once(admit):
    first = admit("a", 5)
    push(first, TAG, b"first")
    push(first, "team/train/best", b"first")
    with pytest.raises(
        LaunchRefused, match=r"belongs to an earlier job of the same name: set spec\.checkpoint\.takeOver"
    ):
        admit("b", 1)
    second = admit("b", 2, checkpoint=TAKE_OVER)
    assert push(first, TAG).status_code == 409
    assert pull(second, TAG) == b"first"
    assert push(second, TAG).status_code == push(second, "team/train/best").status_code == 200
    admit("c", 1, "other", checkpoint={"tag": "train/checkpoint", **TAKE_OVER})
    with pytest.raises(
        LaunchRefused, match="belongs to the job team/other: takeOver acts only at a job's first admission"
    ):
        admit("b", 3, checkpoint=TAKE_OVER)


def test_a_job_that_was_taken_over_cannot_get_in_first_nor_after_a_removal(admit, operator):
    old = admit("a", 1, "old", checkpoint={"tag": "shared"})
    with pytest.raises(LaunchRefused, match="belongs to the job team/old"):
        admit("b", 1, "new", checkpoint={"tag": "shared"})
    new = admit("b", 1, "new", checkpoint={"tag": "shared", **TAKE_OVER})
    assert [push(each, "team/shared").status_code for each in (old, new)] == [409, 200]
    post(operator, "tags/remove", tag="team/shared")
    assert pull(new, "team/shared") == 404
    assert [push(each, "team/shared").status_code for each in (old, new)] == [409, 200]


def test_a_job_that_never_wrote_leaves_nothing_in_the_way(admit, operator):
    admit("a", 1)
    admit("b", 1)
    assert operator.get(f"{ROUTES}/tags").json() == {"tags": []}
    retire_all()
    assert not Tag.objects.exists()


def test_a_model_needs_a_tag_that_the_namespace_reads_and_then_outlives_it(admit, operator):
    model = push(operator, "elsewhere/model", b"weights").json()["after"]["digest"]
    for digest in (model, "sha256:" + "0" * 64):
        with pytest.raises(LaunchRefused, match="has no tag in the store that team may read"):
            admit("a", 1, model=digest)
    push(operator, "model", b"weights")
    admit("a", 1, model=model)
    for tag in ("model", "elsewhere/model"):
        post(operator, "tags/remove", tag=tag)
    assert post(operator, "collect").json()["blobs"] == 0
    assert pull(admit("a", 2, model=model), model) == b"weights"
    retire_all()
    assert post(operator, "collect").json()["blobs"] == 2


def first_attempt(uid, name, **spec):
    job = {"metadata": {"namespace": "team", "name": name, "uid": uid}, "spec": spec, "status": {"epoch": 1}}
    return msgspec.convert(job, GpuJob)


def stored():
    runs = [{**each, "opened_at": None} for each in Run.objects.order_by("pk").values()]
    return runs, [{**each, "written_at": None} for each in Tag.objects.order_by("pk").values()]


@pytest.mark.usefixtures("admit")
def test_a_batch_leaves_the_store_as_one_call_for_each_job_does(django_assert_max_num_queries):
    jobs = [first_attempt(f"uid-{n}", f"job-{n}", workers=n + 1, checkpointGraceSeconds=n) for n in range(30)]
    one_by_one = {job.metadata.uid: job_tokens.issue_token(job) for job in jobs}
    expected = stored()
    Run.objects.all().delete()
    Tag.objects.all().delete()
    with django_assert_max_num_queries(10):
        assert job_tokens.issue_batch(jobs) == one_by_one
    assert stored() == expected


def test_a_batch_leaves_out_whatever_the_store_might_refuse(admit, operator):
    admit("a", 2, "ahead")
    admit("b", 1, "namesake", checkpoint={"tag": "elsewhere"})
    push(operator, TAG)
    before = stored()
    jobs = [first_attempt("a", "ahead"), first_attempt("c", "namesake"), first_attempt("d", "train")]
    jobs += [first_attempt("e", "saver", checkpoint={"tag": "new"}), first_attempt("f", "x" * TAG_LENGTH)]
    assert (job_tokens.issue_batch(jobs), stored()) == ({}, before)
