"""The input and the result of a GpuGroup's decision, and what it says of pods that cannot be requeued."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from controllers.api.gpugroup import GpuGroup, GroupSpec
from controllers.api.workload import WorkloadStatus
from controllers.failures.readings import ReadLogs, no_logs
from controllers.groups import batch
from controllers.groups.derive import DesiredGroup
from controllers.groups.objects import BatchJob
from controllers.groups.owners.model import OwnerChain, SuspendableOwner
from controllers.jobs import status as transitions
from controllers.jobs.crashes import FaultBehind, no_fault
from controllers.jobs.status import AttemptEnd
from controllers.jobs.worker_pods import InRepair, LivenessOf, never
from controllers.kube.objects import Node, Pod
from controllers.kube.pods import FullPod

BARE = "bare pods cannot be requeued"
BARE_WARNING = f"{BARE}: if the gang is preempted or cannot start, they are deleted and nobody creates them again"


@dataclass(frozen=True)
class ObservedGroup:
    """What the reconciler knows of a group's source, pods and nodes."""

    job: BatchJob | None  # the source, if that is a Job which is still there and still labelled
    waiting: Sequence[FullPod]  # behind our gate, in rank order
    released: Sequence[Pod]  # by this GpuGroup, or by an earlier one of its name
    wanted: DesiredGroup | None  # None if there is neither a Job nor a waiting pod
    liveness: LivenessOf
    in_repair: InRepair = never
    family: OwnerChain | None = None  # the owner of its pods, while it has any and that is of a kind that we know
    top: SuspendableOwner | None = None  # the owner that the group's spec names
    fault: FaultBehind = no_fault
    read_logs: ReadLogs = no_logs
    node: Callable[[str], Node | None] = lambda _: None

    @property
    def owner_outcome(self) -> AttemptEnd | None:
        """How the pods' owner has ended, if it has. A JobSet says so a moment before its TrainJob does."""
        if self.top is None:
            return None
        return (self.family.direct.outcome if self.family else None) or self.top.outcome


@dataclass(frozen=True)
class GroupPlan:
    """The writes of one reconcile."""

    spec: GroupSpec | None = None  # to create the group with, or to change it to
    status: WorkloadStatus | None = None
    delete_group: bool = False
    job_patch: batch.Patch | None = None
    owner_patch: batch.Patch | None = None  # for `ObservedGroup.top`
    release: dict[int, FullPod] = field(default_factory=dict)
    surplus: Sequence[FullPod] = ()
    delete: Sequence[Pod] = ()
    refusal: str = ""  # why the Job is left alone
    wake_at: Sequence[float] = ()

    @property
    def touches_source(self) -> bool:
        return bool(self.job_patch or self.owner_patch or self.release or self.surplus or self.delete)


def with_requeueable_condition(group: GpuGroup, now: float) -> WorkloadStatus:
    """The status with the Requeueable condition brought up to date."""
    status = group.status
    if group.spec.requeueable:
        return replace(status, conditions=tuple(each for each in status.conditions if each.type != "Requeueable"))
    return transitions.with_condition(status, "Requeueable", False, "BarePods", BARE_WARNING, now)
