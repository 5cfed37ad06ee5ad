"""`gpuctl suspend`, `resume-job`, `keep`, `retry` and `requeue`."""

from argparse import Namespace

from controllers.cli.adding import AddCommand
from controllers.cli.console import job_argument
from controllers.cli.flags import flag_type
from controllers.cli.jobs import act
from controllers.util.units import parse_duration


def commands(add: AddCommand) -> None:
    pauser = add(suspend, "have a job give up its GPUs, and wait until it is resumed")
    resumer = add(resume_job, "queue a suspended job again")
    keeper = add(keep, "keep a job from being warned or suspended for idle GPUs")
    keeper.add_argument(
        "--for",
        dest="seconds",
        type=flag_type(parse_duration),
        metavar="TIME",
        help="such as 90m or 2d (default: 4h, or less if the queue allows no more)",
    )
    retrier = add(retry, "run the failed indexes of an array again")
    mover = add(requeue, "change the priority or the queue of a job that waits")
    mover.add_argument("--priority", type=int, metavar="N")
    mover.add_argument("--queue", metavar="NAME")
    mover.set_defaults(usage_error=_nothing_to_change)
    for sub in (pauser, resumer, keeper, retrier, mover):
        job_argument(sub, uid=True, index=sub is not retrier)
        sub.add_argument("--dry-run", action="store_true", help="only say what would happen")


def suspend(args: Namespace) -> None:
    act(args, "suspend")


def resume_job(args: Namespace) -> None:
    act(args, "resume")


def keep(args: Namespace) -> None:
    act(args, "keep", duration=args.seconds and round(args.seconds))


def retry(args: Namespace) -> None:
    act(args, "retry")


def requeue(args: Namespace) -> None:
    act(args, "requeue", priority=args.priority, queue=args.queue)


def _nothing_to_change(args: Namespace) -> str | None:
    return "requeue takes --priority, --queue or both" if (args.priority, args.queue) == (None, None) else None
