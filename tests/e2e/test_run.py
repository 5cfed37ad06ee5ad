"""`gpuctl run --code` through real kubelets. The console runs on the host, where the guests can reach it."""

import shutil
from pathlib import Path

import pytest

from controllers.kube.resources import NAMESPACES
from tests.code.support import Link, tree
from tests.e2e.cluster import PATIENCE
from tests.e2e.images import BUSYBOX, TORCH
from tests.support.laptop import Laptop

# The first attempt spoils its copy of the code, and fails.
SCRIPT = """#!/bin/sh
[ "$GPUCLOUD_EPOCH" = 1 ] && echo spoilt > conf/real && exit 1
shared=$(df -m /dev/shm | awk 'END {print $2}')
echo "user $(id -u) has $(cat conf/linked) and $GREETING in $PWD: $(ls -A | xargs), and $shared MiB"
echo kept > /scratch/file
"""


@pytest.fixture(scope="module")
def laptop(console, tmp_path_factory):
    laptop = Laptop(tmp_path_factory.mktemp("laptop"), PATIENCE)
    laptop.log_in(console.url, console.ready["loginUrl"])
    return laptop


def test_every_worker_and_restart_gets_the_code_in_an_image_with_no_python_under_the_restricted_level(
    laptop, cluster, team, tmp_path
):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    team.kube.patch(NAMESPACES, team.namespace, {"metadata": {"labels": restricted}})
    cluster.kubectl(
        "create", "secret", "generic", "words", f"--namespace={team.namespace}", "--from-literal=GREETING=hi"
    )
    files = {"run.sh": SCRIPT, "conf/real": "v1", "conf/linked": Link("real"), ".gitignore": ".env", ".env": "secret"}
    (tree(tmp_path / "project", files) / "run.sh").chmod(0o755)
    flags = ("--code", tmp_path / "project", "--image", BUSYBOX, "--workers", "2", "--max-restarts", "1")
    flags += ("--run-as-user", "1000", "--secret", "words", "--shared-memory", "128MiB", "--scratch", "/scratch")
    log, said = laptop.gpuctl("run", "-n", team.namespace, "try", *flags, "--", "./run.sh")
    line = "user 1000 has v1 and hi in /code: .gitignore conf run.sh, and 128 MiB"
    assert sorted(log.splitlines()) == [f"[0] {line}", f"[1] {line}"], said
    assert "attempt 1 ended" in said


def test_the_pytorch_recipe_trains_across_both_nodes(laptop, team, tmp_path):
    project = shutil.copytree(Path(__file__).parents[2] / "examples/pytorch", tmp_path / "project")
    laptop.gpuctl("kit", project)
    flags = ("--code", project, "--image", TORCH, "--workers", "2", "--max-restarts", "0", "--time-limit", "1h")
    log, _ = laptop.gpuctl("run", "-n", team.namespace, "ddp", *flags, "--", "torchrun", "train.py", "--steps", "20")
    assert "[0] 2 ranks on cpu, after step 0\n" in log
    assert "[0] step 20: loss" in log


def test_an_array_runs_each_index_once_and_a_job_after_it(laptop, team):
    flags = ("-n", team.namespace, "--image", BUSYBOX, "--max-restarts", "0")
    laptop.gpuctl("submit", "sweep", *flags, "--array", "3", "--", "echo", "trial", "$(GPUCLOUD_ARRAY_INDEX)")
    assert laptop.gpuctl("run", "report", *flags, "--after", "sweep", "--", "echo", "done")[0] == "done\n"
    logs = [laptop.gpuctl("logs", "-n", team.namespace, "sweep", "--index", index)[0] for index in range(3)]
    assert logs == [f"trial {index}\n" for index in range(3)]
