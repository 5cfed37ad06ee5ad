"""What the ledger has counted so far: in which time zone, from which day, and up to when."""

from dataclasses import dataclass
from datetime import date

from django.utils import timezone

from controllers.usage.accounting import LATE_SECONDS
from controllers.usage.periods import UTC, Month, date_of, day_at, end_of, start_of
from dashboard.models import CountedDay, UsageDay

_SLACK_SECONDS = 1.0


@dataclass(frozen=True)
class Coverage:
    """The time zone is the one that the ledger last used, so a web server needs no setting for it."""

    zone: str = UTC
    until: float | None = None

    @classmethod
    def read(cls) -> "Coverage":
        newest = CountedDay.objects.order_by("-until").values_list("zone", "until").first()
        return cls(*newest or ())

    @property
    def today(self) -> date:
        return date_of(day_at(timezone.now().timestamp(), self.zone)[0])

    def is_final(self, month: Month) -> bool:
        """Whether the month's hours can no longer change. A pod that is heard of late is counted for a while."""
        return self.until is not None and self.until >= end_of(month.last, self.zone) + LATE_SECONDS


@dataclass(frozen=True)
class MonthCoverage:
    month: Month
    ledger: Coverage
    days: dict[date, CountedDay]
    first_day: date | None  # of the whole ledger

    @classmethod
    def read(cls, month: Month | None) -> "MonthCoverage":
        """That of this month, unless another is given."""
        ledger = Coverage.read()
        month = month or Month.of(ledger.today)
        days = {each.day: each for each in CountedDay.objects.filter(day__range=(month.first, month.last))}
        firsts = (
            model.objects.order_by("day").values_list("day", flat=True).first() for model in (UsageDay, CountedDay)
        )
        return cls(month, ledger, days, min(filter(None, firsts), default=None))

    @property
    def zone(self) -> str:
        """The zone that the month's days were counted in, or each of them if it changed. Earlier releases used UTC."""
        zones = (self.days[day].zone if day in self.days else UTC for day in self.month.days if self.is_counted(day))
        return ", then ".join(dict.fromkeys(zones)) or self.ledger.zone

    @property
    def recorded(self) -> bool:
        return any(map(self.is_counted, self.month.days))

    @property
    def simulated(self) -> bool:
        return any(each.simulated for each in self.days.values())

    @property
    def provisional(self) -> bool:
        return not self.ledger.is_final(self.month)

    @property
    def waits_known_since(self) -> float | None:
        """When the ledger began to count waits, if that was during this month."""
        first = self.days[min(self.days)] if self.days else None
        return first.since if first and first.since > start_of(self.month.first, first.zone) + _SLACK_SECONDS else None

    def is_counted(self, day: date) -> bool:
        """Whether the day's usage is known. It is not before the ledger's first day, or after its last."""
        until = self.ledger.until
        last = self.ledger.today if until is None else date_of(day_at(until, self.ledger.zone)[0])
        return day in self.days or (self.first_day is not None and self.first_day <= day <= last)


def today() -> date:
    return Coverage.read().today
