"""A month's statement: the ledger's days, gathered into lines and priced. The chart is drawn from the same lines."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import ROUND_HALF_UP, Decimal
from functools import cache, cached_property
from typing import Any, NamedTuple

from django.db.models import Sum

from controllers.kube.clock import format_timestamp
from controllers.usage.accounting import UsageKind, cards_per_unit
from controllers.usage.money import rounded
from controllers.usage.periods import Month
from dashboard.models import UsageDay
from dashboard.usage.coverage import MonthCoverage
from dashboard.usage.price_list import PriceList, Rate

DIMENSIONS = ("team", "queue", "person", "model")
NO_HOURS = Decimal("0.0000")


class LineKey(NamedTuple):
    team: str
    queue: str
    person: str
    model: str
    unit: str
    sized: bool  # whether it is known how much of a card the unit is
    rate: Rate | None


class DayFigures(NamedTuple):
    day: date
    gpu_hours: Decimal
    amount: Decimal | None


@dataclass
class Line:
    key: LineKey
    unit_seconds: float = 0.0
    # Card-seconds for each kind of usage, in the order of `UsageKind`. All are zero unless the line is sized.
    days: dict[date, list[float]] = field(default_factory=dict)

    @cached_property
    def seconds(self) -> list[float]:
        """Those of all its days, for each kind."""
        return summed(self.days.values())

    @cached_property
    def gpu_hours(self) -> Decimal | None:
        return hours(sum(sum(self.days[day]) for day in sorted(self.days))) if self.key.sized else None

    @property
    def amount(self) -> Decimal | None:
        return self._cost_of(self.gpu_hours or NO_HOURS)

    def by_day(self) -> Iterator[DayFigures]:
        """Each day gets what it adds to the rounded running total, so the days add up to the line exactly."""
        seconds, hours_before, amount_before = 0.0, NO_HOURS, Decimal(0)
        for day in sorted(self.days):
            seconds += sum(self.days[day])
            so_far = hours(seconds)
            amount = self._cost_of(so_far)
            yield DayFigures(day, so_far - hours_before, None if amount is None else amount - amount_before)
            hours_before, amount_before = so_far, amount or amount_before

    def row(self) -> dict[str, Any]:
        key = self.key
        return {
            **{name: getattr(key, name) or None for name in DIMENSIONS},
            "unit": key.unit,
            "from": min(self.days),
            "to": max(self.days),
            "unitHours": hours(self.unit_seconds),
            "gpuHours": self.gpu_hours,
            "price": key.rate.amount if key.rate else None,
            "amount": self.amount,
            "note": "" if key.rate else "unpriced" if key.sized else "unpriced: its size was not recorded",
        }

    def _cost_of(self, gpu_hours: Decimal) -> Decimal | None:
        rate = self.key.rate
        return rounded(gpu_hours * rate.amount, rate.currency) if rate else None


def hours(seconds: float) -> Decimal:
    """To four decimal places, and a half goes up. The noise of adding floats is dropped first."""
    return (Decimal(round(seconds * 1000)) / 3_600_000).quantize(NO_HOURS, ROUND_HALF_UP)


def summed(rows: Iterable[Sequence[float]]) -> list[float]:
    """Each kind's seconds over these rows."""
    return [sum(column) for column in zip([0.0] * len(UsageKind), *rows, strict=True)]


def read_lines(month: Month, prices: PriceList, **only: str) -> list[Line]:
    """One query. A line has one team, queue, person, model, unit and price."""
    found = UsageDay.objects.filter(day__range=(month.first, month.last), **only)
    sums = found.values_list("day", *DIMENSIONS, "unit", "fraction").annotate(*(Sum(kind.value) for kind in UsageKind))
    lines: dict[tuple[object, ...], Line] = {}
    rate_of = cache(prices.rate)
    for day, team, queue, person, model, unit, fraction, *seconds in sums:
        size = cards_per_unit(unit, fraction)
        key = (team, queue, person, model, unit, bool(size), rate_of(model, day) if size else None)
        line = lines.get(key) or lines.setdefault(key, Line(LineKey(*key)))
        line.unit_seconds += sum(seconds)
        cards = seconds if size == 1 else [each * (size or 0) for each in seconds]
        line.days[day] = summed([line.days[day], cards]) if day in line.days else cards
    return sorted(lines.values(), key=lambda line: (line.key[:-1], min(line.days)))


def total(lines: Iterable[Line]) -> dict[str, Any]:
    """The sums of the lines' rounded figures. The amount is None if no line has a price."""
    amounts, gpu_hours, unpriced = [], NO_HOURS, NO_HOURS
    unsized: dict[str, Decimal] = defaultdict(Decimal)
    for line in lines:
        used = line.gpu_hours
        if used is None:
            unsized[line.key.unit] += hours(line.unit_seconds)
            continue
        gpu_hours += used
        if (amount := line.amount) is None:
            unpriced += used
        else:
            amounts.append(amount)
    amount = sum(amounts, Decimal(0)) if amounts else None
    return {"gpuHours": gpu_hours, "amount": amount, "unpricedGpuHours": unpriced, "unsizedHours": dict(unsized)}


def unless_unrecorded(whole: dict[str, Any], coverage: MonthCoverage) -> dict[str, Any]:
    """A month's total. The hours of a month of which no day was counted are unknown, and not zero."""
    return whole if coverage.recorded else {**whole, "gpuHours": None}


def heading(coverage: MonthCoverage, prices: PriceList) -> dict[str, Any]:
    """What every answer about a month says of it."""
    until = coverage.ledger.until
    return {
        "month": str(coverage.month),
        "timeZone": coverage.zone,
        "provisional": coverage.provisional,
        "simulated": coverage.simulated,
        "firstDay": coverage.first_day,
        "countedUntil": None if until is None else format_timestamp(until),
        "currency": prices.currency,
    }


def statement(month: Month | None, only: Mapping[str, str]) -> dict[str, Any]:
    # The coverage is read first, so that a month is never called final on the strength of a later count.
    coverage, prices = MonthCoverage.read(month), PriceList.read()
    lines = read_lines(coverage.month, prices, **only)
    whole = unless_unrecorded(total(lines), coverage)
    return {**heading(coverage, prices), "lines": [line.row() for line in lines], "total": whole}
