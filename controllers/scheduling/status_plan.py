"""Decides which waiting workloads need their status written, and when. `pending_status` makes the writes."""

import math
from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from controllers.api.gpugroup import GpuGroup, Workload
from controllers.api.workload import Statement, WorkloadStatus
from controllers.jobs import status as steps
from controllers.kube.clock import parse_timestamp
from controllers.scheduling.cache import Snapshot, is_only_reworded
from controllers.scheduling.conversion import ordinal_of
from controllers.scheduling.core.cycle import CycleResult
from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.explain import statements
from controllers.scheduling.explain.explainer import Explainer
from controllers.scheduling.explain.forecast import Estimate, Forecast
from controllers.scheduling.explain.statements import Place
from controllers.util.cpu_budget import CpuBudget

# The least time between two looks at a workload that is told in full. One start is many changes within a second.
HEAD_SECONDS = 1.0
MOVED_SECONDS = 2.0  # for one whose position has changed
REWORD_SECONDS = 5.0


class StatusWrite(NamedTuple):
    workload: Workload
    status: WorkloadStatus
    statement: Statement


class _Look(NamedTuple):
    at: float
    news: int
    generation: int
    position: int


class StatusPlan:
    """Give it each cycle with `take`, and then carry out `next_write` until there is none. It does no I/O.

    `current` finds a workload as it is cached now, and `history` gives the run times for a `Forecast`.
    """

    def __init__(
        self,
        current: Callable[[str], Workload | None],
        history: Callable[[], Mapping[str, Sequence[float]]],
        forecast_budget: CpuBudget,
    ) -> None:
        self._current = current
        self._history = history
        self._forecast_budget = forecast_budget
        self._cycle: _Cycle | None = None
        self._news = 0  # rises whenever what the near workloads are told may have changed
        self._news_at = -math.inf
        self._looks: dict[str, _Look] = {}  # by id, of the near workloads
        self._backlog: deque[tuple[WorkloadInfo, Statement]] = deque()
        # By id, the version that was given this statement. A CRD from an earlier release prunes some of it, so the
        # status itself would never show that it has been written.
        self._settled: dict[str, tuple[str, Statement]] = {}
        self._failed: set[str] = set()
        self._forecast: Forecast | None = None
        self._forecast_grounds: object = None

    def take(
        self, snapshot: Snapshot, decided: CycleResult, now: float, ageing: float, may_overflow: Container[str] = ()
    ) -> None:
        """`may_overflow` has the UIDs of the pods that may go to a provider."""
        before = self._cycle
        self._cycle = cycle = _Cycle(snapshot, decided, now, ageing) if snapshot.state.lines else None
        if cycle and (not before or before.grounds != cycle.grounds or now >= self._news_at + REWORD_SECONDS):
            self._note_news(now)
        near = cycle.near if cycle else {}
        self._looks = {key: look for key, look in self._looks.items() if key in near}
        if len(self._settled) > 2 * len(snapshot.workloads):
            self._settled = {key: each for key, each in self._settled.items() if key in snapshot.workloads}
        self._failed = {key for key in self._failed if key in snapshot.workloads}
        self._backlog = deque(
            sorted(self._unsettled(cycle, may_overflow), key=partial(self._urgency, cycle)) if cycle else ()
        )

    def next_write(self, now: float) -> StatusWrite | None:
        """The head goes first. Report what came of a write with `stored` or `failed`."""
        if not (cycle := self._cycle):
            return None
        if self._forecast_is_wanted(cycle) and not self._forecast_budget.rest:
            self._renew_forecast(cycle, now)
        for key, place in cycle.near.items():
            if self._due_at(cycle, place) <= now:
                generation = cycle.snapshot.workloads[key].metadata.generation
                self._looks[key] = _Look(now, self._news, generation, place.position)
                statement = statements.in_full(cycle.explainer, place, self._estimate(key, now))
                if write := self._write_of(cycle, place.workload, statement, now):
                    return write
        while self._backlog:
            if write := self._write_of(cycle, *self._backlog.popleft(), now):
                return write
        return None

    def stored(self, write: StatusWrite, stored: Workload) -> None:
        self._settled[stored.id] = stored.metadata.resource_version, write.statement
        self._failed.discard(stored.id)

    def failed(self, write: StatusWrite) -> None:
        """It is tried again after the next cycle, behind the others."""
        self._failed.add(write.workload.id)

    def seconds_to_next(self, now: float) -> float | None:
        """When there may be more to write even if no cycle comes. None if there will not."""
        if not (cycle := self._cycle):
            return None
        times = [self._due_at(cycle, place) - now for place in cycle.near.values()]
        times += [0.0] * bool(self._backlog) + [self._forecast_budget.rest] * self._forecast_is_wanted(cycle)
        return max(0.0, soonest) if (soonest := min(times, default=math.inf)) < math.inf else None

    def _note_news(self, now: float) -> None:
        self._news += 1
        self._news_at = now

    def _due_at(self, cycle: "_Cycle", place: Place) -> float:
        look = self._looks.get(place.workload.id)
        if look is None or look.generation != cycle.snapshot.workloads[place.workload.id].metadata.generation:
            return -math.inf
        moved = place.position != look.position
        rest = HEAD_SECONDS if place.position == 1 else MOVED_SECONDS if moved else REWORD_SECONDS
        return math.inf if look.news == self._news else look.at + rest

    def _unsettled(self, cycle: "_Cycle", may_overflow: Container[str]) -> Iterator[tuple[WorkloadInfo, Statement]]:
        workloads = cycle.snapshot.workloads
        for info, statement in cycle.in_brief(may_overflow):
            if self._settled.get(info.id) != (workloads[info.id].metadata.resource_version, statement):
                yield info, statement

    def _urgency(self, cycle: "_Cycle", entry: tuple[WorkloadInfo, Statement]) -> tuple[bool, bool]:
        """A position that is no longer kept up to date goes before a status that says nothing yet."""
        return entry[0].id in self._failed, not cycle.snapshot.workloads[entry[0].id].status.position

    def _write_of(self, cycle: "_Cycle", info: WorkloadInfo, statement: Statement, now: float) -> StatusWrite | None:
        seen = cycle.snapshot.workloads[info.id]
        workload = self._current(info.id)
        if workload is None or not (workload is seen or is_only_reworded(seen, workload)):
            return None  # that change brings another cycle
        settled = workload.metadata.resource_version, statement
        if self._settled.get(info.id) == settled:
            return None
        explanation = replace(statement.explanation, ordinal=ordinal_of(info))
        status = steps.waiting(workload, statement.reason, statement.message, now, explanation)
        if status == workload.status:
            self._settled[info.id] = settled
            return None
        return StatusWrite(workload, status, statement)

    def _forecast_is_wanted(self, cycle: "_Cycle") -> bool:
        """A forecast stands until the cluster changes or one of its estimates passes."""
        forecast = self._forecast
        outdated = forecast is None or cycle.grounds != self._forecast_grounds or cycle.now >= forecast.expires
        return outdated and bool(cycle.in_line)

    def _renew_forecast(self, cycle: "_Cycle", now: float) -> None:
        with self._forecast_budget.spending():
            state = cycle.snapshot.state.copy()
            self._forecast = Forecast(state, self._history(), cycle.now, cycle.ageing, wanted=cycle.in_line)
        self._forecast_grounds = cycle.grounds
        self._note_news(now)

    def _estimate(self, identity: str, now: float) -> Estimate:
        """The time that the workload was told stands, for as long as the estimate is about the same."""
        if not (self._forecast and self._forecast.covers(identity)):
            return Estimate(None, "not worked out yet")
        estimate = self._forecast.of(identity)
        workload = self._current(identity)
        explanation = workload and workload.status.explanation
        if estimate.at is None or not (explanation and explanation.starts_at):
            return estimate
        told = parse_timestamp(explanation.starts_at)
        about_the_same = abs(max(told, now) - estimate.at) < 10 + 0.1 * max(0.0, estimate.at - now)
        return Estimate(told, estimate.basis) if about_the_same or max(told, estimate.at) <= now else estimate


class _Cycle:
    """What one scheduling cycle has left waiting."""

    def __init__(self, snapshot: Snapshot, decided: CycleResult, now: float, ageing: float) -> None:
        self.snapshot = snapshot
        self.now = now
        self.ageing = ageing
        self.explainer = Explainer(snapshot.state, decided, now, ageing)
        self.near = {place.workload.id: place for place in statements.near_the_head(self.explainer)}
        self.in_line = {key for key, place in self.near.items() if place.position}
        held = {key: each.awaits for key, each in decided.reservations.items()}
        self.grounds = snapshot.version, list(self.near), held, len(decided.admissions), len(snapshot.state.checkpoints)

    def in_brief(self, may_overflow: Container[str]) -> Iterator[tuple[WorkloadInfo, Statement]]:
        """Every other workload. The first of a queue has its own blocker, and so has a pod that overflow may send."""
        explainer, near, workloads = self.explainer, self.near, self.snapshot.workloads
        for line in explainer.blocked_lines:
            statement = statements.blocked_in_brief(explainer, line[0])
            yield from ((info, statement) for info in line if info.id not in near)
        for queue, lines in explainer.lines_by_queue.items():
            head = next(explainer.in_order(queue))
            statement = statements.far_back(queue)
            for info in (info for line in lines for info in line if info.id not in near):
                workload = workloads[info.id]
                if info is head or (isinstance(workload, GpuGroup) and workload.spec.source_uid in may_overflow):
                    yield info, statements.far_back(queue, explainer.why(info).blocker, int(info is head))
                else:
                    yield info, statement
