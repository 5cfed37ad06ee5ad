"""The routes that read the usage ledger as JSON or CSV, those of its prices, and the one that other sites poll."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import date
from itertools import islice
from typing import Any, Literal

import msgspec
from django.http import HttpRequest, HttpResponse, JsonResponse
from ninja import Field, Query, Router, Schema

from controllers.actions.outcome import Refused
from controllers.usage.accounting import GROUPINGS
from controllers.usage.periods import Month
from controllers.util.problem import Problem
from dashboard.core import actions, connections, csv_export
from dashboard.core.audit import actor_of, storable
from dashboard.core.schemas import ActionResponse, ReasonBody, StrictSchema, parse_field
from dashboard.models import Price
from dashboard.usage import exchange, prices, reports, statement, statement_csv, timeline

MOST_ROWS = 200_000
LATER_COLUMNS = ("maintenanceGpuHours",)  # these come last, so that the released columns keep their places

BLANK = "(none)"  # as a filter's value, it chooses the rows that have no queue, or an unknown person or model

Dimension = Literal["team", "queue", "person", "model"]

router = Router(tags=["usage"])


class SiteExchangeBody(StrictSchema):
    known: dict[str, float] = Field(default_factory=dict, description="How far each entry is known, by its id.")


class PeriodQuery(Schema):
    days: int = Field(30, ge=1, le=3660, description="How many, up to `to`, unless `from` is given.")
    first: date | None = Field(None, alias="from")
    last: date | None = Field(None, alias="to")
    kind: Literal["json", "csv"] = Field("json", alias="format")

    def span(self) -> tuple[date, date]:
        last = self.last or reports.last_days(1)[1]
        first = self.first or date.fromordinal(max(last.toordinal() - self.days + 1, 1))
        if first > last:
            raise Refused([Problem("from", f"is after {last}")])
        return first, last


class FilterQuery(Schema):
    team: str = ""
    queue: str = ""
    person: str = ""
    model: str = ""

    def only(self) -> dict[str, str]:
        given = {name: storable(getattr(self, name)) for name in statement.DIMENSIONS}
        return {name: "" if value == BLANK else value for name, value in given.items() if value}


class MonthQuery(FilterQuery):
    month: str = Field("", description="Such as 2026-03. The default is this month.")

    def chosen(self) -> Month | None:
        return parse_field("month", self.month, Month.parse) if self.month else None


class StatementQuery(MonthQuery):
    kind: Literal["json", "csv"] = Field("json", alias="format")


class RestateBody(ReasonBody):
    restate: bool = Field(default=False, description="Agree to change statements that are final.")


class PriceBody(RestateBody):
    price: str = Field("", coerce_numbers_to_str=True, description="Of one GPU-hour, such as 2.50.")
    model: str = Field("", description="Words of a GPU's model. Leave it out for the default price.")
    currency: str = Field("", description="Such as USD. The default is that of the other prices.")
    since: str = Field("", alias="from", description="The first day, such as 2026-03-01. The default is today.")


@router.get("/usage", summary="GPU-seconds over some days")
def usage(
    request: HttpRequest, period: Query[PeriodQuery], by: Literal["team", "queue", "job", "day"] = "team"
) -> HttpResponse:
    span = period.span()
    hours = {f"{each}GpuHours": f"{each}Seconds" for each in reports.KINDS}
    rows = reports.totals(*span, GROUPINGS[by])[: MOST_ROWS + 1]
    return _export("usage", span, period.kind, rows, (*GROUPINGS[by], "unit"), hours)


@router.get("/usage/losses", summary="The GPU-seconds that each attempt lost, with the cause and the incident")
def losses(request: HttpRequest, period: Query[PeriodQuery]) -> HttpResponse:
    keys = (*GROUPINGS["day"], "unit", "epoch", "endedAt", "reason", "kind", "incident")
    span = period.span()
    hours = {"lostGpuHours": "lostSeconds", "cardHours": "cardSeconds"}
    return _export("losses", span, period.kind, islice(reports.lost(*span), MOST_ROWS + 1), keys, hours)


@router.get("/usage/month", summary="A calendar month's GPU-hours, cost, goodput and waiting, by the day")
def month(request: HttpRequest, query: Query[MonthQuery], by: Dimension = "team") -> HttpResponse:
    return JsonResponse(timeline.month_by_day(query.chosen(), by, query.only()))


@router.get("/usage/last-hour", summary="The last hour's GPU-hours, cost and waiting, by the minute")
def last_hour(request: HttpRequest, query: Query[FilterQuery], by: Dimension = "team") -> HttpResponse:
    return JsonResponse(timeline.hour_by_minute(by, query.only()))


@router.get("/usage/statement", summary="A calendar month's statement, for the fleet or a part of it")
def month_statement(request: HttpRequest, query: Query[StatementQuery]) -> HttpResponse:
    found = statement.statement(query.chosen(), query.only())
    return statement_csv.download(found, [*query.only().values()]) if query.kind == "csv" else JsonResponse(found)


@router.get("/prices", summary="The prices of a GPU-hour: past, present and to come")
def list_prices(request: HttpRequest) -> dict[str, Any]:
    return {"prices": [prices.row(each) for each in Price.objects.order_by("model", "since")]}


@router.post("/prices", response=ActionResponse, summary="Set a model's price, or the default, from a day on")
def set_price(request: HttpRequest, body: PriceBody) -> dict[str, Any]:
    actions.require_operator("set prices")(request, "")
    rate = prices.read_rate(body.model, body.price, body.currency, body.since)
    return asdict(prices.set_price(actor_of(request), rate, restate=body.restate, reason=body.reason))


@router.post("/prices/{number}/delete", response=ActionResponse, summary="Delete a price")
def delete_price(request: HttpRequest, number: int, body: RestateBody = RestateBody()) -> dict[str, Any]:  # noqa: B008
    actions.require_operator("delete prices")(request, "")
    return asdict(prices.delete_price(actor_of(request), number, restate=body.restate, reason=body.reason))


def _export(
    name: str,
    span: tuple[date, date],
    kind: str,
    found: Iterable[dict[str, Any]],
    keys: Sequence[str],
    hours: Mapping[str, str],
) -> HttpResponse:
    """The JSON has seconds and the CSV has hours. `hours` maps each column of hours to its key of seconds."""
    first, last = span
    rows = list(found)
    if len(rows) > MOST_ROWS:
        raise Refused(f"that is more than {MOST_ROWS:,} rows; ask for fewer days")
    if kind == "json":
        return JsonResponse({"from": first, "to": last, "rows": rows})
    named = ("name",) if "job" in keys else ()
    later = [column for column in hours if column in LATER_COLUMNS]
    columns = (*keys, *(column for column in hours if column not in later), *named, *later)
    lines = (
        {
            **{key: csv_export.text(row[key]) for key in (*keys, *named)},
            **{column: round(row[seconds] / 3600, 4) for column, seconds in hours.items()},
        }
        for row in rows
    )
    return csv_export.download(f"{name}-{first}-{last}.csv", columns, lines)


@router.post("/sites/exchange", summary="This site's counters and quotas, for another site")
def exchange_counters(request: HttpRequest, body: SiteExchangeBody = SiteExchangeBody()) -> HttpResponse:  # noqa: B008
    with actions.kube_client() as client:
        response = exchange.answer(client, connections.controller_config().site, body.known)
    return HttpResponse(msgspec.json.encode(response), content_type="application/json")
