"""The lab's life, run from a wheel that is installed outside the checkout."""

import json
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from controllers.lab.controlplane import tools
from tests.console.support import gpucloud, one_sentence
from tests.support.builders import PATIENT, manifest
from tests.support.running import Console
from tests.support.waiting import until

CHECKOUT = Path(__file__).parents[2]
pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel's own files come first on the path; its dependencies are those of this environment."""
    directory = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", directory, CHECKOUT], check=True)
    [wheel] = directory.glob("*.whl")
    options = ["--no-deps", "--no-index", "--target", directory / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, wheel], check=True)
    return directory / "site"


@pytest.fixture(scope="module")
def lab(installed):
    program = (shutil.which("env"), f"PYTHONPATH={installed}", str(installed / "bin" / "gpucloud"))
    home = installed.parent
    return lambda *arguments, **own: Console(home / "state", *arguments, program=program, cwd=home, **PATIENT, **own)


def children(console):
    found = psutil.Process(console.process.pid).children(recursive=True)
    assert len(found) >= 8
    return found


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process.name())
    return found


def phase(console, name):
    return console.feed("jobs")["items"].get(f"default/{name}", {}).get("phase")


def serves_its_own_files(console, installed):
    assert str(installed) in console.manage("findstatic", "js/lib/feed.js")
    for path in (
        "/",
        "/admin/",
        "/static/js/lib/feed.js",
        "/static/admin/css/base.css",
        "/static/plotly/plotly.min.js",
    ):
        assert console.request("GET", path).status == 200, path


def tells_how_to_get_in(console):
    assert stat.S_IMODE((console.state / "ready.json").stat().st_mode) == 0o600
    assert "Watching 8 nodes" in console.output
    assert "Repair mode is full" in console.output
    [link] = [word for word in console.output.split() if word.startswith(f"{console.url}/login/")]
    visits = [console.request("GET", link.removeprefix(console.url), Authorization="").status for _ in range(2)]
    assert visits == [302, 403]
    kubectl = [tools.fetch(tools.KUBERNETES) / "kubectl", "--kubeconfig", console.ready["kubeconfig"]]
    listed = subprocess.check_output([*kubectl, f"--cache-dir={console.state}/kubectl", "get", "gj,nodes", "-ojson"])
    assert len(json.loads(listed)["items"]) == 8


def test_an_installed_lab_keeps_its_state_through_ctrl_c_kill_9_and_sigterm_and_leaves_no_process(lab, installed):
    with lab("--fleet", "home") as first:
        serves_its_own_files(first, installed)
        tells_how_to_get_in(first)
        assert "Another `gpucloud up` is using" in one_sentence(gpucloud(first.state, "up", "--port", 0))
        assert (first.state / "ready.json").exists()
        assert first.request("POST", "/api/v1/nodes/thor-1/cordon", {"reason": "fan"}).status == 200
        assert first.request("POST", "/api/v1/jobs", manifest("early")).status == 201
        until(lambda: phase(first, "early") == "Running", 90)
        started = children(first)
        assert first.stop(signal.SIGINT) == 0
    assert (alive(started), (first.state / "ready.json").exists()) == ([], False)

    with lab(repair="cordon") as second:
        assert "Repair mode is cordon" in second.output
        nodes = second.feed("nodes")["items"]
        assert (len(nodes), nodes["thor-1"]["cordonReason"], second.token) == (8, "fan", first.token)
        assert phase(second, "early") == "Running"
        started = children(second)
        second.stop(signal.SIGKILL)
    until(lambda: not alive(started))

    with lab() as third:
        assert third.request("POST", "/api/v1/jobs", manifest("late")).status == 201
        until(lambda: phase(third, "late") == "Running", 90)
        history = third.request("GET", "/api/v1/nodes/thor-1/history").json()["entries"]
        assert "by operator: fan" in [entry["message"] for entry in history]
        started = children(third)
        assert third.stop(signal.SIGTERM) == 0
    assert alive(started) == []
    assert not (third.state / "db.sqlite3-wal").exists()
    assert "Traceback" not in third.output
