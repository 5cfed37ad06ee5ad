"""What a change to nodes' GPUs would do, in the terms that a page draws."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from controllers.actions.sharing import Change
from controllers.inventory.hardware import Unit, hardware
from controllers.kube import names
from controllers.kube.objects import Node
from controllers.profiles import FAMILIES
from controllers.sharing.types import Mode, NodePlan
from dashboard import cards


def describe(changes: Sequence[Change], rows: Mapping[str, Any]) -> list[dict[str, Any]]:
    """`rows` are those of the nodes feed."""
    return [_change(change, rows.get(change.node)) for change in changes]


def _change(change: Change, row: Any) -> dict[str, Any]:
    before = _by_unit(change.before, row["units"] if row else {})
    family = FAMILIES.get(row["division"]["family"]) if row else None
    return {
        "node": change.node,
        "sentence": change.sentence,
        "plan": change.plan,
        "before": change.before,
        "after": change.after,
        "unitsBefore": before,
        "unitsAfter": _units_after(change) or before,
        "slices": [cards.placed(family, each) for each in change.layout] if family and change.layout else None,
        "holders": [{"id": hit.id, "drain": hit.sentence} for hit in change.holders],
    }


def _units_after(change: Change) -> dict[str, int] | None:
    """None if the node stays as it is."""
    if change.spec is None:
        return None
    if change.spec.release:
        plan = cards.plan_for(change.claim, change.node)
        return _by_unit(change.after, _restored_units(plan)) if plan else None
    if change.spec.mode is Mode.MIG:
        slices, whole = sum(sum(each.values()) for each in change.layout), sum(not each for each in change.layout)
        return dict(+Counter({Unit.CARD.value: whole, Unit.SLICE.value: slices}))
    return {(Unit.CARD if change.spec.mode is Mode.WHOLE else Unit.SHARE).value: sum(change.after.values())}


def _restored_units(plan: NodePlan) -> dict[str, Unit]:
    labels = {f"{names.GPU}.count": str(plan.cards), **plan.before.marks}
    node = {"metadata": {"name": plan.name, "labels": labels}, "status": {"capacity": plan.before.resources}}
    return hardware(msgspec.convert(node, Node)).units


def _by_unit(resources: Mapping[str, int], units: Mapping[str, str]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for resource, number in resources.items():
        totals[str(units.get(resource, Unit.UNKNOWN))] += number
    return dict(totals)
