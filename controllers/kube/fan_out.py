"""Sends one reconcile's requests in parallel, on threads that the whole process shares.

To start threads for each reconcile, and to make a future for each request, cost nearly as much as the requests.
"""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from typing import TypeVar

from controllers.kube.client import CONCURRENT_REQUESTS
from controllers.kube.watchdog import WatchedPool

T = TypeVar("T")
R = TypeVar("R")

_helpers = WatchedPool(8 * CONCURRENT_REQUESTS, "requests")


def fan_out(act: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The result of `act` for each item. It is called for CONCURRENT_REQUESTS items at a time, in their order.

    After an exception no further call begins, and the earliest item's is raised once those under way have ended. The
    calling thread takes part, so the work goes on even if other callers keep every shared thread busy.
    """
    left = deque(enumerate(items))
    results: dict[int, R] = {}
    errors: dict[int, Exception] = {}

    def work() -> None:
        with suppress(IndexError):
            while not errors:
                number, item = left.popleft()
                try:
                    results[number] = act(item)
                except Exception as error:
                    errors[number] = error

    helpers = [_helpers.submit(work) for _ in range(min(len(items), CONCURRENT_REQUESTS) - 1)]
    work()
    wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(items))]
