"""The base classes and fields that the features' forms share."""

import re
from typing import Any, Self

import msgspec
from django import forms

from controllers.actions.nodes import REASON_LENGTH
from controllers.actions.objects import EditableKind, ObjectChange, version_of
from controllers.actions.outcome import Refused
from controllers.api.credential_secrets import CREDENTIALS_LABEL
from controllers.util.units import parse_seconds, seconds_as_text

NOBODY = "-"
SECRET_HELP = f"The name of a Secret in gpucloud-system that has the label {CREDENTIALS_LABEL}=true."


class NamesField(forms.CharField):
    """An allow list of names. Empty gives None, which allows all, and NOBODY gives an empty list."""

    def clean(self, value: Any) -> list[str] | None:
        given = list(dict.fromkeys(re.findall(r"[^\s,;]+", super().clean(value))))
        return [] if given == [NOBODY] else given or None

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) or NOBODY if isinstance(value, tuple) else value


class SecondsField(forms.CharField):
    def clean(self, value: Any) -> int | None:
        try:
            return parse_seconds(text) if (text := super().clean(value)) else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None

    def prepare_value(self, value: Any) -> Any:
        return seconds_as_text(value) if isinstance(value, int) else value


class ReasonForm(forms.Form):
    reason = forms.CharField(max_length=REASON_LENGTH, help_text="Kept in the audit log.")


class SpecForm(forms.Form):
    """A form whose fields are named after those of a custom resource's spec."""

    def add_refusal(self, refused: Refused) -> None:
        """Put each problem beside the field that it comes from."""
        by_path = {name.replace("_", ""): name for name in self.fields}
        for problem in refused.problems:
            step = problem.field.split(".", 1)[-1].split(".")[0].split("[")[0].lower()
            field = by_path.get(step)
            self.add_error(field, problem.message if field else str(problem))


class ObjectForm(SpecForm):
    """Edits the custom resource called `name`, or creates one if `name` is empty."""

    version = forms.CharField(widget=forms.HiddenInput)
    name = forms.CharField()

    def __init__(self, kind: EditableKind, name: str, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.kind = kind
        self.target = name
        del self.fields["name" if name else "version"]

    @classmethod
    def for_object(cls, kind: EditableKind, found: Any) -> Self:
        return cls(kind, found.name, initial={**msgspec.structs.asdict(found.spec), "version": version_of(found)})

    def change(self) -> ObjectChange:
        data = self.cleaned_data
        spec = {field.encode_name: data[field.name] for field in msgspec.structs.fields(self.kind.blank)}
        return ObjectChange(self.target or data["name"], spec, data.get("version", ""), self.kind)


class DeletionForm(ObjectForm):
    @classmethod
    def for_object(cls, kind: EditableKind, found: Any) -> Self:
        """A form that is already bound, so that its page opens on the effects."""
        return cls(kind, found.name, {"version": version_of(found)})

    def change(self) -> ObjectChange:
        return ObjectChange(self.target, None, self.cleaned_data["version"], self.kind)
