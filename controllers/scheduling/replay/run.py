"""Runs one policy over one trace, until nothing more can happen."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from controllers.api import names
from controllers.nvidia.names import PRODUCT_LABEL
from controllers.nvidia.products import product_of
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.layout import GPU_ROW
from controllers.scheduling.core.model import GPU, NodeInfo, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.simulation import SchedulingStep, SimulatedCycle, simulate
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.explain.shortfall import never_fits
from controllers.scheduling.explain.wording import reason_message
from controllers.scheduling.replay.nodes import ListedNode
from controllers.scheduling.replay.policies import POLICIES
from controllers.scheduling.replay.result import PlacedJob, ReplayResult, ReplaySample
from controllers.scheduling.replay.trace import TraceJob

POD_SLOTS = 110  # a kubelet's default


def listed_node_info(node: ListedNode) -> NodeInfo:
    amounts = {GPU: node.gpus, "cpu": node.cpu_milli, "memory": node.memory_mib * 2**20, "pods": POD_SLOTS}
    labels = {names.DOMAIN: node.domain, PRODUCT_LABEL: node.model}
    labels = {key: value for key, value in labels.items() if value}
    product = product_of(labels)
    return NodeInfo(node.name, amounts, amounts, labels, gpu_model=product.model, gpu_memory=product.memory)


def replay(
    nodes: Sequence[ListedNode],
    jobs: Sequence[TraceJob],
    policy: str = "default",
    *,
    fill: bool = False,
    progress: Callable[[int], None] = lambda _settled: None,
) -> ReplayResult:
    """Replay the jobs on the nodes. `progress` is called with the number of jobs placed or given up so far."""
    state = SchedulingState(fleet := Fleet([listed_node_info(node) for node in nodes]))
    step = POLICIES[policy](fleet, [node.name for node in nodes])
    result = ReplayResult(policy, fill, len(nodes), sum(node.gpus for node in nodes), len(jobs))
    obstacle = cache(lambda gang: never_fits(gang, fleet))
    by_id: dict[str, TraceJob] = {}
    for number, job in enumerate(jobs):
        if never := obstacle(job.gang):
            result.never_fit.append((job, reason_message(never)))
        else:
            by_id[f"{number:09}"] = job  # ids break ties, so jobs of one second keep the file's order

    def end_of(running: RunningWorkload) -> float | None:
        seconds = by_id[running.workload.id].seconds
        return None if seconds is None else running.since + seconds

    works = [WorkloadInfo(identity, job.gang, 0.0 if fill else job.submitted) for identity, job in by_id.items()]
    works.sort(key=lambda workload: workload.created)
    began = works[0].created if works else 0.0
    domain_of = {node.name: node.domain for node in nodes}
    for moment in _fill(state, step, works) if fill else simulate(state, began, step, end_of, works):
        for admission in moment.admissions:
            where = admission.placement.nodes
            spread = len({domain_of[name] for name in where}) > 1
            result.placed.append(
                PlacedJob(by_id[admission.workload.id], moment.at - admission.workload.created, where, spread)
            )
        at = len(result.samples) + 1 if fill else moment.at - began
        result.samples.append(ReplaySample(at, int(state.usage.total()), sum(map(len, state.lines.values()))))
        progress(len(result.never_fit) + len(result.samples if fill else result.placed))
    result.stranded_gpus = result.gpus - int(fleet.free[GPU_ROW].sum()) - int(state.usage.total())
    progress(len(jobs))
    return result


def _fill(state: SchedulingState, step: SchedulingStep, works: Sequence[WorkloadInfo]) -> Iterator[SimulatedCycle]:
    """Submit the jobs in order, with none ending. A job that does not start at once never will, and is withdrawn."""
    for workload in works:
        state.submit(workload)
        if not (admissions := step(state, 0.0)):
            state.withdraw(workload)
        yield SimulatedCycle(0.0, [], admissions)
