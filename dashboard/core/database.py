"""Timeouts of the database, and its failures in words. Django's settings load this, so it imports no model."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.db import InterfaceError, OperationalError, connection, transaction

from controllers.jobs.job_tokens import NO_ANSWER
from controllers.util.files import has_free_space

FAILURES = (OperationalError, InterfaceError)
FULL = "the disk of the console's database is full"
REPEAT_SECONDS = 60.0
IDLE_SECONDS = 15
_DISK_FULL = "53100"  # PostgreSQL's SQLSTATE


def explain(error: BaseException) -> str:
    """The failure as a sentence that anybody may read. The driver's own words may name a host or an account."""
    cause = error.__cause__
    says_full = getattr(cause, "sqlstate", "") == _DISK_FULL or getattr(cause, "sqlite_errorname", "") == "SQLITE_FULL"
    return FULL if says_full or is_full() else NO_ANSWER


def is_full() -> bool:
    """Whether SQLite's disk is full. SQLite reports most such failures as I/O errors, so this asks the disk."""
    return connection.vendor == "sqlite" and not has_free_space(Path(connection.settings_dict["NAME"]).parent)


def release() -> None:
    """Give the connection back before waiting for another service. The pool is small, and every request needs one."""
    if not (connection.in_atomic_block or _is_kept()):
        connection.close()


def keep_connections() -> None:
    """Let each thread keep its connection to SQLite, which reads the whole schema for a new one.

    This is for a worker. A web server has a new thread for each request, and PostgreSQL has a pool.
    """
    if connection.vendor == "sqlite":
        connection.settings_dict["CONN_MAX_AGE"] = None  # all threads share these settings


def _is_kept() -> bool:
    return connection.vendor == "sqlite" and connection.settings_dict["CONN_MAX_AGE"] is None


@contextmanager
def released() -> Iterator[None]:
    """Give the connection back after the block, as a thread that serves no requests must do for itself."""
    try:
        yield
    finally:
        release()


@contextmanager
def transaction_within(seconds: int) -> Iterator[None]:
    """A transaction that waits at most that long for a lock. PostgreSQL also ends it if its client falls silent."""
    if connection.vendor == "sqlite":
        usual = connection.settings_dict["OPTIONS"].get("timeout", 5)
        _execute(f"PRAGMA busy_timeout = {1000 * seconds}")
        try:
            with transaction.atomic():
                yield
        finally:
            _execute(f"PRAGMA busy_timeout = {int(1000 * usual)}")
    else:
        with transaction.atomic():
            limits = "set_config('lock_timeout', %s, true), set_config('idle_in_transaction_session_timeout', %s, true)"
            _execute(f"SELECT {limits}", f"{seconds}s", f"{IDLE_SECONDS}s")
            yield


def _execute(sql: str, *parameters: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)


class DatabaseErrorFilter(logging.Filter):
    """Logs an outage of the database once a minute, with no traceback, since every loop and request fails alike."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until = float("-inf")

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if not isinstance(error, FAILURES):
            return True
        if time.monotonic() < self._quiet_until:
            return False
        self._quiet_until = time.monotonic() + REPEAT_SECONDS
        record.args = record.getMessage(), explain(error), " ".join(str(error).split())
        record.msg = "%s: %s (%s)"
        record.exc_info = None
        return True
