"""Adds what one count of the ledger has found to its tables. It is raw SQL because the ORM's upsert cannot add."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from django.db import connection

from controllers.api.field_types import INT32_MAX
from controllers.usage.accounting import LOSSES, HeldSpan, UsageAccount, UsageKey, UsageKind, cards_per_unit
from controllers.usage.exposure import Cohort, Exposure
from controllers.usage.periods import MINUTE, by_day, by_minute, date_of
from dashboard.models import AttemptUsage, CountedDay, NodeWork, UsageDay, UsageMinute, WaitDay
from dashboard.usage.attempts import split_attempt_key

BATCH = 500
MINUTES_KEPT = 60


def add_to_days(added: Mapping[UsageKey, float], group_names: Mapping[UsageAccount, str]) -> None:
    rows: dict[tuple[int, UsageAccount], dict[UsageKind, float]] = defaultdict(lambda: dict.fromkeys(UsageKind, 0.0))
    for (day, account, kind), seconds in added.items():
        rows[day, account][kind] += seconds
    table = UsageDay._meta.db_table
    key = ", ".join(("day", *UsageAccount._fields))
    greatest = "MAX" if connection.vendor == "sqlite" else "GREATEST"
    sums = ", ".join(f"{kind} = {greatest}(0, {table}.{kind} + excluded.{kind})" for kind in UsageKind)
    values: list[tuple[str | float, ...]] = [
        (date_of(day).isoformat(), *account, group_names.get(account, ""), *kinds.values())
        for (day, account), kinds in rows.items()
    ]
    update = f"{sums}, group_name = {greatest}({table}.group_name, excluded.group_name)"
    _upsert(table, key, f"group_name, {', '.join(UsageKind)}", values, update)


def add_to_waits(waited: Iterable[HeldSpan], zone: str) -> None:
    rows: dict[tuple[str, ...], float] = defaultdict(float)
    for account, units, start, end in waited:
        for day, seconds in by_day(start, end, zone):
            rows[date_of(day).isoformat(), *_dimensions(account), account.unit] += units * seconds
    table = WaitDay._meta.db_table
    values: list[tuple[str | float, ...]] = [(*key, seconds) for key, seconds in rows.items()]
    update = f"seconds = {table}.seconds + excluded.seconds"
    _upsert(table, "day, team, queue, person, model, unit", "seconds", values, update)


def add_to_minutes(held: Iterable[HeldSpan], waited: Iterable[HeldSpan], until: float) -> None:
    oldest = int(until // MINUTE) - MINUTES_KEPT + 1
    rows: dict[tuple[str | float, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for column, spans in enumerate((held, waited)):
        for key, seconds in _card_seconds_by_minute(spans, oldest):
            rows[key][column] += seconds
    table = UsageMinute._meta.db_table
    values = [(*key, *seconds) for key, seconds in rows.items()]
    update = f"held = {table}.held + excluded.held, waited = {table}.waited + excluded.waited"
    _upsert(table, "minute, team, queue, person, model", "held, waited", values, update)
    UsageMinute.objects.filter(minute__lt=oldest).delete()


def _card_seconds_by_minute(spans: Iterable[HeldSpan], oldest: int) -> Iterator[tuple[tuple[str | float, ...], float]]:
    cards: dict[tuple[tuple[str, ...], float, float], float] = defaultdict(float)  # most spans are alike
    for account, units, start, end in spans:
        if size := cards_per_unit(account.unit, account.fraction):
            cards[_dimensions(account), max(start, oldest * MINUTE), end] += units * size
    for (dimensions, start, end), amount in cards.items():
        for minute, seconds in by_minute(start, end):
            yield (minute, *dimensions), amount * seconds


def _dimensions(account: UsageAccount) -> tuple[str, ...]:
    return account.team, account.queue, account.person, account.model


def note_days(mark: float, until: float, zone: str, *, simulated: bool) -> None:
    """Record that the time from `mark` to `until` has been counted, with its waits."""
    values: list[tuple[str | float, ...]] = []
    for day, seconds in by_day(mark, until, zone):
        values.append((date_of(day).isoformat(), zone, mark, mark + seconds, simulated))
        mark += seconds
    table = CountedDay._meta.db_table
    update = f"zone = excluded.zone, until = excluded.until, simulated = {table}.simulated OR excluded.simulated"
    _upsert(table, "day", "zone, since, until, simulated", values, update)


def add_to_attempts(used: Iterable[tuple[str, UsageKind, float]], until: float) -> None:
    rows: dict[tuple[str, int], dict[str, float]] = defaultdict(lambda: dict.fromkeys(AttemptUsage.COLUMNS, 0.0))
    for attempt, kind, seconds in used:
        _, uid, epoch = split_attempt_key(attempt)
        if 0 < epoch <= INT32_MAX:  # it is a pod's label, which may hold a number that no column takes
            rows[uid, epoch]["lost" if kind in LOSSES else "idle" if kind is UsageKind.IDLE else "kept"] += seconds
    table = AttemptUsage._meta.db_table
    values: list[tuple[str | float, ...]] = [(*key, *seconds.values(), until) for key, seconds in rows.items()]
    sums = ", ".join(f"{column} = {table}.{column} + excluded.{column}" for column in AttemptUsage.COLUMNS)
    columns = f"{', '.join(AttemptUsage.COLUMNS)}, counted_until"
    _upsert(table, "job, epoch", columns, values, f"{sums}, counted_until = excluded.counted_until")


def add_to_nodes(ran: Mapping[tuple[Cohort, str], Exposure]) -> None:
    table = NodeWork._meta.db_table
    values = [(*cohort, node, each.starts, each.seconds) for (cohort, node), each in ran.items()]
    update = f"starts = {table}.starts + excluded.starts, seconds = {table}.seconds + excluded.seconds"
    _upsert(table, "day, team, size, node", "starts, seconds", values, update)


def _upsert(table: str, key: str, columns: str, values: Sequence[Sequence[str | float]], update: str) -> None:
    with connection.cursor() as cursor:
        for at in range(0, len(values), BATCH):
            batch = values[at : at + BATCH]
            places = ", ".join([f"({', '.join(['%s'] * len(batch[0]))})"] * len(batch))
            cursor.execute(
                f"INSERT INTO {table} ({key}, {columns}) VALUES {places} ON CONFLICT ({key}) DO UPDATE SET {update}",
                [each for row in batch for each in row],
            )
