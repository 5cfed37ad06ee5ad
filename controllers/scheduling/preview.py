"""What would become of a job if it were submitted now. Nothing is written."""

from dataclasses import dataclass, field

from controllers.jobs.types import GpuJob, Ring
from controllers.scheduling.cycle import cycle
from controllers.scheduling.explain import Explainer
from controllers.scheduling.forecast import Forecast
from controllers.scheduling.ring import ring
from controllers.scheduling.tracker import Tracker
from controllers.scheduling.workloads import work_of


@dataclass(frozen=True)
class Casualty:
    id: str
    workers: int
    gpus: int
    requeueable: bool


@dataclass(frozen=True)
class Preview:
    starts: bool
    reason: str = ""
    message: str = ""
    nodes: tuple[str, ...] = ()
    where: str = ""
    ring: Ring | None = None
    victims: list[Casualty] = field(default_factory=list)
    position: int = 0
    remedy: str = ""
    wait_seconds: float | None = None
    basis: str = ""


def preview(job: GpuJob, tracker: Tracker, now: float, ageing: float) -> Preview:
    state, work = tracker.snapshot(now).state, work_of(job, now)
    if work is None:
        return Preview(False, "InvalidSpec", "its spec is not valid")
    if work.id in state.running or any(each.id == work.id for each in state.waiting()):
        return Preview(False, "AlreadyExists", f"there is already a job {work.id}")
    state.submit(work)
    decided = cycle(state, now, ageing)
    if start := next((each for each in decided.starts if each.work is work), None):
        nodes, gone = start.placement.nodes, [victim.work for victim in start.victims]
        victims = [Casualty(each.id, each.gang.workers, each.gang.gpus, each.requeueable) for each in gone]
        modelled = ring(state.fleet.layout, nodes, work.gradient_bytes)
        return Preview(True, nodes=nodes, where=start.placement.where, ring=modelled, victims=victims)
    explainer = Explainer(state, decided, now, ageing)
    why, position, remedy = explainer.why(work), explainer.positions.get(work.id, 0), explainer.remedy(work)
    if not position:
        return Preview(False, why.reason, why.message, remedy=remedy)
    estimate = Forecast(state, tracker.history(), now, ageing).of(work.id)
    wait = None if estimate.at is None else estimate.at - now
    return Preview(
        False, why.reason, why.message, position=position, remedy=remedy, wait_seconds=wait, basis=estimate.basis
    )
