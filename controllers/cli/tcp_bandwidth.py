"""`gpuctl tcp-bandwidth`: one end of a network check. It needs no cluster, and prints a check's report."""

import socket
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable

from controllers.actions.outcome import Refused
from controllers.cli.adding import AddCommand
from controllers.health.checks import report, tcp_bandwidth


def commands(add: AddCommand) -> None:
    summary = "run in a pair of pods: measure the TCP bandwidth between them, and print a check's report"
    sub = add.commands.add_parser("tcp-bandwidth", help=summary, description=summary)
    sub.set_defaults(run=measure)
    end = sub.add_mutually_exclusive_group(required=True)
    end.add_argument("--listen", nargs="?", const="", metavar="ADDRESS", help="wait for the other end; default: all")
    end.add_argument("--peer", metavar="HOST", help="connect to the end that listens")
    sub.add_argument("--port", type=_up_to(65535), default=tcp_bandwidth.PORT)
    sub.add_argument("--seconds", type=_up_to(tcp_bandwidth.MAX_SECONDS), default=5, help="each way; with --peer")
    sub.add_argument("--streams", type=_up_to(tcp_bandwidth.MAX_STREAMS), default=4, help="connections; with --peer")
    sub.add_argument("--wait", type=_up_to(3600), default=300, metavar="SECONDS", help="for the other end to start")


def measure(args: Namespace) -> None:
    try:
        if args.peer is not None:
            found = tcp_bandwidth.connect(args.peer, args.port, args.streams, args.seconds, args.wait)
        else:
            both = not args.listen and socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if both or ":" in args.listen else socket.AF_INET
            with socket.create_server((args.listen, args.port), family=family, dualstack_ipv6=both) as server:
                found = tcp_bandwidth.serve(server, args.wait)
    except (OSError, UnicodeError) as error:  # a NetworkPolicy can cause these as well as a cable can
        found = report.not_run(f"no TCP bandwidth was measured: {error}")
    print(report.encode(found), flush=True)
    if found.result is not report.Result.PASS:
        raise Refused(found.message)


def _up_to(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and 1 <= int(text) <= most):
            raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to {most}")
        return int(text)

    return parse
