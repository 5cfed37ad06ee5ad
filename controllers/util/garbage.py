"""Sparing the garbage collector the modules of a process, which live as long as it does."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """Wrap a process's imports in this. Nothing is collected meanwhile, and later collections skip what they made.

    Use it only as a process starts, since a cycle that exists when the block ends is never freed.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def collect_seldom() -> None:
    """For a command, which mostly ends before a collection would pay. There is none at its exit either."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
