"""`gpuctl ranking`: the machines that keep failing jobs. It talks to the console, and needs no cluster."""

from argparse import Namespace
from typing import Any

from controllers.actions.outcome import Refused
from controllers.cli.adding import AddCommand
from controllers.cli.output import show
from controllers.client.client import Client
from controllers.util.words import job_name


def commands(add: AddCommand) -> None:
    sub = add(ranking, "rank the machines that fail more jobs than their peers, from the console")
    sub.add_argument("node", nargs="?", metavar="NODE", help="list this machine's failures")


def ranking(args: Namespace) -> None:
    answer = Client().api.get("/ranking")
    if args.node:
        return _show_evidence(args, answer["machines"])
    rows = (
        [*(each[key] for key in ("node", "model", "observed", "expected", "chance")), ",".join(each["alongside"])]
        for each in answer["machines"]
    )
    return show(args.output, answer, ("NODE", "MODEL", "FAILURES", "EXPECTED", "CHANCE", "ALONGSIDE"), rows)


def _show_evidence(args: Namespace, machines: list[dict[str, Any]]) -> None:
    machine = next((each for each in machines if each["node"] == args.node), None)
    if machine is None:
        raise Refused(f"{args.node} is not in the ranking")
    rows = (
        [
            f"{each['at'][:19]}Z",
            job_name(each["job"]),
            each["epoch"],
            "yes" if each["counts"] else "no",
            each["message"],
            each["fault"],
        ]
        for each in machine["failures"]
    )
    show(args.output, machine, ("ENDED", "JOB", "ATTEMPT", "COUNTS", "CAUSE", "FAULT"), rows)
