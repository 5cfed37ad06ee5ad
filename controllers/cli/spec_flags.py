"""The flags of `gpuctl submit` that set a field of the job's spec."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from controllers.api import names
from controllers.api.gpujob import GPU_JOBS
from controllers.api.job_options import DEFAULT_GPUS, JOB_OPTIONS, JobOption, with_implied
from controllers.cli.flags import flag_type


def add_spec_flags(submit: ArgumentParser) -> None:
    for option in JOB_OPTIONS:
        if option.flag:
            submit.add_argument(
                option.flag_name, dest=option.field, help=option.flag.help, **_reading(option, option.flag.metavar)
            )
    topology = submit.add_mutually_exclusive_group()
    topology.add_argument(
        "--require", metavar="LABEL", help=f"wait for one domain of this node label, such as {names.DOMAIN}"
    )
    topology.add_argument("--prefer", metavar="LABEL", help="take one domain of this label if one fits, else spread")


def spec_from_flags(args: Namespace) -> dict[str, Any]:
    """The fields of the spec that the command line sets."""
    spec = {
        option.field: option.spec_value(given)
        for option in JOB_OPTIONS
        if option.flag and (given := getattr(args, option.field)) is not None
    }
    if args.command:
        spec["command"] = args.command
    if args.require or args.prefer:
        spec["topology"] = {"required": args.require} if args.require else {"preferred": args.prefer}
    return with_implied(spec)


def manifest_from_flags(name: str, args: Namespace) -> dict[str, Any]:
    spec = {"gpus": DEFAULT_GPUS, **spec_from_flags(args)}
    return {"apiVersion": GPU_JOBS.api_version, "kind": GPU_JOBS.kind, "metadata": {"name": name}, "spec": spec}


def _reading(option: JobOption, metavar: str) -> dict[str, Any]:
    """How argparse reads a field of this type. Sizes stay text, which `actions.prepare` parses as in a manifest."""
    declared = option.declared
    if declared.type is bool:
        return {"action": "store_true", "default": None}
    if option.choices:
        return {"choices": option.choices}
    if option.takes_pairs:
        return {"metavar": metavar, "type": _pair, "action": "append"}
    if declared.type is int:
        return {"metavar": metavar, "type": flag_type(declared.marker.parse) if declared.marker.parse else int}
    return {"metavar": metavar}


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value
