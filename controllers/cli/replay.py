"""`gpuctl replay`. It imports numpy, Rich and Plotly only when it runs, so that the other commands start quickly."""

from argparse import Namespace
from pathlib import Path

from controllers.actions.outcome import Refused
from controllers.api.workload import DEFAULT_QUEUE
from controllers.cli.adding import AddCommand
from controllers.cli.output import say, show, warn
from controllers.scheduling.replay.directory import JOBS_FILE, NODES_FILE, QUEUES_FILE
from controllers.util.words import count, duration, some

POLICIES = ("default", "time-sharing", "first-free", "pod-at-a-time")


def commands(add: AddCommand) -> None:
    sub = add(replay, "run the scheduler on a trace, with no cluster")
    sub.set_defaults(usage_error=_missing_files)
    sub.add_argument("directory", nargs="?", type=Path, metavar="DIR", help="as `gpuctl trace export` writes it")
    sub.add_argument("--nodes", type=Path, metavar="FILE", help="CSV: sn, cpu_milli, memory_mib, gpu")
    sub.add_argument("--jobs", type=Path, metavar="FILE", help="CSV in the openb or the ITP layout")
    sub.add_argument("--queues", type=Path, metavar="FILE", help="CSV: queue, guaranteed, limit, weight")
    sub.add_argument("--policy", choices=POLICIES, default="default")
    sub.add_argument("--fill", action="store_true", help="submit the jobs in file order, and let none end")
    sub.add_argument("--report", type=Path, metavar="FILE.html", help="also write charts, as one page")


def _missing_files(args: Namespace) -> str:
    missing = [f"--{flag}" for flag in ("nodes", "jobs") if not (args.directory or getattr(args, flag))]
    return f"the following arguments are required: {', '.join(missing)} (or a DIR)" if missing else ""


def replay(args: Namespace) -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from controllers.scheduling.replay import run
    from controllers.scheduling.replay.nodes import read_nodes
    from controllers.scheduling.replay.queues import read_queues
    from controllers.scheduling.replay.trace import read_jobs

    args.nodes = args.nodes or args.directory / NODES_FILE
    args.jobs = args.jobs or args.directory / JOBS_FILE
    nodes = read_nodes(args.nodes)
    jobs = read_jobs(args.jobs, timed=not args.fill)
    named = {job.queue for job in jobs} - {DEFAULT_QUEUE}
    beside = (args.directory or args.jobs.parent) / QUEUES_FILE
    if not args.queues and (args.directory or named or args.jobs.name == JOBS_FILE) and beside.is_file():
        args.queues = beside
        if not args.directory:
            say(f"the queues are those of {beside}")
    queues = read_queues(args.queues) if args.queues else {}
    if args.queues and (unlisted := sorted(named - queues.keys())):
        warn(f"{args.queues} does not list {some(unlisted)}, so no quota applies there")
    if args.report:
        _check_report(args.report, *filter(None, (args.nodes, args.jobs, args.queues)))
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
        task = bar.add_task("Replaying", total=len(jobs))
        outcome = run.replay(
            nodes, jobs, args.policy, fill=args.fill, progress=lambda n: bar.update(task, completed=n), queues=queues
        )
    for warning in outcome.warnings():
        say(warning)

    figures = outcome.figures()
    rows = [("Policy", args.policy), *outcome.headlines()]
    if not args.fill:
        by_size = figures["meanWaitSecondsByGpus"].items()
        rows += [(f"Mean wait for {count(int(gpus), 'GPU')}", duration(seconds)) for gpus, seconds in by_size]
        if len(by_team := figures["meanWaitSecondsByTeam"]) > 1:
            rows += [(f"Mean wait of {team}", duration(seconds)) for team, seconds in by_team.items()]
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
