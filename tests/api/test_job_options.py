from argparse import ArgumentParser
from typing import Annotated

import pytest

from controllers.api.gpujob import SPEC_FIELDS, JobSpec
from controllers.api.job_options import JOB_OPTIONS, Flag, FormInput, JobOption
from controllers.api.schema import Field, declared_fields
from controllers.cli import spec_flags as cli
from dashboard.jobs import forms

REQUIRED = {"name": "train", "namespace": "team", "image": "train:1", "workers": "1", "gpus": "1"}


def spec_from_gpuctl(*flags):
    parser = ArgumentParser()
    cli.add_spec_flags(parser)
    parser.set_defaults(command=[])
    return cli.spec_from_flags(parser.parse_args(["--image=train:1", "--workers=1", "--gpus=1", *flags]))


def spec_from_form(**inputs):
    form = forms.JobForm(REQUIRED | inputs)
    assert form.is_valid(), form.errors
    return form.document()["spec"]


@pytest.mark.parametrize(
    ("flag", "name", "typed", "field", "value"),
    [
        ("--max-restarts", "max_restarts", "0", "maxRestarts", 0),
        ("--hang-seconds", "hang_seconds", "10m", "hangSeconds", 600),
        ("--sharing", "sharing", "share", "sharing", "share"),
        ("--gpu-model", "gpu_model", "A100|H100", "gpuModel", "A100|H100"),
        ("--env", "env", "A=b=c", "env", [{"name": "A", "value": "b=c"}]),
        ("--selector", "node_selector", "zone=a", "nodeSelector", {"zone": "a"}),
        ("--resource", "resources", "rdma/hca=1", "resources", {"rdma/hca": "1"}),
        ("--time-limit", "active_deadline_seconds", "2h", "activeDeadlineSeconds", 7200),
        ("--array", "copies", "200", "array", {"count": 200}),
        ("--after", "after", "a, b", "after", ["a", "b"]),
        ("--pull-secret", "image_pull_secrets", "registry", "imagePullSecrets", [{"name": "registry"}]),
    ],
)
def test_a_flag_and_its_input_give_the_same_spec(flag, name, typed, field, value):
    wanted = {"image": "train:1", "workers": 1, "gpus": 1, field: value}
    assert spec_from_gpuctl(flag, typed) == spec_from_form(**{name: typed}) == wanted


def test_a_flag_and_its_row_attach_the_same():
    rows = {"volumes.claim": ["data"], "volumes.path": ["/data"], "volumes.read_only": ["yes"]}
    rows |= {"secrets.name": ["hub", ""], "secrets.key": ["token", ""], "secrets.target": ["TOKEN", ""]}
    assert spec_from_form(**rows) == spec_from_gpuctl("--volume=data:/data:ro", "--secret=hub/token:TOKEN")


def test_locking_memory_is_asked_for_only_by_its_flag_or_its_box():
    assert spec_from_gpuctl("--lock-memory")["lockMemory"] is spec_from_form(lock_memory="on")["lockMemory"] is True
    assert "lockMemory" not in spec_from_gpuctl() | spec_from_form()


def test_a_gang_that_joins_a_compute_domain_stays_in_one_clique_unless_it_says_otherwise():
    joined = spec_from_gpuctl("--compute-domain-claim=channel")
    assert joined == spec_from_form(compute_domain_claim="channel")
    assert (joined["computeDomainClaim"], joined["topology"]) == ("channel", {"required": "nvidia.com/gpu.clique"})
    assert spec_from_gpuctl("--compute-domain-claim=channel", "--prefer=rack")["topology"] == {"preferred": "rack"}
    assert "topology" not in spec_from_gpuctl("--compute-domain-claim=")


def test_one_entry_gives_a_new_field_its_flag_and_its_input(monkeypatch):
    class Newer(JobSpec, frozen=True):
        warm_start: Annotated[bool, Field("Start warm.")] = False

    monkeypatch.setitem(SPEC_FIELDS, "warmStart", [*declared_fields(Newer)][-1])
    for module in (cli, forms):
        monkeypatch.setattr(module, "JOB_OPTIONS", (*JOB_OPTIONS, JobOption("warmStart", Flag(), FormInput())))

    assert spec_from_gpuctl("--warm-start")["warmStart"] is True
    assert spec_from_form(warm_start="on")["warmStart"] is True
    assert "warmStart" not in spec_from_gpuctl()
