"""`gpuctl signals`: what the agent would make of a kernel log."""

import io
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast

from controllers.actions.outcome import Refused
from controllers.agent.settings import AgentSettings
from controllers.api.signal_kinds import Grade
from controllers.api.signal_rules import RULES
from controllers.cli.adding import AddCommand
from controllers.cli.output import show
from controllers.cli.setting_flags import add_setting_flag
from controllers.nvidia.xid.classes import XidClasses
from controllers.nvidia.xid.lines import numbered_lines
from controllers.nvidia.xid.parser import KernelLogParser, MessageSource
from controllers.util.settings import declared_settings

GZIP = b"\x1f\x8b\x08"
COLOUR = re.compile(r"\x1b\[[0-9;]{0,32}m")  # on a terminal, dmesg puts one between `NVRM: ` and the message


def commands(add: AddCommand) -> None:
    sub = add(signals, "list the faults in a kernel log, with no cluster")
    sub.add_argument("file", metavar="FILE", help="dmesg, journalctl -k, syslog or /dev/kmsg text; - for stdin")
    add_setting_flag(sub, declared_settings(AgentSettings)["classes"])


def signals(args: Namespace) -> None:
    try:
        with nullcontext(sys.stdin.buffer) if args.file == "-" else Path(args.file).open("rb") as file:
            rows = list(_rows(cast(io.BufferedReader, file), args.classes))
    except OSError as error:
        raise Refused(f"cannot read {args.file}: {error.strerror}") from None
    cells = ([row["line"], _what(row), row["code"] or "", row["device"], row["message"]] for row in rows)
    show(args.output, rows, ("LINE", "KIND", "XID", "DEVICE", "MESSAGE"), cells)


def _what(row: dict[str, Any]) -> str:
    kind = "Warning" if row["grade"] == Grade.WARNING else row["kind"]
    return f"{kind} ({row['rule']})" if row["rule"] else kind


def _rows(file: io.BufferedReader, classes: XidClasses) -> Iterator[dict[str, Any]]:
    if not (head := file.peek(len(GZIP))):
        print("gpuctl: the log is empty", file=sys.stderr)  # as after a dmesg that was not permitted
    if head.startswith(GZIP):
        raise Refused("the log is compressed: use `zcat FILE | gpuctl signals -`")
    parser = KernelLogParser(classes)
    for number, text in numbered_lines(file):
        if found := parser.feed(COLOUR.sub("", text)):
            yield {
                "line": number,
                "kind": found.kind.value,
                "code": found.xid,
                "device": found.device,
                "sxid": found.code if found.source is MessageSource.SXID else None,
                "pid": found.pid,
                "reboot": found.reboot,
                "message": found.message,
                "rule": found.rule or None,
                "grade": (found.grade or (RULES[found.rule].grade if found.rule else Grade.FAULT)).value,
            }
