"""`gpuctl inject`: has a simulated machine play a fault."""

from argparse import Namespace
from functools import partial

from controllers.actions.action_context import ActionContext
from controllers.actions.faults import plan_injection
from controllers.actions.plans import carry_out
from controllers.cli.adding import AddCommand
from controllers.cli.fleet import connect, report
from controllers.cli.output import show_preview


def commands(add: AddCommand) -> None:
    sub = add(inject, "have a simulated machine of the lab play a fault")
    sub.add_argument("node", metavar="NODE")
    sub.add_argument("fault", metavar="FAULT", help="such as off-bus or slow-card; a wrong name lists them all")
    sub.add_argument("--dry-run", action="store_true", help="only say what the fault would touch")


def inject(args: Namespace) -> None:
    make = partial(plan_injection, args.fault, ActionContext(connect(args)), args.node)
    if args.dry_run:
        show_preview(args.output, make().preview.row())
    else:
        report(args, carry_out(make))
