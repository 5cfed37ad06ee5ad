"""exec and port-forward through real kubelets and containerd. The console and its controllers run on the host."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from tests.e2e.cluster import PATIENCE
from tests.e2e.images import BUSYBOX
from tests.streaming.support import NOISE, WAYS, check_terminal, local_port, variables_for
from tests.support.laptop import GPUCTL, started
from tests.support.running import environment
from tests.support.waiting import until

# Only the pod's own loopback address, as a notebook should listen.
HTTPD = "trap exit TERM; mkdir /www; httpd -p 127.0.0.1:8000 -h /www; echo listening; sleep 9999 & wait"


@pytest.mark.parametrize("how", WAYS)
def test_exec_and_port_forward_reach_a_real_container(how, console, cluster, team, tmp_path):
    way = variables_for(how, console, tmp_path)
    job = team.start(image=BUSYBOX, command=["sh", "-c", HTTPD])
    [pod] = team.pods(job)
    until(lambda: "listening" in cluster.log(pod), PATIENCE)

    def run(*arguments, given=b""):
        argv = [*GPUCTL, "exec", job.key, *arguments]
        done = subprocess.run(argv, input=given, env=environment() | way, capture_output=True, timeout=PATIENCE)
        return done.returncode, done.stdout, done.stderr

    status, output, errors = run("-i", "--", "sh", "-c", "tee /www/noise; echo $GPUCLOUD_JOB >&2; exit 7", given=NOISE)
    assert (status, output == NOISE, errors) == (7, True, f"{job.key}\n".encode())
    assert run(given=b"echo from a shell") == (0, b"from a shell\n", b"")
    status, _, errors = run("--", "no-such-program")
    assert (status, b"executable file not found" in errors) == (1, True), errors
    check_terminal(job.key, way, PATIENCE)

    argv = [*GPUCTL, "port-forward", job.key, ":8000", ":8001"]
    with started(argv, way, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as forward:
        served, closed = local_port(forward), local_port(forward)

        def fetch(port):
            return urllib3.request("GET", f"http://127.0.0.1:{port}/noise", retries=False, timeout=PATIENCE).data

        with pytest.raises(urllib3.exceptions.ProtocolError):
            fetch(closed)
        assert "connection refused" in forward.stderr.readline()
        with ThreadPoolExecutor(6) as browser:
            assert [page == NOISE for page in browser.map(fetch, [served] * 12)] == [True] * 12
