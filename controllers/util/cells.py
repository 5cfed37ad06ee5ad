"""Text in a CSV cell that a spreadsheet will neither run nor convert, and that can be read back."""

import re

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_CONVERTED = re.compile(
    rf"[\d.:-]+(e[-+]?\d+)?|true|false|({_MONTHS})[a-z]*[-.]?\d+|\d+[-.]?({_MONTHS})[a-z]*([-.]?\d+)?", re.I
)
TOTALS = re.compile(r"(grand |sub)?totals?:?|sum:?", re.I)
# A spreadsheet that splits on semicolons or tabs ignores our quotes, so a cell can also begin after those.
_START = r"(^|[;\t\r\n])"


def escape_converted(text: str) -> str:
    """Escape a name that a spreadsheet would turn into a number or a date, such as 007, 1e5 or mar-1."""
    return f"'{text}" if _CONVERTED.fullmatch(text) else text


def escape_formula(text: str) -> str:
    """Escape a cell that a spreadsheet would run as a formula (CSV injection)."""
    return re.sub(rf"{_START}(?=[\s\"]*[=+\-@])", r"\1'", text)


def escape(text: str) -> str:
    """Both escapes, in a form that `unescape` reverses. A name that looks like a row of totals is escaped too."""
    if TOTALS.fullmatch(text):
        return f"'{text}"
    return escape_converted(escape_formula(re.sub(rf"{_START}'", r"\1''", text)))


def unescape(cell: str) -> str:
    return re.sub(rf"{_START}'", r"\1", cell)
