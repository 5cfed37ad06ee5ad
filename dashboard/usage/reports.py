"""Queries of the usage ledger over a range of days."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from typing import Any

from django.db.models import F, Max, Sum, Value
from django.db.models.functions import Coalesce, NullIf

from controllers.kube.clock import format_timestamp
from controllers.usage.accounting import DAY, LOSSES, UsageKind
from controllers.usage.periods import EPOCH, date_of
from controllers.util.words import job_name
from dashboard.models import Loss, UsageDay
from dashboard.usage import coverage, losses

ACCOUNT = ("team", "queue", "job", "unit")
KINDS = [kind.value for kind in UsageKind]


def last_days(days: int, today: date | None = None) -> tuple[date, date]:
    today = today or coverage.today()
    return today - timedelta(days - 1), today


def totals(first: date, last: date, by: Sequence[str], **only: str) -> Any:
    """The totals, grouped by these columns and by unit. Each kind's GPU-seconds are under `KINDSeconds`.

    A row for one job also has its `name`.
    """
    found = UsageDay.objects.filter(day__range=(first, last), **only).values(*by, "unit")
    if "job" in by:
        found = found.annotate(name=Coalesce(NullIf(Max("group_name"), Value("")), "job"))
    return found.annotate(**{f"{kind}Seconds": Sum(kind) for kind in KINDS}).order_by(*by, "unit")


def most_wasteful(first: date, last: date, number: int) -> Iterable[dict[str, Any]]:
    waste: Any = F("idleSeconds")
    for kind in LOSSES:
        waste += F(f"{kind}Seconds")
    wasted = totals(first, last, ("team", "queue", "job")).annotate(wasted=waste)
    return list(wasted.filter(wasted__gte=1).order_by("-wasted", "team", "job")[:number])


def lost(first: date, last: date) -> Iterator[dict[str, Any]]:
    """What each attempt lost of each day's work, in the order of their ends."""
    since, until = (first - EPOCH).days, (last - EPOCH).days
    # A day to spare at each end, since these are days in UTC and the ledger's may not be.
    found = Loss.objects.filter(counted_until__gte=(since - 1) * DAY, admitted__lt=(until + 2) * DAY)
    for loss in found.annotate(name=F("incident__name")).defer("nodes", "message").order_by("ended", "pk").iterator():
        for part in losses.by_unit(loss):
            if since <= part.day <= until:
                yield {
                    "day": date_of(part.day),
                    **dict(zip(ACCOUNT, part.account, strict=False)),
                    "name": job_name(loss.job).partition("/")[2],
                    "epoch": loss.epoch,
                    "endedAt": format_timestamp(loss.ended),
                    "reason": loss.reason,
                    "kind": loss.kind,
                    "incident": loss.name,
                    "lostSeconds": part.seconds,
                    "cardSeconds": part.card_seconds,
                }


def split(row: dict[str, Any]) -> dict[str, int]:
    return {kind: round(row[f"{kind}Seconds"]) for kind in KINDS}
