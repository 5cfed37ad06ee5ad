"""`gpuctl logs`. With a kubeconfig it reads the pods. Through the console it also reads what is saved."""

import sys
from argparse import Namespace
from typing import TextIO

from controllers.cli.adding import AddCommand
from controllers.cli.console import job_argument, job_key, jobs_for
from controllers.cli.flags import whole_number
from controllers.cli.output import printable, show, warn


def commands(add: AddCommand) -> None:
    sub = add(logs, "print the output of one worker, or of all")
    who = sub.add_mutually_exclusive_group()
    who.add_argument("--rank", type=whole_number, default=0)
    who.add_argument("--all", action="store_true", help="every worker, merged by time")
    sub.add_argument("--epoch", type=whole_number, metavar="N", help="that attempt; default: the latest that has a log")
    job_argument(sub, uid=True)
    sub.add_argument("--tail", type=whole_number, metavar="LINES")
    sub.add_argument("-f", "--follow", action="store_true")


def logs(args: Namespace) -> None:
    jobs = jobs_for(args)
    key, rank = job_key(args, jobs), None if args.all else args.rank
    texts = jobs.logs(key, rank=rank, epoch=args.epoch, uid=args.uid, tail=args.tail, follow=args.follow, warn=warn)
    if args.output == "json":
        show(args.output, {"job": key, "rank": rank, "log": "".join(texts)}, (), ())
        return
    for text in texts:
        write_log(text, sys.stdout)


def write_log(text: str, to: TextIO) -> None:
    shown = "".join(c if c in "\n\r\t" else printable(c) for c in text) if to.isatty() else text
    print(shown, end="", file=to, flush=True)
