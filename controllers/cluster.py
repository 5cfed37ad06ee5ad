"""One process's view of the cluster: the informers and what is derived from them. It needs only read rights."""

from typing import Any

from controllers.config import Config
from controllers.groups.types import GPU_GROUPS, ID_PREFIX, Workload, group_id
from controllers.health.hold import is_held, is_tainted
from controllers.health.types import FAULT_LOGS, NODE_REPAIRS, Phase
from controllers.inventory.hardware import has_gpus
from controllers.inventory.ledger import Ledger
from controllers.inventory.storage_watch import StorageWatch
from controllers.inventory.watch import DeviceWatch, NodeStore
from controllers.jobs.departures import Departures
from controllers.jobs.types import GPU_JOBS, GpuJob, belongs_to, job_key
from controllers.kube import installation, names
from controllers.kube.client import Client
from controllers.kube.informer import Informer
from controllers.kube.installation import Ownership
from controllers.kube.loop import Part, Ticker, attempt
from controllers.kube.objects import Pod
from controllers.kube.resources import CONFIG_MAPS, LEASES, NAMESPACES, NODES, PODS
from controllers.kube.tap import Tap
from controllers.liveness.detector import Source
from controllers.liveness.heartbeat import Liveness
from controllers.liveness.monitor import Monitor
from controllers.migration.watch import VmWatch
from controllers.policies import GPU_QUEUES, GPU_TOPOLOGIES
from controllers.sharing.types import GPU_CLAIMS
from controllers.signals import ONLY_SIGNALS, SIGNALS
from controllers.training.reports import Progress
from controllers.usage.types import SHARED_QUOTAS

# Silence is counted only up to the last proof that a Lease watch works, so those watches are kept short.
LEASE_WATCH_SECONDS = 3
SWEEP_SECONDS = 0.5
PROBE_SECONDS = 15.0


class Cluster:
    def __init__(self, client: Client, config: Config) -> None:
        self.config = config
        self.server = client.connection.credentials.server
        self.context = client.connection.credentials.context
        seconds = config.watch_seconds
        self.nodes = Informer(client, NODES, selectors=names.REAL_NODES, watch_seconds=seconds)
        self.nodes.store = nodes = NodeStore()
        self.pods = Informer(client, PODS, watch_seconds=seconds)
        self.jobs = Informer(client, GPU_JOBS, optional=True, watch_seconds=seconds)
        self.groups = Informer(client, GPU_GROUPS, optional=True, watch_seconds=seconds)
        self.queues = Informer(client, GPU_QUEUES, optional=True, watch_seconds=seconds)
        self.topologies = Informer(client, GPU_TOPOLOGIES, optional=True, watch_seconds=seconds)
        self.quotas = Informer(client, SHARED_QUOTAS, optional=True, forgone=True, watch_seconds=seconds)
        self.decisive: list[Informer[Any]] = [
            self.nodes,
            self.pods,
            self.jobs,
            self.groups,
            self.queues,
            self.topologies,
            self.quotas,
        ]
        lease_namespaces = {Source.KUBELET: names.NODE_LEASE_NAMESPACE, Source.AGENT: config.agent_lease_namespace}
        self.leases = {
            source: Informer(
                client, LEASES, name=f"{source}-leases", namespace=where, watch_seconds=LEASE_WATCH_SECONDS
            )
            for source, where in lease_namespaces.items()
        }
        self.record = Informer(
            client,
            CONFIG_MAPS,
            name="installation",
            namespace=names.SYSTEM_NAMESPACE,
            selectors={"fieldSelector": f"metadata.name={names.INSTALLATION_CONFIG_MAP}"},
            watch_seconds=seconds,
        )
        self.repairs = Informer(client, NODE_REPAIRS, optional=True, watch_seconds=seconds)
        self.fault_logs = Informer(client, FAULT_LOGS, optional=True, watch_seconds=seconds)
        self.signals = Tap(
            client,
            SIGNALS,
            name="signals",
            namespace=names.SYSTEM_NAMESPACE,
            selectors=ONLY_SIGNALS,
            watch_seconds=seconds,
        )
        self.health: list[Informer[Any]] = [self.repairs, self.fault_logs, self.signals]
        self.claims = Informer(client, GPU_CLAIMS, optional=True, watch_seconds=seconds)
        self.informers: list[Informer[Any]] = [
            *self.decisive,
            *self.leases.values(),
            self.record,
            *self.health,
            self.claims,
        ]

        self.devices = DeviceWatch(client, nodes, seconds)
        self.storage = StorageWatch(client, seconds)
        self.namespaces = Informer(client, NAMESPACES, optional=True, forgone=True, watch_seconds=seconds)
        self.ledger = Ledger(self.nodes, self.pods, self.devices.on)
        self.kubevirt = VmWatch(client, seconds, self.nodes, self.pods, self.ledger)
        self.pods_by_job = self.pods.store.index(job_key)
        self.pods_by_group = self.pods.store.index(group_id)
        self.repairs_by_node = self.repairs.store.index(lambda repair: repair.spec.node)
        self.open_repairs = self.repairs.store.index(
            lambda repair: "holding" if repair.holds else "pending" if repair.phase is Phase.PENDING else ""
        )
        self.held_nodes = self.nodes.store.index(lambda node: "held" if is_held(node) else "")
        self.gpu_nodes = self.nodes.store.index(lambda node: "gpu" if has_gpus(node) else "")
        self.departures = Departures(self.jobs.store, self.pods.store)
        self.progress = Progress()
        self.monitor = Monitor(self.nodes, self.leases, config)
        self._watches: list[Informer[Any]] = [
            *self.informers,
            *self.devices.informers,
            self.devices.templates,
            *self.storage.informers,
            self.namespaces,
            *self.kubevirt.informers,
        ]
        self._parts: list[Part] = [
            *self._watches,
            Ticker("devices", SWEEP_SECONDS, self.devices.look),
            Ticker("liveness", SWEEP_SECONDS, self.monitor.sweep_if_rested),
            Ticker("progress", PROBE_SECONDS, lambda: self.progress.keep(self.jobs.store.get)),
            Ticker("probe", PROBE_SECONDS, self._probe),
        ]

    def start(self) -> None:
        for part in self._parts:
            part.start()

    def stop(self) -> None:
        for part in reversed(self._parts):
            part.stop()

    @property
    def fresh(self) -> bool:
        """Whether decisions may rest on the caches."""
        return all(informer.fresh for informer in self.decisive)

    @property
    def ownership(self) -> Ownership:
        if not self.record.fresh:
            return Ownership.UNKNOWN
        return installation.ownership(self.record.store.get(installation.RECORD), self.config.installation_id)

    def workload(self, identity: str) -> Workload | None:
        """The GpuJob or GpuGroup with this id."""
        if ID_PREFIX in identity:
            return self.groups.store.get(identity.replace(ID_PREFIX, ""))
        return self.jobs.store.get(identity)

    def remember(self, written: Workload) -> None:
        if isinstance(written, GpuJob):
            self.jobs.remember(written)
        else:
            self.groups.remember(written)

    def pods_of(self, job: Workload) -> list[Pod]:
        if isinstance(job, GpuJob):
            return [pod for pod in self.pods_by_job[job.key] if belongs_to(pod, job)]
        return [pod for pod in self.pods_by_group[job.id] if pod.metadata.labels[names.GROUP_UID] == job.metadata.uid]

    def liveness(self, node: str) -> Liveness | None:
        return self.monitor.verdict(node).state if self.nodes.store.get(node) else None

    def in_repair(self, name: str) -> bool:
        node = self.nodes.store.get(name)
        return node is not None and is_tainted(node)

    def _probe(self) -> None:
        for informer in self._watches:
            if informer.fresh and not informer.absent:
                attempt(f"probing {informer.name}", informer.probe)
