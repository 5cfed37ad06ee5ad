"""Makes a trace of a recorded period: what each job needed, without what the scheduler of the time decided."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import median

from controllers.api import names
from controllers.api.gpuqueue import QueueSpec
from controllers.api.workload import DEFAULT_QUEUE
from controllers.scheduling.core.layout import is_model
from controllers.scheduling.replay.nodes import MAX_GPUS, ListedNode
from controllers.scheduling.replay.queues import replayed
from controllers.scheduling.replay.recorded import OPEN, Demand, Period, RecordedJob, RecordedNode, Recording
from controllers.scheduling.replay.trace import TraceJob, gang_of
from controllers.util.words import count

DIGITS = 2  # of a time. With three, a spreadsheet could take the point for a separator of thousands
SETTLED_SECONDS = 5.0  # a job that left this soon after its last run did not wait again
_NAME_LENGTH = 63


@dataclass(frozen=True)
class Trace:
    """Its times count from the period's start. `recorded` has what really happened to each of its jobs."""

    period: Period
    nodes: Sequence[ListedNode]
    queues: Mapping[str, QueueSpec]
    jobs: Sequence[TraceJob]
    recorded: Sequence[RecordedJob]
    notes: Sequence[str] = ()


def trace_of(recording: Recording) -> Trace:
    period = recording.period
    present = [job for job in recording.jobs if job.joined < period.end and job.left > period.start]
    served = {node for job in present for run in job.runs if period.overlap(run.start, run.end) for node in run.nodes}
    whole = [node for node in recording.fleet.nodes if node.gpus]
    usable = [node for node in whole if node.open or node.name in served]
    exclusion = _exclusion(recording)
    left_out = Counter(filter(None, map(exclusion, present)))
    # A creation time has no fraction, so the order of their starts is the best guess at that of their arrivals.
    kept = [job for job in present if not exclusion(job)]
    kept.sort(key=lambda job: (job.joined, job.runs[0].start if job.runs else OPEN, job.name))

    resolved = cache(lambda demand, ran: _resolved(demand, usable, ran=ran))
    demands = [resolved(job.demand, bool(job.runs)) for job in kept]
    typical = _typical_seconds(kept, recording)
    jobs = [_trace_job(job, demand, typical(job.queue), recording) for job, demand in zip(kept, demands, strict=True)]
    keys = {key for demand in set(demands) for key in (demand.topology, *dict(demand.selector))}
    domain_label = names.DOMAIN if names.DOMAIN in keys else recording.fleet.domain_label
    nodes = [_listed(node, domain_label, keys - {names.DOMAIN}) for node in usable]
    queues = {job.queue: QueueSpec() for job in kept} | {
        name: replayed(each) for name, each in recording.queues.items()
    }

    notes = [f"{count(number, 'job')} left out: {why}." for why, number in left_out.items()]
    if closed := len(whole) - len(usable):
        notes.append(f"{count(closed, 'node')} left out: cordoned or not ready, with no work in the period.")
    if guessed := sum(not is_finished(job) for job in kept):
        notes.append(f"The duration is estimated for {count(guessed, 'job')} that did not finish, or not yet.")
    return Trace(period, nodes, dict(sorted(queues.items())), jobs, kept, notes)


def is_finished(job: RecordedJob) -> bool:
    """Whether it ran to its end, so that its duration is known."""
    return bool(job.runs) and not job.runs[-1].preempted and job.left <= job.runs[-1].end + SETTLED_SECONDS < OPEN


def _exclusion(recording: Recording) -> Callable[[RecordedJob], str]:
    """A function that says why a job is not replayed, if it is not."""
    nodes = recording.fleet.nodes
    divided = {node.name for node in nodes if not node.gpus}

    @cache
    def selects_divided(selector: tuple[tuple[str, str], ...]) -> bool:
        selected = {node.name for node in nodes if node.labels.items() >= set(selector)}
        return bool(selected) and selected <= divided

    def exclusion(job: RecordedJob) -> str:
        ran_divided = any(not divided.isdisjoint(run.nodes) for run in job.runs)
        if not job.demand.gpus or ran_divided or selects_divided(job.demand.selector):
            return "a replay has whole GPUs only, and no shares, MIG slices or devices of VMs"
        queue = recording.queues.get(job.queue, QueueSpec() if job.queue == DEFAULT_QUEUE else None)
        barred = queue is None or (queue.namespaces is not None and job.team not in queue.namespaces)
        if job.unfit or (barred and not (job.runs or job.foreign)):
            return "never started, for a cause that no quota or node would remove"
        return ""

    return exclusion


def _resolved(demand: Demand, nodes: Sequence[RecordedNode], *, ran: bool) -> Demand:
    """The demand in the terms of a job file. One that ran, and that no node meets now, asks for any node."""
    models = {node.model for node in nodes if node.gpu_memory >= demand.gpu_memory and node.model}
    models = {model for model in models if not demand.model or is_model(model, demand.model)}
    model = ("|".join(sorted(map(as_label, models))) or "none") if demand.gpu_memory else demand.model
    met = any(
        node.labels.items() >= set(demand.selector)
        and (not demand.topology or demand.topology in node.labels)
        and (not model or node.model in models)
        for node in nodes
    )
    demand = demand._replace(model=model, gpu_memory=0)
    return demand._replace(model="", selector=(), topology="") if ran and not met else demand


def _work(job: RecordedJob, since: float, now: float) -> float:
    """The seconds that it has needed from `since` on, with all its GPUs."""
    gpus = job.demand.workers * job.demand.gpus
    runs = [(Period(since, now).overlap(run.start, run.end) * run.gpus / gpus, run.preempted) for run in job.runs]
    if job.checkpoints or job.foreign:
        return sum(seconds for seconds, _ in runs)
    # A preempted run was done again, and shows only that the job is longer than that.
    return max([sum(seconds for seconds, preempted in runs if not preempted), *(seconds for seconds, _ in runs)])


def _typical_seconds(jobs: Iterable[RecordedJob], recording: Recording) -> Callable[[str], float]:
    """A function that gives the median duration of a queue's finished jobs, or else that of all."""
    by_queue: dict[str, list[float]] = defaultdict(list)
    for job in filter(is_finished, jobs):
        by_queue[job.queue].append(_work(job, 0, recording.now))
    everyone = [seconds for each in by_queue.values() for seconds in each] or [recording.period.seconds]
    return cache(lambda queue: median(by_queue.get(queue) or everyone))


def _trace_job(job: RecordedJob, demand: Demand, typical: float, recording: Recording) -> TraceJob:
    start = recording.period.start
    seconds = _work(job, start, recording.now)
    cancelled = None
    if not is_finished(job):
        # Run times have a long tail, so a job is taken to need as much again as it has had.
        so_far = _work(job, 0, recording.now)
        seconds += max(so_far, typical - so_far)
        cancelled = None if job.left == OPEN else round(job.left - start, DIGITS)
    return TraceJob(
        job.name,
        gang_of(demand),
        round(max(0.0, job.joined - start), DIGITS),
        round(seconds, DIGITS),
        job.queue,
        job.team,
        job.priority,
        job.checkpoints,
        cancelled,
        next((tuple(map(_node_name, run.nodes)) for run in job.runs if run.start <= start < run.end), ()),
        job.preemptible,
    )


def _listed(node: RecordedNode, domain_label: str, keys: set[str]) -> ListedNode:
    return ListedNode(
        _node_name(node.name),
        min(node.gpus, MAX_GPUS),
        as_label(node.model),
        node.cpu_milli,
        node.memory_mib,
        node.labels.get(domain_label, ""),
        tuple(sorted((key, node.labels[key]) for key in keys if key in node.labels)),
    )


def _node_name(name: str) -> str:
    """A node file takes no longer name than a label could hold."""
    if len(name) <= _NAME_LENGTH:
        return name
    return f"{name[: _NAME_LENGTH - 9].rstrip('.')}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def as_label(model: str) -> str:
    """A DRA driver's name for a model can be any text."""
    return re.sub(r"[^\w.]+", "-", model, flags=re.ASCII)[:_NAME_LENGTH].strip("-_.")
