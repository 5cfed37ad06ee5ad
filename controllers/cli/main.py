"""gpuctl's command line. It exits 0, 1 (understood, failed) or 2 (bad command line). `doctor` and `run` add more."""

import io
import os
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.cli import (
    agent,
    artifacts,
    checks,
    completion,
    doctor,
    fleet,
    health,
    hours,
    inject,
    job_changes,
    job_history,
    jobs,
    login,
    logs,
    maintenance,
    notifications,
    plan,
    ranking,
    replay,
    reservations,
    run,
    sharing,
    signals,
    streaming,
    submission,
    tcp_bandwidth,
    teams,
    why,
)
from controllers.cli.console import job_argument
from controllers.cli.output import printable
from controllers.kube.errors import KubeError
from controllers.util.tabular import TableError


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == [completion.ASK]:
        sys.stdout.writelines(f"{each}\n" for each in completion.candidates(_parser(), words[1:]))
        return 0
    args = _parse(words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows has a small character set
    try:
        args.run(args)
        sys.stdout.flush()
    except (KubeError, Refused, TableError) as error:
        print(f"gpuctl: {printable(error)}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as in `gpuctl nodes | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 1
    return int(args.status)


def _parse(argv: list[str]) -> Namespace:
    command: list[str] = []
    if "--" in argv:
        argv, command = argv[: argv.index("--")], argv[argv.index("--") + 1 :]
    parser = _parser()
    defaults = Namespace(kubeconfig=None, context=None, namespace=None, output="table", status=0, takes_command=False)
    defaults.usage_error = None  # or a function that says what is wrong with a combination of flags
    args, stray = parser.parse_known_args(argv, defaults)
    if stray:
        lacks_dashes = args.takes_command and not command and not stray[0].startswith("-")
        advice = "; put -- before the command to run" if lacks_dashes else ""
        parser.error(printable(f"unrecognized arguments: {' '.join(stray)}{advice}"))
    args.command = command
    if error := args.usage_error and args.usage_error(args):
        parser.error(error)
    if command and not args.takes_command:
        parser.error("only submit, run and exec take a command after --")
    return args


def _parser() -> ArgumentParser:
    # These go before or after the command, so neither place may reset them to a default.
    common = ArgumentParser(add_help=False, argument_default=SUPPRESS)
    common.add_argument("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG, then ~/.kube/config")
    common.add_argument("--context", metavar="NAME")
    common.add_argument(
        "-n", "--namespace", metavar="NAME", type=_namespace, help="default: the context's, or yours in the console"
    )
    common.add_argument("-o", "--output", choices=("table", "json"))
    parser = ArgumentParser("gpuctl", description="See and use a cluster's GPUs.", parents=[common])
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[[Namespace], None], summary: str) -> ArgumentParser:
        name = command.__name__.strip("_").replace("_", "-")
        sub = commands.add_parser(name, help=summary, description=summary, parents=[common])
        sub.set_defaults(run=command)
        return sub

    add(fleet.nodes, "list nodes with their GPUs")
    add(fleet.usage, "show who holds each node's GPUs")
    login.commands(add)
    add(fleet.version, "show the versions of gpucloud and of the cluster")
    submission.submit_flags(add(submission.submit, "submit a GpuJob: FILE, or NAME --image IMAGE [-- COMMAND...]"))
    submission.submit_flags(
        add(run.run, "submit a job as submit does, follow its logs, and exit 0 only if it succeeded")
    )
    job_argument(add(run.follow, "follow a job that has been submitted, as run does"), uid=True)
    add(jobs.jobs, "list jobs").add_argument("-A", "--all-namespaces", action="store_true")
    logs.flags(add(logs.logs, "print the output of one worker, or of all"))
    job_argument(add(why.why, "say why a job failed, or why it waits and when it will start"))
    job_argument(add(jobs.cancel, "stop a job and delete it"))
    job_history.commands(add)
    job_changes.commands(add)
    streaming.commands(add)
    teams.commands(add)
    cordon = add(fleet.cordon, "keep new work off a node")
    cordon.add_argument("--reason", default="")
    for sub in (cordon, add(fleet.uncordon, "let a node take work again")):
        sub.add_argument("node", metavar="NODE")
    health.commands(add)
    inject.flags(add(inject.inject, "have a simulated machine of the lab play a fault"))
    checks.commands(add)
    ranking.commands(add)
    reservations.commands(add)
    sharing.commands(add)
    doctor.commands(add)
    hours.commands(add)
    notifications.commands(add)
    completion.commands(add)
    maintenance.commands(commands, common)
    plan.commands(commands, common)
    artifacts.commands(commands, common)
    _replay_flags(add(replay.replay, "run the scheduler on a trace, with no cluster"))
    signals.flags(add(signals.signals, "list the faults in a kernel log, with no cluster"))
    agent.flags(add(agent.agent, "run on a GPU node: renew its Lease and report the faults in its kernel log"))
    summary = "run in a pair of pods: measure the TCP bandwidth between them, and print a check's report"
    tcp_bandwidth.flags(commands.add_parser("tcp-bandwidth", help=summary, description=summary))
    return parser


def _replay_flags(sub: ArgumentParser) -> None:
    sub.add_argument("--nodes", type=Path, required=True, metavar="FILE", help="CSV: sn, cpu_milli, memory_mib, gpu")
    sub.add_argument("--jobs", type=Path, required=True, metavar="FILE", help="CSV in the openb or the ITP layout")
    sub.add_argument("--policy", choices=replay.POLICIES, default="default")
    sub.add_argument("--fill", action="store_true", help="submit the jobs in file order, and let none end")
    sub.add_argument("--report", type=Path, metavar="FILE.html", help="also write charts, as one page")


def _namespace(text: str) -> str:
    if not names.is_namespace_name(text):
        raise ArgumentTypeError(f"{text!r} is not a valid namespace name")
    return text
