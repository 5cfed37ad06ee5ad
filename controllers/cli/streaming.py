"""`gpuctl exec` and `gpuctl port-forward`, through the console or straight to the API server."""

import asyncio
import os
import signal
import sys
from argparse import Namespace
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from controllers.actions import jobs
from controllers.actions.outcome import Refused
from controllers.cli.adding import AddCommand
from controllers.cli.cluster_jobs import ClusterJobs
from controllers.cli.console import console_for, job_argument, job_key
from controllers.cli.flags import flag_type, whole_number
from controllers.cli.fleet import connect
from controllers.cli.output import show, warn
from controllers.client.client import job_route
from controllers.streaming.channels import STDIN, STDOUT, race
from controllers.streaming.console_session import ConsoleSession, HandshakeRefused, console_session
from controllers.streaming.forwarding import LOOPBACK, Forwarder, PortPair, listening
from controllers.streaming.messages import (
    EXEC,
    MOST_PORTS,
    PORT_FORWARD,
    ExecRequest,
    ForwardRequest,
    WorkerRequest,
)
from controllers.streaming.pod_streams import Worker
from controllers.streaming.stdio import attach
from controllers.streaming.workers import find_worker

SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")


def commands(add: AddCommand) -> None:
    run = add(exec_, "run a command in a job's worker: JOB [-- COMMAND...], or a shell")
    forward = add(port_forward, "forward local ports to a job's worker")
    for sub in (run, forward):
        job_argument(sub)
        sub.add_argument("--rank", type=whole_number, default=0, metavar="N", help="that worker; default: 0")
    run.set_defaults(takes_command=True)
    run.add_argument("-i", "--stdin", action="store_true", help="pass the input on; a shell does anyway")
    run.add_argument("-t", "--tty", action="store_true", help="give it a terminal; a shell has one if you do")
    forward.add_argument(
        "ports", nargs="+", type=flag_type(PortPair.parse), metavar="[LOCAL:]REMOTE", help=":REMOTE takes a free port"
    )


def exec_(args: Namespace) -> None:
    request = _exec_request(args)

    async def run() -> None:
        async with _reach(args, EXEC, request) as remote:
            if isinstance(remote, ConsoleSession):
                args.status = await attach(remote.command, request)
                return
            stream = await remote.execute(request)
            try:
                args.status = await attach(stream, request)
            finally:
                await stream.close()

    _until_signal(args, run())


def port_forward(args: Namespace) -> None:
    if len(args.ports) > MOST_PORTS:
        raise Refused(f"one port-forward takes at most {MOST_PORTS} ports")
    request = ForwardRequest(tuple(pair.remote for pair in args.ports), rank=args.rank)

    async def run() -> None:
        with listening(args.ports) as listeners:
            async with _reach(args, PORT_FORWARD, request) as remote:
                pairs = [each.ports for each in listeners]
                lines = [[f"Forwarding from {LOOPBACK}:{pair.local} -> {pair.remote}"] for pair in pairs]
                show(args.output, [pair._asdict() for pair in pairs], (), lines)
                sys.stdout.flush()
                await Forwarder(remote, warn).run(listeners)

    try:
        _until_signal(args, run())
    except KeyboardInterrupt:  # the usual way to stop it
        return


def _exec_request(args: Namespace) -> ExecRequest:
    can_be_raw = os.isatty(STDIN) and sys.platform != "win32"
    stdin = args.stdin or not args.command
    tty = args.tty or (not args.command and can_be_raw and os.isatty(STDOUT))
    if tty and stdin and not can_be_raw:  # the end of piped input would never reach a command with a terminal
        warn("the input is not a POSIX terminal, so the command gets no terminal")
        tty = False
    try:
        return ExecRequest(tuple(args.command) or SHELL, stdin, tty, rank=args.rank)
    except ValueError as error:
        raise Refused(str(error)) from None


@asynccontextmanager
async def _reach(args: Namespace, action: str, request: WorkerRequest) -> AsyncIterator[ConsoleSession | Worker]:
    if not (console := console_for(args)):
        client = connect(args)
        yield find_worker(client, jobs.find(client, job_key(args, ClusterJobs(client, args.namespace))), request.rank)
        return
    url = f"{console.url}/ws/v1{job_route(job_key(args, console))}/{action}"
    try:
        async with console_session(url, console.api.token, request) as session:
            yield session
    except HandshakeRefused:
        console.api.get("/whoami")  # which says what is wrong with the token, if anything is
        raise
    except Refused as refused:
        raise console.api.refusal(refused.code, str(refused)) from None


def _until_signal(args: Namespace, work: Coroutine[Any, Any, None]) -> None:
    """Run the work. SIGTERM stops it in good order, so that the terminal is restored."""

    async def terminated() -> None:
        arrived = asyncio.Event()
        if sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, arrived.set)
        await arrived.wait()
        args.status = 128 + signal.SIGTERM

    asyncio.run(race(terminated(), work))
