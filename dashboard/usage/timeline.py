"""Usage and waiting over time, for the Usage page's chart: a month by the day, or the last hour by the minute."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from controllers.kube.clock import format_timestamp
from controllers.nvidia.hardware import GpuUnit
from controllers.scheduling.core.layout import is_model
from controllers.usage.accounting import LOSSES, UsageKind
from controllers.usage.periods import MINUTE, Month, date_of, day_at
from dashboard.models import UsageMinute, WaitDay
from dashboard.usage import goodput, statement
from dashboard.usage.coverage import Coverage, MonthCoverage
from dashboard.usage.price_list import PriceList
from dashboard.usage.statement import DIMENSIONS, NO_HOURS, Line, hours, summed
from dashboard.usage.tables import MINUTES_KEPT

Only = Mapping[str, str]  # the value that each of some dimensions must have


def month_by_day(month: Month | None, by: str, only: Only) -> dict[str, Any]:
    """A figure is None on a day for which it is unknown."""
    coverage, prices = MonthCoverage.read(month), PriceList.read()
    days = coverage.month.days
    everything = statement.read_lines(coverage.month, prices)
    lines = [line for line in everything if _is_chosen(line.key, only)]
    counted = {day for day in days if coverage.is_counted(day)}
    found = WaitDay.objects.filter(day__range=(days[0], days[-1]))
    all_waits = list(found.values_list(*DIMENSIONS, "day", "unit", "seconds", named=True))
    waits = [each for each in all_waits if _could_use(each, only)]
    by_kind = _kinds_by_day(lines)
    since = coverage.waits_known_since
    return {
        **statement.heading(coverage, prices),
        "today": coverage.ledger.today,
        "by": by,
        "at": days,
        "series": [
            {"name": name or None, **_used(alike, days, counted), "total": _total(alike)}
            for name, alike in _grouped(lines, [getattr(line.key, by) for line in lines])
        ],
        "kinds": {
            kind: [hours(by_kind[day][at]) if day in counted else None for day in days]
            for at, kind in enumerate(UsageKind)
        },
        "total": statement.unless_unrecorded(_total(lines), coverage),
        "waited": [
            {"name": name or None, **_waited(alike, days, coverage), "total": _waited_total(alike)}
            for name, alike in _grouped(waits, [getattr(each, by) for each in waits])
        ],
        "waitsKnown": [day in coverage.days for day in days],
        "waitedTotal": _waited_total(waits) if coverage.days else None,
        "waitedSince": None if since is None else format_timestamp(since),
        "choices": _choices([line.key for line in everything], all_waits),
    }


def hour_by_minute(by: str, only: Only) -> dict[str, Any]:
    """Its costs are not rounded as a statement's are. It begins at the first minute in which anything was counted."""
    ledger, prices = Coverage.read(), PriceList.read()
    last = int((ledger.until or 0) // MINUTE)
    found = UsageMinute.objects.filter(minute__range=(last - MINUTES_KEPT + 1, last))
    rows = list(found.values_list(*DIMENSIONS, "minute", "held", "waited", named=True))
    minutes = range(min((each.minute for each in rows), default=last + 1), last + 1)
    used: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(minutes))
    waited: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(minutes))
    cost: dict[str, list[float | None]] = defaultdict(lambda: [None] * len(minutes))
    for row in rows:
        name, at = getattr(row, by), row.minute - minutes.start
        if row.held and _is_chosen(row, only):
            used[name][at] += row.held / 3600
            if rate := prices.rate(row.model, date_of(day_at(row.minute * MINUTE, ledger.zone)[0])):
                cost[name][at] = (cost[name][at] or 0) + row.held / 3600 * float(rate.amount)
        if row.waited and _could_use(row, only):
            waited[name][at] += row.waited / 3600
    return {
        "timeZone": ledger.zone,
        "currency": prices.currency,
        "by": by,
        "at": [format_timestamp(minute * MINUTE) for minute in minutes],
        "series": [{"name": name or None, "gpuHours": used[name], "amount": cost[name]} for name in sorted(used)],
        "waited": [{"name": name or None, "gpuHours": waited[name]} for name in sorted(waited)],
    }


def _is_chosen(row: object, only: Only) -> bool:
    return all(getattr(row, name) == value for name, value in only.items())


def _could_use(wait: Any, only: Only) -> bool:
    """Waiting work has no GPU yet, so a model chooses the work that would accept it."""
    return all(
        is_model(value, wait.model) if name == "model" else getattr(wait, name) == value for name, value in only.items()
    )


def _grouped(items: Sequence[Any], names: Sequence[str]) -> list[tuple[str, list[Any]]]:
    groups = defaultdict(list)
    for name, item in zip(names, items, strict=True):
        groups[name].append(item)
    return sorted(groups.items())


def _used(lines: Iterable[Line], days: Sequence[date], counted: set[date]) -> dict[str, list[Any]]:
    used = dict.fromkeys(days, NO_HOURS)
    amounts: dict[date, Decimal] = defaultdict(Decimal)
    for line in lines:
        for day, gpu_hours, amount in line.by_day():
            used[day] += gpu_hours
            if amount is not None:
                amounts[day] += amount
    return {
        "gpuHours": [used[day] if day in counted else None for day in days],
        "amount": [amounts.get(day) for day in days],
    }


def _kinds_by_day(lines: Iterable[Line]) -> dict[date, list[float]]:
    alike = defaultdict(list)
    for line in lines:
        for day, seconds in line.days.items():
            alike[day].append(seconds)
    return defaultdict(lambda: summed([]), {day: summed(rows) for day, rows in alike.items()})


def _total(lines: Sequence[Line]) -> dict[str, Any]:
    seconds = dict(zip(UsageKind, summed(line.seconds for line in lines), strict=True))
    kept = seconds[UsageKind.BUSY] + seconds[UsageKind.UNMEASURED]
    found = goodput.of_seconds(kept, seconds[UsageKind.IDLE], sum(seconds[kind] for kind in LOSSES))
    kinds = {kind: hours(each) for kind, each in seconds.items()}
    return {**statement.total(lines), "kinds": kinds, "goodput": found.share if found else None}


def _waited(waits: Iterable[Any], days: Sequence[date], coverage: MonthCoverage) -> dict[str, list[Decimal | None]]:
    seconds: dict[date, float] = defaultdict(float)
    for each in waits:
        if each.unit == GpuUnit.CARD:
            seconds[each.day] += each.seconds
    return {"gpuHours": [hours(seconds[day]) if day in coverage.days else None for day in days]}


def _waited_total(waits: Iterable[Any]) -> dict[str, Any]:
    seconds: dict[str, float] = defaultdict(float)
    for each in waits:
        seconds[each.unit] += each.seconds
    cards = hours(seconds.pop(GpuUnit.CARD, 0))
    return {"gpuHours": cards, "unsizedHours": {unit: hours(each) for unit, each in seconds.items()}}


def _choices(used: Sequence[object], waits: Sequence[object]) -> dict[str, list[str | None]]:
    """What each filter can choose in this month."""
    found = {name: {getattr(each, name) for each in used} for name in DIMENSIONS}
    for name in found.keys() - {"model"}:
        found[name].update(getattr(each, name) for each in waits)
    return {name: [value or None for value in sorted(values)] for name, values in found.items()}
