"""Prints the public interface of the checkout that it is run in, as JSON: for each kind of thing, a list of facts.

It runs against old releases too, so it may use only public names. A later release must state every fact of an earlier
one, and no requirement that the earlier one lacks.
"""

import importlib
import inspect
import json
import re
import runpy
import sys
from argparse import ArgumentParser, _SubParsersAction
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import django
import yaml
from django.core.management import load_command_class
from django.urls import URLResolver, get_resolver, resolve


def routes(patterns, prefix="/"):
    for each in patterns:
        path = prefix + re.sub(r"(?<!\?P)<[\w:]+>", "*", str(each.pattern))
        yield from routes(each.url_patterns, path) if isinstance(each, URLResolver) else [path]


def schema_facts(schema, path, named):
    """The fields of a JSON schema, with their types and choices. `named` has the schemas that it refers to."""
    if "$ref" in schema:
        schema = named[schema["$ref"].rpartition("/")[2]]
    yield path
    if "type" in schema:
        yield f"{path} is {schema['type']}"
    yield from (f"{path} may be {choice}" for choice in schema.get("enum", ()))
    yield from (f"{path} requires {name}" for name in schema.get("required", ()))
    for name, field in schema.get("properties", {}).items():
        yield from schema_facts(field, f"{path}.{name}", named)
    for alternative in (*schema.get("anyOf", ()), *schema.get("allOf", ())):
        yield from schema_facts(alternative, path, named)
    for container in ("items", "additionalProperties"):
        if isinstance(schema.get(container), dict):
            yield from schema_facts(schema[container], f"{path}[]", named)


def requests():
    document = resolve("/api/v1/openapi.json").func.keywords["api"].get_openapi_schema()
    named = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield (route := f"{method.upper()} {re.sub(r'{[^}]+}', '*', path)}")
            yield f"{route} is {operation['operationId']}"
            yield from (f"{route} accepts {name}" for scheme in operation.get("security", ()) for name in scheme)
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "query":
                    yield f"{route} ?{parameter['name']}"
                    if parameter["required"]:
                        yield f"{route} requires ?{parameter['name']}"
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield from schema_facts(content["schema"], f"{route} body", named)


def parser_facts(parser, command):
    yield command
    for action in parser._actions:
        for flag in action.option_strings:
            yield f"{command} {flag}"
            yield from (f"{command} {flag} {choice}" for choice in action.choices or ())
            if action.required:
                yield f"{command} requires {flag}"
        if isinstance(action, _SubParsersAction):
            for name, subcommand in action.choices.items():
                yield from parser_facts(subcommand, f"{command} {name}")
        elif not action.option_strings:
            yield from (f"{command} {choice}" for choice in action.choices or ())


def flags():
    main = importlib.import_module("controllers.cli.main").main
    with patch.object(ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit) as parse:
        with suppress(SystemExit):
            main([])
        yield from parser_facts(parse.call_args.args[0], "gpuctl")
    for name in ("up", "login_link"):
        yield from parser_facts(load_command_class("dashboard", name).create_parser("gpucloud", name), name)


def resources():
    for path in Path("controllers/crds").glob("*.yaml"):
        spec = yaml.safe_load(path.read_text())["spec"]
        kind = f"{spec['names']['kind']} ({spec['scope']})"
        yield from (f"{kind} is called {name}" for name in spec["names"].get("shortNames", ()))
        for version in spec["versions"]:
            yield from schema_facts(version["schema"]["openAPIV3Schema"], f"{kind} {version['name']}", {})


def value_paths(values, prefix=""):
    for key, value in values.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from value_paths(value, f"{prefix}{key}.")


def signature_facts(function, name):
    yield name
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {position}"
        yield f"{name} takes {parameter.name}{place}"
        if parameter.default is parameter.empty:
            yield f"{name} requires {parameter.name}"


def python_names():
    files = [*Path("controllers").glob("*/gpucloud_*.py")]
    files += [Path(f"controllers/providers/{name}.py") for name in ("interface", "conformance")]
    sys.path.append("controllers/sdk")  # one of its files imports another
    for path in files:
        for name, thing in runpy.run_path(str(path), run_name=path.stem).items():
            if name.startswith("_") or getattr(thing, "__module__", None) != path.stem:
                continue
            yield f"{path.stem}.{name}"
            members = inspect.getmembers(thing) if inspect.isclass(thing) else [("", thing)]
            for member, function in members:
                if inspect.isfunction(function) and (member == "__init__" or not member.startswith("_")):
                    yield from signature_facts(function, f"{path.stem}.{name}.{member}")


def client_names():
    if not Path("gpucloud").is_dir():
        return
    package = importlib.import_module("gpucloud")
    manual = Path("docs/jobs/python.md").read_text()
    yield from (f"gpucloud.{name}" for name in package.__all__)
    for member, function in inspect.getmembers(package.Client, inspect.isfunction):
        if member == "__init__" or f"`{member}(" in manual:
            yield from signature_facts(function, f"gpucloud.Client.{member}")


def documented_settings():
    manual = "".join(path.read_text() for path in Path("docs").rglob("*.md"))
    reference = "".join(path.read_text() for path in Path("docs").glob("reference/settings.md"))
    listed = re.findall(r"^\| `([A-Z_]+)` \|", reference, re.MULTILINE)  # its tables leave out the prefix
    return [*re.findall(r"\bGPUCLOUD_[A-Z_]+[A-Z]\b", manual), *(f"GPUCLOUD_{name}" for name in listed)]


if __name__ == "__main__":
    django.setup()
    interface = {
        "routes": routes(get_resolver().url_patterns),
        "requests": requests(),
        "flags": flags(),
        "resources": resources(),
        "chart values": value_paths(yaml.safe_load(Path("deploy/chart/values.yaml").read_text())),
        "Python names": [*python_names(), *client_names()],
        "settings": documented_settings(),
    }
    print(json.dumps({kind: sorted(set(facts)) for kind, facts in interface.items()}))
