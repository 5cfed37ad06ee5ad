"""Sizes, rates and times as people type them. Each parser raises ValueError with a sentence that names the cause."""

import re
from datetime import datetime

from controllers.kube.quantity import is_quantity

_FIGURE = r"(-?(?:\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})(?:[eE][-+]?\d{1,2})?)\s*"
_PREFIXED = re.compile(_FIGURE + r"(?:([kmgtpKMGTP])([iI]?))?\s*([A-Za-z/ ]*)")
_BITS_A_SECOND = ("bps", "b/s", "bit/s", "bits/s", "bit", "b/sec")
_BYTES_A_SECOND = ("B/s", "B/sec", "byte/s", "bytes/s")
_TIMES = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
    **dict.fromkeys(("y", "yr", "year", "years"), 365 * 86400),
}
MOST_BYTES = 1e16
MOST_RATE = 1e15
MOST_SECONDS = 1000 * 365 * 86400


def multiplier(prefix: str, binary: bool) -> int:
    """The value of the prefix k, M, G, T or P."""
    return int((1024 if binary else 1000) ** ("KMGTP".index(prefix.upper()) + 1))


def parse_rate(text: str) -> float:
    """`200Gbps` or `25GB/s` as bytes a second."""
    expected = "a rate, such as 200Gbps or 25GB/s"
    value, prefix, unit = _split(text, expected)
    # In gb/s the small b may be haste, and GBps is as often a slip for Gbps.
    careless = unit == "b/s" and prefix[:1] in ("m", "g", "t", "p")
    if careless or unit not in (*_BITS_A_SECOND, *_BYTES_A_SECOND):
        either = unit.lower() in ("", "b", "bps", "b/s")
        raise ValueError(f"{text!r} {'could be bits or bytes a second; give' if either else 'is not'} {expected}")
    return _within(text, value / (8 if unit in _BITS_A_SECOND else 1), 1, MOST_RATE, expected)


def parse_size(text: str, *, bare: bool = False) -> int:
    """`14 GB` or `16GiB` as bytes. With `bare`, also `14G`, `14` and `0`, which mean what they do in Kubernetes."""
    expected = "a size, such as 14GB or 16GiB"
    value, prefix, unit = _split(text, expected)
    if unit == "b" and not prefix.islower():
        raise ValueError(f"{text!r} could be bits or bytes; give {expected}")
    if not unit and len(prefix) < 2 and not (bare and prefix != "m"):
        cause = {"": "has no unit", "m": "could be mega or milli"}.get(prefix, "could be decimal or binary")
        raise ValueError(f"{text!r} {cause}; give {expected}")
    if unit.lower() not in ("", "b", "byte", "bytes"):
        raise ValueError(f"{text!r} is not {expected}")
    return 0 if bare and value == 0 else round(_within(text, value, 1, MOST_BYTES, expected))


def size_as_quantity(text: str) -> str:
    """`14 GB` as Kubernetes wants it, `14G`. What is a quantity already stays as it is."""
    if is_quantity(text):
        return text
    size = parse_size(text, bare=True)
    figure, prefix, binary, _ = _parts(text, "a size")
    short = figure + (prefix.upper() + "i" if binary else prefix.upper().replace("K", "k"))
    return short if is_quantity(short) else str(size)


def parse_duration(text: str) -> float:
    """`50s`, `30 days` or `1h30m` as seconds."""
    expected = "a time, such as 50s or 30d"
    part = _FIGURE + r"([A-Za-z]+)\s*"
    if re.fullmatch(_FIGURE, text.strip()):
        raise ValueError(f"{text!r} has no unit; give {expected}")
    parts = re.findall(part, text) if len(text) < 80 and re.fullmatch(f"(?:{part})+", text.strip()) else []
    if any(unit == "M" for _, unit in parts):
        raise ValueError(f"{text!r} could be minutes or months; give {expected}")
    if not parts or any(unit.lower() not in _TIMES for _, unit in parts) or "-" in text.strip()[1:]:
        raise ValueError(f"{text!r} is not {expected}")
    return _within(
        text, sum(float(number) * _TIMES[unit.lower()] for number, unit in parts), 1e-3, MOST_SECONDS, expected
    )


def parse_seconds(text: str) -> int:
    """Whole seconds, for a field whose name gives the unit: `600` as well as `10m`."""
    if re.fullmatch(r"[-+]?\d{1,18}(\.0*)?", text.strip()):
        return int(text.partition(".")[0])
    if (seconds := parse_duration(text)) % 1:
        raise ValueError(f"{text!r} is not a whole number of seconds")
    return int(seconds)


def seconds_as_text(seconds: int) -> str:
    """Whole seconds as people type them, with nothing rounded, such as `1d12h`."""
    text = ""
    for unit in "dhms":
        number, seconds = divmod(seconds, int(_TIMES[unit]))
        text += f"{number}{unit}" * bool(number)
    return text or "0s"


def parse_datetime(text: str) -> datetime:
    """A date and time in ISO 8601, with or without its zone."""
    try:
        # An unescaped + in a query arrives as a space.
        when = datetime.fromisoformat(text[:11].upper() + text[11:40].upper().replace(" ", "+"))
        when.timestamp()  # the first and last days of the calendar have none
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:40]!r} is not a time, such as '2026-12-26T03:12:00Z'") from None
    return when


def size_in_words(size: float) -> str:
    prefix = next((each for each in "PTGMk" if size >= multiplier(each, False)), "")
    return f"{size / multiplier(prefix, False) if prefix else size:.4g} {prefix}B"


def _parts(text: str, expected: str) -> tuple[str, ...]:
    if len(text) > 80 or not (match := _PREFIXED.fullmatch(text.strip())):
        raise ValueError(f"{text[:80]!r} is not {expected}")
    return match.groups("")


def _split(text: str, expected: str) -> tuple[float, str, str]:
    number, prefix, binary, unit = _parts(text, expected)
    return float(number) * (multiplier(prefix, bool(binary)) if prefix else 1), prefix + binary, unit.replace(" ", "")


def _within(text: str, value: float, least: float, most: float, expected: str) -> float:
    if value <= 0:
        raise ValueError(f"{text!r} is not above zero; give {expected}")
    if not least <= value <= most:
        raise ValueError(f"{text!r} is too {'small' if value < least else 'large'} to be {expected}")
    return value
