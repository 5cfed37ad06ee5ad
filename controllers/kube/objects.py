"""Structs for Kubernetes's core objects, with only the fields that gpucloud reads.

Cached objects are shared between threads. Never change one, nor the dicts inside it.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from controllers.kube.quantity import Quantity


class KubeStruct(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    """The base of every struct that is decoded from Kubernetes's JSON: frozen, with camelCase fields."""


class OwnerReference(KubeStruct, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    api_version: str = ""


class ObjectMeta(KubeStruct, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()


class KubeObject(KubeStruct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def key(self) -> str:
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name

    @property
    def owner(self) -> OwnerReference | None:
        for reference in self.metadata.owner_references:  # a generator would triple the cost of a very hot call
            if reference.controller:
                return reference
        return None


class Condition(KubeStruct, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


def condition(conditions: tuple[Condition, ...], kind: str) -> Condition:
    """The condition of this type; one with an empty status if there is none."""
    return next((each for each in conditions if each.type == kind), Condition(kind))


class Taint(KubeStruct, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class Toleration(KubeStruct, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class SelectorRequirement(KubeStruct, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        if self.operator in ("Gt", "Lt"):
            try:
                excess = int(value or "") - int(self.values[0])
            except (ValueError, IndexError):
                return False
            return excess > 0 if self.operator == "Gt" else excess < 0
        present = value in self.values if self.operator in ("In", "NotIn") else value is not None
        return present == (self.operator in ("In", "Exists"))


class NodeSelectorTerm(KubeStruct, frozen=True):
    """One term of a node affinity. An empty one matches no node."""

    match_expressions: tuple[SelectorRequirement, ...] = ()
    match_fields: tuple[SelectorRequirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        by_label = [each.accepts(labels.get(each.key)) for each in self.match_expressions]
        verdicts = by_label + [each.accepts(name) for each in self.match_fields]
        return bool(verdicts) and all(verdicts)

    def without_pin(self, node: str) -> "NodeSelectorTerm":
        return NodeSelectorTerm(
            self.match_expressions, tuple(each for each in self.match_fields if each.values != (node,))
        )


class NodeSelector(KubeStruct, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class LabelSelector(KubeStruct, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[SelectorRequirement, ...] = ()

    @property
    def requirements(self) -> tuple[SelectorRequirement, ...]:
        exact = (SelectorRequirement(key, "In", (value,)) for key, value in sorted(self.match_labels.items()))
        return (*exact, *self.match_expressions)


def selects(requirements: tuple[SelectorRequirement, ...], labels: Mapping[str, str]) -> bool:
    return all(each.accepts(labels.get(each.key)) for each in requirements)


class NodeSpec(KubeStruct, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    provider_id: str = msgspec.field(default="", name="providerID")


class NodeSystemInfo(KubeStruct, frozen=True):
    architecture: str = ""
    operating_system: str = ""
    os_image: str = ""
    kubelet_version: str = ""
    boot_id: str = msgspec.field(default="", name="bootID")


class NodeStatus(KubeStruct, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()
    node_info: NodeSystemInfo = NodeSystemInfo()


class Node(KubeObject, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> str:
        """`True`, `False`, `Unknown`, or empty when the node has never reported."""
        return condition(self.status.conditions, "Ready").status


class ResourceRequirements(KubeStruct, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class ContainerPort(KubeStruct, frozen=True):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"


class Container(KubeStruct, frozen=True):
    resources: ResourceRequirements = ResourceRequirements()
    restart_policy: str = ""
    name: str = ""
    ports: tuple[ContainerPort, ...] = ()


class PodSchedulingGate(KubeStruct, frozen=True):
    name: str = ""


class SchedulingGroup(KubeStruct, frozen=True):
    pod_group_name: str = ""


class PodResourceClaim(KubeStruct, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodAffinityTerm(KubeStruct, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PodAffinity(KubeStruct, frozen=True):
    required_during_scheduling_ignored_during_execution: tuple[PodAffinityTerm, ...] = ()


class AntiAffinity(KubeStruct, frozen=True):
    """A pod's affinity as the pod cache keeps it. Only its anti-affinity still matters once the pod is bound."""

    pod_anti_affinity: PodAffinity = PodAffinity()


class PersistentVolumeClaimSource(KubeStruct, frozen=True):
    claim_name: str = ""


class PersistentVolumeClaimSpec(KubeStruct, frozen=True):
    """The spec of a PersistentVolumeClaim, or of the template in an ephemeral volume."""

    storage_class_name: str | None = None
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    selector: LabelSelector = LabelSelector()
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""


class PersistentVolumeClaimTemplate(KubeStruct, frozen=True):
    spec: PersistentVolumeClaimSpec = PersistentVolumeClaimSpec()


class EphemeralVolumeSource(KubeStruct, frozen=True):
    volume_claim_template: PersistentVolumeClaimTemplate = PersistentVolumeClaimTemplate()


class InlineDiskSource(KubeStruct, frozen=True):
    """A GCE, EBS, iSCSI or RBD volume, which only one pod of a node may write to. Each kind has its own id field."""

    pd_name: str = ""
    volume_id: str = msgspec.field(default="", name="volumeID")
    iqn: str = ""
    image: str = ""
    pool: str = ""
    read_only: bool = False


class PodVolume(KubeStruct, frozen=True):
    name: str = ""
    persistent_volume_claim: PersistentVolumeClaimSource | None = None
    ephemeral: EphemeralVolumeSource | None = None
    gce_persistent_disk: InlineDiskSource | None = None
    aws_elastic_block_store: InlineDiskSource | None = None
    iscsi: InlineDiskSource | None = None
    rbd: InlineDiskSource | None = None


class PodSpec(KubeStruct, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    overhead: dict[str, Quantity] | None = None
    resources: ResourceRequirements | None = None
    scheduling_gates: tuple[PodSchedulingGate, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    resource_claims: tuple[PodResourceClaim, ...] = ()
    restart_policy: str = ""
    volumes: tuple[PodVolume, ...] = ()
    affinity: AntiAffinity = AntiAffinity()
    host_network: bool = False
    node_selector: dict[str, str] = {}
    priority: int | None = None  # pods have it, templates do not


class ContainerStateDetail(KubeStruct, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    finished_at: str | None = None


class ContainerState(KubeStruct, frozen=True):
    waiting: ContainerStateDetail | None = None
    terminated: ContainerStateDetail | None = None


class ContainerStatus(KubeStruct, frozen=True):
    state: ContainerState = ContainerState()
    name: str = ""


class PodStatus(KubeStruct, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    start_time: str | None = None
    nominated_node_name: str = ""
    pod_ip: str = msgspec.field(default="", name="podIP")


class Pod(KubeObject, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


class LeaseSpec(KubeStruct, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(KubeObject, frozen=True):
    spec: LeaseSpec = LeaseSpec()


class ConfigMap(KubeObject, frozen=True):
    data: dict[str, str] = {}


class Event(KubeObject, frozen=True):
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int = 1
    last_timestamp: str | None = None


class CustomResourceDefinition(KubeObject, frozen=True):
    status: dict[str, Any] = {}
