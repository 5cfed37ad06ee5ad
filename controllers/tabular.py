"""CSV files as spreadsheets save them: any usual separator, any letter case, blank rows, a title above the header."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

MAX_BYTES = 64 * 2**20
HEADER_WITHIN = 30


class TableError(ValueError):
    pass


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]

    def error(self, column: str, problem: str) -> TableError:
        return TableError(f"{self.path}, line {self.line}, column {column}: {problem}")

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def whole_number(self, column: str) -> int:
        """A number of 0 or more, with or without thousands separators and a fraction of zero."""
        text = self.text(column)
        if re.fullmatch(r"[1-9]\d{0,2}[.,]000", text):
            raise self.error(column, f"{text} could be {text[:-4]} or {text[:-4]}000; save it without separators")
        for separator, point in ((",", r"\."), (r"\.", ","), (r"[\s'\u2019]", "[.,]")):
            if match := re.fullmatch(
                rf"\+?(\d{{1,18}}|[1-9]\d{{0,2}}(?:{separator}\d{{3}}){{1,5}})(?:{point}0+)?", text
            ):
                return int(re.sub(r"\D", "", match[1]))
        raise self.error(column, f"{text!r} is not a whole number of 0 or more" if text else "is empty")


def read_table(path: Path, required: Sequence[str]) -> Iterator[Row]:
    """The rows under the first line that names all the required columns."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TableError(f"{path} is larger than {MAX_BYTES // 2**20} MiB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TableError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise TableError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None

    lines = text.split("\n")
    start, separator, header = _find_header(path, lines[:HEADER_WITHIN], required)
    reader = csv.reader(io.StringIO("\n".join(lines[start:])), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for record in reader:
            line, cells = start + reader.line_num, [cell.strip() for cell in record]
            if not any(cells) or [_column(cell) for cell in cells] == header:
                continue
            if any(cells[len(header) :]):
                raise TableError(f"{path}, line {line}: {len(cells)} values under a header of {len(header)}")
            yield Row(path, line, dict(zip(header, cells, strict=False)))
    except csv.Error as error:
        raise TableError(f"{path}, line {start + reader.line_num}: {error}") from None


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    missing = list(required)
    for number, line in enumerate(lines, 1):
        for separator in ",;\t|":
            header = [
                _column(cell)
                for cell in next(csv.reader([line[:10000]], delimiter=separator, skipinitialspace=True), [])
            ]
            lacking = [column for column in required if column not in header]
            if not lacking:
                if twice := next((column for column in header if column and header.count(column) > 1), None):
                    raise TableError(f"{path}, line {number}: the column {twice} appears twice")
                return number, separator, header
            missing = min(missing, lacking, key=len)
    raise TableError(f"{path} has no column {', '.join(missing)}; its header needs {', '.join(required)}")


def _column(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())
