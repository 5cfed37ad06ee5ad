"""`gpuctl statement`: a month's GPU-hours and what they cost. It talks to the console, and needs no cluster."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from controllers.actions.outcome import Refused
from controllers.cli.output import say, show, warn
from controllers.client.client import Client
from controllers.usage.periods import Month

ROUTE = "/usage/statement"
HEADER = ("TEAM", "QUEUE", "PERSON", "MODEL", "UNIT", "FROM", "TO", "GPU-HOURS", "PRICE", "AMOUNT")


def flags(sub: ArgumentParser) -> None:
    sub.add_argument("month", nargs="?", type=_month, metavar="MONTH", help="such as 2026-03 (this month)")
    sub.add_argument("--queue", metavar="NAME", help="only this queue; -n gives only one team")
    sub.add_argument("--person", metavar="NAME", help="only the jobs that this person submitted")
    sub.add_argument("--csv", type=Path, metavar="FILE", help="write the statement there, for a spreadsheet")


def statement(args: Namespace) -> None:
    api = Client().api
    query = {"month": args.month, "team": args.namespace, "queue": args.queue, "person": args.person}
    if args.csv:
        content = api.get_csv(ROUTE, **query)
        try:
            args.csv.write_bytes(content)
        except OSError as error:
            raise Refused(f"cannot write {args.csv}: {error.strerror}") from None
        say(f"wrote {args.csv}")
        return
    found = api.get(ROUTE, **query)
    total = found["total"]
    amount = f"{total['amount']} {found['currency']}" if total["amount"] else "unpriced"
    last = ["TOTAL", *[" "] * 6, total["gpuHours"], " ", amount if found["lines"] else ""]
    show(args.output, found, HEADER, [*map(_cells, found["lines"]), last])
    _explain(found)


def _cells(line: dict[str, Any]) -> list[object]:
    who = [line["team"], line["queue"] or "", line["person"], line["model"]]
    return [
        *who,
        line["unit"],
        line["from"],
        line["to"],
        line["gpuHours"],
        line["price"] or "",
        line["amount"] or "unpriced",
    ]


def _explain(found: dict[str, Any]) -> None:
    total = found["total"]
    status = "provisional" if found["provisional"] else "final"
    simulated = "; it counts simulated machines" * found["simulated"]
    say(f"the statement of {found['month']} is {status}, and its days are those of {found['timeZone']}{simulated}")
    if total["gpuHours"] is None:
        warn(f"the ledger has counted no day of {found['month']}")
    elif (found["firstDay"] or "") > f"{found['month']}-01":
        warn(f"nothing is known of the days before {found['firstDay']}, when the ledger began")
    if float(total["unpricedGpuHours"]):
        warn(f"{total['unpricedGpuHours']} GPU-hours have no price, and are not in the amount")
    for unit, hours in total["unsizedHours"].items():
        warn(f"{hours} {unit}-hours are in neither total, because their size was not recorded")


def _month(text: str) -> Month:
    try:
        return Month.parse(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
