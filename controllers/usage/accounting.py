"""Counts GPU-seconds from which pod held what and when. This is the one place where lost time is worked out.

The ledger has one watermark, `mark`, up to which every open allocation has been counted. The watermark is stored in the
same transaction as the time that it adds, so time is counted exactly once however the program ends.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from controllers.nvidia.hardware import GpuUnit
from controllers.usage.periods import UTC, by_day

DAY = 86400
# An allocation that ended this long before the mark is taken to have been counted.
LATE_SECONDS = 3600.0
CHECKPOINT_JITTER = 5.0

Span = tuple[float, float]


class UsageKind(StrEnum):
    """What GPU time was spent on, in the order of the CSV's columns."""

    BUSY = "busy"
    IDLE = "idle"
    UNMEASURED = "unmeasured"
    FAULTS = "faults"  # of hardware
    PREEMPTION = "preemption"
    FAILURES = "failures"  # the job's own
    PLANNED = "planned"
    MAINTENANCE = "maintenance"


LOSSES = (UsageKind.FAULTS, UsageKind.FAILURES, UsageKind.PREEMPTION, UsageKind.PLANNED, UsageKind.MAINTENANCE)
_PARTS = (GpuUnit.SHARE, GpuUnit.SLICE, GpuUnit.VGPU)
GROUPINGS = {
    "team": ("team",),
    "queue": ("team", "queue"),
    "job": ("team", "queue", "job"),
    "day": ("day", "team", "queue", "job"),
}


class UsageAccount(NamedTuple):
    """Who is charged for GPU time, and for what. It is stored, so a new field needs a default that means unknown."""

    team: str
    queue: str
    job: str
    unit: str
    person: str = ""
    model: str = ""
    fraction: float = 0.0  # of a card, that one unit is

    def completed_from(self, known: "UsageAccount") -> "UsageAccount":
        """With what was known earlier of the same pod, whose job or node may have gone since."""
        return self._replace(
            person=self.person or known.person,
            model=self.model or known.model,
            fraction=self.fraction or known.fraction,
        )


class HeldSpan(NamedTuple):
    """So many units, held or asked for between two times. They are negative if the time is taken back."""

    account: UsageAccount
    units: int
    start: float
    end: float


class UsageKey(NamedTuple):
    """The row of the ledger to which GPU-seconds are added."""

    day: int  # since 1970, in the ledger's time zone
    account: UsageAccount
    kind: UsageKind


class GpuAllocation(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One pod's hold on GPUs of one unit. It is stored in the ledger's state, so a new field needs a default."""

    pod: str  # its UID
    account: UsageAccount
    units: int
    start: float
    end: float | None = None
    attempt: str = ""  # of work that can lose its progress
    cards: float = 0.0  # its units as whole cards; 0 if that is not known
    spared: tuple[Span, ...] = ()  # in order: while its node was Dead
    idle: float | None = None  # the share of its GPUs that was counted as idle last time
    node: str = ""
    group_name: str = ""  # as pages call its GpuGroup, whose own name is the account's job

    @property
    def key(self) -> str:
        return f"{self.pod}/{self.account.unit}"

    def is_spared(self, start: float, end: float) -> bool:
        return any(since <= start and end <= until for since, until in self.spared)


class AttemptEnding(msgspec.Struct, frozen=True):
    """How an attempt ended, as its job reported it. It is stored in the ledger's state."""

    reason: str = ""
    message: str = ""
    admitted: float = 0.0
    started: bool = True
    nodes: tuple[str, ...] = ()
    grace: float = 0.0  # for a last checkpoint
    source: str = ""  # who submitted the job, or else its image
    culprits: tuple[str, ...] = ()  # the nodes that had fallen silent, or that hung the gang


class AttemptOutcome(NamedTuple):
    """An attempt's last checkpoint, whether the attempt is over, and the kind of loss if it lost its progress."""

    checkpoint: float = 0.0
    over: bool = False
    ended: float | None = None
    loss: UsageKind | None = None
    ending: AttemptEnding = AttemptEnding()


class UncheckpointedUsage(msgspec.Struct):
    """The GPU time since an attempt's last checkpoint, which it would lose if it ended now."""

    since: float = 0.0
    lines: list[tuple[UsageKey, float]] = []
    cards: float = 0.0  # the most that it has held at once
    fractions: dict[str, float] = {}  # of a card, by unit
    fate: AttemptOutcome | None = None  # once that is a loss, since its job may be deleted before its pods have stopped
    nodes: set[str] = set()  # kept here because its job forgets them, and so does a worker that restarts


class LedgerState(msgspec.Struct):
    """What the ledger stores between two calls of `advance`."""

    began: float
    mark: float
    open: dict[str, GpuAllocation] = {}
    closed: dict[str, float] = {}
    stakes: dict[str, UncheckpointedUsage] = {}
    last_mark: float | None = None
    zone: str = UTC  # whose midnights end the days


class LostProgress(NamedTuple):
    """An attempt that has lost its progress. It is reported at every advance of the watermark until it is settled."""

    attempt: str
    fate: AttemptOutcome
    stake: UncheckpointedUsage
    lines: dict[UsageKey, float]  # that this move has booked as lost
    settled: bool  # its pods have stopped


def cards_per_unit(unit: str, fraction: float) -> float | None:
    """How much of a card one unit is. It is unknown for a part of a card whose size was not recorded."""
    return fraction or (None if unit in _PARTS else 1.0)


def advance(
    state: LedgerState,
    until: float,
    seen: Iterable[GpuAllocation],
    idle: Mapping[str, float],
    outcome_of: Callable[[str], AttemptOutcome],
    on_loss: Callable[[LostProgress], None] = lambda _: None,
    on_use: Callable[[str, UsageKind, float], None] = lambda *_: None,
    on_span: Callable[[HeldSpan], None] = lambda _: None,
) -> dict[UsageKey, float]:
    """Move the watermark to `until`, and return the GPU-seconds to add to the ledger.

    `idle` is the share of each measured pod's GPUs that is idle. `outcome_of` looks up an attempt, and `on_loss` is
    called for each attempt that has lost its progress. `on_use` is told of the GPU-seconds that an attempt adds to a
    kind, which are negative if they are taken back or turn out to be lost. `on_span` is told of each span that is
    counted or taken back, whatever its kind.
    """
    added: dict[UsageKey, float] = defaultdict(float)
    allocations = {each.key: each for each in seen}
    mark = state.mark
    attempts = {*state.stakes, *(each.attempt for each in (*allocations.values(), *state.open.values()))}
    outcomes = {attempt: outcome_of(attempt) for attempt in attempts - {""}}
    # A pod with no units is listed only to say when it ended. A pod whose unit changed continues under the new one.
    ends = {each.pod: mark if each.units else each.end for each in allocations.values()}
    # These pods went while nobody watched, or their GPUs are no longer known.
    for key in state.open.keys() - allocations.keys():
        gone = state.open[key]
        ended = outcomes[gone.attempt].ended if gone.attempt in outcomes else None
        allocations[key] = replace(gone, end=min(until, ends.get(gone.pod) or max(mark, ended or mark)), cards=0)
    unsaved_lines = {attempt: _since_checkpoint(state, attempt, each.checkpoint) for attempt, each in outcomes.items()}
    held: dict[str, list[GpuAllocation]] = defaultdict(list)

    # By pod, since what its GPUs are called can change while it holds them.
    opened = {each.pod: each for each in state.open.values()}
    closed = {key.partition("/")[0] for key in state.closed}
    for key, each in allocations.items():
        known = state.open.get(key) or opened.get(each.pod)
        end = until if each.end is None else min(each.end, until)
        if not each.units or (not known and (each.pod in closed or each.start > until or end < mark - LATE_SECONDS)):
            continue
        start = max(mark, each.start) if known else max(state.began, each.start)
        account = each.account.completed_from(known.account) if known else each.account
        counted = replace(each, account=account, idle=idle.get(each.pod))
        span = (start, end)
        sign = 1
        if end < mark and key in state.open:  # we heard of its end late, and take back what was counted since
            counted = state.open[key]
            span = (max(end, each.start, state.last_mark or mark), mark)
            sign = -1
        for charged in _charged_spans(counted, *span):
            on_span(HeldSpan(counted.account, sign * counted.units, *charged))
        for line, seconds in _split_by_day_and_kind(counted, *span, state.zone):
            added[line] += sign * seconds
            if each.attempt:
                on_use(each.attempt, line.kind, sign * seconds)
        if each.attempt:
            for line, seconds in _split_by_day_and_kind(
                counted, max(span[0], state.stakes[each.attempt].since), span[1], state.zone
            ):
                unsaved_lines[each.attempt][line] += sign * seconds
            if each.cards and not each.is_spared(start, end):
                held[each.attempt].append(each)
        if each.end is None or each.end > until:
            state.open[key] = counted
        else:
            state.open.pop(key, None)
            state.closed[key] = end

    running = {each.attempt for each in state.open.values() if not each.is_spared(until, until)}
    for attempt, lines in unsaved_lines.items():
        unsaved = state.stakes[attempt]
        unsaved.lines = [(line, seconds) for line, seconds in lines.items() if seconds > 0]
        _record_size(unsaved, held.get(attempt, []))
        outcome = outcomes[attempt] if outcomes[attempt].loss else unsaved.fate or outcomes[attempt]
        if not outcome.over or (outcome.ended or 0) > until:
            continue
        stopped = attempt not in running
        if outcome.loss and (unsaved.lines or unsaved.fractions or unsaved.fate):
            unsaved.fate = outcome
            # Until then its workers may yet write a checkpoint.
            final = stopped or until > (outcome.ended or 0) + outcome.ending.grace
            for line, seconds in unsaved.lines if final else ():
                on_use(attempt, line.kind, -seconds)
                on_use(attempt, outcome.loss, seconds)
            booked = _book_as_lost(unsaved, outcome.loss, added) if final else {}
            on_loss(LostProgress(attempt, outcome, unsaved, booked, stopped))
        if stopped:
            del state.stakes[attempt]
    state.last_mark = mark
    state.mark = until
    state.closed = {key: end for key, end in state.closed.items() if end >= until - LATE_SECONDS}
    return added


def reclassify(
    added: dict[UsageKey, float], lines: Iterable[tuple[UsageKey, float]], kind: UsageKind
) -> dict[UsageKey, float]:
    """Move time that has been counted to another kind, in `added`. Returns the moved time under its new keys."""
    moved: dict[UsageKey, float] = defaultdict(float)
    for line, seconds in lines:
        added[line] -= seconds
        added[line._replace(kind=kind)] += seconds
        moved[line._replace(kind=kind)] += seconds
    return moved


def _book_as_lost(unsaved: UncheckpointedUsage, kind: UsageKind, added: dict[UsageKey, float]) -> dict[UsageKey, float]:
    lines = unsaved.lines
    unsaved.lines = []
    return reclassify(added, lines, kind)


def _record_size(unsaved: UncheckpointedUsage, held: list[GpuAllocation]) -> None:
    unsaved.nodes |= {each.node for each in held}
    unsaved.cards = max(unsaved.cards, sum(each.cards for each in held))
    for unit in {each.account.unit for each in held}:
        alike = [each for each in held if each.account.unit == unit]
        unsaved.fractions[unit] = sum(each.cards for each in alike) / sum(each.units for each in alike)


def _since_checkpoint(state: LedgerState, attempt: str, checkpoint: float) -> dict[UsageKey, float]:
    unsaved = state.stakes.setdefault(attempt, UncheckpointedUsage())
    if checkpoint > unsaved.since + CHECKPOINT_JITTER:
        unsaved.since = checkpoint
        unsaved.lines = []
    return defaultdict(float, unsaved.lines)


def _charged_spans(allocation: GpuAllocation, start: float, end: float) -> Iterator[Span]:
    for since, until in (*allocation.spared, (end, end)):
        if start < min(end, since):
            yield start, min(end, since)
        start = max(start, until)


def _split_by_day_and_kind(
    allocation: GpuAllocation, start: float, end: float, zone: str
) -> Iterator[tuple[UsageKey, float]]:
    idle = allocation.idle
    shares = {UsageKind.UNMEASURED: 1.0} if idle is None else {UsageKind.IDLE: idle, UsageKind.BUSY: 1 - idle}
    for span in _charged_spans(allocation, start, end):
        for day, seconds in by_day(*span, zone):
            for kind, share in shares.items():
                if share:
                    yield UsageKey(day, allocation.account, kind), share * seconds * allocation.units
