"""GpuJob as the controllers see it. A field that is not here cannot reach a pod, whatever the CRD lets in."""

import hashlib
from enum import StrEnum
from functools import partial
from typing import Annotated, Any, ClassVar

import msgspec

from controllers.api import names
from controllers.api.arrays import ARRAY, ARRAY_INDEX, ArraySpec, copy_name
from controllers.api.field_types import (
    INT32_MAX,
    LABEL_VALUE_LENGTH,
    DnsSubdomain,
    GpuModel,
    Labels,
    ObjectName,
    Priority,
    QueueName,
    ResourceQuantity,
)
from controllers.api.index_sets import MAX_COPIES
from controllers.api.pod_inputs import (
    EnvFromSource,
    EnvVar,
    JobToleration,
    JobVolume,
    LocalObjectReference,
    VolumeMount,
)
from controllers.api.schema import AGE, MESSAGE, PHASE, Column, Crd, Field, Rule, declared_fields
from controllers.api.workload import HELD, SUSPENDED, UNSET_QUEUE, QueuedObject, TopologyRequest, queue_for
from controllers.kube.objects import KubeObject, KubeStruct, Pod
from controllers.kube.resources import Resource
from controllers.util.units import parse_seconds, parse_size, size_as_quantity

MAX_VARIABLES = 256
MAX_TAG_LENGTH = 128
_DAY = 86_400
MAX_GRACE_SECONDS = _DAY
_DIGEST = "^sha256:[0-9a-f]{64}$"
_NO_DUPLICATE_RESOURCES = Rule(
    "!['cpu', 'memory', 'pods', 'nvidia.com/gpu'].exists(name, name in self)",
    "use the fields cpu, memory, workers and gpus for these",
)

# gpuctl, the form and the API also take these as people type them: `16 GB` or `10m`.
Size = Annotated[ResourceQuantity, Field(parse=size_as_quantity)]
Seconds = Annotated[int, Field(parse=parse_seconds)]


class GpuSharing(StrEnum):
    """What each of a job's GPUs is: the values of `spec.sharing`."""

    EXCLUSIVE = "exclusive"
    SHARE = "share"
    SLICE = "slice"


class CheckpointSpec(KubeStruct, frozen=True):
    tag: Annotated[
        str,
        Field(
            "The tag, within the job's namespace.",
            unset="`JOB/checkpoint`",
            max_length=MAX_TAG_LENGTH,
            pattern="^[A-Za-z0-9][-A-Za-z0-9_.]*([/:][A-Za-z0-9][-A-Za-z0-9_.]*)*$",
        ),
    ] = ""
    take_over: Annotated[bool, Field("Take the tag from the job that wrote it before.")] = False


class JobSpec(KubeStruct, frozen=True):
    image: Annotated[
        str, Field("The container image of every worker.", required=True, max_length=512, pattern=r"^\S+$")
    ] = ""
    command: Annotated[tuple[str, ...], Field("The container's command.", unset="the image's", max_items=256)] = ()
    args: Annotated[tuple[str, ...], Field("The command's arguments.", max_items=256)] = ()
    working_dir: Annotated[str, Field("The container's working directory.", unset="the image's", max_length=1024)] = ""
    gpus: Annotated[
        int,
        Field(
            "GPUs for each worker: units of nvidia.com/gpu, unless `sharing` or `deviceClass` says otherwise.",
            required=True,
            minimum=0,
            maximum=1024,
        ),
    ] = 0
    gpu_model: GpuModel = ""
    gpu_memory: Annotated[
        Size | None,
        Field(
            "The least memory of each GPU. Cards report a little under their name, so ask for 80G and not 80Gi.",
            unset="any",
        ),
    ] = None
    sharing: Annotated[
        GpuSharing | None,
        Field(
            "Whole cards only, one time-sliced or MPS share, or one MIG slice that holds `gpuMemory`.",
            unset="whatever the node offers",
        ),
    ] = None
    device_class: Annotated[
        DnsSubdomain, Field("Take the GPUs through DRA, as devices of this DeviceClass, such as gpu.nvidia.com.")
    ] = ""
    workers: Annotated[int, Field("The number of pods.", server_default=True, minimum=1, maximum=4096)] = 1
    queue: Annotated[
        QueueName, Field("The GpuQueue that the job waits in.", unset=UNSET_QUEUE, restarts_gang=False)
    ] = ""
    priority: Annotated[
        Priority, Field("Higher starts first, and may preempt.", server_default=True, restarts_gang=False)
    ] = 0
    cpu: Annotated[
        ResourceQuantity | None,
        Field("Each worker's CPU request. It is not a limit, so that data loaders are not throttled."),
    ] = None
    memory: Annotated[Size | None, Field("Each worker's memory, as both request and limit.")] = None
    shared_memory: Annotated[Size | None, Field("The size of /dev/shm.", unset="the runtime's")] = None
    resources: Annotated[
        dict[str, ResourceQuantity],
        Field(
            "Other resources for each worker, such as rdma/hca, nvidia.com/mig-1g.10gb or huge pages.",
            max_properties=16,
            rules=(_NO_DUPLICATE_RESOURCES,),
        ),
    ] = {}
    env: Annotated[tuple[EnvVar, ...], Field("Environment variables, as in a container.", max_items=MAX_VARIABLES)] = ()
    volumes: Annotated[
        tuple[JobVolume, ...],
        Field(
            "Volumes of the four kinds that give no access to the node.",
            max_items=64,
            list_type="map",
            list_map_keys=("name",),
        ),
    ] = ()
    volume_mounts: Annotated[tuple[VolumeMount, ...], Field("Where the volumes are mounted.", max_items=64)] = ()
    node_selector: Annotated[Labels, Field("Labels that each worker's node must have.")] = {}
    tolerations: Annotated[
        tuple[JobToleration, ...], Field("Taints that the workers tolerate, as in a pod.", max_items=64)
    ] = ()
    topology: Annotated[
        TopologyRequest | None,
        Field("How close together the workers must run.", unset="the narrowest domain that fits", max_properties=1),
    ] = None
    max_restarts: Annotated[
        int,
        Field(
            "How often the gang restarts after a worker fails. Lost nodes and preemptions do not count.",
            minimum=0,
            maximum=10_000,
            restarts_gang=False,
        ),
    ] = 3
    gradient_bytes: Annotated[
        int,
        Field(
            "Bytes in one all-reduce, for its modelled time. Placement does not depend on it.",
            unset="1 GB",
            format="int64",
            minimum=0,
            restarts_gang=False,
            parse=partial(parse_size, bare=True),
        ),
    ] = 0
    checkpoint_grace_seconds: Annotated[
        Seconds, Field("The time from SIGTERM to SIGKILL.", minimum=0, maximum=MAX_GRACE_SECONDS)
    ] = 30
    checkpoint: Annotated[
        CheckpointSpec | None, Field("The tag in the artifact store that only this job's newest attempt may write.")
    ] = None
    model: Annotated[str, Field("The digest of an artifact that every worker may pull.", pattern=_DIGEST)] = ""
    hang_seconds: Annotated[
        Seconds | None,
        Field(
            "The gang restarts after this long with no progress.",
            unset="never",
            minimum=5,
            maximum=30 * _DAY,
            restarts_gang=False,
        ),
    ] = None
    active_deadline_seconds: Annotated[
        Seconds | None,
        Field(
            "The job fails this long after it was first admitted, not counting the time that it is suspended.",
            unset="never",
            minimum=1,
            maximum=3650 * _DAY,
            restarts_gang=False,
        ),
    ] = None
    ttl_seconds_after_finished: Annotated[
        Seconds | None,
        Field(
            "The job and its pods are deleted this long after it ends.",
            unset="never",
            minimum=0,
            maximum=3650 * _DAY,
            restarts_gang=False,
        ),
    ] = None
    image_pull_secrets: Annotated[
        tuple[LocalObjectReference, ...], Field("Secrets for pulling the image, as in a pod.", max_items=16)
    ] = ()
    runtime_class_name: Annotated[ObjectName, Field("The RuntimeClass of the pods.")] = ""
    run_as_user: Annotated[
        int | None,
        Field(
            "Run as this user with no capabilities, as the restricted Pod Security level demands.",
            unset="the image's",
            minimum=1,
            maximum=INT32_MAX,
        ),
    ] = None
    pod_labels: Annotated[Labels, Field("Labels to add to each pod.")] = {}
    pod_annotations: Annotated[dict[str, str], Field("Annotations to add to each pod.", max_properties=64)] = {}
    cpu_limit: Annotated[
        ResourceQuantity | None,
        Field("Each worker's CPU limit, at least `cpu`. Without `cpu` it is the request too.", unset="no limit"),
    ] = None
    env_from: Annotated[
        tuple[EnvFromSource, ...],
        Field("A variable for each key that these Secrets and ConfigMaps have when an attempt starts.", max_items=16),
    ] = ()
    fs_group: Annotated[
        int | None,
        Field(
            "The group that is given the job's writable volumes, so that a job with `runAsUser` can write to them.",
            minimum=0,
            maximum=INT32_MAX,
        ),
    ] = None
    lock_memory: Annotated[bool, Field("Add the capability IPC_LOCK, for RDMA. The namespace must allow it.")] = False
    compute_domain_claim: Annotated[
        ObjectName, Field("The ResourceClaimTemplate of a ComputeDomain's channel. The namespace must allow it.")
    ] = ""
    service_account: Annotated[
        ObjectName,
        Field("The pods' service account, for cloud identity. No API token is mounted. The namespace must allow it."),
    ] = ""
    inject_reporter: Annotated[
        bool, Field("Make unmodified PyTorch report its progress, and its collectives and stacks when it hangs.")
    ] = False
    code: Annotated[
        str,
        Field("The digest of an uploaded directory, which every worker is given.", pattern=_DIGEST),
    ] = ""
    array: Annotated[ArraySpec | None, Field("Run independent copies of the job.", restarts_gang=False)] = None
    after: Annotated[
        tuple[ObjectName, ...],
        Field("It starts only when these jobs of its namespace have succeeded.", max_items=64, restarts_gang=False),
    ] = ()
    suspend: Annotated[bool, Field("True gives up its GPUs and waits. False queues it again.", restarts_gang=False)] = (
        False
    )

    rules: ClassVar = (
        Rule("has(self.array) == has(oldSelf.array)", "cannot be added to a job or taken from it", ".array"),
    )

    def as_manifest(self) -> dict[str, Any]:
        """The spec as plain data, without its defaults. The CRD demands `gpus`, so a zero is kept."""
        return {**msgspec.json.decode(msgspec.json.encode(self)), "gpus": self.gpus}

    def fingerprint(self) -> str:
        """A hash of the spec that changes when the pods must be replaced.

        Defaults are left out, so a release that adds a field restarts nothing; one that changed a default would.
        """
        fields = msgspec.to_builtins(self)
        for name in EDITABLE_WITHOUT_RESTART:
            fields.pop(name, None)
        return hashlib.sha256(msgspec.json.encode(fields, order="sorted")).hexdigest()[:16]


SPEC_FIELDS = {each.name: each for each in declared_fields(JobSpec)}
EDITABLE_WITHOUT_RESTART = tuple(name for name, each in SPEC_FIELDS.items() if not each.marker.restarts_gang)


class GpuJob(QueuedObject, frozen=True):
    """A gang of identical workers that start together or not at all."""

    spec: Annotated[JobSpec, Field(required=True)] = msgspec.field(default_factory=JobSpec)

    crd: ClassVar = Crd(
        "Namespaced",
        short_names=("gj",),
        columns=(
            Column("GPUs", ".spec.gpus", "integer"),
            PHASE,
            Column("Workers", ".spec.workers", "integer"),
            AGE,
            MESSAGE._replace(wide=True),
        ),
        max_name_length=LABEL_VALUE_LENGTH,
    )

    @property
    def id(self) -> str:
        """The workload's id, which is unique among GpuJobs and GpuGroups."""
        return self.key

    @property
    def queue(self) -> str:
        return self.admitted_queue or queue_for(self.spec.queue, self.status.namespace_queue)

    @property
    def unmet(self) -> tuple[str, ...]:
        """The jobs in `after` that are not known to have succeeded. A job that has once started waits for none."""
        if not self.spec.after or self.status.start_time:
            return ()
        return tuple(name for name in dict.fromkeys(self.spec.after) if name not in self.status.dependencies_met)

    @property
    def on_hold(self) -> bool:
        """Whether it is suspended or waits for other jobs, or its status has yet to say that this is over."""
        status = self.status
        return bool(self.spec.suspend or self.unmet or status.condition(SUSPENDED) or status.condition(HELD))

    @property
    def queued(self) -> bool:
        """An array never waits for the scheduler; its copies do."""
        return super().queued and not (self.spec.array or self.on_hold)

    @property
    def retry_is_due(self) -> bool:
        """Whether it is an array whose status does not show its latest retry yet."""
        asked, known = self.spec.array, self.status.array
        return bool(asked and known and asked.retry > known.retry)

    @property
    def array_index(self) -> int | None:
        """Its index, if it is a copy that an array owns. A copy's manifest under another name is a plain job."""
        text = self.metadata.labels.get(ARRAY_INDEX, "")
        owner = self.owner if text.isdecimal() and not self.spec.array else None
        if not (owner and owner.kind == GPU_JOBS.kind and (index := int(text)) < MAX_COPIES):
            return None
        return index if self.name == copy_name(owner.name, index) else None

    @property
    def array_name(self) -> str:
        """The name of the array that it is a copy of, or an empty string."""
        return self.owner.name if self.array_index is not None and self.owner else ""

    @property
    def array_key(self) -> str:
        return f"{self.metadata.namespace}/{name}" if (name := self.array_name) else ""

    @property
    def array_labels(self) -> dict[str, str]:
        """The labels that a copy gives its pods."""
        return {ARRAY: name, ARRAY_INDEX: str(self.array_index)} if (name := self.array_name) else {}

    @property
    def checkpoint_tag(self) -> str:
        named = self.spec.checkpoint.tag if self.spec.checkpoint else ""
        return f"{self.metadata.namespace}/{named or f'{self.name}/checkpoint'}"


GPU_JOBS = Resource(names.API_VERSION, "gpujobs", "GpuJob", GpuJob)


def job_key(pod: Pod) -> str:
    """The `namespace/name` of the GpuJob that owns the pod, or an empty string."""
    owner = pod.owner
    ours = owner and owner.kind == GPU_JOBS.kind and pod.metadata.labels.get(names.JOB_UID) == owner.uid
    return f"{pod.metadata.namespace}/{owner.name}" if owner and ours else ""


def belongs_to(owned: KubeObject, job: GpuJob) -> bool:
    """Whether this very job owns the pod, or the copy."""
    return owned.owner is not None and owned.owner.uid == job.metadata.uid
