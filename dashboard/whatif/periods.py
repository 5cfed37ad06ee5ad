"""A period of history: its bounds, a quick outline of it, and its whole trace."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, date, timedelta
from typing import Any

from django.conf import settings
from django.db.models import Min

from controllers.actions.outcome import Refused
from controllers.api.gpuqueue import QueueSpec
from controllers.scheduling.replay.history import Trace, as_label, trace_of
from controllers.scheduling.replay.recorded import Period, RecordedJob, Recording
from controllers.usage.accounting import DAY
from controllers.util.problem import Problem
from controllers.util.times import parse_time, rfc3339, time_in_words
from controllers.util.units import parse_duration
from controllers.util.words import count, duration, some
from dashboard.core.schemas import parse_field
from dashboard.models import JobRecord
from dashboard.whatif import foreign_jobs, own_jobs, shapes
from dashboard.whatif.shapes import PeriodShape

MOST_JOBS = 100_000
MOST_PODS = 500_000
DEFAULT_LENGTH = "30d"
# The queue of other schedulers' work that names none, in a cluster where ours runs too.
OTHERS = "other-schedulers"


def chosen_period(first: str, last: str, length: str, now: float) -> Period:
    """The period as a person gives it, cut to what is on record. Raises Refused."""
    if first and length:
        raise Refused([Problem("last", "give either this or from")])
    end = min(now, parse_field("to", last, lambda text: _moment(text, now, days_later=1))) if last else now
    if first:
        start = parse_field("from", first, lambda text: _moment(text, now, days_later=0))
    else:
        start = end - parse_field("last", length or DEFAULT_LENGTH, parse_duration)
    if start >= end:
        raise Refused([Problem("from" if first else "last", f"the period must begin before {time_in_words(end)}")])
    if (heard := shapes.first_heard()) is None:
        raise Refused("nothing has been recorded yet; a worker begins once it can read the cluster", 409)
    if start < heard:  # job history can be older than the record of the nodes
        heard = min(heard, JobRecord.objects.aggregate(first=Min("created_at"))["first"] or heard)
    earliest = max(heard, now - DAY * settings.HISTORY_DAYS)
    if end <= earliest:
        kept = count(settings.HISTORY_DAYS, "day")
        raise Refused(f"the history begins at {time_in_words(earliest)}, and GPUCLOUD_HISTORY_DAYS keeps {kept}", 409)
    return Period(max(start, earliest), end)


def period_row(period: Period) -> dict[str, str]:
    return {"from": rfc3339(period.start), "to": rfc3339(period.end)}


def require_replayable(period: Period) -> None:
    """Refuse a period that is empty or too large, without reading it."""
    jobs, pods = own_jobs.records_in(period).count(), foreign_jobs.records_in(period).count()
    if not jobs and not pods:
        raise _empty(period)
    for number, most, what in ((jobs, MOST_JOBS, "jobs"), (pods, MOST_PODS, "pods of other schedulers")):
        if number > most:
            raise Refused(f"the period has {number:,} {what}, and a replay takes {most:,}; choose a shorter one", 413)


def outline(period: Period) -> dict[str, Any]:
    """What a scenario can change: the period's queues, and its kinds of node."""
    shape = _shape(period)
    own = set(own_jobs.records_in(period).values_list("queue", flat=True).distinct())
    foreign = foreign_jobs.records_in(period).values_list("queue", "namespace").distinct()
    named = own | {_queue_of(queue, namespace, managed=bool(own)) for queue, namespace in foreign}
    queues = dict.fromkeys(named, QueueSpec()) | shape.queues
    kinds = Counter((as_label(node.model), node.gpus) for node in shape.fleet.nodes if node.gpus)
    return {
        **period_row(period),
        "empty": not named,
        "keptDays": settings.HISTORY_DAYS,
        "queues": [
            {"name": name, "guaranteed": spec.guaranteed, "limit": spec.limit, "weight": spec.weight}
            for name, spec in sorted(queues.items())
        ],
        "nodes": [
            {"model": model, "gpus": gpus, "count": number}
            for (model, gpus), number in sorted(kinds.items(), key=lambda kind: (-kind[0][1] * kind[1], kind[0]))
        ],
    }


def read_trace(period: Period, now: float) -> tuple[Trace, bool]:
    """The period's trace, and whether some of its machines were simulated. Raises Refused if it has nothing to run."""
    require_replayable(period)
    shape = _shape(period)
    managed = own_jobs.records_in(period).exists()
    foreign = [_in_queue(job, managed=managed) for job in foreign_jobs.foreign_jobs(period, now)]
    trace = trace_of(Recording(period, now, shape.fleet, shape.queues, [*own_jobs.own_jobs(period), *foreign]))
    if not trace.jobs:
        raise _empty(period)
    if not trace.nodes:
        raise Refused("no node had whole GPUs in the period", 409)
    if len(trace.jobs) > MOST_JOBS:
        raise Refused(f"the period has more than {MOST_JOBS:,} jobs; choose a shorter one", 413)
    return replace(trace, notes=[*_notes(shape, trace), *trace.notes]), shape.simulated


def _moment(text: str, now: float, *, days_later: int) -> float:
    """A time, in UTC unless it names a zone. A date alone stands for that whole day."""
    try:
        text = f"{date.fromisoformat(text.strip()) + timedelta(days_later)}T00:00"
    except (ValueError, OverflowError):
        text = text.strip()
    return parse_time(text, UTC, now).timestamp()


def _shape(period: Period) -> PeriodShape:
    if shape := shapes.shape_during(period):
        return shape
    raise _empty(period)


def _empty(period: Period) -> Refused:
    start, end = map(time_in_words, period)
    return Refused(f"no job waited for whole GPUs or ran on them between {start} and {end}", 409)


def _queue_of(named: str, namespace: str, *, managed: bool) -> str:
    """Where our scheduler runs, the pods that pass it by count against no team's quota."""
    return named or (OTHERS if managed else namespace)


def _in_queue(job: RecordedJob, *, managed: bool) -> RecordedJob:
    queue = _queue_of(job.queue, job.team, managed=managed)
    return replace(job, queue=queue, preemptible=queue != OTHERS)


def _notes(shape: PeriodShape, trace: Trace) -> list[str]:
    notes = []
    if foreign := sum(job.foreign for job in trace.recorded):
        notes.append(
            f"Another scheduler placed {count(foreign, 'job')}. Its quotas are not recorded, and gpucloud's scheduler "
            "stands in for it."
        )
    if shape.unrecorded_seconds > shapes.GAP_SECONDS:
        notes.append(
            f"No worker recorded for {duration(shape.unrecorded_seconds)} of the period, so jobs may be missing."
        )
    fewest, most = shape.gpus
    if fewest != most:
        notes.append(f"The cluster had {fewest:,} to {most:,} GPUs. The replay keeps the nodes that it had longest.")
    if shape.changed_queues:
        notes.append(f"The settings of {some(shape.changed_queues)} changed. The replay keeps those that held longest.")
    return notes
