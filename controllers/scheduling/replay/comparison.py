"""Sets a period as it was recorded beside its replay with nothing changed, and beside its replay under a scenario."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from controllers.config import AGEING_SECONDS
from controllers.scheduling.replay.history import Trace
from controllers.scheduling.replay.outcome import as_replayed, outcome
from controllers.scheduling.replay.run import replay
from controllers.scheduling.replay.scenario import Scenario, changed
from controllers.scheduling.replay.starts import with_possible_starts
from controllers.util.words import count, some

# The most by which the unchanged replay's mean wait may differ from the recorded one, as a share of that.
AGREEMENTS = (("close", 0.1), ("rough", 0.3))
NOISE_SECONDS = 2.0  # a creation time has no fraction, and a real scheduler takes a moment

Progress = Callable[[str, float], None]  # is given what is being done, and the part of the whole that is done


def compare(
    trace: Trace, scenario: Scenario, progress: Progress = lambda *_: None, ageing_seconds: float = AGEING_SECONDS
) -> dict[str, Any]:
    """`changed` is None in the result if the scenario changes nothing. The trace must have jobs and nodes."""
    other = changed(trace, scenario)
    replays = {"unchanged": (trace, Scenario().policy, "Replaying with nothing changed")}
    if other != trace or scenario.policy != Scenario().policy:
        replays["changed"] = other, scenario.policy, "Replaying with your changes"
    found: dict[str, Any] = {"recorded": outcome(trace.recorded, trace.period, _gpus(trace)), "changed": None}
    notes = [*trace.notes, *_idle_changes(trace, other, scenario)]
    for number, (key, (given, policy, stage)) in enumerate(replays.items()):

        def report(settled: int, number: int = number, stage: str = stage) -> None:
            progress(stage, (number + settled / len(trace.jobs)) / len(replays))

        # The replay would copy a job that loses its place, and its runs are found by its identity.
        given = replace(given, jobs=with_possible_starts(given.jobs, given.nodes))
        result = replay(
            given.nodes, given.jobs, policy, progress=report, queues=given.queues, ageing_seconds=ageing_seconds
        )
        found[key] = outcome(as_replayed(given, result), trace.period, _gpus(given))
        if result.never_fit:
            job, why = result.never_fit[0]
            notes.append(
                f"With {'your changes' if key == 'changed' else 'nothing changed'}, "
                f"{count(len(result.never_fit), 'job')} can never start, and the whole wait counts. "
                f"The first is {job.name}: {why}."
            )
    agreement = _agreement(found["recorded"]["meanWaitSeconds"], found["unchanged"]["meanWaitSeconds"])
    return {**found, "agreement": agreement, "notes": notes}


def _gpus(trace: Trace) -> int:
    return sum(node.gpus for node in trace.nodes)


def _agreement(recorded: float, replayed: float) -> str:
    error = abs(replayed - recorded)
    return next((word for word, share in AGREEMENTS if error <= max(NOISE_SECONDS, share * recorded)), "poor")


def _idle_changes(trace: Trace, other: Trace, scenario: Scenario) -> list[str]:
    """A sentence for each change that cannot do what it seems to."""
    notes = []
    used = {job.queue for job in other.jobs}
    if unused := [each.name for each in scenario.queues if each.name not in used]:
        notes.append(f"No job of the period is in {some(unused)}.")
    kinds = {(node.model, node.gpus) for node in trace.nodes}
    if absent := [each.model or "GPU" for each in scenario.nodes if (each.model, each.gpus) not in kinds]:
        notes.append(f"No node of {some(absent)} was in service, so there is none to copy.")
    if scenario.queues and scenario.policy == "first-free":
        notes.append("First-free knows no queues, so the quotas have no effect.")
    if scenario.policy == "time-sharing" and not any(job.checkpoints for job in other.jobs):
        notes.append("No job of the period is known to checkpoint, so none gives way under time-sharing.")
    if scenario.queues and (promised := sum(each.guaranteed for each in other.queues.values())) > _gpus(other):
        notes.append(f"The queues are guaranteed {promised:,} GPUs in all, and the nodes have {_gpus(other):,}.")
    return notes
