"""Time-sharing: which long jobs give way to a waiting workload of their own queue and priority.

The choice does not depend on how old each job's last checkpoint is, since every victim goes at a checkpoint of its own.
"""

import math
from functools import cached_property

import numpy as np

from controllers.scheduling.core import service
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.model import Admission, RunningWorkload, WorkloadInfo
from controllers.scheduling.core.preemption import cheapest_admission
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.topology import Ints
from controllers.scheduling.core.victims import Candidates, Floats
from controllers.util.cards import GpuCount

TRIAL_SHARE = 0.1  # of a queue's GPUs may be given up, until enough jobs have finished to show whether they are alike


class Sharers:
    """The running jobs of one queue and priority that can give way. It is valid until something starts or ends."""

    def __init__(self, state: SchedulingState, queue: str, priority: int, now: float) -> None:
        self._state = state
        self._queue = queue
        self._now = now
        self._turn = state.quota(queue).turn_seconds
        tier = state.tiers.get((queue, priority), {})
        self._running = [each for each in tier.values() if self._can_give_way(each)]
        ran = [each.workload.service.ran if each.workload.service else 0.0 for each in self._running]
        began = np.array([each.began for each in self._running], np.float64)
        self._gpus = np.array([state.charges[each.workload.id] for each in self._running], np.float64)
        self._origin = began - ran  # had it run without a break, it would have begun then
        self._earliest: Floats = began + self._turn
        self._chosen = np.array([each.workload.id in state.carry_over.giving_way for each in self._running], np.bool_)
        self._enough_out = queue not in state.long_after and _given_up(state, queue) > TRIAL_SHARE * state.usage[queue]
        self.fresh = np.array([state.checkpoints[each.workload.id].is_fresh(now) for each in self._running], np.bool_)
        self.again_at = math.inf  # when time alone next gives a workload that has asked more candidates

    def admission(self, workload: WorkloadInfo, fleet: Fleet, available: Ints, excess: GpuCount) -> Admission | None:
        """An admission with the fewest GPUs as victims, who may still have to reach a checkpoint."""
        times = self._times(workload)
        due = times <= self._now
        self.again_at = min(self.again_at, times[~due].min(initial=math.inf))
        if not due.any():
            return None
        budget = self._candidates.budget({}, False, self._queue, at_least=excess)
        return cheapest_admission(workload, fleet, available, self._candidates, [due], budget)

    def _times(self, workload: WorkloadInfo) -> Floats:
        """From when each job gives way to this workload."""
        state = self._state
        if workload.id in state.carry_over.seniors:
            return self._earliest
        gpus = float(state.charge(workload))
        ran = workload.service.ran if workload.service else 0.0
        # The workload must still have had less at the end of its own minimum run time.
        more = max(gpus * (service.RETURN_FACTOR * ran + self._turn), state.long_after.get(self._queue, 0.0))
        has_more = np.maximum(self._origin + more / self._gpus, workload.created + service.PATIENCE * self._turn)
        if self._enough_out:  # a plan that has begun is still finished, or its first victims would have gone in vain
            has_more[~self._chosen] = math.inf
        times: Floats = np.maximum(self._earliest, has_more)
        return times

    def _can_give_way(self, running: RunningWorkload) -> bool:
        """A job's own time limit runs on while it waits, so giving way could make it fail."""
        workload = running.workload
        checkpoint = self._state.checkpoints.get(workload.id)
        return bool(
            checkpoint
            and checkpoint.is_recurring(self._now)
            and running.preemptible
            and workload.requeueable
            and workload.id not in self._state.carry_over.seniors
            and workload.time_limit is None
            and self._state.charges[workload.id]
        )

    @cached_property
    def _candidates(self) -> Candidates:
        """Of equal sets, one that can go at once is preferred, then one chosen before, then one that has had most."""
        state = self._state
        attained = self._gpus * np.maximum(self._now - self._origin, 1)
        reluctance = 4 * ~self.fresh + 2 * ~self._chosen + 1 - attained / attained.max()
        return Candidates(self._running, state.footprints, state.charges, np.zeros_like(attained), reluctance)


def _given_up(state: SchedulingState, queue: str) -> GpuCount:
    """The GPUs of the queue's jobs that have given way and still wait, or may be doing so."""
    lines = (line for line in state.lines.values() if line[0].queue == queue)
    out = (len(line) * state.charge(line[0]) for line in lines if line[0].service and line[0].service.gave_way)
    return sum(out, state.stopping[queue])
