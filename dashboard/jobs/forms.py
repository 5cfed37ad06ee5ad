"""The two views of a job that is being submitted: inputs, and YAML. `controllers.actions.jobs` validates the result.

The inputs can start from a manifest, which then travels with them in the hidden field `base`. Only an input that has
been changed is written to it, so whatever the form has no input for is kept as it was.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from django import forms

from controllers.actions.job_copies import as_yaml
from controllers.actions.manifest import parse_manifest
from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.api.attachments import ConfigMap, Scratch, Secret, Volume, attachments_of, with_attachments
from controllers.api.job_options import JOB_OPTIONS, JobOption, with_field, with_implied
from controllers.util.words import capital
from dashboard.submit import layout
from dashboard.submit.drafts import Draft, as_draft, empty_draft
from dashboard.submit.fields import (
    AttachmentsField,
    Column,
    CommandField,
    LinesField,
    as_typed,
    field_for,
    text_input,
    typeable_pairs,
)

Spec = dict[str, Any]

_KEY = Column("key", "Key", "all keys")
_TARGET = Column("target", "Variable or path", "VARIABLE or /path")
_KEYS_HELP = "Each key becomes a variable of its own name. Give a path to have files instead."
# The fields of the spec that the inputs below set, where they set one.
_FIELDS = {
    "command": "command",
    "placement": "topology",
    "checkpoint": "checkpoint.tag",
    "take_over": "checkpoint.takeOver",
}


class JobForm(forms.Form):
    """The inputs of `JOB_OPTIONS`, and those below, which are not one field of the spec each."""

    base = LinesField(required=False, strip=False, widget=forms.HiddenInput, label="YAML")
    name = forms.CharField(widget=text_input("train-a"))
    namespace = forms.CharField(widget=text_input(offers="namespaces"))
    command = CommandField(
        "torchrun train.py", required=False, help_text="Split as a shell would. Empty runs the image's own command."
    )
    volumes = AttachmentsField(
        Volume,
        "a volume",
        Column("claim", "Claim", "claim", "volumes"),
        Column("path", "Path", "/data"),
        Column("read_only", "Access", "Read and write", ticked="Read-only"),
    )
    scratch = AttachmentsField(
        Scratch,
        "scratch space",
        Column("path", "Path", "/scratch"),
        Column("size", "Size limit", "no size limit"),
        label="Scratch space",
        help_text="On the node's disk. Each attempt starts with it empty.",
    )
    secrets = AttachmentsField(
        Secret, "a Secret", Column("name", "Secret", "Secret", "secrets"), _KEY, _TARGET, help_text=_KEYS_HELP
    )
    config_maps = AttachmentsField(
        ConfigMap,
        "a ConfigMap",
        Column("name", "ConfigMap", "ConfigMap", "configMaps"),
        _KEY,
        _TARGET,
        label="ConfigMaps",
        help_text=_KEYS_HELP,
    )
    placement = forms.ChoiceField(
        choices=[("", "One domain, else spread"), ("required", "Wait for one domain")], required=False
    )
    checkpoint = forms.CharField(
        required=False, widget=text_input("NAME/checkpoint"), label="Checkpoint tag", help_text="Within the namespace."
    )
    take_over = forms.ChoiceField(
        choices=[("", "Leave it to that job"), ("yes", "Take it over and resume")],
        required=False,
        label="If another job owns it",
    )

    def __init__(
        self,
        data: Mapping[str, Any] | None = None,
        *,
        base: str = "",
        home: str = "default",
        domain_label: str = names.DOMAIN,
        unfinished: bool = False,
    ) -> None:
        """`base` is the YAML to start from, unless `data` brings it. An `unfinished` form may leave any input empty.

        `domain_label` is that of the narrowest level of the topology. Raises Refused if the YAML is not a draft.
        """
        super().__init__(data)
        self._options = {each.input_name: each for each in JOB_OPTIONS if each.form}
        self.fields |= {name: field_for(each, each.form) for name, each in self._options.items() if each.form}
        self.order_fields(layout.ORDER)
        self._one_domain = {"required": domain_label}
        self._unfinished = unfinished
        self._text = str(self.fields["base"].to_python(base if data is None else data.get("base")))
        self._base = as_draft(parse_manifest(self._text)) if self._text.strip() else None
        self.initial = {"namespace": home, **(self._inputs_of(self._base) if self._base else {})}
        self.fields["name"].required = not (self._base and self._base["metadata"].get("generateName"))
        for field in self.fields.values() if unfinished else ():
            field.required = False

    @cached_property
    def layout(self) -> layout.Layout:
        return layout.layout_of(self)

    @cached_property
    def kept(self) -> list[str]:
        """The fields of the base that no input shows, or shows in full."""
        if not self._base:
            return []
        shown = {name: None for name in self.fields if self.initial.get(name) not in (None, "", False, [])}
        spec = self._written(with_attachments(self._base["spec"], []), shown)
        metadata = self._base["metadata"]
        annotated = (metadata.get("annotations") or {}).keys() - {names.SUBMITTED_BY}
        own = {"generateName": metadata.get("generateName"), "labels": metadata.get("labels"), "annotations": annotated}
        rest = {**spec, **{f"metadata.{name}": value for name, value in own.items()}}
        return [name for name, value in rest.items() if _is_filled_in(value)]

    def clean(self) -> None:
        if self.errors:
            return
        base = self._base or empty_draft()
        changed = {name: self.cleaned_data[name] for name in self.fields if not self._base or self._is_changed(name)}
        spec = self._attached(self._written(base["spec"], changed))
        if changed.get("compute_domain_claim"):
            spec = with_implied(spec)
        variables = [each.get("name") for each in spec.get("env") or ()]
        for name in changed.get("env", ()):
            if variables.count(name) > 1 and not self.errors:
                self.add_error("env", f"{name} is also set by a Secret, a ConfigMap or the YAML.")
        if (
            self.cleaned_data["parallelism"] is not None
            and self.cleaned_data["copies"] is None
            and not self._unfinished
        ):
            self.add_error("parallelism", "This limits a sweep, so give the number of copies too.")
        metadata = base["metadata"] | {name: changed[name] for name in ("name", "namespace") if name in changed}
        self._document = base | {"metadata": metadata, "spec": spec}

    def document(self) -> Any:
        return self._document

    def text(self) -> str:
        """The job as YAML. While no input has changed, that is the very text that it came from, comments and all."""
        return self._text if self._document == self._base else as_yaml(self._document)

    def add_refusal(self, refused: Refused) -> None:
        """Put each problem beside the input that it comes from."""
        for problem in refused.problems:
            name = self._input_at(problem.field)
            self.add_error(name, problem.message if name else str(problem))

    def _inputs_of(self, draft: Draft) -> dict[str, Any]:
        spec, metadata = draft["spec"], draft["metadata"]
        values = {name: _value_at(spec, each.field) for name, each in self._options.items()}
        attached = attachments_of(spec)
        return {
            "base": self._text,
            **{name: metadata[name] for name in ("name", "namespace") if metadata.get(name)},
            **{name: as_typed(self._options[name], value) for name, value in values.items() if value is not None},
            **{name: field.show(attached) for name, field in self._attachment_fields.items()},
            **({"gpus": ""} if values["gpus"] is None else {}),  # a manifest has no default for it
            "command": CommandField.show(spec.get("command") or ()),
            "placement": "required" if spec.get("topology") == self._one_domain else "",
            "checkpoint": _value_at(spec, "checkpoint.tag") or "",
            "take_over": "yes" if _value_at(spec, "checkpoint.takeOver") else "",
        }

    def _is_changed(self, name: str) -> bool:
        field = self.fields[name]
        return field.has_changed(field.to_python(self[name].initial), self[name].data)

    def _written(self, spec: Spec, inputs: Mapping[str, Any]) -> Spec:
        """The spec with the cleaned values of these inputs, other than the attachments. None stands for empty."""
        for name, typed in inputs.items():
            if option := self._options.get(name):
                path, value = option.field, _spec_value(option, typed, spec)
            elif path := _FIELDS.get(name, ""):
                value = typed and {"placement": self._one_domain, "take_over": True}.get(name, typed)
            else:
                continue
            spec = with_field(spec, path, value if _is_filled_in(value) else None)
        return spec

    def _attached(self, spec: Spec) -> Spec:
        """The spec with the attachments of the rows. They are added by kind, so that a clash is shown at its row."""
        fields = self._attachment_fields
        if not any(map(self._is_changed, fields)):
            return spec
        had = attachments_of(spec)
        wanted = [each for name in fields for each in self.cleaned_data[name] if each in had]
        for name in fields:
            wanted += [each for each in self.cleaned_data[name] if each not in had]
            try:
                spec = with_attachments(spec, wanted)
            except ValueError as error:
                self.add_error(name, f"{capital(str(error))}.")
                break
        return spec

    @property
    def _attachment_fields(self) -> dict[str, AttachmentsField]:
        return {name: field for name, field in self.fields.items() if isinstance(field, AttachmentsField)}

    def _input_at(self, path: str) -> str | None:
        """The input that sets the field at this path of the manifest, if any does."""
        spec = self._document["spec"]
        if entry := re.match(r"spec\.(volumes|volumeMounts|env|envFrom)\[(\d+)\]", path):
            # The pod's lists, of which the API server may speak, can be longer than the job's.
            return next(iter(self._inputs_for(spec, entry[1], int(entry[2]))), "env" if entry[1] == "env" else None)
        inputs = {each.field: name for name, each in self._options.items()} | {v: k for k, v in _FIELDS.items()}
        paths = {f"spec.{field}": name for field, name in inputs.items()}
        paths |= {"metadata.name": "name", "metadata.namespace": "namespace", "spec.array": "copies"}
        paths |= {"spec.checkpoint": "checkpoint"}
        return next((name for each, name in paths.items() if re.match(rf"{re.escape(each)}\b", path)), None)

    def _inputs_for(self, spec: Spec, listed: str, index: int) -> Iterable[str]:
        """The rows that one entry of a list comes from."""
        alone = {**spec, "env": [], "envFrom": [], listed: (spec.get(listed) or [])[index : index + 1]}
        if listed in ("env", "envFrom"):
            alone["volumes"] = []
        found = attachments_of(alone)
        return (name for name, field in self._attachment_fields.items() if field.show(found))


def _value_at(spec: Spec, path: str) -> Any:
    name, _, below = path.partition(".")
    return (spec.get(name) or {}).get(below) if below else spec.get(name)


def _spec_value(option: JobOption, typed: Any, spec: Spec) -> Any:
    if option.field == "env":
        return _with_variables(spec.get("env") or [], typed or {})
    return typed if typed is None else option.spec_value([typed] if option.takes_names else typed)


def _with_variables(env: list[dict[str, Any]], typed: Mapping[str, str]) -> list[dict[str, Any]]:
    """`env` with the typed variables in place of those that the input showed. The others keep their places."""
    shown = typeable_pairs(env)
    fresh = ({"name": name, "value": value} for name, value in typed.items())
    merged = [next(fresh, None) if each.get("name") in shown else each for each in env if _stays(each, shown, typed)]
    return [*filter(None, merged), *fresh]


def _stays(variable: dict[str, Any], shown: Mapping[str, str], typed: Mapping[str, str]) -> bool:
    return variable.get("name") not in shown or variable["name"] in typed


def _is_filled_in(value: object) -> bool:
    """A zero was typed. An empty input or a box that is not ticked leaves the field to its default."""
    return bool(value) or (value == 0 and value is not False)


class ManifestForm(forms.Form):
    manifest = LinesField(
        "apiVersion: gpucloud.dev/v1\nkind: GpuJob\nmetadata: {name: train}\nspec: {image: t:1, gpus: 1}",
        rows=24,
        strip=False,
        help_text="One GpuJob, as YAML or JSON.",
    )

    def document(self) -> Any:
        return parse_manifest(self.text())

    def text(self) -> str:
        return str(self.cleaned_data["manifest"])

    def add_refusal(self, refused: Refused) -> None:
        for problem in refused.problems:
            self.add_error("manifest", str(problem))
