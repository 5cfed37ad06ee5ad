"""Keeps glibc's malloc from holding on to memory that a process with many threads has freed.

It gives threads up to eight arenas for each of the host's cores. Each arena stays as large as the largest burst that it
has served, so a process grows for hours, as bursts fall on one arena after another. With another C library, nothing
here does anything.
"""

import ctypes

ARENAS = 2  # the GIL lets few threads allocate at once
_M_ARENA_MAX = -8  # from malloc.h
_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "gnu_get_libc_version")


def share_arenas() -> None:
    """Call this before the threads start."""
    if _IS_GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, ARENAS)


def release_free_pages() -> None:
    """Hand the arenas' free pages back to the system, including those that lie between pages in use."""
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
