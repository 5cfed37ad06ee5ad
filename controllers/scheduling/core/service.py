"""What a workload has had of its queue, and the rules that follow from that: minimum run time and time-sharing.

Attained service is GPUs times seconds run, over all attempts, as in Tiresias.
"""

import math
from collections.abc import Collection
from dataclasses import replace

from controllers.scheduling.core.model import RunningWorkload, Service, WorkloadInfo
from controllers.scheduling.core.state import SchedulingState

PATIENCE = 1 / 12  # of the minimum run time; room often comes free sooner, at no cost
RETURN_FACTOR = 2.0  # so that two long jobs trade places ever more seldom
# A job is long once it has had LONG_FACTOR times what the quickest tenth of its queue's latest finished jobs took.
LONG_FACTOR = 4.0
QUICKEST = 0.1
FINISHED_KEPT = 200
FINISHED_NEEDED = 10


def protected_until(running: RunningWorkload, state: SchedulingState) -> float:
    """The end of its minimum run time, before which only a booking or a maintenance stops it."""
    seconds = state.quota(running.workload.queue).min_run_seconds
    return running.began + seconds if seconds else -math.inf


def may_be_preempted(running: RunningWorkload, state: SchedulingState, now: float) -> bool:
    return running.preemptible and protected_until(running, state) <= now


def unsaved(running: RunningWorkload, state: SchedulingState, now: float) -> float:
    """The seconds of progress that it would lose now."""
    checkpoint = state.checkpoints.get(running.workload.id)
    return max(0.0, now - (checkpoint.latest(now) if checkpoint else running.began))


def long_after(finished: Collection[float]) -> float | None:
    """The GPU-seconds after which a job is long, given what finished jobs took. None if there are too few to tell.

    Among jobs that are alike, the one that has had most is the nearest to its end, and stopping it helps nobody.
    """
    return LONG_FACTOR * sorted(finished)[int(QUICKEST * len(finished))] if len(finished) >= FINISHED_NEEDED else None


def standing(workload: WorkloadInfo, state: SchedulingState) -> float:
    """Orders a queue: seniors, then work that has not given way, then the rest by their attained service."""
    if not (service := workload.service):
        return 0.0
    if workload.id in state.carry_over.seniors:
        return -1.0
    return float(state.charge(workload)) * service.ran if service.gave_way else 0.0


def requeued(victim: RunningWorkload, state: SchedulingState, now: float, *, gave_way: bool) -> WorkloadInfo:
    """A victim as it waits again in a simulation. In a cluster, its status says the same."""
    workload = victim.workload
    service = None
    if state.quota(workload.queue).time_sharing:
        before = workload.service or Service(0.0, victim.began)
        seconds = now - victim.began
        service = Service(before.ran + seconds, before.out_since + seconds, gave_way)
    return replace(workload, restarted=True, service=service)
