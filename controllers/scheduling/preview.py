"""What would come of submitting a job, or of changing a queue, now. Nothing is written."""

from controllers.jobs.types import GpuJob, Ring
from controllers.kube.objects import Shape
from controllers.policies import QueueSpec
from controllers.scheduling.cycle import cycle
from controllers.scheduling.explain import Explainer
from controllers.scheduling.forecast import Forecast
from controllers.scheduling.layout import GPU_ROW
from controllers.scheduling.model import Work
from controllers.scheduling.queues import refusal
from controllers.scheduling.ring import ring
from controllers.scheduling.tracker import Tracker
from controllers.scheduling.wording import advice, sentence


class Casualty(Shape, omit_defaults=False, frozen=True):
    id: str
    workers: int
    gpus: int
    requeueable: bool


class Preview(Shape, omit_defaults=False, frozen=True):
    starts: bool
    reason: str = ""
    message: str = ""
    nodes: tuple[str, ...] = ()
    where: str = ""
    ring: Ring | None = None
    victims: list[Casualty] = []
    position: int = 0
    remedy: str = ""
    wait_seconds: float | None = None
    basis: str = ""
    resources: list[str] = []  # that the workers would ask for, where that depends on their nodes


class QueuePreview(Shape, omit_defaults=False, frozen=True):
    starts: list[str]  # work that would start only because of the change
    victims: list[Casualty]
    refused: dict[str, str]  # waiting work that the queue would no longer take, with why
    admitted: list[str]
    used: int
    guaranteed_in_all: int
    gpus_in_all: int


def preview(job: GpuJob, tracker: Tracker, now: float, ageing: float) -> Preview:
    work = tracker.trial(job, now)
    state = tracker.snapshot(now).state
    if work is None:
        return Preview(False, "InvalidSpec", "its spec is not valid")
    if work.id in state.running or any(each.id == work.id for each in state.waiting()):
        return Preview(False, "AlreadyExists", f"there is already a job {work.id}")
    state.submit(work)
    decided = cycle(state, now, ageing)
    if start := next((each for each in decided.starts if each.work is work), None):
        nodes, victims = start.placement.nodes, [_casualty(victim.work) for victim in start.victims]
        modelled = ring(state.fleet.layout, nodes, work.gradient_bytes)
        where, resources = start.placement.where, sorted(set(start.placement.resources)) if job.spec.sharing else []
        return Preview(True, nodes=nodes, where=where, ring=modelled, victims=victims, resources=resources)
    explainer = Explainer(state, decided, now, ageing)
    why, position, remedy = explainer.why(work), explainer.positions.get(work.id, 0), advice(explainer.remedies(work))
    if not position:
        return Preview(False, why.reason, sentence(why), remedy=remedy)
    estimate = Forecast(state, tracker.history(), now, ageing).of(work.id)
    wait = None if estimate.at is None else estimate.at - now
    return Preview(
        False, why.reason, sentence(why), position=position, remedy=remedy, wait_seconds=wait, basis=estimate.basis
    )


def preview_queue(name: str, spec: QueueSpec | None, tracker: Tracker, now: float, ageing: float) -> QueuePreview:
    """With no `spec`, of deleting the queue."""
    before = tracker.snapshot(now).state
    after = before.copy()
    after.queues = {key: each for key, each in {**before.queues, name: spec}.items() if each is not None}
    refused = {
        work.id: sentence(why)
        for work in before.waiting()
        if work.queue == name and (why := refusal(work, after)) and not refusal(work, before)
    }
    admitted = sorted(key for key, running in before.running.items() if running.work.queue == name)
    used = before.usage[name]
    anyway = {start.work.id for start in cycle(before, now, ageing).starts}
    starts = [start for start in cycle(after, now, ageing).starts if start.work.id not in anyway]
    return QueuePreview(
        [start.work.id for start in starts],
        [_casualty(victim.work) for start in starts for victim in start.victims],
        refused,
        admitted,
        used,
        sum(each.guaranteed for each in after.queues.values()),
        int(after.fleet.layout.allocatable[GPU_ROW].sum()),
    )


def _casualty(work: Work) -> Casualty:
    return Casualty(work.id, work.gang.workers, work.gang.gpus, work.requeueable)
