"""Waiting for a real server, without guessing how long it takes."""

import time


def until(check, seconds=30.0):
    """The first true value of `check()`. The limit only ends a test that has already failed."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        if time.monotonic() > deadline:
            code = check.__code__
            raise AssertionError(f"{code.co_filename}:{code.co_firstlineno} is still {value!r} after {seconds:g} s")
        time.sleep(0.03)
    return value
