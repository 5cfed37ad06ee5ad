"""The sentences for why a node waits, and for a preview's estimate."""

from datetime import UTC, datetime
from typing import assert_never

from controllers.maintenance.planning import reasons as r
from controllers.maintenance.planning.estimate import Estimate, Fate
from controllers.training.last_checkpoint import ASSUMED_INTERVAL
from controllers.util.words import count, duration, job_name, some


def wait_message(wait: r.Wait) -> str:
    match wait:
        case r.Away(why):
            return f"it is {why}, and goes once it is back"
        case r.LimitReached(limit, others):
            causes = f", counting {some(others)}, out for other causes" if others else ""
            return f"waiting for room under the limit of {count(limit, 'node')} out{causes}"
        case r.Reserved(reservation, until):
            return f"the reservation {reservation} needs it until {_time(until)}"
        case r.EndsInTime(work, by):
            return f"waiting for {job_name(work)}, which ends by {_time(by)}"
        case r.MayYetEnd(work):
            return f"the deadline leaves time for {some([job_name(each) for each in work], 2)} to run on"
        case r.AwaitsCheckpoint(work):
            return f"waiting for the next checkpoint of {job_name(work)}"
        case r.GoesLast(work, requeueable):
            why = "reports no checkpoints" if requeueable else "would not be started again"
            return f"it goes as late as possible, since {job_name(work)} {why}"
        case r.NeedsRoom(work, nodes):
            return f"the {nodes:,} nodes of {job_name(work)} go together, and wait for room under the limit"
    assert_never(wait)


def estimate_notes(estimate: Estimate) -> list[str]:
    """What is expected. The figures drift with the time, so keep them out of a preview's digest."""
    nodes = f"{count(estimate.nodes, 'node')}, {estimate.idle_nodes:,} of them idle now"
    own = f"about {duration(estimate.node_seconds)} each, or {_gpu_hours(estimate.node_gpu_hours)} in all"
    notes = [f"Takes out {nodes}, for {own}."]
    if ending := _named(estimate, Fate.ENDS):
        notes.append(f"Waits for {ending} to end.")
    if stopping := _named(estimate, Fate.ENDS, stopping=True):
        notes.append(f"Stopping already, and not counted if started again: {stopping}.")
    if restarting := _named(estimate, Fate.RESTARTS):
        notes.append(f"Restarts {restarting} if still running when the deadline requires it.")
    cost = f"Modelled: {_gpu_hours(estimate.gpu_hours)} lost or left idle, beyond the nodes' own time"
    if _gpu_hours(estimate.gpu_hours_at_most) != _gpu_hours(estimate.gpu_hours):
        cost += f", or {_gpu_hours(estimate.gpu_hours_at_most)} if no job ends before its turn"
    notes.append(f"{cost}. Jobs that start later, or that wait for room, add to that.")
    if estimate.unsaved_gpu_hours:
        notes.append(
            f"That assumes a checkpoint every {duration(ASSUMED_INTERVAL)}. "
            f"If these jobs save nothing, up to {_gpu_hours(estimate.unsaved_gpu_hours)} more are lost."
        )
    if estimate.end is not None:
        notes.append(f"Modelled end: {_time(estimate.end)}.")
    return notes


def estimate_warnings(estimate: Estimate) -> list[str]:
    warnings = []
    if estimate.blocked:
        warnings.append(
            f"The deadline cannot be met for now: the limit is used up by {some(estimate.away)}, out for other causes."
        )
    elif not estimate.meets_deadline:
        warnings.append(
            f"The deadline cannot be met: at this limit the nodes need until {_time(estimate.earliest_end)}."
        )
    elif estimate.hurried:
        warnings.append("The deadline is tight, so some jobs may be stopped between checkpoints.")
    if estimate.away and not estimate.blocked:
        warnings.append(f"Out for other causes, and counted against the limit until back: {some(estimate.away)}.")
    if lost := _named(estimate, Fate.LOST):
        warnings.append(f"Evicts {lost} last, if still running. Nothing would start that work again.")
    if wide := [job_name(each.work) for each in estimate.touched if each.restarts > 1]:
        warnings.append(f"Too wide for the limit, and may restart more than once: {some(wide)}.")
    if estimate.intrusions:
        noun = "reservation" if len(estimate.intrusions) == 1 else "reservations"
        warnings.append(f"The deadline leaves no time outside the {noun} {some(estimate.intrusions)}.")
    return warnings


def _named(estimate: Estimate, fate: Fate, *, stopping: bool = False) -> str:
    return some([job_name(each.work) for each in estimate.touched if (each.fate, each.stopping) == (fate, stopping)])


def _gpu_hours(hours: float) -> str:
    return f"{hours:,.{0 if hours >= 10 or not hours else 1}f} GPU-hours"


def _time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M UTC")
