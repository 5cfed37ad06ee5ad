"""From a laptop to a finished job, as a submitter with no kubeconfig and no YAML."""

import json

import pytest

from controllers.kube.resources import NODES
from controllers.lab.fleets import LabMachine
from controllers.lab.simulators.kubelet.registration import add_machine
from tests.code.support import tree
from tests.commands.lab import PATIENCE
from tests.support.laptop import Laptop

pytestmark = pytest.mark.timeout(300)

ADD_ADA = """
from django.contrib.auth.models import User
from dashboard.auth.accounts import login_url
from dashboard.models import Access
ada = User.objects.create_user("ada")
Access.objects.create(user=ada, role="submitter", namespaces="default")
print(login_url("{url}", ada))
"""
TRAIN = """
import os, sys
print("training on", os.environ["PET_NPROC_PER_NODE"], "GPUs with", sorted(os.listdir()))
"""


@pytest.fixture
def server(lab):
    """The lab's only machine with eight GPUs."""
    ports = json.loads((lab.console.state / "lab/ports.json").read_text())
    add_machine(lab.kube, LabMachine("server", 8), ports["kubelet"])
    yield
    lab.kube.delete(NODES, lab.kube.get(NODES, "server"))


@pytest.mark.usefixtures("server")
def test_a_submitter_logs_in_and_runs_a_directory_that_waits_prints_and_ends(lab, tmp_path):
    laptop, url = Laptop(tmp_path, PATIENCE), lab.console.url
    assert " as ada, until " in laptop.log_in(url, lab.console.manage("shell", "-v0", "-c", ADD_ADA.format(url=url)))
    project = tree(tmp_path / "project", {"train.py": TRAIN, ".gitignore": "data/", "data/huge": "not for upload"})
    lab.submit("ahead", ["sleep", "600"], gpus=8, activeDeadlineSeconds=3600)
    lab.pod("ahead")

    command = ("run", "try", "--code", ".", "--image", "pytorch", "--gpus", "8", "--max-restarts", "0")
    command += ("--", "python", "train.py")
    with laptop.started(*command, cwd=project) as run:
        waiting = next(line for line in run.stderr if "its start is in about" in line)
        assert "waiting: " in waiting
        assert "8 GPUs" in waiting
        assert lab.console.request("POST", "/api/v1/jobs/default/ahead/cancel", {}).status == 200
        output, errors = run.communicate(timeout=PATIENCE)
    assert (run.returncode, output) == (0, "training on 8 GPUs with ['.gitignore', 'train.py']\n"), errors

    (project / "train.py").write_text(f"{TRAIN}sys.exit('diverged')\n")
    output, errors = laptop.gpuctl(*command, cwd=project, status=1)
    assert output.endswith("diverged\n")
    assert "default/try-run2: Failed" in errors
    assert lab.job("try").metadata.annotations["gpucloud.dev/submitted-by"] == "ada"
