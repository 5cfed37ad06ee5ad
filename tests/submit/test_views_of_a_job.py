"""The form and the YAML are two views of one job."""

import random
from urllib.parse import urlencode

import pytest
import yaml
from django.http import QueryDict

from controllers.actions.job_copies import as_yaml
from controllers.actions.outcome import Refused
from controllers.util.problem import Problem
from dashboard.jobs.forms import JobForm
from dashboard.submit.fields import AttachmentsField

RICH = """\
# Ada's run
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata: {name: train, namespace: vision, labels: {paper: icml}}
spec:
  image: t:1
  gpus: 0
  command: [sh, -c, "echo 'a b'\\nsleep 1", ""]
  args: [--fast]
  hangSeconds: 600
  activeDeadlineSeconds: 90m
  gradientBytes: 14000000001
  cpu: 0.5
  maxRestarts: 0
  array: {count: 200, parallelism: 8}
  after: [prepare, tokenize]
  suspend: true
  imagePullSecrets: [{name: registry}]
  resources: {rdma/hca: 1}
  topology: {preferred: rack}
  checkpoint: {tag: shared/best, takeOver: true}
  tolerations: [{key: spot, operator: Exists}]
  env:
  - {name: LR, value: "0.1"}
  - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  - {name: TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
  - {name: URL, value: $(TOKEN)@hub}
  - {name: BANNER, value: "two\\nlines "}
  envFrom: [{secretRef: {name: wandb}}, {prefix: RUN_, configMapRef: {name: run}}]
  volumes:
  - {name: data, persistentVolumeClaim: {claimName: images, readOnly: true}}
  - {name: fast, emptyDir: {medium: Memory}}
  - {name: tmp, emptyDir: {sizeLimit: 5Gi}}
  - {name: keys, secret: {secretName: ssh}}
  volumeMounts:
  - {name: data, mountPath: /data}
  - {name: fast, mountPath: /fast}
  - {name: tmp, mountPath: /tmp}
  - {name: keys, mountPath: /keys}
"""
RICH_SPEC = yaml.safe_load(RICH)["spec"]


def sent(form, unfinished=False, **edits):
    """The form as a browser would send it back, after these edits."""
    pairs = []
    for field in form:
        value = edits.get(field.name, form.get_initial_for_field(field.field, field.name))
        if isinstance(field.field, AttachmentsField):
            columns = field.field.columns
            pairs += [(f"{field.name}.{columns[n].part}", text) for row in value or () for n, text in enumerate(row)]
        elif value is not False:
            pairs.append((field.name, "" if value is None else str(value).replace("\n", "\r\n")))
    return JobForm(QueryDict(urlencode(pairs)), unfinished=unfinished)


def edited(text=RICH, **edits):
    form = sent(JobForm(base=text), **edits)
    assert form.is_valid(), form.errors
    return form


def test_yaml_that_passes_through_the_form_untouched_comes_back_as_the_same_text():
    assert edited().text() == RICH


def test_the_form_shows_what_it_can_and_names_the_rest_as_kept():
    form = JobForm(base=RICH)
    shown = {name: form[name].value() for name in ("hang_seconds", "copies", "after", "env", "gpus", "workers")}
    assert shown == {
        "hang_seconds": "10m",
        "copies": "200",
        "after": "prepare, tokenize",
        "env": "LR=0.1\nURL=$(TOKEN)@hub",
        "gpus": "0",
        "workers": 1,
    }
    assert form.initial["volumes"] == [("images", "/data", "yes")]
    assert form.initial["secrets"] == [("ssh", "", "/keys"), ("hub", "token", "TOKEN"), ("wandb", "", "")]
    kept = {"args", "topology", "tolerations", "env", "envFrom", "volumes", "volumeMounts", "metadata.labels"}
    assert set(form.kept) == kept
    assert [group.title for group in form.layout.groups if group.open] == [each.title for each in form.layout.groups]
    assert (JobForm().kept, any(group.open for group in JobForm().layout.groups)) == ([], False)


def test_an_edit_changes_its_own_field_and_no_other():
    document = edited(name="again", copies="50", suspend=False, hang_seconds="").document()
    wanted = {name: value for name, value in RICH_SPEC.items() if name not in ("suspend", "hangSeconds")}
    assert document["spec"] == wanted | {"array": {"count": 50, "parallelism": 8}}
    assert document["metadata"] == {"name": "again", "namespace": "vision", "labels": {"paper": "icml"}}


def test_edited_variables_keep_their_places_among_those_that_the_form_cannot_show():
    env = edited(env="LR=0.2\nURL=$(TOKEN)@hub\nSEED=1").document()["spec"]["env"]
    assert env == [{"name": "LR", "value": "0.2"}, *RICH_SPEC["env"][1:], {"name": "SEED", "value": "1"}]
    assert edited(env="URL=$(TOKEN)@hub").document()["spec"]["env"] == RICH_SPEC["env"][1:]


def test_rows_are_added_and_removed_without_touching_the_others():
    spec = edited(volumes=[("images", "/data", "yes"), ("images/out", "/out", "")], scratch=[]).document()["spec"]
    assert [volume["name"] for volume in spec["volumes"]] == ["data", "fast", "keys"]
    assert spec["volumes"][0] == {"name": "data", "persistentVolumeClaim": {"claimName": "images"}}
    assert spec["volumeMounts"] == [
        {"name": "data", "mountPath": "/data", "readOnly": True},
        {"name": "fast", "mountPath": "/fast"},
        {"name": "keys", "mountPath": "/keys"},
        {"name": "data", "mountPath": "/out", "subPath": "out"},
    ]


@pytest.mark.parametrize("seed", range(25))
def test_whatever_is_typed_is_the_same_job_after_a_trip_through_yaml(seed):
    chance = random.Random(seed)
    inputs = {
        "name": "123",
        "image": "t:1",
        "command": "sh -c 'echo \"$A\"\ntrue' \\\n --n $(GPUCLOUD_ARRAY_INDEX) é",
        "copies": "200",
        "parallelism": "4",
        "env": "A=no\nB=\nC=1e3: #",
        "node_selector": "pool=007",
        "memory": "16 GB",
        "gradient_bytes": "1.5Gi",
        "active_deadline_seconds": "1h30m",
        "after": "a b,c",
        "image_pull_secrets": "registry",
        "sharing": "share",
        "placement": "required",
        "take_over": "yes",
        "priority": "0",
        "lock_memory": True,
        "volumes": [("data/a", "/a", "yes"), ("data", "/b", "")],
        "scratch": [("/tmp", "5GB"), ("/cache", "")],
        "secrets": [("hub", "token", ""), ("hub", "key", "/key"), ("wandb", "", "")],
        "config_maps": [("run", "", "/etc/run"), ("run", "seed", "SEED")],
    }
    typed = sent(JobForm(), True, **dict(chance.sample(sorted(inputs.items()), chance.randrange(len(inputs) + 1))))
    assert typed.is_valid(), typed.errors
    shown = JobForm(base=typed.text())
    assert shown.kept == []
    retyped = sent(shown, True, base="")  # so that the inputs alone must hold it all
    assert retyped.is_valid(), retyped.errors
    assert retyped.document() == typed.document()


@pytest.mark.parametrize(
    ("edits", "field", "error"),
    [
        ({"volumes": [("images", "/fast", "")]}, "volumes", "Two things are mounted at /fast."),
        ({"volumes": [("images", "/a", ""), ("more", "", "")]}, "volumes", "Row 2: say where to mount more"),
        ({"secrets": [("hub", "token", "LR")]}, "secrets", "The variable LR is given twice."),
        ({"env": "NODE=a1"}, "env", "NODE is also set by"),
        ({"copies": ""}, "parallelism", "give the number of copies too"),
    ],
)
def test_a_clash_is_shown_at_its_input(edits, field, error):
    errors = sent(JobForm(base=RICH), **edits).errors
    assert (list(errors), error in errors[field][0]) == ([field], True)


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("spec.array.count", "copies"),
        ("spec.cpuLimit", "__all__"),
        ("spec.after[1]", "after"),
        ("spec.envFrom[0]", "secrets"),
        ("spec.env[2]", "secrets"),
        ("spec.env[0].name", "env"),
        ("spec.volumes[2].emptyDir.sizeLimit", "scratch"),
        ("spec.volumeMounts[0].mountPath", "volumes"),
        ("spec.volumes[1]", "__all__"),
        ("spec.volumes[9]", "__all__"),
    ],
)
def test_a_refusal_is_shown_at_the_input_that_it_comes_from(path, field):
    form = edited()
    form.add_refusal(Refused([Problem(path, "is wrong")]))
    assert list(form.errors) == [field]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("spec: [", "not valid YAML: line 1"),
        ("- a", "a manifest is a mapping"),
        (RICH.replace("GpuJob", "Pod"), "kind: must be GpuJob"),
        (RICH.replace("gpus: 0", "gpus: many"), "spec.gpus: must be a whole number"),
        (RICH.replace("{claimName: images, readOnly: true}", "images"), "must be a mapping"),
    ],
)
def test_yaml_that_is_no_job_is_refused_with_its_cause(text, cause):
    with pytest.raises(Refused, match=cause):
        JobForm(base=text)


def test_a_job_with_a_generated_name_needs_no_name():
    manifest = yaml.safe_load(RICH) | {"metadata": {"generateName": "try-"}}
    assert edited(as_yaml(manifest)).document() == manifest
