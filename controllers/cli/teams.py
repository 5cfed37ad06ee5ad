"""`gpuctl queues` and `gpuctl create-team`."""

from argparse import Namespace
from functools import partial
from typing import Any

from controllers.actions import objects
from controllers.actions.job_reports import NOT_INSTALLED
from controllers.actions.outcome import Refused
from controllers.actions.plans import carry_out
from controllers.actions.teams import TeamRequest, plan_team
from controllers.api.gpuqueue import GPU_QUEUES, QueueSpec
from controllers.api.namespace_queues import namespaces_by_queue
from controllers.api.workload import DEFAULT_QUEUE
from controllers.cli.adding import AddCommand
from controllers.cli.console import console_for
from controllers.cli.flags import flag_type, whole_number
from controllers.cli.fleet import connect, read_usage, report
from controllers.cli.output import show, show_preview
from controllers.kube.client import Client
from controllers.kube.errors import NotFound
from controllers.kube.resources import NAMESPACES
from controllers.util.units import parse_seconds, seconds_as_text
from controllers.util.words import some

_SETTINGS = objects.settings_of(QueueSpec()).keys()
_HEADER = (
    "NAME",
    "GUARANTEED",
    "LIMIT",
    "HELD",
    "OTHER SCHEDULERS",
    "DEFAULT TIME",
    "MAX TIME",
    "MIN RUN",
    "DEFAULT FOR",
)


def commands(add: AddCommand) -> None:
    add(queues, "list the queues, with what each holds and what its team holds through other schedulers")
    sub = add(create_team, "make a team's namespace and queue; it needs a kubeconfig, and can be repeated")
    sub.add_argument("name", metavar="NAME")
    sub.add_argument("--guaranteed", type=whole_number, metavar="GPUS")
    sub.add_argument("--limit", type=whole_number, metavar="GPUS")
    for flag, dest, words in (
        ("--default-time-limit", "defaultTimeLimitSeconds", "for work that gives none, such as 12h"),
        ("--max-time-limit", "maxTimeLimitSeconds", "such as 7d"),
        ("--min-run-time", "minRunSeconds", "how long a job runs before it may be preempted, such as 2h"),
        ("--usage-half-life", "usageHalfLifeSeconds", "its fair share also counts past usage, which fades; such as 7d"),
    ):
        sub.add_argument(flag, dest=dest, type=flag_type(parse_seconds), metavar="TIME", help=words)
    for flag, dest, words in (
        ("--time-sharing", "timeSharing", "after that minimum, long jobs give way at a checkpoint"),
        ("--count-fractions", "countFractions", "count shares and slices, as their fraction of a card"),
        ("--count-foreign-pods", "countForeignPods", "count the GPUs that it holds through other schedulers"),
    ):
        sub.add_argument(flag, dest=dest, action="store_true", help=words)
    sub.add_argument("--adopt", action="store_true", help="use the namespace though it exists already")
    sub.add_argument("--dry-run", action="store_true", help="only say what would be made")


def create_team(args: Namespace) -> None:
    settings = {key: value for key, value in vars(args).items() if key in _SETTINGS}
    make = partial(plan_team, connect(args), TeamRequest(args.name, settings, args.adopt))
    if args.dry_run:
        show_preview(args.output, make().preview.row())
    else:
        report(args, carry_out(make))


def queues(args: Namespace) -> None:
    found = console.api.get("/feeds/queues")["items"] if (console := console_for(args)) else _read(connect(args))
    keys = ("exists", *_SETTINGS, "counted", "foreign", "defaultFor")
    rows = [{"name": name, **{key: row.get(key) for key in keys}} for name, row in sorted(found.items())]
    show(args.output, rows, _HEADER, map(_line, rows))


def _read(client: Client) -> dict[str, dict[str, Any]]:
    """Rows like those of the `queues` feed, from the pods that are bound."""
    from controllers.scheduling.pod_charges import queue_holdings  # only this command needs the scheduler's model

    try:
        specs = {DEFAULT_QUEUE: QueueSpec()} | {each.name: each.spec for each in client.list(GPU_QUEUES)}
    except NotFound:
        raise Refused(NOT_INSTALLED) from None
    teams = namespaces_by_queue(client.list(NAMESPACES))
    held = queue_holdings(read_usage(client), specs, {name: queue for queue in teams for name in teams[queue]})
    return {
        name: {
            **objects.settings_of(specs.get(name, QueueSpec())),
            "exists": name in specs,
            "counted": float(held.counted[name]),
            "foreign": float(held.foreign[name]),
            "defaultFor": teams.get(name, []),
        }
        for name in {*specs, *teams, *held.counted}
    }


def _line(row: dict[str, Any]) -> list[object]:
    foreign = (
        row["foreign"] and f"{_figure(row['foreign'])} ({'counted' if row['countForeignPods'] else 'not counted'})"
    )
    times = (row["defaultTimeLimitSeconds"], row["maxTimeLimitSeconds"])
    return [
        row["name"] + " (no such queue)" * (not row["exists"]),
        row["guaranteed"],
        "" if row["limit"] is None else row["limit"],
        None if row["counted"] is None else _figure(row["counted"]),
        foreign or "",
        *(seconds_as_text(each) if each else "" for each in times),
        seconds_as_text(row["minRunSeconds"]) + " (shares time)" * row["timeSharing"] if row["minRunSeconds"] else "",
        some(row["defaultFor"] or []),
    ]


def _figure(gpus: float) -> str:
    return f"{gpus:.2f}".rstrip("0").rstrip(".")
