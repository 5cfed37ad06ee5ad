"""The replays that people ask for: starting one, cancelling it, and its row. One runs at a time."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from django.db import IntegrityError, transaction

from controllers.actions.outcome import ActionOutcome, Refused
from controllers.api.gpuqueue import QueueSpec
from controllers.scheduling.replay import queues
from controllers.scheduling.replay.recorded import Period
from controllers.scheduling.replay.scenario import Scenario
from controllers.util.problem import Problem
from controllers.util.times import rfc3339
from dashboard.core.audit import Actor, record, storable
from dashboard.models import WhatIfRun
from dashboard.whatif import periods

State = WhatIfRun.State

RUNS_KEPT = 50
MOST_NODES = 10_000
SILENT_SECONDS = 60.0  # a task that says nothing for this long has gone with its worker
_SILENT = {
    State.QUEUED: "no worker took it within a minute",
    State.RUNNING: "its worker stopped; start it again",
}


class Question(msgspec.Struct, frozen=True):
    period: Period
    scenario: Scenario


def question_of(run: WhatIfRun) -> Question:
    return msgspec.convert(run.question, Question)


def create(actor: Actor, question: Question) -> WhatIfRun:
    """Add a run that waits for its task, and audit that. Raises Refused, and then adds nothing."""
    periods.require_replayable(question.period)
    if problems := list(_problems(question.scenario, periods.outline(question.period))):
        raise Refused(problems)
    end_silent()
    now = time.time()
    try:
        with transaction.atomic():
            stored = storable(msgspec.json.decode(msgspec.json.encode(question)))
            run = WhatIfRun.objects.create(asked_by=actor.who, asked_at=now, heard_at=now, question=stored)
            record(actor, "start replay", ActionOutcome(str(run), f"{run} has started", None, _asked(run)))
            old = list(WhatIfRun.objects.order_by("-pk").values_list("pk", flat=True)[RUNS_KEPT:])
            WhatIfRun.objects.filter(pk__in=old).delete()
    except IntegrityError:
        other = WhatIfRun.objects.filter(active=True).first()
        which = f"{other}, which {other.asked_by} started," if other else "another replay"
        raise Refused(f"{which} has not ended; wait for it, or cancel it", 409) from None
    return run


def cancel(actor: Actor, number: int, reason: str) -> ActionOutcome:
    run = require(number)
    outcome = ActionOutcome(str(run), f"{run} is cancelled", {"state": run.state}, {"state": State.CANCELLED})
    with transaction.atomic():
        if not end(number, State.CANCELLED, f"{actor.who} cancelled it"):
            raise Refused(f"{run} has already ended", 409)
        record(actor, "cancel replay", outcome, reason)
    return outcome


def end(number: int, state: str, message: str = "", result: Mapping[str, Any] | None = None) -> bool:
    """End a run, unless it has ended already."""
    ending = {"result": storable(result), "progress": 1} if result else {}
    unended = WhatIfRun.objects.filter(pk=number, active=True)
    return bool(unended.update(state=state, active=None, message=storable(message), **ending))


def end_silent() -> None:
    for run in WhatIfRun.objects.filter(active=True, heard_at__lt=time.time() - SILENT_SECONDS):
        end(run.pk, State.FAILED, _SILENT[State(run.state)])


def require(number: int) -> WhatIfRun:
    end_silent()
    if run := WhatIfRun.objects.filter(pk=number).first():
        return run
    raise Refused(f"there is no replay {number}; the last {RUNS_KEPT} are kept", 404)


def latest() -> list[WhatIfRun]:
    end_silent()
    return list(WhatIfRun.objects.order_by("-pk").defer("result")[:RUNS_KEPT])


def row(run: WhatIfRun) -> dict[str, Any]:
    """A run without its result."""
    return {
        "id": run.pk,
        "askedBy": run.asked_by,
        "askedAt": rfc3339(run.asked_at),
        **_asked(run),
        "state": run.state,
        "progress": run.progress,
        "message": run.message,
    }


def _asked(run: WhatIfRun) -> dict[str, Any]:
    return {**periods.period_row(question_of(run).period), **run.question["scenario"]}


def _problems(scenario: Scenario, outline: Mapping[str, Any]) -> Iterator[Problem]:
    known = {each["name"] for each in outline["queues"]}
    for number, change in enumerate(scenario.queues):
        if change.name not in known:
            yield Problem("queues", f"the period has no queue {storable(change.name)}")
        elif change.name in (each.name for each in scenario.queues[:number]):
            yield Problem("queues", f"{change.name} is given twice")
        for problem in queues.problems(change.applied_to(QueueSpec())):
            yield Problem("queues", f"the {problem.field} of {storable(change.name)} {problem.message}")
    counts = {(each["model"], each["gpus"]): each["count"] for each in outline["nodes"]}
    for more in scenario.nodes:
        kind = f"{more.gpus} x {storable(more.model) or 'GPU'}"
        if (more.model, more.gpus) not in counts:
            yield Problem("nodes", f"the period has no node of {kind}")
        elif (left := counts[more.model, more.gpus] + more.add) < 0:
            yield Problem("nodes", f"the period has only {counts[more.model, more.gpus]:,} of {kind} to take away")
        else:
            counts[more.model, more.gpus] = left
    if len({(each.model, each.gpus) for each in scenario.nodes}) < len(scenario.nodes):
        yield Problem("nodes", "a kind of node is given twice")
    if scenario.nodes and not 1 <= sum(counts.values()) <= MOST_NODES:
        yield Problem("nodes", f"a replay takes 1 to {MOST_NODES:,} nodes")
