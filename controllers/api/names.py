"""Names that gpucloud reads from or writes to a cluster."""

import re

GROUP = "gpucloud.dev"
API_VERSION = f"{GROUP}/v1"
SYSTEM_NAMESPACE = "gpucloud-system"
NODE_LEASE_NAMESPACE = "kube-node-lease"
INSTALLATION_CONFIG_MAP = "gpucloud-installation"
LEADER_LEASE = "gpucloud-leader"
REPAIR_NAMESPACE = "gpucloud-repair"
CHECK_NAMESPACE = "gpucloud-checks"

VIRTUAL_NODE = "gpucloud-overflow"
REAL_NODES = {"fieldSelector": f"metadata.name!={VIRTUAL_NODE}"}

PREEMPTOR_CLASS = "gpucloud-preemptor"
CHECK_CLASS = "gpucloud-check"

# Pod labels
JOB = f"{GROUP}/job"
JOB_UID = f"{GROUP}/job-uid"
RANK = f"{GROUP}/rank"
EPOCH = f"{GROUP}/epoch"
QUEUE = f"{GROUP}/queue"  # on a Namespace, the queue of its work that names none
GROUP_UID = f"{GROUP}/group-uid"

# Pod annotations
GPU_GROUP = f"{GROUP}/gpugroup"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
RELEASED_AT = f"{GROUP}/released-at"
BATCH_JOB = f"{GROUP}/batch-job"  # its Job is the gang
SURPLUS = f"{GROUP}/surplus"  # beyond its PodGroup's minimum, and so a gang of one

# How other work opts in: the scheduling gate, and labels or annotations on a pod or a batch Job
GATE = f"{GROUP}/gang"
OVERFLOW_GATE = f"{GROUP}/overflow"  # a gang of one that may run outside
MAY_OVERFLOW = f"{GROUP}/may-overflow"  # noted on such a pod as it loses that gate
POD_GROUP = f"{GROUP}/group"
POD_GROUP_SIZE = f"{GROUP}/group-size"
GROUP_BY = f"{GROUP}/group-by"  # "owner" takes the group and its size from the pod's owner
PRIORITY = f"{GROUP}/priority"
TIME_LIMIT = f"{GROUP}/time-limit"
REQUIRED_TOPOLOGY = f"{GROUP}/required-topology"
PREFERRED_TOPOLOGY = f"{GROUP}/preferred-topology"

# Batch Job annotations
RESUMED = f"{GROUP}/resumed"  # the Job's UID, from when we resume it until we suspend it
TIMED_OUT = f"{GROUP}/timed-out"  # which time limit we ended it for

# On a JobSet or another owner of pods
SUSPENDED_FOR = f"{GROUP}/suspended-for"  # the GpuGroup that has suspended it, and will resume it

# Node labels, annotations and taints
DOMAIN = f"{GROUP}/domain"
SIMULATED = f"{GROUP}/simulated"
LIVENESS = f"{GROUP}/liveness"
CORDON_REASON = f"{GROUP}/cordon-reason"
CORDONED_BY = f"{GROUP}/cordoned-by"
REPAIR_TAINT = f"{GROUP}/repair"
UNCHECKED_TAINT = f"{GROUP}/unchecked"
ACCEPTED = f"{GROUP}/accepted"  # why a new node is no longer held for its checks
SHARING_TAINT = f"{GROUP}/reconfigure"
CLAIM = f"{GROUP}/claim"  # the GpuClaim that owns the node, as name/uid
CARDS = f"{GROUP}/cards"  # as it had them before a claim divided them

# How the names of our configurations for NVIDIA's device plugin and MIG manager begin
OUR_CONFIGS = "gpucloud-"

# A signal's label and annotations; JOB is one too
SIGNAL = f"{GROUP}/signal"
SIGNAL_CODE = f"{GROUP}/code"
SIGNAL_DEVICE = f"{GROUP}/device"
SIGNAL_IMAGE = f"{GROUP}/image"
SIGNAL_RECOVERY = f"{GROUP}/recovery"
SIGNAL_RULE = f"{GROUP}/rule"
SIGNAL_GRADE = f"{GROUP}/grade"
SIGNAL_AGE = f"{GROUP}/age-seconds"

# Labels of a repair's Job and of its pod
REPAIR_ACTION = f"{GROUP}/repair-action"
REPAIR_STEP = f"{GROUP}/repair-step"

# Labels of a health check's pod
CHECK = f"{GROUP}/check"
CHECK_RUN_UID = f"{GROUP}/check-run-uid"
CHECK_RANK = f"{GROUP}/check-rank"

# GpuJob annotations
SUBMITTED_BY = f"{GROUP}/submitted-by"

_PART = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


def is_object_name(text: str) -> bool:
    return len(text) <= 253 and re.fullmatch(rf"{_PART}(\.{_PART})*", text) is not None


def is_namespace_name(text: str) -> bool:
    return len(text) <= 63 and re.fullmatch(_PART, text) is not None


def split_namespaces(text: str) -> tuple[str, ...]:
    """A setting's list of namespaces, in which `*` stands for all."""
    given = tuple(text.replace(",", " ").split())
    if wrong := [each for each in given if each != "*" and not is_namespace_name(each)]:
        raise ValueError(f"{wrong[0]!r} is not a namespace's name")
    return given
