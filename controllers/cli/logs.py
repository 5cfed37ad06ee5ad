"""`gpuctl logs`. With a kubeconfig it reads the pods. Through the console it also reads what is saved."""

import codecs
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator

from controllers.actions import groups
from controllers.actions import logs as actions
from controllers.cli.console import ConsoleClient, console_for, job_route
from controllers.cli.fleet import connect
from controllers.cli.jobs import find_job, job_key, uid_flag
from controllers.cli.output import printable, show
from controllers.kube.client import Client

POLL_SECONDS = 1.0


def flags(sub: ArgumentParser, count: Callable[[str], int]) -> None:
    who = sub.add_mutually_exclusive_group()
    who.add_argument("--rank", type=count, default=0)
    who.add_argument("--all", action="store_true", help="every worker, merged by time")
    sub.add_argument("--epoch", type=count, metavar="N", help="that attempt; default: the latest that has a log")
    uid_flag(sub)
    sub.add_argument("--tail", type=count, metavar="LINES")
    sub.add_argument("-f", "--follow", action="store_true")


def logs(args: Namespace) -> None:
    if console := console_for(args):
        key = console.job_key(args)
        texts = _from_console(console, key, args)
    else:
        client = connect(args)
        key = job_key(args, client)
        texts = _from_pods(client, args)
    if args.output == "json":
        show(args.output, {"job": key, "rank": None if args.all else args.rank, "log": "".join(texts)}, (), ())
        return
    for text in texts:
        shown = "".join(c if c in "\n\r\t" else printable(c) for c in text) if sys.stdout.isatty() else text
        print(shown, end="", flush=True)


def _from_console(console: ConsoleClient, key: str, args: Namespace) -> Iterator[str]:
    route = f"{job_route(key)}/logs/text"
    always = {"rank": None if args.all else args.rank, "follow": args.follow}
    page = console.get(route, uid=args.uid, epoch=args.epoch, tail=args.tail, **always)
    said: set[str] = set()
    while True:
        _warn(page["notes"], said)
        yield page["text"]
        if page["next"] is None:
            return
        if not page["more"]:
            time.sleep(POLL_SECONDS)
        page = console.get(route, uid=page["uid"], after=page["next"], **always)


def _from_pods(client: Client, args: Namespace) -> Iterator[str]:
    job = actions.LoggedJob.of(find_job(client, args))
    if args.all:
        return _merged(client, job, args)
    chunks = actions.stream(client, job, args.rank, args.epoch, tail=args.tail, follow=args.follow)
    return codecs.iterdecode(chunks, "utf-8", errors="replace")


def _merged(client: Client, job: actions.LoggedJob, args: Namespace) -> Iterator[str]:
    log = actions.open_attempt(client, job, None, args.epoch, most_pods=None)
    page = log.after(None, follow=args.follow) if args.tail is None else log.tail(args.tail, follow=args.follow)
    said: set[str] = set()
    while True:
        _warn(log.notes, said)
        yield page.text(ranks=True)
        if page.position is None:
            return
        if not page.more:
            time.sleep(POLL_SECONDS)
        now = groups.find_workload(client, job.key)
        job = actions.LoggedJob(job.key, job.uid, now if now and now.metadata.uid == job.uid else None)
        log = actions.open_attempt(client, job, None, None, page.position, most_pods=None)
        page = log.after(page.position, follow=args.follow)


def _warn(notes: Iterable[str], said: set[str]) -> None:
    for note in notes:
        if note not in said:
            said.add(note)
            print(f"gpuctl: warning: {printable(note)}", file=sys.stderr)
