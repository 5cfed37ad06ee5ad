"""Goodput: the share of a job's GPU time that produced work which was kept. It only adds up the ledger's figures."""

from collections.abc import Collection

from django.db.models import Aggregate, Sum

from dashboard.feeds.registry import Row
from dashboard.models import AttemptUsage, JobRecord


class Goodput(Row):
    """The times are GPU-seconds, in the units that the job held."""

    share: float
    kept_seconds: int
    idle_seconds: int
    lost_seconds: int


def by_job(uids: Collection[str]) -> dict[str, Goodput]:
    """A job is left out until the ledger has counted a second of its GPU time."""
    totals: list[Aggregate] = [Sum(column) for column in AttemptUsage.COLUMNS]
    sums = AttemptUsage.objects.filter(job__in=uids).values_list("job").annotate(*totals)
    return {uid: goodput for uid, *seconds in sums if (goodput := of_seconds(*seconds))}


def of_array(uid: str) -> Goodput | None:
    """That of all its copies together, those that were retried too. The array itself holds no GPU."""
    copies = JobRecord.objects.filter(array_uid=uid).values("uid")
    totals = {column: Sum(column, default=0.0) for column in AttemptUsage.COLUMNS}
    return of_seconds(*AttemptUsage.objects.filter(job__in=copies).aggregate(**totals).values())


def by_epoch(uid: str) -> dict[int, Goodput]:
    rows = AttemptUsage.objects.filter(job=uid).values_list("epoch", *AttemptUsage.COLUMNS)
    return {epoch: goodput for epoch, *seconds in rows if (goodput := of_seconds(*seconds))}


def of_seconds(*seconds: float) -> Goodput | None:
    """From the seconds that were kept, idle and lost."""
    # An attempt that ran during the upgrade to this table can lose more than the table had counted.
    kept, idle, lost = (max(0.0, each) for each in seconds)
    total = kept + idle + lost
    return Goodput(round(kept / total, 4), round(kept), round(idle), round(lost)) if total >= 1 else None
