"""The routes that replay a period under other settings, and the one that exports its trace."""

import io
import threading
import time
import zipfile
from dataclasses import asdict
from typing import Any, Literal

import msgspec
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.http import content_disposition_header
from ninja import Field, Query, Router, Schema, Status

from controllers.actions.outcome import Refused
from controllers.scheduling.replay.export import files_of
from controllers.scheduling.replay.outcome import outcome
from controllers.scheduling.replay.recorded import Period
from controllers.scheduling.replay.scenario import Scenario
from dashboard.core import actions
from dashboard.core.audit import actor_of
from dashboard.core.schemas import ActionResponse, ReasonBody, StrictSchema
from dashboard.core.worker_calls import send_task
from dashboard.whatif import periods, runs
from dashboard.whatif.tasks import replay_period

MOST_CHANGES = 1000

router = Router(tags=["what-if"])
_exporting = threading.Lock()  # a long period takes this process seconds of CPU


class ChosenPeriod(Schema):
    first: str = Field(default="", alias="from", max_length=80, description="A time, or a day such as 2026-03-01.")
    until: str = Field(
        default="", alias="to", max_length=80, description="A time, or the last day. The default is now."
    )
    last: str = Field(
        default="", max_length=80, description="In place of `from`, a length such as 12h. The default is 30d."
    )

    def period(self) -> Period:
        return periods.chosen_period(self.first, self.until, self.last, time.time())


class TraceQuery(ChosenPeriod):
    kind: Literal["json", "zip"] = Field(default="json", alias="format")


class QuotaBody(StrictSchema):
    name: str = Field(max_length=253)
    guaranteed: int = 0
    limit: int | None = None
    weight: int = 1


class NodesBody(StrictSchema):
    model: str = Field(max_length=253)
    gpus: int = Field(description="Of each node.")
    add: int = Field(description="How many more nodes of this kind, or fewer if it is negative.")


class QuestionBody(ChosenPeriod, StrictSchema):
    policy: Literal["default", "first-free", "time-sharing"] = "default"
    queues: list[QuotaBody] = Field(
        default=[], max_length=MOST_CHANGES, description="Each replaces a queue's whole quota."
    )
    nodes: list[NodesBody] = Field(default=[], max_length=MOST_CHANGES)
    all_checkpoint: bool = Field(default=False, alias="allCheckpoint", description="Take every job to checkpoint.")


@router.get("/what-if", summary="The latest replays, without their results")
def list_replays(request: HttpRequest) -> dict[str, Any]:
    return {"replays": [runs.row(each) for each in runs.latest()]}


@router.post("/what-if", response={202: dict[str, Any]}, summary="Replay a period under other settings")
def start_replay(request: HttpRequest, body: QuestionBody = QuestionBody()) -> Status[dict[str, Any]]:  # noqa: B008
    actions.require_operator("start a replay")(request, "")
    scenario = msgspec.convert(body.model_dump(by_alias=True), Scenario)
    run = runs.create(actor_of(request), runs.Question(body.period(), scenario))
    try:
        send_task(replay_period, run.pk)
    except Refused as refused:
        runs.end(run.pk, runs.State.FAILED, str(refused))
        raise
    return Status(202, runs.row(run))


@router.get("/what-if/period", summary="The queues and the kinds of node that a period had")
def period_outline(request: HttpRequest, query: Query[ChosenPeriod]) -> dict[str, Any]:
    return periods.outline(query.period())


@router.get("/what-if/{number}", summary="A replay's progress, or its result")
def get_replay(request: HttpRequest, number: int) -> HttpResponse:
    run = runs.require(number)
    return JsonResponse({**runs.row(run), "result": run.result})


@router.post("/what-if/{number}/cancel", response=ActionResponse, summary="Stop a replay")
def cancel_replay(request: HttpRequest, number: int, body: ReasonBody = ReasonBody()) -> dict[str, Any]:  # noqa: B008
    actions.require_operator("cancel a replay")(request, "")
    return asdict(runs.cancel(actor_of(request), number, body.reason))


@router.get("/trace", summary="A period's jobs, nodes and queues, as the files that `gpuctl replay` reads")
def export_trace(request: HttpRequest, query: Query[TraceQuery]) -> HttpResponse:
    period = query.period()
    if not _exporting.acquire(blocking=False):
        raise Refused("another export is under way; try again in a moment", 429)
    try:
        trace, _ = periods.read_trace(period, time.time())
        files = files_of(trace)
        recorded = outcome(trace.recorded, period, sum(node.gpus for node in trace.nodes))
    finally:
        _exporting.release()
    if query.kind == "zip":
        return _zipped(f"trace-{periods.period_row(period)['to'][:10]}.zip", files)
    figures = {key: recorded[key] for key in ("jobs", "gpus", "meanWaitSeconds", "utilisationPercent")}
    sizes = {"nodes": len(trace.nodes), "queues": len(trace.queues)}
    return JsonResponse({**periods.period_row(period), **figures, **sizes, "notes": trace.notes, "files": files})


def _zipped(name: str, files: dict[str, str]) -> HttpResponse:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    response = HttpResponse(content.getvalue(), content_type="application/zip")
    response["Content-Disposition"] = content_disposition_header(True, name) or ""
    return response
