"""The process of one replay: `python -m dashboard.whatif.process NUMBER`. It prints lines of JSON for its task.

It runs at a low priority, so it only reads the database: a lock that it held could keep others waiting for long. If its
worker dies, its next line fails and ends it.
"""

import json
import os
import resource
import sys
import time
from contextlib import suppress
from typing import Any

import django

NICENESS = 10
MOST_BYTES = 2**30  # it shares its container's memory with the controllers
SAY_SECONDS = 0.2


def main(number: int) -> None:
    os.nice(NICENESS)
    with suppress(ValueError, OSError):  # a lower limit is in force
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    django.setup()
    from dashboard.whatif.answer import answer  # it needs the models

    said_at = 0.0

    def progress(message: str, part: float) -> None:
        nonlocal said_at
        if time.monotonic() >= said_at + SAY_SECONDS:
            said_at = time.monotonic()
            _say({"message": message, "progress": round(part, 3)})

    try:
        last = answer(number, progress)
    except MemoryError:
        last = {"problem": "it needs over 1 GiB of memory; choose a shorter period"}
    _say(last)


def _say(line: dict[str, Any]) -> None:
    print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
