"""Works out where a workload stands and why it waits, for one whose status is too far back in line to say."""

import threading
from functools import cached_property

from controllers.api.workload import Statement
from controllers.scheduling.cache import SchedulerCache
from controllers.scheduling.core.cycle import cycle
from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.core.state import CarryOver, arrival
from controllers.scheduling.explain.explainer import Explainer
from controllers.scheduling.explain.forecast import Forecast
from controllers.scheduling.explain.statements import Place, in_full
from controllers.util.cpu_budget import CpuBudget

CPU_SHARE = 0.2  # however many people ask
KEPT_SECONDS = 10.0  # while nothing changes, since ageing reorders a queue


class PlaceFinder:
    """Any worker can answer, since it runs a cycle of its own on a copy. Safe to use from any thread."""

    def __init__(self, scheduler_cache: SchedulerCache) -> None:
        self._scheduler_cache = scheduler_cache
        self._lock = threading.Lock()
        self._budget = CpuBudget(CPU_SHARE)
        self._trial: _Trial | None = None

    def statement(self, identity: str, now: float, ageing: float) -> Statement | None:
        """What the workload would be told at the head, or an array's next copy. None if it does not wait."""
        with self._lock:
            trial = self._trial
            changed = trial is None or trial.version != self._scheduler_cache.version
            usable = trial and (self._budget.rest or not (changed or now >= trial.now + KEPT_SECONDS))
            if trial and usable and (trial.has(identity) or not changed):
                return trial.statement(identity)
            with self._budget.spending():
                self._trial = _Trial(self._scheduler_cache, trial.carry_over if trial else CarryOver(), now, ageing)
                return self._trial.statement(identity)


class _Trial:
    def __init__(self, scheduler_cache: SchedulerCache, carry_over: CarryOver, now: float, ageing: float) -> None:
        snapshot = scheduler_cache.snapshot(now)
        self.version = snapshot.version
        self.now = now
        self._ageing = ageing
        self._history = scheduler_cache.history()
        self._state = state = snapshot.state
        state.carry_over = carry_over
        self._explainer = Explainer(state, cycle(state, now, ageing), now, ageing)
        self.carry_over = state.carry_over
        self._waiting: dict[str, WorkloadInfo] = {each.id: each for each in state.waiting()}
        copies = sorted((each for each in state.waiting() if each.array), key=arrival, reverse=True)
        self._waiting |= {each.array: each for each in copies}

    def has(self, identity: str) -> bool:
        return identity in self._waiting

    def statement(self, identity: str) -> Statement | None:
        if not (workload := self._waiting.get(identity)):
            return None
        place = Place(workload, self._explainer.positions.get(workload.id, 0))
        return in_full(self._explainer, place, self._forecast.of(workload.id))

    @cached_property
    def _forecast(self) -> Forecast:
        return Forecast(self._state.copy(), self._history, self.now, self._ageing)
