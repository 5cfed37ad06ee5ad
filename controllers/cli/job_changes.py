"""`gpuctl suspend`, `resume-job`, `retry` and `requeue`."""

from argparse import Namespace

from controllers.cli.console import job_argument
from controllers.cli.health import AddCommand
from controllers.cli.jobs import act


def commands(add: AddCommand) -> None:
    pauser = add(suspend, "have a job give up its GPUs, and wait until it is resumed")
    resumer = add(resume_job, "queue a suspended job again")
    retrier = add(retry, "run the failed indexes of an array again")
    mover = add(requeue, "change the priority or the queue of a job that waits")
    mover.add_argument("--priority", type=int, metavar="N")
    mover.add_argument("--queue", metavar="NAME")
    mover.set_defaults(usage_error=_nothing_to_change)
    for sub in (pauser, resumer, retrier, mover):
        job_argument(sub, uid=True, index=sub is not retrier)
        sub.add_argument("--dry-run", action="store_true", help="only say what would happen")


def suspend(args: Namespace) -> None:
    act(args, "suspend")


def resume_job(args: Namespace) -> None:
    act(args, "resume")


def retry(args: Namespace) -> None:
    act(args, "retry")


def requeue(args: Namespace) -> None:
    act(args, "requeue", priority=args.priority, queue=args.queue)


def _nothing_to_change(args: Namespace) -> str | None:
    return "requeue takes --priority, --queue or both" if (args.priority, args.queue) == (None, None) else None
