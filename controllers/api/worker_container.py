"""The state of a GpuJob's worker container, apart from the sidecars that webhooks inject into its pod."""

from controllers.api.gpujob import job_key
from controllers.kube.clock import parse_timestamp
from controllers.kube.objects import ContainerStatus, Pod

CONTAINER = "worker"
DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"  # a pod's annotation
# The volume that `spec.injectReporter` adds, and where it is mounted.
REPORTER_VOLUME = "gpucloud-reporter"
REPORTER_PATH = f"/run/{REPORTER_VOLUME}"


def worker_status(pod: Pod) -> ContainerStatus | None:
    """The worker container's status. None until the kubelet reports it, and for a pod that is not a GpuJob's."""
    own = next((each for each in pod.status.container_statuses if each.name == CONTAINER), None)
    return own if own and job_key(pod) else None


def statuses(pod: Pod) -> list[ContainerStatus]:
    """The status of every container, with the worker's first."""
    own = worker_status(pod)
    return sorted((*pod.status.init_container_statuses, *pod.status.container_statuses), key=lambda s: s is not own)


def failed_container(pod: Pod) -> ContainerStatus | None:
    """The container whose end best explains a failed pod. None if none has ended."""
    # The kubelet stops native sidecars after a failure, and how they take that is not its cause.
    sidecars = {each.name for each in pod.spec.init_containers if each.restart_policy == "Always"}
    ends = [(each, each.state.terminated) for each in statuses(pod) if each.state.terminated]
    return min(ends, key=lambda each: (not each[1].exit_code, each[0].name in sidecars))[0] if ends else None


def telling_container(pod: Pod) -> str:
    """The container whose log may say why the pod failed, or is about to."""
    if phase_of(pod) == "Failed" and (failed := failed_container(pod)):
        return failed.name
    return main_container(pod)


def main_container(pod: Pod) -> str:
    """A GpuJob's worker, and in any other pod the container that `kubectl logs` would choose."""
    if job_key(pod):
        return CONTAINER
    containers = [each.name for each in pod.spec.containers]
    marked = pod.metadata.annotations.get(DEFAULT_CONTAINER, "")
    return marked if marked in containers else next(iter(containers), "")


def phase_of(pod: Pod) -> str:
    """The phase that a GpuJob's pod would have without sidecars. For any other pod, its own phase."""
    own = worker_status(pod)
    status = pod.status
    if own is None or (pod.finished and (status.reason or not own.state.terminated)):
        return status.phase
    if not own.state.terminated:
        return "Pending" if own.state.waiting else "Running"
    # A kubelet that stops a whole pod reports the containers' ends before it says why, and an evicted worker may
    # exit 0. So unless a sidecar outlives the worker, its end counts only together with the pod's.
    if not pod.finished and all(each.state.terminated for each in statuses(pod)):
        return status.phase
    return "Failed" if own.state.terminated.exit_code else "Succeeded"


def ended_at(pod: Pod) -> float | None:
    """When the pod's main container ended, by its node's clock."""
    own = next((each for each in pod.status.container_statuses if each.name == main_container(pod)), None)
    end = own.state.terminated if own else None
    return parse_timestamp(end.finished_at) if end and end.finished_at else None


def has_ended(pod: Pod) -> bool:
    return phase_of(pod) in ("Succeeded", "Failed")


def outlived_by_sidecar(pod: Pod) -> bool:
    """Whether an ordinary sidecar keeps the pod, and so its GPUs, after the worker. The kubelet stops native ones."""
    outlived = not all(each.state.terminated for each in pod.status.container_statuses)
    return outlived and not pod.finished and has_ended(pod)
