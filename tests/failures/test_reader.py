"""Reading a failed or idle gang's logs, from kubelets that are slow, away or that serve too much."""

import threading
from contextlib import contextmanager
from queue import Queue
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from controllers.failures.idle_logs import IdleLogWatcher
from controllers.failures.reader import TRIES, FailureLogReader
from controllers.failures.tails import LOG_BYTES
from controllers.kube.errors import Unreachable
from tests.failures.support import MISSING, traceback
from tests.support.builders import running, worker
from tests.support.waiting import until

ERROR = f"{traceback(MISSING)}\n".encode()
TIMEOUT = b"[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE)\n"


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """On a loaded machine even a read from memory can outlast a request's limit."""
    monkeypatch.setattr("controllers.failures.tails.REQUEST_SECONDS", 600)


def client_of(serve):
    """`serve(pod's name, lines)` gives the chunks of a log."""
    return SimpleNamespace(stream=lambda path, query, _timeout: serve(path.split("/")[-2], query["tailLines"]))


def reader_of(serve):
    clocks = SimpleNamespace(offset=lambda _: 0.0)
    return started(FailureLogReader("failures", client_of(serve), clocks, Queue().put, lambda: True))


@contextmanager
def started(reader):
    reader.controller.start()
    try:
        yield reader
    finally:
        reader.controller.stop()


def pods_of(gang, phase="Failed"):
    pods = (worker(gang, rank, phase) for rank in range(gang.spec.workers))
    return [replace(pod, metadata=replace(pod.metadata, uid=pod.name)) for pod in pods]


def complete(reader, gang, pods):
    return until(lambda: (found := reader.readings(gang, pods)).complete and found).logs


def test_a_kubelet_that_does_not_answer_holds_up_neither_the_asker_nor_another_job():
    answered = threading.Event()

    def serve(name, _lines):
        if name.startswith("slow"):
            answered.wait()
        return [ERROR]

    quick = running("a")
    slow = replace(quick, metadata=replace(quick.metadata, name="slow"))
    with reader_of(serve) as reader:
        try:
            assert not reader.readings(slow, pods_of(slow)).complete
            assert len(complete(reader, quick, pods_of(quick))) == 1
            assert not reader.readings(slow, pods_of(slow)).complete
        finally:
            answered.set()


def test_a_log_is_read_again_once_its_worker_has_ended():
    gang, log = running("a"), [b"step 1\n"]
    with reader_of(lambda *_: list(log)) as reader:
        [before] = complete(reader, gang, pods_of(gang, "Running")).values()
        log[0] = ERROR
        [after] = complete(reader, gang, pods_of(gang)).values()
    assert (before.own, after.own.line) == (None, MISSING)


def test_an_ended_workers_log_is_tried_again_after_a_read_that_fails():
    gang, answers = running("a"), [[ERROR], [b"unable to retrieve container logs for containerd://1f"]]
    with reader_of(lambda *_: answers.pop()) as reader:
        [log] = complete(reader, gang, pods_of(gang)).values()
    assert log.own.line == MISSING


def test_an_endless_line_and_a_missing_log_cost_a_bounded_read_and_spare_the_other_logs():
    gang, sent = running("a", "b", "c", "d"), []

    def serve(name, lines):
        if name.endswith("0"):
            raise Unreachable("it does not answer")
        if name.endswith("1"):
            yield b"unable to retrieve container logs for containerd://1f"
        elif name.endswith("2") and lines <= 10:  # the long line is further back
            yield ERROR
        else:
            while True:
                sent.append(2**16)
                yield b"x" * 2**16

    with reader_of(serve) as reader:
        logs = complete(reader, gang, pods_of(gang))
    assert {name[-1]: (log.own.line, log.whole) for name, log in logs.items()} == {"2": (MISSING, False)}
    assert sum(sent) <= (2 + 4 * TRIES) * LOG_BYTES


def test_an_idle_gangs_timeouts_are_read_off_the_askers_thread_and_a_shortened_log_proves_nothing():
    gang, threads = running("a", "b", "c", hangSeconds=1), set()

    def serve(name, lines):
        threads.add(threading.current_thread())
        if name.endswith("2") and lines > 10:
            return [b"x" * LOG_BYTES]
        return [TIMEOUT if name.endswith("0") else b"step 6\n"]

    with started(IdleLogWatcher(client_of(serve), Queue().put, lambda: True)) as watcher:
        found = until(lambda: watcher.timeouts(gang, dict(enumerate(pods_of(gang, "Running")))))
    assert found == {0: {0: 7}, 1: {}, 2: None}
    assert threading.current_thread() not in threads
