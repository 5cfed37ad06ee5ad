"""Commands about faulty machines and their repairs."""

import math
from argparse import Namespace
from dataclasses import asdict
from typing import Any

import msgspec

from controllers.actions import repairs as actions
from controllers.api.noderepair import RepairVerb
from controllers.cli.adding import AddCommand
from controllers.cli.flags import flag_type
from controllers.cli.fleet import connect, report, whoami
from controllers.cli.output import say, show
from controllers.util.units import parse_duration

VERBS = {"cancel": RepairVerb.CANCEL, "retry": RepairVerb.RETRY, "release": RepairVerb.RELEASE}


def commands(add: AddCommand) -> None:
    drain_parser = add(drain, "cordon a node and have its pods evicted")
    drain_parser.add_argument("--dry-run", action="store_true", help="only say what would be evicted")
    drain_parser.add_argument("--wait-for-jobs", action="store_true", help="evict nothing until its jobs have ended")
    drain_parser.add_argument(
        "--wait-at-most", type=flag_type(parse_duration), metavar="TIME", help="the same, but for no longer than this"
    )
    repairs_parser = add(repairs, "list the repairs that are open")
    repairs_parser.add_argument("--all", action="store_true", help="finished ones too")
    repair_parser = add(repair, "cancel a repair, or retry or release a quarantined machine")
    repair_parser.add_argument("verb", choices=VERBS)
    repair_parser.add_argument("repair", metavar="REPAIR", help="its name, or that of its node")
    faults_parser = add(faults, "show a machine's faults and warnings; with -o json, all the evidence for a return")
    faults_parser.add_argument("--device", default="", metavar="PCI", help="only this GPU's")
    for sub in (drain_parser, faults_parser):
        sub.add_argument("node", metavar="NODE")
    for sub in (drain_parser, repair_parser, add(pause, "stop all automatic repair")):
        sub.add_argument("--reason", default="")
    add(resume, "let automatic repair go on")


def drain(args: Namespace) -> None:
    client = connect(args)
    wait = args.wait_at_most or (math.inf if args.wait_for_jobs else None)
    if not args.dry_run:
        report(args, actions.drain(client, args.node, args.reason, whoami(client), wait))
        return
    if wait:
        say("the drain would first wait for the node's jobs; this is what it would evict if none ended")
    impacts = actions.preview_drain(client, args.node)
    show(
        args.output,
        [asdict(impact) for impact in impacts],
        (),
        [[impact.sentence] for impact in impacts] or [["evicts nothing"]],
    )


def repairs(args: Namespace) -> None:
    found = [each for each in actions.repairs(connect(args)) if args.all or not each.finished]
    rows = ([each.name, each.spec.node, each.spec.reason, each.phase, each.status.message] for each in found)
    data = msgspec.to_builtins([actions.summarize_repair(each) for each in found])
    show(args.output, data, ("NAME", "NODE", "REASON", "PHASE", "MESSAGE"), rows)


def repair(args: Namespace) -> None:
    client = connect(args)
    open_ones = [each for each in actions.repairs(client) if not each.finished]
    on_that_node = [each.name for each in open_ones if each.spec.node == args.repair]
    name = on_that_node[0] if len(on_that_node) == 1 else args.repair
    report(args, actions.order(client, name, VERBS[args.verb], args.reason, whoami(client)))


def faults(args: Namespace) -> None:
    data = msgspec.to_builtins(actions.evidence(connect(args), args.node, args.device))
    rows = (
        [_last(each), each["rule"] or each["kind"], each["code"] or "", each["device"], each["job"], each["count"]]
        for each in data["faults"]
    )
    show(args.output, data, ("LAST", "KIND", "XID", "DEVICE", "JOB", "COUNT"), rows)
    if data["warnings"] and args.output == "table":
        print()
        warnings = (
            [_last(each), each["rule"] or each["kind"], each["device"], each["count"], each["message"]]
            for each in data["warnings"]
        )
        show(args.output, None, ("LAST", "WARNING", "DEVICE", "COUNT", "MESSAGE"), warnings)


def _last(fault: dict[str, Any]) -> str:
    return f"{fault['last'][:19]}Z"


def pause(args: Namespace) -> None:
    client = connect(args)
    report(args, actions.set_paused(client, True, args.reason, whoami(client)))


def resume(args: Namespace) -> None:
    report(args, actions.set_paused(connect(args), False, "", ""))
