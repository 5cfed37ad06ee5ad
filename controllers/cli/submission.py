"""`gpuctl submit`, and the steps that `gpuctl run` shares with it: reading the manifest and uploading the code."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from controllers.actions import jobs as actions
from controllers.actions.manifest import MAX_BYTES, parse_manifest
from controllers.actions.outcome import Refused
from controllers.api.job_options import with_field
from controllers.cli.adding import AddCommand
from controllers.cli.console import jobs_for
from controllers.cli.jobs import report
from controllers.cli.output import say
from controllers.cli.progress import progress_bars, progress_lines
from controllers.cli.spec_flags import add_spec_flags, has_spec_flags, manifest_from_flags
from controllers.client.client import Client
from controllers.client.jobs import Jobs
from controllers.client.logins import environment_login
from controllers.client.results import Outcome
from controllers.sdk.gpucloud_code import MOST_BYTES, MOST_FILES
from controllers.util.units import size_in_words
from controllers.util.words import count

LOG_IN = "run `gpuctl login URL`, and leave out --kubeconfig and --context"


def commands(add: AddCommand) -> None:
    submit_flags(add(submit, "submit a GpuJob: FILE, or NAME --image IMAGE [-- COMMAND...]"))


def submit_flags(sub: ArgumentParser) -> None:
    sub.add_argument("what", metavar="FILE|NAME", help="a manifest (- for stdin), or with --image the job's name")
    limits = f"{MOST_BYTES // 2**30} GiB and {MOST_FILES:,} files"
    sub.add_argument("--code", type=Path, metavar="DIR", help=f"upload it, and run there; at most {limits}")
    sub.add_argument("--template", metavar="[NAMESPACE/]NAME", help="start from this template, not from --image")
    add_spec_flags(sub)
    sub.set_defaults(takes_command=True, usage_error=_usage_error)


def _usage_error(args: Namespace) -> str | None:
    if has_spec_flags(args) and not (args.image or args.template):
        return "give a manifest file alone, or a name with --image and other flags"
    return None


def submit(args: Namespace) -> None:
    jobs, manifest = read_submission(args)
    report(args, upload_and_submit(args, jobs, manifest))


def read_submission(args: Namespace) -> tuple[Jobs, dict[str, Any]]:
    """The way to the cluster, and the manifest with its namespace settled."""
    if args.template:
        jobs = jobs_for(args)
        if not isinstance(jobs, Client):
            raise Refused(f"templates are kept by the console; {LOG_IN}")
        manifest = manifest_from_flags(args.what, args, jobs.template(args.template))
        # A template names the volumes and Secrets of its own namespace.
        manifest["metadata"]["namespace"] = args.namespace or jobs.locate(args.template)[0].partition("/")[0]
    else:
        manifest = manifest_from_flags(args.what, args) if args.image else _from_file(args.what)
        jobs = jobs_for(args)
    body = actions.prepare(manifest, jobs.namespace, "")
    if args.namespace and body["metadata"]["namespace"] != args.namespace:
        raise Refused(f"the manifest is for the namespace {body['metadata']['namespace']}, not {args.namespace}")
    return jobs, body


def upload_and_submit(args: Namespace, jobs: Jobs, manifest: dict[str, Any]) -> Outcome:
    if args.code is None:
        return jobs.submit(manifest)
    # A stored login that --kubeconfig has set aside may well be another cluster's. The variables name this one's store.
    if not (console := jobs if isinstance(jobs, Client) else environment_login() and Client()):
        raise Refused(f"--code uploads through the console; {LOG_IN}")
    if not args.code.is_dir():
        raise Refused(f"--code takes a directory, and {args.code} is not one")
    if isinstance(spec := manifest.get("spec"), dict):  # the code that it names is replaced, and may be long gone
        manifest = manifest | {"spec": with_field(spec, "code", None)}
    jobs.check(manifest)  # so that a mistake is not found only after a long upload
    with progress_bars(progress_lines()) as progress:
        code = console.upload_code(args.code, namespace=manifest["metadata"]["namespace"], progress=progress)
    say(
        f"uploaded {count(code.files, 'file')}, {size_in_words(code.size)}, of which {size_in_words(code.sent)} was new"
    )
    return jobs.submit(manifest, code=code.digest)


def _from_file(name: str) -> Any:
    if name == "-":
        return parse_manifest(sys.stdin.buffer.read(MAX_BYTES + 1))
    try:
        with Path(name).open("rb") as file:
            return parse_manifest(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise Refused(f"cannot read {name}: {error.strerror}; to submit by name, add --image") from None
