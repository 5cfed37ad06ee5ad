"""`gpuctl run` submits a job, follows it, and exits as it did. `gpuctl follow` does the last two."""

import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Collection, Mapping

from controllers.actions.job_copies import next_name
from controllers.actions.outcome import Refused
from controllers.cli.adding import AddCommand
from controllers.cli.console import job_argument, job_key, jobs_for
from controllers.cli.following import Follower
from controllers.cli.job_history import ending_of
from controllers.cli.output import printable, say, show, warn
from controllers.cli.submission import read_submission, submit_flags, upload_and_submit
from controllers.client.client import Client
from controllers.client.jobs import Jobs
from controllers.client.results import Job, Outcome
from controllers.kube.errors import KubeError

DETACHED = 130  # as a shell reports Ctrl-C
_NUMBERED = re.compile(r"(.+)-run([0-9]{1,9})")


def commands(add: AddCommand) -> None:
    submit_flags(add(run, "submit a job as submit does, follow its logs, and exit 0 only if it succeeded"))
    job_argument(add(follow, "follow a job that has been submitted, as run does"), uid=True)


def run(args: Namespace) -> None:
    jobs, manifest = read_submission(args)
    metadata = manifest["metadata"]
    is_array = isinstance(spec := manifest.get("spec"), dict) and "array" in spec
    if asked := metadata.get("name"):
        metadata["name"] = _name_for_run(jobs, metadata["namespace"], asked, is_array=is_array)
    try:
        submitted = upload_and_submit(args, jobs, manifest)
    except KeyboardInterrupt:
        say("interrupted; `gpuctl jobs` shows whether the job was submitted, and an upload goes on from where it was")
        args.status = DETACHED
        return
    for warning in submitted.warnings:
        warn(warning)
    say(submitted.message + (f", since {asked} has been run before" if asked != metadata.get("name") else ""))
    _follow(args, jobs, submitted, is_array=is_array)


def follow(args: Namespace) -> None:
    jobs = jobs_for(args)
    job = jobs.get(job_key(args, jobs), uid=args.uid)
    _follow(args, jobs, job, is_array=bool(job.data.get("array")))


def _follow(args: Namespace, jobs: Jobs, followed: Job | Outcome, *, is_array: bool) -> None:
    args.status = 1  # however it stops, as when its output is closed
    try:
        job = Follower(jobs, sys.stderr if args.output == "json" else sys.stdout).follow(followed)
    except KeyboardInterrupt:
        _say_how_to_go_on(args, followed.key, is_array=is_array)
        args.status = DETACHED
    except (Refused, KubeError, BrokenPipeError):
        _say_how_to_go_on(args, followed.key, is_array=is_array)
        raise
    else:
        args.status = int(not job.succeeded)
        if args.output == "json":
            show("json", ending_of(job), (), ())


def choose_name(name: str, ended: Mapping[str, bool], checkpointed: Collection[str]) -> str:
    """The name itself the first time, and then NAME-run2, NAME-run3 and so on, so that no earlier run is lost.

    `ended` has the namespace's jobs. A deleted job's name stays taken while there is a checkpoint under it, which a new
    job of that name would be refused.
    """
    taken = {*ended, *checkpointed}
    if name not in taken:
        return name
    stem = numbered[1] if (numbered := _NUMBERED.fullmatch(name)) else name
    runs = {int(numbered[2]) if numbered else 1: name}
    for each in taken:
        # A long stem is cut to make room for the number.
        if (found := _NUMBERED.fullmatch(each)) and each == _run_name(stem, int(found[2])):
            runs[int(found[2])] = each
    if busy := next((each for _, each in sorted(runs.items()) if ended.get(each) is False), None):
        raise Refused(f"{busy} has not ended; wait for it, cancel it, or choose another name", 409)
    return next_name(runs[max(runs)], taken.__contains__)


def _run_name(stem: str, number: int) -> str:
    return next_name(f"{stem}-run{number - 1}", lambda _: False)


def _name_for_run(jobs: Jobs, namespace: str, name: str, *, is_array: bool) -> str:
    ended = {job.name: job.ended for job in jobs.jobs(namespace, warn=lambda _: None)}
    tags = []
    if isinstance(jobs, Client):
        with jobs.store() as store:
            tags = store.tags(f"{namespace}/{name.partition('-run')[0][:48]}")
    paths = (tag["name"].split("/") for tag in tags)
    owners = {path[1] for path in paths if path[2:3] == ["checkpoint"]}
    if is_array:  # each copy has a checkpoint under its own name
        owners = {copy[1] for each in owners if (copy := re.fullmatch(r"(.+)-[0-9]+", each))}
    return choose_name(name, ended, owners)


def _say_how_to_go_on(args: Namespace, key: str, *, is_array: bool) -> None:
    flags = [word for flag in ("kubeconfig", "context") if (to := getattr(args, flag)) for word in (f"--{flag}", to)]
    commands = {
        "follow it again": ["follow", key],
        "read its logs": ["logs", key, *(["--index", "0"] if is_array else [])],
        "cancel it": ["cancel", key],
    }
    say(f"detached from {key}, without stopping it")
    for purpose, words in commands.items():
        print(f"  {purpose + ':':18}{printable(shlex.join(['gpuctl', *words, *flags]))}", file=sys.stderr)
