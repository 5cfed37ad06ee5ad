"""A node's GPUs as NVIDIA's DRA driver lists them in ResourceSlices.

One card may be listed several times: whole, as a vfio device for a VM, and as MIG slices.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from controllers.kube.quantity import amount
from controllers.nodes.inventory.dra import Device, DeviceCapacity, DeviceClass, ResourceClaim, ResourceSlice
from controllers.nvidia.hardware import GpuUnit
from controllers.nvidia.names import DRA_DRIVER
from controllers.nvidia.products import MIXED, is_vgpu_product

DRA_RESOURCE_PREFIX = f"{DRA_DRIVER}/"  # of the names under which devices appear among a node's resources
UNLISTED_RESOURCE = f"{DRA_RESOURCE_PREFIX}unlisted"  # allocated, and in no ResourceSlice, as while the driver restarts
_VIRTUAL_BRANDS = ("Grid", "NvidiaVApps", "NvidiaVPC", "NvidiaVCS", "NvidiaVWS", "NvidiaCloudGaming")

DeviceKey = tuple[str, str]  # a pool and a device
Counters = Counter[tuple[str, str, str]]  # by pool, set and name


@dataclass(frozen=True, eq=False)
class DraGpu:
    """One device of a ResourceSlice, with the physical card that it is on."""

    key: DeviceKey
    device: Device
    card: str
    unit: GpuUnit
    memory: int
    usable: bool  # its pool is complete, and no taint keeps claims from it
    needs: Counters

    @property
    def whole(self) -> bool:
        return self.unit is not GpuUnit.SLICE

    @property
    def profile(self) -> str:
        return self.device.text("profile").replace("+", ".")

    @property
    def resource(self) -> str:
        return DRA_RESOURCE_PREFIX + ("gpu" if self.whole else f"mig-{self.profile}")


class NodeDevices:
    """One node's DRA devices and the claims that hold them. `claims` is None if ResourceClaims cannot be read."""

    def __init__(
        self,
        slices: Iterable[ResourceSlice],
        claims: Iterable[ResourceClaim] | None,
        classes: Sequence[DeviceClass] = (),
    ) -> None:
        self.classes = sorted(classes, key=lambda each: each.name)
        self.known = claims is not None
        self.complete = True
        self.gpus: list[DraGpu] = []
        self._counters: Counters = Counter()
        pools: dict[str, list[ResourceSlice]] = {}
        for each in sorted(slices, key=lambda each: each.name):
            pools.setdefault(each.spec.pool.name, []).append(each)
        for name, listed in pools.items():
            self._read_pool(name, listed)
        self.gpus = _match_vfio_to_cards(self.gpus)
        self.gpus.sort(key=lambda gpu: (gpu.whole, gpu.device.text("type") == "vfio", gpu.memory))
        self.by_key = {gpu.key: gpu for gpu in reversed(self.gpus)}
        self.claims: dict[DeviceKey, list[ResourceClaim]] = {}
        for claim in sorted(claims or (), key=lambda each: each.key):
            for result in claim.held:
                self.claims.setdefault((result.pool, result.device), []).append(claim)
        self.taken = [self.by_key[key] for key in self.claims if key in self.by_key]

    def _read_pool(self, name: str, listed: list[ResourceSlice]) -> None:
        newest = max(each.spec.pool.generation for each in listed)
        current = [each.spec for each in listed if each.spec.pool.generation == newest]
        complete = len(current) == current[0].pool.resource_slice_count
        self.complete &= complete
        for spec in current:
            for shared in spec.shared_counters:
                self._counters.update(_counters(name, shared.name, shared.counters))
            self.gpus += [_gpu(name, device, complete) for device in spec.devices]

    @property
    def cards(self) -> int | None:
        """The number of physical cards. None if a pool is incomplete or the devices are vGPUs."""
        virtual = any(gpu.unit is GpuUnit.VGPU for gpu in self.gpus)
        return len({gpu.card for gpu in self.gpus}) if self.gpus and self.complete and not virtual else None

    @property
    def model(self) -> str:
        """The model, spelt as GPU Feature Discovery would. A vfio device has another name for the same card."""
        named = [gpu for gpu in self.gpus if gpu.device.text("type") != "vfio"] or self.gpus
        models = {"-".join(gpu.device.text("productName").split()) for gpu in named} - {""}
        return MIXED.model if len(models) > 1 else min(models, default="")

    @property
    def memory(self) -> int:
        """The memory of the smallest card, in bytes."""
        return min((gpu.memory for gpu in self.gpus if gpu.whole and gpu.memory), default=0)

    @cached_property
    def counted(self) -> list[DraGpu]:
        """The devices that count each card once.

        A card counts as its allocated devices plus the smallest slices that still fit on it, or else as one whole
        device.
        """
        wholes_first = sorted(self.gpus, key=lambda gpu: (not gpu.usable, not gpu.whole))
        return [*self.taken, *self.together(wholes_first, self.taken)]

    def together(self, candidates: Iterable[DraGpu], beside: Sequence[DraGpu] = ()) -> list[DraGpu]:
        """The candidates, taken in order, that can all be allocated together with the devices in `beside`."""
        left = self._counters.copy()
        chosen = []
        on_card: dict[str, list[DraGpu]] = {}
        for gpu in beside:
            left.subtract(gpu.needs)
            on_card.setdefault(gpu.card, []).append(gpu)
        for gpu in candidates:
            others = on_card.setdefault(gpu.card, [])
            conflicts = any(gpu.whole or other.whole or other is gpu for other in others)
            # A counter that no slice lists belongs to the part of the pool that is missing.
            if not conflicts and all(left.get(name, units) >= units for name, units in gpu.needs.items()):
                left.subtract({name: units for name, units in gpu.needs.items() if name in left})
                others.append(gpu)
                chosen.append(gpu)
        return chosen


def _gpu(pool: str, device: Device, complete: bool) -> DraGpu:
    sliced = device.text("type") == "mig"
    virtual = device.text("brand") in _VIRTUAL_BRANDS or is_vgpu_product(device.text("productName"))
    needs: Counters = Counter()
    for each in device.consumes_counters:
        needs.update(_counters(pool, each.counter_set, each.counters))
    shared = device.consumes_counters[0].counter_set if device.consumes_counters else ""
    memory = device.capacity.get("memory") or device.capacity.get("addressableMemory") or DeviceCapacity()
    return DraGpu(
        (pool, device.name),
        device,
        device.text("parentUUID" if sliced else "uuid") or shared or f"{pool}/{device.name}",
        GpuUnit.SLICE if sliced else GpuUnit.VGPU if virtual else GpuUnit.CARD,
        amount("memory", memory.value),
        complete and not any(taint.effect in ("NoSchedule", "NoExecute") for taint in device.taints),
        needs,
    )


def _match_vfio_to_cards(gpus: list[DraGpu]) -> list[DraGpu]:
    """Put each vfio device on its card by PCI address, because the driver makes up a vfio device's UUID."""

    def bus(gpu: DraGpu) -> str:
        return (gpu.device.text("resource.kubernetes.io/pciBusID") or gpu.device.text("pcieBusID")).lower()

    cards = {bus(gpu): gpu.card for gpu in gpus if bus(gpu) and gpu.device.text("type") != "vfio"}
    return [
        replace(gpu, card=cards.get(bus(gpu), gpu.card)) if gpu.device.text("type") == "vfio" else gpu for gpu in gpus
    ]


def _counters(pool: str, group: str, counters: dict[str, DeviceCapacity]) -> dict[tuple[str, str, str], int]:
    return {(pool, group, name): amount("", each.value) for name, each in counters.items()}


def devices_by_node(
    slices: Iterable[ResourceSlice], claims: Iterable[ResourceClaim] | None, classes: Sequence[DeviceClass] = ()
) -> dict[str, NodeDevices]:
    """Group a cluster's ResourceSlices and ResourceClaims by the node that they are on."""
    listed: dict[str, tuple[list[ResourceSlice], list[ResourceClaim]]] = {}
    for each in slices:
        listed.setdefault(each.node, ([], []))[0].append(each)
    for claim in claims or ():
        listed.setdefault(claim.node, ([], []))[1].append(claim)
    return {
        node: NodeDevices(own, None if claims is None else held, classes)
        for node, (own, held) in listed.items()
        if node
    }
