import shlex
from argparse import SUPPRESS, ArgumentParser

import pytest

from controllers.actions.outcome import Refused
from controllers.cli.spec_flags import add_spec_flags, has_spec_flags, manifest_from_flags, spec_from_flags

# The flags that `gpuctl submit` had before any of them shared a prefix with a newer one.
RELEASED = (
    "kubeconfig context namespace output help image gpus gpu-model gpu-memory sharing device-class workers "
    "gradient-bytes queue priority cpu cpu-limit memory max-restarts hang-seconds inject-reporter model env selector "
    "resource lock-memory compute-domain-claim require prefer"
)
COMMON = ("kubeconfig", "context", "namespace", "output")


def parse(line):
    parser = ArgumentParser("gpuctl submit")
    for name in COMMON:
        parser.add_argument(f"--{name}", default=SUPPRESS)
    add_spec_flags(parser)
    flags, _, command = line.partition(" -- ")
    parser.set_defaults(command=shlex.split(command))
    return parser.parse_args(shlex.split(flags))


def spec(line):
    return spec_from_flags(parse(line))


def test_flags_set_what_needed_a_manifest():
    assert spec("--shared-memory 8GiB --time-limit 1h30m --working-dir /src --pull-secret a --pull-secret b") == {
        "sharedMemory": "8GiB",
        "activeDeadlineSeconds": 5400,
        "workingDir": "/src",
        "imagePullSecrets": [{"name": "a"}, {"name": "b"}],
    }
    assert spec("--array 200 --parallelism 8 --after a,b --after c --after a --suspend") == {
        "array": {"count": 200, "parallelism": 8},
        "after": ["a", "b", "c"],
        "suspend": True,
    }


def test_mounts_of_one_claim_share_a_volume_which_is_read_only_if_they_all_are():
    assert spec("--volume data.v2:/data:ro --scratch /tmp/work:50GiB --scratch /cache") == {
        "volumes": [
            {"name": "claim-data-v2", "persistentVolumeClaim": {"claimName": "data.v2", "readOnly": True}},
            {"name": "scratch", "emptyDir": {"sizeLimit": "50Gi"}},
            {"name": "scratch-2", "emptyDir": {}},
        ],
        "volumeMounts": [
            {"name": "claim-data-v2", "mountPath": "/data", "readOnly": True},
            {"name": "scratch", "mountPath": "/tmp/work"},
            {"name": "scratch-2", "mountPath": "/cache"},
        ],
    }
    assert spec("--volume data:/in:ro --volume data/runs/7:/out") == {
        "volumes": [{"name": "claim-data", "persistentVolumeClaim": {"claimName": "data"}}],
        "volumeMounts": [
            {"name": "claim-data", "mountPath": "/in", "readOnly": True},
            {"name": "claim-data", "mountPath": "/out", "subPath": "runs/7"},
        ],
    }


def test_a_secret_becomes_variables_or_files_and_a_plain_variable_can_refer_to_it():
    assert spec("--env URL=$(TOKEN)@hub --secret wandb --secret hub/token:TOKEN --config-map run/SEED") == {
        "envFrom": [{"secretRef": {"name": "wandb"}}],
        "env": [
            {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}},
            {"name": "SEED", "valueFrom": {"configMapKeyRef": {"name": "run", "key": "SEED"}}},
            {"name": "URL", "value": "$(TOKEN)@hub"},
        ],
    }
    assert spec("--secret ssh:/root/.ssh --config-map run/a.yaml:/etc/run.yaml") == {
        "volumes": [
            {"name": "secret-ssh", "secret": {"secretName": "ssh"}},
            {"name": "configmap-run", "configMap": {"name": "run", "items": [{"key": "a.yaml", "path": "a.yaml"}]}},
        ],
        "volumeMounts": [
            {"name": "secret-ssh", "mountPath": "/root/.ssh", "readOnly": True},
            {"name": "configmap-run", "mountPath": "/etc/run.yaml", "subPath": "a.yaml", "readOnly": True},
        ],
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--volume data", "say where to mount data"),
        ("--volume ./data:/data", "can mount only a PersistentVolumeClaim"),
        ("--volume :/data", "the claim's name is missing"),
        ("--volume Data:/data", "'Data' is not a claim's name"),
        ("--volume data:data", "'data' is not a path that starts with /"),
        ("--volume data:/data:readonly", "neither ro nor rw"),
        ("--volume data/../other:/data", "is not a directory within the claim"),
        ("--volume data:/a/..", "over the whole image"),
        ("--scratch /tmp:lots", "'lots' is not a size"),
        ("--secret TOKEN=hunter2", "give the name of a Secret, and not a value"),
        ("--secret hub:TOKEN", "say which key of hub"),
        ("--secret hub/a/b", "'a/b' is not a key"),
        ("--secret hub/key:etc/key", "neither a variable's name nor a path"),
        ("--time-limit 2M", "could be minutes or months"),
    ],
)
def test_a_mistake_in_a_flag_is_named(line, cause, capsys):
    with pytest.raises(SystemExit):
        parse(line)
    error = capsys.readouterr().err
    assert cause in error.splitlines()[-1]
    assert "hunter2" not in error


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--parallelism 4", "needs --array N"),
        ("--volume a:/data --scratch /data/", "two things are mounted at /data"),
        ("--env TOKEN=1 --secret hub/TOKEN", "the variable TOKEN is given twice"),
    ],
)
def test_flags_that_contradict_each_other_are_refused(line, cause):
    assert has_spec_flags(parse(line))
    with pytest.raises(Refused, match=cause):
        spec(line)


def test_every_abbreviation_that_a_release_took_means_what_it_did():
    released = RELEASED.split()
    values = {"sharing": "share", "env": "a=b", "selector": "a=b", "resource": "a=b"}
    for flag in set(released) - {"help"}:
        value = "" if flag in ("inject-reporter", "lock-memory") else values.get(flag, "7")
        wanted = parse(f"--{flag} {value}")
        for prefix in (flag[:length] for length in range(1, len(flag))):
            if sum(other.startswith(prefix) for other in released) == 1:
                assert parse(f"--{prefix} {value}") == wanted, prefix


def test_flags_change_a_template_and_keep_the_rest_of_it():
    env = [{"name": "LR", "value": "1"}, {"name": "SEED", "value": "1"}]
    mounted = spec("--volume data:/data")
    start = {"image": "t:1", "gpus": 8, "env": env, "args": ["old"], "array": {"count": 9}, **mounted}
    template = {"metadata": {"labels": {"team": "vision"}}, "spec": start}
    job = manifest_from_flags("try", parse("--env LR=2 --parallelism 3 --scratch /tmp -- python new.py"), template)
    assert job["metadata"] == {"name": "try", "labels": {"team": "vision"}}
    assert job["spec"] == {
        "image": "t:1",
        "gpus": 8,
        "env": [{"name": "LR", "value": "2"}, env[1]],
        "array": {"count": 9, "parallelism": 3},
        "command": ["python", "new.py"],
        **spec("--volume data:/data --scratch /tmp"),
    }
