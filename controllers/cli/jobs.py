"""`gpuctl jobs` and `cancel`, and how any command that acts on a job reports."""

from argparse import Namespace
from typing import Any

from controllers.cli.adding import AddCommand
from controllers.cli.console import job_argument, job_key, jobs_for
from controllers.cli.idle import listed_message
from controllers.cli.output import say, show, show_outcome, show_preview
from controllers.client.results import Outcome

_NOT_PRINTED = ("key", "state", "displayName")


def commands(add: AddCommand) -> None:
    add(jobs, "list jobs").add_argument("-A", "--all-namespaces", action="store_true")
    job_argument(add(cancel, "stop a job and delete it"))


def jobs(args: Namespace) -> None:
    found = [job.data for job in jobs_for(args).jobs(all_namespaces=args.all_namespaces, warn=say)]
    others = any(row["kind"] != "GpuJob" for row in found)
    columns = ["namespace", "name", "phase", "workers", "gpus", "restarts", *["source"] * others, "message"]
    rows = [{name: value for name, value in row.items() if name not in _NOT_PRINTED} for row in found]
    shown = ({**row, "name": row["displayName"], "message": listed_message(row)} for row in found)
    show(args.output, rows, [name.upper() for name in columns], [[row[name] for name in columns] for row in shown])


def cancel(args: Namespace) -> None:
    jobs = jobs_for(args)
    report(args, jobs.cancel(job_key(args, jobs)))


def act(args: Namespace, verb: str, **fields: Any) -> None:
    """Carry out an action on the command's JOB, or with --dry-run say what it would do."""
    jobs = jobs_for(args)
    key = job_key(args, jobs)
    if args.dry_run:
        show_preview(args.output, jobs.preview(verb, key, uid=args.uid, **fields))
    else:
        report(args, jobs.act(verb, key, uid=args.uid, **fields))


def report(args: Namespace, outcome: Outcome) -> None:
    show_outcome(args.output, outcome.key, outcome.message, outcome.warnings)
