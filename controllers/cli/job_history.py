"""`gpuctl get`, `wait` and `rerun`. Through the console they also find jobs that have been deleted."""

import time
from argparse import Namespace
from typing import Any

import msgspec

from controllers.actions import job_copies
from controllers.api.workload import Attempt
from controllers.cli.adding import AddCommand
from controllers.cli.console import job_argument, job_key, jobs_for
from controllers.cli.flags import flag_type
from controllers.cli.idle import idle_note
from controllers.cli.jobs import act
from controllers.cli.output import show
from controllers.client.results import Job
from controllers.failures.wording import describe_cause
from controllers.util.units import parse_seconds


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
        job_argument(sub, uid=True)


def get(args: Namespace) -> None:
    jobs = jobs_for(args)
    job = jobs.get(job_key(args, jobs), uid=args.uid).data
    if args.output == "json":
        show("json", job["manifest"] if args.manifest else job, (), ())
        return
    if not args.manifest:
        _show_summary(job)
    print(job_copies.as_yaml(job["manifest"]), end="")  # YAML escapes control characters


def wait(args: Namespace) -> None:
    jobs = jobs_for(args)
    job = jobs.wait(job_key(args, jobs), uid=args.uid, timeout=args.timeout)
    show(args.output, ending_of(job), (), [[state_line(job)]])
    args.status = int(not job.succeeded)


def ending_of(job: Job) -> dict[str, str]:
    return {"target": job.key, "state": job.state, "message": job.message}


def state_line(job: Job) -> str:
    return f"{job.key}: {job.state}" + (f": {job.message}" if job.message else "")


def rerun(args: Namespace) -> None:
    act(args, "rerun", name=args.name, takeOver=args.take_over)


def _show_summary(job: dict[str, Any]) -> None:
    goodput = job.get("goodput")
    facts = {
        "Job": job["key"],
        "UID": job["uid"],
        "State": job["state"],
        "Message": job["message"],
        "Idle": idle_note(job["key"], job, time.time()),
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
