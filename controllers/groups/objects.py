"""Structs for the sources of groups: batch Jobs, PodGroups and priority classes."""

from controllers.kube.objects import Condition, KubeObject, KubeStruct
from controllers.kube.pods import PodTemplateSpec
from controllers.kube.resources import Resource


class BatchSpec(KubeStruct, frozen=True):
    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None
    active_deadline_seconds: int | None = None
    template: PodTemplateSpec = PodTemplateSpec()


class BatchStatus(KubeStruct, frozen=True):
    start_time: str | None = None
    succeeded: int = 0
    failed_indexes: str = ""  # such as "1,3-5"
    conditions: tuple[Condition, ...] = ()


class BatchJob(KubeObject, frozen=True):
    spec: BatchSpec = BatchSpec()
    status: BatchStatus = BatchStatus()


class GangPolicy(KubeStruct, frozen=True):
    min_count: int = 1


class SchedulingPolicy(KubeStruct, frozen=True):
    gang: GangPolicy = GangPolicy()


class TopologyKey(KubeStruct, frozen=True):
    key: str = ""


class SchedulingConstraints(KubeStruct, frozen=True):
    topology: tuple[TopologyKey, ...] = ()


class PodGroupSpec(KubeStruct, frozen=True):
    """The PodGroup specs of Coscheduling, Volcano, KAI and Kubernetes in one struct. No field means two things."""

    min_member: int = 0
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    queue: str = ""
    priority_class_name: str = ""


class Definition(KubeObject, frozen=True):
    """Something that pods name: a PodGroup, which has a spec, or a priority class, which has a value."""

    spec: PodGroupSpec = PodGroupSpec()
    value: int = 0


BATCH_JOBS = Resource("batch/v1", "jobs", "Job", BatchJob)
