"""Commands that reserve GPUs for a queue."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec

from controllers.actions.plans import carry_out
from controllers.api.gpureservation import GpuReservation, ReservationPhase
from controllers.cli.adding import AddCommand
from controllers.cli.flags import flag_type, whole_number
from controllers.cli.fleet import connect, report
from controllers.cli.output import show, show_preview
from controllers.kube.client import Client
from controllers.util.times import EXAMPLES, parse_time, rfc3339
from controllers.util.units import parse_duration


def commands(add: AddCommand) -> None:
    sub = add(reserve, "reserve GPUs for a queue between two times")
    sub.add_argument("name", metavar="NAME")
    _spec_flags(sub, required=True)
    add(reservations, "list reservations").add_argument("--all", action="store_true", help="those that have ended too")
    sub = add(reservation, "edit a reservation, extend it, or cancel it")
    sub.add_argument("verb", choices=("edit", "extend", "cancel", "delete"), help="delete is the same as cancel")
    sub.add_argument("name", metavar="NAME")
    _spec_flags(sub, required=False)
    sub.add_argument("--by", type=flag_type(parse_duration), metavar="TIME", help="for extend, such as 12h")
    sub.set_defaults(usage_error=_usage_error)


def reserve(args: Namespace) -> None:
    _carry_out(args, connect(args), _spec(args, {}))


def reservations(args: Namespace) -> None:
    from controllers.actions import reservations as actions  # it loads numpy

    found = [
        each
        for each in actions.reservations(connect(args))
        if args.all or each.status.phase is not ReservationPhase.ENDED
    ]
    rows = [_row(each) for each in sorted(found, key=lambda each: (parse_time(each.spec.start), each.name))]
    columns = ("name", "queue", "gpus", "start", "end", "phase", "message")
    show(args.output, rows, [each.upper() for each in columns], ([row[each] for each in columns] for row in rows))


def reservation(args: Namespace) -> None:
    from controllers.actions import objects
    from controllers.actions.reservations import RESERVATION  # it loads numpy

    client = connect(args)
    found = objects.find(client, RESERVATION, args.name)
    spec = _spec(args, objects.settings_of(found.spec)) if args.verb in ("edit", "extend") else None
    if spec and args.by:
        spec["end"] = rfc3339(parse_time(spec["end"]) + timedelta(seconds=args.by))
    _carry_out(args, client, spec, objects.version_of(found))


def _carry_out(args: Namespace, client: Client, spec: dict[str, Any] | None, version: str = "") -> None:
    from controllers.actions.objects import ObjectChange
    from controllers.actions.reservations import RESERVATION, plan  # it loads numpy

    make = partial(plan, client, ObjectChange(args.name, spec, version, RESERVATION))
    if args.dry_run:
        show_preview(args.output, make().preview.row())
    else:
        report(args, carry_out(make))


def _spec_flags(sub: ArgumentParser, *, required: bool) -> None:
    sub.add_argument("--queue", required=required, metavar="NAME")
    sub.add_argument("--gpus", type=whole_number, required=required, metavar="N")
    time = flag_type(parse_time)
    sub.add_argument("--start", type=time, required=required, metavar="TIME", help=f"now, or such as {EXAMPLES}")
    end = sub.add_mutually_exclusive_group(required=required)
    end.add_argument("--end", type=time, metavar="TIME")
    end.add_argument(
        "--for", type=flag_type(parse_duration), dest="length", metavar="TIME", help="from its start, such as 36h"
    )
    sub.add_argument("--gpu-model", metavar="MODEL", help="such as H100, or A100|H100 for either")
    sub.add_argument("--require", metavar="LABEL", help="all in one domain of this node label")
    sub.add_argument("--selector", type=_label, action="append", metavar="LABEL=VALUE", help="only on such nodes")
    sub.add_argument("--tolerate", action="append", metavar="KEY", help="also on nodes with this taint")
    sub.add_argument("--dry-run", action="store_true", help="only say what would happen")


def _given(args: Namespace) -> dict[str, Any]:
    fields = {
        "queue": args.queue,
        "gpus": args.gpus,
        "start": args.start and rfc3339(args.start),
        "end": args.end and rfc3339(args.end),
        "gpuModel": args.gpu_model,
        "domainLabel": args.require,
        "nodeSelector": args.selector and dict(args.selector),
        "toleratedTaints": args.tolerate,
    }
    return {field: value for field, value in fields.items() if value is not None}


def _spec(args: Namespace, before: dict[str, Any]) -> dict[str, Any]:
    spec = before | _given(args)
    if args.length:
        spec["end"] = rfc3339(parse_time(spec["start"]) + timedelta(seconds=args.length))
    return spec


def _usage_error(args: Namespace) -> str:
    changes = bool(_given(args) or args.length)
    if args.verb == "extend":
        return "" if args.by and not changes else "extend takes --by TIME, and edit takes every other change"
    if args.by:
        return "only extend takes --by"
    if args.verb == "edit":
        return "" if changes else "say what to change, such as --end TIME or --gpus N"
    return f"{args.verb} takes no flag that changes a reservation" if changes else ""


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ArgumentTypeError(f"{text!r} is not LABEL=VALUE")
    return key, value


def _row(found: GpuReservation) -> dict[str, Any]:
    status = found.status
    state = {"phase": status.phase.value, "message": status.message, "conflict": status.conflict}
    return {
        "name": found.name,
        **msgspec.to_builtins(found.spec),
        **state,
        "nodes": status.nodes,
        "short": status.short,
    }
