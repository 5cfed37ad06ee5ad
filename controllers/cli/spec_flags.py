"""The flags of `gpuctl submit` and `gpuctl run` that set fields of the job's spec."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping
from typing import Any

from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.api.attachments import attachments_of, with_attachments
from controllers.api.gpujob import GPU_JOBS
from controllers.api.job_options import (
    ATTACHMENT_FLAGS,
    DEFAULT_GPUS,
    JOB_OPTIONS,
    JobOption,
    with_field,
    with_implied,
)
from controllers.cli.flags import flag_type

# argparse takes any prefix that only one flag has. Scripts may use these, which later flags have come to share.
_ABBREVIATIONS = {
    "--sharing": ("--sh", "--sha", "--shar"),
    "--workers": ("--w", "--wo", "--wor", "--work"),
    "--selector": ("--se",),
}


def add_spec_flags(submit: ArgumentParser) -> None:
    for option in JOB_OPTIONS:
        if option.flag:
            reading = _reading(option, option.flag.metavar)
            submit.add_argument(option.flag_name, dest=option.field, help=option.flag.help, **reading)
            for short in _ABBREVIATIONS.get(option.flag_name, ()):
                submit.add_argument(short, dest=option.field, help=SUPPRESS, **reading)
    submit.add_argument("--con", dest="context", default=SUPPRESS, help=SUPPRESS)  # likewise, for --context
    for kind, flag in ATTACHMENT_FLAGS.items():
        reading = {"metavar": flag.metavar, "type": flag_type(kind.parse), "action": "append"}
        submit.add_argument(flag.name, dest="attachments", help=flag.help, **reading)
    topology = submit.add_mutually_exclusive_group()
    topology.add_argument(
        "--require", metavar="LABEL", help=f"wait for one domain of this node label, such as {names.DOMAIN}"
    )
    topology.add_argument("--prefer", metavar="LABEL", help="take one domain of this label if one fits, else spread")


def has_spec_flags(args: Namespace) -> bool:
    """Whether the command line says anything about the spec."""
    return bool(_fields(args, {}) or args.attachments) or (args.require, args.prefer) != (None, None)


def spec_from_flags(args: Namespace, start: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The fields of the spec that the command line sets, over those of `start`. Refused if flags contradict."""
    spec = _fields(args, start or {})
    if "count" not in spec.get("array", {"count": None}):
        raise Refused("--parallelism limits the copies of an array, so it needs --array N")
    try:
        return with_attachments(spec, [*attachments_of(spec), *(args.attachments or ())])
    except ValueError as error:
        raise Refused(str(error)) from None


def manifest_from_flags(name: str, args: Namespace, template: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The job that the flags describe. With a template's manifest, they change that job."""
    start = template or {"metadata": {}, "spec": {}}
    spec = {"gpus": DEFAULT_GPUS, **spec_from_flags(args, start["spec"])}
    metadata = {**start["metadata"], "name": name}
    return {"apiVersion": GPU_JOBS.api_version, "kind": GPU_JOBS.kind, "metadata": metadata, "spec": spec}


def _fields(args: Namespace, start: Mapping[str, Any]) -> dict[str, Any]:
    spec = dict(start)
    for option in JOB_OPTIONS:
        if option.flag and (given := getattr(args, option.field)) is not None:
            spec = with_field(spec, option.field, _over(spec.get(option.field), option.spec_value(given), option))
    if args.command:
        spec = with_field(spec, "args", None) | {"command": args.command}
    if args.require or args.prefer:
        spec["topology"] = {"required": args.require} if args.require else {"preferred": args.prefer}
    return with_implied(spec)


def _over(old: Any, new: Any, option: JobOption) -> Any:
    """Pairs are added to a template's own, and replace those of the same name. Any other value replaces the old."""
    if not (old and option.takes_pairs):
        return new
    return old | new if isinstance(new, dict) else list({each.get("name"): each for each in (*old, *new)}.values())


def _reading(option: JobOption, metavar: str) -> dict[str, Any]:
    """How argparse reads a field of this type. Sizes stay text, which `actions.prepare` parses as in a manifest."""
    declared = option.declared
    if declared.type is bool:
        return {"action": "store_true", "default": None}
    if option.choices:
        return {"choices": option.choices}
    if option.takes_pairs:
        return {"metavar": metavar, "type": _pair, "action": "append"}
    if option.takes_names:
        return {"metavar": metavar, "action": "append"}
    if declared.type is int:
        return {"metavar": metavar, "type": flag_type(declared.marker.parse) if declared.marker.parse else int}
    return {"metavar": metavar}


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value
