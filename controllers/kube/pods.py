"""A pod with every field that affects where it may run. The pod cache leaves these fields out to stay small."""

from controllers.kube.objects import (
    AntiAffinity,
    KubeStruct,
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    ObjectMeta,
    Pod,
    PodAffinity,
    PodSpec,
    Toleration,
)
from controllers.kube.resources import Resource


class NodeAffinity(KubeStruct, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector = NodeSelector()


class Affinity(AntiAffinity, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()


class TopologySpreadConstraint(KubeStruct, frozen=True):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class FullPodSpec(PodSpec, frozen=True):
    tolerations: tuple[Toleration, ...] = ()
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    priority_class_name: str = ""
    scheduler_name: str = ""
    termination_grace_period_seconds: int = 30

    @property
    def node_terms(self) -> tuple[NodeSelectorTerm, ...]:
        return self.affinity.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms


class FullPod(Pod, frozen=True):
    spec: FullPodSpec = FullPodSpec()


class PodTemplateSpec(KubeStruct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: FullPodSpec = FullPodSpec()


FULL_PODS = Resource("v1", "pods", "Pod", FullPod)
