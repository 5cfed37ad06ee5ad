"""`gpuctl artifact` and `gpuctl kit`. These talk to the console, and need no cluster."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from controllers.actions.outcome import Refused
from controllers.artifacts import names
from controllers.cli.adding import AddCommand
from controllers.cli.flags import flag_type
from controllers.cli.output import show, show_preview
from controllers.cli.progress import progress_bars
from controllers.client.client import Client
from controllers.sdk.gpucloud_artifacts import CHUNK_BYTES, MOST_CHUNK_BYTES, Transfer
from controllers.util.units import parse_size, size_in_words
from controllers.util.words import count

KIT = ("gpucloud_artifacts.py", "gpucloud_reporter.py", "gpucloud_torch.py")


def commands(top: AddCommand) -> None:
    commands, common = top.commands, top.common

    def add(to: Any, name: str, run: Callable[[Namespace], None] | None, summary: str) -> ArgumentParser:
        sub: ArgumentParser = to.add_parser(name, help=summary, description=summary, parents=[common])
        sub.set_defaults(run=run)
        return sub

    artifact = add(commands, "artifact", None, "use the console's artifact store")
    verbs = artifact.add_subparsers(required=True, metavar="VERB")
    sub = add(verbs, "push", push, "store a file under a tag, sending only the chunks that the store lacks")
    sub.add_argument("file", metavar="FILE")
    sub.add_argument("tag", metavar="TAG", type=_checked(names.tag), help="such as model:v1 or team/train/checkpoint")
    sub.add_argument("--epoch", type=_epoch, metavar="N", help="refuse if the tag has a higher one")
    sub.add_argument("--chunk-size", type=_chunk_size, default=CHUNK_BYTES, metavar="SIZE", help="default: 4MiB")
    sub = add(verbs, "pull", pull, "make a file the same as an artifact, fetching only the chunks that it lacks")
    sub.add_argument("tag", metavar="TAG|DIGEST", type=_checked(names.reference))
    sub.add_argument("file", metavar="FILE")
    add(verbs, "list", list_tags, "list tags").add_argument("prefix", metavar="PREFIX", nargs="?", default="")
    remover = add(verbs, "rm", remove, "remove a tag; gc frees its chunks")
    remover.add_argument("tag", metavar="TAG", type=_checked(names.tag))
    collector = add(verbs, "gc", collect, "delete the chunks that no tag, job or push needs")
    collector.add_argument("--dry-run", action="store_true", help="only say what would be deleted")
    for sub in (remover, collector):
        sub.add_argument("--reason", default="")
    sub = add(commands, "kit", kit, "write the files that a training script imports to report and to checkpoint")
    sub.add_argument("directory", metavar="DIR", type=Path)


def push(args: Namespace) -> None:
    with Client().store() as store, progress_bars() as progress:
        done = store.push(args.file, args.tag, args.epoch, progress, args.chunk_size)
    _show_transfer(args, done)


def pull(args: Namespace) -> None:
    with Client().store() as store, progress_bars() as progress:
        done = store.pull(args.tag, args.file, progress)
    _show_transfer(args, done)


def list_tags(args: Namespace) -> None:
    with Client().store() as store:
        tags = store.tags(args.prefix)
    rows = (
        [
            *(tag["name"], names.short(tag["digest"]), size_in_words(tag["bytes"]), tag["chunks"]),
            *("" if tag["epoch"] is None else tag["epoch"], tag["job"] or "", tag["writtenAt"]),
        ]
        for tag in tags
    )
    show(args.output, tags, ("TAG", "DIGEST", "SIZE", "CHUNKS", "EPOCH", "JOB", "WRITTEN"), rows)


def remove(args: Namespace) -> None:
    with Client().store() as store:
        outcome = store.remove(args.tag, args.reason)
    show(args.output, outcome, (), [[outcome["message"]]])


def collect(args: Namespace) -> None:
    if args.dry_run:
        with Client().store() as store:
            show_preview(args.output, store.preview_collection())
        return
    with Client().store() as store:
        freed = store.collect(args.reason)
    show(args.output, freed, (), [[f"Deleted {count(freed['blobs'], 'blob')}, {size_in_words(freed['bytes'])}"]])


def kit(args: Namespace) -> None:
    paths = [args.directory / name for name in KIT]
    try:
        args.directory.mkdir(parents=True, exist_ok=True)
        for path in paths:
            path.write_bytes((files("controllers.sdk") / path.name).read_bytes())
    except OSError as error:
        raise Refused(f"cannot write to {args.directory}: {error.strerror}") from None
    show(args.output, list(map(str, paths)), (), ([path] for path in paths))


def _show_transfer(args: Namespace, done: Transfer) -> None:
    row = [done.digest, done.chunks, size_in_words(done.transferred)]
    show(args.output, done._asdict(), ("DIGEST", "CHUNKS", "TRANSFERRED"), [row])


def _checked(check: Callable[[str], str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        try:
            return check(text)
        except names.InvalidArtifact as error:
            raise ArgumentTypeError(str(error)) from None

    return parse


def _epoch(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", text):
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more, with at most 15 digits")
    return int(text)


def _chunk_size(text: str) -> int:
    size = flag_type(partial(parse_size, bare=True))(text)
    if not 1 <= size <= MOST_CHUNK_BYTES:
        raise ArgumentTypeError(f"{text!r} is not a size from 1 byte to 16MiB, such as 8192 or 4MiB")
    return size
