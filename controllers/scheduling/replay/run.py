"""Runs one policy over one trace, until nothing more can happen."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from controllers.api import names
from controllers.api.gpuqueue import QueueSpec
from controllers.api.workload import DEFAULT_QUEUE
from controllers.config import AGEING_SECONDS
from controllers.nvidia.names import PRODUCT_LABEL
from controllers.nvidia.products import product_of
from controllers.scheduling.core.fair_share import observed
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.layout import GPU_ROW
from controllers.scheduling.core.model import GPU, NodeInfo, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.queues import queue_refusal
from controllers.scheduling.core.service import FINISHED_KEPT, long_after
from controllers.scheduling.core.simulation import Habits, SchedulingStep, SimulatedCycle, simulate
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.explain.shortfall import never_fits
from controllers.scheduling.explain.wording import reason_message
from controllers.scheduling.replay.attempts import Attempts
from controllers.scheduling.replay.nodes import ListedNode
from controllers.scheduling.replay.policies import POLICIES
from controllers.scheduling.replay.result import ReplayResult, ReplaySample
from controllers.scheduling.replay.starts import with_possible_starts
from controllers.scheduling.replay.trace import TraceJob

POD_SLOTS = 110  # a kubelet's default


def listed_node_info(node: ListedNode) -> NodeInfo:
    amounts = {GPU: node.gpus, "cpu": node.cpu_milli, "memory": node.memory_mib * 2**20, "pods": POD_SLOTS}
    labels = {names.DOMAIN: node.domain, PRODUCT_LABEL: node.model}
    labels = {key: value for key, value in labels.items() if value} | dict(node.labels)
    product = product_of(labels)
    return NodeInfo(node.name, amounts, amounts, labels, gpu_model=product.model, gpu_memory=product.memory)


def replay(
    nodes: Sequence[ListedNode],
    jobs: Sequence[TraceJob],
    policy: str = "default",
    *,
    fill: bool = False,
    progress: Callable[[int], None] = lambda _settled: None,
    queues: Mapping[str, QueueSpec] | None = None,
    ageing_seconds: float = AGEING_SECONDS,
    checkpoint_seconds: float = 0.0,
) -> ReplayResult:
    """Replay the jobs on the nodes. `progress` is called with the number of jobs placed or given up so far.

    A queue that `queues` lacks has no limits. `checkpoint_seconds` is the time between the checkpoints of jobs that
    write them. With 0, they save whenever they are told to stop.
    """
    chosen = POLICIES[policy]
    jobs = with_possible_starts(jobs, nodes)
    given = {job.queue: QueueSpec() for job in jobs} | dict(queues or {})
    fleet = Fleet([listed_node_info(node) for node in nodes])
    state = SchedulingState(fleet, {name: chosen.queue(spec) for name, spec in given.items()})
    step = chosen.step(fleet, [node.name for node in nodes], ageing_seconds)
    result = ReplayResult(policy, fill, len(nodes), sum(node.gpus for node in nodes), len(jobs))
    by_id, works = _workloads(jobs, state, result)
    began = works[0].created if works else 0.0
    attempts = Attempts(by_id, state, {node.name: node.domain for node in nodes}, checkpoint_seconds)
    memory = _Memory(state)
    for workload in works:
        if (job := by_id[workload.id]).running_on and not fill:
            state.start(running := RunningWorkload(workload, job.running_on, began, job.preemptible))
            attempts.start(running.workload, job.running_on, began)
    arrivals = [workload for workload in works if workload.id not in state.running]
    habits = Habits(
        # Jobs that never end would take turns for ever.
        {
            key: checkpoint_seconds
            for key, job in by_id.items()
            if job.checkpoints and (job.seconds, job.cancelled) != (None, None)
        },
        {key: job.cancelled for key, job in by_id.items() if job.cancelled is not None},
        {key for key, job in by_id.items() if not job.preemptible},
    )
    for moment in (
        _fill(state, step, works) if fill else simulate(state, began, step, attempts.end_of, arrivals, habits)
    ):
        memory.take(moment, attempts.take(moment))
        at = len(result.samples) + 1 if fill else moment.at - began
        result.samples.append(ReplaySample(at, int(state.usage.total()), sum(map(len, state.lines.values()))))
        progress(len(result.never_fit) + (len(result.samples) if fill else attempts.settled))
    result.placed, result.runs = attempts.placed(), attempts.runs
    result.cancelled = attempts.settled - len(result.placed)
    result.stranded_gpus = result.gpus - int(fleet.free[GPU_ROW].sum()) - int(state.usage.total())
    progress(len(jobs))
    return result


def _workloads(
    jobs: Sequence[TraceJob], state: SchedulingState, result: ReplayResult
) -> tuple[dict[str, TraceJob], list[WorkloadInfo]]:
    """The jobs that could run, by id and as workloads in order of arrival. The others are noted in `result`."""
    obstacle = cache(lambda gang: never_fits(gang, state.fleet))
    by_id: dict[str, TraceJob] = {}
    works = []
    for number, job in enumerate(jobs):
        identity = f"{number:09}"  # ids break ties, so jobs of one second keep the file's order
        # In a fill nothing ends, and a victim would.
        created, queue, priority = (0.0, DEFAULT_QUEUE, 0) if result.fill else (job.submitted, job.queue, job.priority)
        workload = WorkloadInfo(
            identity, job.gang, created, queue, job.namespace, priority, requeueable=job.requeueable
        )
        if not job.running_on and (never := obstacle(job.gang) or queue_refusal(workload, state)):
            result.never_fit.append((job, reason_message(never)))
        else:
            by_id[identity] = job
            works.append(workload)
    return by_id, sorted(works, key=lambda workload: workload.created)


class _Memory:
    """Keeps in the state what a cluster has on record: what each queue has borrowed, and what its jobs have taken."""

    def __init__(self, state: SchedulingState) -> None:
        self._state = state
        self._half_lives = {name: life for name, each in state.queues.items() if (life := each.usage_half_life_seconds)}
        self._finished = {
            name: deque[float](maxlen=FINISHED_KEPT) for name, each in state.queues.items() if each.time_sharing
        }

    def take(self, moment: SimulatedCycle, succeeded: Sequence[tuple[str, float]]) -> None:
        state = self._state
        state.past_usage = {
            name: observed(state.past_usage.get(name), float(state.borrowed(name)), half_life, moment.at)
            for name, half_life in self._half_lives.items()
        }
        for queue, gpu_seconds in succeeded:
            if queue in self._finished and gpu_seconds:
                self._finished[queue].append(gpu_seconds)
                if (threshold := long_after(self._finished[queue])) is not None:
                    state.long_after = {**state.long_after, queue: threshold}


def _fill(state: SchedulingState, step: SchedulingStep, works: Sequence[WorkloadInfo]) -> Iterator[SimulatedCycle]:
    """Submit the jobs in order, with none ending. A job that does not start at once never will, and is withdrawn."""
    for workload in works:
        state.submit(workload)
        if not (admissions := step(state, 0.0)):
            state.withdraw(workload)
        yield SimulatedCycle(0.0, [], admissions)
