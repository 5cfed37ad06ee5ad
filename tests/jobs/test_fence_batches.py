"""Which attempts share a transaction. tests/artifacts has the store's side of it."""

import pytest
from msgspec.structs import replace

from controllers.jobs import fencing
from controllers.jobs.job_tokens import StoreUnavailable
from controllers.kube.store import Store
from tests.support.builders import admitted, job, running


class Issuers:
    def __init__(self):
        self.calls, self.failures = [], 0

    def one(self, asked):
        self.calls.append(asked.name)
        return f"alone {asked.name}"

    def batch(self, jobs):
        self.calls.append([each.name for each in jobs])
        if self.failures:
            self.failures -= 1
            raise StoreUnavailable("its disk is full")
        return {each.metadata.uid: f"batched {each.name}" for each in jobs if each.name != "namesake"}


@pytest.fixture
def fences(monkeypatch):
    monkeypatch.setattr(fencing, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(fencing, "RETRY_SECONDS", 0)
    jobs, issuers = Store(), Issuers()
    made = fencing.FenceController(jobs, issuers.one, None, lambda _: None, lambda: True, issuers.batch)
    made.controller.start()
    yield made, jobs, issuers
    made.controller.stop()


def test_only_first_attempts_that_need_nothing_of_the_store_share_a_batch(fences):
    fences, jobs, issuers = fences
    starting = {name: admitted(job(name), "a1") for name in ("first", "second", "namesake")}
    starting["saver"] = admitted(job("saver", checkpoint={"tag": "mine"}), "a1")
    starting["again"] = admitted(admitted(job("again"), "a1"), "a1")
    edited = admitted(job("edited"), "a1")
    edited = replace(edited, metadata=replace(edited.metadata, generation=2))
    for each in (*starting.values(), edited, job("waiting"), running("a1")):
        jobs.put(each)

    tokens = [fences.token(each) for each in starting.values()]
    assert tokens == ["batched first", "batched second", "alone namesake", "alone saver", "alone again"]
    assert issuers.calls == [["first", "second", "namesake"], "namesake", "saver", "again"]


def test_a_batch_that_fails_is_tried_again_whole(fences):
    fences, jobs, issuers = fences
    first, second = (admitted(job(name), "a1") for name in ("first", "second"))
    jobs.put(first)
    jobs.put(second)
    issuers.failures = 1
    assert [fences.token(first), fences.token(second)] == ["batched first", "batched second"]
    assert issuers.calls == [["first", "second"]] * 2
