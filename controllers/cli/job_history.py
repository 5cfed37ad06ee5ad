"""`gpuctl get`, `wait` and `rerun`. Through the console they also find jobs that have been deleted."""

import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import msgspec

from controllers.actions import job_copies
from controllers.actions import jobs as actions
from controllers.actions.job_states import CUT_SHORT, JobState, state_of
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.api.gpugroup import Workload
from controllers.api.gpujob import GPU_JOBS
from controllers.api.workload import Attempt
from controllers.cli.console import ConsoleClient, console_for, job_route
from controllers.cli.flags import flag_type
from controllers.cli.fleet import connect, report, whoami
from controllers.cli.health import AddCommand
from controllers.cli.jobs import find_job, uid_flag
from controllers.cli.output import show, show_preview
from controllers.failures.wording import describe_cause
from controllers.jobs.status import resource_of
from controllers.jobs.summary import summarize
from controllers.kube.client import Client
from controllers.kube.decoding import UnreadableObject
from controllers.kube.errors import ApiError, Gone, Unreachable
from controllers.util.units import parse_seconds

POLL_SECONDS = 1.0
WATCH_SECONDS = 10
Job = dict[str, Any]  # as `GET /api/v1/jobs/NAMESPACE/NAME` gives it, or the part of that which the cluster has


def commands(add: AddCommand) -> None:
    getter = add(get, "show a job, its attempts and its manifest")
    getter.add_argument("--manifest", action="store_true", help="print only the manifest, as YAML")
    waiter = add(wait, "wait until a job has ended, and exit 0 only if it succeeded")
    waiter.add_argument("--timeout", type=flag_type(parse_seconds), metavar="TIME", help="such as 90s or 2h")
    again = add(rerun, "submit a copy of a job")
    again.add_argument("--name", default="", help="the copy's name (default: JOB-run2, or the next that is free)")
    again.add_argument("--take-over", action="store_true", help="resume from the job's checkpoint")
    again.add_argument("--dry-run", action="store_true", help="only say what would be submitted")
    for sub in (getter, waiter, again):
        sub.add_argument("job", metavar="JOB", help="NAME or NAMESPACE/NAME")
        uid_flag(sub)


def get(args: Namespace) -> None:
    if console := console_for(args):
        job = console.get(job_route(console.job_key(args)), uid=args.uid)
    else:
        workload = find_job(connect(args), args)
        job = _describe(workload, state_of(workload))
    if args.output == "json":
        show("json", job["manifest"] if args.manifest else job, (), ())
        return
    if not args.manifest:
        _show_summary(job)
    print(job_copies.as_yaml(job["manifest"]), end="")  # YAML escapes control characters


def wait(args: Namespace) -> None:
    deadline = time.monotonic() + (float("inf") if args.timeout is None else args.timeout)
    console = console_for(args)
    job, advance = _poll_console(console, args) if console else _watch_cluster(connect(args), args)
    while not JobState(job["state"]).ended:
        if (left := deadline - time.monotonic()) <= 0:
            raise Refused(f"{job['key']} is still {job['state'].lower()} after {args.timeout} s")
        job = advance(left) or job
    said = f"{job['key']}: {job['state']}" + (f": {job['message']}" if job["message"] else "")
    show(args.output, {"target": job["key"], "state": job["state"], "message": job["message"]}, (), [[said]])
    args.status = int(job["state"] != JobState.SUCCEEDED)


def rerun(args: Namespace) -> None:
    if console := console_for(args):
        route = f"{job_route(console.job_key(args))}/rerun"
        asked = {"uid": args.uid, "name": args.name, "takeOver": args.take_over}
        preview = console.get(route, **asked)
        if args.dry_run:
            show_preview(args.output, preview)
        else:
            done = console.post(route, {**asked, "digest": preview["digest"]})
            report(args, ActionOutcome(done["target"], done["message"], None, None, tuple(done["warnings"])))
        return
    client = connect(args)
    job = job_copies.copyable(find_job(client, args))
    namespace = job.metadata.namespace
    name = args.name or job_copies.next_name(job.name, lambda each: bool(client.find(GPU_JOBS, f"{namespace}/{each}")))
    body = actions.prepare(job_copies.copy_of(job, name, take_over=args.take_over), namespace, whoami(client))
    if args.dry_run:
        show_preview(args.output, actions.plan_submission(client, body).preview.row())
    else:
        report(args, actions.submit(client, body))


# Waits for at most that many seconds, and gives the job's latest state. None if there is no news, as in an outage.
Advance = Callable[[float], Job | None]


def _poll_console(console: ConsoleClient, args: Namespace) -> tuple[Job, Advance]:
    first = console.get(job_route(console.job_key(args)), uid=args.uid)

    def advance(seconds: float) -> Job | None:
        time.sleep(min(POLL_SECONDS, seconds))
        try:
            return console.get(job_route(first["key"]), uid=first["uid"])
        except Refused as refused:
            # A job that is deleted at once can be in neither the cluster nor the history for a moment.
            unrecorded = refused.code == 404 and time.monotonic() < began + WATCH_SECONDS
            if not (unrecorded or _passes(refused.code)):
                raise
            return None

    began = time.monotonic()
    return first, advance


def _watch_cluster(client: Client, args: Namespace) -> tuple[Job, Advance]:
    """A watch also delivers the last state of a job that is deleted as it finishes."""
    latest = find_job(client, args)
    meta, resource = latest.metadata, resource_of(latest)
    only = {"fieldSelector": f"metadata.name={meta.name}"}
    version = ""

    def next_state(seconds: float) -> JobState:
        nonlocal latest, version
        if not version:
            page = next(client.pages(resource, meta.namespace, only))
            if not (same := [each for each in page.items if each.metadata.uid == meta.uid]):
                return state_of(latest, deleted=True, witnessed=False)
            version = page.version
            latest = latest if isinstance(same[0], UnreadableObject) else same[0]
            return state_of(latest)
        for kind, item in client.watch(
            resource, meta.namespace, only, version, max(1, int(min(WATCH_SECONDS, seconds)))
        ):
            version = item.metadata.resource_version
            if kind != "BOOKMARK" and not isinstance(item, UnreadableObject):
                latest = item
            if (state := state_of(latest, deleted=kind == "DELETED")).ended:
                return state
        return state_of(latest)

    def advance(seconds: float) -> Job | None:
        nonlocal version
        try:
            state = next_state(seconds)
        except Gone:
            version = ""
            return None
        except (Unreachable, ApiError) as error:
            if isinstance(error, ApiError) and not _passes(error.code):
                raise
            time.sleep(min(POLL_SECONDS, seconds))
            return None
        return _describe(latest, state)

    return _describe(latest, state_of(latest)), advance


def _passes(status: int) -> bool:
    """Whether a later request may fare better. A wait of days must outlast a restart of the server."""
    return status == 429 or status >= 500


def _describe(workload: Workload, state: JobState) -> Job:
    job: Job = msgspec.to_builtins(summarize(workload))
    return job | {
        "key": workload.id,
        "state": state.value,
        "message": CUT_SHORT.get(state, job["message"]),
        "attempts": msgspec.to_builtins(workload.status.attempts),
        "manifest": job_copies.manifest_of(workload),
    }


def _show_summary(job: Job) -> None:
    goodput = job.get("goodput")
    facts = {
        "Job": job["key"],
        "UID": job["uid"],
        "State": job["state"],
        "Message": job["message"],
        "Queue": job["queue"],
        "Submitted by": job["submittedBy"],
        "Created": job["createdAt"],
        "Ended": job.get("endedAt") or job["finishedAt"],
        "Deleted": job.get("deletedAt"),
        "Goodput": goodput and f"{goodput['share']:.0%}",
    }
    show("table", None, (), [[f"{name}:", value] for name, value in facts.items() if value])
    if job["attempts"]:
        print()
        lines = map(_attempt_line, msgspec.convert(job["attempts"], list[Attempt]))
        show("table", None, ("EPOCH", "ON", "ADMITTED", "ENDED", "REASON", "CAUSE"), lines)
    print()


def _attempt_line(attempt: Attempt) -> list[object]:
    cause = describe_cause(attempt, with_log_text=True)
    return [attempt.epoch, attempt.where, attempt.admitted_at, attempt.ended_at or "", attempt.reason, cause]
