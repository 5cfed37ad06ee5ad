"""The room on each node, after what pods hold and what admitted gangs are about to hold."""

from collections.abc import Iterable

from controllers.cluster import Cluster
from controllers.inventory.hardware import Unit
from controllers.inventory.usage import NodeUsage
from controllers.jobs.safety import problems
from controllers.jobs.types import GpuJob, epoch_of, rank_of
from controllers.kube import names
from controllers.kube.objects import Pod
from controllers.kube.quantity import add
from controllers.liveness.heartbeat import Liveness
from controllers.scheduling.cycle import gang_of
from controllers.scheduling.model import Room


def snapshot(cluster: Cluster, now: float) -> tuple[list[GpuJob], list[Room]]:
    jobs = [job for job in cluster.jobs.store.values() if job.key not in cluster.jobs.unreadable]
    # Under the lock no pod is bound between the two counts, to be counted twice or not at all.
    with cluster.pods.store.lock:
        usages = cluster.ledger.all()
        assigned = [(job, cluster.pods_of(job)) for job in jobs if job.status.nodes and not job.status.finished]
    rooms = {usage.node.name: room_of(usage, cluster.monitor.verdict(usage.node.name).state) for usage in usages}
    for job, pods in assigned:
        if (nodes := promised_nodes(job, pods)) and not problems(job.spec):
            gang = gang_of(job, now)
            for room in filter(None, map(rooms.get, nodes)):
                room.take(gang)
    return jobs, list(rooms.values())


def room_of(usage: NodeUsage, liveness: Liveness) -> Room:
    node, free = usage.node, dict(usage.allocatable)
    add(free, usage.held or {}, -1)
    if liveness is not Liveness.UP:
        closed = liveness.value
    elif usage.cordoned:
        closed = "cordoned"
    else:
        closed = "" if node.ready == "True" and not node.metadata.deletion_timestamp else "not ready"
    whole = usage.unit(names.GPU) not in (Unit.SHARE, Unit.SLICE)
    return Room(node.name, usage.allocatable, free, node.metadata.labels, node.spec.taints, closed, whole)


def promised_nodes(job: GpuJob, pods: Iterable[Pod]) -> list[str]:
    """The node of each rank that is assigned, has work left, and is not already counted through a bound pod."""
    status = job.status
    settled = set(status.succeeded_ranks) if status.admitted else set()
    settled |= {rank_of(p) for p in pods if epoch_of(p) == status.epoch and p.spec.node_name and not p.finished}
    return [node for rank, node in enumerate(status.nodes) if rank not in settled]
