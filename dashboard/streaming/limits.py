"""How many sessions and forwarded connections one web process holds. Only its event loop counts them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from django.conf import settings

from controllers.actions.outcome import Refused
from controllers.streaming.messages import MOST_CONNECTIONS

TOO_MANY = 429
PROCESS_CONNECTIONS = 512
USER_CONNECTIONS = 2 * MOST_CONNECTIONS

_sessions: Counter[int] = Counter()  # by user
_connections: Counter[int] = Counter()


def session_slot(user: int) -> AbstractContextManager[None]:
    what = "sessions of exec and port-forward"
    return _slot(_sessions, user, settings.EXEC_USER_SESSIONS, settings.EXEC_SESSIONS, what)


def connection_slot(user: int) -> AbstractContextManager[None]:
    return _slot(_connections, user, USER_CONNECTIONS, PROCESS_CONNECTIONS, "forwarded connections")


@contextmanager
def _slot(held: Counter[int], user: int, for_one: int, for_all: int, what: str) -> Iterator[None]:
    if held[user] >= for_one:
        raise Refused(f"you have reached one user's limit of {for_one} open {what}; close one first", TOO_MANY)
    if held.total() >= for_all:
        raise Refused(f"the console has reached its limit of {for_all} open {what}; try again later", TOO_MANY)
    held[user] += 1
    try:
        yield
    finally:
        held[user] -= 1
        if not held[user]:
            del held[user]
