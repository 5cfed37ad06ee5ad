import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.kube.controller import Controller, Ticker
from controllers.kube.errors import Conflict
from controllers.kube.workqueue import WorkQueue
from tests.kube.support import FakeClock
from tests.support.waiting import until


def drain(queue):
    keys = []
    while key := queue.get(block=False):
        keys.append(key)
        queue.done(key)
    return keys


def test_five_edits_of_which_four_come_during_the_first_reconcile_make_two_reconciles():
    queue = WorkQueue()
    queue.add("job")
    key = queue.get()
    for _ in range(4):
        queue.add("job")
    assert queue.get(block=False) is None
    queue.done(key)
    assert drain(queue) == ["job"]
    assert queue.state().finished == 2


def test_keys_wait_once_in_the_order_of_their_first_arrival():
    queue = WorkQueue()
    for key in "bacab":
        queue.add(key)
    assert drain(queue) == ["b", "a", "c"]


@given(st.lists(st.tuples(st.sampled_from(["add", "get", "done"]), st.sampled_from("abc")), max_size=40))
def test_no_key_is_with_two_workers_and_no_change_goes_unseen(steps):
    queue, held, changed = WorkQueue(), set(), set()
    for step, key in steps:
        if step == "add":
            queue.add(key)
            changed.add(key)
        elif step == "done" and key in held:
            held.remove(key)
            queue.done(key)
        elif step == "get" and (taken := queue.get(block=False)):
            assert taken not in held
            held.add(taken)
            changed.remove(taken)
    for key in held:
        queue.done(key)
    assert sorted(drain(queue)) == sorted(changed)


def test_retries_double_from_5_ms_to_1000_s_and_start_over_after_a_success():
    clock = FakeClock()
    queue = WorkQueue(clock)

    def fails_and_returns_after(delay):
        queue.done("job", failed=True)
        failed_at = clock.now
        clock.now = failed_at + delay * 0.99
        assert queue.get(block=False) is None
        clock.now = failed_at + delay * 1.01
        assert queue.get(block=False) == "job"

    queue.add("job")
    queue.get()
    for delay in [0.005 * 2**n for n in range(18)] + [1000] * 1100:
        fails_and_returns_after(delay)
    assert queue.state().retrying == ["job"]
    queue.add("job")
    queue.done("job")
    assert queue.state().retrying == []
    queue.get()
    fails_and_returns_after(0.005)


def test_of_several_delays_for_one_key_only_the_shortest_counts():
    clock = FakeClock()
    queue = WorkQueue(clock)
    for delay in (30, 10, 20):
        queue.add_after("job", delay)
    seen = {}
    for clock.now in (9, 10, 40):
        seen[clock.now] = drain(queue)
    assert seen == {9: [], 10: ["job"], 40: []}


def test_the_queue_reports_how_long_a_key_waited_and_was_worked_on():
    clock = FakeClock()
    queue = WorkQueue(clock)
    queue.add("a")
    queue.add("b")
    clock.now = 2
    queue.get()
    assert (queue.state().waiting, queue.state().processing) == (["b"], ["a"])
    clock.now = 5
    queue.done("a")
    assert [(each.key, each.waited, each.worked) for each in queue.state().recent] == [("a", 2, 3)]


@pytest.fixture
def workers():
    started = []

    def start(reconcile, enabled=lambda: True):
        started.append(Controller("test", reconcile, enabled, threads=2))
        started[-1].start()
        return started[-1]

    yield start
    for each in started:
        each.stop()


def test_a_key_comes_back_after_a_conflict_a_bug_or_its_own_request(workers):
    outcomes = [Conflict(409, {}), ZeroDivisionError(), 0.01, None]

    def reconcile(key):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    pool = workers(reconcile)
    pool.add("job")
    until(lambda: pool.queue.state().finished == 4)
    assert [each.failures for each in pool.queue.state().recent] == [1, 2, 0, 0]


def test_disabled_workers_drop_both_new_and_waiting_keys(workers):
    seen = []
    pool = workers(seen.append, enabled=lambda: False)
    pool.add("new")
    pool.queue.add("waiting")
    until(lambda: pool.queue.state().finished)
    assert [each.key for each in pool.queue.state().recent] == ["waiting"]
    assert seen == []


def test_joining_stopped_workers_waits_for_the_key_in_hand(workers):
    release = threading.Event()
    pool = workers(lambda key: None if release.wait() else 0)
    pool.add("job")
    until(lambda: pool.queue.state().processing)
    pool.stop()
    threading.Timer(0.05, release.set).start()
    pool.join(60)
    assert pool.queue.state().finished == 1


def test_a_ticker_goes_on_after_an_exception():
    ticks = []
    ticker = Ticker("test", 0.001, lambda: ticks.append(1) or 1 / 0)
    ticker.start()
    try:
        assert until(lambda: len(ticks) >= 2)
    finally:
        ticker.stop()


def test_a_timer_fires_on_an_idle_thread_while_the_one_that_kept_the_timers_is_busy():
    queue, taken = WorkQueue(), []
    for _ in range(3):  # each takes one key, and never comes back
        threading.Thread(target=lambda: taken.append(queue.get()), daemon=True).start()
    for number, key in enumerate("abc", 1):
        queue.add_after(key, number / 50)
    until(lambda: sorted(taken) == ["a", "b", "c"])
