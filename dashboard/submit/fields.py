"""The fields of the submit form. Each reads what was typed, and can show a manifest's value as it would be typed."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple
from itertools import zip_longest
from typing import Any, NamedTuple

from django import forms

from controllers.api.attachments import Attachment
from controllers.api.job_options import FormInput, JobOption
from controllers.util.units import parse_seconds, parse_size, size_in_words
from controllers.util.words import capital
from dashboard.core.forms import SecondsField

MOST_ROWS = 256
_AS_TYPED = {"autocomplete": "off", "autocapitalize": "none", "spellcheck": "false"}
# A backslash before a line break, or else something in which that would be no continuation.
_CONTINUATION = re.compile(r"""\\\n|('[^']*'|"(?:\\.|[^"\\])*"|\\.)""", re.DOTALL)


def text_input(placeholder: str = "", offers: str = "", *, many: bool = False) -> forms.TextInput:
    """`offers` names the list of choices that the page's script shows under it."""
    return forms.TextInput({"placeholder": placeholder, "data-offers": offers or False, "data-many": many, **_AS_TYPED})


class LinesField(forms.CharField):
    def __init__(self, placeholder: str = "", rows: int = 2, **options: Any) -> None:
        options.setdefault("widget", forms.Textarea({"rows": rows, "placeholder": placeholder, **_AS_TYPED}))
        super().__init__(**options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class CommandField(LinesField):
    """Split as a shell would."""

    @staticmethod
    def show(words: Iterable[str]) -> str:
        """A reference such as `$(NAME)` gets no quotes, since no shell will see it."""
        return " ".join(word if re.fullmatch(r"[-\w@%+=:,./$()]+", word) else shlex.quote(word) for word in words)

    def clean(self, value: Any) -> list[str]:
        try:
            return shlex.split(_CONTINUATION.sub(r"\1", super().clean(value)))
        except ValueError as error:
            raise forms.ValidationError(f"{error}.") from None


class PairsField(LinesField):
    """One NAME=VALUE on each line."""

    def clean(self, value: Any) -> dict[str, str]:
        pairs: dict[str, str] = {}
        for number, line in enumerate(super().clean(value).split("\n"), 1):
            name, equals, text = (part.strip() for part in line.partition("="))
            if line.strip() and not (name and equals):
                raise forms.ValidationError(f"Line {number} is not NAME=VALUE.")
            if name in pairs:
                raise forms.ValidationError(f"{name} is given twice.")
            if name:
                pairs[name] = text
        return pairs


class Column(NamedTuple):
    """One part of an attachment. A column with `ticked` is a choice between its placeholder and that."""

    part: str
    label: str
    placeholder: str = ""
    offers: str = ""
    ticked: str = ""


class _RowsWidget(forms.Widget):
    def __init__(self, columns: tuple[Column, ...]) -> None:
        super().__init__()
        self._columns = columns

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[tuple[str, ...]]:
        parts = (
            forms.SelectMultiple().value_from_datadict(data, files, f"{name}.{each.part}") for each in self._columns
        )
        return list(zip_longest(*(each or () for each in parts), fillvalue=""))


class AttachmentsField(forms.Field):
    """A row of inputs for each attachment of one kind. `submit/rows.html` draws it."""

    def __init__(self, kind: type[Attachment], noun: str, *columns: Column, **options: Any) -> None:
        super().__init__(required=False, widget=_RowsWidget(columns), **options)
        self.kind = kind
        self.noun = noun
        self.columns = columns

    def show(self, attachments: list[Attachment]) -> list[tuple[str, ...]]:
        own = (astuple(each) for each in attachments if isinstance(each, self.kind))
        return [tuple("yes" if part is True else part or "" for part in parts) for parts in own]

    def to_python(self, value: Any) -> list[tuple[str, ...]]:
        return [row for each in value or () if any(row := tuple(part.strip() for part in each))]

    def prepare_value(self, value: Any) -> list[list[tuple[Column, str]]]:
        return [list(zip(self.columns, row, strict=False)) for row in self.to_python(value)]

    @property
    def blank_row(self) -> list[tuple[Column, str]]:
        return [(column, "") for column in self.columns]

    def clean(self, value: Any) -> list[Attachment]:
        if len(rows := self.to_python(value)) > MOST_ROWS:
            raise forms.ValidationError(f"There can be {MOST_ROWS} at most.")
        found = []
        for number, row in enumerate(rows, 1):
            parts: Iterator[Any] = (
                bool(text) if column.ticked else text for column, text in zip(self.columns, row, strict=True)
            )
            try:
                found.append(self.kind(*parts))
            except ValueError as error:
                raise forms.ValidationError(
                    f"Row {number}: {error}." if rows[1:] else f"{capital(str(error))}."
                ) from None
        return found


def field_for(option: JobOption, form: FormInput) -> forms.Field:
    """The form's field for a spec field of this type. Sizes stay text, which `prepare` parses as in a manifest."""
    declared = option.declared
    required = (declared.marker.required and "." not in option.field) or form.initial is not None
    common: dict[str, Any] = {"required": required, "label": form.label, "help_text": form.help}
    if declared.type is bool:
        return forms.BooleanField(**common)
    if option.choices:
        choices = [(value, form.choices.get(value, value)) for value in ("", *option.choices)]
        return forms.ChoiceField(choices=choices, **common)
    if option.takes_pairs:
        return PairsField(form.placeholder, **common)
    if declared.type is int and not declared.marker.parse:
        # With no bounds, since a browser would refuse without a word if the input were folded away.
        widget = forms.NumberInput({"placeholder": form.placeholder})
        return forms.IntegerField(widget=widget, initial=form.initial, **common)
    kind = SecondsField if declared.marker.parse is parse_seconds else forms.CharField
    return kind(widget=text_input(form.placeholder, form.offers, many=option.takes_names), **common)


def as_typed(option: JobOption, value: Any) -> str | bool:
    """What the option's input shows for a draft's value. It is empty for a value that the input cannot hold."""
    if isinstance(value, bool):
        return value
    if option.takes_pairs:
        return "\n".join(f"{name}={text}" for name, text in typeable_pairs(value).items())
    if option.takes_names:
        return ", ".join(each.get("name", "") if isinstance(each, dict) else each for each in value)
    if isinstance(value, int) and option.declared.marker.parse is parse_seconds:
        size, unit = next(each for each in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")) if value % each[0] == 0)
        return f"{value // size}{unit}" if value > 0 else str(value)
    if isinstance(value, int) and option.declared.marker.parse and 0 < value < 10**15:
        return words if parse_size(words := size_in_words(value)) == value else str(value)
    return str(value) if fits_a_line(str(value)) else ""


def typeable_pairs(value: Mapping[str, Any] | list[dict[str, Any]]) -> dict[str, str]:
    """Those entries of a map, or plain variables of `env`, that a line of NAME=VALUE gives back unchanged."""
    if isinstance(value, list):
        given = [each.get("name") for each in value]
        plain = (each for each in value if each.keys() <= {"name", "value"} and given.count(each.get("name")) == 1)
        value = {each.get("name", ""): each.get("value", "") for each in plain}
    pairs = ((name, str(text)) for name, text in value.items() if name and "=" not in name)
    return {name: text for name, text in pairs if fits_a_line(name) and fits_a_line(text)}


def fits_a_line(text: str) -> bool:
    return text == text.strip() and "\n" not in text and "\r" not in text
