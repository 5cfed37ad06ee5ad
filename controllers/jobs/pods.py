"""Builds the manifests of a GpuJob's pods, Service, Secret and ResourceClaimTemplate."""

import re
from typing import Any, NamedTuple

from msgspec.structs import replace

from controllers.api import names
from controllers.api.gpujob import GPU_JOBS, GpuJob, JobSpec
from controllers.api.pod_inputs import EmptyDir, EnvVar, EnvVarSource, JobVolume, KeySelector, VolumeMount
from controllers.api.worker_container import CONTAINER
from controllers.jobs import code_delivery, injection, rendezvous
from controllers.jobs.assignments import affinity, assignment_of
from controllers.jobs.code_delivery import DEFAULT_FETCHER, Fetcher
from controllers.jobs.validation import SHARED_MEMORY_VOLUME, VISIBLE_DEVICES
from controllers.kube.objects import Toleration
from controllers.kube.quantity import Quantity, amount
from controllers.nvidia.hardware import is_gpu_resource
from controllers.nvidia.names import GPU_RESOURCE, GPU_TAINT

MASTER_PORT = 29500
TORCHRUN_SHUTDOWN = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"  # read from PyTorch 2.12
TORCHRUN_SHUTDOWN_SECONDS = 30  # from SIGTERM until it kills its processes, unless it is told otherwise
CLAIM = "gpus"
CHANNEL_CLAIM = "imex-channel"
TOKEN_KEY = "token"
SHARING = f"{names.GROUP}/sharing"  # a pod's label, since its request does not say whether it is for a card
CHANNEL = f"{names.GROUP}/imex-channel"  # a label of the pods that claim one
# Karpenter does not see the pin, and would move one worker of a running gang to a cheaper node.
ANNOTATIONS = {"karpenter.sh/do-not-disrupt": "true", "kubectl.kubernetes.io/default-container": CONTAINER}


class NamespaceInputs(NamedTuple):
    """What the job's namespace adds to its spec."""

    variables: tuple[EnvVar, ...] = ()  # of its `envFrom`
    cpu_limit: Quantity | None = None


NO_NAMESPACE_INPUTS = NamespaceInputs()


def worker_request(spec: JobSpec, gpus_as: str = GPU_RESOURCE) -> dict[str, Quantity]:
    # As in any pod, a limit with no request is the request too.
    cpu = spec.cpu_limit if spec.cpu is None else spec.cpu
    asked = {**spec.resources, "cpu": cpu, "memory": spec.memory, gpus_as: spec.gpus}
    return {resource: quantity for resource, quantity in asked.items() if quantity and amount(resource, quantity)}


def worker_tolerations(spec: JobSpec) -> tuple[Toleration, ...]:
    """The job's tolerations, with that of the usual taint of GPU nodes if the job asks for a GPU resource."""
    gpu_taint = Toleration(GPU_TAINT, "Exists", effect="NoSchedule")
    return (*spec.tolerations, gpu_taint) if _wants_gpus(spec) else spec.tolerations


def _wants_gpus(spec: JobSpec) -> bool:
    return any(map(is_gpu_resource, worker_request(spec)))


def pod_name(job: GpuJob, rank: int) -> str:
    # A pod on a dead node keeps its name for as long as the node is away, hence the epoch in later attempts' names.
    return job.name + _suffix(job, rank)


def spare_pod_name(job: GpuJob, rank: int) -> str:
    """The name to use if the usual one is taken: the lone job `x-2` and rank 2 of the gang `x` both want `x-2`."""
    return f"{pod_name(job, rank)}-{job.metadata.uid[:8]}"


def service_name(job: GpuJob) -> str:
    # Part of the UID keeps a job from taking the name of somebody's Service.
    return f"{_dns_stem(job)}-{job.metadata.uid[:5]}"


def service(job: GpuJob) -> dict[str, Any]:
    return {
        "metadata": _metadata(job, service_name(job), {}),
        "spec": {
            "clusterIP": "None",
            "selector": {names.JOB_UID: job.metadata.uid},
            "publishNotReadyAddresses": True,
            "ports": [{"name": "rendezvous", "port": MASTER_PORT}],
        },
    }


def claim_template(job: GpuJob) -> dict[str, Any]:
    # A template cannot be changed, so each spec has its own.
    name = f"{service_name(job)}-{job.spec.fingerprint()[:8]}"
    exactly = {"deviceClassName": job.spec.device_class, "allocationMode": "ExactCount", "count": job.spec.gpus}
    return {
        "metadata": _metadata(job, name, {}),
        "spec": {"spec": {"devices": {"requests": [{"name": CLAIM, "exactly": exactly}]}}},
    }


def secret_name(job: GpuJob, epoch: int) -> str:
    return f"{service_name(job)}-token-{epoch}"


def token_secret(job: GpuJob, token: str, files: dict[str, str] | None = None) -> dict[str, Any]:
    data = {TOKEN_KEY: token, **(files or {}), **(injection.reporter_files() if job.spec.inject_reporter else {})}
    return {"metadata": _metadata(job, secret_name(job, job.status.epoch), {}), "immutable": True, "stringData": data}


def pod(
    job: GpuJob,
    rank: int,
    url: str | None = None,
    found: NamespaceInputs = NO_NAMESPACE_INPUTS,
    fetcher: Fetcher = DEFAULT_FETCHER,
) -> dict[str, Any]:
    """The pod of one rank. `url` is the console's, if this attempt has a token for it."""
    spec = job.spec
    labels = {**spec.pod_labels, names.RANK: str(rank), names.EPOCH: str(job.status.epoch), names.QUEUE: job.queue}
    labels |= job.array_labels
    volumes: list[object] = [*spec.volumes]
    mounts: list[object] = [*spec.volume_mounts]
    if spec.shared_memory:
        volumes.append(JobVolume(SHARED_MEMORY_VOLUME, EmptyDir("Memory", spec.shared_memory)))
        mounts.append(VolumeMount(SHARED_MEMORY_VOLUME, "/dev/shm"))
    if rendezvous.applies_to(spec):
        volumes.append(rendezvous.VOLUME)
        mounts.append(rendezvous.MOUNT)
    if spec.inject_reporter and url:
        spec = injection.injected(spec)
        volumes.append(injection.volume(secret_name(job, job.status.epoch)))
        mounts.append(injection.MOUNT)
    resources = _resources(job, rank, found)
    init_containers = []
    if spec.code:
        volumes.append(code_delivery.volume(spec))
        mounts.append(code_delivery.MOUNT)
        if url:
            volumes.append(fetcher.volume(secret_name(job, job.status.epoch)))
            env = [EnvVar("GPUCLOUD_URL", url.rstrip("/")), _token_variable(job), EnvVar(VISIBLE_DEVICES, "void")]
            init_containers.append(fetcher.container(spec.code, env, resources))
    if spec.sharing:
        labels[SHARING] = spec.sharing.value
    if spec.compute_domain_claim:
        labels[CHANNEL] = "true"
    templates = _claim_templates(job)
    container = {
        "name": CONTAINER,
        "image": spec.image,
        "command": spec.command,
        "args": spec.args,
        "workingDir": code_delivery.working_dir(spec),
        "env": _environment(replace(job, spec=spec), rank, url, found.variables),
        "resources": resources,
        "volumeMounts": mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": _container_security(spec),
    }
    gang = {"hostname": _hostname(job, rank), "subdomain": service_name(job)} if spec.workers > 1 else {}
    claims = [{"name": name, "resourceClaimTemplateName": template} for name, template in templates.items()]
    return {
        "metadata": {**_metadata(job, pod_name(job, rank), labels), "annotations": ANNOTATIONS | spec.pod_annotations},
        "spec": {
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": volumes,
            "affinity": _affinity(job, rank),
            "nodeSelector": spec.node_selector,
            "tolerations": worker_tolerations(spec),
            "terminationGracePeriodSeconds": spec.checkpoint_grace_seconds,
            "imagePullSecrets": spec.image_pull_secrets,
            "priorityClassName": names.PREEMPTOR_CLASS if job.status.preemption else None,
            "runtimeClassName": spec.runtime_class_name or None,
            "serviceAccountName": spec.service_account or None,
            # Cloud identity brings a token of its own, which the API server does not accept.
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": _pod_security(spec),
            **gang,
            **({"initContainers": init_containers} if init_containers else {}),
            **({"resourceClaims": claims} if claims else {}),
        },
    }


def _claim_templates(job: GpuJob) -> dict[str, str]:
    gpus = claim_template(job)["metadata"]["name"] if job.spec.device_class else ""
    return {name: each for name, each in ((CLAIM, gpus), (CHANNEL_CLAIM, job.spec.compute_domain_claim)) if each}


def _resources(job: GpuJob, rank: int, found: NamespaceInputs) -> dict[str, Any]:
    spec = job.spec
    assignment = assignment_of(job.status, rank)
    request = worker_request(spec, assignment.resource if assignment else GPU_RESOURCE)
    if spec.device_class:
        request.pop(GPU_RESOURCE, None)
    # A CPU limit that nobody asked for would only throttle the data loaders.
    limits = {name: each for name, each in request.items() if name != "cpu"}
    if cpu := spec.cpu_limit or found.cpu_limit:
        limits["cpu"] = cpu
        request.setdefault("cpu", 0)  # or else `cpu: 0` would request the limit
    claims = [{"name": name} for name in _claim_templates(job)]
    return {"requests": request, "limits": limits, **({"claims": claims} if claims else {})}


def _affinity(job: GpuJob, rank: int) -> dict[str, Any]:
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    # We never bind: the pod is pinned, and kube-scheduler has the last word.
    pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [job.status.nodes[rank]]}]}
    if assignment := assignment_of(job.status, rank):
        pin["matchExpressions"] = affinity(assignment)
    rules: dict[str, Any] = {"nodeAffinity": {required: {"nodeSelectorTerms": [pin]}}}
    if job.spec.compute_domain_claim:
        # A node offers one channel. Said as a rule between pods, that is something placement can see.
        others = {"labelSelector": {"matchLabels": {CHANNEL: "true"}}, "namespaceSelector": {}}
        rules["podAntiAffinity"] = {required: [{**others, "topologyKey": "kubernetes.io/hostname"}]}
    return rules


def _container_security(spec: JobSpec) -> dict[str, Any]:
    security: dict[str, Any] = {"privileged": False, "allowPrivilegeEscalation": False}
    if spec.run_as_user:
        security["capabilities"] = {"drop": ["ALL"]}
    elif spec.lock_memory:
        security["capabilities"] = {"add": ["IPC_LOCK"]}
    return security


def _pod_security(spec: JobSpec) -> dict[str, Any]:
    security: dict[str, Any] = {"seccompProfile": {"type": "RuntimeDefault"}}
    if spec.run_as_user:
        security |= {"runAsUser": spec.run_as_user, "runAsNonRoot": True}
    if spec.fs_group is not None:
        # The default walks the whole volume at every start.
        security |= {"fsGroup": spec.fs_group, "fsGroupChangePolicy": "OnRootMismatch"}
    return security


def _environment(job: GpuJob, rank: int, url: str | None, imported: tuple[EnvVar, ...]) -> list[EnvVar]:
    spec = job.spec
    ours: dict[str, object] = {
        "GPUCLOUD_JOB": job.key,
        "GPUCLOUD_EPOCH": job.status.epoch,
        "PET_NNODES": spec.workers,
        "PET_NPROC_PER_NODE": spec.gpus or 1,
        "PET_NODE_RANK": rank,
    }
    # Unlike the others it is only a default, so it gives way to `envFrom` too.
    chosen = any(each.name == TORCHRUN_SHUTDOWN for each in imported)
    if spec.checkpoint_grace_seconds != TORCHRUN_SHUTDOWN_SECONDS and not chosen:
        ours[TORCHRUN_SHUTDOWN] = spec.checkpoint_grace_seconds
    if spec.workers > 1:
        ours["PET_MASTER_ADDR"] = f"{_hostname(job, 0)}.{service_name(job)}.{job.metadata.namespace}.svc"
        ours["PET_MASTER_PORT"] = MASTER_PORT
    if spec.device_class or not _wants_gpus(spec):
        # CUDA images set this to `all`, which shows a pod every GPU of its node unless the device plugin overrides it.
        ours[VISIBLE_DEVICES] = "void"
    if url:
        ours |= {"GPUCLOUD_URL": url.rstrip("/"), "GPUCLOUD_CHECKPOINT": job.checkpoint_tag}
        ours |= {"GPUCLOUD_MODEL": spec.model} if spec.model else {}
    given = [EnvVar(name, str(value)) for name, value in ours.items()]
    if url:
        given.append(_token_variable(job))
    if rendezvous.applies_to(spec):
        given.append(rendezvous.VARIABLE)
    theirs = {each.name for each in spec.env}
    taken = {each.name for each in given}
    given = [*(each for each in imported if each.name not in taken), *given]
    # Ours come first, so that the job's own variables can refer to them as $(NAME).
    return [*(each for each in given if each.name not in theirs), *spec.env]


def _token_variable(job: GpuJob) -> EnvVar:
    return EnvVar("GPUCLOUD_TOKEN", "", EnvVarSource(KeySelector(secret_name(job, job.status.epoch), TOKEN_KEY)))


def _metadata(job: GpuJob, name: str, labels: dict[str, str]) -> dict[str, Any]:
    meta = job.metadata
    owner = {"apiVersion": GPU_JOBS.api_version, "kind": GPU_JOBS.kind, "name": meta.name, "uid": meta.uid}
    return {
        "name": name,
        "namespace": meta.namespace,
        "labels": {**labels, names.JOB: meta.name, names.JOB_UID: meta.uid},
        "ownerReferences": [{**owner, "controller": True}],
    }


def _suffix(job: GpuJob, rank: int) -> str:
    epoch = job.status.epoch
    return (f"-e{epoch}" if epoch > 1 else "") + (f"-{rank}" if job.spec.workers > 1 else "")


def _hostname(job: GpuJob, rank: int) -> str:
    return _dns_stem(job) + _suffix(job, rank)


def _dns_stem(job: GpuJob) -> str:
    """The job's name as the start of a DNS label: no dots, a letter first, and room for a suffix."""
    return re.sub(r"^(?=\d)", "job-", job.name.replace(".", "-"))[:45].rstrip("-")
