"""CSV files as spreadsheets save them: any usual separator, any letter case, blank rows, a title above the header."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from controllers.util.cells import TOTALS, unescape
from controllers.util.table_error import TableError as TableError

MAX_BYTES = 64 * 2**20
HEADER_WITHIN = 30
LARGEST = 10**18

_FLAGS = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)
_MARKS = {".": "point", ",": "comma"}
_NUMBER = {
    mark: re.compile(
        rf"\+?(\d{{1,18}}|[1-9]\d{{0,2}}(?:[{other}\s'\u2019]\d{{3}}){{1,5}})(?:[{mark}](\d+))?([eE][-+]?\d\d?)?"
    )
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class CsvRow:
    path: Path
    line: int
    cells: dict[str, str]  # one for every column of the header
    mark: str = ""  # the file's decimal mark, if any of its numbers shows it

    def error(self, column: str, problem: str) -> TableError:
        return TableError(f"{self.path}, line {self.line}, column {column}: {problem}")

    def text(self, column: str) -> str:
        """The cell without the apostrophes that keep a spreadsheet from running or converting it."""
        cell = self.cells.get(column, "")
        return unescape(cell) if "'" in cell else cell

    def flag(self, column: str, *, default: bool) -> bool:
        text = self.text(column)
        if text and text.lower() not in _FLAGS:
            raise self.error(column, f"{text!r} is neither yes nor no")
        return _FLAGS.get(text.lower(), default)

    def name(self, column: str) -> str:
        """The cell that names what the row is about.

        Raises TableError if it is empty or says that the row is a total.
        """
        if TOTALS.fullmatch(self.cells.get(column, "")):
            raise self.error(column, "this is a row of totals; remove it")
        if not self.text(column):
            raise self.error(column, "is empty")
        return self.text(column)

    def whole_number(self, column: str) -> int:
        """A number of 0 or more, with or without thousands separators and a fraction of zero."""
        return int(self._number(column, whole=True))

    def integer(self, column: str) -> int:
        """A whole number that may be negative."""
        text = self.text(column)
        digits = re.sub(r"^[-\u2212]\s*", "", text)
        if text and not _readings(digits, whole=True):
            raise self.error(column, f"{text!r} is not a whole number")
        size = replace(self, cells={column: digits}).whole_number(column)
        return size if digits == text else -size

    def number(self, column: str) -> float:
        """A number of 0 or more, with a decimal point or a decimal comma."""
        return float(self._number(column, whole=False))

    def _number(self, column: str, *, whole: bool) -> Decimal:
        text = self.text(column)
        readings = _readings(text, whole=whole)
        if not readings:
            kind = "whole number" if whole else "number"
            raise self.error(column, f"{text!r} is not a {kind} of 0 or more" if text else "is empty")
        if self.mark in readings:
            return readings[self.mark]
        least = min(readings.values())
        most = max(readings.values())
        if least != most:
            raise self.error(column, f"{text} could be {least.normalize():f} or {most}; save it without separators")
        return least


def read_table(
    path: Path, *layouts: Sequence[str], whole: Sequence[str] = (), real: Sequence[str] = ()
) -> list[CsvRow]:
    """The rows under the first line that names all the columns of one of the layouts.

    The columns of numbers, `whole` and `real`, are read together: a `12.5` anywhere settles what `1.234` means.
    """
    rows = list(_rows(path, layouts))
    mark = _decimal_mark(rows, {**dict.fromkeys(whole, True), **dict.fromkeys(real, False)})
    return [replace(row, mark=mark) for row in rows] if mark else rows


def _readings(text: str, *, whole: bool) -> dict[str, Decimal]:
    """The value under each decimal mark that makes sense of the text."""
    readings = {}
    for mark, pattern in _NUMBER.items():
        if match := pattern.fullmatch(text):
            digits = re.sub(r"\D", "", match[1]) + (f".{match[2]}" if match[2] else "")
            value = Decimal(digits + (match[3] or ""))
            if value < LARGEST and not (whole and value % 1):
                readings[mark] = value
    return readings


def _decimal_mark(rows: list[CsvRow], columns: dict[str, bool]) -> str:
    mark = ""
    witness = ""
    for row in rows:
        for column, whole in columns.items():
            text = row.text(column)
            if not text.isdecimal() and len(readings := _readings(text, whole=whole)) == 1:
                if not mark:
                    mark = next(iter(readings))
                    witness = f"{text} in line {row.line}"
                elif mark not in readings:
                    raise row.error(column, f"{text} does not go with the decimal {_MARKS[mark]} that {witness} needs")
    return mark


def _rows(path: Path, layouts: Sequence[Sequence[str]]) -> Iterator[CsvRow]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TableError(f"{path} is larger than {MAX_BYTES // 2**20} MiB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TableError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise TableError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None

    lines = text.split("\n")
    start, separator, header = _find_header(path, lines[:HEADER_WITHIN], layouts)
    reader = csv.reader(io.StringIO("\n".join(lines[start:])), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for record in reader:
            line = start + reader.line_num
            cells = [cell.strip() for cell in record]
            if not any(cells) or (_column(cells[0]) == header[0] and [_column(cell) for cell in cells] == header):
                continue
            if any(cells[len(header) :]):
                raise TableError(f"{path}, line {line}: {len(cells)} values under a header of {len(header)}")
            yield CsvRow(path, line, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False)))
    except csv.Error as error:
        raise TableError(f"{path}, line {start + reader.line_num}: {error}") from None


def _find_header(path: Path, lines: list[str], layouts: Sequence[Sequence[str]]) -> tuple[int, str, list[str]]:
    missing = list(layouts[0])
    for number, line in enumerate(lines, 1):
        for separator in ",;\t|":
            header = [
                _column(cell)
                for cell in next(csv.reader([line[:10000]], delimiter=separator, skipinitialspace=True), [])
            ]
            lacking = min(([column for column in layout if column not in header] for layout in layouts), key=len)
            if not lacking:
                if twice := next((column for column in header if column and header.count(column) > 1), None):
                    raise TableError(f"{path}, line {number}: the column {twice} appears twice")
                return number, separator, header
            missing = min(missing, lacking, key=len)
    needs = "; or ".join(", ".join(layout) for layout in layouts)
    raise TableError(f"{path} has no column {', '.join(missing)}; its header needs {needs}")


def _column(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())
