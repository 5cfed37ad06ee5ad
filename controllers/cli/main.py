"""gpuctl's command line. It exits 0, 1 (understood, failed) or 2 (bad command line). `doctor` and `run` add more."""

import io
import os
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Sequence
from importlib import import_module

from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.cli.adding import COMPLETE, AddCommand
from controllers.cli.output import printable
from controllers.kube.errors import KubeError
from controllers.util import garbage
from controllers.util.table_error import TableError

# The modules of this package that have a `commands` function, in the order of the help, with the commands that each
# adds. A command imports only its own module, which takes a fraction of the time that all of them take.
COMMANDS = {
    "fleet": ("nodes", "usage", "version", "cordon", "uncordon"),
    "login": ("login", "logout", "config"),
    "submission": ("submit",),
    "run": ("run", "follow"),
    "jobs": ("jobs", "cancel"),
    "logs": ("logs",),
    "why": ("why",),
    "job_history": ("get", "wait", "rerun"),
    "job_changes": ("suspend", "resume-job", "keep", "retry", "requeue"),
    "streaming": ("exec", "port-forward"),
    "teams": ("queues", "create-team"),
    "health": ("drain", "repairs", "repair", "faults", "pause", "resume"),
    "inject": ("inject",),
    "checks": ("checks", "outliers", "check", "admit"),
    "ranking": ("ranking",),
    "reservations": ("reserve", "reservations", "reservation"),
    "sharing": ("share", "claims", "claim"),
    "doctor": ("doctor",),
    "hours": ("hours", "statement"),
    "notifications": ("notifications", "destinations", "deliveries"),
    "completion": ("completion",),
    "maintenance": ("maintenance",),
    "plan": ("plan", "bandwidth"),
    "artifacts": ("artifact", "kit"),
    "replay": ("replay",),
    "trace": ("trace",),
    "signals": ("signals",),
    "agent": ("agent",),
    "tcp_bandwidth": ("tcp-bandwidth",),
}
_COMMON_FLAGS = ("--kubeconfig", "--context", "-n", "--namespace", "-o", "--output")  # each takes a value


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # a caller's process is not ours to tune
        garbage.collect_seldom()
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == [COMPLETE]:
        from controllers.cli.completion import candidates

        parser = _parser(_modules_for(words[1:-1]))
        sys.stdout.writelines(f"{each}\n" for each in candidates(parser, words[1:]))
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
    parser = _parser(_modules_for(argv))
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


def _modules_for(words: Sequence[str]) -> Iterable[str]:
    """The module of the command that these words run. Help, and a line that is unclear, need all the modules."""
    remaining = iter(words)
    for word in remaining:
        if word in _COMMON_FLAGS:
            next(remaining, None)
        elif word.partition("=")[0] not in _COMMON_FLAGS:
            return [module for module, commands in COMMANDS.items() if word in commands] or COMMANDS
    return COMMANDS


def _parser(modules: Iterable[str] = COMMANDS) -> ArgumentParser:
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

    for module in modules:
        import_module(f"controllers.cli.{module}").commands(AddCommand(commands, common))
    return parser


def _namespace(text: str) -> str:
    if not names.is_namespace_name(text):
        raise ArgumentTypeError(f"{text!r} is not a valid namespace name")
    return text
