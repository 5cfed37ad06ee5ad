"""Writes the planner's decision into a maintenance's status."""

import math
from dataclasses import replace as with_fields

from msgspec.structs import replace

from controllers.api.maintenance import MaintenanceStatus, NodeProgress, NodeState, StoppedWork
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.maintenance.planning import reasons
from controllers.maintenance.planning.decision import NEAR_SECONDS, decide
from controllers.maintenance.planning.estimate import estimate
from controllers.maintenance.planning.model import Closing, Decision, Situation
from controllers.maintenance.planning.timetable import node_seconds
from controllers.maintenance.planning.wording import wait_message
from controllers.maintenance.turns import MESSAGE_LENGTH

DISPLACED_KEPT = 100
# Expected times drift with the clock, so a stored one stands until it is this far out, plus a share of its distance.
DRIFT_SECONDS = 60.0
CLOSING_DRIFT_SECONDS = 5.0
DRIFT_SHARE = 0.02


def advanced(status: MaintenanceStatus, situation: Situation) -> tuple[MaintenanceStatus, float]:
    """The status with the nodes that go out now, and the time at which to decide again."""
    decision = decide(situation)
    now = situation.now
    work = {each.id: each for each in situation.work}
    stopped = [work[stop.work] for stop in decision.stop]
    lost = sum(each.gpus * max(0.0, now - (each.checkpoint_at or each.started)) for each in stopped) / 3600
    status = replace(
        _with_plan(status, decision, situation, now),
        stops=tuple(StoppedWork(each.work, format_timestamp(each.at), each.nodes) for each in decision.stops),
        barred=tuple(sorted(decision.barred)),
        displaced=tuple(dict.fromkeys([*status.displaced, *(each.id for each in stopped)]))[-DISPLACED_KEPT:],
        lost_gpu_hours=round(status.lost_gpu_hours + lost, 3),
    )
    back = now + node_seconds(situation)
    nodes = tuple(_taken(each, now, back) if each.name in decision.take else each for each in status.nodes)
    return replace(status, nodes=nodes), decision.again_at


def foreseen(status: MaintenanceStatus, situation: Situation, now: float) -> MaintenanceStatus:
    """The status of a maintenance whose start, `situation.now`, is still to come.

    Nodes are closed ahead of the start only if it is near, and the deadline soon follows.
    """
    start = situation.now
    situation = with_fields(situation, work=[each for each in situation.work if (each.ends_by or math.inf) > start])
    decision = decide(situation)
    first = dict.fromkeys(decision.take, Closing(start, start + situation.node_seconds))
    near = start - now <= NEAR_SECONDS and situation.deadline - start <= NEAR_SECONDS
    turns = {**decision.turns, **dict.fromkeys(decision.take, start)}
    closings = {**decision.closings, **first} if near else {}
    decision = with_fields(decision, closings=closings, turns=turns, wanted=frozenset(), waits={})
    return replace(_with_plan(status, decision, situation, now), barred=())


def unplanned(status: MaintenanceStatus) -> MaintenanceStatus:
    """The status of a maintenance that takes no node out, and so asks nothing of the scheduler."""
    nodes = tuple(_bare(each) if each.state is NodeState.WAITING else each for each in status.nodes)
    return replace(status, nodes=nodes, stops=(), barred=(), expected_end=None)


def _with_plan(status: MaintenanceStatus, decision: Decision, situation: Situation, now: float) -> MaintenanceStatus:
    seconds = node_seconds(situation)

    def planned(progress: NodeProgress) -> NodeProgress:
        wait = decision.waits.get(progress.name)
        closing = decision.closings.get(progress.name)
        out = decision.turns.get(progress.name)
        back = closing.back if closing else out and out + seconds
        return replace(
            progress,
            message=wait_message(wait)[:MESSAGE_LENGTH] if wait else "",
            job=_job_of(wait),
            wanted=progress.name in decision.wanted,
            closes_at=_steady(progress.closes_at, closing.at if closing else None, now, CLOSING_DRIFT_SECONDS),
            expected_out_at=_steady(progress.expected_out_at, out, now),
            expected_back_at=_steady(progress.expected_back_at, back, now),
        )

    nodes = tuple(planned(each) if each.state is NodeState.WAITING else each for each in status.nodes)
    if nodes != status.nodes:  # renew every time in this write, or each would soon need a write of its own
        nodes = tuple(planned(_bare(each)) if each.state is NodeState.WAITING else each for each in status.nodes)
    hours = round(estimate(situation).gpu_hours, 1)
    return replace(
        status,
        nodes=nodes,
        late=decision.late,
        expected_end=_steady(status.expected_end, decision.end, now),
        expected_gpu_hours=status.expected_gpu_hours
        if math.isclose(hours, status.expected_gpu_hours, rel_tol=0.05)
        else hours,
    )


def _steady(stored: str | None, new: float | None, now: float, drift: float = DRIFT_SECONDS) -> str | None:
    if new is None or not math.isfinite(new):
        return None
    if stored and abs(max(parse_timestamp(stored), now) - max(new, now)) <= drift + DRIFT_SHARE * max(0.0, new - now):
        return stored
    return format_timestamp(new)


def _job_of(wait: reasons.Wait | None) -> str:
    work = getattr(wait, "work", "")
    return work if isinstance(work, str) else work[0]


def _bare(progress: NodeProgress) -> NodeProgress:
    return NodeProgress(progress.name, progress.state, turn=progress.turn, failures=progress.failures)


def _taken(progress: NodeProgress, now: float, back: float) -> NodeProgress:
    return replace(
        _bare(progress),
        state=NodeState.DRAINING,
        turn=progress.turn + 1,
        out_at=format_timestamp(now),
        expected_back_at=format_timestamp(back),
    )
