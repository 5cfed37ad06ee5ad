"""The row of the `controllers` feed: a worker's own state, from which an operator can tell whether to trust a page."""

import time
from typing import TYPE_CHECKING, Any

from controllers.kube.controller import Controller
from controllers.kube.informer import Informer
from controllers.kube.workqueue import FinishedItem
from dashboard.feeds.registry import Row

if TYPE_CHECKING:  # `gpucloud up` needs no controllers
    from controllers.manager import Manager

KEYS_SHOWN = 8


class InformerRow(Row):
    name: str
    fresh: bool
    problem: str
    absent: bool
    objects: int
    unreadable: dict[str, str]
    version: str
    server_version: str
    lists: int
    events: int
    heard_seconds: float | None


class WorkQueueStage(Row):
    count: int
    keys: list[str]  # the first few


class WorkQueueRow(Row):
    name: str
    waiting: WorkQueueStage
    processing: WorkQueueStage
    retrying: WorkQueueStage
    finished: int
    recent: list[FinishedItem]


class WorkerRow(Row):
    leading: bool
    leader: str
    lease_problem: str
    publishing: bool
    informers: list[InformerRow]
    queues: list[WorkQueueRow]


def worker_row(manager: "Manager", publishing: bool) -> WorkerRow:
    elector = manager.elector
    return WorkerRow(
        leading=elector.leading,
        leader=elector.holder,
        lease_problem=elector.error,
        publishing=publishing,
        informers=[_informer_row(informer) for informer in manager.cluster.informers],
        queues=[_work_queue_row(reconciler.controller) for reconciler in manager.reconcilers],
    )


def _informer_row(informer: Informer[Any]) -> InformerRow:
    return InformerRow(
        name=informer.name,
        fresh=informer.fresh,
        problem=informer.problem,
        absent=informer.absent,
        objects=len(informer.store),
        unreadable=dict(list(informer.unreadable.items())[:KEYS_SHOWN]),
        version=informer.version,
        server_version=informer.server_version,
        lists=informer.lists,
        events=informer.events,
        heard_seconds=round(time.monotonic() - informer.heard_at, 1) if informer.heard_at else None,
    )


def _work_queue_row(controller: Controller) -> WorkQueueRow:
    state = controller.queue.state()
    return WorkQueueRow(
        name=controller.name,
        waiting=_stage(state.waiting),
        processing=_stage(state.processing),
        retrying=_stage(state.retrying),
        finished=state.finished,
        recent=state.recent,
    )


def _stage(keys: list[str]) -> WorkQueueStage:
    return WorkQueueStage(count=len(keys), keys=keys[:KEYS_SHOWN])
