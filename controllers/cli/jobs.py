"""Commands about GpuJobs, and the other work that is queued with them."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from controllers.actions import jobs as actions
from controllers.actions.manifest import MAX_BYTES, parse_manifest
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.cli import fleet
from controllers.cli.console import job_key, jobs_for
from controllers.cli.output import say, show, show_preview
from controllers.cli.spec_flags import add_spec_flags, manifest_from_flags
from controllers.client.jobs import Jobs
from controllers.client.results import Outcome

_NOT_PRINTED = ("key", "state", "displayName")


def submit_flags(submit: ArgumentParser) -> None:
    submit.add_argument("what", metavar="FILE|NAME", help="a manifest (- for stdin), or with --image the job's name")
    add_spec_flags(submit)
    submit.set_defaults(takes_command=True)


def submit(args: Namespace) -> None:
    manifest = read_manifest(args)
    jobs = jobs_for(args)
    report(args, jobs.submit(settled(manifest, args, jobs)))


def read_manifest(args: Namespace) -> Any:
    return manifest_from_flags(args.what, args) if args.image else _from_file(args)


def settled(manifest: Any, args: Namespace, jobs: Jobs) -> dict[str, Any]:
    """The manifest with its namespace, and with what can be checked here checked."""
    body = actions.prepare(manifest, jobs.namespace, "")
    if args.namespace and body["metadata"]["namespace"] != args.namespace:
        raise Refused(f"the manifest is for the namespace {body['metadata']['namespace']}, not {args.namespace}")
    return body


def _from_file(args: Namespace) -> Any:
    if args.what == "-":
        return parse_manifest(sys.stdin.buffer.read(MAX_BYTES + 1))
    try:
        with Path(args.what).open("rb") as file:
            return parse_manifest(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise Refused(f"cannot read {args.what}: {error.strerror}; to submit by name, add --image") from None


def jobs(args: Namespace) -> None:
    found = [job.data for job in jobs_for(args).jobs(all_namespaces=args.all_namespaces, warn=say)]
    others = any(row["kind"] != "GpuJob" for row in found)
    columns = ["namespace", "name", "phase", "workers", "gpus", "restarts", *["source"] * others, "message"]
    rows = [{name: value for name, value in row.items() if name not in _NOT_PRINTED} for row in found]
    shown = ({**row, "name": row["displayName"]} for row in found)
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
    fleet.report(args, ActionOutcome(outcome.key, outcome.message, None, None, outcome.warnings))
