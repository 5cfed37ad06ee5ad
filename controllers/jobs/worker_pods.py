"""Reads from an attempt's pods whether the attempt goes on, and if not, why."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from controllers.api.gpujob import GpuJob
from controllers.api.worker_container import ended_at, failed_container, has_ended, phase_of, statuses, worker_status
from controllers.api.workload import Cause, CauseKind, epoch_of, rank_of
from controllers.jobs.code_delivery import fetch_status
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.kube.clock import CLOCK_SKEW_SECONDS, parse_timestamp
from controllers.kube.objects import Pod, condition
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.sdk.gpucloud_code import BAD_ARCHIVE
from controllers.util.words import count

PROVISION_SECONDS = 600.0  # kube-scheduler's default BindTimeoutSeconds

# A node's liveness, or None if there is no such node.
LivenessOf = Callable[[str], Liveness | None]
InRepair = Callable[[str], bool]


def never(_: str) -> bool:
    return False


@dataclass(frozen=True)
class WorkerPods:
    """The pods of the current epoch, by rank."""

    unfinished: dict[int, Pod]  # failed and deleted pods included
    succeeded: frozenset[int]
    missing: list[int]
    doubled: list[int]  # that have a pod under each of their two names

    @property
    def unbound(self) -> list[int]:
        return [*self.missing, *(rank for rank, pod in self.unfinished.items() if not pod.spec.node_name)]


def workers_of(job: GpuJob, pods: Iterable[Pod], departed: Iterable[Pod]) -> WorkerPods:
    """Sort a job's pods by rank.

    `departed` are pods as they were when their deletion began, which tells their outcome.
    """
    ranks = range(len(job.status.nodes))
    own = [pod for pod in (*pods, *departed) if epoch_of(pod) == job.status.epoch]
    current = {rank_of(pod): pod for pod in own}
    succeeded = {*job.status.succeeded_ranks}
    succeeded |= {rank for rank, pod in current.items() if phase_of(pod) == "Succeeded" and not was_interrupted(pod)}
    return WorkerPods(
        {rank: current[rank] for rank in ranks if rank in current and rank not in succeeded},
        frozenset(rank for rank in ranks if rank in succeeded),
        [rank for rank in ranks if rank not in current and rank not in succeeded],
        [rank_of(pod) for pod in own if pod.name != current[rank_of(pod)].name],
    )


def attempt_end_of(
    job: GpuJob, workers: WorkerPods, liveness: LivenessOf, in_repair: InRepair = never
) -> AttemptEnd | None:
    """Why the attempt has ended, if it has.

    When one worker goes the others soon fail too, so disruptions come first.
    """
    nodes = job.status.nodes
    if len(workers.succeeded) == len(nodes):
        return AttemptEnd(EndReason.SUCCEEDED, f"{count(len(nodes), 'worker')} finished")

    vanished = workers.missing if job.status.pods_created else []
    if vanished and not workers.unfinished:
        message = "its last pods were deleted while no controller watched; it may have finished, so it is not run again"
        return AttemptEnd(EndReason.UNKNOWN, message)

    states = {node: liveness(node) for rank, node in enumerate(nodes) if rank not in workers.succeeded}
    lost = disruption_of(states, workers.unfinished.values(), vanished, in_repair)
    if lost and lost.reason is EndReason.NODE_LOST:
        return lost
    failed = {rank: pod for rank, pod in workers.unfinished.items() if phase_of(pod) == "Failed"}
    for rank, pod in failed.items():
        if _was_under_pressure(pod):
            node = nodes[rank]
            message = f"{node} evicted worker {rank}: {pod.status.message.strip()}"
            kind = CauseKind.HOST_MEMORY if _SHORT_OF_MEMORY.search(message) else CauseKind.UNKNOWN
            return AttemptEnd(EndReason.EVICTED, message, (node,), cause=Cause(kind))
    if lost:
        return lost
    if workers.doubled:
        return AttemptEnd(EndReason.WORKER_LOST, f"worker {workers.doubled[0]} was created twice")
    repairing = next(filter(in_repair, states), None)
    if repairing and any(nodes[rank] == repairing for rank in workers.unbound):
        return AttemptEnd(EndReason.NODE_LOST, f"{repairing} was condemned before its worker had started")

    if not failed:
        return None
    rank = min(failed, key=lambda each: not (_was_refused(failed[each]) or _failed_fetch(each, failed[each])))
    failure = failure_of(rank, failed[rank])
    if suspect := next((node for node, state in states.items() if state is Liveness.SUSPECT), None):
        return AttemptEnd(
            EndReason.NODE_LOST, f"worker {rank} failed while {suspect} was Suspect", output=failure.output
        )
    if repairing:
        return AttemptEnd(
            EndReason.NODE_LOST, f"worker {rank} failed while {repairing} was in repair", output=failure.output
        )
    return failure


def disruption_of(
    nodes: Mapping[str, Liveness | None], pods: Iterable[Pod], vanished: Sequence[int], in_repair: InRepair = never
) -> AttemptEnd | None:
    """What has broken a gang from outside, given the nodes that it still needs and the ranks whose pods are gone."""
    for node, state in nodes.items():
        if state is None:  # a provider may have taken it back, or somebody may have deleted it
            return AttemptEnd(EndReason.NODE_LOST, f"{node} has left the cluster", cause=Cause(CauseKind.UNKNOWN))
        if state is Liveness.DEAD:
            return AttemptEnd(EndReason.NODE_LOST, f"{node} is Dead")
    for pod in filter(was_interrupted, pods):
        if in_repair(pod.spec.node_name):
            return AttemptEnd(EndReason.NODE_LOST, f"{pod.spec.node_name} is being drained for repair")
        why = _KUBELET_STOPS.get(pod.status.reason) or condition(pod.status.conditions, "DisruptionTarget").reason
        message = f"worker {rank_of(pod)} was {f'evicted ({why})' if why else 'deleted'}"
        return AttemptEnd(EndReason.WORKER_LOST, message, cause=Cause(CauseKind.PREEMPTION) if why else None)
    return AttemptEnd(EndReason.WORKER_LOST, f"worker {vanished[0]} was deleted") if vanished else None


def awaits_volumes(pod: Pod) -> bool:
    """Whether kube-scheduler may be having its volumes provisioned. It says nothing meanwhile, and binds afterwards."""
    if pod.spec.node_name or pod.spec.scheduling_gates:
        return False
    claims = any(each.persistent_volume_claim is not None or each.ephemeral is not None for each in pod.spec.volumes)
    return claims and condition(pod.status.conditions, "PodScheduled").reason != "Unschedulable"


def bind_timeout(pod: Pod, start_timeout: float) -> float:
    """How long an unbound pod has to be bound."""
    return max(start_timeout, PROVISION_SECONDS) if awaits_volumes(pod) else start_timeout


def pending_reason(pod: Pod) -> str:
    """What kube-scheduler or the kubelet says is keeping a pod from running."""
    if not pod.spec.node_name:
        said = condition(pod.status.conditions, "PodScheduled").message
        provisioning = f"waiting for its volumes, which may take {PROVISION_SECONDS:g} s to be provisioned"
        return said or (provisioning if awaits_volumes(pod) else "")
    if (fetch := fetch_status(pod)) and not (fetch.state.waiting or fetch.state.terminated):
        return "fetching its code"
    every = statuses(pod)
    waiting = [(each, each.state.waiting) for each in every if each.state.waiting]
    if not waiting:
        return ""
    container, state = min(waiting, key=lambda each: each[1].reason in ORDINARY_WAITS)
    named = len(every) > 1 and container is not worker_status(pod) and state.reason not in ORDINARY_WAITS
    return ": ".join(filter(None, (f"container {container.name}" if named else "", state.reason, state.message)))


def cause_of_waiting(pods: Iterable[Pod]) -> Cause:
    """What kind of cause keeps these pods from starting, by what their kubelets say."""
    reasons = (each.state.waiting.reason for pod in pods for each in statuses(pod) if each.state.waiting)
    return Cause(next(filter(None, map(_WAITS.get, reasons)), CauseKind.UNKNOWN))


def was_interrupted(pod: Pod) -> bool:
    """Whether the pod was stopped from outside. A worker that checkpoints and exits 0 on SIGTERM has not finished."""
    if _ended_before_deletion(pod):
        return False
    if condition(pod.status.conditions, "DisruptionTarget").status == "True" or pod.status.reason in _KUBELET_STOPS:
        return True
    # A pod that had already ended is deleted without a grace period.
    deleted = pod.metadata.deletion_timestamp is not None
    return deleted and (not pod.finished or bool(pod.metadata.deletion_grace_period_seconds))


def was_preempted(pod: Pod) -> bool:
    """Whether kube-scheduler or the kubelet preempted the pod for one of higher priority."""
    disruption = condition(pod.status.conditions, "DisruptionTarget")
    by_scheduler = (disruption.status, disruption.reason) == ("True", "PreemptionByScheduler")
    return by_scheduler or pod.status.reason == "Preempting"


def failure_of(rank: int, pod: Pod) -> AttemptEnd:
    node = pod.spec.node_name
    status = pod.status
    if _was_refused(pod):
        message = f"{node} refused worker {rank}: {status.message or status.reason}"
        return AttemptEnd(EndReason.REFUSED, message, (node,), cause=Cause(CauseKind.UNKNOWN))  # its spec had fitted
    if unfetched := _failed_fetch(rank, pod):
        return unfetched
    container = failed_container(pod)
    if container is None or (end := container.state.terminated) is None or status.reason:
        return AttemptEnd(
            EndReason.WORKER_FAILED, f"worker {rank} on {node} failed: {status.message or 'no cause given'}"
        )
    who = f"worker {rank} on {node}"
    if container is not worker_status(pod) and len(statuses(pod)) > 1:
        who = f"the container {container.name} of {who}"
    how = "ran out of memory" if end.reason == "OOMKilled" else f"exited with code {end.exit_code}"
    return AttemptEnd(EndReason.WORKER_FAILED, f"{who} {how}", output=end.message.strip().rpartition("\n")[2])


def _failed_fetch(rank: int, pod: Pod) -> AttemptEnd | None:
    """The end of an attempt whose code did not arrive. The job has not run, so it spends no restart."""
    fetch = fetch_status(pod)
    end = fetch.state.terminated if fetch else None
    if end is None or not end.exit_code or pod.status.reason:
        return None
    said = "it ran out of memory" if end.reason == "OOMKilled" else end.message.strip().rpartition("\n")[2]
    cause = said or f"its init container exited with code {end.exit_code}"
    if end.exit_code == BAD_ARCHIVE:
        return AttemptEnd(EndReason.INVALID, f"its code cannot be unpacked: {cause}")
    node = pod.spec.node_name
    message = f"worker {rank} on {node} could not fetch its code: {cause}"
    return AttemptEnd(EndReason.REFUSED, message, (node,), cause=Cause(CauseKind.UNKNOWN))


def _ended_before_deletion(pod: Pod) -> bool:
    """Whether the worker had ended before its pod was deleted. A running sidecar still gives the pod a grace period."""
    due = pod.metadata.deletion_timestamp
    grace = pod.metadata.deletion_grace_period_seconds or 0
    # A later deletion, such as the kubelet's last, moves the timestamp to its own time with a grace of 0 or 1.
    if not (due and grace > 1 and (end := ended_at(pod)) and has_ended(pod)) or pod.status.reason:
        return False
    return end + CLOCK_SKEW_SECONDS < parse_timestamp(due) - grace


def _was_refused(pod: Pod) -> bool:
    """Whether the kubelet's admission refused the pod. It has many reasons, and begins every message alike."""
    status = pod.status
    return status.message.startswith("Pod was rejected") or status.reason.startswith(_KUBELET_REFUSALS)


def _was_under_pressure(pod: Pod) -> bool:
    """Whether the pod was evicted because its node ran short of memory, disk or process IDs."""
    by_kubelet = condition(pod.status.conditions, "DisruptionTarget").reason == "TerminationByKubelet"
    return by_kubelet and pod.status.reason == "Evicted" and not _was_refused(pod)


ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
_WAITS = {
    **dict.fromkeys(("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"), CauseKind.IMAGE),
    "CreateContainerConfigError": CauseKind.CONFIGURATION,
}
_SHORT_OF_MEMORY = re.compile(r"low on resource: memory|MemoryPressure")
# A pod's `status.reason`. These have the condition TerminationByKubelet too, but are not the job's doing.
_KUBELET_STOPS = {"Terminated": "its node shut down", "Preempting": "a critical pod needed its room"}
_KUBELET_REFUSALS = (
    "OutOf",
    "UnexpectedAdmissionError",
    "TopologyAffinityError",
    "SMTAlignmentError",
    "NodeAffinity",
    "NodeShutdown",
)
