"""A command's result on stdout, as a table or as JSON."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any


def printable(value: object) -> str:
    """The value without control characters, so that a cluster's text cannot move the cursor or change colours."""
    return "".join(char if char.isprintable() else " " for char in str(value))


def say(news: object) -> None:
    """Tell the user something that is not the command's result."""
    print(f"gpuctl: {printable(news)}", file=sys.stderr, flush=True)


def warn(note: str) -> None:
    say(f"warning: {note}")


def show(style: str, data: Any, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if style == "json":
        print(json.dumps(data, indent=2))
        return
    cells = [[_cell(value) for value in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def show_outcome(style: str, target: str, message: str, warnings: Iterable[str]) -> None:
    for note in warnings:
        warn(note)
    show(style, {"target": target, "message": message}, (), [[message]])


def show_preview(style: str, preview: dict[str, Any]) -> None:
    show(style, preview, (), ([line] for line in preview["effects"]))


def _cell(value: object) -> str:
    return "unknown" if value is None else printable(value) or "-"
