"""Figures with units, as people type them."""

import re

_RATE = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([kKMGT])(i?)(B/s|bps|b/s|bit/s)")


def multiplier(prefix: str, binary: bool) -> int:
    """Of k, M, G or T."""
    return int((1024 if binary else 1000) ** ("KMGT".index(prefix.upper()) + 1))


def parse_rate(text: str) -> float:
    """`200Gbps` or `25GB/s` as bytes a second. Raises ValueError, since a bare number could be either."""
    match = _RATE.fullmatch(text.strip())
    if not match or not float(match[1]):
        raise ValueError(f"{text!r} is not a rate above zero, such as 200Gbps or 25GB/s")
    number, prefix, binary, unit = match.groups()
    return float(number) * multiplier(prefix, bool(binary)) / (1 if unit == "B/s" else 8)
