"""Reads a cluster into a `Snapshot`. It lists no pods but the exporters' and those of one node of each kind."""

import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any

from controllers.api import installation, names
from controllers.api.gputopology import GPU_TOPOLOGIES
from controllers.api.healthcheck import HEALTH_CHECKS
from controllers.api.installation import Ownership
from controllers.api.machinepool import MACHINE_POOLS
from controllers.api.provider import PROVIDERS
from controllers.api.sharedquota import SHARED_QUOTAS
from controllers.doctor import exporters, schemas
from controllers.doctor.exec_access import review_exec
from controllers.doctor.node_kinds import in_service, node_kinds
from controllers.doctor.requests import attempt, document, found, listed, review_rights
from controllers.doctor.rights import Right, worker_rights
from controllers.doctor.rules.sharing import sharing_namespaces
from controllers.doctor.snapshot import NodeKind, Snapshot, TelemetryProbe, Unread, WorkerProfile
from controllers.doctor.workers import web_beside
from controllers.health.diagnosis.prerequisites import ClusterFacts
from controllers.health.facts import pods_on, read_cluster
from controllers.kube.client import CONCURRENT_REQUESTS, Client
from controllers.kube.resources import CONFIG_MAPS, LEASES, NAMESPACES, NODES, PRIORITY_CLASSES
from controllers.nodes.inventory.devices import devices_by_node
from controllers.nodes.inventory.dra import ONLY_NVIDIA, RESOURCE_SLICES
from controllers.nodes.inventory.usage import NodeUsage, fleet_usage

KINDS_EXAMINED = 64
RARE_KIND = Unread(f"only the pods of the {KINDS_EXAMINED} most common kinds of node are read")


def read_snapshot(client: Client, worker: WorkerProfile) -> Snapshot:
    """Raises KubeError only if the API server cannot be reached, or refuses the credentials."""
    config = worker.config
    kubernetes = client.server_version()
    now = time.time()
    api_versions = _api_versions(client)
    nvidia = attempt("list daemonsets.apps", lambda: read_cluster(client))
    nvidia = ClusterFacts() if isinstance(nvidia, Unread) else nvidia

    nodes = listed(client, NODES, selectors=names.REAL_NODES)
    slices = listed(client, RESOURCE_SLICES, selectors=ONLY_NVIDIA)
    devices = {} if isinstance(slices, Unread) else devices_by_node(slices, None)
    usages = nodes if isinstance(nodes, Unread) else fleet_usage(nodes, (), devices)
    gpu_nodes = usages if isinstance(usages, Unread) else [each for each in usages if each.has_gpus]
    openapi = document(client, f"/openapi/v3/apis/{names.API_VERSION}")
    plugin = found(client, CONFIG_MAPS, config.device_plugin_config)
    snapshot = Snapshot(
        worker,
        now,
        client.connection.credentials.server,
        kubernetes,
        api_versions,
        _ownership(client, worker, api_versions),
        openapi if isinstance(openapi, Unread) else schemas.outdated(_definitions(), openapi),
        leader=found(client, LEASES, f"{names.SYSTEM_NAMESPACE}/{names.LEADER_LEASE}"),
        nodes=usages,
        gpu_nodes=gpu_nodes,
        dra=slices if isinstance(slices, Unread) else None,
        kinds=gpu_nodes if isinstance(gpu_nodes, Unread) else _kinds(client, gpu_nodes, nvidia),
        nvidia=nvidia,
        topologies=listed(client, GPU_TOPOLOGIES),
        agents=listed(client, LEASES, config.agent_lease_namespace),
        telemetry=gpu_nodes if isinstance(gpu_nodes, Unread) else _telemetry(client, worker, gpu_nodes),
        plugin_entries=plugin if isinstance(plugin, Unread) else plugin.data if plugin else {},
        mig_config=found(client, CONFIG_MAPS, config.mig_config) if config.mig_config else None,
        checks=listed(client, HEALTH_CHECKS),
        check_namespace=found(client, NAMESPACES, names.CHECK_NAMESPACE),
        check_class=found(client, PRIORITY_CLASSES, names.CHECK_CLASS),
        providers=listed(client, PROVIDERS),
        pools=listed(client, MACHINE_POOLS),
        shared_quotas=listed(client, SHARED_QUOTAS),
    )
    if worker.exec_namespaces:
        access = review_exec(client, web_beside(client, worker), worker.exec_namespaces)
        snapshot = replace(snapshot, exec_access=access)
    return replace(snapshot, rights=_rights(client, snapshot))


@cache
def _definitions() -> list[dict[str, Any]]:
    return installation.definitions()


def _api_versions(client: Client) -> set[str] | Unread:
    groups = document(client, "/apis")
    if isinstance(groups, Unread):
        return groups
    return {"v1", *(each["groupVersion"] for group in groups.get("groups", ()) for each in group["versions"])}


def _ownership(client: Client, worker: WorkerProfile, served: Collection[str] | Unread) -> Ownership | Unread:
    if not isinstance(served, Unread) and names.API_VERSION not in served:
        return Ownership.NONE
    record = found(client, CONFIG_MAPS, installation.RECORD)
    if isinstance(record, Unread):
        return record
    if record and not worker.config.installation_id:  # `gpucloud up` keeps its id in a file
        return Ownership.OURS
    return installation.ownership(record, worker.config.installation_id)


def _kinds(client: Client, nodes: Sequence[NodeUsage], nvidia: ClusterFacts) -> list[NodeKind]:
    def with_pods(kind: NodeKind) -> NodeKind:
        return replace(kind, pods=attempt("list pods", lambda: pods_on(client, kind.example.name)))

    kinds = node_kinds([each.node for each in nodes if each.has_own_gpus], nvidia.daemon_sets or ())
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
        examined = list(pool.map(with_pods, kinds[:KINDS_EXAMINED]))
    return examined + [replace(each, pods=RARE_KIND) for each in kinds[KINDS_EXAMINED:]]


def _telemetry(client: Client, worker: WorkerProfile, nodes: Sequence[NodeUsage]) -> TelemetryProbe | Unread:
    try:
        return exporters.probe(client, worker, [each for each in nodes if each.has_own_gpus and in_service(each)])
    except Unread as unread:
        return unread


def _rights(client: Client, snapshot: Snapshot) -> Mapping[Right, bool] | Unread:
    """Rights to an API that the cluster does not have are not needed."""
    worker = snapshot.worker
    rights = worker_rights(set().union(*sharing_namespaces(snapshot).values()), worker.config.agent_lease_namespace)
    if not isinstance(snapshot.api_versions, Unread):
        groups = {names.GROUP, *(each.rpartition("/")[0] for each in snapshot.api_versions)}
        rights = [each for each in rights if each.group in groups]
    return review_rights(client, worker, rights) if worker.exists else {each: not each.optional for each in rights}
