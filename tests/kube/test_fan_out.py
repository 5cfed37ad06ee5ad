import threading

import pytest

from controllers.kube import fan_out as fanning
from controllers.kube.client import CONCURRENT_REQUESTS
from controllers.kube.fan_out import fan_out
from controllers.kube.watchdog import WatchedPool


def test_calls_run_side_by_side_and_their_results_keep_their_order():
    together = threading.Barrier(CONCURRENT_REQUESTS, timeout=30)

    def double(number):
        together.wait()
        return 2 * number

    assert fan_out(double, range(3 * CONCURRENT_REQUESTS)) == list(range(0, 6 * CONCURRENT_REQUESTS, 2))
    assert fan_out(double, []) == []


def test_after_an_error_no_call_begins_and_the_earliest_is_raised_once_all_have_ended():
    together, ended = threading.Barrier(CONCURRENT_REQUESTS, timeout=30), []

    def fail(number):
        together.wait()
        ended.append(number)
        raise IndexError(f"item {number}")

    with pytest.raises(IndexError, match="item 0"):
        fan_out(fail, range(100))
    assert sorted(ended) == list(range(CONCURRENT_REQUESTS))


def test_the_work_is_done_though_every_shared_thread_is_busy(monkeypatch):
    free = threading.Event()
    with WatchedPool(1) as busy:
        monkeypatch.setattr(fanning, "_helpers", busy)
        holding = busy.submit(free.wait, 30)
        assert fan_out(str, range(3)) == ["0", "1", "2"]
        assert not holding.done()
        free.set()
