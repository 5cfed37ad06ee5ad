import json
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from controllers.cli.output import show

NEEDS_A_CLUSTER = [
    "nodes",
    "usage",
    "jobs",
    "why x",
    "logs x",
    "cancel x",
    "cordon x",
    "uncordon x",
    "submit x --image y",
]


@pytest.fixture
def dead_cluster(tmp_path):
    """A kubeconfig for a port that is ours and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        config = {
            "current-context": "one",
            "contexts": [
                {"name": "one", "context": {"cluster": "c", "user": "u"}},
                {"name": "two", "context": {"cluster": "c", "user": "u", "namespace": "vision"}},
            ],
            "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{held.getsockname()[1]}"}}],
            "users": [{"name": "u", "user": {"token": "a-secret"}}],
        }
        path = tmp_path / "kubeconfig"
        path.write_text(json.dumps(config))
        yield path


@pytest.mark.parametrize(
    "line",
    [
        "",
        "launch",
        "nodes -o yaml",
        "nodes -- sleep 1",
        "jobs -n Not_A_Namespace",
        "cancel",
        "logs x --rank -1",
        "submit job.yaml --gpus 2",
        "submit job.yaml -- sleep 1",
        "submit x --image y --gpus many",
        "submit x --image y --env NOVALUE",
        "submit x --image y --require a --prefer b",
        "submit x --image y --gradient-bytes 14Gb",
        "submit job.yaml --gpu-model H100",
        "replay --nodes a.csv",
        "replay --nodes a.csv --jobs b.csv --policy best",
    ],
)
def test_a_bad_command_line_exits_2_with_nothing_on_stdout(offline, line):
    result = offline(*line.split())
    assert (result.code, result.out) == (2, "")
    assert "error: " in result.err


@pytest.mark.parametrize("line", NEEDS_A_CLUSTER)
def test_an_unreachable_cluster_exits_1_with_one_line_and_never_looks_empty(offline, dead_cluster, line):
    result = offline(*line.split(), "--kubeconfig", dead_cluster, "-o", "json")
    assert (result.code, result.out, result.err.count("\n")) == (1, "", 1)
    assert result.err.startswith("gpuctl: cannot reach the API server at https://127.0.0.1:")


def test_a_missing_kubeconfig_says_how_to_name_one(offline):
    result = offline("nodes")
    assert (result.code, result.out) == (1, "")
    assert "name one with --kubeconfig or KUBECONFIG" in result.err


def test_config_shows_the_chosen_context_without_a_cluster_and_without_its_token(offline, dead_cluster):
    result = offline("--kubeconfig", dead_cluster, "config", "--context", "two", "-o", "json")
    assert result.json.items() >= {"context": "two", "namespace": "vision"}.items()
    assert result.json["kubeconfig"] == [str(dead_cluster)]
    assert "a-secret" not in result.out


def test_the_installed_program_gives_its_version_though_there_is_no_cluster(dead_cluster):
    argv = [Path(sys.executable).with_name("gpuctl"), "version", "-o", "json", "--kubeconfig", dead_cluster]
    result = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout) == {"gpucloud": version("gpucloud"), "kubernetes": None}
    assert result.stderr.startswith("gpuctl: cannot reach")


def test_text_from_a_cluster_cannot_steer_the_terminal_or_forge_a_row(capsys):
    show("table", None, ["MESSAGE", "CARDS"], [["\x1b[2Jok\nforged", None]])
    assert capsys.readouterr().out.splitlines() == ["MESSAGE         CARDS", " [2Jok forged   unknown"]
