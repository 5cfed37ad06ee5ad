"""A command imports only what it needs, which is most of the time that it takes."""

import json
import subprocess
import sys

import pytest

from controllers.cli.main import COMMANDS, _modules_for, _parser
from tests.cli.test_command_line import dead_cluster
from tests.support.running import environment

__all__ = ["dead_cluster"]

LARGE = {"aiohttp", "asyncio", "django", "kubernetes", "numpy", "oauthlib", "prometheus_client", "pydantic", "requests"}
RUN_AND_LIST = """
import json, sys, time
from controllers.cli.main import main
time.sleep = lambda seconds: None  # between the tries of a request
main()
print(json.dumps(list(sys.modules)))
"""


def imported_by(*words, **variables):
    argv = [sys.executable, "-c", RUN_AND_LIST, *map(str, words)]
    done = subprocess.run(argv, env=environment() | variables, capture_output=True, text=True, check=True)
    assert done.stderr.startswith("gpuctl: cannot reach")
    return set(json.loads(done.stdout))


def test_listing_jobs_through_a_kubeconfig_imports_no_large_library_and_no_other_command(dead_cluster):
    modules = imported_by("jobs", "--kubeconfig", dead_cluster)
    assert not modules & {*LARGE, "controllers.client.client", "controllers.actions.jobs", "controllers.config"}
    assert [name for name in COMMANDS if f"controllers.cli.{name}" in modules] == ["jobs"]


def test_listing_jobs_through_a_console_imports_nothing_to_read_a_kubeconfig(dead_cluster, tmp_path):
    server = json.loads(dead_cluster.read_text())["clusters"][0]["cluster"]["server"]
    modules = imported_by("jobs", GPUCLOUD_URL=server, GPUCLOUD_TOKEN="token", KUBECONFIG=str(tmp_path / "absent"))
    assert not modules & {*LARGE, "yaml", "controllers.kube.client"}


@pytest.mark.parametrize("module", COMMANDS)
def test_the_table_names_the_commands_that_each_module_adds(module):
    [commands] = (action.choices for action in _parser([module])._actions if action.metavar == "COMMAND")
    assert sorted(commands) == sorted(COMMANDS[module])


@pytest.mark.parametrize("line", ["jobs -A", "-n nodes jobs", "--output=json --context why cancel run", "jobs --help"])
def test_the_command_is_found_after_the_common_flags(line):
    assert _modules_for(line.split()) == ["jobs"]


@pytest.mark.parametrize("line", ["", "-h jobs", "launch jobs", "-n", "-n jobs", "--name x jobs", "-ojson jobs"])
def test_help_and_unclear_lines_get_the_whole_parser(line):
    assert _modules_for(line.split()) == COMMANDS
