"""`gpuctl replay`. It imports numpy, Rich and Plotly only when it runs, so that the other commands start quickly."""

import sys
from argparse import Namespace
from pathlib import Path

from controllers.actions.outcome import Refused
from controllers.cli.adding import AddCommand
from controllers.cli.output import printable, show
from controllers.util.words import count, duration

POLICIES = ("default", "time-sharing", "first-free", "pod-at-a-time")


def commands(add: AddCommand) -> None:
    sub = add(replay, "run the scheduler on a trace, with no cluster")
    sub.add_argument("--nodes", type=Path, required=True, metavar="FILE", help="CSV: sn, cpu_milli, memory_mib, gpu")
    sub.add_argument("--jobs", type=Path, required=True, metavar="FILE", help="CSV in the openb or the ITP layout")
    sub.add_argument("--policy", choices=POLICIES, default="default")
    sub.add_argument("--fill", action="store_true", help="submit the jobs in file order, and let none end")
    sub.add_argument("--report", type=Path, metavar="FILE.html", help="also write charts, as one page")


def replay(args: Namespace) -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from controllers.scheduling.replay import run
    from controllers.scheduling.replay.nodes import read_nodes
    from controllers.scheduling.replay.trace import read_jobs

    nodes = read_nodes(args.nodes)
    jobs = read_jobs(args.jobs, timed=not args.fill)
    if args.report:
        _check_report(args.report, args.nodes, args.jobs)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
        task = bar.add_task("Replaying", total=len(jobs))
        outcome = run.replay(nodes, jobs, args.policy, fill=args.fill, progress=lambda n: bar.update(task, completed=n))
    for warning in outcome.warnings():
        print(f"gpuctl: {printable(warning)}", file=sys.stderr)

    figures = outcome.figures()
    rows = [("Policy", args.policy), *outcome.headlines()]
    if not args.fill:
        by_size = figures["meanWaitSecondsByGpus"].items()
        rows += [(f"Mean wait for {count(int(gpus), 'GPU')}", duration(seconds)) for gpus, seconds in by_size]
    if args.report:
        from controllers.scheduling.replay.report import report

        try:
            args.report.write_text(report(outcome, args.nodes.name, args.jobs.name), "utf-8", "replace")
        except OSError as error:
            raise Refused(f"cannot write {args.report}: {error.strerror}") from None
    show(args.output, figures, (), rows)


def _check_report(path: Path, *inputs: Path) -> None:
    """Refuse a path that cannot take the report, before the run, which can be long."""
    if path.resolve() in [each.resolve() for each in inputs]:
        raise Refused(f"the report would overwrite {path}")
    if not path.parent.is_dir():
        raise Refused(f"cannot write {path}: there is no directory {path.parent}")
