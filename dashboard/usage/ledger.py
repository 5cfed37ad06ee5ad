"""The usage ledger in SQL. Its state, totals, waits, losses and this site's counters change in one transaction."""

import secrets
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import msgspec

from controllers.usage.accounting import (
    AttemptOutcome,
    GpuAllocation,
    HeldSpan,
    LedgerState,
    LostProgress,
    UsageKey,
    UsageKind,
    advance,
)
from controllers.usage.counters import CounterEntry, merged
from controllers.usage.demand import GpuWait, waited_between
from controllers.usage.exposure import exposure_since
from controllers.usage.periods import UTC
from dashboard.core.database import transaction_within
from dashboard.models import SiteEntry, UsageBook
from dashboard.usage import losses, tables

GAP_TICKS = 4
LOCK_SECONDS = 20


class UsageLedger:
    def __init__(self, site: str, name: str, seconds: float, zone: str = UTC) -> None:
        """`site` lasts as long as the installation, and `name` is what people call it."""
        self._site = site
        self._name = name
        self._seconds = seconds
        self._zone = zone
        self._entry: CounterEntry | None = None  # as this process left it

    def count(
        self,
        until: float,
        allocations: list[GpuAllocation],
        idle: Mapping[str, float],
        outcome_of: Callable[[str], AttemptOutcome],
        waits: Iterable[GpuWait] = (),
        *,
        simulated: bool = False,
    ) -> float:
        """Count the allocations and waits up to `until`. Returns the mark: the time up to which it has counted."""
        with transaction_within(LOCK_SECONDS):
            row, _ = UsageBook.objects.select_for_update().get_or_create(pk=1)
            state = (
                msgspec.msgpack.decode(zlib.decompress(row.data), type=LedgerState)
                if row.data
                else LedgerState(until, until)
            )
            mark = state.mark
            if row.data and until <= mark:
                return mark
            # What the GPUs are doing now says nothing of a long gap.
            idle = idle if until - mark <= GAP_TICKS * self._seconds else {}
            lost: list[LostProgress] = []
            state.zone = self._zone
            tables.add_to_nodes(exposure_since(state, until, allocations))
            used: list[tuple[str, UsageKind, float]] = []
            held: list[HeldSpan] = []
            added = advance(
                state, until, allocations, idle, outcome_of, lost.append, lambda *use: used.append(use), held.append
            )
            tables.add_to_attempts(used, until)
            losses.record(lost, added, until)
            losses.charge(added, until)
            row.data = zlib.compress(msgspec.msgpack.encode(state), 1)
            row.save()
            tables.add_to_days(added, {each.account: each.group_name for each in allocations if each.group_name})
            waited = list(waited_between(waits, mark, until))
            tables.add_to_waits(waited, self._zone)
            tables.add_to_minutes(held, waited, until)
            tables.note_days(mark, until, self._zone, simulated=simulated)
            entry = self._current_entry(mark).plus(_by_team(added), until)
            keep(entry)
        self._entry = entry
        return until

    def _current_entry(self, mark: float) -> CounterEntry:
        """The counter entry to add to. After another process has counted, or after catching up, it is a new one."""
        ours = self._entry is not None and self._entry.until == mark
        if self._entry and ours and not self._entry.catch_up:
            return self._entry
        return CounterEntry(secrets.token_hex(8), self._site, self._name, mark, mark, catch_up=not ours)


class _Marked(msgspec.Struct):
    """The one field of a LedgerState that is worth decoding on a worker that does not count."""

    mark: float


def stored_mark() -> float:
    """The time up to which any worker has counted, or 0."""
    data = UsageBook.objects.values_list("data", flat=True).first()
    return msgspec.msgpack.decode(zlib.decompress(data), type=_Marked).mark if data else 0


def keep(entry: CounterEntry) -> None:
    """Store a counter entry, merged with what is already known of it."""
    with transaction_within(LOCK_SECONDS):
        known = SiteEntry.objects.select_for_update().filter(pk=entry.id).first()
        entry = merged(msgspec.convert(known.data, CounterEntry) if known else None, entry)
        SiteEntry(entry.id, entry.until, msgspec.to_builtins(entry)).save()


def entries() -> list[CounterEntry]:
    return [msgspec.convert(data, CounterEntry) for data in SiteEntry.objects.values_list("data", flat=True)]


def _by_team(added: Mapping[UsageKey, float]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for key, seconds in added.items():
        totals[f"{key.account.team}/{key.account.unit}/{key.kind}"] += seconds
    return totals
