"""Commands about active checks: their results, running one, and admitting a new node."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import msgspec

from controllers.actions import checks as actions
from controllers.actions.action_context import ActionContext
from controllers.actions.outcome import Refused
from controllers.actions.plans import ActionPlan, carry_out
from controllers.cli.adding import AddCommand
from controllers.cli.fleet import connect, report, whoami
from controllers.cli.output import show, show_preview

if TYPE_CHECKING:
    from controllers.health.checks.overview import CheckView, ValueView

VALUE_HEADER = ("MEASUREMENT", "VALUE", "MEDIAN", "SPEED")


def commands(add: AddCommand) -> None:
    listing = add(checks, "list each machine's latest checks, or one machine's results for each GPU")
    listing.add_argument("node", nargs="?", default="", metavar="NODE")
    add(outliers, "list the GPUs that are slower than others of their model")
    run = add(check, "run the health checks on a node as soon as it is idle")
    run.add_argument("--only", default="", metavar="CHECK", help="run this HealthCheck alone")
    for sub in (run, add(admit, "let a new node take jobs although it has not passed its checks")):
        sub.add_argument("node", metavar="NODE")
        sub.add_argument("--reason", default="")
        sub.add_argument("--dry-run", action="store_true", help="only say what would be done")


def checks(args: Namespace) -> None:
    from controllers.actions import check_results  # it loads numpy, which would slow every command

    machines = check_results.machines(connect(args), args.node)
    if args.node and not machines:
        raise Refused(f"no HealthCheck selects {args.node}")
    rows = (
        [machine.node, each.check, each.state, f"{each.at[:19]}Z" if each.at else "never", _message(each)]
        for machine in machines
        for each in machine.checks
    )
    data = msgspec.to_builtins(machines[0] if args.node else machines)
    show(args.output, data, ("NODE", "CHECK", "STATE", "LAST", "MESSAGE"), rows)
    values = [row for each in machines[0].checks for row in _value_rows(each)] if args.node else []
    if values and args.output == "table":
        print()
        show(args.output, None, ("CHECK", "DEVICE", *VALUE_HEADER), values)


def outliers(args: Namespace) -> None:
    from controllers.actions import check_results

    found = check_results.slow_devices(connect(args))
    rows = (
        [each.node, each.check, each.part, *_cells(value), "yes" if each.confirmed else "no"]
        for each in found
        for value in each.values
    )
    show(args.output, msgspec.to_builtins(found), ("NODE", "CHECK", "DEVICE", *VALUE_HEADER, "CONFIRMED"), rows)


def check(args: Namespace) -> None:
    _carry_out(args, lambda context: actions.plan_run(context, args.node, args.only))


def admit(args: Namespace) -> None:
    _carry_out(args, lambda context: actions.plan_accept(context, args.node))


def _carry_out(args: Namespace, plan: Callable[[ActionContext], ActionPlan]) -> None:
    client = connect(args)
    if args.dry_run:
        show_preview(args.output, plan(ActionContext(client)).preview.row())
    else:
        report(args, carry_out(lambda: plan(ActionContext(client)), args.reason, whoami(client)))


def _message(view: "CheckView") -> str:
    return "; ".join(filter(None, (view.activity, view.not_run and f"not run: {view.not_run}", view.message)))


def _value_rows(view: "CheckView") -> Iterator[list[str]]:
    parts = [(each.part, each.values) for each in view.devices]
    parts += [(f"with {each.peer}", each.values) for each in view.trials]
    for part, values in parts:
        yield from ([view.check, part, *_cells(value)] for value in values)


def _cells(value: "ValueView") -> list[str]:
    cells = [value.name, f"{value.value:g} {value.unit}"]
    if value.shortfall is None:
        return [*cells, "", ""]
    return [*cells, f"{value.median:g}", f"{0 - value.shortfall:+.1%}{' (slow)' if value.slow else ''}"]
