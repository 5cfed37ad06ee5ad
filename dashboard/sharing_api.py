"""The API's routes that divide GPUs. They only build a claim's spec: what makes it valid is the action's business."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from django.http import HttpRequest
from ninja import Field, Router

from controllers.actions import sharing
from controllers.actions.outcome import Refused
from controllers.actions.plans import Plan
from controllers.actions.scene import Scene
from controllers.jobs.safety import Problem
from controllers.sharing import types
from controllers.sharing.types import ClaimSpec, Mode, WhenBusy
from controllers.units import size_as_quantity
from controllers.words import some
from dashboard import actions, cards, connections, sharing_previews
from dashboard.schemas import Confirmation, Exact, Result, figure

Whole = Annotated[int, Field(strict=True)]  # true, 4.0 and "4" are mistakes
How = Literal["time-slicing", "mps", "mig", "undo"]
Slices = Annotated[dict[Annotated[str, Field(max_length=32)], Whole], Field(max_length=16)]
MOST_CARDS = 64
TAKES = {"time-slicing": ("replicas",), "mps": ("replicas",), "mig": ("layout", "need"), "undo": ()}
PERMIT = actions.operator("divide GPUs")

router = Router()


class CardGroup(Exact):
    cards: list[Whole] = Field(default=[], max_length=MOST_CARDS, description="Their indexes; none means all.")
    slices: Slices = Field(description="How many of each profile each of them gets.")


class Need(Exact):
    memory: str = Field(max_length=32, description="The least of each slice, such as 18Gi.")
    count: Whole = Field(default=1, description="Slices on each node.")


class Shares(Exact):
    replicas: Whole | None = Field(default=None, description="The shares of each card; 1 switches sharing off.")


class Slicing(Exact):
    layout: list[CardGroup] | None = Field(default=None, max_length=MOST_CARDS, description="Other cards stay whole.")
    need: Need | None = Field(default=None, description="In place of a layout.")


class Busy(Exact):
    when_busy: Literal["wait", "drain"] | None = Field(
        default=None, alias="whenBusy", description="Without it, a node whose GPUs are held is refused."
    )

    @property
    def choice(self) -> WhenBusy | None:
        return WhenBusy(self.when_busy.title()) if self.when_busy else None


class Order(Busy, Confirmation):
    pass


class NodeOrder(Order):
    plan: str | None = Field(default=None, description="From the preview; `digest` covers this and more.")


class SharesOrder(Shares, NodeOrder):
    pass


class SlicingOrder(Slicing, NodeOrder):
    pass


class Trial(Shares, Slicing, Busy):
    nodes: list[str]


class FleetOrder(Trial, Order):
    plans: dict[str, str] = Field(default={}, description="From the preview, by node.")


class Draft(Exact):
    cards: list[Slices] = Field(max_length=MOST_CARDS, description="How many of each profile each card has.")


@router.post("/nodes/{name}/time-slicing", response=Result, summary="Time-slice a node's cards, or switch that off")
def time_slicing(request: HttpRequest, name: str, body: SharesOrder) -> dict[str, Any]:
    return _on_node(request, "time-slicing", name, body)


@router.post("/nodes/{name}/mps", response=Result, summary="Share a node's cards through MPS, or switch that off")
def mps(request: HttpRequest, name: str, body: SharesOrder) -> dict[str, Any]:
    return _on_node(request, "mps", name, body)


@router.post("/nodes/{name}/mig", response=Result, summary="Cut a node's cards into MIG slices")
def mig(request: HttpRequest, name: str, body: SlicingOrder) -> dict[str, Any]:
    return _on_node(request, "mig", name, body)


@router.post("/nodes/{name}/undo-sharing", response=Result, summary="Restore what a node had before its claim")
def undo_sharing(request: HttpRequest, name: str, body: NodeOrder = NodeOrder()) -> dict[str, Any]:  # noqa: B008
    return _on_node(request, "undo", name, body)


@router.post("/sharing/{how}", response=Result, summary="Divide the GPUs of many nodes, or undo that")
def share(request: HttpRequest, how: How, body: FleetOrder) -> dict[str, Any]:
    if strays := sorted(body.plans.keys() - set(body.nodes)):
        raise Refused([Problem("plans", f"{strays[0]} is not among the nodes")])
    return _share(request, how, body.nodes, body, body.plans)


@router.post("/previews/sharing/{how}", summary="What dividing nodes' GPUs, or undoing that, would touch")
def preview_sharing(request: HttpRequest, how: How, body: Trial) -> dict[str, Any]:
    changes: list[sharing.Change] = []
    preview = actions.plan(request, _action(how, body.nodes, body, {}, changes), some(body.nodes)).preview
    return {**preview.row(), "changes": sharing_previews.describe(changes, connections.hub().rows("nodes"))}


@router.post("/claims/{name}/{verb}", response=Result, summary="Hurry a change of sharing that waits, or call it off")
def order_claim(
    request: HttpRequest,
    name: str,
    verb: Literal["hurry", "cancel"],
    body: Confirmation = Confirmation(),  # noqa: B008
) -> dict[str, Any]:
    return asdict(actions.act(request, actions.ACTIONS[f"{verb}-claim"], name, body.reason, body.digest))


@router.post("/previews/mig/{family}", summary="Where MIG slices would lie on cards of one family, and what still fits")
def preview_layout(request: HttpRequest, family: str, body: Draft) -> dict[str, Any]:
    return cards.draft(family, body.cards)


def _on_node(request: HttpRequest, how: How, name: str, body: NodeOrder) -> dict[str, Any]:
    return _share(request, how, [name], body, {} if body.plan is None else {name: body.plan})


def _share(request: HttpRequest, how: How, nodes: list[str], body: Order, plans: dict[str, str]) -> dict[str, Any]:
    return asdict(actions.act(request, _action(how, nodes, body, plans, []), some(nodes), body.reason, body.digest))


def _action(
    how: How, nodes: list[str], body: Busy, plans: dict[str, str], changes: list[sharing.Change]
) -> actions.Action:
    """Its plan leaves what it would do to each node in `changes`."""

    def make(scene: Scene, _target: str) -> Plan:
        wanted = _wanted(how, body)  # once the role is known, so that a wrong request is audited
        changes[:] = sharing.preview(scene.client, connections.controller_config(), nodes, wanted)
        return sharing.plan(scene.client, changes, wanted, body.choice, plans)

    return actions.Action(actions.SHARING[how], PERMIT, make)


def _wanted(how: How, body: Exact) -> ClaimSpec | None:
    given = {name: value for name in ("replicas", "layout", "need") if (value := getattr(body, name, None)) is not None}
    if strays := [Problem(name, f"is not a field of a request for {how}") for name in given if name not in TAKES[how]]:
        raise Refused(strays)
    if how == "undo":
        return None
    if len(given) != 1:
        raise Refused(
            [Problem("layout", "give this or a need") if how == "mig" else Problem("replicas", "is required")]
        )
    if how != "mig":
        return sharing.by_replicas(Mode.MPS if how == "mps" else Mode.TIME_SLICING, given["replicas"])
    if need := given.get("need"):
        memory = figure("need.memory", need.memory, size_as_quantity)
        return ClaimSpec((), Mode.MIG, need=types.Need(memory, need.count))
    return ClaimSpec((), Mode.MIG, layout=tuple(types.CardGroup(tuple(g.cards), g.slices) for g in given["layout"]))
