"""A statement as a CSV file. Every row says which month it is of, so that several files can be put together."""

from typing import Any

from django.http import HttpResponse
from django.utils.text import slugify

from dashboard.core import csv_export
from dashboard.usage.statement import DIMENSIONS

_FIGURES = ("unit", "from", "to", "unitHours", "gpuHours", "price", "currency", "amount", "note")
COLUMNS = ("month", "status", "timeZone", *DIMENSIONS, *_FIGURES)
_UNKNOWN = {"person": "(unknown)", "model": "(unknown)"}


def download(found: dict[str, Any], chosen: list[str]) -> HttpResponse:
    """`chosen` are the values of the filters, for the file's name. There is no row of totals, to be added twice."""
    status = ["provisional" if found["provisional"] else "final", *["simulated"] * found["simulated"]]
    common = {"month": csv_export.text(found["month"]), "status": ", ".join(status), "timeZone": found["timeZone"]}
    lines = (
        {
            **common,
            **line,
            **{name: csv_export.text(line[name] or _UNKNOWN.get(name, "")) for name in DIMENSIONS},
            "currency": None if line["amount"] is None else found["currency"],
        }
        for line in found["lines"]
    )
    name = slugify(" ".join(["statement", found["month"], *(each[:63] for each in chosen), *status]))
    return csv_export.download(f"{name}.csv", COLUMNS, lines)
