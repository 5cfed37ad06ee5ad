"""`gpuctl maintenance`: plan work on many nodes, follow it, and deal with the nodes that are out for it."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from controllers.actions import maintenance as actions
from controllers.actions.action_context import ActionContext
from controllers.actions.plans import ActionPlan, carry_out
from controllers.api.maintenance import Maintenance, MaintenanceAction, NodeState
from controllers.cli.adding import AddCommand
from controllers.cli.flags import flag_type, whole_number
from controllers.cli.fleet import connect, report, whoami
from controllers.cli.output import printable, show, show_preview
from controllers.kube.clock import parse_timestamp
from controllers.util.times import EXAMPLES, parse_time, rfc3339, time_in_words
from controllers.util.units import parse_seconds

PlanFor = Callable[[ActionContext, str], ActionPlan]

_OF_A_MAINTENANCE: dict[str, tuple[PlanFor, str]] = {
    "pause": (actions.plan_pause, "take no more nodes out"),
    "resume": (actions.plan_resume, "go on after a pause, or after failures have stopped it"),
    "cancel": (actions.plan_cancel, "end it, and return its nodes as they are"),
    "delete": (actions.plan_delete, "delete the record of one that has ended"),
}
_OF_A_NODE: dict[str, tuple[PlanFor, str]] = {
    "hand-back": (actions.plan_hand_back, "say that the work on a held node is done; its checks follow"),
    "retry": (actions.plan_retry, "try again what has failed on a node"),
    "release": (actions.plan_release, "return a failed node as it is"),
}


def commands(top: AddCommand) -> None:
    commands, common = top.commands, top.common
    summary = "take nodes out a few at a time, when that costs their jobs least"
    parent = commands.add_parser("maintenance", help=summary, description=summary, parents=[common])
    parent.set_defaults(run=_list, all=False)
    verbs = parent.add_subparsers(metavar="VERB")

    def add(
        verb: str, run: Callable[[Namespace], None], summary: str, *positional: str, acts: bool = True
    ) -> ArgumentParser:
        sub: ArgumentParser = verbs.add_parser(verb, help=summary, description=summary, parents=[common])
        sub.set_defaults(run=run)
        for name in positional:
            sub.add_argument(name, metavar=name.upper())
        if acts:
            sub.add_argument("--reason", default="")
            sub.add_argument("--dry-run", action="store_true", help="only say what it would do")
        return sub

    sub = add("create", _create, "plan a maintenance; --dry-run says what it would cost", "name")
    sub.add_argument("-l", "--selector", type=_labels, metavar="KEY=VALUE,...", help="the labels of its nodes")
    sub.add_argument("--nodes", type=lambda text: sorted(set(text.split(","))), metavar="NODE,...")
    sub.add_argument("--all", action="store_true", help="every node that has GPUs")
    sub.add_argument("--action", type=str.capitalize, choices=[each.value for each in MaintenanceAction], required=True)
    sub.add_argument("--command", dest="command_name", metavar="NAME", help="of GPUCLOUD_MAINTENANCE_COMMANDS")
    sub.add_argument("--then-reboot", action="store_true", help="after the command")
    sub.add_argument("--webhook", metavar="NAME", help="of GPUCLOUD_MAINTENANCE_WEBHOOKS")
    sub.add_argument("--skip-burn-in", action="store_true")
    sub.set_defaults(usage_error=_choice_of_nodes)
    _pace_flags(sub, required=True)
    sub = add("edit", _edit, "change its deadline or its limits", "name")
    sub.set_defaults(usage_error=lambda args: "" if _pace(args) else "give something to change, such as --deadline")
    _pace_flags(sub, required=False)
    add("list", _list, "list those that have not ended", acts=False).add_argument(
        "--all", action="store_true", help="ended ones too"
    )
    add("show", _show, "show where each of its nodes stands", "name", acts=False)
    for verb, (plan, words) in _OF_A_MAINTENANCE.items():
        add(verb, partial(_on_target, plan, "name"), words, "name")
    add("skip", _skip, "leave out a node that has not had its turn", "name", "node")
    for verb, (plan, words) in _OF_A_NODE.items():
        add(verb, partial(_on_target, plan, "node"), words, "node")


def _pace_flags(sub: ArgumentParser, required: bool) -> None:
    moment = flag_type(lambda text: rfc3339(parse_time(text)))
    sub.add_argument("--deadline", type=moment, required=required, metavar="TIME", help=f"such as {EXAMPLES}")
    sub.add_argument("--not-before", type=moment, metavar="TIME", help="the earliest start")
    sub.add_argument("--max-unavailable", type=whole_number, metavar="N", help="the most nodes out at once; default 1")
    sub.add_argument("--node-time", type=flag_type(parse_seconds), metavar="TIME", help="for each node; default 20m")
    sub.add_argument("--max-failures", type=whole_number, metavar="N", help="it stops after so many; default 1")


def _labels(text: str) -> dict[str, str]:
    pairs = [each.partition("=") for each in text.split(",")]
    labels = {key.strip(): value.removeprefix("=").strip() for key, _, value in pairs}
    if len(labels) < len(pairs) or not all(
        key.strip() and equals and not key.endswith("!") for key, equals, _ in pairs
    ):
        raise ArgumentTypeError(
            f"{text!r} is not a list of different labels with their values, such as rack=a,gpu=h100"
        )
    return labels


def _choice_of_nodes(args: Namespace) -> str:
    return (
        ""
        if args.all != bool(args.selector or args.nodes)
        else "choose the nodes with --selector and --nodes, or with --all"
    )


def _pace(args: Namespace) -> dict[str, Any]:
    given = {
        "deadline": args.deadline,
        "notBefore": args.not_before,
        "maxUnavailable": args.max_unavailable,
        "nodeSeconds": args.node_time,
        "maxFailures": args.max_failures,
        "reason": args.reason or None,
    }
    return {field: value for field, value in given.items() if value is not None}


def _create(args: Namespace) -> None:
    spec = {
        **_pace(args),
        "action": args.action,
        "nodeSelector": {} if args.all else args.selector,
        "nodes": args.nodes,
        "command": args.command_name,
        "webhook": args.webhook,
        "thenReboot": args.then_reboot or None,
        "skipBurnIn": args.skip_burn_in or None,
    }
    _act(args, lambda scene: actions.plan_create(scene, args.name, spec))


def _edit(args: Namespace) -> None:
    _act(args, lambda scene: actions.plan_edit(scene, args.name, _pace(args)))


def _skip(args: Namespace) -> None:
    _act(args, lambda scene: actions.plan_skip(scene, args.name, args.node))


def _on_target(plan: PlanFor, argument: str, args: Namespace) -> None:
    _act(args, lambda scene: plan(scene, getattr(args, argument)))


def _act(args: Namespace, make: Callable[[ActionContext], ActionPlan]) -> None:
    client = connect(args)
    if args.dry_run:
        show_preview(args.output, make(ActionContext(client)).preview.row())
    else:
        report(args, carry_out(lambda: make(ActionContext(client)), args.reason, whoami(client)))


def _list(args: Namespace) -> None:
    found = [each for each in actions.maintenances(connect(args)) if args.all or not each.finished]
    rows = (
        [
            each.name,
            each.spec.action,
            time_in_words(each.spec.due),
            f"{sum(node.state is NodeState.DONE for node in each.status.nodes)}/{len(each.status.nodes)}",
            f"{sum(node.out for node in each.status.nodes)}/{each.spec.max_unavailable}",
            each.phase,
            each.status.message,
        ]
        for each in found
    )
    show(
        args.output, list(map(_summary, found)), ("NAME", "ACTION", "DEADLINE", "DONE", "OUT", "PHASE", "MESSAGE"), rows
    )


def _show(args: Namespace) -> None:
    maintenance = actions.find(connect(args), args.name)
    status = maintenance.status
    if args.output == "table":
        end = f", expected to end at {_minute(status.expected_end)}" if status.expected_end else ""
        print(printable(f"{maintenance.phase}: {status.message or 'no worker has looked at it yet'}"))
        print(f"Due at {time_in_words(maintenance.spec.due)}{end}.\n")
    rows = (
        [
            each.name,
            each.state,
            _minute(each.out_at) or (each.expected_out_at and f"about {_minute(each.expected_out_at)}") or "",
            _minute(each.back_at),
            each.message,
        ]
        for each in status.nodes
    )
    show(args.output, _summary(maintenance), ("NODE", "STATE", "OUT", "BACK", "MESSAGE"), rows)


def _summary(maintenance: Maintenance) -> dict[str, Any]:
    """With the fields that are at their defaults too."""

    def whole(item: Any) -> Any:
        if isinstance(item, msgspec.Struct):
            return {field.encode_name: whole(getattr(item, field.name)) for field in msgspec.structs.fields(item)}
        return list(map(whole, item)) if isinstance(item, tuple) else item

    return {"name": maintenance.name, "spec": whole(maintenance.spec), "status": whole(maintenance.status)}


def _minute(timestamp: str | None) -> str:
    return time_in_words(parse_timestamp(timestamp) // 60 * 60) if timestamp else ""
