"""Plans the geometry that a claim would give a node, or refuses it. Previews and the controller use the same plan."""

import hashlib
from collections import Counter
from typing import Any

import yaml

from controllers.api import names
from controllers.api.gpuclaim import MAX_REPLICAS, ClaimMode, Geometry, GpuClaimSpec, NodePlan, SliceRequest
from controllers.api.gpureservation import reserved_for
from controllers.kube.objects import Node
from controllers.kube.quantity import amount
from controllers.nvidia.hardware import GpuHardware, GpuUnit, NodeSharing, hardware_of, is_vm_resource, profile_of
from controllers.nvidia.mig_profiles import MIB, MigFamily, MigLayoutError, family_of
from controllers.nvidia.names import (
    GPU_RESOURCE,
    MIG_CAPABLE_LABEL,
    MIG_CONFIG_LABEL,
    MIG_OFF,
    MIG_STRATEGY_LABEL,
    PLUGIN_CONFIG_LABEL,
    PRODUCT_LABEL,
    PRODUCT_MIG_INFIX,
    PRODUCT_SHARED_SUFFIX,
    SHARING_STRATEGY_LABEL,
)
from controllers.nvidia.products import MIXED
from controllers.sharing.geometry import advertised, geometry, mig_state
from controllers.sharing.nvidia_pods import NvidiaPods
from controllers.util.words import count

SlicesByCard = list[dict[str, int]]

_STRATEGIES = {ClaimMode.WHOLE: "none", ClaimMode.TIME_SLICING: "time-slicing", ClaimMode.MPS: "mps"}


class ClaimRefused(Exception):
    """A claim cannot be carried out. `wrong` says that the request is invalid, whatever the state of the node."""

    def __init__(self, message: str, *, wrong: bool = False) -> None:
        super().__init__(message)
        self.wrong = wrong


def check(spec: GpuClaimSpec) -> None:
    """Refuse a spec that is invalid on any node."""
    most = MAX_REPLICAS.get(spec.mode)
    if most and not 2 <= (spec.replicas or 0) <= most:
        raise ClaimRefused(f"replicas must be from 2 to {most}, or 1 to switch sharing off", wrong=True)
    if spec.layout and spec.need:
        raise ClaimRefused("give a layout or a need, and not both", wrong=True)


def plan(spec: GpuClaimSpec, node: Node, operands: NvidiaPods, earlier: NodePlan | None = None) -> NodePlan:
    """The plan for one node. With `earlier`, the claim already owns the node, and keeps what it recorded to restore.

    If the cards would end up as they were, the node keeps its own configuration, so that no pod has to leave.
    """
    check(spec)
    try:
        before = earlier.before if earlier else geometry(node, spec.label)
        if obstacle := operands.obstacle(spec.mode, before.config):
            raise ClaimRefused(obstacle)
        found = hardware_of(node)
        cards = earlier.cards if earlier else _checked_card_count(spec, node, found)
        if spec.mode is ClaimMode.MIG:
            after, entry, layout = _plan_mig(spec, node, found, cards)
        else:
            (after, entry) = _plan_replicas(spec, operands.entry_in_use(before.config), cards)
            layout = []
    except MigLayoutError as error:
        raise ClaimRefused(f"{node.name}: {error}", wrong=True) from None
    except ClaimRefused as refusal:
        raise ClaimRefused(f"{node.name}: {refusal}") from None
    if _is_unchanged(before, after, layout):
        after = before
        entry = ""
    elif spec.mode is not ClaimMode.WHOLE and after != (earlier and earlier.after) and (held := reserved_for(node)):
        raise ClaimRefused(f"{node.name}: its whole GPUs are held by the reservation {held}; edit or cancel that first")
    return NodePlan(node.name, node.metadata.uid, cards, before, after, entry, tuple(layout))


def cards_of(node: Node, found: GpuHardware) -> int | None:
    """How many physical cards the node has, or None if that cannot be worked out."""
    plain = advertised(node).get(GPU_RESOURCE, 0)
    if found.cards or found.sharing is NodeSharing.UNKNOWN:
        return found.cards or plain or None
    # Under the `single` strategy only slices are counted, but NVIDIA's own configurations fill every card.
    family = family_of(found.model)
    config = node.metadata.labels.get(MIG_CONFIG_LABEL, "")
    profile = family.profiles.get(config.removeprefix("all-")) if family else None
    return plain // profile.most or None if profile and plain % profile.most == 0 else None


def slices_of(node: Node, found: GpuHardware) -> dict[str, int]:
    """How many MIG slices of each profile the node advertises."""
    offered = advertised(node)
    product = node.metadata.labels.get(PRODUCT_LABEL, "")
    if PRODUCT_MIG_INFIX in product:
        return {
            product.removesuffix(PRODUCT_SHARED_SUFFIX).rpartition(PRODUCT_MIG_INFIX)[2]: offered.get(GPU_RESOURCE, 0)
        }
    return {profile_of(name): units for name, units in offered.items() if profile_of(name)}


def _is_unchanged(before: Geometry, after: Geometry, layout: SlicesByCard) -> bool:
    """Whether the plan changes nothing.

    A node does not say which card has which slices, so an uneven layout is a change.
    """
    even = all(each == layout[0] for each in layout)
    return even and before.resources == after.resources and after.marks.items() <= before.marks.items()


def _checked_card_count(spec: GpuClaimSpec, node: Node, found: GpuHardware) -> int:
    """The node's number of cards. Raises ClaimRefused unless its state is known, settled and can be restored."""
    offered = advertised(node)
    labels = node.metadata.labels
    state = mig_state(node)
    if node.ready != "True":
        raise ClaimRefused("it is not Ready")
    if not offered:
        raise ClaimRefused("its device plugin advertises no GPU")
    if any(amount(name, node.status.capacity.get(name, units)) != units for name, units in offered.items()):
        raise ClaimRefused("its device plugin reports unhealthy GPUs")
    if any(map(is_vm_resource, offered)) and found.sharing is not NodeSharing.VGPU:
        raise ClaimRefused("its GPUs are passed through to virtual machines")
    if found.sharing is NodeSharing.VGPU:
        raise ClaimRefused("it has virtual GPUs, which its hypervisor divides")
    if state not in ("", "success"):
        raise ClaimRefused(f"its MIG manager says {state}")
    if spec.mode is not ClaimMode.MIG and found.sharing is NodeSharing.MIG:
        raise ClaimRefused(f"it has MIG slices of the site's own; first label it {MIG_CONFIG_LABEL}={MIG_OFF}")
    if spec.mode is ClaimMode.MIG:
        if GpuUnit.SHARE in found.units.values():
            raise ClaimRefused(
                f"the site's own configuration shares its cards; first label it {PLUGIN_CONFIG_LABEL} with an entry "
                "that has no sharing block"
            )
        if labels.get(MIG_CAPABLE_LABEL) != "true":
            raise ClaimRefused("its GPUs cannot do MIG")
        if (MIG_CONFIG_LABEL in labels or found.sharing is NodeSharing.MIG) and not (
            state and labels.get(MIG_CONFIG_LABEL)
        ):
            raise ClaimRefused("no MIG manager has reported on it, so what it has now could not be restored")
    if (cards := cards_of(node, found)) is None:
        raise ClaimRefused("its labels do not say how many cards it has")
    if found.sharing is NodeSharing.PHYSICAL and offered != {GPU_RESOURCE: cards}:
        raise ClaimRefused(f"it has {count(cards, 'card')} and advertises {sum(offered.values())}")
    return cards


def _plan_replicas(spec: GpuClaimSpec, in_use: str, cards: int) -> tuple[Geometry, str]:
    """The geometry and the device plugin's entry for time-slicing, MPS or whole cards.

    The entry keeps the node's other settings. Its name includes a hash, because the plugin notices only a change of
    name.
    """
    try:
        entry = yaml.safe_load(in_use) or {}
        entry = {"version": "v1", **{key: value for key, value in entry.items() if key != "sharing"}}
    except (yaml.YAMLError, AttributeError):
        raise ClaimRefused("the device plugin's entry that it uses now is not a YAML mapping") from None
    replicas = 1 if spec.mode is ClaimMode.WHOLE else spec.replicas or 1
    resources = {"resources": [{"name": GPU_RESOURCE, "replicas": replicas}]}
    # With one replica the plugin would not start, so off means no block at all.
    if spec.mode is ClaimMode.TIME_SLICING:
        entry["sharing"] = {"timeSlicing": {"failRequestsGreaterThanOne": True, **resources}}
    elif spec.mode is ClaimMode.MPS:
        entry["sharing"] = {"mps": resources}
    text = yaml.safe_dump(entry, sort_keys=False)
    strategy = _STRATEGIES[spec.mode]
    stem = "whole" if spec.mode is ClaimMode.WHOLE else f"{strategy}-{replicas}"
    return Geometry(
        _config_name(stem, text), {GPU_RESOURCE: cards * replicas}, {SHARING_STRATEGY_LABEL: strategy}
    ), text


def _plan_mig(spec: GpuClaimSpec, node: Node, found: GpuHardware, cards: int) -> tuple[Geometry, str, SlicesByCard]:
    """The geometry, the mig-parted entry and the slices of each card for a MIG claim."""
    if found.model == MIXED.model:
        raise ClaimRefused("its cards are of several models, and its labels do not say which is which")
    if (family := family_of(found.model)) is None:
        raise ClaimRefused(f"the MIG profiles of {found.model or 'its GPUs'} are not known")
    strategy = node.metadata.labels.get(MIG_STRATEGY_LABEL, "none")
    marks = {}
    layout = (
        _layout_for_request(spec.need, family, cards, strategy == "single")
        if spec.need
        else _explicit_layout(spec, cards)
    )
    totals: Counter[str] = Counter()
    for card, slices in enumerate(layout):
        try:
            totals.update(profile.resource for _, profile in family.place(slices))
        except MigLayoutError as error:
            raise MigLayoutError(f"card {card}: {error}") from None
    totals[GPU_RESOURCE] = sum(not slices for slices in layout)

    if strategy == "single" and not any(layout):
        marks = {PRODUCT_LABEL: found.model}
    elif strategy == "single":
        profiles = {name for slices in layout for name in slices}
        if totals[GPU_RESOURCE] or len(profiles) > 1 or family.profiles[min(profiles)].media:
            raise MigLayoutError("its MIG strategy is single, so every card must have slices of one plain profile")
        totals = Counter({GPU_RESOURCE: totals.total()})
        marks = {PRODUCT_LABEL: f"{found.model}-MIG-{min(profiles)}"}
    elif strategy != "mixed":
        raise ClaimRefused("its device plugin would advertise no slice; set its MIG strategy to mixed")

    groups: list[dict[str, Any]] = []
    for slices in {str(each): each for each in layout}.values():
        devices = [card for card, each in enumerate(layout) if each == slices]
        groups.append({"devices": devices, "mig-enabled": bool(slices), **({"mig-devices": slices} if slices else {})})
    text = yaml.safe_dump(groups, sort_keys=False, default_flow_style=None)
    return Geometry(_config_name("mig", text), dict(sorted((+totals).items())), marks), text, layout


def _layout_for_request(need: SliceRequest, family: MigFamily, cards: int, every_card: bool) -> SlicesByCard:
    """Fill as few cards as will do with the smallest profile that is large enough, or all of them if `every_card`."""
    try:
        memory = amount("memory", need.memory)
    except (ValueError, ArithmeticError):
        memory = 0
    if memory < MIB:  # a bare 18 would be bytes
        raise MigLayoutError(f"{need.memory} is not an amount of memory, such as 18Gi")
    if (profile := family.smallest(memory)) is None:
        most = max(each.memory for each in family.profiles.values())
        raise MigLayoutError(f"no slice holds {need.memory}; the largest has {most // MIB:,} MiB")
    used = -(-need.count // profile.most)
    if not 1 <= used <= cards:
        raise MigLayoutError(f"it holds 1 to {cards * profile.most} slices of {profile.name}, not {need.count}")
    return [{profile.name: profile.most} if card < used or every_card else {} for card in range(cards)]


def _explicit_layout(spec: GpuClaimSpec, cards: int) -> SlicesByCard:
    named: dict[int, dict[str, int]] = {}
    for group in spec.layout:
        for card in group.cards or range(cards):
            if not 0 <= card < cards:
                raise MigLayoutError(f"there is no card {card}; its cards are 0 to {cards - 1}")
            if card in named:
                raise MigLayoutError(f"card {card} is laid out twice")
            named[card] = {name: number for name, number in sorted(group.slices.items()) if number}
    return [named.get(card, {}) for card in range(cards)]


def _config_name(stem: str, text: str) -> str:
    return f"{names.OUR_CONFIGS}{stem}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
