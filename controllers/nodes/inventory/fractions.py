"""How much of a card a share, a MIG slice or a vGPU is, for the figures that must add them to whole cards."""

import re
from fractions import Fraction

from controllers.kube.objects import Pod
from controllers.nodes.inventory.usage import NodeUsage
from controllers.nvidia.hardware import GpuUnit, profile_on
from controllers.nvidia.mig_profiles import family_of
from controllers.nvidia.names import GPU_RESOURCE, PRODUCT_LABEL, SHARED_SUFFIX
from controllers.nvidia.products import product_of
from controllers.util.cards import GpuCount, Holding

DEFAULT_COMPUTE_SLICES = 7
_COMPUTE = re.compile(r"([1-7])[cg]\.")  # as in 3g.40gb, or 1c.3g.40gb for one of its compute instances
# A board, the compute slices if MIG backs it, and its gigabytes: A10-12Q, or A100D-3-40C.
_VGPU = re.compile(r"([A-Z]+\d+[A-Z]*)(?:-([1-7]))?-([1-9]\d*)[ABCQ](?:-SHARED)?$")
_BOARDS = {"A100D": "A100-80GB", "H100XM": "H100-80GB"}  # a plain name stands for the model's smallest size


def card_fraction(usage: NodeUsage, resource: str) -> float:
    return float(exact_card_fraction(usage, resource))


def cards_held(usage: NodeUsage, pod: Pod) -> Holding:
    """The cards that a pod holds on this node."""
    held = [
        (each.units, exact_card_fraction(usage, each.resource)) for each in usage.holders if each.pod.key == pod.key
    ]
    whole = sum(units for units, part in held if part == 1)
    return Holding(whole + sum(units * part for units, part in held if part != 1), whole)


def exact_card_fraction(usage: NodeUsage, resource: str) -> GpuCount:
    labels = usage.node.metadata.labels
    device = resource.removesuffix(SHARED_SUFFIX)
    if compute := _COMPUTE.match(profile_on(usage.node, resource)):
        part = _by_compute(int(compute[1]), usage.hardware.model)
    else:
        part = _of_vgpu(labels.get(PRODUCT_LABEL, "") if device == GPU_RESOURCE else device)
    if usage.unit(resource) is not GpuUnit.SHARE:
        return part
    replicas = labels.get(f"{device}.replicas", "")
    if replicas.isdecimal() and int(replicas) > 1:
        return Fraction(part, int(replicas))
    cards = usage.hardware.cards
    shares = usage.capacity.get(resource)
    return min(part, Fraction(cards, shares)) if cards and shares else part


def _of_vgpu(device: str) -> GpuCount:
    """Any other device counts as a whole card, and so does a vGPU of a board whose memory we do not know."""
    if not (vgpu := _VGPU.search(device)):
        return 1
    board, slices, gigabytes = _BOARDS.get(vgpu[1], vgpu[1]), vgpu[2], int(vgpu[3])
    if slices:
        return _by_compute(int(slices), board)
    whole = product_of({PRODUCT_LABEL: board}).memory
    return min(Fraction(1), Fraction(gigabytes * 10**9, whole)) if whole else 1


def _by_compute(slices: int, model: str) -> GpuCount:
    family = family_of(model)
    return Fraction(slices, family.compute if family else DEFAULT_COMPUTE_SLICES)
