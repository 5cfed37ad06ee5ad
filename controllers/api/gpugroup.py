"""GpuGroup: our record of a gang whose pods somebody else creates. It queues and is admitted as a GpuJob is."""

import hashlib
from itertools import accumulate
from typing import Annotated, ClassVar

import msgspec

from controllers.api import names
from controllers.api.gpujob import GpuJob, job_key
from controllers.api.podsets import PodSet, without_labels
from controllers.api.schema import AGE, MESSAGE, PHASE, Column, Crd, Field
from controllers.api.workload import UNSET_QUEUE, QueuedObject, TopologyRequest, WorkloadStatus, queue_for
from controllers.kube.objects import KubeStruct, Pod
from controllers.kube.quantity import Amounts
from controllers.kube.resources import Resource
from controllers.nvidia.names import GPU_RESOURCE


class OwnerName(KubeStruct, frozen=True):
    kind: Annotated[str, Field("The owner's kind.")] = ""
    name: Annotated[str, Field("The owner's name.")] = ""


class PodSetRole(KubeStruct, frozen=True):
    """What one of a gang's sets is to the owner of its pods."""

    name: Annotated[str, Field("The owner's name for these pods, such as a replicated Job's.")] = ""
    later: Annotated[
        int, Field("How many of the set's last pods are created only when earlier ones are bound or ready.")
    ] = 0
    expendable: Annotated[bool, Field("The gang goes on without one of these pods.")] = False


class GroupSpec(KubeStruct, frozen=True):
    source: Annotated[str, Field("What the group stands for, such as `Job train` or `pod group train`.")] = ""
    source_uid: Annotated[str, Field("The UID of the Job or the lone pod. A pod group has none.")] = ""
    size: Annotated[
        int, Field("The size that the source declares. `sets` hold fewer pods once part of the work is done.")
    ] = 0
    sets: Annotated[
        tuple[Annotated[PodSet, Field(schemaless=True)], ...],
        Field("The sets of like pods. Ranks run through them in order."),
    ] = ()
    roles: Annotated[
        tuple[PodSetRole, ...], Field("One role for each set, if the gang is all of its owner's pods.")
    ] = ()
    owner: Annotated[OwnerName | None, Field("The object that is suspended to take the gang down.")] = None
    incomplete: Annotated[str, Field("Why it cannot be admitted yet, such as pods that have not been created.")] = ""
    requeueable: Annotated[bool, Field("False for bare pods, which nobody would create again.")] = True
    queue: Annotated[str, Field("The GpuQueue that it waits in.", unset=UNSET_QUEUE)] = ""
    priority: Annotated[int, Field("Higher starts first, and may preempt.")] = 0
    topology: Annotated[TopologyRequest | None, Field("How close together the pods must run.")] = None
    gradient_bytes: Annotated[int, Field("As in a GpuJob. No source sets it.")] = 0
    checkpoint_grace_seconds: Annotated[int, Field("The longest termination grace period of its pods.")] = 30
    active_deadline_seconds: Annotated[int | None, Field("The source's own time limit, for each attempt.")] = None
    max_restarts: Annotated[int, Field("As in a GpuJob. It is 0, since the pods' owner replaces those that fail.")] = 0
    called: Annotated[str, Field("The name of the Job, pod or pod group that `source` speaks of.")] = ""

    @property
    def workers(self) -> int:
        return sum(each.count for each in self.sets)

    @property
    def source_name(self) -> str:
        """The name of the Job, pod or pod group. An earlier release stored that only as the last word of `source`."""
        return self.called or self.source.rpartition(" ")[2]

    @property
    def largest_request(self) -> Amounts:
        """The request of the pods with the most GPUs."""
        return max((each.request for each in self.sets), key=lambda request: request.get(GPU_RESOURCE, 0), default={})

    def fingerprint(self) -> str:
        """A hash of the spec that changes when the group needs a new placement."""
        placed = (without_labels(self.sets), self.topology)
        return hashlib.sha256(msgspec.json.encode(placed, order="sorted")).hexdigest()[:16]

    def set_of_each_rank(self) -> list[int]:
        return [number for number, each in enumerate(self.sets) for _ in range(each.count)]

    def later_ranks(self) -> frozenset[int]:
        ends = accumulate(each.count for each in self.sets)
        return frozenset(
            rank for role, end in zip(self.roles, ends, strict=False) for rank in range(end - role.later, end)
        )

    def role_of_each_rank(self) -> list[PodSetRole]:
        return [self.roles[number] if self.roles else PodSetRole() for number in self.set_of_each_rank()]


class GpuGroup(QueuedObject, frozen=True):
    """gpucloud's record of a batch Job or a group of gated pods. Only gpucloud writes it."""

    spec: Annotated[
        GroupSpec,
        Field(
            "The API server does not check these fields, since only gpucloud writes them.",
            required=True,
            schemaless=True,
        ),
    ] = msgspec.field(default_factory=GroupSpec)
    status: Annotated[WorkloadStatus, Field("The status has the fields of a GpuJob's status.", schemaless=True)] = (
        msgspec.field(default_factory=WorkloadStatus)
    )

    crd: ClassVar = Crd("Namespaced", columns=(Column("Source", ".spec.source"), PHASE, AGE, MESSAGE))

    @property
    def id(self) -> str:
        return f"{self.metadata.namespace}/{ID_PREFIX}{self.name}"

    @property
    def queue(self) -> str:
        return self.admitted_queue or queue_for(self.spec.queue, self.status.namespace_queue)

    @property
    def first_pods(self) -> int:
        """How many pods it has before any of them runs."""
        return self.spec.workers - sum(role.later for role in self.spec.roles)


ID_PREFIX = "group:"  # no GpuJob's name has a colon
GPU_GROUPS = Resource(names.API_VERSION, "gpugroups", "GpuGroup", GpuGroup)
Workload = GpuJob | GpuGroup


def group_id(pod: Pod) -> str:
    """The id of the group that has released this pod, or an empty string."""
    name = pod.metadata.annotations.get(names.GPU_GROUP)
    return f"{pod.metadata.namespace}/{ID_PREFIX}{name}" if name and names.GROUP_UID in pod.metadata.labels else ""


def workload_id(pod: Pod) -> str:
    """The id of the GpuJob or the group that the pod is part of, or an empty string."""
    return job_key(pod) or group_id(pod)


def is_requeueable(workload: Workload) -> bool:
    return isinstance(workload, GpuJob) or workload.spec.requeueable
