import io
import sys

import msgspec
import pytest
import yaml

from controllers.actions import logs
from controllers.kube.quantity import amount
from tests.support.builders import machines, manifest
from tests.support.waiting import until


@pytest.fixture
def file(tmp_path):
    def write(document):
        path = tmp_path / "job.yaml"
        path.write_text(yaml.safe_dump(document))
        return path

    return write


def test_submit_by_flags_sets_each_field_and_leaves_the_command_alone(gpuctl, team):
    flags = "--gpus 0 --workers 2 --queue q --priority -1 --cpu 500m --cpu-limit 2 --memory 1Gi --max-restarts 0"
    more = "--env A=b=c --selector pool=x --require rack -- python -o json -- --gpus 8"
    assert gpuctl("submit", "train", "--image", "x:1", *flags.split(), *more.split()).out == (
        f"{team.key('train')} is submitted\n"
    )
    assert msgspec.json.decode(msgspec.json.encode(team.job().spec)) == {
        "image": "x:1",
        "command": ["python", "-o", "json", "--", "--gpus", "8"],
        "workers": 2,
        "queue": "q",
        "priority": -1,
        "cpu": "500m",
        "cpuLimit": "2",
        "memory": "1Gi",
        "maxRestarts": 0,
        "env": [{"name": "A", "value": "b=c"}],
        "nodeSelector": {"pool": "x"},
        "topology": {"required": "rack"},
    }


@pytest.mark.parametrize(("size", "number"), [("14GB", 14 * 10**9), ("1.5Gi", 3 * 2**29), ("4096", 4096)])
def test_submit_asks_for_a_kind_of_gpu_and_gives_the_gradients_size(gpuctl, team, size, number):
    flags = ("--gpu-model", "A100|H100", "--gpu-memory", "40Gi", "--gradient-bytes", size)
    assert gpuctl("submit", "train", "--image", "x:1", *flags).err == ""
    spec = team.job().spec
    assert (spec.gpu_model, spec.gpu_memory, spec.gradient_bytes) == ("A100|H100", "40Gi", number)


@pytest.mark.parametrize(("size", "stored"), [("14GB", "14G"), ("14G", "14G"), ("14 GiB", "14Gi"), ("14gb", "14G")])
def test_every_size_flag_takes_the_same_spellings(gpuctl, team, size, stored):
    flags = ("--gpu-memory", size, "--memory", size, "--gradient-bytes", size, "--hang-seconds", "10m")
    assert gpuctl("submit", "train", "--image", "x:1", *flags).err == ""
    spec = team.job().spec
    assert (spec.gpu_memory, spec.memory, spec.hang_seconds) == (stored, stored, 600)
    assert spec.gradient_bytes == amount("memory", stored)


def test_an_absurd_size_is_submitted_as_it_is_with_a_warning(gpuctl, team):
    result = gpuctl("submit", "train", "--image", "x:1", "--gpu-memory", "40", "--memory", "512m")
    assert (result.code, team.job().spec.gpu_memory, team.job().spec.memory) == (0, "40", "512m")
    assert result.err.splitlines() == [
        "gpuctl: warning: spec.gpuMemory: 40 means 40 bytes; give a unit, such as 40GB",
        "gpuctl: warning: spec.memory: 512m means 0.512 bytes, since m is a thousandth; for mebibytes give 512Mi",
    ]


def test_submit_asks_for_a_share_or_for_devices_but_not_both(gpuctl, team):
    share, devices = ("--sharing", "share"), ("--device-class", "gpu.nvidia.com")
    codes = [
        gpuctl("submit", f"j{n}", "--image", "x:1", *flags).code
        for n, flags in enumerate([share, devices, share + devices])
    ]
    assert codes == [0, 0, 1]
    assert [(job.spec.sharing, job.spec.device_class) for job in team.jobs()] == [("share", ""), (None, devices[1])]


def test_submit_takes_a_file_or_standard_input(gpuctl, team, file, monkeypatch):
    assert gpuctl("submit", file(manifest("from-file")), "-o", "json").json["target"] == team.key("from-file")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(yaml.safe_dump(manifest("piped")).encode())))
    assert gpuctl("submit", "-").code == 0
    assert [job.name for job in team.jobs()] == ["from-file", "piped"]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (manifest(memory="16 gigs"), "spec.memory: '16 gigs' is not a size, such as 14GB or 16GiB"),
        (
            {**manifest(), "metadata": {"name": "x", "namespace": "default"}},
            "the manifest is for the namespace default",
        ),
        (None, "the manifest is empty"),
    ],
)
def test_a_wrong_manifest_exits_1_and_creates_nothing(gpuctl, team, file, document, message):
    result = gpuctl("submit", file(document))
    assert (result.code, result.out, team.jobs()) == (1, "", [])
    assert result.err.startswith(f"gpuctl: {message}")


def test_a_name_without_an_image_is_taken_for_a_file_and_told_so(offline, tmp_path):
    result = offline("submit", tmp_path / "train")
    assert (result.code, result.out) == (1, "")
    assert result.err.endswith("to submit by name, add --image\n")


def test_jobs_lists_a_namespace_or_all_and_shows_no_command_or_variable(gpuctl, offline, team):
    team.submit(workers=2, command=["login", "hunter2"], env=[{"name": "KEY", "value": "hunter2"}])
    result = gpuctl("jobs", "-o", "json")
    (row,) = result.json
    assert row.items() >= {"name": "train", "phase": "Pending", "workers": 2, "gpus": 1, "nodes": []}.items()
    assert "hunter2" not in result.out
    assert gpuctl("jobs").table[1] == [team.namespace, "train", "Pending", "2", "1", "0", "-"]
    assert row not in offline("jobs", "-o", "json").json
    assert row in offline("jobs", "-A", "-o", "json").json


def test_a_job_is_submitted_read_and_cancelled(cluster, gpuctl, offline, team):
    cluster(machines(2))
    gpuctl("submit", "train", "--image", "x:1", "--workers", "2", "--", "sleep", "600")
    job = team.running()
    assert gpuctl("logs", "train").out.startswith("[simulated] x:1 on a1: sleep 600\n")
    assert gpuctl("logs", "train", "--rank", "1", "-o", "json").json["log"].startswith("[simulated] x:1 on a2")
    assert gpuctl("logs", "train", "--tail", "0").out == ""
    assert gpuctl("logs", "train", "--rank", "2").err.endswith("its ranks run from 0 to 1\n")
    assert gpuctl("logs", "train", "--epoch", "2").err.endswith("has no attempt 2; it has had 1 attempt\n")
    assert "with that UID" in gpuctl("logs", "train", "--uid", "another").err
    merged = gpuctl("logs", "train", "--all", "--epoch", "1").out.splitlines()
    assert {f"[{rank}] [simulated] x:1 on a{rank + 1}: sleep 600" for rank in (0, 1)} <= set(merged)

    assert offline("cancel", job.key).out == f"{job.key} is cancelled\n"
    until(lambda: not team.pods(job))


def test_a_followed_log_ends_with_its_worker(cluster, gpuctl, team, kube):
    cluster(machines(1))
    job = team.start(maxRestarts=0)
    followed = iter(logs.stream(kube, logs.LoggedJob.of(job), 0, None, tail=None, follow=True))
    assert next(followed).startswith(b"[simulated] gpu-check:1")
    team.end(*team.pods(job), 1)
    assert b"".join(followed).endswith(b"[simulated] failed\n")
    assert gpuctl("logs", "train", "-f", "--tail", "1").out == "[simulated] failed\n"


def test_the_log_of_a_waiting_job_is_the_reason_that_it_waits(cluster, gpuctl, team):
    cluster(machines(2))
    team.start("other")
    team.submit(workers=2)
    team.waiting("train", "needs 2 GPUs, 1 free")
    result = gpuctl("logs", "train")
    assert (result.code, result.out) == (1, "")
    assert result.err.endswith("has no log: needs 2 GPUs, 1 free\n")
