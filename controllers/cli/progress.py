"""The progress of a transfer, on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from controllers.cli.output import say
from controllers.util.units import size_in_words

LINE_SECONDS = 5.0

Progress = Callable[[str, int, int], None]  # the stage, the bytes done, and the bytes in all


@contextmanager
def progress_bars(otherwise: Progress | None = None) -> Iterator[Progress | None]:
    """A bar for each stage on a terminal, and `otherwise` elsewhere."""
    from rich import progress  # slow to load, and few commands need it
    from rich.console import Console

    console = Console(file=sys.stderr)
    if not console.is_terminal:
        yield otherwise
        return
    stages: dict[str, progress.TaskID] = {}
    figures = (progress.DownloadColumn(), progress.TransferSpeedColumn(), progress.TimeRemainingColumn())
    columns = ("{task.description:9}", progress.BarColumn(), *figures)
    with progress.Progress(*columns, console=console, redirect_stdout=False, refresh_per_second=5) as bars:

        def advance(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage)
            bars.update(stages[stage], completed=done, total=total)

        yield advance


def progress_lines(clock: Callable[[], float] = time.monotonic) -> Progress:
    """A line every few seconds, for a log."""
    said_at = clock()

    def advance(stage: str, done: int, total: int) -> None:
        nonlocal said_at
        if clock() >= said_at + LINE_SECONDS:
            said_at = clock()
            say(f"{stage}: {size_in_words(done)} of {size_in_words(total)}")

    return advance
