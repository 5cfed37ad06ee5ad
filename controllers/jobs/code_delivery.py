"""Gives each worker the directory that `spec.code` names.

An init container fetches and unpacks it into an emptyDir, so nothing is asked of the job's own image. Its program
travels in the attempt's Secret, as the reporter's does. So any image with Python can run it, and it is never of another
release than the controllers.
"""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from controllers.api.gpujob import JobSpec, job_key
from controllers.api.pod_inputs import EmptyDir, EnvVar, JobVolume, VolumeMount
from controllers.config import DEFAULT_CODE_IMAGE, PREFIX
from controllers.kube.objects import ContainerStatus, Pod
from controllers.kube.quantity import Quantity, amount
from controllers.util.problem import Problem

CONTAINER = "gpucloud-code"
VOLUME_NAME = "gpucloud-code"
PATH = "/code"
MOUNT = VolumeMount(VOLUME_NAME, PATH)
VOLUME_SIZE = "100Gi"  # it is the working directory, so it also holds what the job writes there
PROGRAM_VOLUME = "gpucloud-fetch"
NO_JOB_URL = f"workers could not fetch code from the console, since {PREFIX}JOB_URL is not set"

_PROGRAM_PATH = f"/run/{PROGRAM_VOLUME}"
_SOURCES = ("gpucloud_code.py", "gpucloud_artifacts.py")
_AUTHORITIES = "ca.crt"
_STORAGE = "ephemeral-storage"


@dataclass(frozen=True)
class Fetcher:
    """The init container, as this installation's settings have it."""

    image: str = DEFAULT_CODE_IMAGE
    ca_file: Path | None = None

    def files(self) -> dict[str, str]:
        """What it needs in the attempt's Secret. Raises OSError."""
        return _program() | ({_AUTHORITIES: self.ca_file.read_text("ascii", "ignore")} if self.ca_file else {})

    def volume(self, secret: str) -> dict[str, Any]:
        keys = (*_SOURCES, _AUTHORITIES) if self.ca_file else _SOURCES
        items = [{"key": key, "path": key} for key in keys]
        return {"name": PROGRAM_VOLUME, "secret": {"secretName": secret, "items": items}}

    def container(self, digest: str, env: list[EnvVar], worker_resources: dict[str, Any]) -> dict[str, Any]:
        trust = [EnvVar("SSL_CERT_FILE", f"{_PROGRAM_PATH}/{_AUTHORITIES}")] if self.ca_file else []
        return {
            "name": CONTAINER,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["python3", "-B", f"{_PROGRAM_PATH}/{_SOURCES[0]}", digest, PATH],
            "env": [*env, *trust],
            "resources": _resources(worker_resources),
            "volumeMounts": [MOUNT, {"name": PROGRAM_VOLUME, "mountPath": _PROGRAM_PATH, "readOnly": True}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }


DEFAULT_FETCHER = Fetcher()


def volume(spec: JobSpec) -> JobVolume:
    return JobVolume(VOLUME_NAME, EmptyDir(size_limit=spec.resources.get(_STORAGE) or VOLUME_SIZE))


def working_dir(spec: JobSpec) -> str:
    """With code, a relative path is under it."""
    return posixpath.normpath(posixpath.join(PATH, spec.working_dir)) if spec.code else spec.working_dir


def conflicts(spec: JobSpec) -> Iterator[Problem]:
    """What of a job's own volumes is in the way of its code."""
    for n, each in enumerate(spec.volumes):
        if each.name in (VOLUME_NAME, PROGRAM_VOLUME):
            yield Problem(f"spec.volumes[{n}].name", "is reserved")
    for n, mount in enumerate(spec.volume_mounts):
        if posixpath.normpath(mount.mount_path) == PATH:
            yield Problem(f"spec.volumeMounts[{n}].mountPath", f"{PATH} is where the job's code goes")


def fetch_status(pod: Pod) -> ContainerStatus | None:
    """The init container's status. None until the kubelet reports it, and for a pod with no code."""
    own = next((each for each in pod.status.init_container_statuses if each.name == CONTAINER), None)
    return own if own and job_key(pod) else None


def _resources(worker: dict[str, Any]) -> dict[str, dict[str, Quantity]]:
    """The worker's own CPU, memory and storage.

    A pod needs the larger of the two containers' requests, so its request and its class of service stay as they are,
    and a quota or a LimitRange that lets the worker in lets this in.
    """
    requests, limits = (
        {name: worker[side][name] for name in ("cpu", "memory", _STORAGE) if name in worker[side]}
        for side in ("requests", "limits")
    )
    millis = amount("cpu", limits.get("cpu", 0))
    if millis > 1000 and not millis % 1000 and millis == amount("cpu", requests.get("cpu", 0)):
        # A kubelet with the static CPU policy would pin whole cores with no regard to the GPUs, and hand them on.
        requests["cpu"] = limits["cpu"] = f"{millis - 1}m"
    return {"requests": requests, "limits": limits}


@cache
def _program() -> dict[str, str]:
    return {name: (files("controllers.sdk") / name).read_text() for name in _SOURCES}
