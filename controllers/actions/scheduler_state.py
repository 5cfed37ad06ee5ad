"""Reads the nodes, the queues and the running work from the API server, as the scheduler would see them."""

from collections.abc import Sequence

from controllers.api import names
from controllers.api.gpugroup import GPU_GROUPS, Workload
from controllers.api.gpujob import GPU_JOBS
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.api.gputopology import GPU_TOPOLOGIES
from controllers.api.healthcheck import HEALTH_CHECKS
from controllers.kube.client import Client, Query
from controllers.kube.errors import ApiError
from controllers.kube.objects import Node
from controllers.kube.resources import NODES, PODS, Resource, T
from controllers.nodes.inventory.devices import NodeDevices, devices_by_node
from controllers.nodes.inventory.dra import DEVICE_CLASSES, ONLY_NVIDIA, RESOURCE_CLAIMS, RESOURCE_SLICES
from controllers.nodes.inventory.usage import fleet_usage
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.scheduling.conversion import node_info_of, running_of, workload_info_of
from controllers.scheduling.core.fleet import Fleet
from controllers.scheduling.core.state import SchedulingState
from controllers.scheduling.core.topology import chosen_topology

UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


def read_state(client: Client, now: float) -> SchedulingState:
    """A state with no waiting work, and nothing planned."""
    usages = fleet_usage(
        client.list(NODES, selectors=names.REAL_NODES), client.list(PODS, selectors=UNFINISHED), _devices(client)
    )
    checks = list_optional(client, HEALTH_CHECKS)
    nodes = [node_info_of(each, _liveness(each.node), checks=checks) for each in usages]
    queues = {each.name: each.spec for each in client.list(GPU_QUEUES)}
    state = SchedulingState(Fleet(nodes, chosen_topology(list_optional(client, GPU_TOPOLOGIES))), queues)
    workloads: list[Workload] = [*client.list(GPU_JOBS), *list_optional(client, GPU_GROUPS)]
    for workload in workloads:
        if workload.status.admitted and not workload.over:
            info = workload_info_of(workload, now, queues=queues)
            if running := info and running_of(info, workload, preemptible=True):
                state.add_running(running)
    return state


def list_optional(
    client: Client, resource: Resource[T], selectors: Query | None = None, namespace: str = ""
) -> Sequence[T]:
    """The objects of a kind that need not be installed, nor readable."""
    try:
        return client.list(resource, namespace, selectors)
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return ()


def _devices(client: Client) -> dict[str, NodeDevices]:
    if not (slices := list_optional(client, RESOURCE_SLICES, ONLY_NVIDIA)):
        return {}
    return devices_by_node(slices, list_optional(client, RESOURCE_CLAIMS), list_optional(client, DEVICE_CLASSES))


def _liveness(node: Node) -> Liveness:
    """As the leader last recorded it."""
    recorded = node.metadata.annotations.get(names.LIVENESS)
    return next((each for each in Liveness if each == recorded), Liveness.UP)
