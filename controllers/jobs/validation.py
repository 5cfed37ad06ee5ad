"""Checks what no GpuJob may ask for. The controller repeats the CRD's checks, so a loosened CRD opens nothing."""

import re
from collections.abc import Iterator
from contextlib import suppress

from controllers.api.arrays import COUNT_VARIABLE, INDEX_VARIABLE, LONGEST_SUFFIX, ArraySpec
from controllers.api.gpujob import MAX_TAG_LENGTH, MAX_VARIABLES, GpuSharing, JobSpec
from controllers.api.index_sets import MAX_COPIES
from controllers.api.worker_container import REPORTER_VOLUME
from controllers.jobs import code_delivery, injection, rendezvous
from controllers.kube.quantity import amount
from controllers.nvidia.hardware import is_gpu_resource
from controllers.nvidia.names import GPU_RESOURCE
from controllers.util.problem import Problem

SAFE_VOLUMES = "emptyDir, persistentVolumeClaim, configMap and secret"
SHARED_MEMORY_VOLUME = "gpucloud-shm"
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
UNHELD_GPUS = "would give the job GPUs that it does not hold"
MOST_DEVICES = 32  # that the API server lets one claim be allocated

# Container runtimes, device injectors and sidecar injectors take orders from keys under these names: a host device,
# a host path, an unconfined profile.
_RESERVED_KEY = re.compile(
    r"gpucloud\.dev/|([^/]*\.)?(kubernetes\.io|k8s\.io|nri\.io|gke\.io|nvidia\.com)/"
    r"|io\.(kubernetes|containerd|katacontainers|podman)\.|(org\.systemd|run\.oci|dev\.gvisor)\."
    r"|(sidecar|inject)\.istio\.io/(?!inject$)"
)
_HARMLESS_KEY = re.compile(r"(app|kubectl|cluster-autoscaler)\.kubernetes\.io/|networking\.gke\.io/")


def problems(spec: JobSpec) -> list[Problem]:
    return list(_problems(spec))


def _problems(spec: JobSpec) -> Iterator[Problem]:
    if spec.workers < 1:
        yield Problem("spec.workers", "must be 1 or more")
    for n, volume in enumerate(spec.volumes):
        sources = (volume.empty_dir, volume.persistent_volume_claim, volume.config_map, volume.secret)
        if sum(source is not None for source in sources) != 1:
            yield Problem(f"spec.volumes[{n}]", f"needs exactly one of {SAFE_VOLUMES}")
        if volume.name in (SHARED_MEMORY_VOLUME, rendezvous.VOLUME_NAME) or (
            spec.inject_reporter and volume.name == REPORTER_VOLUME
        ):
            yield Problem(f"spec.volumes[{n}].name", "is reserved")
    for n, mount in enumerate(spec.volume_mounts):
        if mount.name not in {volume.name for volume in spec.volumes}:
            yield Problem(f"spec.volumeMounts[{n}].name", f"no volume is called {mount.name}")
        # NVIDIA's container toolkit can be set to read a list of GPUs from mounts under this path.
        if "nvidia-container-devices" in mount.mount_path:
            yield Problem(f"spec.volumeMounts[{n}].mountPath", UNHELD_GPUS)
    if spec.code:
        yield from code_delivery.conflicts(spec)
    for n, variable in enumerate(spec.env):
        if variable.name == VISIBLE_DEVICES:
            yield Problem(f"spec.env[{n}].name", UNHELD_GPUS)
    for n, source in enumerate(spec.env_from):
        if (source.secret_ref is None) == (source.config_map_ref is None):
            yield Problem(f"spec.envFrom[{n}]", "needs exactly one of secretRef and configMapRef")
    if spec.inject_reporter and not injection.is_possible(spec):
        why = f"since the image's entry point and its {injection.VARIABLE} cannot be seen from here"
        yield Problem("spec.injectReporter", f"needs a command, or {injection.VARIABLE} in env, {why}")
    if spec.lock_memory and spec.run_as_user:
        why = "since only root keeps a capability; have the container runtime's memlock limit raised instead"
        yield Problem("spec.lockMemory", f"cannot go with runAsUser, {why}")
    for field, keys in (("podLabels", spec.pod_labels), ("podAnnotations", spec.pod_annotations)):
        for key in keys:
            if _RESERVED_KEY.match(key.lower()) and not _HARMLESS_KEY.match(key):
                yield Problem(f"spec.{field}", f"the key {key} is reserved")
    if spec.resources.keys() & {"cpu", "memory", "pods", GPU_RESOURCE}:
        yield Problem("spec.resources", "use the fields cpu, memory, workers and gpus for these")
    quantities = {
        "gpus": spec.gpus,
        "gpuMemory": spec.gpu_memory,
        "cpu": spec.cpu,
        "cpuLimit": spec.cpu_limit,
        "memory": spec.memory,
        "sharedMemory": spec.shared_memory,
    }
    for field, quantity in {**quantities, **{f"resources.{k}": v for k, v in spec.resources.items()}}.items():
        try:
            if amount(field, quantity or 0) < 0:
                yield Problem(f"spec.{field}", "must not be negative")
        except ValueError:
            yield Problem(f"spec.{field}", f"{quantity} is not a quantity")
    with suppress(ValueError):
        if spec.cpu and spec.cpu_limit and amount("cpu", spec.cpu_limit) < amount("cpu", spec.cpu):
            yield Problem("spec.cpuLimit", f"must be at least cpu, which is {spec.cpu}")
    if spec.sharing or spec.device_class:
        yield from _sharing_problems(spec)
    if spec.array:
        yield from _array_problems(spec, spec.array)


def _array_problems(spec: JobSpec, array: ArraySpec) -> Iterator[Problem]:
    if not 1 <= array.count <= MAX_COPIES:
        yield Problem("spec.array.count", f"must be from 1 to {MAX_COPIES:,}")
    added = (INDEX_VARIABLE, COUNT_VARIABLE)
    if len(spec.env) > (most := MAX_VARIABLES - len(added)):
        yield Problem("spec.env", f"must have at most {most} entries in an array, which adds {' and '.join(added)}")
    if spec.checkpoint and len(spec.checkpoint.tag) > (most := MAX_TAG_LENGTH - LONGEST_SUFFIX):
        yield Problem("spec.checkpoint.tag", f"must be at most {most} characters in an array, which adds each index")


def _sharing_problems(spec: JobSpec) -> Iterator[Problem]:
    asked = f"sharing: {spec.sharing}" if spec.sharing else "deviceClass"
    if spec.sharing and spec.device_class:
        yield Problem("spec.sharing", "cannot go with deviceClass, since the class says what its devices are")
    elif spec.sharing is GpuSharing.SHARE and spec.gpus != 1:
        yield Problem("spec.gpus", f"must be 1 with {asked}, since two shares can be of one card")
    elif spec.sharing is GpuSharing.SLICE and spec.gpus != 1:
        yield Problem("spec.gpus", f"must be 1 with {asked}; ask for more gpuMemory or more workers")
    elif spec.gpus == 0:
        yield Problem("spec.gpus", f"must be 1 or more with {asked}")
    elif spec.device_class and spec.gpus > MOST_DEVICES:
        yield Problem("spec.gpus", f"must be {MOST_DEVICES} or fewer with {asked}")
    if spec.sharing is GpuSharing.SLICE and spec.gpu_memory in (None, 0, "0"):
        yield Problem("spec.gpuMemory", f"is required with {asked}, such as 10G")
    if spec.device_class and spec.gpu_memory:
        yield Problem("spec.gpuMemory", "cannot go with deviceClass; name a class that selects by memory")
    for name in filter(is_gpu_resource, spec.resources):
        yield Problem(f"spec.resources.{name}", f"cannot go with {asked}")
