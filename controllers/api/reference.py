"""Writes the manual's page of custom resources, as Markdown, from the structs and their markers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_origin

import msgspec

from controllers.api.gpujob import EDITABLE_WITHOUT_RESTART, GPU_JOBS
from controllers.api.job_options import ATTACHMENT_FLAGS, JOB_OPTIONS
from controllers.api.names import API_VERSION
from controllers.api.openapi import Schema, description_of, element_of, is_struct, schema_of, spec_and_status
from controllers.api.schema import Crd, Declared, Field, declared_fields
from controllers.kube.resources import Resource
from controllers.util.generated import markdown_table
from controllers.util.words import some

_INTRODUCTION = f"""\
# Custom resources

This page lists every field of the custom resources in `{API_VERSION}`. `kubectl explain gpujob.spec` shows the same
descriptions, and `kubectl get crd gpujobs.gpucloud.dev -o yaml` also shows the patterns that text must match.
In a field's path, `[]` stands for each item of a list and `.*` for each value of a map.
"""
_BOUNDS = (
    ("minimum", "maximum", ""),
    ("minLength", "maxLength", " characters"),
    ("minItems", "maxItems", " items"),
    ("minProperties", "maxProperties", " keys"),
)


def page(resources: Sequence[Resource[Any]]) -> str:
    blocks = [
        _INTRODUCTION.strip(),
        markdown_table(("Kind", "Scope", "Short name", "Purpose"), map(_overview, resources)),
    ]
    for resource in resources:
        blocks += _section(resource)
        if resource is GPU_JOBS:
            blocks += _editing_and_flags()
    return "\n\n".join(blocks) + "\n"


def _overview(resource: Resource[Any]) -> list[str]:
    crd: Crd = resource.shape.crd
    link = f"[{resource.kind}](#{resource.kind.lower()})"
    return [link, crd.scope, _code(crd.short_names), description_of(resource).partition(". ")[0].rstrip(".") + "."]


def _section(resource: Resource[Any]) -> Iterator[str]:
    length = resource.shape.crd.max_name_length
    yield f"## {resource.kind}"
    yield description_of(resource) + (f" Its name has at most {length} characters." if length else "")
    for part in spec_and_status(resource):
        yield f"### {resource.kind} {part.name}"
        if part.marker.schemaless:
            yield part.marker.description
            if part.name == "status":
                continue
        fields = list(_nested_fields("", part.type, Field()))
        if part.name == "status":
            rows = ([f"`{path}`", _type(_schema(each)), each.marker.description] for path, each in fields)
            yield markdown_table(("Field", "Type", "Meaning"), rows)
            continue
        yield markdown_table(("Field", "Type", "Default", "Limits", "Meaning"), (_row(*each) for each in fields))
        if rules := [rule for path, each in (("", part), *fields) for rule in _rules(path, _schema(each))]:
            yield "The API server also enforces these rules."
            yield markdown_table(("Field", "Error message", "CEL rule"), rules)


def _editing_and_flags() -> Iterator[str]:
    editable = some([f"`{name}`" for name in EDITABLE_WITHOUT_RESTART], len(EDITABLE_WITHOUT_RESTART))
    yield "### Editing a running GpuJob"
    yield f"A running job keeps its pods when you edit {editable}. An edit of any other field replaces the pods."
    yield "### Flags of gpuctl submit"
    rows = [
        [
            f"`{each.flag_name} {each.flag.metavar or '|'.join(each.choices)}".strip() + "`",
            f"`{each.field}`",
            each.flag.help or "",
        ]
        for each in JOB_OPTIONS
        if each.flag
    ]
    rows += [[f"`{flag.name} {flag.metavar}`", "several", flag.help or ""] for flag in ATTACHMENT_FLAGS.values()]
    yield markdown_table(("Flag", "Field", "Help"), rows)
    yield (
        "A flag that sets a list or a map can be repeated. `--require LABEL` or `--prefer LABEL` sets `topology`, and "
        "the words after `--` set `command`."
    )


def _nested_fields(path: str, bare: Any, marker: Field) -> Iterator[tuple[str, Declared]]:
    """Every field below a value, with its path, parents first."""
    if element := element_of(bare):
        yield from _nested_fields(path + ("[]" if get_origin(bare) is tuple else ".*"), *element)
    elif is_struct(bare) and not marker.schemaless:
        for each in declared_fields(bare, marker.fields):
            below = f"{path}.{each.name}".lstrip(".")
            yield below, each
            yield from _nested_fields(below, each.type, each.marker)


def _schema(field: Declared) -> Schema:
    return schema_of(field.type, field.marker)


def _row(path: str, field: Declared) -> list[str]:
    schema = _schema(field)
    return [f"`{path}`", _type(schema), _default(field), _limits(schema), field.marker.description]


def _type(schema: Schema) -> str:
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    if "additionalProperties" in schema:
        return f"map of {_type(schema['additionalProperties'])}"
    if "enum" in schema:
        return _code(each or '""' for each in schema["enum"])
    return "time" if schema.get("format") == "date-time" else str(schema.get("type", "quantity"))


def _default(field: Declared) -> str:
    if field.marker.required:
        return "required"
    if field.marker.unset:
        return field.marker.unset
    if isinstance(field.default, int | float | str) and field.default != "":
        return _code([msgspec.json.encode(field.default).decode().strip('"')])
    return ""


def _limits(schema: Schema) -> str:
    limits = []
    for lower, upper, unit in _BOUNDS:
        low = schema.get(lower)
        high = schema.get(upper)
        unit = unit.removesuffix("s") if (low if high is None else high) == 1 else unit
        if low is not None and high is not None:
            limits.append(f"exactly {low:,}{unit}" if low == high else f"{low:,} to {high:,}{unit}")
        elif low is not None or high is not None:
            limits.append(f"at least {low:,}{unit}" if high is None else f"at most {high:,}{unit}")
    if (element := schema.get("items") or schema.get("additionalProperties")) and (each := _limits(element)):
        limits.append(f"each {each}")
    return ", ".join(limits)


def _rules(path: str, schema: Schema) -> Iterator[list[str]]:
    for rule in schema.get("x-kubernetes-validations", ()):
        field = (path + rule.get("fieldPath", "")).lstrip(".") or "spec"
        yield [f"`{field}`", rule["message"], f"`{rule['rule']}`"]
    if "items" in schema:
        yield from _rules(f"{path}[]", schema["items"])


def _code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)
