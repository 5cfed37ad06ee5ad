"""The ledger as JSON and CSV, and the answer to another site."""

from datetime import date
from typing import Annotated, Any, Literal

import msgspec
from django.http import HttpRequest, HttpResponse, JsonResponse
from ninja import Field, Query, Router

from controllers.actions.outcome import Refused
from controllers.jobs.safety import Problem
from dashboard import actions, connections, spreadsheets
from dashboard.schemas import Exact
from dashboard.usage import exchange, reports

GROUPINGS = {
    "team": ("team",),
    "queue": ("team", "queue"),
    "job": ("team", "queue", "job"),
    "day": ("day", "team", "queue", "job"),
}
DAYS, MOST_ROWS = 30, 200_000

router = Router(tags=["usage"])


class Known(Exact):
    known: dict[str, float] = Field(default_factory=dict, description="How far each entry is known, by its id.")


@router.get("/usage", summary="GPU-seconds over some days, in UTC")
def usage(
    request: HttpRequest,
    days: Annotated[int | None, Query(ge=1, le=3660, description="From `from`, or else up to `to` (30).")] = None,
    first: Annotated[date | None, Query(alias="from")] = None,
    last: Annotated[date | None, Query(alias="to")] = None,
    by: Literal["team", "queue", "job", "day"] = "team",
    kind: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
) -> HttpResponse:
    first, last = _period(first, last, days)
    rows: list[dict[str, Any]] = list(reports.totals(first, last, GROUPINGS[by])[: MOST_ROWS + 1])
    if len(rows) > MOST_ROWS:
        raise Refused(f"that is more than {MOST_ROWS:,} rows; ask for fewer days")
    if kind == "json":
        return JsonResponse({"from": first, "to": last, "rows": rows})
    keys, hours = (*GROUPINGS[by], "unit"), {f"{each}GpuHours": f"{each}Seconds" for each in reports.KINDS}
    lines = (
        {
            **{key: spreadsheets.text(row[key]) for key in keys},
            **{ours: round(row[name] / 3600, 4) for ours, name in hours.items()},
        }
        for row in rows
    )
    return spreadsheets.download(f"usage-{first}-{last}.csv", (*keys, *hours), lines)


def _period(first: date | None, last: date | None, days: int | None) -> tuple[date, date]:
    between = (days or DAYS) - 1
    if first and days and not last:
        last = date.fromordinal(min(first.toordinal() + between, date.max.toordinal()))
    last = last or reports.last_days(1)[1]
    first = first or date.fromordinal(max(last.toordinal() - between, 1))
    if first > last:
        raise Refused([Problem("from", f"is after {last}")])
    return first, last


@router.post("/sites/exchange", summary="This site's counters and quotas, for another site")
def exchange_counters(request: HttpRequest, body: Known = Known()) -> HttpResponse:  # noqa: B008
    with actions.cluster() as client:
        said = exchange.answer(client, connections.controller_config().site, body.known)
    return HttpResponse(msgspec.json.encode(said), content_type="application/json")
