"""CSV downloads whose text a spreadsheet will not run or convert."""

import csv
from collections.abc import Iterable, Mapping, Sequence

from django.http import HttpResponse
from django.utils.http import content_disposition_header

from controllers.util.cells import escape_converted, escape_formula


def download(name: str, columns: Sequence[str], lines: Iterable[Mapping[str, object]]) -> HttpResponse:
    response = HttpResponse(content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = content_disposition_header(True, name) or ""
    writer = csv.DictWriter(response, columns, quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerows({column: _escape_formula(cell) for column, cell in line.items()} for line in lines)
    return response


def text(cell: object) -> object:
    """A name as a cell that stays text."""
    return escape_converted(cell) if isinstance(cell, str) else cell


def _escape_formula(cell: object) -> object:
    return escape_formula(cell) if isinstance(cell, str) else cell
