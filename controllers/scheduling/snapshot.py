"""The room on each node, after what pods hold and what admitted gangs are about to hold."""

from collections.abc import Iterable

from controllers.cluster import Cluster
from controllers.inventory.hardware import Unit
from controllers.inventory.requests import pod_request
from controllers.inventory.usage import NodeUsage
from controllers.jobs.safety import problems
from controllers.jobs.types import GpuJob, belongs_to, epoch_of, job_key, rank_of
from controllers.kube import names
from controllers.kube.clock import parse_stamp
from controllers.kube.objects import Pod
from controllers.kube.quantity import add
from controllers.liveness.heartbeat import Liveness
from controllers.scheduling.cycle import gang_of
from controllers.scheduling.model import Room

# A pod that has been told to stop is expected to for this long, or until it is this far past its grace period.
RELEASE_SECONDS, OVERDUE_SECONDS = 60.0, 10.0


def snapshot(cluster: Cluster, now: float) -> tuple[list[GpuJob], list[Room]]:
    jobs = {job.key: job for job in cluster.jobs.store.values() if job.key not in cluster.jobs.unreadable}
    # Under the lock no pod is bound between the two counts, to be counted twice or not at all.
    with cluster.pods.store.lock:
        usages = cluster.ledger.all()
        assigned = [(job, cluster.pods_of(job)) for job in jobs.values() if job.status.nodes and not job.over]
    rooms = {usage.node.name: room_of(usage, cluster.monitor.verdict(usage.node.name).state) for usage in usages}
    for job, pods in assigned:
        if (nodes := promised_nodes(job, pods)) and not problems(job.spec):
            gang = gang_of(job, now)
            for room in filter(None, map(rooms.get, nodes)):
                room.take(gang)
    for usage in usages:
        for pod in {holder.pod.key: holder.pod for holder in usage.holders}.values():
            key = job_key(pod)
            if key not in cluster.jobs.unreadable and is_leaving(pod, jobs.get(key), now):
                add(rooms[usage.node.name].releasing, {**pod_request(pod.spec), "pods": 1})
    return list(jobs.values()), list(rooms.values())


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
    """The node of each rank that is not already counted through a bound pod.

    Ranks that have succeeded are among them: a restart needs them again, and the next gang needs them all at once.
    """
    status = job.status
    counted = {rank_of(p) for p in pods if epoch_of(p) == status.epoch and p.spec.node_name and not p.finished}
    return [node for rank, node in enumerate(status.nodes) if rank not in counted]


def is_leaving(pod: Pod, job: GpuJob | None, now: float) -> bool:
    """Whether what the pod holds will soon be free for others. `job` is the one that has its owner's name."""
    if job and belongs_to(pod, job) and not job.over:
        return False
    if not pod.metadata.deletion_timestamp:
        return bool(job_key(pod))  # its job is over, and the controller is about to delete it
    due = parse_stamp(pod.metadata.deletion_timestamp)
    asked = due - (pod.metadata.deletion_grace_period_seconds or 0)
    return now < min(asked + RELEASE_SECONDS, due + OVERDUE_SECONDS)
