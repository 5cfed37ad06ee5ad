import errno
import json
import os
import subprocess
import sys
import tempfile

import psutil
import pytest

from controllers.lab.controlplane import supervision
from controllers.lab.controlplane.supervision import Service, Supervisor
from controllers.lab.errors import StartError
from tests.support.waiting import until


@pytest.fixture
def supervisor(tmp_path):
    started = Supervisor(tmp_path)
    yield started
    started.stop_all()


def shell(directory, name, before="", **options):
    """A service that has a child, and is ready once it has written both their ids."""
    record = directory / f"{name}.pids"
    script = f"{before}\nsleep 600 & echo $$ $! > {record}.new; mv {record}.new {record}; wait"
    return Service(name, ["sh", "-c", script], record.exists, **options)


def family(directory, name):
    return [psutil.Process(int(pid)) for pid in (directory / f"{name}.pids").read_text().split()]


def ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_stopping_leaves_no_process_even_of_a_service_that_ignores_sigterm(supervisor, tmp_path):
    supervisor.start(shell(tmp_path, "deaf", "trap '' TERM", stop_seconds=0.1))
    started = family(tmp_path, "deaf")
    supervisor.stop_all()
    until(lambda: all(map(ended, started)))


def test_services_stop_in_the_reverse_of_their_order(supervisor, tmp_path):
    order = tmp_path / "order"
    for name in ("etcd", "api"):
        supervisor.start(shell(tmp_path, name, f"trap 'echo {name} >> {order}; exit' TERM", stop_seconds=60))
    supervisor.stop_all()
    assert order.read_text().split() == ["api", "etcd"]


def test_a_preloaded_service_goes_on_when_it_is_released_and_needs_no_release_again(supervisor, tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "RESTART_SECONDS", 0)
    service = shell(tmp_path, "worker", f"touch {tmp_path}/loaded; cat")
    supervisor.preload(service)
    until((tmp_path / "loaded").exists)
    supervisor.start(shell(tmp_path, "api"))
    assert not service.ready()
    supervisor.release("worker")
    parent, _ = family(tmp_path, "worker")
    (tmp_path / "worker.pids").unlink()
    parent.kill()
    until(lambda: supervisor.tend() or service.ready())


def test_a_service_that_dies_is_started_again_without_its_old_children(supervisor, tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "RESTART_SECONDS", 0)
    service = shell(tmp_path, "worker")
    supervisor.start(service)
    parent, child = family(tmp_path, "worker")
    (tmp_path / "worker.pids").unlink()
    parent.kill()
    until(lambda: supervisor.tend() or service.ready())
    until(lambda: ended(child))
    assert not any(map(ended, family(tmp_path, "worker")))


def test_a_service_that_fails_to_start_is_named_with_its_last_words_and_its_log(supervisor):
    with pytest.raises(StartError, match=r"^etcd stopped while starting \(disk full\); see .*etcd\.log\.$"):
        supervisor.start(Service("etcd", ["sh", "-c", "echo hello; echo disk full >&2; exit 1"], lambda: False))


def test_a_program_that_cannot_be_run_gives_one_sentence(supervisor, tmp_path):
    with pytest.raises(StartError, match=r"^Cannot start etcd \(.*absent: No such file or directory\)\.$"):
        supervisor.start(Service("etcd", [tmp_path / "absent"]))


def test_a_service_that_never_becomes_ready_is_given_up(supervisor, monkeypatch):
    monkeypatch.setattr(supervision, "START_SECONDS", 0)
    with pytest.raises(StartError, match="Gave up waiting for etcd"):
        supervisor.start(Service("etcd", ["sleep", "600"], lambda: False))


def test_a_log_that_has_grown_too_large_starts_afresh(supervisor, tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "LOG_BYTES", 3)
    supervisor.start(shell(tmp_path, "talker", "echo chatter"))
    supervisor.tend()
    log = supervisor.log_path("talker")
    assert (log.read_text(), log.with_suffix(".old").read_text()) == ("", "chatter\n")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
def test_services_end_with_a_supervisor_that_is_killed(tmp_path):
    program = (
        "import pathlib, sys; from controllers.lab.controlplane.supervision import Service, Supervisor\n"
        "Supervisor(pathlib.Path(sys.argv[1])).start(Service('etcd', ['sleep', '600'])); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes) as parent:
        parent.stdout.readline()
        (service,) = psutil.Process(parent.pid).children()
        parent.kill()
    until(lambda: ended(service))


def test_the_next_start_ends_a_leftover_but_not_a_stranger_that_has_its_old_id(supervisor, tmp_path):
    supervisor.start(Service("leftover", ["sleep", "600"]), Service("stranger", ["sleep", "600"]))
    record = tmp_path / "processes.json"
    identities = json.loads(record.read_text())
    leftover, stranger = (psutil.Process(pid) for pid, _ in identities.values())
    identities["stranger"][1] -= 60
    record.write_text(json.dumps(identities))
    Supervisor(tmp_path)
    until(lambda: ended(leftover))
    assert not ended(stranger)


def test_a_full_disk_gets_one_sentence_and_what_died_of_it_starts_once_there_is_room(
    supervisor, tmp_path, monkeypatch, caplog
):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(supervision, "RESTART_SECONDS", 0)
    supervisor.start(shell(tmp_path, "etcd"))
    first = family(tmp_path, "etcd")[0]
    with monkeypatch.context() as disk:
        disk.setattr(tempfile, "TemporaryFile", lambda **_: full())
        disk.setattr(supervision, "write_private", full)
        first.kill()
        until(lambda: ended(first))
        for _ in range(3):
            supervisor.tend()
        assert caplog.messages == [
            f"The disk of {tmp_path} is full; nothing is lost, and work goes on once you make room."
        ]
    until(lambda: supervisor.tend() or (tmp_path / "etcd.pids").read_text().split()[0] != str(first.pid))
    assert f"The disk of {tmp_path} has room again." in caplog.messages
