"""What `up` and its worker leave out, so that they start quickly."""

import copy
import subprocess
import sys

import pytest

from controllers.api import installation
from controllers.kube.client import Client
from tests.support import rig
from tests.support.running import environment

LAUNCHER = "import django; django.setup(); import dashboard.management.commands.up"
WORKER = """
from dashboard.launcher.worker import main
sys.stdin = None  # so it gets no further than to wait for its release
with contextlib.suppress(AttributeError):
    main()
"""


@pytest.mark.parametrize(
    ("code", "needed", "spared"),
    [
        (LAUNCHER, "dashboard.launcher.up", {"controllers.manager", "dashboard.urls", "kubernetes", "rattler"}),
        (WORKER, "dashboard.doctor.tasks", {"dashboard.urls", "kubernetes", "prompt_toolkit"}),
    ],
    ids=["launcher", "worker"],
)
def test_a_process_imports_only_what_it_runs(tmp_path, code, needed, spared):
    argv = [sys.executable, "-c", f"import contextlib, sys\n{code}\nprint(*sys.modules)"]
    variables = environment(state=tmp_path) | {"DJANGO_SETTINGS_MODULE": "dashboard.settings"}
    modules = set(subprocess.check_output(argv, env=variables, text=True).split())
    assert modules & {needed, *spared} == {needed}


def test_installing_again_writes_no_crd(plane):
    client, writes = Client.connect(str(plane.kubeconfig)), []
    client.connection.observer = lambda method, target, *_: method == "GET" or writes.append(target)
    assert installation.install(client, rig.INSTALLATION_ID) is installation.Ownership.OURS
    assert [target for target in writes if "customresourcedefinitions" in target] == []


def test_a_crd_whose_schema_has_gained_or_lost_a_field_is_applied_again():
    ours = installation.definitions()[0]
    stored = copy.deepcopy(ours)
    stored["metadata"]["uid"] = stored["spec"]["names"]["listKind"] = "added by the server"
    assert installation.is_applied(ours, stored)
    stored["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["dropped"] = {"type": "string"}
    assert not installation.is_applied(ours, stored)
    assert not installation.is_applied(ours | {"spec": stored["spec"]}, ours)
