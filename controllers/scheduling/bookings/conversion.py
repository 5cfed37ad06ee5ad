"""Converts GpuReservations into the scheduler's bookings."""

from collections.abc import Iterable, Mapping

from controllers.api.gpureservation import GpuReservation, ReservationSpec
from controllers.kube.objects import Toleration
from controllers.nvidia.names import GPU_RESOURCE, GPU_TAINT
from controllers.scheduling.core.model import Gang, NodeRequirements
from controllers.scheduling.core.planned import Booking
from controllers.scheduling.gpu_unit import new_pod_set
from controllers.util.times import parse_time


def booking_of(name: str, spec: ReservationSpec, nodes: Mapping[str, int]) -> Booking:
    """Raises ValueError for a time that cannot be read."""
    requirements = NodeRequirements(tuple(sorted(spec.node_selector.items())), model=spec.gpu_model)
    tolerations = tuple(Toleration(key, "Exists") for key in (GPU_TAINT, *spec.tolerated_taints))
    probe = Gang(
        (new_pod_set(1, {GPU_RESOURCE: 1}, requirements, tolerations),), spec.domain_label, bool(spec.domain_label)
    )
    start, end = (parse_time(each).timestamp() for each in (spec.start, spec.end))
    return Booking(name, spec.queue, spec.gpus, start, end, nodes, probe)


def bookings_of(reservations: Iterable[GpuReservation]) -> tuple[Booking, ...]:
    """What these reservations have been granted, by name."""
    return tuple(
        booking_of(each.name, each.status.granted, each.status.nodes)
        for each in sorted(reservations, key=lambda each: each.name)
        if each.holds and each.status.granted and not each.metadata.deletion_timestamp
    )
