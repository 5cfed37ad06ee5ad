"""The fields that we read from the sources of groups. The pod cache leaves these out, to stay small."""

from controllers.kube.objects import Condition, KubeObject, Meta, NodeTerm, Pod, PodSpec, Shape, Toleration
from controllers.kube.resources import Resource


class NodeTerms(Shape, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class NodeAffinity(Shape, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeTerms = NodeTerms()


class Affinity(Shape, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()


class FullSpec(PodSpec, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    affinity: Affinity = Affinity()
    priority: int | None = None  # pods have it, templates do not
    priority_class_name: str = ""
    termination_grace_period_seconds: int = 30

    @property
    def node_terms(self) -> tuple[NodeTerm, ...]:
        return self.affinity.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms


class FullPod(Pod, frozen=True):
    spec: FullSpec = FullSpec()


class Template(Shape, frozen=True):
    metadata: Meta = Meta()
    spec: FullSpec = FullSpec()


class BatchSpec(Shape, frozen=True):
    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None
    template: Template = Template()


class BatchStatus(Shape, frozen=True):
    start_time: str | None = None
    succeeded: int = 0
    failed_indexes: str = ""  # such as "1,3-5"
    conditions: tuple[Condition, ...] = ()


class BatchJob(KubeObject, frozen=True):
    spec: BatchSpec = BatchSpec()
    status: BatchStatus = BatchStatus()


class GangPolicy(Shape, frozen=True):
    min_count: int = 1


class SchedulingPolicy(Shape, frozen=True):
    gang: GangPolicy = GangPolicy()


class TopologyKey(Shape, frozen=True):
    key: str = ""


class Constraints(Shape, frozen=True):
    topology: tuple[TopologyKey, ...] = ()


class PodGroupSpec(Shape, frozen=True):
    """Coscheduling's, Volcano's, KAI's and Kubernetes's own in one: no field means two things."""

    min_member: int = 0
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    scheduling_constraints: Constraints = Constraints()
    queue: str = ""
    priority_class_name: str = ""


class Definition(KubeObject, frozen=True):
    """Something that pods name: a PodGroup, which has a spec, or a priority class, which has a value."""

    spec: PodGroupSpec = PodGroupSpec()
    value: int = 0


FULL_PODS = Resource("v1", "pods", "Pod", FullPod)
BATCH_JOBS = Resource("batch/v1", "jobs", "Job", BatchJob)
