"""The admin's forms. They only build a manifest: what makes a job valid is the action's business."""

import shlex
from typing import Any

from django import forms

from controllers.actions.manifest import parse_manifest
from controllers.actions.nodes import REASON_LENGTH
from controllers.actions.outcome import Refused
from controllers.jobs.types import GPU_JOBS
from controllers.kube import names


def _text(placeholder: str = "", *, required: bool = False, **options: Any) -> forms.CharField:
    attributes = {"placeholder": placeholder, "autocomplete": "off", "autocapitalize": "none", "spellcheck": "false"}
    return forms.CharField(required=required, widget=forms.TextInput(attributes), **options)


def _lines(placeholder: str, rows: int = 2) -> forms.Textarea:
    return forms.Textarea({"rows": rows, "placeholder": placeholder, "spellcheck": "false"})


class PairsField(forms.CharField):
    """One NAME=VALUE on each line."""

    def clean(self, value: Any) -> dict[str, str]:
        pairs: dict[str, str] = {}
        for number, line in enumerate(super().clean(value).splitlines(), 1):
            name, equals, text = (part.strip() for part in line.partition("="))
            if line.strip() and not (name and equals):
                raise forms.ValidationError(f"Line {number} is not NAME=VALUE.")
            if name in pairs:
                raise forms.ValidationError(f"{name} is given twice.")
            if name:
                pairs[name] = text
        return pairs


class JobForm(forms.Form):
    name = _text("train-a", required=True)
    namespace = _text(required=True)
    image = _text("registry.example/team/train:1", required=True)
    command = _text("torchrun train.py", help_text="Split as a shell would. Empty runs the image's own command.")
    workers = forms.IntegerField(initial=1, help_text="They start together or not at all.")
    gpus = forms.IntegerField(initial=1, label="GPUs for each worker")
    cpu = _text("4", label="CPU for each worker")
    memory = _text("16Gi", label="Memory for each worker")
    placement = forms.ChoiceField(
        choices=[("", "One domain if it fits, else spread"), ("required", "Wait for one domain")], required=False
    )
    queue = _text("default")
    priority = forms.IntegerField(required=False, help_text="Higher starts first.")
    max_restarts = forms.IntegerField(required=False, help_text="After a worker fails; 3 if empty.")
    env = PairsField(required=False, label="Environment", widget=_lines("NAME=VALUE"))
    node_selector = PairsField(required=False, widget=_lines("LABEL=VALUE"))

    def clean_command(self) -> list[str]:
        try:
            return shlex.split(self.cleaned_data["command"])
        except ValueError as error:
            raise forms.ValidationError(f"{error}.") from None

    def document(self) -> Any:
        data = self.cleaned_data
        spec = {
            **{name: data[name] for name in ("image", "command", "workers", "gpus", "cpu", "memory", "queue")},
            "priority": data["priority"],
            "maxRestarts": data["max_restarts"],
            "env": [{"name": name, "value": value} for name, value in data["env"].items()],
            "nodeSelector": data["node_selector"],
            "topology": {"required": names.DOMAIN} if data["placement"] else None,
        }
        return {
            "apiVersion": GPU_JOBS.api_version,
            "kind": GPU_JOBS.kind,
            "metadata": {"name": data["name"], "namespace": data["namespace"]},
            "spec": {field: value for field, value in spec.items() if value or value == 0},
        }

    def blame(self, refused: Refused) -> None:
        """Put each problem beside the field that it comes from."""
        by_path = {name.replace("_", ""): name for name in self.fields}
        for problem in refused.problems:
            step = problem.field.partition(".")[2].split(".")[0].split("[")[0].lower()
            field = by_path.get(step)
            self.add_error(field, problem.message if field else str(problem))


class ManifestForm(forms.Form):
    manifest = forms.CharField(
        strip=False,
        help_text="One GpuJob, as YAML or JSON.",
        widget=_lines(
            "apiVersion: gpucloud.dev/v1\nkind: GpuJob\nmetadata: {name: train}\nspec: {image: t:1, gpus: 1}", 18
        ),
    )

    def document(self) -> Any:
        return parse_manifest(self.cleaned_data["manifest"])

    def blame(self, refused: Refused) -> None:
        for problem in refused.problems:
            self.add_error("manifest", str(problem))


class ReasonForm(forms.Form):
    reason = forms.CharField(max_length=REASON_LENGTH, help_text="Kept in the audit log.")
