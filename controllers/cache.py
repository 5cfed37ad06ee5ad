"""One process's cache of the cluster: the informers, and the indexes derived from them. It needs only read rights."""

from collections.abc import Callable
from typing import Any

from controllers.api import installation, names
from controllers.api.checklog import CHECK_LOGS
from controllers.api.faultlog import FAULT_LOGS
from controllers.api.gpuclaim import GPU_CLAIMS
from controllers.api.gpugroup import GPU_GROUPS, ID_PREFIX, Workload, group_id
from controllers.api.gpujob import GPU_JOBS, GpuJob, belongs_to, job_key
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.api.gpureservation import GPU_RESERVATIONS
from controllers.api.gputopology import GPU_TOPOLOGIES
from controllers.api.healthcheck import CHECK_RUNS, HEALTH_CHECKS
from controllers.api.installation import Ownership
from controllers.api.maintenance import MAINTENANCES
from controllers.api.namespace_queues import W, in_namespace
from controllers.api.noderepair import NODE_REPAIRS, RepairPhase
from controllers.api.sharedquota import SHARED_QUOTAS
from controllers.api.signals import ONLY_SIGNALS, SIGNALS
from controllers.api.workload import WorkloadPhase
from controllers.config import Config
from controllers.deleted_pods import DeletedPodCache
from controllers.health.diagnosis.repair_taint import is_held, is_tainted
from controllers.kube.client import Client
from controllers.kube.controller import Runnable, Ticker, run_logged
from controllers.kube.informer import Informer
from controllers.kube.objects import Pod
from controllers.kube.resources import CONFIG_MAPS, LEASES, NAMESPACES, NODES, PODS
from controllers.kube.uncached import UncachedWatcher
from controllers.logs.holds import DeletionHolds
from controllers.nodes.inventory.informers import DraInformers
from controllers.nodes.inventory.storage_informers import StorageInformers
from controllers.nodes.inventory.usage_cache import NodeUsageCache
from controllers.nodes.liveness.clocks import NodeClocks
from controllers.nodes.liveness.detector import LeaseSource
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.nodes.liveness.monitor import LivenessMonitor
from controllers.nvidia.hardware import has_gpus
from controllers.training.reports import ReportStore
from controllers.vms.informers import VmInformers

# A node's silence counts only up to the last proof that the watch on Leases works, so those watches are kept short.
LEASE_WATCH_SECONDS = 3
SWEEP_SECONDS = 0.5
PROBE_SECONDS = 15.0


class ClusterCache:
    """The informers that the controllers and the feeds share. Nothing is read from the server until `start`."""

    def __init__(self, client: Client, config: Config) -> None:
        self.config = config
        self.server = client.connection.credentials.server
        self.context = client.connection.credentials.context
        seconds = config.watch_seconds
        self.nodes = Informer(client, NODES, selectors=names.REAL_NODES, watch_seconds=seconds)
        self.pods = Informer(client, PODS, watch_seconds=seconds)
        self.jobs = Informer(client, GPU_JOBS, optional=True, watch_seconds=seconds)
        self.groups = Informer(client, GPU_GROUPS, optional=True, watch_seconds=seconds)
        self.queues = Informer(client, GPU_QUEUES, optional=True, watch_seconds=seconds)
        self.topologies = Informer(client, GPU_TOPOLOGIES, optional=True, watch_seconds=seconds)
        self.quotas = Informer(client, SHARED_QUOTAS, optional=True, ignore_forbidden=True, watch_seconds=seconds)
        self.checks = Informer(client, HEALTH_CHECKS, optional=True, ignore_forbidden=True, watch_seconds=seconds)
        self.maintenances = Informer(client, MAINTENANCES, optional=True, ignore_forbidden=True, watch_seconds=seconds)
        self.reservations = Informer(
            client, GPU_RESERVATIONS, optional=True, ignore_forbidden=True, watch_seconds=seconds
        )
        self.decisive: list[Informer[Any]] = [
            self.nodes,
            self.pods,
            self.jobs,
            self.groups,
            self.queues,
            self.topologies,
            self.quotas,
            self.checks,
            self.maintenances,
            self.reservations,
        ]
        lease_namespaces = {
            LeaseSource.KUBELET: names.NODE_LEASE_NAMESPACE,
            LeaseSource.AGENT: config.agent_lease_namespace,
        }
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
        self.signals = UncachedWatcher(
            client,
            SIGNALS,
            name="signals",
            namespace=names.SYSTEM_NAMESPACE,
            selectors=ONLY_SIGNALS,
            watch_seconds=seconds,
        )
        self.health: list[Informer[Any]] = [self.repairs, self.fault_logs, self.signals]
        self.claims = Informer(client, GPU_CLAIMS, optional=True, watch_seconds=seconds)
        self.check_runs = Informer(client, CHECK_RUNS, optional=True, ignore_forbidden=True, watch_seconds=seconds)
        self.check_logs = Informer(client, CHECK_LOGS, optional=True, ignore_forbidden=True, watch_seconds=seconds)
        self.informers: list[Informer[Any]] = [
            *self.decisive,
            *self.leases.values(),
            self.record,
            *self.health,
            self.claims,
            self.check_runs,
            self.check_logs,
        ]

        self.devices = DraInformers(client, self.nodes.store, seconds)
        self.storage = StorageInformers(client, seconds)
        self.namespaces = Informer(client, NAMESPACES, optional=True, ignore_forbidden=True, watch_seconds=seconds)
        self.ledger = NodeUsageCache(self.nodes, self.pods, self.devices.on)
        self.kubevirt = VmInformers(client, seconds, self.nodes, self.pods, self.ledger)
        self.pods_by_job = self.pods.store.index(job_key)
        self.pods_by_group = self.pods.store.index(group_id)
        self.copies_by_array = self.jobs.store.index(lambda job: job.array_key)
        self.dependents = self.jobs.store.key_index(_awaited)
        self.work_by_node = (self.jobs.store.key_index(_assigned), self.groups.store.key_index(_assigned))
        self._attempted = (self.jobs.store.view(_is_attempted), self.groups.store.view(_is_attempted))
        self.repairs_by_node = self.repairs.store.index(lambda repair: repair.spec.node)
        self.open_repairs = self.repairs.store.index(
            lambda repair: "holding" if repair.holds else "pending" if repair.phase is RepairPhase.PENDING else ""
        )
        self.held_nodes = self.nodes.store.view(is_held)
        self.gpu_nodes = self.nodes.store.view(has_gpus)
        self.deleted_pods = DeletedPodCache(self.jobs.store, self.pods.store)
        self.log_holds = DeletionHolds(self.pods.store)
        self.progress = ReportStore()
        self.monitor = LivenessMonitor(self.nodes, self.leases, config)
        self.clocks = NodeClocks(self.leases[LeaseSource.KUBELET].store)
        self._watches: list[Informer[Any]] = [
            *self.informers,
            *self.devices.informers,
            self.devices.templates,
            *self.storage.informers,
            self.namespaces,
            *self.kubevirt.informers,
        ]
        self._runnables: list[Runnable] = [
            *self._watches,
            self.devices.controller,
            Ticker("devices", SWEEP_SECONDS, self.devices.look),
            Ticker("liveness", SWEEP_SECONDS, self.monitor.sweep_if_due),
            Ticker("progress", PROBE_SECONDS, lambda: self.progress.keep(self.jobs.store.get)),
            Ticker("probe", PROBE_SECONDS, self._probe),
        ]

    def start(self) -> None:
        for runnable in self._runnables:
            runnable.start()

    def stop(self) -> None:
        for runnable in reversed(self._runnables):
            runnable.stop()

    @property
    def fresh(self) -> bool:
        """Whether the informers that scheduling needs are all up to date, so that decisions may rest on them."""
        return all(informer.fresh for informer in self.decisive)

    @property
    def ownership(self) -> Ownership:
        if not self.record.fresh:
            return Ownership.UNKNOWN
        return installation.ownership(self.record.store.get(installation.RECORD), self.config.installation_id)

    def workload(self, identity: str) -> Workload | None:
        """The GpuJob or GpuGroup with this id, in the queue that its namespace has now."""
        found = self.stored_workload(identity)
        return found and self.with_namespace_queue(found)

    def stored_workload(self, identity: str) -> Workload | None:
        if ID_PREFIX in identity:
            return self.groups.store.get(identity.replace(ID_PREFIX, ""))
        return self.jobs.store.get(identity)

    def attempted(self) -> list[Workload]:
        """The unfinished workloads that have been admitted at least once, which most of a deep queue has not."""
        jobs, groups = self._attempted
        return [*jobs.values(), *groups.values()]

    def with_namespace_queue(self, workload: W) -> W:
        namespace = self.namespaces.store.get(workload.metadata.namespace)
        return in_namespace(workload, namespace) if namespace else workload

    def jobs_beside(self, job: GpuJob) -> Callable[[str], GpuJob | None]:
        """A function that finds the jobs of this job's namespace by name."""
        return lambda name: self.jobs.store.get(f"{job.metadata.namespace}/{name}")

    def is_awaited(self, job: GpuJob) -> bool:
        """Whether the job, or a copy that would go with it, has succeeded and another job has yet to record that.

        If it went now, that one would wait on.
        """
        going = (job, *self.copies_by_array[job.key])
        return any(each.status.phase is WorkloadPhase.SUCCEEDED and self.dependents[each.key] for each in going)

    def assume(self, written: Workload, *, changed: bool = False) -> None:
        """Cache the server's answer to our own write of a GpuJob or a GpuGroup."""
        if isinstance(written, GpuJob):
            self.jobs.assume(written, changed=changed)
        else:
            self.groups.assume(written, changed=changed)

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
                run_logged(f"probing {informer.name}", informer.probe)


def _awaited(job: GpuJob) -> tuple[str, ...]:
    return () if job.over else tuple(f"{job.metadata.namespace}/{name}" for name in job.unmet)


def _is_attempted(workload: Workload) -> bool:
    return bool(workload.status.attempts) and not workload.over


def _assigned(workload: Workload) -> tuple[str, ...]:
    return () if workload.over or workload.queued else workload.status.nodes
