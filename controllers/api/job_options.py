"""The fields of a GpuJob that `gpuctl submit` takes as flags and that the console's form asks for.

An entry holds only the words that people see. The kind of flag and of input follows from the field's type in `JobSpec`.
`command`, `topology` and `checkpoint` are not one flag or one input each, so gpuctl and the form spell those out.
Volumes, Secrets and ConfigMaps each set several fields, and are in `attachments`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, get_origin

from controllers.api.attachments import Attachment, ConfigMap, Scratch, Secret, Volume
from controllers.api.gpujob import SPEC_FIELDS, GpuSharing
from controllers.api.index_sets import MAX_COPIES
from controllers.api.pod_inputs import EnvVar, LocalObjectReference
from controllers.api.schema import Declared, declared_fields
from controllers.api.topology_labels import CLIQUE_LABEL


@dataclass(frozen=True)
class Flag:
    metavar: str = ""
    help: str | None = None
    name: str = ""  # by default the field's own, as in --max-restarts


@dataclass(frozen=True)
class FormInput:
    label: str | None = None  # by default the field's name in words
    help: str = ""
    placeholder: str = ""
    initial: int | None = None  # an input that has one may not be left empty
    choices: Mapping[str, str] = field(default_factory=dict)  # the label of each value of an enum, and of "" for unset
    offers: str = ""  # the list of the namespace's choices that it offers
    name: str = ""  # by default the field's own, as in max_restarts


@dataclass(frozen=True)
class JobOption:
    field: str  # of the spec, as in JSON; a nested one as `array.count`
    flag: Flag | None = None
    form: FormInput | None = None
    implies: Mapping[str, Any] | None = None  # fields that it also sets, unless they were given

    @cached_property
    def declared(self) -> Declared:
        outer, _, inner = self.field.partition(".")
        found = SPEC_FIELDS[outer]
        return next(each for each in declared_fields(found.type) if each.name == inner) if inner else found

    @property
    def choices(self) -> list[str]:
        """The values of an enum. Empty for any other field."""
        kind = self.declared.type
        return list(map(str, kind)) if isinstance(kind, type) and issubclass(kind, StrEnum) else []

    @property
    def flag_name(self) -> str:
        return self.flag.name if self.flag and self.flag.name else "--" + self.declared.attribute.replace("_", "-")

    @property
    def input_name(self) -> str:
        return self.form.name if self.form and self.form.name else self.declared.attribute

    @property
    def takes_pairs(self) -> bool:
        """Whether it is typed as any number of NAME=VALUE."""
        return self._is_env or get_origin(self.declared.type) is dict

    @property
    def takes_names(self) -> bool:
        """Whether it is typed as any number of objects' names, with commas or spaces between them."""
        return get_origin(self.declared.type) is tuple and not self._is_env

    def spec_value(self, given: Any) -> Any:
        """The field's value in a manifest, from what argparse or the form has read."""
        if self._is_env:
            pairs = given.items() if isinstance(given, dict) else given
            return [{"name": name, "value": value} for name, value in pairs]
        if self.takes_names:
            listed = dict.fromkeys(" ".join(given).replace(",", " ").split())
            return [{"name": name} if self._is_references else name for name in listed]
        return dict(given) if self.takes_pairs else given

    @property
    def _is_env(self) -> bool:
        return bool(self.declared.type == tuple[EnvVar, ...])

    @property
    def _is_references(self) -> bool:
        return bool(self.declared.type == tuple[LocalObjectReference, ...])


DEFAULT_GPUS = 1  # of a flag or an input; a manifest must say how many

# In the order of `gpuctl submit --help`. The form's order is in `dashboard.submit.layout`.
JOB_OPTIONS = (
    JobOption("image", Flag("IMAGE"), FormInput(placeholder="registry.example/team/train:1", offers="images")),
    JobOption(
        "gpus",
        Flag("GPUS", f"for each worker ({DEFAULT_GPUS})"),
        FormInput("GPUs for each worker", initial=DEFAULT_GPUS),
    ),
    JobOption(
        "gpuModel",
        Flag("MODEL", "such as H100, or A100|H100 for either"),
        FormInput("GPU model", "Words of its name will do, as in H100|A100.", "any", offers="gpuModels"),
    ),
    JobOption(
        "gpuMemory",
        Flag("SIZE", "the least on each GPU, such as 40GB"),
        FormInput("GPU memory", "The least on each GPU or slice.", "40GB"),
    ),
    JobOption(
        "sharing",
        Flag(help="whole cards only, a share of one, or a MIG slice that holds --gpu-memory"),
        FormInput(
            "Kind of GPU",
            choices={
                "": "Whatever the node offers",
                GpuSharing.EXCLUSIVE.value: "Whole cards only",
                GpuSharing.SHARE.value: "A share, not isolated",
                GpuSharing.SLICE.value: "An isolated MIG slice",
            },
        ),
    ),
    JobOption(
        "deviceClass",
        Flag("NAME", "take the GPUs through DRA"),
        FormInput(help="Takes the GPUs through DRA.", placeholder="gpu.nvidia.com"),
    ),
    JobOption(
        "workers",
        Flag("WORKERS"),
        FormInput(help="They start together.", initial=SPEC_FIELDS["workers"].default),
    ),
    JobOption(
        "gradientBytes",
        Flag("SIZE", "of one all-reduce, such as 14GB"),
        FormInput("Gradient size", "For the modelled all-reduce.", "14GB"),
    ),
    JobOption("queue", Flag("QUEUE"), FormInput(placeholder="the namespace's", offers="queues")),
    JobOption("priority", Flag("PRIORITY"), FormInput(help="Higher starts first, and may preempt.", placeholder="0")),
    JobOption(
        "cpu", Flag("CPU", "for each worker, such as 4 or 500m"), FormInput("CPU for each worker", placeholder="4")
    ),
    JobOption("cpuLimit", Flag("CPU", "the most that each worker may use")),
    JobOption(
        "memory",
        Flag("MEMORY", "for each worker, such as 16GiB"),
        FormInput("Memory for each worker", placeholder="16Gi"),
    ),
    JobOption(
        "maxRestarts",
        Flag("N"),
        FormInput(help="After a worker fails.", placeholder=str(SPEC_FIELDS["maxRestarts"].default)),
    ),
    JobOption(
        "hangSeconds",
        Flag("TIME", "restart it if it hangs so long, such as 600 or 10m"),
        FormInput("Restart a hang after", "Time with no progress, such as 10m.", "never"),
    ),
    JobOption(
        "injectReporter",
        Flag(help="make unmodified PyTorch report its progress, so that a hang's culprit is named"),
        FormInput("Inject the reporter", "Unmodified PyTorch then reports its progress, and where it hangs."),
    ),
    JobOption("model", Flag("DIGEST", "an artifact that its workers may pull")),
    JobOption("env", Flag("NAME=VALUE"), FormInput("Environment", placeholder="NAME=VALUE")),
    JobOption("nodeSelector", Flag("LABEL=VALUE", name="--selector"), FormInput(placeholder="LABEL=VALUE")),
    JobOption(
        "resources",
        Flag("NAME=AMOUNT", "another resource for each worker, such as rdma/hca=1", name="--resource"),
        FormInput("Other resources", "For each worker.", "rdma/hca=1"),
    ),
    JobOption(
        "lockMemory",
        Flag(help="let RDMA pin memory; the namespace must allow it"),
        FormInput("Lock memory", "Lets RDMA pin memory. The namespace must allow it."),
    ),
    JobOption(
        "computeDomainClaim",
        Flag("TEMPLATE", "join a ComputeDomain, within one NVLink clique; the namespace must allow it"),
        FormInput("ComputeDomain", "Its channel's ResourceClaimTemplate. The gang stays in one NVLink clique."),
        implies={"topology": {"required": CLIQUE_LABEL}},
    ),
    JobOption(
        "sharedMemory",
        Flag("SIZE", "the size of /dev/shm, such as 8GiB"),
        FormInput(help="The size of /dev/shm, for data loaders.", placeholder="8Gi"),
    ),
    JobOption(
        "activeDeadlineSeconds",
        Flag("TIME", "fail it this long after it first starts, such as 12h", "--time-limit"),
        FormInput("Time limit", "From its first start, such as 12h.", "the queue's"),
    ),
    JobOption("runAsUser", Flag("UID", "run as this user, as the restricted Pod Security level demands")),
    JobOption("fsGroup", Flag("GID", "give this group the job's writable volumes")),
    JobOption(
        "workingDir",
        Flag("/PATH", "the directory in which the command starts"),
        FormInput("Working directory", placeholder="the code's, or the image's"),
    ),
    JobOption(
        "imagePullSecrets",
        Flag("SECRET", "a Secret that holds the registry's login", "--pull-secret"),
        FormInput("Registry login", "A Secret for pulling a private image.", offers="pullSecrets"),
    ),
    JobOption(
        "array.count",
        Flag(
            "N", f"run N independent copies, each with GPUCLOUD_ARRAY_INDEX from 0; {MAX_COPIES:,} at most", "--array"
        ),
        FormInput("Copies", f"For a sweep; up to {MAX_COPIES:,}.", "1", name="copies"),
    ),
    JobOption(
        "array.parallelism",
        Flag("N", "with --array, the most copies that run at once"),
        FormInput("At once", "The most that run together.", "all that fit"),
    ),
    JobOption(
        "after",
        Flag("JOB", "start only when this job of the namespace has succeeded"),
        FormInput("Start after", "It waits until these jobs have succeeded.", offers="jobs"),
    ),
    JobOption(
        "suspend",
        Flag(help="hold it out of the queue until it is resumed"),
        FormInput("Submit it suspended", "It joins the queue when somebody resumes it."),
    ),
    JobOption("code", form=FormInput(help="An upload by gpuctl run --code.", placeholder="none", offers="code")),
)

ATTACHMENT_FLAGS: dict[type[Attachment], Flag] = {
    Volume: Flag(Volume.syntax, "mount a PersistentVolumeClaim, or a directory of one as CLAIM/DIR", "--volume"),
    Scratch: Flag(Scratch.syntax, "an empty directory on the node's disk, which lasts for one attempt", "--scratch"),
    Secret: Flag(Secret.syntax, "a Secret's keys, or one of them, as variables or as files", "--secret"),
    ConfigMap: Flag(ConfigMap.syntax, "the same for a ConfigMap", "--config-map"),
}


def with_field(spec: Mapping[str, Any], path: str, value: Any) -> dict[str, Any]:
    """The spec with one field set, or removed if the value is None. A parent that is left empty goes too."""
    name, _, below = path.partition(".")
    if below:
        value = with_field(spec.get(name) or {}, below, value) or None
    return {key: each for key, each in {**spec, name: value}.items() if key != name or value is not None}


def with_implied(spec: Mapping[str, Any]) -> dict[str, Any]:
    """A spec that was typed as flags or inputs, with the fields that those imply."""
    given = (each.implies for each in JOB_OPTIONS if each.implies and each.field in spec and spec[each.field])
    return {name: value for implied in given for name, value in implied.items()} | dict(spec)
