"""Completes what a status or a record says of a waiting job, since only those near the head have their position."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from django.conf import settings
from msgspec.structs import replace

from controllers.actions.outcome import Refused
from controllers.api.gpugroup import Workload
from controllers.api.workload import FAR_BACK, Explanation, Statement
from dashboard.auth.redaction import ReadsLogs
from dashboard.core import connections
from dashboard.scheduling.scheduler_preview import find_place

UNANSWERED = "no worker could be asked for it"


class _Line(msgspec.Struct):
    waiting: list[str] = []
    positions: list[int] = []


def place_of(workload: Workload) -> Statement | None:
    """A worker's answer, or failing that the position in the `queues` feed."""
    with suppress(Refused):
        return find_place(workload.id)
    told = workload.status.explanation or Explanation()
    position = _positions(workload.queue).get(workload.id, told.position)
    return Statement(FAR_BACK, "", replace(told, position=position, basis=UNANSWERED))


def reword(rows: Iterable[dict[str, Any]], reads_logs: ReadsLogs) -> None:
    """Give rows of the history the reasons that the `jobs` feed has now. A record is not written again for those."""
    for row in rows:
        if row["explanation"]:
            live = _row("jobs", row["key"], reads_logs) or {}
            if live.get("uid") == row["uid"] and live["explanation"]:
                row |= {field: live[field] for field in ("message", "reason", "explanation")}
            elif row["explanation"]["position"]:
                row["explanation"] |= {"position": 0, "startsAt": None, "basis": UNANSWERED}


def add_positions(rows: Iterable[dict[str, Any]]) -> None:
    """Give the rows of jobs that are far back their positions in the `queues` feed."""
    positions = cache(_positions)
    for row in rows:
        if row["reason"] == FAR_BACK and (explanation := row["explanation"]):
            explanation["position"] = positions(row["queue"]).get(row["key"], explanation["position"])


def _positions(queue: str) -> dict[str, int]:
    line = msgspec.convert(_row("queues", queue, lambda _namespace: False) or {}, _Line)
    return dict(zip(line.waiting, line.positions or range(1, len(line.waiting) + 1), strict=True))


def _row(feed: str, key: str, reads_logs: ReadsLogs) -> dict[str, Any] | None:
    """None while the feed is stale."""
    if not settings.REDIS_URL:
        return None
    snapshot = msgspec.json.decode(connections.hub().snapshot(feed, key, reads_logs))
    return None if snapshot["stale"] else snapshot["items"].get(key)
