"""Moments as people type and read them. A time that could mean two moments is refused, and never guessed."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from controllers.util.units import parse_duration

EXAMPLES = "2027-01-05T09:00:00Z, '2027-01-05 09:00 Europe/Berlin' or +2h"
YEARS = range(2000, 3000)
_LONGEST = 80
_TYPED = re.compile(r"(\d{4}-\d\d-\d\d)(?:[Tt ]\s*(\d\d?)(:\d\d(?::\d\d(?:\.\d{1,9})?)?))?\s*(.*)", re.ASCII)
_OFFSET = re.compile(r"(?:UTC|GMT)?([-+])([01]?\d|2[0-3])(?::?([0-5]\d))?", re.ASCII | re.IGNORECASE)
_RELATIVE = re.compile(r"(?:\+|in |now ?\+)(.*)", re.IGNORECASE)


def parse_time(text: str, zone: tzinfo | None = None, now: float | None = None) -> datetime:
    """Read RFC 3339, a date and time followed by an offset or a zone's name, `now`, or a time from now such as `+2h`.

    `zone` is that of a time which names none. Raises ValueError with a sentence that names the cause.
    """
    text = text.strip()
    shown = repr(text[:_LONGEST])
    relative = _RELATIVE.fullmatch(text)
    if relative or text.lower() == "now":
        base = datetime.now(UTC) if now is None else datetime.fromtimestamp(now, UTC)
        when = base.replace(microsecond=0) + timedelta(seconds=parse_duration(relative[1]) if relative else 0)
    elif len(text) <= _LONGEST and (typed := _TYPED.fullmatch(text)):
        when = _absolute(shown, typed, zone)
    else:
        raise ValueError(f"{shown} is not a time, such as {EXAMPLES}")
    if when.year not in YEARS:
        raise ValueError(f"{shown} is not between the years {YEARS[0]} and {YEARS[-1]}")
    return when.astimezone(UTC)


def parse_zone(name: str) -> tzinfo:
    """`UTC`, an offset, or an IANA name. Abbreviations such as CST and IST each stand for several zones."""
    if name.upper() in ("Z", "UTC", "GMT"):
        return UTC
    if offset := _OFFSET.fullmatch(name):
        ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(ahead if offset[1] == "+" else -ahead)
    problem = ValueError(f"{name[:_LONGEST]!r} is not a time zone, such as UTC, +01:00 or Europe/Berlin")
    if "/" not in name:
        raise problem
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise problem from None


def rfc3339(when: datetime | float) -> str:
    """A moment in UTC as a spec holds it, with no fraction on a whole second."""
    moment = when if isinstance(when, datetime) else datetime.fromtimestamp(when, UTC)
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def time_in_words(seconds: float) -> str:
    """Unix time for a sentence, such as `2027-01-05 09:00 UTC`. `parse_time` reads it back."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S").removesuffix(":00") + " UTC"


def _absolute(shown: str, typed: re.Match[str], zone: tzinfo | None) -> datetime:
    day, hour, rest, named = typed.groups()
    if hour is None:
        raise ValueError(f"{shown} has no time of day; give one such as {EXAMPLES}")
    try:
        local = datetime.fromisoformat(f"{day}T{hour:0>2}{rest}")
    except ValueError as error:
        raise ValueError(f"{shown} is not a time: {error}") from None
    zone = parse_zone(named) if named else zone
    if zone is None:
        raise ValueError(
            f"{shown} has no time zone; add Z for UTC, an offset such as +01:00, or a name such as Asia/Tokyo"
        )
    first, second = local.replace(tzinfo=zone), local.replace(tzinfo=zone, fold=1)
    if first.utcoffset() == second.utcoffset():
        return first
    if first.timestamp() > second.timestamp():
        raise ValueError(f"{shown} does not exist in {zone}, since the clocks go forward then")
    offsets = " or ".join(each.isoformat()[-6:] for each in (first, second))
    raise ValueError(f"{shown} happens twice in {zone}, since the clocks go back then; add the offset {offsets}")
