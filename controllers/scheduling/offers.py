"""Works out which kinds of GPU a node offers (whole, shared, MIG or DRA), and under which resource names."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from controllers.api.gpujob import GpuSharing
from controllers.kube.objects import Pod
from controllers.kube.quantity import Amounts
from controllers.kube.requests import pod_request
from controllers.nodes.inventory.devices import DRA_RESOURCE_PREFIX, DraGpu, NodeDevices
from controllers.nodes.inventory.fractions import exact_card_fraction
from controllers.nodes.inventory.selectors import selects
from controllers.nodes.inventory.usage import NodeUsage
from controllers.nvidia.hardware import GpuUnit, profile_on
from controllers.nvidia.mig_profiles import FAMILIES, MIB, family_of
from controllers.nvidia.names import GPU_RESOURCE, MIG_PREFIX, SHARED_SUFFIX
from controllers.scheduling.core.model import DEVICE, GpuOffer
from controllers.util.cards import GpuCount


@dataclass(frozen=True)
class DeviceGroup:
    """A node's DRA devices that a DeviceClass selects. Classes that select the same devices share one group."""

    resource: str
    classes: dict[str, bool]  # each with whether its selectors could be evaluated
    gpus: tuple[DraGpu, ...]

    @property
    def units(self) -> set[GpuUnit]:
        return {gpu.unit for gpu in self.gpus}


def device_groups(usage: NodeUsage) -> list[DeviceGroup]:
    """A node's DRA devices by class. There are none beside a device plugin, since both could hand out one card."""
    devices = usage.devices
    if devices is None or usage.has_plugin:
        return []
    selecting: dict[tuple[DraGpu, ...], dict[str, bool]] = {}
    for each in devices.classes:
        verdicts = {gpu: selects(each, gpu.device) for gpu in devices.gpus if gpu.usable}
        if gpus := tuple(gpu for gpu, verdict in verdicts.items() if verdict is not False):
            selecting.setdefault(gpus, {})[each.name] = None not in verdicts.values()
    extended = next((each.name for each in devices.classes if each.spec.extended_resource_name == GPU_RESOURCE), "")
    return [
        DeviceGroup(
            GPU_RESOURCE if extended in classes else f"{DRA_RESOURCE_PREFIX}class/{min(classes)}", classes, gpus
        )
        for gpus, classes in selecting.items()
    ]


def device_counts(devices: NodeDevices, groups: list[DeviceGroup]) -> tuple[Amounts, Amounts]:
    """How many devices each group has, and how many of them are free."""
    return (
        {each.resource: len(devices.together(each.gpus)) for each in groups},
        {each.resource: len(devices.together(each.gpus, devices.taken)) * devices.known for each in groups},
    )


def devices_held(usage: NodeUsage, pod: Pod) -> list[DraGpu]:
    """The devices that come free when the pod goes."""
    if usage.devices is None:
        return []
    claims = usage.devices.claims
    return [
        gpu
        for gpu in usage.devices.taken
        if {each.uid for claim in claims[gpu.key] for each in claim.status.reserved_for} == {pod.metadata.uid}
    ]


def held_by(usage: NodeUsage, pod: Pod) -> Amounts:
    """The room that comes free when the pod goes."""
    held = {**pod_request(pod.spec), "pods": 1}
    if pod.spec.resource_claims:
        devices = devices_held(usage, pod)
        held |= Counter(group.resource for group in device_groups(usage) for gpu in devices if gpu in group.gpus)
    return held


def offers_of(usage: NodeUsage, groups: list[DeviceGroup]) -> tuple[GpuOffer, ...]:
    return (*_of_plugin(usage), *_of_device_groups(groups))


def card_fractions(usage: NodeUsage, groups: list[DeviceGroup]) -> dict[str, GpuCount]:
    """The part of a card in one unit of each GPU resource. Of a group of devices, the largest counts."""
    fractions = {name: exact_card_fraction(usage, name) for name in usage.hardware.units}
    for group in groups:
        fractions[group.resource] = max(
            exact_card_fraction(usage, name) for name in {gpu.resource for gpu in group.gpus}
        )
    return fractions


def _of_plugin(usage: NodeUsage) -> Iterator[GpuOffer]:
    offered = {name: unit for name, unit in usage.hardware.units.items() if usage.allocatable.get(name)}
    # The plugin could give out the very card that a claim has.
    claimed = usage.devices and (usage.devices.claims or not usage.devices.known)
    if offered.get(GPU_RESOURCE) is GpuUnit.CARD and not claimed:
        yield GpuOffer(GpuSharing.EXCLUSIVE, GPU_RESOURCE)
    if shares := next(
        (name for name in (GPU_RESOURCE + SHARED_SUFFIX, GPU_RESOURCE) if offered.get(name) is GpuUnit.SHARE), ""
    ):
        yield GpuOffer(GpuSharing.SHARE, shares)
    labels = usage.node.metadata.labels
    for name, unit in offered.items():
        if unit is GpuUnit.SLICE and not claimed and not name.startswith(DRA_RESOURCE_PREFIX):
            profile = profile_on(usage.node, name).replace("+", ".")
            yield GpuOffer(GpuSharing.SLICE, name, profile, _slice_memory(name, profile, labels, usage.hardware.model))


def _of_device_groups(groups: list[DeviceGroup]) -> Iterator[GpuOffer]:
    for group in groups:
        for name, certain in group.classes.items():
            yield GpuOffer(DEVICE, group.resource, name, certain=certain, sliced=group.units == {GpuUnit.SLICE})
        if group.resource == GPU_RESOURCE and group.units == {GpuUnit.CARD}:
            yield GpuOffer(GpuSharing.EXCLUSIVE, GPU_RESOURCE)


def _slice_memory(resource: str, profile: str, labels: Mapping[str, str], model: str) -> int:
    """The bytes of a MIG slice. For an unknown model, it is the least that this profile has on any model."""
    if (label := labels.get(f"{resource}.memory", "")).isdecimal() and int(label):
        return int(label) * (1 if int(label) >= 2**28 else MIB)  # some releases of GPU Feature Discovery wrote bytes
    families = [family] if (family := family_of(model)) else FAMILIES.values()
    profiles = (each for family in families for each in family.profiles.values())
    return min((each.memory for each in profiles if each.resource == MIG_PREFIX + profile), default=0)


def divided_cards(usage: NodeUsage) -> tuple[int, tuple[str, ...]]:
    """How many of its cards the device plugin offers in parts, and as which resources."""
    units = usage.hardware.units
    offered = usage.allocatable
    parts = tuple(name for name, unit in units.items() if unit in (GpuUnit.SHARE, GpuUnit.SLICE) and offered.get(name))
    if not parts or not usage.has_plugin:
        return 0, ()
    whole = offered.get(GPU_RESOURCE, 0) * (units.get(GPU_RESOURCE) is GpuUnit.CARD)
    return max(0, (usage.hardware.cards or 0) - whole), parts
