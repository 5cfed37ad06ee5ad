"""Groups a period's records of other schedulers' pods into gangs, and each gang's pods into stays and runs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from django.db.models import Q, QuerySet

from controllers.api import names
from controllers.scheduling.replay.recorded import OPEN, Demand, Holding, Period, RecordedJob
from dashboard.history.records import BATCH
from dashboard.models import ForeignPodRecord

PAUSE_SECONDS = 5.0  # a shorter time without a running pod is an owner replacing one


class _Stretch(NamedTuple):
    start: float
    end: float
    pods: list[ForeignPodRecord]


def records_in(period: Period) -> QuerySet[ForeignPodRecord]:
    """The pods of the period, and their gangs' later ones."""
    lasting = ForeignPodRecord.objects.filter(Q(ended_at=None) | Q(ended_at__gt=period.start))
    return lasting.filter(gang__in=lasting.filter(queued_at__lt=period.end).values("gang"))


def foreign_jobs(period: Period, now: float) -> Iterator[RecordedJob]:
    records = records_in(period).exclude(node=names.VIRTUAL_NODE).order_by("namespace", "gang").iterator(10 * BATCH)
    for _, gang in groupby(records, key=lambda each: (each.namespace, each.gang)):
        # A name can be used again, so a gang's pods are one job only while some of them exist.
        for stay in _stretches(((each.queued_at, each) for each in gang), pause=0.0):
            if job := _job(stay, now):
                yield job


def _stretches(starts: Iterable[tuple[float, ForeignPodRecord]], pause: float) -> list[_Stretch]:
    """The times in which at least one of the pods has started, in the sense of `starts`, and has not ended."""
    found: list[_Stretch] = []
    for start, pod in sorted(starts, key=lambda each: (each[0], each[1].uid)):
        end = max(start, pod.ended_at or OPEN)
        if found and start < found[-1].end + pause:
            found[-1].pods.append(pod)
            found[-1] = found[-1]._replace(end=max(end, found[-1].end))
        else:
            found.append(_Stretch(start, end, [pod]))
    return found


def _job(stay: _Stretch, now: float) -> RecordedJob | None:
    owners = [each for each in stay.pods if each.declared_pods]
    pods = [each for each in stay.pods if not each.declared_pods]
    suspended = [each for each in owners if each.suspended]
    if not (pods or suspended):  # its pods came and went before the recording began
        return None
    stretches = _stretches(((each.started_at, each) for each in pods if each.started_at), PAUSE_SECONDS)
    left = max(max(stay.start, each.ended_at or OPEN) for each in (*pods, *suspended))
    ran = [pod for each in stretches for pod in each.pods]
    largest = max(ran or stay.pods, key=lambda each: each.gpus)
    if ran:
        total = _most_at_once([(each.started_at or 0.0, each) for each in ran])
    else:
        declared = sum(each.declared_pods * each.gpus for each in owners)
        total = declared or _most_at_once([(each.queued_at, each) for each in pods])
    demand = Demand(
        max(1, -(-total // (largest.gpus or 1))),
        largest.gpus,
        largest.cpu_milli,
        largest.memory_mib,
        selector=tuple(sorted(largest.node_selector.items())),
    )
    priorities = [[each.priority for each in some if each.priority is not None] for some in (owners, pods)]
    return RecordedJob(
        f"{largest.namespace}/{largest.name}",
        largest.namespace,
        next((each.queue for each in (*owners, *pods) if each.queue), ""),
        max(priorities[0] or priorities[1], default=0),
        demand,
        stay.start,
        left,
        tuple(_holding(each, demand, left, now) for each in stretches),
        foreign=True,
    )


def _most_at_once(starts: Sequence[tuple[float, ForeignPodRecord]]) -> int:
    """In GPUs. Times are in whole seconds, so a pod that starts within one of another's end has taken its place."""
    changes = [(start, pod.gpus) for start, pod in starts]
    changes += [(max(start + 0.5, pod.ended_at - 1), -pod.gpus) for start, pod in starts if pod.ended_at]
    return max(accumulate(change for _, change in sorted(changes)))


def _holding(run: _Stretch, demand: Demand, left: float, now: float) -> Holding:
    seconds = min(run.end, now) - run.start
    used = sum(each.gpus * max(0.0, min(each.ended_at or now, now) - (each.started_at or now)) for each in run.pods)
    whole = demand.workers * demand.gpus
    last = sorted(run.pods, key=lambda each: each.ended_at or OPEN)[-demand.workers :]
    mean = min(whole, used / seconds) if seconds > 0 else whole
    return Holding(run.start, run.end, mean, left > run.end + PAUSE_SECONDS, tuple(sorted(each.node for each in last)))
