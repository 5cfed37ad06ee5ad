"""One row for each attempt that lost its progress. A loss has one kind, and is charged to one incident at most.

The rows move in the ledger's own transaction, so they always add up to its columns of lost time.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from django.db.models import Q

from controllers.api.noderepair import NodeRepair
from controllers.health.diagnosis import incidents
from controllers.jobs.crashes import SYMPTOMS
from controllers.jobs.status import EndReason
from controllers.usage.accounting import LostProgress, UsageAccount, UsageKey, UsageKind, reclassify
from dashboard.models import Incident, Loss
from dashboard.usage.attempts import split_attempt_key

CLAIM_SECONDS = 600.0  # for a signal that is late, or a repair that is slow to open
NEAR_SECONDS = 60.0  # from a fault until it has stopped a gang, as a rule
BATCH = 500


class LossPart(NamedTuple):
    """One of `Loss.parts`."""

    day: int
    account: UsageAccount
    seconds: float  # in the account's own unit
    card_seconds: float


def parts(loss: Loss) -> list[LossPart]:
    return msgspec.convert(loss.parts, list[LossPart])


def by_unit(loss: Loss) -> list[LossPart]:
    """Its parts for each day and unit, whichever models of GPU the gang had."""
    return _summed(
        each._replace(account=each.account._replace(person="", model="", fraction=0)) for each in parts(loss)
    )


def record(lost: Sequence[LostProgress], added: dict[UsageKey, float], until: float) -> None:
    """Write a row for each loss. Further time of an attempt that already has a row takes that row's kind."""
    known = Loss.objects.in_bulk([each.attempt for each in lost])
    rows = []
    for attempt, outcome, unsaved, seconds_by_key, settled in lost:
        job, _, epoch = split_attempt_key(attempt)
        ending = outcome.ending
        row = known.get(attempt) or Loss(
            attempt,
            job=job,
            epoch=epoch,
            admitted=ending.admitted,
            started=ending.started,
            ended=outcome.ended or until,
            nodes=Loss.listing(sorted({*ending.nodes, *unsaved.nodes})),
            source=ending.source.replace("\0", ""),
            culprits=" ".join(ending.culprits),
            kind=outcome.loss or UsageKind.FAULTS,
            parts=[],
        )
        row.reason = ending.reason
        row.message = ending.message.replace("\0", "")  # PostgreSQL stores no NUL
        row.cards = max(row.cards, unsaved.cards)
        row.settled = settled
        row.counted_until = until
        new = (
            LossPart(day, account, seconds, seconds * unsaved.fractions.get(account.unit, 1))
            for (day, account, _), seconds in reclassify(added, seconds_by_key.items(), UsageKind(row.kind)).items()
        )
        row.parts = msgspec.to_builtins(_summed([*parts(row), *new]))
        rows.append(row)
    changing = ["reason", "message", "cards", "settled", "counted_until", "parts"]
    Loss.objects.bulk_create(rows, BATCH, update_conflicts=True, update_fields=changing, unique_fields=["attempt"])


def charge(added: dict[UsageKey, float], until: float) -> None:
    """Give each recent loss to the first incident that explains it. A fault comes before planned work."""
    stored = Incident.objects.filter(over=False, repair__isnull=False).values_list("repair", flat=True)
    repairs = sorted(
        msgspec.convert(list(stored), list[NodeRepair]), key=lambda each: (incidents.is_planned(each), each.seniority)
    )
    if not repairs:
        return
    named = {fault.job for repair in repairs for fault in repair.spec.evidence if fault.job}
    recent = Q(counted_until__gte=until - CLAIM_SECONDS) | Q(job__in=named)
    for loss in Loss.objects.filter(recent, incident=None).exclude(kind=UsageKind.PREEMPTION):
        if repair := _explaining_repair(repairs, loss):
            seconds_by_key = [
                (UsageKey(each.day, each.account, UsageKind(loss.kind)), each.seconds) for each in parts(loss)
            ]
            reclassify(added, seconds_by_key, kind := kind_of(repair))
            Loss.objects.filter(pk=loss.pk).update(incident=repair.metadata.uid, kind=kind, counted_until=until)
    ended = [each.metadata.uid for each in repairs if each.finished and incidents.ended_by(each) <= until]
    Incident.objects.filter(pk__in=ended, counted=False).update(counted=True)


def _explaining_repair(repairs: Sequence[NodeRepair], loss: Loss) -> NodeRepair | None:
    """A gang can outlive a fault, so an old fault is blamed only for a failure that nothing else explains."""
    for within in (NEAR_SECONDS,) if loss.kind == UsageKind.PLANNED else (NEAR_SECONDS, math.inf):
        if found := next((each for each in repairs if explains(each, loss, within)), None):
            return found
    return None


def explains(repair: NodeRepair, loss: Loss, within: float = NEAR_SECONDS) -> bool:
    """Whether the repair explains the loss: by its cordon, or by a fault at most `within` seconds before the end."""
    interrupted = loss.reason in (EndReason.NODE_LOST, EndReason.WORKER_LOST)
    if Loss.listing([repair.spec.node]) not in loss.nodes or not (interrupted or loss.reason in SYMPTOMS):
        return False
    return incidents.explains(repair, loss.job, max(loss.admitted, loss.ended - within), loss.ended, interrupted)


def kind_of(repair: NodeRepair) -> UsageKind:
    return UsageKind.PLANNED if incidents.is_planned(repair) else UsageKind.FAULTS


def _summed(found: Iterable[LossPart]) -> list[LossPart]:
    totals: dict[tuple[int, UsageAccount], list[LossPart]] = defaultdict(list)
    for each in found:
        totals[each.day, each.account].append(each)
    return [
        LossPart(*key, sum(each.seconds for each in alike), sum(each.card_seconds for each in alike))
        for key, alike in totals.items()
    ]
