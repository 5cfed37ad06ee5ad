"""Works out which GPUs each pod holds, and which of them it leaves idle. It is pure: the time is an argument."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from controllers.kube.objects import Pod
from controllers.nodes.inventory.usage import GpuHolder, NodeUsage
from controllers.nvidia.hardware import GpuUnit
from controllers.nvidia.readings import GpuReading, devices

_UNITS = frozenset(GpuUnit)
_UNSHARED = (GpuUnit.CARD, GpuUnit.SLICE, GpuUnit.VGPU)


@dataclass(frozen=True)
class PodDevices:
    """The devices that one pod holds, as far as they can be told."""

    holder: GpuHolder
    unit: GpuUnit
    devices: list[GpuReading]
    exact: bool  # otherwise the pod has only some of these, and nothing says which


class IdlePeriod(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """An unbroken run of readings under the idle threshold."""

    since: float
    total: float = 0
    readings: int = 0


IdlePeriods = dict[str, IdlePeriod]  # by pod UID and device


@dataclass(frozen=True)
class IdleAllocation:
    """GPUs that a pod has held without using them for long enough to be reported."""

    holder: GpuHolder
    devices: list[str]  # empty if it is not known which
    unit: GpuUnit
    units: int
    since: float
    percent: float  # the mean since then


class Pulse(NamedTuple):
    """A card's sign of life. The power and the heat of a card never stand still for long, unless its exporter hangs."""

    values: object
    since: float  # from when they have kept changing
    at: float  # when they last changed


Pulses = dict[int, Pulse]  # by card


class Span(NamedTuple):
    since: float
    until: float


@dataclass(frozen=True)
class GpuActivity:
    """What is certain about the GPUs of a pod or a job, and so can be acted on. By default, nothing is."""

    held: int = 0
    used: int = 0  # in the latest reading
    idle: Span | None = None  # in which each of them was seen idle, in live readings of its own, with no gap


def pod_devices(readings: Sequence[GpuReading], usage: NodeUsage) -> list[PodDevices]:
    """Match a node's readings to the pods that hold its GPUs.

    Kubernetes says how many GPUs a pod holds, and the source may say which. A pod name in a reading that belongs to no
    holder is out of date, and is ignored.
    """
    named: dict[str, list[GpuReading]] = {holder.pod.key: [] for holder in usage.holders}
    unnamed = []
    for device in devices(readings):
        pods = [pod for pod in device.pods if pod in named]
        for pod in pods:
            named[pod].append(device)
        if not pods:
            unnamed.append(device)
    complete = _fully_reported(readings, usage)
    found = []
    # A ResourceClaim with no pod yet stands in for one, with no UID.
    for holder in {holder.pod.key: holder for holder in usage.holders if holder.pod.metadata.uid}.values():
        unit = usage.unit(holder.resource)
        whole = unit in complete
        candidates = [each for each in unnamed if _may_be(each, unit)]
        if own := named[holder.pod.key]:
            # The agent names a pod only on the devices where it has a process.
            if whole and unit is not GpuUnit.SHARE and len(own) + len(candidates) == holder.units:
                own = own + candidates
            found.append(PodDevices(holder, unit, own, exact=True))
        elif not whole or not holder.units:
            continue
        elif unit is GpuUnit.SHARE:
            # An exporter may name only one of the pods on a card, so a share can be on any.
            every = devices(readings)
            found.append(PodDevices(holder, unit, every, exact=len(every) == 1))
        elif len(candidates) >= holder.units:
            found.append(PodDevices(holder, unit, candidates, exact=len(candidates) == holder.units))
    return found


def _fully_reported(readings: Sequence[GpuReading], usage: NodeUsage) -> frozenset[GpuUnit]:
    """The units for which the source reports every device. A device that it leaves out may be the busy one."""
    offered: Counter[GpuUnit] = Counter()
    for resource, unit in usage.hardware.units.items():
        offered[unit] += usage.capacity.get(resource, 0)
    cards = sum(each.instance is None for each in readings)
    if cards < max(usage.hardware.cards or 0, offered[GpuUnit.CARD], offered[GpuUnit.VGPU]):
        return frozenset()
    return _UNITS - {GpuUnit.SLICE} if len(readings) - cards < offered[GpuUnit.SLICE] else _UNITS


def _may_be(device: GpuReading, unit: GpuUnit) -> bool:
    return unit is not (GpuUnit.SLICE if device.instance is None else GpuUnit.CARD)


def idle_periods(
    held: Sequence[PodDevices], before: Mapping[str, IdlePeriod], now: float, percent: float
) -> IdlePeriods:
    """Extend the idle periods by one round. A period ends at a missing reading, or one at or above `percent`."""
    after = {}
    for holding in held:
        for key, busy in _utilisations(holding).items():
            if busy is not None and busy < percent:
                period = before.get(key) or IdlePeriod(now)
                after[key] = IdlePeriod(period.since, period.total + busy, period.readings + 1)
    return after


def idle_allocations(
    held: Sequence[PodDevices], running: Mapping[str, IdlePeriod], now: float, seconds_of: Callable[[Pod], float]
) -> list[IdleAllocation]:
    """The allocations that have been idle for at least as long as `seconds_of` says for their pods."""
    found = []
    for holding in held if running else ():
        watched = _utilisations(holding)
        seconds = seconds_of(holding.holder.pod)
        long = {key: period for key in watched if (period := running.get(key)) and now - period.since >= seconds}
        if long and holding.holder.units:
            ids = [key.partition(" ")[2] for key in long] if holding.exact else []
            counted = holding.exact and (holding.unit is not GpuUnit.SHARE or len(long) < len(watched))
            units = min(len(long), holding.holder.units) if counted else holding.holder.units
            mean = sum(period.total / period.readings for period in long.values()) / len(long)
            since = max(period.since for period in long.values())
            found.append(IdleAllocation(holding.holder, ids, holding.unit, units, since, mean))
    return found


def idle_share(holding: PodDevices, percent: float) -> float | None:
    """The share of a pod's devices that are idle now, or None if none has a reading."""
    known = [busy for busy in _utilisations(holding).values() if busy is not None]
    return sum(busy < percent for busy in known) / len(known) if known else None


def pulses(readings: Sequence[GpuReading], before: Mapping[int, Pulse], now: float, frozen_seconds: float) -> Pulses:
    """Extend each card's pulse by one round. It starts again once its values have stood still for `frozen_seconds`."""
    after = {}
    for card in (each for each in readings if each.instance is None):
        values = (card.power, card.temperature)
        last = before.get(card.gpu)
        if last is None or now - last.at > frozen_seconds:
            after[card.gpu] = Pulse(values, now, now)
        else:
            after[card.gpu] = last if values == last.values else Pulse(values, last.since, now)
    return after


def is_live(idle: IdleAllocation, live: Mapping[int, Pulse]) -> bool:
    """Whether each card that the allocation has, or may have, has been seen to change since it was last in doubt."""
    cards = {int(device.partition("/")[0]) for device in idle.devices} or live.keys()
    return bool(cards) and all(card in live and live[card].at > live[card].since for card in cards)


def activity(
    pod: Pod,
    usage: NodeUsage,
    held: Sequence[PodDevices],
    periods: Mapping[str, IdlePeriod],
    live: Mapping[int, Pulse],
    percent: float,
) -> GpuActivity:
    """The pod's GPUs as the idle policy sees them. It asks for more proof than the idle list, which only informs."""
    uid = pod.metadata.uid
    units = sum(holder.units for holder in usage.holders if holder.pod.metadata.uid == uid)
    if not (holding := next((each for each in held if each.holder.pod.metadata.uid == uid), None)):
        return GpuActivity(units)
    utilisations = _utilisations(holding)
    busy = sum(each is not None and each >= percent for each in utilisations.values())
    found = GpuActivity(units, busy if holding.exact else busy * units)
    if not (_has_own_readings(holding, held) and len(holding.devices) == units and periods.keys() >= set(utilisations)):
        return found
    beats = [live[device.gpu] for device in holding.devices if device.gpu in live]
    if not beats or len(beats) < units:
        return found
    since = max(*(periods[key].since for key in utilisations), *(beat.since for beat in beats))
    return GpuActivity(units, 0, Span(since, min(beat.at for beat in beats)))


def combined(pods: Sequence[GpuActivity]) -> GpuActivity:
    """A gang is idle only while all of its pods are."""
    spans = [pod.idle for pod in pods if pod.idle]
    whole = spans and len(spans) == len(pods)
    idle = Span(max(span.since for span in spans), min(span.until for span in spans)) if whole else None
    return GpuActivity(sum(pod.held for pod in pods), sum(pod.used for pod in pods), idle)


def _has_own_readings(holding: PodDevices, held: Sequence[PodDevices]) -> bool:
    """Whether the readings describe this pod's devices and nobody else's. A card's reading is not a slice's."""
    others = {device.id for each in held if each.exact and each is not holding for device in each.devices}
    own = (_may_be(device, holding.unit) and device.id not in others for device in holding.devices)
    return holding.exact and holding.unit in _UNSHARED and all(own)


def _utilisations(holding: PodDevices) -> dict[str, float | None]:
    """The utilisation of each of a pod's devices. If they are not known, that of the busiest that it could have."""
    uid = holding.holder.pod.metadata.uid
    if holding.exact:
        return {f"{uid} {each.id}": each.utilisation for each in holding.devices}
    known = [each.utilisation for each in holding.devices if each.utilisation is not None]
    return {uid: max(known) if known and len(known) == len(holding.devices) else None}
