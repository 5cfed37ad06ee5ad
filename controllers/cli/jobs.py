"""Commands about GpuJobs, and the other work that is queued with them."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import msgspec

from controllers.actions import groups
from controllers.actions import jobs as actions
from controllers.actions.manifest import MAX_BYTES, parse_manifest
from controllers.actions.outcome import Refused
from controllers.api.gpugroup import GPU_GROUPS, GpuGroup, Workload
from controllers.api.gpujob import GPU_JOBS
from controllers.cli.fleet import connect, report, whoami
from controllers.cli.output import printable, show
from controllers.cli.spec_flags import add_spec_flags, manifest_from_flags
from controllers.jobs.summary import summarize
from controllers.kube.client import Client
from controllers.kube.errors import ApiError, NotFound


def submit_flags(submit: ArgumentParser) -> None:
    submit.add_argument("what", metavar="FILE|NAME", help="a manifest (- for stdin), or with --image the job's name")
    add_spec_flags(submit)


def uid_flag(sub: ArgumentParser) -> None:
    sub.add_argument("--uid", default="", help="this job of that name, and not the newest")


def submit(args: Namespace) -> None:
    manifest = manifest_from_flags(args.what, args) if args.image else _from_file(args)
    client = connect(args)
    body = actions.prepare(manifest, _namespace(args, client), whoami(client))
    if args.namespace and body["metadata"]["namespace"] != args.namespace:
        raise Refused(f"the manifest is for the namespace {body['metadata']['namespace']}, not {args.namespace}")
    report(args, actions.submit(client, body))


def _from_file(args: Namespace) -> Any:
    if args.what == "-":
        return parse_manifest(sys.stdin.buffer.read(MAX_BYTES + 1))
    try:
        with Path(args.what).open("rb") as file:
            return parse_manifest(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise Refused(f"cannot read {args.what}: {error.strerror}; to submit by name, add --image") from None


def jobs(args: Namespace) -> None:
    client = connect(args)
    namespace = "" if args.all_namespaces else _namespace(args, client)
    try:
        found: list[Workload] = [*client.list(GPU_JOBS, namespace)]
    except NotFound:
        raise Refused(actions.NOT_INSTALLED) from None
    others = _groups(client, namespace)
    found = sorted([*found, *others], key=lambda workload: (workload.metadata.namespace, _display_name(workload)))
    rows = msgspec.to_builtins([summarize(workload) for workload in found])
    columns = ["namespace", "name", "phase", "workers", "gpus", "restarts", *["source"] * bool(others), "message"]
    shown = ({**row, "name": _display_name(workload)} for workload, row in zip(found, rows, strict=True))
    show(args.output, rows, [name.upper() for name in columns], [[row[name] for name in columns] for row in shown])


def _groups(client: Client, namespace: str) -> list[GpuGroup]:
    """The namespace's GpuGroups, or none for somebody who may list only GpuJobs."""
    try:
        return client.list(GPU_GROUPS, namespace)
    except NotFound:
        return []
    except ApiError as error:
        if error.code != 403:
            raise
        print(f"gpuctl: batch Jobs and pod groups are left out: {printable(error)}", file=sys.stderr)
        return []


def _display_name(workload: Workload) -> str:
    """The name by which the other commands take this workload."""
    return workload.spec.source_name if isinstance(workload, GpuGroup) else workload.name


def cancel(args: Namespace) -> None:
    client = connect(args)
    report(args, actions.cancel(client, job_key(args, client)))


def _namespace(args: Namespace, client: Client) -> str:
    return str(args.namespace or client.connection.credentials.namespace)


def job_key(args: Namespace, client: Client) -> str:
    return str(args.job) if "/" in args.job else f"{_namespace(args, client)}/{args.job}"


def find_job(client: Client, args: Namespace) -> Workload:
    """The job that JOB and --uid name, among those that the cluster still has."""
    key = job_key(args, client)
    found = groups.find_workload(client, key)
    if found is None or args.uid not in ("", found.metadata.uid):
        advice = "for a deleted job, use GPUCLOUD_URL and GPUCLOUD_TOKEN in place of a kubeconfig"
        raise Refused(f"there is no job {key}{' with that UID' if args.uid else ''}; {advice}", 404)
    return found
