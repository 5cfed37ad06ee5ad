"""The routes of repairs, of checks, of a machine's evidence, of the ranking, and of fault injection."""

from typing import Annotated, Any, Literal

import msgspec
from django.http import HttpRequest, HttpResponse
from ninja import Field, Query, Router

from controllers.actions import check_results, faults, repairs
from controllers.actions.outcome import Refused
from controllers.actions.repair_effects import SWITCH
from controllers.api import names
from controllers.api.noderepair import NODE_REPAIRS
from dashboard.core import actions, connections
from dashboard.core.schemas import EMPTY_BODY, ActionResponse, ConfirmationBody
from dashboard.core.worker_calls import NO_ANSWER
from dashboard.health import evidence
from dashboard.health.actions import ACTIONS, check_action, injection_action
from dashboard.health.rows import repair_card_row

router = Router()


class FaultInjectionBody(ConfirmationBody):
    fault: str = Field(description="A name from /faults.")


class CheckBody(ConfirmationBody):
    check: str = Field(default="", description="The one HealthCheck to run. By default, all that select the node.")


ALL_CHECKS = CheckBody()


@router.get("/repairs/{name}", summary="One repair as the health feed has it, however old it is")
def repair(request: HttpRequest, name: str) -> dict[str, Any]:
    with actions.kube_client() as client:
        found = client.find(NODE_REPAIRS, name) if names.is_object_name(name) else None
    if found is None:
        raise Refused(f"there is no repair called {name}", 404)
    hub = connections.hub()
    return dict(msgspec.to_builtins(repair_card_row(found, lambda key: hub.has("jobs", key) or hub.has("copies", key))))


@router.post("/repairs/{name}/{verb}", response=ActionResponse, summary="Retry, release or cancel a repair")
def order(
    request: HttpRequest, name: str, verb: Literal["retry", "release", "cancel"], body: ConfirmationBody = EMPTY_BODY
) -> dict[str, Any]:
    return actions.act_for_api(request, ACTIONS[f"{verb}-repair"], name, body)


@router.post("/automation/{verb}", response=ActionResponse, summary="Pause or resume all automatic repair")
def automation(
    request: HttpRequest, verb: Literal["pause", "resume"], body: ConfirmationBody = EMPTY_BODY
) -> dict[str, Any]:
    return actions.act_for_api(request, ACTIONS[verb], SWITCH, body)


@router.get(
    "/nodes/{name}/evidence", summary="The faults and repairs of a machine, or of one of its devices, as a file"
)
def node_evidence(
    request: HttpRequest,
    name: str,
    device: str = "",
    kind: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
) -> HttpResponse:
    with actions.kube_client() as client:
        return evidence.download(repairs.evidence(client, name, device), kind)


@router.get("/checks", summary="The state of each check on each machine")
def checked_machines(request: HttpRequest) -> dict[str, Any]:
    with actions.kube_client() as client:
        return {"machines": msgspec.to_builtins(check_results.machines(client))}


@router.get("/checks/outliers", summary="The GPUs that are slower than others of their model")
def outliers(request: HttpRequest) -> dict[str, Any]:
    with actions.kube_client() as client:
        return {"outliers": msgspec.to_builtins(check_results.slow_devices(client))}


@router.get("/nodes/{name}/checks", summary="A machine's latest results, for each GPU and pair")
def node_checks(request: HttpRequest, name: str) -> dict[str, Any]:
    with actions.kube_client() as client:
        found = check_results.machines(client, name)
    if not found:
        raise Refused(f"no HealthCheck selects {name}", 404)
    return dict(msgspec.to_builtins(found[0]))


@router.post("/nodes/{name}/check", response=ActionResponse, summary="Run health checks on a node once it is idle")
def check(request: HttpRequest, name: str, body: CheckBody = ALL_CHECKS) -> dict[str, Any]:
    return actions.act_for_api(request, check_action(body.check), name, body)


@router.get("/previews/check", summary="Which checks would run on a node")
def preview_check(request: HttpRequest, target: str, check: str = "") -> dict[str, Any]:
    return actions.preview(request, check_action(check), target).row()


@router.post("/nodes/{name}/admit", response=ActionResponse, summary="End a new node's wait for its checks")
def admit(request: HttpRequest, name: str, body: ConfirmationBody = EMPTY_BODY) -> dict[str, Any]:
    return actions.act_for_api(request, ACTIONS["admit"], name, body)


@router.get("/ranking", summary="The machines that fail jobs more often than their peers, with the evidence")
def ranking(request: HttpRequest) -> dict[str, Any]:
    hub = connections.hub()
    row = hub.rows("ranking").get("ranking")
    if (problem := hub.problem("ranking")) or row is None:
        raise Refused(f"the ranking is not known: {problem or 'it has not been worked out yet'}", NO_ANSWER)
    return dict(row)


@router.get("/faults", summary="The faults that simulated machines can play, and those machines with their holders")
def fault_menu(request: HttpRequest) -> dict[str, Any]:
    with actions.kube_client() as client:
        menu = faults.menu(client)
    rows = connections.hub().rows("nodes") if menu else {}
    holders = {name: row["holders"] for name, row in rows.items() if row["simulated"]}
    nodes = {name: sorted({each["job"] or each["pod"] for each in held}) for name, held in holders.items()}
    return {"faults": menu, "nodes": nodes}


@router.post("/nodes/{name}/inject", response=ActionResponse, summary="Have a simulated machine play a fault")
def inject(request: HttpRequest, name: str, body: FaultInjectionBody) -> dict[str, Any]:
    return actions.act_for_api(request, injection_action(body.fault), name, body)


@router.get("/previews/inject", summary="What having a simulated machine play a fault would touch")
def preview_injection(request: HttpRequest, target: str, fault: str) -> dict[str, Any]:
    return actions.preview(request, injection_action(fault), target).row()
