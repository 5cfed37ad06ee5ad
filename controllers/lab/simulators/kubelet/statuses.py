"""A pod's status as a kubelet reports it: a state for each container, and the phase that follows from those."""

from typing import Any

from controllers.kube.clock import format_timestamp
from controllers.lab.simulators.kubelet.pods import ContainerExit, LabContainer, LabPod

TERMINATED = ContainerExit(143)
KILLED = ContainerExit(137)
COMPLETED = ContainerExit(0)
PAST_DEADLINE = {
    "phase": "Failed",
    "reason": "DeadlineExceeded",
    "message": "Pod was active on the node longer than the specified deadline",
}
# Reserved for documentation, and never dialled. An EndpointSlice refuses the loopback address that commands use.
SANDBOX_ADDRESS = "192.0.2.1"


def pod_status(
    pod: LabPod, identity: str, ending: ContainerExit | None, now: float, *, stopped: bool
) -> dict[str, Any]:
    """The status of a pod that has started. `ending` is the main container's exit, unless one was reported before.

    With `stopped`, the sidecars end too and the phase is final. Otherwise the pod stays Running, because a kubelet
    reports a container's exit at once and the phase only after cleaning up.
    """
    began = pod.status.start_time or format_timestamp(now)
    at = format_timestamp(now)
    main_ended_at = at
    if end := pod.end:
        ending = ContainerExit(end.exit_code, end.message, end.reason)
        main_ended_at = end.finished_at or at
    sidecars = pod.sidecars
    over = ending is not None and stopped
    sidecars_end = TERMINATED if over else None

    def report(container: LabContainer, how: ContainerExit | None, when: str) -> dict[str, Any]:
        state = _state(how, began, when)
        common = {"containerID": identity, "ready": how is None, "started": how is None, "state": state}
        return {"name": container.name, "image": container.image, **common}

    failed = bool(sidecars or (ending and ending.exit_code))  # a native sidecar's exit code does not count
    return {
        "phase": "Running" if not over else "Failed" if failed else "Succeeded",
        "startTime": began,
        "conditions": _conditions(at, ready=ending is None, failed=failed, sandbox=not over),
        "initContainerStatuses": [
            report(each, sidecars_end, at) if each.restart_policy == "Always" else report(each, COMPLETED, began)
            for each in pod.spec.init_containers
        ],
        "containerStatuses": [
            report(each, sidecars_end, at) if each in sidecars else report(each, ending, main_ended_at)
            for each in sorted(pod.spec.containers, key=lambda each: each.name)
        ],
    }


def initializing_status(
    pod: LabPod, name: str, began: float, failure: ContainerExit | None, now: float
) -> dict[str, Any]:
    """The status of a pod while this init container runs, or once it has failed. The rest wait, even then."""
    since = format_timestamp(began)
    reached = [each.name for each in pod.spec.init_containers].index(name)
    states = [*[_state(COMPLETED, since, since)] * reached, _state(failure, since, format_timestamp(now))]
    states += [{"waiting": {"reason": "PodInitializing"}}] * (len(pod.spec.init_containers) - len(states))
    return {
        **waiting_status(pod, "PodInitializing"),
        "phase": "Failed" if failure else "Pending",
        "podIP": SANDBOX_ADDRESS,
        "initContainerStatuses": [
            {"name": each.name, "image": each.image, "state": state}
            for each, state in zip(pod.spec.init_containers, states, strict=True)
        ],
    }


def ready_again(now: float) -> dict[str, Any]:
    return {
        "conditions": [{"type": "Ready", "status": "True", "reason": None, "lastTransitionTime": format_timestamp(now)}]
    }


def never_started(pod: LabPod, now: float) -> dict[str, Any]:
    """The status of a pod that was deleted before its containers ran, which a kubelet reports before removing it."""
    message = "The container could not be located when the pod was terminated"
    state = {"terminated": {"exitCode": KILLED.exit_code, "reason": "ContainerStatusUnknown", "message": message}}
    return {
        "phase": "Failed",
        "conditions": _conditions(format_timestamp(now), ready=False, failed=True, sandbox=False),
        "containerStatuses": [
            {"name": each.name, "image": each.image, "state": state}
            for each in sorted(pod.spec.containers, key=lambda each: each.name)
        ],
    }


def config_error_status(pod: LabPod, message: str) -> dict[str, Any]:
    """The status of a pod whose sandbox is up and has an address, but whose main container cannot be created."""
    error = {"reason": "CreateContainerConfigError", "message": message}
    idle = {"reason": "ContainerCreating"}
    return {
        "podIP": SANDBOX_ADDRESS,
        "initContainerStatuses": [
            {"name": each.name, "image": each.image, "state": {"terminated": {"exitCode": 0, "reason": "Completed"}}}
            for each in pod.spec.init_containers
            if each.restart_policy != "Always"
        ],
        "containerStatuses": [
            {"name": each.name, "image": each.image, "state": {"waiting": error if each is pod.main else idle}}
            for each in sorted(pod.spec.containers, key=lambda each: each.name)
        ],
    }


def waiting_status(pod: LabPod, reason: str, message: str = "") -> dict[str, Any]:
    """The status of a pod whose containers cannot be created yet."""
    state = {"waiting": {"reason": reason, "message": message}}
    return {
        "containerStatuses": [
            {"name": each.name, "image": each.image, "state": state}
            for each in sorted(pod.spec.containers, key=lambda each: each.name)
        ]
    }


def _state(how: ContainerExit | None, began: str, ended: str) -> dict[str, Any]:
    if how is None:
        return {"running": {"startedAt": began}}
    reason = how.reason or ("Error" if how.exit_code else "Completed")
    fields = {"exitCode": how.exit_code, "reason": reason, "message": how.message}
    return {"terminated": {**fields, "startedAt": began, "finishedAt": ended}}


def _conditions(at: str, *, ready: bool, failed: bool, sandbox: bool) -> list[dict[str, Any]]:
    why = None if ready else "PodFailed" if failed else "PodCompleted"
    fields = {
        "PodReadyToStartContainers": (sandbox, None),
        "Initialized": (True, None if failed else why),
        "ContainersReady": (ready, why),
        "Ready": (ready, why),
    }
    return [
        {"type": kind, "status": str(holds), "reason": reason, "lastTransitionTime": at}
        for kind, (holds, reason) in fields.items()
    ]
