"""GpuReservation: GPUs that are a queue's between two times."""

from enum import StrEnum
from typing import Annotated, ClassVar

from controllers.api import names
from controllers.api.field_types import (
    LABEL_VALUE_LENGTH,
    GpuModel,
    GpuQuota,
    LabelKey,
    Labels,
    ObservedGeneration,
    QueueName,
)
from controllers.api.gpuqueue import TaintKey
from controllers.api.schema import MESSAGE, PHASE, Column, Crd, Field, Rule
from controllers.api.zoned_time import ZonedTime, is_zoned
from controllers.kube.objects import KubeObject, KubeStruct, Node
from controllers.kube.resources import Resource

RESERVED_FOR = f"{names.GROUP}/reserved-for"  # an annotation of a node: the reservations that hold it, with commas


class ReservationPhase(StrEnum):
    PENDING = "Pending"  # the scheduler has not looked at it yet
    SCHEDULED = "Scheduled"
    ACTIVE = "Active"
    ENDED = "Ended"
    REFUSED = "Refused"


class ReservationSpec(KubeStruct, frozen=True):
    queue: Annotated[QueueName, Field("The GpuQueue that the GPUs are for.", required=True, min_length=1)] = ""
    gpus: Annotated[GpuQuota, Field("How many whole GPUs.", required=True, minimum=1)] = 0
    start: Annotated[ZonedTime, Field("When they become the queue's, in RFC 3339 with a zone.", required=True)] = ""
    end: Annotated[ZonedTime, Field("When they stop being the queue's. Its jobs run on.", required=True)] = ""
    gpu_model: GpuModel = ""
    domain_label: Annotated[
        LabelKey, Field("All the GPUs lie in one domain of this node label, such as one rack.", unset="anywhere")
    ] = ""
    node_selector: Annotated[Labels, Field("The labels that its nodes must have.", unset="any node")] = {}
    tolerated_taints: Annotated[
        tuple[TaintKey, ...],
        Field("The keys of the taints that its nodes may have, besides nvidia.com/gpu.", unset="none", max_items=64),
    ] = ()

    rules: ClassVar = (
        Rule(
            f"!{is_zoned('self.start')} || !{is_zoned('self.end')} || timestamp(self.end) > timestamp(self.start)",
            "must be after the start",
            ".end",
        ),
    )


class ReservationStatus(KubeStruct, frozen=True):
    phase: Annotated[ReservationPhase, Field("Where the reservation stands.")] = ReservationPhase.PENDING
    message: Annotated[str, Field("What it holds, or why it holds nothing, as a sentence.")] = ""
    observed_generation: ObservedGeneration = 0
    granted: Annotated[
        ReservationSpec | None,
        Field(
            "The spec that is in force. After an edit that cannot be honoured, it is the last one that could.",
            schemaless=True,
        ),
    ] = None
    nodes: Annotated[dict[str, int], Field("How many GPUs it holds on each node.")] = {}
    short: Annotated[int, Field("How many GPUs it has lost, and found no replacement for yet.")] = 0
    conflict: Annotated[str, Field("Why the spec cannot be honoured. It is empty if the spec is in force.")] = ""


class GpuReservation(KubeObject, frozen=True):
    """GPUs that are a queue's between two times. Whatever the queue does not use of them is lent to others."""

    spec: Annotated[ReservationSpec, Field(required=True)] = ReservationSpec()
    status: ReservationStatus = ReservationStatus()

    crd: ClassVar = Crd(
        "Cluster",
        short_names=("gres",),
        columns=(
            Column("Queue", ".spec.queue"),
            Column("GPUs", ".spec.gpus", "integer"),
            Column("Start", ".spec.start"),
            Column("End", ".spec.end"),
            PHASE,
            MESSAGE,
        ),
        max_name_length=LABEL_VALUE_LENGTH,
    )

    @property
    def holds(self) -> bool:
        """Whether it has been granted, and has not ended."""
        return self.status.phase in (ReservationPhase.SCHEDULED, ReservationPhase.ACTIVE)


def reserved_for(node: Node | None) -> str:
    """The names of the reservations that hold GPUs of this node, with commas, or an empty string."""
    return node.metadata.annotations.get(RESERVED_FOR, "") if node else ""


GPU_RESERVATIONS = Resource(names.API_VERSION, "gpureservations", "GpuReservation", GpuReservation)
