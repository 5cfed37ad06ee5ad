"""Sparing the garbage collector the modules of a process, which live as long as it does."""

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
