"""The ledger's days and months. They run from midnight to midnight in one time zone, so a day has 23 to 25 hours."""

import calendar
import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

EPOCH = date(1970, 1, 1)
UTC = "UTC"
MINUTE = 60
_LAST_YEAR = 2999


class Month(NamedTuple):
    year: int
    number: int

    @classmethod
    def of(cls, day: date) -> "Month":
        return cls(day.year, day.month)

    @classmethod
    def parse(cls, text: str) -> "Month":
        found = re.fullmatch(r"([0-9]{4})[-/](0?[1-9]|1[0-2])", text.strip())
        if not (found and EPOCH.year <= int(found[1]) <= _LAST_YEAR):
            raise ValueError(f"{text[:40]!r} is not a month; write its year and number, as in 2026-03")
        return cls(int(found[1]), int(found[2]))

    @property
    def first(self) -> date:
        return date(self.year, self.number, 1)

    @property
    def last(self) -> date:
        return date(self.year, self.number, calendar.monthrange(self.year, self.number)[1])

    @property
    def days(self) -> list[date]:
        return [self.first + timedelta(each) for each in range(self.last.day)]

    def __str__(self) -> str:
        return f"{self.year}-{self.number:02}"


def date_of(day: int) -> date:
    return EPOCH + timedelta(day)


def start_of(day: date, zone: str) -> float:
    """A day's first moment. Where the clocks skip midnight, that is the moment at which they jump."""
    return datetime.combine(day, time(), ZoneInfo(zone)).timestamp()


def end_of(day: date, zone: str) -> float:
    return start_of(day + timedelta(1), zone)


@lru_cache(1024)  # most pods are counted from the same moment
def day_at(moment: float, zone: str) -> tuple[int, float]:
    """The day that a moment is in, numbered from 1970, and when that day ends."""
    day = datetime.fromtimestamp(moment, ZoneInfo(zone)).date()
    while (end := end_of(day, zone)) <= moment:  # the clocks have gone back across midnight
        day += timedelta(1)
    return (day - EPOCH).days, end


def by_day(start: float, end: float, zone: str) -> Iterator[tuple[int, float]]:
    """Each day that a span touches, with the seconds that it has there."""
    while start < end:
        day, midnight = day_at(start, zone)
        yield day, min(end, midnight) - start
        start = midnight


def by_minute(start: float, end: float) -> Iterator[tuple[int, float]]:
    """Each minute that a span touches, numbered from 1970, with the seconds that it has there."""
    while start < end:
        minute = int(start // MINUTE)
        reached = (minute + 1) * MINUTE
        yield minute, min(end, reached) - start
        start = reached
