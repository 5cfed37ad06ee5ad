"""`gpuctl trace export`: the console's own history, as the files that `gpuctl replay` reads."""

import shlex
import tempfile
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from controllers.actions.outcome import Refused
from controllers.cli.adding import AddCommand
from controllers.cli.output import say, show
from controllers.client.client import Client
from controllers.client.transport import Transport
from controllers.scheduling.replay.directory import FILES
from controllers.util.words import duration, some

EXPORT_SECONDS = 300.0


def commands(add: AddCommand) -> None:
    summary = "work with the workload that the console has recorded"
    verbs = add.commands.add_parser("trace", help=summary, description=summary, parents=[add.common])
    add_verb = AddCommand(verbs.add_subparsers(required=True, metavar="VERB"), add.common)
    sub = add_verb(export, "write a period's jobs, nodes and queues as files for `gpuctl replay`")
    sub.add_argument("directory", type=Path, metavar="DIR", help="it is made if need be")
    start = sub.add_mutually_exclusive_group()
    start.add_argument("--from", dest="first", metavar="TIME", help="a day or a time, in UTC unless it names a zone")
    start.add_argument("--last", metavar="DURATION", help="such as 12h (30d)")
    sub.add_argument("--to", metavar="TIME", help="the last day, or a time (now)")
    sub.add_argument("--force", action="store_true", help="replace the files that DIR already has")


def export(args: Namespace) -> None:
    directory: Path = args.directory
    if args.namespace:
        raise Refused("a trace is of the whole cluster, since teams share its GPUs; leave out -n")
    _check(directory, force=args.force)
    console = Client()
    api = Transport(console.url, console.token, timeout=EXPORT_SECONDS)
    found = api.get("/trace", **{"from": args.first, "to": args.to, "last": args.last})
    _check(directory, force=args.force)
    _write(directory, found.pop("files"))
    rows = [
        ("Period", f"{found['from'][:19]}Z to {found['to'][:19]}Z"),
        *((key.capitalize(), f"{found[key]:,}") for key in ("jobs", "nodes", "queues")),
        ("Recorded mean wait", duration(found["meanWaitSeconds"])),
        ("Recorded GPU utilisation", f"{found['utilisationPercent']:g}%"),
    ]
    show(args.output, {**found, "files": [str(directory / name) for name in FILES]}, (), rows)
    for note in found["notes"]:
        say(note)
    say(f"wrote {some(FILES)}; run `gpuctl replay {shlex.quote(str(directory))}`")


def _check(directory: Path, *, force: bool) -> None:
    try:
        if directory.exists() and not directory.is_dir():
            raise Refused(f"{directory} is not a directory")
        taken = [name for name in FILES if (directory / name).exists() or (directory / name).is_symlink()]
    except OSError as error:
        raise Refused(f"cannot write to {directory}: {error.strerror}") from None
    if taken and not force:
        raise Refused(f"{directory} already has {some(taken)}; choose another directory, or add --force")
    if folders := [name for name in taken if (directory / name).is_dir()]:
        raise Refused(f"{directory / folders[0]} is a directory")


def _write(directory: Path, files: Mapping[str, str]) -> None:
    """No file is replaced until all are written, so that a full disk leaves no mixture of two periods."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory, prefix=".export-") as staging:
            for name in FILES:
                Path(staging, name).write_text(files[name], "utf-8")
            for name in FILES:
                Path(staging, name).replace(directory / name)
    except OSError as error:
        raise Refused(f"cannot write to {directory}: {error.strerror}") from None
