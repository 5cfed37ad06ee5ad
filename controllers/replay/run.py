"""One policy run over one trace, until nothing more can happen."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from controllers.inventory.products import PRODUCT
from controllers.kube import names
from controllers.replay.nodes import ListedNode
from controllers.replay.outcome import Outcome, Placed, Sample
from controllers.replay.policies import POLICIES
from controllers.replay.trace import Job
from controllers.scheduling.fleet import Fleet
from controllers.scheduling.layout import GPU_ROW
from controllers.scheduling.model import Room, Running, Work
from controllers.scheduling.shortfall import never_fits
from controllers.scheduling.simulation import Moment, Step, simulate
from controllers.scheduling.state import State
from controllers.scheduling.wording import sentence

POD_SLOTS = 110  # a kubelet's default


def room_of(node: ListedNode) -> Room:
    amounts = {names.GPU: node.gpus, "cpu": node.cpu_milli, "memory": node.memory_mib * 2**20, "pods": POD_SLOTS}
    labels = {names.DOMAIN: node.domain, PRODUCT: node.model}
    return Room(node.name, amounts, amounts, {key: value for key, value in labels.items() if value})


def replay(
    nodes: Sequence[ListedNode],
    jobs: Sequence[Job],
    policy: str = "default",
    *,
    fill: bool = False,
    progress: Callable[[int], None] = lambda _settled: None,
) -> Outcome:
    """`progress` hears how many jobs have been placed or given up."""
    state = State(fleet := Fleet([room_of(node) for node in nodes]))
    step = POLICIES[policy](fleet, [node.name for node in nodes])
    outcome = Outcome(policy, fill, len(nodes), sum(node.gpus for node in nodes), len(jobs))
    obstacle = cache(lambda gang: never_fits(gang, fleet))
    by_id: dict[str, Job] = {}
    for number, job in enumerate(jobs):
        if never := obstacle(job.gang):
            outcome.never_fit.append((job, sentence(never)))
        else:
            by_id[f"{number:09}"] = job  # ids break ties, so jobs of one second keep the file's order

    def end_of(running: Running) -> float | None:
        seconds = by_id[running.work.id].seconds
        return None if seconds is None else running.since + seconds

    works = [Work(identity, job.gang, 0.0 if fill else job.submitted) for identity, job in by_id.items()]
    works.sort(key=lambda work: work.created)
    began = works[0].created if works else 0.0
    domain_of = {node.name: node.domain for node in nodes}
    for moment in _fill(state, step, works) if fill else simulate(state, began, step, end_of, works):
        for start in moment.starts:
            where = start.placement.nodes
            spread = len({domain_of[name] for name in where}) > 1
            outcome.placed.append(Placed(by_id[start.work.id], moment.at - start.work.created, where, spread))
        at = len(outcome.samples) + 1 if fill else moment.at - began
        outcome.samples.append(Sample(at, state.usage.total(), sum(map(len, state.lines.values()))))
        progress(len(outcome.never_fit) + len(outcome.samples if fill else outcome.placed))
    outcome.stranded_gpus = outcome.gpus - int(fleet.free[GPU_ROW].sum()) - state.usage.total()
    progress(len(jobs))
    return outcome


def _fill(state: State, step: Step, works: Sequence[Work]) -> Iterator[Moment]:
    """Nothing ends, so a job that does not start at once never will. It is withdrawn, and blocks nobody."""
    for work in works:
        state.submit(work)
        if not (starts := step(state, 0.0)):
            state.withdraw(work)
        yield Moment(0.0, [], starts)
