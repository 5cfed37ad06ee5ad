"""Plays a recorded feed into a mirror, which sockets follow exactly as they follow a live one."""

import math
from collections import deque
from contextlib import suppress

import msgspec

from controllers.actions.outcome import Refused
from controllers.util.problem import Problem
from controllers.util.units import parse_datetime
from dashboard.auth.redaction import ReadsLogs, reads_no_logs
from dashboard.feeds.bus import TableDelta
from dashboard.feeds.mirror import Mirror
from dashboard.models import RecordFrame, RecordSpan
from dashboard.rewind.frames import RecordedDelta, unpack

GAP = "nothing was recorded at this time"
MOST_SPEED = 600


def parse_time(text: str) -> float:
    with suppress(ValueError):
        if (when := parse_datetime(text)).tzinfo:
            return when.timestamp()
    raise Refused([Problem("at", f"{text[:40]!r} is not a time with its zone, such as 2026-12-26T03:12:00Z")])


def parse_speed(text: str) -> float:
    try:
        speed = float(text)
    except ValueError:
        speed = math.nan
    if not 0 <= speed <= MOST_SPEED:
        raise Refused([Problem("speed", f"must be from 0 to {MOST_SPEED}")])
    return speed


class Playback:
    def __init__(self, feed: str) -> None:
        self.mirror = Mirror(feed)
        self._span: RecordSpan | None = None
        self._last_frame_id = 0
        self._ahead: deque[RecordedDelta] = deque()
        self._problem = GAP

    def read(self, at: float) -> TableDelta:
        """Read from SQL what has changed up to `at`, which must not be earlier than in the last call."""
        span = self._span
        if span is None or at > span.end:
            span = RecordSpan.objects.filter(start__lte=at, end__gte=at).order_by("-start").first()
        frames = RecordFrame.objects.filter(feed=self.mirror.feed, at__lte=at).order_by("pk")
        key_frame_id = (
            frames.filter(key=True, pk__gt=self._last_frame_id).values_list("pk", flat=True).last() if span else None
        )
        self._span = span
        whole = span is None or key_frame_id is not None
        if whole:
            self._ahead.clear()
            self._last_frame_id = key_frame_id - 1 if key_frame_id else 0
            self._problem = GAP
        for frame in (
            frames.filter(pk__gt=self._last_frame_id) if span and (self._last_frame_id or key_frame_id) else ()
        ):
            self._ahead.extend(unpack(frame.data))
            self._last_frame_id = frame.pk
        total = RecordedDelta(at, problem=self._problem)
        while self._ahead and self._ahead[0].at <= at:
            total.merge(self._ahead.popleft())
        self._problem = total.problem
        return TableDelta({key: msgspec.Raw(row) for key, row in total.upsert.items()}, list(total.remove), whole)

    def show(self, change: TableDelta) -> bool:
        """Apply what `read` gave to the mirror. Returns whether the mirror's freshness has changed."""
        before = self.mirror.freshness
        problem = self._problem
        self.mirror.freshness = {"stale": bool(problem), "problem": problem, "ageSeconds": None if problem else 0}
        self.mirror.apply(change)
        return self.mirror.freshness != before


def snapshot(feed: str, key: str, at: float, reads_logs: ReadsLogs = reads_no_logs, brief: bool = False) -> str:
    playback = Playback(feed)
    playback.show(playback.read(at))
    return playback.mirror.view(key, brief).snapshot(reads_logs)
