"""Commands that work figures out, with no cluster, and the one that brings a measured bandwidth into it."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from controllers.actions.outcome import Refused
from controllers.actions.plans import carry_out
from controllers.cli.adding import AddCommand
from controllers.cli.flags import flag_type
from controllers.cli.fleet import connect, report
from controllers.cli.output import show, show_preview
from controllers.nvidia import nccl_tests
from controllers.training import checkpoints, ring_allreduce
from controllers.util.units import parse_duration, parse_rate, parse_size, size_in_words
from controllers.util.words import duration
from controllers.vms import advice, model

MOST = 1_000_000


def commands(top: AddCommand) -> None:
    commands, common = top.commands, top.common

    def add(parent: Any, run: Callable[[Namespace], None], summary: str) -> ArgumentParser:
        sub: ArgumentParser = parent.add_parser(run.__name__, help=summary, description=summary, parents=[common])
        sub.set_defaults(run=run)
        return sub

    plan = commands.add_parser("plan", help="model an all-reduce, checkpoints or a migration", parents=[common])
    plans = plan.add_subparsers(required=True, metavar="WHAT")
    sub = add(plans, allreduce, "how long one ring all-reduce takes")
    sub.add_argument("--workers", type=_count, required=True, metavar="N")
    sub.add_argument("--gradient", type=flag_type(parse_size), required=True, metavar="SIZE", help="such as 14GB")
    sub.add_argument("--link", type=flag_type(parse_rate), required=True, metavar="RATE", help="the slowest, as 25Gbps")
    sub = add(plans, checkpoint, "how often to checkpoint, by Young's formula")
    sub.add_argument("--machines", type=_count, required=True, metavar="N")
    sub.add_argument(
        "--cost", type=flag_type(parse_duration), required=True, metavar="TIME", help="of one, such as 50s"
    )
    sub.add_argument(
        "--mtbf", type=flag_type(parse_duration), required=True, metavar="TIME", help="of a machine, as 30d"
    )
    sub = add(plans, migration, "whether a VM's live migration converges, and what it takes")
    sub.add_argument("--memory", type=flag_type(parse_size), required=True, metavar="SIZE", help="such as 100GB")
    sub.add_argument("--dirty-rate", type=flag_type(parse_rate), required=True, metavar="RATE", help="such as 4GB/s")
    sub.add_argument("--link", type=flag_type(parse_rate), required=True, metavar="RATE", help="such as 100Gbps")
    sub.add_argument(
        "--pause",
        type=flag_type(parse_duration),
        default=model.PAUSE_SECONDS,
        metavar="TIME",
        help="the longest allowed (300ms)",
    )
    modes = sub.add_mutually_exclusive_group()
    for mode, does in (
        (model.MigrationMode.AUTO_CONVERGE, "slow the guest"),
        (model.MigrationMode.POST_COPY, "run it on its target"),
    ):
        modes.add_argument(
            f"--{mode}", dest="mode", action="store_const", const=mode, help=f"{does} if a round gains nothing"
        )
    sub.set_defaults(mode=model.MigrationMode.PRE_COPY, refuse=sub.error)

    sub = add(commands, bandwidth, "read the output of nccl-tests, and record it as a domain's bandwidth")
    sub.add_argument("file", metavar="FILE", help="- for stdin")
    sub.add_argument("--domain", metavar="NAME", help="a domain, LABEL=DOMAIN or a node; without it, only read")
    sub.add_argument("--dry-run", action="store_true", help="only say what would be recorded")


def allreduce(args: Namespace) -> None:
    seconds = ring_allreduce.all_reduce_seconds(args.workers, args.gradient, args.link)
    data = {"seconds": seconds, "exchanges": ring_allreduce.exchanges(args.workers)}
    each = size_in_words(args.gradient / args.workers)
    rows = [("All-reduce", f"{seconds:,.4g} s, modelled"), ("Exchanges", f"{data['exchanges']:,}, of {each} each")]
    show(args.output, data, (), rows)


def checkpoint(args: Namespace) -> None:
    best = checkpoints.advise(args.machines, args.cost, args.mtbf)
    rows = [
        ("Checkpoint every", f"{duration(best.interval_seconds)}, modelled"),
        ("Time lost", f"{best.lost_percent:.1f}%"),
        ("A failure every", duration(args.mtbf / args.machines)),
    ]
    show(args.output, {"intervalSeconds": best.interval_seconds, "lostPercent": best.lost_percent}, (), rows)


def migration(args: Namespace) -> None:
    guest = model.Guest(args.memory, args.dirty_rate, args.link, args.pause)
    for name, why in model.validation_errors(guest).items():
        args.refuse(f"argument --{name.replace('R', '-r')}: {why}")
    found = model.plan(guest, args.mode)
    data = model.answer(guest, args.mode)
    least = data["slowestLinkBytesPerSecond"]
    rows = [("The VM", f"{advice.summary(guest, found)}; modelled")]
    for number, each in enumerate(found.rounds, 1):
        note = (
            ", paused" * each.paused + ", post-copy" * each.exposed + f", slowed {each.throttle}%" * bool(each.throttle)
        )
        rows.append((f"Round {number}", f"{size_in_words(each.sent)} in {advice.time_in_words(each.seconds)}{note}"))
    rows.append(("Slowest link", advice.link_in_words(least) if least else "any"))
    rows += [] if found.converges else [(each.name, each.price) for each in advice.remedies(guest, args.mode)]
    show(args.output, data, (), rows)


def bandwidth(args: Namespace) -> None:
    try:
        with nullcontext(sys.stdin.buffer) if args.file == "-" else Path(args.file).open("rb") as file:
            data = file.read(nccl_tests.MAX_LOG_BYTES + 1)
        if len(data) > nccl_tests.MAX_LOG_BYTES:
            raise ValueError(f"it is larger than {nccl_tests.MAX_LOG_BYTES // 2**20} MiB")
        result = nccl_tests.read(data.decode(errors="replace"))
    except OSError as error:
        raise Refused(f"cannot read {args.file}: {error.strerror}") from None
    except ValueError as error:
        raise Refused(f"{args.file}: {error}") from None
    if args.domain:
        from controllers.actions.bandwidth import plan_record  # it loads numpy

        make = partial(plan_record, connect(args), result, args.domain)
        if args.dry_run:
            show_preview(args.output, make().preview.row())
        else:
            report(args, carry_out(make))
        return
    found = {"bytesPerSecond": result.bytes_per_second, "messageBytes": result.message_bytes, "hosts": result.hosts}
    words = f"{size_in_words(result.bytes_per_second)}/s with messages of {size_in_words(result.message_bytes)}"
    show(args.output, found, (), [("Bus bandwidth", words)])


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MOST):
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to {MOST:,}")
    return int(text)
