"""exec and port-forward into commands that really run, through the real API server, with and without the console."""

import asyncio
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from websockets import ConnectionClosed

from controllers.api.gpujob import GPU_JOBS
from controllers.cli.main import main
from controllers.kube.resources import PODS
from controllers.lab.controlplane import tools
from controllers.lab.simulators.kubelet.pods import DEMO
from controllers.streaming.channels import STDOUT
from controllers.streaming.console_session import console_session
from controllers.streaming.messages import MOST_MESSAGE_BYTES, ExecRequest
from tests.commands.lab import PATIENCE, alive
from tests.streaming.support import NOISE, WAYS, check_terminal, local_port, variables_for
from tests.support.laptop import GPUCTL, started
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(300)

# It prints its port. It echoes what a connection brings, or floods one that begins with a question mark.
SERVER = """
import socket, threading
def serve(peer):
    while data := peer.recv(65536):
        peer.sendall(data)
        while data == b"?":
            peer.sendall(bytes(65536))
    peer.close()
listener = socket.create_server(("127.0.0.1", 0))
print("port", listener.getsockname()[1], "open")
while True:
    threading.Thread(target=serve, args=listener.accept()[:1]).start()
"""


@pytest.fixture(params=WAYS)
def way(request, lab, tmp_path):
    return variables_for(request.param, lab.console, tmp_path)


@pytest.fixture
def gpuctl(way, monkeypatch, capfdbinary, tmp_path):
    """`gpuctl(*arguments, given=b"")` runs in this process, and returns its status, output and errors."""
    for name, value in way.items():
        monkeypatch.setenv(name, value)

    def run(*arguments, given=b""):
        (tmp_path / "input").write_bytes(given)
        saved = os.dup(0)
        with (tmp_path / "input").open() as file:
            os.dup2(file.fileno(), 0)
        try:
            return main(arguments), *capfdbinary.readouterr()
        finally:
            os.dup2(saved, 0)
            os.close(saved)

    return run


def start(lab, stem, command, **spec):
    """The job's name, which no earlier test's pods can still have, and its last worker's pod."""
    name = f"{stem}-{os.urandom(3).hex()}"
    lab.submit(name, command, **spec)
    return name, lab.pod(name, rank=spec.get("workers", 1) - 1)


def start_server(lab):
    name, pod = start(lab, "server", ["python", "-c", SERVER])
    return name, int(lab.logs(pod, "open").split()[1])


def dial(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE)


def echoed(port, data):
    with dial(port) as peer, ThreadPoolExecutor(1) as sender, peer.makefile("rb") as answer:
        sender.submit(peer.sendall, data)
        return answer.read(len(data))


def test_a_command_has_its_workers_variables_clean_pipes_and_its_own_exit_status(lab, gpuctl):
    name, _ = start(lab, "gang", ["sleep", "600"], workers=2)
    lab.pod(name)
    script = 'cat; printf "%s|" "$PET_NODE_RANK" "$@" >&2; exit 7'
    words = ("a b", "", "é&x=$(y)")
    status, output, errors = gpuctl("exec", name, "--rank=1", "-i", "--", "sh", "-c", script, "sh", *words, given=NOISE)
    assert (status, output == NOISE, errors.decode()) == (7, True, "1|a b||é&x=$(y)|")
    assert gpuctl("exec", name, given=b"echo from a shell; kill -9 $$") == (137, b"from a shell\n", b"")
    assert gpuctl("exec", name, "--", "cat", given=b"not asked for") == (0, b"", b"")

    simulated, _ = start(lab, "simulated", ["sleep", "600"], labels={DEMO: "true"})
    for arguments, cause in [
        ((name, "--", "no-such-program"), b'"no-such-program": No such file'),
        ((name, "--rank=2"), b"has no worker 2; its ranks run from 0 to 1"),
        (("nothing",), b"there is no job default/nothing"),
        ((simulated,), b"only simulated, so it has no process; start the lab with --run-commands"),
    ]:
        status, output, errors = gpuctl("exec", *arguments)
        assert (status, output, cause in errors, errors.count(b"\n")) == (1, b"", True, 1), errors


@pytest.mark.parametrize("way", ["console"], indirect=True)
def test_a_shell_has_a_terminal_that_follows_ours_and_ours_is_restored(lab, way):
    name, _ = start(lab, "shell", ["sleep", "600"])
    check_terminal(name, way, PATIENCE)


def test_a_forward_carries_many_connections_reaches_only_its_pod_and_ends_with_it(lab, way):
    name, port = start_server(lab)
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        argv = [*GPUCTL, "port-forward", name, f":{port}", f":{stranger.getsockname()[1]}"]
        with started(argv, way, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as forward:
            own, other = (local_port(forward) for _ in range(2))
            listening = [each.laddr for each in psutil.Process(forward.pid).net_connections() if not each.raddr]
            assert sorted(listening) == sorted(("127.0.0.1", each) for each in (own, other))

            with dial(own) as stalled, ThreadPoolExecutor(8) as browser:
                stalled.sendall(b"?")
                assert stalled.recv(1) == b"?"
                pages = [NOISE[: 3**size] for size in range(6, 14)]
                assert list(browser.map(lambda page: echoed(own, page) == page, pages)) == [True] * 8

            with dial(other) as refused, pytest.raises(ConnectionResetError):
                refused.recv(1)
            assert "connection refused" in forward.stderr.readline()
            with dial(own) as finished:  # as `nc -N` does
                finished.sendall(b"!")
                finished.shutdown(socket.SHUT_WR)
                assert finished.recv(1) == b"!"

            lab.kube.delete(GPU_JOBS, lab.job(name))
            until(lambda: not lab.kube.find(PODS, f"default/{name}"), PATIENCE)
            with suppress(OSError):
                dial(own).close()
            assert forward.wait(PATIENCE) == 1
            assert f"the worker default/{name} has ended" in forward.stderr.read()


def test_a_reader_that_stalls_holds_the_command_back_and_what_exec_started_dies_with_the_worker(lab):
    name, _ = start(lab, "flood", ["sleep", "600"])
    url = f"{lab.console.url}/ws/v1/jobs/default/{name}/exec"

    async def stall():
        request = ExecRequest(("sh", "-c", "sleep 600 >&- 2>&- & echo $! $$; exec cat /dev/zero"))
        async with console_session(url, lab.console.token, request) as session:
            channel, data = await session.command.receive()
            assert channel == STDOUT
            daemon, flood = (psutil.Process(int(each)) for each in data.partition(b"\n")[0].split())
            written = []

            def is_held_back():
                written.append(flood.io_counters().write_chars)
                return len(written) > 10 and written[-1] == written[-10] > 0

            await asyncio.to_thread(until, is_held_back, PATIENCE)
            assert written[-1] < 100_000_000  # the kernel's buffers on the way
            assert lab.console.feed("summary")["items"]
            lab.kube.delete(GPU_JOBS, lab.job(name))
            await asyncio.to_thread(until, lambda: not alive([daemon, flood]), PATIENCE)

    asyncio.run(stall())


def test_the_web_server_ends_a_socket_whose_message_is_too_large(lab):
    with lab.console.socket("jobs/default/any/exec") as peer, pytest.raises(ConnectionClosed):  # noqa: PT012
        assert "Sec-WebSocket-Extensions" not in peer.response.headers
        peer.send(bytes(MOST_MESSAGE_BYTES + 1))
        peer.recv(PATIENCE)


def test_kubectl_works_in_the_lab_too(lab, tmp_path):
    name, port = start_server(lab)
    kubectl = tools.fetch(tools.KUBERNETES) / "kubectl"
    variables = variables_for("kubeconfig", lab.console, tmp_path)
    argv = [kubectl, "exec", "-i", name, "--", "sh", "-c", "cat; exit 5"]
    done = subprocess.run(argv, input=NOISE, env=variables, capture_output=True, check=False)
    assert (done.returncode, done.stdout == NOISE) == (5, True), done.stderr
    argv = [kubectl, "port-forward", "--address=127.0.0.1", name, f":{port}"]
    with started(argv, variables, stdout=subprocess.PIPE, text=True) as forward:
        local = local_port(forward)
        assert echoed(local, NOISE) == NOISE
