"""What a maintenance is expected to cost, for its preview. It reads the decision's own timetable, in one pass.

The figures are modelled. They know only the work that runs now, and take a job that could report checkpoints to write
one every half hour unless it has said otherwise.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import fmean

from controllers.maintenance.planning import checkpoints
from controllers.maintenance.planning.batches import ROUNDS_PER_STOP, Batch
from controllers.maintenance.planning.model import Situation, Stage, Work
from controllers.maintenance.planning.survival import Survival
from controllers.maintenance.planning.timetable import Timetable
from controllers.training.last_checkpoint import ASSUMED_INTERVAL

HOUR = 3600.0


class Fate(Enum):
    ENDS = auto()  # by its time limit, and is waited for
    RESTARTS = auto()  # unless it ends first
    LOST = auto()  # unless it ends first, since nothing would create its pods again


@dataclass(frozen=True)
class Touched:
    work: str
    fate: Fate
    gpus: float
    at: float  # when it ends, or is expected to be stopped
    restarts: int = 0  # at most, unless its stop has to be repeated for reasons that cannot be foreseen
    foreign: bool = False
    stopping: bool = False  # its attempt has ended for another cause, and it may start again


@dataclass(frozen=True)
class Estimate:
    nodes: int
    idle_nodes: int
    node_seconds: float
    node_gpu_hours: float  # of the nodes' own time out
    gpu_hours: float  # lost or left idle beyond that, allowing for jobs that end before their turn
    gpu_hours_at_most: float  # the same, if none does. Neither counts work that starts later
    unsaved_gpu_hours: float  # lost as well, if the work that is not known to save never does
    touched: tuple[Touched, ...]
    end: float | None  # None while other nodes use up the limit, or if it waits for work that has no end
    earliest_end: float  # if it waited for nothing
    meets_deadline: bool
    hurried: bool  # some work may be stopped between checkpoints
    away: tuple[str, ...]  # nodes that are out for other causes, and count against the limit
    blocked: bool  # those leave no room under the limit
    intrusions: tuple[str, ...]  # the reservations whose nodes it would take


def estimate(situation: Situation, run_times: Mapping[str, Sequence[float]] | None = None) -> Estimate:
    """`run_times` has those of finished jobs by queue. Without them no job ends early."""
    now = situation.now
    unheard = {work.id for work in situation.work if work.checkpoint_at is None}
    table = Timetable(replace(situation, work=[_as_assumed(work, now) for work in situation.work]))
    haste = _haste(table)
    lag = haste * _lag_in_a_hurry(table)
    survival = _survival_by_queue(situation, run_times or {})
    touched: dict[str, Touched] = {}
    expected = at_most = unsaved = 0.0
    for batch in sorted(table.batches, key=lambda batch: batch.turn):
        if batch.turn == math.inf:
            continue
        stops = math.ceil(len(batch.nodes) / (ROUNDS_PER_STOP * table.lanes))
        for work in (work for work in batch.to_stop if work.id not in touched):
            fate = Fate.RESTARTS if work.requeueable else Fate.LOST
            touched[work.id] = Touched(work.id, fate, work.gpus, batch.turn, stops * work.requeueable, work.foreign)
            cost = work.gpus * stops * (situation.restart_seconds + _unsaved_at_stop(work, batch, table, lag))
            if work is batch.to_stop[0]:
                cost += _idle_in_line(batch, table)
            at_most += cost
            # A shared node does not come empty when one job ends, so the next job takes that one's place.
            stays = survival[work.queue].chance(now - work.started, batch.turn - work.started)
            expected += cost * (stays if len(batch.work) == 1 else 1.0)
            if work.id in unheard and work.checkpoint_at is not None:
                unsaved += work.gpus * (batch.turn - work.started)
    for work in (work for batch in table.batches for work in batch.work if work not in batch.to_stop):
        ends = now if work.ends_by is None else work.ends_by
        touched.setdefault(work.id, Touched(work.id, Fate.ENDS, work.gpus, ends, stopping=ends <= now))

    pending = [node for node in situation.nodes if node.stage is Stage.PENDING]
    meets = not table.blocked and table.earliest_end <= situation.deadline
    end = table.latest_end if haste else table.end
    windows = (batch.reserved(batch.turn, table.span) for batch in table.batches if batch.intrudes)
    return Estimate(
        nodes=len(pending),
        idle_nodes=sum(len(batch.nodes) for batch in table.batches if not batch.work),
        node_seconds=table.seconds,
        node_gpu_hours=sum(node.gpus for node in pending) * table.seconds / HOUR,
        gpu_hours=expected / HOUR,
        gpu_hours_at_most=at_most / HOUR,
        unsaved_gpu_hours=unsaved / HOUR,
        touched=tuple(sorted(touched.values(), key=lambda each: (-each.gpus, each.work))),
        end=None if table.blocked or end == math.inf else end,
        earliest_end=table.earliest_end,
        meets_deadline=meets,
        hurried=haste > 0,
        away=table.others,
        blocked=table.blocked,
        intrusions=tuple(sorted({window.reservation for window in windows if window})),
    )


def _as_assumed(work: Work, now: float) -> Work:
    if work.checkpoint_at is not None or work.foreign or not work.requeueable:
        return work
    return work._replace(checkpoint_at=now, checkpoint_interval=ASSUMED_INTERVAL)


def _haste(table: Timetable) -> float:
    """The share of stops for which the deadline leaves no wait for a checkpoint. That wait is half an interval."""
    waiting = sum(batch.patience / 2 * min(len(batch.nodes), table.lanes) for batch in table.batches) / table.lanes
    return 0.0 if table.late or not waiting else min(1.0, max(0.0, 1 - table.slack / waiting))


def _lag_in_a_hurry(table: Timetable) -> float:
    """How long after a checkpoint a hurried stop comes on average, as a share of the interval.

    Each round takes the work that has saved last. With `n` rounds to choose from, that was 1 / (n + 1) intervals ago.
    """
    rounds = max(1, sum(len(batch.nodes) for batch in table.batches if batch.patience) // table.lanes)
    return fmean(1 / (left + 1) for left in range(1, rounds + 1))


def _unsaved_at_stop(work: Work, batch: Batch, table: Timetable, lag: float) -> float:
    every = checkpoints.interval(work, table.now)
    if every is None:
        return checkpoints.unsaved(work, table.now, batch.turn)
    leads = work is checkpoints.leaders(batch.to_stop, table.now)[0]
    return every * (lag if leads else 0.5)


def _idle_in_line(batch: Batch, table: Timetable) -> float:
    """The GPU-seconds for which the nodes of a gang that is wider than the limit wait for their turn."""
    lanes = table.lanes
    return sum(node.gpus * table.seconds for n, node in enumerate(batch.nodes) if n // lanes % 2)


def _survival_by_queue(situation: Situation, run_times: Mapping[str, Sequence[float]]) -> dict[str, Survival]:
    ages: dict[str, list[float]] = defaultdict(list)
    for work in situation.work:
        ages[work.queue].append(situation.now - work.started)
    return {queue: Survival(run_times.get(queue, ()), each) for queue, each in ages.items()}
