"""The commands of docs/jobs/recipes.md, on the real frameworks. `make test-recipes` installs those and runs this."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import urllib3
from websockets.sync.client import connect

from controllers.lab.controlplane.ports import free_port
from tests.support.laptop import Laptop
from tests.support.running import Console

ROOT = Path(__file__).parents[2]
FRAMEWORKS = os.environ.get("GPUCLOUD_FRAMEWORKS")
PATIENCE = 600

pytestmark = [
    pytest.mark.skipif(not FRAMEWORKS, reason="`make test-recipes` installs PyTorch, JAX and JupyterLab for these"),
    pytest.mark.integration,
    pytest.mark.timeout(2 * PATIENCE),
]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """`gpuctl kit` writes into an example, so the commands are given in a copy."""
    root = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "examples", root / "examples")
    return root


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    home = tmp_path_factory.mktemp("recipes")
    with Console(home / "state", "--fleet", "2x8", "--run-commands") as console:
        laptop = Laptop(home, PATIENCE)
        laptop.log_in(console.url, console.ready["loginUrl"])
        yield laptop


def in_the_image(arguments, *flags):
    """The lab has no images, so the frameworks are on the PATH instead. The lab's own Python files are hidden."""
    at = arguments.index("--")
    variables = ("--env", f"PATH={FRAMEWORKS}{os.pathsep}{os.defpath}", "--env", "PYTHONPATH=")
    return [*arguments[:at], *variables, *flags, "--max-restarts", "0", *arguments[at:]]


def documented(beginning):
    [line] = re.findall(f"^gpuctl ({beginning} .*)", (ROOT / "docs/jobs/recipes.md").read_text(), re.M)
    return shlex.split(line)


def losses(log):
    return [float(each) for each in re.findall(r"loss ([\d.]+)", log)]


def test_pytorch_learns_on_four_ranks_and_a_later_run_resumes_from_its_checkpoint(laptop, checkout):
    laptop.gpuctl(*documented("kit"), cwd=checkout)
    log, _ = laptop.gpuctl(*in_the_image(documented("run ddp")), cwd=checkout)
    assert re.search(r"4 ranks on \w+, after step 0\n", log)
    first, _, last = losses(log)
    assert last < first

    laptop.gpuctl("rerun", "ddp", "--take-over")
    assert ", after step 300\n" in laptop.gpuctl("follow", "ddp-run2")[0]


def test_the_readmes_command_runs_torchrun_on_eight_gpus(laptop, checkout):
    laptop.gpuctl(*documented("kit"), cwd=checkout)
    [line] = re.findall("^gpuctl (run try .*)", (ROOT / "README.md").read_text(), re.M)
    log, _ = laptop.gpuctl(*in_the_image(shlex.split(line, comments=True)), cwd=checkout / "examples/pytorch")
    assert "8 ranks on" in log
    assert len(losses(log)) == 3


def test_jax_learns_across_two_processes(laptop, checkout):
    log, _ = laptop.gpuctl(*in_the_image(documented("run spmd")), cwd=checkout)
    assert " devices in 2 processes\n" in log
    assert losses(log)[-1] < losses(log)[0] / 10


def test_a_notebooks_cell_runs_in_the_job_through_a_forwarded_port(laptop, checkout):
    port = free_port()  # in the lab, a job's ports are this machine's
    start = in_the_image(documented("run notebook"), "--env", f"JUPYTER_PORT={port}")
    with laptop.started(*start, cwd=checkout) as run:
        token = next(
            found[1] for line in run.stdout if (found := re.search(r"127\.0\.0\.1:\d+/lab\?token=(\w+)", line))
        )
    with laptop.started(*documented("port-forward")[:-1], f":{port}") as forward:
        address = forward.stdout.readline().split()[2]
        headers = {"Authorization": f"token {token}"}

        def ask(method, path, **given):
            return urllib3.request(method, f"http://{address}{path}", timeout=PATIENCE, **{"headers": headers, **given})

        assert ask("GET", "/api/contents", headers={}).status == 403
        assert b"JupyterLab" in ask("GET", "/lab").data
        cell = ask("GET", "/api/contents/hello.ipynb").json()["content"]["cells"][-1]["source"]
        kernel = ask("POST", "/api/kernels", json={}).json()["id"]
        with connect(f"ws://{address}/api/kernels/{kernel}/channels", additional_headers=headers, proxy=None) as socket:
            header = {"msg_id": "1", "msg_type": "execute_request", "session": "test", "username": "", "version": "5.3"}
            request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
            socket.send(json.dumps({**request, "content": {"code": cell, "silent": False}}))
            printed = next(each for each in map(json.loads, socket) if each["msg_type"] == "stream")
        assert printed["content"]["text"].startswith("This is the job default/notebook")
    laptop.gpuctl("cancel", "notebook")
