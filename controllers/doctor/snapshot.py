"""All that the doctor's rules know of a cluster. Whatever could not be read is an `Unread`, and never empty."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from controllers.api.gputopology import GpuTopology
from controllers.api.healthcheck import HealthCheck
from controllers.api.installation import Ownership
from controllers.config import Config
from controllers.doctor.findings import Judged
from controllers.doctor.rights import Right
from controllers.doctor.schemas import OutdatedCrd
from controllers.health.diagnosis.prerequisites import ClusterFacts
from controllers.kube.objects import ConfigMap, KubeObject, Lease, Node
from controllers.nodes.inventory.usage import NodeUsage
from controllers.nvidia.operator import OperandPod
from controllers.nvidia.readings import NodeSample
from controllers.telemetry.settings import TelemetrySettings

T = TypeVar("T")


class Unread(Exception):
    """Why something is not known. A rule that needs it ends, and the state of its features is unknown."""

    def __init__(self, what: str, remedy: str = "") -> None:
        super().__init__(what)
        self.what = what
        self.remedy = remedy


def known(value: T | Unread) -> T:
    if isinstance(value, Unread):
        raise Unread(value.what, value.remedy)
    return value


@dataclass(frozen=True)
class WorkerProfile:
    """The worker whose rights and settings are judged. It may be one that is not installed yet."""

    judged: Judged
    config: Config = field(default_factory=Config)
    telemetry: TelemetrySettings = field(default_factory=TelemetrySettings)
    user: str = ""  # as the API server knows it; empty if it will not say
    is_caller: bool = False  # it has the credentials that the doctor reads with
    is_here: bool = False  # it also has this process's environment, so its URLs and files mean the same here
    exists: bool = True
    in_pod: bool = True  # so its settings are Helm values
    unread_settings: Unread | None = None  # why it may have more settings than these
    exec_namespaces: tuple[str, ...] = ()  # a setting of the web servers, which the chart gives to every pod


@dataclass(frozen=True)
class ExecAccess:
    """Where exec is turned on, and which rights the web servers lack there. A web server can send it to a worker."""

    namespaces: tuple[str, ...] = ()
    lacking: tuple[Right, ...] = ()
    unread: str = ""  # why that is not known


@dataclass(frozen=True)
class NodeKind:
    """GPU nodes that are alike in their hardware, their taints and the labels that NVIDIA's software obeys."""

    names: Sequence[str]
    example: Node
    pods: Sequence[OperandPod] | Unread = ()  # on the example


@dataclass(frozen=True)
class TelemetryProbe:
    """Which nodes have no source of readings, and what a few of the others answered."""

    sourceless: Sequence[NodeSample] = ()
    samples: Sequence[tuple[NodeSample, Sequence[str]]] = ()  # each with the nodes that it stands for
    untried: Sequence[str] = ()  # nodes of models too rare to be read


@dataclass(frozen=True)
class Snapshot:
    worker: WorkerProfile
    now: float = 0.0
    server: str = ""
    kubernetes: str = ""
    api_versions: Collection[str] | Unread = ()  # such as kubevirt.io/v1
    ownership: Ownership | Unread = Ownership.NONE
    crds: Sequence[OutdatedCrd] | Unread = ()
    rights: Mapping[Right, bool] | Unread = field(default_factory=dict)  # whether the worker has each that it needs
    exec_access: ExecAccess = ExecAccess()
    leader: Lease | Unread | None = None
    nodes: Sequence[NodeUsage] | Unread = ()  # all, without their pods
    gpu_nodes: Sequence[NodeUsage] | Unread = ()
    dra: Unread | None = None  # why nodes may have devices that are not counted
    kinds: Sequence[NodeKind] | Unread = ()
    nvidia: ClusterFacts = field(default_factory=ClusterFacts)
    topologies: Sequence[GpuTopology] | Unread = ()
    agents: Sequence[Lease] | Unread = ()
    telemetry: TelemetryProbe | Unread = field(default_factory=TelemetryProbe)
    plugin_entries: Mapping[str, str] | Unread = field(default_factory=dict)
    mig_config: ConfigMap | Unread | None = None  # the one that the setting names
    checks: Sequence[HealthCheck] | Unread = ()
    check_namespace: KubeObject | Unread | None = None
    check_class: KubeObject | Unread | None = None
    providers: Sequence[KubeObject] | Unread = ()
    pools: Sequence[KubeObject] | Unread = ()
    shared_quotas: Sequence[KubeObject] | Unread = ()
