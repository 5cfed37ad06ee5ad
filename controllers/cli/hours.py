"""`gpuctl hours`: the usage ledger. It talks to the console, and needs no cluster."""

from argparse import Namespace

from controllers.cli import statement
from controllers.cli.adding import AddCommand
from controllers.cli.output import show
from controllers.client.client import Client
from controllers.usage.accounting import GROUPINGS

# A new kind goes last, so that the other columns keep their places.
KINDS = ("busy", "idle", "faults", "failures", "preemption", "planned", "unmeasured", "maintenance")


def commands(add: AddCommand) -> None:
    sub = add(hours, "show the GPU-hours that were used and lost, from the console")
    sub.add_argument("--days", type=int, default=30, metavar="N", help="up to today (30)")
    what = sub.add_mutually_exclusive_group()
    what.add_argument("--by", choices=GROUPINGS, default="team")
    what.add_argument("--losses", action="store_true", help="list each attempt that lost work, with the cause")
    statement.flags(add(statement.statement, "show a month's GPU-hours and what they cost, from the console"))


def hours(args: Namespace) -> None:
    keys: tuple[str, ...]
    if args.losses:
        route = "/losses"
        keys = ("day", "team", "job", "epoch", "kind", "incident", "unit")
        figures = {"HOURS": "lostSeconds", "AS CARDS": "cardSeconds"}
    else:
        route = ""
        keys = (*GROUPINGS[args.by], "unit")
        figures = {kind.upper(): f"{kind}Seconds" for kind in KINDS}
    answer = Client().api.get(f"/usage{route}", days=args.days, by=None if args.losses else args.by)
    rows = [row for row in answer["rows"] if args.namespace in (None, row["team"])]
    named = ({**row, "job": row["name"]} if "name" in row else row for row in rows)
    lines = (
        [*(row[key] or "" for key in keys), *(f"{row.get(name, 0) / 3600:.3f}" for name in figures.values())]
        for row in named
    )
    show(args.output, {**answer, "rows": rows}, (*(key.upper() for key in keys), *figures), lines)
